"""The switching Kalman filter over a block of rows, with its derivatives as tangents.

Each branch of the `Graph` takes one step of the ordinary filter, and those that end in one slot
are merged by their moments. A weight is held as its value in place 0, and the derivatives of its
logarithm in the others.
"""

from math import erfc
from typing import Any, NamedTuple

import numpy as np

from langevinfit.discretise.paths import PathSteps
from langevinfit.inference import kalman
from langevinfit.inference.kalman import density, observe, step_covariance, step_mean, turn
from langevinfit.inference.switching.graph import JUMP, MISLINK, Graph
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.compiling import bare_kernel, inlined
from langevinfit.numerics.simd import WIDTH, aligned, vector
from langevinfit.numerics.unrolling import Sizes, lengths

_NEGLIGIBLE = 1e-13  # of its slot's weight
_EXTINCT = 1e-200  # of all the weight
_SLOPES = np.append(0.0, np.ones(2 * WIDTH - 1))  # leaves the value out of a vector of tangents


class Shared(NamedTuple):
    """What holds for all rows."""

    mean: Floats  # (states, n, tangents), of the first state
    cov: Floats  # (states, n, n, tangents)
    Lambda: Floats  # (states, d, d, tangents)
    factor: Floats  # (tangents,), on the given variances
    stray: Floats  # (d, d, tangents), the covariance of a mislink or a jump
    kinds: Floats  # (branches, tangents), the weight of the kind of each one's point
    last: Floats  # (states, tangents), the weight of each last state


class Rows(NamedTuple):
    """What the filter reads of a whole chunk."""

    y: Floats  # (d, rows)
    counted: Mask  # (d, rows)
    variances: Floats  # (d, rows), or with no rows
    start: Mask  # (rows + 1,), true after the last


class Found(NamedTuple):
    """Of one block, with the row first. The last two have no rows unless they are wanted."""

    log_density: Floats
    scores: Floats  # (rows, tangents)
    mean: Floats  # (rows, n), filtered and merged over all states
    cov: Floats  # (rows, n, n)
    weights: Floats  # (rows, branches), filtered
    tails: Floats  # (rows, d, 2), the predicted chance of a lower value and of a higher one


class Recursion:
    """Carries the slots from block to block."""

    def __init__(self, graph: Graph, shared: Shared, rows: Rows) -> None:
        (n, d), T, count = (
            (shared.mean.shape[1], len(rows.y)),
            len(shared.factor),
            len(graph.source),
        )

        def gaussians(count: int, size: int) -> tuple[Floats, ...]:
            return aligned((count, size, T)), aligned((count, size, size, T)), aligned((count, T))

        self._fixed = tuple(graph), tuple(shared), tuple(rows)
        slots, branches = gaussians(graph.kept + len(graph.merged), n), gaussians(count, n)
        step = kalman.Work.of(n, d, T)
        noises = aligned((1, n + d, n + d, T)), aligned((1, d, d, T))
        slopes = aligned((count, d, T)), aligned((count, T)), *np.empty((2, count))
        e = np.zeros((d, count)), np.zeros((d, count)), np.empty(count)
        no_exposure = np.zeros((d, 1 + n + d, 1)), 0, aligned((T,))
        self._work = slots, branches, step, noises, slopes, e, no_exposure

    def __call__(
        self, steps: PathSteps, chances: Floats, run: Ints, first: Floats, begin: int, out: Found
    ) -> None:
        """Filter the rows from `begin` on, each of which has the interval `run` in the `steps`.

        `chances` holds the weight of each step's path, and `first` those of the first state in each
        segment that starts, (segments, states, tangents).
        """
        given = tuple(steps), bool(steps.dJ.any()), chances, run, first
        sizes = kalman.step_sizes(steps.J.shape[1], len(self._fixed[2][0]), len(steps.J))
        _filter(sizes, *self._fixed, given, begin, self._work, tuple(out))


