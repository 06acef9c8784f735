"""Finding a D or a noise that varies with the state, where the user has given it no model."""

from dataclasses import replace
from functools import partial
from math import comb

import numpy as np
from scipy.special import chdtrc

from langevinfit.data.chunk import Chunk
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.inference.filtered import Filtered
from langevinfit.model.diffusion import Diffusion
from langevinfit.model.hermite import Hermite
from langevinfit.model.profile import Profile
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.statistics import SampleMoments

_SIGNIFICANCE = 1e-3
_LEAST = 0.03  # a correlation; the filter's own approximations leave less
_MAX_QUADRATIC, _MOST_WEIGHTS = 200, {4: 50, 6: 10, 8: 10}  # of a profile, by its degree
_POINTS_PER_PARAMETER = 100
_BULK = 0.95
_REGRESSED, _ROUNDS = 10_000, 8  # rows, and steps, for the start of a profile
_BLOCK = 8200
_TESTED = 50_000  # rows, or up to twice that: they show a correlation of half the least


def revise_diffusion(iterate: Iterate) -> Iterate | None:
    """Give a constant D a profile, if the steps call for one and the force is curved."""
    if not iterate.problem.reweigh or (profile := needed_profile(iterate)) is None:
        return None
    iterate = revise_noise_profile(iterate, alongside=True) or iterate
    level, *weights = _log_sizes(iterate, profile.features)
    start = {
        "D": np.exp(level) * iterate.values["D"],
        "profile": np.outer(weights, symmetric.pack(np.eye(profile.dim))).ravel(),
    }
    return iterate.revised(start, model=replace(iterate.model, diffusion=profile), acquitted=None)


def revise_noise_profile(iterate: Iterate, alongside: bool = False) -> Iterate | None:
    """Give the noise a profile, if it varies too: once D varies, or `alongside` a new profile of D.

    The sizes of the steps cannot tell, as a noise would take up whatever the model of D lacks.
    But where the noise is too small, successive innovations are anticorrelated; and where D is
    too small, they are correlated.
    """
    model = iterate.model
    constant = iterate.parameters.is_free("Lambda") and not model.observation.profile
    if not (constant and (alongside or model.diffusion.varies)):
        return None
    successive = _pattern(iterate, lag=1)
    if successive is None or np.sum(successive**2) < successive.shape[1] * _LEAST**2:
        return None
    if (sizes := _pattern(iterate, lag=0)) is not None and np.vdot(sizes, successive) > 0:
        return None
    observation = replace(model.observation, profile=_features(iterate))
    return iterate.revised(model=replace(model, observation=observation))


def needed_profile(iterate: Iterate) -> Profile | None:
    """A profile, if the products of whitened innovations depend on the states before them."""
    diffusion = iterate.model.diffusion
    constant = type(diffusion) is Diffusion and iterate.problem.D is None
    if not constant or _pattern(iterate, lag=0) is None:
        return None
    root = np.linalg.cholesky(diffusion.typical(iterate.values))
    return Profile(diffusion.dim, _features(iterate), np.asarray(root, float))


