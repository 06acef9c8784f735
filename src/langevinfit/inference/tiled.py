"""A pass that sums the tangents of a few rows at a time, while they are still in the cache."""

from math import prod
from typing import Any

import numpy as np

from langevinfit.discretise.equation import Want
from langevinfit.inference.chains import Turn
from langevinfit.inference.forward import ForwardFilter, filter_and_add
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.steps import Steps, Table
from langevinfit.inference.sums import Runs, by_value
from langevinfit.inference.sweep import Run, Sweep
from langevinfit.inference.tabulated import Tabulated
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.calls import Call, Packed
from langevinfit.numerics.simd import empty

_NUMBERS, _LEAST, _MOST = 30_000, 32, 512  # in the tangents of a tile; and its rows
JOINED = 4


def sums_plainly(linearised: Linearised) -> bool:
    """Whether the rows' tangents are summed as they are, so that none need be kept."""
    chunk = linearised.chunk
    return chunk.weights is None and chunk.leverage is None and chunk.neighbours is None


class TiledSweep(Sweep):
    """For a `Table` of steps, and data that it `sums_plainly`."""

    _takes_turns = True

    @property
    def _joined(self) -> int:
        """Blocks are sized for rows whose tangents are kept, and perhaps their own steps too."""
        return JOINED if self._whole else 1

    @staticmethod
    def suits(linearised: Linearised, want: Want) -> bool:
        return isinstance(linearised, Tabulated) and sums_plainly(linearised)

    def _block(self, turn: Turn) -> tuple[int, list[Run]]:
        block = turn.block
        out = self._outputs(turn.forward, self._bounds(block))
        lost = self._through(turn, out)
        runs, variance, square = out
        return lost, self._finished(block, runs, self._density(block, variance, square), None)

    def _through(self, turn: Turn, out: tuple[Runs, Floats, Floats]) -> int:
        """Fill the `_outputs` of a block, and return how many of its rows were lost."""
        steps, forward, size = self._steps(turn.block), turn.forward, len(out[1])
        each = sum(map(prod, forward.shapes(1)))
        room = tile_room(forward, min(max(_NUMBERS // each, _LEAST), _MOST))
        turn.wait()
        self._filtering(forward, steps, turn.block, room, out)(0, size)
        return int(np.count_nonzero(steps.lost))

    def _outputs(self, forward: ForwardFilter, bounds: Ints) -> tuple[Runs, Floats, Floats]:
        """For a block: its sums, and each row's `variance` and `square` as in `Slopes`."""
        return forward.no_sums(bounds), np.empty(bounds[-1]), np.empty(bounds[-1])

    def _filtering(
        self, forward: ForwardFilter, steps: Steps | Table, block: slice, room: Any, out: Any
    ) -> Call:
        """The call that filters and sums the block's rows from one place up to another."""
        sizes, *given = forward.arguments(
            steps, block.start, self._rows, self._linearised.initial_weights
        )
        return Call(filter_and_add, sizes, (*given,), room, (*out[0],), *out[1:])


def tile_room(forward: ForwardFilter, size: int) -> Packed:
    """For the tangents of so many rows, as in `Slopes` and as for `add_rows`; and their repeats."""
    slopes = tuple(map(empty, forward.shapes(size)))
    return Packed((slopes, by_value(*slopes, slopes[2]), np.empty(size, bool)))
