"""The hypotheses that the switching filter tries in each frame, and how it merges them.

An interval is cut into pieces at Gauss's nodes, and a switch can fall only there. Each node stands
for its weight's share of the interval, so the chain's own law from frame to frame is exact. A path
is the state in each piece.

After each frame the filter keeps a Gaussian for each last state and each node of the last switch,
since that says how well the frame located the particle. Only a path with no switch is sharp enough
to tell those apart. Any other goes on from their merger.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from langevinfit.numerics.arrays import Floats, Ints

SOUND, MISLINK, JUMP = range(3)


class Graph(NamedTuple):
    """A slot holds a Gaussian. Those from `kept` on are mergers, one for each state.

    The first four fields are by branch: a path that goes on from a slot, and ends in a kept one.
    """

    source: Ints
    path: Ints
    kind: Ints  # of the point: SOUND, MISLINK or JUMP
    target: Ints  # in rising order
    branches: Ints  # (kept + 1,), the bounds of those that end in each slot
    state: Ints  # (kept,), the last one of each slot
    merged: Ints  # (states, 2), the range of the slots in each merger; the first has no switch
    paths: Ints  # (paths, pieces), in the order of a dictionary

    @property
    def kept(self) -> int:
        return len(self.state)


@cache
def nodes(count: int) -> tuple[Floats, Floats]:
    """The bounds of the pieces, and the weight of each node, as shares of the interval."""
    places, weights = np.polynomial.legendre.leggauss(count) if count else np.zeros((2, 0))
    return np.concatenate([[0.0], (1 + places) / 2, [1.0]]), weights / 2


@cache
def graph(states: int, count: int, strays: bool) -> Graph:
    """For so many states and nodes. A mislink has a slot of its own, which no merger takes in."""
    paths, each = list(product(range(states), repeat=count + 1)), count + 1 + strays
    found = list[tuple[int, int, int, int]]()
    for index, path in enumerate(paths):
        first, switches = each * path[0], np.flatnonzero(np.diff(path))
        merger = states * each + path[0] if count else first
        if switches.size:
            found.append((merger, index, SOUND, each * path[-1] + 1 + switches[-1]))
            continue
        found += [(first + slot, index, SOUND, first) for slot in range(each)]
        if strays:
            aside = first + each - 1
            found += [(merger, index, JUMP, first), (merger, index, MISLINK, aside)]
            found.append((aside, index, MISLINK, aside))
    source, path_of, kind, target = np.array(sorted(found, key=lambda row: row[3])).T.copy()
    firsts = each * np.arange(states)
    return Graph(
        *(source, path_of, kind, target),
        branches=np.searchsorted(target, np.arange(states * each + 1)),
        state=np.repeat(np.arange(states), each),
        merged=np.column_stack([firsts, firsts + count + 1]),
        paths=np.array(paths),
    )
