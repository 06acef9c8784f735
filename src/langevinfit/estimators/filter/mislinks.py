"""Points that belong to another particle, and links that leap to one.

A mislink contradicts both its past and its future, and is left out. A jump contradicts the past
only, as a rare large kick also would; so its threshold is raised to clear the data's own tails.
There the link is cut. Every verdict is tried again whenever the fit has changed.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from langevinfit.algebra import identity, inverse, product, transpose
from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.estimators.filter.beliefs import Pass
from langevinfit.estimators.filter.linearised import Linearised, observed
from langevinfit.estimators.filter.schedule import Schedule
from langevinfit.estimators.filter.smoother import hindsight
from langevinfit.estimators.filter.state import FilterState
from langevinfit.parts.parts import Parts
from langevinfit.parts.statistics import quantiles

_FALSE_ALARMS = 0.01  # expected in a whole recording with Gaussian steps
_LONGEST_RUN = 5  # of successive mislinks
_NEIGHBOURS = 12  # on each side, for the local size of the steps
_MOST_LOCAL = 30.0  # or two mislinks would excuse each other by upsetting the steps between them
_HYSTERESIS = 0.7  # an earlier verdict stands down to this part of the threshold


class _Evidence(NamedTuple):
    """Squared distances, in standard deviations, from what the past and the future predict."""

    past: Floats
    future: Floats
    past_miss: Floats  # (d, points), times the inverse covariance
    future_miss: Floats  # (d, points)


class _Bars(NamedTuple):
    """What the evidence must exceed. All of it comes from the whole of the data."""

    threshold: float  # for Gaussian steps
    scale: float  # below 1 where mislinks have inflated the noise of a rough fit
    typical: float  # the median of the evidence on a point's calmer side
    tails: float = 1.0  # how much wider than Gaussian the innovations are

    def plain_and_local(self, schedule: Schedule, evidence: _Evidence) -> tuple[Floats, Floats]:
        """Each row's bar, and the factor on it for the size of the steps around."""
        bar = np.where(schedule.left_out | schedule.cut, _HYSTERESIS, 1.0) * self.threshold
        suspects = np.flatnonzero(np.maximum(evidence.past, evidence.future) > bar * self.scale)
        local = np.full(len(bar), self.scale)
        around = _local_size(schedule, evidence, suspects) / self.typical
        local[suspects] *= np.clip(around, 1, _MOST_LOCAL)
        return bar, local


class Screen:
    """Remembers which points it has acquitted, so that the rounds end."""

    def __init__(self, state: FilterState) -> None:
        self._state = state
        self._acquitted = state.schedules.map(lambda schedule: np.zeros_like(schedule.cut))

    def __call__(self, rough: bool) -> Parts[Schedule]:
        """The schedules with new verdicts, or the same object if there are none.

        On a `rough` fit, the mislinks themselves may have inflated the noise.
        """
        state, d = self._state, self._state.problem.units.dim
        schedules, passes = state.schedules, state.passes
        threshold, scale = float(chdtri(d, _FALSE_ALARMS / state.problem.experiment.n_rows)), 1.0
        if rough:
            (size,) = quantiles(schedules, _counted_sizes, [0.75], passes)
            scale = np.clip(size / chdtri(d, 0.25), 0.1, 1)
        largest = max(passes.ask(lambda last: _sizes(last).max()))
        if largest < threshold * scale and not state.tally.strays:
            return schedules

        linearise = state.lineariser(state.space.unpack(state.evaluated))
        bulky = schedules.within(state.allowance)
        evidence = bulky.map(lambda own, last: _weigh(linearise(own, last)), passes)
        (typical,) = quantiles(schedules, _calmer_sides, [0.5], evidence)
        bars = _Bars(threshold, scale, np.fmax(typical, chdtri(d, 0.9)))
        bars = bars._replace(tails=_tail_factor(schedules, evidence, passes, bars, d))
        verdicts, changed = schedules.change(
            lambda *own: _judge(bars, *own), evidence, self._acquitted
        )
        self._acquitted = verdicts.map(lambda own: own[1])
        return verdicts.map(lambda own: own[0]) if any(changed) else schedules


