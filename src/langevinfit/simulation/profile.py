"""The filter's profile of D as formulas, so that a simulation can follow it in compiled code."""

from functools import reduce
from math import factorial
from operator import mul
from typing import Any

import numpy as np

from langevinfit.data.units import Units
from langevinfit.expressions.tree import ONE, ZERO, Expr, name, number, total
from langevinfit.inference.linearised import Linearised
from langevinfit.model.hermite import Hermite
from langevinfit.model.profile import SQUARINGS, Profile
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.terms.basis import Basis, Term
from langevinfit.terms.psf import PSF

_numbers = np.vectorize(number, otypes=[object])


def as_model(profile: Profile, filtered: Linearised) -> PSF:
    """A model of the diffusion in the user's units, with no parameters."""
    values, units = filtered.values, filtered.chunk.units
    d, features = profile.dim, _features(profile.features, _narrowing(filtered), units)
    weights = symmetric.unpack(values["profile"].reshape(len(features), -1).T)
    X, identity = _numbers(weights / 2 ** (SQUARINGS + 1)) @ features, _numbers(np.eye(d))
    T = identity + X + X @ X / 2
    for _ in range(SQUARINGS):
        T = T @ T
    T = _numbers(profile.root) @ T @ _numbers(np.linalg.inv(profile.root))
    D = T @ _numbers(profile.typical(values)) @ T.T * _numbers(units.diffusion)
    return Basis(d, 2, (), known=(Term(tuple(D[np.triu_indices(d)]), "profile"),)).to_psf()


def _narrowing(filtered: Linearised) -> Floats:
    """The profile is a function of filtered means, which spread less than the true states do.

    This is the linear map that takes the covariance of the true states to theirs.
    """
    mean, cov = filtered.about.state.at(np.flatnonzero(filtered.chunk.counted_rows))
    seen = slice(filtered.chunk.units.layout.size)  # without the modes of any memory
    narrow = np.atleast_2d(np.cov(mean[seen]))
    root = np.linalg.cholesky(narrow + cov[seen, seen].mean(axis=-1))
    whiten = np.linalg.inv(root)
    shares, axes = np.linalg.eigh(whiten @ narrow @ whiten.T)
    return root @ (axes * np.sqrt(shares)) @ axes.T @ whiten


def _features(hermite: Hermite, narrowing: Floats, units: Units) -> Any:
    """An array of expressions."""
    state = np.array([name(word) for word in units.layout.names])
    centred = state - _numbers(units.state_origin + units.state * hermite.mean)
    u = _numbers(hermite.whiten @ narrowing / units.state) @ centred
    u = u / (ONE + (total(u * u) / hermite.reach**2) ** 2) ** 0.25

    def polynomials(x: Expr) -> list[Expr]:
        """He[k + 1] = x He[k] - k He[k - 1], each over its norm."""
        He = [ZERO, ONE]
        for k in range(hermite.degree):
            He.append(x * He[-1] - He[-2] * k)
        return [own * factorial(k) ** -0.5 for k, own in enumerate(He[1:])]

    each = [polynomials(x) for x in u]
    products = (map(list.__getitem__, each, powers) for powers in hermite.powers)
    return np.array([reduce(mul, factors) for factors in products])
