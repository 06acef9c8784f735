"""Small matrices, one per point. The point index is last, so that the loops vectorise."""

from math import prod

import numpy as np

from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.compiling import kernel

contiguous = np.ascontiguousarray


def identity(size: int, points: int) -> Floats:
    out = np.zeros((size, size, points))
    out[np.arange(size), np.arange(size)] = 1.0
    return out


def per_point(matrix: Floats, points: int) -> Floats:
    out = np.empty((*matrix.shape, points))
    out[...] = matrix[..., None]
    return out


def transpose(a: Floats) -> Floats:
    return a.swapaxes(0, 1)


def product(a: Floats, b: Floats) -> Floats:
    """a b, for a (i, j, points) and b (j, ..., points)."""
    points = a.shape[-1]
    out = np.empty((len(a), *b.shape[1:]))
    columns = prod(b.shape[1:-1])
    _product(
        contiguous(a),
        contiguous(b).reshape(len(b), columns, points),
        out.reshape(len(a), columns, points),
    )
    return out


def sandwich(a: Floats, middle: Floats, b: Floats | None = None) -> Floats:
    """a middle b^T, for middle (j, k, ..., points); b is a unless given."""
    return product(a, transpose(product(a if b is None else b, transpose(middle))))


def cubed(a: Floats, tensor: Floats) -> Floats:
    """a applied to each of the three indices of a symmetric tensor."""
    return product(a, sandwich(a, tensor).transpose(2, 0, 1, 3))


def inverse(a: Floats) -> Floats:
    """The inverse of matrices that need no pivoting: positive definite, or near a diagonal."""
    out = np.array(a, order="C")
    _invert(out)
    return out


@np.errstate(all="ignore")
def cholesky(a: Floats) -> tuple[Floats, Mask]:
    """Lower roots, and which of the matrices are semi-definite. Other roots mean nothing."""
    root, fits = np.zeros_like(a), np.ones(a.shape[-1], bool)
    rounding = 1e-12 * np.abs(np.diagonal(a)).max(axis=1, initial=0.0) + np.finfo(float).tiny
    for j in range(len(a)):
        column = a[j:, j] - np.einsum("imk,mk->ik", root[j:, :j], root[j, :j])
        fits &= column[0] >= -rounding
        root[j:, j] = column / np.sqrt(np.maximum(column[0], rounding))
    return root, fits


@kernel
def _product(a: Floats, b: Floats, out: Floats) -> None:
    for i in range(out.shape[0]):
        for column in range(out.shape[1]):
            target, left, right = out[i, column], a[i, 0], b[0, column]
            for k in range(len(target)):
                target[k] = left[k] * right[k]
            for j in range(1, len(b)):
                left, right = a[i, j], b[j, column]
                for k in range(len(target)):
                    target[k] += left[k] * right[k]


@kernel
def _invert(a: Floats) -> None:
    """Gauss-Jordan elimination in place."""
    size, points = a.shape[1:]
    factor = np.empty(points)
    for pivot in range(size):
        for k in range(points):
            factor[k] = 1.0 / a[pivot, pivot, k]
            a[pivot, pivot, k] = 1.0
        for j in range(size):
            for k in range(points):
                a[pivot, j, k] *= factor[k]
        for i in range(size):
            if i != pivot:
                for k in range(points):
                    factor[k] = a[i, pivot, k]
                    a[i, pivot, k] = 0.0
                for j in range(size):
                    for k in range(points):
                        a[i, j, k] -= factor[k] * a[pivot, j, k]


@kernel
def add_terms(out: Floats, response: Floats, terms: Floats, entries: Ints) -> None:
    """out[:, j] += response[:, axis] * terms[row], for each entry (j, axis, row)."""
    for i in range(len(out)):
        for entry in range(len(entries)):
            target = out[i, entries[entry, 0]]
            weight, value = response[i, entries[entry, 1]], terms[entries[entry, 2]]
            for k in range(len(target)):
                target[k] += weight[k] * value[k]


@kernel
def add_symmetric_outer(out: Floats, left: Floats, right: Floats, pairs: Ints) -> None:
    """out[:, :, m] += l r^T + r l^T, for each row (m, a, b): l = left[:, a], r = right[:, b]."""
    for pair in range(len(pairs)):
        m, a, b = pairs[pair, 0], pairs[pair, 1], pairs[pair, 2]
        for i in range(len(out)):
            for j in range(i + 1):
                lower, upper = out[i, j, m], out[j, i, m]
                left_i, left_j, right_i, right_j = left[i, a], left[j, a], right[i, b], right[j, b]
                for k in range(len(lower)):
                    lower[k] += left_i[k] * right_j[k] + left_j[k] * right_i[k]
                if i != j:
                    for k in range(len(lower)):
                        upper[k] = lower[k]
