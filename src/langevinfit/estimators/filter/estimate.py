"""Solve for all parameters, review the assumptions against the result, and repeat."""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from langevinfit.arrays import Floats, Mask
from langevinfit.estimators.cones import Cone
from langevinfit.estimators.filter import camera, gaps
from langevinfit.estimators.filter.equations import Pass, filter_equations
from langevinfit.estimators.filter.mislinks import Screen
from langevinfit.estimators.filter.profile import DiffusionProfile
from langevinfit.estimators.filter.result import Solved, summarise
from langevinfit.estimators.filter.schedule import Schedule
from langevinfit.estimators.filter.starts import Starts, first_motion, seen_motion
from langevinfit.estimators.filter.statespace import Beliefs, StateSpace
from langevinfit.estimators.identifiability import check_memory, check_rates, check_speed
from langevinfit.estimators.information import capped_inverse
from langevinfit.estimators.moments import starting_noise
from langevinfit.estimators.problem import Estimate, Integration, Problem, Stalled
from langevinfit.estimators.recording import representative
from langevinfit.estimators.solver import TOLERANCE, Equations, Solver, Unconverged
from langevinfit.flow import symmetric

# Borderline points and gaps could change sides for ever, so their reviews are counted.
_MAX_SCREENINGS = 8
_MAX_BRIDGINGS = 3
_WILD = 1e3  # standard deviations of the bulk: a sentinel, which would overflow the first fit
_LOOSE = 3.0  # standard errors: close enough to judge the assumptions
_BLUR_SIGNIFICANCE = 1e-3


@dataclass(frozen=True)
class FilterOptions:
    outliers: bool = True
    error_scale: float | None = None  # multiplies the given errors; fitted if None
    name = "filter"


def estimate_filter(problem: Problem, options: FilterOptions) -> Estimate:
    fit = _FilterFit(problem, options)
    try:
        fit.fit_noise()
        fit.solve(_LOOSE)
        while fit.review():
            fit.solve(_LOOSE)
        fit.solve(TOLERANCE, settled=True)
        fit = fit.with_hidden_blur() or fit
    except Unconverged as failure:
        params = fit.space.unpack(failure.params)
        noise = symmetric.unpack(params["D"]), camera.mean_noise(fit.space, params)
        raise Stalled(str(failure), params["theta"], *noise, fit.integration.states) from None
    return summarise(fit.solved())


