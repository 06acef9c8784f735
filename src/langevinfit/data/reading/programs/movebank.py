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
            table = table.where(table.data.iloc[:, degrees].notna().any(axis=1).to_numpy())
            if reading.time is None and holds_dates(table[time]):
                table = table.implying(time=time, timezone="UTC")
        animals = [
            c for pattern in names.TRACK for c in table.matching(pattern) if table[c].count()
        ]
        if animals:
            table = linked_only(table, animals[0], reading, "point")
        _check_zone(table, reading)
        return table


def _says(table: Table, pattern: str, words: tuple[str, ...] = ("true", "1", "1.0")) -> Mask:
    found = np.zeros(len(table), bool)
    for column in table.matching(pattern):
        found |= table[column].astype(str).str.strip().str.lower().isin(words).to_numpy()
    return found


def _check_zone(table: Table, reading: Reading) -> None:
    """Eastings start over at the border of each zone."""
    zone, track = table.first("utmzone"), table.find_all(table.implied.get("track"), "track")
    if zone is None or not {*table.matching("utmeasting")} & {
        *table.find_all(reading.coords, "coords")
    }:
        return
    if track and reading.only is not None:
        table = table.where(
            as_labels(table[track[0]]).astype("string").isin(wanted_labels(reading.only)).to_numpy()
        )
    if table[zone].nunique() > 1:
        raise InputError(
            "The points lie in several UTM zones, whose eastings do not compare. Leave out coords, "
            "so that the longitudes and latitudes are used."
        )
