"""Dates and times of day, from the text or the digits in which they are written."""

import re

import numpy as np
import pandas as pd

from langevinfit.data.reading.tables.table import Values, all_parsed
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats

HOUR, DAY = 3600.0, 86400.0
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(?i)(\S+:\S+ )?\d{{1,4}}[-/.]\d\d?[-/.]\d|\d{{8}}[T ]\d"
    rf"|(.*\W)?(\d\d?\W*{_MONTH}|{_MONTH}\W+\d\d?)\W+\d\d"
)
_NUMERIC_DAY = r"(\d\d?)([-/.])\d\d?[-/.](\d{4}|\d\d)"
_CLOCK = r"(?i)^(?:(\d+) days?,? )?(\d+):(\d\d)(?::(\d\d(?:[.,]\d*)?))?\s*([AP]M)?$"
_TIME_OF_DAY = r"(?i)[ T,]*(\d+:\d\d[\d:.,]*(?:\s*[AP]M)?)\s*(Z|UTC|GMT|[+-]\d\d:?(?:\d\d)?)?"
_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by the number of digits


def first_text(column: Values) -> str:
    """The first cell of a column of text, and nothing for any other column."""
    cells = column.dropna() if column.dtype.kind == "O" else ()
    return next(filter(None, (" ".join(str(cell).split()) for cell in cells)), "")


def as_text(column: Values, digits: int = 0) -> Values:
    """With plain spaces, or as so many digits: a number has lost its leading zeros."""
    if column.dtype.kind in "fiu" and not np.any(column.dropna() % 1):
        return column.astype("Int64").astype("string").str.zfill(digits)
    text = column.astype("string").str.replace("[\xa0\u202f]", " ", regex=True).str.strip()
    return text.where(text.fillna("") != "")


def holds_dates(column: Values) -> bool:
    return column.dtype.kind == "M" or bool(_DATE.match(first_text(column)))


def holds_clock_times(column: Values) -> bool:
    """Whether it holds times of day or durations."""
    starts_so = re.match(r"(\d+ days?,? )?\d+:\d\d", first_text(column))
    return column.dtype.kind == "m" or bool(starts_so and not holds_dates(column))


def compact_form(column: Values) -> str | None:
    """The format of a column of numbers such as 20240531, if each of them is a date."""
    cells = column.dropna()
    if cells.dtype.kind not in "fiu" or not len(cells) or np.any(cells % 1):
        return None
    digits = len(str(int(cells.iloc[0])))
    if digits not in _COMPACT or not (cells / 10 ** (digits - 4)).between(1900, 2100).all():
        return None
    dates = pd.to_datetime(as_text(cells), errors="coerce", format=_COMPACT[digits])
    return _COMPACT[digits] if dates.notna().all() else None


def clock_seconds(column: Values, form: str | None = None) -> Floats:
    """Seconds since midnight, or the length of a duration. Two fields are hours and minutes."""
    if column.dtype.kind == "m":
        return all_parsed(column, column.dt.total_seconds(), "a duration")
    text = as_text(column, len(form or ""))
    if form:
        times = pd.to_datetime(text, errors="coerce", format=form)
        return all_parsed(text, (times - times.dt.normalize()).dt.total_seconds(), f"like {form}")
    return all_parsed(text, _seconds(text), "a time such as 23:59:30")


def _seconds(text: Values) -> Values:
    parts = text.str.extract(_CLOCK)
    fields = (parts[i].str.replace(",", ".").astype("Float64") for i in range(4))
    days, hours, minutes, seconds = fields
    afternoon = parts[4].str.upper().eq("PM").astype("Int64")
    hours = hours.where(parts[4].isna(), hours % 12 + 12 * afternoon)
    return DAY * days.fillna(0) + HOUR * hours + 60 * minutes + seconds.fillna(0)


def as_dates(column: Values, form: str | None) -> Values:
    """The dates, with NaT where a cell holds none. `form` may leave out the time of day."""
    if column.dtype.kind == "M":
        return column
    first, text = first_text(column), as_text(column)
    clock = re.search(_TIME_OF_DAY, first)
    zoned, is_iso = bool(clock and clock[2]), re.fullmatch(r"\d{4}[-/\d][\d:.,/ TZ+-]*", first)
    if (is_iso and not form) or (form and (not clock or re.search("%[HITXc]|^[^%]*$", form))):
        return pd.to_datetime(text, errors="coerce", utc=zoned, format=form or "ISO8601")
    # There are few distinct days, so each can be tried in several ways.
    parts = text.str.extract(_TIME_OF_DAY)
    codes, days = pd.factorize(text.str.replace(_TIME_OF_DAY, " ", regex=True).str.strip())
    offset = parts[1].str.extract(r"([+-])(\d\d):?(\d\d)?").fillna({0: "+", 1: "0", 2: "0"})
    ahead = sum(unit * (offset[0] + offset[i]).astype(float) for i, unit in ((1, HOUR), (2, 60)))
    seconds = _seconds(parts[0].fillna("0:00")).astype(float) - ahead
    midnights = _days(pd.Series(days), form, column).reindex(codes).set_axis(column.index)
    dates = midnights + pd.to_timedelta(seconds.round(9), "s")
    return dates.dt.tz_localize("UTC") if zoned else dates


def _days(days: Values, form: str | None, column: Values) -> Values:
    """The days in the only order of day, month and year that suits them all."""
    if form or not (start := re.fullmatch(_NUMERIC_DAY, days[0])):
        return pd.to_datetime(days, errors="coerce", format=form or "mixed")
    mark, year = start[2], "%Y" if len(start[3]) == 4 else "%y"
    orders = [("%d", "%m", year)] + [("%m", "%d", year)] * (mark != ".")  # dots put the day first
    forms = [mark.join(order) for order in orders + [("%y", "%m", "%d")] * (year == "%y")]
    found = {form: pd.to_datetime(days, errors="coerce", format=form) for form in forms}
    most = max(dates.count() for dates in found.values())
    found = {form: dates for form, dates in found.items() if dates.count() == most}
    # A short year seldom comes first, and a wrong order turns days into years.
    spans = {form: dates.max() - dates.min() for form, dates in found.items()}
    short_year = spans.pop(forms[-1], None) if year == "%y" else None
    if short_year is not None and any(span <= short_year for span in spans.values()):
        del found[forms[-1]]
    dates, *others = found.values()
    if not all(dates.diff().equals(other.diff()) for other in others):
        raise InputError(
            f"The dates in column {column.name!r}, such as {first_text(column)!r}, can be read in "
            f"more than one order. Say which with date_format=, as {' or '.join(map(repr, found))}."
        )
    return dates