def _judge(
    bars: _Bars, schedule: Schedule, evidence: _Evidence, acquitted: Mask
) -> tuple[tuple[Schedule, Mask], bool]:
    """The new schedule and acquittals, and whether any verdict has changed."""
    bar, local = bars.plain_and_local(schedule, evidence)
    strict = bar * np.maximum(local, bars.scale * bars.tails)
    stricter = bar * np.maximum(local, bars.scale * bars.tails**2)
    left_out = _spikes(evidence, strict)
    # At either end of a segment only one side can speak, so it must be the more certain.
    left_out = np.where(schedule.closing, evidence.past > stricter, left_out)
    # Before an opening there is only the prior. It may confirm a doubt, but not raise one.
    doubted = evidence.future > chdtri(len(schedule.seen), 0.01)
    against = evidence.future + doubted * evidence.past
    left_out = np.where(schedule.opening, against > stricter, left_out)
    # With neither side to speak, or once already acquitted, a mislink stays one.
    left_out |= schedule.left_out & (acquitted | (schedule.opening & schedule.closing))
    left_out |= schedule.recording.frozen
    acquitted = acquitted | (schedule.left_out & ~left_out)
    left_out |= _runs(schedule, evidence, strict, left_out, acquitted)
    leaps = (evidence.past > stricter) & ~left_out & (schedule.cut | ~schedule.opening)
    # Whatever upset the filter also makes the next few frames look wrong.
    upset = (left_out & ~schedule.left_out) | (leaps & ~schedule.cut)
    cut = leaps & (schedule.cut | schedule.left_out | ~_soon_after(schedule, upset, _LONGEST_RUN))
    if np.array_equal(left_out, schedule.left_out) and np.array_equal(cut, schedule.cut):
        return (schedule, acquitted), False
    return (replace(schedule, left_out=left_out, cut=cut), acquitted), True


def _runs(
    schedule: Schedule, evidence: _Evidence, bar: Floats, spikes: Mask, acquitted: Mask
) -> Mask:
    """Stretches that leave the track and return. Left out, each point is then tried alone."""
    runs, last_row = np.zeros_like(spikes), schedule.last_row
    free = ~spikes & ~schedule.left_out & ~acquitted & ~schedule.opening
    leaves = np.flatnonzero(free & (evidence.past > bar) & ~np.roll(spikes, 1))
    returns = free & (evidence.future > bar) & ~np.roll(spikes, -1)
    for length in range(1, _LONGEST_RUN):
        leaves = leaves[leaves + length <= last_row[leaves]]
        ends = leaves + length
        same_side = np.sum(evidence.past_miss[:, leaves] * evidence.future_miss[:, ends], 0) > 0
        closed = returns[ends] & same_side
        runs[leaves[closed, None] + np.arange(length + 1)] = True
        leaves = leaves[~closed]
    return runs


def _spikes(evidence: _Evidence, bar: Floats) -> Mask:
    same_side = np.sum(evidence.past_miss * evidence.future_miss, axis=0) > 0
    return same_side & (np.minimum(evidence.past, evidence.future) > bar)


