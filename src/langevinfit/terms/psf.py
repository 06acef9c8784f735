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
    """A parametric state function F(x, v, t, inputs; theta), in the user's units."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The dimension, and the rank: 0 for a scalar, 1 for a force and 2 for a diffusion."""

    @property
    @abstractmethod
    def param_names(self) -> tuple[str, ...]:
        """."""

    @property
    @abstractmethod
    def variables(self) -> frozenset[str]:
        """The positions, velocities and inputs that it depends on, and t and dataset."""

    @abstractmethod
    def bind(self, tracks: Tracks, rank: int) -> PSF:
        """Itself as a force (rank 1) or a diffusion (2) of these tracks, if it can be one."""

    @abstractmethod
    def holding(self, values: Mapping[str, float]) -> PSF:
        """The family that is left when these parameters are fixed."""

    @abstractmethod
    def standardised(self, units: Units) -> Function:
        """."""

    @property
    def expressions(self) -> tuple[Expr, ...] | None:
        """Each output in terms of the variables and the parameters, if it is known in that way."""
        return None

    @property
    def kernels(self) -> dict[Coupling, Expr]:
        """Its pair forces, in terms of r and the parameters. They are not in `expressions`."""
        return {}

    @property
    def symbols(self) -> tuple[str, ...]:
        """What the parameters are called in those."""
        return self.param_names

    @property
    def geometry(self) -> Geometry | None:
        """None unless particles interact."""
        return Geometry.shared([coupling.geometry for coupling in self.kernels])

    @property
    def basis(self) -> Basis | None:
        """Its terms, if it is linear in its parameters."""
        return None

    @property
    def initial(self) -> dict[str, float]:
        """Starting values that came with it."""
        return {}

    @property
    def periods(self) -> Floats:
        """The distance after which it repeats along each axis; NaN if it does not."""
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
        """Some parameters from a dict, or all of them from a flat array."""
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
        """At each point: (points, d) for a force, (points, d, d) for a diffusion."""
        (dim, rank), values = self.shape, self.named(theta, "theta")
        if missing := [name for name in self.param_names if name not in values]:
            raise InputError(f"theta lacks {missing[0]!r}. Give every parameter.")
        if unknown := set(inputs).difference(self.variables.difference(state_names(dim))):
            raise InputError(f"The model does not depend on {min(unknown)!r}. Leave it out.")
        units = Units.plain(Layout(dim, inertia=True))
        function = self.holding(values).standardised(units)
        points = given_points(x, v, inputs, self.variables, units, self.geometry)
        return user_values(function.values(np.zeros(0), points), units, rank)


def user_values(outputs: Floats, units: Units, rank: int) -> Floats:
    """A model's (outputs, points) as (points,), (points, d) or (points, d, d)."""
    if rank == 2:
        return symmetric.unpack(outputs).T * units.diffusion
    return outputs.T * units.force if rank else outputs[0]
