"""Results as tables: with a row for each detection, or for each track."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.layout import state_names
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.numerics.arrays import Floats, Ints

if TYPE_CHECKING:
    import pandas as pd


def states(chunk: Chunk, mean: Floats, deviation: Floats) -> pd.DataFrame:
    units = chunk.units
    table = detections(chunk, np.arange(mean.shape[1]))
    for i, name in enumerate(units.layout.names):
        table[name] = units.state_origin[i] + units.state[i] * mean[i]
        table[f"{name}_std"] = units.state[i] * deviation[i]
    return table


def outliers(data: Dataset, by_kind: dict[str, Ints]) -> pd.DataFrame:
    import pandas as pd

    kinds = pd.Series({row: kind for kind, rows in by_kind.items() for row in rows}, dtype=str)
    rows = np.sort(kinds.index.to_numpy(np.int64))
    own = np.split(rows, np.searchsorted(rows, np.cumsum(data.sizes)[:-1]))
    tables = data.less(()).chunks.ask(_positions, own)
    return pd.concat([table for table in tables if len(table)] or tables[:1]).assign(kind=kinds)


def _positions(chunk: Chunk, rows: Ints) -> pd.DataFrame:
    table = detections(chunk, own := rows - chunk.first_row).set_axis(rows)
    for axis, name in enumerate(state_names(chunk.units.dim)[: chunk.units.dim]):
        table[name] = chunk.tracks.positions[own, axis]
    return table


def detections(chunk: Chunk, rows: Ints) -> pd.DataFrame:
    """Indexed by the row in the tracks."""
    import pandas as pd

    tracks = chunk.tracks
    track = np.searchsorted(tracks.bounds, rows, "right") - 1
    columns = {
        "dataset": tracks.dataset[track],
        "track": pd.Index(tracks.labels)[track].to_numpy(),
        "frame": tracks.frame[rows],
        "time": tracks.time[rows],
    }
    return pd.DataFrame(columns, index=rows)


def of_tracks(tracks: Tracks) -> pd.DataFrame:
    """With a row for each track."""
    import pandas as pd

    labels = pd.Index(tracks.labels).to_numpy()
    return pd.DataFrame({"dataset": tracks.dataset, "track": labels, "n_points": tracks.lengths})
