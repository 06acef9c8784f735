"""Recognising polynomials, and expanding them about the centre of the data."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, reduce
from operator import add

import numpy as np

from langevinfit.data.units import Units
from langevinfit.expressions.program import value_of
from langevinfit.expressions.tree import Expr
from langevinfit.terms.functions.polynomial import Expansion

_MOST_PRODUCTS = 20_000  # past this, a polynomial is treated as any other function


def expander(units: Units) -> Callable[[Expr], Expansion | None]:
    """Make a function that expands a polynomial in (standard state - units.centre).

    It gives None for any other expression.
    """
    n = len(units.state)
    constant, middle = (0,) * n, units.user_states(units.centre[:, None])[:, 0]
    variables = {
        name: {constant: middle[i], tuple(np.eye(n, dtype=int)[i].tolist()): units.state[i]}
        for i, name in enumerate(units.layout.names)
    }

    @cache
    def expand(expr: Expr) -> Expansion | None:
        if not expr.names:
            return {constant: value_of(expr)}
        if expr.op == "name":
            return variables.get(expr.text)
        a, b = expr.args[0], expr.args[-1]
        if expr.op in ("+", "*"):
            return reduce(_plus if expr.op == "+" else _times, map(expand, expr.args))
        if expr.op == "/" and not b.names:
            return _times(expand(a), {constant: 1 / value_of(b)})
        if expr.op == "^" and not b.names and value_of(b) in range(1, 101):
            return reduce(_times, [expand(a)] * int(value_of(b)))
        return None

    return expand


def _plus(a: Expansion | None, b: Expansion | None) -> Expansion | None:
    if a is None or b is None:
        return None
    return a | {powers: a.get(powers, 0.0) + value for powers, value in b.items()}


def _times(a: Expansion | None, b: Expansion | None) -> Expansion | None:
    if a is None or b is None or len(a) * len(b) > _MOST_PRODUCTS:
        return None
    out: Expansion = defaultdict(float)
    for left, u in a.items():
        for right, w in b.items():
            out[tuple(map(add, left, right))] += u * w
    return out
