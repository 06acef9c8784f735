"""A column of numbers, dates, durations or times of day, as times."""

import re
from typing import Any

import numpy as np
import pandas as pd

from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.errors import InputError
from langevinfit.tracks.reading.labels import successive
from langevinfit.tracks.reading.request import Reading
from langevinfit.tracks.reading.table import Values, all_parsed, as_floats, place

_HOUR, DAY = 3600.0, 86400.0
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"\d{{1,4}}[-/.]\d\d?[-/.]\d|\d{{8}}[T ]\d|(.*\W)?(\d\d?\W*{_MONTH}|{_MONTH}\W+\d\d?)\W+\d\d",
    re.IGNORECASE,
)
_NUMERIC_DATE = re.compile(r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d),?(.*)")
_CLOCK = re.compile(r"(?:(\d+) days?,? )?(\d+):(\d\d):(\d\d(?:[.,]\d*)?)\s*([AP]M)?", re.IGNORECASE)


def first_text(column: Values) -> str:
    """The first cell of a column of text, and nothing for any other column."""
    cells = column.dropna() if column.dtype.kind == "O" else ()
    return next(filter(None, (" ".join(str(cell).split()) for cell in cells)), "")


def as_text(column: Values) -> Values:
    """With plain spaces, which spreadsheets replace by others before "PM"."""
    text = column.astype("string").str.replace("[\xa0\u202f]", " ", regex=True).str.strip()
    return text.where(text.fillna("") != "")


def holds_dates(column: Values) -> bool:
    return column.dtype.kind == "M" or bool(_DATE.match(first_text(column)))


def holds_clock_times(column: Values) -> bool:
    """Whether it holds times of day or durations."""
    return column.dtype.kind == "m" or bool(
        re.match(r"(\d+ days?,? )?\d+:\d\d", first_text(column))
    )


def as_times(column: Values, track: Ints, reading: Reading) -> tuple[Floats, Any]:
    """Dates become seconds since the first, and durations and times of day become seconds.

    With them comes that first date; True for durations; or None for plain numbers.
    """
    form = reading.date_format
    if re.search("%[bBcdFjmsxyY]|^[^%]*$", form) if form else holds_dates(column):
        dates = _dates(column, reading)
        if dates.dt.tz is None:
            dates = _located(dates, track, reading)
        return all_parsed(column, (dates - dates.min()).dt.total_seconds(), "a date"), dates.min()
    if reading.timezone is not None:
        raise InputError(f"timezone is for dates, and column {column.name!r} has none.")
    if column.dtype.kind == "m":
        return clock_seconds(column), True
    if form or holds_clock_times(column):
        turn = _HOUR if form and not re.search("%[HIT]", form) else DAY
        return _past_midnight(clock_seconds(column, form), track, turn), True
    return as_floats(column, "a number or a date"), None


def clock_seconds(column: Values, form: str | None = None) -> Floats:
    """Seconds since midnight, or the length of a duration."""
    if column.dtype.kind == "m":
        return all_parsed(column, column.dt.total_seconds(), "a duration")
    text = as_text(column)
    if form:
        times = pd.to_datetime(text, errors="coerce", format=form)
        return all_parsed(text, (times - times.dt.normalize()).dt.total_seconds(), f"like {form}")
    if re.fullmatch(r"\d+:\d\d([.,]\d+)?( [AP]M)?", first := first_text(column)):
        raise InputError(
            f"Column {column.name!r} holds {first!r}, which could be hours and minutes, or minutes "
            "and seconds. Say which with date_format=, such as '%H:%M' or '%M:%S.%f'."
        )
    parts = text.str.extract(f"^{_CLOCK.pattern}$", flags=re.IGNORECASE)
    days, hours, minutes, seconds = (
        pd.to_numeric(parts[i].str.replace(",", ".")) for i in range(4)
    )
    afternoon = parts[4].str.upper().eq("PM")
    hours = hours.where(parts[4].isna(), hours % 12 + 12 * afternoon.astype("Int64"))
    total = DAY * days.fillna(0) + _HOUR * hours + 60 * minutes + seconds
    return all_parsed(text, total, "a time such as 23:59:30")


