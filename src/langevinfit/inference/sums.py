"""The score, the information and the outer product of the scores, summed over runs of rows."""

from typing import Any, NamedTuple

import numpy as np

from langevinfit.numerics.algebra import add_gram, mirrored
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.compiling import bare_kernel, inner
from langevinfit.numerics.simd import WIDTH, aligned, vector


class Sums(NamedTuple):
    """Over some rows, by the filter's tangents."""

    log_likelihood: float
    score: Floats
    information: Floats
    outer_product: Floats


class Runs(NamedTuple):
    """The sums so far over each run of a block's rows. Of the matrices, the lower triangles."""

    bounds: Ints  # where each run begins, and then where the last ends
    score: Floats  # (runs, tangents)
    of_mean: Floats  # (runs, tangents, tangents), the Gram matrix of `d_mean` in `Slopes`
    of_log: Floats  # likewise of `d_log`, which has fewer tangents
    outer_product: Floats
    room: Floats  # for one row of `d_log`

    @classmethod
    def empty(cls, bounds: Ints, d: int, wide: int, narrow: int) -> "Runs":
        shapes = (wide,), (wide, wide), (narrow, narrow), (wide, wide)
        sums = (aligned((len(bounds) - 1, *shape)) for shape in shapes)
        return cls._make([bounds, *sums, aligned((d, narrow))])

    def finished(self, run: int, log_density: Floats) -> Sums:
        """This uses the run's arrays up."""
        information, narrow = self.of_mean[run], self.of_log.shape[1]
        information[:narrow, :narrow] += self.of_log[run] / 2
        total = float(log_density[self.bounds[run] : self.bounds[run + 1]].sum())
        return Sums(total, self.score[run], *map(mirrored, (information, self.outer_product[run])))


def by_value(*slopes: Floats) -> tuple[Floats, ...]:
    """With two axes each, of which the tangents are the last."""
    return tuple([own.reshape(-1, own.shape[-1]) for own in slopes])


@bare_kernel
def add_rows(runs: Any, begin: int, end: int, slopes: Any, repeats: Mask) -> None:
    """Add the block's rows from `begin` up to `end`, with which the `slopes` begin.

    Those are d_mean, d_log, the scores, and the scores for the outer product; all `by_value`.
    """
    (bounds, score, of_mean, of_log, outer, room), (d_mean, d_log, scores, squared) = runs, slopes
    d = len(room)
    for run in range(np.searchsorted(bounds, begin, "right") - 1, np.searchsorted(bounds, end)):
        a, b = max(bounds[run], begin) - begin, min(bounds[run + 1], end) - begin
        add_gram(d_mean[a * d : b * d], of_mean[run])
        add_gram(squared[a:b], outer[run])
        _add_repeated(d_log, repeats, a, b, room, of_log[run])
        for first in range(a, b, 64):
            for tangent in range(0, scores.shape[1], WIDTH):
                total = score[run, vector(tangent)]
                for row in range(first, min(first + 64, b)):
                    total += scores[row, vector(tangent)]
                score[run, vector(tangent)] = total


@inner
def _add_repeated(X: Floats, repeats: Mask, a: int, b: int, room: Floats, out: Floats) -> None:
    """As `add_gram` for the rows from a up to b, where one that `repeats` is not filled in."""
    d, head = len(room), a
    while repeats[head]:
        head -= 1
    while a < b:
        end, again = a + 1, repeats[a]
        while end < b and repeats[end] == again:
            end += 1
        if again:
            for i in range(d):
                for tangent in range(room.shape[1]):
                    room[i, tangent] = np.sqrt(end - a) * X[head * d + i, tangent]
        add_gram(room if again else X[a * d : end * d], out)
        a, head = end, end - 1
