"""Libraries of terms whose weighted sum is the force or the diffusion."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from langevinfit.checks import whole_number
from langevinfit.data.layout import Layout, state_names
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.data.units import Units
from langevinfit.errors import InputError
from langevinfit.expressions.functions import derivative
from langevinfit.expressions.printing import as_text
from langevinfit.expressions.program import Program
from langevinfit.expressions.tree import ONE, ZERO, Expr, name, names_in, node, number, total
from langevinfit.numerics.arrays import Floats
from langevinfit.terms.functions.combine import Sum
from langevinfit.terms.functions.coupling import Coupling, Pair
from langevinfit.terms.functions.expansion import expander
from langevinfit.terms.functions.function import Function
from langevinfit.terms.functions.pairs import PairFunction
from langevinfit.terms.functions.polynomial import Polynomial
from langevinfit.terms.functions.symbolic import Symbolic
from langevinfit.terms.psf import PSF
from langevinfit.terms.states import RANKS, component_names, given_points

MAX_TERMS = 2000


class Term(NamedTuple):
    """One term of a basis: an expression for each output, or a pair force."""

    parts: tuple[Expr, ...]  # one for each axis, or each entry of a matrix's upper triangle
    label: str = ""  # made from the parts unless given
    group: Hashable = None  # terms that share one are selected together
    potential: Expr | None = None  # from which it was derived
    pair: Pair | None = None  # a force between particles, in place of the parts

    def times(self, scalar: Term) -> Term:
        if self.pair or scalar.pair:
            if scalar.pair or scalar.parts[0].names:
                raise InputError("Pair terms can be added to other terms, but not multiplied.")
            assert self.pair is not None
            kernel = self.pair.kernel * scalar.parts[0]
            return Term(self.parts, pair=self.pair._replace(kernel=kernel))
        grouped = (self.group, scalar.group) != (None, None)
        group = (self.group or self.parts, scalar.group or scalar.parts) if grouped else None
        return Term(tuple(part * scalar.parts[0] for part in self.parts), group=group)


@dataclass(frozen=True, repr=False)
class Basis:
    """A library of terms whose weighted sum is a force or a diffusion, with one weight for each.

    Get one from `monomials`, `fourier`, `bsplines`, `radial_functions`, `formula_basis` or the pair
    terms. `a + b` joins two, and `a * b` takes all products. Index one by position, slice, mask or
    label to keep some terms, and call it to evaluate them.

    dim: the number of coordinates.
    rank: 0 for scalar terms, 1 for vectors (a force) and 2 for matrices (a diffusion). In one
        dimension these are the same, and any basis serves as each.
    labels: the name of each term, which is also that of its parameter.
    terms: the terms themselves, at most 2,000.
    known: further terms that are added with a weight of 1, which is not fitted.
    sums_to_one: whether the terms add up to 1 everywhere, as B-splines do.
    hidden: the coordinates that are not measured, if it comes from a formula that has some.

    >>> odd = lf.monomials(3)[["x", "x^3"]]
    >>> (odd + lf.formula_basis(["sin(x)"])).labels
    ('x', 'x^3', 'sin(x)')
    """

    dim: int
    rank: int
    terms: tuple[Term, ...]
    known: tuple[Term, ...] = ()  # added with a weight of 1, which is not fitted
    sums_to_one: bool = False
    hidden: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_size(len(self.terms))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """A distinct name for each term: "x^3" in one dimension, "Fy: x*z" in more."""
        seen, labels = Counter[str](), []
        for term in self.terms:
            seen[label := term.label or self._label(term)] += 1
            labels.append(label + (f" #{seen[label]}" if seen[label] > 1 else ""))
        return tuple(labels)

    @cached_property
    def variables(self) -> frozenset[str]:
        """The names of the positions, velocities and inputs in the terms, t and dataset too."""
        parts = (part for term in (*self.terms, *self.known) for part in term.parts)
        couplings = (term.pair.coupling for term in (*self.terms, *self.known) if term.pair)
        return names_in(parts).union(*(coupling.variables(self.dim) for coupling in couplings))

    @property
    def groups(self) -> list[list[int]]:
        """Indices of terms that are selected together, like a harmonic's sine and cosine."""
        members = defaultdict(list)
        for j, term in enumerate(self.terms):
            members[term.group].append(j)
        return [group for key, group in members.items() if key is not None and len(group) > 1]

    def __call__(self, x: Any, v: Any = None, **inputs: Any) -> Floats:
        """Evaluate every term at every point.

        x: positions, (points, d). In one dimension the last axis may be left out. For pair terms
            the rows are the particles of one frame.
        v: velocities, like x, if the terms depend on them.
        inputs: t, dataset and the inputs that they depend on: one number, or one for each point.

        Returns (points, terms) for scalars, (points, d, terms) for vectors and
        (points, d, d, terms) for matrices, in the units that follow from those of x.

        >>> lf.monomials(2)([3.0]).tolist()
        [[[1.0, 3.0, 9.0]]]
        """
        units, geometry = Units.plain(Layout(self.dim, inertia=True)), self.to_psf().geometry
        states, covariates = points = given_points(x, v, inputs, self.variables, units, geometry)
        values = dict(zip(state_names(self.dim), states, strict=True))
        values |= {key: covariates.value(key) for key in self.variables.difference(values)}
        out = Program([part for term in self.terms for part in term.parts])(values, points.size)
        out = out.reshape(len(self), len(units.outputs(self.rank)), points.size).T
        for j, term in enumerate(self.terms):
            if term.pair:
                out[..., j] = term.pair.direct(points, self.dim).T
        if self.rank < 2:
            return out if self.rank else out[:, 0]
        (a, b), place = np.triu_indices(self.dim), np.zeros((self.dim, self.dim), int)
        place[a, b] = place[b, a] = range(len(a))
        return out[:, place]

    def to_psf(self) -> LinearPSF:
        """The weighted sum of the terms as a `PSF`, whose parameters are named by the labels.

        >>> lf.monomials(1).to_psf()([2.0], theta=[1.0, -3.0]).tolist()
        [[-5.0]]
        """
        return LinearPSF(self)

    def gradient(self) -> Basis:
        """Turn each scalar term U into the force -grad U, so that the fit has a potential.

        Returns a vector `Basis`, whose weights are those of U. A constant has no force and is
        dropped, as is the first of a set of B-splines, since they add up to a constant.

        >>> lf.monomials(2, rank="scalar").gradient().labels
        ('U: x', 'U: x^2')
        """
        if (self.rank and self.dim > 1) or self.known:
            raise InputError("Only a scalar basis has a gradient. Build it with rank='scalar'.")
        axes, forces = state_names(self.dim)[: self.dim], []
        for term, label in [*zip(self.terms, self.labels, strict=True)][self.sums_to_one :]:
            parts = tuple(-derivative(term.parts[0], axis) for axis in axes)
            if any(part is not ZERO for part in parts):
                forces.append(Term(parts, f"U: {label}", term.group, term.parts[0]))
        return Basis(self.dim, 1, tuple(forces))

    def per_dataset(self, datasets: Tracks | int) -> Basis:
        """Give every term a weight of its own in each dataset.

        datasets: the `Tracks` that are to be fitted, or their number of datasets.

        Returns a `Basis` with a copy of each term for each dataset. Evaluate it with `dataset=`.

        >>> lf.monomials(1).per_dataset(2).labels
        ('1[0]', '1[1]', 'x[0]', 'x[1]')
        """
        count = datasets.n_datasets if isinstance(datasets, Tracks) else datasets
        check_size(whole_number(count, "datasets") * len(self))
        copies = (
            term.times(Term((in_dataset(k),)))._replace(
                label=f"{label}[{k}]", potential=term.potential and term.potential * in_dataset(k)
            )
            for term, label in zip(self.terms, self.labels, strict=True)
            for k in range(count)
        )
        return Basis(self.dim, self.rank, tuple(copies), self.known)

    def __len__(self) -> int:
        return len(self.terms)

    def __add__(self, other: Basis) -> Basis:
        """The terms of both bases, which must have the same dimension and rank."""
        if not isinstance(other, Basis):
            return NotImplemented
        self._check_partner(other, "join", self.rank == other.rank)
        rank = max(self.rank, other.rank)
        return Basis(self.dim, rank, self.terms + other.terms, self.known + other.known)

    def __mul__(self, other: Basis) -> Basis:
        """Every product of a term of each. One of the two must be scalar."""
        if not isinstance(other, Basis):
            return NotImplemented
        self._check_partner(other, "multiply", not (self.rank and other.rank))
        if self.known or other.known:
            raise InputError("A basis with a part that is not fitted cannot be multiplied.")
        check_size(len(self) * len(other))
        pairs = ((a, b) for a in self.terms for b in other.terms)
        terms = (b.times(a) if len(b.parts) > 1 else a.times(b) for a, b in pairs)
        whole = self.sums_to_one and other.sums_to_one
        return Basis(self.dim, max(self.rank, other.rank), tuple(dict.fromkeys(terms)), (), whole)

    def __getitem__(self, key: Any) -> Basis:
        """The terms at an index, a slice, a mask, or a list of indices or labels."""
        terms = tuple(self.terms[j] for j in self.indices(key))
        return Basis(self.dim, self.rank, terms, self.known, hidden=self.hidden)

    def __iter__(self) -> Iterator[Basis]:
        return (self[j] for j in range(len(self)))

    def indices(self, key: Any) -> list[int]:
        """Find the positions of some terms in this basis.

        key: an index, a label, a slice, a mask, or a list of indices or labels.

        Returns the index of each term that `self[key]` holds.

        >>> lf.monomials(3).indices(["x", "x^3"])
        [1, 3]
        """
        if isinstance(key, str | list | tuple | set | range):
            items, labels = [key] if isinstance(key, str) else key, self.labels
            if absent := [item for item in items if isinstance(item, str) and item not in labels]:
                raise InputError(f"No term is labelled {absent[0]!r}. The labels are {labels}.")
            key = [labels.index(item) if isinstance(item, str) else item for item in items]
        try:
            return np.atleast_1d(np.arange(len(self))[key]).tolist()
        except IndexError as error:
            raise InputError(f"{key!r} does not index {len(self)} terms: {error}.") from error

    def __repr__(self) -> str:
        return f"Basis({', '.join(self.labels)})"

    def _label(self, term: Term) -> str:
        if term.pair:
            return f"{term.pair.coupling.label}: {as_text(term.pair.kernel)}"
        if len(term.parts) == 1:
            return as_text(term.parts[0])
        if self.rank == 2 and term.parts == isotropic(term.parts[0], self.dim):
            return f"D: {as_text(term.parts[0])}"
        named = zip(component_names(self.dim, self.rank, self.hidden), term.parts, strict=True)
        return ", ".join(f"{key}: {as_text(part)}" for key, part in named if part is not ZERO)

    def _check_partner(self, other: Basis, verb: str, ranks_agree: bool) -> None:
        if other.dim != self.dim:
            raise InputError(f"Cannot {verb} bases of dimensions {self.dim} and {other.dim}.")
        if not ranks_agree and self.dim > 1:
            raise InputError(
                f"Cannot {verb} a {RANKS[self.rank]} basis and a {RANKS[other.rank]} basis. "
                "Build one of them with another rank=."
            )