def _past_midnight(seconds: Floats, track: Ints, turn: float) -> Floats:
    """Times on a clock that starts over after each `turn`, counted on through it."""
    ticks = np.unique(seconds[~np.isnan(seconds)])
    if len(ticks) < 2 or ticks[-1] >= turn:
        return seconds
    # A recording of less than half a turn leaves one wide gap on the dial. It begins after that.
    gaps, across = np.diff(ticks), ticks[0] + turn - ticks[-1]
    last_tick = ticks[np.argmax(gaps)] if gaps.max() > turn / 2 else -np.inf
    if (turns := _turns_in_order(seconds, track, turn)).any():
        starts = pd.Series(seconds + turn * turns).groupby(track).transform("min").to_numpy()
        return seconds + turn * (turns + (starts <= last_tick))
    # The order of the rows does not show it, but the step over midnight is like any other.
    goes_on = len(gaps) > 1 and across <= 10 * np.median(np.sort(gaps)[:-1])
    return seconds + turn * (goes_on & (seconds <= last_tick))


def _turns_in_order(seconds: Floats, track: Ints, turn: float) -> Floats:
    """How often the clock has started over in each track, if its rows run forwards or backwards."""
    known, turns = np.flatnonzero(~np.isnan(seconds)), np.zeros(len(seconds))
    before, after = (known[rows] for rows in successive(track[known]))
    steps = seconds[after] - seconds[before]
    direction = np.sign(np.sum(np.sign(steps)))
    against = direction * steps < 0
    if np.any(np.abs(steps[against]) <= turn / 2):
        return turns
    turns[after] = pd.Series(direction * against).groupby(track[after]).cumsum()
    return turns - pd.Series(turns).groupby(track).transform("min").to_numpy()


def _dates(column: Values, reading: Reading) -> Values:
    if column.dtype.kind == "M":
        return column
    first, text = first_text(column), as_text(column)
    zoned = bool(re.search(r":\d\d(\.\d*)?\s*(Z|UTC|[+-]\d\d:?(\d\d)?)$", first))
    if form := reading.date_format:  # which may leave out the time of day
        if ":" in first and "%" in form and not re.search("%[HITXc]", form):
            days = _dates_in_form(text.str.replace(r"[ T,]+\d+:.*", "", regex=True), form)
            clock = text.str.extract(r"(\d+:.*)", expand=False).fillna("0:00")
            return _dates(days.str.cat(clock, " "), Reading())
        return pd.to_datetime(text, errors="coerce", utc=zoned, format=form)
    # With the year first or the month in words, no cell can be read in two ways.
    form = "mixed" if re.search(rf"{_MONTH}|[AP]M", first, re.IGNORECASE) else "ISO8601"
    found = {
        order: pd.to_datetime(ordered, errors="coerce", utc=zoned, format=form)
        for order, ordered in _year_first(text, first).items()
    }
    most = max(dates.count() for dates in found.values())
    found = {order: dates for order, dates in found.items() if dates.count() == most}
    spans = {order: dates.max() - dates.min() for order, dates in found.items()}
    # A short year seldom comes first, and a wrong order turns days into years.
    short_year = spans.pop("%y/%m/%d", None)
    if short_year is not None and any(span <= short_year for span in spans.values()):
        del found["%y/%m/%d"]
    dates, *others = found.values()
    if not all(dates.diff().equals(other.diff()) for other in others):
        orders = " or ".join(map(repr, found)).replace("/", re.sub(r"\d", "", first)[0])
        raise InputError(
            f"The dates in column {column.name!r}, such as {first!r}, can be read in more than one "
            f"order. Say which with date_format=, as {orders}."
        )
    return dates


def _dates_in_form(text: Values, form: str) -> Values:
    """Dates of this form as text in that of ISO 8601."""
    return as_text(pd.to_datetime(text, errors="coerce", format=form).dt.strftime("%Y-%m-%d"))


