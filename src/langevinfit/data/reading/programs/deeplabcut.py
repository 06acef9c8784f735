"""DeepLabCut: tables of poses in two or three dimensions, of one animal or several."""

from itertools import zip_longest

import pandas as pd

from langevinfit.checks import counted
from langevinfit.data.reading.programs import Program
from langevinfit.data.reading.tables import poses
from langevinfit.data.reading.tables.table import Reading, Table
from langevinfit.data.reading.tables.wide import stacked
from langevinfit.errors import InputError

_LEAST_LIKELIHOOD = 0.6  # DeepLabCut's own default


class DeepLabCut(Program):
    keywords = ("bodypart", "likelihood")

    def recognises(self, table: Table) -> bool:
        return _frame_column(table) is not None

    def tidy(self, table: Table, reading: Reading) -> Table:
        """One track for each individual, of one body part."""
        frame = _frame_column(table) or 0
        levels = {row[frame].lower(): row for row in table.above if len(row) > frame}
        padded = {name: [*row, *[""] * len(table.names)] for name, row in levels.items()}
        levels = {name: _filled_forward(row) for name, row in padded.items()}
        levels["coords"] = padded["coords"]
        parts, kinds = levels["bodyparts"], [kind.lower() for kind in levels["coords"]]
        owners = levels.get("individuals", ["0"] * len(parts))
        columns = [c for c, kind in enumerate(kinds) if kind in ("x", "y", "z", "likelihood")]
        part = poses.chosen_part((parts[column] for column in columns), reading, "DeepLabCut")
        groups = dict[str, dict[str, int]]()
        for column in (column for column in columns if parts[column] == part):
            if groups.setdefault(owners[column], {}).setdefault(kinds[column], column) != column:
                raise InputError(f"Several scorers placed {part!r}. Keep the columns of one.")
        frames = counted(int(table[frame].count()), "frame")
        reading.notes.append(f"It is a DeepLabCut table of {frames}.")
        long = stacked(table.renaming({frame: "frame"}), groups, [frame])
        long = poses.confident(long, part, _LEAST_LIKELIHOOD, reading)
        return long.implying(length_unit=None if long.has("z") else "px")


def _filled_forward(cells: list[str]) -> list[str]:
    """In a workbook, a name stands only in the first of the cells that it spans."""
    return pd.Series(cells).replace("", None).ffill().fillna("").tolist()


def _frame_column(table: Table) -> int | None:
    """The frames stand below the names of the header's rows."""
    columns = ({*map(str.lower, cells)} for cells in zip_longest(*table.above, fillvalue=""))
    return next((i for i, cells in enumerate(columns) if {"bodyparts", "coords"} <= cells), None)
