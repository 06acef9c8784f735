"""What follows from the fitted functions by calculus: the potential, and other conventions."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from langevinfit.data.points import Points
from langevinfit.errors import InputError
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import covariance_root
from langevinfit.results.function import FittedFunction

_BREAKS = (1e-4, 0.01, 0.5, 0.99, 0.9999)  # a narrow well lies at one end of a long way


def potential(force: FittedFunction, x: Any, reference: Any, inputs: Mapping[str, Any]) -> Floats:
    """U and its standard error, stacked: the work against the force on a line from `reference`."""
    from scipy.integrate import quad_vec

    units, function, (weights, covariance) = force.units, force.standard, _gradient_part(force)
    if force.model.geometry:
        raise InputError("Interacting particles have no potential of their own. See force.kernel.")
    rest = 0.0 if units.layout.inertia else None
    ends = force.points(x, rest, inputs)
    start = units.origin if reference is None else reference
    start = force.points(np.broadcast_to(start, np.shape(x)), rest, inputs).states
    way = (ends.states - start)[: units.dim] * (units.length * units.force)[:, None]
    if not np.isfinite(way).all():
        raise InputError("The positions and the reference must be finite. Take a distant point.")
    root, found = covariance_root(covariance), np.empty((2, ends.size))

    def work(part: float, block: slice) -> Floats:
        """The integrand of U, and of its change with each independent error of the parameters."""
        points = Points(start + part * (ends.states - start), ends.covariates).at(block)
        slopes = root.T @ function.sensitivity(weights, points)
        columns = np.concatenate([function.values(weights, points)[:, None], slopes], axis=1)
        return -np.einsum("ak,apk->pk", way[:, block], columns)

    for block in ends.blocks(100 * len(weights)):
        integrand = partial(work, block=block)
        total = quad_vec(integrand, 0, 1, epsrel=1e-6, limit=300, points=_BREAKS)[0]
        found[:, block] = total[0], np.linalg.norm(total[1:], axis=0)
    shape = np.shape(x)[:-1] if units.dim > 1 else np.shape(x)
    return found.reshape(2, *shape)


def _gradient_part(force: FittedFunction) -> tuple[Floats, Floats]:
    """The weights and their covariance; if the force curls, those of the terms from a potential."""
    basis, units, function = force.family.free.basis, force.units, force.standard
    states, covariates = force.sample
    at_rest = Points(states * (np.arange(len(states)) < units.dim)[:, None], covariates)
    slopes = function.at(force.weights, at_rest).jacobian[:, : units.dim]
    slopes = slopes * np.outer(units.force, 1 / units.length)[..., None]
    if np.abs(slopes - slopes.swapaxes(0, 1)).max() <= 1e-6 * np.abs(slopes).max():
        return force.weights, force.weight_covariance
    if basis is None or not any(kept := [bool(term.potential) for term in basis.terms]):
        raise InputError(
            "This force is not a gradient, so it has no potential. Fit potential('...'), or the "
            "gradient() of a scalar basis."
        )
    keep = function.from_user(np.array(kept)[:, None] * function.to_user)
    return keep @ force.weights, keep @ force.weight_covariance @ keep.T


def noise_drift(diffusion: FittedFunction, points: Points, convention: str) -> Floats:
    """The noise-induced drift: Ito's force less that of this convention, (points, d).

    That is div D for the isothermal force. For Stratonovich's it is (s . grad) s^T / 2, where s is
    the symmetric root of 2 D. With inertia, the derivatives are by the velocity.
    """
    units, local = diffusion.units, diffusion.standard.at(diffusion.weights, points)
    slopes = symmetric.unpack(local.jacobian[:, -units.dim :] / units.state[-units.dim :, None])
    slopes = slopes.T * units.diffusion  # (points, by, d, d)
    if convention == "isothermal":
        return np.einsum("kjij->ki", slopes)
    values, axes = np.linalg.eigh(symmetric.unpack(local.value).T * units.diffusion)
    roots, axes = np.sqrt(2 * np.maximum(values, 1e-300))[:, None, None], axes[:, None]
    root_slopes = axes @ (axes.mT @ (2 * slopes) @ axes / (roots + roots.mT)) @ axes.mT
    return np.einsum("klj,klij->ki", ((axes * roots) @ axes.mT)[:, 0], root_slopes) / 2
