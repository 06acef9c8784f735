"""Alternate between the force and the noise until neither moves."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from langevinfit.arrays import Floats, Ints
from langevinfit.errors import InputError
from langevinfit.estimators.banded.equations import (
    Huber,
    NoisePiece,
    Piece,
    force_equations,
    noise_equations,
    pieces,
)
from langevinfit.estimators.banded.residuals import Windows
from langevinfit.estimators.cones import Cone
from langevinfit.estimators.identifiability import check_memory, check_speed
from langevinfit.estimators.information import blind_directions, capped_inverse
from langevinfit.estimators.moments import starting_noise
from langevinfit.estimators.problem import Estimate, Integration, Problem, Stalled
from langevinfit.estimators.recording import Recording, representative
from langevinfit.estimators.solver import Equations, Solution, Solver, Unconverged
from langevinfit.flow import symmetric
from langevinfit.flow.step import Want

_MAX_ROUNDS = 30
_SETTLED = 0.05  # standard errors


@dataclass(frozen=True)
class BandedOptions:
    blend: float  # the weight of the instrument: 1 is the skip-trick, 0 the plain fit
    refinements: bool = True
    huber: float | None = None

    @property
    def name(self) -> str:
        return {0.0: "plain", 1.0: "skip-trick"}.get(self.blend, f"{self.blend:.0%} skip-trick")


def estimate_banded(problem: Problem, options: BandedOptions) -> Estimate:
    fit = _BandedFit(problem, options)
    steps = 0
    try:
        force = fit.solve_force()
        for _ in range(_MAX_ROUNDS):
            steps += force.steps
            refined = fit.integration.refine(fit.force_solver.distance(fit.theta, force.equations))
            profile = fit.profile_noise()
            if profile.moved < _SETTLED and not refined:
                return fit.result(force, profile, steps)
            force = fit.solve_force()
        reason = f"the force and the noise still shift each other after {_MAX_ROUNDS} rounds"
    except Unconverged as failure:
        reason = str(failure)
    raise Stalled(reason, fit.theta, *fit.matrices(), fit.integration.states)


class _BandedFit:
    """The current theta and noise, and the two solves that update them."""

    def __init__(self, problem: Problem, options: BandedOptions) -> None:
        self.problem, self.options = problem, options
        recording, units = problem.recording, problem.recording.units
        self.first = recording.windows(units.order)
        _check_data(problem, options, self.first)
        check_memory(problem, recording.y)
        self.huber = None if options.huber is None else Huber(options.huber, units.dim)
        self.integration = Integration(problem, _states(recording, self.first), options.refinements)
        self.theta = np.zeros(problem.n_params) if problem.theta0 is None else problem.theta0
        self.force_solver = Solver(
            np.ones(problem.n_params, bool),
            max_steps=problem.max_steps,
            lbfgs_iterations=problem.lbfgs_iterations,
            watch=lambda theta: check_speed(problem, theta, self.integration.states),
        )

        Lambda = problem.Lambda
        if Lambda is None and not options.blend and not units.underdamped:
            Lambda = np.zeros((units.dim, units.dim))
        fixed, q = (problem.D, Lambda), symmetric.count(units.dim)
        start = zip(fixed, starting_noise(recording), strict=True)
        self.noise = np.concatenate([symmetric.pack(b if a is None else a) for a, b in start])
        self.noise_solver = Solver(
            np.repeat([matrix is None for matrix in fixed], q),
            cones=[Cone(np.arange(q), keep=0.1), Cone(np.arange(q, 2 * q))],
        )

    def matrices(self) -> tuple[Floats, Floats]:
        D, Lambda = np.split(self.noise, 2)
        return symmetric.unpack(D), symmetric.unpack(Lambda)

    def solve_force(self) -> Solution:
        def evaluate(theta: Floats, _: None) -> Equations:
            stream = self._pieces(theta, Want.THETA, "Fitting the force")
            return force_equations(stream, *self.matrices(), self.options.blend, self.huber)

        try:
            solution = self.force_solver.solve(evaluate, self.theta)
        except Unconverged as failure:
            self.theta = failure.params
            raise
        self.theta = solution.params
        return solution

    def profile_noise(self) -> Solution:
        stream = self._noise_stream()
        solution = self.noise_solver.solve(
            lambda noise, _: noise_equations(stream(), noise, self.huber), self.noise
        )
        self.noise = solution.params
        return solution

    def result(self, force: Solution, profile: Solution, steps: int) -> Estimate:
        information = force.equations.normal(self.force_solver.free)[0]
        free, noise_covariance = self.noise_solver.free, np.zeros((len(self.noise),) * 2)
        noise_covariance[np.ix_(free, free)] = capped_inverse(profile.equations.normal(free)[0])
        log_likelihood = profile.equations.log_likelihood
        D, Lambda = self.matrices()
        return Estimate(
            theta=self.theta,
            D=D,
            Lambda=Lambda,
            covariance=block_diag(
                force.equations.covariance(self.force_solver.free, len(self.first)),
                noise_covariance,
            ),
            blind=blind_directions(information),
            log_likelihood=np.nan if log_likelihood is None else log_likelihood,
            observations=np.full(len(D), float(len(self.first))),
            states=self.integration.states,
            steps=steps,
            substeps=self.integration.latest.most_substeps,
        )

    def _noise_stream(self) -> Callable[[], Iterable[NoisePiece]]:
        """The tensors at the current theta: cached if they fit in memory, else made anew."""
        units = self.problem.recording.units
        numbers = units.dim * (1 + (units.order + 1) * units.dim * len(self.noise))

        def compute() -> Iterator[NoisePiece]:
            return map(NoisePiece.of, self._pieces(self.theta, Want.NOTHING, "Fitting the noise"))

        if 8 * numbers * len(self.first) > self.problem.memory_bytes / 2:
            return compute
        cache: list[NoisePiece] = []

        def cached() -> list[NoisePiece]:
            cache[:] = cache or compute()
            return cache

        return cached

    def _pieces(self, theta: Floats, want: Want, task: str) -> Iterator[Piece]:
        problem, options, units = self.problem, self.options, self.problem.recording.units
        flow = self.integration.flow(theta)
        windows = Windows(problem.recording, flow, *self.matrices(), want, options.refinements)
        n = units.order * units.dim
        size = problem.block_size(12 * n * problem.n_params + n * n * (40 + 6 * len(self.noise)))
        return pieces(windows, self.first, options.blend > 0, size, task)


def _states(recording: Recording, first: Ints) -> Floats:
    y, dt = recording.y, recording.dt
    if not recording.units.underdamped:
        return representative(y[:, first])
    velocity = (y[:, first + 2] - y[:, first]) / (dt[first + 1] + dt[first + 2])
    return representative(np.concatenate([y[:, first + 1], velocity]))


def _check_data(problem: Problem, options: BandedOptions, first: Ints) -> None:
    recording, units = problem.recording, problem.recording.units
    steps = units.order * (2 if options.blend else 1)
    usable = len(recording.windows(steps))
    needed = -(-problem.n_params // units.dim) + units.dim + 2
    if usable < needed:
        raise InputError(
            f"This estimator works on {steps + 1} successive frames, and needs {needed} such "
            f"stretches for {problem.n_params} terms; the tracks have {usable}. Use longer tracks "
            "or fewer terms."
        )
    if units.underdamped and not options.refinements:
        uneven = ~np.isclose(recording.dt[first + 1], recording.dt[first + 2], rtol=1e-6, atol=0)
        if uneven.any():
            raise InputError(
                "refinements=False takes the leading-order underdamped covariance, which holds "
                "for equal time steps only, and these tracks are irregular. Leave refinements on."
            )
