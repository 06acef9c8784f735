"""Plain finite differences of a sample of the data. They are biased, but do for a guess."""

from functools import partial
from typing import NamedTuple

import numpy as np

from langevinfit.arrays import Floats, Ints
from langevinfit.errors import InputError
from langevinfit.estimators.experiment import Experiment
from langevinfit.estimators.moments import starting_noise
from langevinfit.estimators.recording import Recording
from langevinfit.models.protocol import Sites
from langevinfit.parts.statistics import Spread

_POINTS = 10_000


class Differences(NamedTuple):
    """Velocities, or with inertia accelerations, and the states from just before them."""

    sites: Sites
    rates: Floats  # (d, points)
    span: Floats  # (points,): the noise of a rate has the covariance 2 D / span
    D: Floats

    @classmethod
    def of(cls, experiment: Experiment, may_stride: bool) -> "Differences":
        parts, order = experiment.parts, experiment.units.order
        D, Lambda = starting_noise(parts)
        stride = _stride(experiment, D, Lambda) if may_stride else 1
        # Noise in a state would pass for a force on the difference that starts from it.
        skip = int(np.any(np.diag(Lambda) > 0.1 * np.diag(D) * stride ** (2 * order - 1)))
        stencil = _Stencil(stride, skip)
        counts = np.array(parts.ask(lambda recording: len(stencil.windows(recording)[1])))
        if counts.sum() < 3 and may_stride:
            return cls.of(experiment, False)
        if counts.sum() < 3:
            raise InputError("The tracks are too short to guess starting values. Give them all.")
        step = max(stride, -(-counts.sum() // _POINTS))
        kept = [slice(-before % step, None, step) for before in np.cumsum(counts) - counts]
        sites = experiment.gather(lambda recording, own: stencil.apply(recording, own)[0], kept)
        found = parts.ask(lambda recording, own: stencil.apply(recording, own)[1:], kept)
        rates, span, leaving = map(np.hstack, zip(*found, strict=True))

        # Neither stray points nor long pauses may decide.
        usual = np.all(np.abs(sites.states[: len(D)]) < 30, axis=0) & (span <= 4 * np.median(span))
        for size in (np.abs(rates) * np.sqrt(span), np.abs(leaving)):
            usual &= np.all(size <= 6 * np.quantile(size, 0.9, axis=1, keepdims=True), axis=0)
        return cls(sites.at(usual), rates[:, usual], span[usual], D)


class _Stencil(NamedTuple):
    stride: int  # points in each difference
    skip: int  # points between a state and its difference

    def windows(self, recording: Recording) -> tuple[Ints, Ints]:
        """The rows that were seen, and the places among them at which the stencil fits."""
        seen = np.flatnonzero(~np.isnan(recording.y).any(axis=0) & ~recording.frozen)
        segment = np.cumsum(np.isnan(recording.dt))[seen]
        reach = (2 * recording.units.order - 1) * self.stride + self.skip
        return seen, np.flatnonzero(segment[reach:] == segment[: len(segment[reach:])])

    def apply(self, recording: Recording, kept: slice) -> tuple[Sites, Floats, Floats, Floats]:
        """The sites, rates and spans; and the steps that leave the points of each state."""
        (stride, skip), (seen, first) = self, self.windows(recording)
        y, time = recording.y[:, seen], np.cumsum(np.nan_to_num(recording.dt))[seen]

        def slope(start: Ints) -> Floats:
            return (y[:, start + stride] - y[:, start]) / (time[start + stride] - time[start])

        first = first[kept]
        here = first + (recording.units.order - 1) * stride
        ahead, span = here + skip, time[here + skip + stride] - time[here + skip]
        states, rates, middle = y[:, here], slope(ahead), time[ahead] + span / 2
        if recording.units.underdamped:
            states, middle = np.concatenate([states, slope(first)]), time[ahead + stride]
            span = (time[ahead + 2 * stride] - time[ahead]) / 2
            rates = (slope(ahead + stride) - rates) / span
        leaving = np.concatenate([y[:, rows + 1] - y[:, rows] for rows in (first, here)])
        return Sites(states, recording.when(seen[here], middle - time[here])), rates, span, leaving


def _stride(experiment: Experiment, D: Floats, Lambda: Floats) -> int:
    """Enough frames to rise above the noise and to use all the data, if the state stays put."""
    steps = experiment.parts.total(lambda recording: np.count_nonzero(recording.adjacent))
    power = 2 * experiment.units.order - 1
    wanted = max(np.max(np.diag(Lambda) / np.diag(D)) ** (1 / power), steps / _POINTS)
    for stride in 2 ** np.arange(int(np.log2(max(wanted, 1))), 0, -1):
        moves = Spread.joined(experiment.parts.ask(partial(_moves, int(stride))))
        short, long = np.split(np.diag(moves.scatter), 2)
        if moves.size > steps / 2 and np.all(long > (3 if power == 1 else 16) * short):
            return int(stride)
    return 1


def _moves(stride: int, recording: Recording) -> Spread:
    """Over one stride, and over eight."""
    y, first = recording.y, recording.windows(8 * stride)
    return Spread.of(np.concatenate([y[:, first + k * stride] - y[:, first] for k in (1, 8)]))
