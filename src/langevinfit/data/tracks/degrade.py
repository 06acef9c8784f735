"""Parts of tracks, and tracks whose points are averaged over several frames."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from langevinfit.checks import as_numbers
from langevinfit.data.detections.sorting import runs
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Ints, Mask

if TYPE_CHECKING:
    from langevinfit.data.tracks.tracks import Tracks


def keep_rows(tracks: Tracks, kept: Mask) -> Tracks:
    """Only the points where `kept` is true. Tracks with none left are dropped."""
    if not kept.any():
        raise InputError("No point is left. Keep more of them.")
    rows = np.flatnonzero(kept)
    present, starts = runs(np.searchsorted(tracks.bounds, rows, "right") - 1)
    # Added up step by step, since the times themselves may be large and rounded.
    interval = np.add.reduceat(tracks.interval[: rows[-1] + 1], np.append(0, rows[:-1] + 1))
    interval[starts] = np.nan
    return replace(subset(tracks, present, rows, np.append(starts, len(rows))), interval=interval)


def subset(tracks: Tracks, chosen: Ints, rows: Ints, bounds: Ints) -> Tracks:
    """These rows of the chosen tracks, among which track i is `bounds[i]:bounds[i + 1]`."""
    return replace(
        tracks,
        positions=tracks.positions[rows],
        errors=None if tracks.errors is None else tracks.errors[rows],
        time=tracks.time[rows],
        frame=tracks.frame[rows],
        interval=tracks.interval[rows],
        bounds=bounds,
        labels=tuple(tracks.labels[i] for i in chosen.tolist()),
        dataset=np.unique(tracks.dataset[chosen], return_inverse=True)[1],
        exposure=tracks.exposure[chosen],
        inputs={name: series.take(chosen) for name, series in tracks.inputs.items()},
    )


def blurred(tracks: Tracks, frames: int, box: Any) -> Tracks:
    """Each row becomes the mean of this many from it on, if they are all there."""
    rows, sides = np.arange(tracks.n_points), as_numbers(np.nan if box is None else box, "box")
    if sides.shape not in ((), (tracks.dim,)):
        raise InputError("box must be one period, or one for each coordinate, with None for none.")
    later = np.minimum(rows[:, None] + np.arange(frames), tracks.n_points - 1)
    last = later[:, -1]
    whole = (tracks.track[last] == tracks.track) & (tracks.frame[last] - tracks.frame == frames - 1)
    moves = tracks.positions[later] - tracks.positions[:, None]
    moves -= np.nan_to_num(sides * np.round(moves / sides))
    step = np.nanmedian(tracks.interval)
    averaged = replace(
        tracks,
        positions=tracks.positions + moves.mean(axis=1),
        time=tracks.time + (tracks.time[later] - tracks.time[:, None]).mean(axis=1),
        exposure=np.full(tracks.n_tracks, frames * step),
    )
    return keep_rows(averaged, whole)
