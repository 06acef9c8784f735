"""A fitted force or diffusion: its parameters, and its values with their uncertainty."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from langevinfit.checks import as_numbers, choice, normal_quantile
from langevinfit.data.layout import state_names
from langevinfit.data.points import Points
from langevinfit.data.units import Units
from langevinfit.errors import InputError
from langevinfit.expressions.functions import derivative
from langevinfit.expressions.program import Program
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, read_only
from langevinfit.results.rivals import Rivals
from langevinfit.selection.choose import Selection
from langevinfit.selection.result import SparsityResult
from langevinfit.terms.basis import Basis
from langevinfit.terms.family import Family
from langevinfit.terms.functions.function import Function
from langevinfit.terms.psf import PSF, user_values
from langevinfit.terms.states import given_points


@dataclass(frozen=True, eq=False, repr=False)
class FittedFunction:
    """A fitted force or diffusion, such as `fit.force`: its parameters, values and errors.

    Call it to evaluate it. In the units of the tracks, a force is in length / time and a diffusion
    in length^2 / time. With inertia they are in length / time^2 and length^2 / time^3.

    model: the `PSF` that was fitted.
    theta, stderr: its parameters and their standard errors, (parameters,). After a selection these
        take the terms as given, while `error` and `interval` allow for other choices.
    covariance: of theta, (parameters, parameters).
    params: theta as a dict by name.
    unidentified, at_bounds: the names of parameters whose errors need care.
    selection: how the terms were chosen, or None. See also `support` and `search`.

    The fields family, units, standard, weights, weight_covariance, null_space, accepted,
    n_datasets, sample and given_theta are for the package's own use. They hold the function in
    standard units, where it is accurate far from the origin.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
    >>> fit = engine.infer_force(lf.monomials(3))
    >>> low, high = fit.force.interval([-1.0, 0.0, 1.0])
    >>> fit.force.theta.shape, fit.diffusion([0.0, 1.0]).shape
    ((4,), (2,))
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
        """The `PSF` that was fitted. After a selection it has only the chosen terms."""
        return self.family.psf

    @property
    def basis(self) -> Basis | None:
        """The model's terms as a `Basis`, or None if it is not linear in its parameters."""
        return self.model.basis

    @cached_property
    def to_user(self) -> Floats:
        """The derivatives of `theta` by the weights, (parameters, weights); zero for fixed ones."""
        rows = np.zeros((len(self.model.param_names), len(self.weights)))
        free = [key not in self.family.fixed for key in self.model.param_names]
        rows[free] = self.standard.to_user
        return rows

    @cached_property
    def theta(self) -> Floats:
        """The parameters in the units of the tracks, (parameters,), fixed ones included."""
        if self.given_theta is not None:
            return read_only(self.given_theta)
        values = np.clip(self.standard.to_user @ self.weights, *self.family.limits)
        known = dict(zip(self.family.free.param_names, values, strict=True), **self.family.fixed)
        return read_only(np.array([known[key] for key in self.model.param_names], np.float64))

    @cached_property
    def covariance(self) -> Floats:
        """The covariance of `theta` in its units, (parameters, parameters); zero for fixed ones."""
        covariance = self.to_user @ self.weight_covariance @ self.to_user.T
        return read_only((covariance + covariance.T) / 2)

    @property
    def stderr(self) -> Floats:
        """The standard error of `theta` in its units, (parameters,); zero for fixed parameters."""
        return np.sqrt(np.maximum(np.diag(self.covariance), 0.0))

    @property
    def params(self) -> dict[str, float]:
        """The parameters by name, in the order and the units of `theta`."""
        return dict(zip(self.model.param_names, self.theta.tolist(), strict=True))

    @property
    def unidentified(self) -> tuple[str, ...]:
        """The names of the parameters whose variance comes mostly from the data's null space.

        The data cannot tell these apart, so their values mean nothing one by one.
        """
        lost = np.sum((self.to_user @ self.null_space) ** 2, axis=1) > 0.5 * self.stderr**2
        return tuple(compress(self.model.param_names, lost))

    @property
    def at_bounds(self) -> tuple[str, ...]:
        """The names of the parameters that ended on a bound, where their errors mean little."""
        names, bounds = self.model.param_names, self.family.bounds
        ends = np.reshape([bounds.get(key, (-np.inf, np.inf)) for key in names], (-1, 2)).T
        return tuple(compress(names, np.any(np.abs(self.theta - ends) < 1e-4 * self.stderr, 0)))

    @property
    def support(self) -> list[int]:
        """The index of each term in the library that was given; after a selection, those kept."""
        names = self.selection.names if self.selection else self.model.param_names
        return [names.index(key) for key in self.model.param_names]

    @property
    def search(self) -> SparsityResult | None:
        """The `SparsityResult` of the search that chose the terms, or None without a selection."""
        return self.selection.search if self.selection else None

    @cached_property
    def rivals(self) -> Rivals | None:
        """For the package's own use: the error that a selection adds, or None without one."""
        return Rivals.of(self.selection, self.units)

    def __call__(self, x: Any, v: Any = None, **inputs: Any) -> Floats:
        """Evaluate the fitted force or diffusion at these points.

        x: positions, (..., d). In one dimension the last axis may be left out.
            If particles interact, they are (particles, d) or (frames, particles, d).
        v: velocities, like x, if the model depends on them.
        inputs: t, dataset and the inputs that it depends on: one number, or one for each point.

        Returns values in the units of the tracks. A force has the shape of x. A diffusion is a
        matrix (..., d, d) at each point, with any negative eigenvalue raised to zero; in one
        dimension it has the shape of x if the last axis was left out.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force(lf.monomials(3))
        >>> fit.force([-1.0, 0.0, 1.0]).shape, fit.diffusion([[0.0], [1.0]]).shape
        ((3,), (2, 1, 1))
        """
        values = self.standard.values(self.weights, self.points(x, v, inputs))
        if self.model.shape[1] == 2:
            matrices = symmetric.unpack(values).T
            finite = np.isfinite(values).all(axis=0)
            bad = np.flatnonzero(finite)[np.linalg.eigvalsh(matrices[finite])[:, 0] < 0]
            values[:, bad] = symmetric.pack(symmetric.clip(matrices[bad]).T)
        return self.shaped(values, x)

    def error(self, x: Any, v: Any = None, **inputs: Any) -> Floats:
        """The standard error of each component of the fitted function at these points.

        After a selection it includes the uncertainty of the terms. If only dropped terms depend on
        v or an input, it may be left out: v is then zero, and the input is at its median.

        x: positions, (..., d). In one dimension the last axis may be left out.
        v: velocities, like x, if the model depends on them.
        inputs: t, dataset and the inputs that it depends on: one number, or one for each point.

        Returns an array with the shape and the units of the function's values.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force(lf.monomials(3))
        >>> fit.force.error([-1.0, 0.0, 1.0]).shape
        (3,)
        """
        return self.shaped(self.error_at(self.points(x, v, inputs)), x)

    def interval(
        self, x: Any, v: Any = None, level: float = 0.95, **inputs: Any
    ) -> tuple[Floats, Floats]:
        """The pointwise confidence interval of the fitted function at these points.

        It is a multiple of `error`, so after a selection it includes the uncertainty of the terms.

        x: positions, (..., d). In one dimension the last axis may be left out.
        v: velocities, like x, if the model depends on them.
        level: the confidence of the interval, between 0 and 1.
        inputs: t, dataset and the inputs that it depends on: one number, or one for each point.

        Returns the lower and the upper ends, each with the shape and the units of the values.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force(lf.monomials(3))
        >>> low, high = fit.force.interval([-1.0, 0.0, 1.0], level=0.68)
        >>> bool(np.all(low < high))
        True
        """
        middle, reach = self(x, v, **inputs), normal_quantile(level) * self.error(x, v, **inputs)
        return middle - reach, middle + reach

    def kernel(self, r: Any, which: str | None = None) -> tuple[Floats, Floats]:
        """The fitted pair kernel k(r) at these distances, with its standard error.

        r: distances, of any shape, in the tracks' unit of length.
        which: if there are several kernels, a label such as "radial" or "radial 0<-1".

        Returns the kernel and its error, each with the shape of r and zero past the cutoff. They
        are in the units of the force, or for an aligning kernel in 1 / time.

        >>> contact = lf.radial_pairs(["1 - r"], dim=1, cutoff=1.0, box=6.0)
        >>> tracks = lf.simulate(contact, [5.0], dt=0.01, n_frames=50, n_tracks=8, seed=0)
        >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(contact)
        >>> kernel, error = fit.force.kernel([0.5, 2.0])
        >>> float(kernel[1])
        0.0
        """
        labels = list(dict.fromkeys(coupling.label for coupling in self.model.kernels))
        if not labels:
            raise InputError("This force has no pair terms, and so no kernel.")
        unambiguous = which is None and len(labels) == 1
        label = labels[0] if unambiguous else choice(which, "which", tuple(labels))
        r = as_numbers(r, "r")
        rows = _kernel_rows(self.model, self.theta, label, r.ravel())
        errors = self.error_from(self.to_user.T @ rows[1:])
        if rivals := self.rivals:
            slopes = _kernel_rows(rivals.model, np.zeros(len(rivals.root)), label, r.ravel())[1:]
            errors = np.hypot(errors, np.linalg.norm(rivals.root.T @ slopes, axis=0))
        return rows[0].reshape(r.shape), errors.reshape(r.shape)

    def alone(self, x: Any, v: Any = None, **inputs: Any) -> Floats:
        """The fitted force on a particle that has no neighbours, so without the pair terms.

        x: positions, (..., d). In one dimension the last axis may be left out.
        v: velocities, like x, if the model depends on them.
        inputs: t, dataset and the inputs that it depends on: one number, or one for each point.

        Returns an array with the shape of x, in the units of the force.

        >>> model = lf.formula("-k*x") + lf.radial_pairs(["1 - r"], dim=1, cutoff=1.0)
        >>> x0 = np.linspace(-2, 2, 8)[:, None]
        >>> tracks = lf.simulate(model, [1, 5], dt=0.01, n_frames=50, n_tracks=8, x0=x0, seed=0)
        >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(model)
        >>> bool(np.isclose(fit.force.alone(1.0), -fit.params["k"]))
        True
        """
        self.check_inputs(inputs)
        types = {coupling.types: 0.0 for coupling in self.model.kernels if coupling.types}
        points = given_points(x, v, types | inputs, self.family.free.variables, self.units, None)
        return self.shaped(self.standard.values(self.weights, points), x)

    def least_squares(self) -> tuple[Floats, Floats]:
        """The estimate of the free parameters as a least-squares problem, for selecting terms.

        Returns X, (free, free) in the inverse units of theta, and b, (free,) without units. With W
        the inverse covariance, X^T X is W and X^T b is W theta. Unlike W, they keep their precision
        when the terms are nearly collinear.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force(lf.monomials(3))
        >>> X, b = fit.force.least_squares()
        >>> np.allclose(np.linalg.solve(X, b), fit.theta)
        True
        """
        scale = np.sqrt(np.diag(self.weight_covariance))
        values, vectors = np.linalg.eigh(self.weight_covariance / np.outer(scale, scale))
        whiten = (vectors / np.sqrt(np.maximum(values, 1e-15))).T / scale
        return whiten @ np.linalg.inv(self.standard.to_user), whiten @ self.weights

    def points(self, x: Any, v: Any, inputs: Mapping[str, Any]) -> Points:
        """Check a user's positions, velocities and inputs, and convert them to standard units."""
        self.check_inputs(inputs)
        variables, geometry = self.family.free.variables, self.model.geometry
        if self.rivals:
            dropped = self.rivals.model.variables.difference(
                variables, state_names(self.units.dim), self.model.hidden
            )
            values = {name: self.sample.covariates.value(name) for name in dropped - {*inputs}}
            medians = {name: np.quantile(own, 0.5, method="lower") for name, own in values.items()}
            variables, inputs = variables | dropped, {**inputs, **medians}
            geometry = geometry and (self.rivals.model.geometry or geometry)
        return given_points(x, v, inputs, variables, self.units, geometry)

    def check_inputs(self, inputs: Mapping[str, Any]) -> None:
        """Raise `InputError` for an input or a dataset that the recording does not have."""
        if unknown := set(inputs) - self.accepted - {*self.units.layout.hidden}:
            raise InputError(f"The tracks have no input {min(unknown)!r}. Leave it out.")
        if not np.isin(inputs.get("dataset", 0), range(self.n_datasets)).all():
            raise InputError(f"dataset must be a whole number from 0 to {self.n_datasets - 1}.")

    def shaped(self, outputs: Floats, x: Any) -> Floats:
        """Convert standard (outputs, points) to the user's units, in a shape that follows x."""
        (dim, rank), shape = self.model.shape, np.shape(x)
        matrices = rank == 2 and (dim > 1 or (len(shape) > 1 and shape[-1] == 1))
        measured = user_values(outputs, self.units, rank)[(slice(None), *[slice(dim)] * rank)]
        return measured.reshape(shape + (dim,) * matrices)

    def formulas(self) -> list[str]:
        """The fitted function as text that `formula` reads, with the digits that are printed.

        Returns one formula for each axis of a force, or for each entry of a diffusion's upper
        triangle by rows. Pair terms and JAX functions have none, and raise `InputError`.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> engine.infer_force("a*x - x^3", fixed={"a": 2.0}).force.formulas()
        ['2*x - x^3']
        """
        from langevinfit.results.equations import formulas

        if (texts := formulas(self)) is None:
            raise InputError("Pair terms and JAX functions have no formula. See model and theta.")
        return texts

    def __repr__(self) -> str:
        from langevinfit.results.equations import text_lines

        return "\n".join(text_lines(self))

    def error_at(self, points: Points) -> Floats:
        """The standard error in standard units, (outputs, points), with that of any selection."""
        errors = np.empty((self.standard.outputs, points.size))
        terms = len(self.rivals.root if self.rivals else self.weights)
        for block in points.blocks(len(errors) * terms):
            here = points.at(block)
            own = self.error_from(self.standard.sensitivity(self.weights, here))
            errors[:, block] = np.hypot(own, np.linalg.norm(self.rival_errors(here), axis=1))
        return errors

    def rival_errors(self, points: Points) -> Floats:
        """The independent errors that a selection adds, (outputs, directions, points).

        They are in standard units. Without a selection there are no directions.
        """
        if self.rivals is None:
            return np.zeros((self.standard.outputs, 0, points.size))
        return self.rivals.at(points)

    def error_from(self, slopes: Floats) -> Floats:
        """Propagate the weights' covariance through these derivatives, (..., weights, points).

        Returns standard errors, (..., points).
        """
        variance = np.sum(slopes * (self.weight_covariance @ slopes), axis=-2)
        return np.sqrt(np.maximum(variance, 0.0))


def _kernel_rows(model: PSF, theta: Floats, label: str, r: Floats) -> Floats:
    """One pair kernel at these distances, then its derivative by each parameter."""
    values = {**dict(zip(model.symbols, theta, strict=True)), "r": r}
    rows = np.zeros((1 + len(theta), r.size))
    for coupling, kernel in model.kernels.items():
        if coupling.label == label:
            program = Program([kernel, *(derivative(kernel, symbol) for symbol in model.symbols)])
            rows += np.where(r < coupling.geometry.cutoff, program(values, r.size), 0.0)
    return rows
