"""The second-order term: the variance that a Gaussian closure misses where the force curves."""

from typing import Any

import numpy as np

from langevinfit.data.points import Covariates
from langevinfit.discretise.transition import Transition
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.compiling import bare_kernel
from langevinfit.numerics.simd import BATCH, batch, batch_within, run_vectorised, zeros
from langevinfit.terms.functions.function import Field

_SHIFT, _LEAST_SHIFT = 1e-3, 1e-300  # the first is in standard deviations


def with_second_order(
    force: Field, z: Floats, cov: Floats, moved: Transition, covariates: Covariates
) -> Floats:
    """Q + R W R^T with W_ij = tr(F_i'' P F_j'' P). The `covariates` are those of mid-interval.

    Half of it is the variance of the force's quadratic part; half comes from the skew which that
    part builds up. For diffusion from a sharp point this is exact to leading order,
    F''^2 D^2 t^4. It also takes weight from the rare steps on which the closure fails.
    """
    n, d, ends = len(z), moved.R.shape[1], (z, cov, moved.end, moved.cov)
    places, P, shifts = run_vectorised(_midway, 0, ends, [(n + 1, n), (n, n), (n,)])
    slopes = np.stack([force(place, P, covariates, False).jacobian for place in places])
    room = np.empty((d, n, n, BATCH)), np.empty((d, d, BATCH))
    given = P, shifts, slopes, moved.R, moved.Q
    return run_vectorised(_add_second_order, room, given, [moved.Q.shape[:2]])[0]


@bare_kernel
def _midway(_: int, ends: Any, out: Any) -> None:
    """The covariance midway, and the mean there: shifted along each component, then as it is."""
    (z, cov, end, end_cov), (places, P, shifts) = ends, out
    n, points = z.shape
    for i in range(n):
        for j in range(n):
            for k in range(points):
                P[i, j, k] = (cov[i, j, k] + end_cov[i, j, k]) / 2
        for k in range(points):
            shifts[i, k] = _SHIFT * np.sqrt(abs(P[i, i, k])) + _LEAST_SHIFT
        for j in range(n + 1):
            for k in range(points):
                places[j, i, k] = (z[i, k] + end[i, k]) / 2 + (i == j) * shifts[i, k]


@bare_kernel
def _add_second_order(room: Any, given: Any, out: Any) -> None:
    (PH, W), (cov, shifts, slopes, R, Q), here = room, given, batch(0)
    d, n, points = slopes.shape[1:]
    for start in range(0, points, BATCH):
        k = batch_within(start, points)
        for m in range(n):  # PH[a] = P F_a''
            across = 1.0 / shifts[m, k]
            for a in range(d):
                for j in range(n):
                    hessian = (slopes[m, a, j, k] - slopes[n, a, j, k]) * across
                    for i in range(n):
                        so_far = PH[a, i, j, here] if m else zeros(k)
                        PH[a, i, j, here] = so_far + cov[i, m, k] * hessian
        for a in range(d):
            for b in range(a + 1):
                total = zeros(k)
                for i in range(n):
                    for j in range(n):
                        total += PH[a, i, j, here] * PH[b, j, i, here]
                W[a, b, here] = W[b, a, here] = total
        for i in range(len(Q)):
            for j in range(i + 1):
                total = Q[i, j, k]
                for a in range(d):
                    for b in range(d):
                        total += R[i, a, k] * W[a, b, here] * R[j, b, k]
                out[0][i, j, k] = out[0][j, i, k] = total
