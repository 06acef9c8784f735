"""Signs that rows of different particles are about to be joined into one track."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

from langevinfit.data.reading.tables import names
from langevinfit.data.reading.tables.labels import repeating_labels, successive
from langevinfit.data.reading.tables.table import Table, as_floats
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints, Mask

# A step of four times the root mean square is a jump: among Gaussian steps, one in 16,000.
_JUMP = 4.0**2
_SCRAMBLED = 2.0**2  # steps twice as long as in another order or grouping of the rows


def check_unused_labels(
    table: Table, track: Ints, stamps: Floats, positions: Floats, timed: bool
) -> None:
    """Ask if the positions jump wherever one of these spare columns changes.

    The rows are sorted by track and time.
    """
    is_one_track = track[0] == track[-1]
    for column in range(len(table.names)):
        labels = repeating_labels(table[column])
        if labels is None:
            continue
        changes = (labels[1:] != labels[:-1]) & (track[1:] == track[:-1])
        parts = pd.factorize(track * (labels.max() + 1) + labels)[0]
        in_blocks = changes.sum() == parts.max() + 1 - np.count_nonzero(np.diff(track)) - 1
        shared_times = np.any(changes & (np.diff(stamps) == 0))
        if not changes.any() or not (is_one_track or in_blocks or shared_times):
            continue
        name = table.names[column]
        if _jumps(track, parts, stamps, positions, in_blocks):
            raise InputError(
                f"The positions jump wherever column {name!r} changes, so it may tell particles "
                "apart. If so, name it with track=, beside any other column that does. If not, "
                + ("give track=[]." if is_one_track else "name the track column alone.")
            )
        if is_one_track and in_blocks and not timed:
            warnings.warn(
                f"Column {name!r} may hold tracks, but all rows are read as one. Name it with "
                "track=.",
                stacklevel=5,
            )


def _jumps(track: Ints, parts: Ints, stamps: Floats, positions: Floats, in_blocks: bool) -> bool:
    """Whether the steps from one part of a track to another dwarf those within the parts."""
    joined, apart = successive(track), successive(parts)
    if not apart[0].size:
        return False
    within, across = (np.nan_to_num(positions[b] - positions[a]) ** 2 for a, b in (apart, joined))
    weight = np.divide(1, mean := within.mean(axis=0), out=np.zeros_like(mean), where=mean > 0)
    within, across = within @ weight, across @ weight
    usual = np.median(stamps[apart[1]] - stamps[apart[0]]) or np.inf
    frames = np.maximum((stamps[joined[1]] - stamps[joined[0]]) / usual, 1)  # a gap excuses a jump
    at_changes = (across / frames**2)[parts[joined[0]] != parts[joined[1]]]
    # A state that comes and goes, such as running, has long steps too, but within its parts.
    if not in_blocks:
        return bool(across.mean() > _SCRAMBLED * within.mean() > 0)
    return bool(np.median(at_changes) > _JUMP * within.mean() > 0)


def check_row_order(table: Table, track: Ints, stamps: Floats, positions: Floats) -> None:
    """With no time column, ask if an index, a spare time or blank rows speak against the order."""
    seen = np.flatnonzero(~np.isnan(positions).all(axis=1))
    track, stamps, positions = track[seen], stamps[seen], positions[seen]
    begins = np.diff(track, prepend=-1) != 0

    def jumps_at(breaks: Mask) -> bool:
        parts = np.cumsum(begins | breaks)
        return bool(np.any(breaks & ~begins)) and _jumps(track, parts, stamps, positions, True)

    def squared_steps(*keys: Floats) -> float:
        before, after = successive(track, *keys)
        return float(np.sum(np.nan_to_num(positions[after] - positions[before]) ** 2))

    remedy = "If they part tracks, add a column that names them. If not, give track=[]."
    if jumps_at(np.diff(stamps, prepend=0) > 1):
        raise InputError(f"The positions jump at the blank rows. {remedy}")
    for column, name in enumerate(table.names):
        is_order = not table.plain[column] or "time" in names.words(name)
        if is_order and table[column].dtype.kind in "fiu":
            values, shown = as_floats(table[column])[seen], table.listed([column])
            if squared_steps() > _SCRAMBLED * squared_steps(values):
                raise InputError(
                    f"The rows make a smoother path in the order of column {shown}. Sort them by "
                    "it or name it with time=, or give time=[] to keep their order."
                )
            if jumps_at(np.diff(values, prepend=0) < 0):
                raise InputError(f"The positions jump where column {shown} starts over. {remedy}")


def check_restart(order: Ints, track: Ints, place: Callable[[int], str]) -> None:
    """Ask if sorting has zipped together long stretches that were each in order.

    `order` gives the row of the table at each sorted place, and `track` is sorted.
    """
    linked = track[1:] == track[:-1]
    as_written = np.lexsort((order, track))
    moves = np.diff(np.argsort(as_written))[linked]
    restarts = np.flatnonzero((np.diff(as_written) < 0) & linked)
    if 0 < len(restarts) < 0.02 * len(moves) and np.mean(moves != 1) > 0.5:
        raise InputError(
            f"The time starts over at {place(as_written[restarts[0] + 1])}. If another particle "
            "or run starts there, name the column that says so with track=; if another day, add "
            "the dates. If it is all one track, sort the rows by time."
        )
