"""MATLAB's structures and cells, and pandas' tables in HDF5."""

import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
from samples import TABLE, X, check, walk
from scipy.io import savemat

import langevinfit as lf

FRAMES = np.arange(3, dtype=np.uint8)


def write_version_5(path, variables):
    def converted(value):
        if isinstance(value, list) and isinstance(value[0], dict):
            kinds = [(name, object) for name in value[0]]
            return np.array([tuple(item.values()) for item in value], kinds)
        if isinstance(value, list):
            return np.fromiter(value, object)
        return value

    savemat(path, {name: converted(value) for name, value in variables.items()})


def write_version_73(path, variables):
    def put(group, name, value):
        if isinstance(value, dict):
            item, kind = group.create_group(name), "struct"
            for field, part in value.items():
                put(item, field, part)
        elif isinstance(value, list) and isinstance(value[0], dict):
            item, kind = group.create_group(name), "struct"
            for field in value[0]:
                del put(item, field, [one[field] for one in value]).attrs["MATLAB_class"]
        elif isinstance(value, list):
            store = group.file.require_group("#refs#")
            references = [[put(store, str(len(store)), part).ref] for part in value]
            item, kind = group.create_dataset(name, data=references, dtype=h5py.ref_dtype), "cell"
        elif isinstance(value, str):
            item, kind = (
                group.create_dataset(name, data=[[ord(c)] for c in value], dtype="u2"),
                "char",
            )
        else:
            item, kind = group.create_dataset(name, data=np.atleast_2d(value).T), "double"
        item.attrs["MATLAB_class"] = np.bytes_(kind)
        return item

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.fixture(params=[write_version_5, write_version_73])
def matlab(request, tmp_path):
    def write_and_read(variables, **keywords):
        request.param(tmp_path / "a.mat", variables)
        return lf.read_tracks(tmp_path / "a.mat", **keywords)

    return write_and_read


VARIABLES = {
    "cells": {"tracks": [X[:, 0], X[:, 1]], "dt": 0.5, "note": "two beads"},
    "structures": {
        "s": [{"x": x, "y": y, "t": FRAMES / 2, "id": 7.0} for x, y in X.transpose(1, 2, 0)]
    },
    "a cell for each axis": {"X": list(X[..., 0].T), "Y": list(X[..., 1].T), "dt": 0.5},
    "one structure": {"run": {"x": X[..., 0], "y": X[..., 1], "dt": 0.5, "by": "a camera"}},
    "a table's columns": {"run": {name: TABLE[name].to_numpy() for name in TABLE}, "dt": 0.5},
}


@pytest.mark.parametrize("name", VARIABLES)
def test_matlabs_containers_give_the_same_tracks(matlab, name):
    check(matlab(VARIABLES[name]))


def test_spot_on_with_a_track_of_one_point(matlab):
    tracks = [{"xy": X[:, n], "Frame": FRAMES[:, None], "TimeStamp": FRAMES / 2} for n in range(2)]
    tracks.append({"xy": np.array([[4.0, 5.0]]), "Frame": FRAMES[:1], "TimeStamp": np.zeros(1)})
    found = matlab({"settings": {"optim": np.ones(5), "name": "a"}, "trackedPar": tracks})
    check(found.take([0, 1]))
    assert found.positions[-1].tolist() == [4, 5]
    assert (found.length_unit, found.time_unit) == ("um", "s")


def test_cells_that_begin_with_their_times(matlab, rng):
    cells = [np.column_stack([np.arange(n) / 2, walk(rng, n, 2)]) for n in (30, 20)]
    for tracks in (matlab({"c": cells}), matlab({"c": [cell.T for cell in cells]})):
        np.testing.assert_array_equal(tracks.positions, np.vstack(cells)[:, 1:])
        assert tracks.interval[1] == pytest.approx(0.5)


def test_tracks_along_the_first_axis_are_asked_about(matlab, rng):
    walks = walk(rng, 40, 3, 2) + 50 * np.arange(3)[:, None]
    variables = {"x": walks[..., 0].T, "y": walks[..., 1].T, "dt": 1.0}
    with pytest.raises(lf.InputError, match="layout='rows'"):
        matlab(variables)
    np.testing.assert_array_equal(matlab(variables, layout="rows").to_array(), walks)
    assert matlab(variables, layout="columns").n_tracks == 40


def test_several_variables_need_a_key(matlab):
    variables = {"before": [X[:, 1], X[:, 0]], "after": [X[:, 0], X[:, 1]]}
    with pytest.raises(lf.InputError, match="key="):
        matlab(variables, dt=0.5)
    check(matlab(variables, dt=0.5, key="after"))


def test_a_real_file_of_spot_on(recordings):
    tracks = lf.read_tracks(recordings / "ctcf.mat")
    assert (tracks.n_points, tracks.n_tracks, tracks.dim) == (25_502, 7_678, 2)
    assert np.nanmax(tracks.interval) == pytest.approx(0.0075)  # as its time stamps say


DATED = TABLE.assign(time=pd.Timestamp("2024-01-01") + pd.to_timedelta(TABLE.frame * 500, "ms"))
DATED = DATED.drop(columns="frame")
ZONED = DATED.assign(time=DATED.time.dt.tz_localize("Europe/Paris"))
FRAMES_OF_PANDAS = {
    "plain": TABLE,
    "booleans": TABLE.assign(ok=True),
    "index": TABLE.set_index("frame"),
    "two levels": TABLE.set_index(["track", "frame"]),
    "text": TABLE.assign(track=TABLE.track.map({0: "ann", 1: "bj\xf6rn"})),
    "text in the index": TABLE.assign(track=TABLE.track.map({0: "a", 1: "b"})).set_index("track"),
    "dates": DATED,
    "dates in milliseconds": DATED.astype({"time": "datetime64[ms]"}),
    "dates with a zone": ZONED,
    "an index of dates": DATED.set_index("time").rename_axis(None),
    "an index of dates with a zone": ZONED.set_index("time"),
    "durations": DATED.assign(time=DATED.time - DATED.time[0]),
}


@pytest.mark.parametrize("form", ["fixed", "table"])
@pytest.mark.parametrize("name", FRAMES_OF_PANDAS)
def test_pandas_tables_in_hdf5(tmp_path, name, form):
    table = FRAMES_OF_PANDAS[name]
    table.to_hdf(tmp_path / "a.h5", key="run", format=form, complevel=int(form == "table"))
    keywords = {"dt": 0.5} if "frame" in table.reset_index() else {}
    tracks = lf.read_tracks(tmp_path / "a.h5", **keywords)
    check(tracks)
    assert tracks.labels == lf.Tracks.from_dataframe(table, **keywords).labels


def test_a_compression_that_only_pandas_has_is_named(tmp_path):
    TABLE.to_hdf(tmp_path / "a.h5", key="run", complib="blosc", complevel=1)
    with pytest.raises(lf.InputError, match="compressed with blosc"):
        lf.read_tracks(tmp_path / "a.h5", dt=1)


def test_pickled_names_call_nothing(tmp_path):
    class Touching:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    TABLE.to_hdf(tmp_path / "a.h5", key="run", format="table")
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file["run"].attrs["non_index_axes"] = np.bytes_(pickle.dumps(Touching(), 0))
    with pytest.raises(lf.InputError, match="Cannot read"):
        lf.read_tracks(tmp_path / "a.h5", dt=1)
    assert not (tmp_path / "touched").exists()
