"""Detections from a table with one row per point."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from langevinfit.arrays import Floats, Ints
from langevinfit.errors import InputError
from langevinfit.tracks.detections import Detections, positive_number
from langevinfit.tracks.timing import Clock, read_clock, refuse_duplicates, warn_if_overruled

Column = str | int
Columns = Column | Sequence[Column]

_TIME_NAMES = ("t", "time")
_FRAME_NAMES = ("frame",)
_TRACK_NAMES = ("track", "track_id", "trackid", "particle", "trajectory")
_AXIS_NAMES = ("x", "y", "z")


def detections_from_table(
    table: pd.DataFrame,
    dt: float | None,
    time: Column | None,
    track: Column | None,
    coords: Columns | None,
    errors: Columns | None,
    scale: float,
) -> Detections:
    """Messages cite a row by its index label, as a line when the index is named "line"."""
    scale = positive_number(scale, "scale")
    dt = None if dt is None else positive_number(dt, "dt")
    word = "line" if table.index.name == "line" else "row"
    if word == "row" and any(name is not None for name in table.index.names):
        levels = [name for name in table.index.names if isinstance(name, str) and name not in table]
        table = table.assign(**{name: table.index.get_level_values(name) for name in levels})
    roles = _Roles(table, dt, time, track, coords, errors)

    def numbers(columns: list[int]) -> Floats:
        return np.column_stack([_numbers(table.iloc[:, column], word) for column in columns])

    def source(row: int) -> str:
        return f"{word} {table.index[row]}"

    positions = numbers(roles.coords) * scale
    seen = ~np.isnan(positions).all(axis=1)
    if roles.track is None:
        codes, labels = np.zeros(len(table), np.int64), [0]
    else:
        column = table.iloc[:, roles.track]
        codes, uniques = pd.factorize(column, sort=True)
        labels = uniques.tolist()
        _refuse_blank(seen & (codes < 0), column, source)
    if roles.time is None:
        stamps = np.asarray(pd.Series(codes).groupby(codes).cumcount(), np.float64)
    else:
        stamps = numbers([roles.time])[:, 0]
        _refuse_blank(seen & ~np.isfinite(stamps), table.iloc[:, roles.time], source)

    order = np.lexsort((stamps, codes))
    order = order[np.isfinite(stamps[order]) & (codes[order] >= 0)]
    stamps, codes, positions = stamps[order], codes[order], positions[order]

    def place(row: int) -> str:
        return source(order[row])

    return Detections(
        positions=positions,
        errors=numbers(roles.errors)[order] * scale if roles.errors else None,
        track=codes,
        labels=tuple(labels),
        names=tuple(str(table.columns[column]) for column in roles.coords),
        clock=_clock(stamps, roles.counts_frames, dt, codes, positions, place),
        place=place,
    )


class _Roles:
    """Which columns, by position, hold the time, the track, the coordinates and their errors."""

    def __init__(
        self,
        table: pd.DataFrame,
        dt: float | None,
        time: Column | None,
        track: Column | None,
        coords: Columns | None,
        errors: Columns | None,
    ) -> None:
        self._names = [str(name) for name in table.columns]
        # "Time (s)" and "x [um]" are the time and x.
        self._plain = [
            name.replace("[", "(").partition("(")[0].strip().casefold() for name in self._names
        ]
        self._taken: dict[int, str] = {}
        self.coords, self.errors = self._take(coords, "coords"), self._take(errors, "errors")
        times, tracks = self._take(time, "time"), self._take(track, "track")
        usual = (_FRAME_NAMES, _TIME_NAMES) if dt is not None else (_TIME_NAMES, _FRAME_NAMES)
        self.time = _only(times or self._guess(usual[0]) or self._guess(usual[1]), "time")
        self.track = _only(tracks or self._guess(_TRACK_NAMES), "track")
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
                i for i, name in enumerate(self._plain) if name == str(key).strip().casefold()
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


def _only(columns: list[int], role: str) -> int | None:
    if len(columns) > 1:
        raise InputError(f"Columns {columns} could each be the {role}. Name one with {role}=.")
    return columns[0] if columns else None


def _numbers(column: "pd.Series[Any]", word: str) -> Floats:
    """A column as floats; dates and durations become seconds."""
    if column.dtype.kind in "Mm":
        since = column - column.min() if column.dtype.kind == "M" else column
        return since.dt.total_seconds().to_numpy(np.float64)
    numbers = pd.to_numeric(column, errors="coerce")
    bad = np.flatnonzero(numbers.isna() & column.notna())
    if bad.size:
        raise InputError(
            f"Column {column.name!r} holds {column.iloc[bad[0]]!r} at {word} "
            f"{column.index[bad[0]]}, which is not a number. Correct it, leave it empty, or "
            "name other columns."
        )
    return numbers.to_numpy(np.float64, na_value=np.nan)


def _refuse_blank(blank: Any, column: "pd.Series[Any]", source: Callable[[int], str]) -> None:
    if blank.any():
        raise InputError(
            f"Column {column.name!r} has no usable value at {source(int(np.argmax(blank)))}, "
            "which holds a position. Fill it in or remove the row."
        )


def _clock(
    stamps: Floats,
    counts_frames: bool,
    dt: float | None,
    track: Ints,
    positions: Floats,
    place: Callable[[int], str],
) -> Clock:
    """With a step, whole numbers that advance by one are frames, whatever their column's name."""
    linked = track[1:] == track[:-1]
    whole = not np.any(stamps % 1)
    if dt is not None and whole and (counts_frames or np.any(np.diff(stamps)[linked] == 1)):
        refuse_duplicates(np.append(False, linked & (np.diff(stamps) == 0)), stamps, place)
        frame = stamps.astype(np.int64)
        # A recording may keep only every n-th frame.
        stride = max(1, int(np.gcd.reduce(np.diff(frame)[linked])))
        return Clock(stamps * dt, frame // stride, stamps, dt)
    if counts_frames and dt is None:
        raise InputError(
            "The time step is missing. Give dt, the time between frames, or name a column of "
            "times with time=."
        )
    clock = read_clock(stamps, track, positions, place)
    if dt is not None:
        warn_if_overruled(dt, clock, track)
    return clock
