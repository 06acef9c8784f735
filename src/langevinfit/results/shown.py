"""The parameters as they are printed, so that the printed equation is the fitted one.

Far from the origin, a polynomial is expanded about a round point in the data. Each number gets two
digits of its error, and both get more if its rounding would still show in the function.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from langevinfit.expressions.tree import Expr, name, number, substitute
from langevinfit.numerics.arrays import Floats
from langevinfit.results.function import FittedFunction
from langevinfit.terms.basis import LinearPSF, Term
from langevinfit.terms.functions.expansion import expander
from langevinfit.terms.functions.function import Function
from langevinfit.terms.psf import PSF

_FAR = 3.0  # standard deviations from the origin
_ROUNDING = 0.1  # of the function's own error


class Shown(NamedTuple):
    model: PSF  # with the same names of parameters
    centre: dict[str, float]  # about which its polynomial terms are expanded
    to_shown: Floats  # the derivatives of `values` by the weights
    values: Floats
    errors: Floats
    steps: Floats  # the coarsest last digit that each may have


def shown(function: FittedFunction) -> Shown:
    centre = _round_centre(function)
    model, to_shown = expanded(function, centre)
    if model is function.model:
        centre, values = {}, function.theta
    else:
        values = to_shown @ function.weights
    errors = np.sqrt(np.abs(np.sum(to_shown * (to_shown @ function.weight_covariance), axis=1)))
    steps, free = np.full(len(values), np.inf), to_shown.any(axis=1)
    if 0 < free.sum() == len(function.weights) and function.model.expressions is not None:
        slopes = np.nan_to_num(_on_sample(function.standard, function.weights, function))
        error = np.sqrt(np.abs(np.sum(slopes * (function.weight_covariance @ slopes))))
        effects = np.linalg.norm(np.linalg.solve(to_shown[free].T, slopes), axis=1)
        steps[free] = 2 * _ROUNDING * error / np.maximum(effects, 1e-300)
    return Shown(model, centre, to_shown, values, errors, steps)


def expanded(function: FittedFunction, centre: dict[str, float]) -> tuple[PSF, Floats]:
    """Expand a model's polynomial terms about this centre.

    Returns the new model, and the derivatives of its parameters by the weights. If the new terms
    cannot express the same functions, the model stays as it is.
    """
    psf, unchanged = function.model, (function.model, function.to_user)
    if not centre or not isinstance(psf, LinearPSF) or function.family.fixed:
        return unchanged
    expand = expander(function.units)
    moves = {word: name(word) - number(value) for word, value in centre.items()}

    def moved(expr: Expr) -> Expr:
        return substitute(expr, moves) if expand(expr) is not None else expr

    def shifted(term: Term, label: str) -> Term:
        potential = term.potential and moved(term.potential)
        return term._replace(parts=tuple(map(moved, term.parts)), label=label, potential=potential)

    terms = tuple(map(shifted, psf.basis.terms, psf.param_names))
    other = LinearPSF(replace(psf.basis, terms=terms))
    if other.expressions == psf.expressions:
        return unchanged
    new, zero = other.standardised(function.units), 0 * function.weights
    ours, theirs = (_on_sample(each, zero, function).T for each in (function.standard, new))
    scale = np.maximum(np.linalg.norm(theirs, axis=0), 1e-300)
    mix, _, rank, _ = np.linalg.lstsq(theirs / scale, ours)
    if rank < len(zero) or np.abs(theirs / scale @ mix - ours).max() > 1e-7 * np.abs(ours).max():
        return unchanged
    return other, new.to_user @ (mix / scale[:, None])


def _on_sample(standard: Function, weights: Floats, function: FittedFunction) -> Floats:
    """The derivatives by the weights, with one column for each output at each sampled point."""
    return np.hstack(list(standard.sensitivity(weights, function.sample)))


def _round_centre(function: FittedFunction) -> dict[str, float]:
    states, centre = function.units.user_states(function.sample.states), {}
    for word, values in zip(function.units.layout.names, states, strict=True):
        if abs(values.mean()) > _FAR * values.std() > 0:
            centre[word] = round(float(values.mean()), -int(np.floor(np.log10(values.std()))))
    return centre