@bare_kernel
def _filter(
    sizes: Sizes, graph: Any, shared: Any, rows: Any, given: Any, begin: int, work: Any, out: Any
) -> None:
    (source, path, kind, _, bounds, state, merged, paths) = graph
    (_, _, Lambda, factor, stray, kinds, last), (y, counted, variances, start) = shared, rows
    ((J, dJ, offset, Q), turns, chances, run, first), (n, d, _) = given, lengths(sizes)
    slots, branches, room, (added, noise), slopes, (e, scales, scratch), exposure = work
    (means, covs, weights), (log_density, scores, out_mean, out_cov, kept, tails) = branches, out
    T, segment, (d_mean, own_scores, variance, square) = len(factor), 0, slopes
    for k in range(len(run)):
        row = begin + k
        if start[row]:
            _restart(slots, merged, shared[0], shared[1], first[segment])
            segment += 1
        observe(room, y, counted, row, d)
        least = np.inf
        for c in range(len(source)):
            before, step = source[c], run[k] * len(paths) + path[c]
            weights[c, 0] = slots[2][before, 0] * chances[step, 0] * kinds[c, 0]
            if not weights[c, 0] > _EXTINCT:
                weights[c, 0] = 0.0
                continue
            now, mean, cov = paths[path[c], -1], slots[0][before], slots[1][before]
            of_step, of_noise = (Q, step), (Lambda, now)
            if turns:
                turn(sizes, (cov, J, dJ, Q, step, added, room), T)
                of_step = added, 0
            if kind[c] == JUMP:
                _displace(of_step[0][of_step[1]], stray, n, added[0])
                of_step = added, 0
            if kind[c] == MISLINK or variances.size:
                _noise(Lambda[now], factor, variances, row, stray, kind[c] == MISLINK, noise[0])
                of_noise = noise, 0
            own = cov, covs[c], (J, step), of_step, of_noise, exposure, room
            step_covariance(sizes, own, T)
            moves, found = ((J, step), (dJ, step), (offset, step)), (d_mean, own_scores, c)
            step_mean(sizes, (mean, means[c], moves, exposure, room, found), T)
            variance[c], square[c] = density(room, e, c, d)
            for a in range(d):
                scales[a, c] = room.scale[a]
            least, value = min(least, square[c]), weights[c, 0]
            for tangent in range(0, weights.shape[1], WIDTH):
                t = vector(tangent)
                prior = slots[2][before, t] + chances[step, t] + kinds[c, t]
                weights[c, t] = prior + own_scores[c, t]
                if start[row + 1]:
                    weights[c, t] += last[now, t]
            weights[c, 0] = value * (last[now, 0] if start[row + 1] else 1.0)
        if len(tails):
            _tails(weights, scales, e, room.counted, scratch, tails[k])
        log_density[k] = _normalise(weights, variance, square, least, scores[k])
        for c in range(len(source) * (len(kept) > 0)):
            kept[k, c] = weights[c, 0]
        for slot in range(len(state)):
            _merge(branches, bounds[slot], bounds[slot + 1], slots, slot, n)
        for s in range(len(merged) * (paths.shape[1] > 1)):
            _merge(slots, merged[s, 0], merged[s, 1], slots, len(state) + s, n)
        _moments(slots, len(state), out_mean[k], out_cov[k])


@inlined
def _restart(slots: Any, merged: Ints, mean: Floats, cov: Floats, first: Floats) -> None:
    """Each state begins in its slot with no switch, and in its merger."""
    means, covs, weights = slots
    for slot in range(len(weights)):
        weights[slot, 0] = 0.0
    for s in range(len(merged)):
        for slot in (merged[s, 0], len(weights) - len(merged) + s):
            for tangent in range(0, weights.shape[1], WIDTH):
                weights[slot, vector(tangent)] = first[s, vector(tangent)]
            _copy(mean[s], cov[s], means[slot], covs[slot], mean.shape[1])


@inlined
def _copy(mean: Floats, cov: Floats, to_mean: Floats, to_cov: Floats, n: int) -> None:
    for tangent in range(0, mean.shape[1], WIDTH):
        t = vector(tangent)
        for i in range(n):
            to_mean[i, t] = mean[i, t]
            for j in range(i + 1):
                to_cov[i, j, t] = cov[i, j, t]


@inlined
def _displace(Q: Floats, stray: Floats, n: int, out: Floats) -> None:
    """Q, with the covariance of a jump that moves the position and the measurement alike."""
    d = len(stray)
    for tangent in range(0, Q.shape[2], WIDTH):
        t = vector(tangent)
        for i in range(len(Q)):
            for j in range(i + 1):
                a, b = i - n * (i >= n), j - n * (j >= n)
                out[i, j, t] = Q[i, j, t] + stray[a, b, t] if a < d and b < d else Q[i, j, t]


@inlined
def _noise(
    Lambda: Floats,
    factor: Floats,
    variances: Floats,
    row: int,
    stray: Floats,
    mislinked: bool,
    out: Floats,
) -> None:
    """Lambda + factor * diag(variances[:, row]), and the covariance of a mislink if it is one."""
    for a in range(len(Lambda)):
        for b in range(a + 1):
            given = variances[a, row] if a == b and variances.size else 0.0
            for tangent in range(0, len(factor), WIDTH):
                t = vector(tangent)
                out[a, b, t] = (
                    Lambda[a, b, t] + given * factor[t] + 1.0 * mislinked * stray[a, b, t]
                )


