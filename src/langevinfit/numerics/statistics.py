"""Statistics of all chunks together. However the data are divided, they come out the same."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.chunks import Chunks

SAMPLE = 1024  # points, that represent all
GOLDEN = (5**0.5 - 1) / 2  # its multiples, modulo 1, spread evenly and fall into no period
_FEW_ROWS = 6  # of a matrix, which BLAS multiplies faster one by one
_FEW_LEVELS = 4
_PIVOTS = 9  # at most, for each rank in each round


class SampleMoments(NamedTuple):
    """The mean and covariance of a sample, in a form in which samples can be joined."""

    size: int
    mean: Floats
    squares: Floats  # the sum of the outer products of the deviations from it

    @classmethod
    def of(cls, points: Floats) -> "SampleMoments":
        """Of (components, points)."""
        mean = points.sum(axis=1) / max(points.shape[1], 1)
        centred = points - mean[:, None]
        if len(centred) > _FEW_ROWS:
            return cls(points.shape[1], mean, centred @ centred.T)
        return cls(points.shape[1], mean, np.vecdot(centred[:, None], centred))

    @classmethod
    def joined(cls, chunks: Sequence["SampleMoments"]) -> "SampleMoments":
        sizes, means, squares = map(np.array, zip(*chunks, strict=True))
        mean = sizes @ means / max(sizes.sum(), 1)
        between = (means - mean).T * sizes @ (means - mean)
        return cls(int(sizes.sum()), mean, squares.sum(axis=0) + between)

    @property
    def cov(self) -> Floats:
        return self.squares / max(self.size - 1, 1)


def quantiles(
    chunks: Chunks[Any], values: Callable[..., Floats], levels: Sequence[float], *others: Any
) -> Floats:
    """Each is the value at or below its level. NaN is left out, and comes back if that is all."""
    if chunks.is_whole:
        return _of_array(chunks.ask(values, *others)[0], levels)

    def in_order(*arguments: Any) -> tuple[Floats, int]:
        ordered = np.sort(values(*arguments))
        count = int(np.searchsorted(ordered, np.nan))
        return ordered[:count], count

    ordered, counts = chunks.change(in_order, *others)
    if not sum(counts):
        return np.full(len(levels), np.nan)
    return _at_ranks(ordered, (np.array(levels) * (sum(counts) - 1)).astype(int))


def prevailing(values: Floats, levels: Sequence[float]) -> float | None:
    """A value that is so common as to be the quantile at all these levels, if one is at hand."""
    guess = values[len(values) // 2 :][:2]
    if not (guess := guess[~np.isnan(guess)]).size or len(values) < SAMPLE:
        return None
    count = len(values) - np.count_nonzero(np.isnan(values))
    others = count - np.count_nonzero(values == guess[0])
    return float(guess[0]) if others + 2 < count * min(*levels, 1 - max(levels)) else None


def _of_array(values: Floats, levels: Sequence[float]) -> Floats:
    """By selection, which for a few levels takes a fraction of the time of sorting."""
    if (common := prevailing(values, levels)) is not None:
        return np.full(len(levels), common)
    if not (values := values[~np.isnan(values)]).size:
        return np.full(len(levels), np.nan)
    ranks, begin = (np.array(levels) * (len(values) - 1)).astype(int), 0
    if len(ranks) > _FEW_LEVELS:
        return np.sort(values)[ranks]
    for rank in np.unique(ranks):
        values[begin:].partition(rank - begin)
        begin = rank + 1
    return values[ranks]


def representative(
    chunks: Chunks[Any], states: Callable[..., Floats], *others: Any
) -> list[tuple[Ints, Ints]]:
    """Points spread evenly from the centre of the data to their edge, whatever their order.

    For each chunk: their places in the sample, and their indices among its `states`, which are
    (components, points).
    """
    moments = chunks.ask(lambda *values: SampleMoments.of(states(*values)), *others)
    size, mean, squares = SampleMoments.joined(moments)
    if size <= SAMPLE:
        ends = np.cumsum([own.size for own in moments])
        return [(own, np.arange(len(own))) for own in np.split(np.arange(size), ends[:-1])]
    widths = np.sqrt(np.diag(squares))
    scale = np.outer(*[np.where(widths > 0, widths, 1.0)] * 2)  # a hidden mean may not have moved
    metric = np.linalg.pinv(squares / scale) / scale

    def radii(*values: Any) -> tuple[Floats, Ints]:
        """In rising order, and the points that have them."""
        centred = states(*values) - mean[:, None]
        squared = np.sum(centred * (np.dot(metric, centred)), axis=0)
        return squared[order := np.argsort(squared)], order

    def find(own: tuple[Floats, Ints]) -> tuple[Ints, Ints]:
        ordered, order = own
        found = np.searchsorted(ordered, wanted)
        places = np.flatnonzero(found < np.searchsorted(ordered, wanted, "right"))
        return places, order[found[places]]

    radius = chunks.map(radii, *others)
    ranks = ((np.arange(SAMPLE) + 0.5) * size / SAMPLE).astype(int)
    wanted = _at_ranks(radius.map(lambda own: own[0]), ranks)
    chosen, open_places = [], np.ones(SAMPLE, bool)
    for places, indices in radius.ask(find):
        chosen.append((places[open_places[places]], indices[open_places[places]]))
        open_places[places] = False
    return chosen


def representative_of(states: Floats) -> Ints:
    return representative(Chunks.of([states]), lambda own: own)[0][1]


def _at_ranks(ordered: Chunks[Floats], ranks: Ints) -> Floats:
    """Quickselect: each rank lies between two bounds, which close in until one is its value."""
    if ordered.is_whole:
        return ordered.whole[ranks]
    found, size = np.full(len(ranks), np.nan), ordered.total(len)
    bounds = np.array([[-np.inf], [np.inf]]) + np.zeros(len(ranks))
    counts = np.array([[0], [size]]) + 0 * ranks  # up to the lower bound, and below the upper
    while (left := np.flatnonzero(np.isnan(found))).size:
        (low, high), (before, until), rank = bounds[:, left], counts[:, left], ranks[left]
        share = (rank - before + 0.5) / (until - before)
        offers = np.sort(ordered.ask(_offer, [(low, high, share)] * len(ordered)), axis=0)
        last = np.sum(~np.isnan(offers), axis=0) - 1
        picks = np.arange(_PIVOTS)[:, None] * last // (_PIVOTS - 1)
        pivots = np.unique(np.take_along_axis(offers, picks, axis=0))
        pivots = np.concatenate([[-np.inf], pivots[np.isfinite(pivots)], [np.inf]])
        below, up_to = ordered.total(_count, [pivots] * len(ordered))
        above = np.searchsorted(up_to, rank, "right")  # the first pivot that is not too small
        found[left] = np.where(below[above] <= rank, pivots[above], np.nan)
        bounds[:, left] = np.maximum(low, pivots[above - 1]), np.minimum(high, pivots[above])
        counts[:, left] = np.maximum(before, up_to[above - 1]), np.minimum(until, below[above])
    return found


def _offer(ordered: Floats, wanted: tuple[Floats, Floats, Floats]) -> Floats:
    """This chunk's value at that share of the way between each pair of bounds, if it has one."""
    low, high, share = wanted
    first, end = np.searchsorted(ordered, low, "right"), np.searchsorted(ordered, high)
    offers, has = np.full(len(share), np.nan), first < end
    offers[has] = ordered[(first + share * (end - first)).astype(int)[has]]
    return offers


def _count(ordered: Floats, pivots: Floats) -> tuple[Ints, Ints]:
    return np.searchsorted(ordered, pivots), np.searchsorted(ordered, pivots, "right")
