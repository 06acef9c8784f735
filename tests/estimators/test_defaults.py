"""Ordinary conditions in which a default fit must come back, and be right within its errors."""

import numpy as np
import pytest
from scipy.signal import lfilter
from systems import assert_size, assert_standard_normal, linear, noisy, nonlinear, well

import langevinfit as lf


def fit(X, dt, model, exposure=None, **keywords):
    tracks = lf.Tracks.from_arrays(X, dt=dt, exposure=exposure)
    return lf.OverdampedLangevinInference(tracks).infer_force(model, **keywords)


def covers(found, name, truth):
    derived = found.derive(name)
    return derived.low <= truth <= derived.high


def molecules(open_part, noise, rng, frames=20, tracks=300):
    """Free, with D = 0.2 and frames of 0.02."""
    X = nonlinear(np.zeros_like, 0.2, 0.02, frames, tracks, rng, open_part=open_part, fine=20)
    return noisy(X, noise, rng)


def varying(D, noise, rng, dt=0.05, frames=3000, tracks=4):
    """In the force -x - x^3, with D and the noise's size as functions of x; and their means."""
    x, path = np.zeros(tracks), []
    for _ in range(frames * 10):
        x = x - (x + x**3) * dt / 10 + np.sqrt(2 * D(x) * dt / 10) * rng.standard_normal(tracks)
        path.append(x)
    X = np.array(path[::10])[..., None]
    return X + noise(X) * rng.standard_normal(X.shape), np.mean(D(X)), np.mean(noise(X) ** 2)


@pytest.mark.parametrize(
    ("open_part", "noise"), [(0.0, 0.04), (0.5, 0.04), (1.0, 0.04), (0.4, 0.0), (1.0, 0.01)]
)
def test_the_noise_spans_the_exposures_that_the_data_allow(open_part, noise):
    paths = (molecules(open_part, noise, np.random.default_rng(seed)) for seed in range(10))
    found = [fit(X, 0.02, lf.monomials(0)) for X in paths]
    assert sum(covers(each, "Lambda", noise**2) for each in found) >= 9
    assert sum(covers(each, "D", 0.2) for each in found) >= 8
    # A full exposure takes D dt / 3 from the noise, and no error need be larger than that.
    assert all(each.Lambda_stderr.item() < 0.2 * 0.02 / 3 for each in found)


def test_the_range_is_printed_unless_the_exposure_is_given(rng):
    X = molecules(1.0, 0.04, rng, tracks=3000)
    unknown, given = (fit(X, 0.02, lf.monomials(0), exposure) for exposure in (None, 0.02))
    (note,) = (note for note in unknown.notes if note.code == "unknown exposure")
    low, high = map(float, note.split("error from ")[1].split(". ")[0].split(" to "))
    assert (low, high) == pytest.approx((np.sqrt(0.04**2 - 0.2 * 0.02 / 3), 0.04), rel=0.1)
    assert "unknown exposure" not in given.codes
    assert given.Lambda_stderr < unknown.Lambda_stderr / 10
    assert given.D_stderr == pytest.approx(unknown.D_stderr, rel=0.05)


@pytest.mark.parametrize(
    ("force", "model", "dt"), [(np.negative, "-k*x", 1.0), (well, "a*x - b*x^3", 0.1)]
)
def test_the_errors_foretell_what_another_exposure_would_give(rng, force, model, dt):
    X = noisy(nonlinear(force, 0.5, dt, 2000, 20, rng), 0.15, rng)
    unknown, sharp, full = (fit(X, dt, model, exposure) for exposure in (None, 0, dt))
    added = np.sqrt(np.diag(unknown.joint_covariance - sharp.joint_covariance))[-2:]
    shifts = np.abs([(full.D - sharp.D).item(), (full.Lambda - sharp.Lambda).item()])
    assert added == pytest.approx(shifts / np.sqrt(2), rel=0.3, abs=0.1 * sharp.D_stderr.item())


