"""Tracks from files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from langevinfit.data.reading.folders import list_files
from langevinfit.data.reading.read import from_file
from langevinfit.data.reading.tables.table import Column, Columns, Reading
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import InputError


def read_tracks(
    path: Any,
    dt: float | None = None,
    time: Columns | None = None,
    track: Columns | None = None,
    coords: Columns | None = None,
    errors: Columns | None = None,
    exposure: float | None = None,
    scale: float = 1.0,
    *,
    inputs: Columns | Mapping[str, Column] | None = None,
    layout: str | None = None,
    only: Any = None,
    since: Any = None,
    until: Any = None,
    bodypart: str | None = None,
    likelihood: float | None = None,
    key: str | int | None = None,
    date_format: str | None = None,
    timezone: str | None = None,
    length_unit: str | None = None,
    time_unit: str | None = None,
    map_centre: tuple[float, float] | None = None,
) -> Tracks:
    """Read the tracks in a file, or in a folder or a list of files with each as a dataset.

    The format, the tracker that wrote it and the usual names of columns are recognised, so most
    files need few keywords. A column is given by its name, or by its index from 0.

    path: a file, a folder, or a list of them.
    dt: the time between frames, in the unit of time. Needed unless a column holds times.
    time: the column of times, or of frame numbers when `dt` is given; or a column of dates and
        one of times of day. With `[]`, each row is the next frame.
    track: the column or columns that say which particle a row belongs to. `[]` means one track.
    coords: the d columns of positions.
    errors: the columns of localisation standard deviations, one per coordinate or one for all,
        in the unit of the positions.
    exposure: how long the shutter is open in each frame, in the unit of time.
    scale: multiplies positions and errors, to turn pixels into a length, say.
    inputs: the columns of covariates that a model may use, or a dict from new names to columns.
    layout: "points" has a row for each point; "rows" and "columns" have one for each track.
    only: the labels of the tracks or animals to keep.
    since: the earliest time to keep, as a number in the unit of time or as a date.
    until: the latest time to keep, likewise.
    bodypart: which part of an estimated pose to follow.
    likelihood: the least likelihood of that part for which a point is kept.
    key: the sheet or the array, if the file holds several.
    date_format: how dates or times of day are written, as "%d/%m/%Y", where that is ambiguous.
    timezone: the zone of dates that state none, as "Europe/Paris". Otherwise it is UTC.
    length_unit: the name of the unit of length, if the file has none. Nothing is converted.
    time_unit: the name of the unit of time, likewise.
    map_centre: the longitude and latitude, in degrees, about which degrees are projected to metres.

    Returns `Tracks`, with positions (points, d) in the file's unit times `scale`, and times
    (points,) in the unit of the file or of `dt`. Degrees become metres, and dates become seconds.
    Their `notes` say what was inferred and what was left out.

    >>> lf.read_tracks("examples/double_well.csv").names
    ('x',)
    >>> lf.read_tracks("examples/double_well.csv", time="t", coords="x", only=[0]).n_tracks
    1
    """
    reading = Reading(**{name: value for name, value in locals().items() if name != "path"})
    files, parts = list_files(path), []
    for file in files:
        try:
            found = from_file(file, replace(reading, notes=[]))
            tracks = Tracks.concat(Tracks(**fields) for fields in found)
        except InputError as error:
            if len(files) == 1 or str(file) in str(error):
                raise
            raise InputError(f"In {file}: {error}") from error
        if tracks.map_centre:  # a fix on a map has no shutter
            tracks = replace(tracks, exposure=np.nan_to_num(tracks.exposure))
        parts.append(replace(tracks, paths=(file.resolve(),)))
        reading = replace(reading, map_centre=tracks.map_centre)  # the others follow the first
    _refuse_copies(files, parts)
    return Tracks.concat(parts)


def _refuse_copies(files: list[Path], parts: list[Tracks]) -> None:
    """Trackers save one recording in several formats, and it must not count twice."""
    seen = dict[tuple[int, ...], list[tuple[Path, Tracks]]]()
    for file, part in zip(files, parts, strict=True):
        alike = seen.setdefault((part.n_tracks, *part.positions.shape), [])
        for earlier, other in alike:
            is_same_file = other.paths == part.paths
            if is_same_file or (earlier.suffix != file.suffix and _same_points(part, other)):
                raise InputError(f"{earlier} and {file} hold the same recording. Name only one.")
        alike.append((file, part))


def _same_points(one: Tracks, other: Tracks) -> bool:
    """Whether the positions agree to a tenth of a typical step, as after rounding."""
    steps = np.nan_to_num(np.diff(one.positions, axis=0))
    tolerance = 0.1 * np.median(np.abs(steps)) if steps.size else 0.0
    return np.allclose(one.positions, other.positions, 0, tolerance, equal_nan=True)
