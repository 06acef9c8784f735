"""A loaded fit is the saved one."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from systems import SPRING, driven, linear, noisy, nonlinear, well

import langevinfit as lf

GRID = np.linspace(-1, 1, 5)
KEPT = Path(__file__).with_name("fit-version-1.json")


def wells(rng, origin=0.0):
    X = origin + noisy(nonlinear(well, 0.5, 0.05, 300, 5, rng), 0.05, rng)
    X[rng.random(X.shape) < 0.05] = np.nan
    return lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=0.05))


def selected(rng):
    (engine := wells(rng)).infer_force(lf.monomials(3))
    return engine.sparsify_force()


def with_diffusion(rng):
    (engine := wells(rng)).infer_force("a*x - b*x^3", fixed={"b": 1.0})
    return engine.infer_diffusion("d*exp(c*x)")


def with_inputs(rng):
    X, t = driven(lambda x, t: np.sin(t) - x, 0.2, 0.1, 300, 2, rng), 0.1 * np.arange(300)
    tracks = lf.Tracks.from_arrays(X, dt=0.1, inputs={"trap": np.sin(t)})
    return lf.OverdampedLangevinInference(tracks).infer_force("k*(trap - x)")


def with_inertia(rng):
    tracks = lf.Tracks.from_arrays(linear(SPRING, 0.5, [0.2] * 400, 2, rng), dt=0.2)
    return lf.UnderdampedLangevinInference(tracks).infer_force(lf.monomials(1, velocity=True))


def with_pairs(rng):
    pairs = lf.radial_pairs(["exp(-r^2)"], 2, cutoff=2.0, box=5.0)
    tracks = lf.simulate(pairs, [3.0], D=0.3, dt=0.02, n_frames=30, n_tracks=8, seed=rng)
    return lf.OverdampedLangevinInference(tracks).infer_force(pairs)


def with_wild_points(rng):
    """One starts a track, and one is a track of its own."""
    X = np.pad(wells(rng).tracks.to_array(), ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
    X[0, 1], X[3, -1] = 500, 1e30
    return lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=0.05)).infer_force("-k*x")


def blurred_on_an_irregular_clock(rng):
    t = 1.7e9 + np.cumsum(rng.uniform(0.04, 0.06, 300))
    tracks = lf.Tracks.from_arrays(wells(rng).tracks.to_array(), t=t).degrade(blur=2, thin=2)
    return lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))


FITS = [
    with_wild_points,
    blurred_on_an_irregular_clock,
    selected,
    with_diffusion,
    with_inputs,
    with_inertia,
    with_pairs,
    lambda rng: wells(rng, 1e5).infer_force(lf.monomials(3)),
    lambda rng: wells(rng).infer_force(lf.bsplines(np.linspace(-2, 2, 4)), eiv=True),
]


@pytest.mark.parametrize("make", FITS)
def test_a_loaded_fit_prints_and_simulates_the_same(rng, tmp_path, make):
    (fit := make(rng)).save(tmp_path / "fit.json")
    again = lf.load(tmp_path / "fit.json")
    assert (str(again), again.latex()) == (str(fit), fit.latex())
    np.testing.assert_allclose(again.theta, fit.theta, rtol=1e-9)
    np.testing.assert_allclose(again.stderr, fit.stderr, rtol=1e-6)
    np.testing.assert_allclose(again.simulate(3).positions, fit.simulate(3).positions, atol=1e-6)
    assert again.diagnose().causes == fit.diagnose().causes


def test_a_new_process_needs_nothing_but_the_file(rng, tmp_path):
    (fit := selected(rng)).save(tmp_path / "fit.json")
    code = "import sys, langevinfit as lf; print(*lf.load(sys.argv[1]).force([0.5, 1.5]))"
    said = subprocess.check_output([sys.executable, "-c", code, tmp_path / "fit.json"])
    assert [*map(float, said.split())] == pytest.approx(fit.force([0.5, 1.5]), rel=1e-12)


def test_a_function_of_the_users_is_asked_for(rng, tmp_path):
    psf = lf.from_jax(lambda p, x: p["a"] * x - x**3, {"a": 1.0})
    (fit := wells(rng).infer_force(psf)).save(tmp_path / "fit.json")
    with pytest.raises(lf.InputError, match="Give it to load"):
        lf.load(tmp_path / "fit.json")
    assert lf.load(tmp_path / "fit.json", psf).force(GRID) == pytest.approx(fit.force(GRID))


def test_a_file_of_version_1_opens_whole():
    """A selected force and a diffusion formula, fitted to simulated data."""
    fit = lf.load(KEPT)
    assert str(fit) == KEPT.with_suffix(".txt").read_text("utf-8")
    assert fit.force(2.0) == pytest.approx(2 * fit.params["x"] + 8 * fit.params["x^3"])
    assert fit.search.select_by_ic("AIC")[1] == fit.support
    assert fit.simulate(0).n_points == fit.n_points
    assert not fit.bootstrap(2, seed=0).failures


def test_version_1_gives_up_its_map_centre_and_version_2_keeps_it(tmp_path):
    """A simulated walk in degrees. The numbers are those of the release that saved it."""
    (old := lf.load(KEPT.with_name("fit-version-1-map.json"))).save(tmp_path / "fit.json")
    text = (tmp_path / "fit.json").read_text("utf-8")
    assert text.startswith('{"format": "langevinfit fit", "version": 2,')
    for fit in (old, lf.load(tmp_path / "fit.json")):
        assert fit.tracks.map_centre == (-3.2, 55.9)
        assert fit.params == {"k": 0.29324971927213966}
        assert fit.stderr == pytest.approx([0.09002098])


def test_the_map_centre_is_saved_for_itself(rng, tmp_path):
    tracks = replace(wells(rng).tracks, map_centre=(10.5, -20.0))
    lf.OverdampedLangevinInference(tracks).infer_force("-k*x").save(tmp_path / "fit.json")
    assert lf.load(tmp_path / "fit.json").tracks.map_centre == (10.5, -20.0)


def test_tracks_that_compress_too_well_are_still_saved_so_as_to_load(rng, tmp_path, monkeypatch):
    monkeypatch.setattr("langevinfit.saving.compression._ALLOWANCE", 0)
    monkeypatch.setattr("langevinfit.saving.compression._MOST_INFLATION", 1)
    (fit := with_inputs(rng)).save(tmp_path / "fit.json")
    np.testing.assert_array_equal(lf.load(tmp_path / "fit.json").tracks.time, fit.tracks.time)


def test_a_loaded_fit_still_spares_its_source(rng, tmp_path):
    wells(rng).tracks.save(source := tmp_path / "tracks.csv")
    lf.OverdampedLangevinInference(lf.read_tracks(source)).infer_force("-k*x").save(
        tmp_path / "fit"
    )
    with pytest.raises(lf.InputError, match="overwrite"):
        lf.load(tmp_path / "fit").save(source)
