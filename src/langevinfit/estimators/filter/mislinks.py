"""Points that belong to another particle, and links that leap to one.

A mislink contradicts both its past and its future, and is left out. A jump contradicts the past
only, as a rare large kick also would; so its threshold is raised to clear the data's own tails.
There the link is cut. Every verdict is tried again whenever the fit has changed.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from langevinfit.algebra import identity, inverse, product, transpose
from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.estimators.filter.equations import Pass
from langevinfit.estimators.filter.schedule import Schedule
from langevinfit.estimators.filter.smoother import hindsight
from langevinfit.estimators.filter.statespace import Beliefs, Params, StateSpace, observed
from langevinfit.flow.integrate import Flow
from langevinfit.flow.step import Want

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


class Screen:
    """Remembers which points it has acquitted, so that the rounds end."""

    def __init__(self, points: int) -> None:
        self._acquitted = np.zeros(points, bool)

    def __call__(
        self, space: StateSpace, params: Params, flow: Flow, last: Pass, rough: bool
    ) -> Schedule:
        """The schedule with new verdicts, or the same object if there are none.

        On a `rough` fit, the mislinks themselves may have inflated the noise.
        """
        schedule, d = space.schedule, len(last.e)
        counted, sizes = schedule.counted_rows, np.sum(last.e**2, axis=0)
        threshold = chdtri(d, _FALSE_ALARMS / len(sizes))
        scale = (
            np.clip(np.quantile(sizes[counted], 0.75) / chdtri(d, 0.25), 0.1, 1) if rough else 1.0
        )
        if sizes.max() < threshold * scale and not np.any(schedule.left_out | schedule.cut):
            return schedule

        evidence = _weigh(space, params, flow, last.beliefs)
        bar = np.where(schedule.left_out | schedule.cut, _HYSTERESIS, 1.0) * threshold
        suspects = np.flatnonzero(np.maximum(evidence.past, evidence.future) > bar * scale)
        local = np.full(len(sizes), scale)
        local[suspects] = (
            np.clip(_local_scale(schedule, evidence, suspects), 1, _MOST_LOCAL) * scale
        )
        tails = _tail_factor(schedule, sizes / scale, _spikes(evidence, bar * local))

        strict = bar * np.maximum(local, scale * tails)
        stricter = bar * np.maximum(local, scale * tails**2)
        left_out = _spikes(evidence, strict)
        # At either end of a segment only one side can speak, so it must be the more certain.
        left_out = np.where(schedule.closing, evidence.past > stricter, left_out)
        # Before an opening there is only the prior. It may confirm a doubt, but not raise one.
        doubted = evidence.future > chdtri(d, 0.01)
        against = evidence.future + doubted * evidence.past
        left_out = np.where(schedule.opening, against > stricter, left_out)
        # With neither side to speak, or once already acquitted, a mislink stays one.
        left_out |= schedule.left_out & (self._acquitted | (schedule.opening & schedule.closing))
        left_out |= schedule.recording.frozen
        self._acquitted |= schedule.left_out & ~left_out
        left_out |= self._runs(schedule, evidence, strict, left_out)
        leaps = (evidence.past > stricter) & ~left_out & (schedule.cut | ~schedule.opening)
        # Whatever upset the filter also makes the next few frames look wrong.
        upset = (left_out & ~schedule.left_out) | (leaps & ~schedule.cut)
        cut = leaps & (
            schedule.cut | schedule.left_out | ~_soon_after(schedule, upset, _LONGEST_RUN)
        )
        if np.array_equal(left_out, schedule.left_out) and np.array_equal(cut, schedule.cut):
            return schedule
        return replace(schedule, left_out=left_out, cut=cut)

    def _runs(self, schedule: Schedule, evidence: _Evidence, bar: Floats, spikes: Mask) -> Mask:
        """Stretches that leave the track and return. Left out, each point is then tried alone."""
        runs = np.zeros_like(spikes)
        free = ~spikes & ~schedule.left_out & ~self._acquitted & ~schedule.opening
        leaves = np.flatnonzero(free & (evidence.past > bar) & ~np.roll(spikes, 1))
        returns = free & (evidence.future > bar) & ~np.roll(spikes, -1)
        for length in range(1, _LONGEST_RUN):
            leaves = leaves[leaves + length <= schedule.last_row[leaves]]
            ends = leaves + length
            same_side = np.sum(evidence.past_miss[:, leaves] * evidence.future_miss[:, ends], 0) > 0
            closed = returns[ends] & same_side
            runs[leaves[closed, None] + np.arange(length + 1)] = True
            leaves = leaves[~closed]
        return runs


def _spikes(evidence: _Evidence, bar: Floats) -> Mask:
    same_side = np.sum(evidence.past_miss * evidence.future_miss, axis=0) > 0
    return same_side & (np.minimum(evidence.past, evidence.future) > bar)


def _weigh(space: StateSpace, params: Params, flow: Flow, beliefs: Beliefs) -> _Evidence:
    y, n = space.problem.recording.y, len(beliefs.mean)
    d = len(y)
    out = _Evidence(np.empty(y.shape[1]), np.empty(y.shape[1]), np.empty_like(y), np.empty_like(y))

    def look_back(rows: Ints, mean: Floats, cov: Floats) -> None:
        miss, precision = observed(y[:, rows] - mean[n:], cov[n:, n:])
        out.past_miss[:, rows] = product(precision, miss)
        out.past[rows] = np.sum(miss * out.past_miss[:, rows], axis=0)

    for rows, _, (mean, cov, _), (m, P, *_), r, N in hindsight(space, params, flow, beliefs):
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
    if (cuts := np.flatnonzero(space.schedule.cut)).size:
        whole = replace(space, schedule=replace(space.schedule, cut=np.zeros(y.shape[1], bool)))
        steps, _ = whole.steps(params, flow, beliefs, cuts, Want.NOTHING)
        look_back(cuts, *whole.predict(params, steps, whole.before(beliefs, cuts), cuts)[:2])
    return out


def _local_scale(schedule: Schedule, evidence: _Evidence, rows: Ints) -> Floats:
    """The variance of the steps around each row, over that of all; 0 if too few are near.

    A neighbour counts by its calmer side, which a mislink nearby has not disturbed.
    """
    sizes = np.minimum(evidence.past, evidence.future)
    judged = ~schedule.opening & ~schedule.closing
    if not judged.any():
        return np.zeros(len(rows))
    offsets = np.r_[-_NEIGHBOURS:0, 1 : _NEIGHBOURS + 1]
    near = np.clip(rows[:, None] + offsets, 0, len(sizes) - 1)
    track = schedule.recording.tracks.track
    valid = (track[near] == track[rows, None]) & judged[near] & (near == rows[:, None] + offsets)
    count = valid.sum(axis=1)
    median = np.sort(np.where(valid, sizes[near], np.inf))[np.arange(len(rows)), (count - 1) // 2]
    overall = max(np.median(sizes[judged]), chdtri(len(schedule.y), 0.9))
    return np.where(count >= _NEIGHBOURS // 2, median / overall, 0.0)


def _tail_factor(schedule: Schedule, sizes: Floats, spikes: Mask) -> float:
    """How much wider than Gaussian the innovations are, away from mislinks and from ends."""
    order, rows = schedule.recording.units.order, np.arange(len(sizes))
    calm = schedule.counted_rows & ~spikes & ~_soon_after(schedule, spikes, order + 1)
    inner = calm & (rows - schedule.first_row > order) & (schedule.last_row - rows >= order)
    sample = sizes[inner if inner.sum() >= 200 else calm]
    if len(sample) < 200:
        return 1.0
    return max(1.0, float(np.quantile(sample, 0.99) / chdtri(len(schedule.y), 0.01)))


def _soon_after(schedule: Schedule, events: Mask, reach: int) -> Mask:
    rows = np.arange(len(events))
    latest = np.append(-1, np.maximum.accumulate(np.where(events, rows, -1))[:-1])
    return (latest >= schedule.first_row) & (rows - latest <= reach)
