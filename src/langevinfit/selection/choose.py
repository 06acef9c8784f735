"""From a fit of the whole library to a choice of terms, and how decisive it was."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from langevinfit.errors import InputError
from langevinfit.fit.fit import Fit
from langevinfit.models.basis import Basis
from langevinfit.selection.criteria import criterion_name, penalties
from langevinfit.selection.result import SparsityResult
from langevinfit.selection.scorer import Scorer
from langevinfit.selection.search import CHOICE_ONLY, WHOLE_FRONT, search

_CLOSE = 2.0  # a margin of e^2 in likelihood


@dataclass(frozen=True)
class Selection:
    """Margins and costs are in nats of the criterion's score."""

    library: Basis
    search: SparsityResult
    criterion: str
    p: float
    tau: float
    gamma: float
    support: tuple[int, ...]
    certified: bool  # that no support scores higher, and none beats the runner-up
    runner_up: tuple[int, ...] | None
    margin: float  # over the runner-up
    drop_costs: dict[str, float]  # by term, with its group; infinite for one that had to stay

    def notes(self) -> Iterator[str]:
        labels, level = self.library.labels, f" (p = {self.p:g})" * (self.criterion == "PASTIS")
        proof = "An exact search proves that no other set scores higher."
        if not self.certified:
            proof = f"The search was {self.search.method}"
            proof += "." if "not certified" in proof else ", which does not certify its choice."
        yield f"{self.criterion}{level} keeps {len(self.support)} of {len(labels)} terms. {proof}"
        if self.runner_up is not None:
            chosen, rival = set(self.support), set(self.runner_up)
            changes = [
                f"{verb} {', '.join(labels[j] for j in sorted(terms))}"
                for verb, terms in (("adds", rival - chosen), ("drops", chosen - rival))
                if terms
            ]
            verdict = ": a close call" * (self.margin < _CLOSE)
            differs = " and ".join(changes)
            yield f"The runner-up {differs}, and scores {self.margin:.3g} less{verdict}."
        if costs := [f"{k} {v:.3g}" for k, v in self.drop_costs.items() if v < np.inf]:
            yield f"Score lost by dropping each term: {'; '.join(costs)}."
        if self.criterion in ("BIC", "EBIC"):
            yield f"{self.criterion} depends on the unit of time, through tau = {self.tau:.6g}."

    def to_dict(self) -> dict[str, Any]:
        return {
            "criterion": self.criterion,
            "method": self.search.method,
            "library": list(self.library.labels),
            "support": list(self.support),
            "certified": self.certified,
            "runner_up": None if self.runner_up is None else list(self.runner_up),
            "margin": None if self.runner_up is None else self.margin,
            "drop_costs": {k: v if v < np.inf else None for k, v in self.drop_costs.items()},
        }


def choose(
    full: Fit,
    criterion: str,
    p: float | None,
    gamma: float | None,
    method: str,
    keep: Any,
    groups: Any,
    beam_width: int | None,
    budget: float | None,
) -> Selection:
    criterion, library = criterion_name(criterion), full.basis
    for value, name, owner in ((p, "p", "PASTIS"), (gamma, "gamma", "EBIC")):
        if value is not None and (criterion != owner or not isinstance(value, Real)):
            raise InputError(f"{name} is a number that belongs to the criterion {owner}.")
    p, gamma = 1e-3 if p is None else p, 0.5 if gamma is None else gamma
    if not len(library):
        raise InputError("The basis is empty, so there is nothing to choose from.")
    grouped = _by_expression(library) if isinstance(groups, str) and groups == "axes" else groups
    if not isinstance(grouped, Iterable) or any(isinstance(g, str | Real) for g in grouped):
        raise InputError("groups must be 'axes', or a list of lists of labels or indices.")
    scorer = Scorer(
        *full.least_squares(), 1e-13, library.indices(keep), map(library.indices, grouped)
    )
    costs = penalties(criterion, scorer.p, scorer.total_info, p, full.duration, gamma)
    front, name = search(scorer, method, costs, beam_width, budget)

    # Every neighbour of the choice is scored, so that its costs and its margin agree.
    chosen = None
    while chosen != (best := front.ranked(costs)[0][1]):
        chosen = best
        front.additions(chosen)
        units, infos = front.removals(chosen)
    (score, _), *rest = front.ranked(costs)
    lost = dict.fromkeys(scorer.terms(best), np.inf)
    for unit, info in zip(units, infos, strict=True):
        without = info - costs[scorer.size(best - {int(unit)})]
        lost |= dict.fromkeys(scorer.units[unit].tolist(), float(score - without))
    return Selection(
        library=library,
        search=front.result(name),
        criterion=criterion,
        p=p,
        tau=full.duration,
        gamma=gamma,
        support=tuple(lost),
        certified=name in (WHOLE_FRONT, CHOICE_ONLY),
        runner_up=tuple(scorer.terms(rest[0][1])) if rest else None,
        margin=score - rest[0][0] if rest else np.inf,
        drop_costs={library.labels[j]: cost for j, cost in lost.items()},
    )


def _by_expression(library: Basis) -> list[list[int]]:
    """One group for each term, on every axis."""
    groups = defaultdict(list)
    for j, expression in enumerate(library.expressions):
        groups[expression].append(j)
    return list(groups.values())
