"""From a fit of the whole library to a choice of terms, and how decisive it was."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from langevinfit.errors import InputError
from langevinfit.expressions.tree import ZERO
from langevinfit.notes import Note
from langevinfit.numerics.arrays import Floats
from langevinfit.selection.criteria import Criterion, penalties
from langevinfit.selection.heuristics import climb
from langevinfit.selection.posterior import Posterior, average
from langevinfit.selection.result import SparsityResult
from langevinfit.selection.scorer import Scorer
from langevinfit.selection.search import CHOICE_ONLY, WHOLE_FRONT, search
from langevinfit.terms.basis import Basis
from langevinfit.terms.family import Family

_CLOSE = 2.0  # a margin of e^2 in likelihood
_UNSETTLED = 0.1  # the chance of a term wrongly kept or dropped; it marks most wrong choices
_MOST_NAMED = 8  # unsettled terms
_RIDGE = 1e-13  # a thousand times the rounding error of a term
_MOST_LOST = 3.0  # nats that the ridge may hide


@dataclass(frozen=True)
class Selection:
    """Margins and costs are in nats of the criterion's score."""

    library: Basis  # the terms that were free to go
    names: tuple[str, ...]  # of all the terms, fixed ones included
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
    restored: tuple[int, ...]  # terms that the information understated, and refits kept
    posterior: Posterior | None  # None in a file of the first format

    @property
    def unsettled(self) -> tuple[int, ...]:
        """The terms that may well be wrongly kept or wrongly dropped, the likeliest first."""
        if self.posterior is None:
            return ()
        inclusion = self.posterior.inclusion
        wrong = np.abs(np.isin(np.arange(len(inclusion)), self.support) - inclusion)
        order = np.argsort(-wrong, kind="stable")
        return tuple(order[wrong[order] > _UNSETTLED].tolist())

    def notes(self) -> Iterator[Note]:
        labels, level = self.library.labels, f" (p = {self.p:g})" * (self.criterion == "PASTIS")
        proof = "The search was exact: no other set scores higher on these data."
        if not self.certified:
            proof = f"The search was {self.search.method}"
            proof += "." if "not certified" in proof else ", which does not certify its choice."
        of = f"{len(self.support)} of {len(labels)} terms" + " of D" * (self.library.rank == 2)
        code = "certified choice" if self.certified else "uncertified choice"
        yield Note(code, f"{self.criterion}{level} keeps {of}. {proof}")
        if self.posterior and self.unsettled:
            yield Note("unsettled terms", self._unsettled_text(self.posterior))
        if self.restored:
            kept = ", ".join(labels[j] for j in self.restored)
            text = f"The search had to keep {kept}: refits show more support than its score does."
            yield Note("restored terms", text)
        if self.runner_up is not None:
            verdict = ": a close call" * (self.margin < _CLOSE)
            differs = self._changes(self.runner_up)
            rank = "runner-up" if self.certified else "best rival found"
            text = f"The {rank} {differs}, and scores {self.margin:.3g} less{verdict}."
            yield Note("close call" if verdict else "runner-up", text)
        if costs := [f"{k} {v:.3g}" for k, v in self.drop_costs.items() if v < np.inf]:
            yield Note("drop costs", f"Score lost by dropping each term: {'; '.join(costs)}.")
        if self.criterion in ("BIC", "EBIC"):
            text = f"{self.criterion} depends on the unit of time, through tau = {self.tau:.6g}."
            yield Note("unit of time", text)

    def _unsettled_text(self, posterior: Posterior) -> str:
        labels, named = self.library.labels, sorted(self.unsettled[:_MOST_NAMED])
        terms = [f"{labels[j]} ({_percent(posterior.inclusion[j])})" for j in named]
        if more := len(self.unsettled) - len(named):
            terms.append(f"{more} more")
        rivals = [
            f"one that {self._changes(rival)} has {_percent(chance)}"
            for rival, chance in zip(posterior.rivals, posterior.rival_probabilities, strict=True)
        ]
        function = "D" if self.library.rank == 2 else "the force"
        return (
            f"The data cannot settle the terms of {function}. In question, with the probability "
            f"that each is present: {'; '.join(terms)}. The chosen set has a probability of "
            f"{'; '.join([_percent(posterior.probability), *rivals])}. The error of {function} "
            "allows for this, but those of the coefficients take the terms as given."
        )

    def _changes(self, support: tuple[int, ...]) -> str:
        """How another support differs from the chosen one."""
        chosen, rival = set(self.support), set(support)
        return " and ".join(
            f"{verb} {', '.join(self.library.labels[j] for j in sorted(terms))}"
            for verb, terms in (("adds", rival - chosen), ("drops", chosen - rival))
            if terms
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "criterion": self.criterion,
            "p": self.p,
            "tau": self.tau,
            "gamma": self.gamma,
            "method": self.search.method,
            "library": list(self.library.labels),
            "support": list(self.support),
            "certified": self.certified,
            "runner_up": None if self.runner_up is None else list(self.runner_up),
            "margin": None if self.runner_up is None else self.margin,
            "drop_costs": {k: v if v < np.inf else None for k, v in self.drop_costs.items()},
            "unsettled": list(self.unsettled),
            "posterior": self.posterior and self.posterior.to_dict(),
        }


