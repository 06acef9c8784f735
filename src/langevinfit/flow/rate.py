"""How fast a linear flow changes."""

from typing import Any

import numpy as np

from langevinfit.arrays import Floats
from langevinfit.compiling import bare_kernel
from langevinfit.packs import WIDTH, filled, over_points, pack, pack_within


def rate(A: Floats) -> Floats:
    """About the largest |eigenvalue| of each matrix, from traces: these know no units or axes.

    With inertia, the rows for the velocity will do: those for the position are known.
    """
    n = A.shape[1]
    room = np.repeat(np.eye(n, k=len(A))[..., None], WIDTH, axis=2), np.empty((n, n, WIDTH))
    return over_points(_rate, (*room, np.empty((3, WIDTH))), (A,), [()])[0]


@bare_kernel
def _rate(room: Any, given: Any, out: Any) -> None:
    (A, square, traces), (rows,), here = room, given, pack(0)
    n, points = rows.shape[1:]
    for start in range(0, points, WIDTH):
        k = pack_within(start, points)
        for i in range(len(rows)):
            for j in range(n):
                A[n - len(rows) + i, j, here] = rows[i, j, k]
        for i in range(n):
            for j in range(n):
                total = filled(0.0)
                for m in range(n):
                    total += A[i, m, here] * A[m, j, here]
                square[i, j, here] = total
        second, third, fourth = filled(0.0), filled(0.0), filled(0.0)
        for i in range(n):
            second += square[i, i, here]
            for j in range(n):
                third += square[i, j, here] * A[j, i, here]
                fourth += square[i, j, here] * square[j, i, here]
        traces[0, here], traces[1, here], traces[2, here] = second / (1.0 + (n > 1)), third, fourth
        for t in range(WIDTH):
            even = np.sqrt(np.maximum(abs(traces[0, t]), np.sqrt(abs(traces[2, t]))))
            odd = abs(traces[1, t]) / 2
            out[0][min(start, points - WIDTH) + t] = np.cbrt(odd) if odd > even**3 else even
