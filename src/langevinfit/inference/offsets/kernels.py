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

    With N the later rows' information on m_k, block (k, k) of W^T W is L^T L + K^T N K. Row k meets
    the earlier rows of a piece in U M, where U = K^T N F - L^T L Z, and M is as `_advance` has it.
    """
    F, K, Z, L = gains
    (size, n, d), m, reach = K.shape, features.shape[1], 0
    N, NF, carried = np.zeros((n, n)), np.empty((n, n)), np.empty((n, n))
    NK, S, SZ, square = np.empty((n, d)), np.empty((d, d)), np.empty((d, n)), np.empty((d, d))
    U, block = np.empty((size, d, n)), np.empty((d, m * d))
    for k in range(size - 1, -1, -1):
        _multiply(L[k].T, L[k], S)
        _multiply(S, Z[k], SZ)
        _multiply(N, F[k], NF)
        _multiply(N, K[k], NK)
        _multiply(K[k].T, NK, square)
        _multiply(K[k].T, NF, U[k])
        _multiply(F[k].T, NF, carried)
        _multiply(Z[k].T, SZ, N)
        _add(carried, 1.0, N)
        _add(SZ, -1.0, U[k])
        _add(S, 1.0, square)
        block[:] = 0.0
        _add_by_feature(square, features[k], block)
        _scatter(block, features[k], piece[k], piece[k], 0.5, band)
    runs, first, end = (np.empty((size + 1, n, m * d)), np.empty_like(piece)), 0, 0
    for k in range(size):
        least = _FORGOTTEN * _largest(U[k])
        for run in range(first, end):
            _multiply(U[k], runs[0][run], block)
            if _largest(block) > least:
                reach = max(reach, piece[k] - runs[1][run])
                _scatter(block, features[k], piece[k], runs[1][run], 1.0, band)
        first, end = _advance(F[k], K[k], piece[k], features[k], runs, first, end)
    return reach


@kernel
def leverage(gains: Any, piece: Ints, features: Floats, band: Floats) -> Floats:
    """V is the covariance of (m_(k-1), y_k) that b gives them. Its cross term is the sum over the
    pieces of M Cov(b, y_k), with M as `_advance` has it."""
    F, K, Z, L = gains
    (size, n, d), m = K.shape, features.shape[1]
    h, V, block = np.zeros((size, d)), np.zeros((n + d, n + d)), np.empty((m * d, d))
    step, half, LZ = np.empty((n + d, n + d)), np.empty((n + d, n + d)), np.empty((d, n))
    runs, first, end = (np.empty((size + 1, n, m * d)), np.empty_like(piece)), 0, 0
    cross = np.empty((n, d))
    for k in range(size):
        V[:, n:] = 0.0
        for run in range(first, end):
            _gather(band, runs[1][run], piece[k], features[k], block)
            _multiply(runs[0][run], block, cross)
            _add(cross, 1.0, V[:n, n:])
        _copy(V[:n, n:].T, V[n:, :n])
        _gather(band, piece[k], piece[k], features[k], block)
        for f in range(m):
            _add(block[f * d : (f + 1) * d], features[k, f], V[n:, n:])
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
        first, end = _advance(F[k], K[k], piece[k], features[k], runs, first, end)
    return h


@inlined
def _advance(
    F: Floats, K: Floats, piece: int, features: Floats, runs: Any, first: int, end: int
) -> tuple[int, int]:
    """Take in one row. Returns the range of the runs that the filter then remembers.

    A run is successive rows of one piece. `runs` holds that piece, after M, the response of the
    filtered mean to its coefficients. The last M is for work.
    """
    M, pieces = runs
    for run in range(first, end):
        _multiply(F, M[run], M[-1])
        _copy(M[-1], M[run])
    while first < end and _largest(M[first]) <= _FORGOTTEN:
        first += 1
    if first == end or pieces[end - 1] != piece:
        M[end], pieces[end] = 0.0, piece
        end += 1
    _add_by_feature(K, features, M[end - 1])
    return first, end


@inlined
def _add_by_feature(A: Floats, features: Floats, out: Floats) -> None:
    """Add A times each feature, side by side."""
    d = A.shape[1]
    for f in range(len(features)):
        for i in range(len(A)):
            for a in range(d):
                out[i, f * d + a] += features[f] * A[i, a]


@inlined
def _scatter(
    block: Floats, features: Floats, piece: int, earlier: int, factor: float, band: Floats
) -> None:
    """Add to the band, with its transpose, a row's information on the coefficients of a piece."""
    d, size = block.shape
    for f in range(len(features) * (band.size > 0)):
        for a in range(d):
            for c in range(size):
                row, column = piece * size + f * d + a, earlier * size + c
                value = factor * features[f] * block[a, c] * (1 + (row == column))
                band[min(row, column), abs(row - column)] += value


@inlined
def _gather(band: Floats, earlier: int, piece: int, features: Floats, out: Floats) -> None:
    """The covariance of the coefficients of a piece with a row's offset."""
    size, d = out.shape
    for c in range(size):
        for a in range(d):
            out[c, a] = 0.0
            for f in range(len(features)):
                row, column = piece * size + f * d + a, earlier * size + c
                if abs(row - column) < band.shape[1]:
                    out[c, a] += features[f] * band[min(row, column), abs(row - column)]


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
