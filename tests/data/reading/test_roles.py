"""No time or track column goes unused, and nothing but positions is fitted."""

import numpy as np
import pandas as pd
import pytest
from samples import TABLE, X, by_frame, check, lines, walk
from scipy.signal import lfilter

import langevinfit as lf


@pytest.fixture
def path(rng):
    return walk(rng, 200, 2)


def headless(*columns):
    return pd.DataFrame(np.column_stack(columns)).to_csv(header=False, index=False)


@pytest.mark.parametrize(
    "header",
    [
        "Track n\xb0,Slice n\xb0,X,Y",
        "Track n\xc2\xb0,Slice n?,X,Y",
        "track_idx,frame_idx,pos_x,pos_y",
        "Trajectory #,Frame Number,Centroid X,Centroid Y",
        "animal_id,ImageNumber,Easting,Northing",
        "cell,frames,xpos,ypos",
        "bead_id,Frame No.,XM,YM",
        "id,frame,q1,q2",
    ],
)
def test_usual_names(read, header):
    check(read(f"{header}\n" + lines("{n},{f},{x},{y}"), dt=0.5))


@pytest.mark.parametrize("name", ["Video time (s)", "elapsed", "seconds"])
def test_times_under_other_names(read, name):
    check(read(f"track,{name},x,y\n" + lines("{n},{t},{x},{y}")))


def test_scores_and_other_vectors_are_no_coordinates(read):
    text = "id,t,head_x,head_y,head_score,vel_x,vel_y\n" + lines("{n},{t},{x},{y},0.{f},{f},{n}")
    check(read(text))
    check(read("id,t,angle,confidence\n" + lines("{n},{t},{x},0.{f}")), X[..., :1])


@pytest.mark.parametrize("header", ["x_1,y_1,x_2,y_2", "fish1_x,fish1_y,fish2_x,fish2_y"])
def test_numbered_animals_are_tracks(read, header):
    check(read(f"t,{header}\n" + by_frame("{t},{0},{1},{2},{3}")))


@pytest.mark.parametrize("header", ["x,y,x.1,y.1", "ann_x,ann_y,bob_x,bob_y"])
def test_other_pairs_are_tracks_only_if_the_user_says_so(read, header):
    text = f"t,{header}\n" + by_frame("{t},{0},{1},{2},{3}")
    with pytest.raises(lf.InputError, match=".*".join(header.split(","))):
        read(text)
    found = read(text, layout="columns").to_array()
    assert sorted(found.swapaxes(0, 1).tolist()) == X.swapaxes(0, 1).tolist()
    check(read(text, coords=header.split(",")[2:]), X[:, 1:])


@pytest.mark.parametrize(
    ("header", "candidates"),
    [
        ("id,t,gap,bias,area,twist", "'gap', 'bias', 'area', 'twist'"),
        ("id,t,x1,y1,x2,y2", "'x1', 'y1', 'x2', 'y2'"),  # the corners of a box
        ("id,t,bead1,bead2,bead3,bead4", "'bead1', 'bead2'"),
    ],
)
def test_unclear_positions_are_asked_for(read, header, candidates):
    text = f"{header}\n" + lines("{n},{t},{x},{y},{f}.1,{n}.{f}")
    with pytest.raises(lf.InputError, match=f"{candidates}.*coords="):
        read(text)
    check(read(text, coords=[2, 3]))


def test_an_uneven_clock_without_a_name(read, rng, path):
    t = np.cumsum(rng.uniform(0.05, 0.15, 200))
    with pytest.warns(UserWarning, match="dt disagrees"):
        tracks = read(headless(path, t), dt=0.1)
    assert tracks.dim == 2
    np.testing.assert_allclose(tracks.time, t)
    with pytest.raises(lf.InputError, match="time=2"):
        read(headless(path, t), dt=3)  # it may as well be a particle in a flow
    assert read(headless(path, t), dt=3, time=[]).dim == 3


def test_frames_without_a_name_keep_their_gaps(read, path):
    frames = np.delete(np.arange(203), [5, 50, 51])
    tracks = read(headless(frames, path), dt=0.5)
    assert (tracks.dim, tracks.frame.tolist()) == (2, frames.tolist())


