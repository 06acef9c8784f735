"""Plain finite differences of a sample of the data. They are biased, but do for a guess."""

from functools import partial
from typing import NamedTuple

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.moments import starting_noise
from langevinfit.data.points import Points
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.statistics import SampleMoments

_POINTS = 10_000


class Differences(NamedTuple):
    """Velocities, or with inertia accelerations, and the states from just before them."""

    points: Points
    rates: Floats  # (d, points)
    span: Floats  # (points,): the noise of a rate has the covariance 2 D / span
    D: Floats

    @classmethod
    def of(cls, data: Dataset, may_stride: bool) -> "Differences":
        chunks, order = data.chunks, data.layout.order
        D, Lambda = starting_noise(chunks)
        stride = _stride(data, D, Lambda) if may_stride else 1
        # Noise in a state would pass for a force on the difference that starts from it.
        skip = int(np.any(np.diag(Lambda) > 0.1 * np.diag(D) * stride ** (2 * order - 1)))
        stencil = _Stencil(stride, skip)
        counts = np.array(chunks.ask(lambda chunk: len(stencil.windows(chunk)[1])))
        if counts.sum() < 3 and may_stride:
            return cls.of(data, False)
        if counts.sum() < 3:
            raise InputError("The tracks are too short to guess starting values. Give them all.")
        step = max(stride, -(-counts.sum() // _POINTS))
        kept = [slice(-before % step, None, step) for before in np.cumsum(counts) - counts]
        points = data.gather(lambda chunk, own: stencil.apply(chunk, own)[0], kept)
        found = chunks.ask(lambda chunk, own: stencil.apply(chunk, own)[1:], kept)
        rates, span, leaving = map(np.hstack, zip(*found, strict=True))

        # Neither stray points nor long pauses may decide.
        usual = np.all(np.abs(points.states[: len(D)]) < 30, axis=0) & (span <= 4 * np.median(span))
        for size in (np.abs(rates) * np.sqrt(span), np.abs(leaving)):
            usual &= np.all(size <= 6 * np.quantile(size, 0.9, axis=1, keepdims=True), axis=0)
        return cls(points.at(usual), rates[:, usual], span[usual], D)


class _Stencil(NamedTuple):
    stride: int  # points in each difference
    skip: int  # points between a state and its difference

    def windows(self, chunk: Chunk) -> tuple[Ints, Ints]:
        """The rows that were seen, and the places among them at which the stencil fits."""
        seen = np.flatnonzero(~np.isnan(chunk.y).any(axis=0) & ~chunk.frozen)
        segment = np.cumsum(np.isnan(chunk.dt))[seen]
        reach = (2 * chunk.units.layout.order - 1) * self.stride + self.skip
        return seen, np.flatnonzero(segment[reach:] == segment[: len(segment[reach:])])

    def apply(self, chunk: Chunk, kept: slice) -> tuple[Points, Floats, Floats, Floats]:
        """The points, rates and spans; and the steps that leave the points of each state."""
        (stride, skip), (seen, first) = self, self.windows(chunk)
        y, time = chunk.y[:, seen], np.cumsum(np.nan_to_num(chunk.dt))[seen]

        def slope(start: Ints) -> Floats:
            return (y[:, start + stride] - y[:, start]) / (time[start + stride] - time[start])

        first = first[kept]
        here = first + (chunk.units.layout.order - 1) * stride
        ahead, span = here + skip, time[here + skip + stride] - time[here + skip]
        states, rates, middle = y[:, here], slope(ahead), time[ahead] + span / 2
        if chunk.units.layout.inertia:
            states, middle = np.concatenate([states, slope(first)]), time[ahead + stride]
            span = (time[ahead + 2 * stride] - time[ahead]) / 2
            rates = (slope(ahead + stride) - rates) / span
        leaving = np.concatenate([y[:, rows + 1] - y[:, rows] for rows in (first, here)])
        covariates = chunk.covariates(seen[here], middle - time[here])
        return Points(states, covariates), rates, span, leaving


def _stride(data: Dataset, D: Floats, Lambda: Floats) -> int:
    """Enough frames to rise above the noise and to use all the data, if the state stays put."""
    steps = data.chunks.total(lambda chunk: np.count_nonzero(chunk.adjacent))
    power = 2 * data.layout.order - 1
    wanted = max(np.max(np.diag(Lambda) / np.diag(D)) ** (1 / power), steps / _POINTS)
    for stride in 2 ** np.arange(int(np.log2(max(wanted, 1))), 0, -1):
        moves = SampleMoments.joined(data.chunks.ask(partial(_moves, int(stride))))
        short, long = np.split(np.diag(moves.squares), 2)
        if moves.size > steps / 2 and np.all(long > (3 if power == 1 else 16) * short):
            return int(stride)
    return 1


def _moves(stride: int, chunk: Chunk) -> SampleMoments:
    """Over one stride, and over eight."""
    y, first = chunk.y, chunk.windows(8 * stride)
    return SampleMoments.of(np.vstack([y[:, first + k * stride] - y[:, first] for k in (1, 8)]))
