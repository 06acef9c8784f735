"""The Kalman filter as a linear map W from the measurements to the whitened innovations.

With the filtered mean m, and the step's own offsets c and g for the state and the measurement,

    e_k = L_k (y_k - g_k - Z_k m_(k-1))        m_k = F_k m_(k-1) + c_k + K_k (y_k - g_k)

W^T W is the inverse covariance of the measurements. A design X gives each row the offset
sum over f of features[k, f] * b[piece[k], f], so X^T W^T W X is the information on b. It is banded,
since the filter forgets. A band holds entry (i, j) of a symmetric matrix at [j, i - j], for i >= j.
In this module the row is the first axis of every array.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from langevinfit.discretise.equation import Want
from langevinfit.inference.linearised import Linearised
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.compiling import inlined, kernel

# The filter has forgotten a row once its weight has fallen this far. Slow changes of a drift have
# so little information that a rougher cut would swamp it.
_FORGOTTEN = 1e-12

Design = tuple[Ints, Floats]  # each row's piece, which never falls along a track, and its features


class Whitening(NamedTuple):
    F: Floats  # (rows, n, n); zero where a segment starts, as is Z
    K: Floats  # (rows, n, d); its columns are zero for what was not seen
    Z: Floats  # (rows, d, n)
    L: Floats  # (rows, d, d), from the last axis to the first; zero for what is not counted

    @classmethod
    def of(cls, linearised: Linearised, slopes: bool = False) -> tuple[Whitening, Floats]:
        """The map, and the innovations, (rows, d, columns). With `slopes`, the columns after the
        first are their derivatives by theta, at a fixed gain."""
        chunk, model, values = linearised.chunk, linearised.model, linearised.values
        n, (d, size), want = model.layout.size, chunk.y.shape, Want.THETA if slopes else Want.HELD
        J, J_cov = np.empty((2, size, n + d, n))
        Q, scale, shifts = np.empty((size, n + d, n + d)), np.empty(size), []
        for rows in np.array_split(np.arange(size), -(-size // linearised.block_size(want))):
            steps, block = linearised.steps(rows, want), slice(rows[0], rows[-1] + 1)
            pick = linearised.joint(steps)
            parts = steps.J[pick], steps.J_cov[pick], steps.Q[np.ix_(pick, pick)]
            J[block], J_cov[block], Q[block] = (part.transpose(2, 0, 1) for part in parts)
            scale[block] = steps.noise_scale[:1].prod(axis=0)
            columns = [steps.offset[:, None], *[steps.B] * slopes]
            shifts.append(np.concatenate(columns, axis=1)[pick].transpose(2, 0, 1))
        group, shift = linearised.noise_index, np.ascontiguousarray(np.concatenate(shifts))
        Q[:, n:, n:] += model.observation.noises(values)[group] * scale[:, None, None]
        if chunk.variances is not None:
            measured = np.arange(n, n + d)
            Q[:, measured, measured] += (values["error_factor"][group] * chunk.variances).T
        shift[chunk.start, :, 0] += J[chunk.start] @ model.initial.mean
        shift[:, n:, 0] -= np.nan_to_num(chunk.observed.T)
        found = cls(*(np.zeros((size, *own)) for own in ((n, n), (n, d), (d, n), (d, d))))
        prior = np.ascontiguousarray(model.initial.cov)
        _gains(J, J_cov, Q, prior, chunk.seen, chunk.counted, chunk.start, tuple(found))
        return found, _forward(tuple(found), shift)

    def __call__(self, y: Floats) -> Floats:
        """W y, both (rows, d)."""
        shift = np.zeros((len(y), self.F.shape[1] + y.shape[1], 1))
        shift[:, self.F.shape[1] :, 0] = -y
        return _forward(tuple(self), shift)[..., 0]

    def scores(self, design: Design, pieces: int, e: Floats) -> Floats:
        """X^T W^T e for each column of e: (coefficients, columns)."""
        return _backward(tuple(self), *design, pieces, e)

    def width(self, design: Design) -> int:
        """Of the band of the information."""
        (piece, features), d = design, self.L.shape[1]
        reach = _information(tuple(self), piece, features, np.zeros((0, 0)))
        return (reach + 1) * features.shape[1] * d

    def information(self, design: Design, pieces: int, width: int) -> Floats:
        """X^T W^T W X as a band."""
        band = np.zeros((pieces * design[1].shape[1] * self.L.shape[1], width))
        _information(tuple(self), *design, band)
        return band

    def leverage(self, design: Design, covariance: Floats) -> Floats:
        """The variance of W X b, (rows, d), if this band is the covariance of b."""
        return _leverage(tuple(self), *design, covariance)


@kernel
def _gains(
    J: Floats,
    J_cov: Floats,
    Q: Floats,
    prior: Floats,
    seen: Mask,
    counted: Mask,
    start: Mask,
    out: Any,
) -> None:
    """Riccati's recursion. C is the covariance of (z, y), and T the response of its mean to y."""
    F, K, Z, L = out
    size, n, d = K.shape
    P, half, C, T = (
        prior.copy(),
        np.empty((n + d, n)),
        np.empty((n + d, n + d)),
        np.empty((n + d, d)),
    )
    news = np.empty(d)
    for k in range(size):
        _multiply(J_cov[k], prior if start[k] else P, half)
        for i in range(n + d):
            for j in range(i + 1):
                C[i, j] = Q[k, i, j]
                for m in range(n):
                    C[i, j] += half[i, m] * J_cov[k, j, m]
        T[:] = 0.0
        for a in range(d - 1, -1, -1):
            if not seen[a, k]:
                continue
            variance = C[n + a, n + a]
            for b in range(d):
                news[b] = (a == b) - T[n + a, b]
                L[k, a, b] = counted[a, k] * news[b] / np.sqrt(variance)
            for i in range(n + a):
                gain = C[n + a, i] / variance
                for b in range(d):
                    T[i, b] += gain * news[b]
                for j in range(i + 1):
                    C[i, j] -= gain * C[n + a, j]
        for i in range(n):
            for j in range(n):
                P[i, j] = C[max(i, j), min(i, j)]
                F[k, i, j] = 0.0 if start[k] else J[k, i, j]
            for a in range(d):
                K[k, i, a] = T[i, a]
                for j in range(0 if start[k] else n):
                    Z[k, a, j] = J[k, n + a, j]
                    F[k, i, j] -= T[i, a] * J[k, n + a, j]


