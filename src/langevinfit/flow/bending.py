"""The variance that a Gaussian closure misses where the force bends across the cloud."""

from typing import Any

import numpy as np

from langevinfit.arrays import Floats
from langevinfit.compiling import bare_kernel
from langevinfit.flow.drift import Drift
from langevinfit.flow.transition import Transition
from langevinfit.models.protocol import When
from langevinfit.packs import WIDTH, filled, over_points, pack, pack_within

_SHIFT, _LEAST_SHIFT = 1e-3, 1e-300  # the first is of the cloud's width


def with_bending(drift: Drift, z: Floats, spread: Floats, moved: Transition, when: When) -> Floats:
    """Q + R W R^T with W_ij = tr(F_i'' P F_j'' P), at the middle of the interval, `when`.

    Half of it is the variance of the force's quadratic part; half comes from the skew which that
    part builds up. For diffusion from a sharp point this is exact to leading order,
    F''^2 D^2 t^4. It also takes weight from the rare steps on which the closure fails.
    """
    n, d, ends = len(z), drift.dim, (z, spread, moved.end, moved.spread)
    places, cloud, shifts = over_points(_midway, 0, ends, [(n + 1, n), (n, n), (n,)])
    slopes = np.stack([drift.field(place, cloud, when, False).jacobian for place in places])
    room = np.empty((d, n, n, WIDTH)), np.empty((d, d, WIDTH))
    given = cloud, shifts, slopes, moved.R, moved.Q
    return over_points(_bend, room, given, [moved.Q.shape[:2]])[0]


@bare_kernel
def _midway(_: int, ends: Any, out: Any) -> None:
    """The cloud in the middle, and its centre shifted along each component and then not at all."""
    (z, spread, end, end_spread), (places, cloud, shifts) = ends, out
    n, points = z.shape
    for i in range(n):
        for j in range(n):
            for k in range(points):
                cloud[i, j, k] = (spread[i, j, k] + end_spread[i, j, k]) / 2
        for k in range(points):
            shifts[i, k] = _SHIFT * np.sqrt(abs(cloud[i, i, k])) + _LEAST_SHIFT
        for j in range(n + 1):
            for k in range(points):
                places[j, i, k] = (z[i, k] + end[i, k]) / 2 + (i == j) * shifts[i, k]


@bare_kernel
def _bend(room: Any, given: Any, out: Any) -> None:
    (bent, W), (cloud, shifts, slopes, R, Q), here = room, given, pack(0)
    d, n, points = slopes.shape[1:]
    for start in range(0, points, WIDTH):
        k = pack_within(start, points)
        for m in range(n):  # bent[a] = P F_a''
            across = 1.0 / shifts[m, k]
            for a in range(d):
                for j in range(n):
                    hessian = (slopes[m, a, j, k] - slopes[n, a, j, k]) * across
                    for i in range(n):
                        so_far = bent[a, i, j, here] if m else filled(0.0)
                        bent[a, i, j, here] = so_far + cloud[i, m, k] * hessian
        for a in range(d):
            for b in range(a + 1):
                total = filled(0.0)
                for i in range(n):
                    for j in range(n):
                        total += bent[a, i, j, here] * bent[b, j, i, here]
                W[a, b, here] = W[b, a, here] = total
        for i in range(len(Q)):
            for j in range(i + 1):
                total = Q[i, j, k]
                for a in range(d):
                    for b in range(d):
                        total += R[i, a, k] * W[a, b, here] * R[j, b, k]
                out[0][i, j, k] = out[0][j, i, k] = total
