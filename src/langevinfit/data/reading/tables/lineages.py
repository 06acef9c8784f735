"""Tracks that divide or merge, cut into branches that each follow one particle."""

from itertools import pairwise

import numpy as np
import pandas as pd

from langevinfit.checks import counted
from langevinfit.data.reading.tables import labels
from langevinfit.data.reading.tables.table import Reading, Table, as_floats
from langevinfit.numerics.arrays import Floats, Ints

Links = tuple[Ints, Ints]  # the earlier and the later row of each


def with_branches(
    table: Table, column: int, frames: Floats, links: Links, reading: Reading
) -> Table:
    """With each branch as a track: those of track 7 become 7_1, 7_2 and so on, as they begin.

    A branch ends at the last point before a division, so no step spans one. Tracks without
    links stay whole. `only` may name a track or a branch.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    (earlier, later), rows = links, len(table)
    single = (np.bincount(earlier)[earlier] == 1) & (np.bincount(later)[later] == 1)
    graph = coo_array((np.ones(single.sum()), (earlier[single], later[single])), (rows, rows))
    tree = labels.group_codes(table, [*table.matching("dataset"), column])
    branch = np.where(np.isin(tree, tree[later]), connected_components(graph, False)[1], -1)
    starts = pd.DataFrame({"tree": tree, "frame": frames, "branch": branch})
    starts["place"] = as_floats(table[table.implied["coords"][0]])  # parts two daughters
    firsts = starts.sort_values(["frame", "place"]).drop_duplicates(["tree", "branch"])
    firsts["number"] = firsts.groupby("tree").cumcount() + 1
    number = starts.merge(firsts, "left", ["tree", "branch"])["number"].to_numpy()
    divided = np.isin(tree, tree[number > 1])
    if not divided.any():
        return table
    trees = labels.as_labels(table[column]).astype("string")
    branches = trees.where(~divided, trees.str.cat(list(map(str, number)), "_"))
    cut = counted(len(np.unique(tree[divided])), "track")
    reading.notes.append(f"Cut where they divide or merge: {cut}. Each branch is a track.")
    if reading.only is not None:
        wanted = labels.wanted_labels(reading.only)
        others = sorted(set(wanted) - set(trees.dropna()))
        reading.only = [*branches[trees.isin(wanted).to_numpy()].unique(), *others]
    return table.replacing({column: branches})


def nearest_links(table: Table, column: int, frames: Floats) -> Links:
    """Links within each track that has several points in one frame, where a table gives none."""
    tree = labels.group_codes(table, [*table.matching("dataset"), column])
    positions = table.numbers(table.implied["coords"])
    points = pd.DataFrame(np.column_stack([tree, frames, positions]))
    points = points.replace([np.inf, -np.inf], np.nan).dropna()
    # A row that is there twice is a fault of the table, and is refused later.
    distinct = points.drop_duplicates()
    dividing = points[points[0].isin(distinct[0][distinct.duplicated([0, 1])])]
    if not len(dividing) or _is_several_movies(table, distinct):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    found = []
    for _, own in dividing.sort_values(points.columns.tolist()).groupby(0):
        rows = own.index.to_numpy()
        found += _linked(np.split(rows, np.flatnonzero(np.diff(frames[rows])) + 1), positions)
    earlier, later = np.array(found, np.int64).reshape(-1, 2).T
    return earlier, later


def _is_several_movies(table: Table, points: pd.DataFrame) -> bool:
    """Whether a column of names, or of numbers in blocks, tells apart all points of one frame."""
    for column in table.unspent:
        if (codes := labels.repeating_labels(table[column])) is not None:
            in_blocks = np.count_nonzero(np.diff(codes)) == codes.max()
            keys = points[[0, 1]].assign(label=codes[points.index])
            if (table[column].dtype.kind == "O" or in_blocks) and not keys.duplicated().any():
                return True
    return False


def _linked(frames: list[Ints], positions: Floats) -> list[tuple[int, int]]:
    """The links of least squared length from each frame's rows to the ends of the branches so far.

    A point that takes no end of its own is a second daughter of the nearest.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    def squares(rows: Ints, others: Ints) -> Floats:
        return cdist(positions[rows], positions[others], "sqeuclidean")

    nearest = [squares(after, before).min(axis=1) for before, after in pairwise(frames)]
    step = np.median(np.concatenate(nearest)) if nearest else 0.0
    links, ends, missed = list[tuple[int, int]](), frames[0], np.zeros(len(frames[0]))
    for rows in frames[1:]:
        cost = squares(rows, ends) + step * missed
        # An end is worth taking up to twice as far as the nearest one, or three steps away.
        daughters = np.where(np.eye(len(rows)), 4 * cost.min(axis=1) + 9 * step, np.inf)
        taken = linear_sum_assignment(np.hstack([cost, daughters]))[1]
        parents = np.where(taken < len(ends), taken, cost.argmin(axis=1))
        links += zip(ends[parents], rows, strict=True)
        ends = np.append(np.delete(ends, parents), rows)
        missed = np.append(np.delete(missed, parents) + 1, np.zeros(len(rows)))
    return links
