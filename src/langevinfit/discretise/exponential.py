"""The discretiser for linear models, dz = (A z + b) dt + noise. It is exact at any step.

Each distinct step h takes one matrix exponential G = exp(A h), where A is augmented with the
averages over the exposure and with a constant 1. G and the process covariance Q are Taylor series
in h, whose coefficients serve every step. A long step is halved, and then doubled again by

    G(2 h) = G G        Q(2 h) = G Q G^T + Q

which keeps Q positive. The derivatives follow both by the product rule.
"""

from typing import NamedTuple

import numpy as np

from langevinfit.data.points import Covariates, Points
from langevinfit.discretise.equation import Discretiser, Interval, Want
from langevinfit.discretise.transition import Transition, lose
from langevinfit.model.parameters import Values
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import product, sandwich, transpose
from langevinfit.numerics.arrays import Floats, Ints

_REACH, _TERMS = 0.5, 19  # with |A| h below the first, the term after these is below rounding
_MOST_HALVINGS = 64


class _Exponential(NamedTuple):
    """The last axis is the step, or the power of h. M is N + 1, for the constant."""

    G: Floats  # (M, M, steps)
    dG: Floats  # (M, M, directions, steps): by the forced entries of A if wanted, then by b
    Q: Floats  # (M, M, steps)
    dQ: Floats  # (M, M, directions, steps): by the packed D, then by those entries of A

    def at(self, steps: Ints) -> "_Exponential":
        return _Exponential(*(part.take(steps, axis=-1) for part in self))

    def carried(self, P: Floats, entries: int) -> tuple[Floats, Floats]:
        """G P G^T + Q, and its derivatives at a fixed P; G has so many `entries` of A."""
        GP, dQ = product(self.G, P), self.dQ.copy()
        if entries:
            half = product(GP, transpose(self.dG[:, :, :entries]))
            dQ[:, :, -entries:] += half + transpose(half)
        return product(GP, transpose(self.G)) + self.Q, dQ

    def doubled(self, entries: int) -> "_Exponential":
        G, dG, Q, dQ = self
        slopes = product(G, dG) + transpose(product(transpose(G), transpose(dG)))
        Q, by_A = self.carried(Q, entries)
        return _Exponential(product(G, G), slopes, Q, by_A + sandwich(G, dQ))


