"""The second-order term: the variance that a Gaussian closure misses where the force curves."""

from typing import Any

import numpy as np

from langevinfit.data.points import Covariates
from langevinfit.discretise.transition import Transition
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.compiling import bare_kernel
from langevinfit.numerics.simd import BATCH, batch, batch_within, run_vectorised, zeros
from langevinfit.terms.functions.function import Hessians


def with_second_order(
    hessians: Hessians, z: Floats, cov: Floats, moved: Transition, covariates: Covariates
) -> Floats:
    """Q + R W R^T with W_ij = tr(F_i'' P F_j'' P). The `covariates` are those of mid-interval.

    Half of it is the variance of the force's quadratic part; half comes from the skew which that
    part builds up. For diffusion from a sharp point this is exact to leading order,
    F''^2 D^2 t^4. It also takes weight from the rare steps on which the closure fails.
    """
    n, d = len(z), moved.R.shape[1]
    middle, P = z + moved.end[:n], cov + moved.cov[:n, :n]
    middle *= 0.5
    P *= 0.5
    given = P, hessians(middle, P, covariates), moved.R, moved.Q
    return run_vectorised(add_second_order, second_order_room(n, d), given, [moved.Q.shape[:2]])[0]


def second_order_room(n: int, d: int) -> tuple[Floats, Floats]:
    """The first argument of `add_second_order`."""
    return np.empty((d, n, n, BATCH)), np.empty((d, d, BATCH))


@bare_kernel
def add_second_order(room: Any, given: Any, out: Any) -> None:
    (PH, W), (cov, curvature, R, Q), here = room, given, batch(0)
    n, d, points = curvature.shape[1:]
    for start in range(0, points, BATCH):
        k = batch_within(start, points)
        for a in range(d):  # PH[a] = P F_a''
            for i in range(n):
                for j in range(n):
                    total = zeros(k)
                    for m in range(n):
                        total += cov[i, m, k] * curvature[m, j, a, k]
                    PH[a, i, j, here] = total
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
