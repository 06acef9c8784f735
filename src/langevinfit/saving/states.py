"""The states of a saved fit, in the user's units."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from langevinfit.estimators.problem import Estimate, Problem, Rival
from langevinfit.estimators.states.begin import directions
from langevinfit.estimators.states.search import MOST_STATES
from langevinfit.model.chain import FASTEST, Chain
from langevinfit.model.states import FACTORS, States
from langevinfit.results.result import Result
from langevinfit.saving.consistency import HUGE
from langevinfit.saving.rules import (
    FINITE,
    TEXT,
    Record,
    array,
    mapping,
    optional,
    require,
    sequence,
    such,
    whole,
)
from langevinfit.saving.schema import POSITIVE, SWITCH

_LOGS = [own.logs for own in FACTORS.values()]
_BLOCKS = "scales", *_LOGS, "shifts", "rates", "starts", "ends", "strays", "stray_size"
_LONGEST_ODDS = 50.0  # the logarithm of odds, or of a factor, that no fit reaches


def _is_rival(value: Any) -> bool:
    kinds = whole(1, MOST_STATES), SWITCH, FINITE, FINITE, SWITCH
    return len(value) == 5 and all(kind.holds(v, {}) for kind, v in zip(kinds, value, strict=True))


STATES = Record(
    dict,
    shares=array("finite numbers", "states"),  # of the steps
    varied=sequence(TEXT),
    switches=SWITCH,
    tilted=SWITCH,
    per_dataset=SWITCH,
    usual_duration=POSITIVE,
    nodes=whole(1, 5),
    depth=optional(POSITIVE),
    stray=optional(array("finite numbers", "d", "d")),
    values=mapping(array("finite numbers", "_")),
    rivals=sequence(such("a number of states with its evidence", _is_rival)),
    where={
        "there must be 1 to 5 states": lambda s: 1 <= len(s.shares) <= MOST_STATES,
        "the shares must add up to 1": lambda s: (
            s.shares.min() >= 0 and abs(s.shares.sum() - 1) < 1e-6
        ),
        "something must differ by state": lambda s: 0 < len(s.varied) == len({*s.varied}),
        "the states must not have too many paths": lambda s: len(s.shares) ** (s.nodes + 1) <= 256,
    },
)


def saved_states(fit: Result) -> dict[str, Any] | None:
    if not (states := fit.estimate.model.states):
        return None
    units, chain, values = fit.data.units, states.chain, fit.estimate.values
    own = {key: values[key] for key in _BLOCKS if key in values}
    return {
        "shares": fit.replay.numbers.shares(values) if states.n > 1 else np.ones(1),
        "varied": states.varied,
        "switches": chain.switches,
        "tilted": chain.tilted,
        "per_dataset": chain.groups > 1,
        "usual_duration": chain.usual * units.time,
        "nodes": states.nodes,
        "depth": states.depth,
        "stray": None if states.stray is None else states.stray * units.area,
        "values": own | {key: own[key] / units.time for key in {"rates"} & own.keys()},
        "rivals": tuple(map(tuple, fit.estimate.rivals)),
    }


def with_states(estimate: Estimate, problem: Problem, saved: Mapping[str, Any]) -> Estimate:
    """The inverse of `saved_states`, for an estimate whose functions have their mean parameters."""
    STATES.check("states", saved)
    units, shares, stray = problem.data.units, saved["shares"], saved["stray"]
    groups = problem.data.source.outline.n_datasets if saved["per_dataset"] else 1
    kind = saved["switches"], saved["tilted"], groups, saved["usual_duration"] / units.time
    moved = directions(problem, estimate.model, saved["varied"])
    require(np.vstack(moved).any(axis=0), "what differs by state must be a fitted parameter")
    if stray is not None:
        require(stray.shape == units.area.shape, "the mislinks must have the tracks' dimension")
        sizes = np.linalg.eigvalsh(stray := stray / units.area)
        require((sizes > 0) & (sizes < HUGE**0.1), "the mislinks are out of all proportion")
    chain = Chain(len(shares), *kind)
    states = States(chain, saved["varied"], *moved, saved["nodes"], stray, saved["depth"])
    own = {key: v * (units.time if key == "rates" else 1) for key, v in saved["values"].items()}
    _check_values(own, states)

    values = {**estimate.values, **own}
    scales, shifts = states.differences(values)
    values["theta"] = values["theta"] - states.of_theta @ (shares @ shifts)
    if problem.diffusion:
        values["D"] = (values["D"] - states.of_D @ (shares * scales @ shifts)) / (shares @ scales)
    rivals = tuple(Rival(*rival) for rival in saved["rivals"])
    model = replace(estimate.model, states=states.about_means(values, shares))
    return replace(estimate, model=model, values=values, rivals=rivals)


def check_states(fit: Result) -> None:
    """What is reported must follow from the model."""
    estimate = fit.estimate
    if not estimate.model.has_states:
        return
    require(estimate.bridged is not None, "states must come with the filter's assumptions")
    numbers = fit.replay.numbers
    own = slice(len(numbers.names) if estimate.model.memory else None)
    require(numbers.names == estimate.named[own], "the states must have their own names")
    saved = estimate.reported["named"][own]
    error = np.abs(numbers(estimate.values)["named"] - saved)
    room = 1e-6 * np.abs(saved) + 1e-2 * np.linalg.norm(fit.roots[2][own], axis=1)
    require(error <= room, "the numbers of the states must agree with their model")


def _check_values(own: Mapping[str, Any], states: States) -> None:
    sizes = {key: len(block.value) for key, block in states.blocks().items()}
    require(sizes == {key: len(v) for key, v in own.items()}, "the states must have their values")
    limits = dict.fromkeys(
        ("starts", "ends", "stray_size", *_LOGS), (-_LONGEST_ODDS, _LONGEST_ODDS)
    )
    limits |= {"scales": (0, 1e9), "rates": (0, 1.001 * FASTEST), "strays": (0, 0.1)}
    for key, values in own.items():
        low, high = limits.get(key, (-HUGE, HUGE))
        require((low < values) & (values < high), f"the {key} of the states are out of their range")
