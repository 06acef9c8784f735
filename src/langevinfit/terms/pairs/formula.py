"""A pair kernel with parameters of its own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from langevinfit.data.tracks.tracks import Tracks
from langevinfit.data.units import Units
from langevinfit.expressions.functions import derivative
from langevinfit.expressions.printing import as_text
from langevinfit.expressions.tree import ZERO, Expr, number, substitute, walk
from langevinfit.terms.basis import Basis, Term
from langevinfit.terms.functions.coupling import Coupling, Pair
from langevinfit.terms.functions.function import Function
from langevinfit.terms.functions.pairs import PairFunction
from langevinfit.terms.functions.symbolic import is_linear
from langevinfit.terms.psf import PSF


@dataclass(frozen=True, repr=False)
class PairFormula(PSF):
    pair: Pair
    dim: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.dim, 1

    @cached_property
    def param_names(self) -> tuple[str, ...]:
        return tuple(p.text for p in walk([self.pair.kernel]) if p.op == "name" and p.text != "r")

    @property
    def variables(self) -> frozenset[str]:
        return frozenset(self.pair.coupling.variables(self.dim))

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (ZERO,) * self.dim

    @property
    def kernels(self) -> dict[Coupling, Expr]:
        return {self.pair.coupling: self.pair.kernel}

    @cached_property
    def basis(self) -> Basis | None:
        (coupling, kernel), names = self.pair, self.param_names
        if not is_linear([kernel], names):
            return None

        def term(part: Expr, label: str = "") -> Term:
            return Term(self.expressions, label, pair=Pair(coupling, part))

        rest = substitute(kernel, dict.fromkeys(names, ZERO))
        terms = tuple(term(derivative(kernel, word), word) for word in names)
        return Basis(self.dim, 1, terms, (term(rest),) * (rest is not ZERO))

    def bind(self, tracks: Tracks, rank: int) -> PairFormula:
        return self

    def holding(self, values: Mapping[str, float]) -> PairFormula:
        kernel = substitute(self.pair.kernel, {key: number(value) for key, value in values.items()})
        return PairFormula(self.pair._replace(kernel=kernel), self.dim)

    def standardised(self, units: Units) -> Function:
        return PairFunction(self.pair, self.param_names, units)

    def __repr__(self) -> str:
        return f"{self.pair.coupling.label} kernel {as_text(self.pair.kernel)}"
