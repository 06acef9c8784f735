"""A time that is spread over several columns, such as a date beside a time of day."""

import re
from dataclasses import replace
from itertools import takewhile

import numpy as np
import pandas as pd

from langevinfit.data.reading.tables import dates, names
from langevinfit.data.reading.tables.table import (
    Reading,
    Table,
    Values,
    as_floats,
    joined_text,
    varies,
)
from langevinfit.errors import InputError

_CALENDAR = ("year", "month", "day")
_DIAL = ("hours?|hr", "minutes?|min", "seconds?|sec")
_DAY_NUMBER = "day|doy|dayofyear|julianday"


def with_one_time(table: Table, reading: Reading) -> tuple[Table, Reading]:
    """With a column that joins the day and the time of day, if the table has them apart."""
    given = table.find_all(reading.time, "time")
    if len(given) > 2:
        raise InputError("time takes one column, or a column of dates and one of times of day.")
    days, dial = (given[:1], given[1:]) if len(given) == 2 else _parts(table, given, reading)
    if not days:
        return table, reading
    name = " ".join(table.names[column] for column in days + dial)
    form = reading.date_format or ""
    if digits := re.search(" ?(%H%M(%S)?)$", form) if dial else None:  # as in 235959
        seconds = dates.clock_seconds(table[dial[0]], digits[1])
        table = table.replacing({dial[0]: pd.to_timedelta(seconds, "s")})
        reading = replace(reading, date_format=form[: digits.start()] or None)
    table = table.spending(days + dial).adding({name: _joined(table, days, dial)})
    if not (dial or given):  # dates alone may not be the time
        return table, reading
    reading.notes.append(f"The time is in {table.listed(days + dial)}.")
    return table, replace(reading, time=len(table.names) - 1)


def _parts(table: Table, given: list[int], reading: Reading) -> tuple[list[int], list[int]]:
    """The columns of the day and of the time of day, or none if nothing needs joining."""

    def is_clock(column: int) -> bool:
        is_told = table[column].dtype.kind in "fiu" and "%H%M" in (reading.date_format or "")
        is_digits = is_told and not dates.compact_form(table[column])
        return is_digits or dates.holds_clock_times(table[column])

    named = given or table.matching(names.TIME[0])
    counts_frames = reading.dt is not None and table.first(*names.FRAME) is not None
    if "time" in table.implied or len(named) > 1 or (not named and counts_frames):
        return [], []
    if reading.time is not None and not (given and is_clock(given[0])):
        return [], []
    dial = [c for c in named if is_clock(c)] if named else _dial(table)
    if (named and not dial) or not (days := _days(table)):
        return [], []
    if len(days) == 3 or dates.compact_form(table[days[0]]):
        return days, dial
    if not dial or (not named and _has_times_of_day(table[days[0]])):
        return [], []
    # One date throughout may be that of the start, and then the clock alone says more.
    about_dates = (reading.since, reading.until, reading.timezone, reading.date_format)
    is_whole_clock = dates.first_text(table[dial[0]]).count(":") == 2
    is_needed = varies(table[days[0]]) or any(about_dates) or not is_whole_clock
    return (days, dial) if is_needed else ([], [])


def _worded(table: Table) -> list[int]:
    """The columns that may hold more than plain numbers."""
    return [column for column in range(len(table.names)) if column not in table.floats]


def _dial(table: Table) -> list[int]:
    """The column of times of day, or those of hours, minutes and seconds."""
    clocks = [c for c in _worded(table) if dates.holds_clock_times(table[c])]
    table.refuse_several(clocks, "be the time", "Name one with time=.")
    return clocks or [found[0] for found in takewhile(bool, map(table.matching, _DIAL))]


def _days(table: Table) -> list[int]:
    """The column of dates, or those of years, months and days, or one that counts the days."""
    if not (found := table.matching(names.DATE)):
        if table.has(*_CALENDAR):
            return [table.matching(part)[0] for part in _CALENDAR]
        dated = [c for c in _worded(table) if dates.holds_dates(table[c])]
        found = [column for column in dated if varies(table[column])]
    remedy = "Name it with time=, before any column of times of day."
    table.refuse_several(found, "be the date", remedy)
    return found or table.matching(_DAY_NUMBER)[:1]


def _joined(table: Table, days: list[int], dial: list[int]) -> Values:
    """Dates with their times as text, or durations if the days are merely counted."""
    day = table[days[0]]
    if len(days) == 3:
        day = _digits(table, days)
    elif dates.compact_form(day):
        day = _digits(table, days).str.replace(r"^(....)(..)", r"\1-\2-", regex=True)
    if not dial:
        return day
    clock = table[dial[0]]
    if not dates.holds_clock_times(clock):
        seconds = table.numbers(dial) @ [3600, 60, 1][: len(dial)]
        if np.any(seconds > dates.DAY):
            raise InputError(
                f"{table.listed(dial)} go past the 24 hours of a day. Write the times of day as "
                "23:59:30, or name another column with time=."
            )
        clock = pd.Series(pd.to_timedelta(seconds, "s"), day.index)
    text = dates.as_text(clock).str.removeprefix("0 days ")
    if day.dtype.kind in "fiu":
        seconds = dates.clock_seconds(text) + dates.DAY * np.floor(as_floats(day))
        return pd.Series(pd.to_timedelta(seconds, "s"), day.index)
    return dates.as_text(day).str.replace(r"[ T]\d+:\d\d.*$", "", regex=True).str.cat(text, " ")


def _digits(table: Table, columns: list[int]) -> Values:
    """Whole numbers of at least two digits, joined by dashes."""
    parts = pd.DataFrame(table.numbers(columns).round(), table.data.index).astype("Int64")
    return joined_text([parts[i].astype("string").str.zfill(2) for i in parts], "-")


def _has_times_of_day(column: Values) -> bool:
    return varies(dates.as_text(column).str.extract(r"(\d:\d\d.*)", expand=False))
