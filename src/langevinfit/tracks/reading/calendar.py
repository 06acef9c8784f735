"""A time that is spread over several columns, such as a date beside a time of day."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from langevinfit.errors import InputError
from langevinfit.tracks.reading import names, times
from langevinfit.tracks.reading.request import Reading
from langevinfit.tracks.reading.table import Table, Values, all_parsed, as_floats

_CALENDAR = ("year", "month", "day")
_DIAL = ("hours?|hr", "minutes?|min", "seconds?|sec")
_DAY_NUMBER = "day|doy|dayofyear|julianday"


def with_one_time(table: Table, reading: Reading) -> tuple[Table, Reading]:
    """With a column that joins the day and the time of day, if the table has them apart."""
    given = table.find_all(reading.time, "time")
    if len(given) > 2:
        raise InputError("time takes one column, or a column of dates and one of times of day.")
    if len(given) == 2:
        days, dial = given[:1], given[1:]
    elif "time" in table.implied or (reading.time is not None and not given):
        return table, reading
    else:
        dial = [c for c in given if times.holds_clock_times(table[c])] if given else _dial(table)
        days = _days(table) if dial or not (given or table.first(*names.TIME) is not None) else []
        if not _needs_joining(table, days, dial, reading):
            return table.spending(days if dial else ()), reading
    joined = _joined(table, days, dial, reading)
    reading.notes.append(f"The time is in {table.listed(days + dial)}.")
    table = table.spending(days + dial).adding(
        {" ".join(table.names[c] for c in days + dial): joined}
    )
    form = reading.date_format if re.search("%[HI]", reading.date_format or "") else None
    return table, replace(reading, time=len(table.names) - 1, date_format=form)


def _dial(table: Table) -> list[int]:
    """The column of times of day, or those of hours, minutes and seconds."""
    if named := [column for pattern in names.TIME[:1] for column in table.matching(pattern)]:
        return named if len(named) == 1 and times.holds_clock_times(table[named[0]]) else []
    clocks = [c for c in range(len(table.names)) if times.holds_clock_times(table[c])]
    parts = [table.first(pattern) for pattern in _DIAL]
    if len(clocks) > 1 and not table.has("|".join(names.FRAME)):
        raise InputError(f"Any of {table.listed(clocks)} could be the time. Name one with time=.")
    return clocks[:1] or [c for i, c in enumerate(parts) if c is not None and None not in parts[:i]]


def _days(table: Table) -> list[int]:
    """The column of dates, or those of years, months and days, or one that counts the days."""
    if not (found := table.matching(names.DATE)):
        if table.has(*_CALENDAR):
            return [table.matching(part)[0] for part in _CALENDAR]
        dated = [c for c in range(len(table.names)) if times.holds_dates(table[c])]
        found = [c for c in dated if table[c].nunique() > 1] or table.matching(_DAY_NUMBER)[:1]
    if len(found) > 1 and not table.has("|".join(names.FRAME)):
        raise InputError(f"Any of {table.listed(found)} could be the date. Name one with time=.")
    return found[:1]


def _needs_joining(table: Table, days: list[int], dial: list[int], reading: Reading) -> bool:
    if not days or (reading.dt is not None and reading.time is None and not dial):
        return False
    if len(days) == 3 or len(dial) > 1 or not dial:
        return len(days) == 3 or bool(dial) or _is_compact_date(table[days[0]])
    # One date throughout may be that of the start, and then the clock alone says more.
    about_dates = (reading.since, reading.until, reading.timezone, reading.date_format)
    has_seconds = times.first_text(table[dial[0]]).count(":") == 2
    return table[days[0]].nunique() > 1 or any(about_dates) or not has_seconds


def _joined(table: Table, days: list[int], dial: list[int], reading: Reading) -> Values:
    """Dates with their times as text, or durations if the days are merely counted."""
    day, form = table[days[0]], reading.date_format
    if len(days) == 3:
        day = _digits(table, days, "-")
    elif form and not re.search("%[HI]", form):
        dates = pd.to_datetime(times.as_text(day), errors="coerce", format=form)
        all_parsed(day, dates.dt.year, f"a date like {form}")
        day = dates.dt.strftime("%Y-%m-%d")
    elif _is_compact_date(day):
        day = _digits(table, days, "").str.replace(r"^(....)(..)", r"\1-\2-", regex=True)
    clock = table[dial[0]] if dial else None
    if clock is not None and not times.holds_clock_times(clock):
        seconds = table.numbers(dial) @ [3600, 60, 1][: len(dial)]
        clock = pd.Series(pd.to_timedelta(seconds, "s"), day.index)
    if day.dtype.kind in "fiu" and clock is not None:
        whole = times.as_text(clock).str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
        seconds = times.DAY * np.floor(as_floats(day)) + times.clock_seconds(whole)
        return pd.Series(pd.to_timedelta(seconds, "s"), day.index)
    text = times.as_text(day).str.replace(r"[ T]\d+:\d\d.*$", "", regex=True)
    return (
        text
        if clock is None
        else text + " " + times.as_text(clock).str.removeprefix("0 days ").array
    )


def _digits(table: Table, columns: list[int], mark: str) -> Values:
    parts = pd.DataFrame(table.numbers(columns).round(), table.data.index).astype("Int64")
    first, *others = (parts[i].astype("string").str.zfill(2) for i in parts)
    for part in others:
        first = first + mark + part.array
    return first


def _is_compact_date(column: Values) -> bool:
    """Whether it holds dates such as 20240531."""
    return column.dtype.kind in "fiu" and bool(column.dropna().between(1e7, 3e7).all())
