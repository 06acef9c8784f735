"""A force or a diffusion written as text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from langevinfit.data.layout import state_names
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.data.units import Units
from langevinfit.errors import InputError
from langevinfit.expressions.functions import derivative
from langevinfit.expressions.tree import ZERO, Expr, name, names_in, number, substitute, total, walk
from langevinfit.terms.basis import Basis, Term, check_size, in_dataset, isotropic
from langevinfit.terms.functions.function import Function
from langevinfit.terms.functions.symbolic import Symbolic, is_linear
from langevinfit.terms.psf import PSF
from langevinfit.terms.variables import least_dim, read


def formula(
    text: str | Sequence[Any],
    *,
    inputs: str | Sequence[str] = (),
    per_dataset: str | Sequence[str] = (),
    per_track: str | Sequence[str] = (),
    hidden: str | Sequence[str] = (),
) -> Formula:
    """Build a model of a force or a diffusion from text, such as "-k*x + a*tanh(x/w)".

    The variables are x, y, z (or x0, x1, ...), vx, vy, vz (v in one dimension), t and the inputs of
    the tracks. Every other name is a parameter, shared between the axes. All are in the units of
    the tracks. The text is parsed, and never executed.

    text: for a force, one formula for each axis, in a list if there are several. For a diffusion,
        one formula is isotropic, one for each axis is diagonal, and a list of rows is the matrix.
    inputs: names that must be inputs. Those of the tracks are recognised without it.
    per_dataset: parameters that take a value of their own in each dataset: k[0], k[1] and so on.
    per_track: parameters that are Gaussian across tracks. The fit gives their mean and `spread`.
    hidden: the engine's `hidden` coordinates, whose formulas follow those of the measured axes.

    Returns a `PSF`, whose parameters are in the order in which they were typed.

    >>> lf.formula(["-k*(x - cx)", "-k*(y - cy)"]).param_names
    ('k', 'cx', 'cy')
    """
    rows: list[Any] = list(text) if isinstance(text, list | tuple) else [text]
    check_size(len(rows))
    names = _words(inputs), _words(per_dataset), _words(per_track)
    if not rows:
        raise InputError("There is no formula. Give one for each axis, such as '-k*x'.")
    if unseen := _words(hidden):
        return _with_hidden(rows, names, unseen)
    if any(isinstance(row, list | tuple) for row in rows):
        if not all(isinstance(row, list | tuple) and len(row) == len(rows) for row in rows):
            raise InputError(f"A matrix needs {len(rows)} rows of {len(rows)} formulas.")
        texts = tuple(entry for row in rows for entry in row)
        return Formula(texts, "matrix", len(rows), 2, *names)
    dim = len(rows) if len(rows) > 1 else least_dim(rows[0])
    form, rank = ("axes", 1) if len(rows) > 1 else ("scalar", int(dim == 1))
    return Formula(tuple(rows), form, dim, rank, *names)


def potential(
    text: str,
    *,
    inputs: str | Sequence[str] = (),
    per_dataset: str | Sequence[str] = (),
    per_track: str | Sequence[str] = (),
) -> Formula:
    """Build a model of the force -grad U from a formula for the potential U.

    text: one formula for U, in the units of the force times length, by the rules of `formula`.
    inputs: names that must be inputs. Those of the tracks are recognised without it.
    per_dataset: parameters that take a value of their own in each dataset: k[0], k[1] and so on.
    per_track: parameters that are Gaussian across tracks. The fit gives their mean and `spread`.

    Returns a `PSF` for the force.

    >>> lf.potential("k*(x^2 + y^2)/2")([[1.0, 2.0]], theta={"k": 3.0}).tolist()
    [[-3.0, -6.0]]
    """
    names = _words(inputs), _words(per_dataset), _words(per_track)
    return Formula((text,), "potential", least_dim(text), 1, *names)


@dataclass(frozen=True, repr=False)
class Formula(PSF):
    texts: tuple[str, ...]
    form: str  # "scalar", "axes", "matrix" or "potential"
    dim: int
    rank: int
    inputs: tuple[str, ...]
    per_dataset: tuple[str, ...]
    per_track: tuple[str, ...] = ()
    datasets: int = 1
    held: tuple[tuple[str, float], ...] = ()
    hidden: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_size(self.dim)
        if absent := {*self.inputs, *self.per_dataset, *self.per_track} - names_in(self._read):
            raise InputError(f"{min(absent)!r} is not in the formula. Check its spelling.")
        if wrong := set(self.per_dataset).difference(self._typed):
            raise InputError(f"{min(wrong)!r} is not a parameter, so it cannot differ by dataset.")
        if wrong := set(self.per_track).difference(self._typed):
            raise InputError(f"{min(wrong)!r} is not a parameter, so it cannot differ by track.")
        if both := set(self.per_track).intersection(self.per_dataset):
            raise InputError(
                f"{min(both)!r} cannot differ both by dataset and by track. Add a second "
                "parameter to it that differs by dataset, and fix that in one of them."
            )
        if self.form == "matrix":
            matrix = np.array(self._read, object).reshape(self._size, self._size)
            if np.any(matrix != matrix.T):
                raise InputError("The matrix must be symmetric. Type mirrored entries alike.")
        check_size(len(self._typed) + self.datasets * len(self.per_dataset))

    @property
    def shape(self) -> tuple[int, int]:
        return self.dim, self.rank

    @cached_property
    def param_names(self) -> tuple[str, ...]:
        """The names of the parameters, in the order in which they were typed."""
        names = (copy for word in self._typed for copy in self._copies(word))
        return tuple(word for word in names if word not in dict(self.held))

    @cached_property
    def variables(self) -> frozenset[str]:
        return names_in(self.expressions) - {*self.param_names}

    @cached_property
    def expressions(self) -> tuple[Expr, ...]:
        copies = {
            word: total(name(copy) * in_dataset(k) for k, copy in enumerate(self._copies(word)))
            for word in self.per_dataset
        }
        held = {word: number(value) for word, value in self.held}
        exprs = [substitute(substitute(expr, copies), held) for expr in self._read]
        pairs = list(zip(*np.triu_indices(self._size), strict=True))
        if self.form == "potential":
            return tuple(-derivative(exprs[0], axis) for axis in state_names(self.dim)[: self.dim])
        if self.form == "matrix":
            return tuple(exprs[a * self._size + b] for a, b in pairs)
        if self.rank == 2 and self.form == "scalar":
            return isotropic(exprs[0], self.dim)
        return tuple(exprs if self.rank < 2 else [exprs[a] if a == b else ZERO for a, b in pairs])

    @property
    def as_typed(self) -> tuple[Expr, ...]:
        """The potential; or the outputs, before any parameter is copied for each dataset."""
        if self.form == "potential":
            return tuple(self._read)
        return replace(self, per_dataset=()).expressions

    @cached_property
    def basis(self) -> Basis | None:
        if not is_linear(self.expressions, self.param_names):
            return None
        terms = [
            Term(tuple(derivative(expr, word) for expr in self.expressions), word)
            for word in self.param_names
        ]
        zeros = dict.fromkeys(self.param_names, ZERO)
        rest = tuple(substitute(expr, zeros) for expr in self.expressions)
        known = (Term(rest),) * (set(rest) != {ZERO})
        return Basis(self.dim, self.rank, tuple(terms), known, hidden=self.hidden)

    def bind(self, tracks: Tracks, rank: int) -> Formula:
        if self.form == "scalar" and rank == 1 and tracks.dim > 1:
            raise InputError(
                f"The tracks have {tracks.dim} coordinates, so the force needs a list of "
                f"{tracks.dim} formulas, one for each axis."
            )
        for word, known in product(self._typed, tracks.inputs):
            if word != known and word.lower() == known.lower() and known not in self._typed:
                raise InputError(f"The formula has {word}, and the input is {known}. Spell it so.")
        return replace(
            self,
            dim=tracks.dim if len(self.texts) == 1 else self.dim,
            rank=rank if self.form in ("scalar", "axes") else self.rank,
            inputs=(*self.inputs, *(word for word in tracks.inputs if word in self._typed)),
            datasets=tracks.n_datasets,
        )

    def named(self, values: Any, what: str) -> dict[str, Any]:
        """As `PSF.named`. A parameter that differs by dataset may also be named as a whole."""
        if isinstance(values, Mapping):
            values = {copy: value for key, value in values.items() for copy in self._copies(key)}
        return super().named(values, what)

    def holding(self, values: Mapping[str, float]) -> Formula:
        return replace(self, held=(*self.held, *values.items())) if values else self

    def standardised(self, units: Units) -> Function:
        if self.basis is not None:
            return self.basis.to_psf().standardised(units)
        return Symbolic(self.expressions, self.param_names, units, self.rank)

    def __repr__(self) -> str:
        return f"Formula({'; '.join(self.texts)}, parameters: {', '.join(self.param_names)})"

    @property
    def _size(self) -> int:
        return self.dim + len(self.hidden)

    @cached_property
    def _read(self) -> list[Expr]:
        return read(self.texts, self.dim, self.hidden)

    @cached_property
    def _typed(self) -> list[str]:
        variables = {*state_names(self.dim), "t", "dataset", *self.inputs, *self.hidden}
        return [p.text for p in walk(self._read) if p.op == "name" and p.text not in variables]

    def _copies(self, word: str) -> list[str]:
        if word not in self.per_dataset:
            return [word]
        return [f"{word}[{k}]" for k in range(self.datasets)]


def _with_hidden(
    rows: list[Any], names: Sequence[tuple[str, ...]], hidden: tuple[str, ...]
) -> Formula:
    """From a formula or a row of a matrix for each measured axis, and then for each of those."""
    if (dim := len(rows) - len(hidden)) < 1:
        raise InputError(
            f"Give a formula for each measured axis, and then one for each of {', '.join(hidden)}."
        )
    inputs, per_dataset, per_track = names
    if all(isinstance(row, list | tuple) and len(row) == len(rows) for row in rows):
        texts = tuple(entry for row in rows for entry in row)
        return Formula(texts, "matrix", dim, 2, inputs, per_dataset, per_track, hidden=hidden)
    return Formula(tuple(rows), "axes", dim, 1, inputs, per_dataset, per_track, hidden=hidden)


def _words(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
