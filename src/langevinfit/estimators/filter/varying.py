"""Finding a D or a noise that varies with the state, where the user has given it no model."""

from dataclasses import replace
from math import comb

import numpy as np
from scipy.special import chdtrc

from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.inference.filtered import Filtered
from langevinfit.model.diffusion import Diffusion
from langevinfit.model.hermite import Hermite
from langevinfit.model.profile import Profile
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.statistics import SampleMoments

_SIGNIFICANCE = 1e-3
_MAX_QUADRATIC, _MAX_QUARTIC, _MAX_HIGHER = 200, 50, 10  # parameters
_POINTS_PER_PARAMETER = 100
_BULK = 0.95
_BLOCK = 8200


def revise_diffusion(iterate: Iterate) -> Iterate | None:
    """Give a constant D a profile, if the steps call for one and the force is curved.

    Either D or the noise may be what varies, so both get one.
    """
    if not iterate.problem.reweigh or (profile := needed_profile(iterate)) is None:
        return None
    iterate = with_noise_profile(iterate, profile.features)
    return iterate.revised(model=replace(iterate.model, diffusion=profile), acquitted=None)


def with_noise_profile(iterate: Iterate, features: Hermite | None) -> Iterate:
    """With the noise scaled by these functions of the state, if it is fitted; or by none."""
    if not iterate.parameters.is_free("Lambda"):
        return iterate
    observation = replace(iterate.model.observation, profile=features)
    return iterate.revised(model=replace(iterate.model, observation=observation))


def revise_noise_profile(iterate: Iterate) -> Iterate | None:
    """Take the noise to be constant again, unless its profile is significant by Wald's test."""
    at, equations, _ = iterate.solved
    if not (at.is_free("noise_profile") and iterate.model.observation.profile):
        return None
    root = equations.covariance_root(at.free, iterate.data.tally.counted_rows)
    root, weights = root[at.index("noise_profile")], iterate.values["noise_profile"]
    if chdtrc(len(weights), weights @ np.linalg.solve(root @ root.T, weights)) < _SIGNIFICANCE:
        return None
    return with_noise_profile(iterate, None)


def needed_profile(iterate: Iterate) -> Profile | None:
    """A profile, if the products of whitened innovations depend on the states before them."""
    if type(iterate.model.diffusion) is not Diffusion or iterate.problem.D is not None:
        return None
    filtered, D = iterate.about.filtered, iterate.model.diffusion.typical(iterate.values)
    states = SampleMoments.joined(filtered.ask(lambda own: SampleMoments.of(_whole_steps(own)[0])))
    (count, mean, _), cov, q = states, states.cov, symmetric.count(len(D))
    n, (_, a, b) = len(mean), symmetric.pairs(len(D)).T
    if q * (comb(n + 2, 2) - 1) > min(_MAX_QUADRATIC, (count - 100) / 20):
        return None
    features = Hermite(mean, cov, 2)

    def sums(own: Filtered) -> SampleMoments:
        before, e = _whole_steps(own)
        spans = (slice(k, k + _BLOCK) for k in range(0, e.shape[1] + 1, _BLOCK))
        blocks = (np.vstack([e[a, k] * e[b, k], features(before[:, k])]) for k in spans)
        return SampleMoments.joined([SampleMoments.of(block) for block in blocks])

    squares = SampleMoments.joined(filtered.ask(sums)).squares
    cross = squares[q:, :q]
    explained = np.linalg.pinv(squares[q:, q:]) @ cross
    statistic = count * np.sum(explained * (cross @ np.linalg.pinv(squares[:q, :q])))
    if chdtrc(cross.size, statistic) > _SIGNIFICANCE:
        return None
    affordable = min(_MAX_QUARTIC, count / _POINTS_PER_PARAMETER)
    limits = {4: affordable, 6: min(affordable, _MAX_HIGHER), 8: min(affordable, _MAX_HIGHER)}
    degree = max([2, *(k for k, most in limits.items() if q * (comb(n + k, k) - 1) <= most)])
    return Profile(
        len(D),
        Hermite(*_bulk(iterate.about.sample.states), degree),
        np.asarray(np.linalg.cholesky(D), float),
    )


def _bulk(states: Floats) -> tuple[Floats, Floats]:
    """The mean and covariance without the outermost states. Heavy tails would else stretch the
    range of the polynomials to where there are too few points to hold them."""
    bulk = SampleMoments.of(states)
    for _ in range(3):
        centred = states - bulk.mean[:, None]
        radii = np.sum(centred * np.linalg.solve(bulk.cov, centred), axis=0)
        bulk = SampleMoments.of(states[:, radii <= np.quantile(radii, _BULK)])
    return bulk.mean, bulk.cov


def _whole_steps(own: Filtered) -> tuple[Floats, Floats]:
    """The state before each row at which every coordinate counts, and the innovations there."""
    whole = (e := own.innovations[:, 1:]).all(axis=0)
    return own.state.mean[:, :-1].compress(whole, axis=1), e.compress(whole, axis=1)
