"""Alternate between the force and the noise until neither moves."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from langevinfit.errors import InputError
from langevinfit.estimators.banded.state import BandedState
from langevinfit.estimators.diffusion import root_with_held
from langevinfit.estimators.identifiability import check_memory
from langevinfit.estimators.loop import Attempt
from langevinfit.estimators.pooling import on_groups
from langevinfit.estimators.problem import BandedOptions, Estimate, Problem, Stalled
from langevinfit.model.parameters import Parameters
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import null_space
from langevinfit.numerics.solver import Solution, Unconverged

_MAX_ROUNDS = 30
_SETTLED = 0.05  # standard errors


def attempts(problem: Problem, start: Floats) -> Iterator[Attempt]:
    """There is only one way to fit a force from a start."""
    yield Attempt(partial(_fit, problem, start))


def with_diffusion(problem: Problem, before: Estimate, most: int, refit: bool) -> Estimate:
    """Fit the problem's diffusion with the force and Lambda held, and then perhaps everything."""
    state = BandedState(problem, before.theta)
    state.start_diffusion(before)
    assert state.range is not None
    with _stalling(state):
        state.profile_noise("Lambda", most=most)
        state.range = state.range.relaxed(state.noise["D"], before.Lambda)
        if refit:
            return _alternate(state)
        profile = state.profile_noise("Lambda", most=most)
    noise, places = state.noise.holding("Lambda"), state.noise_places()
    rows = before.reported.index("dataset_Lambda" if len(places) > 1 else "Lambda")
    earlier = before.root[rows[np.unique(places, return_index=True)[1]]]
    own = profile.equations.covariance_root(noise.free, state.count)
    root = root_with_held(profile.equations.G, own, earlier, *map(noise.index, ("D", "Lambda")))
    return _summarise(state, profile, before.root[before.reported.index("theta")], root)


def _fit(problem: Problem, start: Floats) -> Estimate:
    _check_data(problem)
    check_memory(problem.data)
    state = BandedState(problem, start)
    with _stalling(state):
        if problem.lbfgs_iterations and not problem.force.flexible:
            state.descend()
        return _alternate(state)


def _alternate(state: BandedState) -> Estimate:
    for _ in range(_MAX_ROUNDS):
        refined, profile = state.solve_force(), state.profile_noise()
        refined |= state.regroup(profile)
        if profile.moved < _SETTLED * (1 + 20 * state.problem.force.flexible) and not refined:
            everything = np.ones(len(state.theta), bool)
            force = state.force_equations.covariance_root(everything, state.count)
            noise = profile.equations.covariance_root(state.noise.free, state.count)
            return _summarise(state, profile, force, noise)
    reason = f"the force and the noise still shift each other after {_MAX_ROUNDS} rounds"
    raise Unconverged(reason, state.theta)


def _summarise(state: BandedState, profile: Solution, force: Floats, noise: Floats) -> Estimate:
    """`force` and `noise` are roots of their covariances, which are taken to be independent."""
    own, (D, Lambda) = Parameters.of(theta=state.theta, **state.noise.values), state.matrices()
    mean = state.range.mean(own["D"])[1] @ own.selector("D") if state.range else own.selector("D")
    theta_D = own.selector(*["D"] * bool(state.range))
    observation = state.model.observation
    noises = own.selector("Lambda").reshape(observation.n_noises, -1, len(own.vector))
    each = noises[list(observation.groups)].reshape(-1, len(own.vector))
    mean_noise = np.tensordot(observation.shares, noises, 1)
    slopes = np.concatenate([own.selector("theta"), mean, mean_noise, theta_D, each])
    information = state.force_equations.normal(np.ones(len(state.theta), bool))[0]
    log_likelihood = profile.equations.log_likelihood
    notes = on_groups(state.problem, observation, state.noise, profile.equations.memory)
    return Estimate(
        model=state.model,
        values=own.values,
        reported=Parameters.of(
            theta=state.theta,
            D=symmetric.pack(D),
            Lambda=symmetric.pack(Lambda),
            theta_D=theta_D @ own.vector,
            dataset_Lambda=each @ own.vector,
        ),
        root=slopes @ block_diag(force, noise),
        null_space=slopes @ null_space(block_diag(information, profile.equations.G)),
        log_likelihood=np.nan if log_likelihood is None else log_likelihood,
        observations=np.full(len(Lambda), float(state.count)),
        sample=state.sample,
        steps=state.steps,
        substeps=state.flow.most_substeps,
        notes=tuple(notes) if state.noise.is_free("Lambda") else (),
    )


@contextmanager
def _stalling(state: BandedState) -> Iterator[None]:
    try:
        yield
    except Unconverged as failure:
        raise Stalled(
            str(failure), state.problem, state.theta, state.matrices(), state.sample
        ) from None


def _check_data(problem: Problem) -> None:
    chunk, layout, options = problem.data.whole, problem.data.layout, problem.options
    assert isinstance(options, BandedOptions)
    steps, terms = layout.order * (2 if options.blend else 1), problem.drift.n_params
    needed = -(-terms // layout.dim) + layout.dim + 2
    if (usable := len(chunk.windows(steps))) < needed:
        raise InputError(
            f"This estimator works on {steps + 1} successive frames, and needs {needed} such "
            f"stretches for {terms} terms; the tracks have {usable}. Use longer tracks or fewer "
            "terms."
        )
    if layout.inertia and not options.refinements:
        first = chunk.windows(2)
        if not np.allclose(chunk.dt[first + 1], chunk.dt[first + 2], rtol=1e-6, atol=0):
            raise InputError(
                "refinements=False takes the leading-order covariance with inertia, which holds "
                "for equal time steps only, and these tracks are irregular. Leave refinements on."
            )
