"""The variance that a Gaussian closure misses where the force bends across the cloud."""

import numpy as np

from langevinfit.arrays import Floats
from langevinfit.flow.algebra import contiguous, product, sandwich
from langevinfit.flow.step import Drift, Transition

_SHIFT = 1e-4  # in standard units


def bending_noise(drift: Drift, z: Floats, spread: Floats, moved: Transition) -> Floats:
    """R W R^T with W_ij = tr(F_i'' P F_j'' P), at the middle of the interval.

    Half of it is the variance of the force's quadratic part; half comes from the skew which that
    part builds up. For diffusion from a sharp point this is exact to leading order,
    F''^2 D^2 t^4. It also takes weight from the rare steps on which the closure fails.
    """
    n = len(z)
    middle, cloud = (z + moved.end[:n]) / 2, contiguous((spread + moved.spread[:n, :n]) / 2)
    slope = drift.field(middle, cloud).jacobian
    shifted = [
        drift.field(middle + shift, cloud).jacobian for shift in _SHIFT * np.eye(n)[..., None]
    ]
    hessian = (np.stack(shifted) - slope) / _SHIFT  # (n, d, n, points)
    bent = product(cloud, hessian)
    return sandwich(moved.R, np.einsum("aibk,bjak->ijk", bent, bent))
