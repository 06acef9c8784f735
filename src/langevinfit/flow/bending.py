"""The variance that a Gaussian closure misses where the force bends across the cloud."""

import numpy as np

from langevinfit.arrays import Floats
from langevinfit.flow.algebra import contiguous, product, sandwich
from langevinfit.flow.step import Drift, Transition

_SHIFT = 1e-3  # of the cloud's width


def bending_noise(drift: Drift, z: Floats, spread: Floats, moved: Transition) -> Floats:
    """R W R^T with W_ij = tr(F_i'' P F_j'' P), at the middle of the interval.

    Half of it is the variance of the force's quadratic part; half comes from the skew which that
    part builds up. For diffusion from a sharp point this is exact to leading order,
    F''^2 D^2 t^4. It also takes weight from the rare steps on which the closure fails.
    """
    n = len(z)
    middle, cloud = (z + moved.end[:n]) / 2, contiguous((spread + moved.spread[:n, :n]) / 2)
    slope = drift.field(middle, cloud).jacobian
    shifts = _SHIFT * np.sqrt(np.abs(np.diagonal(cloud).T)) + np.finfo(float).tiny
    hessian = np.stack(  # (n, d, n, points)
        [
            (drift.field(middle + axis[:, None] * shift, cloud).jacobian - slope) / shift
            for axis, shift in zip(np.eye(n), shifts, strict=True)
        ]
    )
    bent = product(cloud, hessian)
    return sandwich(moved.R, np.einsum("aibk,bjak->ijk", bent, bent))
