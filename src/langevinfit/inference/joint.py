"""The moments of particles that move together, under a force that is linear in all their states.

With A_i = d(dz_i/dt)/dz_i and A_ij = d(dz_i/dt)/dz_j, the means Y, each particle's covariance P and
each linked pair's covariance C_ij = Cov(z_i, z_j) obey

    Y_i'  = A_i Y_i + sum_j A_ij Y_j + source
    P_i'  = A_i P_i + sum_j A_ij C_ji + transpose + 2 D
    C_ij' = A_i C_ij + C_ij A_j^T + A_ij P_j + P_i A_ji^T

Only the terms of C_ij' that pass through a third particle are left out. So P is exact for a pair on
its own, and else misses closed triangles at third order in A h, and chains at the fourth.

Arrays have the row or the link first, and tangents last, padded to whole SIMD vectors. Those past
the first few leave out A_ij: they follow a particle whose neighbours do not yield.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from langevinfit.data.neighbours import Neighbours
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.compiling import bare_kernel, inlined
from langevinfit.numerics.simd import WIDTH, aligned, broadcast, vector

# Of |A_ij| times the time step. A pair below it would change Q by about 1e-4, and is not linked.
_NEGLIGIBLE = 0.01


class Links:
    """The pairs whose covariance is followed. Each is two slots of the list of neighbours."""

    def __init__(self, neighbours: Neighbours) -> None:
        self.neighbours = neighbours
        self.of_slot = np.zeros(len(neighbours.other), np.int32)  # from 1 up; 0 if not linked
        self.ends = np.zeros((0, 4), np.int64)  # i, j, the slot of j in i's list, and the reverse

    def extend(self, slopes: Floats, duration: Floats) -> None:
        """Also link the pairs that these A_ij couple."""
        near, new = self.neighbours, np.empty((len(self.of_slot) // 2, 4), np.int64)
        lists = near.first, near.other, near.first.copy(), self.of_slot
        count = _link(lists, slopes, duration, len(self.ends), new)
        self.ends = np.concatenate([self.ends, new[:count]])


class LinearCrowd(NamedTuple):
    """One substep, over which the slopes are constant."""

    A: Floats  # (rows, n, n)
    slopes: Floats  # (slots, forced, n), the forced rows of A_ij
    links: Links
    h: Floats  # (rows,)
    terms: int  # of the Taylor series in h

    def means(self, Y: Floats, source: Floats, joint: int) -> list[list[Floats]]:
        """[Y] averaged over the substep, and at its end. Y is (rows, n, tangents)."""
        near = self.links.neighbours
        return self._series(_mean_term, (near.first, near.other), source, joint, Y)

    def covariances(self, P: Floats, C: Floats, source: Floats, joint: int) -> list[list[Floats]]:
        """[P, C] likewise, each (rows or links, n, n, tangents). The `source` is 2 D, as large."""
        return self._series(_covariance_term, self.links.ends, source, joint, P, C)

    def _series(
        self, term: Callable[..., None], lists: Any, source: Floats, joint: int, *start: Floats
    ) -> list[list[Floats]]:
        """Horner's scheme, X <- X0 + h X' / k. Its last value but one is the average over time."""
        coupled = 1.0 * (np.arange(joint + -joint % WIDTH) < joint)
        old, new = ([aligned(part.shape) for part in start] for _ in range(2))
        for k in range(self.terms, 0, -1):
            fixed = self.A, self.slopes, lists, self.h / k, source, coupled
            term(fixed, start, start if k == self.terms else tuple(old), tuple(new))
            old, new = new, old
        return [new, old]


@bare_kernel
def _link(lists: Any, slopes: Floats, duration: Floats, known: int, new: Ints) -> int:
    """Each row's list is in order, so a cursor in the other row's list finds the reverse slot."""
    (first, other, cursor, of_slot), count = lists, 0
    for i in range(len(duration)):
        for slot in range(first[i], first[i + 1]):
            j = other[slot]
            if j < i:
                continue
            back, square = cursor[j], 0.0
            cursor[j] += 1
            for a in range(slopes.shape[1]):
                for b in range(slopes.shape[2]):
                    square += slopes[slot, a, b] ** 2 + slopes[back, a, b] ** 2
            if not of_slot[slot] and square * duration[i] ** 2 > 2 * _NEGLIGIBLE**2:
                new[count, 0], new[count, 1], new[count, 2], new[count, 3] = i, j, slot, back
                count += 1
                of_slot[slot] = of_slot[back] = known + count
    return count


@bare_kernel
def _mean_term(fixed: Any, start: Any, old: Any, new: Any) -> None:
    (A, slopes, (first, other), h, source, coupled), Y = fixed, old[0]
    forced, n = slopes.shape[1:]
    for i in range(len(Y)):
        for tangent in range(0, Y.shape[2], WIDTH):
            t = vector(tangent)
            for a in range(n):
                total = broadcast(0.0)
                if a >= n - forced and tangent < len(coupled):
                    for slot in range(first[i], first[i + 1]):
                        for m in range(n):
                            total += (
                                slopes[slot, a - n + forced, m] * Y[np.int64(other[slot]), m, t]
                            )
                    total *= coupled[t]
                for m in range(n):
                    total += A[i, a, m] * Y[i, m, t]
                new[0][i, a, t] = start[0][i, a, t] + h[i] * (total + source[i, a, t])


@bare_kernel
def _covariance_term(fixed: Any, start: Any, old: Any, new: Any) -> None:
    (A, _, _, h, source, coupled), (P, C), n = fixed, old, fixed[0].shape[1]
    for i in range(len(P)):
        for tangent in range(0, P.shape[3], WIDTH):
            t = vector(tangent)
            for a in range(n):
                for b in range(a + 1):
                    total = source[i, a, b, t]
                    for m in range(n):
                        total += A[i, a, m] * P[i, m, b, t] + A[i, b, m] * P[i, m, a, t]
                    new[0][i, a, b, t] = new[0][i, b, a, t] = start[0][i, a, b, t] + h[i] * total
    for link in range(len(C)):
        for tangent in range(0, len(coupled), WIDTH):
            _link_term(fixed, start[1], old, new, link, vector(tangent))


@inlined
def _link_term(fixed: Any, start: Floats, old: Any, new: Any, link: int, t: slice) -> None:
    """The next term of one C_ij, and what C_ij adds to those of P_i and P_j."""
    (A, slopes, ends, h, _, coupled), (P, C), (next_P, next_C) = fixed, old, new
    i, j, slot, back = ends[link, 0], ends[link, 1], ends[link, 2], ends[link, 3]
    n = A.shape[1]
    free = n - slopes.shape[1]
    for a in range(n):
        for b in range(n):
            of_i, of_j = broadcast(0.0), broadcast(0.0)
            for m in range(n):
                of_i += A[i, a, m] * C[link, m, b, t]
                of_j += A[j, b, m] * C[link, a, m, t]
            if a >= free:
                to_i = broadcast(0.0)
                for m in range(n):
                    of_i += slopes[slot, a - free, m] * P[j, m, b, t]
                    to_i += slopes[slot, a - free, m] * C[link, b, m, t]
                next_P[i, a, b, t] += h[i] * to_i
                next_P[i, b, a, t] += h[i] * to_i
            if b >= free:
                to_j = broadcast(0.0)
                for m in range(n):
                    of_j += slopes[back, b - free, m] * P[i, a, m, t]
                    to_j += slopes[back, b - free, m] * C[link, m, a, t]
                next_P[j, a, b, t] += h[j] * to_j
                next_P[j, b, a, t] += h[j] * to_j
            next_C[link, a, b, t] = start[link, a, b, t] + coupled[t] * (h[i] * of_i + h[j] * of_j)
