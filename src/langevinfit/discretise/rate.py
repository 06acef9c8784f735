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
    return run_vectorised(rates, rate_room(A.shape[1], len(A)), (A,), [()])[0]


def rate_room(n: int, forced: int) -> tuple[Floats, ...]:
    """The first argument of `rates`."""
    A = np.repeat(np.eye(n, k=n - forced)[..., None], BATCH, axis=2)
    return A, np.empty((n, n, BATCH)), np.empty((3, BATCH))


@bare_kernel
def rates(room: Any, given: Any, out: Any) -> None:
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
        traces[0, here], traces[1, here], traces[2, here] = second / 2.0, third, fourth
        for t in range(BATCH * (n == 1)):
            out[0][min(start, points - BATCH) + t] = abs(A[0, 0, t])
        for t in range(BATCH * (n > 1)):
            even = np.sqrt(np.maximum(abs(traces[0, t]), np.sqrt(abs(traces[2, t]))))
            odd = abs(traces[1, t]) / 2
            out[0][min(start, points - BATCH) + t] = np.cbrt(odd) if odd > even**3 else even


@bare_kernel
def divide(found: Floats, left: Floats, limit: float, least_rate: float, fewest: float) -> None:
    """Each rate `found` becomes the longest step within the limit that divides the time left."""
    for k in range(len(left)):
        needed = np.ceil(np.maximum(found[k], least_rate) * left[k] / limit)
        found[k] = left[k] / (np.maximum(needed, fewest) if limit < np.inf else fewest)
