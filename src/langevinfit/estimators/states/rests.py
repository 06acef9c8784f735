"""Positions that repeat exactly, as those of a particle at rest do once they are rounded."""

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.steps import own_steps
from langevinfit.numerics.arrays import Floats

_FEWEST_RUNS = 5
_OFTEN = 2e-3  # two steps of zero in a row, for each other step
_FINEST = 1e-3  # of the size of a step: the least noise where positions repeat unrounded


def are_rests(data: Dataset) -> bool:
    """Whether the frozen points are rests, and no stand-ins for a particle that was lost.

    A lost particle moves on, so the step that ends a run of r repeats has r + 1 times the usual
    variance or more. Each run votes by that step, and a track that never moves votes for rest.
    """

    def votes(chunk: Chunk) -> Floats:
        squares = np.sum(own_steps(chunk.y, chunk.dt)[0] ** 2, axis=0)
        edges = np.diff(chunk.frozen.astype(int), prepend=0, append=0)
        first, after = np.flatnonzero(edges > 0), np.flatnonzero(edges < 0)
        leap, moving = np.append(squares, np.nan)[after], squares[squares > 0]
        usual = np.median(moving) if moving.size else np.inf
        whole = np.isnan(leap) & np.isnan(chunk.dt[first - 1])
        rests = whole | (leap < usual * np.sqrt(after - first + 1))
        return np.array([np.sum(rests), np.sum(~rests & ~np.isnan(leap))])

    rests, losses = data.chunks.total(votes)
    return bool(rests >= max(losses, _FEWEST_RUNS))


def least_noise(data: Dataset) -> Floats:
    """The variance that rounding gives each axis, if it often stays put: (d,).

    With less, repeats would have an unbounded likelihood.
    """

    def own(chunk: Chunk) -> Floats:
        sizes = np.abs(own_steps(chunk.observed, chunk.dt)[0])
        least = sizes.min(axis=1, where=sizes > 0, initial=np.inf)
        parts = sizes + np.roll(sizes, 1, axis=1) == 0, sizes > 0, sizes
        return np.array([least, *(np.sum(part, axis=1, where=sizes >= 0) for part in parts)])

    least, *sums = np.stack(data.chunks.ask(own), axis=1)
    still, moves, path = np.sum(sums, axis=1)
    variance = np.maximum(least.min(axis=0) ** 2 / 12, (_FINEST * path / np.maximum(moves, 1)) ** 2)
    return np.where((still > _OFTEN * moves) & (moves > 0), variance, 0.0)
