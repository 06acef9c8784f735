import json
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from trapped import (
    DRAG,
    ENERGY,
    KNOWN,
    RADIUS,
    RATE,
    SENSITIVITY,
    STIFFNESS,
    TEMPERATURE,
    VISCOSITY,
    agrees,
    filmed,
    from_volts,
    in_metres,
    volts,
)

import langevinfit as lf
from langevinfit.calibration.fluid import Bead

FILMED = 2 * np.pi * 5 * DRAG
SIGNAL = volts(np.random.default_rng(3))
TIME = np.arange(len(SIGNAL)) / RATE


@pytest.fixture(scope="module")
def found():
    return from_volts(SIGNAL)


def numbers(found):
    return np.array([[d.value, d.low, d.high] for d in (found.stiffness, found.corner)])


def test_volts_give_the_trap_the_scale_and_the_diode(found):
    assert agrees(found.stiffness, STIFFNESS, 0.04)
    assert agrees(found.corner, 600, 0.04)
    assert agrees(found.sensitivity, SENSITIVITY, 0.02)
    assert agrees(found.force_sensitivity, STIFFNESS * SENSITIVITY, 0.03)
    assert agrees(found.diode_corner, 8000, 0.15)
    assert found.diode_share.value == pytest.approx(0.4, abs=0.04)
    assert found.diffusion.value == pytest.approx(ENERGY / DRAG, abs=0)
    assert found.spectra[0].filters == ("diode", "cut-off")
    assert 18_000 < found.spectra[0].band[1] < 24_000
    assert found.codes == {"inertia", "cut-off"}


@pytest.mark.parametrize("camera", [False, True])
def test_the_errors_are_neither_narrow_nor_wide(rng, camera):
    if camera:
        each = [lf.calibrate_trap(in_metres(filmed(rng, 4000)), TEMPERATURE) for _ in range(30)]
        truths = {"stiffness": FILMED, "diffusion": ENERGY / DRAG}
    else:
        each = [from_volts(volts(rng, 30_000)) for _ in range(40)]
        truths = {"stiffness": STIFFNESS, "sensitivity": SENSITIVITY, "diode_corner": 8000}
    for name, truth in truths.items():
        own = [getattr(found, name)[0] for found in each]
        assert 0.5 < np.sqrt(np.mean([((d.value - truth) / d.stderr) ** 2 for d in own])) < 1.3
        assert np.mean([d.low < truth < d.high for d in own]) > 0.85
    assert sum(bool(found.codes & {"poor fit", "drift", "unsteady"}) for found in each) <= 1


def test_inertia_matters_and_can_be_left_out(found):
    without = from_volts(SIGNAL, hydrodynamics=False)
    assert 0.85 < without.stiffness.value / found.stiffness.value < 0.96
    assert "no inertia" in without.codes
    for density in ({"bead_density": 19_300}, {"fluid_density": 3000}):
        assert abs(from_volts(SIGNAL, **density).stiffness.value / found.stiffness.value - 1) > 3e-3


def test_a_fast_detector_gets_no_diode_and_a_known_one_narrows_the_errors(rng, found):
    assert from_volts(volts(rng, diode=None)).diode_corner is None
    known = from_volts(SIGNAL, diode=(8000, 0.4))
    assert agrees(known.stiffness, STIFFNESS, 0.9 * found.stiffness.stderr[0] / STIFFNESS)
    assert known.diode_corner.value == pytest.approx(8000)
    assert from_volts(SIGNAL, diode=False).diode_corner is None


def test_the_interval_spans_two_corners_that_cannot_be_told_apart(rng):
    stiffness = 2 * np.pi * 4000 * DRAG
    found = from_volts(volts(rng, 200_000, stiffness, diode=(3000, 0.3)))
    assert "alike corners" in found.codes
    assert found.stiffness.low < stiffness < found.stiffness.high


