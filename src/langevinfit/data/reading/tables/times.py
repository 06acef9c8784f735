"""A column of numbers, dates, durations or times of day, as times."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from langevinfit.data.reading.tables import dates
from langevinfit.data.reading.tables.dates import DAY, HOUR
from langevinfit.data.reading.tables.labels import successive
from langevinfit.data.reading.tables.table import Reading, Values, all_parsed, as_floats, place
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints, Mask


def as_times(column: Values, track: Ints, reading: Reading) -> tuple[Floats, Any]:
    """Dates become seconds since the first, and durations and times of day become seconds.

    With them comes that first date; True for durations; or None for plain numbers.
    """
    form = reading.date_format or dates.compact_form(column)
    if re.search("%[bBcdFjmsxyY]|^[^%]*$", form) if form else dates.holds_dates(column):
        when = dates.as_dates(column, form)
        if when.dt.tz is None:
            when = _located(when, track, reading)
        seconds = (when - when.min()).dt.total_seconds()
        return all_parsed(column, seconds, "a date, or needs date_format="), when.min()
    if reading.timezone is not None:
        raise InputError(f"timezone is for dates, and column {column.name!r} has none.")
    if column.dtype.kind == "m":
        return dates.clock_seconds(column), True
    if not form:
        _check_units_of_clock(column)
    if form or dates.holds_clock_times(column):
        turn = HOUR if form and not re.search("%[HIT]", form) else DAY
        return _past_midnight(dates.clock_seconds(column, form), track, turn), True
    return as_floats(column, "a number or a date"), None


def _check_units_of_clock(column: Values) -> None:
    """Ask about "12:30", and about whole numbers that skip from 59 to 100 as 235959 would."""
    if re.fullmatch(r"\d+:\d\d([.,]\d+)?", first := dates.first_text(column)):
        raise InputError(
            f"Column {column.name!r} holds {first!r}, which could be hours and minutes, or minutes "
            "and seconds. Say which with date_format=, such as '%H:%M' or '%M:%S.%f'."
        )
    ticks = np.unique(as_floats(column.dropna())) if column.dtype.kind in "fiu" else np.zeros(0)
    if len(ticks) < 10 or np.any((ticks % 1 > 0) | (ticks % 100 >= 60) | (ticks >= 240_000)):
        return
    sexagesimal = ticks // 10_000 * HOUR + ticks // 100 % 100 * 60 + ticks % 100
    plain, decoded = (pd.Series(np.diff(t)).value_counts().max() for t in (ticks, sexagesimal))
    if ticks[0] >= 0 and decoded > plain + 1:
        raise InputError(
            f"Column {column.name!r} skips from 59 to 100, as times such as 235959 do. Say so with "
            "date_format='%H%M%S' or '%H%M', or save the times as seconds."
        )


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


def _located(when: Values, track: Ints, reading: Reading) -> Values:
    """Dates without a zone are universal time, unless they show a change of the clocks."""
    if reading.timezone is None:
        _check_clock_change(when, track)
        return when.dt.tz_localize("UTC")
    try:
        own = when.reset_index(drop=True).groupby(track, group_keys=False)
        local = own.apply(lambda part: part.dt.tz_localize(reading.timezone, ambiguous="infer"))
        return local.sort_index().set_axis(when.index)
    except Exception as error:  # pandas 2 raises the classes of pytz
        raise InputError(
            f"The dates do not fit timezone={reading.timezone!r}: {error}. Give a name such as "
            "'Europe/Paris', and keep the rows in the order in which they were recorded."
        ) from error


def _check_clock_change(when: Values, track: Ints) -> None:
    """One step, early on a Sunday in spring or autumn, that is off by exactly an hour."""
    steps = when.reset_index(drop=True).groupby(track).diff().dt.total_seconds().to_numpy()
    if not np.any(steps > 0) or np.mean(steps > 0) < 0.5:
        return
    usual = np.median(steps[steps > 0])
    sunday = (when.dt.day_of_week == 6) & when.dt.month.isin((3, 4, 9, 10, 11))
    night, miss = (sunday & when.dt.hour.isin((1, 2, 3, 4))).to_numpy(), np.abs(steps - usual)
    off = night & (np.abs(miss - HOUR) <= min(usual / 2, 60))
    otherwise_regular = np.mean(miss > HOUR / 2) < 0.01
    if usual <= HOUR and off.any() and (np.any(steps[off] <= 0) or otherwise_regular):
        raise InputError(
            f"The clock seems to change by an hour at {place(when, int(np.argmax(off)))}. Name "
            "its zone with timezone=, such as 'Europe/Paris', or 'UTC' if it did not change."
        )


def in_range(stamps: Floats, origin: Any, tick: float, reading: Reading) -> Mask:
    """From `since` to `until`: dates, or numbers in the tracks' own time, `tick` * stamps."""

    def as_stamp(limit: Any, name: str) -> float:
        dated = isinstance(origin, pd.Timestamp)
        is_year = re.fullmatch(r"(19|20)\d\d", str(limit))
        if dated and is_year and abs(int(limit) - origin.year) < 50:
            remedy = f"Give {limit}-01-01, or {limit}.0 seconds."
            raise InputError(f"{name}={limit} could be a year. {remedy}")
        with suppress(TypeError, ValueError):
            return float(limit) / tick
        date = pd.to_datetime(limit, errors="coerce", format="ISO8601")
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
