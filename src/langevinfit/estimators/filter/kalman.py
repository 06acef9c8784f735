"""The linear Kalman recursion, with its derivatives carried alongside as extra lanes.

The joint vector is the state z (n components), then the measurement y (d components). Lane 0 of
`mean` (n + d, lanes) and of `cov` (n + d, n + d, lanes) holds the value, and each other lane a
derivative. `cov` has fewer lanes: the remaining parameters move the mean alone. Only the lower
triangle of `cov` is kept.
"""

from typing import NamedTuple

import numpy as np

from langevinfit import symmetric
from langevinfit.algebra import contiguous
from langevinfit.arrays import Floats, Mask, bare_kernel


class Steps(NamedTuple):
    """A linear model of the step into each row: (z, blurred x) = offset + J z_before + noise.

    The last d of its N components exist only with blur; without, x itself is measured.
    """

    offset: Floats  # (N, points)
    J: Floats  # (N, n, points)
    spreading: Floats  # (N, n, points), in place of J for the covariance
    Q: Floats  # (N, N, points)
    dQ: Floats  # (N, N, process lanes, points)
    B: Floats  # (N, mean-only lanes, points)
    R: Floats  # (N, d, points), the response to a constant force
    skew: Floats  # (N, N, N, points), the third cumulant of the noise, if wanted
    lost: Mask  # (points,), where the flow failed and the prior stands in


class Filtered(NamedTuple):
    """Rows of `e`, `d_mean` and `d_log` are scalar observations; those not counted are zero."""

    mean: Floats  # (n, points)
    cov: Floats  # (n, n, points)
    e: Floats  # (points, d), innovations over their standard deviations
    variance: Floats  # (points, d)
    d_mean: Floats  # (points, d, lanes), d prediction over the standard deviation
    d_log: Floats  # (points, d, covariance lanes), d log variance


class Kalman:
    """Carries the recursion from block to block.

    The derivative lanes are: the process lanes, the coordinates of Lambda, the factor on the
    per-point variances, and the mean-only lanes.
    """

    def __init__(self, prior: tuple[Floats, Floats], Lambda: Floats, error_factor: float) -> None:
        self._prior = tuple(map(contiguous, prior))
        self._noise = np.concatenate([Lambda[..., None], symmetric.generators(len(Lambda))], axis=2)
        self._error_factor = error_factor
        self._carry: tuple[Floats, ...] | None = None

    def __call__(
        self, steps: Steps, y: Floats, errors: Floats, start: Mask, counted: Mask
    ) -> Filtered:
        (d, points), n = y.shape, steps.J.shape[1]
        varied = steps.dQ.shape[2] + self._noise.shape[2]
        lanes = varied + steps.B.shape[1]
        shapes = [(n + d, 1 + lanes), (n + d, n + d, 1 + varied)] * 2
        self._carry = self._carry or tuple(map(np.zeros, shapes))
        out = Filtered(
            np.empty((n, points)),
            np.empty((n, n, points)),
            np.zeros((points, d)),
            np.ones((points, d)),
            np.zeros((points, d, lanes)),
            np.zeros((points, d, varied)),
        )
        data = contiguous(y), contiguous(errors), contiguous(start), contiguous(counted)
        model = tuple(map(contiguous, steps[:6]))
        _filter(model, data, self._noise, self._error_factor, self._prior, self._carry, tuple(out))
        return out


@bare_kernel
def _filter(
    model: tuple[Floats, ...],
    data: tuple[Floats, Floats, Mask, Mask],
    noise: Floats,
    error_factor: float,
    prior: tuple[Floats, ...],
    carry: tuple[Floats, ...],
    out: tuple[Floats, ...],
) -> None:
    offset, J, spreading, Q, dQ, B = model
    y, errors, start, counted = data
    mean, cov, moved, half = carry  # the last two are room to work in
    out_mean, out_cov, e, variance, d_mean, d_log = out
    n, d = J.shape[1], len(y)
    for k in range(y.shape[1]):
        if start[k]:
            _restart(mean, cov, prior[0], prior[1])
        _predict_mean(mean, moved, offset, J, B, k)
        _predict_cov(cov, half, spreading, Q, dQ, k)
        if len(J) == n:
            _measure_positions(mean, cov, n)
        _add_noise(cov, noise, error_factor, errors, k)
        for a in range(d - 1, -1, -1):
            if np.isnan(y[a, k]):
                continue
            i = n + a
            miss, s = y[a, k] - mean[i, 0], cov[i, i, 0]
            if counted[a, k]:
                scale = 1.0 / np.sqrt(s)
                e[k, a], variance[k, a] = miss * scale, s
                for lane in range(d_mean.shape[2]):
                    d_mean[k, a, lane] = mean[i, lane + 1] * scale
                for lane in range(d_log.shape[2]):
                    d_log[k, a, lane] = cov[i, i, lane + 1] * scale * scale
            _condition(mean, cov, i, miss)
        for i in range(n):
            out_mean[i, k] = mean[i, 0]
            for j in range(i + 1):
                out_cov[i, j, k] = out_cov[j, i, k] = cov[i, j, 0]


