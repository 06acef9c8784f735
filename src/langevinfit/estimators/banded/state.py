"""The current theta and noise of a banded estimator, and the solves that update them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import partial

import numpy as np

from langevinfit import symmetric
from langevinfit.arrays import Floats, Mask
from langevinfit.estimators import background
from langevinfit.estimators.banded.equations import (
    Huber,
    NoisePiece,
    Piece,
    Whitened,
    force_equations,
    frozen_pulls,
    noise_equations,
    pieces,
    whitened,
)
from langevinfit.estimators.banded.residuals import Windows
from langevinfit.estimators.constraints import Cone
from langevinfit.estimators.diffusion import VaryingD
from langevinfit.estimators.identifiability import check_speed
from langevinfit.estimators.integration import Integration
from langevinfit.estimators.moments import starting_noise
from langevinfit.estimators.problem import Problem
from langevinfit.estimators.regression import Regression, descend
from langevinfit.estimators.scatter import Scatter
from langevinfit.estimators.solver import Equations, Solution, Solver, Unconverged
from langevinfit.flow.step import Want
from langevinfit.models.protocol import Sites
from langevinfit.parts.statistics import representative_of

_ROUGH = 3.0  # standard errors


@dataclass(frozen=True)
class BandedOptions:
    blend: float  # the weight of the instrument: 1 is the skip-trick, 0 the plain fit
    refinements: bool = True
    huber: float | None = None

    @property
    def name(self) -> str:
        return {0.0: "plain", 1.0: "skip-trick"}.get(self.blend, f"{self.blend:.0%} skip-trick")


class BandedState:
    """`noise` holds the packed D, or the parameters of its model, and then the packed Lambda."""

    def __init__(self, problem: Problem, options: BandedOptions, theta: Floats) -> None:
        self.problem, self.options, self.theta = problem, options, theta
        recording, units = problem.recording, problem.units
        self._first = recording.windows(units.order)
        self._huber = None if options.huber is None else Huber(options.huber, units.dim)
        sites = self._sites()
        self.integration = Integration(
            problem, sites.at(representative_of(sites.states)), options.refinements
        )
        self.count, self.steps, self._q = len(self._first), 0, symmetric.count(units.dim)
        self.varying: VaryingD | None = None
        self._equations: Equations | None = None

        Lambda = problem.Lambda
        if Lambda is None and not options.blend and not units.underdamped:
            Lambda = np.zeros((units.dim, units.dim))
        fixed = problem.D, Lambda
        start = zip(fixed, starting_noise(problem.experiment.parts), strict=True)
        self.noise = np.concatenate([symmetric.pack(b if a is None else a) for a, b in start])
        self.free_noise = np.repeat([matrix is None for matrix in fixed], self._q)

    def with_diffusion(self, problem: Problem) -> BandedState:
        twin = copy(self)
        twin.problem, twin.integration = problem, copy(self.integration)
        twin.integration.problem, sites = problem, self._sites()
        sites = sites if problem.units.underdamped else problem.recording.rough_sites()
        twin.varying = VaryingD.of(problem, self.theta, *self.matrices(), sites)
        twin.noise = np.append(twin.varying.start, self.noise[-self._q :])
        twin.free_noise = np.append(np.ones(len(twin.D_params), bool), self.free_noise[-self._q :])
        return twin

    @property
    def D_params(self) -> Floats:
        return self.noise[: -self._q]

    @property
    def force_equations(self) -> Equations:
        self._equations = self._equations or self._evaluate(self.theta)
        return self._equations

    def matrices(self) -> tuple[Floats, Floats]:
        """The mean of D, and Lambda."""
        D = self.varying.mean(self.D_params)[0] if self.varying else self.D_params
        return symmetric.unpack(D), symmetric.unpack(self.noise[-self._q :])

    def solve_force(self) -> bool:
        """Returns whether the substeps were shortened afterwards."""
        problem, everything = self.problem, np.ones(len(self.theta), bool)
        if problem.force.flexible:
            self.descend()
            return False
        solver = Solver(
            everything,
            problem.force.bounds(np.arange(len(self.theta))),
            problem.max_steps,
            watch=lambda theta: check_speed(problem, theta, self.integration.sites),
            straighten=partial(problem.force.straightened, self.integration.sites),
        )
        try:
            solution = solver.solve(lambda theta, _: self._evaluate(theta), self.theta)
        except Unconverged as failure:
            self.theta = failure.params
            raise
        self.theta, self._equations = solution.params, solution.equations
        self.steps += solution.steps
        return self.integration.refine(self.theta, solution.equations.normal(everything)[0])

    def descend(self) -> None:
        """Fit the force in rounds, with no Gram matrix."""
        model, when = self.problem.model, self._sites().when

        def regression(theta: Floats) -> Regression:
            states, pull, W = frozen_pulls(self._whitened(theta, probe=True))
            kept = np.flatnonzero(np.isfinite(W).all(axis=(0, 1)))
            sites = Sites(states, when).at(kept)
            return Regression(model, sites, model.values(theta, sites), pull[:, kept], W[..., kept])

        theta, rounds = descend(self.problem, self.theta, regression, _ROUGH)
        self.theta, self._equations = self.problem.force.allowed(theta), None
        self.steps += rounds

    def profile_noise(self, free: Mask, most: int = 0) -> Solution:
        own, last = np.split(np.arange(len(free)), [-self._q])
        limits = self.varying.constraints(own) if self.varying else [Cone(own, keep=0.1)]
        solver = Solver(free, [*limits, Cone(last)], most or self.problem.max_steps)
        stream = self._noise_stream()
        solution = solver.solve(
            lambda noise, _: noise_equations(stream(noise), noise, self._huber), self.noise
        )
        self.noise = solution.params
        return solution

    def noise_covariance(self, profile: Solution, free: Mask) -> Floats:
        covariance = np.zeros((len(free),) * 2)
        covariance[np.ix_(free, free)] = profile.equations.covariance(free, self.count)
        return covariance

    def _evaluate(self, theta: Floats) -> Equations:
        return force_equations(self._whitened(theta), self._huber, Scatter(self.problem.recording))

    def _whitened(self, theta: Floats, probe: bool = False) -> Iterator[Whitened]:
        stream = self._pieces(theta, self.noise, Want.THETA, probe)
        Lambda = symmetric.unpack(self.noise[-self._q :])
        return whitened(stream, Lambda, self.options.blend, self._huber)

    def _noise_stream(self) -> Callable[[Floats], Iterable[NoisePiece]]:
        """For a constant D, the tensors are cached if they fit in memory, and else made anew."""
        units, start = self.problem.units, self.noise
        numbers = units.dim * (1 + (units.order + 1) * units.dim * len(start))

        def compute(noise: Floats) -> Iterator[NoisePiece]:
            Lambda = symmetric.unpack(noise[-self._q :]) if self.varying else None
            stream = self._pieces(self.theta, noise if self.varying else start, Want.NOTHING)
            return (NoisePiece.of(piece, Lambda) for piece in stream)

        if self.varying or 8 * numbers * self.count > self.problem.memory_bytes / 2:
            return compute
        cache: list[NoisePiece] = []

        def cached(noise: Floats) -> list[NoisePiece]:
            cache[:] = cache or compute(noise)
            return cache

        return cached

    def _pieces(
        self, theta: Floats, noise: Floats, want: Want, probe: bool = False
    ) -> Iterator[Piece]:
        problem, options, units = self.problem, self.options, self.problem.units
        own, Lambda = noise[: -self._q], symmetric.unpack(noise[-self._q :])
        flow = self.integration.flow(theta, self.varying.at(own) if self.varying else None, probe)
        D = self.varying.typical if self.varying else symmetric.unpack(own)
        sides = [False, True][: units.order] if problem.recording.geometry else []
        spread = (D, Lambda) if options.refinements else (0 * D, 0 * D)
        crowds = [background.measured(problem, theta, *spread, ahead) for ahead in sides]
        windows = Windows(problem.recording, flow, D, Lambda, want, options.refinements, *crowds)
        n, columns = units.order * units.dim, flow.drift.n_params * (Want.THETA in want)
        size = problem.block_size(12 * n * columns + n * n * (40 + 6 * len(noise)))
        task = "Fitting the force" if Want.THETA in want else "Fitting the noise"
        return pieces(windows, self._first, options.blend > 0, size, task)

    def _sites(self) -> Sites:
        """The middle of each window in time, with a state from its measured positions."""
        recording, first = self.problem.recording, self._first
        y, dt = recording.y, recording.dt
        if not recording.units.underdamped:
            return Sites(y[:, first].copy(), recording.when(first, dt[first + 1] / 2))
        velocity = (y[:, first + 2] - y[:, first]) / (dt[first + 1] + dt[first + 2])
        return Sites(np.concatenate([y[:, first + 1], velocity]), recording.when(first + 1))
