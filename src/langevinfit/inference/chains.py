"""The blocks of one pass, in chains through which the filter carries its state."""

from collections.abc import Callable, Iterator
from threading import Event
from typing import NamedTuple

import numpy as np

from langevinfit.inference.forward import ForwardFilter, Rows
from langevinfit.inference.skew import Skew
from langevinfit.inference.steps import Steps, Table
from langevinfit.numerics.arrays import Mask
from langevinfit.numerics.simd import WIDTH, padded
from langevinfit.progress import reported

_MORE = 12, 96, 192, 384  # from so many blocks on, a pass has one more chain
_RUN_IN = 192  # rows


class Turn(NamedTuple):
    """A block's place in a chain of blocks, through which the recursions carry their state."""

    block: slice
    forward: ForwardFilter
    skew: Skew
    after: Event | None  # the block before is done with them
    done: Event


class Chains(NamedTuple):
    """A block waits for the one before, unless that ended a track or the filter can be run in."""

    rows: Rows
    steps: Callable[[slice], Steps | Table]
    size: int  # the most rows in a block
    new_filter: Callable[[], ForwardFilter]
    may_run_in: bool  # not if anything but the filter needs the rows before

    def turns(self, task: str) -> Iterator[Turn]:
        """The blocks of the chains in turn, so that each thread can follow one."""
        chains, last = self._cut(_blocks(self.rows.start, self.size)), dict[int, Turn]()
        places = range(max(len(blocks) for _, blocks in chains))
        order = [(j, own[k]) for k in places for j, (_, own) in enumerate(chains) if k < len(own)]
        for j, block in reported(order, task):
            if j in last and not self.rows.start[block.start]:
                last[j] = last[j]._replace(block=block, after=last[j].done, done=Event())
            else:
                forward = self.new_filter() if j in last else chains[j][0]
                last[j] = Turn(block, forward, Skew(len(self.rows.mean)), None, Event())
            yield last[j]

    def _cut(self, blocks: list[slice]) -> list[tuple[ForwardFilter, list[slice]]]:
        """Runs of blocks that need not wait for each other, each with the filter that begins it."""
        count = 1 + sum(len(blocks) >= least for least in _MORE) * self.may_run_in
        chains = [(self.new_filter(), blocks[: len(blocks) // count])]
        for j in range(1, count):
            own = blocks[j * len(blocks) // count : (j + 1) * len(blocks) // count]
            if forward := self._run_in(own[0].start):
                chains.append((forward, own))
            else:
                chains[-1][1].extend(own)
        return chains

    def _run_in(self, row: int) -> ForwardFilter | None:
        """A filter as it stands before this row, if it forgets fast enough to start just before.

        That is so if it gets there as well from half as far.
        """
        if self.rows.start[row]:
            return self.new_filter()
        if min(self.size, row) < _RUN_IN:
            return None
        far, near = self.new_filter(), self.new_filter()
        for forward, length in (far, _RUN_IN), (near, _RUN_IN // 2):
            forward(self.steps(block := slice(row - length, row)), block, self.rows)
        return far if far.agrees_with(near) else None


def _blocks(start: Mask, size: int) -> list[slice]:
    """About equal, and at most so long. Each ends with a segment that ends in its second half."""
    blocks, begin, even = [], 0, padded(-(-len(start) // -(-len(start) // size)))
    size = min(even, size - size % WIDTH or size)
    size += WIDTH * (size % 512 == 0)  # see `Resources.block_size`
    while begin < len(start):
        end = min(begin + size, len(start))
        if end < len(start) and (near := np.flatnonzero(start[end : end - size // 2 : -1])).size:
            end -= int(near[0])
        blocks.append(slice(begin, end))
        begin = end
    return blocks
