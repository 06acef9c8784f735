"""A whole Runge-Kutta substep of a polynomial force in one kernel.

It runs the same kernels as `step` and `Transition.then`, but on a tile of points at a time. So the
stages stay in the cache, and Python has no part in them.
"""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from langevinfit.discretise.bending import bending, bending_room
from langevinfit.discretise.equation import Equation, Interval, Want
from langevinfit.discretise.rate import divide, rate_room, rates
from langevinfit.discretise.stages import STAGES, finish, next_stage
from langevinfit.discretise.step import SCHEMES, Shape, finishing
from langevinfit.discretise.transition import Transition, carry, compose
from langevinfit.discretise.varying import cumulant_room, third_cumulant
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import turn_tensor
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.compiling import bare_kernel, inlined
from langevinfit.numerics.simd import BATCH, aligned, batch, empty
from langevinfit.terms.functions.polynomial import gaussian_moments

_NUMBERS, _LONGEST = 30_000, 8 * BATCH  # in a tile's transition, and its points


class _Tile(NamedTuple):
    """The arguments of `_step`, `_skew` and `_join`; and where in those to copy from and to."""

    step: Any
    skew: Any  # None unless it is wanted
    join: Any
    start: tuple[Floats, ...]  # the substep's
    before: tuple[Floats, ...]  # the transition before it
    alone: tuple[Floats, ...]  # its own, and then its length
    joined: tuple[Floats, ...]  # that of both, likewise


