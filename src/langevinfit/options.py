"""The keywords of `infer_force`, checked and converted to standard units."""

import warnings
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from langevinfit.arrays import Floats
from langevinfit.errors import InputError
from langevinfit.models.protocol import Model
from langevinfit.tracks.detections import as_numbers

_LBFGS_ITERATIONS = 80


def warn(message: str) -> None:
    """Point at the line that called `infer_force`, from a function that it calls."""
    warnings.warn(message, RuntimeWarning, stacklevel=4)


def choice(value: Any, name: str, allowed: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise InputError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")
    return value


def switch(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def count(value: Any, name: str) -> int | None:
    if value is not None and (not isinstance(value, Integral) or int(value) < 1):
        raise InputError(f"{name} must be a whole number of at least 1, or None, not {value!r}.")
    return None if value is None else int(value)


def blend(eiv: Any) -> float:
    if not isinstance(eiv, Real | np.bool_) or not 0 <= float(eiv) <= 1:
        raise InputError(f"eiv must be 'auto', True, False or a number from 0 to 1, not {eiv!r}.")
    return float(eiv)


def lbfgs_iterations(inner: Any, inner_maxiter: Any, underdamped: bool) -> int | None:
    """None unless steps are to be found by L-BFGS."""
    iterations = count(inner_maxiter, "inner_maxiter")
    if choice(inner, "inner", ("auto", "gn", "lbfgs")) != "lbfgs":
        if iterations is not None:
            warn("inner_maxiter has no effect without inner='lbfgs'.")
        return None
    if underdamped:
        warn("inner='lbfgs' is for overdamped fits only; using Gauss-Newton steps.")
        return None
    return iterations or _LBFGS_ITERATIONS


def noise_matrix(value: Any, name: str, unit: Floats, definite: bool) -> Floats | None:
    """A covariance given as a number, a diagonal or a matrix."""
    if value is None:
        return None
    matrix, dim = as_numbers(value, name), len(unit)
    if matrix.shape in ((), (dim,)):
        matrix = np.diag(np.broadcast_to(matrix, dim))
    if matrix.shape != unit.shape or not np.isfinite(matrix).all():
        raise InputError(
            f"{name} must be a finite number, {dim} of them, or a {dim} x {dim} matrix."
        )
    matrix = matrix / unit
    scale = np.sqrt(np.abs(np.diag(matrix)) + np.finfo(float).tiny)
    correlation = matrix / np.outer(scale, scale)
    least = 1e-12 if definite else -1e-12
    if not np.allclose(correlation, correlation.T) or np.linalg.eigvalsh(correlation)[0] < least:
        raise InputError(
            f"{name} must be symmetric and positive {'definite' if definite else 'semi-definite'}."
        )
    return (matrix + matrix.T) / 2


def start(theta0: Any, names: tuple[str, ...], model: Model) -> Floats | None:
    """Starting values from a flat array, or from a dict in which absent terms are zero."""
    if theta0 is None:
        return None
    if isinstance(theta0, Mapping):
        if unknown := [name for name in theta0 if name not in names]:
            raise InputError(f"theta0 names {unknown}, but the parameters are {list(names)}.")
        theta0 = [theta0.get(name, 0.0) for name in names]
    values = as_numbers(theta0, "theta0")
    if values.shape != (len(names),) or not np.isfinite(values).all():
        raise InputError(f"theta0 must hold {len(names)} finite numbers, one for each of {names}.")
    return np.asarray(np.linalg.solve(model.to_user, values), np.float64)
