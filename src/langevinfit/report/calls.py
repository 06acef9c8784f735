"""The calls that made a fit, as text."""

from itertools import count
from math import comb
from typing import Any

import numpy as np

from langevinfit.results.result import Result
from langevinfit.terms.basis import Basis, LinearPSF
from langevinfit.terms.formula import Formula
from langevinfit.terms.libraries import monomials
from langevinfit.terms.states import RANKS, component_names, uses_velocity


def calls(fit: Result) -> list[str]:
    hidden = f", hidden={list(fit.data.layout.hidden)}" * bool(fit.data.layout.hidden)
    lines = [f"engine = lf.{fit.dynamics.capitalize()}LangevinInference(tracks{hidden})"]
    for method, keywords in fit.calls:
        typed = {key: _code(value) for key, value in keywords.items()}
        arguments = (f"{key}={code}" for key, code in typed.items() if code not in ("None", "{}"))
        lines.append(f"fit = engine.{method}({', '.join(arguments)})")
    return lines


def _code(value: Any) -> str:
    """As it could be typed. A basis that is not a whole polynomial is shown by its labels."""
    value = value.basis if isinstance(value, LinearPSF) else value
    if isinstance(value, Basis):
        velocity, rank = uses_velocity(value.variables, value.dim), RANKS[value.rank]
        variables, outputs = value.dim * (1 + velocity), len(component_names(value.dim, value.rank))
        order = next(k for k in count() if outputs * comb(k + variables, k) >= len(value))
        whole = outputs * comb(order + variables, order) == len(value)
        if whole and monomials(order, value.dim, velocity, rank=rank) == value:
            further = ", velocity=True" * velocity + f", rank={rank!r}" * (rank != "vector")
            return f"lf.monomials({order}, dim={value.dim}{further})"
    if isinstance(value, Formula):
        texts = np.reshape(
            value.texts, (value.dim + len(value.hidden),) * 2 if value.form == "matrix" else -1
        ).tolist()
        further = f", per_dataset={list(value.per_dataset)}" * bool(value.per_dataset)
        further += f", per_track={list(value.per_track)}" * bool(value.per_track)
        further += f", hidden={list(value.hidden)}" * bool(value.hidden)
        maker = "potential" if value.form == "potential" else "formula"
        return f"lf.{maker}({texts[0] if len(texts) == 1 else texts!r}{further})"
    return repr(value.tolist() if isinstance(value, np.ndarray) else value)
