"""Branch and bound over all supports, on the tree of dropped columns (Gatu and Kontoghiorghes).

A node holds some units as included, and the triangular factor of an ordered list of open ones. It
scores the supports that add a prefix of that list. Its child j includes the units before j and
drops unit j, so each support appears once. No support has more information than one that contains
it, so a child is skipped if all of its units together cannot reach the bar at any size. Ordering
the open units by what dropping each would cost gives the largest subtrees the tightest bounds.
"""

import numpy as np

from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.compiling import kernel
from langevinfit.selection.front import Front


def branch_and_bound(front: Front, budget: float, penalties: Floats | None = None) -> bool:
    """Complete the front, or with `penalties` only its two best scores. Returns whether it did.

    The budget counts arithmetic, not time, so the outcome is the same on every machine.
    """
    scorer = front.scorer
    node = np.ascontiguousarray(np.vstack([scorer.X.T, scorer.b]))
    costs = np.zeros(0) if penalties is None else penalties
    ways = np.zeros(scorer.p + 1, np.int64)  # to reach each size: 0, 1 or more
    ways[len(scorer.kept)] = 1
    for width in scorer.widths:
        ways[width:] = np.minimum(ways[width:] + ways[:-width], 2)
    start, budget = (scorer.base_info, len(scorer.kept)), float(budget)
    return _search(node, scorer.widths, start, front.info, front.members, costs, ways, budget)


@kernel
def _search(
    root: Floats,
    widths: Ints,
    start: tuple[float, int],
    info: Floats,
    members: Mask,
    penalties: Floats,
    ways: Ints,
    budget: float,
) -> bool:
    """A node's matrix has one row per open column, and then the target."""
    bar = np.empty(len(info))
    _set_bar(bar, info, penalties, ways)
    total = info[-1, 0]
    slack = 1e-9 + 1e-13 * total
    # Each entry is a child yet to be built: its parent's matrix and open units, the included
    # units, the first row and first unit that stay open, the first column left after the included
    # ones, the included size and information, and the bound on the child.
    units, included = np.arange(len(widths)), np.zeros(len(widths), np.bool_)
    stack = [(root, units, included, 0, 0, 0, start[1], start[0], total)]
    while stack:
        parent, units, included, row, first, column, size, base, bound = stack.pop()
        open_terms = len(parent) - 1 - row
        if bound + slack <= _least(bar, size + 1, size + open_terms):
            continue
        budget -= (open_terms + 12.0) ** 3
        if budget < 0:
            return False

        units, node = units[first:], _copy(parent, np.arange(row, len(parent)), column)
        _triangulate(node)
        losses = _losses(node, widths, units)
        order = _descending(losses)
        node = _copy(node, _rows_in_order(widths, units, order), 0)
        _triangulate(node)
        whole = base + _half_square(node[-1], 0, open_terms)
        ordered = np.empty_like(units)
        for j in range(len(units)):
            ordered[j] = units[order[j]]

        column = 0
        for j in range(len(ordered)):
            after = column + widths[ordered[j]]
            bound, left = whole - losses[order[j]], open_terms - after
            if left > 0 and bound + slack > _least(bar, size + 1, size + left):
                stack.append((node, ordered, included, after, j + 1, column, size, base, bound))
            included = included.copy()
            included[ordered[j]] = True
            size, base = size + after - column, base + _half_square(node[-1], column, after)
            column = after
            if base > info[size, 1] and _record(info[size], members[size], base, included):
                _set_bar(bar, info, penalties, ways)
    return True


@kernel
def _set_bar(bar: Floats, info: Floats, penalties: Floats, ways: Ints) -> None:
    """The information that a support of each size needs in order to matter."""
    best = second = -np.inf
    for k in range(len(penalties)):
        for rank in range(2):
            score = info[k, rank] - penalties[k]
            best, second = max(best, score), max(second, min(best, score))
    for k in range(len(bar)):
        bar[k] = max(info[k, 1], second + penalties[k]) if len(penalties) else info[k, 1]
        if ways[k] < 2:  # the size has no runner-up to find, or no support at all
            bar[k] = max(bar[k], info[k, 0] if ways[k] else np.inf)


