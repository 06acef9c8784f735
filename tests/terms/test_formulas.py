"""Fitting formulas: starting values, fixed and bounded parameters, and selection."""

import numpy as np
import pytest
from systems import SPRING, chi2, linear, noisy, nonlinear, well

import langevinfit as lf

SATURATING, TRUTH = "-k*x + a*tanh(x/w)", [1.0, 1.5, 0.4]


def saturating(x):
    return -x + 1.5 * np.tanh(x / 0.4)


@pytest.fixture(scope="module")
def positions():
    rng = np.random.default_rng(3)
    return noisy(nonlinear(saturating, 0.5, 0.05, 1000, 16, rng), 0.1, rng)


def engine(positions, dt=0.05, inertia=False, **keywords):
    kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
    return kind(lf.Tracks.from_arrays(positions, dt=dt, **keywords))


@pytest.fixture(scope="module")
def fit(positions):
    return engine(positions).infer_force(lf.formula(SATURATING))


def test_a_saturating_force_is_found_without_a_start(fit):
    assert list(fit.params) == ["k", "a", "w"]
    assert chi2(fit, TRUTH) < 4
    assert np.all(fit.stderr < 0.2)
    assert abs(fit.D.item() - 0.5) < 3 * fit.D_stderr.item()
    assert "F = -k*x + a*tanh(x/w)\n    k = (" in str(fit)
    assert fit.force([0.7]) == pytest.approx(fit.model([0.7], theta=fit.params)[0])


def test_the_skip_trick_finds_it_too(positions):
    assert chi2(engine(positions).infer_force(SATURATING, eiv=True), TRUTH) < 4


@pytest.mark.parametrize(
    "keywords",
    [
        {"theta0": [0, 0, 0]},
        {"theta0": {"a": 0, "k": 1, "w": 1}},
        {"theta0": {"w": 2}},
        {"theta0": [0.2, 0.3, 1.5]},
        {"inner": "lbfgs"},
        {"bounds": {"w": (0.01, 5), "k": (0, None)}},
    ],
    ids=str,
)
def test_other_routes_reach_the_same_fit(positions, fit, keywords):
    other = engine(positions).infer_force(SATURATING, **keywords)
    assert np.all(np.abs(other.theta - fit.theta) < 0.1 * fit.stderr)


def test_the_start_follows_units_and_origin(positions):
    text = "-k*(x - c) + a*tanh((x - c)/w)"
    plain = engine(positions[:500]).infer_force(text)
    odd = engine(3e-4 + 1e-8 * positions[:500], dt=0.05e3).infer_force(text)
    back = (odd.theta - [0, 3e-4, 0, 0]) / [1e-3, 1e-8, 1e-11, 1e-8]
    assert np.all(np.abs(back - plain.theta) < 0.05 * plain.stderr)


def test_a_nonlinear_friction_with_inertia(rng):
    X = nonlinear(lambda x, v: -x - np.tanh(v / 0.5), 0.4, 0.1, 800, 16, rng, inertia=True)
    found = engine(noisy(X, 0.01, rng), 0.1, True).infer_force("-k*x - f*tanh(v/u)")
    assert chi2(found, [1, 1, 0.5]) < 4


@pytest.mark.parametrize("text", ["-f*sign(x - c)", "-f*tanh((x - c)/0.03)"])
def test_a_force_that_changes_within_one_random_step(rng, text):
    X = 5 + nonlinear(lambda x: -3 * np.sign(x), 1.0, 0.02, 500, 30, rng, fine=40)
    found = engine(noisy(X, 0.03, rng), 0.02).infer_force(text)
    assert chi2(found, [3, 5]) < 5
    assert abs(found.D.item() - 1) < 3 * found.D_stderr.item()


def test_an_exponential_wall_far_from_the_origin(rng):
    X = noisy(nonlinear(lambda x: 5 * np.exp(-x / 0.5) - 2, 1.0, 0.005, 1000, 10, rng), 0.02, rng)
    near, far = (engine(X + shift, 0.005).infer_force("A*exp(-x/l) - g") for shift in (0, 10))
    assert np.all(np.abs(far.theta - near.theta)[1:] < 0.05 * near.stderr[1:])
    exact = near.theta[0] * near.theta[1] - 1e3 * near.theta[2]
    assert near.potential(0.0, reference=1e3) == pytest.approx(exact, abs=0.01)


def test_a_fixed_term_far_from_the_origin(rng):
    X = noisy(nonlinear(well, 0.5, 0.05, 400, 10, rng), 0.05, rng)
    near, far = (engine(X + c).infer_force(lf.monomials(3), fixed={"x^3": -1}) for c in (0, 30))
    assert far.force([30.5]) == pytest.approx(near.force([0.5]), abs=0.01)


