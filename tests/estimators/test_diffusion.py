"""A diffusion that depends on the state."""

import numpy as np
import pytest
from systems import assert_size, chi2, linear, multiplicative, noisy, well

import langevinfit as lf

QUADRATIC = [0.5, 0.1, 0.2]


def quadratic(x):
    return 0.5 + 0.1 * x + 0.2 * x**2


def check(found, truth, size, most=4):
    """The truth lies within the error bars, and they have this size."""
    assert chi2(found, truth) < most
    assert_size(found.stderr, size)


def engine(X, dt=0.1, inertia=False, memory=2.0, **keywords):
    kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
    return kind(lf.Tracks.from_arrays(X, dt=dt, **keywords), max_memory_gb=memory)


@pytest.fixture(scope="module")
def positions():
    rng = np.random.default_rng(5)
    return noisy(multiplicative(well, quadratic, 0.05, 1000, 16, rng), 0.12, rng)


@pytest.mark.parametrize(
    "keywords", [{}, {"eiv": True}, {"huber": 4}, {"refinements": False}], ids=str
)
def test_multiplicative_noise_overdamped(positions, keywords):
    made = engine(positions, 0.05)
    made.infer_force(lf.monomials(3), **keywords)
    fit = made.infer_diffusion(lf.monomials(2))
    check(fit.diffusion, QUADRATIC, 0.015)
    check(fit, [0, 1, 0, -1], 0.085 if keywords else 0.07)
    assert np.all(fit.diffusion.stderr < 0.03)
    assert abs(fit.Lambda.item() - 0.12**2) < 3 * fit.Lambda_stderr.item()
    assert fit.D.item() == pytest.approx(fit.diffusion(positions).mean(), rel=1e-3)
    assert fit.joint_covariance[-3:, -3:] == pytest.approx(fit.diffusion.covariance)


@pytest.mark.parametrize("exposure", [0.1, None])
def test_blur_does_not_bias_it(rng, exposure):
    X = noisy(multiplicative(np.negative, quadratic, 0.1, 1500, 16, rng, blurred=True), 0.05, rng)
    made = engine(X, exposure=exposure)
    made.infer_force("-k*x")
    fit = made.infer_diffusion("a + b*x + c*x^2")
    check(fit.diffusion, QUADRATIC, 0.011 if exposure else 0.014)
    assert fit.exposure == pytest.approx(0.1)


def test_velocity_dependent_noise_underdamped(rng):
    """A Gaussian filter alone would make c a quarter too large, which is four standard errors."""
    X = multiplicative(
        lambda x, v: -x - v, lambda x, v: 0.5 + 0.15 * v**2, 0.25, 1000, 100, rng, True
    )
    made = engine(noisy(X, 0.03, rng), 0.25, inertia=True)
    made.infer_force("-k*x - g*v")
    fit = made.infer_diffusion("a + c*v^2")
    check(fit.diffusion, [0.5, 0.15], 0.0086)
    check(fit, [1, 1], 0.012)
    assert fit.diffusion.stderr[1] < 0.01
    assert fit.diffusion([0.0], v=[2.0]) == pytest.approx(fit.diffusion.theta @ [1, 4])


def test_a_nonlinear_diffusion_finds_its_own_start(rng):
    X = multiplicative(
        np.negative, lambda x: 0.3 + 0.6 * np.exp(-((x / 0.5) ** 2)), 0.02, 1000, 16, rng
    )
    made = engine(1e-6 * noisy(X, 0.04, rng), 0.02)
    made.infer_force("-k*x")
    fit = made.infer_diffusion("D0 + a*exp(-(x/w)^2)")
    check(fit.diffusion, [0.3e-12, 0.6e-12, 0.5e-6], 2e-12)


def test_a_diffusion_that_vanishes_at_the_edge_stays_positive(rng):
    X = multiplicative(lambda x: 1 - x, lambda x: 0.6 * np.abs(x), 0.03, 1000, 16, rng)
    made = engine(X, 0.03)
    made.infer_force(lf.monomials(1))
    fit = made.infer_diffusion(lf.monomials(2))
    assert fit.diffusion.model(X, theta=fit.diffusion.theta).min() > 0
    assert fit.diffusion([1.0, 3.0]) == pytest.approx([0.6, 1.8], rel=0.06)
    assert fit.diffusion([-1.0]) == 0


def test_noise_that_carries_points_past_the_edge_does_not_bias_it(rng):
    X = multiplicative(lambda x: 1 - x, lambda x: 0.6 * np.abs(x), 0.03, 2000, 16, rng)
    made = engine(noisy(X, 0.08, rng), 0.03)
    made.infer_force(lf.monomials(1))
    check(made.infer_diffusion(lf.monomials(1)).diffusion, [0, 0.6], 0.0064, most=5)
    check(made.infer_diffusion("s*x").diffusion, [0.6], 0.0086, most=9)
    check(made.infer_diffusion("s*max(x, 0)^n").diffusion, [0.6, 1], 0.013, most=5)


