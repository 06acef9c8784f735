"""The filter's scores, where fitted offsets take the share h of each innovation's variance."""

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.inference.forward import Slopes
from langevinfit.numerics.arrays import Floats

_LEAST_LEFT = 0.05  # of an innovation's variance; with less, the row has no score to speak of


def restrict(slopes: Slopes, chunk: Chunk, block: slice) -> None:
    """In place: e^2 becomes its mean over the offsets, e^2 + h, and tells 1 - h as much.

    The offsets' error is fixed, so h falls as the variance grows. That matters where a track's
    own parameters are varied. The log density keeps its value at the variance that h was found for.
    """
    assert chunk.leverage
    shares, counted = chunk.leverage.shares[:, block], chunk.counted[:, block]
    counts = counted.sum(axis=0)
    factor = (chunk.leverage.variance[block] / slopes.variance) ** (1 / np.maximum(counts, 1))
    slopes.square[:] += shares.sum(axis=0) * (factor - 1)
    if len(slopes.scores) == len(factor):  # else the pass has no tangents
        h = (shares * counted).T[..., None]
        slopes.scores[:, : slopes.d_log.shape[2]] += (
            factor[:, None] * np.sum(h * slopes.d_log, 1) / 2
        )
        slopes.d_log[:] *= np.sqrt(1 - h)


def as_independent(scores: Floats, chunk: Chunk, block: slice) -> Floats:
    """The rows' scores, scaled so that their outer product is the variance of their sum. Rows that
    share an offset have correlated scores, which makes up for what each has lost."""
    if not chunk.leverage:
        return scores
    counts = np.maximum(chunk.counted[:, block].sum(axis=0), 1)
    left = 1 - chunk.leverage.shares[:, block].sum(axis=0) / counts
    return scores / np.sqrt(np.maximum(left, _LEAST_LEFT))[:, None]
