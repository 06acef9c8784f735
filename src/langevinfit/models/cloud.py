"""Gaussian averages of any function, from its values at a few points of each cloud."""

from collections.abc import Callable, Sequence

import numpy as np

from langevinfit.algebra import cholesky
from langevinfit.arrays import Floats

_REACH = np.sqrt(3.0)  # the Gauss-Hermite rule of three points, exact to the fifth power


def averaged(
    function: Callable[[Floats], Floats], state: Floats, spread: Floats, curved: Sequence[int]
) -> Floats:
    """The mean of function(state) -> (..., points), which is linear in all but `curved` components.

    Central differences along the axes of the cloud give F + F'' : P / 2 + ... with no Hessian.
    Those along its negative part, if it has one, are subtracted.
    """
    centre, cloud = function(state), spread[list(curved)][:, list(curved)]
    if not cloud.any():
        return centre
    excess = np.zeros_like(centre)
    for sign, root in _roots(cloud):
        shift = np.zeros_like(state)
        for axis in range(len(curved)):
            shift[curved] = _REACH * root[:, axis]
            bend = function(state + shift) + function(state - shift) - 2 * centre
            # Part of a cloud may lie where the function is not defined, as log(x) below zero.
            excess += np.where(np.isfinite(bend), bend, 0.0) * (sign / 6)
    return centre + excess


def _roots(cloud: Floats) -> list[tuple[int, Floats]]:
    """Signs and matrices R such that the cloud is the sum of sign * R R^T."""
    positive, fits = cholesky(cloud)
    rest = np.flatnonzero(~fits & np.isfinite(cloud).all(axis=(0, 1)))
    if not rest.size:
        return [(1, positive)]
    values, vectors = np.linalg.eigh(cloud[..., rest].T)
    negative = np.zeros_like(positive)
    for root, part in ((positive, values), (negative, -values)):
        root[..., rest] = ((vectors * np.sqrt(np.maximum(part, 0))[:, None]) @ vectors.mT).T
    return [(sign, root) for sign, root in ((1, positive), (-1, negative)) if root.any()]
