"""One step of the linear Kalman filter, with its derivatives carried alongside as tangents.

The joint vector is the state z (n components), then the measurement y (d components). A `state` is
its mean, (n + d, tangents), and its covariance, (n + d, n + d, tangents). Place 0 on the last axis
holds the value, and each other place a derivative. The covariance has fewer: the remaining
parameters move the mean alone. Only its lower triangle is kept. Both are padded to whole SIMD
vectors.

A filter calls `predict`, `add_noise` and `update` on as many states as it keeps. After `update`,
row n + a of the covariance is as it was when y_a was observed, and so holds its gain. A filter
whose gain is `steady` leaves the covariance as it is, and only moves the mean.
"""

from typing import Any

import numpy as np

from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.compiling import inlined
from langevinfit.numerics.simd import BATCH, WIDTH, batch, vector, zeros

_VALUE = np.eye(WIDTH)[0].copy()  # picks the value out of a vector of tangents


@inlined
def predict(state: Any, room: Any, J: Any, k: int, added: Any, t: int, steady: bool) -> None:
    """m <- J m + offset and P <- J P J^T + Q, with every tangent.

    J holds two arrays (N, n, steps), for the mean and for the covariance, of which step k is used.
    `added` holds the offset (steps, N, tangents) and Q (steps, N, N, tangents), of which step t is.
    N is n + d, or n if the positions themselves are measured, with no blur.
    """
    (mean, cov), (N, n, _) = state, J[0].shape
    for tangent in range(0, _batched(mean), BATCH):
        _predict_mean(mean, room[0], J[0], k, added[0], t, batch(tangent))
    for tangent in range(_batched(mean), mean.shape[1], WIDTH):
        _predict_mean(mean, room[0], J[0], k, added[0], t, vector(tangent))
    if not steady:
        for tangent in range(0, _batched(cov), BATCH):
            _predict_cov(cov, room[1], J[1], k, added[1], t, batch(tangent))
        for tangent in range(_batched(cov), cov.shape[2], WIDTH):
            _predict_cov(cov, room[1], J[1], k, added[1], t, vector(tangent))
    for a in range(len(mean) - N):
        for tangent in range(0, mean.shape[1], WIDTH):
            mean[n + a, vector(tangent)] = mean[a, vector(tangent)]
        for j in range(0 if steady else n + a + 1):
            source = j if j < n else j - n
            for tangent in range(0, cov.shape[2], WIDTH):
                own = vector(tangent)
                cov[n + a, j, own] = cov[max(a, source), min(a, source), own]


@inlined
def add_noise(cov: Floats, Lambda: Floats, factor: Floats, variances: Floats, row: int) -> None:
    """Cov(y) gains Lambda + factor * diag(variances[:, row]). `variances` may have no rows."""
    n = len(cov) - len(Lambda)
    for a in range(len(Lambda)):
        for b in range(a + 1):
            given = variances[a, row] if a == b and variances.size else 0.0
            for tangent in range(0, cov.shape[2], WIDTH):
                own = vector(tangent)
                cov[n + a, n + b, own] += Lambda[a, b, own] + given * factor[own]


@inlined
def update(state: Any, data: Any, row: int, out: Any, k: int, value: int, steady: bool) -> int:
    """Condition on the measurement in this row, one coordinate at a time from the last.

    `data` holds y, whether each value counts, and the whitened innovations to be filled in, all
    (d, rows). `out` holds the fields of `Slopes`; this row fills place k of those by point, and
    places from `value` on of those by counted value. Returns the next such place.
    """
    (mean, cov), (y, counted, e), (d_mean, d_log, scores, variance, square) = state, data, out
    n = len(mean) - len(y)
    variance[k], square[k] = 1.0, 0.0
    for tangent in range(0, mean.shape[1], WIDTH):
        scores[k, vector(tangent)] = 0.0
    for a in range(len(y) - 1, -1, -1):
        e[a, row] = 0.0
        if np.isnan(y[a, row]):
            continue
        innovation = y[a, row] - mean[n + a, 0]
        mean[n + a, vector(0)] -= y[a, row] * _VALUE[vector(0)]
        if counted[a, row]:
            e[a, row] = _score(mean, cov, n + a, innovation, d_mean, d_log, value, scores, k)
            variance[k] *= 2 * np.pi * cov[n + a, n + a, 0]
            square[k] += e[a, row] ** 2
            value += 1
        _condition(mean, cov, n + a, innovation, steady)
    return value


