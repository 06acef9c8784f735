"""All the Runge-Kutta substeps of a polynomial force in one kernel.

It runs the same kernels as `step` and `Transition.then`, but on a tile of points at a time. So the
stages stay in the cache, and Python has no part in them.
"""

from collections.abc import Hashable
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from langevinfit.discretise.bending import bending, bending_room
from langevinfit.discretise.equation import Equation, Interval, Want
from langevinfit.discretise.rate import FEW, Limits, arrive, divide, rate_room, rates
from langevinfit.discretise.stages import STAGES, finish, next_stage
from langevinfit.discretise.step import SCHEMES, finishing
from langevinfit.discretise.transition import Transition, carry, compose
from langevinfit.discretise.varying import cumulant_room, third_cumulant
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import contiguous, turn_tensor
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.calls import Call, Packed, invoke, opened
from langevinfit.numerics.compiling import inner
from langevinfit.numerics.simd import BATCH, aligned, aligned_each, batch, empty
from langevinfit.terms.functions.polynomial import Coefficients, gaussian_moments

_NUMBERS, _LONGEST = 30_000, 7 * BATCH  # in a tile's transition, and its points


class _Tile(NamedTuple):
    """The work on one tile, and where to copy its points from and to.

    A point's progress is its mean, its covariance, its time left and its count of substeps.
    """

    work: Call  # of `_until_few`
    start: tuple[Floats, ...]  # the progress, the gate, D and its gradient
    before: tuple[Floats, ...]  # the rest of the transition so far
    # The progress after a substep, and the rest of its transition: alone, and after the one before.
    outcomes: tuple[tuple[Floats, ...], tuple[Floats, ...]]