class MatrixExponential(Discretiser):
    """D must be the same (d, d) matrix in every call."""

    def __init__(self, model: StateSpaceModel, values: Values) -> None:
        super().__init__(model, values)
        n = self.layout.size  # the force is affine, so the unit vectors and the origin tell all
        corners = Points(np.eye(n, n + 1), Covariates.given({}, n + 1))
        local = self.drift.at(values["theta"], corners)
        self._A, self._b = self.layout.jacobian(local.jacobian[..., n]), local.value[:, n]
        S = self.drift.sensitivity(values["theta"], corners).transpose(0, 2, 1)
        self._by_theta = np.concatenate([*(S[:, :n] - S[:, n:]), S[:, n]])  # of the entries, and b
        forced, q = self.layout.n_forced, symmetric.count(self.layout.n_forced)
        of_D, further = np.eye(q), np.eye(q + forced * n)[:, q:]
        if model.directions:
            of_D, further, by_theta = model.directions
            self._by_theta = np.concatenate([by_theta, S[:, n]])
        # The directions of dQ: so many move D alone, and the others A and perhaps D too.
        self._of_D, self._dA = of_D.shape[1], further[q:].T.reshape(further.shape[1], forced, n)
        self._dD = symmetric.unpack(np.hstack([of_D, further[:q]])).T
        self._series: dict[tuple[int, int], _Exponential] = {}

    @np.errstate(all="ignore")
    def advance(self, interval: Interval, want: Want, gate: Floats | None = None) -> Transition:
        z, cov, _, span, D, _ = interval
        N, forced = len(z), self.layout.n_forced
        entries = len(self._dA) * bool(want & (Want.THETA | Want.JACOBIAN))
        new = np.append(True, (span[1:] != span[:-1]) | (cov[..., 1:] != cov[..., :-1]).any((0, 1)))
        heads, run = np.flatnonzero(new), np.cumsum(new) - 1
        spans, first, distinct = np.unique(span[heads], return_index=True, return_inverse=True)
        gate = 0 * spans if gate is None else gate[heads[first]]
        table, step = self._over(spans, gate, N, D, entries), distinct[run]

        P = np.zeros((N + 1, N + 1, len(heads)))
        P[:N, :N] = cov.take(heads, axis=-1)
        P, dQ = table.at(distinct).carried(P, entries * (Want.JACOBIAN in want))
        dQ = dQ[:N, :N, : None if Want.JACOBIAN in want else self._of_D]
        z, B = np.vstack([z, np.ones(len(span))]), np.zeros((N, 0, len(span)))
        if Want.THETA in want:
            by_theta = np.einsum("ijeu,ep->ipju", table.dG[:N], self._by_theta, optimize=True)
            B = _applied(by_theta, step, z)
        own = table.G[:N, :N], table.Q[:N, :N], table.dG[:N, N, -forced:]
        J, Q, R = (part.take(step, axis=-1) for part in own)
        end, cov = _applied(table.G[:N], step, z), P[:N, :N].take(run, axis=-1)
        lose(end, cov, np.zeros(len(span)), False)
        return Transition(end, cov, J, Q, R, B, np.zeros((0, 0, 0, len(span))), dQ, run)

    @np.errstate(all="ignore")
    def affine(self, spans: Floats, gate: Floats, N: int, D: Floats) -> tuple[Floats, ...]:
        """The whole map z -> G (z, 1) + noise of each span, with its exact derivatives.

        Returns G, (N, N + 1, spans); dG by theta; Q; and dQ by the packed D and then by theta.
        """
        entries, q = len(self._dA), self._of_D
        G, dG, Q, dQ = self._over(spans, gate, N, D, entries)
        averages = np.arange(self.layout.size, N)
        G[averages, averages] = 1.0  # what they hold already is not scaled again
        dQ = np.concatenate([dQ[:N, :N, :q], self._by_theta[:entries].T @ dQ[:N, :N, q:]], axis=2)
        return G[:N], self._by_theta.T @ dG[:N], Q[:N, :N], dQ

    def _over(self, spans: Floats, gate: Floats, N: int, D: Floats, entries: int) -> _Exponential:
        """The exponentials of these steps, for a state of N components."""
        if (N, entries) not in self._series:
            self._series[N, entries] = self._coefficients(N, D, entries)
        series, n = self._series[N, entries], self.layout.size
        terms = series.G.shape[-1]  # fewer than the most if the series ends, as with no force
        lengths = np.nan_to_num(np.linalg.norm(self._A, 1) * spans / _REACH) * (terms == _TERMS)
        halvings = np.clip(np.ceil(np.log2(lengths)), 0, _MOST_HALVINGS)
        powers = np.vander(spans / 2**halvings, terms, increasing=True).T
        table = _Exponential(*(np.tensordot(part, powers, axes=1) for part in series))
        for done in range(int(halvings.max())):
            long = np.flatnonzero(halvings > done)
            for whole, part in zip(table, table.at(long).doubled(entries), strict=True):
                whole[..., long] = part
        for part in (*table, transpose(table.Q), transpose(table.dQ)):  # integrals become averages
            part[n:N] *= gate
        return table

    def _coefficients(self, N: int, D: Floats, entries: int) -> _Exponential:
        """Of each power of h, from G' = A G and Q' = A Q + Q A^T + 2 D."""
        n, forced, q = self.layout.size, self.layout.forced, self._of_D
        A = np.zeros((N + 1, N + 1))
        A[:n, :n], A[n:N, :n], A[forced, N] = self._A, np.eye(N - n, n), self._b
        dA, G, Q = self._dA[:entries], np.eye(N + 1), 0 * A
        dG, dQ = np.zeros((entries + len(D), *A.shape)), np.zeros((q + entries, *A.shape))
        series = [(G, dG, Q, dQ)]
        for power in range(1, _TERMS):
            dG, half, half_slopes = A @ dG, A @ Q, A @ dQ
            dG[:entries, forced] += dA @ G[:n]
            dG[entries + np.arange(len(D)), np.arange(n)[forced]] += G[N]
            half_slopes[q:, forced] += dA @ Q[:n]
            if power == 1:
                half[forced, forced] = D
                half_slopes[:, forced, forced] += self._dD[: q + entries]
            terms = A @ G, dG, half + half.T, half_slopes + half_slopes.mT
            if not any(term.any() for term in terms):
                break
            G, dG, Q, dQ = (term / power for term in terms)
            series.append((G, dG, Q, dQ))
        G, dG, Q, dQ = (np.stack(part, axis=-1) for part in zip(*series, strict=True))
        return _Exponential(G, np.moveaxis(dG, 0, 2).copy(), Q, np.moveaxis(dQ, 0, 2).copy())


def _applied(matrices: Floats, step: Ints, z: Floats) -> Floats:
    """matrices[..., step[k]] @ z[:, k] for each point k. Most points share their step."""
    usual, shape = np.bincount(step).argmax(), matrices.shape[:-2]
    matrices = matrices.reshape(-1, *matrices.shape[-2:])
    out = matrices[..., usual] @ z
    if (others := np.flatnonzero(step != usual)).size:
        out[:, others] = product(matrices.take(step[others], axis=-1), z.take(others, axis=-1))
    return out.reshape(*shape, len(step))
