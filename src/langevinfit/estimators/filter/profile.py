"""A diffusion that varies with the state, fitted only so that the filter weighs each step rightly.

With a constant D in its place, the gain is wrong in a way that depends on the state, and under
measurement noise that error would pass for a force.
"""

from dataclasses import dataclass
from math import comb

import numpy as np
from scipy.special import chdtrc

from langevinfit.arrays import Floats
from langevinfit.estimators.filter.features import Hermite
from langevinfit.flow import symmetric
from langevinfit.flow.algebra import identity, per_point, product, sandwich

_SIGNIFICANCE = 1e-4
_MAX_PARAMETERS = 50
_POINTS_PER_PARAMETER = 100


@dataclass(frozen=True, eq=False)
class DiffusionProfile:
    """D(z) = T D T^T with T = R exp(X(z) / 2) R^-1, where X is symmetric and linear in features."""

    features: Hermite
    root: Floats  # R, a fixed square root of a typical D

    @classmethod
    def if_needed(cls, states: Floats, e: Floats, D: Floats) -> "DiffusionProfile | None":
        """Test whether the products of whitened innovations `e` depend on the `states` before."""
        (n, count), q = states.shape, symmetric.count(len(D))
        if count < 2 * _POINTS_PER_PARAMETER:
            return None
        mean, cov, reach = states.mean(axis=1), np.atleast_2d(np.cov(states)), 1.5 + np.sqrt(n)
        features = Hermite(mean, cov, 2, reach)(states)
        _, a, b = symmetric.pairs(len(D)).T
        products = e[a] * e[b]
        features -= features.mean(axis=1, keepdims=True)
        products -= products.mean(axis=1, keepdims=True)
        cross = features @ products.T
        explained = np.linalg.pinv(features @ features.T) @ cross
        statistic = count * np.sum(explained * (cross @ np.linalg.pinv(products @ products.T)))
        if chdtrc(cross.size, statistic) > _SIGNIFICANCE:
            return None
        affordable = min(_MAX_PARAMETERS, count / _POINTS_PER_PARAMETER)
        degree = 4 if q * (comb(n + 4, 4) - 1) <= affordable else 2
        return cls(Hermite(mean, cov, degree, reach), np.linalg.cholesky(D))

    @property
    def n_params(self) -> int:
        return len(self.features) * symmetric.count(len(self.root))

    def __call__(self, states: Floats, D: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """D at each state, and its packed derivatives (coordinates, D then weights, points)."""
        d, points = len(D), states.shape[1]
        features, inverse_root = self.features(states), np.linalg.inv(self.root)
        X = symmetric.unpack(weights.reshape(len(features), -1).T @ features)
        T = np.einsum("ia,abk,bj->ijk", self.root, _exponential(X / 2), inverse_root)
        by_D = symmetric.pack(sandwich(T, per_point(symmetric.generators(d), points)))
        # Exact where the matrices commute, and a valid instrument everywhere.
        lean = np.einsum("ia,abm,bj->ijm", self.root, symmetric.generators(d), inverse_root @ D)
        by_X = np.einsum("clk,lm->cmk", by_D, symmetric.pack(lean + lean.swapaxes(0, 1)) / 2)
        by_weights = (by_X[:, None] * features[:, None]).reshape(len(by_X), -1, points)
        return sandwich(T, per_point(D, points)), np.concatenate([by_D, by_weights], axis=1)


def _exponential(X: Floats) -> Floats:
    """By scaling and squaring; positive definite for any symmetric X."""
    small = X / 16
    out = identity(len(X), X.shape[-1]) + small + product(small, small) / 2
    for _ in range(4):
        out = product(out, out)
    return out
