"""Which column of a table plays which role."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from langevinfit.errors import InputError

Column = str | int
Columns = Column | Sequence[Column]
NamedColumns = Columns | Mapping[str, Column]

_TIME_NAMES = ("t", "time", "timestamp")
_FRAME_NAMES = ("frame", "slice")
_TRACK_NAMES = ("track", "trackid", "particle", "particleid", "trajectory")
_UNIT = re.compile(r"[(\[].*|[ _](s|sec|ms|min|h|px|m|mm|um|µm|nm)$")
_AXIS_NAMES = ("x", "y", "z")


class Roles:
    """Which columns, by position, hold the time, the track, the coordinates and the rest."""

    def __init__(
        self,
        table: pd.DataFrame,
        dt: float | None,
        time: Column | None,
        track: Column | None,
        coords: Columns | None,
        errors: Columns | None,
        inputs: NamedColumns | None,
    ) -> None:
        self._names = [str(name) for name in table.columns]
        self._plain = [_plain(name) for name in self._names]
        self._taken: dict[int, str] = {}
        self.coords, self.errors = self._take(coords, "coords"), self._take(errors, "errors")
        if isinstance(inputs, Mapping):
            self.inputs = dict(zip(inputs, self._take([*inputs.values()], "inputs"), strict=True))
        else:
            self.inputs = {self._names[column]: column for column in self._take(inputs, "inputs")}
        times, tracks = self._take(time, "time"), self._take(track, "track")
        usual = (_FRAME_NAMES, _TIME_NAMES) if dt is not None else (_TIME_NAMES, _FRAME_NAMES)
        self.time = _only(times or self._guess(usual[0]) or self._guess(usual[1]), "time")
        self.track = _only(tracks or self._guess(_TRACK_NAMES) or self._guess(("id",)), "track")
        self.counts_frames = self.time is None or self._plain[self.time] in _FRAME_NAMES
        self.coords = self.coords or self._guess(_AXIS_NAMES) or self._remaining(table)
        if not self.coords:
            raise InputError(f"No column is left for the positions among {self._names}.")
        if len(self.errors) == 1:
            self.errors *= len(self.coords)
        if self.errors and len(self.errors) != len(self.coords):
            raise InputError(
                f"errors names {len(self.errors)} columns for {len(self.coords)} coordinates. "
                "Name one for each, or one for all."
            )
        self._warn_of_unused(table)

    def _warn_of_unused(self, table: pd.DataFrame) -> None:
        """Without a track or a time, rows are joined as they come. That must not go unnoticed."""
        used = {*self.coords, *self.errors, *self.inputs.values(), self.time, self.track}
        for i in sorted(set(range(len(self._names))) - used):
            column = table.iloc[:, i].dropna()
            kinds, values = column.nunique(), column.to_numpy()
            changes = np.sum(values[1:] != values[:-1])
            rising = self._plain[i] and column.is_monotonic_increasing and kinds > len(column) / 2
            if self.track is None and 1 < kinds == changes + 1 <= len(column) / 3:
                guess = "tracks, but all rows are read as one. Name it with track=."
            elif self.time is None and rising:
                guess = "times, but the rows are read as successive frames. Name it with time=."
            else:
                continue
            warnings.warn(f"Column {self._names[i]!r} may hold {guess}", stacklevel=5)

    def _take(self, wanted: Columns | None, role: str) -> list[int]:
        if wanted is None:
            return []
        columns = [self._find(key, role) for key in np.array(wanted, object).ravel()]
        for column in columns:
            if column in self._taken and not role == self._taken[column] == "errors":
                raise InputError(
                    f"Column {self._names[column]!r} is named twice, for {self._taken[column]} "
                    f"and for {role}. Give each role its own column."
                )
            self._taken[column] = role
        return columns

    def _find(self, key: Any, role: str) -> int:
        if isinstance(key, int | np.integer):
            matches = [int(key)] if 0 <= key < len(self._names) else []
        else:
            matches = [i for i, name in enumerate(self._names) if name == key] or [
                i for i, name in enumerate(self._plain) if name == _plain(str(key))
            ]
        if len(matches) != 1:
            raise InputError(
                f"{role}={key!r} matches {'several columns' if matches else 'no column'}. The "
                f"columns are {self._names}; give a name or an index that counts from 0."
            )
        return matches[0]

    def _guess(self, usual: tuple[str, ...]) -> list[int]:
        free = [(i, name) for i, name in enumerate(self._plain) if i not in self._taken]
        return [i for wanted in usual for i, name in free if name == wanted]

    def _remaining(self, table: pd.DataFrame) -> list[int]:
        clerical = (*_TIME_NAMES, *_FRAME_NAMES, "")
        return [
            i
            for i, name in enumerate(self._plain)
            if i not in (*self._taken, self.time, self.track)
            and name not in clerical
            and table.iloc[:, i].notna().any()
        ]


def _plain(name: str) -> str:
    """Without case, unit or spacing: "Time (s)", "time_s" and "Track ID" are usual names."""
    return re.sub(r"[\s_-]", "", _UNIT.sub("", name.strip().lower()))


def _only(columns: list[int], role: str) -> int | None:
    if len(columns) > 1:
        raise InputError(f"Columns {columns} could each be the {role}. Name one with {role}=.")
    return columns[0] if columns else None