class FusedSteps:
    """For states of N components. It has room to work in, so each thread needs its own."""

    def __init__(self, equation: Equation, N: int, want: Want, varies: bool) -> None:
        """If D `varies` from point to point, the intervals have its gradient."""
        assert equation.polynomial
        self._force, self._layout = equation.polynomial, equation.layout
        self._want, self._bends, self._varies = want, equation.bends, varies
        self._fixed, self._shapes = finishing(equation, SCHEMES["rk4"], N, want)
        self._kept = [*self._shapes[:6], (N * (Want.SKEW in want),) * 3, self._shapes[6]]
        self._size = min(max(_NUMBERS // sum(map(prod, self._kept)) // BATCH, 1) * BATCH, _LONGEST)
        self._tiles = dict[int, _Tile]()

    def __call__(
        self, interval: Interval, gate: Floats, before: Transition | None, limits: tuple[float, ...]
    ) -> tuple[Transition, Floats]:
        """What went `before` and then one substep, with its length. `limits` are for `divide`.

        There must be a `BATCH` of points or more, each with its own D.
        """
        points = len(gate)
        size = self._size if points >= self._size else BATCH
        tile = self._tiles[size] = self._tiles.get(size) or self._tile(size)
        gradient = interval.gradient if self._varies else interval.z[:0]
        start = _flat([interval.span, gate, interval.D, interval.z, interval.cov, gradient])
        *out, h = (empty((*shape, points)) for shape in (*self._kept, ()))
        moves = start, tile.start, tile.joined if before else tile.alone, _flat([*out, h])
        earlier = before and (_flat(before[2:]), tile.before, tile.join)
        _substep(limits, tile.step, tile.skew, earlier, moves)
        return Transition(*out), h

    def _tile(self, size: int) -> _Tile:
        def tiles(*shapes: Shape) -> list[Floats]:
            return [aligned((*shape, size)) for shape in shapes]

        def by_stage(*shape: int) -> tuple[Floats, ...]:
            return tuple(aligned((STAGES, *shape, size)))

        force, n, d = self._force, self._layout.size, self._layout.n_forced
        (N,), cumulant, weights = self._kept[0], self._kept[6], self._fixed[1]
        left, h, root, gate, D = tiles((), (), (), (), (d, d))
        z, P, sums = by_stage(N), by_stage(N, N), by_stage(d + d * n)
        F, A = tuple(own[:d] for own in sums), tuple(own[d:].reshape(d, n, size) for own in sums)
        terms = by_stage(len(force.moments.powers) * (Want.THETA in self._want))
        end, cov, J, Q, R, B, dQ, responses, _ = results = tuple(tiles(*self._shapes))
        moments, stages = force.moments.fixed(force.slopes, force.centre), (z, P, F, A, terms)
        step = (
            moments,
            sums,
            rate_room(n, d),
            left,
            self._fixed,
            (h, root, gate, D, *stages),
            results,
        )

        gradient, bent = tiles((symmetric.count(d) * self._varies, n), (n, n, d * self._bends))
        of_D, own, earlier, both = tiles(*[cumulant] * 4)
        own = own if self._bends else of_D
        second = force.moments.fixed(force.curvature, force.centre), bent.reshape(-1, size)
        rooms = cumulant_room(weights, N, n, d), bending_room(weights, N, n)
        skew = rooms, second, responses, (gradient,) * STAGES, bent, of_D, own

        J0, Q0, R0, B0, dQ0, whole_J = tiles(*self._shapes[2:7], (N, N))
        given, totals = (J, Q0[:, :, None], R0, B0, dQ0), (Q[:, :, None], R, B, dQ)
        join = aligned((N + 1, N, BATCH)), given, totals, J0, whole_J, (J, earlier, own), both
        return _Tile(
            *(step, skew if Want.SKEW in self._want else None, join),
            start=_flat([left, gate, D, z[0], P[0], gradient]),
            before=_flat([J0, Q0, R0, B0, earlier, dQ0]),
            alone=_flat([end, cov, J, Q, R, B, own, dQ, h]),
            joined=_flat([end, cov, whole_J, Q, R, B, both, dQ, h]),
        )


def _flat(arrays: Any) -> tuple[Floats, ...]:
    """With two axes each, of which the point is the last."""
    return tuple([np.ascontiguousarray(own).reshape(-1, own.shape[-1]) for own in arrays])


@bare_kernel
def _substep(limits: Any, step: Any, skew: Any, before: Any, moves: Any) -> None:
    """It is compiled without `skew` and `before` where those are None."""
    given, start, found, out = moves
    points, size = given[0].shape[1], start[0].shape[1]
    for first in range(0, points, size):
        begin = min(first, points - size)
        _copy(given, begin, start, 0, size)
        _step(limits, step)
        if skew is not None:
            _skew(step[5], skew)
        if before is not None:
            _copy(before[0], begin, before[1], 0, size)
            _join(before[2])
        _copy(found, 0, out, begin, size)


@bare_kernel
def _step(limits: Any, step: Any) -> None:
    moments, sums, room, left, fixed, stages, results = step
    (h, root, gate, D, z, P, F, A, terms), n = stages, stages[7][0].shape[1]
    for s in range(STAGES):
        if s:
            earlier = z[0], P[0], z[s - 1], P[s - 1], F[s - 1], A[s - 1], gate, D, h
            next_stage(fixed[0][s], earlier, (z[s], P[s]))
        gaussian_moments(moments, (z[s][:n], P[s]), (sums[s], terms[s]))
        if not s:
            rates(room, (A[0],), (h,))
            divide(h, left, limits[0], limits[1], limits[2])
            for k in range(len(h)):
                root[k] = np.sqrt(h[k])
    finish(fixed, stages, results)


@bare_kernel
def _skew(stages: Any, skew: Any) -> None:
    rooms, (moments, flat), responses, gradients, curvature, of_D, total = skew
    h, z, P, middle = stages[0], stages[4], stages[5], STAGES // 2
    if len(gradients[0]):
        third_cumulant(rooms[0], (h, responses, P, gradients), (of_D,))
    if len(flat):
        gaussian_moments(moments, (z[middle][: len(curvature)], P[middle]), (flat, flat[:0]))
        bending(rooms[1], (h, responses, P, curvature, of_D), (total,))


@bare_kernel
def _join(join: Any) -> None:
    work, given, totals, J, product, skews, both = join
    compose(work[0], given, totals)
    for i in range(len(J)):
        for j in range(len(J)):
            for k in range(0, J.shape[2], BATCH):
                product[i, j, batch(k)] = 0.0
    carry(given[0], J, product)
    if len(both):
        turn_tensor(work, skews, (both,))


@inlined
def _copy(sources: Any, start: int, targets: Any, place: int, count: int) -> None:
    for part in range(len(sources)):
        source, target = sources[part], targets[part]
        for row in range(len(source)):
            for k in range(0, count, BATCH):
                target[row, batch(place + k)] = source[row, batch(start + k)]
