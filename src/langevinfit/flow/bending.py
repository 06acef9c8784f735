"""The variance that a Gaussian closure misses where the force bends across the cloud."""

import numpy as np

from langevinfit.algebra import contiguous, product, sandwich
from langevinfit.arrays import Floats
from langevinfit.flow.drift import Drift
from langevinfit.flow.step import Transition
from langevinfit.models.protocol import When

_SHIFT = 1e-3  # of the cloud's width


def bending_noise(drift: Drift, z: Floats, spread: Floats, moved: Transition, when: When) -> Floats:
    """R W R^T with W_ij = tr(F_i'' P F_j'' P), at the middle of the interval, `when`.

    Half of it is the variance of the force's quadratic part; half comes from the skew which that
    part builds up. For diffusion from a sharp point this is exact to leading order,
    F''^2 D^2 t^4. It also takes weight from the rare steps on which the closure fails.
    """
    n = len(z)
    middle, cloud = (z + moved.end[:n]) / 2, contiguous((spread + moved.spread[:n, :n]) / 2)
    slope = drift.field(middle, cloud, when, False).jacobian
    shifts = _SHIFT * np.sqrt(np.abs(np.diagonal(cloud).T)) + np.finfo(float).tiny
    beside = [
        drift.field(middle + axis[:, None] * shifts, cloud, when, False) for axis in np.eye(n)
    ]
    hessian = (np.stack([local.jacobian for local in beside]) - slope) / shifts[:, None, None]
    bent = product(cloud, hessian)
    return sandwich(moved.R, np.einsum("aibk,bjak->ijk", bent, bent))
