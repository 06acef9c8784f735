"""CellProfiler: a table of objects, with the labels that TrackObjects gave them."""

import numpy as np
import pandas as pd

from langevinfit.data.reading.programs import Program
from langevinfit.data.reading.tables import lineages
from langevinfit.data.reading.tables.labels import linked_only
from langevinfit.data.reading.tables.positions import without_flat_depth
from langevinfit.data.reading.tables.table import Reading, Table, as_floats
from langevinfit.errors import InputError


class CellProfiler(Program):
    def recognises(self, table: Table) -> bool:
        return table.has("imagenumber", "objectnumber")

    def tidy(self, table: Table, reading: Reading) -> Table:
        """Daughters keep their mother's label, and each movie counts its labels from 1."""
        reading.notes.append("It is a CellProfiler table of objects.")
        table = table.spending(table.matching("objectnumber|trackobjectsparent.*"))
        axes = table.matching("locationcenter[xyz]") or table.matching("areashapecenter[xyz]")
        if len({table.plain[axis] for axis in axes}) == len(axes) > 0:
            flat = axes if reading.coords is not None else without_flat_depth(table, axes, reading)
            table = table.implying(coords=flat, length_unit="px")
        labels = table.matching(r"trackobjectslabel\d*")
        if reading.track is not None:
            labels = [c for c in labels if [c] == table.find_all(reading.track, "track")]
        elif len(labels) != 1:
            raise InputError(
                f"This CellProfiler table has {len(labels)} columns of TrackObjects_Label. Track "
                "the objects and export them again, or name one column with track=."
            )
        if not labels or "coords" not in table.implied:
            return table.implying(track=labels or None)
        table = linked_only(table, labels[0], reading, "object")
        frames = as_floats(table[table.matching("imagenumber")[0]])
        links = _parents(table, labels[0]) or lineages.nearest_links(table, labels[0], frames)
        return lineages.with_branches(table, labels[0], frames, links, reading)


def _parents(table: Table, label: int) -> lineages.Links | None:
    """The link of each object to its parent, if the table has them."""
    distance = table.plain[label].removeprefix("trackobjectslabel")
    patterns = [f"trackobjectsparent{kind}number{distance}" for kind in ("image", "object")]
    if not table.has(*patterns):
        return None
    columns = [table.matching(name)[0] for name in ("imagenumber", "objectnumber", *patterns)]
    numbers = list(table.numbers(columns).T)
    own, parent = pd.MultiIndex.from_arrays(numbers[:2]), pd.MultiIndex.from_arrays(numbers[2:])
    if not own.is_unique:  # rows of several tables
        return None
    earlier = own.get_indexer(parent)
    if np.any((earlier < 0) & (parent.get_level_values(1) > 0)):  # some rows were filtered out
        return None
    return earlier[earlier >= 0], np.flatnonzero(earlier >= 0)
