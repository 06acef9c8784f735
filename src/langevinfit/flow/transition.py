"""Where a cloud of states goes in some time, and how two such moves make one."""

from typing import Any, NamedTuple

import numpy as np

from langevinfit.algebra import cubed
from langevinfit.arrays import Floats, Ints
from langevinfit.compiling import bare_kernel
from langevinfit.packs import WIDTH, filled, over_points, pack, pack_within


class Transition(NamedTuple):
    """Of a Gaussian cloud. N is the size of the state; the point is last."""

    end: Floats  # (N,), the mean
    spread: Floats  # (N, N), its covariance J P J^T + Q
    J: Floats  # (N, N), d end / d start
    Q: Floats  # (N, N), the process covariance
    R: Floats  # (N, d), d end / d (a constant force)
    B: Floats  # (N, parameters), d end / d theta; no columns unless wanted
    dQ: Floats  # (N, N, directions), the derivatives of `spread`; Q is linear in D
    skew: Floats  # (N, N, N), the third cumulant that a varying D builds up; empty unless wanted

    def then(self, later: "Transition") -> "Transition":
        first, second = ((t.J, t.Q[:, :, None], t.R, t.B, t.dQ) for t in (self, later))
        shapes, room = [part.shape[:-1] for part in first], np.empty((len(self.J), WIDTH))
        J, Q, R, B, dQ = over_points(_compose, room, (*first, *second), shapes)
        skew = cubed(later.J, self.skew) + later.skew if len(self.skew) else self.skew
        return Transition(later.end, later.spread, J, Q[:, :, 0], R, B, dQ, skew)

    def at(self, points: Ints) -> "Transition":
        return Transition(*(part.take(points, axis=-1) for part in self))

    def put(self, points: Ints, others: "Transition") -> None:
        for whole, part in zip(self, others, strict=True):
            assert whole.flags.c_contiguous
            _put(whole.reshape(-1, whole.shape[-1]), points, part.reshape(-1, len(points)))


@bare_kernel
def _compose(room: Floats, given: Any, out: Any) -> None:
    J, Q, R, B, dQ, later_J, later_Q, later_R, later_B, later_dQ = given
    _carry(later_J, J, J, 0.0, out[0])
    _carry(later_J, R, later_R, 1.0, out[2])
    _carry(later_J, B, later_B, 1.0, out[3])
    _carry_both_sides(later_J, Q, later_Q, room, out[1])
    _carry_both_sides(later_J, dQ, later_dQ, room, out[4])


@bare_kernel
def _carry(J: Floats, X: Floats, added: Floats, weight: float, out: Floats) -> None:
    """J X + weight * added"""
    for column in range(X.shape[1]):
        for start in range(0, J.shape[2], WIDTH):
            k = pack_within(start, J.shape[2])
            for i in range(len(J)):
                total = weight * added[i, column, k]
                for m in range(len(J)):
                    total += J[i, m, k] * X[m, column, k]
                out[i, column, k] = total


@bare_kernel
def _carry_both_sides(J: Floats, X: Floats, added: Floats, row: Floats, out: Floats) -> None:
    """J X J^T + added, for each of the symmetric matrices X[:, :, lane]."""
    for lane in range(X.shape[2]):
        for start in range(0, J.shape[2], WIDTH):
            k = pack_within(start, J.shape[2])
            for i in range(len(J)):
                for j in range(len(J)):
                    total = filled(0.0)
                    for m in range(len(J)):
                        total += J[i, m, k] * X[max(j, m), min(j, m), lane, k]
                    row[j, pack(0)] = total
                for j in range(i + 1):
                    total = added[i, j, lane, k]
                    for m in range(len(J)):
                        total += row[m, pack(0)] * J[j, m, k]
                    out[i, j, lane, k] = out[j, i, lane, k] = total


@bare_kernel
def _put(whole: Floats, points: Ints, part: Floats) -> None:
    for row in range(len(part)):
        for k in range(len(points)):
            whole[row, points[k]] = part[row, k]
