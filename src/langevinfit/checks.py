"""Checks of single arguments. Each returns the value in the form that the code works with."""

from numbers import Integral
from typing import Any

import numpy as np

from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats


def as_numbers(values: Any, name: str) -> Floats:
    """A float64 array in which masked entries are NaN."""
    try:
        if np.asarray(values).dtype.kind in "cmM":
            raise TypeError("they are complex numbers, dates or durations")
        if type(values) is np.ndarray:  # a masked copy would take far longer than a short track
            return values.astype(np.float64)
        return np.ma.filled(np.ma.asarray(values).astype(np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}.") from error


def finite_number(value: Any, name: str) -> float:
    number = as_numbers(value, name)
    if number.ndim or not np.isfinite(number):
        raise InputError(f"{name} must be one finite number, not {value!r}.")
    return float(number)


def positive_number(value: Any, name: str) -> float:
    number = as_numbers(value, name)
    if number.ndim or not 0 < number < np.inf:
        raise InputError(f"{name} must be one positive number, not {value!r}.")
    return float(number)


def whole_number(value: Any, name: str, least: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def count(value: Any, name: str) -> int | None:
    return None if value is None else whole_number(value, name)


def choice(value: Any, name: str, allowed: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise InputError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")
    return value


def switch(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def covariance(value: Any, name: str, unit: Floats, definite: bool) -> Floats:
    """A covariance given as a number, a diagonal or a matrix, in this unit."""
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


def generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"seed must be a whole number from 0 up, or None, not {seed!r}."
        ) from error


def normal_quantile(level: Any) -> float:
    """How many standard errors a two-sided interval of this confidence reaches."""
    from scipy.special import ndtri

    if not 0 < finite_number(level, "level") < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return float(ndtri(0.5 + level / 2))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