def _year_first(text: Values, first: str) -> dict[str, Values]:
    """The dates with their numbers in the order of ISO 8601, for each order that they may have."""
    if not (start := _NUMERIC_DATE.match(first)):
        return {"": text}
    parts = text.str.extract(_NUMERIC_DATE)
    year = "%Y" if len(start[3]) == 4 else "%y"
    orders = {f"%d/%m/{year}": [2, 1, 0]}
    if "." not in first[:3]:  # nobody who writes dots puts the month first
        orders[f"%m/%d/{year}"] = [2, 0, 1]
    if year == "%y":
        orders["%y/%m/%d"] = [0, 1, 2]
    found = {}
    for order, (y, m, d) in orders.items():
        years = parts[y].str.zfill(2).str.replace(r"^([0-6]\d)$", r"20\1", regex=True)
        years = years.str.replace(r"^(\d\d)$", r"19\1", regex=True)
        days = years.str.cat(parts[m].str.zfill(2), "-").str.cat(parts[d].str.zfill(2), "-")
        found[order] = days.str.cat(parts[3])
    return found


def _located(dates: Values, track: Ints, reading: Reading) -> Values:
    """Dates without a zone are universal time, unless they show a change of the clocks."""
    if reading.timezone is None:
        _check_clock_change(dates, track)
        return dates.dt.tz_localize("UTC")
    try:
        own = dates.reset_index(drop=True).groupby(track, group_keys=False)
        local = own.apply(lambda part: part.dt.tz_localize(reading.timezone, ambiguous="infer"))
        return local.sort_index().set_axis(dates.index)
    except Exception as error:  # pandas 2 raises the classes of pytz
        raise InputError(
            f"The dates do not fit timezone={reading.timezone!r}: {error}. Give a name such as "
            "'Europe/Paris', and keep the rows in the order in which they were recorded."
        ) from error


def _check_clock_change(dates: Values, track: Ints) -> None:
    """One step, early on a Sunday in spring or autumn, that is off by exactly an hour."""
    steps = dates.reset_index(drop=True).groupby(track).diff().dt.total_seconds().to_numpy()
    if not np.any(steps > 0) or np.mean(steps > 0) < 0.5:
        return
    usual, when = np.median(steps[steps > 0]), dates.dt
    sunday = (when.day_of_week == 6) & when.month.isin((3, 4, 9, 10, 11))
    night, miss = (sunday & when.hour.isin((1, 2, 3, 4))).to_numpy(), np.abs(steps - usual)
    off = night & (np.abs(miss - _HOUR) <= min(usual / 2, 60))
    otherwise_regular = np.mean(miss > _HOUR / 2) < 0.01
    if usual <= _HOUR and off.any() and (np.any(steps[off] <= 0) or otherwise_regular):
        raise InputError(
            f"The clock seems to change by an hour at {place(dates, int(np.argmax(off)))}. Name "
            "its zone with timezone=, such as 'Europe/Paris', or 'UTC' if it did not change."
        )


def in_range(stamps: Floats, origin: Any, tick: float, reading: Reading) -> Mask:
    """From `since` to `until`: dates, or numbers in the tracks' own time, `tick` * stamps."""

    def as_stamp(limit: Any, name: str) -> float:
        try:
            return float(limit) / tick
        except (TypeError, ValueError):
            pass
        date = pd.to_datetime(limit, errors="coerce", format="ISO8601")
        dated = isinstance(origin, pd.Timestamp)
        if not dated or pd.isna(date):
            kinds = "a number, or a date such as 2024-05-31" if dated else "a number"
            raise InputError(f"{name} must be {kinds}, not {limit!r}.")
        return float(((date if date.tz else date.tz_localize(origin.tz)) - origin).total_seconds())

    low = -np.inf if reading.since is None else as_stamp(reading.since, "since")
    high = np.inf if reading.until is None else as_stamp(reading.until, "until")
    kept = ~((stamps < low - 1e-12 * abs(low)) | (stamps > high + 1e-12 * abs(high)))
    if not np.isfinite(stamps[kept]).any() and np.isfinite(stamps).any():
        span = f"{tick * np.nanmin(stamps):g} to {tick * np.nanmax(stamps):g}"
        raise InputError(f"No point lies between since and until. The times run from {span}.")
    return kept
