"""Finding motion blur where the exposure was not given."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from langevinfit.estimators.filter.exposure import ExposurePosterior
from langevinfit.estimators.filter.iterate import LOOSE, Iterate, solve
from langevinfit.estimators.filter.noise import smooth_at_own_D
from langevinfit.estimators.problem import Stalled
from langevinfit.model.observation import LEAST_EXPOSURE
from langevinfit.numerics.constraints import Cone
from langevinfit.numerics.solver import TOLERANCE, Solver

_SIGNIFICANCE = 1e-3
_LEAD = 2.0  # nats; sharp data reach it in at most 2.3% of fits
_ASTRAY = 4.5  # nats, or three standard errors


def revise_blur(iterate: Iterate) -> Iterate | None:
    """Assume blur if the steps are smoother than any noise allows."""
    sharp = iterate.data.exposure_unknown and not iterate.model.observation.assumes_blur
    return with_blur(iterate) if sharp and too_smooth(iterate) else None


def revise_hidden_blur(iterate: Iterate) -> Iterate | None:
    """Noise can hide blur from `too_smooth`, so a converged fit is held against one with blur.

    The rival comes back solved, if it converges and is the likelier.
    """
    if iterate.model.observation.assumes_blur or not iterate.data.exposure_unknown:
        return None
    try:
        return (_by_score if iterate.model.observation.fits_exposure else _by_likelihood)(iterate)
    except Stalled:
        return None


def too_smooth(iterate: Iterate) -> bool:
    """Whether the score of Lambda points significantly below zero."""
    (at, equations, _), parameters = iterate.solved, iterate.parameters.freeing("Lambda")
    bounded, loose = (
        Solver(parameters.free, parameters.constrained("Lambda", *limits).constraints)
        for limits in ([Cone()], [])
    )
    apart = loose.aim(at.vector, equations) - bounded.aim(at.vector, equations)
    threshold = chdtri(len(at["Lambda"]), 2 * _SIGNIFICANCE)
    return bool(bounded.distance(apart, equations) ** 2 > threshold) and smooth_at_own_D(iterate)


def with_blur(iterate: Iterate, open_share: float = 1.0) -> Iterate:
    """With the shutter open for this share of a step, wherever the exposure is unknown."""
    observation = replace(iterate.model.observation, has_blur=True, assumes_blur=True)
    model = replace(iterate.model, observation=observation)
    return iterate.revised({"exposure": np.array([open_share**2])}, model=model, acquitted=None)


def _by_score(iterate: Iterate) -> Iterate | None:
    """With inertia. D and the noise are freed for it, as one fixed too high looks like blur."""
    at, equations, _ = iterate.solved
    freed = "D", "Lambda", *["error_factor"] * iterate.data.has_errors
    shifts, gains, *_ = ExposurePosterior.of(equations, at.freeing(*freed))
    if gains.max() <= _LEAD:
        return None
    rival = with_blur(iterate, np.sqrt(max(shifts[gains.argmax()], LEAST_EXPOSURE)))
    rival = solve(solve(rival, LOOSE), TOLERANCE, warm=True)
    # Under a force that curves much within a step, a long exposure can be a false root.
    foretold = np.interp(rival.values["exposure"][0], shifts, gains)
    return rival if foretold > gains.max() - _ASTRAY else None


def _by_likelihood(iterate: Iterate) -> Iterate | None:
    """Without inertia, blur differs from noise only in that it scales with a varying D."""
    if not (iterate.model.diffusion.varies and iterate.parameters.is_free("Lambda")):
        return None
    rival = with_blur(iterate)
    for tolerance in (iterate.rough, LOOSE):
        rival = solve(rival, tolerance)
        behind = iterate.solved.log_likelihood - rival.solved.log_likelihood
        if behind + _LEAD > 2 * (tolerance**2 - LOOSE**2):  # 4 times what is left to gain
            return None
    return solve(rival, TOLERANCE, warm=True)
