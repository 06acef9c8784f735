"""Evaluating expressions on arrays."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from langevinfit.expressions.functions import FUNCTIONS
from langevinfit.expressions.tree import Expr, walk
from langevinfit.numerics.arrays import Floats


def _power(base: Any, exponent: Any) -> Any:
    """Small whole powers by multiplication, which is many times faster than `pow`."""
    if np.ndim(exponent) or exponent not in range(2, 17):
        return np.power(base, exponent)
    square = base * base if exponent < 4 else _power(base * base, exponent // 2)
    return square * base if exponent % 2 else square


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": lambda first, *rest: sum(rest, first),
    "*": operator.mul,
    "/": np.divide,
    "^": _power,
    **{key: function.evaluate for key, function in FUNCTIONS.items()},
}


class Program:
    """Computes several expressions, each shared part once, and frees a part after its last use."""

    def __init__(self, outputs: Sequence[Expr]) -> None:
        self._outputs, self._nodes = outputs, list(walk(outputs))
        self._last_use = {arg: part for part in self._nodes for arg in part.args}
        for output in outputs:
            self._last_use.pop(output, None)

    @np.errstate(all="ignore")
    def __call__(self, values: Mapping[str, Any], points: int) -> Floats:
        """Evaluate the expressions, (outputs, points), from a number or an array for each name."""
        known: dict[Expr, Any] = {}
        for part in self._nodes:
            if not part.args:
                known[part] = values[part.text] if part.op == "name" else np.float64(part.value)
                continue
            known[part] = _OPERATIONS[part.op](*(known[arg] for arg in part.args))
            for arg in part.args:
                if self._last_use.get(arg) is part:
                    known.pop(arg, None)
        out = np.empty((len(self._outputs), points))
        for row, output in zip(out, self._outputs, strict=True):
            row[:] = known[output]
        return out


def value_of(expr: Expr, values: Mapping[str, float] | None = None) -> float:
    return float(Program([expr])(values or {}, 1)[0, 0])
