"""Tracks in standard units, checked for what every estimator needs."""

from dataclasses import dataclass

import numpy as np

from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.errors import InputError
from langevinfit.models.units import Units
from langevinfit.tracks.tracks import Tracks

# On an irregular clock, a step this many times the upper quartile is a pause in the recording.
_PAUSE = 20.0


@dataclass(frozen=True, eq=False)
class Recording:
    tracks: Tracks
    units: Units
    y: Floats  # (d, points)
    dt: Floats  # (points,), since the previous row; NaN at the start of a track
    usual_dt: Floats  # (points,), the median step of the row's dataset
    adjacent: Mask  # (points,): this row and the previous one are whole, with no gap between

    @classmethod
    def of(cls, tracks: Tracks, underdamped: bool) -> "Recording":
        linked = ~np.isnan(tracks.interval)
        if not linked.any():
            raise InputError(
                f"There is no usable step: each of the {tracks.n_tracks:,} tracks has a single "
                "point. Check the track column, or link the detections first."
            )
        steps = np.diff(tracks.positions, axis=0)[linked[1:]]
        _check_motion(steps, tracks)
        units = Units(
            origin=np.nanmean(tracks.positions, axis=0),
            length=np.nanstd(tracks.positions, axis=0),
            time=float(np.median(tracks.interval[linked])),
            underdamped=underdamped,
            mean_velocity=np.nansum(steps, axis=0) / tracks.interval[linked].sum(),
        )
        y = np.ascontiguousarray(((tracks.positions - units.origin) / units.length).T)
        dt = tracks.interval / units.time

        usual, long = np.ones_like(dt), np.ones_like(dt)
        edges = tracks.bounds[np.flatnonzero(np.diff(tracks.dataset, prepend=-1, append=-1))]
        for rows in map(slice, edges[:-1], edges[1:]):
            if linked[rows].any():
                usual[rows], long[rows] = np.nanquantile(dt[rows], [0.5, 0.75])
        whole = ~np.isnan(y).any(axis=0)
        adjacent = (np.diff(tracks.frame, prepend=0) == 1) & (dt <= _PAUSE * long)
        return cls(tracks, units, y, dt, usual, adjacent & whole & np.roll(whole, 1))

    def windows(self, steps: int) -> Ints:
        """The first row of every stretch of this many adjacent steps."""
        total = np.cumsum(self.adjacent)
        return np.flatnonzero(total[steps:] - total[: len(total[steps:])] == steps)


def _check_motion(steps: Floats, tracks: Tracks) -> None:
    for axis, name in enumerate(tracks.names):
        if not np.any(np.abs(steps[:, axis]) > 0):
            raise InputError(
                f"Coordinate {name!r} is constant or missing in every track, so it has no "
                "dynamics to fit. Leave it out of the coordinates."
            )
    whole = steps[~np.isnan(steps).any(axis=1)]
    if len(whole) <= tracks.dim:
        return
    # A clock, a row number, or one coordinate computed from the others.
    size = np.sqrt(np.nanmean(steps**2, axis=0))
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov((whole / size).T)))
    if values[0] < 1e-12:
        tied = [tracks.names[axis] for axis in np.flatnonzero(np.abs(vectors[:, 0]) > 1e-3)]
        fault = "advances by the same amount" if len(tied) == 1 else "move in fixed proportion"
        raise InputError(
            f"{' and '.join(map(repr, tied))} {fault} at every step, with no noise to fit. "
            f"Leave {'it' if len(tied) == 1 else 'one of them'} out of the coordinates."
        )


def representative(states: Floats, count: int = 1024) -> Floats:
    """Columns spread evenly from the centre of the cloud to its edge, whatever their order."""
    if states.shape[1] <= count:
        return np.ascontiguousarray(states)
    centred = states - states.mean(axis=1, keepdims=True)
    centred /= centred.std(axis=1, keepdims=True)
    radius = np.sum(centred * (np.linalg.pinv(centred @ centred.T) @ centred), axis=0)
    ranks = ((np.arange(count) + 0.5) * len(radius) / count).astype(int)
    return np.ascontiguousarray(states[:, np.argsort(radius)[ranks]])
