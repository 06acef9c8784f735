"""A fit's drift and spectral lines, as tables and as text."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from langevinfit.data.layout import state_names
from langevinfit.data.offsets import Offset, drift_of
from langevinfit.numerics.arrays import Floats

if TYPE_CHECKING:
    import pandas as pd

    from langevinfit.data.dataset import Dataset


def drift_table(data: Dataset) -> pd.DataFrame | None:
    import pandas as pd

    if (drift := drift_of(data.offsets)) is None:
        return None
    table, length = pd.DataFrame({"dataset": drift.owner, "time": drift.start}), data.units.length
    for a, name in enumerate(state_names(len(length))[: len(length)]):
        table[name] = length[a] * drift.values[:, 0, a]
        table[f"{name}_std"] = length[a] * np.sqrt(drift.covariance[:, 0, 0, a])
    return table


def lines_table(data: Dataset) -> pd.DataFrame:
    import pandas as pd

    lines = [own for own in data.offsets if not own.is_drift]
    none = Offset.zero(np.zeros(0, np.int64), np.zeros(0), data.layout.dim, 1.0)
    tables = [pd.DataFrame(_columns(data, own)) for own in lines or [none]]
    return pd.concat(tables, ignore_index=True)


def _columns(data: Dataset, line: Offset) -> dict[str, Any]:
    dataset, labels = line.owner, np.full(len(line.owner), None)
    if line.by_track:
        tracks = data.source.tracks
        dataset = tracks.dataset[line.owner]
        labels = np.fromiter(tracks.labels, object, tracks.n_tracks)[line.owner]
    ones, length = np.ones(len(dataset)), data.units.length
    columns = {"frequency": ones * (line.frequency or 0.0)}
    columns |= {"frequency_std": ones * line.frequency_error}
    columns |= {"dataset": dataset, "track": labels, "time": line.start}
    for a, name in enumerate(state_names(len(length))[: len(length)]):
        (cos, sin), covariance = line.values[..., a].T, line.covariance[..., a]
        size, phase = np.hypot(cos, sin), np.arctan2(-sin, cos)
        ways = np.array([[np.cos(phase), -np.sin(phase)], [np.sin(phase), np.cos(phase)]])
        along, across = np.sqrt(np.abs(np.einsum("wfk,kfg,wgk->wk", ways, covariance, ways)))
        columns |= {f"{name}_amplitude": length[a] * size}
        columns |= {f"{name}_amplitude_std": length[a] * along, f"{name}_phase": phase}
        columns |= {f"{name}_phase_std": across / np.maximum(size, across / np.pi)}
    return columns


def as_dict(data: Dataset) -> dict[str, Any]:
    """The two tables by their columns, for `to_dict`."""

    def plain(table: pd.DataFrame | None) -> dict[str, Any] | None:
        if table is None or table.empty:
            return None
        found = {str(key): own.tolist() for key, own in table.items()}
        if "track" in found:  # a label may be of any kind
            found["track"] = json.loads(table[["track"]].T.to_json(orient="values"))[0]
        return found

    return {"drift": plain(drift_table(data)), "lines": plain(lines_table(data))}


def text_lines(data: Dataset) -> list[str]:
    """The size of any drift along each axis. The notes name the lines."""
    if (drift := drift_of(data.offsets)) is None:
        return []
    length, lines = data.units.length, []
    firsts = np.flatnonzero(np.diff(drift.owner, prepend=-1))
    path = drift.values[:, 0] * length
    ranges = np.max(np.maximum.reduceat(path, firsts) - np.minimum.reduceat(path, firsts), axis=0)
    errors = np.median(np.sqrt(drift.covariance[:, 0, 0]), axis=0) * length
    for name, size, error in zip(state_names(len(length)), ranges, errors, strict=False):
        axis, most = f" in {name}" * (len(length) > 1), "up to " * (len(firsts) > 1)
        lines.append(f"Drift{axis}: spans {most}{size:.3g}, with a typical error of {error:.2g}")
    return lines


def with_offset_errors(data: Dataset, mean: Floats, deviation: Floats) -> tuple[Floats, Floats]:
    """Smoothed states, with the error of any drift added to that of the positions."""
    if (drift := drift_of(data.offsets)) is None:
        return mean, deviation
    added = drift.variance(data.whole)
    return mean, np.sqrt(deviation**2 + np.pad(added, [(0, len(mean) - len(added)), (0, 0)]))
