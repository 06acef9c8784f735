"""The linear Kalman recursion, with its derivatives carried alongside as extra lanes.

The joint vector is the state z (n components), then the measurement y (d components). Lane 0 of
`mean` (n + d, lanes) and of `cov` (n + d, n + d, lanes) holds the value, and each other lane a
derivative. `cov` has fewer lanes: the remaining parameters move the mean alone. Only the lower
triangle of `cov` is kept. Both are padded to whole packs of lanes.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from langevinfit import symmetric
from langevinfit.algebra import contiguous
from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.compiling import bare_kernel, inlined
from langevinfit.packs import WIDTH, filled, pack, padded, prefetch

_TILE = 8  # points whose steps are turned together, to have their lanes last
_FLOOR = 1e-100


class FirstStates(NamedTuple):
    """How the parameters of `Starts` move the states from which some steps leave."""

    steps: Ints  # in order
    by_mean: Floats  # (n, lanes, steps)
    by_cov: Floats  # (n, n, lanes, steps)


class Steps(NamedTuple):
    """A linear model of the step into each row: (z, blurred x) = offset + J z_before + noise.

    The last d of its N components exist only with blur; without, x itself is measured.
    """

    offset: Floats  # (N, points)
    J: Floats  # (N, n, points)
    spreading: Floats  # (N, n, points), in place of J for the covariance
    Q: Floats  # (N, N, points)
    dQ: Floats  # (N, N, process lanes, points)
    B: Floats  # (N, force lanes, points)
    # (d, 1 + n + d, points) if wanted: the mean of dy/d(shutter), and its covariance with z and y
    by_shutter: Floats
    R: Floats  # (N, d, points), the response to a constant force
    skew: Floats  # (N, N, N, points), the third cumulant of the noise, if wanted
    lost: Mask  # (points,), where the flow failed and the prior stands in
    first: FirstStates


class Observed(NamedTuple):
    y: Floats  # (d, rows)
    errors: Floats  # (d, rows) variances, or with no rows
    start: Mask  # (rows,)
    counted: Mask  # (d, rows)


class Filtered(NamedTuple):
    mean: Floats  # (n, rows)
    cov: Floats  # (n, n, rows)
    e: Floats  # (d, rows), innovations over their standard deviations; zero where not counted


class Slopes(NamedTuple):
    """Of one block. Lane 0 and the padding mean nothing."""

    d_mean: Floats  # (counted values, lanes), d prediction over the standard deviation
    d_log: Floats  # (counted values, covariance lanes), d log variance
    scores: Floats  # (points, lanes)
    variance: Floats  # (points,), times 2 pi: the product over the counted values
    square: Floats  # (points,), the sum of e^2


class Kalman:
    """Carries the recursion from block to block.

    The derivative lanes are: the process lanes, the first state's covariance, the coordinates of
    Lambda, the factor on the per-point variances and perhaps the shutter; then the force and the
    first state's mean.
    """

    def __init__(self, prior: tuple[Floats, Floats], Lambda: Floats, error_factor: float) -> None:
        self._prior, self._Lambda, self._error_factor = prior, Lambda, error_factor
        self._work: tuple[Any, ...] = ()

    def __call__(self, steps: Steps, block: slice, observed: Observed, into: Filtered) -> Slopes:
        """`observed` and `into` have all the rows, and `steps` those of the block."""
        self._work = self._work or self._prepare(steps)
        mean, cov = self._work[0][:2]
        values, points = np.count_nonzero(observed.counted[:, block]), len(steps.lost)
        out = Slopes(
            np.empty((values, mean.shape[1])),
            np.empty((values, cov.shape[2])),
            np.empty((points, mean.shape[1])),
            np.empty(points),
            np.empty(points),
        )
        model, first = (tuple(map(contiguous, parts)) for parts in (steps[:7], steps.first))
        _filter(model, first, block.start, tuple(observed), self._work, tuple(into), tuple(out))
        return out

    def _prepare(self, steps: Steps) -> tuple[Any, ...]:
        (N, n, _), d = steps.J.shape, len(self._Lambda)
        first_noise = 1 + steps.dQ.shape[2] + steps.first.by_cov.shape[2]
        factor = first_noise + symmetric.count(d)
        first_force = factor + 1 + bool(steps.by_shutter.size)
        narrow = padded(first_force)
        wide = padded(first_force + steps.B.shape[1] + steps.first.by_mean.shape[1])
        noise, by_errors = np.zeros((d, d, narrow)), np.zeros(narrow)
        noise[..., 0], by_errors[[0, factor]] = self._Lambda, (self._error_factor, 1.0)
        noise[..., first_noise:factor] = symmetric.generators(d)
        prior = np.zeros((n, wide)), np.zeros((n, n, narrow))
        prior[0][:, 0], prior[1][..., 0] = self._prior
        carried = np.zeros((n + d, wide)), np.zeros((n + d, n + d, narrow))
        room = np.zeros((N, wide)), np.zeros((N, n, narrow))
        added = np.zeros((_TILE, N, wide)), np.zeros((_TILE, N, N, narrow))
        # The lanes of a first state die away. They must not sink to the slow subnormal numbers.
        last = first_force + steps.B.shape[1]
        added[0][..., last : last + steps.first.by_mean.shape[1]] = _FLOOR
        added[1][..., 1 + steps.dQ.shape[2] : first_noise] = _FLOOR
        return carried, room, added, prior, (noise, by_errors, np.eye(WIDTH)[0]), first_force


def has_just_compiled() -> bool:
    """Whether the recursion was not in the cache on disk. Says so only once."""
    misses = cast(Any, _filter).stats.cache_misses
    found = bool(misses)
    misses.clear()
    return found


@bare_kernel
def _filter(
    model: Any, first: Any, begin: int, observed: Any, work: Any, into: Any, out: Any
) -> None:
    offset, J, spreading, Q, dQ, B, by_shutter = model
    (mean, cov), (moved, half), (mean_added, cov_added), prior, noise, first_force = work
    (y, errors, start, counted), (out_mean, out_cov, e) = observed, into
    d_mean, d_log, scores, variance, square = out
    (N, n, points), value, place = J.shape, 0, 0
    for k in range(points):
        row, t = begin + k, k % _TILE
        if t == 0:
            _turn(offset, Q, dQ, B, first_force, k, mean_added, cov_added)
        if start[row]:
            _restart(mean, cov, prior[0], prior[1])
        if place < len(first[0]) and first[0][place] == k:
            _loosen(mean, cov, first[1], first[2], first_force + B.shape[1], 1 + dQ.shape[2], place)
            place += 1
        _predict_mean(mean, moved, J, k, mean_added, t)
        _predict_cov(cov, half, spreading, k, cov_added, t)
        if n == N:
            _measure_positions(mean, cov, n)
        _add_noise(cov, noise[0], noise[1], errors, row)
        _widen_exposure(mean, cov, by_shutter, first_force - 1, k)
        variance[k], square[k] = 1.0, 0.0
        for lane in range(0, mean.shape[1], WIDTH):
            scores[k, pack(lane)] = 0.0
        for a in range(len(y) - 1, -1, -1):
            e[a, row] = 0.0
            if np.isnan(y[a, row]):
                continue
            miss = y[a, row] - mean[n + a, 0]
            mean[n + a, pack(0)] -= y[a, row] * noise[2][pack(0)]
            if counted[a, row]:
                e[a, row] = _score(mean, cov, n + a, miss, d_mean, d_log, value, scores, k)
                variance[k] *= 2 * np.pi * cov[n + a, n + a, 0]
                square[k] += e[a, row] ** 2
                value += 1
            _condition(mean, cov, n + a, miss)
        for i in range(n):
            out_mean[i, row] = mean[i, 0]
            for j in range(i + 1):
                out_cov[i, j, row] = out_cov[j, i, row] = cov[i, j, 0]


@inlined
def _turn(
    offset: Floats,
    Q: Floats,
    dQ: Floats,
    B: Floats,
    first_force: int,
    k: int,
    mean_added: Floats,
    cov_added: Floats,
) -> None:
    """What each step of the tile from k on adds to every lane."""
    count, at = min(_TILE, offset.shape[1] - k), np.uint64(k)
    for i in range(len(offset)):
        for t in range(count):
            mean_added[t, i, 0] = offset[i, k + t]
        for lane in range(B.shape[1]):
            prefetch(B, (i, lane, pack(k)))
            for t in range(count):
                mean_added[t, i, np.uint64(first_force + lane)] = B[i, lane, at + np.uint64(t)]
        for j in range(i + 1):
            for t in range(count):
                cov_added[t, i, j, 0] = Q[i, j, k + t]
            for lane in range(dQ.shape[2]):
                prefetch(dQ, (i, j, lane, pack(k)))
                for t in range(count):
                    cov_added[t, i, j, lane + 1] = dQ[i, j, lane, at + np.uint64(t)]


@inlined
def _restart(mean: Floats, cov: Floats, prior_mean: Floats, prior_cov: Floats) -> None:
    for i in range(len(prior_mean)):
        for lane in range(0, mean.shape[1], WIDTH):
            mean[i, pack(lane)] = prior_mean[i, pack(lane)]
        for j in range(i + 1):
            for lane in range(0, cov.shape[2], WIDTH):
                cov[i, j, pack(lane)] = prior_cov[i, j, pack(lane)]


@inlined
def _loosen(
    mean: Floats,
    cov: Floats,
    by_mean: Floats,
    by_cov: Floats,
    mean_lane: int,
    cov_lane: int,
    at: int,
) -> None:
    """Give a segment's first known state its derivatives."""
    for i in range(len(by_mean)):
        for lane in range(by_mean.shape[1]):
            mean[i, mean_lane + lane] += by_mean[i, lane, at]
        for j in range(i + 1):
            for lane in range(by_cov.shape[2]):
                cov[i, j, cov_lane + lane] += by_cov[i, j, lane, at]


