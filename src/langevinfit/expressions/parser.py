"""From text to a tree, by recursive descent. Any mistake is shown where it stands."""

import re
from difflib import get_close_matches
from typing import NamedTuple, NoReturn

import numpy as np

from langevinfit.errors import InputError
from langevinfit.expressions.functions import FUNCTIONS
from langevinfit.expressions.program import value_of
from langevinfit.expressions.tree import PI, Expr, name, node, number, total

MAX_LENGTH, MAX_DEPTH, MAX_EXPONENT = 10_000, 40, 100
_TOO_DEEP = f"The formula nests more than {MAX_DEPTH} operations. Simplify it."

_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
      | (?P<raised>[{_SUPERSCRIPTS}]+)
      | (?P<name>[^\W\d][^\W{_SUPERSCRIPTS}]*(?:\[[0-9]+\])? | `[^`]+`)
      | (?P<mark>\*\*|\S)
      | (?P<end>$))""",
    re.VERBOSE,
)
# As pasted from a paper, or typed from habit.
_SPELLINGS = {
    "**": "^",
    "\N{MINUS SIGN}": "-",
    "\N{EN DASH}": "-",
    "\N{MULTIPLICATION SIGN}": "*",
    "\N{MIDDLE DOT}": "*",
    "\N{GREEK SMALL LETTER PI}": "pi",
    "ln": "log",
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
    "arctan2": "atan2",
}


class _Token(NamedTuple):
    kind: str
    text: str
    column: int


def parse(text: str) -> Expr:
    if not isinstance(text, str):
        raise InputError(f"A formula is text, such as '-k*x', not {type(text).__name__}.")
    if len(text) > MAX_LENGTH:
        raise InputError(f"The formula has over {MAX_LENGTH:,} characters. Use a basis instead.")
    return _Parser(text).whole()


def pointing(text: str, column: int, problem: str) -> InputError:
    """An error that shows the formula, with a mark under this column."""
    start = max(column - 50, 0)
    shown = "".join(c if c.isprintable() else " " for c in text[start : column + 40])
    return InputError(f"{problem}\n    {shown}\n    {' ' * (column - start)}^")


def column_of(text: str, word: str) -> int:
    return next((token.column for token in _tokens(text) if token.text == word), 0)


def _tokens(text: str) -> list[_Token]:
    found = [(str(match.lastgroup), match) for match in _TOKEN.finditer(text)]
    return [_Token(kind, _SPELLINGS.get(m[kind], m[kind]), m.start(kind)) for kind, m in found]


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._ahead, self._nesting = text, _tokens(text)[::-1], 0

    def whole(self) -> Expr:
        expr = self._sum()
        self._expect("", "This bracket was never opened." if self._next.text == ")" else "")
        return expr

    @property
    def _next(self) -> _Token:
        return self._ahead[-1]

    def _take(self, *marks: str) -> str:
        return self._ahead.pop().text if self._next.text in marks else ""

    def _fail(self, token: _Token, problem: str) -> NoReturn:
        raise pointing(self._text, token.column, problem)

    def _expect(self, mark: str, otherwise: str) -> None:
        token = self._next
        if token.text == mark:
            self._ahead.pop()
        elif token.kind in ("number", "name") or token.text == "(":
            self._fail(token, "An operator is missing here. Write * for a product.")
        elif token.text == ",":
            self._fail(token, "Write decimals with a point, and give one formula for each axis.")
        elif token.text == "=":
            self._fail(token, "Give only the right-hand side of the equation.")
        else:
            self._fail(token, otherwise or f"{token.text!r} has no meaning in a formula.")

    def _checked(self, expr: Expr, token: _Token) -> Expr:
        if expr.depth > MAX_DEPTH:
            self._fail(token, _TOO_DEEP)
        divides_by_zero = expr.op == "/" and not expr.args[1].names and not value_of(expr.args[1])
        if divides_by_zero or not (expr.names or np.isfinite(value_of(expr))):
            self._fail(token, "This does not give a finite number. Correct it.")
        return expr

    def _sum(self) -> Expr:
        token, terms = self._next, [self._product()]
        while sign := self._take("+", "-"):
            terms.append(self._product() if sign == "+" else -self._product())
        return self._checked(total(terms), token)

    def _product(self) -> Expr:
        expr = self._signed()
        while (token := self._next).text in ("*", "/"):
            self._ahead.pop()
            right = self._signed()
            expr = self._checked(expr * right if token.text == "*" else expr / right, token)
        return expr

    def _signed(self) -> Expr:
        self._nesting += 1
        if self._nesting > MAX_DEPTH:
            self._fail(self._next, _TOO_DEEP)
        sign = self._take("+", "-")
        expr = self._signed() if sign else self._power()
        self._nesting -= 1
        return -expr if sign == "-" else expr

    def _power(self) -> Expr:
        base, token = self._atom(), self._next
        if token.kind == "raised":
            digits = self._ahead.pop().text.translate(str.maketrans(_SUPERSCRIPTS, "0123456789"))
            exponent = number(float(digits))
        elif self._take("^"):
            exponent = self._signed()
        else:
            return base
        if base.names and not exponent.names and abs(value_of(exponent)) > MAX_EXPONENT:
            self._fail(token, f"The exponent exceeds {MAX_EXPONENT}. Use a smaller one.")
        return self._checked(base**exponent, token)

    def _atom(self) -> Expr:
        token = self._ahead.pop()
        if token.kind == "number":
            return self._checked(number(float(token.text)), token)
        if token.text == "(":
            expr = self._sum()
            self._close(token)
            return expr
        if token.kind != "name":
            found = "the formula ends" if token.kind == "end" else f"it has {token.text!r}"
            self._fail(token, f"A number, a name or a bracket belongs here, but {found}.")
        if self._next.text == "(":
            return self._call(token)
        if token.text in FUNCTIONS:
            self._fail(token, f"{token.text} is a function. Put its argument in brackets.")
        if self._next.text == ".":
            self._fail(token, "Write a function by its bare name, such as exp(x).")
        return PI if token.text == "pi" else name(token.text.strip("`"))

    def _close(self, opening: _Token) -> None:
        if self._next.kind == "end":
            self._fail(opening, "This bracket is never closed.")
        self._expect(")", "")

    def _call(self, token: _Token) -> Expr:
        if token.text not in FUNCTIONS:
            close = get_close_matches(token.text.lower(), FUNCTIONS, 1, 0.7)
            hint = f"Did you mean {close[0]}?" if close else "Write * for a product."
            self._fail(token, f"There is no function {token.text[:40]!r}. {hint}")
        opening, args = self._ahead.pop(), [self._sum()]
        while self._take(","):
            args.append(self._sum())
        self._close(opening)
        allowed = FUNCTIONS[token.text].arguments
        if len(args) not in allowed:
            wanted = f"{allowed[0]} to {allowed[-1]}" if len(allowed) > 1 else allowed[0]
            self._fail(token, f"{token.text} takes {wanted} argument(s), not {len(args)}.")
        if token.text.startswith("bspline"):
            order = args[: token.text == "bspline_slope"]
            knots = args[len(order) + 1 :]
            numbers = not any(arg.names for arg in (*order, *knots))
            if not numbers or np.any(np.diff([value_of(knot) for knot in knots]) < 0):
                self._fail(token, "The knots of a B-spline must be numbers, in rising order.")
        return self._checked(node(token.text, *args), token)
