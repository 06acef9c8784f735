"""Planted faults are named, and sound fits pass. All data are simulated."""

import numpy as np
import pytest
from systems import linear, multiplicative, noisy, nonlinear, well

import langevinfit as lf
from langevinfit.diagnostics import dynamics
from langevinfit.diagnostics.curves import Curves
from langevinfit.diagnostics.statistics import Check, between, correlations

DT, STEPS = 0.05, [0.05] * 500
INERTIA = [[0, 1], [-5, -5]]


def fit(X, force=None, **keywords):
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=DT))
    return engine.infer_force(force or lf.monomials(1), **keywords)


def trap(rng, D=0.5, tracks=10):
    return noisy(linear(-1, D, STEPS, tracks, rng), 0.05, rng)


PLANTED = {
    "inertia": lambda rng: noisy(linear(INERTIA, 12.5, STEPS, 10, rng), 0.01, rng),
    "missing term": lambda rng: noisy(nonlinear(well, 0.5, DT, 500, 10, rng), 0.05, rng),
    "varying D": lambda rng: multiplicative(
        lambda x: -x, lambda x: 0.4 + 0.2 * x**2, DT, 500, 10, rng
    ),
    "populations": lambda rng: np.hstack([trap(rng, 0.4, 5), trap(rng, 0.6, 5)]),
    "drift": lambda rng: trap(rng) + np.linspace(0, 1.4, 501)[:, None, None],
}


@pytest.mark.parametrize("cause", PLANTED)
def test_a_planted_fault_is_named_first(rng, cause):
    assert fit(PLANTED[cause](rng)).diagnose().causes[0] == cause


@pytest.mark.parametrize("eiv", ["auto", True])
def test_every_estimator_passes_when_right_and_fails_when_wrong(rng, eiv):
    X = PLANTED["missing term"](rng)
    assert fit(X, lf.monomials(3), eiv=eiv).diagnose().causes == ()
    assert "x^3" in fit(X, eiv=eiv).diagnose().findings[0].evidence


def test_a_wrong_fixed_diffusion_shows_in_the_scale(rng):
    assert "scale" in fit(linear(-1, 0.5, STEPS, 10, rng), D=0.8, Lambda=0).diagnose().causes


@pytest.mark.parametrize("order", [1, -1])
def test_a_mismatch_names_the_first_check_that_failed(rng, monkeypatch, order):
    names = ["distribution", "mean squared displacement"][::order]
    monkeypatch.setattr(Curves, "checks", lambda _: {name: Check(0.0, name) for name in names})
    (finding,) = fit(trap(rng)).diagnose().findings
    assert (finding.cause, finding.evidence) == ("mismatch", names[0])


def test_the_checks_do_not_depend_on_units_or_origin(rng):
    X = trap(rng)
    first, second = (fit(Y).diagnose().checks for Y in (X, 1e-6 * (X + 100)))
    for name in list(first)[:-3]:  # all but the simulations
        assert second[name].chance == pytest.approx(first[name].chance, rel=1e-3)


def test_the_statistics_are_calibrated_under_uneven_variance(rng):
    x, groups = rng.normal(size=400), np.repeat(np.arange(20), 20)
    draws = rng.normal(size=(2000, 400)) * (1 + x**2)
    scores = [correlations(x[None], e, np.ones((1, 400)))[0] for e in draws]
    assert np.std(scores) == pytest.approx(1, abs=0.06)
    assert 0.01 < np.mean([between(groups, e) < 0.05 for e in draws]) < 0.065


@pytest.mark.parametrize(
    ("record", "name", "words"),
    [
        (trap, "overdamped", "no inertia"),
        (PLANTED["inertia"], "underdamped", "inertia raises"),
        (
            lambda rng: nonlinear(lambda x: -x, 0.5, DT, 500, 10, rng, open_part=1),
            "overdamped",
            "blur",
        ),
    ],
)
def test_blur_is_told_from_inertia(rng, record, name, words):
    choice = lf.choose_dynamics(lf.Tracks.from_arrays(record(rng), dt=DT))
    assert choice.name == name
    assert words in choice.reason


def test_the_held_out_score_is_the_gaussian_density_in_the_users_units(rng):
    fitted, other = (
        fit(7 * linear(-1, 0.5, STEPS, 10, rng), Lambda=0),
        7 * linear(-1, 0.5, STEPS, 3, rng),
    )
    (c, slope), D = fitted.theta, fitted.D[0, 0]
    decay = np.exp(slope * DT)
    miss, variance = (
        other[1:] + c / slope - decay * (other[:-1] + c / slope),
        D * (decay**2 - 1) / slope,
    )
    score = fitted.score(lf.Tracks.from_arrays(other, dt=DT))
    expected = -np.mean(miss**2 / variance + np.log(2 * np.pi * variance)) / 2
    assert (score.n_steps, score.log_likelihood) == (1500, pytest.approx(expected, abs=1e-4))


def test_a_comparison_measures_the_distance_to_a_known_model(rng):
    fitted = fit(trap(rng), "-k*x")
    k, found = fitted.params["k"], fitted.compare("-2*x", D=1.0)
    assert found.force_nmse == pytest.approx((k / 2 - 1) ** 2)
    assert found.D_error == pytest.approx(1 - fitted.D[0, 0])
    assert fitted.compare(lambda x: -2 * x).force_nmse == pytest.approx(found.force_nmse)


def test_a_strongly_curved_force_does_not_pass_for_inertia(rng):
    def lorenz(state):
        x, y, z = state.T
        return np.column_stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    X = noisy(nonlinear(lorenz, 1.0, 0.01, 500, 6, rng, dim=3), 0.02, rng)
    choice = lf.choose_dynamics(lf.Tracks.from_arrays(X, dt=0.01))
    assert (choice.name, choice.reason) == ("overdamped", "successive steps show no inertia")


@pytest.mark.parametrize("order", [1, -1])
def test_a_few_fine_steps_show_the_inertia_that_many_coarse_ones_hide(rng, order):
    spring = [[0, 1], [-0.01, -1]]
    smeared = linear(spring, 1.0, [0.8] * 3999, 25, rng).reshape(400, 10, 25, 1).mean(axis=1)
    coarse = lf.Tracks.from_arrays(noisy(smeared, 0.5, rng), dt=8.0, exposure=8.0)
    fine = noisy(linear(spring, 1.0, [0.2] * 200, 1, rng), 0.01, rng)
    pooled = lf.Tracks.concat([coarse, lf.Tracks.from_arrays(fine, dt=0.2, exposure=0)][::order])
    assert lf.choose_dynamics(pooled).name == "underdamped"


def test_the_gain_of_a_fit_to_the_first_steps_is_not_that_of_its_units(rng):
    X = np.cumsum(rng.normal(size=(9000, 1, 1)), axis=0) + np.linspace(0, 900, 9000)[:, None, None]
    part, whole = (fit(X[:frames], lf.monomials(0), lines=False) for frames in (2000, 9000))
    assert whole.data.units.length[0] > 2 * part.data.units.length[0]
    assert -1 < dynamics._gain(part, whole)[0] < 8
