"""The filter at a finished estimate, on the data that were fitted or on others."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.errors import ConvergenceError
from langevinfit.estimators.filter.begin import forceless, with_exposure, with_force
from langevinfit.estimators.filter.blur import with_blur
from langevinfit.estimators.filter.gaps import revise_gaps
from langevinfit.estimators.filter.iterate import LOOSE, Iterate, solve
from langevinfit.estimators.filter.per_track import with_fitted_population
from langevinfit.estimators.filter.rules import MISLINKS, VARYING_D, resample
from langevinfit.estimators.filter.starts import gaussian_law, revise_initial_law
from langevinfit.estimators.loop import revise
from langevinfit.estimators.pooling import noise_parts
from langevinfit.estimators.problem import Estimate, Problem, Stalled
from langevinfit.inference.evaluate import linearise
from langevinfit.inference.per_track import linearise_tracks
from langevinfit.model.diffusion import FunctionDiffusion
from langevinfit.model.initial import InitialLaw
from langevinfit.numerics import symmetric
from langevinfit.numerics.solver import Diverged

_RESTORING = 6  # passes at most. Each about halves the error of the linearisation points
_PASSES = 3  # for the linearisation points to settle


def restore(problem: Problem, estimate: Estimate, passes: int = _RESTORING) -> Iterate:
    """The filter on the fitted data, with the estimate's own assumptions and verdicts."""
    if estimate.bridged is None:
        return replay(replace(problem, reweigh=estimate.has("weighted steps")), estimate)
    model, data = estimate.model, judged(problem.data, estimate)
    try:
        settle = linearise_tracks if model.population else linearise
        about = settle(model, model.parameters(**estimate.values), data, estimate.sample, passes)
    except Diverged:
        raise _lost("the flow diverges") from None
    iterate = Iterate(problem, model, data, estimate.values, about, safe_theta=estimate.theta)
    return replace(iterate, steps=estimate.steps)


def judged(data: Dataset, estimate: Estimate) -> Dataset:
    """With the estimate's verdicts on gaps, mislinks and jumps, and less its offsets."""
    limit, kinds = estimate.bridged, estimate.outliers
    out, jumps = np.append(kinds["mislink"], kinds["frozen"]), kinds["jump"]
    assert limit

    def masked(chunk: Chunk) -> Chunk:
        rows = chunk.first_row + np.arange(len(chunk))
        return replace(chunk, bridged=limit, left_out=np.isin(rows, out), cut=np.isin(rows, jumps))

    return data.less(estimate.offsets).revised(masked)


def replay(problem: Problem, estimate: Estimate) -> Iterate:
    """The filter at the reported force, D and noise of any estimate, on the problem's data.

    Only its own assumptions are found anew: the initial law, the gaps, the mislinks and, if the
    problem may `reweigh`, a profile of D.
    """

    def run(iterate: Iterate) -> Iterate:
        profile = ("D", "profile") if iterate.parameters["profile"].size else ()
        held = iterate.parameters.holding(*iterate.parameters.blocks)
        return solve(iterate, LOOSE, True, held.freeing("initial_mean", "initial_cov", *profile))

    groups = estimate.model.observation.groups
    if len(groups) == problem.data.source.outline.n_datasets:
        problem = replace(problem, noise_groups=np.array(groups))
    try:
        iterate = revise_initial_law(resample(run(forceless(problem))))
        iterate = _at_estimate(with_exposure(with_force(iterate, estimate.theta)), estimate)
        iterate = with_fitted_population(iterate, estimate)
        iterate = resample(run(iterate)) if problem.data.layout.hidden else iterate
        iterate = revise_gaps(iterate) or iterate
        for _ in range(_PASSES):
            iterate = run(iterate)
        return revise(iterate, [MISLINKS, VARYING_D], run)
    except Stalled as failure:
        raise _lost(str(failure)) from None


def _at_estimate(iterate: Iterate, estimate: Estimate) -> Iterate:
    data, fitted = iterate.data, estimate.model
    if estimate.open_share and data.exposure_unknown:
        iterate = with_blur(iterate, estimate.open_share)
    observation, diffusion = iterate.model.observation, iterate.model.diffusion
    D = estimate.reported["D"]
    if estimate.exposure is None:
        observation = replace(observation, has_blur=False)
    if isinstance(fitted.diffusion, FunctionDiffusion):
        diffusion, D = fitted.diffusion, estimate.reported["theta_D"]
    firsts = np.unique(observation.groups or [0], return_index=True)[1]
    constant, factor = (own[firsts] for own in noise_parts(estimate, iterate.problem.data))
    values = {"D": D, "Lambda": symmetric.pack(constant.T).T.ravel(), "error_factor": factor}
    model = replace(iterate.model, diffusion=diffusion, observation=observation)
    if hidden := len(fitted.layout.hidden):  # a free particle's fit has said nothing of those
        law, seen, own = model.initial, slice(-hidden), slice(-hidden, None)
        cov = block_diag(law.cov[seen, seen], fitted.initial.cov[own, own])
        model = replace(
            model,
            initial=InitialLaw(np.append(law.mean[seen], fitted.initial.mean[own]), cov, law.noise),
        )
    if fitted.memory:
        model = replace(model, memory=fitted.memory, initial=gaussian_law(model.initial, estimate))
        keys = *fitted.memory.blocks(), *["D"] * fitted.has_temperature
        values |= {key: estimate.values[key] for key in keys}
    return iterate.revised(
        values, model=replace(model, integration=fitted.integration, bends=fitted.bends)
    )


def _lost(reason: str) -> ConvergenceError:
    return ConvergenceError(
        f"The fit cannot follow these tracks: {reason}. Check that they are like the fitted ones, "
        "and in the same units."
    )
