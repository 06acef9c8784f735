"""Solve for all parameters, review the assumptions against the result, and repeat."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from langevinfit.arrays import Floats
from langevinfit.estimators.diffusion import held_covariance
from langevinfit.estimators.filter import camera
from langevinfit.estimators.filter.equations import filter_equations
from langevinfit.estimators.filter.result import mean_D, summarise
from langevinfit.estimators.filter.review import Review, assume_blur, negative_noise
from langevinfit.estimators.filter.state import LOOSE, FilterOptions, FilterState
from langevinfit.estimators.identifiability import check_memory
from langevinfit.estimators.problem import Estimate, Problem, Stalled
from langevinfit.estimators.solver import TOLERANCE, Unconverged

_MAX_TAPINGS = 12
_BLUR_LEAD = 2.0  # nats; sharp data reach it in at most 2.3% of fits


def estimate_filter(problem: Problem, options: FilterOptions, start: Floats) -> Estimate:
    state = FilterState(problem, options)
    with _stalling(state):
        _fit_noise(state)
        state.start_force(start)
        if problem.lbfgs_iterations and not problem.force.flexible:
            state.descend(LOOSE)
        return _fit_everything(state)


def _fit_noise(state: FilterState) -> None:
    """A rough fit with no force: it gives base points, and finds mislinks before they bite."""
    review, rough = Review(state), 0.05 * np.sqrt(state.space.schedule.counted.sum()) + LOOSE
    state.solve_for(state.free(), rough, settled=True)
    while review.screen(rough=True):
        state.solve_for(state.free(), rough, settled=True)
    check_memory(state.problem, state.space.schedule.y)
    state.renew_sites()
    state.renew_starts()


def _fit_everything(state: FilterState) -> Estimate:
    review = Review(state)
    try:
        state.solve(LOOSE)
    except Unconverged:
        # Where D varies greatly, a constant one may have no solution. Look on the way there.
        state.solve(_rough(state))
        if not any(review() and state.space.profile for _ in range(3)):
            raise
        state.solve(LOOSE)
    while review():
        state.solve(LOOSE)
    state.solve(TOLERANCE, settled=True)
    state = _with_hidden_blur(state) or state
    free, equations, too_smooth = state.free(), state.equations, negative_noise(state)
    if state.problem.force.flexible:  # its one Gram matrix, for the error bars
        free[state.space.index["theta"]] = True
        equations = filter_equations(
            state.space, state.integration, state.params, state.beliefs, True
        )
    covariance = np.zeros((len(free),) * 2)
    points = int(state.space.schedule.counted_rows.sum())
    covariance[np.ix_(free, free)] = equations.covariance(free, points)
    return summarise(
        state, equations, free, covariance, too_smooth, partial(_resume, state, covariance)
    )


def _rough(state: FilterState) -> float:
    """A tolerance, in standard errors, that leaves a misfit of 1% of the innovations' variance."""
    return LOOSE + 0.1 * float(np.sqrt(state.space.schedule.counted.sum()))


def _with_hidden_blur(state: FilterState) -> FilterState | None:
    """Noise can hide blur. But blur scales with D, so where D varies the two differ."""
    rival, space = state.copy(), state.space
    varies = space.profile or (space.varying and space.varying.varies)
    if not (varies and state.free()[space.index["Lambda"]].all() and assume_blur(rival)):
        return None
    try:
        for tolerance in (_rough(state), LOOSE):
            rival.solve(tolerance)
            behind = state.equations.memory.log_likelihood - rival.equations.memory.log_likelihood
            if behind + _BLUR_LEAD > 2 * (tolerance**2 - LOOSE**2):  # 4 times what is left to gain
                return None
        rival.solve(TOLERANCE, settled=True)
    except Unconverged:
        return None
    return rival


def _resume(
    before: FilterState, covariance: Floats, problem: Problem, most: int, refit: bool
) -> Estimate:
    """Fit the diffusion with the force and the noise held, and then perhaps everything."""
    state, kept = before.copy(), ("theta", "Lambda", "error_factor")
    state.start_diffusion(problem, mean_D(before.space, before.params, before.equations)[0])
    free = state.free(*kept)
    # A constant model would only take away the weights that keep the force unbiased.
    refit &= not before.space.profile or bool(state.space.varying and state.space.varying.varies)
    with _stalling(state):
        # The tape holds the base points still. It is made anew until they no longer matter.
        for taping in range(_MAX_TAPINGS):
            steps = state.steps
            with state.integration.taped():
                state.solve_for(free, LOOSE if refit else TOLERANCE, settled=True, most=most)
            if not taping:
                state.relax_diffusion()
            if refit:
                return _fit_everything(state)
            if taping and state.steps == steps:
                break
        else:
            raise Unconverged("D and the filtered states still shift each other", state.evaluated)

    earlier, held = (np.concatenate([s.space.index[key] for key in kept]) for s in (before, state))
    own = state.equations.covariance(free, int(state.space.schedule.counted_rows.sum()))
    order, joint = np.append(held, np.flatnonzero(free)), np.zeros((len(free),) * 2)
    joint[np.ix_(order, order)] = held_covariance(
        state.equations.G, own, covariance[np.ix_(earlier, earlier)], np.flatnonzero(free), held
    )
    return summarise(state, state.equations, free, joint, False, partial(_resume, state, joint))


@contextmanager
def _stalling(state: FilterState) -> Iterator[None]:
    try:
        yield
    except Unconverged as failure:
        whole = len(failure.params) == len(state.space.pack(state.params))
        params = state.space.unpack(failure.params) if whole else state.params
        theta = np.zeros(state.problem.n_params) if state.space.forceless else params["theta"]
        noise = mean_D(state.space, params, None)[0], camera.mean_noise(state.space, params)
        raise Stalled(str(failure), theta, *noise, state.integration.sites) from None
