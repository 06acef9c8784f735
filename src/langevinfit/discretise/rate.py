"""How fast a linear flow changes, and the substeps that this asks for."""

from typing import Any

import numpy as np

from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.compiling import bare_kernel
from langevinfit.numerics.simd import BATCH, batch, batch_within, run_vectorised, zeros


def rate(A: Floats) -> Floats:
    """About the largest |eigenvalue| of each matrix, from traces: these know no units or axes.

    The forced rows will do, (forced, n, points): any others only integrate the velocities.
    """
    if (n := A.shape[1]) == 1:
        return np.abs(A[0, 0])
    room = np.repeat(np.eye(n, k=n - len(A))[..., None], BATCH, axis=2), np.empty((n, n, BATCH))
    return run_vectorised(_rate, (*room, np.empty((3, BATCH))), (A,), [()])[0]


@bare_kernel
def _rate(room: Any, given: Any, out: Any) -> None:
    (A, square, traces), (rows,), here = room, given, batch(0)
    n, points = rows.shape[1:]
    for start in range(0, points, BATCH):
        k = batch_within(start, points)
        for i in range(len(rows)):
            for j in range(n):
                A[n - len(rows) + i, j, here] = rows[i, j, k]
        for i in range(n):
            for j in range(n):
                total = zeros(k)
                for m in range(n):
                    total += A[i, m, here] * A[m, j, here]
                square[i, j, here] = total
        second, third, fourth = zeros(k), zeros(k), zeros(k)
        for i in range(n):
            second += square[i, i, here]
            for j in range(n):
                third += square[i, j, here] * A[j, i, here]
                fourth += square[i, j, here] * square[j, i, here]
        traces[0, here], traces[1, here], traces[2, here] = second / (1.0 + (n > 1)), third, fourth
        for t in range(BATCH):
            even = np.sqrt(np.maximum(abs(traces[0, t]), np.sqrt(abs(traces[2, t]))))
            odd = abs(traces[1, t]) / 2
            out[0][min(start, points - BATCH) + t] = np.cbrt(odd) if odd > even**3 else even


@bare_kernel
def divide(rates: Floats, left: Floats, limit: float, least_rate: float, fewest: float) -> None:
    """Each rate becomes the longest step within the limit that divides the time left."""
    for k in range(len(left)):
        needed = np.ceil(np.maximum(rates[k], least_rate) * left[k] / limit)
        rates[k] = left[k] / np.maximum(needed, fewest)
