"""From a tree to text that parses back to it."""

import re

from langevinfit.expressions.tree import Expr

_SUM, _PRODUCT, _POWER, _ATOM = range(4)


def as_text(expr: Expr, exact: bool = False) -> str:
    """Write an expression as text. Unless `exact`, computed numbers are shortened."""

    def inner(part: Expr, least: int) -> str:
        text = as_text(part, exact)
        return text if _binding(part) >= least else f"({text})"

    if expr.op == "name":
        return expr.text if expr.text.split("[")[0].isidentifier() else f"`{expr.text}`"
    if expr.op == "number":
        if expr.text and (not exact or "pi" in expr.text):
            return expr.text
        return repr(expr.value).removesuffix(".0") if exact else f"{expr.value:.12g}"
    a, b = expr.args[0], expr.args[-1]
    if expr.op == "+":
        rest = (
            f" - {inner(-term, _PRODUCT)}" if is_negative(term) else f" + {inner(term, _PRODUCT)}"
            for term in expr.args[1:]
        )
        return as_text(a, exact) + "".join(re.sub(r"^ \+ -", " - ", term) for term in rest)
    if expr.is_negation:
        return f"-{inner(b, _PRODUCT)}"
    if expr.op in ("*", "/"):
        left = as_text(a, exact) if a.op == "number" else inner(a, _PRODUCT)
        return f"{left}{expr.op}{inner(b, _PRODUCT if expr.op == '*' else _POWER)}"
    if expr.op == "^":
        return f"{inner(a, _ATOM)}^{inner(b, _ATOM)}"
    return f"{expr.op}({', '.join(as_text(arg, exact) for arg in expr.args)})"


def needs_brackets(expr: Expr) -> bool:
    """Whether an expression must be put in brackets to follow a coefficient."""
    return _binding(expr) == _SUM


def is_negative(expr: Expr) -> bool:
    return expr.is_negation or (expr.op == "number" and expr.value < 0)


def _binding(expr: Expr) -> int:
    if is_negative(expr):
        return _SUM
    return {"+": _SUM, "*": _PRODUCT, "/": _PRODUCT, "^": _POWER}.get(expr.op, _ATOM)
