"""How the displacements of a stationary motion are correlated in time, along each axis."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from langevinfit.numerics.arrays import Floats, Mask


class Correlations(Protocol):
    """Arguments are (points,), and results (points, d), in standard units."""

    def msd(self, lags: Floats) -> Floats:
        """The mean squared displacement."""

    def spectrum(self, frequencies: Floats) -> Floats:
        """The one-sided power spectral density, without that of a steady drift."""

    @property
    def variance(self) -> Floats:
        """Of the positions, (d,). It means nothing along an axis that is not confined."""


class Relaxation(NamedTuple):
    """MSD(t) = (velocity t)^2 + 2 spread t + 2 sum of amplitude (1 - exp(-rate t))."""

    rates: NDArray[np.complex128]  # (modes,)
    amplitudes: NDArray[np.complex128]  # (modes, d)
    spread: Floats  # (d,), the diffusion over long times
    velocity: Floats  # (d,), the mean

    @classmethod
    def of(
        cls, K: Floats, before: Floats, after: Floats, D: Floats, velocity: Floats, confined: Mask
    ) -> Relaxation:
        """From the autocovariance of the velocity, 2 D delta(t) + after^T exp(K t) before.

        `before` and `after` have a column for each axis.
        """
        values, vectors = np.linalg.eig(K.astype(complex))
        weights = (vectors.T @ after) * np.linalg.solve(vectors, before)
        spread = np.maximum(D - (weights / values[:, None]).sum(axis=0).real, 0.0)
        return cls(
            -values, -weights / values[:, None] ** 2, spread * ~confined, velocity * ~confined
        )

    def msd(self, lags: Floats) -> Floats:
        relaxed = -np.expm1(-np.outer(lags, self.rates)) @ self.amplitudes
        return np.outer(lags, self.velocity) ** 2 + 2 * (np.outer(lags, self.spread) + relaxed.real)

    def spectrum(self, frequencies: Floats) -> Floats:
        squares = (2 * np.pi * frequencies[:, None]) ** 2
        wandering = np.where(self.spread > 0, self.spread / squares, 0.0)
        return 4 * (wandering + (self.rates / (self.rates**2 + squares) @ self.amplitudes).real)

    @property
    def variance(self) -> Floats:
        return self.amplitudes.sum(axis=0).real
