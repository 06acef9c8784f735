"""Solve for all parameters, review the assumptions against the result, and repeat."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from langevinfit.arrays import Floats
from langevinfit.errors import InputError, NotIdentifiableError
from langevinfit.estimators.diffusion import held_covariance
from langevinfit.estimators.filter import camera
from langevinfit.estimators.filter.hidden_blur import with_hidden_blur
from langevinfit.estimators.filter.notes import Blur
from langevinfit.estimators.filter.pilot import pilot_problem
from langevinfit.estimators.filter.result import mean_D, summarise
from langevinfit.estimators.filter.review import Review, negative_noise
from langevinfit.estimators.filter.state import LOOSE, FilterOptions, FilterState
from langevinfit.estimators.filter.statespace import Params
from langevinfit.estimators.identifiability import check_memory
from langevinfit.estimators.problem import Estimate, Problem, Stalled
from langevinfit.estimators.solver import TOLERANCE, Unconverged, arrives

_MAX_TAPINGS = 12
_MEASUREMENT = ("Lambda", "error_factor", "shutter")
_NOISE = ("D", *_MEASUREMENT)


def estimate_filter(problem: Problem, options: FilterOptions, start: Floats) -> Estimate:
    if pilot := _pilot(problem, options, start):
        # A sample's force may be wild where it had no data. A failure must be the whole's own.
        with suppress(Stalled, NotIdentifiableError):
            return _estimate(problem, options, start, pilot)
    return _estimate(problem, options, start, None)


class _Pilot(NamedTuple):
    """The fit to a sample."""

    forceless: Params  # the noise before there was a force
    params: Params
    clean: bool  # whether it found no stray point


def _estimate(
    problem: Problem, options: FilterOptions, start: Floats, pilot: _Pilot | None
) -> Estimate:
    state = FilterState(problem, options, pilot.forceless if pilot else None)
    with _stalling(state):
        _fit_noise(state, pilot)
        settled = _start_force(state, start, pilot)
        if problem.lbfgs_iterations and not problem.force.flexible:
            state.descend(LOOSE)
        return _fit_everything(state, settled)


def _pilot(problem: Problem, options: FilterOptions, theta: Floats) -> _Pilot | None:
    """If the sample has no fit, the whole may still have one."""
    if (sample := pilot_problem(problem)) is None:
        return None
    earlier = _pilot(sample, options, theta)
    try:
        state = FilterState(sample, options, earlier.forceless if earlier else None)
        _fit_noise(state, earlier)
        forceless = {key: state.params[key] for key in _NOISE}
        state.solve(LOOSE, _start_force(state, theta, earlier))
    except (Unconverged, InputError):
        return None
    params = {key: state.params[key] for key in ("theta", *_NOISE)}
    return _Pilot(forceless, params, clean=not state.tally.strays)


def _fit_noise(state: FilterState, pilot: _Pilot | None) -> None:
    """A rough fit with no force gives base points, and finds mislinks before they bite.

    Strays that are too rare for a sample can wait for its force, which makes them stand out.
    """
    if pilot and pilot.clean:
        state.params |= {key: pilot.params[key] for key in _MEASUREMENT}
        state.solve_for(state.free(*_MEASUREMENT), np.inf, settled=True)
    else:
        review, rough = Review(state), 0.05 * np.sqrt(state.tally.counted.sum()) + LOOSE
        state.solve_for(state.free(), rough, settled=True)
        while review.screen(rough=True):
            state.solve_for(state.free(), rough, settled=True)
    check_memory(state.problem, state.schedules.map(lambda schedule: schedule.left_out))
    state.renew_sites()
    state.renew_starts()


def _start_force(state: FilterState, theta: Floats, pilot: _Pilot | None) -> bool:
    """Returns whether the base points have already been moved on under the force."""
    state.start_force(theta)
    if not (pilot and pilot.clean):
        state.params |= pilot.params if pilot else {}
        return False
    review = Review(state)
    while True:
        state.params |= pilot.params
        state.solve(np.inf, settled=True)
        if not review.screen(rough=True):
            state.refine()
            state.renew_starts()
            return True


def _fit_everything(state: FilterState, settled: bool = False) -> Estimate:
    review = Review(state, starts_are_new=settled)
    try:
        state.solve(LOOSE, settled)
    except Unconverged:
        # Where D varies greatly, a constant one may have no solution. Look on the way there.
        state.solve(state.rough)
        if not any(review() and state.space.profile for _ in range(3)):
            raise
        state.solve(LOOSE)
    steps = state.steps
    while review():
        state.solve(LOOSE)
    unchanged = settled and state.steps == steps and not review.refined
    if not (unchanged and arrives(*state.last_steps, TOLERANCE)):
        state.solve(TOLERANCE, settled=True)
    state = with_hidden_blur(state) or state
    free, equations, too_smooth = state.free("shutter"), state.equations, negative_noise(state)
    if state.problem.force.flexible:  # its one Gram matrix, for the error bars
        free[state.space.index["theta"]] = True
        equations = state.equations_at(state.params, state.passes, True)
    doubt = state.doubt(equations, free) if state.space.has_shutter else None
    covariance = doubt.covariance() if doubt else np.zeros((len(free),) * 2)
    covariance[np.ix_(free, free)] += equations.covariance(free, state.tally.counted_rows)
    blur = Blur(too_smooth, doubt.interval() if doubt else None)
    resume = partial(_resume, state, covariance, blur)
    return summarise(state, equations, free, covariance, blur, resume)


def _resume(
    before: FilterState, covariance: Floats, blur: Blur, problem: Problem, most: int, refit: bool
) -> Estimate:
    """Fit the diffusion with the force and the noise held, and then perhaps everything."""
    state, kept = before.copy(), ("theta", *_MEASUREMENT)
    state.start_diffusion(problem, mean_D(before, before.params, before.equations)[0])
    free = state.free(*kept)
    # A constant model would only take away the weights that keep the force unbiased.
    refit &= not before.space.profile or bool(state.space.varying and state.space.varying.varies)
    with _stalling(state):
        # The tape holds the base points still. It is made anew until they no longer matter.
        for taping in range(_MAX_TAPINGS):
            steps = state.steps
            with state.integration.taped():
                state.solve_for(free, LOOSE if refit else TOLERANCE, True, most, held_still=True)
            if not taping:
                state.relax_diffusion()
            if refit:
                return _fit_everything(state)
            if taping and state.steps == steps:
                break
        else:
            raise Unconverged("D and the filtered states still shift each other", state.evaluated)

    earlier, held = (np.concatenate([s.space.index[key] for key in kept]) for s in (before, state))
    own = state.equations.covariance(free, state.tally.counted_rows)
    order, joint = np.append(held, np.flatnonzero(free)), np.zeros((len(free),) * 2)
    G = state.equations_at(state.params, state.passes, True).G  # with the force's columns too
    joint[np.ix_(order, order)] = held_covariance(
        G, own, covariance[np.ix_(earlier, earlier)], np.flatnonzero(free), held
    )
    blur = blur._replace(too_smooth=False)
    resume = partial(_resume, state, joint, blur)
    return summarise(state, state.equations, free, joint, blur, resume)


@contextmanager
def _stalling(state: FilterState) -> Iterator[None]:
    try:
        yield
    except Unconverged as failure:
        whole = len(failure.params) == len(state.space.pack(state.params))
        params = state.space.unpack(failure.params) if whole else state.params
        theta = np.zeros(state.problem.n_params) if state.space.forceless else params["theta"]
        noise = mean_D(state, params, None)[0], camera.mean_noise(state.tally, params)
        raise Stalled(str(failure), theta, *noise, state.integration.sites) from None
