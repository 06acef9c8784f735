"""An exposure that was not given, where D differs by track.

Without inertia blur acts as a noise of -D e / 3. That then differs by track too, so no shared
Lambda can hide it, and leaving it out narrows the spread of D. The profile likelihood of the
exposure is taken from fits at three of them.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from langevinfit.estimators.filter.blur import _LEAD, with_blur
from langevinfit.estimators.filter.exposure import SHARES, ExposureLikelihood
from langevinfit.estimators.filter.iterate import Iterate, solve
from langevinfit.estimators.problem import Stalled
from langevinfit.model.observation import LEAST_EXPOSURE
from langevinfit.numerics.solver import TOLERANCE

_LEAST = LEAST_EXPOSURE**0.5  # of a step
_CLOSE = 0.5  # standard errors, within which a fit's log-likelihood can be foreseen


def revise_track_blur(iterate: Iterate) -> Iterate | None:
    """The converged fit at the likeliest exposure, with the profile that its errors are to span.

    None if the usual rules hold.
    """
    model, population = iterate.model, iterate.model.population
    if not (population and population.members[-1][0] == 2 and model.observation.fits_exposure):
        return None
    if model.layout.inertia or iterate.parameters.is_free("exposure"):
        return None
    now = model.observation.open_share(iterate.values)
    try:
        others = sorted((_LEAST, 0.5, 1.0), key=lambda share: abs(share - now))[1:]
        fits = {now: iterate}
        for share in others:
            fits[share] = _at(fits[min(fits, key=lambda own: abs(own - share))], share)
        heights = [own.log_likelihood for own in fits.values()]
        gains: Any = (
            polynomial.polyval(SHARES, polynomial.polyfit([*fits], heights, 2)) - heights[0]
        )
        if gains.max() > _LEAD:
            now = max(SHARES[gains.argmax()], _LEAST)
            nearest = fits[min(fits, key=lambda own: abs(own - now))]
            iterate = solve(with_blur(nearest, now), TOLERANCE, warm=True)
    except Stalled:
        return None
    if iterate.parameters.is_free("exposure"):
        return iterate
    moves = [own.parameters.vector - iterate.parameters.vector for own in fits.values()]
    directions = polynomial.polyfit(np.array([*fits]) - now, moves, 2).T * [0, 1, 1]
    amounts: Any = polynomial.polyvander(SHARES - now, 2).T
    return replace(iterate, exposures=[ExposureLikelihood(gains, 0 * gains, directions, amounts)])


def _at(iterate: Iterate, share: float) -> Iterate:
    rival = with_blur(iterate, share)
    return solve(rival, _CLOSE, True, rival.parameters.holding("exposure"))
