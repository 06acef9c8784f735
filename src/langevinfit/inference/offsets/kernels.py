"""The recursions of a `Whitening`, whose module has their symbols. `gains` holds F, K, Z and L."""

from typing import Any

import numpy as np

from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.compiling import inlined, kernel

# The filter has forgotten a row once its weight has fallen this far. Slow changes of a drift have
# so little information that a rougher cut would swamp it.
_FORGOTTEN = 1e-12


@kernel
def riccati(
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
def forward(gains: Any, shift: Floats) -> Floats:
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
def backward(gains: Any, piece: Ints, features: Floats, pieces: int, e: Floats) -> Floats:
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
def information(gains: Any, piece: Ints, features: Floats, band: Floats) -> int:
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
def leverage(gains: Any, piece: Ints, features: Floats, band: Floats) -> Floats:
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
