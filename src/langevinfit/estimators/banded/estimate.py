"""Alternate between the force and the noise until neither moves."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from langevinfit import symmetric
from langevinfit.arrays import Floats
from langevinfit.errors import InputError
from langevinfit.estimators.banded.state import BandedOptions, BandedState
from langevinfit.estimators.diffusion import held_covariance
from langevinfit.estimators.identifiability import check_memory
from langevinfit.estimators.information import blind_directions
from langevinfit.estimators.problem import Estimate, Problem, Stalled
from langevinfit.estimators.solver import Solution, Unconverged

_MAX_ROUNDS = 30
_SETTLED = 0.05  # standard errors


def estimate_banded(problem: Problem, options: BandedOptions, start: Floats) -> Estimate:
    _check_data(problem, options)
    check_memory(problem)
    state = BandedState(problem, options, start)
    with _stalling(state):
        if problem.lbfgs_iterations and not problem.force.flexible:
            state.descend()
        return _alternate(state)


def _alternate(state: BandedState) -> Estimate:
    for _ in range(_MAX_ROUNDS):
        refined = state.solve_force()
        profile = state.profile_noise(state.free_noise)
        if profile.moved < _SETTLED * (1 + 20 * state.problem.force.flexible) and not refined:
            force = state.force_equations
            everything = np.ones(len(state.theta), bool)
            covariance = block_diag(
                force.covariance(everything, state.count),
                state.noise_covariance(profile, state.free_noise),
            )
            return _summarise(state, profile, covariance)
    reason = f"the force and the noise still shift each other after {_MAX_ROUNDS} rounds"
    raise Unconverged(reason, state.theta)


def _resume(
    before: BandedState, covariance: Floats, problem: Problem, most: int, refit: bool
) -> Estimate:
    """Fit the diffusion with the force and Lambda held, and then perhaps everything."""
    state = before.with_diffusion(problem)
    p, q = len(before.theta), symmetric.count(problem.units.dim)
    free = np.arange(len(state.noise)) < len(state.noise) - q
    with _stalling(state):
        # The tape holds the force as it was averaged over the old clouds. It is made anew.
        for taping in range(_MAX_ROUNDS):
            with state.integration.taped():
                profile = state.profile_noise(free, most)
            if not taping and state.varying:
                state.varying = state.varying.relaxed(state.D_params, state.matrices()[1])
            if refit:
                return _alternate(state)
            if taping and profile.moved < _SETTLED:
                break
        else:
            raise Unconverged("D and the flow still shift each other", state.theta)
    own, held = state.noise_covariance(profile, free)[np.ix_(free, free)], np.flatnonzero(~free)
    noise = held_covariance(
        profile.equations.G, own, covariance[-q:, -q:], np.flatnonzero(free), held
    )
    return _summarise(
        state, profile, block_diag(covariance[:p, :p], np.roll(noise, (-q, -q), (0, 1)))
    )


def _summarise(state: BandedState, profile: Solution, covariance: Floats) -> Estimate:
    """`covariance` is that of theta and the noise's vector."""
    p, (D, Lambda), varying = len(state.theta), state.matrices(), state.varying
    theta, own, noise = np.split(np.eye(len(covariance)), [p, p + len(state.D_params)])
    mean = varying.mean(state.D_params)[1] @ own if varying else own
    report = np.concatenate([theta, mean, noise, own if varying else own[:0]])
    information = state.force_equations.normal(np.ones(p, bool))[0]
    log_likelihood = profile.equations.log_likelihood
    return Estimate(
        theta=state.theta,
        D=D,
        Lambda=Lambda,
        theta_D=state.D_params if varying else np.zeros(0),
        covariance=report @ covariance @ report.T,
        blind=report @ blind_directions(block_diag(information, profile.equations.G)),
        log_likelihood=np.nan if log_likelihood is None else log_likelihood,
        observations=np.full(len(D), float(state.count)),
        sites=state.integration.sites,
        steps=state.steps,
        substeps=state.integration.latest.most_substeps,
        resume=partial(_resume, state, covariance),
    )


@contextmanager
def _stalling(state: BandedState) -> Iterator[None]:
    try:
        yield
    except Unconverged as failure:
        last = state.theta, *state.matrices()
        raise Stalled(str(failure), *last, state.integration.sites) from None


def _check_data(problem: Problem, options: BandedOptions) -> None:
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
        first = recording.windows(2)
        uneven = ~np.isclose(recording.dt[first + 1], recording.dt[first + 2], rtol=1e-6, atol=0)
        if uneven.any():
            raise InputError(
                "refinements=False takes the leading-order underdamped covariance, which holds "
                "for equal time steps only, and these tracks are irregular. Leave refinements on."
            )