@inlined
def _predict_mean(mean: Floats, moved: Floats, J: Floats, k: int, added: Floats, t: int) -> None:
    """m <- offset + J m, and M <- J M + B."""
    for i in range(len(J)):
        for lane in range(0, mean.shape[1], WIDTH):
            total = added[t, i, pack(lane)]
            for j in range(J.shape[1]):
                total += J[i, j, k] * mean[j, pack(lane)]
            moved[i, pack(lane)] = total
    for i in range(len(J)):
        for lane in range(0, mean.shape[1], WIDTH):
            mean[i, pack(lane)] = moved[i, pack(lane)]


@inlined
def _predict_cov(cov: Floats, half: Floats, J: Floats, k: int, added: Floats, t: int) -> None:
    """P <- J P J^T + Q, and dP <- J dP J^T + dQ."""
    N, n, _ = J.shape
    for lane in range(0, cov.shape[2], WIDTH):
        lanes = pack(lane)
        for i in range(N):
            for j in range(n):
                total = filled(0.0)
                for m in range(n):
                    total += J[i, m, k] * cov[max(j, m), min(j, m), lanes]
                half[i, j, lanes] = total
        for i in range(N):
            for j in range(i + 1):
                total = added[t, i, j, lanes]
                for m in range(n):
                    total += J[j, m, k] * half[i, m, lanes]
                cov[i, j, lanes] = total