@inlined
def _batched(part: Floats) -> int:
    """How many of its tangents make up whole batches."""
    return part.shape[-1] & -BATCH


@inlined
def _predict_mean(
    mean: Floats, moved: Floats, J: Floats, k: int, added: Floats, t: int, own: slice
) -> None:
    for i in range(len(J)):
        total = added[t, i, own]
        for j in range(J.shape[1]):
            total += J[i, j, k] * mean[j, own]
        moved[i, own] = total
    for i in range(len(J)):
        mean[i, own] = moved[i, own]


@inlined
def _predict_cov(
    cov: Floats, half: Floats, J: Floats, k: int, added: Floats, t: int, own: slice
) -> None:
    N, n, _ = J.shape
    for i in range(N):
        for j in range(n):
            total = zeros(own)
            for m in range(n):
                total += J[i, m, k] * cov[max(j, m), min(j, m), own]
            half[i, j, own] = total
    for i in range(N):
        for j in range(i + 1):
            total = added[t, i, j, own]
            for m in range(n):
                total += J[j, m, k] * half[i, m, own]
            cov[i, j, own] = total


@inlined
def _score(
    mean: Floats,
    cov: Floats,
    i: int,
    innovation: float,
    d_mean: Floats,
    d_log: Floats,
    value: int,
    scores: Floats,
    k: int,
) -> float:
    """The whitened innovation e. The score of its density is d_mean e + d_log (e^2 - 1) / 2."""
    precision = 1.0 / cov[i, i, 0]
    scale = np.sqrt(precision)
    e = innovation * scale
    for tangent in range(0, mean.shape[1], WIDTH):
        d_mean[value, vector(tangent)] = slope = mean[i, vector(tangent)] * scale
        scores[k, vector(tangent)] += slope * e
    for tangent in range(0, cov.shape[2], WIDTH):
        d_log[value, vector(tangent)] = slope = cov[i, i, vector(tangent)] * precision
        scores[k, vector(tangent)] += slope * ((e * e - 1) / 2)
    return e


@inlined
def _condition(mean: Floats, cov: Floats, i: int, innovation: float, steady: bool) -> None:
    """Observe component i, whose mean now holds -innovation, and update the components before it.

    The covariance takes Joseph's form, (I - K h) P (I - K h)^T, which stays positive. The gain is
    optimal, so the same form carries the derivatives.
    """
    precision = 1.0 / cov[i, i, 0]
    for tangent in range(0, _batched(mean), BATCH):
        _correct_mean(mean, cov, i, precision, batch(tangent))
    for tangent in range(_batched(mean), mean.shape[1], WIDTH):
        _correct_mean(mean, cov, i, precision, vector(tangent))
    for tangent in range(0, _batched(cov), BATCH):
        _correct_cov(mean, cov, i, precision, innovation, steady, batch(tangent))
    for tangent in range(_batched(cov), cov.shape[2], WIDTH):
        _correct_cov(mean, cov, i, precision, innovation, steady, vector(tangent))


@inlined
def _correct_mean(mean: Floats, cov: Floats, i: int, precision: float, own: slice) -> None:
    for j in range(i):
        mean[j, own] -= cov[i, j, 0] * precision * mean[i, own]


@inlined
def _correct_cov(
    mean: Floats, cov: Floats, i: int, precision: float, innovation: float, steady: bool, own: slice
) -> None:
    """The covariance, and what the tangents of the gain do to the mean."""
    for j in range(i):
        gain = cov[i, j, 0] * precision
        rest = cov[i, j, own] - gain * cov[i, i, own]
        mean[j, own] += rest * (precision * innovation)
        for m in range(0 if steady else j + 1):
            cov[j, m, own] -= gain * cov[i, m, own] + (cov[i, m, 0] * precision) * rest
