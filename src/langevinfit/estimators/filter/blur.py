"""Finding motion blur where the exposure was not given."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from langevinfit.estimators.filter.exposure import SHARES, ExposureLikelihood
from langevinfit.estimators.filter.iterate import LOOSE, Iterate, solve
from langevinfit.estimators.filter.noise import smooth_at_own_D
from langevinfit.estimators.problem import Stalled
from langevinfit.model.observation import LEAST_EXPOSURE
from langevinfit.numerics.constraints import Cone
from langevinfit.numerics.solver import TOLERANCE, Solver

_SIGNIFICANCE = 1e-3
_LEAD, _LENIENT = 2.0, 0.025  # in nats and as a chance: sharp data reach it that rarely
_ASTRAY = 4.5  # nats, or three standard errors


def revise_blur(iterate: Iterate) -> Iterate | None:
    """Assume blur if the steps are smoother than any noise allows."""
    sharp = iterate.data.exposure_unknown and not iterate.model.observation.assumes_blur
    return (
        with_blur(iterate) if sharp and iterate.shortfall is None and too_smooth(iterate) else None
    )


def revise_hidden_blur(iterate: Iterate) -> Iterate | None:
    """Noise can hide blur from `revise_blur`, so a converged fit is held against one with blur.

    The rival comes back solved, if it converges and is the likelier.
    """
    observation = iterate.model.observation
    if not observation.fits_exposure or observation.assumes_blur or iterate.shortfall is not None:
        return None
    try:
        return _by_score(iterate) or _by_likelihood(iterate)
    except Stalled:
        return None


def too_smooth(iterate: Iterate, chance: float = _SIGNIFICANCE) -> bool:
    """Whether the score of Lambda points significantly below zero."""
    (at, equations, _), parameters = iterate.solved, iterate.parameters.freeing("Lambda")
    parameters = parameters.constrained("D").constrained("initial_cov")  # whose limits cost much
    bounded, loose = (
        Solver(parameters.free, parameters.constrained("Lambda", *limits).constraints)
        for limits in ([Cone()], [])
    )
    apart = loose.aim(at.vector, equations) - bounded.aim(at.vector, equations)
    threshold = chdtri(len(at["Lambda"]), 2 * chance)
    return bool(bounded.distance(apart, equations) ** 2 > threshold) and smooth_at_own_D(iterate)


def with_blur(iterate: Iterate, open_share: float = 1.0) -> Iterate:
    """With the shutter open for this share of a step, wherever the exposure is unknown."""
    observation = replace(iterate.model.observation, has_blur=True, assumes_blur=True)
    model = replace(iterate.model, observation=observation)
    return iterate.revised({"exposure": np.array([open_share**2])}, model=model, acquitted=None)


def _by_score(iterate: Iterate) -> Iterate | None:
    """D is freed for it, as one fixed too high looks like blur; with inertia, so is the noise."""
    if iterate.noise_hides_blur:  # then the usual shutter, which is open throughout, stands for all
        smooth = too_smooth(iterate, _LENIENT)
        return _contest(with_blur(iterate), iterate, -_ASTRAY) if smooth else None
    noise = ("Lambda", *["error_factor"] * iterate.data.has_errors) * iterate.data.layout.inertia
    gains = ExposureLikelihood.of(iterate, iterate.solved.at.freeing("D", *noise)).gains
    if gains.max() <= _LEAD:
        return None
    rival = with_blur(iterate, max(SHARES[gains.argmax()], LEAST_EXPOSURE**0.5))
    # The likelihood of a curved force is approximate, so the score may overrule it a little.
    if (solved := _contest(rival, iterate, -(iterate.rough**2) / 2)) is None:
        return None
    # Under a force that curves much within a step, a long exposure can be a false root.
    foretold = np.interp(solved.model.observation.open_share(solved.values), SHARES, gains)
    return solved if foretold > gains.max() - _ASTRAY else None


def _by_likelihood(iterate: Iterate) -> Iterate | None:
    """Without inertia, blur also differs from a constant noise in that it scales with D."""
    model = iterate.model
    constant = iterate.parameters.is_free("Lambda") and not model.observation.profile
    if model.layout.inertia or not (model.diffusion.varies and constant):
        return None
    return _contest(with_blur(iterate), iterate, _LEAD)


def _contest(rival: Iterate, iterate: Iterate, lead: float) -> Iterate | None:
    """The rival solved, unless it cannot gain that `lead` in log-likelihood."""
    for tolerance in (np.inf, iterate.rough, LOOSE, TOLERANCE):
        rival = solve(rival, tolerance, warm=tolerance != iterate.rough)
        ahead = rival.solved.log_likelihood - iterate.solved.log_likelihood
        if ahead + 1.5 * rival.solved.last_step**2 < lead or rival.shortfall is not None:
            return None  # that is with three times what is left to gain
    return rival
