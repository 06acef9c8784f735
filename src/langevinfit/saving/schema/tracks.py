"""The saved fields of tracks and their inputs."""

from typing import Any

import numpy as np

from langevinfit.data.detections.inputs import Series, checked_name
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.saving.schema.rules import (
    FILE_TEXT,
    FINITE,
    SWITCH,
    TEXT,
    Record,
    array,
    instance,
    mapping,
    optional,
    sequence,
    such,
)


def _divides(bounds: Any, rows: int) -> bool:
    """Whether these bounds divide so many rows into one or more runs, of which none is empty."""
    return len(bounds) > 1 and (bounds[0], bounds[-1]) == (0, rows) and np.diff(bounds).min() > 0


def _linked(record: Any) -> Any:
    """A mask of the rows that have another before them in their track."""
    linked = np.ones(len(record.time), bool)
    linked[record.bounds[:-1]] = False
    return linked


def _steps(record: Any, column: Any) -> Any:
    """The change of a column from row to row within the tracks."""
    return np.diff(column)[_linked(record)[1:]]


def _exposed(tracks: Any) -> Any:
    """A mask of the rows that `Tracks.degrade` may have blurred, which moves times and holes."""
    return np.repeat(tracks.exposure > 0, np.diff(tracks.bounds))


def _seen(tracks: Any) -> Any:
    """Whether each row has some coordinate, unless a blur may have joined holes in several."""
    holes = np.isnan(tracks.positions)
    blank = holes.all(axis=1)
    return ~blank | (_exposed(tracks) & holes[~blank].any())


def _on_time(tracks: Any) -> Any:
    """Whether each interval is the difference of the times, to within their rounding."""
    slack = 1e-3 * tracks.interval + 1e-14 * np.abs(tracks.time)
    slack += np.where(_exposed(tracks), np.ptp(tracks.time), 0.0)
    linked = _linked(tracks)
    return np.abs(_steps(tracks, tracks.time) - tracks.interval[linked]) <= slack[linked]


def _is_label(value: Any) -> bool:
    if type(value) is tuple:
        return bool(value) and all(map(_is_label, value))
    return isinstance(value, int | float | None) or FILE_TEXT.holds(value, {})


RECORDS = {
    "series": Record(
        Series,
        {
            "time": array("finite numbers", "knots"),
            "value": array("finite numbers", "knots"),
            "bounds": array("indices", "_"),
            "held": SWITCH,
        },
        {
            "the bounds must divide the values": lambda s: _divides(s.bounds, len(s.time)),
            "time must not run backwards": lambda s: _steps(s, s.time) >= 0,
        },
    ),
    "tracks": Record(
        Tracks,
        {
            "positions": array("finite numbers or NaN", "points", "d"),
            "errors": optional(array("finite numbers or NaN", "points", "d")),
            "time": array("finite numbers", "points"),
            "frame": array("integers", "points"),
            "interval": array("finite numbers or NaN", "points"),
            "bounds": array("indices", "_"),
            "labels": sequence(such("a label", _is_label), "tracks"),
            "dataset": array("indices", "tracks"),
            "exposure": array("finite numbers or NaN", "tracks"),
            "names": sequence(TEXT, "d"),
            "inputs": mapping(instance(Series, "a series")),
            "length_unit": optional(TEXT),
            "time_unit": optional(TEXT),
            "notes": sequence(FILE_TEXT),
            "map_centre": optional(sequence(FINITE, 2)),
        },
        {
            "the bounds must divide the points among the tracks": lambda t: (
                _divides(t.bounds, len(t.time)) and len(t.bounds) == len(t.labels) + 1
            ),
            "the datasets must be numbered in order from 0": lambda t: (
                t.dataset[0] == 0 and set(np.diff(t.dataset).tolist()) <= {0, 1}
            ),
            "each point must have a position": _seen,
            "the frames of a track must rise": lambda t: _steps(t, t.frame) > 0,
            "the intervals must be positive, and NaN where a track starts": lambda t: np.where(
                _linked(t), t.interval > 0, np.isnan(t.interval)
            ),
            "the intervals must agree with the times": _on_time,
            "no exposure may be negative": lambda t: ~(t.exposure < 0),
            "each input must have a usable name, and values for every track": lambda t: all(
                checked_name(key) and len(s.bounds) == len(t.bounds) for key, s in t.inputs.items()
            ),
            "the map's centre must be a longitude and a latitude": lambda t: (
                np.abs(t.map_centre or (0, 0)) <= (360, 90)
            ),
        },
    ),
}