def test_fixed_and_bounded_parameters(positions, fit):
    held = engine(positions).infer_force(SATURATING, fixed={"w": 0.4})
    assert (held.params["w"], held.stderr[2]) == (0.4, 0)
    assert np.all(np.abs(held.theta - TRUTH) <= 3 * held.stderr)
    assert "w = (0.4, fixed)" in str(held)
    edge = fit.params["w"] + 2 * fit.stderr[2]
    bounded = engine(positions).infer_force(SATURATING, bounds={"w": (edge, None)})
    at_edge = engine(positions).infer_force(SATURATING, fixed={"w": edge})
    assert np.all(np.abs(bounded.theta - at_edge.theta) < 0.1 * bounded.stderr)
    assert "at a bound" in bounded.codes
    assert bounded.force.at_bounds == ("w",)


@pytest.mark.parametrize("eiv", ["auto", True])
def test_terms_of_a_basis_can_be_fixed_and_bounded(rng, eiv):
    made = engine(noisy(nonlinear(well, 0.5, 0.05, 400, 10, rng), 0.05, rng))
    held = made.infer_force(lf.monomials(3), fixed={"x^3": -0.5}, eiv=eiv)
    assert 0 in made.infer_force(lf.monomials(3), fixed={"1": 0.0}).theta
    assert made.sparsify_force().support == [0, 1, 3]
    bounded = made.infer_force(lf.monomials(3), bounds={"x^3": (-0.5, 0)}, eiv=eiv)
    assert bounded.theta == pytest.approx(held.theta, abs=0.01)
    assert held.force([2.0]) == pytest.approx(lf.monomials(3)([2.0])[0] @ held.theta)


def test_a_linear_formula_is_its_basis_and_can_be_sparsified(rng):
    X = 1e4 + noisy(nonlinear(well, 0.5, 0.05, 500, 10, rng), 0.05, rng)
    grid, made = 1e4 + np.linspace(-1, 1, 5), engine(X)
    polynomial = made.infer_force(lf.monomials(3)).force(grid)
    assert made.infer_force("a + b*x + c*x^2 + d*x^3").force(grid) == pytest.approx(polynomial)
    made = engine(X - 1e4)
    made.infer_force("x + a + b*sin(5*x) - c*x^3")
    sparse = made.sparsify_force()
    assert (list(sparse.params), sparse.support) == (["c"], [2])
    assert chi2(sparse, [1]) < 9
    assert sparse.force([2.0]) == pytest.approx(2 - 8 * sparse.theta)


def test_parameters_are_shared_between_axes(rng):
    X = noisy(linear(np.kron(SPRING, np.eye(2)), np.eye(2), [0.2] * 500, 6, rng), 0.03, rng)
    made = engine(X, 0.2, True)
    found = made.infer_force(["-k*x - g*vx", "-k*y - g*vy"])
    assert chi2(found, [1, 0.5]) < 5
    assert np.array_equal(made.infer_force(["-k*x0 - g*v0", "-k*x1 - g*vx1"]).theta, found.theta)


def test_x0_is_a_parameter_beside_x():
    assert lf.formula("-k*(x - x0)").param_names == ("k", "x0")
    assert lf.formula("-g*(v - v0)").param_names == ("g", "v0")


def test_parameters_that_the_data_cannot_tell_apart_are_named(positions):
    assert engine(positions[:300]).infer_force("c - a*b*x").unidentified == ("a", "b")


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        ("-k*y", {}, "variables are x, v. If y is a parameter"),
        ("-k*v", {}, "depends on the velocity"),
        (["-k*x", "-k*y"], {}, "dimension 2"),
        ("a*log(-1 - abs(x*w))", {}, "not finite on the data"),
        ("-k*x", {"fixed": {"K": 1}}, "fixed names 'K'"),
        ("-k*x", {"fixed": ["k"]}, "must be a dict"),
        ("-k*x", {"bounds": {"k": (2, 1)}}, r"must be \(low, high\)"),
        ("-k*x", {"theta0": [3], "bounds": {"k": (0, 1)}}, "outside its bounds"),
        (lf.formula("-k*(x - u)", inputs="u"), {}, "no such input"),
    ],
)
def test_mistakes_are_named(positions, model, keywords, message):
    with pytest.raises(lf.InputError, match=message):
        engine(positions[:200]).infer_force(model, **keywords)


def test_only_linear_models_are_sparsified(positions):
    made = engine(positions[:300])
    made.infer_force(SATURATING)
    with pytest.raises(lf.InputError, match="linear in its parameters"):
        made.sparsify_force()
    made.infer_force(SATURATING + " + c", fixed={"w": 0.4})
    assert list(made.sparsify_force().params) == ["k", "a"]


def test_mislinks_do_not_mislead_the_guess_of_a_start(rng):
    X = noisy(nonlinear(well, 0.5, 0.05, 1500, 6, rng), 0.08, rng)
    X[[5, 400, 900], [0, 1, 2]] += 6
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=0.05))
    fit = engine.infer_force("a*x - b*abs(x)^n*x")
    assert np.abs((fit.theta - [1, 1, 2]) / fit.stderr).max() < 3
