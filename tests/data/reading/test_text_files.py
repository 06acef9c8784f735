import cProfile
import gzip
import pstats

import numpy as np
import pandas as pd
import pytest

import langevinfit as lf

CLEAN = "t,track,x\n0,1,1.5\n0.5,1,-2.25\n1,1,0.125\n0,2,4.5\n0.5,2,5.5\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("0,2,", ",,\n# the second bead\n0,2,"),
        "# exported, by a tracker\n\n" + CLEAN,
        "Bead 3,,\n" + CLEAN,
        CLEAN.replace("t,track,x", '"Time (s)",TRACK_ID,X [um]'),
        CLEAN.replace("x\n", "x\ns,,um\n"),
        CLEAN.replace("t,track,x", "TIME\uff08S\uff09,TRACK,X"),
        CLEAN.replace("t,track,x", "time_s,Track ID,x_um"),
        CLEAN.replace("t,track,x", "Time (s),id,X (um)").replace(",", " "),
        "# " + CLEAN.replace(",", " "),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " ").replace(".", ","),
        CLEAN + "\nTotal,,9.375\nMean,,1.875\n",
        CLEAN.replace("x\n", "x\n-,-,-\n"),
        CLEAN.replace(",", " ") + "# the end of the run at noon\n",
        "track,t,x\n#1,0,1.5\n#1,0.5,-2.25\n#1,1,0.125\nb,0,4.5\nb,0.5,5.5\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Frame rate,2,\nCamera,A,\n" + CLEAN,
        "Run,2\n" + CLEAN.replace("x\n", "x\n(s),,(um)\n"),
        CLEAN.replace("\n", ",r=255;g=0;b=0\n").replace("x,r=255;g=0;b=0", "x,colour"),
        CLEAN.replace("-", "\N{MINUS SIGN}"),
        CLEAN.replace("4.5", "4.5\N{NO-BREAK SPACE}"),
    ],
)
def test_files_as_people_save_them(read, text):
    tracks = read(text)
    assert tracks.positions[:, 0].tolist() == [1.5, -2.25, 0.125, 4.5, 5.5]
    assert tracks.bounds.tolist() == [0, 3, 5]
    assert tracks.interval[[1, 2, 4]] == pytest.approx(0.5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.xls"])
def test_encodings_and_compression(tmp_path, encoding, name):
    text = CLEAN.replace("x\n", "x (\N{MICRO SIGN}m)\n").replace(",2,", ",Zo\xeb,")
    data = text.encode(encoding)
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    for source in (tmp_path / name, tmp_path):
        tracks = lf.read_tracks(source)
        assert (tracks.labels, tracks.length_unit) == (("1", "Zo\xeb"), "um")
        assert tracks.positions[:, 0].tolist() == [1.5, -2.25, 0.125, 4.5, 5.5]


def test_a_spreadsheets_mark_for_no_value_is_no_comment(read):
    assert read("x\n1.5\n#N/A\n2.5\n", dt=1).frame.tolist() == [0, 2]


def test_tracks_may_be_numbered_in_the_header(read):
    tracks = read("time,1,2\n0,1.5,4.5\n0.5,2.5,3.5\n1,0.5,5.5\n", layout="columns")
    assert (tracks.labels, tracks.positions[:, 0].tolist()) == (
        (1, 2),
        [1.5, 2.5, 0.5, 4.5, 3.5, 5.5],
    )


@pytest.mark.parametrize("paired", [False, True])
def test_the_work_grows_in_proportion_to_the_columns(read, rng, paired):
    def calls(count):
        names = [f"{'xy'[i % 2]}{i // 2}" if paired else f"bead {i}" for i in range(count)]
        table = pd.DataFrame(rng.normal(size=(30, count)).round(3), columns=names)
        with cProfile.Profile() as profile:
            tracks = read(table, dt=1, layout="columns")
        assert tracks.n_tracks == count // (1 + paired)
        return pstats.Stats(profile).total_calls

    calls(4)  # which imports
    assert calls(800) < 8.5 * calls(100)


@pytest.mark.parametrize("title", ["Bead 3", "Bead 3,", "sep=,"])
def test_a_title_is_no_header(read, title):
    assert read(f"{title}\n1.5,2.5\n3.5,4.5\n", dt=1).positions.tolist() == [[1.5, 2.5], [3.5, 4.5]]


def test_a_sheet_of_remarks_is_passed_over(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Read me": ["Two beads", 2024]}).to_excel(
            book, sheet_name="About", index=False
        )
        pd.DataFrame({"x": [1.5, 2.5, 0.5]}).to_excel(book, sheet_name="Data")
    assert lf.read_tracks(tmp_path / "a.xlsx", dt=1).positions[:, 0].tolist() == [1.5, 2.5, 0.5]


def test_sums_at_the_end_are_no_point(read, rng):
    x = rng.normal(size=(20, 2))
    text = pd.DataFrame(np.vstack([x, x.sum(axis=0)]), columns=["x", "y"])
    assert read(text, dt=1).n_points == 20


def test_no_header(read):
    tracks = read("\n1.5 0\n2.5 0.1\nNaN 0.2\n3.5 0.3\n", time=1)
    assert tracks.positions[:, 0].tolist() == [1.5, 2.5, 3.5]
    assert tracks.interval[1:] == pytest.approx([0.1, 0.2])


def test_the_header_that_pandas_gives_unnamed_columns(read):
    for text in ("0,1\n1.5,2.5\n3.5,4.5\n", ",0,1\n0,1.5,2.5\n1,3.5,4.5\n"):
        assert read(text, dt=1).positions.tolist() == [[1.5, 2.5], [3.5, 4.5]]


def test_dates_and_durations(read):
    for day in ("2005-02-17 ", ""):
        assert read(f"time,x\n{day}05:05:00,1\n{day}06:08:00.5,2\n").interval[1] == 3780.5


def test_without_times_a_blank_line_is_a_missed_frame(read):
    assert read("1.5\n2.5\n\n3.5\n", dt=1).frame.tolist() == [0, 1, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("just\nwords\n", "no rows of numbers"),
        (CLEAN.replace("-2.25", "-2.2S"), "'-2.2S' at line 3"),
        (CLEAN.replace("1.5", "oops"), "'oops' at line 2"),
        ("time,x\n10:00:00,(1.5)\n10:00:01,2.5\n10:00:02,1.5\n", r"'\(1.5\)' at line 2"),
        (CLEAN.replace("0.125", "inf"), "infinite at line 4"),
        (CLEAN.replace("1,1,", "0.5,1,"), "line 3 and line 4"),
        (CLEAN.replace("1,1,", ",1,"), "'t' has no usable value at line 4"),
        (CLEAN.replace("1,1,", "1,,"), "'track' has no usable value at line 4"),
        (CLEAN.replace("0.125", "0,125"), "line 4"),
        ("1,5\n2,25\n", "one column with decimal commas"),
        ("t;x\n0;1,5\n1;1.002,5\n", "'1.002,5' at line 3"),
        ("x\n1,5\n2,5\n3,5\n", "names 1 columns"),
    ],
)
def test_faults_are_named_with_their_line(read, text, message):
    with pytest.raises(lf.InputError, match=message):
        read(text)


def test_unreadable_files_are_named(read, tmp_path):
    (tmp_path / "image.tif").write_bytes(bytes(range(256)) * 9)
    with pytest.raises(lf.InputError, match="not text in UTF-8"):
        lf.read_tracks(tmp_path / "image.tif")
    with pytest.raises(lf.InputError, match="No such file"):
        lf.read_tracks(tmp_path / "absent.csv")


def test_a_real_trap_in_metres_and_micrometres(recordings):
    fits = []
    for scale in (1, 1e6):
        tracks = lf.read_tracks(recordings / "trap-water.txt", coords=0, time=1, scale=scale)
        fits.append(lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(1), eiv=True))
    assert tracks.n_points == 29_999
    assert np.allclose(tracks.interval[1:], 1 / 145, rtol=1e-5)
    assert fits[0].theta[1] == pytest.approx(fits[1].theta[1], rel=1e-9)
    assert fits[0].theta[1] == pytest.approx(-56, abs=1.5)
