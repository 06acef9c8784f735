"""How fast a linear flow changes, and the substeps that this asks for."""

from typing import Any, NamedTuple

import numpy as np

from langevinfit.discretise.transition import FAR
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.compiling import bare_kernel
from langevinfit.numerics.simd import BATCH, batch, batch_within, run_vectorised, zeros

MAX_SPAN = 80.0  # a point is lost if its interval spans more relaxation times than this
_BLOWN_UP = 1000.0  # or as soon as its present rate would make so many of the time left
FEW = 0.6  # of some points: once no more are under way, it pays to copy those out


class Limits(NamedTuple):
    """How an interval is divided into substeps."""

    longest: float  # in relaxation times; infinite if their number is given
    least_rate: float
    fewest: float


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
def divide(limits: Limits, found: Floats, left: Floats, taken: Floats) -> None:
    """Each rate `found` becomes the longest step within the limits that divides the time left."""
    longest, least_rate, fewest = limits
    for k in range(len(left)):
        needed = np.ceil(np.maximum(found[k], least_rate) * left[k] / longest)
        least = np.maximum(fewest - taken[k], 1.0)
        found[k] = left[k] / (np.maximum(needed, least) if longest < np.inf else least)


@bare_kernel
def arrive(limits: Limits, h: Floats, left: Floats, taken: Floats, z: Floats, cov: Floats) -> int:
    """Count a substep h that led to (z, cov), and return how many points are still under way.

    One that has gone too far, or is too stiff to get to its end, ends at NaN.
    """
    longest, under_way = limits.longest, 0
    for k in range(len(left)):
        taken[k] += left[k] > 0
        left[k] -= h[k]
        size = 0.0
        for i in range(len(z)):
            size += z[i, k] ** 2 + abs(cov[i, i, k])
        stiff = left[k] > 0 and longest < np.inf
        stiff = stiff and (left[k] * longest > _BLOWN_UP * h[k] or taken[k] * longest > MAX_SPAN)
        if stiff or not size < FAR**2:
            left[k] = 0.0
            for i in range(len(z)):
                z[i, k] = np.nan
        under_way += left[k] > 0
    return under_way
