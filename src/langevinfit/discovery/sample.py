"""The part of a long recording on which candidates are compared."""

from dataclasses import replace

import numpy as np

from langevinfit.data.tracks.degrade import keep_rows
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.numerics.arrays import Ints, Mask

_FEWEST_TRACKS = 12
_PLACES = 4  # in the recording, from which a sample is taken
_SHORTEST = 250  # steps, in a stretch of a long track


def chosen_rows(tracks: Tracks, steps: int) -> Mask:
    """Rows with about so many steps, unless there are not many more.

    They come from a few runs of tracks that start in turn, so that simultaneous ones stay together.
    Of a long track they are a few evenly spaced stretches.
    """
    lengths = tracks.lengths - 1
    if lengths.sum() <= 1.25 * steps:
        return (lengths > 0)[tracks.track] | (not lengths.any())  # single points only cost time
    order = np.lexsort((tracks.time[tracks.bounds[:-1]], tracks.dataset))
    moving = order[lengths[order] > 0]
    count = max(int(np.ceil(steps / lengths[moving].mean())), _FEWEST_TRACKS)
    places = max(_PLACES, min(tracks.n_datasets, count // 3))
    chosen = moving[_in_runs(np.arange(len(moving)), len(moving), count, places)]

    rising = np.sort(lengths[chosen])
    totals = np.cumsum(rising) + rising * np.arange(len(rising))[::-1]  # if all were cut to each
    longest = int(np.interp(steps, np.append(0, totals), np.append(0, rising))) + 1
    rank = np.arange(tracks.n_points) - tracks.bounds[tracks.track]
    places = int(np.clip(longest // _SHORTEST, 1, _PLACES))
    kept = _in_runs(rank, tracks.lengths[tracks.track], longest, places)
    return np.isin(tracks.track, chosen) & kept


def part_of(tracks: Tracks, rows: Mask) -> Tracks:
    """These rows alone. Stretches of one track are not linked."""
    if rows.all():
        return tracks
    part = keep_rows(tracks, rows)
    return replace(part, interval=np.where(np.roll(rows, 1)[rows], part.interval, np.nan))


def _in_runs(index: Ints, total: Ints | int, count: int, runs: int) -> Mask:
    """Whether each of `total` items is among about `count`, in so many evenly spaced runs."""
    return (index * runs % total < count) | (count >= total)