@bare_kernel
def _restart(mean: Floats, cov: Floats, prior_mean: Floats, prior_cov: Floats) -> None:
    for i in range(len(prior_mean)):
        for lane in range(mean.shape[1]):
            mean[i, lane] = 0.0
        mean[i, 0] = prior_mean[i]
        for j in range(i + 1):
            for lane in range(cov.shape[2]):
                cov[i, j, lane] = 0.0
            cov[i, j, 0] = prior_cov[i, j]


@bare_kernel
def _predict_mean(
    mean: Floats, moved: Floats, offset: Floats, J: Floats, B: Floats, k: int
) -> None:
    """m <- offset + J m, and M <- J M + B."""
    lanes = mean.shape[1]
    first = lanes - B.shape[1]
    for i in range(len(J)):
        weight = J[i, 0, k]
        for lane in range(lanes):
            moved[i, lane] = weight * mean[0, lane]
        for j in range(1, J.shape[1]):
            weight = J[i, j, k]
            for lane in range(lanes):
                moved[i, lane] += weight * mean[j, lane]
    for i in range(len(J)):
        for lane in range(first):
            mean[i, lane] = moved[i, lane]
        for lane in range(B.shape[1]):
            mean[i, first + lane] = moved[i, first + lane] + B[i, lane, k]
        mean[i, 0] += offset[i, k]


@bare_kernel
def _predict_cov(cov: Floats, half: Floats, J: Floats, Q: Floats, dQ: Floats, k: int) -> None:
    """P <- J P J^T + Q, and dP <- J dP J^T + dQ."""
    size, n, lanes = len(J), J.shape[1], cov.shape[2]
    for i in range(size):
        for j in range(n):
            weight = J[i, 0, k]
            for lane in range(lanes):
                half[i, j, lane] = weight * cov[j, 0, lane]
            for m in range(1, n):
                weight, high, low = J[i, m, k], max(j, m), min(j, m)
                for lane in range(lanes):
                    half[i, j, lane] += weight * cov[high, low, lane]
    for i in range(size):
        for j in range(i + 1):
            weight = J[j, 0, k]
            for lane in range(lanes):
                cov[i, j, lane] = weight * half[i, 0, lane]
            for m in range(1, n):
                weight = J[j, m, k]
                for lane in range(lanes):
                    cov[i, j, lane] += weight * half[i, m, lane]
            cov[i, j, 0] += Q[i, j, k]
            for lane in range(dQ.shape[2]):
                cov[i, j, lane + 1] += dQ[i, j, lane, k]


@bare_kernel
def _measure_positions(mean: Floats, cov: Floats, n: int) -> None:
    """Without blur, the measured components are copies of x."""
    for a in range(len(mean) - n):
        for lane in range(mean.shape[1]):
            mean[n + a, lane] = mean[a, lane]
        for j in range(n + a + 1):
            source = j if j < n else j - n
            high, low = max(a, source), min(a, source)
            for lane in range(cov.shape[2]):
                cov[n + a, j, lane] = cov[high, low, lane]


@bare_kernel
def _add_noise(cov: Floats, noise: Floats, error_factor: float, errors: Floats, k: int) -> None:
    """Cov(y) gains Lambda + error_factor * diag(errors); the last lanes are their derivatives."""
    d, last = len(noise), cov.shape[2] - 1
    n, first = len(cov) - d, last - noise.shape[2]
    for a in range(d):
        for b in range(a + 1):
            cov[n + a, n + b, 0] += noise[a, b, 0]
            for m in range(1, noise.shape[2]):
                cov[n + a, n + b, first + m] += noise[a, b, m]
        cov[n + a, n + a, 0] += error_factor * errors[a, k]
        cov[n + a, n + a, last] += errors[a, k]


@bare_kernel
def _condition(mean: Floats, cov: Floats, i: int, miss: float) -> None:
    """Observe component i, `miss` away from its mean, and update the components before it.

    The covariance takes Joseph's form, (I - K h) P (I - K h)^T, which stays positive. The gain is
    optimal, so the same form carries the derivatives.
    """
    lanes, precision = cov.shape[2], 1.0 / cov[i, i, 0]
    for j in range(i):
        gain = cov[i, j, 0] * precision
        value = mean[j, 0] + gain * miss
        for lane in range(mean.shape[1]):
            mean[j, lane] -= gain * mean[i, lane]
        for lane in range(lanes):
            mean[j, lane] += (cov[i, j, lane] - gain * cov[i, i, lane]) * (precision * miss)
        mean[j, 0] = value
        for m in range(j + 1):
            other = cov[i, m, 0] * precision
            for lane in range(lanes):
                cov[j, m, lane] -= (
                    gain * (cov[i, m, lane] - other * cov[i, i, lane]) + other * cov[i, j, lane]
                )
