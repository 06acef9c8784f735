"""A drift and spectral lines as fields of a saved fit, in the user's units."""

from dataclasses import replace
from typing import Any

import numpy as np

from langevinfit.data.dataset import Dataset
from langevinfit.data.offsets import Offset, Offsets
from langevinfit.estimators.filter.drift import blank_drift
from langevinfit.saving.consistency import HUGE
from langevinfit.saving.rules import Record, array, optional, require
from langevinfit.saving.schema import NON_NEGATIVE, POSITIVE, SWITCH

_FAR = 1e6  # standard units

OFFSET = Record(
    dict,
    owner=array("indices", "pieces"),
    start=array("finite numbers", "pieces"),
    values=array("finite numbers", "pieces", "features", "d"),
    covariance=array("finite numbers", "pieces", "features", "features", "d"),
    frequency=optional(POSITIVE),
    frequency_error=NON_NEGATIVE,
    by_track=SWITCH,
    where={
        "a drift must have one feature, and a line two": lambda o: (
            o.values.shape[1] == 1 + (o.frequency is not None)
        ),
        "the pieces must be in order": lambda o: (
            (np.diff(o.owner) > 0) | ((np.diff(o.owner) == 0) & (np.diff(o.start) > 0))
        ),
        "no variance may be negative": lambda o: np.einsum("kffa->kfa", o.covariance) >= 0,
    },
)


def saved_offsets(data: Dataset) -> list[dict[str, Any]]:
    length = data.units.length
    return [
        {key: getattr(own, key) for key in OFFSET.fields}
        | {"values": own.values * length, "covariance": own.covariance * length**2}
        for own in data.offsets
    ]


def loaded_offsets(saved: list[dict[str, Any]], data: Dataset) -> Offsets:
    """The inverse, checked against data that have no offsets yet."""
    found, length, chunk = [], data.units.length, data.whole
    for index, fields in enumerate(saved):
        OFFSET.check("offset", fields)
        own = Offset(**fields)
        require(own.values.shape[2] == len(length), "an offset must have the tracks' dimension")
        own = replace(own, values=own.values / length, covariance=own.covariance / length**2)
        sound = np.all(np.abs(own.values) < _FAR) and np.all(np.abs(own.covariance) < HUGE)
        require(sound, "an offset is out of all proportion to the tracks")
        if own.is_drift:
            blank = blank_drift(data)
            same = np.array_equal(own.owner, blank.owner) and np.array_equal(own.start, blank.start)
            require(same and not (index or own.by_track), "the drift must have the tracks' frames")
            own = replace(own, speed=blank.speed)
        owner = chunk.track if own.by_track else chunk.dataset
        covered = np.array_equal(np.unique(own.owner), np.unique(owner))
        require(covered, "an offset must have a piece for each of its tracks or datasets")
        piece, features = own.design(chunk)
        inside = (piece >= 0) & (own.owner[piece] == owner) & np.isfinite(features).all(axis=1)
        require(inside, "each point must lie in a piece of an offset")
        found.append(own)
    return tuple(found)
