"""Where a Gaussian state goes in some time, and how two such moves make one."""

from typing import Any, NamedTuple

import numpy as np

from langevinfit.numerics.algebra import cubed, product
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.compiling import bare_kernel
from langevinfit.numerics.simd import (
    BATCH,
    add_vectorised,
    aligned,
    batch,
    batch_within,
    empty,
    fresh,
    zeros,
)

FAR = 1e4  # standard units


class Transition(NamedTuple):
    """What becomes of a Gaussian state. N is its size, and the point is the last axis of each."""

    end: Floats  # (N,), the mean
    cov: Floats  # (N, N), its covariance J P J^T + Q
    J: Floats  # (N, N), d end / d start
    Q: Floats  # (N, N), the process covariance
    R: Floats  # (N, forced), d end / d (a constant force)
    B: Floats  # (N, parameters), d end / d theta; no columns unless wanted
    skew: Floats  # (N, N, N), the third cumulant that a varying D builds up; empty unless wanted
    dQ: Floats  # (N, N, directions), the derivatives of `cov`; Q is linear in D

    def then(self, later: "Transition", overwrite: bool = False) -> "Transition":
        """This move, followed by a later one, whose arrays it may be allowed to `overwrite`."""
        sums = later.Q[:, :, None], later.R, later.B, later.dQ
        Q, R, B, dQ = sums if overwrite else (part.copy() for part in sums)
        J, room = product(later.J, self.J), aligned((len(self.J), BATCH))
        given = later.J, self.Q[:, :, None], self.R, self.B, self.dQ
        add_vectorised(compose, room, given, (Q, R, B, dQ))
        skew = cubed(later.J, self.skew, later.skew) if len(self.skew) else self.skew
        return Transition(later.end, later.cov, J, Q[:, :, 0], R, B, skew, dQ)

    def mapped(self, T: Floats) -> "Transition":
        """Of T z in place of z, for a constant matrix T."""

        def turned(part: Floats, axes: int) -> Floats:
            for _ in range(axes * bool(len(part))):
                part = np.moveaxis(np.tensordot(T, part, axes=1), 0, axes - 1)
            return np.ascontiguousarray(part)

        return Transition._make(map(turned, self, (1, 2, 1, 2, 1, 1, 3, 2)))

    def at(self, points: Ints) -> "Transition":
        return Transition._make(
            part.take(points, -1, empty((*part.shape[:-1], len(points))), "clip") for part in self
        )

    def put(self, points: Ints, others: "Transition") -> None:
        """Overwrite these points."""
        for whole, part in zip(self, others, strict=True):
            assert whole.flags.c_contiguous
            _put(whole.reshape(-1, whole.shape[-1]), points, part.reshape(-1, len(points)))


@bare_kernel
def compose(room: Floats, given: Any, sums: Any) -> None:
    J, Q, R, B, dQ = given
    _carry_both_sides(J, Q, room, sums[0])
    carry(J, R, sums[1])
    carry(J, B, sums[2])
    _carry_both_sides(J, dQ, room, sums[3])


@bare_kernel
def carry(J: Floats, X: Floats, out: Floats) -> None:
    """Add J X."""
    for column in range(X.shape[1]):
        for start in range(0, J.shape[2], BATCH):
            k, new = batch_within(start, J.shape[2]), fresh(start, J.shape[2])
            for i in range(len(J)):
                total = zeros(k)
                for m in range(len(J)):
                    total += J[i, m, k] * X[m, column, k]
                out[i, column, k] += new * total


@bare_kernel
def _carry_both_sides(J: Floats, X: Floats, row: Floats, out: Floats) -> None:
    """Add J X J^T, for each of the symmetric matrices X[:, :, direction]."""
    for direction in range(X.shape[2]):
        for start in range(0, J.shape[2], BATCH):
            k, new = batch_within(start, J.shape[2]), fresh(start, J.shape[2])
            for i in range(len(J)):
                for j in range(len(J)):
                    total = zeros(k)
                    for m in range(len(J)):
                        total += J[i, m, k] * X[max(j, m), min(j, m), direction, k]
                    row[j, batch(0)] = new * total
                for j in range(i + 1):
                    total = out[i, j, direction, k]
                    for m in range(len(J)):
                        total += row[m, batch(0)] * J[j, m, k]
                    out[i, j, direction, k] = out[j, i, direction, k] = total


@bare_kernel
def _put(whole: Floats, points: Ints, part: Floats) -> None:
    for row in range(len(part)):
        for k in range(len(points)):
            whole[row, points[k]] = part[row, k]