@pytest.mark.parametrize(
    ("added", "code"),
    [
        (0.5 * np.sin(2 * np.pi * 49.7 * TIME) + 0.1 * np.sin(2 * np.pi * 9000.5 * TIME), "lines"),
        (30 * np.sin(2 * np.pi * 50.3 * TIME), "lines"),
        (sum(0.12 * np.sin(2 * np.pi * 50 * k * TIME + k**2) for k in range(1, 40)), "lines"),
        (50 * TIME**2, "drift"),
        (np.random.default_rng(0).normal(0, 0.03, len(TIME)).cumsum(), "drift"),
        (40.0 * (np.arange(len(TIME)) % 7001 == 5), "spikes"),
    ],
    ids=["hum", "strong hum", "harmonics", "creep", "walk", "spikes"],
)
def test_what_an_instrument_adds_is_found_and_moves_nothing(found, added, code):
    spoilt = from_volts(SIGNAL + SIGNAL.std() * added)
    assert code in spoilt.codes
    assert abs(spoilt.stiffness.value - found.stiffness.value) < 1.5 * found.stiffness.stderr
    assert spoilt.stiffness.stderr < 2.5 * found.stiffness.stderr  # some cost the low end


def test_lines_are_listed_and_can_be_kept_or_excluded_by_hand(found):
    humming = SIGNAL + SIGNAL.std() * np.sin(2 * np.pi * 300 * TIME)
    assert from_volts(humming).spectra[0].lines == pytest.approx([300], abs=1)
    assert "poor fit" in from_volts(humming, lines=False, band=(10, 20_000)).codes
    own = from_volts(humming, lines=False, exclude=[(230, 370)])
    assert own.spectra[0].lines == ()
    assert agrees(own.stiffness, STIFFNESS, 0.05)


def test_a_resonance_and_a_soft_filter_bias_nothing(rng):
    bump = from_volts(volts(rng, gain=lambda f: 1 + 2 * np.exp(-(((f - 2000) / 150) ** 2))))
    assert any(1700 < line < 2300 for line in bump.spectra[0].lines)
    soft = from_volts(volts(rng, gain=lambda f: 1 / (1 + (f / 12_000) ** 8)))
    assert "low-pass" in soft.spectra[0].filters
    assert all(agrees(own.stiffness, STIFFNESS, 0.06) for own in (bump, soft))


def test_a_given_band_is_obeyed():
    own = from_volts(SIGNAL, band=(100, 15_000))
    assert own.spectra[0].band == pytest.approx((100, 15_000), abs=1.1)
    assert agrees(own.stiffness, STIFFNESS, 0.05)


def test_the_level_and_the_radius_widen_the_intervals(found):
    narrow = from_volts(SIGNAL, level=0.68).stiffness
    assert (narrow.high - narrow.low) / (found.stiffness.high - found.stiffness.low) == (
        pytest.approx(0.5, abs=0.08)
    )
    vague, larger = (
        from_volts(SIGNAL, radius_error=0.05 * RADIUS),
        from_volts(SIGNAL, radius=1.05 * RADIUS),
    )
    for name in ("stiffness", "sensitivity", "drag"):
        own, plain = getattr(vague, name), getattr(found, name)
        shift = getattr(larger, name).value - plain.value
        np.testing.assert_allclose(own.stderr, np.hypot(plain.stderr, shift), rtol=0.1)


def test_each_axis_has_its_own_wall(rng):
    beads = [Bead(RADIUS, VISCOSITY, wall_distance=2 * RADIUS, axial=a) for a in (False, True)]
    signals = [volts(rng, friction=lambda f, b=b: b.drag * b.friction(f)) for b in beads]
    found = from_volts(np.column_stack(signals), wall_distance=2 * RADIUS, axial="y")
    np.testing.assert_allclose(found.drag.value / DRAG, [1.39, 2.126], rtol=5e-3)
    assert agrees(found.stiffness, STIFFNESS, 0.08, 0)
    assert agrees(found.stiffness, STIFFNESS, 0.06, 1)
    assert {"wall", "wall theory"} <= found.codes
    three = from_volts(np.column_stack([*signals[:1], *signals]), wall_distance=2 * RADIUS)
    np.testing.assert_allclose(three.drag.value[1:], found.drag.value)


