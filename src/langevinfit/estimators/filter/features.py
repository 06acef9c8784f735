"""Smooth, bounded functions of the state, for the filter's nuisance terms."""

from math import factorial, prod

import numpy as np

from langevinfit.arrays import Floats
from langevinfit.flow.algebra import per_point
from langevinfit.models.polynomial import Moments, powers_up_to


class Hermite:
    """The Hermite polynomials of degree 1 and up that are orthonormal under N(mean, cov).

    They turn into each other under rotation, so an isotropic prior on their weights knows no axes.
    Far states are drawn in smoothly to `reach` standard deviations.
    """

    def __init__(self, mean: Floats, cov: Floats, degree: int, reach: float) -> None:
        self._mean, self._reach = mean[:, None], reach
        self.whiten = np.linalg.inv(np.linalg.cholesky(cov))
        self._moments = Moments(powers_up_to(degree, len(mean)))
        norms = [prod(map(factorial, powers)) ** -0.5 for powers in self._moments.powers]
        self._weights = np.diag(norms)[1:]
        self._slopes = np.einsum("ij,fim->jfm", self.whiten, self._moments.gradient(self._weights))

    def __len__(self) -> int:
        return len(self._weights)

    def __call__(self, states: Floats) -> Floats:
        """(functions, points)"""
        return self._weights @ self._monomials(states)

    def gradients(self, states: Floats) -> Floats:
        """(n, functions, points), leaving aside the drawing in."""
        return self._slopes @ self._monomials(states)

    def _monomials(self, states: Floats) -> Floats:
        u = self.whiten @ (states - self._mean)
        u /= (1 + (np.sum(u**2, axis=0) / self._reach**2) ** 2) ** 0.25
        return self._moments(u, per_point(-np.eye(len(u)), u.shape[1]))
