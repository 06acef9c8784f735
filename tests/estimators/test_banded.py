"""The skip-trick and the plain fit, through the public interface."""

import numpy as np
import pytest
from systems import (
    ROTATING_TRAP,
    SPRING,
    assert_size,
    assert_standard_normal,
    chi2,
    linear,
    noisy,
    nonlinear,
    van_der_pol,
    well,
)

import langevinfit as lf

WELL = [0, 1, 0, -1]


def fit(X, dt, order=1, inertia=False, **keywords):
    tracks = lf.Tracks.from_arrays(X, dt=dt)
    kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
    basis = lf.monomials(order, tracks.dim, inertia)
    return kind(tracks).infer_force(basis, **{"eiv": True} | keywords)


@pytest.fixture(scope="module")
def trap():
    rng = np.random.default_rng(2)
    return noisy(linear(-1, 0.5, [0.1] * 400, 20, rng), 0.15, rng)


@pytest.fixture(scope="module")
def spring():
    rng = np.random.default_rng(3)
    return noisy(linear(SPRING, 0.5, [0.1] * 400, 20, rng), 0.01, rng)


def test_the_skip_trick_is_consistent_where_the_plain_fit_is_biased(rng):
    X = noisy(nonlinear(well, 0.5, 0.05, 250, 400, rng), 0.2, rng)
    skip = fit(X, 0.05, 3)
    assert chi2(skip, WELL) < 3.5
    assert_size(skip.stderr, 0.037)
    assert skip.D[0, 0] == pytest.approx(0.5, rel=0.03)
    assert skip.localisation_error[0] == pytest.approx(0.2, rel=0.02)
    assert chi2(fit(X, 0.05, 3, eiv=False), WELL) > 100
    # Knowing the noise does not replace the instrument.
    assert chi2(fit(X, 0.05, 3, eiv=False, D=0.5, Lambda=0.04), WELL) > 10


def test_the_skip_trick_is_right_even_when_the_noise_is_set_wrong(trap):
    wrong = fit(trap, 0.1, D=2.0, Lambda=0.0)
    assert abs(wrong.theta[1] + 1) < 3 * fit(trap, 0.1).stderr[1]


def test_a_nonlinear_force_with_inertia(rng):
    X = noisy(nonlinear(van_der_pol, 0.5, 0.05, 300, 100, rng, inertia=True), 0.005, rng)
    found = fit(X, 0.05, 3, inertia=True)
    truth = {"x": -1, "v": 2, "x^2*v": -2}
    assert chi2(found, [truth.get(label, 0) for label in found.params]) < 2.5
    assert_size(found.stderr, 0.025)
    assert found.D[0, 0] == pytest.approx(0.5, rel=0.05)


def test_the_refinements_remove_the_bias_of_coarse_sampling(rng):
    X = nonlinear(well, 0.5, 0.1, 500, 400, rng)
    refined, rough = (fit(X, 0.1, 3, eiv=False, refinements=on) for on in (True, False))
    assert chi2(refined, WELL) < 3.5
    assert_size(refined.stderr, 0.013)
    assert chi2(rough, WELL) > 15
    assert refined.Lambda[0, 0] == 0


@pytest.mark.parametrize(
    ("A", "sigma", "eiv"), [([[-1]], 0.2, True), ([[-1]], 0, False), (SPRING, 0.02, True)]
)
@pytest.mark.study
def test_intervals_cover(A, sigma, eiv):
    steps, z = np.tile([0.1, 0.2], 60), []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        found = fit(
            noisy(linear(A, 0.5, steps, 20, rng), sigma, rng), steps, 1, len(A) == 2, eiv=eiv
        )
        z.append((found.theta - [0, *A[-1]]) / found.stderr)
    assert 0.91 <= np.mean(np.abs(z) < 1.96) <= 0.985
    assert np.abs(np.mean(z, axis=0)).max() < 0.35
    assert_standard_normal(z)


def test_datasets_with_different_sampling_and_gaps_fit_together(rng):
    steps = rng.uniform(0.05, 0.4, 300)
    fine = noisy(linear(ROTATING_TRAP, np.eye(2), [0.02] * 1000, 10, rng), 0.1, rng)
    fine[rng.random(fine.shape) < 0.05] = np.nan
    uneven = noisy(linear(ROTATING_TRAP, np.eye(2), steps, 10, rng), 0.1, rng)
    parts = [lf.Tracks.from_arrays(fine, dt=0.02), lf.Tracks.from_arrays(uneven, dt=steps)]
    *alone, both = (
        lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(1, 2), eiv=True)
        for tracks in (*parts, lf.Tracks.concat(parts))
    )
    assert chi2(both, [0, -1, 0.5, 0, -0.5, -2]) < 3
    assert_size(both.stderr, 0.074)
    assert np.all(np.abs(both.D - np.eye(2)) < 3 * both.D_stderr)
    assert_size(np.diag(both.D_stderr), 0.025)
    assert np.all(both.stderr < np.minimum(alone[0].stderr, alone[1].stderr))


