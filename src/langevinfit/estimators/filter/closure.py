"""What a Gaussian state misses where D and the force's slope both change within one step.

A varying D skews the state, with a third cumulant k(s) = G s^2 / 2, where G sums 4 D_ab,l D_lj
over the three places of j. A curved force F turns that into variance, at the rate F_i,ab k_abj / 2
plus its transpose. The filter leaves this out, so its profile of D takes it up.
"""

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.points import Points
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.inference.filtered import Filtered
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import transpose
from langevinfit.numerics.arrays import Floats

_NUDGE = 1e-4  # in standard units
_MOST = 0.5  # of a row's D; past that, a leading term says little


def taken_up(iterate: Iterate) -> tuple[Floats, Floats]:
    """The mean over the rows of what the packed D has taken up, and of that times the step."""
    model, values = iterate.model, iterate.parameters.values
    forced = np.arange(model.layout.size)[model.layout.forced]

    def local(points: Points) -> tuple[Floats, Floats]:
        A = model.drift.at(values["theta"], points).jacobian[:, forced]
        return model.diffusion.at(values, points), A

    def summed(chunk: Chunk, own: Filtered) -> Floats:
        leaves = np.append(chunk.counted_rows[1:], False)
        every, steps = own.points(chunk, leaves), chunk.dt[chunk.counted_rows]
        total = np.zeros((2, len(values["D"])))
        for block in every.blocks(len(values["profile"])):
            points, t = every.at(block), steps[block]
            (D, A), moved = local(points), [local(points.shifted(i, _NUDGE)) for i in forced]
            dD, dA = (np.array([each[k] for each in moved]) - (D, A)[k] for k in (0, 1))
            g = 4 * np.einsum("labk,ljk->abjk", dD, D) / _NUDGE
            G = g + g.transpose(1, 2, 0, 3) + g.transpose(2, 0, 1, 3)
            half = np.einsum("biak,abjk->ijk", dA, G) / _NUDGE
            excess = np.nan_to_num((half + transpose(half)) * t**2 / 24)
            size = np.abs(np.diagonal(excess) / np.diagonal(D)).max(axis=1)
            total += [1 + 0 * t, t] @ symmetric.pack(excess / np.maximum(size / _MOST, 1.0)).T
        return total

    total = iterate.data.chunks.total(summed, iterate.about.filtered)
    return total[0] / iterate.data.tally.counted_rows, total[1] / iterate.data.tally.counted_rows
