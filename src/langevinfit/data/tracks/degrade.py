"""The faults of a measurement, added to clean tracks."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from langevinfit.checks import as_numbers, finite_number, generator, whole_number
from langevinfit.data.detections.sorting import runs
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Mask

if TYPE_CHECKING:
    from langevinfit.data.tracks.tracks import Tracks


def degrade(
    tracks: Tracks, noise: Any, blur: int, thin: int, loss: float, box: Any, seed: Any
) -> Tracks:
    rng, sigma = generator(seed), as_numbers(noise, "noise")
    if sigma.shape not in ((), (tracks.dim,)) or not np.all((sigma >= 0) & (sigma < np.inf)):
        raise InputError("noise must be a standard deviation, or one for each coordinate.")
    if whole_number(blur, "blur") > whole_number(thin, "thin"):
        raise InputError(f"Exposures cannot overlap. With blur={blur}, thin must be at least that.")
    if not 0 <= finite_number(loss, "loss") < 1:
        raise InputError(f"loss must be a share from 0 to below 1, not {loss!r}.")

    if blur > 1:
        tracks = _blurred(tracks, blur, box)
    elif box is not None:
        raise InputError("box is for blurring wrapped positions. Give blur too, or leave it out.")
    kept = (tracks.frame % thin == 0) & (rng.random(tracks.n_points) >= loss)
    tracks = keep_rows(replace(tracks, frame=tracks.frame // thin), kept)
    errors = None if tracks.errors is None else np.hypot(tracks.errors, sigma)
    positions = tracks.positions + sigma * rng.standard_normal(tracks.positions.shape)
    return replace(tracks, positions=positions, errors=errors)


def keep_rows(tracks: Tracks, kept: Mask) -> Tracks:
    """Tracks with none left are dropped."""
    if not kept.any():
        raise InputError("No point is left. Keep more of them.")
    rows = np.flatnonzero(kept)
    present, starts = runs(np.searchsorted(tracks.bounds, rows, "right") - 1)
    # Added up step by step, since the times themselves may be large and rounded.
    interval = np.add.reduceat(tracks.interval[: rows[-1] + 1], np.append(0, rows[:-1] + 1))
    interval[starts] = np.nan
    return replace(
        tracks,
        positions=tracks.positions[rows],
        errors=None if tracks.errors is None else tracks.errors[rows],
        time=tracks.time[rows],
        frame=tracks.frame[rows],
        interval=interval,
        bounds=np.append(starts, len(rows)),
        labels=tuple(tracks.labels[i] for i in present.tolist()),
        dataset=np.unique(tracks.dataset[present], return_inverse=True)[1],
        exposure=tracks.exposure[present],
        inputs={name: series.take(present) for name, series in tracks.inputs.items()},
    )


def _blurred(tracks: Tracks, frames: int, box: Any) -> Tracks:
    """Each row becomes the mean of this many from it on, if they are all there."""
    rows, sides = np.arange(tracks.n_points), as_numbers(np.nan if box is None else box, "box")
    if sides.shape not in ((), (tracks.dim,)):
        raise InputError("box must be one period, or one for each coordinate, with None for none.")
    later = np.minimum(rows[:, None] + np.arange(frames), tracks.n_points - 1)
    whole = (tracks.track[later[:, -1]] == tracks.track) & (
        tracks.frame[later[:, -1]] - tracks.frame == frames - 1
    )
    moves = tracks.positions[later] - tracks.positions[:, None]
    moves -= np.nan_to_num(sides * np.round(moves / sides))
    step = np.nanmedian(tracks.interval)
    blurred = replace(
        tracks,
        positions=tracks.positions + moves.mean(axis=1),
        time=tracks.time + (tracks.time[later] - tracks.time[:, None]).mean(axis=1),
        exposure=np.full(tracks.n_tracks, frames * step),
    )
    return keep_rows(blurred, whole)
