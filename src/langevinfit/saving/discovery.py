"""How the model of a saved fit was found."""

from dataclasses import asdict
from typing import Any

from langevinfit.results.discovery import OUTCOMES, Discovery, Resemblance, Step
from langevinfit.saving.rules import (
    FILE_TEXT,
    FINITE,
    TEXT,
    Record,
    instance,
    one_of,
    optional,
    sequence,
)
from langevinfit.saving.schema import COUNT, NON_NEGATIVE

_PART = instance(dict, "a dict")
DISCOVERY = Record(
    dict,
    steps=sequence(_PART),
    description=TEXT,
    resemblance=optional(_PART),
    options=sequence(TEXT),
    python=sequence(TEXT),
)
_STEP = Record(
    dict,
    what=TEXT,
    outcome=one_of(*OUTCOMES),
    gain=optional(FINITE),
    size=optional(FINITE),
    points=optional(COUNT),
    remark=FILE_TEXT,
)
_RESEMBLANCE = Record(dict, spread=NON_NEGATIVE, shape=NON_NEGATIVE, worst=TEXT)


def saved_discovery(found: Discovery | None) -> dict[str, Any] | None:
    if found is None:
        return None
    steps, own = tuple(step._asdict() for step in found.steps), found.resemblance
    return asdict(found) | {"steps": steps, "resemblance": own and own._asdict()}


def loaded_discovery(saved: dict[str, Any] | None) -> Discovery | None:
    if saved is None:
        return None
    DISCOVERY.check("discovery", saved)
    for step in saved["steps"]:
        _STEP.check("step", step)
    if (own := saved["resemblance"]) is not None:
        _RESEMBLANCE.check("resemblance", own)
    parts: dict[str, Any] = {"steps": tuple(Step(**step) for step in saved["steps"])}
    parts["resemblance"] = own and Resemblance(**own)
    return Discovery(**saved | parts)