@kernel
def _forward(gains: Any, shift: Floats) -> Floats:
    """The innovations, (rows, d, columns). `shift` has c, then g - y: (rows, n + d, columns)."""
    F, K, Z, L = gains
    (size, n, d), columns = K.shape, shift.shape[2]
    e, m, moved = np.zeros((size, d, columns)), np.zeros((n, columns)), np.empty((n, columns))
    predicted = np.empty((d, columns))
    for k in range(size):
        _multiply(F[k], m, moved)
        _multiply(Z[k], m, predicted)
        for c in range(columns):
            for i in range(n):
                m[i, c] = moved[i, c] + shift[k, i, c]
            for b in range(d):
                for i in range(n):
                    m[i, c] -= K[k, i, b] * shift[k, n + b, c]
                for a in range(b + 1):
                    e[k, a, c] -= L[k, a, b] * (shift[k, n + b, c] + predicted[b, c])
    return e


@kernel
def _backward(gains: Any, piece: Ints, features: Floats, pieces: int, e: Floats) -> Floats:
    """With w = L^T e, row k of W^T e is w + K^T r, and r <- F^T r - Z^T w."""
    F, K, Z, L = gains
    (size, n, d), columns, m = K.shape, e.shape[2], features.shape[1]
    out, r, earlier = (
        np.zeros((pieces * m * d, columns)),
        np.zeros((n, columns)),
        np.empty((n, columns)),
    )
    w, later = np.empty((d, columns)), np.empty((d, columns))
    for k in range(size - 1, -1, -1):
        _multiply(L[k].T, e[k], w)
        _multiply(K[k].T, r, later)
        _multiply(F[k].T, r, earlier)
        for c in range(columns):
            for i in range(n):
                r[i, c] = earlier[i, c]
            for a in range(d):
                for i in range(n):
                    r[i, c] -= Z[k, a, i] * w[a, c]
                for f in range(m):
                    out[(piece[k] * m + f) * d + a, c] += features[k, f] * (w[a, c] + later[a, c])
    return out


