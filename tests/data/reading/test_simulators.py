"""The files of PLUMED, GROMACS and SFI, written here as they would write them."""

import h5py
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from samples import TABLE, X, by_frame, check, lines

import langevinfit as lf

FIELDS = "#! FIELDS time d phi wall.bias wall.force2\n#! SET min_phi -pi\n#! SET max_phi pi\n"


def colvar(times, d):
    return FIELDS + "".join(f" {t:.6f} {d:.6f} {t / 10:.6f} 0.250000 0.500000\n" for t in times)


def test_plumed_leaves_out_the_bias(read):
    text = FIELDS + lines(" {t} {x} {y} 0.{f} 1.{f}", track=0)
    check(read(text, "COLVAR"), X[:, :1])
    assert read(text, "COLVAR", coords="phi", inputs={"wall": "wall.bias"}).names == ("phi",)


@pytest.mark.parametrize("space", ["\N{NO-BREAK SPACE}", "  ", " \N{NO-BREAK SPACE}"])
def test_odd_spaces_in_a_plumed_header_change_nothing(read, space):
    text = colvar(range(5), 1) + colvar([3, 4, 5, 40], 2)
    clean, odd = read(text, "COLVAR"), read(text.replace("#! ", f"#!{space}"), "COLVAR")
    assert odd.to_dataframe().equals(clean.to_dataframe())
    assert (odd.names, odd.notes) == (("d", "phi"), clean.notes)
    assert odd.positions[-1, 1] == pytest.approx(4 - 2 * np.pi)  # the limits were read too


@pytest.mark.parametrize("restart", [2, 4, 5])
def test_a_restart_replaces_what_it_wrote_again(read, restart):
    tracks = read(colvar(range(5), 1) + colvar(range(restart, 7), 2), "COLVAR")
    assert tracks.time.tolist() == list(range(7))
    assert tracks.positions[:, 0].tolist() == [1] * restart + [2] * (7 - restart)


def test_a_run_from_the_start_is_another_track(read):
    assert read(colvar(range(5), 1) + colvar(range(3), 2), "COLVAR").lengths.tolist() == [5, 3]


@pytest.mark.parametrize("cut", [3, 22])
def test_a_line_that_a_run_did_not_finish_is_left_out(read, cut):
    assert read(colvar(range(5), 1)[:-cut], "COLVAR").n_points == 4


def test_periodic_variables_are_unwrapped(read):
    angles = np.array([3.0, 3.2, 3.1, 3.4])
    rows = (f"{t} {t % 2} {(a + np.pi) % (2 * np.pi) - np.pi} 0 0\n" for t, a in enumerate(angles))
    np.testing.assert_allclose(read(FIELDS + "".join(rows), "COLVAR").positions[:, 1], angles)


def xvg(legends, rows, axis="Time (ps)"):
    head = f'# made up\n@    xaxis  label "{axis}"\n@    yaxis  label "Position (nm)"\n@TYPE xy\n'
    return head + "".join(f'@ s{i} legend "{name}"\n' for i, name in enumerate(legends)) + rows


def test_gromacs(read):
    atoms = [f"atom {n} {axis}" for n in (1, 2) for axis in "XY"]
    tracks = read(xvg(atoms, by_frame("{t}\t{0}\t{1}\t{2}\t{3}") + "&\n"), "a.xvg")
    check(tracks)
    assert (tracks.length_unit, tracks.time_unit) == ("nm", "ps")
    pull = xvg(["1", "1 ref", "1 dX", "1 dY"], by_frame("{t} {0} {1} {2} {3}"))
    check(read(pull, "a.xvg"), X[:, :1, :1])


def test_graphs_that_are_not_one_recording_are_refused(read):
    sets = xvg([], by_frame("{t} {0}") + "&\n" + by_frame("{t} {2}"))
    with pytest.raises(lf.InputError, match="key="):
        read(sets, "a.xvg")
    check(read(sets, "a.xvg", key=1), X[:, 1:, :1])
    with pytest.raises(lf.InputError, match="against time"):
        read(xvg([], by_frame("{t} {0}"), "r (nm)"), "a.xvg")


def write_sfi(path, header, **extras):
    table = TABLE.set_axis(["particle_id", "time_step", "x0", "x1"], axis=1).assign(**extras)
    if path.suffix == ".csv":
        comments = "".join(f"# {line}\n" for line in ("---", *header.splitlines()))
        path.write_text(comments + table.to_csv(index=False))
    elif path.suffix == ".parquet":
        data = pyarrow.Table.from_pandas(table).replace_schema_metadata({"sfi_yaml_header": header})
        pyarrow.parquet.write_table(data, path)
    else:
        with h5py.File(path, "w") as file:
            file.attrs["sfi_yaml_header"] = header
            file.create_group("table").update({name: table[name].to_numpy() for name in table})


@pytest.mark.parametrize("suffix", ["csv", "parquet", "h5"])
@pytest.mark.parametrize(
    ("header", "extras"),
    [
        ("dt: 9.0\nextras_global:\n  box:\n  - 5.0\n  dt: 5.0e-01\n", {"TP_x": TABLE.y}),
        ("extras_global:\n  dt: 7\n  t:\n  - 2.0\n  - 2.5\n  - 3.0\n", {}),
        ("extras_global:\n  dt: 7\n", {"TG_t": TABLE.frame / 2, "P_radius": TABLE.track}),
        ("uuid: a\n", {"TG_dt": 0.5 + (TABLE.frame == 2)}),
    ],
)
def test_each_way_in_which_sfi_keeps_time(tmp_path, suffix, header, extras):
    write_sfi(tmp_path / f"a.{suffix}", header, **extras)
    check(lf.read_tracks(tmp_path / f"a.{suffix}"))


def test_a_folder_of_sfi_holds_what_its_manifest_lists(tmp_path):
    for number in range(3):
        write_sfi(tmp_path / f"ds_00{number}.csv", f"extras_global:\n  dt: {number + 1}\n")
    (tmp_path / "manifest.yaml").write_text("datasets:\n- file: ds_000.csv\n- file: ds_001.csv\n")
    assert lf.read_tracks(tmp_path).interval[1::6].tolist() == [1, 2]