def _weigh(model: Linearised) -> _Evidence:
    schedule, y, n = model.schedule, model.schedule.recording.y, len(model.beliefs.mean)
    d = len(y)
    out = _Evidence(np.empty(y.shape[1]), np.empty(y.shape[1]), np.empty_like(y), np.empty_like(y))

    def look_back(rows: Ints, mean: Floats, cov: Floats) -> None:
        miss, precision = observed(y[:, rows] - mean[n:], cov[n:, n:])
        out.past_miss[:, rows] = product(precision, miss)
        out.past[rows] = np.sum(miss * out.past_miss[:, rows], axis=0)

    for rows, _, (mean, cov, _), (m, P, *_), r, N in hindsight(model):
        look_back(rows, mean, cov)
        # The future alone puts the state at m + N^-1 r, with covariance N^-1 - P. Where it says
        # nothing, the small ridge makes that covariance huge.
        wide = inverse(N + 1e-9 * identity(n, len(rows)) / np.diagonal(cov[:n, :n]).T)
        expected = (m + product(wide, r))[:d] + mean[n:] - mean[:d]
        apart = cov[n:, n:] + cov[:d, :d] - cov[n:, :d] - transpose(cov[n:, :d])
        miss, precision = observed(y[:, rows] - expected, (wide - P)[:d, :d] + apart)
        out.future_miss[:, rows] = miss
        out.future[rows] = np.sum(miss * product(precision, miss), axis=0)

    # A cut link is judged as if it were whole.
    if (cuts := np.flatnonzero(schedule.cut)).size:
        whole = replace(model, schedule=replace(schedule, cut=np.zeros_like(schedule.cut)))
        before = whole.before(model.beliefs, cuts)
        look_back(cuts, *whole.predict(whole.steps(cuts)[0], before, cuts)[:2])
    return out


def _sizes(last: Pass) -> Floats:
    return np.einsum("ak,ak->k", last.e, last.e)


def _counted_sizes(schedule: Schedule, last: Pass) -> Floats:
    return _sizes(last)[schedule.counted_rows]


def _calmer_sides(schedule: Schedule, evidence: _Evidence) -> Floats:
    """A mislink nearby has not disturbed that side. NaN where only one side can speak."""
    judged = ~schedule.opening & ~schedule.closing
    return np.where(judged, np.minimum(evidence.past, evidence.future), np.nan)


def _local_size(schedule: Schedule, evidence: _Evidence, rows: Ints) -> Floats:
    """The median evidence among the neighbours of each row; 0 if too few are near."""
    sizes, bounds = _calmer_sides(schedule, evidence), schedule.recording.tracks.bounds
    track = np.searchsorted(bounds, rows, "right")[:, None] - 1
    near = rows[:, None] + np.r_[-_NEIGHBOURS:0, 1 : _NEIGHBOURS + 1]
    inside = (bounds[track] <= near) & (near < bounds[track + 1])
    ordered = np.sort(np.where(inside, sizes.take(near, mode="clip"), np.nan))
    count = np.sum(~np.isnan(ordered), axis=1)
    return np.where(count >= _NEIGHBOURS // 2, ordered[np.arange(len(rows)), (count - 1) // 2], 0.0)


def _tail_factor(
    schedules: Parts[Schedule], evidence: Parts[_Evidence], passes: Parts[Pass], bars: _Bars, d: int
) -> float:
    """How much wider than Gaussian the innovations are, away from mislinks and from ends."""

    def calm_rows(schedule: Schedule, own: _Evidence) -> tuple[Mask, Mask]:
        spikes = _spikes(own, np.multiply(*bars.plain_and_local(schedule, own)))
        order, rows = schedule.recording.units.order, np.arange(len(spikes))
        calm = schedule.counted_rows & ~spikes & ~_soon_after(schedule, spikes, order + 1)
        return calm & (rows - schedule.first_row > order) & (
            schedule.last_row - rows >= order
        ), calm

    def sizes(kind: int) -> Callable[[tuple[Mask, Mask], Pass], Floats]:
        return lambda masks, last: _sizes(last)[masks[kind]] / bars.scale

    calm = schedules.map(calm_rows, evidence)
    enough = np.flatnonzero(calm.total(lambda masks: np.sum(masks, axis=1)) >= 200)
    if not enough.size:
        return 1.0
    return max(1.0, quantiles(calm, sizes(enough[0]), [0.99], passes)[0] / chdtri(d, 0.01))


def _soon_after(schedule: Schedule, events: Mask, reach: int) -> Mask:
    rows = np.arange(len(events))
    latest = np.append(-1, np.maximum.accumulate(np.where(events, rows, -1))[:-1])
    return (latest >= schedule.first_row) & (rows - latest <= reach)
