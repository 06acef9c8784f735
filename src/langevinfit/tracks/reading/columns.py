"""Which column of a table plays which role."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from langevinfit.errors import InputError
from langevinfit.tracks.reading import names
from langevinfit.tracks.reading.request import Columns, Reading

_MOST_UNNAMED = 12  # coordinates that are taken without being named
_MOST_LISTED = 4  # spare columns; among many, none is likely to be a coordinate


class Roles:
    """Which columns, by position, hold the time, the track, the coordinates and the rest."""

    def __init__(self, table: pd.DataFrame, reading: Reading) -> None:
        self._table, self._names = table, [str(name) for name in table.columns]
        self._plain = [names.plain(name) for name in self._names]
        self._taken: dict[int, str] = {}
        self.coords = self._take(reading.coords, "coords")
        self.errors, inputs = self._take(reading.errors, "errors"), reading.inputs
        if isinstance(inputs, Mapping):
            self.inputs = dict(zip(inputs, self._take([*inputs.values()], "inputs"), strict=True))
        else:
            self.inputs = {self._names[column]: column for column in self._take(inputs, "inputs")}

        times, tracks = self._take(reading.time, "time"), self._take(reading.track, "track")
        times = times or self._guess_time(reading)
        if not times and reading.dt is None and all(name.isdecimal() for name in self._names):
            times = [i for i in rising_column(table, reading) if i not in self._taken]
        self.time = self._only(times, "time")
        tracks = tracks or self._guess(names.TRACK) or self._guess(names.INDIVIDUAL)
        self.track = self._only(tracks or self._guess(("id",)), "track")
        self.counts_frames = self.time is None or self._plain[self.time] in names.FRAME

        self.coords = self.coords or self._guess_coords(reading)
        if reading.errors is None:
            self.errors = self._guess_errors(reading)
        if len(self.errors) == 1:
            self.errors *= len(self.coords)
        if self.errors and len(self.errors) != len(self.coords):
            raise InputError(
                f"errors names {len(self.errors)} columns for {len(self.coords)} coordinates. "
                "Name one for each, or one for all."
            )
        for pair in zip(self.coords, self.errors, strict=False):
            if len(units := {*map(self.unit, pair)} - {None}) > 1:
                raise InputError(
                    f"Column {self._names[pair[1]]!r} and its position are in different units, "
                    f"{' and '.join(sorted(map(str, units)))}. Convert one of them."
                )
        if len({*map(self.unit, self.coords)} - {None}) > 1:
            reading.notes.append("The coordinates have different units, and each keeps its own.")
        self._warn_of_unused(reading)

    def unit(self, column: int) -> str | None:
        below = self._table.attrs.get("units", {}).get(column, "")
        return names.unit_in(self._names[column]) or names.spelled(below)

    def _guess_time(self, reading: Reading) -> list[int]:
        """Times go before frames, unless there is a step and they are coarser than the frames."""
        times, frames = self._guess(names.TIME), self._guess(names.FRAME)
        if times and frames and reading.dt is not None:
            distinct = self._table.iloc[:, [times[0], frames[0]]].nunique().to_numpy()
            return frames if distinct[0] < distinct[1] else times
        return times or frames

    def _guess_coords(self, reading: Reading) -> list[int]:
        numbered = tuple(f"x{axis}" for axis in range(100))
        for usual in (*names.AXES, numbered):
            if found := self._guess(usual):
                if len({self._plain[i] for i in found}) < len(found):
                    twice = [self._names[i] for i in found]
                    raise InputError(f"Several of {twice} are the same axis. Choose with coords=.")
                depth = self._table.iloc[:, found[-1]]
                if len(found) == 3 and usual is not numbered and depth.nunique() <= 1:
                    reading.notes.append(f"Column {depth.name!r} is constant, and is left out.")
                    return found[:2]
                return found
        found = self._remaining()
        if not found:
            raise InputError(f"No column is left for the positions among {self._names}.")
        if len(found) > _MOST_UNNAMED:
            raise InputError(
                f"{len(found)} columns could be coordinates. If each is a track, give "
                "layout='columns'; if each row is one, layout='rows'. Or name them with coords=."
            )
        return found

    def _guess_errors(self, reading: Reading) -> list[int]:
        axes = [self._plain[column] for column in self.coords]
        found = [self._guess(names.error_names(axis)) for axis in axes]
        if not all(found) and "z" not in axes:
            found = [self._guess(("uncertainty", "uncertaintyxy"))]
        if not all(found):
            return []
        said = ", ".join(repr(self._names[columns[0]]) for columns in found)
        reading.notes.append(f"The localisation errors are in {said}.")
        return [columns[0] for columns in found]

    def _only(self, columns: list[int], role: str) -> int | None:
        """trackpy writes the frame twice: as the index, and as a column."""
        if any(not self._table.iloc[:, columns[0]].equals(self._table.iloc[:, c]) for c in columns):
            raise InputError(f"Columns {columns} could each be the {role}. Name one with {role}=.")
        return columns[0] if columns else None

    def _warn_of_unused(self, reading: Reading) -> None:
        """Without a track or a time, rows are joined as they come. That must not go unnoticed."""
        used = {*self.coords, *self.errors, *self.inputs.values(), self.time, self.track}
        spare = [repr(self._names[i]) for i in self._remaining() if i not in used]
        if 0 < len(spare) <= _MOST_LISTED and reading.coords is None:
            reading.notes.append(f"Not used: {', '.join(spare)}.")
        for i in sorted(set(range(len(self._names))) - used):
            if self.track is not None and self.time is not None:
                return
            column = self._table.iloc[:, i].dropna()
            kinds, values = column.nunique(), column.to_numpy()
            changes = np.sum(values[1:] != values[:-1])
            rising = self._plain[i] and column.is_monotonic_increasing and kinds > len(column) / 2
            if self.track is None and 1 < kinds == changes + 1 <= len(column) / 3:
                guess = "tracks, but all rows are read as one. Name it with track=."
            elif self.time is None and rising:
                guess = "times, but the rows are read as successive frames. Name it with time=."
            else:
                continue
            warnings.warn(f"Column {self._names[i]!r} may hold {guess}", stacklevel=7)

    def _take(self, wanted: Columns | None, role: str) -> list[int]:
        if wanted is None:
            return []
        columns = [find(self._names, key, role) for key in np.array(wanted, object).ravel()]
        for column in columns:
            if column in self._taken and not role == self._taken[column] == "errors":
                raise InputError(
                    f"Column {self._names[column]!r} is named twice, for {self._taken[column]} "
                    f"and for {role}. Give each role its own column."
                )
            self._taken[column] = role
        return columns

    def _guess(self, usual: tuple[str, ...]) -> list[int]:
        free = [(i, name) for i, name in enumerate(self._plain) if i not in self._taken]
        return [i for wanted in usual for i, name in free if name == wanted]

    def _remaining(self) -> list[int]:
        clerical = (*names.TIME, *names.FRAME, "dataset", "exposure", "unnamed:0", "")
        return [
            i
            for i, name in enumerate(self._plain)
            if i not in (*self._taken, self.time, self.track)
            and name not in clerical
            and self._table.iloc[:, i].notna().any()
        ]


def find(columns: Sequence[Any], key: Any, role: str) -> int:
    if isinstance(key, int | np.integer):
        matches = [int(key)] if 0 <= key < len(columns) else []
    else:
        exact = [i for i, name in enumerate(columns) if str(name) == key]
        alike = [i for i, name in enumerate(columns) if names.plain(name) == names.plain(key)]
        matches = exact or alike
    if len(matches) != 1:
        shown = [str(name) for name in columns[:40]]
        raise InputError(
            f"{role}={key!r} matches {'several columns' if matches else 'no column'}. The "
            f"columns are {shown}; give a name or an index that counts from 0."
        )
    return matches[0]


def rising_column(table: pd.DataFrame, reading: Reading) -> list[int]:
    """With no names to go by, the one column that rises evenly, and not by ones, is the time."""
    found = []
    for i in range(table.shape[1] * (table.shape[1] > 1)):
        column = table.iloc[:, i].dropna()
        if column.dtype.kind == "f" and len(column) > 20 and column.is_monotonic_increasing:
            even = np.linspace(column.iloc[0], column.iloc[-1], len(column))
            if np.abs(column - even).max() < 0.02 * np.ptp(even) and np.any(column % 1):
                found.append(i)
    if len(found) != 1:
        return []
    reading.notes.append(f"Column {found[0]} rises evenly, and is taken as the time.")
    return found
