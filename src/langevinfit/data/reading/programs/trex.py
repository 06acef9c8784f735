"""TRex: one individual's table, in CSV or among the arrays of a .npz file."""

import numpy as np
import pandas as pd

from langevinfit.data.reading.formats.file import File
from langevinfit.data.reading.programs import Program
from langevinfit.data.reading.tables import names
from langevinfit.data.reading.tables.table import Reading, Table, as_floats

_CENTRES = ("#wcentroid", "#centroid", "#pcentroid", "")  # plain X and Y are the head


class TRex(Program):
    def load(self, file: File, reading: Reading) -> Table | None:
        found = file.variables
        if file.key is not None or not (_is_trex(list(found)) and "frame" in found):
            return None
        rows = np.shape(found["frame"])
        return Table(pd.DataFrame({k: v for k, v in found.items() if np.shape(v) == rows}))

    def recognises(self, table: Table) -> bool:
        return _is_trex(table.names)

    def tidy(self, table: Table, reading: Reading) -> Table:
        """A lost individual is at infinity, or is interpolated and marked as missing."""
        reading.notes.append("It is a TRex table.")
        lost = np.any([as_floats(table[c]) == 1 for c in table.matching("missing")], axis=0)
        columns = table.matching("[xy](#.*)?")
        values = table.numbers(columns).T
        kept = np.where(np.isinf(values) | lost, np.nan, values)
        table = table.replacing(dict(zip(columns, kept, strict=True)))
        centre = next(name for name in _CENTRES if table.has(f"x{name}", f"y{name}"))
        axes = [table.matching(axis + centre)[0] for axis in "xy"]
        table = table.implying(coords=axes).spending(table.matching("timestamp|missing"))
        if (time := table.first("time", "time#.*")) is None:
            return table
        # Where the individual is lost, so may be the time.
        table = table.where(~np.isinf(as_floats(table[time])))
        return table.implying(time=time, time_unit="s")


def _is_trex(columns: list[str]) -> bool:
    found = set(map(names.plain, columns))
    marked = any({f"x{name}", f"y{name}"} <= found for name in _CENTRES[:-1])
    return marked or {"frame", "missing", "timestamp", "x", "y"} <= found
