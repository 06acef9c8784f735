"""GPX, as GPS receivers and watches write it. Routes and waypoints are not recordings."""

from typing import Any

import numpy as np
import pandas as pd

from langevinfit.data.reading.formats.file import File
from langevinfit.data.reading.programs import Program
from langevinfit.data.reading.tables.table import Reading, Table, all_parsed
from langevinfit.errors import InputError


class Gpx(Program):
    def load(self, file: File, reading: Reading) -> Table | None:
        """Each <trk> is a track. Its segments are parted only by gaps."""
        if file.xml.tag != "gpx":
            return None
        tracks = file.xml.findall("trk")
        labels: list[Any] = [(track.findtext("name") or "").strip() for track in tracks]
        if not all(labels) or len(set(labels)) < len(labels):
            labels = list(range(len(tracks)))
        rows = [
            (label, point.findtext("time"), *map(point.get, ("lon", "lat")), point.findtext("ele"))
            for label, track in zip(labels, tracks, strict=True)
            for point in track.iter("trkpt")
        ]
        if not rows:
            raise InputError("This GPX file has no track points. Export the recorded track.")
        table = Table(pd.DataFrame(rows, columns=["track", "time", "longitude", "latitude", "ele"]))
        timed = table[1].notna().to_numpy()
        if not timed.any():
            return Table(table.data.drop(columns="time"), spent=frozenset([3]))
        reading.note_left_out(np.sum(~timed), "point", "with no time")
        table = table.where(timed).spending([4])
        dates = pd.to_datetime(table[1].str.strip(), errors="coerce", utc=True, format="ISO8601")
        all_parsed(table[1], dates.dt.year, "a date")
        return table.replacing({1: dates})
