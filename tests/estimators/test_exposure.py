"""With inertia, blur is no mere noise: left out, it would take 8% off D and the friction."""

import numpy as np
import pytest
from systems import assert_size, chi2, noisy, nonlinear, van_der_pol

import langevinfit as lf

DT, D = 0.1, 0.5
STEP = np.sqrt(2 / 3 * D * DT**3)  # the random part of one


def springs(open_part, noise, rng, frames=1000, tracks=40):
    def force(x, v):
        return -x - 0.5 * v

    X = nonlinear(force, D, DT, frames, tracks, rng, inertia=True, open_part=open_part, fine=20)
    return noisy(X, noise * STEP, rng)


def fit(tracks, **keywords):
    engine = lf.UnderdampedLangevinInference(tracks)
    return engine.infer_force(lf.monomials(1, velocity=True), **keywords)


def z_of_D(found):
    return (found.D[0, 0] - D) / found.D_stderr[0, 0]


@pytest.mark.parametrize(
    ("open_part", "noise", "size"), [(0.5, 0.0, 0.0069), (0.75, 0.1, 0.0077), (1.0, 0.3, 0.0082)]
)
def test_the_exposure_is_fitted(rng, open_part, noise, size):
    X = springs(open_part, noise, rng)
    found = fit(lf.Tracks.from_arrays(X, dt=DT))
    assert found.exposure == pytest.approx(open_part * DT, abs=0.2 * DT)
    assert abs(z_of_D(found)) < 2.5
    assert_size(found.D_stderr, size)
    assert f"open for {found.exposure / DT:.0%} of a frame" in str(found)

    given = fit(lf.Tracks.from_arrays(X, dt=DT, exposure=found.exposure))
    assert found.log_likelihood == pytest.approx(given.log_likelihood, abs=0.1)
    assert np.all(np.abs(found.theta - given.theta) < 0.05 * given.stderr)
    assert found.D_stderr > 1.3 * given.D_stderr


def test_the_errors_allow_for_blur_that_is_too_weak_to_show(rng):
    recordings = np.split(springs(1.0, 0.3, rng, frames=600, tracks=200), 40, axis=1)
    fits = [fit(lf.Tracks.from_arrays(X, dt=DT)) for X in recordings]
    z = [z_of_D(found) for found in fits if found.exposure is None]
    assert len(z) > 15
    assert 1 / 3 < np.mean(np.square(z)) < 3


def test_sharp_tracks_are_seldom_taken_for_blurred(rng):
    recordings = np.split(springs(0.0, 0.3, rng, tracks=200), 20, axis=1)
    assert sum(bool(fit(lf.Tracks.from_arrays(X, dt=DT)).exposure) for X in recordings) <= 2


@pytest.mark.parametrize("fixed", [{"D": 1.1 * D}, {"Lambda": (0.33 * STEP) ** 2}])
def test_a_value_fixed_too_high_is_not_taken_for_blur(rng, fixed):
    assert fit(lf.Tracks.from_arrays(springs(0.0, 0.3, rng), dt=DT), **fixed).exposure is None


def test_a_coarse_oscillator(rng):
    X = nonlinear(van_der_pol, D, 0.3, 500, 20, rng, inertia=True, open_part=1.0, fine=40)
    engine = lf.UnderdampedLangevinInference(lf.Tracks.from_arrays(noisy(X, 0.03, rng), dt=0.3))
    found = engine.infer_force("a*v + b*x^2*v + c*x")
    assert found.exposure == pytest.approx(0.3, rel=0.1)
    assert chi2(found, [2, -2, -1]) < 3.5
    assert_size(found.stderr, 0.017)


def test_a_false_root_at_a_long_exposure_is_turned_down():
    """These sharp tracks happen to have a score of three standard errors for blur."""
    rng = np.random.default_rng(8)
    X = noisy(nonlinear(van_der_pol, D, 0.3, 600, 50, rng, inertia=True, fine=30), 0.01, rng)
    engine = lf.UnderdampedLangevinInference(lf.Tracks.from_arrays(X, dt=0.3))
    assert engine.infer_force(lf.monomials(3, velocity=True)).exposure is None


@pytest.mark.parametrize("open_part", [0.0, 0.6])
def test_a_given_exposure_is_not_lent_to_other_datasets(tmp_path, rng, open_part):
    known = lf.Tracks.from_arrays(springs(1.0, 0.0, rng, tracks=10), dt=DT, exposure=DT)
    unknown = lf.Tracks.from_arrays(springs(open_part, 0.0, rng, tracks=10), dt=DT)
    found = fit(lf.Tracks.concat([known, unknown]))
    found.save(tmp_path / "fit.json")
    loaded = lf.load(tmp_path / "fit.json")
    assert np.allclose(loaded.smooth().v_std, found.smooth().v_std, rtol=0.02)

    def smoothness(tracks):
        """The correlation of successive accelerations: 0.25 if sharp, and 0.39 under full blur."""
        kicks = np.diff(tracks.to_array()[:, 10:], 2, axis=0)
        return np.mean(kicks[1:] * kicks[:-1]) / np.mean(kicks**2)

    assert smoothness(loaded.simulate(seed=1)) == pytest.approx(smoothness(found.tracks), abs=0.03)
