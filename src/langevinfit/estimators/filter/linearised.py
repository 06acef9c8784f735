"""The linear step about each base point, for one part of the data."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from langevinfit import symmetric
from langevinfit.algebra import identity, inverse, product, sandwich
from langevinfit.arrays import Floats, Ints
from langevinfit.estimators.filter import shutter
from langevinfit.estimators.filter.beliefs import Beliefs
from langevinfit.estimators.filter.kalman import FirstStates, Steps
from langevinfit.estimators.filter.schedule import Schedule
from langevinfit.estimators.filter.statespace import Params, StateSpace
from langevinfit.flow.bending import with_bending
from langevinfit.flow.integrate import Flow
from langevinfit.flow.step import Want
from langevinfit.flow.transition import Transition
from langevinfit.models.protocol import When


class Prediction(NamedTuple):
    mean: Floats  # (n + d, points)
    cov: Floats  # (n + d, n + d, points)
    J: Floats  # (n + d, n, points); zero where nothing went before


@dataclass(frozen=True, eq=False)
class Linearised:
    space: StateSpace
    params: Params
    flow: Flow
    schedule: Schedule
    beliefs: Beliefs  # the base points

    @cached_property
    def openings(self) -> tuple[Ints, Beliefs]:
        """The opening rows, and the base points of the steps into them."""
        rows = np.flatnonzero(self.schedule.opening)
        return rows, Beliefs(*self.space.starts.base_points(self.schedule, rows))

    def exposure(self, rows: Ints) -> Floats | None:
        return shutter.exposure(self.schedule, rows, self.params["shutter"])

    def departure(self, rows: Ints) -> When:
        """When the steps into these rows begin. A frame's time is the middle of its exposure."""
        exposure, start = self.exposure(rows), self.schedule.start[rows]
        half = 0.0 if exposure is None else exposure * (0.5 - start)
        when = self.schedule.recording.when(rows - ~start, half)
        return when._replace(crowd=self.beliefs.crowd or when.crowd)

    def joint(self, steps: Steps) -> Ints:
        """The components of a step that make up the state and then the measurement."""
        d, n = self.space.problem.units.dim, len(self.space.starts.mean)
        return np.arange(n + d) % len(steps.J)

    def corrected(self, rows: Ints) -> tuple[Beliefs, Beliefs, FirstStates]:
        """The beliefs at these rows; the same corrected for skew and at each segment's first known
        state; and the derivatives of that last correction."""
        plain, starts, params = self.beliefs.at(rows), self.space.starts, self.params
        (mean, cov, *_), n = plain, len(plain.mean)
        first = FirstStates(np.zeros(0, np.int64), np.zeros((n, 0, 0)), np.zeros((n, n, 0, 0)))
        if starts.shape:
            at = np.flatnonzero(self.schedule.anchor[rows])
            first = FirstStates(at, *starts.directions(*plain.at(at)[:2]))
            mean, cov = mean.copy(), cov.copy()
            mean[:, at] += params["start_mean"] @ first.by_mean
            cov[..., at] += params["start_cov"] @ first.by_cov
        if self.beliefs.correction:
            shift, T = self.beliefs.correction
            mean, cov = mean + shift[:, rows], cov if T is None else sandwich(T[..., rows], cov)
        return plain, Beliefs(mean, cov), first

    def before(self, beliefs: Beliefs, rows: Ints) -> Beliefs:
        """The state from which the filter steps into these rows."""
        (mean, cov, *_), starts = beliefs.at(rows - 1), self.space.starts
        start = self.schedule.start[rows]
        mean[:, start], cov[..., start] = starts.mean[:, None], starts.cov[..., None]
        return Beliefs(mean, cov)

    @np.errstate(all="ignore")
    def steps(self, rows: Ints, want: Want = Want.NOTHING) -> tuple[Steps, Floats | None]:
        """The steps into these rows; and, if D varies, its packed value and derivatives there.

        The process lanes are D, the profile and dF/dstate.
        """
        space, params, schedule = self.space, self.params, self.schedule
        base, (z, cloud, *_), first = self.corrected(rows - 1)
        if (opening := np.flatnonzero(schedule.opening[rows])).size:
            known, bases = self.openings
            mean, cloud[..., opening], *_ = bases.at(np.searchsorted(known, rows[opening]))
            base.mean[:, opening] = z[:, opening] = mean

        D = space.varying.typical if space.varying else symmetric.unpack(params["D"])
        D, by_params = space.profile(z, D, params["profile"]) if space.profile else (D, None)
        when, duration = self.departure(rows), schedule.duration(rows)
        phases = self.flow.phases(z, cloud, when, duration, D, want, self.exposure(rows))
        moved, by_shutter = reduce(Transition.then, phases), np.zeros((0, 0, 0))
        if Want.EXPOSURE in want:
            by_shutter = self._by_shutter(
                rows, Beliefs(z, cloud), phases, when.later(duration, True), D
            )
        J, Q, dQ = moved.J[:, : len(z)], moved.Q, moved.dQ
        if space.problem.model.curved and not space.forceless:
            alone = when.later(duration / 2)._replace(crowd=None)
            Q = with_bending(self.flow.drift, z, cloud, moved, alone)
        spreading = J
        if self.beliefs.correction and self.beliefs.correction.T is not None:
            spreading = product(J, self.beliefs.correction.T[..., rows - 1])
            spreading[..., opening] = J[..., opening]
        if by_params is not None:
            q = len(by_params)
            by_D = product(dQ[:, :, :q].reshape(-1, q, len(rows)), by_params)
            dQ = np.concatenate([by_D.reshape(len(J), len(J), -1, len(rows)), dQ[:, :, q:]], axis=2)
            by_params = np.concatenate([symmetric.pack(D)[:, None], by_params], axis=1)
        if first.steps.size:
            widened = params["start_cov"] @ first.by_cov
            Q[..., first.steps] += sandwich(spreading.take(first.steps, axis=-1), widened)

        offset, lost = moved.end - product(J, base.mean), np.isnan(moved.end[0])
        slopes = dQ, moved.B, by_shutter
        steps = Steps(offset, J, spreading, Q, *slopes, moved.R, moved.skew, lost, first)
        if lost.any():
            self._forget(steps)
        return steps, by_params

    def _by_shutter(
        self, rows: Ints, base: Beliefs, phases: list[Transition], arrival: When, D: Floats
    ) -> Floats:
        (*dark, last), (n, d) = phases, (len(base.mean), len(D))
        if self.params["shutter"].any() and (exposure := self.exposure(rows)) is not None:
            z, P = (dark[0].end[:n], dark[0].spread[:n, :n]) if dark else base[:2]
            mean, cov = shutter.slope_when_open(z, P, last, exposure)
        else:
            end = self.flow.drift.stage(last.end, last.spread, arrival, False)
            mean, cov = shutter.slope_when_sharp(end, D)
        slope = np.hstack([mean[:, None], cov[:, np.arange(n + d) % len(last.J)]])
        slope *= self.schedule.recording.untold[rows] ** 2
        slope[~np.isfinite(slope)] = 0.0
        return slope

    def _forget(self, steps: Steps) -> None:
        """Where the flow ran away, as a polynomial can outside the data, predict with the prior."""
        starts = self.space.starts
        pick = np.arange(len(steps.J)) % len(starts.mean)
        for derivative in (steps.J, steps.spreading, steps.dQ, steps.B, steps.R, steps.skew):
            derivative[..., steps.lost] = 0.0
        steps.offset[:, steps.lost] = starts.mean[pick, None]
        steps.Q[..., steps.lost] = starts.cov[np.ix_(pick, pick)][..., None]

    def predict(self, steps: Steps, before: Beliefs, rows: Ints) -> Prediction:
        """The joint law of the state and the measurement at these rows, given the rows before."""
        n, pick, errors = len(before.mean), self.joint(steps), self.schedule.errors
        mean = (steps.offset + product(steps.J, before.mean))[pick]
        cov = (sandwich(steps.spreading, before.cov) + steps.Q)[np.ix_(pick, pick)]
        cov[n:, n:] += symmetric.unpack(self.params["Lambda"])[..., None]
        if errors is not None:
            measured = np.arange(n, len(pick))
            cov[measured, measured] += self.params["error_factor"] * errors[:, rows]
        return Prediction(mean, cov, steps.J[pick] * ~self.schedule.start[rows])

    def missed(self, prediction: Prediction, rows: Ints) -> tuple[Floats, Floats]:
        """The innovations at these rows, and their inverse covariance; zero where none was seen."""
        schedule, n = self.schedule, len(self.space.starts.mean)
        y = np.where(schedule.left_out[rows], np.nan, schedule.recording.y[:, rows])
        return observed(y - prediction.mean[n:], prediction.cov[n:, n:])


def observed(miss: Floats, cov: Floats) -> tuple[Floats, Floats]:
    """The miss and the inverse covariance over the coordinates that were seen; zero elsewhere."""
    seen = ~np.isnan(miss)
    both = seen & seen[:, None]
    return np.where(seen, miss, 0.0), inverse(np.where(both, cov, identity(*miss.shape))) * both
