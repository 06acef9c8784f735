"""The fit as it stands, and the solve that moves it on. Nothing here is changed in place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.discretise.substeps import is_exact
from langevinfit.estimators.diffusion import DiffusionRange
from langevinfit.estimators.filter.frozen import frozen_filter
from langevinfit.estimators.identifiability import check_speed
from langevinfit.estimators.problem import FilterOptions, Problem, Stalled
from langevinfit.estimators.regression import Regression, descend
from langevinfit.estimators.straighten import straightened
from langevinfit.inference.evaluate import Evaluation, evaluate, lineariser
from langevinfit.inference.filtered import Filtered, Linearisation
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.offsets.restricted import restricted
from langevinfit.inference.per_track import integrate
from langevinfit.model.parameters import Parameters, Values
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics.arrays import Floats, Mask
from langevinfit.numerics.chunks import Chunks
from langevinfit.numerics.solver import TOLERANCE, Equations, Solver, Unconverged, arrives

LOOSE = 3.0  # standard errors: close enough to judge the assumptions
_EACH = 0.5  # standard errors in each parameter


class Solved(NamedTuple):
    """Where the last solve last evaluated the model, one short step from its result."""

    at: Parameters
    equations: Equations  # their memory is the `Evaluation`
    last_step: float  # the length of that step, in standard errors

    @property
    def log_likelihood(self) -> float:
        """Without the priors."""
        return self.equations.memory.log_likelihood.item()


@dataclass(frozen=True, eq=False)
class Iterate:
    problem: Problem
    model: StateSpaceModel
    data: Dataset  # with its present masks
    values: Values
    about: Linearisation
    safe_theta: Floats  # at which the flow is known to hold
    curvature: Floats | float = 0.0  # the precision of theta's prior
    range: DiffusionRange | None = None  # if the diffusion is the user's function
    acquitted: Chunks[Mask] | None = None  # rows cleared of being mislinks, under this model
    last: Solved | None = None
    gain: float = 0.0  # in log-likelihood, by the step from there
    shortfall: Floats | None = None  # the step still asked for, if the last solve reached no root
    steps: int = 0
    converged: bool = False  # to the final tolerance, with nothing revised since
    exposures: list[Any] | None = None  # each `ExposureLikelihood`, if it took fits of its own

    def revised(self, values: Values | None = None, **changes: Any) -> Iterate:
        """With some of its values, or of its fields, changed."""
        return replace(self, values={**self.values, **(values or {})}, converged=False, **changes)

    @property
    def options(self) -> FilterOptions:
        assert isinstance(self.problem.options, FilterOptions)
        return self.problem.options

    @property
    def solved(self) -> Solved:
        assert self.last is not None
        return self.last

    @property
    def log_likelihood(self) -> float:
        """At the end of the last solve, without the priors."""
        return self.solved.log_likelihood + self.gain

    @property
    def rough(self) -> float:
        """A tolerance, in standard errors, that leaves 1% of the innovations' variance unfitted."""
        return LOOSE + 0.1 * float(np.sqrt(self.data.tally.counted.sum()))

    @property
    def noise_hides_blur(self) -> bool:
        """Without inertia, an exposure looks like less of a constant noise. So it cannot be fitted
        beside Lambda, or beside a factor on errors that hardly differ."""
        if self.data.layout.inertia or not self.data.has_errors:
            return self.problem.Lambda is None and not self.data.layout.inertia
        mean, square = self.data.tally.variances / np.maximum(self.data.tally.seen, 1)
        return self.options.error_scale is None and all(square <= (1 + 0.05**2) * mean**2)

    @cached_property
    def parameters(self) -> Parameters:
        """The model's, with what the user has fixed or bounded, and what the data cannot show."""
        problem, has_errors = self.problem, self.data.has_errors
        scale_fixed = self.options.error_scale is not None
        held = {
            "theta": problem.force.flexible,
            "D": problem.D is not None,
            "Lambda": has_errors or problem.Lambda is not None,
            "exposure": self.noise_hides_blur,
            "error_factor": scale_fixed or not has_errors,
        }
        found = self.model.parameters().with_values(self.values)
        found = found.holding(*filter(held.get, held))
        if found["theta"].size:
            found = found.constrained("theta", *problem.force.constraints(problem.drift))
            found = found.with_prior("theta", self.curvature)
        return found.constrained("D", *self.range.constraints) if self.range else found

    @property
    def needs_no_states(self) -> bool:
        """Whether a pass of the filter is the same about any linearisation points."""
        return is_exact(self.model) and not (self.model.initial.degree or self.data.offsets)

    @property
    def mean_noise(self) -> Floats:
        return self.model.observation.mean_noise(self.values, self.data.tally)

    def lineariser(self, values: Values) -> Callable[[Chunk, Filtered], Linearised]:
        return lineariser(self.model, values, self.data, self.about.least_rate)

    def whole(self, values: Values) -> Linearised:
        """The model linearised over data that are in one chunk."""
        return self.lineariser(values)(self.data.chunks.whole, self.about.filtered.whole)

    def equations(self, parameters: Parameters, earlier: Evaluation | None = None) -> Equations:
        """The score equations with the priors, linearised where an `earlier` evaluation ended."""
        about = earlier.linearisation if earlier else self.about
        run = integrate if self.model.population else evaluate
        if self.data.offsets:
            last = earlier or (self.last and self.last.equations.memory)
            data = earlier.restriction.data if earlier else self.data
            found = restricted(run, self.model, parameters, data, about, last and last.restriction)
        else:
            found = run(self.model, parameters, self.data, about)
        vector, prior = parameters.vector, parameters.precision
        return Equations(
            f=found.score[0] - prior @ vector,
            G=found.information[0] + prior,
            log_likelihood=float(found.log_likelihood[0] - vector @ prior @ vector / 2),
            outer_product=found.outer_product[0] + prior,
            memory=found,
            ties=parameters.ties,
        )

    def stalled(self, failure: Unconverged | str, values: Values) -> Stalled:
        """The failure, with what the model comes to at these values."""
        last = self.revised(values)
        theta = last.parameters["theta"]  # empty before there is a force
        noise = last.model.diffusion.typical(last.parameters.values), last.mean_noise
        theta = theta if theta.size else np.zeros(self.problem.drift.n_params)
        return Stalled(str(failure), self.problem, theta, noise, self.about.sample)


