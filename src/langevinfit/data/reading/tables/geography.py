"""Longitudes and latitudes, found by their names and projected to metres east and north."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from langevinfit.checks import as_numbers, counted
from langevinfit.data.reading.tables.table import Reading, Table
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints

_DEGREES = re.compile(r"(.*?)(?:(longitude|long|lng|lon)|(latitude|lat))(.*)")
_EARTH_RADIUS = 6.371e6
# At an angle c from its centre the map stretches steps by up to c / sin c: here, by 0.4%.
_FAR = 1e6
Centre = tuple[float, float]


def degree_columns(table: Table, among: Sequence[int]) -> list[int]:
    """The longitude and the latitude, whose names agree in all else, or nothing."""
    found = dict[str, dict[bool, int]]()
    for column in among:
        if name := _DEGREES.fullmatch(table.plain[column]):
            found.setdefault(name[1] + name[4], {}).setdefault(bool(name[3]), column)
    pairs = {stem: [pair[False], pair[True]] for stem, pair in found.items() if len(pair) == 2}
    usual = [pairs[stem] for stem in ("location", "") if stem in pairs]
    if len(pairs) > 1 and (not usual or any(stem.isdecimal() for stem in pairs)):
        shown = table.listed([column for pair in pairs.values() for column in pair])
        raise InputError(f"It is not clear which of {shown} to use. Name a pair with coords=.")
    return next(iter(usual or pairs.values()), [])


def are_degrees(degrees: Floats) -> bool:
    """Whether these rows can be longitudes and latitudes."""
    return bool(np.isfinite(degrees).all(axis=1).any() and not np.any(np.abs(degrees) > (360, 90)))


def projected(degrees: Floats, track: Ints, reading: Reading) -> tuple[Floats, Centre]:
    """Metres east and north in an azimuthal equidistant projection, and its centre.

    A track that lies wholly far from the centre would be stretched and turned. It is projected
    about its own middle, which it shares with its neighbours, and set down where that lies.
    """
    degrees = np.where(np.isnan(degrees).any(axis=1, keepdims=True), np.nan, degrees)
    given = _middle(degrees) if reading.map_centre is None else reading.map_centre
    numbers = as_numbers(given, "map_centre")
    if numbers.shape != (2,) or not np.all(np.abs(numbers) <= (360, 90)):
        raise InputError("map_centre must be a longitude and a latitude, in degrees.")
    lon, lat = centre = tuple(numbers.tolist())
    reading.notes.append(f"Degrees are projected to metres about longitude {lon}, latitude {lat}.")
    metres = _about(numbers, degrees)
    reach = np.hypot(*metres.T)
    nearest = pd.Series(reach).groupby(track).min()
    far, rows_of = nearest.index[nearest.to_numpy() > _FAR], pd.Series(track).groupby(track).indices
    middles = np.array([_middle(degrees[rows_of[code]]) for code in far]).reshape(-1, 2)
    left = np.lexsort(middles.T)
    while left.size:
        own = middles[left[0]]
        # They are sorted by latitude, and five degrees of that are over half of `_FAR`.
        near = left[: np.searchsorted(middles[left, 1], own[1] + 5)]
        near = near[np.hypot(*_about(own, middles[near]).T) < _FAR / 2]
        rows = np.concatenate([rows_of[code] for code in far[near]])
        local = _about(own, degrees[rows])
        metres[rows], reach[rows] = local + _about(numbers, own[None]), np.hypot(*local.T)
        left = left[~np.isin(left, near)]
    if len(far):
        reading.notes.append(
            f"Far from there, and so projected about their own middles to keep the lengths of "
            f"their steps: {counted(len(far), 'track')}."
        )
    if (stretch := 1 / np.sinc(np.nanmax(reach) / _EARTH_RADIUS / np.pi) - 1) > 0.01:
        note = f"The range is so wide that the map stretches steps by up to {stretch:.0%}."
        reading.notes.append(note)
    return metres, centre


def _middle(degrees: Floats) -> Centre:
    around = np.degrees(np.angle(np.nanmean(np.exp(1j * np.radians(degrees[:, 0])))))
    return round(float(around), 2), round(float(np.nanmean(degrees[:, 1])), 2)


def _about(centre: Floats, degrees: Floats) -> Floats:
    """The projection keeps the length and the bearing of each geodesic from its centre."""
    from pyproj import Geod

    ends = np.hstack([np.broadcast_to(centre, degrees.shape), degrees])
    bearing, _, length = Geod(ellps="WGS84").inv(*ends.T.tolist())
    return (length * np.array([np.sin(np.radians(bearing)), np.cos(np.radians(bearing))])).T
