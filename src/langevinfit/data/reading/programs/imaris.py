"""Imaris: the table of positions, alone or as a sheet among its statistics."""

from langevinfit.data.reading.formats.file import File
from langevinfit.data.reading.formats.text import read_text
from langevinfit.data.reading.programs import Program
from langevinfit.data.reading.tables.labels import linked_only
from langevinfit.data.reading.tables.names import spelled
from langevinfit.data.reading.tables.table import Reading, Table
from langevinfit.errors import InputError


class Imaris(Program):
    def load(self, file: File, reading: Reading) -> Table | None:
        if "Position" not in file.sheets or file.key is not None:
            return None
        return read_text(file.sheets["Position"], reading)

    def recognises(self, table: Table) -> bool:
        return table.has("positionx", "category", "collection")

    def tidy(self, table: Table, reading: Reading) -> Table:
        """Its "Time" counts frames, unless it carries a unit."""
        reading.notes.append("It is an Imaris table of positions.")
        table = table.renaming({c: "Frame" for c in table.matching("time") if not table.unit(c)})
        if (unit := table.first("unit")) is not None and table[unit].count():
            table = table.implying(length_unit=spelled(str(table[unit].dropna().iloc[0])))
        if (track := table.first("trackid", "parent")) is not None:
            return linked_only(table, track, reading)
        if reading.track is None:
            raise InputError(
                "This Imaris table has no TrackID. Track the spots, and export it again."
            )
        return table
