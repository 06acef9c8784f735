"""Ready-made terms for interacting particles: pair forces, and self-propulsion."""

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
    """Build the central force k(r) (x_i - x_j) / r on each particle i from its neighbours j.

    The kernel k is in the units of the force, and repels where it is positive. Distances are in the
    tracks' unit of length.

    kernels: a list of formulas in the distance r, with one term for each; a one-dimensional basis
        in r, such as `bsplines(knots, variables="r")`; or one formula with parameters of its own,
        such as "A*exp(-r/l)".
    dim: the number of coordinates.
    cutoff: the distance past which particles do not interact. None takes all pairs.
    box: the side of a periodic box, or one for each axis with None for an open one.
    space: how many of the coordinates are the position, if a heading follows. By default all.
    between: (a, b) for the force on particles of type a from those of type b. By default all pairs.
    mutual: whether the same kernel also acts on b from a.
    types: the name of the input that holds each particle's type.

    Returns a `Basis`, or a `PSF` for a formula with parameters. Add it to any other model with `+`.

    >>> contact = lf.radial_pairs(["1 - r"], dim=1, cutoff=1.0)
    >>> contact([0.0, 0.25, 5.0]).ravel().tolist()
    [-0.75, 0.75, 0.0]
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
    """Build the aligning force k(r) (v_j - v_i) on each particle i from its neighbours j.

    It needs inertia. The kernel k is in 1 / time, and aligns the velocities where it is positive.
    Distances are in the tracks' unit of length.

    kernels: a list of formulas in the distance r, with one term for each; a one-dimensional basis
        in r, such as `bsplines(knots, variables="r")`; or one formula with parameters of its own,
        such as "A*exp(-r/l)".
    dim: the number of coordinates.
    cutoff: the distance past which particles do not interact. None takes all pairs.
    box: the side of a periodic box, or one for each axis with None for an open one.
    space: how many of the coordinates are the position, if a heading follows. By default all.
    between: (a, b) for the force on particles of type a from those of type b. By default all pairs.
    mutual: whether the same kernel also acts on b from a.
    types: the name of the input that holds each particle's type.

    Returns a `Basis`, or a `PSF` for a formula with parameters. Add it to any other model with `+`.

    >>> align = lf.aligning_pairs(["1"], dim=1, cutoff=1.0)
    >>> align([0.0, 0.5], v=[1.0, 3.0]).ravel().tolist()
    [2.0, -2.0]
    """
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
    """Build the torque k(r) sin(a_j - a_i) on the heading a of each particle i from neighbours j.

    The heading is the last coordinate, in radians. The kernel k is in radians / time, or with
    inertia radians / time^2, and aligns the headings where it is positive. Distances are in the
    tracks' unit of length.

    kernels: a list of formulas in the distance r, with one term for each; a one-dimensional basis
        in r, such as `bsplines(knots, variables="r")`; or one formula with parameters of its own,
        such as "A*exp(-r/l)".
    dim: the number of coordinates, the heading included.
    cutoff: the distance past which particles do not interact. None takes all pairs.
    box: the side of a periodic box, or one for each axis with None for an open one.
    between: (a, b) for the force on particles of type a from those of type b. By default all pairs.
    mutual: whether the same kernel also acts on b from a.
    types: the name of the input that holds each particle's type.

    Returns a `Basis`, or a `PSF` for a formula with parameters. Add it to any other model with `+`.

    >>> turn = lf.turning_pairs(["1"], cutoff=1.0)
    >>> turn([[0.0, 0.0, 0.0], [0.5, 0.0, np.pi / 2]])[:, 2, 0].tolist()
    [1.0, -1.0]
    """
    geometry = Geometry.of(whole_number(dim, "dim", 2) - 1, box, cutoff)
    return _terms(kernels, dim, _coupling(TURNING, geometry, between, mutual, types))


def self_propulsion() -> Basis:
    """Build the drive of an active particle along its heading, in a plane.

    The coordinates are x, y and the heading a in radians.

    Returns a `Basis` with the one term (cos a, sin a, 0). Its weight, "speed", is in the units of
    the force: length / time for overdamped motion.

    >>> swimmers = lf.self_propulsion() + lf.turning_pairs(["1"], cutoff=1.0)
    >>> swimmers.labels
    ('speed', 'turning: 1')
    """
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
        remedy = " Build a basis with variables='r'." * isinstance(kernels, Basis)
        raise InputError(
            f"Kernels in a list or a basis depend on r alone.{remedy} "
            "For parameters, give one formula that is not in a list."
        )
    pairs = ((Pair(coupling, term.parts[0]), term.group) for term in scalars.terms)
    terms = (Term((ZERO,) * dim, "", key and (key, coupling), pair=pair) for pair, key in pairs)
    return Basis(dim, 1, tuple(terms))
