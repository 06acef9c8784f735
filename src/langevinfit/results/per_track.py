"""What a fit says of the parameters that differ by track: their spread, and each track's own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import chdtri

from langevinfit.checks import normal_quantile
from langevinfit.errors import InputError
from langevinfit.estimators.filter.replay import restore
from langevinfit.estimators.filter.spreads import spread_names
from langevinfit.estimators.problem import Problem
from langevinfit.inference.individuals import Individuals
from langevinfit.inference.per_track import Integral
from langevinfit.numerics.threads import plain_blas
from langevinfit.results import tables
from langevinfit.results.derived import Derived

if TYPE_CHECKING:
    import pandas as pd

    from langevinfit.results.result import Result

_PREFIX = "spread_"


def individuals(fit: Result) -> Individuals:
    """The tracks one by one. It runs the filter, so keep it with `fit.cached`."""
    with plain_blas:
        problem = Problem(fit.data.joined, fit.force.family, fit.force.standard)
        found = restore(problem, fit.estimate)
        integral = Integral.of(found.model, found.parameters, found.data, found.about)[0]
    return Individuals(integral, found.data.whole, found.about.filtered.whole)


def spreads(fit: Result, level: float = 0.95) -> dict[str, Derived]:
    """By the name of the parameter.

    A variance v is estimated as a sum of squares less what the tracks' own errors add to it, so
    its error is that of a chi-squared for some v + v0. That gives the interval, which may reach 0.
    """
    if not (population := fit.estimate.model.population):
        return {}
    found, freedom, z = {}, population.count - 1, normal_quantile(level)
    ratios = freedom / chdtri(freedom, np.array([1 - level, 1 + level]) / 2)
    for name in spread_names(population):
        row = fit.estimate.reported.index("named")[fit.estimate.named.index(name)]
        value, stderr = (
            fit.estimate.reported.vector[row],
            np.linalg.norm(fit.estimate.root, axis=1)[row],
        )
        error = stderr * (stderr + 2 * value)  # of the variance: the standard error is a secant
        ends = value**2 + error * np.sqrt(freedom / 2) * (ratios - 1)
        if ends[0] <= 0 < value**2 - 2 * z * error:  # heavy tails, for which that v0 is too large
            ends[0] = value**2 * np.exp(-z * error / value**2)
        low, high = np.sqrt(np.maximum(ends, 0.0))
        found[name.removeprefix(_PREFIX)] = Derived(value, stderr, low, high, level)
    return found


def table(fit: Result) -> pd.DataFrame:
    """A row for each track."""
    if not fit.estimate.model.population:
        raise InputError(
            "No parameter of this fit differs by track. Name some in its formula, with per_track=."
        )
    found, (mean, error) = tables.of_tracks(fit.tracks), fit.cached(individuals).estimates()
    for j, name in enumerate(spreads(fit)):
        found[name], found[f"{name}_std"] = mean[:, j], error[:, j]
    return found


def text_lines(fit: Result) -> list[str]:
    """To follow the equations."""
    lines = [f"    {name}: {spread}" for name, spread in spreads(fit).items()]
    head = "The values above are means over the tracks. The spread, as a standard deviation:"
    return ["", head, *lines] if lines else []


def as_dict(fit: Result) -> dict[str, Any]:
    """The entries of `to_dict`."""
    if not (found := spreads(fit)):
        return {"spread": {}, "per_track": None}
    columns = {name: own.tolist() for name, own in table(fit).items()}
    columns["track"] = [own if isinstance(own, int | str) else str(own) for own in columns["track"]]
    return {"spread": {name: own.to_dict() for name, own in found.items()}, "per_track": columns}
