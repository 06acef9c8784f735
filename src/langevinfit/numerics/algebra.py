"""Small matrices, one per point. The point index is last, so that the loops vectorise."""

from math import prod
from typing import Any

import numpy as np

from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.compiling import bare_kernel, inlined, kernel
from langevinfit.numerics.simd import (
    BATCH,
    WIDTH,
    aligned,
    batch,
    batch_within,
    empty,
    run_vectorised,
    vector,
    zeros,
)

contiguous = np.ascontiguousarray
_PANEL = 32  # rows, which stay in the nearest caches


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
    out = empty((len(a), *b.shape[1:]))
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


def chained(slopes: Floats, inner: Floats) -> Floats:
    """The chain rule for symmetric matrices, (N, N, directions, points), in their first directions.

    Those are the rows of `inner`, (rows, parameters, points), whose parameters take their place.
    """
    size, _, directions, _ = slopes.shape
    shape = size, size, directions + inner.shape[1] - len(inner)
    return run_vectorised(_chained, 0, (slopes, inner), [shape])[0]


def cubed(a: Floats, tensor: Floats, added: Floats | None = None) -> Floats:
    """a applied to each of the three indices of a symmetric tensor, plus another such tensor."""
    given = a, tensor, tensor[:0] if added is None else added
    room = aligned((len(tensor) + 1, len(tensor), BATCH))
    return run_vectorised(turn_tensor, room, given, [(len(a),) * 3])[0]


def gram(X: Floats) -> Floats:
    """X^T X. For whole SIMD vectors of columns, this takes half the time of BLAS."""
    if (n := X.shape[1]) % WIDTH:
        return X.T @ X
    add_gram(contiguous(X), out := aligned((n, n)))
    return mirrored(out)


@bare_kernel
def _mirror(matrices: Floats) -> None:
    for matrix in matrices:
        for i in range(len(matrix)):
            for j in range(i):
                matrix[j, i] = matrix[i, j]


def mirrored(lower: Floats) -> Floats:
    """Symmetric matrices along the last two axes, from their lower triangles. A contiguous array is
    changed in place."""
    *stack, n, _ = (whole := contiguous(lower)).shape
    _mirror(whole.reshape(prod(stack), n, n))
    return whole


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


@bare_kernel
def _chained(_: int, given: Any, outputs: Any) -> None:
    (slopes, inner), (out,) = given, outputs
    rows, parameters, points = inner.shape
    for direction in range(out.shape[2]):
        for start in range(0, points, BATCH):
            k = batch_within(start, points)
            for i in range(len(out)):
                for j in range(i + 1):
                    if direction >= parameters:
                        total = slopes[i, j, direction - parameters + rows, k]
                    else:
                        total = zeros(k)
                        for m in range(rows):
                            total += slopes[i, j, m, k] * inner[m, direction, k]
                    out[i, j, direction, k] = out[j, i, direction, k] = total


@bare_kernel
def turn_tensor(work: Floats, given: Any, out: Any) -> None:
    """Only for i >= j >= c. `work` holds the tensor with one index turned, and then with two."""
    (A, tensor, added), here = given, batch(0)
    size, n, points = A.shape
    for start in range(0, points, BATCH):
        k = batch_within(start, points)
        for i in range(size):
            for a in range(n):
                for b in range(a + 1):
                    total = zeros(k)
                    for m in range(n):
                        total += A[i, m, k] * tensor[a, b, m, k]
                    work[a, b, here] = work[b, a, here] = total
            for j in range(i + 1):
                for a in range(n):
                    total = zeros(k)
                    for m in range(n):
                        total += A[j, m, k] * work[a, m, here]
                    work[n, a, here] = total
                for c in range(j + 1):
                    total = added[i, j, c, k] if len(added) else zeros(k)
                    for m in range(n):
                        total += A[c, m, k] * work[n, m, here]
                    set_symmetric(out[0], i, j, c, k, total)


@bare_kernel
def add_gram(X: Floats, out: Floats) -> None:
    """Add X^T X to the lower triangle, for whole SIMD vectors of columns."""
    for first in range(0, len(X), _PANEL):
        panel = X[first : first + _PANEL]
        for i in range(0, len(out), WIDTH):
            left = panel[:, i:]
            for start in range(0, i + 1, WIDTH):
                k = vector(start)
                a, b, c, d = out[i, k], out[i + 1, k], out[i + 2, k], out[i + 3, k]
                e, f, g, h = out[i + 4, k], out[i + 5, k], out[i + 6, k], out[i + 7, k]
                for row in range(len(panel)):
                    x = panel[row, k]
                    a, b = a + left[row, 0] * x, b + left[row, 1] * x
                    c, d = c + left[row, 2] * x, d + left[row, 3] * x
                    e, f = e + left[row, 4] * x, f + left[row, 5] * x
                    g, h = g + left[row, 6] * x, h + left[row, 7] * x
                out[i, k], out[i + 1, k], out[i + 2, k], out[i + 3, k] = a, b, c, d
                out[i + 4, k], out[i + 5, k], out[i + 6, k], out[i + 7, k] = e, f, g, h


@inlined
def set_symmetric(tensor: Floats, i: int, j: int, c: int, k: slice, value: Floats) -> None:
    tensor[i, j, c, k] = tensor[j, c, i, k] = tensor[c, i, j, k] = value
    tensor[i, c, j, k] = tensor[j, i, c, k] = tensor[c, j, i, k] = value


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
