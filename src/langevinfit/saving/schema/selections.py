"""The saved fields of a search and of its choice of terms."""

from typing import Any

import numpy as np

from langevinfit.saving.schema.models import BASIS
from langevinfit.saving.schema.rules import (
    EXTENDED,
    FINITE,
    POSITIVE,
    SWITCH,
    TEXT,
    Record,
    array,
    instance,
    mapping,
    number,
    one_of,
    optional,
    sequence,
    whole,
)
from langevinfit.selection.choose import Selection
from langevinfit.selection.criteria import CRITERIA
from langevinfit.selection.result import SparsityResult
from langevinfit.terms.basis import MAX_TERMS


def _is_support(terms: Any, library: int) -> bool:
    return len(set(terms)) == len(terms) and all(term < library for term in terms)


_INDEX = whole(0, MAX_TERMS)
_SUPPORTS = sequence(sequence(_INDEX, kind=list), "sizes", list)
_INFORMATION = sequence(number("a number below infinity", lambda v: v < np.inf), "sizes", list)

RECORDS = {
    "search": Record(
        SparsityResult,
        {
            "p": _INDEX,
            "total_info": FINITE,
            "method": TEXT,
            "best_info_by_k": _INFORMATION,
            "best_support_by_k": _SUPPORTS,
            "best_coeffs_by_k": sequence(optional(array("finite numbers", "_")), "sizes", list),
            "second_info_by_k": _INFORMATION,
            "second_support_by_k": _SUPPORTS,
        },
        {
            "there must be an entry for each size": lambda s: len(s.best_info_by_k) == s.p + 1,
            "each support must have its size in distinct terms": lambda s: all(
                _is_support(terms, s.p) and len(terms) == (k if info > -np.inf else 0)
                for supports, infos in (
                    (s.best_support_by_k, s.best_info_by_k),
                    (s.second_support_by_k, s.second_info_by_k),
                )
                for k, (terms, info) in enumerate(zip(supports, infos, strict=True))
            ),
            "each term of a support must have a coefficient": lambda s: all(
                len(terms) == (0 if values is None else len(values))
                for terms, values in zip(s.best_support_by_k, s.best_coeffs_by_k, strict=True)
            ),
        },
    ),
    "selection": Record(
        Selection,
        {
            "library": BASIS,
            "names": sequence(TEXT),
            "search": instance(SparsityResult, "a search"),
            "criterion": one_of(*CRITERIA),
            "p": number("between 0 and 1", lambda v: 0 < v < 1),
            "tau": POSITIVE,
            "gamma": number("from 0 to 1", lambda v: 0 <= v <= 1),
            "support": sequence(_INDEX),
            "certified": SWITCH,
            "runner_up": optional(sequence(_INDEX)),
            "margin": EXTENDED,
            "drop_costs": mapping(EXTENDED),
            "restored": sequence(_INDEX),
        },
        {
            "a runner-up must have a finite margin": lambda s: (
                s.runner_up is None or np.isfinite(s.margin)
            ),
            "the search must be of the library": lambda s: s.search.p == len(s.library),
            "the terms must be those of the library": lambda s: (
                {*s.drop_costs} <= {*s.library.labels} <= {*s.names}
                and all(
                    _is_support(t or (), s.search.p) for t in (s.support, s.runner_up, s.restored)
                )
            ),
        },
    ),
}
