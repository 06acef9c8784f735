"""Two linear recursions that run beside the filter: the smoother's, and the third cumulant's."""

import numpy as np

from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.compiling import kernel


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


@kernel
def carry_cumulant(T: Floats, added: Floats, k: Floats, before: Floats) -> None:
    """k <- (T, T, T) k + added, storing each k before it is carried on."""
    n, turned = len(k), np.empty_like(k)
    for point in range(T.shape[2]):
        for i, j, m in np.ndindex(n, n, n):
            before[i, j, m, point] = k[i, j, m]
        for _ in range(3):  # T acts on the first index, which then moves to the end
            for i, j, m in np.ndindex(n, n, n):
                total = 0.0
                for a in range(n):
                    total += T[i, a, point] * k[a, j, m]
                turned[j, m, i] = total
            for i, j, m in np.ndindex(n, n, n):
                k[i, j, m] = turned[i, j, m]
        for i, j, m in np.ndindex(n, n, n):
            k[i, j, m] += added[i, j, m, point]
