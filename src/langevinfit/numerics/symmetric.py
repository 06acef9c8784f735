"""Symmetric matrices as vectors: M = sum over a <= b of m_ab (e_a e_b^T + e_b e_a^T).

So a diagonal entry of M is twice its coordinate. Every coordinate then enters in the same way.
"""

from functools import cache
from math import isqrt

import numpy as np

from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.compiling import kernel

_TINY = np.finfo(float).tiny


def count(dim: int) -> int:
    return dim * (dim + 1) // 2


@cache
def pairs(dim: int) -> Ints:
    """Rows (coordinate, a, b)."""
    return np.column_stack([np.arange(count(dim)), *np.triu_indices(dim)])


@cache
def generators(dim: int) -> Floats:
    """The derivative of the matrix by each coordinate, (dim, dim, coordinates)."""
    out = np.zeros((dim, dim, count(dim)))
    m, a, b = pairs(dim).T
    out[a, b, m] += 1.0
    out[b, a, m] += 1.0
    return out


def pack(matrix: Floats) -> Floats:
    """(dim, dim, ...) to (coordinates, ...)."""
    _, a, b = pairs(len(matrix)).T
    return (matrix[a, b].T / (1 + (a == b))).T


def unpack(vector: Floats) -> Floats:
    dim = isqrt(2 * len(vector))
    matrix = np.asarray(vector, float).take(_places(dim), axis=0)
    matrix[:: dim + 1] *= 2
    return matrix.reshape(dim, dim, *vector.shape[1:])


@cache
def _places(dim: int) -> Ints:
    """The coordinate of each entry of the flattened matrix."""
    return generators(dim).argmax(axis=2).ravel()


def indefinite(packed: Floats, floor: Floats) -> Ints:
    """Which of these finite matrices, (coordinates, points), are not above a packed `floor`."""
    bad, table = np.empty(packed.shape[1], bool), pairs(isqrt(2 * len(packed)))
    _indefinite(np.ascontiguousarray(packed), floor, table, bad)
    return np.flatnonzero(bad)


@kernel
def _indefinite(packed: Floats, floor: Floats, pairs: Ints, bad: Mask) -> None:
    """Cholesky's elimination on the upper triangle, in which a pivot may be zero to rounding."""
    dim, size = pairs[-1, 1] + 1, 256
    M, rounding, check = np.empty((dim, dim, size)), np.empty(size), np.empty(size)
    for start in range(0, len(bad), size):
        own = bad[start : start + size]
        own[:], rounding[:], check[:] = False, _TINY, 0.0
        for m in range(len(pairs)):
            a, b, given = pairs[m, 1], pairs[m, 2], packed[m, start : start + size]
            for k in range(len(own)):
                M[a, b, k] = value = (given[k] - floor[m]) * (1.0 + (a == b))
                rounding[k] = max(rounding[k], 1e-12 * abs(value) * (a == b))
                check[k] += value
        for j in range(dim):
            for k in range(len(own)):
                own[k] |= (M[j, j, k] < -rounding[k]) & np.isfinite(check[k])
            for a in range(j + 1, dim):
                for b in range(a, dim):
                    for k in range(len(own)):
                        M[a, b, k] -= M[j, a, k] * M[j, b, k] / max(M[j, j, k], rounding[k])


def clip(matrix: Floats, floor: float = 0.0) -> Floats:
    """The nearest matrix, or stack of them, with no eigenvalue below `floor`."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, floor)[..., None, :]) @ vectors.mT


def metric(covariance: Floats) -> Floats:
    """The information that one Gaussian draw holds on the coordinates of its covariance."""
    whitened = np.tensordot(np.linalg.inv(covariance), generators(len(covariance)), axes=1)
    return np.einsum("abm,ban->mn", whitened, whitened) / 2
