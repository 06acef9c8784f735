"""Libraries of terms whose weighted sum is the force."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import comb
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from langevinfit.arrays import Floats
from langevinfit.errors import InputError
from langevinfit.models.polynomial import Polynomial, Powers, powers_up_to
from langevinfit.models.protocol import PSF, Model
from langevinfit.models.states import as_states, state_names
from langevinfit.models.units import Units
from langevinfit.tracks.from_arrays import axis_names

MAX_TERMS = 2000


class Term(NamedTuple):
    """A monomial in (x, v) that pushes along one axis."""

    axis: int
    powers: Powers  # 2 d of them: positions, then velocities


@dataclass(frozen=True, repr=False)
class Basis:
    """A library of vector-valued terms. Join libraries with `+`; index one to keep some terms."""

    dim: int
    terms: tuple[Term, ...]

    @property
    def velocity(self) -> bool:
        """Whether any term depends on the velocity."""
        return any(any(term.powers[self.dim :]) for term in self.terms)

    @property
    def expressions(self) -> tuple[str, ...]:
        """Each term without its axis, such as "x^2*v"."""
        names = state_names(self.dim)
        return tuple(
            "*".join(
                name if power == 1 else f"{name}^{power}"
                for name, power in zip(names, term.powers, strict=True)
                if power
            )
            or "1"
            for term in self.terms
        )

    @property
    def labels(self) -> tuple[str, ...]:
        """A distinct name for each term: "x^3" in one dimension, "Fy: x*z" in more."""
        axes, seen, labels = axis_names(self.dim), Counter[Term](), []
        for term, text in zip(self.terms, self.expressions, strict=True):
            seen[term] += 1
            prefix = f"F{axes[term.axis]}: " if self.dim > 1 else ""
            labels.append(prefix + text + (f" #{seen[term]}" if seen[term] > 1 else ""))
        return tuple(labels)

    def __call__(self, x: Any, v: Any = None) -> Floats:
        """Every term at every point, (points, d, terms)."""
        states = as_states(x, v, self.dim, self.velocity)
        values = np.zeros((len(states), self.dim, len(self)))
        for j, (axis, powers) in enumerate(self.terms):
            values[:, axis, j] = np.prod(states ** np.array(powers), axis=1)
        return values

    def to_psf(self) -> LinearPSF:
        return LinearPSF(self)

    def __len__(self) -> int:
        return len(self.terms)

    def __add__(self, other: Basis) -> Basis:
        if not isinstance(other, Basis):
            return NotImplemented
        if other.dim != self.dim:
            raise InputError(f"Cannot join bases of dimensions {self.dim} and {other.dim}.")
        return Basis(self.dim, self.terms + other.terms)

    def __getitem__(self, key: Any) -> Basis:
        """The terms at an index, a slice, a mask, or a list of indices or labels."""
        return Basis(self.dim, tuple(self.terms[j] for j in self.indices(key)))

    def __iter__(self) -> Iterator[Basis]:
        return (self[j] for j in range(len(self)))

    def indices(self, key: Any) -> list[int]:
        """The positions of the terms that `self[key]` holds."""
        if isinstance(key, str | list | tuple | set | range):
            key = [self._position(item) for item in ([key] if isinstance(key, str) else key)]
        try:
            return np.atleast_1d(np.arange(len(self))[key]).tolist()
        except IndexError as error:
            raise InputError(f"{key!r} does not index {len(self)} terms: {error}.") from error

    def __repr__(self) -> str:
        return f"Basis({', '.join(self.labels)})"

    def _position(self, item: Any) -> Any:
        if not isinstance(item, str):
            return item
        if item not in self.labels:
            raise InputError(f"No term is labelled {item!r}. The labels are {self.labels}.")
        return self.labels.index(item)


@dataclass(frozen=True)
class LinearPSF(PSF):
    """The weighted sum of a basis, with one parameter for each term."""

    basis: Basis

    @property
    def param_names(self) -> tuple[str, ...]:
        return self.basis.labels

    def __call__(self, x: Floats, v: Floats | None = None, *, theta: Floats) -> Floats:
        return self.basis(x, v) @ theta

    def standardised(self, units: Units) -> Model:
        basis = self.basis
        if basis.dim != units.dim:
            raise InputError(
                f"The basis has dimension {basis.dim} and the tracks have {units.dim}. "
                f"Build it with dim={units.dim}, or choose other coordinates."
            )
        if basis.velocity and not units.underdamped:
            raise InputError(
                "The basis depends on the velocity, which overdamped dynamics do not have. "
                "Use UnderdampedLangevinInference, or velocity=False."
            )
        size = units.order * units.dim
        return Polynomial([(axis, powers[:size]) for axis, powers in basis.terms], units)


def monomials(order: int, dim: int = 1, velocity: bool = False) -> Basis:
    """Every monomial of degree up to `order` in x, or in (x, v), along each of `dim` axes.

    Terms are listed axis by axis, lowest degree first.
    """
    for name, value, least in (("order", order, 0), ("dim", dim, 1)):
        if not isinstance(value, Integral) or value < least:
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    variables = 2 * dim if velocity else dim
    if max(order, dim) > MAX_TERMS or dim * comb(order + variables, order) > MAX_TERMS:
        raise InputError(
            f"Order {order} in {dim} dimensions makes more than {MAX_TERMS} terms. "
            "Lower the order, or choose fewer coordinates."
        )
    padding = (0,) * (2 * dim - variables)
    library = powers_up_to(order, variables)
    return Basis(dim, tuple(Term(a, powers + padding) for a in range(dim) for powers in library))
