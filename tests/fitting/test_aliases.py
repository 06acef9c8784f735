"""Oscillations with few frames to a period: the start, and the choice among aliases."""

import numpy as np
import pytest
from systems import assert_standard_normal, linear, noisy

import langevinfit as lf

Overdamped, Underdamped = lf.OverdampedLangevinInference, lf.UnderdampedLangevinInference
SPRING = "-k*x - g*v"


def ring(w, Q, rng, steps=(1.0,) * 2000, noise=0.05):
    """Positions of unit variance."""
    return noisy(linear([[0, 1], [-(w**2), -w / Q]], w**3 / Q, steps, 1, rng), noise, rng)


def errors(fit, truth):
    """In standard errors. A term that the truth does not name is zero."""
    return (fit.theta - [truth.get(name, 0.0) for name in fit.params]) / fit.stderr


@pytest.mark.study
def test_error_bars_hold_at_any_quality_and_sampling(rng):
    found = []
    for Q in (3, 30, 1000):
        for w in 2 * np.pi / np.array([6, 4, 3, 2.5, 2.1]):
            tracks = lf.Tracks.from_arrays(ring(w, Q, rng), dt=1.0)
            found.append(errors(Underdamped(tracks).infer_force(SPRING), {"k": w**2, "g": w / Q}))
    assert_standard_normal(found)


@pytest.mark.parametrize("dt", [1e-6, 50.0])
def test_ringing_has_inertia_and_survives_lost_frames(rng, dt):
    x = 7 + ring(2, 100, rng)
    x[rng.random(len(x)) < 0.3] = np.nan
    tracks = lf.Tracks.from_arrays(x, dt=dt)
    assert lf.choose_dynamics(tracks)[:2] == ("underdamped", True)
    fit = Underdamped(tracks).infer_force("-w^2*(x - c) - w/Q*v")
    assert np.abs(errors(fit, {"w": 2 / dt, "c": 7, "Q": 100})).max() < 3.5
    assert fit.derive("w").stderr * dt < 0.005


def test_coupled_modes(rng):
    K = np.array([[4.0, 1.5], [1.5, 1.0]])
    A = np.block([[0 * K, np.eye(2)], [-K, -0.05 * np.eye(2)]])
    tracks = lf.Tracks.from_arrays(
        noisy(linear(A, np.eye(2), [1.0] * 2000, 1, rng), 0.1, rng), dt=1
    )
    truth = {f"F{a}: {b}": -K[i, j] for i, a in enumerate("xy") for j, b in enumerate("xy")}
    fit = Underdamped(tracks).infer_force(lf.monomials(1, 2, True))
    assert np.abs(errors(fit, truth | {"Fx: vx": -0.05, "Fy: vy": -0.05})).max() < 3.5


def test_rotation_keeps_the_slowest_alias_and_names_the_others(rng, tmp_path):
    path = linear([[-0.05, 2.5], [-2.5, -0.05]], np.eye(2), [1.0] * 2000, 1, rng)
    engine = Overdamped(lf.Tracks.from_arrays(noisy(path, 0.3, rng), dt=1.0))
    fit = engine.infer_force(["w*y - g*x", "-w*x - g*y"])
    assert np.abs(errors(fit, {"w": 2.5, "g": 0.05})).max() < 3.5
    note = fit.notes[fit.codes.index("aliases")]
    assert f"{2 * np.pi - fit.params['w']:.4g}"[:-1] in note
    engine.infer_diffusion("D0").save(tmp_path / "fit.json")
    assert note in lf.load(tmp_path / "fit.json").notes


@pytest.mark.parametrize("given", [{"theta0": {"k": 17}}, {"bounds": {"k": (12, 30)}}])
def test_the_user_can_choose_an_alias(rng, given):
    tracks = lf.Tracks.from_arrays(ring(4.2, 500, rng, noise=0.3), dt=1.0)
    assert Underdamped(tracks).infer_force(SPRING).params["k"] < np.pi**2
    fit = Underdamped(tracks).infer_force(SPRING, **given)
    assert np.abs(errors(fit, {"k": 4.2**2, "g": 4.2 / 500})).max() < 3.5


def jittered(rng):
    times = np.arange(2000) + rng.uniform(-0.1, 0.1, 2000)
    return lf.Tracks.from_arrays(ring(5, 50, rng, np.diff(times)), t=times)


def at_random(rng):
    times = np.cumsum(rng.exponential(1, 1500) + 0.01)
    return lf.Tracks.from_arrays(ring(5, 50, rng, np.diff(times)), t=times)


def at_two_rates(rng):
    parts = (lf.Tracks.from_arrays(ring(5, 50, rng, [dt] * 1000, 0.3), dt=dt) for dt in (1.0, 0.8))
    return lf.Tracks.concat(parts)


def free_of_noise(rng):
    return lf.Tracks.from_arrays(ring(5, 50, rng, [1.0] * 8000, 0), dt=1.0, exposure=0)


@pytest.mark.parametrize("recorded", [jittered, at_random, at_two_rates, free_of_noise])
def test_the_likelihood_reaches_beyond_nyquist(rng, recorded):
    fit = Underdamped(recorded(rng)).infer_force(SPRING)
    assert np.abs(errors(fit, {"k": 25, "g": 0.1})).max() < 3.5
    assert fit.stderr[0] < 0.2


def test_a_spring_that_hardens(rng):
    """Its skewed line must not lead a linear fit to the next alias."""
    truth, duffing = {"k": 7.0, "b": 0.3, "g": 0.02}, "-k*x - b*x^3 - g*v"
    clean = lf.simulate(duffing, truth, 0.14, dt=1, n_frames=400, n_tracks=5, burn_in=200, seed=rng)
    x = noisy(clean.to_array(), 0.05, rng)
    engine = Underdamped(lf.Tracks.from_arrays(x, dt=1.0, exposure=0))
    assert 7 < engine.infer_force(SPRING).params["k"] < 8.5
    fit = engine.infer_force(duffing)
    assert np.abs(errors(fit, truth)).max() < 3.5
    assert fit.derive("b").low > 0.2
    assert fit.smooth()["x"].to_numpy() == pytest.approx(clean.positions[:, 0], abs=0.25)


def test_harmonics_reach_beyond_nyquist(rng):
    truth, duffing = {"k": 17.0, "b": 0.4, "g": 0.05}, "-k*x - b*x^3 - g*v"
    clean = lf.simulate(duffing, truth, 0.85, dt=1, n_frames=300, n_tracks=5, burn_in=99, seed=rng)
    fit = Underdamped(clean.degrade(0.02, seed=rng)).infer_force(duffing)
    assert "beyond Nyquist" in fit.codes
    assert np.abs(errors(fit, truth)).max() < 3.5


@pytest.mark.parametrize(("drive", "k"), [(0.3, 5.0), (1.2, 5.0), (1.2, 0.2)])
def test_a_strong_drive_neither_hides_a_resonance_nor_passes_for_one(rng, drive, k):
    force, truth = f"a*sin({drive}*t) - k*x - g*v", {"a": 10.0, "k": k, "g": 0.1}
    tracks = lf.simulate(force, truth, 0.05, dt=1.0, n_frames=800, burn_in=60, seed=rng)
    fit = Underdamped(tracks.degrade(0.05, seed=rng)).infer_force(force)
    assert np.abs(errors(fit, truth)).max() < 3.5