def _percent(chance: float) -> str:
    """A probability, which is never rounded to a certainty."""
    return "under 1%" if chance < 0.01 else "over 99%" if chance > 0.99 else f"{chance:.0%}"


@dataclass(frozen=True)
class Request:
    """The keywords of `sparsify_force`."""

    criterion: Criterion
    method: str
    keep: Any
    groups: Any
    beam_width: int | None
    budget: float | None
    duration: float  # of the tracks

    def penalties(self, terms: int, total_info: float) -> Floats:
        name, p, gamma = self.criterion
        return penalties(name, terms, total_info, p, self.duration, gamma)


def choose(
    family: Family, system: tuple[Floats, Floats], request: Request, restored: dict[int, float]
) -> Selection:
    """Among the free terms of a family, whose fit is the least-squares `system` (X, b).

    `restored` terms stay, and come with what dropping them costs.
    """
    library, (root, target) = family.free.basis, system
    if library is None:
        raise InputError(
            "Terms can be chosen only in a model that is linear in its parameters. Fix the others "
            "at their fitted values, with fixed=, and fit again."
        )
    if not len(library):
        raise InputError("The basis is empty, so there is nothing to choose from.")
    keep = [] if request.keep is None else library.indices(request.keep)
    keep = sorted({*keep, *map(library.labels.index, family.per_track)})  # whatever their means
    scorer = Scorer(root, target, _RIDGE, [*keep, *restored], _groups(request.groups, library))
    if target @ target / 2 - scorer.total_info > _MOST_LOST + 1e-9 * scorer.total_info:
        raise InputError(
            "These terms are too alike on the data to choose among them, as powers are far from "
            "the origin. Move the origin to where the force is simple, such as a trap's middle."
        )
    costs = request.penalties(len(library), scorer.total_info)
    front, name = search(scorer, request.method, costs, request.beam_width, request.budget)

    # Every neighbour of the choice is scored, so that its costs and its margin agree.
    climb(front, costs)
    best = front.ranked(costs)[0][1]
    units, infos = front.removals(best)
    (score, _), *rest = front.ranked(costs)
    lost = dict.fromkeys(scorer.terms(best), np.inf)
    for unit, info in zip(units, infos, strict=True):
        without = info - costs[scorer.size(best - {int(unit)})]
        lost |= dict.fromkeys(scorer.units[unit].tolist(), float(score - without))
    return Selection(
        library=library,
        names=family.psf.param_names,
        search=front.result(name),
        criterion=request.criterion.name,
        p=request.criterion.p,
        tau=request.duration,
        gamma=request.criterion.gamma,
        support=tuple(lost),
        certified=name in (WHOLE_FRONT, CHOICE_ONLY),
        runner_up=tuple(scorer.terms(rest[0][1])) if rest else None,
        margin=score - rest[0][0] if rest else np.inf,
        drop_costs={library.labels[j]: cost for j, cost in (lost | restored).items()},
        restored=tuple(sorted(restored)),
        posterior=average(front, best),
    )


def _groups(groups: Any, library: Basis) -> list[list[int]]:
    if groups is None:
        return library.groups
    if isinstance(groups, str) and groups == "axes":
        alike = defaultdict(list)
        for j, term in enumerate(library.terms):
            alike[term.pair or frozenset(term.parts) - {ZERO}].append(j)
        return [*alike.values(), *library.groups]
    listed = list(groups) if isinstance(groups, Iterable) else [groups]
    if any(isinstance(group, str | Real) for group in listed):
        raise InputError("groups must be 'axes', or a list of lists of labels or indices.")
    return [*(library.indices(group) for group in listed), *(library.groups if listed else ())]
