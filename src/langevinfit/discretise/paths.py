"""The linear step of each path of states through an interval, composed from those of its legs.

The last axis of each array holds a value and then its derivatives, as in `inference/kalman.py`.
"""

from typing import Any, NamedTuple

import numpy as np

from langevinfit.numerics.algebra import mirrored
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.compiling import bare_kernel, inlined
from langevinfit.numerics.simd import WIDTH, aligned, vector, zeros


class Legs(NamedTuple):
    """z -> G (z, 1) + noise of covariance Q, over the stretches that make up some intervals."""

    G: Floats  # (states, intervals, legs, N, N + 1, tangents)
    Q: Floats  # (states, intervals, legs, N, N, tangents)
    piece: Ints  # (legs,), in which each lies


class PathSteps(NamedTuple):
    """(z, y) = offset + J z_before + noise. Step k is path k % paths of interval k // paths."""

    J: Floats  # (N, n, steps), values alone
    dJ: Floats  # (steps, N, n, tangents), with zeros in place of the values
    offset: Floats  # (steps, N, tangents)
    Q: Floats  # (steps, N, N, tangents), the lower triangle

    def mapped(self, T: Floats) -> "PathSteps":
        """Of T (z, y) in place of (z, y), for a constant matrix T."""

        def turned(part: Floats) -> Floats:
            return (T @ part.reshape(*part.shape[:2], -1)).reshape(len(part), -1, *part.shape[2:])

        Q = np.moveaxis(mirrored(np.moveaxis(self.Q, -1, 0)), 0, -1)
        J = (T @ self.J.reshape(len(self.J), -1)).reshape(len(T), *self.J.shape[1:])
        parts = J, turned(self.dJ), T @ self.offset, T @ turned(Q)
        found = PathSteps(*(aligned(part.shape) for part in parts))
        for room, part in zip(found, parts, strict=True):
            room[:] = part
        return found


def composed(legs: Legs, paths: Ints, n: int) -> PathSteps:
    """For a state of n components. The paths are in the order of a dictionary."""
    (_, intervals, count, N, _, T), states = legs.G.shape, paths[:, legs.piece].copy()
    steps = intervals * len(paths)
    shapes = (N, n, steps), (steps, N, n, T), (steps, N, T), (steps, N, N, T)
    out = PathSteps(*map(aligned, shapes))
    so_far = aligned((count + 1, N, n + 1, T)), aligned((count + 1, N, N, T))
    so_far[0][0, np.arange(n), np.arange(n), 0] = 1.0
    _compose(legs.G, legs.Q, states, so_far, aligned((N, N, T)), tuple(out))
    return out


@bare_kernel
def _compose(G: Floats, Q: Floats, states: Ints, so_far: Any, half: Floats, out: Any) -> None:
    """`so_far` holds the map after each leg, which the next path shares up to where it differs."""
    (A, S), (J, dJ, offset, total), (paths, legs) = so_far, out, states.shape
    N, n, _ = J.shape
    for interval in range(G.shape[1]):
        for path in range(paths):
            shared = path > 0
            for leg in range(legs):
                state = states[path, leg]
                if not (shared := shared and state == states[path - 1, leg]):
                    own = G[state, interval, leg]
                    carry_map(own, A[leg], A[leg + 1])
                    carry_noise(own, Q[state, interval, leg], S[leg], half, S[leg + 1])
            step = interval * paths + path
            for i in range(N):
                for tangent in range(0, offset.shape[2], WIDTH):
                    k = vector(tangent)
                    offset[step, i, k] = A[legs, i, n, k]
                    for j in range(n):
                        dJ[step, i, j, k] = A[legs, i, j, k]
                    for j in range(i + 1):
                        total[step, i, j, k] = S[legs, i, j, k]
                for j in range(n):
                    J[i, j, step], dJ[step, i, j, 0] = A[legs, i, j, 0], 0.0


@inlined
def dual_product(G: Floats, A: Floats, out: Floats) -> None:
    """out = G A, without G's last column. The product rule counts the value twice."""
    for i in range(len(G)):
        for j in range(A.shape[1]):
            for tangent in range(0, G.shape[2], WIDTH):
                k = vector(tangent)
                total = zeros(k)
                for m in range(len(G)):
                    total += G[i, m, 0] * A[m, j, k] + A[m, j, 0] * G[i, m, k]
                out[i, j, k] = total
            out[i, j, 0] /= 2


@inlined
def carry_map(G: Floats, A: Floats, out: Floats) -> None:
    """out = G (A; 0 1)"""
    dual_product(G, A, out)
    for i in range(len(G)):
        for tangent in range(0, G.shape[2], WIDTH):
            out[i, A.shape[1] - 1, vector(tangent)] += G[i, len(G), vector(tangent)]


@inlined
def carry_noise(G: Floats, Q: Floats, S: Floats, half: Floats, out: Floats) -> None:
    """out = G S G^T + Q, in the lower triangles."""
    N = len(G)
    for i in range(N):
        for j in range(N):
            for tangent in range(0, G.shape[2], WIDTH):
                k = vector(tangent)
                total = zeros(k)
                for m in range(N):
                    a, b = max(m, j), min(m, j)
                    total += G[i, m, 0] * S[a, b, k] + S[a, b, 0] * G[i, m, k]
                half[i, j, k] = total
            half[i, j, 0] /= 2
        for j in range(i + 1):
            for tangent in range(0, G.shape[2], WIDTH):
                k = vector(tangent)
                total = Q[i, j, k]
                for m in range(N):
                    total += G[j, m, 0] * half[i, m, k] + half[i, m, 0] * G[j, m, k]
                out[i, j, k] = total
            out[i, j, 0] = (out[i, j, 0] + Q[i, j, 0]) / 2
