"""Named arrays, structures and lists of tracks as one table."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from langevinfit.checks import choice
from langevinfit.data.reading.tables import names
from langevinfit.data.reading.tables.table import Reading, Table
from langevinfit.errors import InputError

Choose = Callable[[dict[str, Any]], Any]
_POSITIONS = "xy|xyz|pos|positions?|coords?|coordinates"


def as_table(variables: dict[str, Any], choose: Choose, reading: Reading) -> Table:
    """The tracks among these variables. Those called t and dt give the times of the others."""
    key = reading.key
    steps = [value for name, value in variables.items() if _leaf(name) == "dt"]
    comments = [f"# dt: {np.ravel(step)[0]}" for step in steps if np.size(step) == 1]
    found = {name: value for name, value in variables.items() if _holds_points(value)}
    shapes = {name: getattr(value, "shape", ()) for name, value in found.items()}
    clocks = [name for name in found if names.is_usual(_leaf(name), *names.TIME, *names.FRAME)]
    clocks = [name for name in clocks if len(shapes[name]) == 1]
    axes = [name for name in sorted(found) if _leaf(name) in [*"xyz"] and len(shapes[name]) == 2]
    times = {name.rpartition("/")[2]: found[name] for name in clocks}
    others = {name: value for name, value in found.items() if name not in clocks}
    cells = {n: v for n, v in found.items() if isinstance(v, list) and _leaf(n) in [*"xyzt"]}
    folders = {name.rpartition("/")[0] for name in found}
    vectors = len({*shapes.values()}) == len(max(shapes.values(), default=())) == 1
    if key is None and len(found) > 1 and vectors and len(folders) == 1:
        columns = {name.rpartition("/")[2]: value for name, value in found.items()}
        return Table(pd.DataFrame(columns), comments)
    if key is None and len(axes) == len({*map(_leaf, axes)}) > 1:  # each is (frames, tracks)
        value: Any = np.stack([found[name] for name in axes], axis=-1)
    elif key is None and len(cells) > 1:  # each is a list of tracks
        tracks = zip(*cells.values(), strict=True)
        value = [dict(zip(cells, track, strict=True)) for track in tracks]
    else:
        value = choose(others)
    if isinstance(value, dict):  # a structure; its fields are chosen without the key
        inner = as_table(value, _only_field, inner_reading := replace(reading, key=None))
        reading.layout = inner_reading.layout
        return replace(inner, comments=[*comments, *inner.comments])
    if getattr(value, "ndim", 0) != 3:
        return Table(_points(value, times), comments)
    data = _points(_frames_first(value, reading), times)
    return Table(data, comments).implying(coords=list(range(value.shape[2])))


def _frames_first(array: Any, reading: Reading) -> Any:
    """As (frames, tracks, d). The layout is used up here: "rows" puts the tracks first."""
    layout, reading.layout = reading.layout, None
    if choice(layout or "columns", "layout", ("rows", "columns", "points")) == "rows":
        return array.swapaxes(0, 1)
    along, across = (np.abs(np.diff(array.astype(float), axis=axis)) for axis in (0, 1))
    along, across = along[np.isfinite(along)], across[np.isfinite(across)]
    is_doubtful = not layout and len(array) < array.shape[1] and along.size
    if is_doubtful and np.median(along) > 3 * np.median(across):
        raise InputError(
            f"The array of shape {array.shape} changes least along its second axis. If that is "
            "time, give layout='rows'; if it counts the tracks, layout='columns'."
        )
    return array


def _only_field(fields: dict[str, Any]) -> Any:
    named = [name for name in fields if names.is_usual(name, _POSITIONS, "tracks|trajectories")]
    if len(found := named or list(fields)) != 1:
        raise InputError(
            f"Any of the fields {names.listed(found)} could hold the positions. Call the right "
            "one xy, or save it as a variable of its own."
        )
    return fields[found[0]]


def table_of_tracks(tracks: list[Any]) -> pd.DataFrame:
    """One row for each point of a list of tracks, which are arrays or structures."""
    if not all(isinstance(track, dict) for track in tracks):
        tracks = [{"": np.asarray(track)} for track in tracks]
    fields = {name: _as_matrices([track[name] for track in tracks]) for name in tracks[0]}
    fields = {name: parts for name, parts in fields.items() if parts}
    lengths = {name: tuple(len(part) for part in parts) for name, parts in fields.items()}
    per_point = Counter(own for own in lengths.values() if max(own) > 1)
    if not per_point:
        raise InputError("The list holds no tracks of numbers. Choose another entry with key=.")
    rows = per_point.most_common(1)[0][0]
    columns: dict[str, Any] = {}
    for name in (name for name in fields if lengths[name] == rows):
        values = np.concatenate([part for part in fields[name] if part.size])
        columns |= dict(zip(_column_names(name, values.shape[1]), values.T, strict=True))
    columns = {name: v for name, v in columns.items() if not names.is_usual(name, *names.TRACK)}
    return pd.DataFrame(columns | {"track": np.repeat(np.arange(len(tracks)), rows)})


def _as_matrices(parts: list[Any]) -> list[Any]:
    """Each track's values as (points, columns), or nothing if they are not numbers.

    MATLAB gives one point of two coordinates and two points of one the same shape, so the
    tracks with more points decide.
    """
    if not all(isinstance(p, np.ndarray) and p.dtype.kind in "fiub" and p.ndim < 3 for p in parts):
        return []
    widths = {part.shape[1] for part in parts if part.ndim == 2 and part.size} or {1}
    if len(widths) > 1:
        if len({len(part) for part in parts if part.ndim == 2 and part.size}) > 1:
            return []
        return _as_matrices([part.T for part in parts])  # the points run along the rows
    width = widths.pop()
    return [] if any(p.size % width for p in parts) else [p.reshape(-1, width) for p in parts]


def _column_names(name: str, width: int) -> list[str]:
    if names.is_usual(name, _POSITIONS) and width <= 3:
        return [*"xyz"[:width]]
    return [name] if name and width == 1 else [f"{name} {i}".strip() for i in range(width)]


def _points(value: Any, times: dict[str, Any]) -> pd.DataFrame:
    """A table, the points of one track, (frames, tracks, d), or a list of tracks."""
    if isinstance(value, list):
        data = table_of_tracks(value)
    elif value.dtype.names:
        return pd.DataFrame(value)
    elif value.ndim > 3:
        raise InputError(f"An array has the shape {value.shape}. Give (frames, tracks, d).")
    elif value.ndim == 3:
        frames, tracks, dim = value.shape
        data = pd.DataFrame(value.swapaxes(0, 1).reshape(-1, dim)).rename(columns=str)
        data["track"] = np.repeat(np.arange(tracks), frames)
    else:
        data = pd.DataFrame(value).rename(columns=str)
    if not times or any(names.is_usual(name, *names.TIME, *names.FRAME) for name in data):
        return data
    counts = data.groupby("track").size().to_numpy() if "track" in data else np.array([len(data)])
    for name, values in times.items():
        if np.any(counts != len(values)):
            raise InputError(
                f"{name!r} holds {len(values)} times, but a track has "
                f"{counts[counts != len(values)][0]} points. Give one time for each."
            )
    return data.assign(**{name: np.tile(values, len(counts)) for name, values in times.items()})


def _leaf(name: str) -> str:
    return names.plain(name.rpartition("/")[2])


def _holds_points(value: Any) -> bool:
    """Whether a variable holds more than settings and remarks."""
    if isinstance(value, dict | list):
        return any(map(_holds_points, value.values() if isinstance(value, dict) else value))
    return isinstance(value, np.ndarray) and value.size > 1
