"""What all the frames of a track say of its states: Kim's smoother, and Viterbi's path."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from langevinfit.inference.filtered import Filtered, Gaussian
from langevinfit.inference.switching.graph import JUMP, MISLINK
from langevinfit.inference.switching.sweep import Span, SwitchingSweep
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.compiling import kernel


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
    _backward(weights, ends, plan.source, plan.target, plan.merged, plan.kept)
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
    _viterbi(pairs, sweep.rows.start[span.rows], ends)
    likeliest = occupancy(weights * first.T[ends[0]] * last.T[ends[1]]).argmax(axis=0)
    lower, upper = found.tails.T
    e = np.where(lower < upper, 1, -1) * ndtri(np.minimum(lower, upper))
    filtered = found.mean.T, found.cov.T, e * sweep.rows.counted[:, span.rows], found.log_density
    strays = (weights @ (plan.kind == kind) for kind in (MISLINK, JUMP))
    return *filtered, occupancy(weights), likeliest, *strays


@kernel
def _backward(
    weights: Floats, ends: Mask, source: Ints, target: Ints, merged: Ints, kept: int
) -> None:
    """In place. Given its slot, a branch is taken to tell nothing more of the later frames."""
    later, filtered = np.zeros(kept + len(merged)), np.zeros(kept)
    for k in range(len(weights) - 1, -1, -1):
        if not ends[k]:
            filtered[:] = 1e-300
            for c in range(len(target)):
                filtered[target[c]] += weights[k, c]
            for s in range(len(merged)):
                total = 0.0
                for slot in range(merged[s, 0], merged[s, 1]):
                    total += filtered[slot]
                for slot in range(merged[s, 0], merged[s, 1]):
                    later[slot] += later[kept + s] * (filtered[slot] / total)
            for c in range(len(target)):
                weights[k, c] = later[target[c]] * (weights[k, c] / filtered[target[c]])
        later[:] = 0.0
        for c in range(len(source)):
            later[source[c]] += weights[k, c]


@kernel
def _viterbi(pairs: Floats, start: Mask, ends: Ints) -> None:
    """The states at both ends of each interval, on the likeliest path of the chain in which they
    have the joint probabilities `pairs`, (rows, states, states)."""
    rows, n, _ = pairs.shape
    best, before = np.zeros((rows + 1, n)), np.zeros((rows, n), np.int64)
    for k in range(rows):
        best[k + 1] = -np.inf
        for i in range(n):
            given = 1e-300
            for j in range(n):
                given += pairs[k, i, j]
            so_far = 0.0 if start[k] else best[k, i] - np.log(given)
            for j in range(n):
                score = so_far + np.log(pairs[k, i, j])
                if score > best[k + 1, j]:
                    best[k + 1, j], before[k, j] = score, i
    state = 0
    for k in range(rows - 1, -1, -1):
        if k == rows - 1 or start[k + 1]:
            for j in range(n):
                state = j if best[k + 1, j] > best[k + 1, state] else state
        ends[0, k], ends[1, k] = before[k, state], state
        state = before[k, state]