def test_a_known_noise_reveals_the_exposure(rng):
    found = fit(molecules(0.6, 0.04, rng, tracks=1500), 0.02, lf.monomials(0), Lambda=0.04**2)
    assert found.exposure == pytest.approx(0.6 * 0.02, rel=0.15)
    assert covers(found, "D", 0.2)
    assert_size(found.D_stderr, 0.0031)


@pytest.mark.study
def test_a_stiff_trap_whose_blur_may_escape_the_test():
    z = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X = (
            linear(-1, 1.0, [1.5 / 25] * 25 * 100, 100, rng)[1:]
            .reshape(-1, 25, 100, 1)
            .mean(axis=1)
        )
        found = fit(noisy(X, 0.4, rng), 1.5, "-k*x")
        z.append([(own.value - 1) / own.stderr for own in map(found.derive, ("k", "D"))])
    assert np.mean(np.abs(z) < 1.96) >= 0.88
    assert np.all(np.sqrt(np.mean(np.square(z), axis=0)) > 0.5)


@pytest.mark.study
def test_cubics_on_a_few_coarse_points_all_come_back():
    z = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = noisy(nonlinear(well, 0.5, 0.25, 300, 1, rng), 0.2, rng)
        found = fit(X, 0.25, lf.monomials(3), exposure=0)
        z.append((found.D[0] - 0.5) / found.D_stderr[0])
    assert_standard_normal(z)


def test_a_cubic_on_a_short_linear_recording():
    x = lfilter([1], [1, -0.8], np.random.default_rng(1).normal(size=400))
    line, cubic = (fit(x, 1.0, lf.monomials(order), exposure=0) for order in (1, 3))
    assert pytest.approx(line.D, abs=0.2 * line.D_stderr.item()) == cubic.D
    assert cubic.D_stderr == pytest.approx(line.D_stderr, rel=0.1)


def test_splines_that_are_finer_than_a_step(rng):
    X = nonlinear(well, 0.5, 0.02, 5000, 1, rng)
    found = fit(X, 0.02, lf.bsplines(np.linspace(X.min(), X.max(), 40)), exposure=0)
    assert covers(found, "D", 0.5)
    assert_size(found.D_stderr, 0.018)
    x = X[::25]
    z = (found.force(x) - well(x)) / found.force.error(x)
    assert 0.6 < np.sqrt(np.mean(z**2)) < 1.4


def test_the_prior_leaves_a_well_posed_fit_alone(rng):
    """It acts on a force that is linear in its parameters, so the same force can go without it."""
    X = noisy(nonlinear(well, 0.5, 0.1, 2000, 3, rng), 0.1, rng)
    held, free = fit(X, 0.1, "a*x - b*x^3"), fit(X, 0.1, "a*x - exp(c)*x^3")
    cubic = free.derive("exp(c)")
    assert held.params["b"] == pytest.approx(cubic.value, abs=0.05 * cubic.stderr)
    assert held.derive("b").stderr == pytest.approx(cubic.stderr, rel=0.02)


@pytest.mark.parametrize(("open_part", "noise"), [(1.0, 0.1), (0.0, 0.2)])
@pytest.mark.study
def test_coarse_frames_do_not_make_a_curved_force_too_strong(open_part, noise):
    """Were the state taken to be Gaussian, these coefficients of 1 would be 1.7 and 1.2."""
    z = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = nonlinear(well, 0.5, 0.25, 1000, 15, rng, open_part=open_part, fine=20)
        found = fit(noisy(X, noise, rng), 0.25, "a*x - b*x^3", 0.25 * open_part)
        z.append(
            (np.append(found.theta, found.D) - [1, 1, 0.5])
            / np.append(found.stderr, found.D_stderr)
        )
        assert found.stderr[0] < 0.3
    assert 0.5 < np.sqrt(np.mean(np.square(z))) < 1.4


def test_a_noise_that_varies_does_not_pass_for_diffusion(rng):
    X, D, Lambda = varying(lambda x: 0.5 + 0 * x, lambda x: 0.05 + 0.25 * np.exp(-4 * x**2), rng)
    found = fit(X, 0.05, lf.monomials(3), exposure=0)
    assert "varying noise" in found.codes
    assert abs(found.D.item() - D) < 3 * found.D_stderr.item() < 0.2 * D
    assert abs(found.Lambda.item() - Lambda) < 3.5 * found.Lambda_stderr.item() < 0.2 * Lambda


