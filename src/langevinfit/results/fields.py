"""What follows from the fitted functions by calculus: the work, and other conventions."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from langevinfit.data.points import Points
from langevinfit.data.units import Units
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import covariance_root
from langevinfit.results.function import FittedFunction

_BREAKS = (1e-4, 0.01, 0.5, 0.99, 0.9999)  # a narrow well lies at one end of a long way


def work(force: FittedFunction, x: Any, reference: Any, inputs: Mapping[str, Any]) -> Floats:
    """The work against the force at rest on a line from `reference`, and its error, stacked."""
    units, function, (weights, covariance) = force.units, force.standard, _gradient_part(force)
    rest = 0.0 if units.layout.inertia else None
    ends = force.points(x, rest, inputs)
    start = units.origin if reference is None else reference
    start = force.points(np.broadcast_to(start, np.shape(x)), rest, inputs).states
    way = (ends.states - start)[: units.dim] * (units.length * units.force)[:, None]
    if not np.isfinite(way).all():
        raise InputError("The positions and the reference must be finite. Take a distant point.")
    root, curls = covariance_root(covariance), weights is not force.weights
    rivals = force.rivals and (force.rivals.gradient_part() if curls else force.rivals)

    def integrand(points: Points, block: slice) -> Floats:
        """That of the work, and of its change with each independent error of the parameters."""
        slopes = root.T @ function.sensitivity(weights, points)
        columns = np.concatenate([function.values(weights, points)[:, None], slopes], axis=1)
        if rivals:
            columns = np.concatenate([columns, rivals.at(points)], axis=1)
        return -np.einsum("ak,apk->pk", way[:, block], columns)

    rows = 1 + len(root.T) + (len(rivals.root.T) if rivals else 0)
    total = on_lines(integrand, ends._replace(states=start), ends.states - start, rows)
    shape = np.shape(x)[:-1] if units.dim > 1 else np.shape(x)
    return np.reshape([total[0], np.linalg.norm(total[1:], axis=0)], (2, *shape))


def on_lines(
    integrand: Callable[[Points, slice], Floats],
    start: Points,
    way: Floats,
    rows: int,
    tolerance: float = 1e-6,
) -> Floats:
    """Integrate along start + s way, for s from 0 to 1: (rows, points).

    The integrand is given a block of the points, and the place of that block among them.
    """
    from scipy.integrate import quad_vec

    def at(part: float, block: slice) -> Floats:
        points = start.at(block)
        return integrand(points._replace(states=points.states + part * way[:, block]), block)

    out = np.empty((rows, start.size))
    for block in start.blocks(100 * rows):
        own = partial(at, block=block)
        out[:, block] = quad_vec(own, 0, 1, epsrel=tolerance, limit=300, points=_BREAKS)[0]
    return out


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


def noise_drift(D: Floats, slopes: Floats, units: Units, convention: str) -> Floats:
    """The noise-induced drift: Ito's force less that of this convention, (points, d).

    That is div D for the isothermal force. For Stratonovich's it is (s . grad) s^T / 2, where s is
    the symmetric root of 2 D. Given are D, (points, d, d), and its `slopes` by the position, or
    with inertia by the velocity, (points, d, d, by). Both are in standard units.
    """
    slopes = np.moveaxis(slopes / units.state[-units.dim :], -1, 1) * units.diffusion
    if convention == "isothermal":
        return np.einsum("kjij->ki", slopes)
    values, axes = np.linalg.eigh(D * units.diffusion)
    roots, axes = np.sqrt(2 * np.maximum(values, 1e-300))[:, None, None], axes[:, None]
    root_slopes = axes @ (axes.mT @ (2 * slopes) @ axes / (roots + roots.mT)) @ axes.mT
    return np.einsum("klj,klij->ki", ((axes * roots) @ axes.mT)[:, 0], root_slopes) / 2
