"""Which datasets and inputs a figure shows, and how it says so."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.results import conditions
from langevinfit.results.conditions import MOST_LEVELS, Condition
from langevinfit.results.result import Result


class View(NamedTuple):
    """One curve of a figure."""

    chosen: dict[str, Any]  # what the user gave, and what sets it apart from the other views
    condition: Condition  # that, with a value for every other covariate of the fit
    steps: Mask  # the innovations that it describes
    label: str  # for the legend; empty if there is no other view
    remark: str  # for the title of the figure


def views(fit: Result, inputs: Mapping[str, Any], force_only: bool = False) -> list[View]:
    """A view for each dataset, or each level of the inputs, that the fitted model tells apart.

    Of too many, an evenly spaced selection is taken. Other covariates are at their medians.
    """
    given, points = conditions.checked(fit, inputs), conditions.steps(fit).points
    parts = [fit.force] if force_only else [fit.force, fit.diffusion]
    inside = conditions.described(points, given)
    names = [name for name in conditions.covariate_names(*parts) if name not in given]
    values = {name: points.covariates.value(name) for name in names}
    dataset = points.covariates.value("dataset")
    apart = [name for name in names if _has_levels(values[name][inside], dataset[inside])]
    table = np.reshape([values[name] for name in apart], (len(apart), points.size)).T
    levels = np.unique(table[inside], axis=0) if apart else np.zeros((1, 0))
    shown = levels[np.unique(np.linspace(0, len(levels) - 1, MOST_LEVELS).round().astype(int))]
    medians = [name for name in names if name not in apart]

    remarks = [_text(given | (dict(zip(apart, shown[0], strict=True)) if len(shown) == 1 else {}))]
    if len(shown) < len(levels):
        kind = "datasets" if "dataset" in apart else "conditions"
        remarks.append(f"{len(shown)} of {len(levels)} {kind}")
    found = []
    for level in shown:
        own, chosen = inside & (table == level).all(axis=1), dict(zip(apart, level, strict=True))
        middle = {
            name: float(np.quantile(values[name][own], 0.5, method="lower")) for name in medians
        }
        condition = given | chosen | middle
        if np.ptp(dataset[own]) == 0 and fit.force.n_datasets > 1:
            condition = {"dataset": float(dataset[own][0])} | condition
        label = _text(chosen) * (len(shown) > 1)
        typical = [f"median {_text({n: v}) if len(shown) == 1 else n}" for n, v in middle.items()]
        remark = ", ".join(filter(None, remarks + typical))
        found.append(View(given | chosen, condition, own, label, remark))
    return found


def in_dataset(fit: Result, dataset: int | None, owners: Ints, what: str) -> Mask:
    """Which things belong to the dataset that a user chose; all of them if none was.

    `owners` has the dataset of each, and `what` names one in the error if there are none.
    """
    if dataset is None:
        return np.ones(len(owners), bool)
    index = conditions.checked(fit, {"dataset": dataset})["dataset"]
    if not (found := np.equal(owners, index)).any():
        raise InputError(f"Dataset {index:g} has no {what}. Choose another.")
    return found


def _has_levels(values: Floats, dataset: Floats) -> bool:
    """Whether a covariate takes few values, or one in each dataset."""
    return len(np.unique(values)) <= MOST_LEVELS or not np.diff(values)[np.diff(dataset) == 0].any()


def _text(condition: Condition) -> str:
    signs = {name: " " if name == "dataset" else " = " for name in condition}
    return ", ".join(f"{name}{signs[name]}{value:.4g}" for name, value in condition.items())
