import numpy as np
import pandas as pd
import pytest

import langevinfit as lf

X = np.array([[0.0, 1.0], [2.0, 3.0], [np.nan, np.nan], [4.0, np.nan], [6.0, 7.5]])


def test_shapes_give_ragged_tracks():
    assert lf.Tracks.from_arrays(X[:, 0], dt=1).positions.tolist() == [[0], [2], [4], [6]]
    assert lf.Tracks.from_arrays(X.tolist(), dt=1).dim == 2
    cube = lf.Tracks.from_arrays(np.stack([X, X * np.nan, X + 1], axis=1).astype("f4"), dt=0.5)
    assert (cube.n_tracks, cube.n_points, cube.dim, cube.labels) == (2, 8, 2, (0, 2))
    assert cube.positions.dtype == np.float64
    ragged = lf.Tracks.from_arrays([X, X[:1]], dt=0.5)
    assert ragged.lengths.tolist() == [4, 1]
    assert ragged.frame.tolist() == [0, 1, 3, 4, 0]
    np.testing.assert_array_equal(ragged.interval, [np.nan, 0.5, 1, 0.5, np.nan])
    assert ragged.summary() == "5 points in 2 tracks; coordinates 'x', 'y'; time step 0.5; 1 gap"


def test_tracks_keep_their_own_copy():
    source = X.copy()
    tracks = lf.Tracks.from_arrays(source, dt=1)
    source[:] = 0
    assert tracks.positions[1, 0] == 2


def test_time_comes_from_t_then_from_steps():
    t = np.array([0.0, 0.13, 0.5, 0.61, 1.7])
    for timing in ({"t": t}, {"dt": np.diff(t)}, {"dt": np.append(np.diff(t), np.nan)}):
        assert lf.Tracks.from_arrays(X, **timing).interval[1:] == pytest.approx([0.13, 0.48, 1.09])
    with pytest.warns(UserWarning, match="dt disagrees"):
        assert lf.Tracks.from_arrays(X, t=t, dt=9).interval[1] == pytest.approx(0.13)
    each = lf.Tracks.from_arrays([X, X[:2]], t=[t, np.array([5.0, 7.0])])
    assert each.interval[-1] == pytest.approx(2)


def test_concat_keeps_datasets_apart():
    first = lf.Tracks.from_arrays([X, X], dt=1, errors=0.1, exposure=0.5)
    both = lf.Tracks.concat([first, lf.Tracks.from_arrays(X, dt=3)])
    assert both.dataset.tolist() == [0, 0, 1]
    assert both.interval[[1, 9]].tolist() == [1, 3]
    np.testing.assert_array_equal(both.exposure, [0.5, 0.5, np.nan])
    np.testing.assert_array_equal(both.errors[[0, 8], 0], [0.1, np.nan])
    assert lf.Tracks.concat([both, both]).dataset.tolist() == [0, 0, 1, 2, 2, 3]


@pytest.mark.parametrize(
    ("rate", "frames", "form"),
    [
        (145, 30_000, ".5g"),
        (30, 500, ".2f"),
        (150, 900, ".4f"),
        (145, 2000, ".2f"),
        (7.3, 400, ".0f"),
    ],
)
def test_times_printed_with_few_digits_are_a_regular_grid(rng, rate, frames, form):
    t = [float(format(frame / rate, form)) for frame in range(frames)]
    tracks = lf.Tracks.from_arrays(rng.normal(size=frames), t=t)
    assert np.ptp(tracks.interval[1:]) == 0
    assert tracks.interval[1] == pytest.approx(1 / rate, rel=2e-3 if form == ".0f" else 1e-4)


def test_rounded_times_with_lost_frames(rng):
    frames = np.flatnonzero(rng.random(2000) > 0.2)
    table = pd.DataFrame({"t": np.round(frames / 30, 3), "x": rng.normal(size=len(frames))})
    tracks = lf.Tracks.from_dataframe(table)
    assert np.array_equal(np.diff(tracks.frame), np.diff(frames))
    assert tracks.interval[1:] == pytest.approx(np.diff(frames) / 30, rel=1e-5)


@pytest.mark.parametrize("steps", [[0.01, 0.03], [1.0, 3.0], [0.1, 0.1001, 0.0998]])
def test_an_irregular_grid_is_kept(rng, steps):
    steps = np.tile(steps, 50)
    tracks = lf.Tracks.from_arrays(rng.normal(size=len(steps)), t=np.round(np.cumsum(steps), 6))
    assert tracks.interval[1:] == pytest.approx(steps[1:])
    assert np.all(np.diff(tracks.frame) == 1)


def test_regular_loss_that_could_be_rounding_is_pointed_out(rng):
    t = np.round(np.arange(300) / 80, 2)
    with pytest.warns(UserWarning, match="regular step of 0.0125"):
        tracks = lf.Tracks.from_arrays(rng.normal(size=300), t=t)
    assert tracks.interval[1:] == pytest.approx(np.diff(t))


