"""The physics of a linear force: dz = A z dt + noise."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import solve_continuous_lyapunov

from langevinfit.checks import positive_number
from langevinfit.data.points import Points
from langevinfit.errors import InputError
from langevinfit.estimators.memory.summary import from_numbers
from langevinfit.estimators.problem import Estimate
from langevinfit.model.diffusion import Diffusion
from langevinfit.model.extension import Extension
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import covariance_root
from langevinfit.results import conditions
from langevinfit.results.coefficients import differs_by_state, resolved
from langevinfit.results.derived import Derived, propagate
from langevinfit.results.function import FittedFunction
from langevinfit.results.result import Result
from langevinfit.results.si import BOLTZMANN, in_SI

_LEAST = 1e-3  # of its fitted value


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
    """A fitted linear force and its D under one condition, with their joint uncertainty.

    If D varies with the state, it is averaged over the states recorded under that condition. For a
    linear force, that mean alone sets the stationary covariance: A C + C A^T + 2 <D> = 0.

    `mean` holds the force's weights and then the packed D, in standard units.
    """

    force: FittedFunction
    point: Points
    mean: Floats
    covariance: Floats
    extended: Result | None = None  # if given, its memory's modes count, and its numbers end `mean`

    @classmethod
    def of(cls, fit: Result, inputs: Mapping[str, Any], needs_D: bool = True) -> Self:
        """Check that the force is linear, and that `inputs` leave one slope and one D."""
        condition, points = conditions.checked(fit, inputs), fit.estimate.sample
        if condition or conditions.covariate_names(fit.force, fit.diffusion):
            points = fit.data.whole.rough_points()  # a sample may miss a small dataset
            points = conditions.under(points.at(conditions.described(points, condition)), condition)
        _check_linear(fit, points)
        if not needs_D:
            mean = np.append(fit.force.weights, fit.estimate.reported["D"])
            return cls(fit.force, points.at(slice(1)), mean, fit.estimate.covariance("theta", "D"))
        found = resolved(fit, condition, shape=False)
        _check_one_D(fit, points, condition, found.varies)
        force, D = found.fit.force, symmetric.pack(found.mean_diffusion(condition).T)
        root = np.vstack([found.force_root, D[:, 1:]])
        return cls(force, points.at(slice(1)), np.append(force.weights, D[:, 0]), root @ root.T)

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
            state, n = (
                np.pad(units.state, (0, len(A) - len(units.state)), constant_values=1.0),
                len(units.state),
            )
            scale, balanced = np.outer(state, state), A * state / state[:, None]
            return (scale * solve_continuous_lyapunov(balanced, -noise / scale))[:n, :n]

        if not np.isfinite(self.relaxation_times(level).value).all():
            raise InputError("The fitted force does not confine, so there is no stationary state.")
        return self._derived(covariance, level)

    def trap(self, temperature: float, length_unit: str, time_unit: str, level: float) -> Trap:
        """Einstein's relation: the drag is kT / D, and with inertia the mass is kT friction / D."""
        metre, second = in_SI(length_unit, time_unit)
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
        if self.extended:
            return self._with_modes(self.extended.estimate, vector)
        slopes = self.force.standard.at(vector[:p], self.point).jacobian[..., 0]
        A = units.layout.jacobian(slopes * np.outer(units.force, 1 / units.state))
        return A, symmetric.unpack(vector[p:]) * units.diffusion

    def _with_modes(self, estimate: Estimate, vector: Floats) -> tuple[Floats, Floats]:
        """The same of the whole state. The modes stay in standard units."""
        units, model = self.force.units, estimate.model
        theta, D, named = np.split(vector, [len(estimate.theta), len(vector) - len(estimate.named)])
        assert model.memory
        fitted = estimate.reported["named"]  # an interval may reach past zero, and a mode cannot
        positive = np.char.startswith(
            estimate.named, "time_"
        ) | model.memory.thermal & np.char.startswith(estimate.named, "strength_")
        named = np.where(positive, np.maximum(named, _LEAST * fitted), named)
        memory = replace(model.memory, sample=self.point)
        model = replace(model, memory=memory, diffusion=Diffusion(units.dim))
        values = from_numbers(model, dict(zip(estimate.named, named, strict=True)), units)
        own = Extension(model, {"theta": theta, "D": D, **values})
        state = np.pad(units.state, (0, len(own.layout.hidden)), constant_values=1.0)
        forced = state[own.layout.forced]
        return own.jacobian * state[:, None] / state / units.time, own.D * np.outer(
            forced, forced
        ) / units.time


def with_modes(fit: Result, inputs: Mapping[str, Any], needs_D: bool) -> LinearSystem:
    """The linear system of a fit, with the modes of any memory as further coordinates."""
    system = LinearSystem.of(fit, inputs, needs_D)
    if not fit.estimate.model.memory or not (needs_D or "times" in fit.estimate.values):
        return system
    names, own = ("theta", "D", "named"), fit.estimate.reported
    mean = own.vector[own.index(*names)]
    if needs_D and not np.allclose(system.mean, mean[: len(system.mean)], rtol=0.02, atol=0):
        raise InputError(
            "D differs between conditions, and the memory is that of all. Fit this one apart."
        )
    return replace(system, mean=mean, covariance=fit.estimate.covariance(*names), extended=fit)


def _check_linear(fit: Result, points: Points) -> None:
    """The slopes must be the same at all the states of the sample, and at all these points."""
    force, sample = fit.force, fit.estimate.sample
    first = points.covariates.at(np.zeros(sample.size, np.int64))

    def differ(own: Points) -> bool:
        blocks = own.blocks(len(force.weights))
        slopes = np.dstack([force.standard.at(force.weights, own.at(b)).jacobian for b in blocks])
        return bool(np.ptp(slopes, axis=-1).max() > 1e-9 * np.abs(slopes).max())

    if states := (model := fit.estimate.model).states:
        each = [model.jacobians(own["theta"], sample) for own in states.each(fit.estimate.values)]
        if np.ptp(each, axis=0).max() > 1e-9 * np.abs(each).max():
            raise differs_by_state()
    if force.model.geometry or differ(sample._replace(covariates=first)):
        raise InputError(
            "This needs a force that is linear, with the same slope everywhere. Use derive."
        )
    if (names := open_names(force, points)) and differ(points):
        raise undecided("The slope of the force", names)


def _check_one_D(
    fit: Result, points: Points, condition: conditions.Condition, varies: bool
) -> None:
    if names := open_names(fit.diffusion, points):
        raise undecided("D", names)
    if varies and conditions.recorded_at(fit.data.whole.rough_points(), condition) is None:
        raise InputError(
            "D varies with the state, and is averaged over the states recorded at these inputs, "
            "of which there are too few. Give values that the recording holds, or use derive."
        )


def open_names(part: FittedFunction, points: Points) -> list[str]:
    """The covariates of this function that differ between the points."""
    values = {name: points.covariates.value(name) for name in conditions.covariate_names(part)}
    return [name for name, own in values.items() if np.ptp(own) > 1e-9 * np.abs(own).max()]


def undecided(what: str, names: list[str]) -> InputError:
    keywords = " and ".join(f"{name}=" for name in names)
    return InputError(f"{what} depends on {' and '.join(names)}. Say which, with {keywords}.")
