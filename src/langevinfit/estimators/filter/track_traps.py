"""Errors for a trap that the tracks barely show, or can barely tell from measurement noise.

Where the force vanishes, the centres have no meaning. Close to there, a spread of centres acts as
a drift of each track, which undoes the pull of a weak trap to first order. The likelihood is then
far from a parabola, and its curvature would find a trap in one free population out of three.
"""

import numpy as np
from scipy.special import chdtrc, ndtri

from langevinfit.data.points import Points
from langevinfit.estimators.filter.iterate import Iterate, solve
from langevinfit.estimators.problem import Stalled
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import at_least, capped_inverse

_CLEAR = 8.0  # standard errors, past which a force needs no second look, unless it is weak
# Below this `_strength`, the likelihood may have a curved ridge down to no force, however sharp it
# is across the ridge. Below the second, it may have one towards no measurement noise.
_WEAK, _BRIEF = 1.0, 2.0
_WITHIN = 1.5  # standard errors, for an end of a ridge that is about as likely as the fit
_PROVEN = 4.0  # standard errors by the ratio of likelihoods, which rule such a ridge out
_LEFT = 1e-3  # of the force, so that each centre keeps an effect
_LEAST = 0.5  # standard errors, for a force that the likelihood does not support at all


def allowing_for_ridges(iterate: Iterate, root: Floats) -> Floats:
    """The root of the parameters' covariance, widened along the ridges that centres bring."""
    population = iterate.model.population
    if not (population and population.guess.any() and iterate.parameters.is_free("theta")):
        return root
    return _allowing_for_no_trap(iterate, _allowing_for_no_noise(iterate, root))


def _strength(iterate: Iterate) -> float:
    """The sum of F^2 / 2D over a track, which is half the number of times that it relaxes."""
    model, sample = iterate.model, iterate.about.sample
    assert model.population is not None
    force = np.nan_to_num(model.drift.values(iterate.values["theta"], sample))
    pulled = np.linalg.solve(2 * model.diffusion.typical(iterate.values), force)
    return float(np.vdot(force, pulled)) / sample.size * model.population.steps


def _allowing_for_no_noise(iterate: Iterate, root: Floats) -> Floats:
    """On brief tracks, a soft trap under noise looks like a stiff one under none. The force that
    fits with no noise must stand no more standard errors away than its likelihood puts it."""
    own = iterate.parameters

    def square(step: Floats, block: str) -> float:
        rows = root[own.index(block)]
        return float(step @ capped_inverse(rows @ rows.T) @ step)

    if not own.is_free("Lambda") or not 1 < square(own["Lambda"], "Lambda") < _CLEAR**2:
        return root
    if _strength(iterate) > _BRIEF:
        return root
    sharp = iterate.revised({"Lambda": 0 * own["Lambda"]})
    try:
        sharp = solve(sharp, _LEAST, parameters=sharp.parameters.holding("Lambda"))
    except Stalled:
        return root
    z = max(np.sqrt(2 * max(_gain(iterate, sharp), 0.0)), _WITHIN)
    error = (sharp.parameters.vector - own.vector) / z
    return (
        root if z > _PROVEN else at_least(root, error, square(error[own.index("theta")], "theta"))
    )


def _gain(iterate: Iterate, rival: Iterate) -> float:
    """In log-likelihood, over a rival that is one short step from its peak."""
    solved = rival.solved
    return iterate.solved.log_likelihood - solved.log_likelihood - solved.last_step**2 / 2


def _allowing_for_no_trap(iterate: Iterate, root: Floats) -> Floats:
    """The force must stand no more standard errors from zero than its likelihood puts it."""
    population, own, drift = iterate.model.population, iterate.parameters, iterate.model.drift
    assert population is not None
    theta, sample, pick = own["theta"], iterate.about.sample, own.selector("theta")
    slopes = np.nan_to_num(np.hstack(list(drift.sensitivity(theta, sample))))
    force = np.nan_to_num(drift.values(theta, sample))
    if offsets := population.anchor is not None:  # these are no part of theta, and shrink apart
        force = drift.values(
            theta, Points(sample.states, sample.covariates._replace(deviations={}))
        )
    force = np.nan_to_num(force.ravel())
    whole = capped_inverse(slopes @ slopes.T) @ (slopes @ force)  # the part of theta that makes it
    square = float(whole @ capped_inverse(pick @ root @ root.T @ pick.T) @ whole)
    clear, scales = (
        square > _CLEAR**2,
        np.allclose(whole @ slopes, force, atol=1e-6 * np.abs(force).max()),
    )
    if (clear and _strength(iterate) > _WEAK) or not scales:
        return root
    values = {"theta": theta - (1 - _LEFT) * whole}
    if offsets:
        B = own["track_slopes"].reshape(population.size, population.features.mixing.shape[1])
        values["track_slopes"] = np.where(population.locations, _LEFT * B.T, B.T).T.ravel()
        values["location_cov"] = _LEFT**2 * own["location_cov"]
    free = iterate.revised({key: new for key, new in values.items() if new.size})
    lost = "theta", "location_cov", "track_tilt"
    held = free.parameters.holding(*lost, *["track_slopes"] * all(population.locations))
    try:
        free = solve(free, 1.0, parameters=held)
    except Stalled:
        return root
    gain = _gain(iterate, free)
    freedom = (
        len(own.index(*lost)) + sum(population.locations) * population.features.mixing.shape[1]
    )
    z = float(np.clip(-ndtri(chdtrc(freedom, max(2 * gain, 0.0)) / 2), _LEAST, _CLEAR))
    return root if clear and z > _PROVEN else at_least(root, whole @ pick / z, square / z**2)
