"""Results as tables: with a row for each detection, or for each parameter."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from langevinfit.arrays import Floats, Ints
from langevinfit.estimators.experiment import Experiment
from langevinfit.estimators.recording import Recording
from langevinfit.models.states import component_names, state_names

if TYPE_CHECKING:
    import pandas as pd

    from langevinfit.fit.fit import Fit


def states(recording: Recording, mean: Floats, deviation: Floats) -> pd.DataFrame:
    units = recording.units
    table = _detections(recording, np.arange(mean.shape[1]))
    for i, name in enumerate(state_names(units.dim)[: len(mean)]):
        table[name] = units.state_origin[i] + units.state[i] * mean[i]
        table[f"{name}_std"] = units.state[i] * deviation[i]
    return table


def outliers(experiment: Experiment, by_kind: dict[str, Ints]) -> pd.DataFrame:
    import pandas as pd

    kinds = pd.Series({row: kind for kind, rows in by_kind.items() for row in rows}, dtype=str)
    rows = np.sort(kinds.index.to_numpy(np.int64))
    own = np.split(rows, np.searchsorted(rows, np.cumsum(experiment.sizes)[:-1]))
    tables = experiment.parts.ask(_positions, own)
    return pd.concat([table for table in tables if len(table)] or tables[:1]).assign(kind=kinds)


def _positions(recording: Recording, rows: Ints) -> pd.DataFrame:
    table = _detections(recording, own := rows - recording.first).set_axis(rows)
    for axis, name in enumerate(state_names(recording.units.dim)[: recording.units.dim]):
        table[name] = recording.tracks.positions[own, axis]
    return table


def _detections(recording: Recording, rows: Ints) -> pd.DataFrame:
    """Indexed by the row in the tracks."""
    import pandas as pd

    tracks = recording.tracks
    track = np.searchsorted(tracks.bounds, rows, "right") - 1
    columns = {
        "dataset": tracks.dataset[track],
        "track": pd.Index(tracks.labels)[track].to_numpy(),
        "frame": tracks.frame[rows],
        "time": tracks.time[rows],
    }
    return pd.DataFrame(columns, index=rows)


def parameters(fit: Fit) -> dict[str, tuple[float, float]]:
    """Each one and its standard error, by its name in `Fit.derive`. NaN for a dropped term."""
    found: dict[str, tuple[float, float]] = {}
    for prefix, part in [("", fit.force), ("D.", fit.diffusion)][: 1 + fit.has_diffusion_model]:
        kept = dict(zip(part.params, zip(part.theta, part.stderr, strict=True), strict=True))
        names = part.selection.names if part.selection else kept
        found |= {prefix + name: kept.get(name, (np.nan, np.nan)) for name in names}
    upper = zip(component_names(len(fit.D), 2), *np.triu_indices(len(fit.D)), strict=True)
    for name, a, b in upper:
        found[f"mean {name}" if name in found else name] = fit.D[a, b], fit.D_stderr[a, b]
        found[f"Lambda{name[1:]}"] = fit.Lambda[a, b], fit.Lambda_stderr[a, b]
    return found
