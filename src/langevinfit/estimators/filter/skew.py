"""What a Gaussian filter misses when D depends on the state, to first order in its slope.

The state and the measurement then have a third cumulant k. With u = S^-1 e, and r the error that
the Kalman update leaves, Edgeworth's expansion gives

    E[r | e] = k(r, e, e) : (u u^T - S^-1) / 2        Cov(r | e) = P + k(r, r, e) . u

and k(r, r, r) goes on to the next frame. Without these, noise would blur the shape of D.
"""

import numpy as np

from langevinfit.algebra import contiguous, cubed, identity, inverse, product, sandwich
from langevinfit.arrays import Floats
from langevinfit.compiling import kernel
from langevinfit.estimators.filter.beliefs import Correction
from langevinfit.estimators.filter.linearised import Prediction

_WIDEST = 6.0  # standard deviations, past which an innovation is not taken at its word
_MOST = 0.8  # the largest correction, relative to the filtered covariance


class Skew:
    """Carries the third cumulant from block to block."""

    def __init__(self, n: int) -> None:
        self._carry = np.zeros((n, n, n))

    def __call__(
        self, prediction: Prediction, source: Floats, missed: tuple[Floats, Floats], P: Floats
    ) -> Correction:
        """The corrections to the filtered states, whose covariance is P.

        `source` is the cumulant that each step adds, and `prediction.J` is zero at each start.
        """
        (n, _, points), (miss, precision) = P.shape, missed
        u = product(precision, miss)
        u /= (1 + (np.sum(u * miss, axis=0) / _WIDEST**2) ** 2) ** 0.25
        left = np.hstack([identity(n, points), -product(prediction.cov[:n, n:], precision)])
        before = np.empty((n, n, n, points))
        _carry_on(product(left, prediction.J), contiguous(cubed(left, source)), self._carry, before)

        joint = (cubed(prediction.J, before) + source)[:, :, n:]
        square = u * u[:, None] - precision
        mean = product(left, np.einsum("iabk,abk->ik", joint[:, n:], square)) / 2
        cov = sandwich(left, np.einsum("ijak,ak->ijk", joint, u))
        # The expansion holds while the correction is small, and must never outgrow P.
        precision = inverse(P + 1e-9 * identity(n, points) * prediction.cov[:n, :n])
        relative = product(cov, precision)
        size = np.einsum("ijk,jik->k", relative, relative)
        size += np.sum(mean * product(precision, mean), axis=0)
        trust = np.nan_to_num((1 + (size / _MOST**2) ** 2) ** -0.25)
        relative = np.nan_to_num(trust * relative)
        stretch = identity(n, points) + relative / 2 - product(relative, relative) / 8
        return Correction(np.nan_to_num(trust * mean), stretch)


@kernel
def _carry_on(T: Floats, added: Floats, k: Floats, before: Floats) -> None:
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
