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
from langevinfit.discretise.second_order import second_order_room
from langevinfit.inference import kalman
from langevinfit.inference.chains import Turn
from langevinfit.inference.filtered import Gaussian
from langevinfit.inference.forward import ForwardFilter
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.steps import InitialSlopes, Steps
from langevinfit.inference.sums import Runs
from langevinfit.inference.tile_steps import by_tiles, tile_steps
from langevinfit.inference.tiled import JOINED, TiledSweep, sums_plainly, tile_room
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.calls import Call
from langevinfit.numerics.simd import aligned_each
from langevinfit.numerics.spares import Spares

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
            lost, count = by_tiles(calls, room.arrays, block.start, *given, self._longest, taken)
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
        tiles = partial(aligned_each, fused.size)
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
            Call(tile_steps, *linear),
        )
        self.arrays = z, P, span, gate, longest, taken

        dQ, none = moved.dQ[:, :, : 0 if Want.HELD in want else None], np.zeros((0, 0))
        parts = offset, moved.J, moved.J, moved.Q, dQ, moved.B, self._slope, none, moved.R, none
        self.steps = Steps(*parts, np.zeros(0, bool), InitialSlopes.none())
        self._slopes = dict[tuple[tuple[int, ...], ...], Any]()

    def take(self, own: Linearised) -> None:
        """Take the values of this pass."""
        self._fused.take(own.discretiser, own.discretiser.limits)
        self._slope[:] = 0.0
        self._D[:] = own.model.diffusion.typical(own.values)[..., None]
        self._prior[0][:], self._prior[1][:] = own.model.initial.extended(len(self._prior[0]))

    def slopes(self, forward: ForwardFilter) -> Any:
        """Its `tile_room`."""
        if (shapes := forward.shapes(size := self._fused.size)) not in self._slopes:
            self._slopes = {shapes: tile_room(forward, size)}
        return self._slopes[shapes]


_SPARES = Spares[_Room]()