@inlined
def _tails(
    weights: Floats, scales: Floats, e: Floats, counted: Floats, share: Floats, out: Floats
) -> None:
    """Each coordinate's place in the predicted mixture, given those after it (Rosenblatt)."""
    for c in range(len(share)):
        share[c] = weights[c, 0]
    for a in range(len(out) - 1, -1, -1):
        out[a, 0] = out[a, 1] = 1e-300
        for c in range(len(share) * (counted[a] > 0)):
            if share[c] > 0:
                out[a, 0] += share[c] * erfc(-e[a, c] / np.sqrt(2.0))
                out[a, 1] += share[c] * erfc(e[a, c] / np.sqrt(2.0))
                share[c] *= np.exp(-(e[a, c] ** 2) / 2) * scales[a, c]
        total = out[a, 0] + out[a, 1]
        out[a, 0], out[a, 1] = out[a, 0] / total, out[a, 1] / total


@inlined
def _normalise(
    weights: Floats, variance: Floats, square: Floats, least: float, score: Floats
) -> float:
    """Weigh the branches by their densities. Returns the log of their sum, and sets its score."""
    total = 0.0
    for c in range(len(weights)):
        if weights[c, 0] > 0:
            weights[c, 0] *= np.exp((least - square[c]) / 2) / np.sqrt(variance[c])
            total += weights[c, 0]
    for tangent in range(0, len(score), WIDTH):
        t = vector(tangent)
        score[t] = 0.0
        for c in range(len(weights)):
            if weights[c, 0] > 0:
                score[t] += weights[c, 0] / total * weights[c, t]
    score[0] = 0.0
    for c in range(len(weights)):
        for tangent in range(0, len(score), WIDTH):
            weights[c, vector(tangent)] -= score[vector(tangent)]
        weights[c, 0] /= total
    return float(np.log(total) - least / 2)


@inlined
def _merge(parts: Any, first: int, end: int, slots: Any, slot: int, n: int) -> None:
    """The Gaussian with the moments of the mixture of these parts."""
    (means, covs, weights), (mean, cov, weight) = parts, (slots[0][slot], slots[1][slot], slots[2])
    total, heaviest = 0.0, first
    for c in range(first, end):
        total += weights[c, 0]
        heaviest = c if weights[c, 0] > weights[heaviest, 0] else heaviest
    if not total > _EXTINCT:
        weight[slot, 0] = 0.0
        return
    _copy(means[heaviest], covs[heaviest], mean, cov, n)
    for tangent in range(0, mean.shape[1], WIDTH):
        weight[slot, vector(tangent)] = weights[heaviest, vector(tangent)]
    for c in range(first, end):
        if c != heaviest and weights[c, 0] > _NEGLIGIBLE * total:
            _absorb(mean, cov, weight[slot], means[c], covs[c], weights[c], n)


@inlined
def _absorb(
    mean: Floats, cov: Floats, weight: Floats, other: Floats, its: Floats, added: Floats, n: int
) -> None:
    """Merge in a Gaussian of share u that lies d away: P += u (P' - P) + u (1 - u) d d^T."""
    total = weight[0] + added[0]
    u = added[0] / total
    v = u * (1 - u)
    for tangent in range(mean.shape[1] - WIDTH, -1, -WIDTH):  # the values change last
        t = vector(tangent)
        g = (added[t] - weight[t]) * _SLOPES[vector(min(tangent, WIDTH))]  # du = u (1 - u) g
        for i in range(n):
            d_i = other[i, 0] - mean[i, 0]
            for j in range(i + 1):
                d_j = other[j, 0] - mean[j, 0]
                spread = d_j * (other[i, t] - mean[i, t]) + d_i * (other[j, t] - mean[j, t])
                by_u = its[i, j, 0] - cov[i, j, 0] + (1 - 2 * u) * d_i * d_j
                cov[i, j, t] += u * (its[i, j, t] - cov[i, j, t]) + v * (spread + by_u * g)
                if tangent == 0:
                    cov[i, j, 0] -= v * d_i * d_j
        for i in range(n):
            mean[i, t] += u * (other[i, t] - mean[i, t]) + v * (other[i, 0] - mean[i, 0]) * g
        weight[t] += u * g
    weight[0] = total


@inlined
def _moments(slots: Any, kept: int, mean: Floats, cov: Floats) -> None:
    """Of the mixture of the kept slots, in values alone."""
    means, covs, weights = slots
    for i in range(len(mean)):
        mean[i] = 0.0
        for s in range(kept):
            mean[i] += weights[s, 0] * means[s, i, 0] if weights[s, 0] else 0.0
        for j in range(i + 1):
            total = 0.0
            for s in range(kept):
                apart = (means[s, i, 0] - mean[i]) * (means[s, j, 0] - mean[j])
                total += weights[s, 0] * (covs[s, i, j, 0] + apart) if weights[s, 0] else 0.0
            cov[i, j] = cov[j, i] = total
