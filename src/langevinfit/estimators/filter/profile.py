"""A diffusion that varies with the state, fitted only so that the filter weighs each step rightly.

With a constant D in its place, the gain is wrong in a way that depends on the state, and under
measurement noise that error would pass for a force. A linear force is safe from that, as its fit
rests on second moments alone; it is left unweighted, so that it also reproduces them.
"""

from dataclasses import dataclass
from math import comb

import numpy as np
from scipy.special import chdtrc

from langevinfit import symmetric
from langevinfit.algebra import identity, per_point, product, sandwich, transpose
from langevinfit.arrays import Floats
from langevinfit.estimators.filter.beliefs import Pass
from langevinfit.estimators.filter.features import Hermite
from langevinfit.parts.parts import Parts
from langevinfit.parts.statistics import Spread

_SIGNIFICANCE = 1e-3
_MAX_QUADRATIC, _MAX_QUARTIC = 200, 50  # parameters
_POINTS_PER_PARAMETER = 100
_BLOCK = 8200


@dataclass(frozen=True, eq=False)
class DiffusionProfile:
    """D(z) = T D T^T with T = R exp(X(z) / 2) R^-1, where X is symmetric and linear in features."""

    features: Hermite
    root: Floats  # R, a fixed square root of a typical D

    @classmethod
    def if_needed(cls, passes: Parts[Pass], D: Floats) -> "DiffusionProfile | None":
        """Test whether the products of whitened innovations depend on the states before."""
        states = Spread.joined(passes.ask(lambda last: Spread.of(_whole_steps(last)[0])))
        (count, mean, _), cov, q = states, states.cov, symmetric.count(len(D))
        n, (_, a, b) = len(mean), symmetric.pairs(len(D)).T
        if q * (comb(n + 2, 2) - 1) > min(_MAX_QUADRATIC, (count - 100) / 20):
            return None
        features = Hermite(mean, cov, 2)

        def sums(last: Pass) -> Spread:
            before, e = _whole_steps(last)
            spans = (slice(k, k + _BLOCK) for k in range(0, e.shape[1] + 1, _BLOCK))
            blocks = (np.vstack([e[a, k] * e[b, k], features(before[:, k])]) for k in spans)
            return Spread.joined([Spread.of(block) for block in blocks])

        scatter = Spread.joined(passes.ask(sums)).scatter
        cross = scatter[q:, :q]
        explained = np.linalg.pinv(scatter[q:, q:]) @ cross
        statistic = count * np.sum(explained * (cross @ np.linalg.pinv(scatter[:q, :q])))
        if chdtrc(cross.size, statistic) > _SIGNIFICANCE:
            return None
        affordable = min(_MAX_QUARTIC, count / _POINTS_PER_PARAMETER)
        degree = 4 if q * (comb(n + 4, 4) - 1) <= affordable else 2
        return cls(Hermite(mean, cov, degree), np.asarray(np.linalg.cholesky(D), np.float64))

    @property
    def n_params(self) -> int:
        return len(self.features) * symmetric.count(len(self.root))

    def __call__(self, states: Floats, D: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """D at each state, and its packed derivatives (coordinates, D then weights, points)."""
        points, features = states.shape[1], self.features(states)
        unit = per_point(symmetric.generators(len(D)), points)
        X = symmetric.unpack(weights.reshape(len(features), -1).T @ features)
        T, dT = (
            np.einsum(
                "ia,ab...,bj->ij...", self.root, part, np.linalg.inv(self.root), optimize=True
            )
            for part in _exponential(X / 2, unit / 2)
        )
        TD = product(T, per_point(D, points))
        half = product(TD, transpose(dT))
        by_X = symmetric.pack(half + transpose(half))
        by_weights = (by_X[:, None] * features[:, None]).reshape(len(by_X), -1, points)
        by_D = symmetric.pack(sandwich(T, unit))
        return product(TD, transpose(T)), np.concatenate([by_D, by_weights], axis=1)


def _whole_steps(last: Pass) -> tuple[Floats, Floats]:
    """The state before each row at which every coordinate counts, and the innovations there."""
    whole = last.e[:, 1:].all(axis=0)
    return last.beliefs.mean[:, :-1].compress(whole, axis=1), last.e[:, 1:].compress(whole, axis=1)


def _exponential(X: Floats, dX: Floats) -> tuple[Floats, Floats]:
    """exp(X) by scaling and squaring, which keeps it positive, and its derivatives."""

    def both_sides(a: Floats, b: Floats) -> Floats:
        ab = product(a, b)
        return ab + transpose(ab)

    X, dX = X / 16, dX / 16
    out = identity(len(X), X.shape[-1]) + X + product(X, X) / 2
    slope = dX + both_sides(X, dX) / 2
    for _ in range(4):
        out, slope = product(out, out), both_sides(out, slope)
    return out, slope
