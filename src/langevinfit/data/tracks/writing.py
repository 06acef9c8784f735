"""Tracks as a table, and as a file that `read_tracks` takes back."""

from pathlib import Path

import numpy as np
import pandas as pd

from langevinfit.data.detections.arrays import axis_names
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import InputError
from langevinfit.output import replacing


def to_dataframe(tracks: Tracks) -> pd.DataFrame:
    track, axes = tracks.track, axis_names(tracks.dim)
    labels = pd.Series(tracks.labels)
    # After resampling, tracks of one dataset may share a label.
    if pd.DataFrame({"dataset": tracks.dataset, "label": labels}).duplicated().any():
        labels = pd.Series(range(tracks.n_tracks))
    table = pd.DataFrame({"dataset": tracks.dataset[track], "track": labels.to_numpy()[track]})
    table["frame"], table["time"], table[list(axes)] = tracks.frame, tracks.time, tracks.positions
    if tracks.errors is not None:
        table[[f"{axis}_err" for axis in axes]] = tracks.errors
    return table.assign(**{name: tracks.value(name, track, tracks.time) for name in tracks.inputs})


def save(tracks: Tracks, path: Path) -> None:
    if path.suffix.lower() != ".csv":
        raise InputError(
            "Tracks are saved as .csv. For another format, write tracks.to_dataframe() with pandas."
        )
    table, held = to_dataframe(tracks), [name for name, s in tracks.inputs.items() if s.held]
    said = {"length_unit": tracks.length_unit, "time_unit": tracks.time_unit}
    said |= {"inputs": " ".join(tracks.inputs), "held": " ".join(held)}
    if not np.isnan(tracks.exposure).all():
        said["exposure"], table["exposure"] = "by dataset", tracks.exposure[tracks.track]
    with (
        replacing(path, "tracks", tracks.paths) as scratch,
        open(scratch, "w", encoding="utf-8") as file,
    ):
        file.writelines(
            f"# {key}: {' '.join(value.split())}\n" for key, value in said.items() if value
        )
        table.to_csv(file, index=False, lineterminator="\n")
