import dataclasses
import re

import numpy as np
import pytest
from systems import linear, noisy

import langevinfit as lf
from langevinfit.results.numbers import with_error


@pytest.fixture(scope="module")
def positions():
    rng = np.random.default_rng(5)
    return noisy(linear(-1, 0.5, [0.1] * 500, 10, rng), 0.1, rng)


@pytest.fixture
def engine(positions):
    return lf.OverdampedLangevinInference(lf.Tracks.from_arrays(positions, dt=0.1))


def test_a_fit_is_frozen_and_consistent(engine):
    basis, x = lf.monomials(3), np.linspace(-1, 1, 5)
    fit = engine.infer_force(basis.to_psf())
    design = basis(x)[:, 0]
    assert fit.params == dict(zip(basis.labels, fit.theta, strict=True))
    assert np.allclose(fit.force(x), design @ fit.theta)
    assert np.allclose(fit.force.error(x) ** 2, np.diag(design @ fit.covariance @ design.T))
    low, high = fit.force.interval(x[:, None])
    assert np.allclose((high - low)[:, 0], 2 * 1.959964 * fit.force.error(x))
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.D = 1
    with pytest.raises(ValueError, match="read-only"):
        fit.theta[0] = 1


def test_the_predicted_error_of_the_force(engine, positions):
    with pytest.raises(ValueError, match="infer_force first"):
        engine.compute_force_error()
    fit = engine.infer_force(lf.monomials(1))
    covariance, nmse = engine.compute_force_error()
    assert np.array_equal(covariance, fit.covariance)
    expected = np.mean(fit.force.error(positions) ** 2) / np.mean(fit.force(positions) ** 2)
    assert nmse == pytest.approx(expected, rel=0.03)


def test_coefficients_are_in_the_users_coordinates_far_from_the_origin(engine, positions):
    near = engine.infer_force(lf.monomials(1))
    tracks = lf.Tracks.from_arrays(5e6 + 10 * positions, dt=0.1)
    far = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(1))
    assert far.theta == pytest.approx([10 * near.theta[0] - 5e6 * near.theta[1], near.theta[1]])
    assert far.stderr[1] == pytest.approx(near.stderr[1])
    assert not far.unidentified
    assert "recentred" in far.codes


def test_terms_that_cannot_be_told_apart_are_named(engine):
    basis = lf.monomials(2)
    single, double = engine.infer_force(basis), engine.infer_force(basis + basis["x"])
    assert double.unidentified == ("x", "x #2")
    assert double.force(0.7) == pytest.approx(single.force(0.7), abs=1e-3)
    assert double.stderr[2] == pytest.approx(single.stderr[2], rel=1e-3)
    assert "(not identified) x" in str(double)


def test_a_fit_prints_as_equations(engine):
    fit = engine.infer_force(lf.monomials(1))
    text = str(fit)
    assert f"    - {with_error(-fit.theta[1], fit.stderr[1])} x\n" in text
    assert f"D = {with_error(fit.D[0, 0], fit.D_stderr[0, 0])}" in text
    assert re.search(r"Localisation error: 0\.(10|09)\d+, and below 0\.1\d\d at any exposure", text)


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (56.21, 1.13, "(56.2 ± 1.1)"),
        (1.4791e-13, 2.2e-15, "(1.479 ± 0.022)e-13"),
        (4.123e5, 3100, "(4.123 ± 0.031)e+05"),
        (0.001, 0.25, "(0.00 ± 0.25)"),
        (0.5, 0.0, "0.5"),
    ],
)
def test_numbers_are_rounded_to_their_errors(value, error, text):
    assert with_error(value, error) == text


def test_a_fit_that_does_not_converge_raises_with_its_state(engine):
    with pytest.raises(lf.ConvergenceError, match="still moving") as failure:
        engine.infer_force(lf.monomials(1), theta0=[0, -8], max_outer=1)
    assert -8 < failure.value.state["theta"][1] < 3
    assert engine.fit is None


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"F": 3}, "must be a Basis"),
        ({"F": lf.monomials(1, 2)}, "model of dimension 1"),
        ({"F": lf.monomials(1, velocity=True)}, "underdamped dynamics"),
        ({"theta0": [1]}, "2 numbers"),
        ({"theta0": {"y": 1}}, "parameters are"),
        ({"D": 0}, "positive definite"),
        ({"Lambda": -1}, "semi-definite"),
        ({"D": np.eye(2)}, "1 x 1"),
        ({"integrator": "heun"}, "'rk4', 'euler'"),
        ({"n_substeps": 0}, "at least 1"),
        ({"inner": "adam"}, "inner must be"),
        ({"eiv": 2}, "from 0 to 1"),
        ({"eiv": "yes"}, "from 0 to 1"),
        ({"huber": -1}, "positive"),
    ],
)
def test_bad_options_are_named(engine, keywords, message):
    with pytest.raises(lf.InputError, match=message):
        engine.infer_force(**{"F": lf.monomials(1)} | keywords)
