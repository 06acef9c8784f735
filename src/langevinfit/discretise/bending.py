"""The third cumulant that a curved force builds up, at the rate F_i,ab P_aj P_bk and its cycles."""

from typing import Any

import numpy as np

from langevinfit.numerics.algebra import set_symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.compiling import bare_kernel
from langevinfit.numerics.simd import BATCH, aligned, batch, batch_within, zeros


def bending_room(weights: Floats, N: int, n: int) -> tuple[Floats, ...]:
    """The first argument of `bending`, for stages that have these weights."""
    weights = np.array(weights)
    if len(weights) == 4:  # the two in the middle are at one moment, and nearly the same
        weights[1:3] = 0.0, weights[1] + weights[2]
    return weights, aligned((N, n, BATCH)), aligned((n, BATCH)), aligned((N, N, N, BATCH))


@bare_kernel
def bending(fixed: Any, given: Any, out: Any) -> None:
    """The cumulant at the end of a step, (N, N, N, points), plus any that is `added`.

    Each stage has its covariance, and the response of the end to its state. The force has the
    `curvature` of the middle of the step, (n, n, d, points).
    """
    (weights, shared, half, part), (h, response, covs, curvature, added) = fixed, given
    (n, _, d, points), N, here = curvature.shape, len(part), batch(0)
    for start in range(0, points, BATCH):
        k = batch_within(start, points)
        for m in range(N):
            for i in range(N):
                for j in range(i + 1):
                    part[m, i, j, here] = 0.0
        for s in range(len(weights)):
            P, span = covs[s], weights[s] * h[k]
            for i in range(N * (weights[s] > 0)):
                for b in range(n):  # Cov(end, state now)
                    total = zeros(k)
                    for a in range(N):
                        total += response[s, i, a, k] * P[a, b, k]
                    shared[i, b, here] = total
                for a in range(d):
                    for c in range(n):
                        total = zeros(k)
                        for b in range(n):
                            total += shared[i, b, here] * curvature[b, c, a, k]
                        half[c, here] = span * total
                    for j in range(i + 1):
                        total = zeros(k)
                        for c in range(n):
                            total += half[c, here] * shared[j, c, here]
                        for m in range(N):
                            part[m, i, j, here] += response[s, m, n - d + a, k] * total
        for i in range(N):
            for j in range(i + 1):
                for c in range(j + 1):
                    total = part[i, j, c, here] + part[j, i, c, here] + part[c, i, j, here]
                    total += added[i, j, c, k] if len(added) else zeros(k)
                    set_symmetric(out[0], i, j, c, k, total)
