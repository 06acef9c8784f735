"""The same two tracks as each program and each format keeps them."""

import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
from samples import TABLE, X, by_frame, check, lines
from scipy.io import savemat

import langevinfit as lf

TRACKMATE = (
    "LABEL,ID,TRACK_ID,POSITION_X,POSITION_Y,POSITION_Z,POSITION_T,FRAME\n"
    "Label,Spot ID,Track ID,X,Y,Z,T,Frame\nLabel,Spot ID,Track ID,X,Y,Z,T,Frame\n"
    ",,,(micron),(micron),(micron),(sec),\n"
    + lines("ID{n}{f},{n}{f},{n},{x},{y},0.0,{t},{f}")
    + "ID99,99,,4.0,4.0,0.0,0.5,1\n"
)
IMARIS = (
    " \nPosition\n ==================== \n"
    "Position X,Position Y,Position Z,Unit,Category,Collection,Time,TrackID,ID,\n"
    + lines("{x},{y},1.0,\N{MICRO SIGN}m,Spot,Position,{f},100000000{n},{n}{f},")
)
DEEPLABCUT = (
    "scorer" + ",net" * 9 + "\nindividuals,a,a,a,b,b,b,b,b,b\n"
    "bodyparts,nose,nose,nose,nose,nose,nose,tail,tail,tail\ncoords" + ",x,y,likelihood" * 3 + "\n"
) + by_frame("{f},{0},{1},0.9,{2},{3},0.7,0,0,1")
HALF = {"dt": 0.5}
TEXTS = {
    "TrackMate": (TRACKMATE, {}),
    "Imaris": (IMARIS, HALF),
    "DeepLabCut": (DEEPLABCUT, HALF | {"bodypart": "nose"}),
    "trackpy": (
        "frame,y,x,mass,size,ep,frame,particle\n" + lines("{f},{y},{x},9,2,0.1,{f},{n}"),
        HALF,
    ),
    "MOSAIC": (" ,Trajectory,Frame,x,y,z,m0\n" + lines("1{n}{f},{n},{f},{x},{y},0,3.5"), HALF),
    "SFI": ("# dt: 0.5\nparticle,frame,x0,x1\n" + lines("{n},{f},{x},{y}"), {}),
    "frames as floats": (
        "Track;Frame;X;Y\n" + lines("{n}.0;{f}.0;{x};{y}").replace(".", ","),
        HALF,
    ),
    "R": ('"track" "t" "x" "y"\n' + lines('"1{n}{f}" {n} {t} {x} {y}'), {}),
    "labels that differ only as text": (
        "id,t,x,y\n" + lines("1.1{n},{t},{x},{y}").replace("1.11", "1.100"),
        {},
    ),
    "epoch": ("id,t,x,y\n" + lines("{n},170000000{t},{x},{y}"), {}),
    "line breaks in cells": (
        '"a\nnote",id,t,x,"y\n(um)"\n' + lines('"so\nfar",{n},{t},{x},{y}'),
        {},
    ),
    "nested comments": (
        "# dt: 0.5\n# extras:\n#   dt: 5\nid,frame,x,y\n" + lines("{n},{f},{x},{y}"),
        {},
    ),
    "a pair of columns each": ("t,x1,y1,x2,y2\n" + by_frame("{t},{0},{1},{2},{3}"), {}),
}


@pytest.mark.parametrize("name", TEXTS)
def test_each_program_gives_the_same_tracks(read, name):
    text, keywords = TEXTS[name]
    check(read(text, **keywords))


def test_units_are_kept_and_losses_are_told(read):
    tracks = read(TRACKMATE)
    assert (tracks.length_unit, tracks.time_unit) == ("um", "s")
    assert "Left out: 1 spot in no track." in tracks.notes
    assert read(IMARIS, dt=1).length_unit == "um"


def test_deeplabcut_needs_a_part_and_drops_doubtful_points(read):
    with pytest.raises(lf.InputError, match=r"\['nose', 'tail'\]"):
        read(DEEPLABCUT, dt=1)
    assert read(DEEPLABCUT, dt=1, bodypart="nose", likelihood=0.8).n_points == 3


def test_frames_are_never_taken_for_times(read):
    with pytest.raises(lf.InputError, match="dt"):
        read(TEXTS["trackpy"][0])


def test_errors_of_single_molecules_scale_with_the_positions(read):
    text = "y,x,y_err,x_err,frame,trajectory\n" + lines("{y},{x},0.2,0.1,{f},{n}")
    tracks = read(text, dt=1, scale=2)
    np.testing.assert_array_equal(tracks.to_array(), 2 * X)
    np.testing.assert_array_equal(tracks.errors, [[0.2, 0.4]] * 6)
    assert read(text, dt=1, errors=[]).errors is None


@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_whole_tracks_in_rows_or_columns(read, layout):
    table = pd.DataFrame(X[..., 0].T if layout == "rows" else X[..., 0])
    tracks = read(table.to_csv(header=False, index=False), dt=0.5, layout=layout)
    np.testing.assert_array_equal(tracks.to_array(), X[..., :1])


