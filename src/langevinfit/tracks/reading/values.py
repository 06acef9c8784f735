"""Columns as numbers, as times and as the labels of tracks."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.errors import InputError
from langevinfit.tracks.reading.request import Reading

_HOUR = 3600.0
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|.*\b[A-Za-z]{3}.*\d{2}|\d+[- ][A-Za-z]{3}")


def place(column: "pd.Series[Any]", row: int) -> str:
    """By its index label, as a line when the index is named "line"."""
    return f"{'line' if column.index.name == 'line' else 'row'} {column.index[row]}"


def as_floats(column: "pd.Series[Any]") -> Floats:
    return _complete(column, pd.to_numeric(column, errors="coerce"), "a number")


def _complete(column: "pd.Series[Any]", numbers: "pd.Series[Any]", kind: str) -> Floats:
    if (bad := np.flatnonzero(numbers.isna().to_numpy() & column.notna().to_numpy())).size:
        # One bad value leaves a whole column of decimal commas unread; blame that one.
        sound = column.iloc[bad].astype(str).str.fullmatch(r"[+-]?\d+,\d+([eE][+-]?\d+)?")
        row = int(bad[np.argmin(sound.to_numpy())])
        raise InputError(
            f"Column {column.name!r} holds {column.iloc[row]!r} at {place(column, row)}, which is "
            f"not {kind}. Correct it, leave it empty, or name other columns."
        )
    return np.asarray(numbers.to_numpy(float, na_value=np.nan), np.float64)


def as_times(column: "pd.Series[Any]", track: Ints, reading: Reading) -> tuple[Floats, Any]:
    """Dates become seconds since the first, and durations seconds.

    With them comes that first date; True for durations; or None for plain numbers.
    """
    first = str(next(iter(column.dropna()), "")).strip() if column.dtype.kind == "O" else ""
    if column.dtype.kind == "M" or reading.date_format or _DATE.match(first):
        dates = _dates(column, first, reading)
        if dates.dt.tz is None:
            dates = _located(dates, track, reading)
        return _complete(column, (dates - dates.min()).dt.total_seconds(), "a date"), dates.min()
    if reading.timezone is not None:
        raise InputError(f"timezone is for dates, and column {column.name!r} has none.")
    if column.dtype.kind == "m" or re.match(r"\d+:\d\d:\d\d", first):
        seconds = pd.to_timedelta(column, errors="coerce").dt.total_seconds()
        return _complete(column, seconds, "a duration"), True
    return _complete(column, pd.to_numeric(column, errors="coerce"), "a number or a date"), None


def _dates(column: "pd.Series[Any]", first: str, reading: Reading) -> "pd.Series[Any]":
    if column.dtype.kind == "M":
        return column
    zoned = bool(re.search(r":\d\d(\.\d*)?\s*(Z|UTC|[+-]\d\d:?(\d\d)?)$", first))
    forms = [reading.date_format or "ISO8601"]
    if not reading.date_format and not re.match(r"\d{4}-", first):
        with warnings.catch_warnings(action="ignore"):
            day_first = False, not re.match(r"\d{4}", first)
            guesses = (pd.tseries.api.guess_datetime_format(first, day) for day in day_first)
            forms = list(dict.fromkeys(filter(None, guesses))) or ["mixed"]
    text = column.astype("string").str.strip()
    found = [pd.to_datetime(text, errors="coerce", utc=zoned, format=form) for form in forms]
    tied = len(found) > 1 and found[0].count() == found[1].count()
    if tied and not found[0].diff().equals(found[1].diff()):
        raise InputError(
            f"The dates in column {column.name!r}, such as {first!r}, could have the day or the "
            f"month first. Say which with date_format=, as {forms[0]!r} or {forms[1]!r}."
        )
    return max(found, key=lambda dates: dates.count())


def _located(dates: "pd.Series[Any]", track: Ints, reading: Reading) -> "pd.Series[Any]":
    """Dates without a zone are universal time, unless they show a change of the clocks."""
    if reading.timezone is None:
        _check_clock_change(dates, track)
        return dates.dt.tz_localize("UTC")
    try:
        own = dates.reset_index(drop=True).groupby(track, group_keys=False)
        local = own.apply(lambda part: part.dt.tz_localize(reading.timezone, ambiguous="infer"))
        return local.sort_index().set_axis(dates.index)
    except (ValueError, KeyError) as error:
        raise InputError(
            f"The dates do not fit timezone={reading.timezone!r}: {error}. Give a name such as "
            "'Europe/Paris', and keep the rows in the order in which they were recorded."
        ) from error


def _check_clock_change(dates: "pd.Series[Any]", track: Ints) -> None:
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


def as_labels(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Whole numbers however they were typed, and anything else as it is: 1.1 is not 1.10."""
    if column.dtype.kind != "O":
        whole = column.dtype.kind == "f" and not np.any(column.dropna() % 1)
        return column.astype("Int64") if whole else column
    codes, texts = pd.factorize(column.astype("string").str.strip())
    if not len(texts) or not texts.str.fullmatch(r"[+-]?\d{1,18}([.,]0*)?").all():
        return column.astype("string").str.strip()
    numbers = pd.array([int(re.split("[.,]", text)[0]) for text in texts], "Int64")
    return pd.Series(numbers.take(codes, allow_fill=True), column.index, name=column.name)


def chosen_rows(column: "pd.Series[Any]", only: Any) -> Mask:
    if only is None:
        return np.ones(len(column), bool)
    labels, wanted = as_labels(column).astype("string"), [str(item) for item in np.ravel(only)]
    if missing := [item for item in wanted if not (labels == item).any()]:
        known = labels.dropna().unique()
        shown = ", ".join(known[:12]) + ", ..." * (len(known) > 12)
        raise InputError(f"There is no track {missing[0]!r}. Choose with only= from {shown}.")
    return labels.isin(wanted).to_numpy()
