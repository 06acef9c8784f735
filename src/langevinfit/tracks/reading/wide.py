"""Tables with a track in each row or column, brought to one row per point."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from langevinfit.checks import choice
from langevinfit.errors import InputError
from langevinfit.tracks.reading import names
from langevinfit.tracks.reading.columns import find, rising_column
from langevinfit.tracks.reading.request import Reading
from langevinfit.tracks.reading.values import as_floats

_LAYOUTS = ("points", "columns", "rows")
_NUMBERED = re.compile(r"([xyz])([0-9]+)")


def lengthened(table: pd.DataFrame, reading: Reading) -> tuple[pd.DataFrame, Reading]:
    """Columns such as x1, y1, x2, y2 show by themselves that each track has its own."""
    numbered = [_NUMBERED.fullmatch(names.plain(name)) for name in table.columns]
    paired = {"x", "y"} <= {match[1] for match in numbered if match} and reading.coords is None
    layout = choice(reading.layout or _LAYOUTS[paired], "layout", _LAYOUTS)
    if layout == "points":
        return table, reading
    if reading.coords is not None or reading.errors or reading.inputs:
        raise InputError(f"layout={layout!r} takes no coords, errors or inputs. Choose with only=.")
    return _from_rows(table, reading) if layout == "rows" else _from_columns(table, reading, paired)


def _from_rows(table: pd.DataFrame, reading: Reading) -> tuple[pd.DataFrame, Reading]:
    if reading.time is not None:
        raise InputError("With a track in each row, no column can hold the times. Give dt.")
    table = table.dropna(how="all")
    named = [] if reading.track is None else [find(list(table.columns), reading.track, "track")]
    labels = table.iloc[:, named[0]].to_numpy() if named else np.arange(len(table))
    frames = [i for i, name in enumerate(table.columns) if i not in named and str(name)]
    x = np.column_stack([as_floats(table.iloc[:, i]) for i in frames])
    long = {
        "track": np.repeat(labels, len(frames)),
        "frame": np.tile(np.arange(len(frames)), len(x)),
    }
    index = table.index.repeat(len(frames))
    return pd.DataFrame(long | {"x": x.ravel()}, index), replace(reading, track=None)


def _from_columns(
    table: pd.DataFrame, reading: Reading, paired: bool
) -> tuple[pd.DataFrame, Reading]:
    if reading.track is not None:
        raise InputError("With a track in each column, no column can name them. Leave out track.")
    plain = [names.plain(name) for name in table.columns]
    clocks = [i for i, name in enumerate(plain) if name in (*names.TIME, *names.FRAME)]
    if reading.time is not None:
        clocks.insert(0, find(list(table.columns), reading.time, "time"))
    elif not clocks and reading.dt is None:
        clocks = rising_column(table, reading)

    tracks: dict[str, dict[str, pd.Series[float]]] = {}
    for i, name in enumerate(plain):
        match = _NUMBERED.fullmatch(name) if paired else None
        if i not in clocks and name and (match or not paired) and table.iloc[:, i].notna().any():
            label, axis = (match[2], match[1]) if match else (str(table.columns[i]), "x")
            if axis in tracks.setdefault(label, {}):
                raise InputError(f"Two columns are called {table.columns[i]!r}. Rename one.")
            tracks[label][axis] = pd.Series(as_floats(table.iloc[:, i]), table.index)
    if not tracks:
        raise InputError("No column is left for the positions. Check the layout.")
    clock = {str(table.columns[i]): table.iloc[:, i] for i in clocks[:1]}
    pieces = (pd.DataFrame(clock | axes).assign(track=label) for label, axes in tracks.items())
    unit = reading.length_unit
    if not unit and reading.scale == 1 and len(plain) - 1 not in clocks:
        unit = names.unit_in(table.columns[-1])
    return pd.concat(pieces), replace(reading, time=0 if clock else None, length_unit=unit)
