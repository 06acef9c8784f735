"""Public recordings against their reference values. Credits are in docs/benchmarks.md."""

import numpy as np
import pytest

import langevinfit as lf


def test_the_timescales_of_a_buffalo_lie_in_ctmms_intervals(recordings):
    tracks = lf.read_tracks(recordings / "buffalo.csv", only="Cilla", since=1)  # not her first fix
    force = ["a - k*x - g*vx", "b - k*y - g*vy"]
    fit = lf.UnderdampedLangevinInference(tracks).infer_force(force, Lambda=0)
    slow, _, fast, _ = fit.relaxation_times().value
    assert 4.44 < slow / 86400 < 12.69
    assert 39.61 < fast / 60 < 44.68


def test_the_range_of_a_buffalo_is_ctmms(recordings):
    """That is 402 km2, on 18 degrees of freedom, which put the interval's ends 2.55 times apart."""
    engine = lf.UnderdampedLangevinInference(
        lf.read_tracks(recordings / "buffalo.csv", only="Cilla")
    )
    engine.infer_force(lf.range_resident())
    found = engine.infer_diffusion("D").home_range()
    assert found.low < 402e6 < found.high
    assert found.high / found.low == pytest.approx(2.55, rel=0.15)


@pytest.fixture(scope="module")
def fish(recordings):
    """By the order of the force: its fit, and its engine, which only one test may take further."""
    tracks = lf.read_tracks(recordings / "fish.csv", dt=0.12)
    engines = {order: lf.OverdampedLangevinInference(tracks) for order in (1, 3)}
    return {order: (own.infer_force(lf.monomials(order, 2)), own) for order, own in engines.items()}


def test_the_diffusion_of_a_school_of_fish_falls_to_the_unit_circle(fish):
    line, engine = fish[1]
    D = engine.infer_diffusion(lf.symmetric_matrix_basis(2, order=2)).diffusion
    seen = line.tracks.positions[~np.isnan(line.tracks.positions).any(axis=1)]
    assert np.linalg.eigvalsh(D.model(seen, theta=D.theta)).min() > 0
    assert np.trace(D([0.6, 0.8])) < 0.2 * np.trace(D([0.0, 0.0]))


def test_wells_where_D_vanishes_lie_below_their_passes(fish):
    engine = lf.OverdampedLangevinInference(fish[1][0].tracks)
    engine.infer_force(lf.monomials(1, 2))
    wells = engine.infer_diffusion("a + b*(x^2 + y^2)").wells()
    assert np.all(wells.barriers.value > 0)


def test_the_mean_D_of_the_fish_does_not_depend_on_the_force(fish):
    """Their measurement noise is fifteen times larger at the centre, and must not pass for D."""
    (line, _), (cubic, _) = fish[1], fish[3]
    assert "varying noise" in cubic.codes
    assert np.diag(cubic.D) == pytest.approx(np.diag(line.D), rel=0.1)
    assert np.diag(cubic.Lambda) == pytest.approx(np.diag(line.Lambda), rel=0.1)


def test_the_terms_of_the_fish_can_be_selected_under_a_varying_D(fish):
    _, engine = fish[3]
    whole = engine.infer_diffusion(lf.symmetric_matrix_basis(2, order=2))
    sparse = engine.sparsify_force()
    assert len(sparse.theta) < 10
    assert np.diag(sparse.D) == pytest.approx(np.diag(whole.D), rel=0.05)


def test_a_bead_on_a_ring_has_a_periodic_force(recordings):
    tracks = lf.read_tracks(recordings / "ring.txt", layout="columns", only=range(10))
    engine = lf.OverdampedLangevinInference(tracks)
    engine.infer_force(lf.fourier(3))
    found = engine.sparsify_force().params
    assert (found["1"], found["cos(x)"]) == pytest.approx((0.86, -0.87), abs=0.06)
    assert {key[3:] for key in found if "cos" in key} == {key[3:] for key in found if "sin" in key}


@pytest.mark.parametrize(
    ("name", "keywords", "points", "tracks"),
    [
        ("trap-water.txt", {}, 29_999, 1),
        ("halotag.csv", {"dt": 0.00748}, 3_907, 2_387),
        ("trackmate-spots.csv", {}, 433, 16),
        ("deeplabcut-mouse.csv", {"dt": 1 / 60, "bodypart": "snout", "likelihood": 0}, 7_200, 1),
        ("cells.txt", {"dt": 10, "layout": "rows"}, 35_103, 149),
    ],
)
def test_each_file_is_read_whole(recordings, name, keywords, points, tracks):
    found = lf.read_tracks(recordings / name, **keywords)
    assert (found.n_points, found.n_tracks) == (points, tracks)


def test_a_cubic_force_converges_on_hopping_cells(recordings):
    """Their D varies a hundredfold, and with a constant one the equations have no root."""
    tracks = lf.read_tracks(recordings / "cells.txt", dt=10, layout="rows")
    fit = lf.UnderdampedLangevinInference(tracks).infer_force(lf.monomials(3, velocity=True))
    assert fit.force(50.0, 0.0) < 0 < fit.force(-50.0, 0.0)


def test_halotag_has_a_bound_state(recordings):
    tracks = lf.read_tracks(recordings / "halotag.csv", dt=0.00748, scale=0.16)
    engine = lf.OverdampedLangevinInference(tracks)
    engine.infer_force(lf.monomials(0, 2))
    fit = engine.infer_states(3, switching=False)
    assert fit.states.D.value[0] < 0.05 < 10 < fit.states.D.value[2]
    assert np.all(fit.localisation_error < 0.06)


def test_the_hum_on_a_ring_does_not_pass_for_inertia(recordings):
    tracks = lf.read_tracks(recordings / "ring.txt", layout="columns", only=range(3))
    assert lf.choose_dynamics(tracks).name == "overdamped"


def test_hopping_cells_have_inertia_and_no_slow_detector(recordings):
    tracks = lf.read_tracks(recordings / "cells.txt", dt=10, layout="rows")
    assert lf.choose_dynamics(tracks).name == "underdamped"
