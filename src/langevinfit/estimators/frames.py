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
        often = 1 / duration[owner]
        for row in range(bounds[owner], bounds[owner + 1]):
            since = time[row] - begin[owner]
            part = min(int((since + MARGIN * step) * often), counts[owner] - 1)
            frame = int((since - part * duration[owner]) * rate + 0.5)
            filled[first + part, min(max(frame, 0), filled.shape[1] - 1)] += values[row]
            sizes[first + part] += 1
        first += counts[owner]
