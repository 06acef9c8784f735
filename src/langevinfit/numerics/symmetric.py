"""Symmetric matrices as vectors: M = sum over a <= b of m_ab (e_a e_b^T + e_b e_a^T).

So a diagonal entry of M is twice its coordinate. Every coordinate then enters in the same way.
"""

from functools import cache
from math import isqrt

import numpy as np

from langevinfit.numerics.arrays import Floats, Ints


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
    unit = generators(isqrt(2 * len(vector)))
    return (unit @ vector.reshape(len(vector), -1)).reshape(*unit.shape[:2], *vector.shape[1:])


def clip(matrix: Floats, floor: float = 0.0) -> Floats:
    """The nearest matrix, or stack of them, with no eigenvalue below `floor`."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, floor)[..., None, :]) @ vectors.mT


def metric(covariance: Floats) -> Floats:
    """The information that one Gaussian draw holds on the coordinates of its covariance."""
    whitened = np.tensordot(np.linalg.inv(covariance), generators(len(covariance)), axes=1)
    return np.einsum("abm,ban->mn", whitened, whitened) / 2
