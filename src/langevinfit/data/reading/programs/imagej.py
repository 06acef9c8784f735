"""ImageJ: the tables of its plugins Manual Tracking and MTrackJ."""

from langevinfit.data.reading.programs import Program
from langevinfit.data.reading.tables.table import Reading, Table


class ManualTracking(Program):
    def recognises(self, table: Table) -> bool:
        return table.has("trackn.*", "slicen.*|timepoint", "x", "y", "distance", "velocity")

    def tidy(self, table: Table, reading: Reading) -> Table:
        """Positions stay in pixels, whatever calibration the distances and velocities have."""
        reading.notes.append("It is a table of ImageJ's Manual Tracking.")
        timed = {c: f"Time ({table.unit(c)})" for c in table.matching("timepoint") if table.unit(c)}
        length_unit = None if table.has("z") else "px"  # z counts slices
        table = table.renaming(timed)
        return table.implying(track=table.first("trackn.*"), length_unit=length_unit)


class MTrackJ(Program):
    def recognises(self, table: Table) -> bool:
        return table.has("tid", "pid", "x", "y")

    def tidy(self, table: Table, reading: Reading) -> Table:
        """Each cluster counts its tracks from 1."""
        reading.notes.append("It is an MTrackJ table of points.")
        return table.implying(track=table.matching("cid|tid"))
