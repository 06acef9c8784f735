"""Tracks from files and tables."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from langevinfit.errors import InputError
from langevinfit.tracks.reading.calendar import with_one_time
from langevinfit.tracks.reading.comments import completed, settings
from langevinfit.tracks.reading.file import File, suffix_of
from langevinfit.tracks.reading.folders import list_files
from langevinfit.tracks.reading.programs import programs
from langevinfit.tracks.reading.request import Column, Columns, Reading
from langevinfit.tracks.reading.rows import datasets
from langevinfit.tracks.reading.table import Table
from langevinfit.tracks.reading.wide import lengthened
from langevinfit.tracks.tracks import Tracks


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
    """Read a file; or a folder or a list of files, each as a dataset. Columns go by name or index.

    dt: the time between frames. Needed unless a column holds times.
    time: the column of times, or of frame numbers when `dt` is given; or a column of dates and
        one of times of day. With `[]`, each row is the next frame.
    track: the column or columns that say which particle a row belongs to. `[]` means one track.
    coords: the columns of positions.
    errors: the columns of localisation standard deviations, one per coordinate or one for all.
    exposure: how long the shutter is open in each frame, in the unit of time.
    scale: multiplies positions and errors, to turn pixels into a length, say.
    inputs: the columns of covariates that a model may use, or a dict from new names to columns.
    layout: "points" has a row for each point; "rows" and "columns" have one for each track.
    only: the labels of the tracks or animals to keep.
    since, until: the range of times to keep, as numbers or dates.
    bodypart, likelihood: which part of an estimated pose, and the least likelihood to keep.
    key: the sheet or the array, if the file holds several.
    date_format, timezone: as for pandas, where dates are ambiguous.
    length_unit, time_unit: the names of the units, if the file has none. Nothing is converted.
    map_centre: the longitude and latitude about which degrees are projected to metres.
    """
    reading = Reading(**{name: value for name, value in locals().items() if name != "path"})
    files, parts = list_files(path), []
    for file in files:
        try:
            own = replace(reading, notes=[])
            tracks = _from_table(_load(File(file, key), own), own)
        except InputError as error:
            if len(files) == 1 or str(file) in str(error):
                raise
            raise InputError(f"In {file}: {error}") from error
        parts.append(replace(tracks, paths=(file.resolve(),)))
        reading = replace(reading, map_centre=tracks.map_centre)  # the others follow the first
    _refuse_copies(files, parts)
    return Tracks.concat(parts)


def from_dataframe(data: pd.DataFrame, reading: Reading) -> Tracks:
    if not isinstance(data, pd.DataFrame):
        raise InputError(f"This takes a DataFrame, not {type(data).__name__}. See from_arrays.")
    if reading.key is not None:
        raise InputError("key chooses a sheet or an array, and a table has none. Leave it out.")
    return _from_table(Table.of(data), reading)


def _load(file: File, reading: Reading) -> Table:
    """The table in a file, from the program that knows its format or else as any table."""
    try:
        tables = (program.load(file, reading) for program in programs())
        table = next((table for table in tables if table is not None), None)
        table = file.table(reading) if table is None else table
    except InputError:
        raise
    except ImportError as error:
        suffix = suffix_of(file.path)
        raise InputError(f"{suffix} files need more. Install langevinfit[formats].") from error
    except Exception as error:  # each library has its own for a damaged file
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise InputError(
            f"Cannot read {file.path}: {cause}. Check the path and the format."
        ) from error
    if file.key is not None and not file.key_used:
        raise InputError(
            f"key chooses a sheet or an array, and {file.path} has none. Leave it out."
        )
    return table


def _from_table(table: Table, reading: Reading) -> Tracks:
    if not len(table):
        raise InputError("The table has no rows. Give one with a row for each point.")
    program = next((program for program in programs() if program.recognises(table)), None)
    for keyword in ("bodypart", "likelihood"):
        if getattr(reading, keyword) is not None and not (program and keyword in program.keywords):
            raise InputError(f"{keyword} is for tables of estimated poses. Leave it out.")
    held = settings(table).get("held", "").split()
    tidy = program.tidy(table, reading) if program else table
    reading = completed(reading, tidy)
    tracks = Tracks.concat(datasets(*lengthened(*with_one_time(tidy, reading))))
    return tracks.hold(*(name for name in held if name in tracks.inputs))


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
