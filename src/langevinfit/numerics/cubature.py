"""Gaussian averages of any function, from its values at a few points of each cloud."""

from collections.abc import Callable, Sequence

import numpy as np

from langevinfit.numerics.algebra import cholesky, identity, inverse, product, transpose
from langevinfit.numerics.arrays import Floats

REACH = np.sqrt(3.0)  # the Gauss-Hermite rule of three points, exact to the fifth power
_NARROWEST = 1e-6  # across less, a secant is mostly rounding


def averaged(
    function: Callable[[Floats], Floats],
    state: Floats,
    cov: Floats,
    curved: Sequence[int],
    outputs: int = 0,
) -> Floats:
    """The mean of function(state) -> (..., points), which is linear in all but `curved` components.

    Central differences along the axes of the cloud give F + F'' : P / 2 + ... with no Hessian.
    Those along its negative part, if it has one, are subtracted.

    If the rows start with this many `outputs` and then their Jacobian, that is made to agree with
    the secants across the cloud. A feature narrower than the cloud would slip between its points.
    """
    centre, own = function(state), cov[list(curved)][:, list(curved)]
    if not own.any():
        return centre
    excess, slopes = np.zeros_like(centre), slice(outputs, outputs * (1 + len(state)))
    for sign, root in _roots(own):
        shifts = np.zeros((len(state), *root.shape[1:]))
        shifts[curved] = REACH * root
        missed = np.empty((outputs, *root.shape[1:]))
        for axis, shift in enumerate(transpose(shifts)):
            ahead, behind = function(state + shift), function(state - shift)
            bend = (ahead + behind - 2 * centre) / 6
            # Part of a cloud may lie where the function is not defined, as log(x) below zero.
            excess += np.where(np.isfinite(bend), sign * bend, 0.0)
            if outputs:
                mean = (centre[slopes] + bend[slopes]).reshape(outputs, *state.shape)
                missed[:, axis] = (ahead[:outputs] - behind[:outputs]) / 2 - np.sum(mean * shift, 1)
        if outputs and sign > 0:
            gram = product(transpose(shifts), shifts) + _NARROWEST**2 * identity(*root.shape[1:])
            more = product(product(missed, inverse(gram)), transpose(shifts))
            excess[slopes] += np.where(np.isfinite(more), more, 0.0).reshape(-1, state.shape[1])
    return centre + excess


def _roots(cov: Floats) -> list[tuple[int, Floats]]:
    """Signs and matrices R such that the cloud is the sum of sign * R R^T."""
    positive, fits = cholesky(cov)
    rest = np.flatnonzero(~fits & np.isfinite(cov).all(axis=(0, 1)))
    if not rest.size:
        return [(1, positive)]
    values, vectors = np.linalg.eigh(cov[..., rest].T)
    negative = np.zeros_like(positive)
    for root, part in ((positive, values), (negative, -values)):
        root[..., rest] = ((vectors * np.sqrt(np.maximum(part, 0))[:, None]) @ vectors.mT).T
    return [(sign, root) for sign, root in ((1, positive), (-1, negative)) if root.any()]