@pytest.mark.parametrize(
    ("column", "sign"),
    [
        (np.repeat([3, 8], 100), "like labels"),
        (np.tile(np.arange(50) / 10, 4), "like a clock"),
        (np.cos(np.arange(200)) ** 2, "like a score"),
    ],
)
def test_a_nameless_column_that_is_no_position_is_asked_about(read, path, column, sign):
    with pytest.raises(lf.InputError, match=f"Column '2' .* {sign}"):
        read(headless(10 * path, column), dt=1)
    assert read(headless(10 * path, column), dt=1, coords=[0, 1], track=[]).dim == 2


def test_a_steady_drift_is_no_clock(read, rng, path):
    table = pd.DataFrame({"x": np.cumsum(rng.uniform(0.5, 1.5, 200)), "y": path[:, 1]})
    assert read(table, dt=1).dim == 2
    assert read(table, dt=1, coords="y").interval[1:].tolist() == [1] * 199


def test_a_rising_column_is_asked_about_only_if_it_has_gaps(read, path):
    table = pd.DataFrame({"shot": np.arange(200) * 10, "x": path[:, 0]})
    assert read(table, dt=1).n_points == 200
    for source in (table.drop(index=7), table.drop(index=7)[["x"]]):  # then the index shows it
        with pytest.raises(lf.InputError, match="keeps rising"):
            lf.Tracks.from_dataframe(source, dt=1)
        assert lf.Tracks.from_dataframe(source, dt=1, time=[]).frame[-1] == 198
    assert lf.Tracks.from_dataframe(source, dt=1, time=1).frame[-1] == 199


@pytest.mark.parametrize("names", [np.repeat(["a", "b"], 100), np.tile(["a", "b"], 100)])
@pytest.mark.parametrize("scale", [1e-9, 1e4])
def test_an_unused_label_is_asked_about_where_the_positions_jump(read, path, names, scale):
    table = pd.DataFrame({"who": names, "t": np.arange(200), "x": scale * path[:, 0]})
    assert read(table).n_tracks == 1  # a phase of one recording
    table["x"] += 50 * scale * (names == "b")
    with pytest.raises(lf.InputError, match="column 'who' changes"):
        read(table)
    assert (read(table, track="who").n_tracks, read(table, track=[]).n_tracks) == (2, 1)


def test_a_state_with_long_steps_is_no_label(read, rng):
    runs = np.repeat(rng.random(100) < 0.1, 5)
    x = np.cumsum(rng.normal(size=500) * np.where(runs, 30, 1))
    assert read(pd.DataFrame({"t": np.arange(500), "x": x, "runs": runs})).n_tracks == 1


def test_a_label_in_blocks_with_no_time_gets_a_warning(read, rng):
    with pytest.warns(UserWarning, match="'run' may hold tracks"):
        read(pd.DataFrame({"run": np.repeat([4, 7], 200), "x": rng.normal(size=400)}), dt=1)


def test_tracks_that_each_movie_counts_anew(read, rng):
    index = pd.MultiIndex.from_product([["m1", "m2"], [1, 2], range(30)])
    table = index.to_frame(index=False, name=["movie", "track", "frame"])
    table["x"] = (walk(rng, 30, 4) + 100 * np.arange(4)).T.ravel()
    with pytest.raises(lf.InputError, match="column 'movie' changes"):
        read(table, dt=1)
    assert read(table, dt=1, track=["movie", "track"]).labels == ("m1_1", "m1_2", "m2_1", "m2_2")


def test_runs_are_not_zipped_together(read, rng):
    t = np.arange(200) / 10
    with pytest.raises(lf.InputError, match="starts over at line 202"):
        read(pd.DataFrame({"t": np.r_[t, t + 0.03], "x": rng.normal(size=400)}))


def test_an_id_for_each_row_is_no_track(read):
    check(read("id,t,x,y\n" + lines("{f},{t},{x},{y}", track=0)), X[:, :1])


@pytest.mark.parametrize("twin", ["cell\xa01", "cell 1\xa0", "cell  1", "\u200bcell\u202f1"])
def test_labels_that_look_alike_are_one_track(read, twin):
    text = "track,t,x,y\n" + lines("cell {n},{t},{x},{y}").replace("cell 1", twin, 1)
    check(read(text))
    assert read(text, only=twin).labels == ("cell 1",)


