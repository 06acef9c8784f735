"""Degrees become metres that are true to the ground, and Movebank's flags are obeyed."""

import numpy as np
import pandas as pd
import pytest
from pyproj import Geod
from samples import walk

import langevinfit as lf

HOURS = pd.date_range("2021-04-03", periods=200, freq="h")


@pytest.fixture
def fixes(rng):
    def around(lon=10, lat=50, name="A"):
        east, north = 1e-3 * walk(rng, len(HOURS), 2).T
        columns = {"timestamp": HOURS, "location-long": lon + east, "location-lat": lat + north}
        return pd.DataFrame(columns | {"individual-local-identifier": name})

    return around


def check_steps(positions, table, rtol=1e-4):
    """Against the length and bearing of each geodesic."""
    lon, lat = table.iloc[:, 1].to_numpy(), table.iloc[:, 2].to_numpy()
    bearing, _, length = Geod(ellps="WGS84").inv(lon[:-1], lat[:-1], lon[1:], lat[1:])
    east, north = np.diff(positions, axis=0).T
    np.testing.assert_allclose(np.hypot(east, north), length, rtol=rtol)
    assert np.abs(np.angle((north + 1j * east) * np.exp(-1j * np.radians(bearing)))).max() < 0.01


@pytest.mark.parametrize(
    "names",
    [
        ("long", "lat"),
        ("lng", "lat"),
        ("location_long", "location_lat"),
        ("GPS Longitude", "GPS Latitude"),
        ("decimalLongitude", "decimalLatitude"),
        ("Longitude [\xb0]", "Latitude [\xb0]"),
        ("lon_dd", "lat_dd"),
    ],
)
def test_degrees_under_any_usual_name(read, fixes, names):
    table = fixes().set_axis(["t", *names, "animal"], axis=1)
    for keywords in ({}, {"coords": names}):
        tracks = read(table[["t", names[1], names[0]]], **keywords)
        check_steps(tracks.positions, table)
        assert tracks.length_unit == "m"


def test_columns_that_cannot_be_degrees(read, fixes):
    table = fixes(lon=500, lat=300)
    with pytest.raises(lf.InputError, match="line 2 are not degrees"):
        read(table)
    assert read(table, coords=[1, 2]).map_centre is None
    table = fixes()
    table.loc[9, "location-lat"] = 999
    with pytest.raises(lf.InputError, match="line 11 are not degrees"):
        read(table, coords=[1, 2])


@pytest.mark.parametrize("apart", [True, False])
def test_far_sites_keep_their_steps(tmp_path, fixes, apart):
    sites = [fixes(), fixes(147, -35, "B"), fixes(147.2, -35, "C")]
    files = [sites[0], pd.concat(sites[1:])] if apart else [pd.concat(sites)]
    for number, table in enumerate(files):
        table.to_csv(tmp_path / f"{number}.csv", index=False)
    tracks = lf.read_tracks(tmp_path)
    positions = tracks.positions.reshape(3, -1, 2)
    for own, table in zip(positions, sites, strict=True):
        check_steps(own, table)
    check_steps(positions[1:, 0], pd.concat(table[:1] for table in sites[1:]))  # between neighbours
    np.testing.assert_array_equal(lf.Files(tmp_path).read().positions, tracks.positions)


@pytest.mark.parametrize("coords", [None, ["utm-easting", "utm-northing"]])
def test_flags_are_obeyed_whatever_the_coordinates(read, fixes, rng, coords):
    table = fixes().assign(**{"utm-easting": walk(rng, 200), "utm-northing": walk(rng, 200)})
    table["visible"] = np.where(table.index == 3, "FALSE", "TRUE")
    table["algorithm-marked-outlier"] = np.where(table.index.isin([5, 7]), "true", "")
    table["manually-marked-valid"] = np.where(table.index == 7, "true", "")
    assert set(range(200)) - set(read(table, coords=coords).frame) == {3, 5}


def test_eastings_of_two_zones_are_refused(read, fixes, rng):
    table = fixes().assign(**{"utm-easting": walk(rng, 200), "utm-northing": walk(rng, 200)})
    table["utm-zone"] = np.repeat(["32N", "33N"], 100)
    with pytest.raises(lf.InputError, match="several UTM zones"):
        read(table, coords=["utm-easting", "utm-northing"])


def test_rows_of_other_sensors_and_of_no_animal_are_left_out(read, fixes):
    table = fixes().drop(index=26)  # early on a Sunday in April, as if the clocks had changed
    sensor = table.assign(**{"location-long": np.nan, "location-lat": np.nan})
    tracks = read(pd.concat([fixes(name=None)[:9], sensor, table]))
    check_steps(tracks.positions, table)
    assert tracks.interval[25:27] == pytest.approx([3600, 7200])


def test_no_fix_is_missing_and_a_site_is_no_position(read, fixes, rng):
    table = fixes()
    table.iloc[9, 1:3] = 0.0
    check_steps(read(table).positions, table.drop(index=9))
    site = pd.DataFrame({"lon": 10.1, "lat": 50.2, "x": walk(rng, 9)})
    assert read(site, dt=1).names == ("x",)


def test_the_names_of_the_api(read, fixes):
    table = pd.concat([fixes(name=1), fixes(lon=10.5, name=2)]).assign(tag_id="moved between them")
    table.columns = ["timestamp", "location_long", "location_lat", "individual_id", "tag_id"]
    assert read(table).lengths.tolist() == [200, 200]


@pytest.mark.parametrize("space", ["", ' xmlns="http://www.topografix.com/GPX/1/1"'])
def test_gpx(read, fixes, space):
    table = fixes()
    points = [
        f'<trkpt lat="{lat}" lon="{lon}"><ele>{i}</ele><time>{t:%Y-%m-%dT%H:%M:%S}Z</time></trkpt>'
        for i, t, lon, lat, _ in table.itertuples()
    ]
    segments = "".join(f"<trkseg>{''.join(part)}</trkseg>" for part in (points[:9], points[9:]))
    text = f'<gpx{space}><wpt lat="0" lon="0"/><trk><name>Ada</name>{segments}</trk></gpx>'
    tracks = read(text, "a.gpx")
    check_steps(tracks.positions, table)
    assert (tracks.labels, set(tracks.interval[1:])) == (("Ada",), {3600})
