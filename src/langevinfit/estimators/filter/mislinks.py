"""Points that belong to another particle, and links that leap to one.

A mislink contradicts both its past and its future, and is left out. A jump contradicts the past
only, as a rare large kick also would; so its threshold is raised to clear the data's own tails.
There the link is cut. Every verdict is tried again whenever the fit has changed.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from langevinfit.data.chunk import Chunk
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.inference.filtered import Filtered
from langevinfit.inference.linearised import Linearised, where_seen
from langevinfit.inference.smoother import smooth_backward
from langevinfit.numerics.algebra import identity, inverse, product, transpose
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.chunks import Chunks
from langevinfit.numerics.statistics import quantiles

_FALSE_ALARMS = 0.01  # expected in a whole recording with Gaussian steps
_LONGEST_RUN = 5  # of successive mislinks
_NEIGHBOURS = 12  # on each side, for the local size of the steps
_MOST_LOCAL = 30.0  # or two mislinks would excuse each other by upsetting the steps between them
_HYSTERESIS = 0.7  # an earlier verdict stands down to this part of the threshold


class _Evidence(NamedTuple):
    """Squared distances, in standard deviations, from what the past and the future predict."""

    past: Floats
    future: Floats
    past_score: Floats  # (d, points), the innovation times its inverse covariance
    future_innovation: Floats  # (d, points)


class _Bars(NamedTuple):
    """What the evidence must exceed. All of it comes from the whole of the data."""

    threshold: float  # for Gaussian steps
    scale: float  # below 1 where mislinks have inflated the noise of a rough fit
    typical: float  # the median of the evidence on a point's calmer side
    tails: float = 1.0  # how much wider than Gaussian the innovations are

    def plain_and_local(self, chunk: Chunk, evidence: _Evidence) -> tuple[Floats, Floats]:
        """Each row's bar, and the factor on it for the size of the steps around."""
        bar = np.where(chunk.left_out | chunk.cut, _HYSTERESIS, 1.0) * self.threshold
        suspects = np.flatnonzero(np.maximum(evidence.past, evidence.future) > bar * self.scale)
        local = np.full(len(bar), self.scale)
        around = _local_size(chunk, evidence, suspects) / self.typical
        local[suspects] *= np.clip(around, 1, _MOST_LOCAL)
        return bar, local


def revise_mislinks(iterate: Iterate, rough: bool = False) -> Iterate | None:
    """Try every point, and return new masks if any verdict has changed.

    On a `rough` fit, the mislinks themselves may have inflated the noise.
    """
    if not iterate.options.outliers:
        return None
    data, filtered, d = iterate.data, iterate.about.filtered, iterate.data.layout.dim
    threshold, scale = float(chdtri(d, _FALSE_ALARMS / data.n_rows)), 1.0
    if rough:
        (size,) = quantiles(data.chunks, partial(_counted_sizes, data.stride()), [0.75], filtered)
        scale = np.clip(size / chdtri(d, 0.25), 0.1, 1)
    largest = max(filtered.ask(_largest))
    if largest < threshold * scale and not data.tally.strays:
        return None

    linear = iterate.lineariser(iterate.solved.at.values)
    evidence = data.bulky.map(lambda chunk, own: _weigh(linear(chunk, own)), filtered)
    (typical,) = quantiles(data.chunks, _calmer_sides, [0.5], evidence)
    bars = _Bars(threshold, scale, np.fmax(typical, chdtri(d, 0.9)))
    bars = bars._replace(tails=_tail_factor(data.chunks, evidence, filtered, bars, d))
    acquitted = iterate.acquitted or data.chunks.map(lambda chunk: np.zeros_like(chunk.cut))
    verdicts, changed = data.chunks.change(lambda *own: _judge(bars, *own), evidence, acquitted)
    if not any(changed):
        return None
    data = replace(data, chunks=verdicts.map(lambda own: own[0]))
    return iterate.revised(data=data, acquitted=verdicts.map(lambda own: own[1]))


