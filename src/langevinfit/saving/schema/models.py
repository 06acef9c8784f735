"""The saved fields of bases, formulas and pair terms."""

from collections.abc import Hashable
from typing import Any

from langevinfit.data.dataset import MAX_DIM
from langevinfit.data.neighbours import Geometry
from langevinfit.expressions.tree import ZERO, Expr
from langevinfit.saving.schema.rules import (
    FINITE,
    NON_NEGATIVE,
    SWITCH,
    TEXT,
    Record,
    instance,
    number,
    one_of,
    optional,
    sequence,
    such,
    whole,
)
from langevinfit.terms.basis import Basis, LinearPSF, Term
from langevinfit.terms.formula import Formula
from langevinfit.terms.functions.coupling import KINDS, TURNING, Coupling, Pair
from langevinfit.terms.joined import Joined
from langevinfit.terms.pairs.formula import PairFormula
from langevinfit.terms.psf import PSF
from langevinfit.terms.states import component_names


def _is_key(value: Any) -> bool:
    """Whether it is hashable all the way down."""
    return all(map(_is_key, value)) if isinstance(value, tuple) else isinstance(value, Hashable)


def _fits_in(pair: Pair, dim: int) -> bool:
    return pair.coupling.space + (pair.coupling.kind == TURNING) <= dim


_DIM, _RANK = whole(1, MAX_DIM), whole(0, 2)
_EXPRESSION, _TERM = instance(Expr, "an expression"), instance(Term, "a term")
_PAIR = instance(Pair, "a pair")
MODEL, BASIS = instance(PSF, "a model"), instance(Basis, "a basis")

RECORDS = {
    "basis": Record(
        Basis,
        {
            "dim": _DIM,
            "rank": _RANK,
            "terms": sequence(_TERM),
            "known": sequence(_TERM),
            "sums_to_one": SWITCH,
        },
        {
            "each term must have one part for each component": lambda b: (
                {len(t.parts) for t in b.terms + b.known} <= {len(component_names(b.dim, b.rank))}
            ),
            "a pair term must suit the dimension": lambda b: all(
                _fits_in(t.pair, b.dim) for t in b.terms + b.known if t.pair
            ),
        },
    ),
    "term": Record(
        Term,
        {
            "parts": sequence(_EXPRESSION),
            "label": TEXT,
            "group": such("a key", _is_key),
            "potential": optional(_EXPRESSION),
            "pair": optional(_PAIR),
        },
        {
            "a pair must have a kernel in r alone, and no other part": lambda t: (
                not t.pair or (t.pair.kernel.names <= {"r"} and set(t.parts) == {ZERO})
            )
        },
    ),
    "linear": Record(LinearPSF, {"library": BASIS}),
    "formula": Record(
        Formula,
        {
            "texts": sequence(TEXT),
            "form": one_of("scalar", "axes", "matrix", "potential"),
            "dim": _DIM,
            "rank": _RANK,
            "inputs": sequence(TEXT),
            "per_dataset": sequence(TEXT),
            "datasets": whole(1, 10**9),
            "held": sequence(
                such(
                    "a name and a finite number",
                    lambda v: len(v) == 2 and TEXT.holds(v[0], {}) and FINITE.holds(v[1], {}),
                )
            ),
        },
        {
            "the number of texts must suit the form": lambda f: (
                len(f.texts) == {"axes": f.dim, "matrix": f.dim**2}.get(f.form, 1)
            ),
            "the rank must suit the form": lambda f: (
                f.rank == {"potential": 1, "matrix": 2}.get(f.form, f.rank)
            ),
        },
    ),
    "pair formula": Record(
        PairFormula,
        {"pair": _PAIR, "dim": _DIM},
        {"the pair must suit the dimension": lambda f: _fits_in(f.pair, f.dim)},
    ),
    "sum": Record(Joined, {"parts": sequence(MODEL)}, {"a part is needed": lambda s: len(s.parts)}),
    "pair": Record(Pair, {"coupling": instance(Coupling, "a coupling"), "kernel": _EXPRESSION}),
    "coupling": Record(
        Coupling,
        {
            "kind": one_of(*KINDS),
            "geometry": instance(Geometry, "a geometry"),
            "types": TEXT,
            "on": FINITE,
            "by": FINITE,
            "mutual": SWITCH,
        },
    ),
    "geometry": Record(
        Geometry,
        {"box": sequence(NON_NEGATIVE), "cutoff": number("above zero", lambda v: v > 0)},
        {"the box must have 1 to 3 sides": lambda g: 1 <= len(g.box) <= 3},
    ),
}
