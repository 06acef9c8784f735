"""Parameters that differ from track to track: each becomes its mean plus the track's deviation."""

from collections.abc import Mapping, Sequence

import numpy as np

from langevinfit.data.layout import state_names
from langevinfit.data.points import DEVIATION
from langevinfit.data.units import Units
from langevinfit.errors import InputError
from langevinfit.expressions.functions import derivative
from langevinfit.expressions.program import Program
from langevinfit.expressions.tree import Expr, name, names_in, substitute
from langevinfit.numerics.arrays import Mask
from langevinfit.terms.formula import Formula
from langevinfit.terms.functions.function import Function
from langevinfit.terms.functions.symbolic import Symbolic
from langevinfit.terms.joined import Joined
from langevinfit.terms.psf import PSF

_PROBES = 24  # arbitrary points, at which two expressions are compared


def deviation_name(rank: int, parameter: str) -> str:
    """The covariate that holds a track's deviation, in a force (rank 1) or a diffusion (2)."""
    return f"{DEVIATION}{rank}{parameter}"


def per_track_names(psf: PSF, fixed: Mapping[str, float]) -> tuple[str, ...]:
    """The parameters that the model's formulas let differ by track, in the order of theta."""
    parts = psf.parts if isinstance(psf, Joined) else (psf,)
    formulas = [part for part in parts if isinstance(part, Formula)]
    names = {word for own in formulas for word in own.per_track if word not in dict(own.held)}
    if names and (psf.expressions is None or psf.kernels):
        raise InputError(
            "Parameters cannot differ by track beside pair forces or a JAX function. Write the "
            "model as formulas of one particle, or leave out per_track."
        )
    if wrong := names.difference(psf.param_names):
        raise InputError(f"{min(wrong)!r} is an input, so it has no spread. Leave out per_track.")
    if held := names.intersection(fixed):
        raise InputError(
            f"{min(held)!r} differs by track, so it cannot be fixed. Let its mean be fitted, or "
            "leave it out of per_track."
        )
    return tuple(word for word in psf.param_names if word in names)


def deviating(psf: PSF, names: Sequence[str], units: Units) -> Function:
    """The model as a function of its parameters and of the deviations of these."""
    rank = psf.shape[1]
    exprs = shifted(psf, {word: deviation_name(rank, word) for word in names})
    return Symbolic(exprs, psf.symbols, units, rank)


def shifted(psf: PSF, covariates: Mapping[str, str]) -> list[Expr]:
    """The model's outputs, with a covariate added to each parameter that has one here."""
    symbols = _symbols(psf, [*covariates])
    pairs = zip(symbols, covariates.values(), strict=True)
    sums = {symbol: name(symbol) + name(covariate) for symbol, covariate in pairs}
    return [substitute(expr, sums) for expr in psf.expressions or ()]


def is_location(psf: PSF, parameter: str) -> bool:
    """Whether it moves a force as a whole, or adds a term to it that is the same at any state."""
    (symbol,) = _symbols(psf, [parameter])
    names = names_in(derivative(expr, symbol) for expr in psf.expressions or ())
    offsets = names.isdisjoint((*state_names(psf.shape[0]), *psf.hidden))
    return psf.shape[1] == 1 and (offsets or bool(movable_axes(psf, [parameter]).any()))


def is_additive(psf: PSF, names: Sequence[str]) -> bool:
    """Whether the model is linear in the state and in these parameters together."""
    moving = {*_symbols(psf, names), *state_names(psf.shape[0]), *psf.hidden}
    slopes = (derivative(expr, by) for expr in psf.expressions or () for by in moving)
    return moving.isdisjoint(names_in(slopes))


@np.errstate(all="ignore")
def movable_axes(psf: PSF, names: Sequence[str]) -> Mask:
    """The axes along which a change of these parameters moves the whole force, as c moves x - c.

    There dF/dx is one combination of the derivatives by the parameters, at every point.
    """
    (dim, _), exprs, rng = psf.shape, psf.expressions or (), np.random.default_rng(0)
    values = {word: rng.uniform(0.5, 1.5, _PROBES) for word in sorted(psf.variables)}
    values |= {word: np.full(_PROBES, rng.uniform(0.5, 1.5)) for word in psf.symbols}
    words = *state_names(dim)[:dim], *_symbols(psf, names)
    slopes = Program([derivative(expr, by) for by in words for expr in exprs])(values, _PROBES)
    slopes = slopes.reshape(len(words), -1).T
    by_axis, by_own = np.split(slopes[np.isfinite(slopes).all(axis=1)], [dim], axis=1)
    rest = by_axis - by_own @ np.linalg.lstsq(by_own, by_axis)[0]
    return np.linalg.norm(rest, axis=0) < 1e-9 * np.linalg.norm(by_axis, axis=0)


def _symbols(psf: PSF, names: Sequence[str]) -> list[str]:
    return [psf.symbols[psf.param_names.index(word)] for word in names]
