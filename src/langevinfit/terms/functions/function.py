"""What a force or a diffusion owes the estimators: F, dF/dstate and dF/dtheta on a block of points.

Arrays have the point index last. The state is x, or x then v: n components for d axes. A
diffusion is the same, with the packed coordinates of D in place of the axes of F.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from langevinfit.data.points import Covariates, Points
from langevinfit.numerics.arrays import Floats, Ints

FLEXIBLE = 60  # with more parameters, a function of the user's own is treated as a neural network
_NUDGE, _LEAST_NUDGE = 1e-3, 1e-300  # the first is in standard deviations


class Local(NamedTuple):
    """The force and its derivatives, averaged over a Gaussian about each point."""

    value: Floats  # (outputs, points)
    jacobian: Floats  # (outputs, n, points)
    terms: Floats  # (rows, points): the non-zero entries of dF/dtheta, see `Function.entries`


# field(mean (n, points), cov (n, n, points), covariates, terms) averages over N(mean, cov), so the
# force is F + F'' : cov / 2 + ... The covariance may be indefinite: a negative part takes noise
# back out. Unless `terms` is true, they may be left empty.
Field = Callable[[Floats, Floats, Covariates, bool], Local]
# Likewise without `terms`: the second derivatives by the state, (n, n, outputs, points).
Hessians = Callable[[Floats, Floats, Covariates], Floats]


class Function(ABC):
    """A family of functions in standard `Units`, with well-conditioned parameters of its own."""

    outputs: int
    # Rows (j, output, row): dF[output] / dtheta[j] = terms[row]. Other derivatives are zero.
    entries: Ints
    # The user's parameters are `to_user @ theta`.
    to_user: Floats
    linear: bool = True  # in theta
    curved: bool = True  # False if it is known to be linear in the state
    covariates: frozenset[str] = frozenset()  # those of t, dataset and the inputs that it uses

    @property
    def n_params(self) -> int:
        return len(self.to_user)

    @abstractmethod
    def field(self, theta: Floats) -> Field: ...

    def hessians(self, theta: Floats) -> Hessians:
        """By differences of the Jacobian, unless the function knows better."""
        field = self.field(theta)

        def evaluate(z: Floats, cov: Floats, covariates: Covariates) -> Floats:
            cov = np.ascontiguousarray(cov)
            nudges = _NUDGE * np.sqrt(np.abs(np.diagonal(cov).T)) + _LEAST_NUDGE
            places = np.ascontiguousarray(z + nudges * np.eye(len(z) + 1, len(z))[..., None])
            *moved, here = (field(place, cov, covariates, False).jacobian for place in places)
            slopes = np.stack([own.swapaxes(0, 1) for own in moved]) - here.swapaxes(0, 1)
            return slopes / nudges[:, None, None]

        return evaluate

    def mean_slopes(self, theta: Floats, points: Points) -> Floats:
        """How each of theta moves the mean Jacobian over these points, (outputs, n, theta)."""
        parameter, output, row = self.entries.T
        slopes = np.zeros((self.outputs, len(points.states), len(theta)))
        for i, h in enumerate(_NUDGE * np.clip(points.states.std(axis=1), 1e-9, 1.0)):
            ahead, behind = (self.at(theta, points.shifted(i, s), True) for s in (h, -h))
            slopes[output, i, parameter] = (ahead.terms - behind.terms).mean(axis=1)[row] / (2 * h)
        return slopes

    def from_user(self, values: Floats) -> Floats:
        return np.asarray(np.linalg.solve(self.to_user, values), np.float64)

    def at(self, theta: Floats, points: Points, terms: bool = False) -> Local:
        (states, covariates), n = points, len(points.states)
        return self.field(theta)(states, np.zeros((n, n, points.size)), covariates, terms)

    def values(self, theta: Floats, points: Points) -> Floats:
        """Evaluate the function at exact points in bounded memory: (outputs, points)."""
        out = np.empty((self.outputs, points.size))
        for block in points.blocks(self.n_params):
            out[:, block] = self.at(theta, points.at(block)).value
        return out

    def sensitivity(self, theta: Floats, points: Points) -> Floats:
        """dF/dtheta in full, (outputs, parameters, points)."""
        dense = np.zeros((self.outputs, self.n_params, points.size))
        parameter, output, row = self.entries.T
        dense[output, parameter] = self.at(theta, points, terms=True).terms[row]
        return dense

    def pullback(self, theta: Floats, points: Points, weights: Floats) -> Floats:
        """The gradient by theta of sum(weights * F), in bounded memory."""
        gradient, (parameter, output, row) = np.zeros(self.n_params), self.entries.T
        for block in points.blocks(len(row)):
            sums = weights[:, block] @ self.at(theta, points.at(block), terms=True).terms.T
            np.add.at(gradient, parameter, sums[output, row])
        return gradient


class Zero(Function):
    """The function that is zero everywhere, as the force of free diffusion is."""

    curved = False

    def __init__(self, outputs: int) -> None:
        self.outputs, self.to_user = outputs, np.zeros((0, 0))
        self.entries = np.zeros((0, 3), np.int64)

    def field(self, theta: Floats) -> Field:
        m = self.outputs
        return lambda z, cov, *_: Local(np.zeros_like(z[:m]), np.zeros_like(cov[:m]), z[:0])