@pytest.mark.parametrize(
    "t",
    [
        np.insert(np.arange(999), 500, 500),
        np.insert(np.arange(999) / 7, 500, 500 / 7),
        np.arange(1000) // 2 * 0.1,
    ],
    ids=["frames", "times", "two interleaved tracks"],
)
def test_true_duplicates_are_not_taken_for_rounding(rng, t):
    with pytest.raises(ValueError, match=r"share the time .* frame \d+ of track 0"):
        lf.Tracks.from_arrays(rng.normal(size=1000), t=t)


def test_tables_by_name_index_frames_and_dates():
    table = pd.DataFrame(
        {"Frame": [3, 1, 0, 0], "particle": list("aaab"), "x": [3.0, 1, 0, 9], "s": 0.5}
    )
    for source in (table, table.set_index("Frame"), table.set_index("Frame", drop=False)):
        tracks = lf.Tracks.from_dataframe(source, dt=0.1, errors="s", scale=2)
        assert (tracks.labels, tracks.positions[:, 0].tolist()) == (("a", "b"), [0, 2, 6, 18])
        assert tracks.interval[1:3] == pytest.approx([0.1, 0.2])
        assert np.all(tracks.errors == 1)
    assert lf.Tracks.from_dataframe(table, time=0, track=1, coords=[3, 2], dt=1).names == ("s", "x")
    dated = table.assign(time=pd.Timestamp("2020-01-01") + pd.to_timedelta(table.Frame, "min"))
    assert lf.Tracks.from_dataframe(dated).interval[1:3] == pytest.approx([60, 120])


TABLE = pd.DataFrame({"frame": [0, 1, 1], "x": [0.0, 1.0, 3.0], "note": ["1", "b", "3"]})


def engine(*arguments, **keywords):
    return lf.OverdampedLangevinInference(lf.Tracks.from_arrays(*arguments, **keywords))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: engine(X), "time step is missing"),
        (lambda: engine(X, dt=0), "dt must be one positive"),
        (lambda: engine(X, dt=[1, -1, 1, 1]), "dt is -1 after frame 1"),
        (lambda: engine(X, t=[0, 1]), "for 5 frames"),
        (lambda: engine(X, t=[0, 2, 3, 1, 4]), "backwards at frame 3"),
        (
            lambda: engine(np.where(X == 3, np.inf, X), dt=1),
            "'y' is infinite at frame 1 of track 0",
        ),
        (lambda: engine(X * np.nan, dt=1), "every point is missing"),
        (lambda: engine([], dt=1), "empty"),
        (lambda: engine(["a", "b"], dt=1), "real numbers"),
        (lambda: engine(X, dt=1, errors=X[:3]), "shaped like X"),
        (lambda: engine(X, dt=1, exposure=3), "longer than the time step"),
        (lambda: engine(np.ones((1, 5, 2)), dt=1), "no usable step"),
        (lambda: engine(X * [0, 1], dt=1), "'x' is constant"),
        (lambda: engine(np.outer(np.arange(9.0) ** 2, [1, 2]), dt=1), "in fixed proportion"),
        (
            lambda: engine(np.c_[np.arange(9.0), np.arange(9.0) ** 2], dt=1),
            "'x' advances by the same",
        ),
        (lambda: lf.OverdampedLangevinInference(X), "takes Tracks"),
        (
            lambda: lf.Tracks.concat([lf.Tracks.from_arrays(x, dt=1) for x in (X, X[:, 1])]),
            "dimensions",
        ),
        (lambda: lf.Tracks.from_dataframe(TABLE), "time step is missing"),
        (lambda: lf.Tracks.from_dataframe(TABLE, dt=1), "row 1 and row 2"),
        (lambda: lf.Tracks.from_dataframe(TABLE, dt=1, coords="z"), "matches no column"),
        (lambda: lf.Tracks.from_dataframe(TABLE, dt=1, coords="note"), "holds 'b' at row 1"),
        (lambda: lf.Tracks.from_dataframe(TABLE, time="x", coords="x"), "named twice"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(lf.InputError, match=message):
        mistake()


def test_dates_and_durations_become_seconds():
    dates = pd.date_range("2024-01-01", periods=5, freq="250ms")
    for timing in (
        {"t": dates},
        {"t": dates.tz_localize("UTC")},
        {"t": list(dates.to_pydatetime())},
        {"t": (dates - dates[0]).to_numpy()},
        {"dt": np.timedelta64(250, "ms")},
        {"dt": pd.Timedelta("250ms")},
    ):
        assert lf.Tracks.from_arrays(X, **timing).interval[1] == pytest.approx(0.25)
    assert lf.Tracks.from_dataframe(pd.DataFrame(X, dates)).interval[1] == pytest.approx(0.25)


@pytest.mark.parametrize("t", [np.round(np.arange(900) / 30, 1), np.arange(900) // 30])
def test_a_step_settles_times_that_repeat_evenly(rng, t):
    table = pd.DataFrame({"t": t, "x": rng.normal(size=900)})
    with pytest.raises(lf.InputError, match="give dt as well"):
        lf.Tracks.from_dataframe(table)
    assert lf.Tracks.from_dataframe(table, dt=1 / 30).interval[1:] == pytest.approx(1 / 30)


def test_a_rounded_clock_is_not_a_coordinate(rng):
    with pytest.raises(lf.InputError, match="'y' advances"):
        engine(np.c_[rng.normal(size=1000), np.round(np.arange(1000) / 145, 3)], dt=1)
