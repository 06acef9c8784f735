"""Movebank: its tables of events, from the site or from the API."""

import numpy as np

from langevinfit.data.reading.programs import Program
from langevinfit.data.reading.tables import names
from langevinfit.data.reading.tables.dates import holds_dates
from langevinfit.data.reading.tables.labels import as_labels, linked_only, wanted_labels
from langevinfit.data.reading.tables.table import Reading, Table
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Mask

_FLAGS = "visible|.*markedoutlier"


class Movebank(Program):
    def recognises(self, table: Table) -> bool:
        located = table.has("locationlong", "locationlat") or table.has("utmeasting")
        flagged = table.has(_FLAGS, "lon|long|longitude", "lat|latitude")
        return located or flagged or table.has("eventid|individuallocalidentifier", _FLAGS)

    def tidy(self, table: Table, reading: Reading) -> Table:
        """Without outliers, the rows of other sensors, and fixes of a tag that was on no animal."""
        hidden = _says(table, "visible", ("false", "0", "0.0"))
        marked = _says(table, ".*markedoutlier") & ~_says(table, "manuallymarkedvalid")
        reading.note_left_out(np.sum(hidden | marked), "point", "flagged as outliers")
        table = table.where(~(hidden | marked))
        time = table.first("timestamp")
        if time is not None and (degrees := table.matching("location(long|lat)")):
            table = table.where(table.data.iloc[:, degrees].notna().any(axis=1))
            if reading.time is None and holds_dates(table[time]):
                table = table.implying(time=time, timezone="UTC")
        named = (column for pattern in names.TRACK for column in table.matching(pattern))
        if animals := [column for column in named if table[column].count()]:
            table = linked_only(table, animals[0], reading, "point")
        _check_zone(table, reading)
        return table


def _says(table: Table, pattern: str, words: tuple[str, ...] = ("true", "1", "1.0")) -> Mask:
    cells = (table[c].astype(str).str.strip().str.lower() for c in table.matching(pattern))
    return np.any([column.isin(words) for column in cells], axis=0)


def _check_zone(table: Table, reading: Reading) -> None:
    """Eastings start over at the border of each zone."""
    zone, track = table.first("utmzone"), table.find_all(table.implied.get("track"), "track")
    eastings = set(table.matching("utmeasting"))
    if zone is None or eastings.isdisjoint(table.find_all(reading.coords, "coords")):
        return
    if track and reading.only is not None:
        labels = as_labels(table[track[0]]).astype("string")
        table = table.where(labels.isin(wanted_labels(reading.only)))
    if table[zone].nunique() > 1:
        raise InputError(
            "The points lie in several UTM zones, whose eastings do not compare. Leave out coords, "
            "so that the longitudes and latitudes are used."
        )
