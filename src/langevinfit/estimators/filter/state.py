"""The current assumptions, parameters and base points, and the solves that update them."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from langevinfit import symmetric
from langevinfit.arrays import Floats, Mask
from langevinfit.estimators.constraints import Cone, Constraint
from langevinfit.estimators.diffusion import VaryingD
from langevinfit.estimators.filter import camera, gaps
from langevinfit.estimators.filter.equations import Pass, filter_equations
from langevinfit.estimators.filter.pulls import frozen_filter
from langevinfit.estimators.filter.schedule import Schedule
from langevinfit.estimators.filter.starts import Starts, first_motion, seen_motion
from langevinfit.estimators.filter.statespace import Beliefs, Params, StateSpace
from langevinfit.estimators.identifiability import check_speed
from langevinfit.estimators.integration import Integration
from langevinfit.estimators.moments import starting_noise
from langevinfit.estimators.problem import Problem
from langevinfit.estimators.recording import WILD, representative
from langevinfit.estimators.regression import Regression, descend
from langevinfit.estimators.solver import Equations, Solver
from langevinfit.models.protocol import Sites

LOOSE = 3.0  # standard errors: close enough to judge the assumptions


@dataclass(frozen=True)
class FilterOptions:
    outliers: bool = True
    error_scale: float | None = None  # multiplies the given errors; fitted if None
    name = "filter"


class FilterState:
    """There is no force until `start_force`, and D is constant until `start_diffusion`."""

    equations: Equations
    evaluated: Floats  # the vector at which they hold, one short step from `params`
    last_step: float  # its length in standard errors

    def __init__(
        self, problem: Problem, options: FilterOptions, noise: Params | None = None
    ) -> None:
        """`noise` has starting values, if better ones are known than the moments give."""
        self.options, recording = options, problem.recording
        none, exposure = np.zeros(len(recording.dt), bool), camera.given_exposure(recording)
        absurd = (recording.frozen | np.any(np.abs(recording.y) > WILD, axis=0)) & options.outliers
        schedule = Schedule(recording, gaps.first_limit(recording), exposure, absurd, none)
        gaps.check_enough_steps(problem, schedule)
        errors = camera.error_variances(recording, options.error_scale)

        sane = recording.without(absurd)
        D, Lambda = (
            (symmetric.unpack(noise[key]) for key in ("D", "Lambda"))
            if noise
            else starting_noise(sane)
        )
        Lambda = Lambda if errors is None else 0 * Lambda
        self.params = {
            "D": symmetric.pack(D if problem.D is None else problem.D),
            "Lambda": symmetric.pack(Lambda if problem.Lambda is None else problem.Lambda),
            "error_factor": np.array([options.error_scale or 1.0]) ** 2,
        } | (noise or {})
        mean, cov = first_motion(sane)
        starts = Starts(mean, 4 * cov, Lambda, None)
        self.space = StateSpace(problem, schedule, errors, starts, forceless=True)
        self.beliefs = Beliefs(np.zeros((len(mean), len(none))), np.zeros((*cov.shape, len(none))))
        self.integration = Integration(problem, self.sites(none))
        self.blur_found = self.uneven = False  # whether the steps showed blur, or a varying D
        self.steps = 0
        self._sound_theta = np.zeros(problem.n_params)  # at which the flow is known to hold

    @property
    def problem(self) -> Problem:
        return self.space.problem

    def copy(self) -> FilterState:
        twin = copy(self)
        twin.params, twin.integration = dict(self.params), copy(self.integration)
        return twin

    def sites(self, rows: Mask) -> Sites:
        when = self.problem.recording.when(np.flatnonzero(rows))
        if crowd := self.beliefs.crowd:
            when = when._replace(offset=crowd.epoch[rows], crowd=crowd)
        return Sites(self.beliefs.mean.compress(rows, axis=1), when)

    def start_force(self, theta: Floats) -> None:
        self.space = replace(self.space, forceless=False)
        self.params["theta"] = theta
        self._sound_theta = (
            self.problem.force.weakest(self.integration.sites)
            if self.problem.model.linear
            else theta
        )

    def start_diffusion(self, problem: Problem, typical: Floats) -> None:
        """D is to be positive at each measured position, with the velocity that the filter gave."""
        schedule, y = self.space.schedule, problem.recording.y
        located = np.where(np.isnan(y), self.beliefs.mean[: len(y)], y)
        # A point that was left out counts too, unless it lies beyond all the others.
        radius = np.linalg.norm(located, axis=0)
        used = radius <= 1.05 * radius[~schedule.left_out].max()
        sites = self.sites(used := used & ~(schedule.opening & problem.recording.units.underdamped))
        sites.states[: len(y)] = located[:, used]
        noise = camera.mean_noise(self.space, self.params)
        varying = VaryingD.of(problem, self.params["theta"], typical, noise, sites)
        self.space = replace(self.space, problem=problem, profile=None, varying=varying)
        self.params["D"], self.integration.problem, self.uneven = varying.start, problem, False

    def relax_diffusion(self) -> None:
        assert self.space.varying is not None
        noise = camera.mean_noise(self.space, self.params)
        self.space = replace(
            self.space, varying=self.space.varying.relaxed(self.params["D"], noise)
        )

    def solve(self, tolerance: float, settled: bool = False, last_step: float = 0.0) -> None:
        """For every free parameter. Unless the base points are `settled`, take at least a step."""
        if self.problem.force.flexible and not settled:
            self.descend(tolerance)
        self.solve_for(self.free(), tolerance, settled, last_step=last_step)

    def solve_for(
        self, free: Mask, tolerance: float, settled: bool, most: int = 0, last_step: float = 0.0
    ) -> None:
        space = self.space
        fit_force = bool(free[space.index["theta"]].any())

        def evaluate(vector: Floats, last: Pass | None) -> Equations:
            beliefs = self.beliefs if last is None or self.integration.is_taped else last.beliefs
            return filter_equations(
                space, self.integration, space.unpack(vector), beliefs, fit_force
            )

        def watch(vector: Floats) -> None:
            if fit_force:
                check_speed(self.problem, space.unpack(vector)["theta"], self.integration.sites)

        solver = replace(self.solver(free), tolerance=tolerance, watch=watch)
        solver = replace(solver, max_steps=most or solver.max_steps)
        if fit_force:
            straighten = partial(self.problem.force.straightened, self.integration.sites)
            solver = replace(solver, straighten=straighten)
        # A solve ends on a step that it has not tried, and a user's theta0 is untried too.
        fallback = space.pack(self.params | {"theta": self._sound_theta}) if fit_force else None
        solution = solver.solve(evaluate, space.pack(self.params), settled, fallback, last_step)
        self.params, self.equations = space.unpack(solution.params), solution.equations
        self.evaluated, self.steps = solution.evaluated, self.steps + solution.steps
        self.beliefs, self.last_step = self.equations.memory.beliefs, solution.last_step
        if not space.forceless:
            self._sound_theta = space.unpack(self.evaluated)["theta"]

    def descend(self, tolerance: float) -> None:
        """Fit the force in rounds, with no Gram matrix, and the noise between them."""

        def regression(theta: Floats) -> Regression:
            self.params["theta"] = theta
            self.solve_for(self.free("theta"), 10 * LOOSE, settled=True)
            params = self.space.unpack(self.evaluated)
            return frozen_filter(self.space, self.integration, params, self.beliefs)

        theta, rounds = descend(self.problem, self.params["theta"], regression, tolerance)
        self.params["theta"], self.steps = self.problem.force.allowed(theta), self.steps + rounds

    def free(self, *also_held: str) -> Mask:
        problem, has_errors = self.problem, self.space.errors is not None
        scale_fixed = self.options.error_scale is not None
        # Under an assumed full exposure, a constant noise stands in for a shorter one.
        stands_in = self.blur_found and (
            not has_errors or scale_fixed or camera.errors_vary(self.space)
        )
        held = {
            "theta": problem.force.flexible,
            "D": problem.D is not None,
            "Lambda": (has_errors or problem.Lambda is not None) and not stands_in,
            "error_factor": scale_fixed or not has_errors,
        } | dict.fromkeys(also_held, True)
        groups = self.space.index.items()
        return np.concatenate([np.full(len(at), not held.get(name)) for name, at in groups])

    def solver(self, free: Mask) -> Solver:
        space, index, problem = self.space, self.space.index, self.problem
        least_noise = 0.0 if problem.Lambda is None else symmetric.pack(problem.Lambda)
        limits: list[Constraint] = [Cone(index["error_factor"])]
        limits += [Cone(index["Lambda"], floor=least_noise)]
        limits += (
            space.varying.constraints(index["D"]) if space.varying else [Cone(index["D"], 0.1)]
        )
        limits += [] if space.forceless else problem.force.bounds(index["theta"])
        if space.starts.shape:
            narrowest = symmetric.pack(-0.9 * np.eye(len(space.starts.mean)))
            limits += [Cone(index["start_cov"], floor=narrowest)]
        return Solver(free, limits, problem.max_steps, nonlinear=problem.nonlinear)

    def reschedule(self, schedule: Schedule) -> bool:
        if schedule is self.space.schedule:
            return False
        self.space = replace(self.space, schedule=schedule)
        return True

    def renew_sites(self) -> None:
        counted = self.sites(self.space.schedule.counted_rows)
        self.integration.sites = counted.at(representative(counted.states))

    def renew_starts(self) -> None:
        schedule, noise = self.space.schedule, camera.mean_noise(self.space, self.params)
        starts = Starts.of(schedule, seen_motion(schedule, *self.beliefs[:2]), noise)
        self.space = replace(self.space, starts=starts)
