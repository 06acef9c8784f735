"""What a Gaussian filter misses where D varies or the force curves, to first order in either.

The state and the measurement then have a third cumulant k. With u = S^-1 e, and r the error that
the Kalman update leaves, Edgeworth's expansion gives

    E[r | e] = k(r, e, e) : (u u^T - S^-1) / 2        Cov(r | e) = P + k(r, r, e) . u

and k(r, r, r) goes on to the next frame. Without these, noise would blur the shape of D,
and make a curved force too strong.
"""

import numpy as np

from langevinfit.inference.linearised import Prediction
from langevinfit.inference.recursions import carry_cumulant
from langevinfit.numerics.algebra import contiguous, cubed, inverse, product, sandwich
from langevinfit.numerics.arrays import Floats

_WIDEST = 6.0  # standard deviations, past which an innovation is not taken at its word
_MOST = 0.8  # the largest correction, relative to the filtered covariance


class Skew:
    """Carries the third cumulant from block to block."""

    def __init__(self, n: int) -> None:
        self._carry = np.zeros((n, n, n))

    def __call__(
        self, prediction: Prediction, source: Floats, seen: tuple[Floats, Floats], P: Floats
    ) -> tuple[Floats, Floats]:
        """The `shift` and `T` of the filtered states, whose covariance is P.

        `source` is the cumulant that each step adds to its N components, as in `Steps`.
        `seen` holds the innovations and precisions.
        """
        n, (innovation, precision) = len(P), seen
        u = product(precision, innovation)
        u /= (1 + (np.sum(u * innovation, axis=0) / _WIDEST**2) ** 2) ** 0.25
        unit = np.broadcast_to(np.eye(n)[..., None], P.shape)
        left = np.hstack([unit, -product(prediction.cov[:n, n:], precision)])
        y = slice(n, None)
        if len(source) == n:  # the positions themselves are measured
            y = slice(len(u))
            left[:, y] += left[:, n:]
            left = contiguous(left[:, :n])
        J = prediction.J[: len(source)]
        before = carry_cumulant(product(left, J), cubed(left, source), self._carry)

        joint = cubed(J, before, source)[:, :, y]
        square = u * u[:, None] - precision
        mean = product(left, np.einsum("iabk,abk->ik", joint[:, y], square)) / 2
        cov = sandwich(left, np.einsum("ijak,ak->ijk", joint, u))
        # The expansion holds while the correction is small, and must never outgrow P.
        precision = inverse(P + 1e-9 * np.eye(n)[..., None] * prediction.cov[:n, :n])
        relative = product(cov, precision)
        size = np.einsum("ijk,jik->k", relative, relative)
        size += np.sum(mean * product(precision, mean), axis=0)
        trust = (1 + (size / _MOST**2) ** 2) ** -0.25
        relative, mean = trust * relative, trust * mean
        if (wild := np.flatnonzero(~np.isfinite(size))).size:
            relative[..., wild], mean[:, wild] = 0.0, 0.0
        return mean, unit + relative / 2 - product(relative, relative) / 8