def test_lengths_give_the_viscosity_or_the_radius():
    tracks = in_metres(SIGNAL * SENSITIVITY, dt=1 / RATE)
    found = lf.calibrate_trap(tracks, TEMPERATURE, RADIUS)
    assert agrees(found.stiffness, STIFFNESS, 0.03)
    assert agrees(found.viscosity, VISCOSITY, 0.04)
    assert (found.sensitivity.value, found.sensitivity.stderr) == (1, 0)
    assert "water" in found.codes
    assert "not Stokes" not in found.codes
    assert agrees(lf.calibrate_trap(tracks, TEMPERATURE, viscosity=VISCOSITY).radius, RADIUS, 0.05)
    thick = lf.calibrate_trap(tracks, TEMPERATURE, RADIUS, 2 * VISCOSITY)
    assert "not Stokes" in thick.codes
    assert agrees(thick.stokes_ratio, 0.5, 0.04)


@pytest.mark.parametrize(("open_for", "noise"), [(1, 0.0), (1, 0.3), (10, 0.1), (20, 0.0)])
def test_a_camera_needs_no_exposure(rng, open_for, noise):
    x = filmed(rng, 30_000, open_for=open_for)
    x += noise * x.std() * rng.standard_normal(len(x))
    for exposure in (None, 0.01 * (open_for > 1) * open_for / 20):
        found = lf.calibrate_trap(in_metres(x, exposure=exposure), TEMPERATURE)
        assert agrees(found.stiffness, FILMED, 0.03)
        assert agrees(found.drag, DRAG, 0.04)
        assert ("blur" in found.spectra[0].filters) == (open_for > 1)


def test_gaps_and_several_tracks(rng):
    x = filmed(rng)
    whole = lf.calibrate_trap(in_metres(x), TEMPERATURE)
    x[rng.random(len(x)) < 0.1] = x[3000:3200] = x[3230:3300] = np.nan
    found = lf.calibrate_trap(in_metres([own[:, None] for own in np.split(x, 4)]), TEMPERATURE)
    assert {"gaps filled", "short runs"} <= found.codes
    assert abs(found.corner.value - whole.corner.value) < 1.5 * whole.corner.stderr
    assert 1 < found.stiffness.stderr / whole.stiffness.stderr < 1.6


def test_tracks_from_different_traps_are_named(rng):
    found = from_volts([volts(rng, stiffness=k * STIFFNESS)[:, None] for k in (1, 1.6)])
    assert "unsteady" in found.codes
    assert found.stiffness.stderr > 0.06 * found.stiffness.value


def test_units_origin_and_order_change_nothing(rng, found):
    moved = from_volts(1e3 * SIGNAL + 500)
    np.testing.assert_allclose(numbers(moved), numbers(found), rtol=1e-6)
    np.testing.assert_allclose(1e3 * moved.sensitivity.value, found.sensitivity.value, rtol=1e-6)

    x = filmed(rng, 6000)
    x[rng.random(len(x)) < 0.02] = np.nan
    tracks = in_metres([own[:, None] for own in np.split(x, 3)])
    table = tracks.to_dataframe().sample(frac=1, random_state=0)
    table = table.assign(x=1e9 * table.x + 3e4, time=1e3 * table.time + 7e5, track=-table.track)
    other = lf.Tracks.from_dataframe(
        table[["track", "time", "x"]], length_unit="nm", time_unit="ms"
    )
    both = (numbers(lf.calibrate_trap(own, TEMPERATURE, RADIUS)) for own in (tracks, other))
    np.testing.assert_allclose(*both, rtol=1e-4)


def test_jittering_stamps_are_put_on_their_grid(rng):
    x = filmed(rng, 3000)
    stamped = in_metres(x, dt=None, t=0.01 * (np.arange(3000) + rng.normal(0, 0.05, 3000)))
    found, exact = (lf.calibrate_trap(own, TEMPERATURE) for own in (stamped, in_metres(x)))
    assert "regular clock" in found.codes
    np.testing.assert_allclose(numbers(found), numbers(exact), rtol=1e-4)


