"""Expressions as a table of instructions, which one compiled kernel runs on single numbers.

A simulation is sequential, so it cannot amortise NumPy's overhead over many points.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from langevinfit.expressions.functions import bspline_at
from langevinfit.expressions.program import value_of
from langevinfit.expressions.tree import ONE, ZERO, Expr
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.compiling import inlined

_BINARY = ("a*b + c", "/", "^", "atan2", "min", "max", "equals", "bspline")
_UNARY = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "exp", "log", "log10"),
    *("sqrt", "erf", "abs", "sign", "step"),
)
_FIRST_UNARY, _SPLINE_ROOM = len(_BINARY), 8


class Machine(NamedTuple):
    """Expressions as instructions (operation, result, a, b, c) on a row of registers.

    The first registers take the variables, and `outputs` are those that hold the results.
    """

    code: Ints
    registers: Floats
    outputs: Ints

    @classmethod
    def of(cls, outputs: Sequence[Expr], variables: Sequence[str]) -> "Machine":
        code, registers = list[tuple[int, ...]](), [0.0] * len(variables)
        known = dict[Expr, int]()

        def constant(*values: float) -> int:
            registers.extend(values)
            return len(registers) - len(values)

        def emit(op: str, a: int, b: int = 0, c: int = 0) -> int:
            code.append(((_BINARY + _UNARY).index(op), constant(0.0), a, b, c))
            return code[-1][1]

        def add_product(term: Expr, total: int) -> int:
            a, b = term.args if term.op == "*" and term.names else (term, ONE)
            return emit("a*b + c", place(a), place(b), total)

        def place(expr: Expr) -> int:
            if expr not in known:
                known[expr] = compiled(expr)
            return known[expr]

        def compiled(expr: Expr) -> int:
            if not expr.names:
                return constant(value_of(expr))
            if expr.op == "name":
                return variables.index(expr.text)
            if expr.op in ("+", "*"):
                total = place(ZERO)
                for term in expr.args if expr.op == "+" else [expr]:
                    total = add_product(term, total)
                return total
            first, last = expr.args[0], expr.args[-1]
            if expr.op == "^" and last.op == "number" and last.value in range(2, 9):
                return emit("a*b + c", place(first), place(first ** (last.value - 1)), place(ZERO))
            if expr.op.startswith("bspline"):
                order, x, *knots = expr.args if expr.op != "bspline" else (ZERO, *expr.args)
                table = constant(*map(value_of, (order, *knots)), *[0.0] * _SPLINE_ROOM)
                return emit("bspline", place(x), table, len(knots))
            return emit(expr.op, *map(place, expr.args))

        results = np.array([place(expr) for expr in outputs], np.int64)
        return cls(np.array(code, np.int64).reshape(-1, 5), np.array(registers), results)


@inlined
def execute(code: Ints, registers: Floats) -> None:
    for i in range(len(code)):
        op, a, b = code[i, 0], registers[code[i, 2]], registers[code[i, 3]]
        if op == 0:
            value = a * b + registers[code[i, 4]]
        elif op >= _FIRST_UNARY:
            value = _unary(op - _FIRST_UNARY, a)
        elif op == _FIRST_UNARY - 1:
            start, end = code[i, 3] + 1, code[i, 3] + 1 + code[i, 4]
            value = bspline_at(registers[start:end], int(b), a, registers[end : end + _SPLINE_ROOM])
        else:
            value = _binary(op, a, b)
        registers[code[i, 1]] = value


@inlined
def _binary(op: int, a: float, b: float) -> float:
    if op == 1:
        return a / b
    if op == 2:
        return np.power(a, b)
    if op == 3:
        return math.atan2(a, b)
    return min(a, b) if op == 4 else max(a, b) if op == 5 else 1.0 * (a == b)


@inlined
def _unary(op: int, a: float) -> float:
    if op < 3:
        return math.sin(a) if op == 0 else math.cos(a) if op == 1 else math.tan(a)
    if op < 6:
        return math.asin(a) if op == 3 else math.acos(a) if op == 4 else math.atan(a)
    if op < 9:
        return math.sinh(a) if op == 6 else math.cosh(a) if op == 7 else math.tanh(a)
    if op < 12:
        return math.exp(a) if op == 9 else math.log(a) if op == 10 else math.log10(a)
    if op < 15:
        return math.sqrt(a) if op == 12 else math.erf(a) if op == 13 else abs(a)
    return np.sign(a) if op == 15 else (1 + np.sign(a)) / 2
