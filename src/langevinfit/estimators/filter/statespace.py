"""The filter's parameters, and the linear step that they give about each base point."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from langevinfit import symmetric
from langevinfit.algebra import identity, inverse, per_point, product, sandwich
from langevinfit.arrays import Floats, Ints
from langevinfit.estimators.diffusion import VaryingD
from langevinfit.estimators.filter.kalman import Steps
from langevinfit.estimators.filter.profile import DiffusionProfile
from langevinfit.estimators.filter.schedule import Schedule
from langevinfit.estimators.filter.starts import Starts
from langevinfit.estimators.integration import Integration
from langevinfit.estimators.problem import Problem
from langevinfit.flow.bending import with_bending
from langevinfit.flow.integrate import Flow
from langevinfit.flow.step import Want
from langevinfit.models.crowd import Crowd
from langevinfit.models.protocol import When

Params = dict[str, Floats]

# Standard deviations of the wide Gaussian priors on nuisance weights, which are of order one.
NUISANCE_PRIORS = {"start_mean": 2.0, "start_cov": 1.0, "profile": 0.5}


class Correction(NamedTuple):
    """What a varying D and neighbours make of N(m, P): N(m + shift, T P T^T), still positive."""

    shift: Floats  # (n, points)
    T: Floats | None  # (n, n, points)


class Beliefs(NamedTuple):
    """The filtered state at every row. It depends on that row and earlier ones only."""

    mean: Floats  # (n, points)
    cov: Floats  # (n, n, points)
    correction: Correction | None = None
    crowd: Crowd | None = None  # as it moves on from these states

    def at(self, rows: Ints) -> "Beliefs":
        return Beliefs(self.mean.take(rows, axis=-1), self.cov.take(rows, axis=-1))


@dataclass(frozen=True, eq=False)
class StateSpace:
    problem: Problem
    schedule: Schedule
    errors: Floats | None  # (d, points), the variances that the user gave
    starts: Starts
    profile: DiffusionProfile | None = None
    varying: VaryingD | None = None  # with it, the group "D" holds the parameters of its model
    forceless: bool = False

    @cached_property
    def index(self) -> dict[str, Ints]:
        """Where each group of parameters lies in the solver's vector."""
        q, shape = symmetric.count(self.problem.recording.units.dim), self.starts.shape
        sizes = {
            "theta": 0 if self.forceless else self.problem.n_params,
            "D": len(self.varying.start) if self.varying else q,
            "Lambda": q,
            "error_factor": 1,
            "profile": self.profile.n_params if self.profile else 0,
            "start_mean": len(shape) if shape else 0,
            "start_cov": symmetric.count(len(self.starts.mean)) if shape else 0,
        }
        ends = np.cumsum(list(sizes.values()))
        return dict(zip(sizes, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))

    @cached_property
    def _opening_rows(self) -> Ints:
        return np.flatnonzero(self.schedule.opening)

    @cached_property
    def _opening_bases(self) -> Beliefs:
        return Beliefs(*self.starts.base_points(self.schedule))

    def pack(self, params: Params) -> Floats:
        """A group that has just come into the model starts from zero."""
        groups = [(params.get(name, ()), len(at)) for name, at in self.index.items()]
        return np.concatenate([v if len(v) == size else np.zeros(size) for v, size in groups])

    def unpack(self, vector: Floats) -> Params:
        return {name: vector[at] for name, at in self.index.items()}

    def selectors(self) -> dict[str, Floats]:
        """The matrix that picks each group out of the vector."""
        unit = np.eye(sum(map(len, self.index.values())))
        return {name: unit[at] for name, at in self.index.items()}

    def flow(self, integration: Integration, params: Params) -> Flow:
        diffusion = self.varying.at(params["D"]) if self.varying else None
        return integration.flow(None if self.forceless else params["theta"], diffusion)

    def departure(self, rows: Ints, beliefs: Beliefs) -> When:
        """When the steps into these rows begin. A frame's time is the middle of its exposure."""
        schedule = self.schedule
        half = 0.0 if schedule.exposure is None else schedule.exposure[rows] / 2
        start = schedule.start[rows]
        when = self.problem.recording.when(rows - ~start, np.where(start, -half, half))
        return when._replace(crowd=beliefs.crowd or when.crowd)

    def joint(self, steps: Steps) -> Ints:
        """The components of a step that make up the state and then the measurement."""
        d, n = self.problem.recording.units.dim, len(self.starts.mean)
        return np.r_[: n + d] if len(steps.J) > n else np.r_[:n, :d]

    def block_size(self, want: Want = Want.NOTHING) -> int:
        units = self.problem.recording.units
        size = (units.order + 1) * units.dim
        varied = sum(len(self.index[name]) for name in ("D", "profile", "start_cov"))
        varied += units.order * units.dim**2
        lanes = sum(
            len(at) for key, at in self.index.items() if key != "theta" or Want.THETA in want
        )
        return self.problem.block_size(3 * size * lanes + size * size * (20 + 2 * varied))

    def error_variances(self, rows: Ints | slice) -> Floats:
        return (
            np.zeros_like(self.schedule.y[:, rows]) if self.errors is None else self.errors[:, rows]
        )

    def corrected(self, params: Params, beliefs: Beliefs, rows: Ints) -> Beliefs:
        """The beliefs at these rows, corrected for skew and at each segment's first known state."""
        mean, cov, *_ = beliefs.at(rows)
        at = np.flatnonzero(self.schedule.anchor[rows])
        if self.starts.shape and at.size:
            by_mean, by_cov = self.starts.directions(mean[:, at], cov[..., at])
            mean[:, at] += params["start_mean"] @ by_mean
            cov[..., at] += params["start_cov"] @ by_cov
        if beliefs.correction:
            shift, T = beliefs.correction
            mean, cov = mean + shift[:, rows], cov if T is None else sandwich(T[..., rows], cov)
        return Beliefs(mean, cov)

    def before(self, beliefs: Beliefs, rows: Ints) -> Beliefs:
        """The state from which the filter steps into these rows."""
        mean, cov, *_ = beliefs.at(rows - 1)
        start = self.schedule.start[rows]
        mean[:, start], cov[..., start] = self.starts.mean[:, None], self.starts.cov[..., None]
        return Beliefs(mean, cov)

    @np.errstate(all="ignore")
    def steps(
        self, params: Params, flow: Flow, beliefs: Beliefs, rows: Ints, want: Want
    ) -> tuple[Steps, Floats | None]:
        """The steps into these rows; and, if D varies, its packed value and derivatives there.

        The process lanes are D, the profile, dF/dstate and the start's covariance. The mean-only
        lanes are theta and the start's mean.
        """
        schedule, units = self.schedule, self.problem.recording.units
        n, q = units.order * units.dim, symmetric.count(units.dim)
        base, opening = beliefs.at(rows - 1), schedule.opening[rows]
        which = np.searchsorted(self._opening_rows, rows[opening])
        base.mean[:, opening], base.cov[..., opening], *_ = self._opening_bases.at(which)
        z, cloud, *_ = self.corrected(params, beliefs, rows - 1)
        z[:, opening], cloud[..., opening] = base.mean[:, opening], base.cov[..., opening]
        at = np.flatnonzero(schedule.anchor[rows - 1])

        D, by_params = self.varying.typical if self.varying else symmetric.unpack(params["D"]), None
        if self.profile:
            D, by_params = self.profile(z, D, params["profile"])
        exposure = None if schedule.exposure is None else schedule.exposure[rows]
        when, duration = self.departure(rows, beliefs), schedule.duration[rows]
        moved = flow(z, cloud, when, duration, D, want, exposure)
        lost = np.isnan(moved.end[0])
        J, dQ, B = moved.J[:, :n], moved.dQ, moved.B
        Q = moved.Q
        if self.problem.model.curved and not self.forceless:
            alone = when.later(duration / 2)._replace(crowd=None)
            Q = with_bending(flow.drift, z, cloud, moved, alone)
        spreading = J
        if beliefs.correction and beliefs.correction.T is not None:
            spreading = np.where(opening, J, product(J, beliefs.correction.T[..., rows - 1]))

        if by_params is not None:
            by_D = product(dQ[:, :, :q].reshape(-1, q, len(rows)), by_params)
            dQ = np.concatenate([by_D.reshape(len(J), len(J), -1, len(rows)), dQ[:, :, q:]], axis=2)
            by_params = np.concatenate([symmetric.pack(D)[:, None], by_params], axis=1)
        if self.starts.shape:
            B, dQ = (
                np.concatenate(
                    [part, np.zeros((*part.shape[:-2], len(params[name]), len(rows)))], -2
                )
                for part, name in ((B, "start_mean"), (dQ, "start_cov"))
            )
            if at.size:
                by_mean, by_cov = self.starts.directions(*base.at(at)[:2])
                B[:, -by_mean.shape[1] :, at] = product(J[..., at], by_mean)
                dQ[:, :, -by_cov.shape[2] :, at] = sandwich(J[..., at], by_cov)
                Q[..., at] += sandwich(spreading[..., at], params["start_cov"] @ by_cov)
        steps = Steps(
            moved.end - product(J, base.mean), J, spreading, Q, dQ, B, moved.R, moved.skew, lost
        )
        if lost.any():
            self._forget(steps)
        return steps, by_params

    def _forget(self, steps: Steps) -> None:
        """Where the flow ran away, as a polynomial can outside the data, predict with the prior."""
        d, n = self.problem.recording.units.dim, len(self.starts.mean)
        pick = np.r_[:n, :d][: len(steps.J)]
        for derivative in (steps.J, steps.spreading, steps.dQ, steps.B, steps.R, steps.skew):
            derivative[..., steps.lost] = 0.0
        steps.offset[:, steps.lost] = self.starts.mean[pick, None]
        steps.Q[..., steps.lost] = self.starts.cov[np.ix_(pick, pick)][..., None]

    def predict(self, params: Params, steps: Steps, before: Beliefs, rows: Ints) -> "Prediction":
        """The joint law of the state and the measurement at these rows, given the rows before."""
        d, n = self.problem.recording.units.dim, len(before.mean)
        pick = self.joint(steps)
        mean = (steps.offset + product(steps.J, before.mean))[pick]
        cov = (sandwich(steps.spreading, before.cov) + steps.Q)[np.ix_(pick, pick)]
        cov[n:, n:] += per_point(symmetric.unpack(params["Lambda"]), len(rows))
        cov[np.r_[n : n + d], np.r_[n : n + d]] += params["error_factor"] * self.error_variances(
            rows
        )
        return Prediction(mean, cov, steps.J[pick] * ~self.schedule.start[rows])


class Prediction(NamedTuple):
    mean: Floats  # (n + d, points)
    cov: Floats  # (n + d, n + d, points)
    J: Floats  # (n + d, n, points); zero where nothing went before


def observed(miss: Floats, cov: Floats) -> tuple[Floats, Floats]:
    """The miss and the inverse covariance over the coordinates that were seen; zero elsewhere."""
    seen = ~np.isnan(miss)
    both = seen & seen[:, None]
    return np.where(seen, miss, 0.0), inverse(np.where(both, cov, identity(*miss.shape))) * both
