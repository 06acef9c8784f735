"""Detections from a table with one row per point."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from langevinfit.arrays import Floats, Ints
from langevinfit.checks import counted, positive_number
from langevinfit.errors import InputError
from langevinfit.tracks.detections import Detections, in_seconds
from langevinfit.tracks.reading import values
from langevinfit.tracks.reading.columns import Roles
from langevinfit.tracks.reading.request import Reading
from langevinfit.tracks.timing import Clock, read_clock, refuse_duplicates, warn_if_overruled


def detections_from_table(table: pd.DataFrame, reading: Reading) -> Detections:
    scale = positive_number(reading.scale, "scale")
    dt = None if reading.dt is None else positive_number(in_seconds(reading.dt), "dt")
    roles = Roles(table, reading)
    if roles.track is not None:
        table = table[values.chosen_rows(table.iloc[:, roles.track], reading.only)]
    elif reading.only is not None:
        raise InputError("only chooses among tracks, and there is one. Name a column with track=.")

    def numbers(columns: list[int]) -> Floats:
        return np.column_stack([values.as_floats(table.iloc[:, column]) for column in columns])

    source, positions = partial(values.place, table.iloc[:, 0]), numbers(roles.coords) * scale
    seen = ~np.isnan(positions).all(axis=1)
    codes, labels = np.zeros(len(table), np.int64), [0]
    if roles.track is not None:
        codes, uniques = pd.factorize(values.as_labels(table.iloc[:, roles.track]), sort=True)
        labels = uniques.tolist()
        _refuse_blank(seen & (codes < 0), table.iloc[:, roles.track], source)
    stamps, origin = np.asarray(pd.Series(codes).groupby(codes).cumcount(), np.float64), None
    if roles.time is not None:
        stamps, origin = values.as_times(table.iloc[:, roles.time], codes, reading)
        _refuse_blank(seen & ~np.isfinite(stamps), table.iloc[:, roles.time], source)

    kept = np.isfinite(stamps) & (codes >= 0)
    kept &= values.in_range(stamps, origin, dt if dt and roles.counts_frames else 1.0, reading)
    if labels and labels[0] == -1 and pd.Series(stamps[codes == 0]).duplicated().any():
        reading.notes.append(f"Left out: {counted(int(np.sum(codes == 0)), 'spot')} in no track.")
        kept &= codes > 0
    order = np.lexsort((stamps, codes))
    order = order[kept[order]]
    stamps, codes, positions = stamps[order], codes[order], positions[order]
    _warn_if_interleaved(order, codes, source)

    def place(row: int) -> str:
        return source(order[row])

    lengths = {roles.unit(column) if scale == 1 else None for column in roles.coords}
    timed = roles.time is not None and not roles.counts_frames
    own_unit = roles.unit(roles.time or 0) if timed else None
    if origin is not None and reading.time_unit not in (None, "s"):
        raise InputError("Dates and durations are read as seconds. Leave out time_unit.")
    return Detections(
        positions=positions,
        errors=numbers(roles.errors)[order] * scale if roles.errors else None,
        track=codes,
        labels=tuple(labels),
        names=tuple(str(table.columns[column]) for column in roles.coords),
        inputs={name: numbers([column])[order, 0] for name, column in roles.inputs.items()},
        clock=_clock(stamps, roles.counts_frames, dt, codes, positions, place),
        place=place,
        length_unit=reading.length_unit or (lengths.pop() if len(lengths) == 1 else None),
        time_unit=reading.time_unit or ("s" if origin is not None else own_unit),
    )


def _warn_if_interleaved(order: Ints, track: Ints, source: Callable[[int], str]) -> None:
    """Sorting should not zip together two long stretches that were each in order."""
    rank = np.argsort(np.lexsort((order, track)))  # each row's place in its track, as in the table
    moves = np.diff(rank)[track[1:] == track[:-1]]
    restarts = np.flatnonzero((np.diff(np.argsort(rank)) < 0) & (track[1:] == track[:-1]))
    if 0 < len(restarts) < 0.02 * len(moves) and np.mean(moves != 1) > 0.5:
        warnings.warn(
            f"The time starts over at {source(order[np.argsort(rank)][restarts[0] + 1])}, and the "
            "rows are sorted into one track. If they are several, name the column with track=.",
            stacklevel=6,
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