def solve(
    iterate: Iterate,
    tolerance: float,
    warm: bool = False,
    parameters: Parameters | None = None,
    most: int = 0,
) -> Iterate:
    """Solve for the free parameters, to within a tolerance in standard errors.

    A `warm` iterate is already linearised under this model. Any other takes at least one step.
    `parameters` may stand in for the iterate's own, to hold more of them. `most` limits the steps.
    """
    problem = iterate.problem
    if problem.force.flexible and not warm:
        iterate = in_rounds(iterate, tolerance)
    start, sample = (parameters or iterate.parameters).tied(), iterate.about.sample
    theta, fits_force = start.index("theta"), start.is_free("theta")

    def straighten(now: Floats, trial: Floats) -> Floats:
        own = straightened(problem, sample, now[theta], trial[theta])
        return start.at(trial).with_values({"theta": own}).vector

    diffusion = iterate.range.diffusion.function.linear if iterate.range else True
    climbs = iterate.model.is_linear or not (problem.drift.linear and diffusion)
    most, varies = most or problem.max_steps, iterate.model.diffusion.varies
    # The distance is a sum over the parameters. Those of a varying D converge but slowly.
    root = np.sqrt(start.free.sum())
    final = TOLERANCE * max(root / 2, 1.0)
    tolerance = max(tolerance, min(tolerance * 4, _EACH) * root if varies else final)
    solver = Solver(start.free, start.constraints, most, tolerance, climbs)
    bends = bool(iterate.model.memory or iterate.data.layout.hidden) or not problem.drift.linear
    forgets = iterate.needs_no_states
    solver = replace(solver, returns=True, bends=bends, forgets=forgets)
    solver = replace(solver, cautious=True, enough=_EACH * root) if varies else solver
    # A solve ends on a step that it has not tried, and a user's theta0 is untried too. Where a
    # segment's start has just changed, its correction rests on a stale linearisation point.
    fallback = {"initial_cov": 0 * start["initial_cov"]}
    if fits_force:
        watch = partial(check_speed, problem, sample=sample)
        solver = replace(solver, straighten=straighten, watch=lambda now: watch(now[theta]))
        fallback["theta"] = iterate.safe_theta
    try:
        solution = solver.solve(
            lambda vector, earlier: iterate.equations(start.at(vector), earlier),
            start.vector,
            warm,
            start.with_values(fallback).tied().vector,
            iterate.last.last_step if warm and iterate.last else 0.0,
        )
    except Unconverged as failure:
        raise iterate.stalled(failure, start.at(failure.params).values) from None
    found, step = solution.equations.memory, solution.params - solution.evaluated
    restriction, gain = found.restriction, (found.score[0] - found.information[0] @ step / 2) @ step
    return replace(
        iterate,
        data=restriction.data if restriction else iterate.data,
        values=start.at(solution.params).values,
        about=found.linearisation,
        safe_theta=solution.evaluated[theta],
        last=Solved(start.at(solution.evaluated), solution.equations, solution.last_step),
        gain=float(gain),
        shortfall=solution.shortfall,
        steps=iterate.steps + solution.steps,
        converged=warm and arrives(solution.last_step, solution.step_before, final),
    )


def check_settled(iterate: Iterate) -> float:
    """By how many standard errors the last solve fell short of a root, unless that is too far.

    A force that is not linear in its parameters may be in the wrong valley, so it must be closer.
    """
    distance = 0.0 if iterate.shortfall is None else iterate.solved.last_step
    if distance > (iterate.rough if iterate.problem.drift.linear else LOOSE):
        raise iterate.stalled("its steps no longer improve the fit", iterate.values)
    return distance


def in_rounds(iterate: Iterate, tolerance: float) -> Iterate:
    """Fit the force in rounds that form no Gram matrix, and the noise between them."""
    problem = iterate.problem

    def regression(theta: Floats) -> Regression:
        nonlocal iterate
        iterate = iterate.revised({"theta": theta})
        noise = iterate.parameters.holding("theta")
        iterate = solve(iterate, 10 * LOOSE, warm=True, parameters=noise)
        return frozen_filter(iterate.whole(iterate.solved.at.values))

    try:
        theta, rounds = descend(problem, iterate.values["theta"], regression, tolerance)
    except Unconverged as failure:
        raise iterate.stalled(failure, {"theta": failure.params}) from None
    allowed = problem.force.allowed(problem.drift, theta)
    return iterate.revised({"theta": allowed}, steps=iterate.steps + rounds)
