"""The theta and the noise of a banded estimator, and the solves that update them in turn."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from langevinfit.data.moments import starting_noise
from langevinfit.data.points import Points
from langevinfit.discretise.equation import Want
from langevinfit.discretise.runge_kutta import RungeKutta
from langevinfit.discretise.substeps import least_rate, longest_step, refined
from langevinfit.estimators.banded.equations import (
    Huber,
    NoisePiece,
    Piece,
    Whitened,
    force_equations,
    frozen_scores,
    noise_equations,
    pieces,
    whitened,
)
from langevinfit.estimators.banded.residuals import Windows
from langevinfit.estimators.diffusion import DiffusionRange
from langevinfit.estimators.identifiability import check_speed
from langevinfit.estimators.pooling import (
    MOST_REGROUPINGS,
    regrouped,
    starting_observation,
)
from langevinfit.estimators.problem import BandedOptions, Estimate, Problem
from langevinfit.estimators.regression import Regression, descend
from langevinfit.estimators.straighten import straightened
from langevinfit.inference import background
from langevinfit.inference.outer_product import OuterProduct
from langevinfit.model.observation import Observation
from langevinfit.model.parameters import Parameters
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.solver import Equations, Solution, Solver, Unconverged
from langevinfit.numerics.statistics import representative_of

_ROUGH = 3.0  # standard errors


class BandedState:
    """It lives for one fit. `noise` has the blocks "D" and "Lambda", in the order of the bands."""

    def __init__(self, problem: Problem, theta: Floats) -> None:
        assert isinstance(problem.options, BandedOptions)
        self.problem, self.options, self.theta = problem, problem.options, theta
        self.chunk, layout = problem.data.whole, problem.data.layout
        self.model, self._first = problem.model, self.chunk.windows(layout.order)
        self.model = replace(self.model, observation=starting_observation(problem))
        if problem.integration.method == "auto":  # these estimators always take substeps
            self.model = self.model.integrated(method="rk4")
        self._huber = None if self.options.huber is None else Huber(self.options.huber, layout.dim)
        self.sample = (points := self._points()).at(representative_of(points.states))
        self.count, self.steps, self._least_rate = len(self._first), 0, 0.0
        self.range: DiffusionRange | None = None
        self._equations: Equations | None = None
        self._regroupings = 0
        self.flow: RungeKutta  # the latest

        fixed = {"D": problem.D, "Lambda": problem.Lambda}
        if problem.Lambda is None and not self.options.blend and not layout.inertia:
            fixed["Lambda"] = np.zeros((layout.dim, layout.dim))
        blocks, moments = self.model.parameters().blocks, starting_noise(problem.data.chunks)
        self.noise = Parameters(
            {
                name: blocks[name]._replace(
                    value=np.tile(
                        symmetric.pack(guess if own is None else own), blocks[name].parts
                    ),
                    free=own is None,
                )
                for (name, own), guess in zip(fixed.items(), moments, strict=True)
            }
        )

    def start_diffusion(self, before: Estimate) -> None:
        """Go on from an estimate, with the problem's model of the diffusion."""
        points = self._points() if self.model.layout.inertia else self.chunk.rough_points()
        self.range = DiffusionRange.of(self.problem, self.theta, before.D, before.Lambda, points)
        model = self.model.integrated(refinement=before.model.integration.refinement)
        self.model = replace(model, diffusion=self.range.diffusion)
        self._observe(before.model.observation, before.values["Lambda"])
        noise = Parameters({**self.noise.blocks, **self.model.diffusion.blocks()})
        self.noise = noise.with_values({"D": self.range.start})
        self.steps = before.steps

    @property
    def force_equations(self) -> Equations:
        self._equations = self._equations or self._evaluate(self.theta)
        return self._equations

    @property
    def _directions(self) -> int:
        """Of the band's derivatives: D, and the Lambda of the residual's own dataset."""
        return len(self.noise["D"]) + symmetric.count(self.model.layout.dim)

    def matrices(self) -> tuple[Floats, Floats]:
        """The means of D and of Lambda."""
        D = self.range.mean(self.noise["D"])[0] if self.range else self.noise["D"]
        observation = self.model.observation
        Lambda = np.tensordot(observation.shares, observation.noises(self.noise.values), 1)
        return symmetric.unpack(D), Lambda

    def solve_force(self) -> bool:
        """Returns whether the substeps were shortened afterwards."""
        problem = self.problem
        if problem.force.flexible:
            self.descend()
            return False
        bounds = problem.force.constraints(problem.drift)
        own = Parameters.of(theta=self.theta).constrained("theta", *bounds)
        solver = Solver(
            own.free,
            own.constraints,
            problem.max_steps,
            watch=lambda theta: check_speed(problem, theta, self.sample),
            straighten=partial(straightened, problem, self.sample),
        )
        try:
            solution = solver.solve(lambda theta, _: self._evaluate(theta), self.theta)
        except Unconverged as failure:
            self.theta = failure.params
            raise
        self.theta, self._equations = solution.params, solution.equations
        self.steps += solution.steps
        information = solution.equations.normal(own.free)[0]
        finer = refined(self.model, self.theta, information, problem.data, self.sample)
        self.model = finer or self.model
        return finer is not None

    def descend(self) -> None:
        """Fit the force in rounds, with no Gram matrix."""
        drift, covariates = self.problem.drift, self._points().covariates

        def regression(theta: Floats) -> Regression:
            states, score, W = frozen_scores(self._whitened(theta, probe=True))
            kept = np.flatnonzero(np.isfinite(W).all(axis=(0, 1)))
            points = Points(states, covariates).at(kept)
            base = drift.values(theta, points)
            return Regression(drift, points, base, score[:, kept], W[..., kept])

        theta, rounds = descend(self.problem, self.theta, regression, _ROUGH)
        self.theta, self._equations = self.problem.force.allowed(drift, theta), None
        self.steps += rounds

    def profile_noise(self, *held: str, most: int = 0) -> Solution:
        """Solve for the noise at the present theta, in at `most` so many steps."""
        own, stream = self.noise.holding(*held), self._noise_stream()
        own = own.constrained("D", *self.range.constraints) if self.range else own
        of_noise = self.noise_places()
        places = np.hstack([np.tile(own.index("D"), (len(of_noise), 1)), of_noise])
        solution = Solver(own.free, own.constraints, most or self.problem.max_steps).solve(
            lambda noise, _: noise_equations(stream(own.at(noise)), noise, self._huber, places),
            own.vector,
        )
        self.noise = self.noise.at(solution.params)
        return solution

    def noise_places(self) -> Ints:
        """Where in `noise` each dataset has its Lambda, (datasets, coordinates)."""
        observation, count = self.model.observation, self.problem.data.source.outline.n_datasets
        parts = self.noise.index("Lambda").reshape(observation.n_noises, -1)
        return parts[observation.group_of(np.arange(count))]

    def regroup(self, profile: Solution) -> bool:
        """Revise which datasets share their Lambda. Returns whether that has changed."""
        if self._regroupings == MOST_REGROUPINGS:
            return False
        at, sums = self.noise.at(profile.evaluated), profile.equations.memory
        found = regrouped(self.problem, self.model.observation, at, sums)
        if found:
            self._observe(found[0], found[1]["Lambda"])
            self._regroupings, self._equations = self._regroupings + 1, None
        return found is not None

    def _observe(self, observation: Observation, Lambda: Floats) -> None:
        self.model = replace(self.model, observation=observation)
        block = self.noise.blocks["Lambda"]._replace(value=Lambda, parts=observation.n_noises)
        self.noise = Parameters({**self.noise.blocks, "Lambda": block})

    def _evaluate(self, theta: Floats) -> Equations:
        return force_equations(self._whitened(theta), self._huber, OuterProduct(self.chunk))

    def _whitened(self, theta: Floats, probe: bool = False) -> Iterator[Whitened]:
        stream = self._pieces(theta, self.noise, Want.NOTHING if probe else Want.THETA, probe)
        return whitened(stream, self.options.blend, self._huber)

    def _noise_stream(self) -> Callable[[Parameters], Iterable[NoisePiece]]:
        """For a constant D, the tensors are cached if they fit in memory, and else made anew."""
        layout, start = self.model.layout, self.noise
        numbers = layout.dim * (1 + (layout.order + 1) * layout.dim * self._directions)

        def compute(noise: Parameters) -> Iterator[NoisePiece]:
            stream = self._pieces(self.theta, noise if self.range else start, Want.NOTHING)
            return (NoisePiece.of(piece, bool(self.range)) for piece in stream)

        if self.range or 8 * numbers * self.count > self.problem.data.resources.memory_bytes / 2:
            return compute
        cache: list[NoisePiece] = []

        def cached(noise: Parameters) -> list[NoisePiece]:
            cache[:] = cache or compute(noise)
            return cache

        return cached

    def _pieces(
        self, theta: Floats, noise: Parameters, want: Want, probe: bool = False
    ) -> Iterator[Piece]:
        model, data, refinements = self.model, self.problem.data, self.options.refinements
        values = {"theta": theta, **noise.values}
        self._least_rate = least_rate(model, theta, data, self.sample, self._least_rate)
        limits = self._least_rate, longest_step(model, data)
        self.flow = RungeKutta(model, values, *limits, curvature=refinements)
        D, noises = model.diffusion.typical(values), model.observation.noises(values)
        rows = model.observation.noise_index(self.chunk) if len(noises) > 1 else 0
        Lambda = noises.T.take(rows, axis=-1)
        sides = [False, True][: model.layout.order] if data.geometry else []
        covs = (D, Lambda) if refinements else (0 * D, 0 * D)
        crowds = [background.measured(model, theta, self.chunk, *covs, ahead) for ahead in sides]
        windows = Windows(self.chunk, self.flow, D, Lambda, want, refinements, probe, *crowds)
        n, columns = model.layout.size, len(theta) * (Want.THETA in want)
        size = data.resources.block_size(12 * n * columns + n * n * (40 + 6 * self._directions))
        task = "Fitting the force" if Want.THETA in want or probe else "Fitting the noise"
        return pieces(windows, self._first, self.options.blend > 0, size, task)

    def _points(self) -> Points:
        """The middle of each window in time, with a state from its measured positions."""
        chunk, first, y, dt = self.chunk, self._first, self.chunk.y, self.chunk.dt
        if not self.model.layout.inertia:
            return Points(y[:, first].copy(), chunk.covariates(first, dt[first + 1] / 2))
        velocity = (y[:, first + 2] - y[:, first]) / (dt[first + 1] + dt[first + 2])
        return Points(np.concatenate([y[:, first + 1], velocity]), chunk.covariates(first + 1))
