"""The steps of linear models, dz = (A z + b) dt + noise. They are exact at any length.

Each distinct step h takes one matrix exponential G = exp(A h), where A is augmented with the
averages over the exposure and with a constant 1. G and the process covariance Q are Taylor series
in h, whose coefficients serve every step. A long step is halved, and then doubled again by

    G(2 h) = G G        Q(2 h) = G Q G^T + Q

which keeps Q positive. The last axis of each array holds a value and then its derivatives, which
follow all this by the product rule.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from langevinfit.data.layout import Layout
from langevinfit.data.points import Covariates, Points
from langevinfit.discretise.paths import carry_map, carry_noise, dual_product
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.compiling import bare_kernel
from langevinfit.numerics.simd import WIDTH, aligned, vector

if TYPE_CHECKING:  # so that editing the model recompiles no kernel
    from langevinfit.model.parameters import Values
    from langevinfit.model.statespace import StateSpaceModel

_REACH, _TERMS = 0.5, 19  # with |A| h below the first, the term after these is below rounding
_MOST_HALVINGS = 64
_FACTORIALS = np.cumprod([1.0, *range(1, _TERMS)])


class Affine(NamedTuple):
    """A linear model at given values, with derivatives by its theta."""

    layout: Layout
    force: Floats  # (forced, n + 1), which takes (z, 1) to the force
    D: Floats  # (forced, forced)
    force_by_theta: Floats  # (forced, n + 1, theta)
    D_by_theta: Floats  # (coordinates, theta), packed
    D_by_own: Floats  # (coordinates, the diffusion's parameters)

    @classmethod
    def of(cls, model: StateSpaceModel, values: Values) -> Affine:
        layout, drift, n = model.layout, model.drift, model.layout.size
        corners = Points(np.eye(n, n + 1), Covariates.given({}, n + 1))  # they tell all
        value, jacobian, terms = drift.at(values["theta"], corners, terms=True)
        (parameter, output, row), q = drift.entries.T, symmetric.count(layout.n_forced)
        by_theta = np.zeros((layout.n_forced, n + 1, drift.n_params))
        by_theta[output, :, parameter] = terms[row]
        by_theta[:, :n] -= by_theta[:, n:]
        of_D = np.zeros((q, drift.n_params)), np.eye(q)
        if model.directions:
            own, further, mix = model.directions
            by_theta[:, :n] = (further[q:] @ mix).reshape(by_theta[:, :n].shape)
            of_D = further[:q] @ mix, own
        force = np.concatenate([jacobian[..., n], value[:, n:]], axis=1)
        return cls(layout, force, model.diffusion.typical(values), by_theta, *of_D)

    def along(self, of_theta: Floats, of_D: Floats) -> tuple[Floats, Floats]:
        """The force and D with tangents, which move theta and the diffusion's parameters so far."""
        force = self.force_by_theta @ of_theta
        D = symmetric.unpack(self.D_by_theta @ of_theta + self.D_by_own @ of_D)
        force[..., 0], D[..., 0] = self.force, self.D
        return force, D

    def held(self, tangents: int = WIDTH) -> tuple[Floats, Floats]:
        """The same, with tangents that move nothing."""
        counts = self.D_by_theta.shape[1], self.D_by_own.shape[1]
        return self.along(*(np.zeros((count, tangents)) for count in counts))


class MatrixExponential:
    """For a state that has N components with its averages; `force` and `D` are as from `along`."""

    @np.errstate(all="ignore")
    def __init__(self, layout: Layout, N: int, force: Floats, D: Floats) -> None:
        n, forced, T = layout.size, layout.forced, D.shape[-1]
        self._G, self._Q = aligned((_TERMS, N, N + 1, T)), aligned((_TERMS, N, N, T))
        A, self._n = self._G[1], n
        self._G[0, ..., 0], A[n:, :n, 0] = np.eye(N, N + 1), np.eye(N - n, n)
        A[:n, :n, 0] = layout.jacobian(force[:, :n, 0])
        A[forced, :n], A[forced, N], self._Q[1, forced, forced] = force[:, :n], force[:, n], 2 * D
        self._rate = np.abs(A[:n, :n, 0]).sum(axis=0).max()
        self._unit = max(self._rate, 1.0)  # of rate, in which no power overflows
        A /= self._unit
        self._Q[1] /= self._unit
        _series(self._G, self._Q, aligned((N, N, T)))

    @np.errstate(all="ignore")
    def __call__(self, spans: Floats, gate: Floats) -> tuple[Floats, Floats]:
        """z -> G (z, 1) + noise of covariance Q: (spans, N, N + 1, T) and (spans, N, N, T).

        `gate` is 1 / exposure while the shutter is open, and else 0. Only the lower triangle of Q
        holds.
        """
        halvings = np.ceil(np.log2(np.fmax(self._rate * spans / _REACH, 1.0)))
        halvings = np.minimum(halvings, _MOST_HALVINGS)
        powers = np.vander(self._unit * spans / 2**halvings, _TERMS, increasing=True) / _FACTORIALS
        G, Q = (aligned((len(spans), *own.shape[1:]), np.empty) for own in (self._G, self._Q))
        for series, total in (self._G, G), (self._Q, Q):
            np.matmul(powers, series.reshape(_TERMS, -1), out=total.reshape(len(spans), -1))
        room = aligned(G.shape[1:]), aligned(Q.shape[1:]), aligned(Q.shape[1:])
        _double(G, Q, halvings.astype(np.int64), *room)
        if averages := range(self._n, G.shape[1]):  # so far they are integrals
            for part in G[:, self._n :], Q[:, self._n :], Q[:, :, self._n :]:
                part *= gate[:, None, None, None]
            G[:, averages, averages, 0] = 1.0  # what they hold already is not scaled again
        return G, Q


@bare_kernel
def _series(G: Floats, Q: Floats, half: Floats) -> None:
    """The higher derivatives by time from the first, A and 2 D: G' = A G, and Q' = A Q + Q A^T."""
    for power in range(2, len(G)):
        dual_product(G[1], G[power - 1], G[power])
        dual_product(G[1], Q[power - 1], half)
        for i in range(len(half)):
            for j in range(len(half)):
                for tangent in range(0, half.shape[2], WIDTH):
                    k = vector(tangent)
                    Q[power, i, j, k] = half[i, j, k] + half[j, i, k]


@bare_kernel
def _double(G: Floats, Q: Floats, times: Ints, moved: Floats, noise: Floats, half: Floats) -> None:
    for step in range(len(G)):
        for _ in range(times[step]):
            carry_map(G[step], G[step], moved)
            carry_noise(G[step], Q[step], Q[step], half, noise)
            for i in range(len(moved)):
                for tangent in range(0, half.shape[2], WIDTH):
                    k = vector(tangent)
                    for j in range(len(moved) + 1):
                        G[step, i, j, k] = moved[i, j, k]
                    for j in range(i + 1):
                        Q[step, i, j, k] = noise[i, j, k]
