"""The kernels of one Runge-Kutta step, each for a batch of points `k`.

The state z has n components, and then perhaps averages of its first few, which make N. The force is
the slope of the last d of the n. Any before those are positions, whose velocities come n - d places
later. The slope of an average is `gate` times what it averages. A = d slope / dz.
"""

from typing import Any

import numpy as np

from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.compiling import bare_kernel, inlined
from langevinfit.numerics.simd import BATCH, aligned, batch, batch_within, zeros

STAGES = 4  # a scheme with fewer gives the others no weight
GAUSS_NODES = 0.5 + np.sqrt(0.15) * np.array([-1.0, 0.0, 1.0])  # the part of the step that is left
_u = GAUSS_NODES[:, None]
# A cubic at those nodes, from its value and slope at 0 and at 1; times sqrt(2 * weight).
_CUBIC = np.sqrt(np.array([[5.0], [8.0], [5.0]]) / 9) * np.hstack(
    [(1 + 2 * _u) * (1 - _u) ** 2, _u * (1 - _u) ** 2, _u**2 * (3 - 2 * _u), _u**2 * (_u - 1)]
)


@bare_kernel
def next_stage(node: float, given: Any, out: Any) -> None:
    """z0 + t slope and P0 + t (A P + P A^T + 2 D), for t = node * h, from the stage (z, P)."""
    z0, P0, z, P, force, jacobian, gate, D, h = given
    d, n, points = jacobian.shape
    for start in range(0, points, BATCH):
        k = batch_within(start, points)
        time = node * h[k]
        for i in range(len(z)):
            out[0][i, k] = z0[i, k] + time * _slope(z, force, gate, n, i, k)
            for j in range(i + 1):
                growth = _turned(P, jacobian, gate, i, j, k) + _turned(P, jacobian, gate, j, i, k)
                if n - d <= j and i < n:
                    growth += 2.0 * D[i - n + d, j - n + d, k]
                out[1][i, j, k] = out[1][j, i, k] = P0[i, j, k] + time * growth


@inlined
def _slope(z: Floats, force: Floats, gate: Floats, n: int, i: int, k: slice) -> Floats:
    if i >= n:
        return gate[k] * z[i - n, k]
    positions = n - len(force)
    return z[positions + i, k] if i < positions else force[i - positions, k]


@inlined
def _turned(P: Floats, jacobian: Floats, gate: Floats, i: int, j: int, k: slice) -> Floats:
    """(A P)_ij"""
    d, n, _ = jacobian.shape
    if i >= n:
        return gate[k] * P[i - n, j, k]
    if i < n - d:
        return P[n - d + i, j, k]
    total = zeros(k)
    for m in range(n):
        total += jacobian[i - n + d, m, k] * P[m, j, k]
    return total


def room(size: int, dim: int) -> tuple[Floats, ...]:
    """For `finish` to work in: the responses, their products with A or P, the pushes and kicks."""
    shapes = [(STAGES, size, size)] * 2 + [(STAGES, size, dim), (len(GAUSS_NODES), size, dim)]
    return tuple(aligned((*shape, BATCH)) for shape in shapes)


@bare_kernel
def finish(fixed: Any, given: Any, out: Any) -> None:
    """The transition, from all stages. The outputs that are not wanted have no rows."""
    nodes, weights, entries, by_jacobian, (response, work, push, kick) = fixed
    h, root_h, gate, D, z, P, force, jacobian, terms = given
    end, cov, J, Q, R, B, dQ, responses, kicks = out
    d, n, points = jacobian[0].shape
    here, last = batch(0), len(nodes) - 1
    for start in range(0, points, BATCH):
        k = batch_within(start, points)
        _respond(nodes, weights, h, gate, jacobian, response, work, k)
        for i in range(len(end)):
            end[i, k] = z[0][i, k]
            for j in range(len(end)):
                J[i, j, k] = 1.0 * (i == j)
        for s in range(len(nodes)):
            weight, state, value = weights[s] * h[k], z[s], force[s]
            for i in range(len(end)):
                end[i, k] += weight * _slope(state, value, gate, n, i, k)
                for j in range(len(end)):
                    J[i, j, k] += weight * work[s, i, j, here]
                for a in range(d):
                    push[s, i, a, here] = weight * response[s, i, n - d + a, here]
        _kick(h, root_h, J, jacobian[0], jacobian[last], gate, 1.0 * (last > 0), kick, k)
        _force_slopes(push, terms, entries, R, B, k)
        _noise(kick, D, Q, dQ, len(kicks) == 0, k)
        _sandwich(J, P[0], Q, work, cov, k)
        if by_jacobian:
            _jacobian_slopes(len(nodes), response, P, push, work, n, dQ, k)
        _keep(response, responses, k)
        _keep(kick, kicks, k)


@inlined
def _respond(
    nodes: Floats,
    weights: Floats,
    h: Floats,
    gate: Floats,
    jacobians: Any,
    response: Floats,
    pulled: Floats,
    k: slice,
) -> None:
    """Backwards through the stages: the response is the Jacobian from a stage's time to the end.

    That is how the end moves with its slope, per unit of its weight. `pulled` is response * A.
    """
    here, size = batch(0), response.shape[1]
    for s in range(len(nodes) - 1, -1, -1):
        jacobian, later = jacobians[s], min(s + 1, len(nodes) - 1)
        d, n, _ = jacobian.shape
        reach = nodes[later] * weights[later] / weights[s] * h[k]
        for i in range(size):
            for j in range(size):
                carried = reach * pulled[later, i, j, here] if later > s else zeros(k)
                response[s, i, j, here] = carried + 1.0 * (i == j)
            for j in range(n):
                is_velocity = n - d <= j < 2 * (n - d)
                total = response[s, i, j - n + d, here] if is_velocity else zeros(k)
                if j < size - n:
                    total += response[s, i, n + j, here] * gate[k]
                for a in range(d):
                    total += response[s, i, n - d + a, here] * jacobian[a, j, k]
                pulled[s, i, j, here] = total
            for j in range(n, size):
                pulled[s, i, j, here] = 0.0


