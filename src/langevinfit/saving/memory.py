"""The memory of a saved fit. Its values follow from the numbers that the fit reports."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from langevinfit.estimators.memory.estimate import without_modes
from langevinfit.estimators.memory.search import MOST_MODES
from langevinfit.estimators.memory.summary import from_numbers, numbers
from langevinfit.estimators.problem import Estimate, Problem, Trial
from langevinfit.model.memory import EXPONENTS, KINDS, Active, Detector, PowerLaw
from langevinfit.numerics.arrays import Floats
from langevinfit.saving.rules import FINITE, Record, one_of, require, sequence, such, whole

_FARTHEST = 60.0  # the logarithm of a time or a strength, in steps, that no fit reaches


def _is_trial(value: Any) -> bool:
    kinds = one_of(*KINDS), whole(0, MOST_MODES), FINITE, FINITE
    return len(value) == 4 and all(kind.holds(v, {}) for kind, v in zip(kinds, value, strict=True))


MEMORY = Record(
    dict,
    n=whole(0, MOST_MODES),  # 1 for a power law
    trials=sequence(such("a memory with its evidence", _is_trial)),
    where={
        "the memory must be one that was tried": lambda m: any(
            own[:2] == (m.trials[0][0], m.n) for own in m.trials
        )
    },
)


def saved_memory(estimate: Estimate) -> dict[str, Any] | None:
    if not estimate.trials:
        return None
    n = len(estimate.values.get("times", [0] * bool(estimate.model.memory)))
    return {"n": n, "trials": tuple(map(tuple, estimate.trials))}


def with_memory(estimate: Estimate, problem: Problem, saved: Mapping[str, Any] | None) -> Estimate:
    """The inverse of `saved_memory`."""
    if saved is None:
        return estimate
    MEMORY.check("memory", saved)
    estimate = replace(estimate, trials=tuple(Trial(*own) for own in saved["trials"]))
    if not saved["n"]:
        return estimate
    require(estimate.bridged is not None, "a memory must come with the filter's assumptions")
    kind, units = without_modes(problem, estimate, saved["trials"][0][0]), problem.data.units
    n = PowerLaw.rungs(kind.reach) if isinstance(kind, PowerLaw) else saved["n"]
    model = replace(estimate.model, memory=replace(kind, n=n))
    named = dict(zip(estimate.named, estimate.reported["named"], strict=True))
    own = from_numbers(model, named, units)
    require(_possible(kind, own), "the numbers of the memory are out of their range")
    values = {**estimate.values, **own}
    again = numbers(model, values, own.get("D", estimate.reported["D"]), units, np.arange(n))
    agrees = np.allclose([*again.values()], [named[key] for key in again], rtol=1e-6, atol=0)
    require(
        agrees and estimate.named[-len(again) :] == (*again,),
        "the numbers of the memory must agree with each other",
    )
    return replace(estimate, model=model, values=values)


def _possible(kind: Any, own: Mapping[str, Floats]) -> bool:
    if isinstance(kind, PowerLaw):
        return bool(EXPONENTS[0] / 2 < own["exponent"][0] < 1 + EXPONENTS[1] / 2)
    low, high = np.log(kind.time_limits * [0.99, 1.01])
    sound = np.all((low < own["times"]) & (own["times"] < high)) and np.all(
        np.diff(own["times"]) >= 0
    )
    if isinstance(kind, Detector):
        sound &= own["strengths"].min() > 0 and own["strengths"].sum() < 1.001
    if isinstance(kind, Active):
        sound &= np.linalg.eigvalsh(replace(kind, n=len(own["times"])).drives(own)).min() >= 0
    return bool(sound and np.abs(own["strengths"]).max() < _FARTHEST)
