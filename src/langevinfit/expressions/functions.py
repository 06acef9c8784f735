"""The functions that a formula may call, and exact derivatives of any expression."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from langevinfit.expressions.tree import ONE, ZERO, Expr, node, number, total
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.compiling import inlined


class Function(NamedTuple):
    evaluate: Callable[..., Any]
    # slopes(f, *arguments): the derivative of the call f by each argument that may vary
    slopes: Callable[..., list[Expr]]
    arguments: range = range(1, 2)


def _erf(a: Floats) -> Floats:
    from scipy.special import erf

    return erf(a)


def _bspline_slope(order: float, x: Any, *knots: float) -> Floats:
    """A derivative of the B-spline on these knots. Past a clamped end, it keeps its last value."""
    points = np.asarray(x, np.float64)
    out = np.empty(points.size)
    _splines(np.array(knots, np.float64), int(order), points.ravel(), np.empty(len(knots)), out)
    return out.reshape(points.shape)


@inlined
def _splines(knots: Floats, order: int, x: Floats, room: Floats, out: Floats) -> None:
    for k in range(len(x)):
        out[k] = bspline_at(knots, order, x[k], room)


@inlined
def bspline_at(knots: Floats, order: int, x: float, part: Floats) -> float:
    """Cox and de Boor's recursion, with `part` as room to work in."""
    degree = len(knots) - 2
    if not knots[0] <= x < knots[-1]:
        clamped = knots[0] == knots[-2] if x < knots[0] else knots[1] == knots[-1]
        return x if np.isnan(x) else 1.0 * (clamped and order == 0)
    for i in range(degree + 1):
        part[i] = knots[i] <= x < knots[i + 1] and order <= degree
    for level in range(1, degree + 1):
        for i in range(degree + 1 - level):
            left, right = knots[i + level] - knots[i], knots[i + level + 1] - knots[i + 1]
            rising = part[i] / left if left else 0.0
            falling = part[i + 1] / right if right else 0.0
            if level > degree - order:
                part[i] = level * (rising - falling)
            else:
                part[i] = (x - knots[i]) * rising + (knots[i + level + 1] - x) * falling
    return part[0]


_TWO = range(2, 3)
FUNCTIONS = {
    "sin": Function(np.sin, lambda f, a: [node("cos", a)]),
    "cos": Function(np.cos, lambda f, a: [-node("sin", a)]),
    "tan": Function(np.tan, lambda f, a: [ONE + f**2]),
    "asin": Function(np.arcsin, lambda f, a: [ONE / node("sqrt", ONE - a**2)]),
    "acos": Function(np.arccos, lambda f, a: [-ONE / node("sqrt", ONE - a**2)]),
    "atan": Function(np.arctan, lambda f, a: [ONE / (ONE + a**2)]),
    "atan2": Function(np.arctan2, lambda f, a, b: [b / (a**2 + b**2), -a / (a**2 + b**2)], _TWO),
    "sinh": Function(np.sinh, lambda f, a: [node("cosh", a)]),
    "cosh": Function(np.cosh, lambda f, a: [node("sinh", a)]),
    "tanh": Function(np.tanh, lambda f, a: [ONE - f**2]),
    "exp": Function(np.exp, lambda f, a: [f]),
    "log": Function(np.log, lambda f, a: [ONE / a]),
    "log10": Function(np.log10, lambda f, a: [number(1 / np.log(10)) / a]),
    "sqrt": Function(np.sqrt, lambda f, a: [number(0.5) / f]),
    "erf": Function(_erf, lambda f, a: [node("exp", -(a**2)) * (2 / np.sqrt(np.pi))]),
    "abs": Function(np.abs, lambda f, a: [node("sign", a)]),
    "sign": Function(np.sign, lambda f, a: [ZERO]),
    "step": Function(lambda a: np.heaviside(a, 0.5), lambda f, a: [ZERO]),
    "equals": Function(lambda a, b: 1.0 * (a == b), lambda f, a, b: [ZERO, ZERO], _TWO),
    "min": Function(np.minimum, lambda f, a, b: [node("step", b - a), node("step", a - b)], _TWO),
    "max": Function(np.maximum, lambda f, a, b: [node("step", a - b), node("step", b - a)], _TWO),
    "bspline": Function(
        lambda x, *knots: _bspline_slope(0, x, *knots),
        lambda f, x, *knots: [node("bspline_slope", ONE, x, *knots)],
        range(3, 9),
    ),
    "bspline_slope": Function(
        _bspline_slope,
        lambda f, order, x, *knots: [ZERO, node("bspline_slope", order + 1, x, *knots)],
        range(4, 10),
    ),
}


@lru_cache(maxsize=1 << 14)
def derivative(expr: Expr, by: str) -> Expr:
    if by not in expr.names:
        return ZERO
    if expr.op == "name":
        return ONE
    if expr.op == "+":
        return total(derivative(term, by) for term in expr.args if by in term.names)
    a, b = expr.args[0], expr.args[-1]
    if expr.op == "*":
        return derivative(a, by) * b + a * derivative(b, by)
    if expr.op == "/":
        return derivative(a, by) / b - expr * derivative(b, by) / b
    if expr.op == "^":
        slopes = [b * a ** (b - 1), expr * node("log", a)]
    else:
        slopes = FUNCTIONS[expr.op].slopes(expr, *expr.args)
    return total(derivative(arg, by) * slope for arg, slope in zip(expr.args, slopes, strict=False))