class _FilterFit:
    """The current assumptions (`space`), parameters and base points."""

    equations: Equations

    def __init__(self, problem: Problem, options: FilterOptions) -> None:
        self.problem, self.options, recording = problem, options, problem.recording
        none, exposure = np.zeros(len(recording.dt), bool), camera.given_exposure(recording)
        absurd = (recording.frozen | np.any(np.abs(recording.y) > _WILD, axis=0)) & options.outliers
        schedule = Schedule(recording, gaps.first_limit(recording), exposure, absurd, none)
        gaps.check_enough_steps(problem, schedule)
        errors = camera.error_variances(recording, options.error_scale)

        sane = recording.without(absurd)
        D, Lambda = starting_noise(sane)
        Lambda = Lambda if errors is None else 0 * Lambda
        self.params = {
            "theta": np.zeros(problem.n_params),
            "D": symmetric.pack(D if problem.D is None else problem.D),
            "Lambda": symmetric.pack(Lambda if problem.Lambda is None else problem.Lambda),
            "error_factor": np.array([options.error_scale or 1.0]) ** 2,
        }
        mean, cov = first_motion(sane)
        self.space = StateSpace(problem, schedule, errors, Starts(mean, 4 * cov, Lambda, None))
        self.beliefs = Beliefs(np.zeros((len(mean), len(none))), np.zeros((*cov.shape, len(none))))
        self.integration = Integration(problem, np.zeros((len(mean), 1)))
        self.screen, self.blur_found = Screen(len(none)), False
        self._tried_theta = self.params["theta"]
        self.steps = self.reviews = self.screenings = self.bridgings = 0

    def fit_noise(self) -> None:
        """A rough fit with no force: it gives base points, and finds mislinks before they bite."""
        rough = 0.05 * np.sqrt(self.space.schedule.counted.sum()) + _LOOSE
        self.solve(rough, fit_force=False, settled=True)
        while self._screen(rough=True):
            self.solve(rough, fit_force=False, settled=True)
        self._reopen_verdicts()
        check_memory(self.problem, self.space.schedule.y)
        self._renew_states()
        self._renew_starts()
        if self.problem.theta0 is not None:
            self.params["theta"] = self.problem.theta0

    def solve(self, tolerance: float, fit_force: bool = True, settled: bool = False) -> None:
        space, states = self.space, self.integration.states

        def evaluate(vector: Floats, last: Pass | None) -> Equations:
            beliefs, params = self.beliefs if last is None else last.beliefs, space.unpack(vector)
            return filter_equations(space, self.integration, params, beliefs, fit_force)

        def watch(vector: Floats) -> None:
            check_speed(self.problem, space.unpack(vector)["theta"], states)

        solver = replace(self._solver(self._free(fit_force)), tolerance=tolerance, watch=watch)
        # A solve ends on a step that it has not tried, and a user's theta0 is untried too.
        fallback = space.pack(self.params | {"theta": self._tried_theta})
        solution = solver.solve(evaluate, space.pack(self.params), settled, fallback)
        self.params, self.equations = space.unpack(solution.params), solution.equations
        self.evaluated = solution.evaluated
        self._tried_theta = space.unpack(self.evaluated)["theta"]
        self.beliefs, self.steps = self.equations.memory.beliefs, self.steps + solution.steps

    def review(self) -> bool:
        """Returns whether an assumption changed, so that the fit must be solved again."""
        self.reviews += 1
        self._renew_states()
        self._check_rates()
        force = Solver(np.isin(np.arange(len(self.evaluated)), self.space.index["theta"]))
        self.integration.refine(force.distance(self.evaluated, self.equations))
        # Mislinks would pass for noise or for a varying D, and blur for a varying D too.
        screened = self._screen(rough=False)
        found = (not screened or self.reviews > 2) and (
            (self._negative_noise() and self._assume_blur()) or self._find_profile()
        )
        if found:
            self._reopen_verdicts()
        bridged = self._bridge()
        if bridged or self.reviews == 1:
            self._renew_starts()
        return screened or found or bridged

    def with_hidden_blur(self) -> "_FilterFit | None":
        """Noise can hide blur. But blur scales with D, so where D varies the two differ."""
        rival = copy(self)
        noise_is_free = self._free()[self.space.index["Lambda"]].all()
        if not (self.space.profile and noise_is_free and rival._assume_blur()):
            return None
        rival.integration = copy(self.integration)
        try:
            rival.solve(_LOOSE)
            if rival.equations.memory.log_likelihood < self.equations.memory.log_likelihood:
                return None
            rival.solve(TOLERANCE, settled=True)
        except Unconverged:
            return None
        return rival

    def solved(self) -> Solved:
        return Solved(
            self.space,
            self.integration,
            self.params,
            self.equations,
            self._free(),
            self.steps,
            self.blur_found,
            too_smooth=self._negative_noise(),
        )

    def _check_rates(self) -> None:
        """Give up early on a rate that the frames do not resolve: its valley is long and curved."""
        free, p = self._free(), self.problem.n_params
        covariance = capped_inverse(self.equations.normal(free)[0])[:p, :p]
        check_rates(self.problem, self.params["theta"], covariance / 4, self.integration.states)

    def _free(self, fit_force: bool = True) -> Mask:
        has_errors = self.space.errors is not None
        scale_fixed = self.options.error_scale is not None
        # Under an assumed full exposure, a constant noise stands in for a shorter one.
        stands_in = self.blur_found and (
            not has_errors or scale_fixed or camera.errors_vary(self.space)
        )
        held = {
            "theta": not fit_force,
            "D": self.problem.D is not None,
            "Lambda": (has_errors or self.problem.Lambda is not None) and not stands_in,
            "error_factor": scale_fixed or not has_errors,
        }
        groups = self.space.index.items()
        return np.concatenate([np.full(len(at), not held.get(name)) for name, at in groups])

    def _solver(self, free: Mask) -> Solver:
        index, problem = self.space.index, self.problem
        least_noise = 0.0 if problem.Lambda is None else symmetric.pack(problem.Lambda)
        cones = [Cone(index["D"], keep=0.1), Cone(index["error_factor"])]
        cones += [Cone(index["Lambda"], floor=least_noise)]
        if self.space.starts.shape:
            narrowest = symmetric.pack(-0.9 * np.eye(len(self.space.starts.mean)))
            cones += [Cone(index["start_cov"], floor=narrowest)]
        return Solver(free, cones, problem.max_steps, lbfgs_iterations=problem.lbfgs_iterations)

    def _reschedule(self, schedule: Schedule) -> bool:
        if schedule is self.space.schedule:
            return False
        self.space = replace(self.space, schedule=schedule)
        return True

    def _reopen_verdicts(self) -> None:
        """Under a new model, any point may be tried again."""
        self.screen, self.screenings = Screen(len(self.problem.recording.dt)), 0

    def _screen(self, rough: bool) -> bool:
        self.screenings += 1
        if not self.options.outliers or self.screenings > _MAX_SCREENINGS:
            return False
        params = self.space.unpack(self.evaluated)
        flow = self.integration.flow(params["theta"])
        return self._reschedule(self.screen(self.space, params, flow, self.equations.memory, rough))

    def _bridge(self) -> bool:
        if self.bridgings == _MAX_BRIDGINGS:
            return False
        schedule = gaps.bridged(self.space.schedule, self.integration, self.params["theta"])
        self.bridgings += schedule is not self.space.schedule
        return self._reschedule(schedule)

    def _renew_states(self) -> None:
        counted = self.space.schedule.counted_rows
        self.integration.states = representative(self.beliefs.mean[:, counted])

    def _renew_starts(self) -> None:
        schedule, noise = self.space.schedule, camera.mean_noise(self.space, self.params)
        starts = Starts.of(schedule, seen_motion(schedule, self.beliefs), noise)
        self.space = replace(self.space, starts=starts)

    def _assume_blur(self) -> bool:
        """Take a full exposure wherever it is unknown. Returns whether that is news."""
        recording = self.problem.recording
        if self.blur_found or not np.isnan(recording.tracks.exposure).any():
            return False
        exposure = camera.full_exposure(recording)
        if exposure is not None:
            self.blur_found = self._reschedule(replace(self.space.schedule, exposure=exposure))
        return self.blur_found

    def _negative_noise(self) -> bool:
        """Whether the steps are smoother than any noise allows: a pull of Lambda below zero."""
        free, at = self._free(), self.space.index["Lambda"]
        free[at] = True
        others = [cone for cone in self._solver(free).cones if cone.at is not at]
        bounded, loose = Solver(free, [*others, Cone(at)]), Solver(free, others)
        with_bound, without = (s.aim(self.evaluated, self.equations) for s in (bounded, loose))
        pull = bounded.distance(without - with_bound, self.equations)
        return bool(pull**2 > chdtri(len(at), 2 * _BLUR_SIGNIFICANCE))

    def _find_profile(self) -> bool:
        if self.space.profile or self.problem.D is not None:
            return False
        e, D = self.equations.memory.e, symmetric.unpack(self.params["D"])
        rows = np.flatnonzero(e.all(axis=0))
        profile = DiffusionProfile.if_needed(self.beliefs.mean[:, rows - 1], e[:, rows], D)
        self.space = replace(self.space, profile=profile)
        return profile is not None