def test_a_blend_lies_between_its_ends(trap):
    rates = [fit(trap, 0.1, eiv=blend, Lambda=0.0).theta[1] for blend in (False, 0.5, True)]
    assert rates[0] < rates[1] - 0.1 < rates[2] - 0.2


def test_noise_can_be_fixed_alone_or_together(trap):
    free = fit(trap, 0.1)
    only_D, only_Lambda = fit(trap, 0.1, D=0.4), fit(trap, 0.1, Lambda=0.01)
    both = fit(trap, 0.1, D=[[0.4]], Lambda=[0.01])
    assert [only_D.D[0, 0], both.D[0, 0]] == pytest.approx([0.4, 0.4])
    assert [only_Lambda.Lambda[0, 0], both.Lambda[0, 0]] == pytest.approx([0.01, 0.01])
    assert only_D.Lambda[0, 0] > free.Lambda[0, 0] + 3 * free.Lambda_stderr[0, 0]
    assert only_Lambda.D[0, 0] > free.D[0, 0] + 3 * free.D_stderr[0, 0]
    assert only_D.D_stderr[0, 0] == only_Lambda.Lambda_stderr[0, 0] == 0
    assert free.log_likelihood > max(only_D.log_likelihood, only_Lambda.log_likelihood)


def test_huber_resists_wild_kicks_and_costs_little_without_them(rng, trap):
    plain, robust = fit(trap, 0.1), fit(trap, 0.1, huber=2.0)
    assert np.all(np.abs(robust.theta - plain.theta) < plain.stderr)
    assert robust.stderr == pytest.approx(plain.stderr, rel=0.08)
    assert robust.D[0, 0] == pytest.approx(plain.D[0, 0], rel=0.02)

    spoiled = trap + 4 * rng.choice([-1, 0, 1], trap.shape, p=[0.002, 0.996, 0.002])
    plain, robust = fit(spoiled, 0.1), fit(spoiled, 0.1, huber=2.0)
    assert abs(robust.Lambda[0, 0] - 0.15**2) < abs(plain.Lambda[0, 0] - 0.15**2) / 3
    assert robust.theta[1] == pytest.approx(-1, abs=0.25)


def test_other_routes_reach_the_same_root(trap):
    default = fit(trap, 0.1, 3)
    for keywords in (
        {"inner": "lbfgs", "inner_maxiter": 200},
        {"theta0": {"x": -3.0}},
        {"theta0": default.theta},
        {"n_substeps": 4},
        {"integrator": "euler"},
    ):
        assert np.all(
            np.abs(fit(trap, 0.1, 3, **keywords).theta - default.theta) < 0.2 * default.stderr
        )


def test_one_euler_step_is_obeyed(trap):
    exact, euler = fit(trap, 0.1), fit(trap, 0.1, integrator="euler", n_substeps=1)
    assert euler.substeps == 1
    assert 1 + 0.1 * euler.theta[1] == pytest.approx(np.exp(0.1 * exact.theta[1]), abs=1e-4)


def test_one_euler_step_with_inertia_falls_back_to_the_plain_fit(spring):
    with pytest.warns(RuntimeWarning, match="skip-trick is unavailable"):
        found = fit(spring, 0.1, inertia=True, integrator="euler", n_substeps=1)
    expected = fit(spring, 0.1, inertia=True, integrator="euler", n_substeps=1, eiv=False)
    assert found.estimator == "plain"
    assert np.array_equal(found.theta, expected.theta)


def test_options_without_effect_are_pointed_out(spring):
    with pytest.warns(RuntimeWarning, match="overdamped fits only") as caught:
        fit(spring, 0.1, inertia=True, inner="lbfgs")
    assert caught[0].filename == __file__
    with pytest.warns(RuntimeWarning, match="inner_maxiter has no effect"):
        fit(spring, 0.1, inertia=True, inner_maxiter=10)
    engine = lf.UnderdampedLangevinInference(lf.Tracks.from_arrays(spring, dt=0.1, exposure=0.1))
    with pytest.warns(RuntimeWarning, match="neither the exposure"):
        engine.infer_force(lf.monomials(1, velocity=True), eiv=True)


def test_leading_order_blocks_refuse_irregular_data_with_inertia(spring):
    found = fit(spring, 0.1, inertia=True, refinements=False)
    assert chi2(found, [0, -1, -0.5]) < 4
    assert_size(found.stderr, 0.039)
    with pytest.raises(ValueError, match="equal time steps"):
        fit(spring, np.tile([0.1, 0.3], 200), inertia=True, refinements=False)


def test_tracks_too_short_for_the_instrument_are_named(trap):
    with pytest.raises(ValueError, match="3 successive frames"):
        fit(trap[:2], 0.1)
