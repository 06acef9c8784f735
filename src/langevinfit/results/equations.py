"""A fitted function as equations: in text, in LaTeX, or as a formula to type back in."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from langevinfit.data.layout import state_names
from langevinfit.expressions.latex import as_latex, latex_name
from langevinfit.expressions.printing import as_text, is_negative, needs_brackets
from langevinfit.expressions.tree import ONE, ZERO, Expr, number, substitute
from langevinfit.results.function import FittedFunction
from langevinfit.results.numbers import latex_number, rounded, with_error
from langevinfit.results.shown import shown
from langevinfit.terms.basis import Basis, LinearPSF
from langevinfit.terms.formula import Formula
from langevinfit.terms.functions.coupling import ALIGNING, RADIAL, TURNING, Coupling
from langevinfit.terms.joined import Joined
from langevinfit.terms.pairs.formula import PairFormula
from langevinfit.terms.psf import PSF
from langevinfit.terms.states import component_names

MOST_LISTED = 40  # parameters of a user's own function
_DIRECTIONS = {RADIAL: "(x_i - x_j)/r", ALIGNING: "(v_j - v_i)", TURNING: "sin(a_j - a_i)"}


class Style(NamedTuple):
    expression: Callable[[Expr], str]
    name: Callable[[str], str]
    number: Callable[[str], str]
    words: Callable[[str], str]
    brackets: str


TEXT = Style(as_text, str, str, str, "({})")
LATEX = Style(
    as_latex, latex_name, latex_number, lambda text: latex_name(f" {text}"), r"\left({}\right)"
)


class Equation(NamedTuple):
    """A printed equation, name = the rows in turn. With no name it is a remark.

    One that is `inset` gives the value of a parameter.
    """

    name: str
    rows: list[str]
    inset: bool = False


def text_lines(function: FittedFunction) -> list[str]:
    """The function as lines of text, with a blank one before each remark and after each sum."""
    lines, after_sum = list[str](), False
    for name, (first, *rest), inset in _Writer(function, TEXT).equations():
        if lines and (after_sum or not name):
            lines.append("")
        start = "    " * inset + f"{name} = " * bool(name)
        lines += [start + first, *(" " * len(start) + row for row in rest)]
        after_sum = (bool(name) and first[0] in "+0") or bool(rest) or first.startswith("- ")
    return lines


def latex_lines(function: FittedFunction) -> list[str]:
    """The function as lines of an `aligned` environment, with three terms on each."""
    lines = []
    for name, rows, _ in _Writer(function, LATEX).equations():
        first, *rest = (" ".join(rows[k : k + 3]) for k in range(0, len(rows), 3))
        lines.append(f"{name} &{'= ' * bool(name)}{first.removeprefix('+ ')}")
        lines += [rf"&\quad {part}" for part in rest]
    return lines


def formulas(function: FittedFunction) -> list[str] | None:
    """A formula for each component, with the numbers as printed. None if there is no such form."""
    model, _, _, *columns = shown(function)
    if model.expressions is None or model.kernels:
        return None
    numbers = map(number, map(rounded, *columns))
    values = dict(zip(model.symbols, numbers, strict=True))
    return [as_text(substitute(expr, values), exact=True) for expr in model.expressions]


class _Writer:
    def __init__(self, function: FittedFunction, style: Style) -> None:
        self._style, self._function, self._shown = style, function, shown(function)
        self._index = {key: j for j, key in enumerate(function.model.param_names)}
        self._lost = function.unidentified

    def equations(self) -> list[Equation]:
        model = self._shown.model
        parts = model.parts if isinstance(model, Joined) else (model,)
        if len(parts) > 1 and model.basis is not None:
            return self._sums(model.basis)
        found = [Equation("", [self._style.words("The sum of:")])] * (len(parts) > 1)
        for part in parts:
            found += self._sums(part.basis) if isinstance(part, LinearPSF) else self._typed(part)
        return found

    def _value(self, key: str, signed: bool) -> str:
        j, style = self._index[key], self._style
        if signed and key in self._function.family.shared:
            return style.words("(shared with the force)")
        if key in self._lost:
            return style.words("(not identified)")
        value = self._shown.values[j] if signed else abs(self._shown.values[j])
        if key in self._function.family.fixed:
            return f"({style.number(f'{value:.12g}')}{style.words(', fixed')})"
        return style.number(with_error(value, self._shown.errors[j], self._shown.steps[j]))

    def _typed(self, model: PSF) -> list[Equation]:
        style, names = self._style, component_names(*model.shape, model.hidden)
        if isinstance(model, PairFormula):
            coupling, kernel = model.pair
            found = [self._heading(coupling), Equation("k", [style.expression(kernel)])]
        elif not isinstance(model, Formula):
            found = [Equation(names[0][0], [style.words(repr(model))])]
        else:
            pairs = zip(["U"] if model.form == "potential" else names, model.as_typed, strict=True)
            found = [Equation("F", [style.words("-grad U")])] * (model.form == "potential")
            found += [Equation(style.name(name), [style.expression(expr)]) for name, expr in pairs]
        listed = model.expressions is not None or len(model.param_names) <= MOST_LISTED
        keys = model.param_names if listed else ()
        return found + [Equation(style.name(key), [self._value(key, True)], True) for key in keys]

    def _heading(self, coupling: Coupling) -> Equation:
        cutoff = coupling.geometry.cutoff
        within = f" within r < {cutoff:g}" if cutoff < np.inf else ""
        text = f"Pairs, {coupling.label}: k(r) {_DIRECTIONS[coupling.kind]} from each j{within}"
        return Equation("", [self._style.words(text)])

    def _row(self, key: str, part: Expr) -> str:
        style, flip = self._style, is_negative(part)
        factor = style.expression(part := -part if flip else part)
        factor = style.brackets.format(factor) if needs_brackets(part) else factor
        if not key:
            return f"{'-' if flip else '+'} {factor}"
        if key in self._function.family.shared:
            note = "    [shared with the force]" * (style is TEXT)
            return (
                f"{'-' if flip else '+'} {style.name(key)}{f' {factor}' * (part is not ONE)}{note}"
            )
        negative = self._shown.values[self._index[key]] < 0
        sign = "-" if negative != flip and key not in self._lost else "+"
        named = style is TEXT and key.isidentifier() and key not in part.names
        note = f"    [{'-' * int(negative)}{key}]" if named else ""
        return f"{sign} {self._value(key, False)}{'' if part is ONE else ' ' + factor}{note}"

    def _sums(self, basis: Basis) -> list[Equation]:
        """The weighted sums of a basis: for each component, the potential, and each pair kernel."""
        labelled = [*zip(basis.labels, basis.terms, strict=True), *(("", t) for t in basis.known)]
        potential = [self._row(key, term.potential) for key, term in labelled if term.potential]
        kernels, found, style = defaultdict(list), [], self._style
        for key, term in labelled:
            if term.pair:
                kernels[term.pair.coupling].append(self._row(key, term.pair.kernel))
        for i, name in enumerate(component_names(basis.dim, basis.rank, basis.hidden)):
            rows = [f"- dU/d{state_names(basis.dim)[i]}"] if potential else []
            own = ((key, term.parts[i]) for key, term in labelled if not term.potential)
            rows += [self._row(key, part) for key, part in own if part is not ZERO]
            if any(i in range(basis.dim)[coupling.axes] for coupling in kernels):
                rows.append(f"+ {style.words('pairs')}")
            found.append(Equation(style.name(name), rows or ["0"]))
        found += [Equation("U", potential)] if potential else []
        for coupling, rows in kernels.items():
            found += [self._heading(coupling), Equation("k", rows)]
        return found