@kernel
def _information(gains: Any, piece: Ints, features: Floats, band: Floats) -> int:
    """Add to the band, unless it is empty. Returns over how many pieces the filter remembers.

    With N the later rows' information on m_k, block (k, k) of W^T W is L^T L + K^T N K. Block
    (k, j) is U F_(k-1) ... F_(j+1) K_j, where U = K^T N F - L^T L Z.
    """
    F, K, Z, L = gains
    (size, n, d), reach = K.shape, 0
    N, NF, carried = np.zeros((n, n)), np.empty((n, n)), np.empty((n, n))
    NK, S, SZ, block = np.empty((n, d)), np.empty((d, d)), np.empty((d, n)), np.empty((d, d))
    U, moved = np.empty((d, n)), np.empty((d, n))
    for k in range(size - 1, -1, -1):
        _multiply(L[k].T, L[k], S)
        _multiply(S, Z[k], SZ)
        _multiply(N, F[k], NF)
        _multiply(N, K[k], NK)
        _multiply(K[k].T, NK, block)
        _multiply(K[k].T, NF, U)
        _multiply(F[k].T, NF, carried)
        _multiply(Z[k].T, SZ, N)
        _add(carried, 1.0, N)
        _add(SZ, -1.0, U)
        _add(S, 1.0, block)
        if band.size:
            _scatter(block, k, k, piece, features, band)
        j, least = k - 1, _FORGOTTEN * _largest(U)
        while j >= 0 and _largest(U) > least:
            reach = max(reach, piece[k] - piece[j])
            if band.size:
                _multiply(U, K[j], block)
                _scatter(block, k, j, piece, features, band)
            _multiply(U, F[j], moved)
            _copy(moved, U)
            j -= 1
    return reach


@kernel
def _leverage(gains: Any, piece: Ints, features: Floats, band: Floats) -> Floats:
    """V is the covariance of (m_(k-1), y_k) that b gives them. Its cross term is the sum over the
    earlier rows j of F_(k-1) ... F_(j+1) K_j Cov(y_j, y_k)."""
    F, K, Z, L = gains
    size, n, d = K.shape
    h, V, block = np.zeros((size, d)), np.zeros((n + d, n + d)), np.empty((d, d))
    flow, moved, weight, cross = (
        np.empty((n, n)),
        np.empty((n, n)),
        np.empty((n, d)),
        np.empty((n, d)),
    )
    step, half, LZ = np.empty((n + d, n + d)), np.empty((n + d, n + d)), np.empty((d, n))
    for k in range(size):
        V[:n, n:], flow[:], j = 0.0, 0.0, k - 1
        for i in range(n):
            flow[i, i] = _largest(Z[k]) + _largest(F[k]) > 0
        while j >= 0 and _largest(flow) > _FORGOTTEN:
            _gather(band, j, k, piece, features, block)
            _multiply(flow, K[j], weight)
            _multiply(weight, block, cross)
            _add(cross, 1.0, V[:n, n:])
            _multiply(flow, F[j], moved)
            _copy(moved, flow)
            j -= 1
        _copy(V[:n, n:].T, V[n:, :n])
        _gather(band, k, k, piece, features, V[n:, n:])
        _multiply(L[k], Z[k], LZ)
        _copy(F[k], step[:n, :n])
        _copy(K[k], step[:n, n:])
        _copy(L[k], step[n:, n:])
        step[n:, :n] = 0.0
        _add(LZ, -1.0, step[n:, :n])
        _multiply(step, V, half)
        _multiply(half, step.T, V)
        for a in range(d):
            h[k, a] = V[n + a, n + a]
    return h


@inlined
def _scatter(block: Floats, k: int, j: int, piece: Ints, features: Floats, band: Floats) -> None:
    """Add block (k, j) of W^T W to the information, and unless j is k its transpose too."""
    d, m = len(block), features.shape[1]
    for f in range(m):
        for g in range(m):
            for a in range(d):
                for b in range(d):
                    row, column = (piece[k] * m + f) * d + a, (piece[j] * m + g) * d + b
                    value = features[k, f] * features[j, g] * block[a, b]
                    if row >= column:
                        band[column, row - column] += value
                    if row <= column and j != k:
                        band[row, column - row] += value


@inlined
def _gather(band: Floats, j: int, k: int, piece: Ints, features: Floats, out: Floats) -> None:
    """Cov(y_j, y_k), from the covariance of the coefficients."""
    d, m = len(out), features.shape[1]
    for a in range(d):
        for b in range(d):
            out[a, b] = 0.0
            for f in range(m):
                for g in range(m):
                    row, column = (piece[j] * m + f) * d + a, (piece[k] * m + g) * d + b
                    if abs(row - column) < band.shape[1]:
                        value = band[min(row, column), abs(row - column)]
                        out[a, b] += features[j, f] * features[k, g] * value


@inlined
def _multiply(A: Floats, B: Floats, out: Floats) -> None:
    for i in range(A.shape[0]):
        for j in range(B.shape[1]):
            total = 0.0
            for m in range(A.shape[1]):
                total += A[i, m] * B[m, j]
            out[i, j] = total


@inlined
def _add(A: Floats, factor: float, out: Floats) -> None:
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            out[i, j] += factor * A[i, j]


@inlined
def _copy(A: Floats, out: Floats) -> None:
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            out[i, j] = A[i, j]


@inlined
def _largest(A: Floats) -> float:
    most = 0.0
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            most = max(most, abs(A[i, j]))
    return most
