"""A family of forces or diffusions, as the user sees it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from langevinfit.checks import as_numbers
from langevinfit.data.domain import Domain
from langevinfit.data.layout import Layout, state_names
from langevinfit.data.neighbours import Geometry
from langevinfit.data.units import Units
from langevinfit.errors import InputError
from langevinfit.expressions.tree import Expr
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.terms.functions.coupling import TURNING, Coupling
from langevinfit.terms.functions.function import Function
from langevinfit.terms.states import given_points
from langevinfit.terms.variables import periods

if TYPE_CHECKING:
    from langevinfit.data.tracks.tracks import Tracks
    from langevinfit.terms.basis import Basis


class PSF(ABC):
    """A parametric state function F(x, v, t, inputs; theta): a model of a force or a diffusion.

    Get one from `formula`, `potential`, `from_jax` or `Basis.to_psf`. Add it to another, or to a
    basis, with `+`. Call it to evaluate it at given parameters, in the user's units.

    param_names: the names of its parameters, in the order of theta.
    shape: the number of coordinates, and the rank.
    variables: the names of all else that it depends on.
    basis: its terms if it is linear in its parameters, and else None.

    >>> model = lf.formula("-k*x") + lf.formula("a*sin(x)")
    >>> isinstance(model, lf.PSF), model.param_names
    (True, ('k', 'a'))
    """

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The dimension, and the rank: 0 for a scalar, 1 for a force and 2 for a diffusion."""

    @property
    @abstractmethod
    def param_names(self) -> tuple[str, ...]:
        """The names of the parameters, in the order of theta."""

    @property
    @abstractmethod
    def variables(self) -> frozenset[str]:
        """The names of the positions, velocities and inputs that it uses, t and dataset too."""

    @abstractmethod
    def bind(self, tracks: Tracks, rank: int) -> PSF:
        """Adapt the model to these tracks, as their force (rank 1) or their diffusion (rank 2).

        Returns a model that knows their dimension, inputs and datasets, as far as it needs them.
        """

    @abstractmethod
    def holding(self, values: Mapping[str, float]) -> PSF:
        """The model that is left when these parameters are fixed at these values, by name."""

    @abstractmethod
    def standardised(self, units: Units) -> Function:
        """The model as a `Function` in these standard units, which the estimators evaluate."""

    @property
    def expressions(self) -> tuple[Expr, ...] | None:
        """An expression for each output in the variables and `symbols`; None for a JAX function."""
        return None

    @property
    def hidden(self) -> tuple[str, ...]:
        """The names of the coordinates that are not measured. Their outputs follow the axes'."""
        return ()

    @property
    def kernels(self) -> dict[Coupling, Expr]:
        """The pair kernels in r and `symbols`, by coupling. They are not in `expressions`."""
        return {}

    @property
    def symbols(self) -> tuple[str, ...]:
        """The name of each parameter inside `expressions` and `kernels`."""
        return self.param_names

    @property
    def geometry(self) -> Geometry | None:
        """The box and the cutoff within which particles interact, or None if they do not."""
        return Geometry.shared([coupling.geometry for coupling in self.kernels])

    @property
    def basis(self) -> Basis | None:
        """The model's terms as a `Basis`, or None if it is not linear in its parameters."""
        return None

    @property
    def initial(self) -> dict[str, float]:
        """Starting values by name that came with the model, as those of a JAX function do."""
        return {}

    @property
    def periods(self) -> Floats:
        """The length after which the model repeats along each axis, (d,); NaN if it does not."""
        return periods(self.expressions or (), self.shape[0])

    @property
    def domain(self) -> Domain:
        """The space in which its tracks are followed: periodic in its terms, a box or a heading."""
        found, names, walls = self.periods.copy(), state_names(self.shape[0]), []
        for coupling in self.kernels:
            if coupling.kind == TURNING:
                found[coupling.space] = 2 * np.pi
        for axis, side in enumerate(self.geometry.box if self.geometry else ()):
            found[axis], turns = side or found[axis], side / self.periods[axis]
            depends = any(names[axis] in expr.names for expr in self.expressions or ())
            walls += [axis] * bool(side and depends and not np.isclose(turns, np.round(turns)))
        return Domain(found, self.geometry, tuple(walls))

    def named(self, values: Any, what: str) -> dict[str, Any]:
        """Parameter values by name, from a dict of some of them or a flat array of all.

        `what` is the argument's name, for the error if they do not match the parameters.
        """
        names = self.param_names
        shown = ", ".join(names[:30]) + ", ..." * (len(names) > 30)
        if not isinstance(values, Mapping):
            if (values := np.atleast_1d(as_numbers(values, what))).shape != (len(names),):
                raise InputError(f"{what} must hold {len(names)} numbers, one for each of {shown}.")
            return dict(zip(names, values.tolist(), strict=True))
        if unknown := sorted(set(values).difference(names), key=str):
            raise InputError(f"{what} names {unknown[0]!r}, but the parameters are {shown}.")
        return dict(values)

    def __add__(self, other: PSF | Basis) -> PSF:
        from langevinfit.terms.joined import Joined

        known = isinstance(other, PSF) or hasattr(other, "to_psf")
        return Joined.of(self, other) if known else NotImplemented

    def __radd__(self, other: Basis) -> PSF:
        return other.to_psf() + self if hasattr(other, "to_psf") else NotImplemented

    def __call__(self, x: Any, v: Any = None, *, theta: Any, **inputs: Any) -> Floats:
        """Evaluate the model at these points, with these parameters.

        x: positions, (points, d). In one dimension the last axis may be left out. If particles
            interact, they are (particles, d) or (frames, particles, d).
        v: velocities, like x, if the model depends on them.
        theta: every parameter, as an array (parameters,) or a dict by name.
        inputs: t, dataset and the inputs that it depends on: one number, or one for each point.

        Returns (points, d) for a force, (points, d, d) for a diffusion and (points,) for a scalar,
        in the units that follow from those of the arguments.

        >>> lf.formula("-k*x")([1.0, 2.0], theta={"k": 3.0}).tolist()
        [[-3.0], [-6.0]]
        """
        (dim, rank), values = self.shape, self.named(theta, "theta")
        if missing := [name for name in self.param_names if name not in values]:
            raise InputError(f"theta lacks {missing[0]!r}. Give every parameter.")
        if unknown := set(inputs).difference(self.variables.difference(state_names(dim))):
            raise InputError(f"The model does not depend on {min(unknown)!r}. Leave it out.")
        units = Units.plain(Layout(dim, True, self.hidden))
        function = self.holding(values).standardised(units)
        points = given_points(x, v, inputs, self.variables, units, self.geometry)
        return user_values(function.values(np.zeros(0), points), units, rank)


def user_values(outputs: Floats, units: Units, rank: int) -> Floats:
    """Convert standard (outputs, points) to the user's (points,), (points, d) or (points, d, d)."""
    if rank == 2:
        return symmetric.unpack(outputs).T * units.diffusion
    return outputs.T * units.force if rank else outputs[0]
