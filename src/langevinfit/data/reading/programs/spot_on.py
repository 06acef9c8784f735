"""Spot-On: MATLAB's array of structures, one for each track, in micrometres and seconds."""

from langevinfit.data.reading.formats.arrays import table_of_tracks
from langevinfit.data.reading.formats.file import File
from langevinfit.data.reading.programs import Program
from langevinfit.data.reading.tables.table import Reading, Table


class SpotOn(Program):
    def load(self, file: File, reading: Reading) -> Table | None:
        if "trackedPar" not in file.variables or file.key not in (None, "trackedPar"):
            return None
        tracks = file.choose({"trackedPar": file.variables["trackedPar"]})
        if isinstance(tracks, dict):  # MATLAB keeps one structure as it keeps an array of them
            tracks = [tracks]
        reading.notes.append("They are Spot-On's tracks.")
        table = Table(table_of_tracks(tracks))
        return table.implying(length_unit="um", time_unit="s" if table.has("timestamp") else None)