@pytest.mark.parametrize("eiv", ["auto", True])
def test_a_held_force_stays_as_it_was(positions, eiv):
    made = engine(positions[:400], 0.05)
    before = made.infer_force(lf.monomials(3), eiv=eiv)
    fit = made.infer_diffusion(lf.monomials(2), theta_D0=[5, 0, 0], refit_force=False)
    assert np.array_equal(fit.theta, before.theta)
    assert np.array_equal(fit.Lambda, before.Lambda)
    assert fit.stderr == pytest.approx(before.stderr)
    check(fit.diffusion, QUADRATIC, 0.024)

    small = engine(positions[:400], 0.05, memory=1e-3)
    small.infer_force(lf.monomials(3), eiv=eiv)
    other = small.infer_diffusion(lf.monomials(2), refit_force=False).diffusion
    assert np.all(np.abs(other.theta - fit.diffusion.theta) < 0.1 * other.stderr)


def test_the_error_of_a_held_force_reaches_the_diffusion(rng):
    made = engine(linear(-8, 0.5, [0.1] * 1000, 8, rng), exposure=0)
    before = made.infer_force(lf.monomials(1), Lambda=0)
    held = made.infer_diffusion(refit_force=False)
    assert held.D_stderr == pytest.approx(before.D_stderr, rel=0.03)


def test_the_default_is_the_constant_matrix_and_other_forms_agree(rng):
    D = np.array([[0.5, 0.2], [0.2, 1.0]])
    made = engine(noisy(linear(-np.eye(2), D, [0.1] * 500, 6, rng), 0.1, rng) * [1e-3, 1e2])
    before = made.infer_force(lf.monomials(1, 2))
    assert before.diffusion([[0, 0]])[0] == pytest.approx(before.D)
    assert before.diffusion.error([[0, 0]])[0] == pytest.approx(before.D_stderr)
    for model in (None, [["a", "b"], ["b", "c"]]):
        fit = made.infer_diffusion(model)
        assert np.all(np.abs(fit.D - before.D) < 0.05 * before.D_stderr)
        assert fit.diffusion.theta == pytest.approx(fit.D[np.triu_indices(2)])
    assert made.infer_diffusion(["a", "b"]).D[0, 1] == 0


def test_terms_of_both_are_selected_in_turn(rng):
    X = multiplicative(np.negative, lambda x: 0.4 + 0.2 * x**2, 0.05, 800, 12, rng)
    made = engine(noisy(X, 0.05, rng), 0.05)
    made.infer_force(lf.monomials(2))
    made.infer_diffusion(lf.monomials(3))
    assert made.sparsify_diffusion().diffusion.support == [0, 2]
    fit = made.sparsify_force()
    assert (fit.support, fit.diffusion.support) == ([1], [0, 2])
    check(fit.diffusion, [0.4, 0.2], 0.017, most=5)
    assert "keeps 2 of 4 terms of D" in " ".join(fit.notes)


def test_other_conventions(positions, rng):
    made = engine(positions[:300], 0.05)
    made.infer_force(lf.monomials(3))
    fit, x = made.infer_diffusion(lf.monomials(2)), np.array([-1.0, 0.5])
    slope = fit.diffusion.theta[1] + 2 * fit.diffusion.theta[2] * x
    assert fit.force_in("isothermal", x) == pytest.approx(fit.force(x) - slope)
    assert fit.force_in("stratonovich", x) == pytest.approx(fit.force(x) - slope / 2)

    made = engine(linear(-np.eye(2), np.eye(2), [0.1] * 300, 3, rng) * [1, 3])
    made.infer_force(lf.monomials(1, 2))
    fit, x = made.infer_diffusion(lf.symmetric_matrix_basis(2, 1)), np.array([0.3, 0.2])

    def root(point):
        values, vectors = np.linalg.eigh(2 * fit.diffusion(point))
        return vectors * np.sqrt(values) @ vectors.T

    slopes = np.array([root(x + h) - root(x - h) for h in 1e-5 * np.eye(2)]) / 2e-5
    drift = np.einsum("kj,kij->i", root(x), slopes) / 2
    assert fit.force(x) - fit.force_in("stratonovich", x) == pytest.approx(drift, rel=1e-5)


def test_mistakes_are_named(positions):
    made = engine(np.concatenate([positions[:200, :4], positions[200:400, :4]], axis=2), 0.05)
    with pytest.raises(lf.InputError, match="Call infer_force first"):
        made.infer_diffusion()
    made.infer_force(lf.monomials(1, 2))
    with pytest.raises(lf.InputError, match="Call infer_diffusion first"):
        made.sparsify_diffusion()
    for model, message in (
        (lf.monomials(1, 2), "rank='matrix'"),
        ("a*x", "cannot be made positive"),
        (lf.symmetric_matrix_basis(2)[:2], "cannot be made positive"),
        ([["a", "b"], ["c", "d"]], "symmetric"),
    ):
        with pytest.raises(lf.InputError, match=message):
            made.infer_diffusion(model)
    with pytest.raises(lf.ConvergenceError, match="after 1 steps"):
        made.infer_diffusion(theta_D0=[50, 0, 1e-3], maxiter=1)


def test_a_model_of_the_diffusion_does_not_conjure_blur(rng):
    found = []
    for _ in range(8):
        X = noisy(linear(-1, 0.5, [0.05] * 500, 5, rng), 0.05, rng)
        engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=0.05))
        engine.infer_force("-k*x")
        found.append(engine.infer_diffusion("a + b*x^2").exposure)
    assert found == [None] * 8
