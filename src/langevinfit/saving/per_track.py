"""The law of the parameters that differ by track, as a field of a saved fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from langevinfit.data.dataset import Dataset
from langevinfit.estimators.filter.spreads import spread_names
from langevinfit.estimators.problem import Estimate
from langevinfit.model.parameters import Parameters
from langevinfit.model.population import MOST_PARAMETERS, Features, Population, members_of
from langevinfit.saving.rules import (
    TEXT,
    Record,
    array,
    mapping,
    number,
    optional,
    require,
    sequence,
    whole,
)
from langevinfit.saving.schema import SWITCH
from langevinfit.terms.family import Family

_FAR = 1e12  # in units of the tracks' own scatter, or of the error of one track
_REAL = "finite numbers"
_POPULATION = Record(
    dict,
    ranks=sequence(whole(1, 2), "members"),
    names=sequence(TEXT, "members"),
    scale=array(_REAL, "q"),
    count=whole(3, 10**12),
    steps=number("at least 1", lambda value: 1 <= value < _FAR),
    locations=sequence(SWITCH, "q"),
    linear=SWITCH,
    guess=array(_REAL, "q", "d"),
    middle=array(_REAL, "d"),
    coupling=array(_REAL, "n", "q"),
    centre=array(_REAL, "q"),
    anchor=optional(array(_REAL, "q", "features")),
    feature_centre=array(_REAL, "n + 1"),
    feature_width=array(_REAL, "n + 1"),
    feature_offset=array(_REAL, "2 n + 2"),
    feature_mixing=array(_REAL, "2 n + 2", "features"),
    values=mapping(array(_REAL, "_")),
    where={
        "there must be a few parameters, each named once": lambda p: (
            0 < len(p.scale) <= MOST_PARAMETERS
            and len(p.names) == len({*zip(p.ranks, p.names, strict=True)})
        ),
        "the scales must be positive": lambda p: np.append(p.scale, p.feature_width) > 0,
    },
)
_OWN = (
    "scale",
    "count",
    "steps",
    "locations",
    "linear",
    "guess",
    "middle",
    "coupling",
    "centre",
    "anchor",
)


def saved_population(estimate: Estimate) -> dict[str, Any] | None:
    """Its `values` are in units of its `scale`, and the rest in the user's."""
    if not (own := estimate.model.population):
        return None
    ranks, names = zip(*own.members, strict=True)
    values = {key: estimate.values[key] for key in own.blocks()}
    return {
        **{"ranks": ranks, "names": names, "values": values},
        **{key: getattr(own, key) for key in _OWN},
        **{f"feature_{key}": value for key, value in vars(own.features).items()},
    }


def with_per_track(families: list[Family], saved: Mapping[str, Any] | None) -> list[Family]:
    """The families with the parameters that differ by track, which selected terms do not hold."""
    if saved is not None:
        _POPULATION.check("population", saved)
    members = [*zip(saved["ranks"], saved["names"], strict=True)] if saved else []
    found = []
    for rank, family in enumerate(families, 1):
        names = tuple(name for name in family.free.param_names if (rank, name) in members)
        plain = family.free.expressions is not None and not family.free.kernels
        agree = family.per_track in ((), names) and (plain or not names)
        require(agree, "the population must have the parameters that differ by track")
        found.append(replace(family, per_track=names))
    listed, shared = members_of(found[0], found[1] if found[1:] else None)
    agree = [*listed] == members and len(listed) - shared == len(saved["scale"] if saved else ())
    require(agree, "the population must have the parameters of the models")
    return found


def with_saved_population(
    estimate: Estimate, families: list[Family], data: Dataset, saved: Mapping[str, Any] | None
) -> Estimate:
    """The inverse of `saved_population`, for fields that `with_per_track` has checked."""
    if saved is None:
        return estimate
    units, members = data.units, tuple(zip(saved["ranks"], saved["names"], strict=True))
    parts = {key: saved[f"feature_{key}"] for key in ("centre", "width", "offset", "mixing")}
    indices = tuple(families[rank - 1].free.param_names.index(name) for rank, name in members)
    own = Population(members, indices, features=Features(**parts), **{k: saved[k] for k in _OWN})
    own = replace(own, shared=len(members) - len(own.scale))
    n, sizes = len(units.state), (len(own.middle), len(own.coupling), *map(len, parts.values()))
    seen = units.layout.order * units.dim + 1
    fits = sizes == (units.dim, n, seen, seen, 2 * seen, 2 * seen)
    require(fits, "the population must have the dimension of the tracks")
    require(own.count <= data.source.extent.n_tracks, "the population has too many tracks")
    require(estimate.bridged is not None, "only the filter fits a population")
    values, blocks = saved["values"], own.blocks()
    shapes = {key: block.value.shape for key, block in blocks.items()}
    require({k: v.shape for k, v in values.items()} == shapes, "the population has other values")
    law = own.prior(Parameters(blocks).with_values(values))
    moves = (
        own.coupling * own.scale / units.state[:, None],
        own.guess.T / own.scale * units.length[:, None],
    )
    away = (own.middle - units.origin) / units.length
    anchor = 0.0 if own.anchor is None else own.anchor
    for part in (own.features(data.whole), *values.values(), *moves, away, anchor):
        require(np.abs(part) < _FAR, "the population is out of all proportion to the tracks")
    least, *_, most = np.repeat(np.linalg.eigvalsh(law.Sigma), 2)
    require(least >= -1e-6 * max(most, 1.0), "the population's covariance must not be negative")

    named = dict(zip(estimate.named, estimate.reported["named"], strict=True))
    spreads = [named.get(name, np.nan) for name in spread_names(own)]
    variances = np.maximum(np.diag(law.covariance), 0) * own.count / (own.count - 1)
    agree = np.isclose(np.square(spreads / own.scale), variances, 1e-6, 1e-9) & (
        np.array(spreads) >= 0
    )
    require(agree, "each spread must agree with the population")
    first = estimate.model.initial
    first = first.quadratic() if first.degree == 2 else first
    model = replace(estimate.model, population=own, initial=first)
    return replace(estimate, model=model, values={**estimate.values, **values})
