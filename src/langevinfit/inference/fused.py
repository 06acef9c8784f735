"""A pass over a block in one kernel, for a polynomial force under a constant D.

A few rows at a time go through the kernels that `Linearised.steps` and `Sweep` call on whole
blocks. So their steps and tangents stay in the cache, and threads seldom wait for Python.
"""

from functools import cached_property, partial
from typing import Any

import numpy as np

from langevinfit.data.points import Covariates
from langevinfit.discretise.equation import Interval, Want
from langevinfit.discretise.fused import FusedSteps, flat
from langevinfit.discretise.runge_kutta import shutter_phases
from langevinfit.discretise.second_order import add_second_order, second_order_room
from langevinfit.discretise.stages import next_stage
from langevinfit.inference import kalman
from langevinfit.inference.chains import Turn
from langevinfit.inference.filtered import Gaussian
from langevinfit.inference.forward import ForwardFilter
from langevinfit.inference.linearised import MOMENT, Linearised
from langevinfit.inference.steps import InitialSlopes, Steps
from langevinfit.inference.sums import Runs
from langevinfit.inference.tiled import JOINED, TiledSweep, sums_plainly, tile_room
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.calls import Call, invoke, opened
from langevinfit.numerics.compiling import bare_kernel, inlined, inner
from langevinfit.numerics.simd import BATCH, aligned, batch, zeros
from langevinfit.numerics.spares import Spares
from langevinfit.terms.functions.polynomial import gaussian_moments

_FEWEST = 1000  # rows; fewer would not repay the wait for the compiler


class FusedSweep(TiledSweep):
    """It also works out the steps tile by tile."""

    @property
    def _joined(self) -> int:
        return JOINED

    @staticmethod
    def suits(linearised: Linearised, want: Want) -> bool:
        """Whether nothing in the model or the data needs more than the kernels here do."""
        model, about = linearised.model, linearised.about
        layout, observation = model.layout, model.observation
        fits_blur = observation.has_blur and observation.fits_exposure and Want.HELD not in want
        further = observation.matrix, observation.profile, model.directions
        return (
            model.drift.curved
            and len(linearised.chunk) >= _FEWEST
            and (layout.size, layout.dim, layout.size) in kalman.UNROLLED
            and not (Want.SKEW in want or layout.hidden or fits_blur)
            and all(part is None for part in (*further, about.T, about.shift, about.deviations))
            and sums_plainly(linearised)
            and linearised.discretiser.fuses
        )

    def _through(self, turn: Turn, out: tuple[Runs, Floats, Floats]) -> int:
        turn.wait()
        lost, taken, size = self._pass(turn.forward, turn.block, out)
        self._linearised.discretiser.count(taken, size)
        return lost

    def _advance(self, forward: ForwardFilter, block: slice) -> None:
        self._pass(forward, block, self._outputs(forward, np.array([0, block.stop - block.start])))

    def _pass(self, forward: ForwardFilter, block: slice, out: Any) -> tuple[int, Floats, int]:
        """How many rows were lost; the counts of substeps above one; and the size of the state."""
        own, (special, start, initial) = self._linearised, self._special(block)
        phases, gates = zip(*shutter_phases(own.duration(block), own.exposure(block)), strict=True)
        gate = np.zeros(0) if gates[-1] is None else gates[-1]
        N = own.model.layout.size + own.model.layout.dim * bool(len(gate))
        given = (*own.about.state, special, *start), (phases[0], phases[-1], len(phases), gate)
        taken = np.empty(len(phases) * len(phases[0]))
        kind = FusedSteps.kind(own.discretiser, N, self._want, False)
        with _SPARES.borrowed(kind, partial(_Room, own, N, self._want)) as room:
            room.take(own)
            steps = room.steps._replace(initial=initial)
            filtering = self._filtering(forward, steps, block, room.slopes(forward), out)
            calls = tuple([call.address for call in (*room.calls, filtering)])
            lost, count = _by_tiles(calls, room.arrays, block.start, *given, self._longest, taken)
        return lost, taken[:count], N

    def _special(self, block: slice) -> tuple[Ints, Gaussian, InitialSlopes]:
        """The rows whose steps do not leave from the filtered states, and what they leave from."""
        own, first = self._linearised, block.start
        rows = first + np.flatnonzero(own.chunk.diffuse[block])
        if own.model.initial.degree:
            earlier = max(first - 1, 0)
            known = earlier + np.flatnonzero(own.chunk.initial[earlier : block.stop - 1])
            rows = np.union1d(rows, known + 1)
        if not len(rows):
            return rows, Gaussian(np.zeros((0, 0)), np.zeros((0, 0, 0))), InitialSlopes.none()
        _, start, initial = own.points(rows)
        return rows, start, initial._replace(steps=rows[initial.steps] - first)

    @cached_property
    def _longest(self) -> Floats:
        """The longest exposure of each row, or one for all; empty if it has no tangent."""
        if self._at["exposure"].stop == self._at["exposure"].start:
            return np.zeros(0)
        longest = self._linearised.chunk.longest_exposure
        return np.array(longest if longest.strides[0] else longest[:1])


