"""Tracks from files and tables."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from langevinfit.errors import InputError
from langevinfit.tracks.reading import names
from langevinfit.tracks.reading.files import list_files, read_table
from langevinfit.tracks.reading.from_table import detections_from_table
from langevinfit.tracks.reading.programs import recognised, with_comments
from langevinfit.tracks.reading.request import Column, Columns, Reading
from langevinfit.tracks.reading.values import as_floats, as_labels
from langevinfit.tracks.reading.wide import lengthened
from langevinfit.tracks.tracks import Tracks


def read_tracks(
    path: Any,
    dt: float | None = None,
    time: Column | None = None,
    track: Column | None = None,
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
    time: the column of times, or of frame numbers when `dt` is given.
    track: the column that says which particle a row belongs to.
    coords: the columns of positions.
    errors: the columns of localisation standard deviations, one per coordinate or one for all.
    exposure: how long the shutter is open in each frame, in the unit of time.
    scale: multiplies positions and errors, to turn pixels into a length, say.
    inputs: the columns of covariates that a model may use, or a dict from new names to columns.
    layout: "points" has a row for each point; "rows" and "columns" have one for each track.
    only: the labels of the tracks or animals to keep.
    since, until: the range of times to keep, as numbers or dates.
    bodypart, likelihood: which part of a DeepLabCut table, and the least likelihood to keep (0.6).
    key: the sheet or the array, if the file holds several.
    date_format, timezone: as for pandas, where dates are ambiguous.
    length_unit, time_unit: the names of the units, if the file has none. Nothing is converted.
    map_centre: the longitude and latitude about which degrees are projected to metres.
    """
    reading = Reading(**{name: value for name, value in locals().items() if name != "path"})
    files, parts = list_files(path), []
    for file in files:
        try:
            tracks = from_table(read_table(file, reading), replace(reading, notes=[]))
        except InputError as error:
            if len(files) == 1 or str(file) in str(error):
                raise
            raise InputError(f"In {file}: {error}") from error
        parts.append(replace(tracks, paths=(file.resolve(),)))
        reading = replace(reading, map_centre=tracks.map_centre)  # the others follow the first
    return Tracks.concat(parts)


def from_table(table: pd.DataFrame, reading: Reading) -> Tracks:
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"This takes a DataFrame, not {type(table).__name__}. See from_arrays.")
    said, asked = table.attrs.get("comments", ()), reading.map_centre
    held = [name for line in said if line.startswith("# held:") for name in line.split()[2:]]
    table, reading = lengthened(*recognised(_flat(table), with_comments(table, reading)))
    if asked is not None and reading.projected is None:
        raise InputError("There are no longitudes and latitudes to project. Leave out map_centre.")
    plain, parts = [names.plain(name) for name in table.columns], []
    groups: Any = [(0, table)]
    if "dataset" in plain and names.plain(reading.track) != "dataset":
        groups = table.groupby(as_labels(table.iloc[:, plain.index("dataset")]).to_numpy())
    for _, part in groups:
        exposure = reading.exposure
        if exposure is None and "# exposure: by dataset" in said:
            exposure = None if pd.isna(own := as_floats(part["exposure"])[0]) else own
        detections = detections_from_table(part, reading)
        parts.append(
            Tracks(
                **detections.columns(exposure),
                notes=tuple(reading.notes),
                map_centre=reading.projected,
            )
        )
    tracks = Tracks.concat(parts)
    return tracks.hold(*(name for name in held if name in tracks.inputs))


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    """Named levels of the index become columns, and those of the columns become `attrs`."""
    if table.columns.nlevels > 1:
        header = table.columns
        levels = {name: ["", *header.get_level_values(str(name))] for name in header.names}
        table = table.set_axis(header.get_level_values(-1), axis=1)
        table = table.rename_axis("frame").reset_index()
        table.attrs["levels"] = levels
    if table.index.dtype.kind in "mM" and table.index.name is None:
        table = table.rename_axis("time")
    named = [n for n in table.index.names if isinstance(n, str) and n not in (*table, "line")]
    return table.assign(**{name: table.index.get_level_values(name) for name in named})
