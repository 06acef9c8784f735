"""What all the frames of a track say of its states: Kim's smoother, and Viterbi's path."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from langevinfit.inference.filtered import Filtered, Gaussian
from langevinfit.inference.switching.backward import backward, viterbi
from langevinfit.inference.switching.graph import JUMP, MISLINK
from langevinfit.inference.switching.sweep import Span, SwitchingSweep
from langevinfit.numerics.arrays import Floats, Ints


class Posterior(NamedTuple):
    """Of the rows of a chunk, with the row last."""

    filtered: Filtered  # its innovations are those of the predicted mixture, made normal
    occupancy: Floats  # (states, rows), the expected share of the exposure in each state
    likeliest: Ints  # (rows,), the state on the likeliest path
    mislink: Floats  # (rows,), the probability
    jump: Floats


def posterior(sweep: SwitchingSweep) -> Posterior:
    """From a sweep with `detail`."""
    parts = [_of_span(sweep, span) for span in sweep.spans()]
    mean, cov, e, density, *rest = (np.concatenate(own, -1) for own in zip(*parts, strict=True))
    return Posterior(Filtered(Gaussian(mean, cov), e, density), *rest)


def smoothed_weights(sweep: SwitchingSweep, span: Span) -> Floats:
    """The probability of each branch at each row, given the whole segment: (rows, branches)."""
    plan, weights = sweep.graph, span.found.weights.copy()
    ends = sweep.rows.start[span.rows.start + 1 : span.rows.stop + 1]
    backward(weights, ends, plan.source, plan.target, plan.merged, plan.kept)
    return weights


def _of_span(sweep: SwitchingSweep, span: Span) -> tuple[Floats, ...]:
    plan, found, rows = sweep.graph, span.found, np.arange(span.rows.start, span.rows.stop)
    weights, unit = smoothed_weights(sweep, span), np.eye(sweep.states.n)
    within = unit[plan.paths[plan.path]]  # (branches, pieces, states)
    lit = span.group.legs.spans(rows, sweep.each[0].exposure(rows))[1::2]
    lit[-1] += 1e-300  # an instant falls in the last piece
    lit /= lit.sum(axis=0)

    def occupancy(weights: Floats) -> Floats:
        return np.einsum("kps,pk->sk", np.tensordot(weights, within, 1), lit)

    first, last = within[:, 0], within[:, -1]
    pairs = np.tensordot(weights, first[:, :, None] * last[:, None], 1)
    ends = np.empty((2, len(rows)), np.int64)
    viterbi(pairs, sweep.rows.start[span.rows], ends)
    likeliest = occupancy(weights * first.T[ends[0]] * last.T[ends[1]]).argmax(axis=0)
    lower, upper = found.tails.T
    e = np.where(lower < upper, 1, -1) * ndtri(np.minimum(lower, upper))
    filtered = found.mean.T, found.cov.T, e * sweep.rows.counted[:, span.rows], found.log_density
    strays = (weights @ (plan.kind == kind) for kind in (MISLINK, JUMP))
    return *filtered, occupancy(weights), likeliest, *strays
