"""The physics of a linear force: dz = A z dt + noise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.constants import Boltzmann
from scipy.linalg import solve_continuous_lyapunov

from langevinfit import symmetric
from langevinfit.arrays import Floats
from langevinfit.checks import choice, positive_number
from langevinfit.errors import InputError
from langevinfit.fit.derived import Derived, covariance_root, propagate
from langevinfit.fit.function import FittedFunction
from langevinfit.models.protocol import Sites

METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "\N{MICRO SIGN}m": 1e-6, "nm": 1e-9}
SECONDS = {"h": 3600.0, "min": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


class Trap(NamedTuple):
    """Matrices (d, d) in SI units."""

    stiffness: Derived  # N/m
    drag: Derived  # N s/m
    mass: Derived | None  # kg, with inertia

    def __repr__(self) -> str:
        parts = zip(("Stiffness in N/m", "Drag in N s/m", "Mass in kg"), self, strict=True)
        return "\n".join(f"{title}:\n{part}" for title, part in parts if part is not None)


@dataclass(frozen=True)
class LinearSystem:
    """`mean` holds the force's weights and then the packed D, in standard units."""

    force: FittedFunction
    site: Sites
    mean: Floats
    covariance: Floats

    @classmethod
    def of(cls, force: FittedFunction, data: Sites, D: Floats, joint: Floats) -> "LinearSystem":
        slopes = force.standard.at(force.weights, data).jacobian
        if np.ptp(slopes, axis=-1).max() > 1e-9 * np.abs(slopes).max():
            raise InputError(
                "This needs a force that is linear, with the same slope everywhere. Fit "
                "monomials(1), or use derive with a formula of your own."
            )
        mean = np.append(force.weights, symmetric.pack(D))
        return cls(force, data.at(slice(1)), mean, joint[: len(mean), : len(mean)])

    def relaxation_times(self, level: float) -> Derived:
        """Through the rates, which stay finite where a time does not."""
        rates = self._derived(lambda A, D: np.sort(-np.linalg.eigvals(A).real), level)
        with np.errstate(divide="ignore"):
            value, low, high = (
                1 / np.maximum(r, 0.0) for r in (rates.value, rates.high, rates.low)
            )
        return Derived(
            value, np.where(value < np.inf, rates.stderr * value**2, np.inf), low, high, level
        )

    def stationary_covariance(self, level: float) -> Derived:
        units = self.force.units

        def covariance(A: Floats, D: Floats) -> Floats:
            noise = np.pad(2 * D, (len(A) - len(D), 0))
            scale = np.outer(units.state, units.state)
            return scale * solve_continuous_lyapunov(
                A * units.state / units.state[:, None], -noise / scale
            )

        if not np.isfinite(self.relaxation_times(level).value).all():
            raise InputError("The fitted force does not confine, so there is no stationary state.")
        return self._derived(covariance, level)

    def trap(self, temperature: float, length_unit: str, time_unit: str, level: float) -> Trap:
        """Einstein's relation: the drag is kT / D, and with inertia the mass is kT friction / D."""
        metre = METRES[choice(length_unit, "length_unit", tuple(METRES))]
        second = SECONDS[choice(time_unit, "time_unit", tuple(SECONDS))]
        energy, d = (
            Boltzmann * positive_number(temperature, "temperature") / metre**2,
            self.force.units.dim,
        )

        def matrices(A: Floats, D: Floats) -> Floats:
            ratio = energy * np.linalg.inv(D)
            if len(A) == d:
                return np.array([-ratio @ A, ratio * second])
            mass = -A[d:, d:].T @ ratio
            return np.array([-mass @ A[d:, :d], -mass @ A[d:, d:] * second, mass * second**2])

        found = self._derived(matrices, level)
        return Trap(found[0], found[1], found[2] if self.force.units.underdamped else None)

    def _derived(self, function: Callable[[Floats, Floats], Floats], level: float) -> Derived:
        """`function(A, D)` in the user's units."""
        force, units, p = self.force, self.force.units, len(self.force.weights)

        def of_parameters(vector: Floats) -> Floats:
            A = np.eye(len(units.state), k=units.dim)
            slopes = force.standard.at(vector[:p], self.site).jacobian[..., 0]
            A[-units.dim :] = slopes * np.outer(units.force, 1 / units.state)
            return function(A, symmetric.unpack(vector[p:]) * units.diffusion)

        return propagate(of_parameters, self.mean, covariance_root(self.covariance), level)
