"""Which detections are simultaneous, and rows for the frames in which a particle was missed."""

from dataclasses import replace

import numpy as np

from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Ints

LONGEST_MISS = 8  # frames; over a longer gap the particle counts as absent


def instants(tracks: Tracks) -> Ints:
    """The number of each row's frame. Different datasets share none."""
    dataset, steps = tracks.dataset[tracks.track], tracks.interval[tracks.interval > 0]
    order = np.lexsort((tracks.time, dataset))
    gaps, slack = np.diff(tracks.time[order]), 0.1 * steps.min() if steps.size else 0.0
    new = np.append(True, (gaps > slack) | (np.diff(dataset[order]) != 0))
    number = np.empty(len(order), np.int64)
    number[order] = np.cumsum(new) - 1
    return number


def with_missed_frames(tracks: Tracks) -> Tracks:
    """A row of NaN wherever a particle was missed for a short while, since it was still there."""
    number, linked = instants(tracks), ~np.isnan(tracks.interval)
    jumps = np.where(linked, np.diff(number, prepend=0), 1)
    if linked.any() and (jumps.min() < 1 or np.mean(jumps[linked] == 1) < 0.2):
        raise InputError(
            "Interacting particles must be recorded at the same times, and these mostly are not. "
            "Round the times to common frames, or give frame numbers and dt."
        )
    absent = jumps > 1 + LONGEST_MISS
    jumps[absent] = 1
    source = np.repeat(np.arange(len(jumps)), jumps)
    ends = np.cumsum(jumps) - 1
    early = ends[source] - np.arange(len(source))  # frames before the row that it leads up to

    clock = np.bincount(number, tracks.time) / np.bincount(number)
    time = np.where(early, clock[number[source] - early], tracks.time[source])
    interval = np.where(absent, np.nan, tracks.interval)[source]
    interval = np.where(jumps[source] > 1, np.diff(time, prepend=0.0), interval)
    missed = (early > 0)[:, None]
    return replace(
        tracks,
        positions=np.where(missed, np.nan, tracks.positions[source]),
        errors=None if tracks.errors is None else np.where(missed, np.nan, tracks.errors[source]),
        time=time,
        frame=tracks.frame[source] - early,
        interval=interval,
        bounds=np.append(0, ends[tracks.bounds[1:] - 1] + 1),
    )