def test_degrees_become_metres_across_the_date_line(read):
    rows = [
        (179.995, 60, "true"),
        (-179.995, 60, "true"),
        (0, 0, "false"),
        (-179.995, 60.01, "true"),
    ]
    text = "visible,timestamp,location-long,location-lat,individual-local-identifier\n" + "".join(
        f"{seen},2020-01-01 0{hour}:00:00.000,{lon},{lat},{name}\n"
        for name in "AB"
        for hour, (lon, lat, seen) in enumerate(rows)
    )
    tracks = read(text, only="B")
    # On WGS 84 at 60 degrees, one degree is 55,800 m of longitude and 111,412 m of latitude.
    np.testing.assert_allclose(np.diff(tracks.positions, axis=0), [[558, 0], [0, 1114.1]], atol=0.3)
    np.testing.assert_array_equal(tracks.interval[1:], [3600, 7200])
    assert read(text, since="2020-01-01 01:00").n_points == 4


def test_a_change_of_the_clocks_is_named_and_then_undone(read):
    times = pd.date_range("2024-10-26 20:00", periods=60, freq="10min", tz="Europe/Paris")
    text = pd.DataFrame({"time": times.tz_localize(None), "x": np.arange(60) % 7}).to_csv()
    with pytest.raises(lf.InputError, match="timezone="):
        read(text)
    np.testing.assert_array_equal(read(text, timezone="Europe/Paris").interval[1:], 600)


def test_ambiguous_dates_are_refused(read):
    text = "time,x\n01/02/2024,1\n01/03/2024,2\n01/04/2024,0\n"
    with pytest.raises(lf.InputError, match="date_format="):
        read(text)
    assert read(text, date_format="%m/%d/%Y").interval[1] == 86400


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file.update({name: TABLE[name].to_numpy() for name in TABLE})


WRITERS = {
    "a.xlsx": lambda path: TABLE.to_excel(path, startrow=2),
    "a.parquet": lambda path: TABLE.set_index("frame").to_parquet(path),
    "a.h5": write_hdf5,
    "a.npy": lambda path: np.save(path, X),
    "a.npz": lambda path: np.savez(path, **TABLE),
    "b.npz": lambda path: np.savez(path, X=X, t=[0, 0.5, 1]),
    "b.mat": lambda path: savemat(path, {"y": X[..., 1], "x": X[..., 0], "dt": 0.5}),
    "a.mat": lambda path: savemat(path, {"tracks": X, "comment": "two beads"}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_tracks(tmp_path, name):
    WRITERS[name](tmp_path / name)
    check(lf.read_tracks(tmp_path / name, dt=0.5 if name[0] == "a" else None))
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:90])
    with pytest.raises(lf.InputError, match=name):
        lf.read_tracks(tmp_path / name, dt=0.5)


def test_pickles_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{"x": 1}, None]))
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(TABLE))
    for name in ("a.npy", "a.pkl"):
        with pytest.raises(lf.InputError, match="pickle"):
            lf.read_tracks(tmp_path / name, dt=1)


def test_files_of_a_folder_are_datasets_and_their_tracks_stay_apart(tmp_path):
    for number in (10, 2):
        TABLE.assign(x=TABLE.x + number).to_csv(tmp_path / f"run{number}.csv")
    tracks = lf.read_tracks(tmp_path, dt=1)
    assert (tracks.n_datasets, tracks.n_tracks, tracks.positions[0, 0]) == (2, 4, 3.5)


def test_saved_tracks_come_back_whole(tmp_path, rng):
    walks = rng.normal(size=(6, 2, 2))
    walks[2, 0] = walks[3, 1, 0] = np.nan
    parts = [
        lf.Tracks.from_arrays(walks, dt=dt, errors=0.1, exposure=exposure, inputs={"a": size})
        for dt, exposure, size in ((0.1, 0.05, 1.0), (1 / 3, None, 2.0))
    ]
    (tracks := lf.Tracks.concat(parts)).save(tmp_path / "a.csv")
    again = lf.read_tracks(tmp_path / "a.csv")
    pd.testing.assert_frame_equal(again.to_dataframe(), tracks.to_dataframe(), rtol=1e-14)
    np.testing.assert_array_equal(again.exposure, tracks.exposure)
    with pytest.raises(lf.InputError, match="input"):
        again.save(tmp_path / "a.csv")


def test_times_overrule_a_step_also_beside_frames(read):
    with pytest.warns(UserWarning, match="dt"):
        check(read(TRACKMATE, dt=0.2))


@pytest.mark.parametrize(
    "head",
    [
        "id,frame,x (um),y (um),x_err (nm),y_err (nm)",
        "# dt: 5 ms\n# exposure: 0.002 s\nid,frame,x,y,a,b",
    ],
)
def test_units_that_disagree_are_refused(read, head):
    with pytest.raises(lf.InputError, match="unit"):
        read(f"{head}\n" + lines("{n},{f},{x},{y},1,1"))


def test_a_spare_column_is_named(read):
    assert "Not used: 'theta'." in read("id,t,x,y,theta\n" + lines("{n},{t},{x},{y},{f}")).notes
