"""AnimalTA: the coordinates of a fixed number of targets, or of a number that varies."""

import re

from langevinfit.data.reading.programs import Program
from langevinfit.data.reading.tables import poses
from langevinfit.data.reading.tables.table import Reading, Table
from langevinfit.data.reading.tables.wide import stacked

_TARGET = re.compile(r"(?i)([XY])[_ ](Arena ?\d+[_ ].+?)(?:[_ ](Head|Tail|part\d))?")


class AnimalTA(Program):
    keywords = ("bodypart",)

    def recognises(self, table: Table) -> bool:
        varying = table.has("frame", "time", "arena", "ind", "x", "y")
        return varying or any(map(_TARGET.fullmatch, table.names))

    def tidy(self, table: Table, reading: Reading) -> Table:
        reading.notes.append("It is an AnimalTA table of coordinates.")
        table = table.implying(length_unit="px", time_unit="s" if table.has("time") else None)
        found = {c: name for c, text in enumerate(table.names) if (name := _TARGET.fullmatch(text))}
        parts = [name[3] or "centre" for name in found.values()] or ["centre"]
        if not found:
            poses.chosen_part(parts, reading, "AnimalTA")
            return table.implying(track=table.matching("arena|ind"))  # each arena counts from 0
        if reading.coords is not None and reading.bodypart is None:
            return table
        part, targets = poses.chosen_part(parts, reading, "AnimalTA"), dict[str, dict[str, int]]()
        for (column, name), own in zip(found.items(), parts, strict=True):
            if own == part:
                targets.setdefault(name[2], {})[name[1].lower()] = column
        return stacked(table, targets, table.matching("frame|time"))
