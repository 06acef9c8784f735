"""Errors for a trap that the tracks barely show.

Where the force vanishes, the centres have no meaning. Close to there, a spread of centres acts as
a drift of each track, which undoes the pull of a weak trap to first order. The likelihood is then
far from a parabola, and its curvature would find a trap in one free population out of three.
"""

import numpy as np
from scipy.special import chdtrc, ndtri

from langevinfit.estimators.filter.iterate import Iterate, solve
from langevinfit.estimators.problem import Stalled
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import at_least, capped_inverse

_CLEAR = 8.0  # standard errors, past which a force needs no second look
_LEFT = 1e-3  # of the force, so that each centre keeps an effect
_LEAST = 0.5  # standard errors, for a force that the likelihood does not support at all


def allowing_for_no_trap(iterate: Iterate, root: Floats) -> Floats:
    """The root of the parameters' covariance, widened until the force stands no more standard
    errors from zero than the ratio of likelihoods puts it."""
    population, own, drift = iterate.model.population, iterate.parameters, iterate.model.drift
    if not (population and population.guess.any() and own.is_free("theta")):
        return root
    theta, sample, pick = own["theta"], iterate.about.sample, own.selector("theta")
    slopes = np.nan_to_num(np.hstack(list(drift.sensitivity(theta, sample))))
    force = np.nan_to_num(drift.values(theta, sample).ravel())
    whole = capped_inverse(slopes @ slopes.T) @ (slopes @ force)  # the part of theta that makes it
    square = float(whole @ capped_inverse(pick @ root @ root.T @ pick.T) @ whole)
    if square > _CLEAR**2 or not np.allclose(
        whole @ slopes, force, atol=1e-6 * np.abs(force).max()
    ):
        return root
    free = iterate.revised({"theta": theta - (1 - _LEFT) * whole})
    lost = "theta", "location_cov", "track_tilt"
    held = free.parameters.holding(*lost, *["track_slopes"] * all(population.locations))
    try:
        free = solve(free, 1.0, parameters=held)
    except Stalled:
        return root
    gain = iterate.solved.log_likelihood - free.solved.log_likelihood - free.solved.last_step**2 / 2
    freedom = (
        len(own.index(*lost)) + sum(population.locations) * population.features.mixing.shape[1]
    )
    z = float(np.clip(-ndtri(chdtrc(freedom, max(2 * gain, 0.0)) / 2), _LEAST, _CLEAR))
    return at_least(root, whole @ pick / z, square / z**2)