def _pattern(iterate: Iterate, lag: int) -> Floats | None:
    """How the products of innovations so many rows apart correlate with quadratics of the state.

    Both are whitened: (quadratics, products). None unless the Lagrange multiplier test finds it.
    """
    filtered, d, n = iterate.about.filtered, iterate.model.layout.dim, iterate.model.layout.size
    stride = iterate.data.stride(_TESTED)
    steps = iterate.data.chunks.map(lambda chunk, own: _steps(chunk, own, lag, n, stride), filtered)
    states = SampleMoments.joined(steps.ask(lambda own: SampleMoments.of(own[0])))
    (count, mean, _), q, (_, a, b) = states, symmetric.count(d), symmetric.pairs(d).T
    if _size(iterate, 2) > min(_MAX_QUADRATIC, (count - 100) / 20):
        return None
    features = Hermite(mean, states.cov, 2)

    def sums(own: tuple[Floats, Floats, Floats]) -> SampleMoments:
        before, e, later = own
        spans = (slice(k, k + _BLOCK) for k in range(0, e.shape[1] + 1, _BLOCK))
        blocks = (np.vstack([e[a, k] * later[b, k], features(before[:, k])]) for k in spans)
        return SampleMoments.joined([SampleMoments.of(block) for block in blocks])

    def whitening(squares: Floats) -> Floats:
        values, vectors = np.linalg.eigh(squares)
        return vectors / np.sqrt(np.maximum(values, 1e-12 * values.max())) @ vectors.T

    squares = SampleMoments.joined(steps.ask(sums)).squares
    found = whitening(squares[q:, q:]) @ squares[q:, :q] @ whitening(squares[:q, :q])
    return found if chdtrc(found.size, count * np.sum(found**2)) < _SIGNIFICANCE else None


def _log_sizes(iterate: Iterate, features: Hermite) -> Floats:
    """A constant and the weights of the features, in the logarithm of the innovations' variance.

    This is a gamma regression, by Newton's method under the prior of a profile.
    """
    n, stride = iterate.model.layout.size, iterate.data.stride(_REGRESSED)

    def design(chunk: Chunk, own: Filtered) -> tuple[Floats, Floats]:
        before, e, _ = _steps(chunk, own, 0, n, stride)
        return np.vstack([np.ones(e.shape[1]), features(before)]), np.mean(e**2, axis=0)

    def sums(own: tuple[Floats, Floats], weights: Floats) -> tuple[Floats, Floats]:
        X, ratio = own[0], own[1] * np.exp(-weights @ own[0])
        return X @ (ratio - 1), X * np.maximum(ratio, 1) @ X.T

    rows = iterate.data.chunks.map(design, iterate.about.filtered)
    found, prior = np.zeros(1 + len(features)), 2 * features.block().precision
    for _ in range(_ROUNDS):
        score, curvature = rows.total(partial(sums, weights=found))
        found = found + np.linalg.solve(
            curvature + prior * np.eye(len(found)), score - prior * found
        )
    return found


def _features(iterate: Iterate) -> Hermite:
    """Of the highest degree that the data and the cost allow."""
    affordable = iterate.data.tally.counted_rows / _POINTS_PER_PARAMETER
    degrees = (k for k, most in _MOST_WEIGHTS.items() if _size(iterate, k) <= min(most, affordable))
    return Hermite(*_bulk(iterate.about.sample.states), max(degrees, default=2))


def _size(iterate: Iterate, degree: int) -> int:
    """The number of weights in a profile of D."""
    n, d = iterate.model.layout.size, iterate.model.diffusion.dim
    return symmetric.count(d) * (comb(n + degree, degree) - 1)


def _bulk(states: Floats) -> tuple[Floats, Floats]:
    """The mean and covariance without the outermost states. Heavy tails would else stretch the
    range of the polynomials to where there are too few points to hold them."""
    bulk = SampleMoments.of(states)
    for _ in range(3):
        centred = states - bulk.mean[:, None]
        radii = np.sum(centred * np.linalg.solve(bulk.cov, centred), axis=0)
        bulk = SampleMoments.of(states[:, radii <= np.quantile(radii, _BULK)])
    return bulk.mean, bulk.cov


def _steps(
    chunk: Chunk, own: Filtered, lag: int, n: int, stride: int
) -> tuple[Floats, Floats, Floats]:
    """The n seen components of the state before a row, the innovations there, and those `lag` rows
    on: where all count, at one row in `stride`."""
    whole = np.logical_and.reduce(chunk.counted)
    rows = chunk.one_in(stride, whole & np.append(whole[lag:], [False] * lag) if lag else whole)
    e, later = (own.innovations.take(rows + k, axis=1) for k in (0, lag))
    return own.state.mean[:n].take(rows - 1, axis=1), e, later