def _judge(
    bars: _Bars, chunk: Chunk, evidence: _Evidence, acquitted: Mask
) -> tuple[tuple[Chunk, Mask], bool]:
    """The new chunk and acquittals, and whether any verdict has changed."""
    bar, local = bars.plain_and_local(chunk, evidence)
    strict = bar * np.maximum(local, bars.scale * bars.tails)
    stricter = bar * np.maximum(local, bars.scale * bars.tails**2)
    left_out = _spikes(evidence, strict)
    # At either end of a segment only one side can speak, so it must be the more certain.
    left_out = np.where(chunk.diffuse_backward, evidence.past > stricter, left_out)
    # Before a diffuse row there is only the prior. It may confirm a suspicion, but not raise one.
    suspected = evidence.future > chdtri(len(chunk.seen), 0.01)
    against = evidence.future + suspected * evidence.past
    left_out = np.where(chunk.diffuse, against > stricter, left_out)
    # With neither side to speak, or once already acquitted, a mislink stays one.
    left_out |= chunk.left_out & (acquitted | (chunk.diffuse & chunk.diffuse_backward))
    left_out |= chunk.frozen
    acquitted = acquitted | (chunk.left_out & ~left_out)
    left_out |= _runs(chunk, evidence, strict, left_out, acquitted)
    leaps = (evidence.past > stricter) & ~left_out & (chunk.cut | ~chunk.diffuse)
    # Whatever upset the filter also makes the next few frames look wrong.
    upset = (left_out & ~chunk.left_out) | (leaps & ~chunk.cut)
    cut = leaps & (chunk.cut | chunk.left_out | ~_soon_after(chunk, upset, _LONGEST_RUN))
    if np.array_equal(left_out, chunk.left_out) and np.array_equal(cut, chunk.cut):
        return (chunk, acquitted), False
    return (replace(chunk, left_out=left_out, cut=cut), acquitted), True


def _runs(chunk: Chunk, evidence: _Evidence, bar: Floats, spikes: Mask, acquitted: Mask) -> Mask:
    """Stretches that leave the track and return. Left out, each point is then tried alone."""
    runs, until_end = np.zeros_like(spikes), chunk.until_end
    free = ~spikes & ~chunk.left_out & ~acquitted & ~chunk.diffuse
    leaves = np.flatnonzero(free & (evidence.past > bar) & ~np.roll(spikes, 1))
    returns = free & (evidence.future > bar) & ~np.roll(spikes, -1)
    for length in range(1, _LONGEST_RUN):
        leaves = leaves[length <= until_end[leaves]]
        ends = leaves + length
        products = evidence.past_score[:, leaves] * evidence.future_innovation[:, ends]
        closed = returns[ends] & (products.sum(axis=0) > 0)
        runs[leaves[closed, None] + np.arange(length + 1)] = True
        leaves = leaves[~closed]
    return runs


def _spikes(evidence: _Evidence, bar: Floats) -> Mask:
    same_side = np.sum(evidence.past_score * evidence.future_innovation, axis=0) > 0
    return same_side & (np.minimum(evidence.past, evidence.future) > bar)


def _weigh(linearised: Linearised) -> _Evidence:
    chunk, y, n = linearised.chunk, linearised.chunk.y, len(linearised.about.state.mean)
    d = len(y)
    out = _Evidence(np.empty(y.shape[1]), np.empty(y.shape[1]), np.empty_like(y), np.empty_like(y))

    def look_back(rows: Ints, mean: Floats, cov: Floats) -> None:
        innovation, precision = where_seen(y.take(rows, -1) - mean[n:], cov[n:, n:])
        out.past_score[:, rows] = product(precision, innovation)
        out.past[rows] = np.sum(innovation * out.past_score[:, rows], axis=0)

    for rows, _, (mean, cov, _), (m, P), r, N in smooth_backward(linearised):
        look_back(rows, mean, cov)
        # The future alone puts the state at m + N^-1 r, with covariance N^-1 - P. Where it says
        # nothing, the small ridge makes that covariance huge.
        wide = inverse(N + 1e-9 * identity(n, len(rows)) / np.diagonal(cov[:n, :n]).T)
        expected = (m + product(wide, r))[:d] + mean[n:] - mean[:d]
        apart = cov[n:, n:] + cov[:d, :d] - cov[n:, :d] - transpose(cov[n:, :d])
        innovation, precision = where_seen(y.take(rows, -1) - expected, (wide - P)[:d, :d] + apart)
        out.future_innovation[:, rows] = innovation
        out.future[rows] = np.sum(innovation * product(precision, innovation), axis=0)

    # A cut link is judged as if it were whole.
    if (cuts := np.flatnonzero(chunk.cut)).size:
        whole = replace(linearised, chunk=replace(chunk, cut=np.zeros_like(chunk.cut)))
        look_back(cuts, *whole.predict(whole.steps(cuts), linearised.about.state, cuts)[:2])
    return out