@inlined
def _entry(jacobian: Floats, gate: Floats, i: int, j: int, k: slice) -> Floats:
    """A_ij, for j < n."""
    d, n, _ = jacobian.shape
    if i >= n:
        return gate[k] * (1.0 * (j == i - n))
    return zeros(k) + 1.0 * (j == n - d + i) if i < n - d else jacobian[i - n + d, j, k]


@inlined
def _kick(
    h: Floats,
    root_h: Floats,
    J: Floats,
    first: Floats,
    last: Floats,
    gate: Floats,
    order: float,
    kick: Floats,
    k: slice,
) -> None:
    """Q = integral of K(s) 2D K(s)^T = sum of kick D kick^T; K(s) takes a kick at s to the end.

    A Gauss quadrature keeps Q positive at any step. K is the cubic through its values and slopes at
    both ends, so Q is exact for a free particle, with or without inertia and blur. Its slope at the
    start is J A, or A alone for a scheme of `order` 0 in it.
    """
    d, n, _ = first.shape
    for i in range(len(J)):
        for a in range(d):
            j = n - d + a
            early = (1.0 - order) * _entry(first, gate, i, j, k)
            for m in range(len(J)):
                early += order * J[i, m, k] * _entry(first, gate, m, j, k)
            late = _entry(last, gate, i, j, k)
            for g in range(len(_CUBIC)):
                values = _CUBIC[g, 0] * (i == j) + _CUBIC[g, 2] * J[i, j, k]
                slopes = _CUBIC[g, 1] * late + _CUBIC[g, 3] * early
                kick[g, i, a, batch(0)] = root_h[k] * (values + h[k] * slopes)


@inlined
def _force_slopes(push: Floats, terms: Any, entries: Ints, R: Floats, B: Floats, k: slice) -> None:
    """R is the sum of the pushes. B[:, j] is that of push[:, axis] * terms[row], over `entries`."""
    here, (first, second, third, last) = batch(0), terms
    for i in range(len(R)):
        for a in range(R.shape[1]):
            total = zeros(k)
            for s in range(STAGES):
                total += push[s, i, a, here]
            R[i, a, k] = total
        for j in range(B.shape[1]):
            B[i, j, k] = 0.0
        for entry in range(len(entries)):
            j, axis, row = entries[entry, 0], entries[entry, 1], entries[entry, 2]
            total = push[0, i, axis, here] * first[row, k] + push[1, i, axis, here] * second[row, k]
            total += push[2, i, axis, here] * third[row, k] + push[3, i, axis, here] * last[row, k]
            B[i, j, k] += total


@inlined
def _noise(kick: Floats, D: Floats, Q: Floats, dQ: Floats, constant: bool, k: slice) -> None:
    """dQ by each packed coordinate of a constant D. Q is left at zero for any other."""
    here = batch(0)
    for i in range(len(Q)):
        for j in range(i + 1):
            total, m = zeros(k), 0
            for a in range(len(D) * constant):
                for b in range(a, len(D)):
                    part = zeros(k)
                    for g in range(len(_CUBIC)):
                        part += kick[g, i, a, here] * kick[g, j, b, here]
                        part += kick[g, j, a, here] * kick[g, i, b, here]
                    dQ[i, j, m, k] = dQ[j, i, m, k] = part
                    total, m = total + part * D[a, b, k] * (0.5 if a == b else 1.0), m + 1
            Q[i, j, k] = Q[j, i, k] = total


@inlined
def _sandwich(J: Floats, P: Floats, Q: Floats, work: Floats, out: Floats, k: slice) -> None:
    """J P J^T + Q"""
    for i in range(len(J)):
        for j in range(len(J)):
            total = zeros(k)
            for m in range(len(J)):
                total += J[i, m, k] * P[m, j, k]
            work[0, 0, j, batch(0)] = total
        for j in range(i + 1):
            total = Q[i, j, k]
            for m in range(len(J)):
                total += work[0, 0, m, batch(0)] * J[j, m, k]
            out[i, j, k] = out[j, i, k] = total


@inlined
def _jacobian_slopes(
    stages: int,
    response: Floats,
    covs: Any,
    push: Floats,
    shared: Floats,
    n: int,
    dQ: Floats,
    k: slice,
) -> None:
    """By dF_a/dz_b: the sum of push[:, a] shared[:, b]^T and its transpose, as the last directions.

    `shared` is the covariance of the end with the state at each stage.
    """
    here, size, d = batch(0), len(dQ), push.shape[2]
    for s in range(stages):
        P = covs[s]
        for i in range(size):
            for b in range(n):
                total = zeros(k)
                for m in range(size):
                    total += response[s, i, m, here] * P[m, b, k]
                shared[s, i, b, here] = total
    for i in range(size):
        for j in range(i + 1):
            direction = dQ.shape[2] - d * n
            for a in range(d):
                for b in range(n):
                    one, other = zeros(k), zeros(k)
                    for s in range(STAGES):
                        one += push[s, i, a, here] * shared[s, j, b, here]
                        other += push[s, j, a, here] * shared[s, i, b, here]
                    dQ[i, j, direction, k] = dQ[j, i, direction, k] = one + other
                    direction += 1


@inlined
def _keep(work: Floats, out: Floats, k: slice) -> None:
    for s in range(len(out)):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                out[s, i, j, k] = work[s, i, j, batch(0)]