@inlined
def _measure_positions(mean: Floats, cov: Floats, n: int) -> None:
    """Without blur, the measured components are copies of x."""
    for a in range(len(mean) - n):
        for lane in range(0, mean.shape[1], WIDTH):
            mean[n + a, pack(lane)] = mean[a, pack(lane)]
        for j in range(n + a + 1):
            source = j if j < n else j - n
            for lane in range(0, cov.shape[2], WIDTH):
                cov[n + a, j, pack(lane)] = cov[max(a, source), min(a, source), pack(lane)]


@inlined
def _add_noise(cov: Floats, noise: Floats, by_errors: Floats, errors: Floats, row: int) -> None:
    """Cov(y) gains Lambda + error_factor * diag(errors)."""
    n = len(cov) - len(noise)
    for a in range(len(noise)):
        for b in range(a + 1):
            own = errors[a, row] if a == b and errors.size else 0.0
            for lane in range(0, cov.shape[2], WIDTH):
                lanes = pack(lane)
                cov[n + a, n + b, lanes] += noise[a, b, lanes] + own * by_errors[lanes]


@inlined
def _widen_exposure(mean: Floats, cov: Floats, slope: Floats, lane: int, k: int) -> None:
    n = len(mean) - len(slope)
    for a in range(len(slope)):
        mean[n + a, lane] += slope[a, 0, k]
        for j in range(n + a + 1):
            cov[n + a, j, lane] += slope[a, 1 + j, k]
        for b in range(a + 1):
            cov[n + a, n + b, lane] += slope[b, 1 + n + a, k]


@inlined
def _score(
    mean: Floats,
    cov: Floats,
    i: int,
    miss: float,
    d_mean: Floats,
    d_log: Floats,
    value: int,
    scores: Floats,
    k: int,
) -> float:
    """The whitened innovation e. The score of its density is d_mean e + d_log (e^2 - 1) / 2."""
    precision = 1.0 / cov[i, i, 0]
    scale = np.sqrt(precision)
    e = miss * scale
    for lane in range(0, mean.shape[1], WIDTH):
        d_mean[value, pack(lane)] = slope = mean[i, pack(lane)] * scale
        scores[k, pack(lane)] += slope * e
    for lane in range(0, cov.shape[2], WIDTH):
        d_log[value, pack(lane)] = slope = cov[i, i, pack(lane)] * precision
        scores[k, pack(lane)] += slope * ((e * e - 1) / 2)
    return e


@inlined
def _condition(mean: Floats, cov: Floats, i: int, miss: float) -> None:
    """Observe component i, whose mean now holds -miss, and update the components before it.

    The covariance takes Joseph's form, (I - K h) P (I - K h)^T, which stays positive. The gain is
    optimal, so the same form carries the derivatives.
    """
    precision = 1.0 / cov[i, i, 0]
    for j in range(i):
        gain = cov[i, j, 0] * precision
        for lane in range(0, mean.shape[1], WIDTH):
            mean[j, pack(lane)] -= gain * mean[i, pack(lane)]
        for lane in range(0, cov.shape[2], WIDTH):
            lanes = pack(lane)
            rest = cov[i, j, lanes] - gain * cov[i, i, lanes]
            mean[j, lanes] += rest * (precision * miss)
            for m in range(j + 1):
                cov[j, m, lanes] -= gain * cov[i, m, lanes] + (cov[i, m, 0] * precision) * rest
