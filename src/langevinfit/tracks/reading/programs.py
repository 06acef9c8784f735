"""The tables of particular programs, recognised by their columns and brought to plain form."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from langevinfit.checks import as_numbers, counted, finite_number
from langevinfit.errors import InputError
from langevinfit.tracks.reading import names
from langevinfit.tracks.reading.columns import find
from langevinfit.tracks.reading.request import Reading
from langevinfit.tracks.reading.values import as_floats, chosen_rows

_LIKELIHOOD = 0.6  # DeepLabCut's own default
_DEGREES = names.LONGITUDE, names.LATITUDE
_QUANTITY = re.compile(r"([0-9.,]+(?:e[+-]?[0-9]+)?)\s*(\w*)", re.IGNORECASE)
Recognised = tuple[pd.DataFrame, Reading]


def recognised(table: pd.DataFrame, reading: Reading) -> Recognised:
    """The table, and the keywords with what the program implies filled in."""
    plain = [names.plain(name) for name in table.columns]
    if "likelihood" in plain and "bodyparts" in table.attrs.get("levels", {}):
        return _deeplabcut(table, reading)
    if reading.bodypart is not None or reading.likelihood is not None:
        raise InputError("bodypart and likelihood are for DeepLabCut's tables. Leave them out.")
    if {"positionx", "category", "collection"} <= set(plain):
        return _imaris(table, reading, plain)
    if {"positionx", "positiont", "trackid"} <= set(plain):
        reading.notes.append("It is a TrackMate table of spots.")
        return _linked_only(table, reading, plain.index("trackid")), reading
    if reading.coords is None and all(set(plain) & set(kind) for kind in _DEGREES):
        return _geographic(table, reading, plain)
    return table, reading


def with_comments(table: pd.DataFrame, reading: Reading) -> Reading:
    """Lines such as "# dt: 0.01" stand in for keywords that were not given."""
    comments = table.attrs.get("comments", ())
    lines = filter(None, (re.fullmatch(r"#\s*(\w+)\s*[:=]\s*(.+?)[\s,;]*", c) for c in comments))
    # An indented line belongs to some other key, and gives way.
    said = {line[1].lower(): line[2] for line in sorted(lines, key=lambda line: -line.start(1))}
    for key in ("dt", "exposure"):
        number = _QUANTITY.fullmatch(said.get(key, ""))
        if number and getattr(reading, key) is None:
            value = finite_number(number[1].replace(",", "."), f"The file's {key}")
            unit = names.spelled(number[2]) or reading.time_unit
            if reading.time_unit not in (None, unit):
                raise InputError(
                    f"The file gives {key} in {unit}, but the times are in {reading.time_unit}. "
                    f"Give {key} yourself, in that unit."
                )
            reading = replace(reading, time_unit=unit, **{key: value})  # type: ignore[arg-type]
            reading.notes.append(f"The file gives {key} = {value:g}.")
    length_unit = said.get("length_unit") if reading.scale == 1 else None
    return replace(
        reading,
        length_unit=reading.length_unit or length_unit,
        time_unit=reading.time_unit or said.get("time_unit"),
        inputs=reading.inputs or said.get("inputs", "").split() or None,
    )


def _linked_only(table: pd.DataFrame, reading: Reading, column: int) -> pd.DataFrame:
    """These programs also list the spots that belong to no track."""
    loose = table.iloc[:, column].isna() & table.notna().any(axis=1)
    if loose.any() and reading.track is None:
        reading.notes.append(f"Left out: {counted(int(loose.sum()), 'spot')} in no track.")
        return table[~loose]
    return table


def _imaris(table: pd.DataFrame, reading: Reading, plain: list[str]) -> Recognised:
    """Its "Time" counts frames, unless it carries a unit."""
    reading.notes.append("It is an Imaris table of positions.")
    table = table.copy()
    if "time" in plain and not names.unit_in(table.columns[plain.index("time")]):
        table = table.rename(columns={table.columns[plain.index("time")]: "Frame"})
    if "unit" in plain and len(units := table.iloc[:, plain.index("unit")].dropna()):
        table.attrs["units"] = dict.fromkeys(range(plain.index("unit")), str(units.iloc[0]))
    linking = [plain.index(name) for name in ("trackid", "parent") if name in plain]
    if not linking and reading.track is None:
        raise InputError("This Imaris table has no TrackID. Track the spots, and export it again.")
    if reading.track is not None:
        return table, reading
    return _linked_only(table, reading, linking[0]), replace(reading, track=linking[0])


def _deeplabcut(table: pd.DataFrame, reading: Reading) -> Recognised:
    """One track for each individual, of one body part."""
    levels, kinds = table.attrs["levels"], [names.plain(name) for name in table.columns]
    parts = list(dict.fromkeys(part for part in levels["bodyparts"][1:] if part))
    given = reading.bodypart
    wanted = [part for part in parts if given is None or names.plain(part) == names.plain(given)]
    if len(wanted) != 1:
        raise InputError(f"This DeepLabCut table has {parts}. Choose one with bodypart=.")
    least = _LIKELIHOOD if reading.likelihood is None else reading.likelihood
    least = finite_number(least, "likelihood")
    owners, pieces = levels.get("individuals", ["0"] * len(kinds)), []
    columns = [i for i, part in enumerate(levels["bodyparts"]) if part == wanted[0]]
    for owner in dict.fromkeys(owners[i] for i in columns):
        own = [i for i in columns if owners[i] == owner]
        piece = pd.DataFrame({kinds[i]: as_floats(table.iloc[:, i]) for i in own}, table.index)
        pieces.append(piece.assign(frame=table.iloc[:, 0], track=owner))
    long = pd.concat(pieces)
    doubtful = long.pop("likelihood").to_numpy() < least
    long.loc[doubtful, [axis for axis in "xyz" if axis in long]] = np.nan
    reading.notes.append(
        f"It is a DeepLabCut table of {counted(int(table.iloc[:, 0].count()), 'frame')}. Left out: "
        f"{counted(int(doubtful.sum()), 'point')} of {wanted[0]!r} with a likelihood below "
        f"{least:g}."
    )
    unit = reading.length_unit or ("px" if reading.scale == 1 else None)
    return long, replace(reading, length_unit=unit)


def _geographic(table: pd.DataFrame, reading: Reading, plain: list[str]) -> Recognised:
    """Degrees become metres east and north, true to distances from the middle of the data."""
    from pyproj import Proj

    flagged = np.zeros(len(table), bool)
    for i, name in enumerate(plain):
        if name == "visible" or name.endswith("markedoutlier"):
            words = table.iloc[:, i].astype(str).str.strip().str.lower()
            flagged |= words.isin(("false", "0") if name == "visible" else ("true", "1", "1.0"))
    if flagged.any():
        points = counted(int(flagged.sum()), "point")
        reading.notes.append(f"Left out: {points} flagged as outliers.")
    animal = next((plain.index(name) for name in names.INDIVIDUAL if name in plain), None)
    reading = replace(reading, track=animal) if reading.track is None else reading
    table = table[~flagged]
    if reading.track is not None:
        labels = table.iloc[:, find(list(table.columns), reading.track, "track")]
        table = table[chosen_rows(labels, reading.only)]

    columns = [next(i for i, name in enumerate(plain) if name in kind) for kind in _DEGREES]
    east, north = (as_floats(table.iloc[:, i]) for i in columns)
    if not np.isfinite(east + north).any() or np.nanmax(np.abs(north)) > 90:
        raise InputError("The latitudes must be degrees. If they are not, name them with coords=.")
    around = np.degrees(np.angle(np.nanmean(np.exp(1j * np.radians(east)))))
    middle = round(float(around), 2), round(float(np.nanmean(north)), 2)
    centre = as_numbers(middle if reading.map_centre is None else reading.map_centre, "map_centre")
    if centre.shape != (2,) or not np.all(np.abs(centre) <= (360, 90)):
        raise InputError("map_centre must be a longitude and a latitude, in degrees.")
    lon, lat = centre.tolist()
    reading.notes.append(f"Degrees are projected to metres about longitude {lon}, latitude {lat}.")
    metres = np.array(Proj(proj="aeqd", lon_0=lon, lat_0=lat, ellps="WGS84")(east, north))
    metres[:, np.isnan(east + north)] = np.nan
    table = table.assign(**{"east (m)": metres[0], "north (m)": metres[1]})
    return table, replace(reading, coords=["east (m)", "north (m)"], projected=(lon, lat))