def _sizes(filtered: Filtered) -> Floats:
    return np.einsum("ak,ak->k", filtered.innovations, filtered.innovations)


def _largest(filtered: Filtered) -> float:
    e = filtered.innovations
    return float(max(e.max(), -e.min()) ** 2 if len(e) == 1 else _sizes(filtered).max())


def _counted_sizes(stride: int, chunk: Chunk, filtered: Filtered) -> Floats:
    return np.sum(filtered.innovations.take(chunk.one_in(stride), axis=1) ** 2, axis=0)


def _calmer_sides(chunk: Chunk, evidence: _Evidence) -> Floats:
    """A mislink nearby has not disturbed that side. NaN where only one side can speak."""
    judged = ~chunk.diffuse & ~chunk.diffuse_backward
    return np.where(judged, np.minimum(evidence.past, evidence.future), np.nan)


def _local_size(chunk: Chunk, evidence: _Evidence, rows: Ints) -> Floats:
    """The median evidence among the neighbours of each row; 0 if too few are near."""
    sizes, bounds = _calmer_sides(chunk, evidence), chunk.tracks.bounds
    track = np.searchsorted(bounds, rows, "right")[:, None] - 1
    near = rows[:, None] + np.r_[-_NEIGHBOURS:0, 1 : _NEIGHBOURS + 1]
    inside = (bounds[track] <= near) & (near < bounds[track + 1])
    ordered = np.sort(np.where(inside, sizes.take(near, mode="clip"), np.nan))
    count = np.sum(~np.isnan(ordered), axis=1)
    return np.where(count >= _NEIGHBOURS // 2, ordered[np.arange(len(rows)), (count - 1) // 2], 0.0)


def _tail_factor(
    chunks: Chunks[Chunk],
    evidence: Chunks[_Evidence],
    filtered: Chunks[Filtered],
    bars: _Bars,
    d: int,
) -> float:
    """How much wider than Gaussian the innovations are, away from mislinks and from ends."""

    def calm_rows(chunk: Chunk, own: _Evidence) -> tuple[Mask, Mask]:
        spikes = _spikes(own, np.multiply(*bars.plain_and_local(chunk, own)))
        order = chunk.units.layout.order
        calm = chunk.counted_rows & ~spikes & ~_soon_after(chunk, spikes, order + 1)
        return calm & (chunk.since_start > order) & (chunk.until_end >= order), calm

    def sizes(kind: int) -> Callable[[tuple[Mask, Mask], Filtered], Floats]:
        return lambda masks, own: _sizes(own)[masks[kind]] / bars.scale

    calm = chunks.map(calm_rows, evidence)
    enough = np.flatnonzero(calm.total(lambda masks: np.sum(masks, axis=1)) >= 200)
    if not enough.size:
        return 1.0
    return max(1.0, quantiles(calm, sizes(enough[0]), [0.99], filtered)[0] / chdtri(d, 0.01))


def _soon_after(chunk: Chunk, events: Mask, reach: int) -> Mask:
    rows = np.arange(len(events))
    latest = np.append(-1, np.maximum.accumulate(np.where(events, rows, -1))[:-1])
    return (latest >= rows - chunk.since_start) & (rows - latest <= reach)
