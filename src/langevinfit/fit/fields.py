"""What follows from the fitted functions by calculus: the potential, and other conventions."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from langevinfit import symmetric
from langevinfit.arrays import Floats
from langevinfit.errors import InputError
from langevinfit.fit.function import FittedFunction
from langevinfit.models.formula import Formula
from langevinfit.models.protocol import Sites

_PANELS, _NODES = 48, 4


def potential(
    force: FittedFunction, x: Any, reference: Any, inputs: Mapping[str, Any], data: Sites
) -> tuple[Floats, Floats]:
    """U with its standard error: the work against the force at rest, on a line from `reference`."""
    units, model, (weights, covariance) = force.units, force.standard, _gradient_part(force, data)
    rest = 0.0 if units.underdamped else None
    ends = force.sites(x, rest, inputs)
    start = units.origin if reference is None else reference
    start = force.sites(np.broadcast_to(start, np.shape(x)), rest, inputs).states
    way = (ends.states - start)[: units.dim] * (units.length * units.force)[:, None]

    nodes, masses = np.polynomial.legendre.leggauss(_NODES)
    parts = (np.arange(_PANELS)[:, None] + (nodes + 1) / 2).ravel() / _PANELS
    value, variance = np.zeros((2, ends.size))
    for block in ends.blocks(units.dim * len(weights)):
        slope = np.zeros(())
        for part, mass in zip(parts, np.tile(masses, _PANELS), strict=True):
            sites = Sites(start + part * (ends.states - start), ends.when).at(block)
            push = -mass / (2 * _PANELS) * way[:, block]
            value[block] += np.sum(push * model.values(weights, sites), axis=0)
            slope = slope + np.einsum("ak,apk->pk", push, model.sensitivity(weights, sites))
        variance[block] = np.sum(slope * (covariance @ slope), axis=0)
    shape = np.shape(x)[:-1] if units.dim > 1 else np.shape(x)
    return value.reshape(shape), np.sqrt(np.maximum(variance, 0.0)).reshape(shape)


def _gradient_part(force: FittedFunction, data: Sites) -> tuple[Floats, Floats]:
    """The weights and covariance of the terms that came from a potential, or else of all."""
    basis, units, model = force.family.free.basis, force.units, force.standard
    if basis is not None and any(kept := [term.gradient for term in basis.terms]):
        keep = np.linalg.solve(model.to_user, np.array(kept)[:, None] * model.to_user)
        keep = np.eye(len(kept)) if all(kept) else keep
        return keep @ force.weights, keep @ force.weight_covariance @ keep.T
    if not (isinstance(force.model, Formula) and force.model.form == "potential"):
        at_rest = data._replace(
            states=data.states * (np.arange(len(data.states)) < units.dim)[:, None]
        )
        slopes = model.at(force.weights, at_rest).jacobian[:, : units.dim]
        slopes = slopes * np.outer(units.force, 1 / units.length)[..., None]
        if np.abs(slopes - slopes.swapaxes(0, 1)).max() > 1e-6 * np.abs(slopes).max():
            raise InputError(
                "This force is not a gradient, so it has no potential. Fit potential('...'), or "
                "the gradient() of a scalar basis."
            )
    return force.weights, force.weight_covariance


def noise_drift(diffusion: FittedFunction, sites: Sites, convention: str) -> Floats:
    """What Ito's force has over this convention's, (points, d).

    That is div D for the isothermal force. For Stratonovich's it is (s . grad) s^T / 2, where s is
    the symmetric root of 2 D. With inertia, the derivatives are by the velocity.
    """
    units, local = diffusion.units, diffusion.standard.at(diffusion.weights, sites)
    slopes = symmetric.unpack(local.jacobian[:, -units.dim :] / units.state[-units.dim :, None])
    slopes = slopes.T * units.diffusion  # (points, by, d, d)
    if convention == "isothermal":
        return np.einsum("kjij->ki", slopes)
    values, axes = np.linalg.eigh(symmetric.unpack(local.value).T * units.diffusion)
    roots, axes = np.sqrt(2 * np.maximum(values, 1e-300))[:, None, None], axes[:, None]
    root_slopes = axes @ (axes.mT @ (2 * slopes) @ axes / (roots + roots.mT)) @ axes.mT
    return np.einsum("klj,klij->ki", ((axes * roots) @ axes.mT)[:, 0], root_slopes) / 2
