"""Numbers that follow from the parameters, with intervals that need not be symmetric."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from langevinfit.checks import normal_quantile
from langevinfit.errors import InputError
from langevinfit.expressions.parser import column_of, parse, pointing
from langevinfit.expressions.program import Program
from langevinfit.numerics.arrays import Floats
from langevinfit.results.numbers import with_error, with_interval

_SHIFT = 1e-3  # standard errors
_WAYPOINTS = 16


@dataclass(frozen=True, repr=False)
class Derived:
    """A quantity that follows from the fitted parameters, with its error and its interval.

    It is one number or an array, in the quantity's own units. Index it for one entry; `float` gives
    the value of a single number.

    value: the quantity at the fitted parameters.
    stderr: its standard error to first order, with the shape of the value.
    low, high: the ends of the confidence interval, likewise. They are the quantity's range over the
        parameters' confidence ellipsoid, so they may be lopsided, or infinite.
    level: the confidence of that interval, between 0 and 1.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
    >>> fit = engine.infer_force("-k*x")
    >>> time = fit.derive("1/k", level=0.68)
    >>> bool(time.low < float(time) < time.high), time.level
    (True, 0.68)
    """

    value: Floats
    stderr: Floats
    low: Floats
    high: Floats
    level: float

    def __float__(self) -> float:
        return float(self.value)

    def __getitem__(self, index: Any) -> "Derived":
        parts = self.value, self.stderr, self.low, self.high
        value, stderr, low, high = (part[index] for part in parts)
        return Derived(value, stderr, low, high, self.level)

    def to_dict(self) -> dict[str, Any]:
        """The value, its error and its interval as plain numbers or nested lists, for JSON.

        Returns a dict by attribute name. What is not finite, such as an open end, is None.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> list(fit.derive("1/k").to_dict())
        ['value', 'stderr', 'low', 'high', 'level']
        """
        parts = ((own.name, getattr(self, own.name)) for own in fields(Derived))
        nothing = np.array(None)
        return {key: np.where(np.isfinite(part), part, nothing).tolist() for key, part in parts}

    def __repr__(self) -> str:
        if np.ndim(self.value):
            places, several = np.ndindex(self.value.shape), self.value.size > 1
            return "\n".join(f"{list(i)} " * several + str(self[i]) for i in places)
        parts = self.value, self.stderr, self.low, self.high
        value, low, high = with_interval(*map(float, parts))
        return f"{value}, {100 * self.level:g}% interval {low} to {high}"


@np.errstate(all="ignore")
def propagate(
    function: Callable[[Floats], Floats], mean: Floats, root: Floats, level: float
) -> Derived:
    """Propagate Gaussian parameters, whose covariance is root root^T, through a function.

    The interval is the function's range over the ellipsoid whose radius is the normal quantile. It
    is exact for any monotone function of a linear combination, and is Fieller's for a ratio.
    """
    radius, value = normal_quantile(level), np.asarray(function(mean))
    if not np.isfinite(value).all():
        raise InputError("This is not a finite number at the fitted parameters. Check the formula.")

    def at(u: Floats) -> Floats:
        return np.ravel(function(mean + root @ u))

    def gradient(u: Floats) -> Floats:
        shifts = _SHIFT * np.eye(len(u))
        changes = np.array([at(u + h) - at(u - h) for h in shifts])
        return changes.reshape(len(u), value.size).T / (2 * _SHIFT)

    def along(i: int, sign: int, u: Floats, part: float) -> float:
        return float(sign * at(part * u)[i])

    def end(i: int, sign: int, slope: Floats) -> float:
        best, u = float(sign * value.flat[i]), 0 * slope
        for _ in range(8):
            u = u + sign * radius * slope / np.linalg.norm(slope)
            if not np.linalg.norm(u) > 1e-6:  # no slope, or a peak inside the ellipsoid
                break
            u *= radius / np.linalg.norm(u)
            path = np.array([along(i, sign, u, part) for part in np.linspace(0, 1, _WAYPOINTS)])
            peak = _first_peak(partial(along, i, sign, u), path)
            if peak - path[0] > 1e3 * np.nanmax(np.abs(path - path[0])):  # a pole
                return sign * np.inf
            highest = max(peak, np.nanmax(path))
            gain, best = highest - best, max(best, highest)
            if gain <= 1e-4 * (best - sign * value.flat[i]):
                break
            slope = gradient(u)[i]
        return float(sign * best)

    slopes = gradient(np.zeros(root.shape[1]))
    ends = [[end(i, sign, slope) for i, slope in enumerate(slopes)] for sign in (-1, 1)]
    stderr, low, high = np.reshape([np.linalg.norm(slopes, axis=1), *ends], (3, *value.shape))
    return Derived(value[()], stderr, low, high, level)


def _first_peak(function: Callable[[float], float], path: Floats) -> float:
    """The first local maximum of a function on [0, 1], which `path` samples at equal steps."""
    falls = np.flatnonzero(~(np.diff(path) >= 0))
    if not falls.size:
        return float(path[-1])
    from scipy.optimize import minimize_scalar  # slow to import, and seldom needed

    low, high = np.array([before := max(falls[0] - 1, 0), falls[0] + 1]) / (len(path) - 1)

    def depth(part: float) -> float:
        """Past a pole the function climbs again, so below its start only the distance counts."""
        height = function(part) - path[before]
        return -height if height > 0 else part

    found = minimize_scalar(depth, bounds=(low, high), method="bounded", options={"xatol": 1e-10})
    return float(path[before] - min(found.fun, 0.0))


def derive(text: str, names: dict[str, int], mean: Floats, root: Floats, level: float) -> Derived:
    """Parse a formula and `propagate` it. `names` gives the index of each parameter in `mean`."""
    expr = parse(text)
    used = sorted(expr.names)
    for word in used:
        if word not in names:
            known = ", ".join(key if key.isidentifier() else f"`{key}`" for key in [*names][:40])
            raise pointing(text, column_of(text, word), f"{word} is not one of {known}.")
    rows, program = [names[word] for word in used], Program([expr])

    def function(values: Floats) -> Floats:
        return program(dict(zip(used, values, strict=True)), 1)[0, 0]

    narrow = np.transpose(np.linalg.qr(root[rows].T, mode="r"))  # no more columns than rows
    return propagate(function, mean[rows], narrow, level)


def cell(own: Derived | str) -> str:
    """A number as a table has it. An exact zero is blank."""
    if isinstance(own, str):
        return own
    if np.isinf(own.high) and own.low:
        return f"over {own.low:.2g}"
    if not own.low and 0 < 2 * own.stderr < own.value:
        return f"under {own.high:.2g}"
    text = with_error(float(own.value), float(own.stderr)) if own.value or own.stderr else ""
    return text[1:-1] if text.endswith(")") else text


_WIDEST = 100  # characters, which a report shows without scrolling


def table(what: str, columns: Mapping[str, Derived | list[str]], n: int) -> list[str]:
    """Lines of text, with a row for each of n numbered things. A wide table is cut in two."""
    cells = [[what, *map(str, range(n))]]
    cells += [[name, *(cell(own[i]) for i in range(n))] for name, own in columns.items()]
    padded = [[text.ljust(max(map(len, column))) for text in column] for column in cells]
    lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
    if len(columns) < 2 or max(map(len, lines)) <= _WIDEST:
        return lines
    names = [*columns]
    cut = (len(names) + 1) // 2
    left, right = ({name: columns[name] for name in own} for own in (names[:cut], names[cut:]))
    return [*table(what, left, n), "", *table(what, right, n)]
