"""The layouts of particular trackers, each written here as its program would."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
from samples import X, by_frame, check, lines, walk

import langevinfit as lf

SPOTS = "LABEL,ID,TRACK_ID,POSITION_X,POSITION_Y,POSITION_Z,POSITION_T,FRAME\n"


@pytest.fixture
def family(rng):
    """Rows of id, parent, frame, x, y and branch. A daughter misses a frame, and later divides."""
    rows, spans = (
        [],
        [(0, 10, None, 0), (10, 25, 0, -15), (10, 18, 0, 15), (18, 30, 2, 15), (18, 22, 2, -15)],
    )
    last = {}
    for branch, (start, stop, mother, side) in enumerate(spans):
        parent = last.get(mother)
        place = np.zeros(2) if parent is None else np.array(rows[parent][3:5])
        place = place + np.roll([side, 0], branch > 2)
        for frame in (frame for frame in range(start, stop) if (branch, frame) != (2, 14)):
            place = place + rng.normal(size=2)
            rows.append((len(rows), parent, frame, *place.round(3), branch))
            parent = last[branch] = len(rows) - 1
    return pd.DataFrame(rows, columns=["id", "parent", "frame", "x", "y", "branch"])


def check_branches(tracks, family):
    found = np.split(tracks.positions, tracks.bounds[1:-1])
    expected = [own[["x", "y"]].to_numpy().tolist() for _, own in family.groupby("branch")]
    assert sorted(own.tolist() for own in found) == sorted(expected)
    assert sorted(set(tracks.interval[~np.isnan(tracks.interval)].round(9))) == [2, 4]


def session(family, shown=(7,)):
    spots = "".join(
        f'<Spot ID="{s.id}" FRAME="{s.frame}" POSITION_T="{2 * s.frame}" POSITION_X="{s.x}" '
        f'POSITION_Y="{s.y}" POSITION_Z="0.0"/>'
        for s in pd.concat([family, family[:3].assign(id=[900, 901, 902])]).itertuples()
    )

    def edges(pairs):  # every other one points back in time
        turned = (pair[:: (-1) ** i] for i, pair in enumerate(pairs))
        return "".join(
            f'<Edge SPOT_SOURCE_ID="{a:.0f}" SPOT_TARGET_ID="{b:.0f}"/>' for a, b in turned
        )

    return (
        f'<TrackMate><Model spatialunits="micron" timeunits="min"><AllSpots>{spots}</AllSpots>'
        f'<AllTracks><Track TRACK_ID="7">{edges(family[["parent", "id"]].dropna().to_numpy())}'
        f'</Track><Track TRACK_ID="8">{edges([(900, 901)])}</Track></AllTracks><FilteredTracks>'
        + "".join(f'<TrackID TRACK_ID="{track}"/>' for track in shown)
        + "</FilteredTracks></Model></TrackMate>"
    )


def exported(particles, interval, lost=0):
    body = "".join(f'<particle nSpots="{p.count("<") + lost}">{p}</particle>' for p in particles)
    return f'<Tracks spaceUnits="um" frameInterval="{interval}" timeUnits="s">{body}</Tracks>'


def test_a_trackmate_session_is_cut_into_branches(read, family):
    tracks = read(session(family), "a.xml")
    check_branches(tracks, family)
    assert (tracks.length_unit, tracks.time_unit) == ("um", "min")
    both = session(family, shown=(7, 8))
    assert read(both, "a.xml").labels == ("7_1", "7_2", "7_3", "7_4", "7_5", "8")
    assert read(both, "a.xml", only=7).n_tracks == 5
    assert read(both, "a.xml", only=["7_1", 8]).lengths.tolist() == [10, 2]


@pytest.mark.parametrize("seed", [0, 1])
def test_dividing_tracks_without_links_in_any_order(read, family, seed):
    spots = list(family.sample(frac=1, random_state=seed).itertuples())
    rows = "".join(f"ID{s.id},{s.id},0,{s.x},{s.y},0,{2 * s.frame},{s.frame}\n" for s in spots)
    check_branches(read(SPOTS + rows), family)
    particle = "".join(f'<detection t="{s.frame}" x="{s.x}" y="{s.y}" z="0"/>' for s in spots)
    check_branches(read(exported([particle], 2), "a.xml"), family)


def test_trackmates_export_of_tracks(read):
    particles = [lines('<detection t="{f}" x="{x}" y="{y}" z="0.0"/>', n) for n in range(2)]
    check(read(exported(particles, 0.5), "a.xml"))
    uncalibrated = read(exported(particles, 1.0).replace('"s"', '"frame"'), "a.xml", dt=0.5)
    check(uncalibrated)
    assert uncalibrated.time_unit is None
    with pytest.raises(lf.InputError, match="Track 0 divides"):
        read(exported(particles, 0.5, lost=2), "a.xml")


@pytest.mark.parametrize("mark", ["\xf8", "None", ""])
def test_trackmates_spots_in_no_track(read, mark):
    loose = f"a,8,{mark},4.0,4.0,0,0.5,1\nb,9,{mark},5.0,4.0,0,1,2\n"
    check(read(SPOTS + loose + lines("s,{n}{f},{n},{x},{y},0,{t},{f}")))


def test_two_movies_are_no_division(read):
    text = SPOTS.replace("\n", ",movie\n") + lines("s,{n}{f},0,{x},{y},0,{t},{f},m{n}")
    with pytest.raises(lf.InputError, match="track"):
        read(text)
    check(read(text, track=["movie", "TRACK_ID"]))


def test_named_coordinates_of_sleap_are_used_as_they_are(read):
    check(
        read(
            "track,frame_idx,a.x,a.y,b.x,b.y\n" + lines("{n},{f},0,0,{x},{y}"),
            dt=0.5,
            coords=[4, 5],
        )
    )


def test_a_row_that_is_there_twice_is_no_division(read):
    rows = lines("s,{n}{f},{n},{x},{y},0,{t},{f}")
    with pytest.raises(lf.InputError, match="share the time"):
        read(SPOTS + rows + rows.splitlines()[1])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "TRACK_ID,EDGE_TIME,EDGE_X_LOCATION\n0,0.5,1.5\n", "table of edges"),
        ("a.xml", "<TrackMate><Model/></TrackMate>", "has no tracks"),
        ("a.xml", "<TrackMate><Model>", "Cannot read"),
        ("a.xml", "<settings/>", "<settings>"),
        ("a.csv", "ImageNumber,ObjectNumber,Location_Center_X\n1,1,2.5\n", "Track the objects"),
        ("a.csv", "track,frame_idx,a.x,a.y\n,0,1.5,2\n,0,3.5,4\n", "no pose is in a track"),
    ],
)
def test_files_without_tracks_are_named(read, name, text, message):
    with pytest.raises(lf.InputError, match=message):
        read(text, name, dt=1)


@pytest.mark.parametrize("with_parents", [True, False])
def test_cellprofiler_daughters_keep_their_mothers_label(read, family, with_parents):
    parents = family.reindex(family.parent).fillna(-1).reset_index(drop=True)
    columns = {
        "ImageNumber": family.frame + 1,
        "ObjectNumber": family.branch + 1,
        "Location_Center_X": family.x,
        "Location_Center_Y": family.y,
        "TrackObjects_TrajectoryX_50": 0.5,
        "TrackObjects_Label_50": 1,
    }
    if with_parents:
        columns["TrackObjects_ParentImageNumber_50"] = parents.frame + 1
        columns["TrackObjects_ParentObjectNumber_50"] = parents.branch + 1
    check_branches(read(pd.DataFrame(columns), dt=2), family)
    assert read(pd.DataFrame(columns).drop(index=4), dt=2).n_tracks == 5  # a parent is filtered out


ICY_SHEET = "".join(
    f"track #,{n},,,,,\n,,t,x,y,z,virtual\n" + lines(",,{f},{x},{y},0,0", n) + ",,3,4,4,0,1\n\n"
    for n in range(2)
)
ICY_XML = "<root><trackfile/>{}</root>".format(
    "".join(
        '<trackgroup><track id="-5">'
        + lines('<detection t="{f}" type="1" x="{x}" y="{y}" z="0"/>', n)
        + '<detection t="3" type="2" x="4" y="4" z="0"/></track></trackgroup>'
        for n in range(2)
    )
)
DLC_HEAD = "scorer" + ",net" * 6 + "\nindividuals,1,1,1,2,2,2\nbodyparts" + ",paw_m" * 6
HALF = {"dt": 0.5}
FILES = {
    "icy.csv": (ICY_SHEET, HALF),
    "icy.xml": (ICY_XML, HALF),
    "manual.xls": (
        " \tTrack n\xb0\tSlice n\xb0\tX\tY\tDistance\tVelocity\tPixel Value\n"
        + lines("1{n}{f}\t{n}\t{f}\t{x}\t{y}\t-1\t-1\t9"),
        HALF,
    ),
    "mtrackj.csv": (
        "Nr,CID,TID,PID,x [um],y [um],t [sec],Len [um]\n"
        + lines("{n}{f},{n},1,{f},{x},{y},{t},NA"),
        {},
    ),
    "animalta.csv": (
        "Frame;Time;X_Arena0_Ind0;Y_Arena0_Ind0;X_Arena1_Fish x;Y_Arena1_Fish x\n"
        + by_frame("{f};{t};{0};{1};{2};{3}")
        + "3;1.5;NA;NA;NA;NA\n",
        {},
    ),
    "animalta-heads.csv": (
        "Frame;Time;X_Arena0_A_Head;Y_Arena0_A_Head;X_Arena0_A_Tail;Y_Arena0_A_Tail;"
        "X_Arena0_B_Head;Y_Arena0_B_Head\n" + by_frame("{f};{t};{0};{1};5;5;{2};{3}"),
        {"bodypart": "head"},
    ),
    "animalta-varying.csv": ("Frame;Time;Arena;Ind;X;Y\n" + lines("{f}.0;{t};{n};0;{x};{y}"), {}),
    "sleap.csv": (
        "track,frame_idx,instance.score,a.b.x,a.b.y,a.b.score,c.x,c.y,c.score\n"
        + lines("m{n},{f},0.9,{x},{y},0.1,3,3,0.9")
        + ",1,0.9,4,4,0.9,3,3,0.9\n",
        HALF | {"bodypart": "a.b"},
    ),
    "sleap-points.csv": (
        "frame_idx,node,x,y,track,instance_score,score\n"
        + lines("{f},a,{x},{y},m{n},1,0.9\n{f},b,3,3,m{n},1,0.9"),
        HALF | {"bodypart": "a"},
    ),
    "sleap-frames.csv": (
        "frame_idx,inst0.track,inst0.score,inst0.a.x,inst0.a.y,inst1.track,inst1.a.x,inst1.a.y\n"
        "0,m0,1,1.5,2.0,m1,7.0,8.5\n1,m1,1,7.5,8.0,m0,1.75,2.5\n2,m0,1,1.25,3.0,m1,7.25,9.0\n",
        HALF,
    ),
    "deeplabcut-numbered.csv": (
        f"{DLC_HEAD}\ncoords{',x,y,likelihood' * 2}\n" + by_frame("{f},{0},{1},1,{2},{3},1"),
        HALF | {"bodypart": "paw_m"},
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_each_tracker_gives_the_same_tracks(read, name):
    text, keywords = FILES[name]
    check(read(text, name, **keywords))


def test_icys_workbook(tmp_path):
    cells = pd.DataFrame(
        line.split(",") for line in ICY_SHEET.replace("\n\n", "\n,,,,,,\n").splitlines()
    )
    cells.to_excel(tmp_path / "a.xlsx", header=False, index=False)
    check(lf.read_tracks(tmp_path / "a.xlsx", dt=0.5))


def test_deeplabcut_in_three_dimensions(read):
    text = "scorer" + ",net" * 6 + "\nbodyparts" + ",paw_m" * 3 + ",paw_h" * 3 + "\ncoords"
    text += ",x,y,z" * 2 + "\n" + by_frame("{f},0,0,{f},{0},{1},{2}")
    tracks = read(text, dt=0.5, bodypart="paw_h")
    check(tracks, X.reshape(3, 1, 4)[..., :3])
    assert tracks.length_unit is None
    with pytest.raises(lf.InputError, match="no likelihoods"):
        read(text, dt=0.5, bodypart="paw_h", likelihood=0.5)


@pytest.mark.parametrize("form", ["table", "fixed"])
def test_deeplabcut_in_hdf5_and_not_counted_twice(tmp_path, form):
    levels = [["net"], ["a", "b"], ["nose"], ["x", "y", "likelihood"]]
    columns = pd.MultiIndex.from_product(
        levels, names=["scorer", "individuals", "bodyparts", "coords"]
    )
    poses = pd.DataFrame(np.dstack([X, np.full((3, 2), 0.9)]).reshape(3, 6), columns=columns)
    poses.to_hdf(tmp_path / "a.h5", key="df_with_missing", format=form)
    check(lf.read_tracks(tmp_path / "a.h5", dt=0.5))
    poses.to_excel(tmp_path / "a.xlsx")  # with merged cells
    check(lf.read_tracks(tmp_path / "a.xlsx", dt=0.5))
    for reader in (lf.read_tracks, lf.Files):
        with pytest.raises(lf.InputError, match="the same recording"):
            reader(tmp_path, dt=0.5)


@pytest.mark.parametrize("order", [None, ["frame", "track", "node", "xy"]])
def test_sleaps_analysis_file(tmp_path, order):
    usual = ["track", "xy", "node", "frame"]
    points = np.stack([0 * X, X]).transpose(2, 3, 0, 1)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["tracks"] = points.transpose([usual.index(axis) for axis in order or usual])
        if order:
            file["tracks"].attrs["dims"] = json.dumps(order)
        file["point_scores"] = np.broadcast_to([0.9, 0.2, 0.9], (2, 2, 3))
        file.update(node_names=[b"tail", b"head"], track_names=[b"ann", b"bob"])
    tracks = lf.read_tracks(tmp_path / "a.h5", dt=0.5, bodypart="head")
    check(tracks)
    assert tracks.labels == ("ann", "bob")
    assert lf.read_tracks(tmp_path / "a.h5", dt=1, bodypart="head", likelihood=0.5).n_points == 4


def ethovision(track):
    settings = "".join(f'"Setting {i}";"{i}";\n' for i in range(30))
    names = '"Trial time";"Recording time";"X center";"Y center";"X nose";"Y nose";"Area";\n'
    units = '"s";"s";"cm";"cm";"cm";"cm";"cm\xb2";\n'
    rows = lines("{t};{t};{x};{y};{y};{x};3.5;", track) + '1.5;1.5;"-";"-";"-";"-";"-";\n'
    return f'"Number of header lines:";"33";\n{settings}{names}{units}{rows}'


def test_ethovisions_text(read):
    for text in (ethovision(0), ethovision(0).replace(".", ",")):
        tracks = read(text, "a.txt", "utf-16")
        check(tracks, X[:, :1])
        assert (tracks.length_unit, tracks.time_unit) == ("cm", "s")
    check(read(text, bodypart="nose"), X[:, :1, ::-1])


def test_ethovisions_sheets_are_tracks(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for n in range(2):
            rows = (line.replace('"', "").split(";") for line in ethovision(n).splitlines())
            pd.DataFrame(map(dict, map(enumerate, rows))).to_excel(
                book, sheet_name=f"Subject {n}", header=False, index=False
            )
        pd.DataFrame({"Behaviour": [1]}).to_excel(book, sheet_name="Manual Scoring")
    tracks = lf.read_tracks(tmp_path / "a.xlsx")
    check(tracks)
    assert tracks.length_unit == "cm"
    check(lf.read_tracks(tmp_path / "a.xlsx", key="Subject 1"), X[:, 1:])


def test_trex_gives_the_centre_of_the_body(read, tmp_path):
    x, y = np.vstack([X[:, 0], [np.inf, np.inf], [4, 4]]).T
    frames = np.arange(5.0)
    columns = {"frame": frames, "X": y, "Y": x, "X#wcentroid": x, "Y#wcentroid": y}
    columns |= {"missing": frames == 4, "time": frames / 2, "timestamp": frames * 5e5}
    np.savez(tmp_path / "a.npz", **columns, video_size=[640, 480], frame_rate=[2])
    check(lf.read_tracks(tmp_path / "a.npz"), X[:, :1])
    check(read(pd.DataFrame(columns).astype(float).rename(columns={"X": "X (cm)"})), X[:, :1])


def test_a_folder_passes_over_settings_and_results(tmp_path, rng):
    pd.DataFrame({"x": walk(rng, 9)}).to_csv(tmp_path / "a.csv")
    (tmp_path / "microscope.xml").write_text("<settings/>")
    (tmp_path / "README.txt").write_text("One bead.")
    (tmp_path / "results.csv").write_text("file,error\na.csv,too short\n")
    assert lf.read_tracks(tmp_path, dt=1).n_points == 9
    with pytest.raises(lf.InputError, match="the same recording"):
        lf.read_tracks([tmp_path, tmp_path / "a.csv"], dt=1)
