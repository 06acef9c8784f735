"""The physics of a linear force: dz = A z dt + noise."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import solve_continuous_lyapunov

from langevinfit.checks import choice, positive_number
from langevinfit.data.points import Covariates, Points
from langevinfit.errors import InputError
from langevinfit.estimators.problem import Estimate
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import covariance_root
from langevinfit.results.derived import Derived, propagate
from langevinfit.results.function import FittedFunction

BOLTZMANN = 1.380649e-23  # J/K, exactly
METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "nm": 1e-9}
SECONDS = {"h": 3600.0, "min": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


def _ascii(unit: str) -> str:
    return re.sub("[\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}]", "u", str(unit))


class Trap(NamedTuple):
    """The calibration of a harmonic trap, as matrices (d, d) in SI units."""

    stiffness: Derived  # N/m
    drag: Derived  # N s/m
    mass: Derived | None  # kg, with inertia

    def __repr__(self) -> str:
        parts = zip(("Stiffness in N/m", "Drag in N s/m", "Mass in kg"), self, strict=True)
        return "\n".join(f"{title}:\n{part}" for title, part in parts if part is not None)


@dataclass(frozen=True)
class LinearSystem:
    """A fitted linear force with its mean D, and their joint uncertainty.

    `mean` holds the force's weights and then the packed D, in standard units.
    """

    force: FittedFunction
    point: Points
    mean: Floats
    covariance: Floats

    @classmethod
    def of(cls, force: FittedFunction, estimate: Estimate, inputs: Mapping[str, Any]) -> Self:
        """Check that the force is linear, with any `inputs` in place of the recorded ones."""
        force.check_inputs(inputs)
        data, recorded = estimate.sample, estimate.sample.covariates

        def look_up(name: str, own: Covariates) -> Floats:
            return inputs[name] + 0 * own.offset if name in inputs else recorded.lookup(name, own)

        data = data._replace(covariates=recorded._replace(lookup=look_up))
        slopes = force.standard.at(force.weights, data).jacobian
        if force.model.geometry or np.ptp(slopes, axis=-1).max() > 1e-9 * np.abs(slopes).max():
            raise InputError(
                "This needs a force that is linear, with the same slope everywhere. If it "
                "depends on the dataset or an input, give that by name. Else use derive."
            )
        mean = np.append(force.weights, estimate.reported["D"])
        return cls(force, data.at(slice(1)), mean, estimate.covariance("theta", "D"))

    def relaxation_times(self, level: float) -> Derived:
        """The times, with errors propagated through the rates, which unlike them stay finite."""
        rates = self._derived(lambda A, D: np.sort(-np.linalg.eigvals(A).real), level)
        with np.errstate(all="ignore"):
            value, low, high = 1 / np.maximum([rates.value, rates.high, rates.low], 0.0)
            stderr = np.where(value < np.inf, rates.stderr * value**2, np.inf)
        return Derived(np.abs(value), stderr, np.abs(low), np.abs(high), level)

    def stationary_covariance(self, level: float) -> Derived:
        units = self.force.units

        def covariance(A: Floats, D: Floats) -> Floats:
            noise = np.pad(2 * D, (len(A) - len(D), 0))
            scale = np.outer(units.state, units.state)
            balanced = A * units.state / units.state[:, None]
            return scale * solve_continuous_lyapunov(balanced, -noise / scale)

        if not np.isfinite(self.relaxation_times(level).value).all():
            raise InputError("The fitted force does not confine, so there is no stationary state.")
        return self._derived(covariance, level)

    def trap(self, temperature: float, length_unit: str, time_unit: str, level: float) -> Trap:
        """Einstein's relation: the drag is kT / D, and with inertia the mass is kT friction / D."""
        metre = METRES[choice(_ascii(length_unit), "length_unit", tuple(METRES))]
        second = SECONDS[choice(_ascii(time_unit), "time_unit", tuple(SECONDS))]
        energy = BOLTZMANN * positive_number(temperature, "temperature") / metre**2
        d = self.force.units.dim

        def matrices(A: Floats, D: Floats) -> Floats:
            ratio = energy * np.linalg.inv(D)
            if len(A) == d:
                return np.array([-ratio @ A, ratio * second])
            mass = -A[d:, d:].T @ ratio
            return np.array([-mass @ A[d:, :d], -mass @ A[d:, d:] * second, mass * second**2])

        curl = self._derived(lambda A, D: (K := matrices(A, D)[0]) - K.T, level)
        rounding = 1e-9 * np.abs(matrices(*self._at(self.mean))[0]).max()
        if np.any(np.abs(curl.value) > 4 * curl.stderr + rounding):
            raise InputError(
                "The force drives a circulation, so the motion is not in equilibrium and "
                "Einstein's relation does not hold. Multiply the slopes by a known drag."
            )
        found = self._derived(matrices, level)
        return Trap(found[0], found[1], found[2] if self.force.units.layout.inertia else None)

    def _derived(self, function: Callable[[Floats, Floats], Floats], level: float) -> Derived:
        root = covariance_root(self.covariance)
        return propagate(lambda vector: function(*self._at(vector)), self.mean, root, level)

    def _at(self, vector: Floats) -> tuple[Floats, Floats]:
        """The drift matrix A and the diffusion D at these parameters, in the user's units."""
        units, p = self.force.units, len(self.force.weights)
        slopes = self.force.standard.at(vector[:p], self.point).jacobian[..., 0]
        A = units.layout.jacobian(slopes * np.outer(units.force, 1 / units.state))
        return A, symmetric.unpack(vector[p:]) * units.diffusion
