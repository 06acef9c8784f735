"""Conditions: the dataset, time and inputs that a derived number or a figure describes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from langevinfit.checks import finite_number
from langevinfit.data.layout import state_names
from langevinfit.data.points import Covariates, Points
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Mask
from langevinfit.results.function import FittedFunction
from langevinfit.results.innovations import Innovations
from langevinfit.results.result import Result

Condition = Mapping[str, float]  # t, dataset and inputs, by name

MOST_LEVELS = 6  # of an input that is set in steps; also the curves that one figure keeps apart
_FEWEST = 30  # points at one value of an input, for it to be a level and not a value in passing


def checked(fit: Result, inputs: Mapping[str, Any]) -> dict[str, float]:
    """A user's inputs, each of which must be one number."""
    fit.force.check_inputs(inputs)
    return {name: finite_number(np.squeeze(value)[()], name) for name, value in inputs.items()}


def covariate_names(*functions: FittedFunction) -> list[str]:
    """Those of t, dataset and the inputs on which any of these depends."""
    names = set[str]().union(*(function.model.variables for function in functions))
    return sorted(names.difference(state_names(functions[0].units.dim), functions[0].model.hidden))


def steps(fit: Result) -> Innovations:
    """The filter's innovations, with the state and the covariates of each."""
    return fit.cached(_innovations)


def _innovations(fit: Result) -> Innovations:
    found = Innovations.of(fit.filtered)
    typical = found.points.covariates._replace(deviations={})  # a fit shows the mean track
    return found._replace(points=found.points._replace(covariates=typical))


def recorded_at(points: Points, condition: Condition) -> Mask | None:
    """Which points were recorded under this condition; None if there are hardly any."""
    found = np.ones(points.size, bool)
    for name, value in condition.items():
        found &= np.isclose(points.covariates.value(name), value, rtol=1e-9, atol=0)
    return found if found.sum() >= _FEWEST else None


def described(points: Points, condition: Condition) -> Mask:
    """The points that were recorded under this condition, or failing that in its dataset."""
    if (found := recorded_at(points, condition)) is not None:
        return found
    if "dataset" not in condition:
        return np.ones(points.size, bool)
    if not (found := points.covariates.value("dataset") == condition["dataset"]).any():
        raise InputError(f"Dataset {condition['dataset']:g} has no usable step. Choose another.")
    return found


def under(points: Points, condition: Condition) -> Points:
    """The same states, with the values of this condition in place of the recorded ones."""
    recorded = points.covariates

    def look_up(name: str, own: Covariates) -> Floats:
        return condition[name] + 0 * own.offset if name in condition else recorded.lookup(name, own)

    return points._replace(covariates=recorded._replace(lookup=look_up))
