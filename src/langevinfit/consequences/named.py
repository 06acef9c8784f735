"""The numbers that `Fit.derive` and the command know by name, beside the parameters."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from langevinfit.checks import counted
from langevinfit.consequences.methods import Consequences
from langevinfit.errors import InputError
from langevinfit.results.derived import Derived
from langevinfit.results.linear import with_modes

_NAME = re.compile(
    r"\s*(?:(?P<one>entropy_production|home_range|mean_speed)"
    r"|(?P<many>relaxation_time|energy|barrier|dwell_time|well(?:_(?P<axis>[xyz]))?)_(?P<index>\d{1,4}))"
    r"(?:\[(?P<dataset>\d{1,4})\])?\s*"
)
NAMES = (
    "entropy_production, home_range, mean_speed, relaxation_time_0, barrier_0, dwell_time_0, "
    "energy_0 or well_0"
)
_OF_WELLS = {"energy": "energies", "barrier": "barriers", "dwell_time": "dwell_times"}


def is_named(text: Any) -> bool:
    return isinstance(text, str) and bool(_NAME.fullmatch(text))


def named(fit: Consequences, text: str, level: float) -> Derived:
    """The number for a text that `is_named`. It may end in a dataset, as in home_range[1]."""
    match = _NAME.fullmatch(text)
    assert match
    inputs: dict[str, Any] = {"dataset": int(match["dataset"])} if match["dataset"] else {}
    if match["one"] == "home_range":
        return fit.home_range(confidence=level, **inputs)
    if match["one"]:
        method: Callable[..., Derived] = getattr(fit, match["one"])
        return method(level, **inputs)
    if match["many"] == "relaxation_time":
        each, what = (
            with_modes(fit, inputs, needs_D=False).relaxation_times(level),
            "relaxation time",
        )
    else:
        each, what = (
            getattr(fit.wells(level, **inputs), _OF_WELLS.get(match["many"], "positions")),
            "well",
        )
    if match["many"].startswith("well"):
        axes = fit.data.layout.names[: len(fit.D)]
        if (axis := match["axis"] or "x" * (len(axes) == 1)) not in axes:
            raise InputError(f"Name a coordinate of the well, as in well_{axes[0]}_0.")
        each = each[:, axes.index(axis)] if np.ndim(each.value) > 1 else each
    if (index := int(match["index"])) >= len(each.value):
        raise InputError(f"This fit has {counted(len(each.value), what)}, numbered from 0.")
    if not np.isfinite(each.value[index]):
        raise InputError(f"{text.strip()} is infinite in this fit. Leave it out.")
    return each[index]
