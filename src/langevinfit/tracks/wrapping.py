"""Positions on a circle or in a periodic box, made continuous along each track."""

from dataclasses import replace

import numpy as np

from langevinfit.arrays import Floats
from langevinfit.tracks.tracks import Tracks


def unwrapped(tracks: Tracks, periods: Floats) -> Tracks:
    """Take each step the short way round, along the axes whose period is not NaN.

    Over a gap that is long enough to go half way round, the link is broken.
    """
    positions, interval = tracks.positions.copy(), tracks.interval.copy()
    for values, period in zip(positions.T, periods, strict=True):
        seen = np.flatnonzero(~np.isnan(values))
        linked = np.diff(track := tracks.track[seen]) == 0
        if np.isnan(period) or not linked.any():
            continue
        steps, spans = np.diff(values[seen]), np.diff(tracks.time[seen])
        turns = np.round(steps / period) * linked
        usual = linked & (spans <= 1.5 * np.median(spans[linked]))
        fast = np.mean(np.abs(steps[usual]) > period / 4) > 0.1
        if np.ptp(values[seen]) > 1.5 * period and (fast or not turns[usual].any()):
            continue  # these were never wrapped
        frames = np.abs(spans) / np.median(spans[usual])
        lost = ~usual & (_reach((steps - turns * period)[usual], frames) > period / 2)
        interval[seen[1:][lost]] = np.nan
        total = np.append(0.0, np.cumsum(turns))
        values[seen] -= period * (total - total[np.searchsorted(track, track)])
    return replace(tracks, positions=positions, interval=interval)


def _reach(steps: Floats, frames: Floats) -> Floats:
    """How far a particle that takes such steps may get in this many frames."""
    centred = steps - steps.mean()
    persistence = max(centred[1:] @ centred[:-1], 0.0) / len(steps)
    return abs(steps.mean()) * frames + 4 * np.sqrt(steps.var() * frames + persistence * frames**2)