@kernel
def _least(values: Floats, first: int, last: int) -> float:
    least = np.inf
    for k in range(first, last + 1):
        least = min(least, values[k])
    return least


@kernel
def _record(info: Floats, members: Mask, value: float, support: Mask) -> bool:
    for rank in range(2):
        same = info[rank] > -np.inf
        for unit in range(len(support)):
            same &= members[rank, unit] == support[unit]
        if same:
            return False
    place = 0 if value > info[0] else 1
    info[1] = info[0]
    info[place] = value
    for unit in range(len(support)):
        members[1, unit] = members[0, unit]
        members[place, unit] = support[unit]
    return True


@kernel
def _half_square(values: Floats, first: int, end: int) -> float:
    total = 0.0
    for i in range(first, end):
        total += values[i] ** 2
    return total / 2


@kernel
def _copy(matrix: Floats, rows: Ints, column: int) -> Floats:
    """These rows from this column on. Past the last open column of a triangle, all is zero."""
    out = np.empty((len(rows), len(matrix) - 1 - column))
    for i in range(len(rows)):
        for j in range(out.shape[1]):
            out[i, j] = matrix[rows[i], column + j]
    return out


@kernel
def _triangulate(node: Floats) -> None:
    """Householder reflections leave row i with entries in columns 0 ... i only."""
    for i in range(len(node) - 1):
        end = node.shape[1]
        while end > i + 1 and node[i, end - 1] == 0:
            end -= 1
        if end == i + 1:
            continue
        mirror = node[i, i:end]
        length = np.copysign(np.sqrt(2 * _half_square(mirror, 0, len(mirror))), mirror[0])
        mirror[0] += length
        for later in range(i + 1, len(node)):
            _subtract(node[later, i:end], mirror, 1 / (length * mirror[0]))
        for j in range(len(mirror)):
            mirror[j] = 0.0
        mirror[0] = -length


@kernel
def _subtract(vector: Floats, direction: Floats, factor: float) -> None:
    """vector -= factor (vector . direction) direction"""
    weight = 0.0
    for j in range(len(vector)):
        weight += vector[j] * direction[j]
    weight *= factor
    for j in range(len(vector)):
        vector[j] -= weight * direction[j]


@kernel
def _losses(node: Floats, widths: Ints, units: Ints) -> Floats:
    """What dropping each unit costs: the target's part along directions that only it reaches."""
    count = len(node) - 1
    own, losses, first = np.zeros((count, count)), np.zeros(len(units)), 0
    for u in range(len(units)):
        for i in range(first, first + widths[units[u]]):
            direction = own[i]
            direction[i] = 1.0
            for row in range(i + 1, count):
                overlap, known, entries = 0.0, direction[i:row], node[row, i:row]
                for j in range(len(known)):
                    overlap += known[j] * entries[j]
                direction[row] = -overlap / node[row, row]
            for _ in range(2):  # the second round restores what cancellation lost
                for earlier in range(first, i):
                    _subtract(direction, own[earlier], 1.0)
            scale, along = 1 / np.sqrt(2 * _half_square(direction, 0, count)), 0.0
            for j in range(count):
                direction[j] *= scale
                along += direction[j] * node[count, j]
            losses[u] += along**2 / 2
        first += widths[units[u]]
    return losses


@kernel
def _descending(values: Floats) -> Ints:
    """By insertion: a child's units are nearly in order already."""
    order = np.arange(len(values))
    for i in range(1, len(values)):
        while i and values[order[i]] > values[order[i - 1]]:
            order[i], order[i - 1] = order[i - 1], order[i]
            i -= 1
    return order


@kernel
def _rows_in_order(widths: Ints, units: Ints, order: Ints) -> Ints:
    """The rows of the units in their new order, and then the target's."""
    first = np.zeros(len(units) + 1, np.int64)
    for u in range(len(units)):
        first[u + 1] = first[u] + widths[units[u]]
    rows, count = np.arange(first[-1] + 1), 0
    for u in order:
        for row in range(first[u], first[u + 1]):
            rows[count] = row
            count += 1
    return rows
