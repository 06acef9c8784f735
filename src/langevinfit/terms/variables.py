"""Which names in a formula are coordinates, and along which of them it repeats."""

import re
from collections.abc import Sequence, Set
from fractions import Fraction
from math import lcm

import numpy as np

from langevinfit.checks import counted
from langevinfit.data.layout import state_names
from langevinfit.expressions.functions import derivative
from langevinfit.expressions.parser import column_of, parse, pointing
from langevinfit.expressions.program import value_of
from langevinfit.expressions.tree import Expr, name, names_in, substitute
from langevinfit.numerics.arrays import Floats

_LETTERED = re.compile(r"v|v?[xyz]")
_NUMBERED = re.compile(r"(?:x|v|vx)([0-9]+)")


def _coordinates(names: Set[str], numbered: bool = False) -> dict[str, int]:
    """The axis of each name that is a position or a velocity.

    Beside x, y or z, a name such as x0 or v0 is free to be a parameter.
    """
    lettered = {word: max("xyz".find(word[-1]), 0) for word in names if _LETTERED.fullmatch(word)}
    indexed = {match[0]: int(match[1]) for match in map(_NUMBERED.fullmatch, names) if match}
    if numbered or (not lettered and any("x" in word for word in indexed)):
        return lettered | indexed
    return lettered


def least_dim(text: str) -> int:
    return 1 + max(_coordinates(parse(text).names).values(), default=0)


def read(texts: Sequence[str], dim: int, hidden: Sequence[str] = ()) -> list[Expr]:
    """Parse formulas that belong together, and spell their coordinates as `state_names` does."""
    exprs, state = [parse(text) for text in texts], state_names(dim)
    found = _coordinates(names_in(exprs) - {*hidden}, dim > 3)
    for word, axis in sorted(found.items()):
        if axis >= dim or (word == "v" and dim > 1) or (dim > 3 and not _NUMBERED.fullmatch(word)):
            text = next(text for text, e in zip(texts, exprs, strict=True) if word in e.names)
            problem = f"In {counted(dim, 'dimension')} the variables are {', '.join(state)}."
            remedy = f"If {word} is a parameter, give it another name."
            raise pointing(text, column_of(text, word), f"{problem} {remedy}")
    usual = {word: name(state[axis + dim * word.startswith("v")]) for word, axis in found.items()}
    return [substitute(expr, usual) for expr in exprs]


def periods(exprs: Sequence[Expr], dim: int) -> Floats:
    """The period along each axis that enters through sines and cosines alone, and else NaN."""
    return np.array([_period(exprs, axis) for axis in state_names(dim)[:dim]])


def _period(exprs: Sequence[Expr], axis: str) -> float:
    rates, pending, seen = set[float](), list(exprs), set[Expr]()
    while pending:
        if (expr := pending.pop()) in seen or axis not in expr.names:
            continue
        seen.add(expr)
        if expr.op == "name":
            return np.nan
        if expr.op in ("sin", "cos", "tan") and not (slope := derivative(*expr.args, axis)).names:
            rates.add(abs(value_of(slope)))
        else:
            pending += expr.args
    slowest = min(rates - {0.0}, default=0.0)
    if not slowest:
        return np.nan
    cycles = lcm(*(Fraction(rate / slowest).limit_denominator(32).denominator for rate in rates))
    turns = cycles * np.array(list(rates)) / slowest
    return 2 * np.pi * cycles / slowest if np.allclose(turns, np.round(turns)) else np.nan
