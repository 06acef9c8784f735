"""A fitted force or diffusion: its parameters, and its values with their uncertainty."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from langevinfit.checks import as_numbers, choice, normal_quantile
from langevinfit.data.points import Points
from langevinfit.data.units import Units
from langevinfit.errors import InputError
from langevinfit.expressions.functions import derivative
from langevinfit.expressions.program import Program
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, read_only
from langevinfit.selection.choose import Selection
from langevinfit.selection.result import SparsityResult
from langevinfit.terms.basis import Basis
from langevinfit.terms.family import Family
from langevinfit.terms.functions.function import Function
from langevinfit.terms.psf import PSF, user_values
from langevinfit.terms.states import given_points


@dataclass(frozen=True, eq=False, repr=False)
class FittedFunction:
    """Call it at positions x, with v, t and inputs by name as far as it depends on them. If
    particles interact, the rows of x are the particles of one frame.

    It is kept in standard units too, where evaluation is accurate far from the origin.
    """

    family: Family
    units: Units
    standard: Function
    weights: Floats  # the parameters of `standard`
    weight_covariance: Floats
    null_space: Floats  # (weights, directions) that the data do not determine
    accepted: frozenset[str]  # the names of the recording's time and inputs
    n_datasets: int
    sample: Points  # representative of the data
    selection: Selection | None = None
    given_theta: Floats | None = None  # of a loaded fit, to the last bit

    @property
    def model(self) -> PSF:
        return self.family.psf

    @property
    def basis(self) -> Basis | None:
        return self.model.basis

    @cached_property
    def to_user(self) -> Floats:
        """The derivatives of `theta` by the weights. The rows of fixed parameters are zero."""
        rows = np.zeros((len(self.model.param_names), len(self.weights)))
        free = [key not in self.family.fixed for key in self.model.param_names]
        rows[free] = self.standard.to_user
        return rows

    @cached_property
    def theta(self) -> Floats:
        if self.given_theta is not None:
            return read_only(self.given_theta)
        values = np.clip(self.standard.to_user @ self.weights, *self.family.limits)
        known = dict(zip(self.family.free.param_names, values, strict=True), **self.family.fixed)
        return read_only(np.array([known[key] for key in self.model.param_names], np.float64))

    @cached_property
    def covariance(self) -> Floats:
        covariance = self.to_user @ self.weight_covariance @ self.to_user.T
        return read_only((covariance + covariance.T) / 2)

    @property
    def stderr(self) -> Floats:
        return np.sqrt(np.maximum(np.diag(self.covariance), 0.0))

    @property
    def params(self) -> dict[str, float]:
        return dict(zip(self.model.param_names, self.theta.tolist(), strict=True))

    @property
    def unidentified(self) -> tuple[str, ...]:
        """Parameters that get most of their variance from directions that the data do not show."""
        lost = np.sum((self.to_user @ self.null_space) ** 2, axis=1) > 0.5 * self.stderr**2
        return tuple(compress(self.model.param_names, lost))

    @property
    def at_bounds(self) -> tuple[str, ...]:
        names, bounds = self.model.param_names, self.family.bounds
        ends = np.reshape([bounds.get(key, (-np.inf, np.inf)) for key in names], (-1, 2)).T
        return tuple(compress(names, np.any(np.abs(self.theta - ends) < 1e-4 * self.stderr, 0)))

    @property
    def support(self) -> list[int]:
        """Where each term stands in the library that was given."""
        names = self.selection.names if self.selection else self.model.param_names
        return [names.index(key) for key in self.model.param_names]

    @property
    def search(self) -> SparsityResult | None:
        return self.selection.search if self.selection else None

    def __call__(self, x: Any, v: Any = None, **inputs: Any) -> Floats:
        """A force has the shape of x. A diffusion is a matrix at each point, and never negative."""
        values = self.standard.values(self.weights, self.points(x, v, inputs))
        if self.model.shape[1] == 2:
            matrices = symmetric.unpack(values).T
            finite = np.isfinite(values).all(axis=0)
            bad = np.flatnonzero(finite)[np.linalg.eigvalsh(matrices[finite])[:, 0] < 0]
            values[:, bad] = symmetric.pack(symmetric.clip(matrices[bad]).T)
        return self.shaped(values, x)

    def error(self, x: Any, v: Any = None, **inputs: Any) -> Floats:
        """The standard error of each component at these points."""
        points = self.points(x, v, inputs)
        errors = np.empty((self.standard.outputs, points.size))
        for block in points.blocks(len(errors) * len(self.weights)):
            slopes = self.standard.sensitivity(self.weights, points.at(block))
            errors[:, block] = self.error_from(slopes)
        return self.shaped(errors, x)

    def interval(
        self, x: Any, v: Any = None, level: float = 0.95, **inputs: Any
    ) -> tuple[Floats, Floats]:
        """The lower and upper ends of the pointwise confidence interval."""
        middle, reach = self(x, v, **inputs), normal_quantile(level) * self.error(x, v, **inputs)
        return middle - reach, middle + reach

    def kernel(self, r: Any, which: str | None = None) -> tuple[Floats, Floats]:
        """A pair kernel at these distances, and its standard error.

        If there are several, `which` is a label such as "radial" or "radial 0<-1".
        """
        labels = list(dict.fromkeys(coupling.label for coupling in self.model.kernels))
        if not labels:
            raise InputError("This force has no pair terms, and so no kernel.")
        unambiguous = which is None and len(labels) == 1
        label = labels[0] if unambiguous else choice(which, "which", tuple(labels))
        r, symbols = as_numbers(r, "r"), self.model.symbols
        values, rows = {**dict(zip(symbols, self.theta, strict=True)), "r": r.ravel()}, np.zeros(())
        for coupling, kernel in self.model.kernels.items():
            if coupling.label == label:
                program = Program([kernel, *(derivative(kernel, symbol) for symbol in symbols)])
                within = r.ravel() < coupling.geometry.cutoff
                rows = rows + np.where(within, program(values, r.size), 0.0)
        errors = self.error_from(self.to_user.T @ rows[1:])
        return rows[0].reshape(r.shape), errors.reshape(r.shape)

    def alone(self, x: Any, v: Any = None, **inputs: Any) -> Floats:
        """The force on a particle that has no neighbours."""
        self.check_inputs(inputs)
        types = {coupling.types: 0.0 for coupling in self.model.kernels if coupling.types}
        points = given_points(x, v, types | inputs, self.family.free.variables, self.units, None)
        return self.shaped(self.standard.values(self.weights, points), x)

    def least_squares(self) -> tuple[Floats, Floats]:
        """X and b such that X^T X is the free terms' inverse covariance W, and X^T b is W theta.

        Unlike W, they keep their precision when the terms are nearly collinear.
        """
        scale = np.sqrt(np.diag(self.weight_covariance))
        values, vectors = np.linalg.eigh(self.weight_covariance / np.outer(scale, scale))
        whiten = (vectors / np.sqrt(np.maximum(values, 1e-15))).T / scale
        return whiten @ np.linalg.inv(self.standard.to_user), whiten @ self.weights

    def points(self, x: Any, v: Any, inputs: Mapping[str, Any]) -> Points:
        self.check_inputs(inputs)
        variables = self.family.free.variables
        return given_points(x, v, inputs, variables, self.units, self.model.geometry)

    def check_inputs(self, inputs: Mapping[str, Any]) -> None:
        if unknown := set(inputs) - self.accepted:
            raise InputError(f"The tracks have no input {min(unknown)!r}. Leave it out.")
        if not np.isin(inputs.get("dataset", 0), range(self.n_datasets)).all():
            raise InputError(f"dataset must be a whole number from 0 to {self.n_datasets - 1}.")

    def shaped(self, outputs: Floats, x: Any) -> Floats:
        """Standard outputs in the user's units, and in a shape that follows that of x."""
        (dim, rank), shape = self.model.shape, np.shape(x)
        matrices = rank == 2 and (dim > 1 or (len(shape) > 1 and shape[-1] == 1))
        return user_values(outputs, self.units, rank).reshape(shape + (dim,) * matrices)

    def formulas(self) -> list[str]:
        """One for each component, with the numbers as they are printed, as `formula` takes them."""
        from langevinfit.results.equations import formulas

        if (texts := formulas(self)) is None:
            raise InputError("Pair terms and JAX functions have no formula. See model and theta.")
        return texts

    def __repr__(self) -> str:
        from langevinfit.results.equations import text_lines

        return "\n".join(text_lines(self))

    def error_from(self, slopes: Floats) -> Floats:
        """Of quantities with these derivatives by the weights, (..., weights, points)."""
        variance = np.sum(slopes * (self.weight_covariance @ slopes), axis=-2)
        return np.sqrt(np.maximum(variance, 0.0))
