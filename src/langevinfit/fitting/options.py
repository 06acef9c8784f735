"""The keywords of `infer_force`, checked and converted to standard units."""

import warnings
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from langevinfit.checks import choice, count, positive_number, switch
from langevinfit.discretise.step import SCHEMES
from langevinfit.errors import InputError
from langevinfit.estimators.pooling import starting_groups
from langevinfit.estimators.problem import BandedOptions, FilterOptions, Problem
from langevinfit.results.result import Result

INTEGRATORS = ("auto", *SCHEMES)
_LBFGS_ITERATIONS = 80


def _warn(message: str) -> None:
    """Point at the line that called `infer_force`, from a function that it calls."""
    warnings.warn(message, RuntimeWarning, stacklevel=5)


def _blend(eiv: Any) -> float:
    if not isinstance(eiv, Real | np.bool_) or not 0 <= float(eiv) <= 1:
        raise InputError(f"eiv must be 'auto', True, False or a number from 0 to 1, not {eiv!r}.")
    return float(eiv)


def lbfgs_iterations(inner: Any, most: Any, inertia: bool, flexible: bool) -> int | None:
    """None unless the force is to be fitted by L-BFGS."""
    iterations = count(most, "inner_maxiter")
    inner = choice(inner, "inner", ("auto", "gn", "lbfgs"))
    if inner == "lbfgs" and inertia:
        _warn("inner='lbfgs' is for overdamped fits only; using Gauss-Newton steps.")
    elif inner == "lbfgs" or (inner == "auto" and flexible and not inertia):
        return iterations or _LBFGS_ITERATIONS
    elif iterations is not None:
        _warn("inner_maxiter has no effect without inner='lbfgs'.")
    return None


def with_noise_groups(problem: Problem, dataset_noise: Any) -> Problem:
    """With the datasets that share a noise at first. The problem has its estimator already."""
    asked = choice(dataset_noise, "dataset_noise", ("auto", "shared", "separate"))
    options, data = problem.options, problem.data
    held = problem.Lambda is not None
    if isinstance(options, BandedOptions):
        held |= not (options.blend or data.layout.inertia)
    elif data.has_errors:
        held = options.error_scale is not None
    if asked == "separate" and held:
        raise InputError(
            "Each dataset is to have a noise of its own, but no noise is fitted: it is fixed, or "
            "the estimator is the plain one. Leave out dataset_noise, or let the noise be fitted."
        )
    problem = replace(problem, dataset_noise=asked)
    return replace(problem, noise_groups=starting_groups(problem))


def estimator(
    problem: Problem, eiv: Any, refinements: Any, huber: Any, outliers: Any, error_scale: Any
) -> FilterOptions | BandedOptions:
    automatic = isinstance(eiv, str) and eiv == "auto"
    refinements = switch(refinements, "refinements")
    outliers = None if outliers is None else switch(outliers, "outliers")
    if automatic and refinements and huber is None:
        scale = None if error_scale is None else positive_number(error_scale, "error_scale")
        return FilterOptions(outliers is not False, scale)
    if outliers or error_scale is not None:
        raise InputError(
            "outliers and error_scale belong to the filter. Leave them out, or leave out eiv, "
            "huber and refinements."
        )

    blend, tracks = 1.0 if automatic else _blend(eiv), problem.data.source.outline
    single_euler = problem.integration[:2] == ("euler", 1)
    if blend and single_euler and problem.data.layout.inertia:
        _warn(
            "One Euler step does not carry the force into the position, so the underdamped "
            "skip-trick is unavailable; using eiv=False. Use 'rk4' or more substeps."
        )
        blend = 0.0
    if tracks.errors is not None or np.any(tracks.exposure > 0):
        _warn("This estimator uses neither the exposure nor per-point errors; the filter does.")
    threshold = None if huber is None else positive_number(huber, "huber")
    return BandedOptions(blend, refinements, threshold)


def check_extensible(fit: Result, problem: Problem, what: str, needs: str) -> None:
    """Refuse a problem to which states or a memory cannot be added. `needs` agrees with `what`."""
    if not isinstance(problem.options, FilterOptions):
        raise InputError(
            f"{what} {needs} the filter. Fit the force without eiv, huber and refinements."
        )
    if fit.model.geometry or problem.force.flexible:
        raise InputError(
            f"{what} cannot be fitted with pair forces or a neural network. Use another force."
        )
