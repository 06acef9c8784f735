"""Values laid out by frame, in equal pieces of their tracks or datasets."""

from typing import Any, NamedTuple

import numpy as np

from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.compiling import bare_kernel

MARGIN = 0.25  # of a frame, by which a piece begins early, so that no frame falls on an edge


class Owners(NamedTuple):
    """The tracks or the datasets, and how each is cut."""

    bounds: Ints  # of their rows
    begin: Floats  # in time
    counts: Ints  # of pieces
    duration: Floats  # of each piece


def on_frames(
    values: Floats, time: Floats, owners: Owners, step: float, size: int
) -> tuple[Any, Ints]:
    """The sum of the values in each frame, (pieces, size) in single precision; and the number of
    rows in each piece."""
    pieces = int(owners.counts.sum())
    filled, sizes = np.zeros((pieces, size), np.float32), np.zeros(pieces, np.int64)
    _fill(np.ascontiguousarray(values), time, tuple(owners), step, filled, sizes)
    return filled, sizes


@bare_kernel
def _fill(values: Floats, time: Floats, owners: Any, step: float, filled: Any, sizes: Ints) -> None:
    (bounds, begin, counts, duration), first, rate = owners, 0, 1 / step
    for owner in range(len(counts)):
        often, row, end = 1 / duration[owner], bounds[owner], bounds[owner + 1]
        start, margin = begin[owner], MARGIN * step
        while row < end:  # over a run of rows that lie in one piece
            part = min(int((time[row] - start + margin) * often), counts[owner] - 1)
            own, origin, before = filled[first + part], start + part * duration[owner], row
            while True:
                frame = int((time[row] - origin) * rate + 0.5)
                own[np.uint64(min(max(frame, 0), len(own) - 1))] += values[row]
                row += 1
                if row == end or not 0 <= time[row] - origin + margin < duration[owner]:
                    break
            sizes[first + part] += row - before
        first += counts[owner]
