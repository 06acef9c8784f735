"""Which column of a table plays which role."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from langevinfit.data.reading.tables import clocks, names, positions
from langevinfit.data.reading.tables.labels import group_codes
from langevinfit.data.reading.tables.table import Reading, Table, varies
from langevinfit.errors import InputError

_MOST_LISTED = 4  # spare columns; among many, none is likely to be a coordinate
_CLERICAL = (*names.TIME, *names.FRAME, *names.TRACK, names.DATE, "id|dataset|exposure|unnamed:0|")


class Roles:
    """The columns, by position, that hold the time, the track, the coordinates and the rest.

    What the user says goes first, then what the file implies, then the usual names, and last
    what the values show.
    """

    def __init__(self, table: Table, reading: Reading) -> None:
        self._table, self._reading, self._taken = table, reading, dict[int, str]()
        self.coords = self._take(reading.coords, "coords")
        self.errors, inputs = self._take(reading.errors, "errors"), reading.inputs
        if isinstance(inputs, Mapping):
            self.inputs = dict(zip(inputs, self._take([*inputs.values()], "inputs"), strict=True))
        else:
            self.inputs = {table.names[column]: column for column in self._take(inputs, "inputs")}
        time, self.track = self._take(reading.time, "time"), self._take(reading.track, "track")

        dataset = [column for column in table.matching("dataset")[:1] if self._is_free(column)]
        self.dataset = self._take(dataset, "dataset")
        if reading.track is None:
            self.track = self._take(self._implied("track") or self._usual_track(), "track")
        if reading.time is None:
            time = self._take(self._implied("time"), "time")
        if not self.coords:
            found = self._implied("coords") or positions.named_positions(table, self.free, reading)
            self.coords = self._take(found, "coords")
        self._groups = group_codes(table, self.dataset + self.track)
        if reading.time is None and not time:
            time = self._take(self._usual_time(), "time")
        self.time = time[0] if time else None
        self.counts_frames = not time or names.is_usual(table.names[time[0]], *names.FRAME)
        is_named = reading.time is not None or "time" in table.implied
        self.time_is_unnamed = not is_named and self.time not in table.matching(names.TIME[0])
        numbering = [c for c in table.matching(names.FRAME[0]) if table[c].dtype.kind in "fiu"]
        self.frame = next((c for c in numbering if c not in self._taken), None)  # beside the time
        if not self.coords:
            found = positions.remaining_positions(table, self._spare(), self._groups)
            self.coords = self._take(found, "coords")
        self._pair_errors()
        spare = [*islice((c for c in self._spare() if varies(table[c])), _MOST_LISTED + 1)]
        if 0 < len(spare) <= _MOST_LISTED and reading.coords is None:
            reading.notes.append(f"Not used: {table.listed(spare)}.")

    @property
    def free(self) -> list[int]:
        """The columns that have no role so far."""
        return [column for column in self._table.unspent if column not in self._taken]

    def _is_free(self, column: int) -> bool:
        return column not in self._taken and column not in self._table.spent

    def _spare(self) -> list[int]:
        clerical = set(self._table.matching("|".join(_CLERICAL)))
        # Only at the left edge is a column with no name an index.
        clerical -= {column for column, name in enumerate(self._table.names) if column and not name}
        return [column for column in self.free if column not in clerical]

    def _take(self, wanted: Any, role: str) -> list[int]:
        columns = self._table.find_all(wanted, role)
        for column in columns:
            if column in self._taken and not role == self._taken[column] == "errors":
                raise InputError(
                    f"Column {self._table.names[column]!r} is named twice, for "
                    f"{self._taken[column]} and for {role}. Give each role its own column."
                )
            self._taken[column] = role
        return columns

    def _implied(self, role: str) -> list[int]:
        columns = self._table.find_all(self._table.implied.get(role), role)
        return [column for column in columns if column not in self._taken]

    def _usual_track(self) -> list[int]:
        table = self._table
        for pattern in (*names.TRACK, *names.PERHAPS_TRACK):
            found = [c for c in table.matching(pattern) if self._is_free(c) and table[c].count()]
            if pattern in names.PERHAPS_TRACK:
                found = [c for c in found if table[c].nunique() < table[c].count()]
            if len(found) > 1 and len({group_codes(table, [c]).tobytes() for c in found}) > 1:
                remedy = "Name one or several with track=."
                table.refuse_several(found, "tell the tracks apart", remedy)
            if found:
                return found[:1]
        return []

    def _usual_time(self) -> int | None:
        table, free, reading = self._table, self.free, self._reading
        time = clocks.named_clock(table, free, self._groups, reading)
        free = [column for column in free if not {*"xyz"} & {*names.words(table.names[column])}]
        if time is None and (self.coords or len(self._spare()) > 1):
            return clocks.rising_clock(table, free, self._groups, reading, may_be_positions=False)
        return time

    def _pair_errors(self) -> None:
        """Give each coordinate a column of errors, or none of them."""
        if self._reading.errors is None:
            self.errors = self._take(self._usual_errors(), "errors")
        if len(self.errors) == 1:
            self.errors *= len(self.coords)
        if self.errors and len(self.errors) != len(self.coords):
            raise InputError(
                f"errors names {len(self.errors)} columns for {len(self.coords)} coordinates. "
                "Name one for each, or one for all."
            )

    def _usual_errors(self) -> list[int]:
        table, notes = self._table, self._reading.notes
        axes = [table.plain[column] for column in self.coords]
        for patterns in (map(names.error_pattern, axes), ["uncertainty(xy)?"] * ("z" not in axes)):
            found = [table.first(pattern) for pattern in patterns]
            columns = [c for c in found if c is not None and self._is_free(c)]
            if columns and columns == found:
                notes.append(f"The localisation errors are in {table.listed(columns)}.")
                return columns
        return []