@dataclass(frozen=True, repr=False)
class LinearPSF(PSF):
    """The weighted sum of a basis, with one parameter for each term."""

    library: Basis

    @property
    def basis(self) -> Basis:
        return self.library

    @property
    def shape(self) -> tuple[int, int]:
        return self.library.dim, self.library.rank

    @property
    def hidden(self) -> tuple[str, ...]:
        return self.library.hidden

    @property
    def param_names(self) -> tuple[str, ...]:
        return self.library.labels

    @property
    def variables(self) -> frozenset[str]:
        return self.library.variables

    @property
    def symbols(self) -> tuple[str, ...]:
        return tuple(f"#{label}" for label in self.param_names)

    @property
    def expressions(self) -> tuple[Expr, ...]:
        weighted, outputs = self._weighted(), range(len(component_names(*self.shape, self.hidden)))
        return tuple(total(weight * term.parts[i] for weight, term in weighted) for i in outputs)

    @property
    def kernels(self) -> dict[Coupling, Expr]:
        terms = defaultdict(list)
        for weight, term in self._weighted():
            if term.pair:
                terms[term.pair.coupling].append(weight * term.pair.kernel)
        return {coupling: total(parts) for coupling, parts in terms.items()}

    def _weighted(self) -> list[tuple[Expr, Term]]:
        known = [(ONE, term) for term in self.library.known]
        return [*zip(map(name, self.symbols), self.library.terms, strict=True), *known]

    def bind(self, tracks: Tracks, rank: int) -> LinearPSF:
        basis = self.library
        if basis.rank == 0 and rank == 2:
            basis *= Basis(basis.dim, 2, (Term(isotropic(ONE, basis.dim)),))
        return LinearPSF(replace(basis, rank=rank) if basis.dim == 1 else basis)

    def holding(self, values: Mapping[str, float]) -> LinearPSF:
        free, known = [], list(self.library.known)
        for term, label in zip(self.library.terms, self.param_names, strict=True):
            if label in values:
                known.append(term.times(Term((number(values[label]),))))
            else:
                free.append(term._replace(label=label))
        return (
            LinearPSF(Basis(*self.shape, tuple(free), tuple(known), hidden=self.hidden))
            if values
            else self
        )

    def standardised(self, units: Units) -> Function:
        """Polynomial terms get a `Function` of their own, which is faster and exact far out."""
        basis, unit, expand = self.library, units.outputs(self.library.rank), expander(units)
        polynomial = {}
        for j, term in enumerate(basis.terms):
            parts = {i: expand(part) for i, part in enumerate(term.parts) if part is not ZERO}
            scaled = {i: {k: c / unit[i] for k, c in e.items()} for i, e in parts.items() if e}
            if len(scaled) == len(parts) and any(any(e.values()) for e in scaled.values()):
                polynomial[j] = scaled
        pieces: list[Function] = [Polynomial([*polynomial.values()], units.centre, len(unit))]
        places, symbols = [[*polynomial]], self.symbols
        for coupling, kernel in self.kernels.items():
            names = [symbol for symbol in symbols if symbol in kernel.names]
            places.append([symbols.index(symbol) for symbol in names])
            pieces.append(PairFunction(Pair(coupling, kernel), names, units))
        others = sorted(set(range(len(basis))).difference(*places))
        if others or any(not term.pair for term in basis.known):
            rest = basis[others].to_psf()
            pieces.append(Symbolic(rest.expressions, rest.symbols, units, basis.rank))
            places.append(others)
        needed = slice(int(len(pieces) > 1 and not polynomial), None)
        return Sum(pieces[needed], places[needed]) if len(pieces[needed]) > 1 else pieces[-1]

    def __repr__(self) -> str:
        return repr(self.library)


def isotropic(scalar: Expr, dim: int) -> tuple[Expr, ...]:
    """The parts of scalar * identity."""
    return tuple(scalar if a == b else ZERO for a, b in zip(*np.triu_indices(dim), strict=True))


def in_dataset(index: int) -> Expr:
    return node("equals", name("dataset"), number(index))


def check_size(terms: int) -> None:
    if terms > MAX_TERMS:
        raise InputError(
            f"The basis would have more than {MAX_TERMS} terms. Lower the order, or choose fewer "
            "coordinates."
        )