class FusedSteps:
    """For states of N components. It has room to work in, so each thread needs its own."""

    def __init__(self, equation: Equation, N: int, want: Want, varies: bool) -> None:
        """If D `varies` from point to point, the intervals have its gradient."""
        assert equation.polynomial
        moments, *coefficients = equation.polynomial
        self.force = Coefficients(moments, *(np.empty(own.shape) for own in coefficients))
        self._limits = np.empty(len(Limits._fields))
        self._layout, self._bends = equation.layout, equation.bends
        self._want, self._varies = want, varies
        self._fixed, self._shapes = finishing(equation, SCHEMES["rk4"], N, want)
        self._kept = [*self._shapes[:6], (N * (Want.SKEW in want),) * 3, self._shapes[6]]
        self.size = min(max(_NUMBERS // sum(map(prod, self._kept)) // BATCH, 1) * BATCH, _LONGEST)
        wide = self._tile(self.size)
        narrow = self._tile(BATCH) if self.size > BATCH else wide
        self._tiles = Packed(((*wide,), (*narrow,)))

    @staticmethod
    def kind(equation: Equation, N: int, want: Want, varies: bool) -> Hashable:
        """What two must share, for one to do the work of the other."""
        assert equation.polynomial
        terms = *equation.polynomial.moments.powers, equation.drift.entries.tobytes()
        return terms, equation.layout, equation.bends, N, want, varies

    def take(self, equation: Equation, limits: Limits) -> None:
        """Take the values of an equation of its `kind`, as it must before any step."""
        assert equation.polynomial
        for own, given in zip(self.force[1:], equation.polynomial[1:], strict=True):
            own[:] = given
        self._limits[:] = limits

    def __call__(self, interval: Interval, gate: Floats) -> tuple[Transition, Floats]:
        """The transition of each point, and how many substeps it took.

        There must be a `BATCH` of points or more, each with its own D.
        """
        total, taken = self.room(len(gate))
        self.bound(interval, gate, total, taken)()
        return total, taken

    def room(self, points: int) -> tuple[Transition, Floats]:
        """For what a call returns."""
        return Transition(*[empty((*shape, points)) for shape in self._kept]), np.empty(points)

    def bound(self, interval: Interval, gate: Floats, total: Transition, taken: Floats) -> Call:
        """The call that fills this `room`. If its first integer is 1, the interval follows the
        transition that is there, and the points must fill whole tiles."""
        (z, cov, _, span, D, gradient), points = interval, len(gate)
        given = z, cov, span, np.zeros(points), gate, D, gradient if self._varies else z[:0]
        found = flat(*total[:2], np.empty(points), taken, *total[2:])
        return Call(_take_substeps, self._tiles, flat(*given), found, np.empty(points, np.int64))

    def _tile(self, size: int) -> _Tile:
        tiles = partial(aligned_each, size)

        def by_stage(*shape: int) -> tuple[Floats, ...]:
            return tuple(aligned((STAGES, *shape, size)))

        force, n, d = self.force, self._layout.size, self._layout.n_forced
        (N,), cumulant, weights = self._kept[0], self._kept[6], self._fixed[1]
        left, taken, h, root, gate, D = tiles((), (), (), (), (), (d, d))
        z, P, sums = by_stage(N), by_stage(N, N), by_stage(d + d * n)
        F, A = tuple(own[:d] for own in sums), tuple(own[d:].reshape(d, n, size) for own in sums)
        terms = by_stage(len(force.moments.powers) * (Want.THETA in self._want))
        end, cov, J, Q, R, B, dQ, responses, _ = results = tuple(tiles(*self._shapes))
        moments = force.moments.fixed(force.slopes, force.centre), sums
        stages, division = (h, root, gate, D, z, P, F, A, terms), (rate_room(n, d), left, taken)
        step = Call(_step, moments, self._limits, division, self._fixed, stages, results)

        gradient, bent = tiles((symmetric.count(d) * self._varies, n), (n, n, d * self._bends))
        of_D, own, earlier, both = tiles(*[cumulant] * 4)
        own, skew = own if self._bends else of_D, None
        if Want.SKEW in self._want:
            second = force.moments.fixed(force.curvature, force.centre), *flat(bent)
            rooms = cumulant_room(weights, N, n, d), bending_room(weights, N, n)
            sources = (gradient,) * STAGES, bent, of_D
            skew = Call(_skew, rooms, second, (h, z[STAGES // 2], P, responses), sources, own)

        J0, Q0, R0, B0, dQ0, whole_J = tiles(*self._shapes[2:7], (N, N))
        given, totals = (J, Q0[:, :, None], R0, B0, dQ0), (Q[:, :, None], R, B, dQ)
        room = aligned((N + 1, N, BATCH))
        join = Call(_join, room, given, totals, J0, whole_J, (J, earlier, own), both)

        start, before = (
            flat(z[0], P[0], left, taken, gate, D, gradient),
            flat(J0, Q0, R0, B0, earlier, dQ0),
        )
        alone = flat(end, cov, left, taken, J, Q, R, B, own, dQ)
        outcomes = alone, flat(end, cov, left, taken, whole_J, Q, R, B, both, dQ)
        work = Call(_until_few, step, skew or 0, join, start[:2] + before, outcomes)
        return _Tile(work, start, before, outcomes)


def flat(*arrays: Any) -> tuple[Floats, ...]:
    """With two axes each, of which the point is the last."""
    return tuple([contiguous(own).reshape(-1, own.shape[-1]) for own in arrays])


@inner
def _take_substeps(bound: Any, resumes: int, _: int) -> int:
    """Points that take longer than most of their tile are gathered into new tiles, in rounds."""
    tiles, given, found, places = opened(bound)
    count, gathered = len(places), False
    while count:
        work, start, before, outcomes = tiles[int(count < tiles[0][1][0].shape[1])]
        size = start[0].shape[1]
        for first in range(0, count, size):
            begin, own = min(first, count - size), places[first : min(first + size, count)]
            if gathered:
                _gather(found[:4] + given[4:] + found[4:], own, start + before)
                _scatter(outcomes[invoke(work, 1, 0)], own, found)
                continue
            _copy(given, begin, start, 0, size)
            if resumes:
                _copy(found[4:], begin, before, 0, size)
            _copy(outcomes[invoke(work, resumes, 0)], 0, found, begin, size)
        count, gathered = 0, True
        for k in range(len(places)):
            places[count] = k
            count += found[2][0, k] > 0
    return count


@inner
def _until_few(bound: Any, joins: int, _: int) -> int:
    """Substeps until few of the tile's points are under way. Returns which outcome holds."""
    step, skew, join, start, outcomes = opened(bound)
    while True:
        under_way, size = invoke(step, 0, 0), start[0].shape[1]
        if skew:
            invoke(skew, 0, 0)
        if joins:
            invoke(join, 0, 0)
        if under_way <= FEW * size:
            return joins
        _copy(outcomes[joins][:2] + outcomes[joins][4:], 0, start, 0, size)
        joins = 1


@inner
def _step(bound: Any, _: int, __: int) -> int:
    """One substep. Returns how many points are still under way."""
    (moments, sums), given, (room, left, taken), fixed, stages, results = opened(bound)
    (h, root, gate, D, z, P, F, A, terms), n = stages, stages[7][0].shape[1]
    limits = Limits(given[0], given[1], given[2])
    for s in range(STAGES):
        if s:
            earlier = z[0], P[0], z[s - 1], P[s - 1], F[s - 1], A[s - 1], gate, D, h
            next_stage(fixed[0][s], earlier, (z[s], P[s]))
        gaussian_moments(moments, (z[s][:n], P[s]), (sums[s], terms[s]))
        if not s:
            rates(room, (A[0],), (h,))
            divide(limits, h, left, taken)
            for k in range(len(h)):
                root[k] = np.sqrt(h[k])
    finish(fixed, stages, results)
    return arrive(limits, h, left, taken, results[0], results[1])


@inner
def _skew(bound: Any, _: int, __: int) -> int:
    rooms, (moments, second), (h, middle, P, responses), sources, total = opened(bound)
    gradients, curvature, of_D = sources
    if len(gradients[0]):
        third_cumulant(rooms[0], (h, responses, P, gradients), (of_D,))
    if len(second):
        gaussian_moments(moments, (middle[: len(curvature)], P[STAGES // 2]), (second, second[:0]))
        bending(rooms[1], (h, responses, P, curvature, of_D), (total,))
    return 0


@inner
def _join(bound: Any, _: int, __: int) -> int:
    work, given, totals, J, product, skews, both = opened(bound)
    compose(work[0], given, totals)
    for i in range(len(J)):
        for j in range(len(J)):
            for k in range(0, J.shape[2], BATCH):
                product[i, j, batch(k)] = 0.0
    carry(given[0], J, product)
    if len(both):
        turn_tensor(work, skews, (both,))
    return 0


@inner
def _copy(sources: Any, start: int, targets: Any, place: int, count: int) -> None:
    for part in range(len(sources)):
        source, target = sources[part], targets[part]
        for row in range(len(source)):
            for k in range(0, count, BATCH):
                target[row, batch(place + k)] = source[row, batch(start + k)]


@inner
def _gather(sources: Any, places: Ints, targets: Any) -> None:
    """Any further points of the targets stay as they are, but have no time left."""
    for part in range(len(sources)):
        source, target = sources[part], targets[part]
        for row in range(len(source)):
            for k in range(len(places)):
                target[row, k] = source[row, np.uint64(places[k])]
    targets[2][0, len(places) :] = 0.0


@inner
def _scatter(sources: Any, places: Ints, targets: Any) -> None:
    for part in range(len(sources)):
        source, target = sources[part], targets[part]
        for row in range(len(source)):
            for k in range(len(places)):
                target[row, np.uint64(places[k])] = source[row, k]
