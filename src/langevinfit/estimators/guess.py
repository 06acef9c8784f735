"""Starting values of a model's parameters.

A formula is fitted to plain finite differences of the data, from many guesses. That is biased, and
only has to find the right valley. Where the data ring, any model imitates their linear force.
"""

from collections.abc import Iterator

import numpy as np

from langevinfit.data.dataset import Dataset
from langevinfit.data.points import Points
from langevinfit.errors import InputError
from langevinfit.estimators.centring import centred, fitted_to, own_axes
from langevinfit.estimators.differences import Differences
from langevinfit.estimators.problem import Problem
from langevinfit.estimators.regression import Regression
from langevinfit.estimators.straighten import imitating, weakest
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import per_point
from langevinfit.numerics.arrays import Floats, Mask
from langevinfit.numerics.information import capped_inverse
from langevinfit.numerics.statistics import representative_of
from langevinfit.terms.family import Family
from langevinfit.terms.functions.function import Function
from langevinfit.terms.guesses import Guesser, linear_parameters, logarithms

_GUESSES, _POLISHED, _TRIED = 160, 8, 3
_SAME_VALLEY = 1.0  # nats
_TIED = 6  # decimals of a cost; further ones would rank equal guesses by their rounding errors


def force_starts(problem: Problem) -> Iterator[Floats]:
    """Starting values of theta, the likeliest first."""
    family, drift, data = problem.force, problem.drift, centred(problem).data
    if drift.linear:
        start = drift.from_user(np.nan_to_num(family.given))
        if problem.rough and (free := np.isnan(family.given)).any():
            start = imitating(centred(problem), start, free)
        elif own_axes(problem).any() and (free := np.isnan(family.given)).any():
            start = fitted_to(drift, *Differences.of(data, True)[:2], start, free)
        elif not start.any() and (basis := family.free.basis) is not None and basis.known:
            start = weakest(drift, data.sample())
        yield family.allowed(drift, start)
        return
    wanted = unsettled(family, drift, data.sample())
    if not wanted.any():
        yield np.clip(family.given, *family.box(drift))
        return
    driven = data.source.outline.drives(drift.covariates)
    points, rates, span, D = Differences.of(data, not (driven or data.geometry))
    if problem.rough:  # differences say nothing of a force that turns the motion within a step
        rates = problem.rough.values(np.zeros(0), points)
    precision = capped_inverse(np.atleast_2d(np.cov(rates * np.sqrt(span))))
    W = per_point(precision, points.size) * span
    regression = Regression(drift, points, rates, 0 * rates, W)
    least = np.diag(D) / points.states[-len(D) :].std(axis=1)
    yield from search(family, data, regression, wanted, least, rates.std(axis=1))


def diffusion_start(
    problem: Problem, function: Function, theta: Floats, typical: Floats, wanted: Mask
) -> Floats:
    """For a function of D, from the squares of the differences, scaled to a typical D."""
    assert problem.diffusion is not None
    if not wanted.any():
        return problem.diffusion.given
    points, rates, span, _ = Differences.of(problem.data, False)
    kicks = (rates - problem.drift.values(theta, points)) * np.sqrt(span)
    kicks = np.linalg.solve(np.linalg.cholesky(kicks @ kicks.T / points.size), kicks)
    kicks = np.linalg.cholesky(typical) @ kicks
    squares = symmetric.pack(kicks * kicks[:, None])
    W, size = per_point(symmetric.metric(typical), points.size), np.abs(symmetric.pack(typical))
    regression = Regression(function, points, squares, 0 * squares, W)
    return next(search(problem.diffusion, problem.data, regression, wanted, size, size))


def unsettled(family: Family, function: Function, points: Points) -> Mask:
    """A formula's parameters that have no start, or one at which they have no effect."""
    given, sample = family.given, points.at(representative_of(points.states))
    if family.free.expressions is None:
        if np.isnan(given).any():
            raise InputError("Beside a JAX function, give theta0 for a formula's parameters.")
        if not np.isfinite(function.sensitivity(given, sample)).all(axis=(0, 1)).any():
            raise InputError("The model is not finite at its starting values. Give other ones.")
        return np.zeros(len(given), bool)
    if np.isnan(given).any():
        return np.isnan(given) | (given == 0)
    inert = ~function.sensitivity(given, sample).any(axis=(0, 2))
    broken = not np.isfinite(function.values(given, sample)).any()
    return inert | ((given == 0) & (inert.any() or broken))


