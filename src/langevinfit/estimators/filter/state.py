"""The current assumptions, parameters and base points, and the solves that update them."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from langevinfit import symmetric
from langevinfit.arrays import Floats, Mask
from langevinfit.estimators.constraints import Bounds, Cone, Constraint
from langevinfit.estimators.diffusion import VaryingD
from langevinfit.estimators.experiment import Experiment
from langevinfit.estimators.filter import camera, gaps, shutter
from langevinfit.estimators.filter.beliefs import Pass
from langevinfit.estimators.filter.equations import Memory, filter_equations
from langevinfit.estimators.filter.linearised import Linearised
from langevinfit.estimators.filter.pulls import frozen_filter
from langevinfit.estimators.filter.schedule import Schedule, Tally
from langevinfit.estimators.filter.starts import Starts, first_motion, seen_motion
from langevinfit.estimators.filter.statespace import Params, StateSpace
from langevinfit.estimators.identifiability import check_speed
from langevinfit.estimators.integration import Integration
from langevinfit.estimators.moments import starting_noise
from langevinfit.estimators.problem import Problem
from langevinfit.estimators.recording import WILD, Recording
from langevinfit.estimators.regression import Regression, descend
from langevinfit.estimators.solver import Equations, Solver
from langevinfit.models.protocol import Sites, When
from langevinfit.parts.keepers import Allowance
from langevinfit.parts.parts import Parts, added

LOOSE = 3.0  # standard errors: close enough to judge the assumptions


@dataclass(frozen=True)
class FilterOptions:
    outliers: bool = True
    error_scale: float | None = None  # multiplies the given errors; fitted if None
    name = "filter"


class FilterState:
    """There is no force until `start_force`, and D is constant until `start_diffusion`."""

    schedules: Parts[Schedule]
    tally: Tally  # of the schedules
    bridged: tuple[float, float]  # as in each of them
    equations: Equations
    evaluated: Floats  # the vector at which they hold, one short step from `params`
    last_steps: tuple[float, float]  # its length in standard errors, and that of the one before

    def __init__(
        self, problem: Problem, options: FilterOptions, noise: Params | None = None
    ) -> None:
        """`noise` has starting values, if better ones are known than the moments give."""
        self.options, experiment = options, problem.experiment
        self.allowance = Allowance(problem.memory_bytes / 4)
        self._adopt(_first_schedules(experiment, options))
        gaps.check_enough_steps(problem, self.schedules, self.tally)
        sane = self.schedules.map(lambda own: own.recording.without(own.left_out))
        if noise:
            D, Lambda = symmetric.unpack(noise["D"]), symmetric.unpack(noise["Lambda"])
        else:
            D, Lambda = starting_noise(sane)
        Lambda = 0 * Lambda if self.has_errors else Lambda
        self.params = {
            "D": symmetric.pack(D if problem.D is None else problem.D),
            "Lambda": symmetric.pack(Lambda if problem.Lambda is None else problem.Lambda),
            "error_factor": np.array([options.error_scale or 1.0]) ** 2,
        } | (noise or {})
        mean, cov = first_motion(sane)
        self.space = StateSpace(problem, Starts(mean, 4 * cov, Lambda, None), forceless=True)
        self.passes = self.schedules.map(lambda _: Pass.none(len(mean)))
        self.integration = Integration(problem, Sites(np.zeros((len(mean), 0)), When.given({}, 0)))
        self.blur_found = self.uneven = False  # whether the steps showed blur, or a varying D
        self.steps = 0
        self._sound_theta = np.zeros(problem.n_params)  # at which the flow is known to hold

    @property
    def problem(self) -> Problem:
        return self.space.problem

    @property
    def has_errors(self) -> bool:
        return bool(self.tally.errors.any())

    @property
    def rough(self) -> float:
        """A tolerance, in standard errors, that leaves 1% of the innovations' variance unfitted."""
        return LOOSE + 0.1 * float(np.sqrt(self.tally.counted.sum()))

    @property
    def open_share(self) -> float:
        """Of the longest exposure that the steps allow, where none was given."""
        s = self.params["shutter"]
        return float(np.sqrt(s[0])) if s.size else float(self.blur_found)

    def copy(self) -> FilterState:
        twin = copy(self)
        twin.params, twin.integration = dict(self.params), copy(self.integration)
        return twin

    def mean_noise(self) -> Floats:
        return camera.mean_noise(self.tally, self.params)

    def lineariser(self, params: Params) -> Callable[[Schedule, Pass], Linearised]:
        """For any part, about the base points that a pass left."""
        space, flow = self.space, self.space.flow(self.integration, params)
        return lambda schedule, last: Linearised(space, params, flow, schedule, last.beliefs)

    def whole(self, params: Params) -> Linearised:
        return self.lineariser(params)(self.schedules.whole, self.passes.whole)

    def equations_at(self, params: Params, passes: Parts[Pass], fit_force: bool) -> Equations:
        schedules = self.schedules.within(self.allowance)
        return filter_equations(self.space, self.integration, params, schedules, passes, fit_force)

    def start_force(self, theta: Floats) -> None:
        self.space = replace(self.space, forceless=False)
        self.params["theta"] = theta
        force = self.problem.force
        self._sound_theta = force.weakest(self.integration.sites) if force.model.linear else theta

    def start_diffusion(self, problem: Problem, typical: Floats) -> None:
        """D is to be positive at each measured position, with the velocity that the filter gave."""
        schedules, passes = self.schedules, self.passes

        def located(schedule: Schedule, last: Pass) -> tuple[Floats, Floats]:
            y = schedule.recording.y
            y = np.where(np.isnan(y), last.beliefs.mean[: len(y)], y)
            return y, np.linalg.norm(y, axis=0)

        def guarded(recording: Recording, schedule: Schedule, last: Pass) -> Sites:
            """A point that was left out counts too, unless it lies beyond all the others."""
            y, radius = located(schedule, last)
            used = (radius <= 1.05 * edge) & ~(schedule.opening & recording.units.underdamped)
            sites = _sites(recording, last, used)
            sites.states[: len(y)] = y[:, used]
            return sites

        def farthest(schedule: Schedule, last: Pass) -> float:
            return float(located(schedule, last)[1].max(where=~schedule.left_out, initial=0.0))

        edge = max(schedules.ask(farthest, passes))
        sites = problem.experiment.gather(guarded, schedules, passes)
        varying = VaryingD.of(problem, self.params["theta"], typical, self.mean_noise(), sites)
        self.space = replace(self.space, problem=problem, profile=None, varying=varying)
        self.params["D"], self.integration.problem, self.uneven = varying.start, problem, False

    def relax_diffusion(self) -> None:
        assert self.space.varying is not None
        relaxed = self.space.varying.relaxed(self.params["D"], self.mean_noise())
        self.space = replace(self.space, varying=relaxed)

    def solve(self, tolerance: float, settled: bool = False) -> None:
        """For every free parameter. Unless it is `settled`, and goes on from the last solve towards
        the same root, take at least a step."""
        if self.problem.force.flexible and not settled:
            self.descend(tolerance)
        last_step = self.last_steps[0] if settled else 0.0
        self.solve_for(self.free(), tolerance, settled, last_step=last_step)

    def solve_for(
        self,
        free: Mask,
        tolerance: float,
        settled: bool,
        most: int = 0,
        last_step: float = 0.0,
        held_still: bool = False,
    ) -> None:
        """The base points follow each pass, unless they are `held_still`."""
        space = self.space
        fit_force = bool(free[space.index["theta"]].any())

        def evaluate(vector: Floats, last: Memory | None) -> Equations:
            passes = self.passes if last is None or held_still else last.passes
            return self.equations_at(space.unpack(vector), passes, fit_force)

        def watch(vector: Floats) -> None:
            if fit_force:
                check_speed(self.problem, space.unpack(vector)["theta"], self.integration.sites)

        solver = replace(self.solver(free), tolerance=tolerance, watch=watch)
        solver = replace(solver, max_steps=most or solver.max_steps)
        if fit_force:
            straighten = partial(self.problem.force.straightened, self.integration.sites)
            solver = replace(solver, straighten=straighten)
        # A solve ends on a step that it has not tried, and a user's theta0 is untried too.
        sound = {"theta": self._sound_theta} if fit_force else {}
        # Where a start has just changed, its correction rests on a stale base point.
        fallback = space.pack(self.params | sound | {"start_cov": np.zeros(0)})
        solution = solver.solve(evaluate, space.pack(self.params), settled, fallback, last_step)
        self.params, self.equations = space.unpack(solution.params), solution.equations
        self.evaluated, self.steps = solution.evaluated, self.steps + solution.steps
        self.passes = self.equations.memory.passes
        self.last_steps = solution.last_step, solution.step_before
        if not space.forceless:
            self._sound_theta = space.unpack(self.evaluated)["theta"]

    def descend(self, tolerance: float) -> None:
        """Fit the force in rounds, with no Gram matrix, and the noise between them."""

        def regression(theta: Floats) -> Regression:
            self.params["theta"] = theta
            self.solve_for(self.free("theta"), 10 * LOOSE, settled=True)
            return frozen_filter(self.whole(self.space.unpack(self.evaluated)))

        theta, rounds = descend(self.problem, self.params["theta"], regression, tolerance)
        self.params["theta"], self.steps = self.problem.force.allowed(theta), self.steps + rounds

    def free(self, *also_held: str) -> Mask:
        problem, has_errors = self.problem, self.has_errors
        scale_fixed = self.options.error_scale is not None
        # Without inertia a full exposure is assumed, and a constant noise stands in for less.
        stands_in = self.blur_found and not problem.units.underdamped
        stands_in &= not has_errors or scale_fixed or camera.errors_vary(self.tally)
        held = {
            "theta": problem.force.flexible,
            "D": problem.D is not None,
            "Lambda": (has_errors or problem.Lambda is not None) and not stands_in,
            "error_factor": scale_fixed or not has_errors,
            "shutter": not self.blur_found,
        } | dict.fromkeys(also_held, True)
        groups = self.space.index.items()
        return np.concatenate([np.full(len(at), not held.get(name)) for name, at in groups])

    def solver(self, free: Mask) -> Solver:
        space, index, problem = self.space, self.space.index, self.problem
        least_noise = 0.0 if problem.Lambda is None else symmetric.pack(problem.Lambda)
        limits: list[Constraint] = [Cone(index["error_factor"])]
        limits += [Cone(index["Lambda"], floor=least_noise)]
        if index["shutter"].size:
            limits += [Bounds(index["shutter"], np.eye(1), np.full(1, shutter.LEAST), np.ones(1))]
        varying = space.varying
        limits += varying.constraints(index["D"]) if varying else [Cone(index["D"], 0.1)]
        limits += [] if space.forceless else problem.force.bounds(index["theta"])
        if space.starts.shape:
            narrowest = symmetric.pack(-0.9 * np.eye(len(space.starts.mean)))
            limits += [Cone(index["start_cov"], floor=narrowest)]
        return Solver(free, limits, problem.max_steps, nonlinear=problem.nonlinear)

    def doubt(self, equations: Equations, free: Mask) -> shutter.Doubt:
        """Of the exposure, with these other parameters following it."""
        index, (_, a, b) = self.space.index, symmetric.pairs(self.problem.units.dim).T
        noise = np.append(index["Lambda"][a == b], index["error_factor"])
        at = int(index["shutter"][0])
        return shutter.Doubt.of(equations, self.evaluated, free, at, noise[free[noise]])

    def reschedule(self, schedules: Parts[Schedule]) -> bool:
        """Returns whether they are new."""
        if new := schedules is not self.schedules:
            self._adopt(schedules)
        return new

    def _adopt(self, schedules: Parts[Schedule]) -> None:
        self.schedules, found = schedules.change(lambda own: (own, (own.tally, own.bridged)))
        self.tally, self.bridged = added([tally for tally, _ in found]), found[0][1]

    def refine(self) -> bool:
        """Returns whether the substeps had to be shortened."""
        at = self.space.index["theta"]
        return self.integration.refine(self.params["theta"], self.equations.G[np.ix_(at, at)])

    def renew_sites(self) -> None:
        self.integration.sites = self.problem.experiment.sample(
            lambda recording, schedule, last: _sites(recording, last, schedule.counted_rows),
            self.schedules,
            self.passes,
        )

    def renew_starts(self) -> None:
        motion = seen_motion(self.schedules, self.passes, self.tally.segments)
        starts = Starts.of(self.schedules, motion, self.mean_noise())
        self.space = replace(self.space, starts=starts)


def _first_schedules(experiment: Experiment, options: FilterOptions) -> Parts[Schedule]:
    limit, outliers = gaps.first_limit(experiment), options.outliers
    typical = camera.typical_variances(experiment, options.error_scale)
    blurred = np.any(experiment.source.outline.exposure > 0)

    def schedule(recording: Recording) -> Schedule:
        absurd = (recording.frozen | np.any(np.abs(recording.y) > WILD, axis=0)) & outliers
        errors = camera.error_variances(recording, typical)
        exposure = camera.given_exposure(recording) if blurred else None
        return Schedule(recording, errors, limit, exposure, absurd, np.zeros_like(absurd))

    return experiment.parts.map(schedule)


def _sites(recording: Recording, last: Pass, rows: Mask) -> Sites:
    """The filtered states at these rows."""
    when = recording.when(np.flatnonzero(rows))
    if crowd := last.beliefs.crowd:
        when = when._replace(offset=crowd.epoch[rows], crowd=crowd)
    return Sites(last.beliefs.mean.compress(rows, axis=1), when)
