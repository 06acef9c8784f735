"""Expression trees. Equal trees are one object, so shared parts are computed once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

_known: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Expr:
    """A node of an expression: a "number", a "name", or an operation `op` on its `args`.

    The operations are "+" (of any number of terms), "*", "/", "^" and the functions.
    """

    op: str
    args: tuple[Expr, ...]
    value: float
    text: str  # a name, or how a number is shown
    names: frozenset[str] = field(repr=False)
    depth: int = field(repr=False)

    def __add__(self, other: Expr | float) -> Expr:
        return total([self, _lift(other)])

    def __sub__(self, other: Expr | float) -> Expr:
        return self + -_lift(other)

    def __neg__(self) -> Expr:
        if self.op == "number":
            negated = self.text[1:] if self.text.startswith("-") else f"-{self.text}"
            return number(-self.value, negated if self.text else "")
        return self.args[1] if self.is_negation else node("*", MINUS_ONE, self)

    def __mul__(self, other: Expr | float) -> Expr:
        other = _lift(other)
        if ZERO in (self, other):
            return ZERO
        for a, b in ((self, other), (other, self)):
            if a in (ONE, MINUS_ONE):
                return b if a is ONE else -b
        if self.is_negation or other.is_negation:
            return -(-self * other if self.is_negation else self * -other)
        if self.is_plain_number and other.is_plain_number:
            return number(self.value * other.value)
        return node("*", other, self) if other.is_plain_number else node("*", self, other)

    def __truediv__(self, other: Expr | float) -> Expr:
        if self.is_negation:
            return -(-self / other)
        return self if _lift(other) is ONE or self is ZERO else node("/", self, _lift(other))

    def __pow__(self, other: Expr | float) -> Expr:
        other = _lift(other)
        if self.op == "sqrt" and other is number(2):  # smooth at zero, unlike the root
            return self.args[0]
        return ONE if other is ZERO else self if other is ONE else node("^", self, other)

    @property
    def is_negation(self) -> bool:
        return self.op == "*" and self.args[0] is MINUS_ONE

    @property
    def is_plain_number(self) -> bool:
        return self.op == "number" and not self.text

    @property
    def jumps(self) -> bool:
        """Whether it changes by steps, which its derivative does not show."""
        return self.op in ("sign", "step", "equals")

    def __reduce__(self) -> tuple[Any, ...]:
        return _interned, (self.op, self.args, self.value, self.text)


def names_in(exprs: Iterable[Expr]) -> frozenset[str]:
    return frozenset[str]().union(*(expr.names for expr in exprs))


def _interned(op: str, args: tuple[Expr, ...], value: float, text: str) -> Expr:
    key = op, args, value, text
    if (found := _known.get(key)) is None:
        names = frozenset([text]) if op == "name" else names_in(args)
        depth = 1 + max((arg.depth for arg in args), default=0)
        found = _known.setdefault(key, Expr(*key, names, depth))
    return found


def number(value: float, shown: str = "") -> Expr:
    return _interned("number", (), float(value) + 0.0, shown)


def name(text: str) -> Expr:
    return _interned("name", (), 0.0, text)


def node(op: str, *args: Expr) -> Expr:
    return _interned(op, args, 0.0, "")


def _lift(value: Expr | float) -> Expr:
    return value if isinstance(value, Expr) else number(value)


ZERO, ONE, MINUS_ONE, PI = number(0), number(1), number(-1), number(np.pi, "pi")


def total(terms: Iterable[Expr]) -> Expr:
    kept = [term for term in terms if term is not ZERO]
    if all(term.is_plain_number for term in kept):
        return number(sum(term.value for term in kept))
    return kept[0] if len(kept) == 1 else node("+", *kept)


def walk(roots: Iterable[Expr]) -> Iterator[Expr]:
    """Each distinct node once, after its arguments."""
    seen: set[Expr] = set()

    def visit(expr: Expr) -> Iterator[Expr]:
        if expr not in seen:
            seen.add(expr)
            for arg in expr.args:
                yield from visit(arg)
            yield expr

    for root in roots:
        yield from visit(root)


def substitute(expr: Expr, replacements: Mapping[str, Expr] | Mapping[Expr, Expr]) -> Expr:
    """Replace names, or whole parts."""
    parts = {name(key) if isinstance(key, str) else key: new for key, new in replacements.items()}
    names = names_in(parts)
    builders: dict[str, Callable[..., Expr]] = {
        "+": lambda *terms: total(terms),
        "*": Expr.__mul__,
        "/": Expr.__truediv__,
        "^": Expr.__pow__,
    }

    @cache
    def rebuilt(part: Expr) -> Expr:
        if part in parts or part.op == "name" or part.names.isdisjoint(names):
            return parts.get(part, part)
        args = map(rebuilt, part.args)
        return builders[part.op](*args) if part.op in builders else node(part.op, *args)

    return rebuilt(expr)
