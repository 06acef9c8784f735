"""A model with states as it stands, and the solve that moves it on."""

from __future__ import annotations

from collections.abc import Iterator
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
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.constraints import Bounds, Cone, Placed
from langevinfit.numerics.information import inverse_root
from langevinfit.numerics.solver import Equations, Solver, Unconverged

_ANY_EXPOSURE = 0.5  # the error of its parameter if the data say nothing: half of its range
_NUDGE = 1e-4  # standard errors
_FLOOR = 1e-6  # of a function for D


@dataclass(frozen=True, eq=False)
class Mixture:
    problem: Problem
    model: StateSpaceModel
    data: Dataset
    values: Values
    about: Linearisation
    curvature: Floats | float = 0.0  # the precision of theta's prior
    floor: Floats | None = None  # (d,), the least variance of the noise, if it has one
    holds_force: bool = False
    last: Equations | None = None  # one short step from the values; their memory is the evaluation
    left: Floats | None = None  # the step still asked for, if the last solve reached no root
    distance: float = np.inf  # the length of the last step, in standard errors
    steps: int = 0

    def revised(self, values: Values | None = None, **changes: Any) -> Mixture:
        """With some of its values, or some fields of its `States`, changed."""
        model = replace(self.model, states=replace(self.states, **changes))
        return replace(self, model=model, values={**self.values, **(values or {})})

    def above(self, floor: Floats) -> Mixture:
        """With a noise that stays above these variances, and starts there at least."""
        if not floor.any():
            return self
        fit, at = replace(self, floor=floor), self.parameters
        noises = self.model.observation.n_noises
        return fit.revised(
            {key: at[key] + np.tile(least, noises) * at.is_free(key) for key, least in fit._least}
        )

    @property
    def _least(self) -> Iterator[tuple[str, Floats]]:
        """The floor, on each block of the noise."""
        if self.floor is not None:
            yield "Lambda", symmetric.pack(np.diag(self.floor))
            if self.data.has_errors:
                yield (
                    "error_factor",
                    (self.floor / self.data.tally.mean_variances).min(keepdims=True),
                )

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
        for key, least in self._least:
            found = found.constrained(key, Cone(0.0, least))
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
        about = (earlier and earlier.linearisation) or self.about
        found = evaluate(self.model, at, self.data, about)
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
        if self.floor is not None and at.is_free("theta"):
            own = at.index("theta")
            G[np.ix_(own, own)] += self._unseen_curvature(at, found, about)
        return Equations(
            f=found.score - prior @ vector,
            G=G + extra,
            log_likelihood=float(found.log_likelihood - vector @ prior @ vector / 2),
            outer_product=outer + extra,
            memory=found,
            ties=at.ties,
        )

    def _unseen_curvature(
        self, at: Parameters, found: SwitchingEvaluation, about: Linearisation
    ) -> Floats:
        """What the outer product lacks in the force's block: repeats have no score, but pin it."""
        own = at.index("theta")
        seen = found.information[np.ix_(own, own)]
        moves = _NUDGE * inverse_root(seen)
        scores = [
            evaluate(self.model, at.with_values({"theta": at["theta"] + h}), self.data, about)
            for h in moves.T
        ]
        whitened = np.array([(found.score - other.score)[own] for other in scores]) @ moves
        sizes, ways = np.linalg.eigh((whitened + whitened.T) / (2 * _NUDGE**2))
        ways = seen @ moves @ ways / _NUDGE
        return ways * np.maximum(sizes - 1, 0.0) @ ways.T

    def solved(self, tolerance: float, needed: float = -np.inf, most: int = 0) -> Mixture:
        """To within a tolerance in standard errors, or as far as `most` steps go.

        It gives up early if the log-likelihood is not going to reach what is `needed`.
        """
        start, linear = self.parameters.tied(), self.model.is_linear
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