@pytest.mark.parametrize(
    ("keywords", "said"),
    [
        ({"temperature": 20}, "kelvin"),
        ({"temperature": 500, "viscosity": None}, "not liquid"),
        ({"radius": None}, "Give radius="),
        ({"radius": 1.5}, "in metres"),
        ({"radius_error": 0.1}, "under half"),
        ({"viscosity": -1}, "positive"),
        ({"wall_distance": 1e-6}, "more than the radius"),
        ({"axial": 0}, "wall_distance="),
        ({"wall_distance": 5e-6, "axial": "z"}, "axial must be"),
        ({"bead_density": 1.05}, "kg/m3"),
        ({"fluid_density": 1000, "hydrodynamics": False}, "only to inertia"),
        ({"band": (500, 100)}, "lower one first"),
        ({"band": 100}, "two frequencies"),
        ({"band": (100, 50_000)}, "half the sampling rate"),
        ({"band": (1000, 1010)}, "too few"),
        ({"exclude": [1, 2, 3]}, "two frequencies"),
        ({"diode": (8000, 2)}, "from 0 to 1"),
        ({"lines": [50]}, "True or False"),
        ({"level": 95}, "between 0 and 1"),
    ],
)
def test_bad_arguments_are_refused(keywords, said):
    with pytest.raises(lf.InputError, match=said):
        from_volts(SIGNAL, **keywords)


def test_unsuitable_tracks_are_refused(rng):
    x = filmed(rng, 4000)
    refused = {
        "irregular": in_metres(x, dt=None, t=rng.uniform(0.5, 1.5, len(x)).cumsum()),
        "time steps from": lf.Tracks.concat([in_metres(x), in_metres(x, dt=0.02)]),
        "differ in their exposure": lf.Tracks.concat([in_metres(x), in_metres(x, exposure=0.01)]),
        "256 points": in_metres(x[:200]),
        "are missing": in_metres(np.where(rng.random(len(x)) < 0.45, np.nan, x)),
        "Axis 'y': The signal is constant": in_metres(np.column_stack([x, 0 * x + 1e-7])),
        "flat": in_metres(1e-8 * rng.standard_normal(len(x))),
        "does not fix a corner": in_metres(1e-8 * rng.standard_normal(len(x)).cumsum()),
        "time_unit": replace(in_metres(x), time_unit="frames"),
        "must be Tracks": x,
    }
    for said, tracks in refused.items():
        with pytest.raises(lf.InputError, match=said):
            lf.calibrate_trap(tracks, TEMPERATURE)


def test_text_and_json_hold_the_result(found):
    assert f"{1e6 * found.stiffness.value[0]:.1f} ±" in str(found)
    plain = json.loads(json.dumps(found.to_dict(), allow_nan=False))
    assert plain["stiffness"]["value"] == found.stiffness.value.tolist()
    assert {note["code"] for note in plain["notes"]} == found.codes
    own = found.spectra[0]
    assert np.trapezoid(own.power, own.frequency) == pytest.approx(SIGNAL.var(), rel=0.02)


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_two_calibrations_overlay_with_their_residuals(found, layout):
    figure = Figure(layout=layout)
    ax = lf.plot_calibration(found, figure.subplots(), color="red", label="$a_$")
    lf.plot_calibration(replace(found, signal_unit="$V^$"), ax, label="b")
    figure.draw_without_rendering()  # a name that was parsed as mathematics would raise
    (lower,) = ax.child_axes
    assert lower.get_tightbbox().y0 >= 0
    first, second = lower.lines[-2:]
    assert first.get_color() == "red" != second.get_color()
    assert 0.8 < np.std(first.get_ydata()) < 1.2
    assert len(ax.get_legend().texts) == 2
    with pytest.raises(lf.InputError, match="none of x"):
        lf.plot_calibration(found, ax, "z")


def test_a_public_photodiode_agrees_with_pylake(recordings):
    tracks = lf.read_tracks(recordings / "trap-photodiode.npz", dt=1 / 78_125)
    found = lf.calibrate_trap(tracks, **KNOWN | {"radius": 2.2e-6, "viscosity": 1.002e-3})
    assert found.stiffness.value[0] == pytest.approx(1.95e-4, rel=0.12)


def test_a_public_video_agrees_with_its_authors(recordings):
    tracks = lf.read_tracks(recordings / "magnetic-bead.csv", dt=1 / 400, length_unit="nm")
    found = lf.calibrate_trap(tracks, TEMPERATURE)
    assert agrees(found.corner, 63.2 / (2 * np.pi), 0.02)
    assert agrees(found.diffusion, 4.1e-13, 0.03)