def test_a_D_that_its_model_misses_does_not_pass_for_noise(rng):
    X, D, _ = varying(lambda x: 0.2 + np.exp(-20 * (x - 0.3) ** 2), np.zeros_like, rng, 0.01, 8000)
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=0.01, exposure=0))
    weighted = engine.infer_force(lf.monomials(3))
    assert abs(weighted.D.item() - D) < 3 * weighted.D_stderr.item() < 0.06 * D
    assert "varying noise" not in weighted.codes + engine.infer_diffusion("a + b*x").codes


@pytest.mark.parametrize("diffusion", [None, "p + q*x^2"])
def test_the_noise_stays_well_known_under_a_strongly_varying_D_on_coarse_frames(rng, diffusion):
    """It shows where D is small, and the filter's approximations matter where D is large."""
    X = noisy(nonlinear(well, lambda x: 0.1 + x**2, 0.1, 1000, 20, rng, fine=40), 0.14, rng)
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=0.1, exposure=0))
    found = engine.infer_force("a*x - b*x^3")
    found = engine.infer_diffusion(diffusion) if diffusion else found
    assert abs(found.Lambda.item() - 0.14**2) < 3 * found.Lambda_stderr.item() < 0.5 * 0.14**2
    assert np.all(np.abs(found.theta - 1) < 3.5 * found.stderr)


def test_a_later_fit_of_D_keeps_the_error_that_coarse_frames_leave(rng):
    X = noisy(nonlinear(well, 0.5, 0.25, 500, 40, rng, open_part=1.0, fine=20), 0.18, rng)
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=0.25, exposure=0.25))
    first = engine.infer_force("a*x - b*x^3")
    assert first.stderr[0] > 0.2
    assert engine.infer_diffusion("D0").stderr == pytest.approx(first.stderr, rel=0.1)


def test_pooled_microscopes_need_not_share_their_unknown_exposure(rng):
    parts = molecules(1.0, 0.005, rng), molecules(0.0, 0.04, rng)
    tracks = lf.Tracks.concat([lf.Tracks.from_arrays(X, dt=0.02) for X in parts])
    found = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(0))
    errors = found.dataset_Lambda_stderr.ravel()
    assert np.all(np.abs(found.dataset_Lambda.ravel() - [0.005**2, 0.04**2]) < 1.96 * errors)
    assert errors[0] < 0.2 * errors[1] < 0.2 * (0.2 * 0.02 / 3)


def test_splines_where_the_pilot_had_no_data(rng):
    X = nonlinear(lambda x: -x, 0.5, 0.01, 500, 40, rng)
    X[:, 1] = (
        linear(-1, 0.5, [0.01] * 499, 1, rng)[:, 0] + 6 * np.exp(-np.arange(500) / 100)[:, None]
    )
    found = fit(noisy(X, 0.01, rng), 0.01, lf.bsplines(np.linspace(X.min(), X.max(), 15)), 0)
    assert found.force(np.array([-1.0, 1.0])).ravel() == pytest.approx([1, -1], abs=0.6)
    assert found.substeps < 10


def test_the_mean_of_a_strongly_varying_D_and_its_simulation(rng):
    X, D, _ = varying(lambda x: 0.1 + 0.8 * x**2, lambda x: 0.03 + 0 * x, rng)
    found = fit(X, 0.05, lf.monomials(3), exposure=0)
    assert "weighted steps" in found.codes
    assert "varying noise" not in found.codes
    assert abs(found.D.item() - D) < 3 * found.D_stderr.item() < 0.15 * D

    def contrast(positions):
        """The squared steps far from the centre, over those near it."""
        far, squares = np.abs(positions[:-1]) > 0.4, np.diff(positions, axis=0) ** 2
        return squares[far].mean() / squares[~far].mean()

    assert contrast(X) > 2.5
    assert contrast(found.simulate(seed=0).to_array()) == pytest.approx(contrast(X), rel=0.2)
