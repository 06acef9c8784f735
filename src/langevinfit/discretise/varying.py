"""The kernels that a D which depends on the state adds to those of `stages`."""

from typing import Any

from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import set_symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.compiling import bare_kernel
from langevinfit.numerics.simd import BATCH, aligned, batch, batch_within, zeros


@bare_kernel
def varying_noise(fixed: Any, given: Any, out: Any) -> None:
    """Q = the sum over the Gauss nodes g of kick D kick^T, with D = sum of D[m, g] generator[m]."""
    (mix, pairs, entries, count, part, local, dQ), (kick, D, terms), (Q,) = fixed, given, out
    here, (nodes, size, _, points) = batch(0), kick.shape
    for start in range(0, points, BATCH):
        k = batch_within(start, points)
        for s in range(mix.shape[1]):
            own = terms[s]
            for row in range(len(local)):
                for g in range(nodes):
                    so_far = local[row, g, here] if s else zeros(k)
                    local[row, g, here] = so_far + mix[g, s] * own[row, k]
        for i in range(size):
            for j in range(i + 1):
                total = zeros(k)
                for m in range(len(pairs)):
                    a, b = pairs[m, 1], pairs[m, 2]
                    for g in range(nodes):
                        both = kick[g, i, a, k] * kick[g, j, b, k]
                        part[m, g, here] = both = both + kick[g, j, a, k] * kick[g, i, b, k]
                        total += both * D[m, g, k]
                Q[i, j, k] = Q[j, i, k] = total
                for direction in range(count):
                    dQ[i, j, direction, k] = dQ[j, i, direction, k] = 0.0
                for entry in range(len(entries)):
                    direction, m, row = entries[entry, 0], entries[entry, 1], entries[entry, 2]
                    total = dQ[i, j, direction, k]
                    for g in range(nodes):
                        total += part[m, g, here] * local[row, g, here]
                    dQ[i, j, direction, k] = dQ[j, i, direction, k] = total


def cumulant_room(weights: Floats, N: int, n: int, d: int) -> tuple[Any, ...]:
    """The first argument of `third_cumulant`, for stages that have these weights."""
    room = aligned((len(weights), symmetric.count(d), N + 1, BATCH)), aligned((n, BATCH))
    return weights, symmetric.pairs(d), *room, n - d


@bare_kernel
def third_cumulant(fixed: Any, given: Any, out: Any) -> None:
    """along[s, m, c] = 2 weight h Cov(end_c, D_m at stage s); at c = N, Q_ij's response to D_m."""
    (weights, pairs, along, shared, forced), (h, response, covs, slopes), (skew,) = (
        fixed,
        given,
        out,
    )
    here, N = batch(0), len(skew)
    for start in range(0, len(h), BATCH):
        k = batch_within(start, len(h))
        for s in range(len(weights)):
            P, slope = covs[s], slopes[s]
            for c in range(N):
                for b in range(len(shared)):
                    total = zeros(k)
                    for a in range(N):
                        total += response[s, c, a, k] * P[a, b, k]
                    shared[b, here] = total
                for m in range(len(pairs)):
                    total = zeros(k)
                    for b in range(len(shared)):
                        total += shared[b, here] * slope[m, b, k]
                    along[s, m, c, here] = 2 * weights[s] * h[k] * total
        for i in range(N):
            for j in range(i + 1):
                for s in range(len(weights)):
                    for m in range(len(pairs)):
                        a, b = forced + pairs[m, 1], forced + pairs[m, 2]
                        both = response[s, i, a, k] * response[s, j, b, k]
                        along[s, m, N, here] = both + response[s, j, a, k] * response[s, i, b, k]
                for c in range(N):
                    total = zeros(k)
                    for s in range(len(weights)):
                        for m in range(len(pairs)):
                            total += along[s, m, N, here] * along[s, m, c, here]
                    skew[i, j, c, k] = total
        for i in range(N):
            for j in range(i + 1):
                for c in range(j + 1):
                    total = skew[i, j, c, k] + skew[i, c, j, k] + skew[j, c, i, k]
                    set_symmetric(skew, i, j, c, k, total)