class _Room:
    """The arrays that hold a tile of rows, for one thread; and the calls that make their steps."""

    def __init__(self, own: Linearised, N: int, want: Want) -> None:
        n, d = own.model.layout.size, own.model.layout.dim
        self._fused = fused = FusedSteps(own.discretiser, N, want, False)
        force, (moved, taken) = fused.force, fused.room(fused.size)

        def tiles(*shapes: tuple[int, ...]) -> list[Floats]:
            return [aligned((*shape, fused.size)) for shape in shapes]

        z, P, span, gate, longest, self._D = tiles((N,), (N, N), (), (), (), (d, d))
        first = Interval(z, P, Covariates.given({}, 0), span, self._D)
        phases = first, first._replace(z=moved.end, cov=moved.cov)
        near, spread, curvature, offset = tiles((n,), (n, n), (n, n, d), (N,))
        second = force.moments.fixed(force.curvature, force.centre), *flat(curvature)
        second_order = second, near, spread, curvature, second_order_room(n, d)
        self._slope, *forces = tiles((d, 1 + n + d), *[(d + d * n,)] * 2)
        local = tuple((F, F[:d], F[d:].reshape(d, n, -1)) for F in forces)
        moments, ones = force.moments.fixed(force.slopes, force.centre), np.ones(fused.size)
        exposure = moments, local, (gate, self._D, ones), (near, spread), longest, self._slope
        self._prior = np.zeros(N), np.zeros((N, N))
        linear = z, P, (*moved,), second_order, exposure, self._prior, offset
        self.calls = (
            *(fused.bound(own, gate, moved, taken) for own in phases),
            Call(_steps, *linear),
        )
        self.arrays = z, P, span, gate, longest, taken

        dQ, none = moved.dQ[:, :, : 0 if Want.HELD in want else None], np.zeros((0, 0))
        parts = offset, moved.J, moved.J, moved.Q, dQ, moved.B, self._slope, none, moved.R, none
        self.steps = Steps(*parts, np.zeros(0, bool), InitialSlopes.none())
        self._slopes = dict[tuple[tuple[int, ...], ...], Any]()

    def take(self, own: Linearised) -> None:
        """Take the values of this pass."""
        self._fused.take(own.discretiser, own.discretiser.limits)
        law, self._slope[:] = own.model.initial, 0.0
        self._D[:] = own.model.diffusion.typical(own.values)[..., None]
        pick = np.arange(len(self._prior[0])) % len(law.mean)
        self._prior[0][:], self._prior[1][:] = law.mean[pick], law.cov[pick[:, None], pick]

    def slopes(self, forward: ForwardFilter) -> Any:
        """Its `tile_room`."""
        if (shapes := forward.shapes(size := self._fused.size)) not in self._slopes:
            self._slopes = {shapes: tile_room(forward, size)}
        return self._slopes[shapes]


_SPARES = Spares[_Room]()


@bare_kernel
def _by_tiles(
    calls: Any, room: Any, first: int, states: Any, phases: Any, longest: Floats, counts: Floats
) -> tuple[int, int]:
    """From the `first` row on. Returns how many rows were lost, and how many `counts` it wrote."""
    (z, P, span, gate, reach, taken), (dark, last, n_phases, gates) = room, phases
    lost, count = 0, 0
    for begin in range(0, len(last), len(span)):
        end = min(begin + len(span), len(last))
        _starts(states, first + begin, z, P)
        for phase in range(n_phases):
            _fetch(dark if phase < n_phases - 1 else last, begin, span)
            gate[:] = 0.0
            if len(gates) and phase == n_phases - 1:
                _fetch(gates, begin, gate)
            invoke(calls[phase], phase, 0)
            for k in range(end - begin):
                if taken[k] > 1:
                    counts[count], count = taken[k], count + 1
        if len(longest):
            _fetch(longest, first + begin, reach)
        lost += invoke(calls[2], end - begin, len(longest))
        invoke(calls[3], begin, end)
    return lost, count


