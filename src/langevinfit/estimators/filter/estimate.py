"""Solve for all parameters, review the assumptions against the result, and repeat."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import chdtri

from langevinfit.arrays import Floats, Mask
from langevinfit.estimators.cones import Cone
from langevinfit.estimators.filter import camera, gaps
from langevinfit.estimators.filter.equations import Pass, filter_equations
from langevinfit.estimators.filter.mislinks import Screen
from langevinfit.estimators.filter.profile import DiffusionProfile
from langevinfit.estimators.filter.result import summarise
from langevinfit.estimators.filter.schedule import Schedule
from langevinfit.estimators.filter.starts import Starts, first_motion, seen_motion
from langevinfit.estimators.filter.statespace import Beliefs, StateSpace
from langevinfit.estimators.moments import starting_noise
from langevinfit.estimators.problem import Estimate, Integration, Problem, Stalled
from langevinfit.estimators.recording import representative
from langevinfit.estimators.solver import TOLERANCE, Equations, Solver, Unconverged
from langevinfit.flow import symmetric

_MAX_SCREENINGS = 6
_MAX_REVIEWS = 12
_BLUR_SIGNIFICANCE = 1e-3


@dataclass(frozen=True)
class FilterOptions:
    outliers: bool = True
    error_scale: float | None = None  # multiplies the given errors; fitted if None


def estimate_filter(problem: Problem, options: FilterOptions) -> Estimate:
    fit = _FilterFit(problem, options)
    try:
        fit.fit_noise()
        fit.solve()
        for review in range(_MAX_REVIEWS):
            if not fit.review(review):
                break
            fit.solve()
    except Unconverged as failure:
        D, Lambda = (symmetric.unpack(fit.params[name]) for name in ("D", "Lambda"))
        raise Stalled(str(failure), fit.params["theta"], D, Lambda) from None
    return summarise(fit.space, fit.integration, fit.params, fit.equations, fit.free(), fit.steps, fit.notes())


class _FilterFit:
    """The current assumptions (`space`), parameters and base points."""

    equations: Equations
    last: Pass

    def __init__(self, problem: Problem, options: FilterOptions) -> None:
        self.problem, self.options, self.steps = problem, options, 0
        recording = problem.recording
        none = np.zeros(len(recording.dt), bool)
        schedule = Schedule(recording, gaps.first_limit(recording), camera.given_exposure(recording), none, none)
        gaps.check_enough_steps(schedule, problem.n_params)
        errors = camera.error_variances(recording, options.error_scale)

        D, Lambda = starting_noise(recording)
        D, Lambda = (D if problem.D is None else problem.D), (Lambda if errors is None else 0 * Lambda)
        self.params = {
            "theta": np.zeros(problem.n_params),
            "D": symmetric.pack(D),
            "Lambda": symmetric.pack(Lambda if problem.Lambda is None else problem.Lambda),
            "error_factor": np.array([1.0 if options.error_scale is None else options.error_scale**2]),
        }
        mean, cov = first_motion(recording)
        self.space = StateSpace(problem, schedule, errors, Starts(mean, 4 * cov, None))
        self.beliefs = Beliefs(np.zeros((len(mean), len(none))), np.zeros((*cov.shape, len(none))))
        self.integration = Integration(problem, mean[:, None])
        self.screen = Screen(len(none)) if options.outliers else None
        self.blur_found = False

    def fit_noise(self) -> None:
        """A rough fit with no force: it gives base points, and finds mislinks before they bite."""
        rough = 0.05 * np.sqrt(self.space.schedule.counted.sum()) + 1
        for _ in range(_MAX_SCREENINGS):
            self.solve(rough, fit_force=False)
            if not self._screen(rough=True):
                break
        self._renew_starts()
        if self.problem.theta0 is not None:
            self.params["theta"] = self.problem.theta0

    def solve(self, tolerance: float = TOLERANCE, fit_force: bool = True) -> None:
        space = self.space

        def evaluate(vector: Floats, last: Pass | None) -> Equations:
            beliefs = self.beliefs if last is None else last.beliefs
            found = filter_equations(space, self.integration, space.unpack(vector), beliefs, fit_force)
            return found

        solver = replace(self._solver(self.free(fit_force)), tolerance=tolerance)
        try:
            solution = solver.solve(evaluate, space.pack(self.params))
        except Unconverged as failure:
            self.params = space.unpack(failure.params)
            raise
        self.params, self.equations = space.unpack(solution.params), solution.equations
        self.last, self.steps = self.equations.memory, self.steps + solution.steps
        self.beliefs = self.last.beliefs

    def review(self, count: int) -> bool:
        """Returns whether an assumption changed, so that the fit must be solved again."""
        vector, index = self.space.pack(self.params), self.space.index
        force = np.isin(np.arange(len(vector)), index["theta"])
        self._renew_states()
        # Mislinks would pass for noise, or for a varying D, so they come first.
        suspect = self._screen(rough=False) if count < _MAX_REVIEWS - 3 else False
        changes = [suspect, self.integration.refine(Solver(force).distance(vector, self.equations))]
        if not suspect or count > 2:
            changes += [self._find_blur(vector) or self._find_profile()]
        if count < 3:
            changes += [self._bridge()]
        if count == 0 and self.space.starts.shape or changes[-1] and count < 3:
            self._renew_starts()
            return True
        return any(changes)

    def free(self, fit_force: bool = True) -> Mask:
        has_errors = self.space.errors is not None
        held = {
            "theta": not fit_force,
            "D": self.problem.D is not None,
            "Lambda": self.problem.Lambda is not None or has_errors,
            "error_factor": self.options.error_scale is not None or not has_errors,
        }
        return np.concatenate([np.full(len(at), not held.get(name)) for name, at in self.space.index.items()])

    def notes(self) -> list[str]:
        return []

    def _solver(self, free: Mask) -> Solver:
        index = self.space.index
        cones = [Cone(index["D"], keep=0.1), Cone(index["Lambda"]), Cone(index["error_factor"])]
        cones += [Cone(index["start_cov"], floor=-0.9)] if self.space.starts.shape else []
        return Solver(free, cones, self.problem.max_steps, lbfgs_iterations=self.problem.lbfgs_iterations)

    def _reschedule(self, schedule: Schedule) -> bool:
        changed = schedule is not self.space.schedule
        self.space = replace(self.space, schedule=schedule) if changed else self.space
        return changed

    def _screen(self, rough: bool) -> bool:
        if self.screen is None:
            return False
        flow = self.integration.flow(self.params["theta"])
        return self._reschedule(self.screen(self.space, self.params, flow, self.last, rough))

    def _bridge(self) -> bool:
        return self._reschedule(gaps.bridged(self.space.schedule, self.integration, self.params["theta"]))

    def _renew_states(self) -> None:
        self.integration.states = representative(self.beliefs.mean[:, self.space.schedule.counted.any(axis=0)])

    def _renew_starts(self) -> None:
        self._renew_states()
        schedule = self.space.schedule
        noise = camera.mean_noise(self.space, self.params)
        self.space = replace(self.space, starts=Starts.of(schedule, seen_motion(schedule, self.beliefs), noise))

    def _find_blur(self, vector: Floats) -> bool:
        """Blur smooths the steps, which pulls Lambda below zero."""
        recording = self.problem.recording
        if self.blur_found or self.problem.Lambda is not None or not np.isnan(recording.tracks.exposure).any():
            return False
        if self._negative_noise(vector):
            self.blur_found = self._reschedule(replace(self.space.schedule, exposure=camera.full_exposure(recording)))
        return self.blur_found

    def _negative_noise(self, vector: Floats) -> bool:
        free, at = self.free(), self.space.index["Lambda"]
        free[at] = True
        bounded = self._solver(free)
        loose = replace(bounded, cones=[cone for cone in bounded.cones if cone.index is not at])
        pull = loose.aim(vector, self.equations)[0] - bounded.aim(vector, self.equations)[0]
        return bool(bounded.distance(pull, self.equations) ** 2 > chdtri(len(at), 2 * _BLUR_SIGNIFICANCE))

    def _find_profile(self) -> bool:
        if self.space.profile or self.problem.D is not None:
            return False
        rows = np.flatnonzero(self.space.schedule.counted.all(axis=0) & self.last.e.all(axis=0))
        D = symmetric.unpack(self.params["D"])
        profile = DiffusionProfile.if_needed(self.beliefs.mean[:, rows - 1], self.last.e[:, rows], D)
        self.space = replace(self.space, profile=profile)
        return profile is not None
