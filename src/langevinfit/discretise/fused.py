"""A Runge-Kutta step of a polynomial force in one kernel, so that its stages stay in the cache.

It runs the kernels of `stages` on a tile of points at a time, and keeps only the transition.
"""

from math import prod
from typing import Any

import numpy as np

from langevinfit.discretise.stages import STAGES, finish, next_stage
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.compiling import bare_kernel, inlined
from langevinfit.numerics.simd import BATCH, aligned, batch, empty
from langevinfit.terms.functions.polynomial import Coefficients, gaussian_moments

_NUMBERS, _LONGEST = 30_000, 8 * BATCH  # in a tile, and its points


def fused_step(
    force: Coefficients, fixed: Any, given: tuple[Floats, ...], shapes: list[tuple[int, ...]]
) -> tuple[Floats, ...]:
    """The outputs of `finish`, which has these `fixed` arguments, for a `BATCH` of points or more.

    `given` holds h, its root, the gate and D; then the first stage's z, P, force, Jacobian, terms.
    """
    points, (d, n, _), each = len(given[0]), given[7].shape, sum(map(prod, shapes))
    tile = min(max(_NUMBERS // each // BATCH, 1) * BATCH, _LONGEST, points)

    def tiles(*each: tuple[int, ...]) -> tuple[Floats, ...]:
        return tuple(aligned((*shape, tile), np.empty) for shape in each)

    terms = len(given[8])
    z, P, sums = tiles(*((STAGES, *own) for own in (shapes[0], shapes[1], (d + d * n + terms,))))
    stages = (
        z,
        P,
        sums[:, :d],
        sums[:, d : d + d * n].reshape(STAGES, d, n, tile),
        sums[:, d + d * n :],
    )
    inputs = *tiles(*(own.shape[:-1] for own in given[:4])), *(tuple(own) for own in stages)
    results, out = tiles(*shapes), tuple(empty((*shape, points)) for shape in shapes)
    first = *inputs[:4], *(own[0] for own in stages)
    flat = (tuple(map(_flat, parts)) for parts in (given, first, results, out))
    _step(force.fixed(), fixed, inputs, tuple(sums[:, : d + d * n]), results, *flat)
    return out


def _flat(array: Floats) -> Floats:
    return np.ascontiguousarray(array).reshape(-1, array.shape[-1])


@bare_kernel
def _step(
    force: Any,
    fixed: Any,
    inputs: Any,
    sums: Any,
    results: Any,
    given: Any,
    first: Any,
    found: Any,
    out: Any,
) -> None:
    """The last four hold arrays with two axes: each of those `given` is copied to one of the
    `first`, and each that is `found` to one of `out`."""
    (h, _, gate, D, z, P, F, A, terms), nodes = inputs, fixed[0]
    points, tile, n = given[0].shape[1], len(h), A[0].shape[1]
    for start in range(0, points, tile):
        begin = min(start, points - tile)
        for part in range(len(given)):
            _copy(given[part], begin, first[part], 0, tile)
        for s in range(1, STAGES):
            before = z[0], P[0], z[s - 1], P[s - 1], F[s - 1], A[s - 1], gate, D, h
            next_stage(nodes[s], before, (z[s], P[s]))
            gaussian_moments(force, (z[s][:n], P[s]), (sums[s], terms[s]))
        finish(fixed, inputs, results)
        for part in range(len(out)):
            _copy(found[part], 0, out[part], begin, tile)


@inlined
def _copy(source: Floats, start: int, target: Floats, place: int, count: int) -> None:
    for row in range(len(source)):
        for k in range(0, count, BATCH):
            own = min(k, count - BATCH)
            target[row, batch(place + own)] = source[row, batch(start + own)]