@inner
def _starts(states: Any, row: int, z: Floats, P: Floats) -> None:
    """The linearisation points of the steps into the rows from this one on."""
    mean, cov, special, own_mean, own_cov = states
    skipped = int(row == 0)  # the first row is special
    a, b = np.searchsorted(special, row), np.searchsorted(special, row + z.shape[1])
    for i in range(len(mean)):
        _fetch(mean[i], row - 1 + skipped, z[i, skipped:])
        for k in range(a, b):
            z[i, special[k] - row] = own_mean[i, k]
        for j in range(len(mean)):
            _fetch(cov[i, j], row - 1 + skipped, P[i, j, skipped:])
            for k in range(a, b):
                P[i, j, special[k] - row] = own_cov[i, j, k]


@inner
def _steps(bound: Any, count: int, by_exposure: int) -> int:
    """From the transitions of so many rows. Returns how many were lost."""
    z, P, moved, second_order, exposure, prior, offset = opened(bound)
    _second_order(second_order, z, P, moved)
    if by_exposure:
        _by_exposure(exposure, moved[0], moved[1])
    return _offsets(moved, z[: len(second_order[1])], prior, exposure[5], offset, count)


@inlined
def _fetch(source: Floats, begin: int, target: Floats) -> None:
    """Past the end of the source, its last value is repeated."""
    own = source[begin : begin + len(target)]
    for k in range(len(own)):
        target[k] = own[k]
    for k in range(len(own), len(target)):
        target[k] = source[-1]


@inner
def _second_order(room: Any, z: Floats, P: Floats, moved: Any) -> None:
    """As `with_second_order`, in place."""
    (moments, flat_curvature), middle, spread, curvature, work = room
    end, cov, _, Q, R = moved[:5]
    for start in range(0, z.shape[1], BATCH):
        k = batch(start)
        for i in range(len(middle)):
            middle[i, k] = 0.5 * (z[i, k] + end[i, k])
            for j in range(len(middle)):
                spread[i, j, k] = 0.5 * (P[i, j, k] + cov[i, j, k])
    gaussian_moments(moments, (middle, spread), (flat_curvature, flat_curvature[:0]))
    add_second_order(work, (spread, curvature, R, Q), (Q,))


@inner
def _by_exposure(room: Any, z: Floats, P: Floats) -> None:
    """As `Linearised._by_exposure` at no exposure, from the states at the ends of the steps."""
    moments, forces, (gate, D, ones), later, longest, slope = room
    (both, F, A), (both_later, F_later, A_later) = forces
    d, n, points = A.shape
    gaussian_moments(moments, (z, P), (both, both[:0]))
    if n == d:
        next_stage(MOMENT, (z, P, z, P, F, A, gate, D, ones), later)
        gaussian_moments(moments, later, (both_later, both[:0]))
    for start in range(0, points, BATCH):
        k = batch(start)
        scale = longest[k] * longest[k] / 24.0
        for a in range(d):
            slope[a, 0, k] = scale * (F[a, k] if n > d else (F_later[a, k] - F[a, k]) / MOMENT)
            for j in range(n):
                slope[a, 1 + j, k] = 2.0 * scale * D[a, j - d, k] if j >= d else zeros(k)
            for m in range(n):
                lever = A[a, m, k]
                if n == d:
                    lever = (A_later[a, m, k] - lever) / MOMENT
                    for b in range(d):
                        lever += A_later[a, b, k] * A[b, m, k]
                for j in range(n):
                    slope[a, 1 + j, k] += scale * lever * P[m, j, k]
            for j in range(d):
                slope[a, 1 + n + j, k] = slope[a, 1 + j, k]


@inner
def _offsets(moved: Any, z: Floats, prior: Any, slope: Floats, offset: Floats, count: int) -> int:
    """Of the linear steps about z. Those of the first so many that were lost predict with the
    prior, as in `Linearised.steps`; returns their number."""
    end, _, J, Q, _, B, _, dQ = moved
    for start in range(0, z.shape[1], BATCH):
        k = batch(start)
        for i in range(len(end)):
            total = end[i, k]
            for m in range(len(z)):
                total -= J[i, m, k] * z[m, k]
            offset[i, k] = total
    lost = 0
    for row in range(count):
        if np.isnan(end[0, row]):
            lost += 1
            J[:, :, row], B[:, :, row], dQ[:, :, :, row], slope[:, :, row] = 0.0, 0.0, 0.0, 0.0
            for i in range(len(end)):
                offset[i, row] = prior[0][i]
                for j in range(len(end)):
                    Q[i, j, row] = prior[1][i, j]
    return lost
