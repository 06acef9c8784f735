"""The stationary state of a linear equation, dz = (A z + b) dt + noise, in closed form.

Along a direction on which the force does not depend, the state wanders off. The rest is Gaussian.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.linalg import null_space, solve_continuous_lyapunov

from langevinfit.consequences.motion import Motion
from langevinfit.consequences.relaxation import Relaxation
from langevinfit.consequences.uncertain import Solutions, with_errors
from langevinfit.data.layout import Layout
from langevinfit.numerics.arrays import Floats, Mask

_ROUNDING = 1e-11
_SCALES = np.arange(-60, 60, 0.4)  # logarithms, over which the trapezoidal rule is exact to 1e-9


class Gaussian:
    """The rows of `kept` are orthonormal, and span what does not wander off."""

    def __init__(self, layout: Layout, affine: Floats, D: Floats, kept: Floats) -> None:
        self.layout, self.kept = layout, kept
        self.A, first = layout.jacobian(affine[:, :-1]), layout.size - layout.n_forced
        self.b, self.D = np.pad(affine[:, -1], (first, 0)), np.pad(D, (first, 0))
        self.reduced = kept @ self.A @ kept.T

    @property
    def is_stable(self) -> bool:
        return bool(np.all(np.linalg.eigvals(self.reduced).real < -_ROUNDING))

    @property
    def confined(self) -> Mask:
        """Which positions have a stationary law, (d,)."""
        return np.sum(self.kept[:, : self.layout.dim] ** 2, axis=0) > 1 - 1e-6

    @cached_property
    def mean(self) -> Floats:
        return -self.kept.T @ np.linalg.solve(self.reduced, self.kept @ self.b)

    @cached_property
    def covariance(self) -> Floats:
        return self.kept.T @ self._covariance @ self.kept

    @property
    def velocity(self) -> Floats:
        """The mean of dx/dt, (d,)."""
        return (self.A @ self.mean + self.b)[: self.layout.dim]

    def density(self, x: Floats) -> Floats:
        """Of the positions, at (d, points)."""
        d = self.layout.dim
        C, offset = self.covariance[:d, :d], x - self.mean[:d, None]
        exponent = np.sum(offset * np.linalg.solve(C, offset), axis=0)
        return np.exp(-(exponent + np.linalg.slogdet(2 * np.pi * C)[1]) / 2)

    def current(self, x: Floats) -> Floats:
        """Of the positions, (d, points). Its matrix is antisymmetric, by Lyapunov's equation."""
        d = self.layout.dim
        turn, C = (self.A @ self.covariance + self.D)[:d, :d], self.covariance[:d, :d]
        return (turn - turn.T) / 2 @ np.linalg.solve(C, x - self.mean[:d, None]) * self.density(x)

    def irreversible(self) -> Floats:
        """A vector whose square is the entropy production: the irreversible part of the current's
        velocity, whitened by D, at the mean and along each axis of the covariance."""
        parity, forced = parities(self.layout), self.layout.forced
        A, b = (self.A + parity[:, None] * self.A * parity) / 2, self.b * (parity > 0)
        root = np.linalg.cholesky(self._covariance)
        D = (self.D + parity[:, None] * self.D * parity) / 2
        slopes = A @ self.kept.T @ root + D @ self.kept.T @ np.linalg.inv(root).T
        whole = np.column_stack([A @ self.mean + b, slopes])[forced]
        return np.linalg.solve(np.linalg.cholesky(D[forced, forced]), whole).ravel()

    def mean_speed(self, scale: Floats) -> float:
        """With the axes stretched by `scale`."""
        own = self.layout.velocities
        return mean_length(
            self.mean[own] * scale, self.covariance[own, own] * np.outer(scale, scale)
        )

    def relaxation(self) -> Relaxation:
        d, kept = self.layout.dim, self.kept
        drift = kept @ self.A[:d].T
        after = self._covariance @ drift + 2 * kept @ self.D[:, :d]
        D = np.diag(self.D)[:d]
        return Relaxation.of(self.reduced.T, drift, after, D, self.velocity, self.confined)

    @cached_property
    def _covariance(self) -> Floats:
        if not len(self.kept):
            return self.reduced
        noise = self.kept @ self.D @ self.kept.T
        return np.asarray(solve_continuous_lyapunov(self.reduced, -2 * noise), float)


class Gaussians:
    """Call it with the errors of the parameters. A D that varies counts by its mean."""

    def __init__(self, motion: Motion) -> None:
        assert motion.affine is not None
        self._layout, self._affine = motion.layout, motion.affine
        self._D = motion.diffusion(motion.sample).mean(axis=1)
        loose = null_space(self._layout.jacobian(self._affine[0, :, :-1]), _ROUNDING)
        self._kept = null_space(loose.T).T if loose.size else np.eye(self._layout.size)
        moving = np.abs(loose[self._layout.velocities]).max(initial=0.0) > 1e-6
        if moving or not self(np.zeros(motion.n_errors)).is_stable:
            raise motion.unconfined()

    def __call__(self, errors: Floats) -> Gaussian:
        parts = with_errors(self._affine, errors), with_errors(self._D, errors)
        return Gaussian(self._layout, *parts, self._kept)


def solutions(motion: Motion) -> Solutions[Gaussian]:
    return Solutions.exact(motion.cached(Gaussians), motion.n_errors)


def mean_length(mean: Floats, covariance: Floats) -> float:
    """Of a Gaussian vector. |v| is the integral of 1 - exp(-t v^2) over sqrt(4 pi t^3)."""
    variances, axes = np.linalg.eigh(covariance)
    means = (axes.T @ mean) ** 2
    t = np.exp(_SCALES)[:, None] / (variances.sum() + means.sum())
    exponent = np.sum(np.log1p(2 * t * variances) / 2 + t * means / (1 + 2 * t * variances), axis=1)
    return float(np.trapezoid(-np.expm1(-exponent) / np.sqrt(4 * np.pi * t[:, 0]), _SCALES))


def parities(layout: Layout) -> Floats:
    """The sign that each component takes when time is reversed. Hidden ones count as even."""
    found = np.ones(layout.size)
    found[layout.velocities] = -1.0
    return found