def test_names_that_differ_by_a_slip_are_asked_about(read):
    text = "animal,t,x,y\n" + lines("Ada{n},{t},{x},{y}").replace("Ada0", "Ada").replace(
        "Ada1", "ada."
    )
    with pytest.raises(lf.InputError, match=r"'Ada' and 'ada\.' may be one"):
        read(text)
    check(read(text, track="animal"))


def test_frames_settle_times_that_are_coarsely_rounded(read, rng):
    frames = np.flatnonzero(rng.random(600) > 0.1)
    table = pd.DataFrame(
        {"frame": frames, "time": (frames / 60).round(2), "x": walk(rng, len(frames))}
    )
    np.testing.assert_allclose(read(table).interval[1:], np.diff(frames) / 60, rtol=1e-4)


@pytest.mark.parametrize(
    "keywords",
    [{"scale": 1e200}, {"scale": 1e308}, {"scale": 1e-200}, {"dt": 1e200}, {"dt": 1e-99}],
)
def test_sizes_past_the_range_of_a_fit_are_refused(read, keywords):
    with pytest.raises(lf.InputError, match="unit"):
        read("id,frame,x,y\n" + lines("{n},{f},{x},{y}"), **{"dt": 1} | keywords)


@pytest.mark.parametrize(("length", "dt"), [(1e22, 1e-23), (1e-23, 1e23), (1e-23, 1e-23)])
def test_sizes_within_that_range_give_the_same_fit(rng, length, dt):
    x = np.zeros(2000)
    for i, kick in enumerate(rng.normal(size=1999)):
        x[i + 1] = 0.8 * x[i] + kick

    def fit(length, dt):
        engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(length * x, dt=dt))
        found = engine.infer_force(lf.monomials(3))
        return found.stderr * dt * length ** np.arange(-1.0, 3), found.D_stderr * dt / length**2

    for scaled, plain in zip(fit(length, dt), fit(1, 1), strict=True):
        np.testing.assert_allclose(scaled, plain, rtol=1e-4)


def test_with_no_times_signs_of_another_order_are_asked_about(read, rng):
    walks = [pd.DataFrame(walk(rng, 60, 2) + 50 * n, columns=["x", "y"]) for n in range(3)]
    shuffled = walks[0].assign(rel_time=np.arange(60) / 10).sample(frac=1, random_state=0)
    signs = {
        "starts over": pd.concat(walks).to_csv(),
        "smoother path in the order of column '.column 0.'": shuffled[["x", "y"]].to_csv(),
        "smoother path in the order of column 'rel_time'": shuffled.to_csv(index=False),
        "blank rows": "\n".join(part.to_csv(header=False, index=False) for part in walks),
    }
    for sign, text in signs.items():
        with pytest.raises(lf.InputError, match=sign):
            read(text, dt=1)
    halves = pd.concat([walks[0][:30], walks[0][30:].reset_index(drop=True)])
    assert lf.Tracks.from_dataframe(halves, dt=1).n_points == 60


def test_two_animals_that_take_turns_in_one_arena(read, rng):
    x = lfilter([1], [1, -0.9], rng.normal(size=(2, 200))).T.ravel()
    table = pd.DataFrame({"t": np.arange(400), "mouse": np.tile(["a", "b"], 200), "x": x})
    with pytest.raises(lf.InputError, match="column 'mouse' changes"):
        read(table)


def test_a_pivot_and_a_repeated_header_hold_tracks(read):
    pivot = TABLE.assign(t=TABLE.frame / 2).pivot(index="t", columns="track", values=["x", "y"])
    check(lf.Tracks.from_dataframe(pivot))
    check(read("t,x,y,x,y\n" + by_frame("{t},{0},{1},{2},{3}"), layout="columns"))


def test_the_corners_of_a_box_are_no_two_animals(read, path):
    box = pd.DataFrame(np.hstack([path - 5, path + 5]), columns=["x1", "y1", "x2", "y2"])
    with pytest.raises(lf.InputError, match="coords="):
        read(box, dt=1)


def test_times_that_are_taken_as_frames_lose_their_unit(read):
    text = "id,t (ms),x,y\n" + lines("{n},{f},{x},{y}")
    assert [read(text, dt=dt).time_unit for dt in (None, 1, 0.001)] == ["ms", "ms", None]
