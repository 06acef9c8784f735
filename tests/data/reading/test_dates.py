"""Dates and times of day, however they are written and spread over columns."""

import numpy as np
import pandas as pd
import pytest

import langevinfit as lf

# Over two midnights and the end of a month, with one fix missed.
WHEN = pd.date_range("2021-05-30 22:00", periods=200, freq="20min").delete(70)
SECONDS = (WHEN - WHEN[0]).total_seconds().to_numpy()
PLACE = np.sin(np.arange(len(WHEN)))


def table(when=WHEN, **forms):
    return pd.DataFrame(
        {name: when.strftime(f) for name, f in forms.items()} | {"x": PLACE[: len(when)]}
    )


def check(tracks, count=None):
    np.testing.assert_allclose(tracks.time - tracks.time[0], SECONDS[:count], atol=1e-6)
    np.testing.assert_allclose(tracks.positions[:, 0], PLACE[:count], atol=1e-14)


@pytest.mark.parametrize(
    "forms",
    [
        {"date": "%Y-%m-%d", "time": "%H:%M:%S"},
        {"Time": "%H:%M", "Date": "%d/%m/%Y"},
        {"GMT Date": "%m/%d/%Y", "GMT Time": "%I:%M:%S %p"},
        {"date": "%Y-%m-%d", "time": "%I:%M:%S\u202f%p"},
        {"timestamp": "%d/%m/%y %H:%M"},
        {"timestamp": "%m/%d/%y %I:%M %p"},
        {"timestamp": "%Y%m%d%H%M%S"},
        {"t": "%Y-%m-%d %H:%M:%S UTC"},
        {"t": "%H:%M:%S %d-%b-%Y"},
        {"t": "%d/%m/%Y %H:%M:%S -05:30"},
        {"Datum": "%d.%m.%Y", "Uhrzeit": "%H:%M:%S"},
        {"date": "%Y-%m-%d 00:00:00", "time": "%H:%M:%S+02:00"},
        {"date": "%Y%m%d", "time": "%H:%M:%S"},
        {"date": "%d %b %Y", "hour": "%H", "minute": "%M"},
        {"Year": "%Y", "Month": "%m", "Day": "%d", "Hour": "%H", "Minute": "%M", "Second": "%S"},
        {"doy": "%j", "time": "%H:%M"},
        {"date": "%Y-%m-%d %H:%M", "hour": "%H"},
        {"fix taken": "%Y-%m-%dT%H:%M:%SZ"},
    ],
    ids=lambda forms: " ".join(forms.values()),
)
def test_dates_in_any_order_of_rows(read, forms):
    check(read(table(**forms).sample(frac=1, random_state=0)))


@pytest.mark.parametrize("form", ["%d/%m/%y", "%m/%d/%y", "%y/%m/%d"])
def test_an_order_that_the_dates_do_not_show_is_asked_for(read, form):
    early = table(pd.date_range("2011-05-01", periods=9, freq="8h"), time=f"{form} %H:%M")
    with pytest.raises(lf.InputError, match=form):
        read(early)
    assert read(early, date_format=form).interval[1:] == pytest.approx(8 * 3600)


def test_a_spreadsheets_own_dates_and_times(tmp_path):
    pd.DataFrame({"date": WHEN.date, "time": WHEN.time, "x": PLACE}).to_excel(tmp_path / "a.xlsx")
    check(lf.read_tracks(tmp_path / "a.xlsx"))


def test_the_user_may_name_the_columns_and_their_form(read):
    both = table(a="%y/%d/%m", b="%H:%M:%S", c="00:00:%S")
    for form in ("%y/%d/%m", "%y/%d/%m %H:%M:%S"):
        check(read(both, time=["a", "b"], date_format=form))
    check(read(table(date="%Y-%m-%d", time="%H:%M:%S"), time="time", date_format="ISO8601"))


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%Y%m%d"])
def test_daily_fixes_keep_their_gaps(read, form):
    days = pd.date_range("2021-05-25", periods=12).delete(3)
    herd = pd.concat(table(days, date=form).assign(animal=name) for name in "abc")
    for keywords in ({}, {"time": "date"}, {"dt": 86400}):
        assert read(herd, **keywords).interval[1:11] / 86400 == pytest.approx([1, 1, 2] + [1] * 7)
    assert read(herd, dt=1).interval[1:11].tolist() == [1, 1, 2] + [1] * 7


@pytest.mark.parametrize("form", ["%H:%M:%S", "%I:%M:%S %p"])
def test_times_of_day_go_on_past_midnight(read, form):
    clock = table(time=form)
    check(read(clock))
    check(read(clock[::-1]))
    check(read(clock.assign(date="2021-05-30")))  # the day on which it began
    check(read(clock[:20].iloc[np.argsort(WHEN[:20].time)]), 20)
    check(read(clock[:20].sample(frac=1, random_state=0)), 20)


def test_tracks_that_begin_after_midnight_come_later(read):
    clock = table(time="%H:%M:%S")
    tracks = read(pd.concat([clock[:12].assign(track=0), clock[8:15].assign(track=1)]))
    np.testing.assert_allclose(tracks.time - tracks.time[0], np.r_[SECONDS[:12], SECONDS[8:15]])


def test_times_of_day_without_colons(read):
    digits = table(date="%Y-%m-%d", time="%H%M%S")
    with pytest.raises(lf.InputError, match="skips from 59 to 100"):
        read(digits)
    for form in ("%H%M%S", "%Y-%m-%d %H%M%S"):
        check(read(digits.sample(frac=1, random_state=0), date_format=form))
    check(read(digits[["time", "x"]], date_format="%H%M%S"))


def test_a_year_is_not_taken_for_seconds(read):
    with pytest.raises(lf.InputError, match="could be a year"):
        read(table(time="%Y-%m-%d %H:%M"), since=2021)


def test_a_morning_and_an_evening_are_one_day(read):
    text = "time,x\n06:00:00,1\n06:00:10,2\n06:00:20,1\n21:00:00,3\n21:00:10,2\n"
    assert read(text).interval[1:].tolist() == [10, 10, 53980, 10]


def test_two_fields_could_be_hours_or_minutes(read):
    with pytest.raises(lf.InputError, match="date_format="):
        read(table(time="%H:%M"))
    check(read(table(time="%H:%M"), date_format="%H:%M"))
    assert read("t,x\n59:59.5,1\n00:00.0,2\n00:00.5,0\n", date_format="%M:%S.%f").interval[1] == 0.5


@pytest.mark.parametrize(
    ("day", "zone"),
    [("03-31", "Europe/Paris"), ("10-27", "Europe/Paris"), ("06-01", "Nowhere/At_All")],
)
def test_local_times_that_cannot_be_placed_are_refused(read, day, zone):
    text = "time,x\n" + "".join(f"2024-{day} 0{hour}:30,{hour % 2}\n" for hour in range(5))
    with pytest.raises(lf.InputError, match="do not fit timezone"):
        read(text, timezone=zone)
