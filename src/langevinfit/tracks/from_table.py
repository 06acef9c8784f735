"""Detections from a table with one row per point."""

import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from langevinfit.arrays import Floats, Ints
from langevinfit.checks import positive_number
from langevinfit.errors import InputError
from langevinfit.tracks.columns import Column, Columns, NamedColumns, Roles
from langevinfit.tracks.detections import Detections, in_seconds
from langevinfit.tracks.timing import Clock, read_clock, refuse_duplicates, warn_if_overruled


def detections_from_table(
    table: pd.DataFrame,
    dt: float | None,
    time: Column | None,
    track: Column | None,
    coords: Columns | None,
    errors: Columns | None,
    scale: float,
    inputs: NamedColumns | None,
) -> Detections:
    """Messages cite a row by its index label, as a line when the index is named "line"."""
    scale = positive_number(scale, "scale")
    dt = None if dt is None else positive_number(in_seconds(dt), "dt")
    word = "line" if table.index.name == "line" else "row"
    if table.index.dtype.kind in "mM" and table.index.name is None:
        table = table.rename_axis("time")
    if word == "row" and any(name is not None for name in table.index.names):
        levels = [name for name in table.index.names if isinstance(name, str) and name not in table]
        table = table.assign(**{name: table.index.get_level_values(name) for name in levels})
    roles = Roles(table, dt, time, track, coords, errors, inputs)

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
        stamps = _numbers(table.iloc[:, roles.time], word, is_time=True)
        _refuse_blank(seen & ~np.isfinite(stamps), table.iloc[:, roles.time], source)

    order = np.lexsort((stamps, codes))
    order = order[np.isfinite(stamps[order]) & (codes[order] >= 0)]
    stamps, codes, positions = stamps[order], codes[order], positions[order]

    _warn_if_interleaved(order, codes, source)

    def place(row: int) -> str:
        return source(order[row])

    return Detections(
        positions=positions,
        errors=numbers(roles.errors)[order] * scale if roles.errors else None,
        track=codes,
        labels=tuple(labels),
        names=tuple(str(table.columns[column]) for column in roles.coords),
        inputs={name: numbers([column])[order, 0] for name, column in roles.inputs.items()},
        clock=_clock(stamps, roles.counts_frames, dt, codes, positions, place),
        place=place,
    )


def _numbers(column: "pd.Series[Any]", word: str, is_time: bool = False) -> Floats:
    """A column as floats. Times may be dates or durations, also as ISO text, and become seconds."""
    first = str(next(iter(column.dropna()), "")) if is_time and column.dtype.kind == "O" else ""
    numbers: pd.Series[Any]
    if column.dtype.kind == "M" or re.match(r"\d{4}-\d\d-\d\d", first):
        dates = pd.to_datetime(column, errors="coerce", utc=True, format="ISO8601")
        numbers = (dates - dates.min()).dt.total_seconds()
    elif column.dtype.kind == "m" or re.match(r"\d+:\d\d:\d\d", first):
        numbers = pd.to_timedelta(column, errors="coerce").dt.total_seconds()
    else:
        numbers = pd.to_numeric(column, errors="coerce")
    bad = column[numbers.isna() & column.notna()]
    if len(bad):
        # One bad value leaves a whole column of decimal commas unread; blame that one.
        row = int(
            np.argmin(bad.astype(str).str.fullmatch(r"[+-]?\d+,\d+([eE][+-]?\d+)?").to_numpy())
        )
        raise InputError(
            f"Column {column.name!r} holds {bad.iloc[row]!r} at {word} {bad.index[row]}, which is "
            f"not a number{' or an ISO date' * is_time}. Correct it, leave it empty, or name "
            "other columns."
        )
    return np.asarray(numbers.to_numpy(float, na_value=np.nan), np.float64)


def _warn_if_interleaved(order: Ints, track: Ints, source: Callable[[int], str]) -> None:
    """Sorting should not zip together two long stretches that were each in order."""
    rank = np.argsort(np.lexsort((order, track)))  # each row's place in its track, as in the table
    moves = np.diff(rank)[track[1:] == track[:-1]]
    restarts = np.flatnonzero((np.diff(np.argsort(rank)) < 0) & (track[1:] == track[:-1]))
    if 0 < len(restarts) < 0.02 * len(moves) and np.mean(moves != 1) > 0.5:
        warnings.warn(
            f"The time starts over at {source(order[np.argsort(rank)][restarts[0] + 1])}, and the "
            "rows are sorted into one track. If they are several, name the column with track=.",
            stacklevel=4,
        )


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
    steps, whole = np.diff(stamps)[linked], not np.any(stamps % 1)
    if dt is not None and whole and (counts_frames or np.sum(steps == 1) > np.sum(steps == 0)):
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
    clock = read_clock(stamps, track, positions, place, dt)
    if dt is not None:
        warn_if_overruled(dt, clock, track)
    return clock
