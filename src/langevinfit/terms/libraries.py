"""Ready-made bases: polynomials, Fourier series, splines, bumps and lists of formulas."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from math import comb
from operator import mul
from typing import Any

import numpy as np

from langevinfit.checks import as_numbers, choice, switch, whole_number
from langevinfit.data.layout import Layout, state_names
from langevinfit.errors import InputError
from langevinfit.expressions.parser import parse
from langevinfit.expressions.tree import ONE, PI, ZERO, Expr, name, node, number, substitute, total
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.terms.basis import Basis, Term, check_size
from langevinfit.terms.functions.polynomial import powers_up_to
from langevinfit.terms.states import RANKS, component_names
from langevinfit.terms.variables import read

Names = str | Sequence[str] | None


def monomials(order: int, dim: int = 1, velocity: bool = False, *, rank: str = "vector") -> Basis:
    """Build a basis of every monomial in the coordinates up to a given degree.

    order: the highest total degree, from 0.
    dim: the number of coordinates.
    velocity: whether the monomials are in (x, v), as a fit with inertia needs for its friction.
    rank: "vector" puts each function on each axis in turn, for a force; "matrix" on each entry of
        a diffusion; "scalar" on nothing, for a potential, a factor or an isotropic diffusion.

    Returns a `Basis`, whose terms are listed axis by axis, lowest degree first.

    >>> lf.monomials(1, dim=2).labels
    ('Fx: 1', 'Fx: x', 'Fx: y', 'Fy: 1', 'Fy: x', 'Fy: y')
    """
    order, dim = whole_number(order, "order", 0), whole_number(dim, "dim")
    check_size(max(order, dim))
    words = state_names(dim)[: 2 * dim if switch(velocity, "velocity") else dim]
    variables = [name(word) for word in words]
    check_size(comb(order + len(variables), order))
    scalars = (reduce(mul, map(pow, variables, p)) for p in powers_up_to(order, len(variables)))
    return _with_rank(Basis(dim, 0, tuple(Term((scalar,)) for scalar in scalars)), rank)


def symmetric_matrix_basis(dim: int, order: int = 0, velocity: bool = False) -> Basis:
    """Build a basis for a diffusion matrix whose every entry is a constant or a polynomial.

    dim: the number of coordinates.
    order: the highest total degree of each entry. 0 gives a constant matrix.
    velocity: whether the polynomials are in (x, v), and not in x alone.

    Returns a matrix `Basis`, whose terms follow the upper triangle by rows.

    >>> lf.symmetric_matrix_basis(2).labels
    ('Dxx: 1', 'Dxy: 1', 'Dyy: 1')
    """
    return monomials(order, dim, velocity, rank="matrix")


def fourier(
    order: int,
    dim: int = 1,
    period: Any = 2 * np.pi,
    *,
    variables: Names = None,
    rank: str = "vector",
) -> Basis:
    """Build a periodic basis: a constant, and the cosine and the sine of each harmonic.

    order: the highest harmonic. With several variables, their harmonics add up to at most this.
    dim: the number of coordinates.
    period: in the units of the variables: one for all, or one for each.
    variables: what the terms depend on, such as "t" or ["x", "v"]. By default the coordinates.
    rank: "vector" puts each function on each axis in turn, for a force; "matrix" on each entry of
        a diffusion; "scalar" on nothing, for a potential, a factor or an isotropic diffusion.

    Returns a `Basis`, in which each cosine and its sine are selected together.

    >>> lf.fourier(2).labels
    ('1', 'cos(x)', 'sin(x)', 'cos(2*x)', 'sin(2*x)')
    """
    order, angles = whole_number(order, "order", 0), _variables(variables, dim)
    lengths = _sizes(period, "period", len(angles))
    check_size(comb(order + len(angles), len(angles)))

    def phase(k: int, z: Expr, length: float) -> Expr:
        size = number(abs(k)) * z if length == 2 * np.pi else number(2 * abs(k)) * PI * z / length
        return size if k > 0 else -size

    terms = [Term((ONE,))]
    for powers in powers_up_to(order, len(angles))[1:]:
        lead = np.flatnonzero(powers)[0]
        for wave in product(*((k, -k) if k and i > lead else (k,) for i, k in enumerate(powers))):
            angle = total(map(phase, wave, angles, lengths))
            terms += [Term((node(function, angle),), group=angle) for function in ("cos", "sin")]
            check_size(len(terms))
    return _with_rank(Basis(dim, 0, tuple(terms)), rank)


def bsplines(
    knots: Any, dim: int = 1, degree: int = 3, *, variables: Names = None, rank: str = "vector"
) -> Basis:
    """Build a basis of B-splines: polynomials that join at the knots, and are constant outside.

    knots: two or more rising values, in the units of the variable. With several variables, one
        sequence for all or one for each; the terms are then all the products.
    dim: the number of coordinates.
    degree: of the polynomials, from 1 to 5.
    variables: what the terms depend on, such as "r" or ["x", "v"]. By default the coordinates.
    rank: "vector" puts each function on each axis in turn, for a force; "matrix" on each entry of
        a diffusion; "scalar" on nothing, for a potential, a factor or an isotropic diffusion.

    Returns a `Basis` with len(knots) + degree - 1 functions along each variable.

    >>> len(lf.bsplines(np.linspace(-2, 2, 5)))
    7
    """
    axes = _variables(variables, dim)
    if whole_number(degree, "degree") > 5:
        raise InputError(f"degree must be at most 5, not {degree}.")
    nested = isinstance(knots, Sequence | np.ndarray) and len(knots) > 0 and np.ndim(knots[0]) > 0
    if len(grids := list(knots) if nested else [knots] * len(axes)) != len(axes):
        raise InputError(f"There are {len(grids)} sets of knots for {len(axes)} variables.")
    splines = (spline_terms(z, grid, degree) for z, grid in zip(axes, grids, strict=True))
    factors = (Basis(dim, 0, tuple(Term((e,)) for e in one), sums_to_one=True) for one in splines)
    return _with_rank(reduce(mul, factors), rank)


def spline_terms(variable: Expr, knots: Any, degree: int) -> list[Expr]:
    knots = as_numbers(knots, "knots")
    if knots.ndim != 1 or len(knots) < 2 or not np.all(np.diff(knots) > 0) or np.isinf(knots).any():
        raise InputError("knots must be two or more rising numbers, such as np.linspace(-2, 2, 9).")
    check_size(len(knots))
    padded = [_shown(knot, np.diff(knots).min()) for knot in np.pad(knots, degree, "edge")]
    count = len(padded) - degree - 1
    return [node("bspline", variable, *padded[j : j + degree + 2]) for j in range(count)]


def radial_functions(
    centres: Any,
    width: Any,
    shape: str = "exp(-r^2/2)",
    *,
    dim: int | None = None,
    variables: Names = None,
    rank: str = "vector",
) -> Basis:
    """Build a basis of radial functions, with a bump at each of the given centres.

    centres: (bumps,) or (bumps, variables), in the units of the variables.
    width: in the same units: one for all variables, or one for each.
    shape: a formula in r, the distance from the centre in units of the width.
    dim: the number of coordinates. By default that of a centre, or 1 if variables are named.
    variables: what the terms depend on, such as "t" or ["x", "v"]. By default the coordinates.
    rank: "vector" puts each function on each axis in turn, for a force; "matrix" on each entry of
        a diffusion; "scalar" on nothing, for a potential, a factor or an isotropic diffusion.

    Returns a `Basis` with one function for each centre.

    >>> lf.radial_functions([0.0, 2.0], width=1.0, shape="1/(1 + r^2)")([0.0]).tolist()
    [[[1.0, 0.2]]]
    """
    points = as_numbers(centres, "centres")
    points = points[:, None] if points.ndim == 1 else points
    if points.ndim != 2 or not points.size or not np.isfinite(points).all():
        raise InputError("centres must be finite numbers, with one row for each centre.")
    dim = dim or (1 if variables else points.shape[1])
    if len(axes := _variables(variables, dim)) != points.shape[1]:
        raise InputError(f"Each centre has {points.shape[1]} values, for {len(axes)} variables.")
    if (profile := parse(shape)).names != {"r"}:
        raise InputError(f"shape must be a formula in r alone, such as 'exp(-r)', not {shape!r}.")
    check_size(len(points))
    widths = _sizes(width, "width", len(axes))

    def bump(centre: Floats) -> Term:
        offsets = zip(axes, centre, widths, strict=True)
        square = total(((z - _shown(c, w)) / _shown(w, w)) ** 2 for z, c, w in offsets)
        return Term((substitute(profile, {"r": node("sqrt", square)}),))

    return _with_rank(Basis(dim, 0, tuple(map(bump, points))), rank)


def formula_basis(formulas: Sequence[Any], dim: int = 1, *, rank: str = "vector") -> Basis:
    """Build a basis from a list of formulas, each of which gets a fitted weight.

    formulas: texts in the coordinates, velocities, t and inputs, with no parameters. In place of
        one, a list of `dim` texts makes a single vector term, such as ["-y", "x"].
    dim: the number of coordinates.
    rank: "vector" puts each function on each axis in turn, for a force; "matrix" on each entry of
        a diffusion; "scalar" on nothing, for a potential, a factor or an isotropic diffusion.

    Returns a `Basis`, in which any vector terms come last.

    >>> lf.formula_basis(["x", ["-y", "x"]], dim=2).labels
    ('Fx: x', 'Fy: x', 'Fx: -y, Fy: x')
    """
    if isinstance(formulas, str) or not isinstance(formulas, Sequence):
        raise InputError("Give a list of formulas, such as ['x', 'sin(x)'].")
    check_size(max(len(formulas), whole_number(dim, "dim")))
    scalars = read([text for text in formulas if not isinstance(text, list | tuple)], dim)
    basis = _with_rank(Basis(dim, 0, tuple(Term((scalar,)) for scalar in scalars)), rank)
    vectors = [texts for texts in formulas if isinstance(texts, list | tuple)]
    if any(len(texts) != dim or rank != "vector" for texts in vectors):
        raise InputError(f"A list inside the list is a vector term, and needs {dim} formulas.")
    return replace(basis, terms=basis.terms + tuple(Term(tuple(read(v, dim))) for v in vectors))


def _with_rank(scalars: Basis, rank: str) -> Basis:
    index = RANKS.index(choice(rank, "rank", RANKS))
    size = (1, scalars.dim, symmetric.count(scalars.dim))[index]
    units = (Term(tuple(ONE if i == j else ZERO for i in range(size))) for j in range(size))
    check_size(size * len(scalars))
    terms = scalars.terms if size == 1 else tuple(u.times(t) for u in units for t in scalars.terms)
    return Basis(scalars.dim, index, terms, sums_to_one=size == 1 and scalars.sums_to_one)


def _variables(names: Names, dim: int) -> list[Expr]:
    check_size(whole_number(dim, "dim"))
    return read([names] if isinstance(names, str) else names or state_names(dim)[:dim], dim)


def _sizes(values: Any, what: str, count: int) -> Floats:
    sizes = as_numbers(values, what)
    if sizes.shape not in ((), (count,)) or not np.all((sizes > 0) & (sizes < np.inf)):
        raise InputError(f"{what} must be a positive number, or one for each variable.")
    return np.broadcast_to(sizes, count)


def _shown(value: float, step: float) -> Expr:
    """The exact number, which labels show to a ten-thousandth of the step."""
    rounded = round(float(value), 4 - int(np.floor(np.log10(step)))) + 0.0
    return number(value, "" if rounded == value else f"{rounded:.15g}")


def constant_matrix(layout: Layout) -> Basis:
    """A constant for each entry of the D of all the forced coordinates."""
    if not layout.hidden:
        return symmetric_matrix_basis(layout.dim)
    names = component_names(layout.dim, 2, layout.hidden)
    terms = (Term(tuple(ONE if own == key else ZERO for own in names), key) for key in names)
    return Basis(layout.dim, 2, tuple(terms), hidden=layout.hidden)
