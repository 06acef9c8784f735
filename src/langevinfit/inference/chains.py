"""The blocks of one pass, in chains through which the filter carries its state."""

from collections.abc import Callable, Iterator
from threading import Event
from typing import NamedTuple

import numpy as np

from langevinfit.inference.forward import ForwardFilter, Rows
from langevinfit.inference.skew import Skew
from langevinfit.numerics.arrays import Mask
from langevinfit.numerics.simd import WIDTH, padded
from langevinfit.progress import reported

# A pass has twice as many chains from so many rows on, with so much `work_of_pass`.
_MORE = (1000, 100e6), (40_000, 200e6), (160_000, 800e6)
_FOR_TWO = 12e6  # in place of the first, if nothing else would keep a second thread busy
_RUN_INS = 96, 192, 576, 1728, 5184  # rows
_LONGEST_RUN_IN = 1 / 8  # of a chain


class Turn(NamedTuple):
    """A block's place in a chain of blocks, through which the recursions carry their state."""

    block: slice
    forward: ForwardFilter
    skew: Skew
    after: Event | None  # the block before is done with them
    done: Event

    def wait(self) -> None:
        if self.after:
            self.after.wait()


def chain_count(rows: int, work: int, takes_turns: bool) -> int:
    """Whatever the threads. A pass `takes_turns` if all of a block's work must wait."""
    limits = (_MORE[0][0], _FOR_TWO if takes_turns else _MORE[0][1]), *_MORE[1:]
    return int(2 ** sum(rows >= fewest and work >= least for fewest, least in limits))


class Chains(NamedTuple):
    """A block waits for the one before, unless that ended a track or the filter can be run in."""

    rows: Rows
    advance: Callable[[ForwardFilter, slice], object]  # takes a filter through these rows
    size: int  # the most rows in a block
    joined: int  # but so many blocks may be made one
    new_filter: Callable[[], ForwardFilter]
    wanted: int  # chains; one, if anything but the filter needs the rows before

    def turns(self, task: str) -> Iterator[Turn]:
        """The blocks of the chains in turn, so that each thread can follow one."""
        chains, last = self._cut(), dict[int, Turn]()
        places = range(max(len(blocks) for _, blocks in chains))
        order = [(j, own[k]) for k in places for j, (_, own) in enumerate(chains) if k < len(own)]
        for j, block in reported(order, task):
            if j in last and not self.rows.start[block.start]:
                last[j] = last[j]._replace(block=block, after=last[j].done, done=Event())
            else:
                forward = self.new_filter() if j in last else chains[j][0]
                last[j] = Turn(block, forward, Skew(len(self.rows.mean)), None, Event())
            yield last[j]

    def _cut(self) -> list[tuple[ForwardFilter, list[slice]]]:
        """Runs of blocks that need not wait for each other, each with the filter that begins it."""
        total, count = len(self.rows.start), self.wanted
        blocks = _blocks(self.rows.start, self.size * self.joined, count)
        chains, forgets = [(self.new_filter(), blocks[: len(blocks) // count])], True
        for j in range(1, count):
            own = blocks[j * len(blocks) // count : (j + 1) * len(blocks) // count]
            longest = max(_LONGEST_RUN_IN * total / count, _RUN_INS[1]) * forgets
            if forward := self._run_in(own[0].start, longest):
                chains.append((forward, own))
            else:
                chains[-1][1].extend(own)
                forgets = False
        return chains

    def _run_in(self, row: int, longest: float) -> ForwardFilter | None:
        """A filter as it stands before this row, if it forgets fast enough to start just before.

        That is so if it gets there as well from half as far, or less.
        """
        if self.rows.start[row]:
            return self.new_filter()
        near = None
        for length in (own for own in _RUN_INS if own <= min(longest, row)):
            far = self.new_filter()
            for begin in range(row - length, row, self.size):
                self.advance(far, slice(begin, min(begin + self.size, row)))
            if near and far.agrees_with(near):
                return far
            near = far
        return None


def _blocks(start: Mask, size: int, multiple: int) -> list[slice]:
    """About equal, about a `multiple` in number, and at most so long. Each ends with a segment that
    ends in its second half."""
    count = -(-len(start) // (size * multiple)) * multiple
    blocks, begin, even = [], 0, padded(-(-len(start) // count))
    size = min(even, size - size % WIDTH or size)
    size += WIDTH * (size % 512 == 0)  # see `Resources.block_size`
    while begin < len(start):
        end = min(begin + size, len(start))
        if end < len(start) and (near := np.flatnonzero(start[end : end - size // 2 : -1])).size:
            end -= int(near[0])
        blocks.append(slice(begin, end))
        begin = end
    return blocks
