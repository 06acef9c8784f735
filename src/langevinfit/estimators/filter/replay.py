"""The filter at given parameters: the innovations of any estimate, on its own data or on others."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from langevinfit import symmetric
from langevinfit.algebra import per_point
from langevinfit.arrays import Floats, Ints
from langevinfit.errors import ConvergenceError
from langevinfit.estimators.diffusion import VaryingD
from langevinfit.estimators.filter import gaps
from langevinfit.estimators.filter.review import Review, assume_blur
from langevinfit.estimators.filter.state import LOOSE, FilterOptions, FilterState
from langevinfit.estimators.problem import Estimate, Problem
from langevinfit.estimators.solver import Unconverged
from langevinfit.models.protocol import Sites
from langevinfit.parts.parts import Parts

_PASSES = 3  # for the base points to settle


class Innovations(NamedTuple):
    """Of the rows at which every coordinate is counted."""

    rows: Ints
    e: Floats  # (d, rows), whitened from the last axis to the first
    sites: Sites  # the filtered state before each
    D: Floats  # (d, d, rows), as the filter took it there

    @classmethod
    def of(cls, state: FilterState) -> "Innovations":
        model, space, params = state.whole(state.params), state.space, state.params
        rows = np.flatnonzero(model.schedule.counted.all(axis=0))
        when = model.departure(rows).later(model.schedule.duration(rows) / 2)
        sites = Sites(model.beliefs.mean.take(rows - 1, axis=1), when)
        if space.varying:
            D = space.varying.values(params["D"], sites)
        else:
            D = per_point(symmetric.unpack(params["D"]), len(rows))
        if space.profile:
            for block in sites.blocks(100):
                typical = symmetric.unpack(params["D"])
                D[..., block] = space.profile(sites.states[:, block], typical, params["profile"])[0]
        return cls(rows, state.passes.whole.e[:, rows], sites, D)


def replay(problem: Problem, estimate: Estimate) -> FilterState:
    """Only the filter's own nuisance terms are fitted, and its verdicts on mislinks made anew."""
    state = _forceless(problem, estimate, FilterOptions())
    _run(state)
    state.renew_sites()
    state.renew_starts()
    state.start_force(estimate.theta)
    if problem.diffusion:
        sites = state.integration.sites
        varying = VaryingD(
            problem.diffusion, estimate.D, sites, sites, estimate.theta_D, np.zeros(())
        )
        state.space, state.params["D"] = replace(state.space, varying=varying), estimate.theta_D
    state.reschedule(gaps.bridged(state.schedules, state.integration, estimate.theta))
    review = Review(state)
    for _ in range(_PASSES):
        _run(state)
    while review.screen(rough=False):
        _run(state)
    return state


def rejoined(parted: FilterState, estimate: Estimate) -> FilterState:
    """A filter that ran in parts, over all the data at once, with its own terms and verdicts."""
    state, verdicts = _forceless(parted.problem, estimate, parted.options), estimate.outliers
    left_out, cut = np.zeros((2, state.problem.experiment.n_rows), bool)
    left_out[verdicts["mislink"]] = left_out[verdicts["frozen"]] = cut[verdicts["jump"]] = True
    schedule = replace(state.schedules.whole, bridged=parted.bridged, left_out=left_out, cut=cut)
    state.reschedule(Parts.of([schedule]))
    _run(state)
    joined = parted.copy()
    joined.space = replace(parted.space, problem=replace(state.problem, D=parted.problem.D))
    joined.schedules, joined.passes = state.schedules, state.passes
    for _ in range(_PASSES):
        joined.passes = joined.equations_at(joined.params, joined.passes, False).memory.passes
    return joined


def _forceless(problem: Problem, estimate: Estimate, options: FilterOptions) -> FilterState:
    """With the estimate's noise and exposure, for all the data at once."""
    state = FilterState(
        replace(problem, experiment=problem.experiment.joined, D=estimate.D), options
    )
    if estimate.exposure is None:
        state.reschedule(state.schedules.map(lambda own: replace(own, exposure=None)))
    elif estimate.open_share:
        assume_blur(state, estimate.open_share)
    factor = (estimate.error_scale or 0.0) ** 2 * state.has_errors
    constant = symmetric.clip(estimate.Lambda - factor * np.diag(state.tally.mean_errors))
    state.params |= {"Lambda": symmetric.pack(constant), "error_factor": np.array([factor])}
    return state


def _run(state: FilterState) -> None:
    held = "theta", "D", "Lambda", "error_factor", "shutter"
    try:
        state.solve_for(state.free(*held), LOOSE, settled=True)
    except Unconverged as failure:
        raise ConvergenceError(
            f"The fit cannot follow these tracks: {failure}. Check that they are like the fitted "
            "ones, and in the same units."
        ) from None
