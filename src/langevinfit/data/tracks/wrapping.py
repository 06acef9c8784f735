"""Positions on a circle or in a periodic box, made continuous along each track."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from langevinfit.data.tracks.tracks import Tracks
from langevinfit.numerics.arrays import Floats, Ints


def unwrapped(tracks: Tracks, periods: Floats) -> Tracks:
    """Take each step the short way round, along the axes whose period is not NaN.

    Over a gap that is long enough to go half way round, the link is broken.
    """
    positions, interval = tracks.positions.copy(), tracks.interval.copy()
    for start, stop in pairwise(tracks.dataset_bounds):
        rows = slice(start, stop)
        for axis in np.flatnonzero(~np.isnan(periods)):
            own = positions[rows, axis], interval[rows], tracks.time[rows], tracks.track[rows]
            _unwrap(*own, periods[axis])
    return replace(tracks, positions=positions, interval=interval)


def _unwrap(values: Floats, interval: Floats, time: Floats, track: Ints, period: float) -> None:
    """One coordinate of one dataset, which has its own time step. It changes the first two."""
    seen = np.flatnonzero(~np.isnan(values))
    linked = np.diff(track := track[seen]) == 0
    if not linked.any():
        return
    steps, spans = np.diff(values[seen]), np.diff(time[seen])
    turns = np.round(steps / period) * linked
    usual = linked & (spans <= 1.5 * np.median(spans[linked]))
    fast = np.mean(np.abs(steps[usual]) > period / 4) > 0.1
    if np.ptp(values[seen]) > 1.5 * period and (fast or not turns[usual].any()):
        return  # these were never wrapped
    frames = np.abs(spans) / np.median(spans[usual])
    lost = ~usual & (_reach((steps - turns * period)[usual], frames) > period / 2)
    interval[seen[1:][lost]] = np.nan
    total = np.append(0.0, np.cumsum(turns))
    values[seen] -= period * (total - total[np.searchsorted(track, track)])


def _reach(steps: Floats, frames: Floats) -> Floats:
    """How far a particle that takes such steps may get in this many frames."""
    centred = steps - steps.mean()
    persistence = max(centred[1:] @ centred[:-1], 0.0) / len(steps)
    return abs(steps.mean()) * frames + 4 * np.sqrt(steps.var() * frames + persistence * frames**2)
