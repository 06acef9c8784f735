"""From a tree to LaTeX. Users' names stay text."""

import re

from langevinfit.expressions.printing import as_text, is_negative, needs_brackets
from langevinfit.expressions.tree import PI, Expr

_GREEK = (
    "alpha|beta|gamma|delta|epsilon|zeta|eta|theta|kappa|lambda|mu|nu|xi|rho|sigma|tau|phi|chi|psi|"
    "omega|Gamma|Delta|Theta|Lambda|Sigma|Phi|Psi|Omega"
)
_ESCAPES = {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "<": "$<$", ">": "$>$"}


def latex_name(word: str) -> str:
    """A letter with a subscript where it looks like one: Fx, vx, k0, tau_p, k[1]."""
    letter = rf"({_GREEK}|[A-Za-z])"
    if parts := re.fullmatch(rf"{letter}(?:_([A-Za-z0-9]+)|\[?([xyz]{{0,2}}[0-9]*)\]?)", word):
        head, tail = "\\" * (len(parts[1]) > 1) + parts[1], parts[2] or parts[3]
        return f"{head}_{{{tail}}}" if tail else head
    text = re.sub(r"[\\^~<>#$%&_{}]", lambda c: _ESCAPES.get(c[0], "\\" + c[0]), word.strip())
    return rf"\text{{{text}}}"


def as_latex(expr: Expr) -> str:
    def factor(part: Expr) -> str:
        return rf"\left({as_latex(part)}\right)" if needs_brackets(part) else as_latex(part)

    if expr.op == "name":
        return latex_name(expr.text)
    if expr is PI:
        return r"\pi"
    if expr.op == "number":
        return re.sub(r"e\+?(-?)0*([0-9]+)", r" \\times 10^{\1\2}", as_text(expr))
    a, b = expr.args[0], expr.args[-1]
    if expr.op == "+":
        rest = (f" - {factor(-t)}" if is_negative(t) else f" + {factor(t)}" for t in expr.args[1:])
        return as_latex(a) + "".join(rest)
    if expr.op == "*":
        gap = r" \cdot " if as_latex(b)[0].isdigit() else r"\,"
        return f"-{factor(b)}" if expr.is_negation else factor(a) + gap + factor(b)
    if expr.op == "/":
        return rf"\frac{{{as_latex(a)}}}{{{as_latex(b)}}}"
    if expr.op == "^":
        base = rf"\left({as_latex(a)}\right)" if a.args or is_negative(a) else as_latex(a)
        return f"{{{base}}}^{{{as_latex(b)}}}"
    inside = ", ".join(map(as_latex, expr.args))
    special = {"sqrt": rf"\sqrt{{{inside}}}", "abs": rf"\left|{inside}\right|"}
    operator = expr.op.replace("_", "")
    return special.get(expr.op, rf"\operatorname{{{operator}}}\left({inside}\right)")
