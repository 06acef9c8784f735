"""Two linear recursions that run beside the filter: the smoother's, and the third cumulant's."""

import numpy as np

from langevinfit.numerics.arrays import Floats, Mask
from langevinfit.numerics.compiling import bare_kernel, kernel
from langevinfit.numerics.simd import WIDTH, aligned, padded, vector, zeros


@kernel
def carry_back(
    T: Floats, a: Floats, W: Floats, r: Floats, N: Floats, out_r: Floats, out_N: Floats
) -> None:
    """r <- a + T^T r and N <- W + T^T N T, storing each before it is carried a row back."""
    n = len(r)
    half = np.empty((n, n))
    for k in range(T.shape[2] - 1, -1, -1):
        for i in range(n):
            out_r[i, k] = r[i]
            for j in range(n):
                out_N[i, j, k] = N[i, j]
                half[i, j] = 0.0
                for m in range(n):
                    half[i, j] += N[i, m] * T[m, j, k]
        for i in range(n):
            r[i] = a[i, k]
            for j in range(n):
                r[i] += T[j, i, k] * out_r[j, k]
                N[i, j] = W[i, j, k]
                for m in range(n):
                    N[i, j] += T[m, i, k] * half[m, j]


def carry_cumulant(T: Floats, added: Floats, k: Floats) -> Floats:
    """k <- (T, T, T) k + added at each point in turn, in place. Returns each k before that."""
    n, before = len(k), np.empty_like(added)
    work = aligned((n + 2, n, padded(n)))
    work[:n, :, :n] = k
    _carry_cumulant(T, added, work[:n], work[n], work[n + 1], aligned(work[:n].shape), before)
    k[:] = work[:n, :, :n]
    return before


@bare_kernel
def _carry_cumulant(
    T: Floats, added: Floats, k: Floats, Tt: Floats, once: Floats, twice: Floats, before: Floats
) -> None:
    """The last index of k lies along SIMD vectors. T turns the other two, and then that one."""
    n = len(k)
    for point in range(T.shape[2]):
        for i in range(n):
            for j in range(n):
                Tt[j, i] = T[i, j, point]
                for m in range(n):
                    before[i, j, m, point] = k[i, j, m]
        for start in range(0, k.shape[2], WIDTH):
            last = vector(start)
            for i in range(n):
                for b in range(n):
                    total = zeros(last)
                    for a in range(n):
                        total += Tt[a, i] * k[a, b, last]
                    once[b, last] = total
                for j in range(i + 1):
                    total = zeros(last)
                    for b in range(n):
                        total += Tt[b, j] * once[b, last]
                    twice[i, j, last] = total
        for i in range(n):
            for j in range(i + 1):
                for start in range(0, j + 1, WIDTH):
                    last = vector(start)
                    total = zeros(last)
                    for a in range(n):
                        total += twice[i, j, a] * Tt[a, last]
                    once[0, last] = total
                for m in range(j + 1):
                    value = once[0, m] + added[i, j, m, point]
                    k[i, j, m] = k[j, m, i] = k[m, i, j] = value
                    k[i, m, j] = k[j, i, m] = k[m, j, i] = value


@bare_kernel
def carry_forward(J: Floats, begins: Mask, starts: Floats, state: Floats, moved: Floats) -> None:
    """Add J z to each column of `moved`, whose first components then are the next z."""
    for k in range(len(begins)):
        for i in range(len(moved)):
            for j in range(len(state)):
                moved[i, k] += J[i, j, k] * (starts[k, j] if begins[k] else state[j])
        for j in range(len(state)):
            state[j] = moved[j, k]
