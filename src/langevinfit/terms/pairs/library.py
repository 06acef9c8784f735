"""Ready-made pair terms. Add them to any other basis or formula with `+`.

`kernels` is a list of formulas in the distance r, which makes a basis with one term for each; or a
one-dimensional basis in r, such as `bsplines(knots, variables="r")`; or one formula with
parameters of its own, such as "A*exp(-r/l)".

cutoff: the distance past which particles do not interact. None takes all pairs.
box: the side of a periodic box, or one for each axis with None for an open one.
between: (a, b) for the force on particles of type a from those of type b. With `mutual`, the same
    kernel also acts the other way. The type is the input that `types` names.
"""

from collections.abc import Sequence
from typing import Any

from langevinfit.checks import as_numbers, switch, whole_number
from langevinfit.data.layout import state_names
from langevinfit.data.neighbours import Geometry
from langevinfit.errors import InputError
from langevinfit.expressions.parser import column_of, parse, pointing
from langevinfit.expressions.tree import ZERO
from langevinfit.terms.basis import Basis, Term
from langevinfit.terms.functions.coupling import ALIGNING, RADIAL, TURNING, Coupling, Pair
from langevinfit.terms.libraries import formula_basis
from langevinfit.terms.pairs.formula import PairFormula

Kernels = Sequence[str] | Basis | str


def radial_pairs(
    kernels: Kernels,
    dim: int = 2,
    cutoff: float | None = None,
    box: Any = None,
    *,
    space: int | None = None,
    between: tuple[float, float] | None = None,
    mutual: bool = False,
    types: str = "type",
) -> Any:
    """k(r) (x_i - x_j) / r, summed over the neighbours j. A positive kernel repels.

    space: how many of the `dim` coordinates are the position, if an angle follows.
    """
    geometry = Geometry.of(dim if space is None else space, box, cutoff)
    return _terms(kernels, dim, _coupling(RADIAL, geometry, between, mutual, types))


def aligning_pairs(
    kernels: Kernels,
    dim: int = 2,
    cutoff: float | None = None,
    box: Any = None,
    *,
    space: int | None = None,
    between: tuple[float, float] | None = None,
    mutual: bool = False,
    types: str = "type",
) -> Any:
    """k(r) (v_j - v_i), summed over the neighbours j. A positive kernel aligns the velocities."""
    geometry = Geometry.of(dim if space is None else space, box, cutoff)
    return _terms(kernels, dim, _coupling(ALIGNING, geometry, between, mutual, types))


def turning_pairs(
    kernels: Kernels,
    dim: int = 3,
    cutoff: float | None = None,
    box: Any = None,
    *,
    between: tuple[float, float] | None = None,
    mutual: bool = False,
    types: str = "type",
) -> Any:
    """k(r) sin(a_j - a_i) on the heading a, which is the last coordinate, in radians."""
    geometry = Geometry.of(whole_number(dim, "dim", 2) - 1, box, cutoff)
    return _terms(kernels, dim, _coupling(TURNING, geometry, between, mutual, types))


def self_propulsion() -> Basis:
    """A speed along the heading, for the coordinates x, y and the heading in radians."""
    (term,) = formula_basis([["cos(z)", "sin(z)", "0"]], 3).terms
    return Basis(3, 1, (term._replace(label="speed"),))


def _coupling(kind: str, geometry: Geometry, between: Any, mutual: Any, types: str) -> Coupling:
    if between is None:
        if switch(mutual, "mutual") or types != "type":
            raise InputError("mutual and types go with between=(a, b). Give that too.")
        return Coupling(kind, geometry)
    if (pair := as_numbers(between, "between")).shape != (2,):
        raise InputError("between must be two numbers: the type that feels, and the one that acts.")
    return Coupling(kind, geometry, types, float(pair[0]), float(pair[1]), switch(mutual, "mutual"))


def _terms(kernels: Kernels, dim: int, coupling: Coupling) -> Basis | PairFormula:
    if coupling.space > whole_number(dim, "dim"):
        raise InputError(f"space cannot exceed dim, which is {dim}.")
    if isinstance(kernels, str):
        kernel = parse(kernels)
        if wrong := kernel.names.intersection([*state_names(dim), "v", "t"]):
            word = min(wrong)
            raise pointing(kernels, column_of(kernels, word), "A kernel's only variable is r.")
        if kernel.names - {"r"}:
            return PairFormula(Pair(coupling, kernel), dim)
        kernels = [kernels]
    scalars = kernels if isinstance(kernels, Basis) else formula_basis(kernels)
    if scalars.dim > 1 or scalars.variables - {"r"}:
        raise InputError(
            "Kernels in a list or a basis depend on r alone; build a basis with variables='r'. "
            "For parameters, give one formula that is not in a list."
        )
    pairs = ((Pair(coupling, term.parts[0]), term.group) for term in scalars.terms)
    terms = (Term((ZERO,) * dim, "", key and (key, coupling), pair=pair) for pair, key in pairs)
    return Basis(dim, 1, tuple(terms))