def search(
    family: Family, data: Dataset, regression: Regression, wanted: Mask, least: Floats, most: Floats
) -> Iterator[Floats]:
    """Guess the `wanted` parameters, for outputs of a size from `least` to `most`."""
    psf, units, points = family.free, data.units, regression.points
    assert psf.expressions is not None
    known = dict(zip(data.layout.names, units.user_states(points.states), strict=True))
    known |= {name: points.covariates.value(name) for name in psf.variables.difference(known)}
    exprs = [*psf.expressions, *psf.kernels.values()]
    if data.geometry and (near := data.whole.neighbours):
        nearest = max(near.nearest, near.farthest / 100)
        known["r"] = np.geomspace(nearest, near.farthest, points.size)
    logs = logarithms(exprs, psf.symbols)
    guesser, unit = Guesser(exprs, psf.symbols, known, logs), units.outputs(psf.shape[1])
    rates = _frequencies(known["t"], regression.base) if "t" in known else []
    least, most = (np.resize(size * unit, len(exprs)) for size in (least, most))
    guesses = guesser.draw(_GUESSES, least, most, rates)
    low, high = box = np.where(wanted, family.box(regression.function), family.given)
    # Guesses outside a closed interval are spread over it.
    inside = np.linspace(np.nan_to_num(low, neginf=0), np.nan_to_num(high, posinf=0), _GUESSES)
    outside = (guesses < low) | (guesses > high)
    closed = np.where(
        np.isfinite(high - low), np.random.default_rng(0).permuted(inside, axis=0), -guesses
    )
    guesses = np.clip(np.where(outside, closed, guesses), low, high)
    linear = linear_parameters(exprs, psf.symbols, wanted)
    sizes = guesser.sizes(most)

    def solved(theta: Floats) -> Floats:
        G, f = regression.normal(theta := np.where(linear, 0.0, theta), regression.cost(theta)[1])
        if np.isfinite(G).all() and np.isfinite(f).all():
            theta[linear] = capped_inverse(G[np.ix_(linear, linear)]) @ f[linear]
        return np.clip(theta, low, high)

    def polished(theta: Floats) -> Floats:
        slack = np.where(linear, np.inf, np.minimum(np.abs(theta), sizes) + 1e-3 * sizes)
        return regression.gauss_newton(theta, box, 25, np.where(wanted, slack, 1e-100))[-1]

    def cost(theta: Floats) -> float:
        return regression.cost(theta)[0]

    def negatives(theta: Floats) -> tuple[int, int]:
        return sum(theta[~(linear | logs)] < 0), sum(theta[linear] < 0)

    ranked = sorted(map(solved, guesses), key=lambda own: (round(cost(own), _TIED), negatives(own)))
    best = sorted(map(polished, ranked[:_POLISHED]), key=cost)
    if cost(best[0]) == np.inf:
        raise InputError(
            "The formula is not finite on the data for any starting values that were tried. Check "
            "its divisions, and its logarithms, roots and powers of what may be negative. Where "
            "noise carries points below zero, write max(x, 0)^n or abs(x)^n."
        )
    for _ in range(_TRIED):
        # Of equally good ones, as (a, w) and (-a, -w) are in a*tanh(x/w), take the positive.
        # In a + exp(g), that also keeps the two terms from cancelling.
        valley = [theta for theta in best if cost(theta) <= cost(best[0]) + _SAME_VALLEY]
        if valley:
            yield min(valley, key=negatives)
        best = best[len(valley) :]


def _frequencies(time: Floats, signal: Floats) -> list[float]:
    """The angular frequencies of the highest peaks of the periodogram."""
    step = np.median(np.diff(np.unique(time))) if np.ptp(time) else 1.0
    step = max(step / 2, np.ptp(time) / 2**18)
    bins, size = np.round((time - time.min()) / step).astype(int), int(8 * np.ptp(time) / step) + 8
    centred = (signal.T - signal.mean(axis=1)) / signal.std(axis=1)
    power = sum(np.abs(np.fft.rfft(np.bincount(bins, c, size))) ** 2 for c in centred.T)
    power = np.asarray(power)[: size // 4 + 1]
    peaks = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
    highest = peaks[np.argsort(-power[peaks])[:3]]
    return (2 * np.pi * np.append(highest, highest[:1]) / (size * step)).tolist()
