"""Stretches from all over a recording, which stand for the whole."""

from itertools import pairwise

import numpy as np

from langevinfit.data.tracks.tracks import Tracks
from langevinfit.numerics.arrays import Mask

_FEWEST = 8  # stretches of a long track


def stretches(tracks: Tracks, one_in: int, rows: int) -> Mask:
    """One in so many runs of at most so many rows, from the start of each dataset.

    Long tracks are all cut at the same times, so that what they share still shows. Short ones are
    so many that some of those kept are simultaneous anyway.
    """
    kept = np.ones(tracks.n_points, bool)
    if one_in == 1:
        return kept
    is_long = tracks.lengths > rows * one_in / 2
    for dataset, (begin, end) in enumerate(pairwise(tracks.dataset_bounds)):
        run, own = np.arange(end - begin) // rows, tracks.dataset == dataset
        if is_long[own].any():
            long = np.repeat(is_long[own], tracks.lengths[own])
            time, steps = tracks.time[begin:end][long], tracks.interval[begin:end][long]
            frames = min(rows, tracks.lengths[own].max() // (_FEWEST * one_in) + 1)
            run[long] = ((time - time.min()) / np.nanmedian(steps) + 0.5) // frames
        kept[begin:end] = run % one_in == 0
    return kept
