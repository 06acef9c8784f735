"""A model with states as it stands, and the solve that moves it on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from langevinfit.data.dataset import Dataset
from langevinfit.estimators.diffusion import Positivity
from langevinfit.estimators.problem import FilterOptions, Problem, Stalled
from langevinfit.inference.filtered import Linearisation
from langevinfit.inference.switching.evaluate import SwitchingEvaluation, evaluate
from langevinfit.model.diffusion import KEPT, FunctionDiffusion
from langevinfit.model.parameters import Parameters, Values
from langevinfit.model.states import States
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.constraints import Bounds, Placed
from langevinfit.numerics.solver import Equations, Solver, Unconverged

_ANY_EXPOSURE = 0.5  # the error of its parameter if the data say nothing: half of its range
_FLOOR = 1e-6  # of a function for D


@dataclass(frozen=True, eq=False)
class Mixture:
    problem: Problem
    model: StateSpaceModel
    data: Dataset
    values: Values
    about: Linearisation
    curvature: Floats | float = 0.0  # the precision of theta's prior
    holds_force: bool = False
    last: Equations | None = None  # one short step from the values; their memory is the evaluation
    left: Floats | None = None  # the step still asked for, if the last solve reached no root
    distance: float = np.inf  # the length of the last step, in standard errors
    steps: int = 0

    def revised(self, values: Values | None = None, **changes: Any) -> Mixture:
        """With some of its values, or some fields of its `States`, changed."""
        model = replace(self.model, states=replace(self.states, **changes))
        return replace(self, model=model, values={**self.values, **(values or {})})

    @property
    def states(self) -> States:
        assert self.model.states
        return self.model.states

    @property
    def evaluation(self) -> SwitchingEvaluation:
        assert self.last
        return self.last.memory

    @property
    def log_likelihood(self) -> float:
        """With what the last step was to gain."""
        return self.evaluation.log_likelihood + (self.left is None) * min(self.distance, 3) ** 2 / 2

    @cached_property
    def parameters(self) -> Parameters:
        """The model's, with what the user has fixed."""
        problem, has_errors = self.problem, self.data.has_errors
        assert isinstance(problem.options, FilterOptions)
        held = {
            "theta": self.holds_force,
            "D": problem.D is not None,
            "Lambda": has_errors or problem.Lambda is not None,
            "error_factor": problem.options.error_scale is not None or not has_errors,
        }
        found = self.model.parameters().with_values(self.values).holding(*filter(held.get, held))
        return found.with_prior("theta", self.curvature)

    @property
    def constraints(self) -> list[Placed]:
        """The user's bounds hold in each state."""
        at, problem, states = self.parameters, self.problem, self.states
        found, diffusion = at.constraints, self.model.diffusion
        parts = [(problem.force, problem.drift, 0)]
        if problem.diffusion and isinstance(diffusion, FunctionDiffusion):
            parts.append((problem.diffusion, diffusion.function, 1))
            floor = _FLOOR * np.abs(diffusion.function.values(at["D"], self.about.sample))
            positive = Positivity(diffusion.function, self.about.sample, floor, KEPT)
            found.append((at.index("D"), positive))
        for family, function, which in (part for part in parts if part[0].bounds):
            for state in range(states.n):
                rows = function.to_user @ states.slopes(at, state)[which]
                rows[:, at.index("scales")] = 0.0
                used = np.flatnonzero(rows.any(axis=0))
                found.append((used, Bounds(rows[:, used], *family.limits)))
        return found

    def equations(self, at: Parameters, earlier: SwitchingEvaluation | None = None) -> Equations:
        """The score equations with the priors, linearised where an `earlier` evaluation ended."""
        found = evaluate(
            self.model, at, self.data, (earlier and earlier.linearisation) or self.about
        )
        vector, prior = at.vector, at.precision
        extra = prior + np.diag(at.selector("exposure").sum(axis=0)) / _ANY_EXPOSURE**2
        G, outer = found.information.copy(), found.outer_product.copy()
        for size in at.index("stray_size"):
            # Mislinks of one size have one score, so its outer product is no guide. This is the
            # curvature: half the sum of their squares, from their number and the score.
            tally = self.data.tally
            count = float(at["strays"] @ (found.score[at.index("strays")] + tally.counted_rows))
            for matrix in (G, outer):
                matrix[size] = matrix[:, size] = 0.0
                matrix[size, size] = max(count, 0) * len(tally.counted) / 2 + max(
                    found.score[size], 0
                )
        return Equations(
            f=found.score - prior @ vector,
            G=G + extra,
            log_likelihood=float(found.log_likelihood - vector @ prior @ vector / 2),
            outer_product=outer + extra,
            memory=found,
        )

    def solved(self, tolerance: float, needed: float = -np.inf, most: int = 0) -> Mixture:
        """To within a tolerance in standard errors, or as far as `most` steps go.

        It gives up early if the log-likelihood is not going to reach what is `needed`.
        """
        start, linear = self.parameters, self.model.is_linear
        solver = Solver(start.free, self.constraints, self.problem.max_steps, tolerance, True)
        trials, best = list[float](), list[tuple[Floats, Equations]]()

        def evaluated(vector: Floats, earlier: SwitchingEvaluation | None) -> Equations:
            if trials and (len(trials) == most or _hopeless(trials, needed)):
                raise Unconverged("", vector)
            if linear and best and np.array_equal(vector, best[0][0]):
                return best[0][1]  # the solver asks again in case the linearisation has moved
            found = self.equations(start.at(vector), earlier)
            if found.memory.log_likelihood > max(trials, default=-np.inf):
                best[:] = [(vector, found)]
            trials.append(np.fmax(found.memory.log_likelihood, -np.inf))
            return found

        try:
            found = replace(solver, returns=True).solve(evaluated, start.vector, warm=True)
            vector, last, distance, left = (
                found.params,
                found.equations,
                found.last_step,
                found.shortfall,
            )
        except Unconverged as failure:
            if not best:
                raise self.stalled(failure) from None
            vector, last = best[0]
            left = solver.aim(vector, last) - vector
            distance = solver.distance(left, last)
        return replace(
            self,
            values=start.at(vector).values,
            about=last.memory.linearisation,
            last=last,
            left=left,
            distance=distance,
            steps=self.steps + len(trials),
        )

    def stalled(self, failure: Unconverged | str) -> Stalled:
        values, model = self.parameters.values, self.model
        noise = (
            model.diffusion.typical(values),
            model.observation.mean_noise(values, self.data.tally),
        )
        return Stalled(str(failure), self.problem, values["theta"], noise, self.about.sample)


def _hopeless(trials: list[float], needed: float) -> bool:
    """Whether ten more rounds like the last three trials would still leave it short."""
    best = max(trials)
    return len(trials) > 3 and best + 10 * (best - max(trials[:-3])) < needed
