"""Smooth, bounded functions of the state, for the filter's nuisance terms."""

from functools import cached_property
from math import factorial, prod

import numpy as np

from langevinfit.model.parameters import Block
from langevinfit.numerics.algebra import per_point, sandwich
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.constraints import Stride
from langevinfit.terms.functions.polynomial import Moments, powers_up_to

_PRIOR = 0.5  # wide, for weights that are of order one at most
_STRIDE = 2.5


class Hermite:
    """The Hermite polynomials of degree 1 and up that are orthonormal under N(mean, cov).

    They turn into each other under rotation, so an isotropic prior on their weights knows no axes.
    Far states are drawn in smoothly to the edge of the bulk, so that no single point has leverage.
    That edge lies `margin` beyond the typical radius, in standard deviations.
    """

    def __init__(self, mean: Floats, cov: Floats, degree: int, margin: float = 1.9) -> None:
        self.mean, self.cov, self.degree = mean, cov, degree
        self.reach = margin + np.sqrt(len(mean))
        self.whiten = np.linalg.inv(np.linalg.cholesky(cov))
        self._moments = Moments(powers_up_to(degree, len(mean)))
        self.powers = self._moments.powers[1:]
        norms = [prod(map(factorial, powers)) ** -0.5 for powers in self._moments.powers]
        self._weights, self._norms = np.diag(norms)[1:], np.array(norms)[1:, None]
        self._slopes = np.einsum("ij,fim->jfm", self.whiten, self._moments.gradient(self._weights))

    def __len__(self) -> int:
        return len(self._weights)

    def __call__(self, states: Floats) -> Floats:
        """(functions, points)"""
        return self._monomials(states)[1:] * self._norms

    @cached_property
    def extremes(self) -> Floats:
        """Their values at points out to the edge, in all directions: (points, functions)."""
        u = np.random.default_rng(0).standard_normal((n := len(self.mean), 100 * n))
        u *= self.reach * np.geomspace(0.3, 3, 100 * n) / np.linalg.norm(u, axis=0)
        return self(self.mean[:, None] + np.linalg.solve(self.whiten, u)).T

    def block(self, count: int = 1) -> Block:
        """The weights in the logarithm of a profile, for each function in turn so many.

        Steps are limited, as Fisher scoring overshoots a logarithm where innovations are large.
        """
        stride = Stride(np.asarray(np.kron(self.extremes, np.eye(count)), float), _STRIDE)
        return Block(np.zeros(len(self) * count), (stride,), _PRIOR**-2)

    def slopes(self, weights: Floats, states: Floats) -> Floats:
        """The derivatives of `weights @ self(states)`, (sums, n, points)."""
        (u, shifted), n = self._gaussian(states), len(self.mean)
        lowered = self._moments.gradient(weights @ self._weights).reshape(len(weights) * n, -1)
        by_u = self._moments.combined(lowered, np.zeros(n), u, shifted, False)[0]
        by_u = by_u.reshape(len(weights), n, -1)
        # A state is drawn in to u = s W (z - mean), where s^4 = 1 - (|u| / reach)^4.
        near = np.einsum("ik,ik->k", u, u) / self.reach**2
        by_u -= np.einsum("sik,ik->sk", by_u, u)[:, None] * (near / self.reach**2 * u)
        return self.whiten.T @ by_u * np.sqrt(np.sqrt(np.maximum(1 - near**2, 0.0)))

    def gradients(self, mean: Floats, cov: Floats) -> Floats:
        """(n, functions, points), averaged over each N(mean, cov), ignoring the drawing in."""
        return self._slopes @ self._monomials(mean, cov)

    def _monomials(self, mean: Floats, cov: Floats | None = None) -> Floats:
        return self._moments(*self._gaussian(mean, cov))

    def _gaussian(self, mean: Floats, cov: Floats | None = None) -> tuple[Floats, Floats]:
        """Any further components of the states are hidden, and do not count."""
        u = np.dot(self.whiten, mean[: len(self.mean)] - self.mean[:, None])
        u /= np.sqrt(np.sqrt(1 + (np.einsum("ik,ik->k", u, u) / self.reach**2) ** 2))
        # A Hermite polynomial is a monomial averaged over a Gaussian of variance -1.
        shifted = per_point(-np.eye(len(u)), u.shape[1])
        if cov is not None:
            shifted += sandwich(per_point(self.whiten, u.shape[1]), cov)
        return u, shifted
