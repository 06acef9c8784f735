"""Where a Gaussian no longer describes the state: the skew from a curved force, and from D.

A varying D also skews the state, with a third cumulant k(s) = G s^2 / 2, where G sums 4 D_ab,l D_lj
over the three places of j. A curved force F turns that into variance, at the rate F_i,ab k_abj / 2
plus its transpose. The filter leaves this out, so its profile of D takes it up.
"""

from dataclasses import replace

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.points import Points
from langevinfit.discretise.bending import hessians
from langevinfit.estimators.filter.iterate import LOOSE, Iterate, solve
from langevinfit.inference.filtered import Filtered
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import per_point, transpose
from langevinfit.numerics.arrays import Floats

_MOST_COMPONENTS = 8  # of the state; the cost grows as their fourth power
_REMAINDER = 0.2  # of the correction for curvature: 0.1 to 0.4 of it was left in simulations
_NUDGE = 1e-4  # in standard units
_MOST = 0.5  # of a row's D; past that, a leading term says little


def revise_closure(iterate: Iterate) -> Iterate | None:
    """Follow the skew from the force's curvature, if the bias without it would show.

    What counts is the variance that the curvature adds to a step through the filter's uncertainty,
    tr(F'' P F'' S) with S the predicted covariance, over that of the kicks. The bias in standard
    errors was about a third of that times the root of the number of rows, in simulations.
    """
    model, data, values = iterate.model, iterate.data, iterate.parameters.values
    plain = not model.drift.curved or data.geometry or iterate.problem.force.flexible
    if plain or model.bends or model.layout.size > _MOST_COMPONENTS:
        return None

    def summed(chunk: Chunk, own: Filtered) -> Floats:
        return own.state.cov @ chunk.counted_rows

    count, D = data.tally.counted_rows, model.diffusion.typical(values)
    P = data.chunks.total(summed, iterate.about.filtered) / count
    S, (states, covariates) = P + model.layout.free_noise(D), iterate.about.sample
    H = hessians(
        model.drift.field(values["theta"]), states, per_point(S, states.shape[1]), covariates
    )
    H = np.nan_to_num(np.linalg.inv(np.linalg.cholesky(2 * D)) @ H)
    share = np.vdot(np.tensordot(P, H, 1), np.tensordot(S, H, 1).swapaxes(0, 1)) / states.shape[1]
    if share * np.sqrt(count) < 1:
        return None
    # The correction lags one pass behind, and the rules after this one must see it at work.
    bent = solve(iterate.revised(model=replace(model, bends=True)), LOOSE)
    shift = {name: bent.values[name] - values[name] for name in ("theta", "D", "Lambda")}
    return replace(bent, remainder={name: _REMAINDER * own for name, own in shift.items()})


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
