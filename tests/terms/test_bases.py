"""Bases other than monomials, and potentials."""

import numpy as np
import pytest
from systems import chi2, linear, noisy, nonlinear, well

import langevinfit as lf
from langevinfit.numerics.cubature import averaged

GRID = np.linspace(-1.3, 1.3, 9)


def engine(X, dt=0.05):
    return lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=dt))


@pytest.fixture(scope="module")
def wells():
    rng = np.random.default_rng(4)
    return noisy(nonlinear(well, 0.5, 0.05, 600, 12, rng), 0.08, rng)


def test_labels_and_values():
    assert lf.fourier(2).labels == ("1", "cos(x)", "sin(x)", "cos(2*x)", "sin(2*x)")
    assert lf.fourier(1, period=24, variables="t")([0.0], t=6)[0, 0] == pytest.approx([1, 0, 1])
    assert "cos(x - y)" in lf.fourier(2, 2, rank="scalar").labels
    bump = lf.radial_functions([[1, 2]], [1, 2], rank="scalar")
    assert bump([[2, 4]]).item() == pytest.approx(np.exp(-1))
    assert bump.gradient()([[1, 2], [2, 2]])[..., 0] == pytest.approx(
        np.array([[0, 0], [np.exp(-0.5), 0]])
    )
    swirl = lf.formula_basis(["x*y", ["-y", "x"]], dim=2)
    assert swirl.labels == ("Fx: x*y", "Fy: x*y", "Fx: -y, Fy: x")
    product = lf.monomials(1, 2, rank="scalar") * swirl[2]
    assert product([[2, 3]]).tolist() == [[[-3, -6, -9], [2, 4, 6]]]
    assert lf.symmetric_matrix_basis(2).labels == ("Dxx: 1", "Dxy: 1", "Dyy: 1")
    assert lf.symmetric_matrix_basis(2)([[0, 0]])[0, ..., 1].tolist() == [[0, 1], [1, 0]]
    assert lf.bsplines([[0, 1], [0, 2, 3]], 2, rank="scalar")([[0.3, 2.2]]).sum() == pytest.approx(
        1
    )


@pytest.mark.parametrize("cov", [[[0.02, 0.01], [0.01, 0.03]], [[-0.02, 0.01], [0.01, 0.0]]])
def test_gaussian_averages_hold_for_indefinite_covariances_too(cov):
    cov, state, k = np.array(cov), np.array([[0.3], [0.5]]), np.array([1.0, -2.0])
    found = averaged(lambda z: np.sin(k @ z), state, cov[..., None], [0, 1])
    assert found == pytest.approx(np.sin(k @ state) * np.exp(-k @ cov @ k / 2), abs=1e-3)


@pytest.mark.parametrize(
    "basis",
    [
        lf.bsplines(np.linspace(-2, 2, 5)),
        lf.radial_functions(np.linspace(-2.5, 2.5, 7), 1.2),
        lf.monomials(1) + lf.formula_basis(["sin(x)", "x*abs(x)"]),
        lf.bsplines(np.linspace(-2.6, 2.6, 7)).gradient(),
    ],
    ids=["splines", "radial", "mixed", "gradient"],
)
def test_flexible_bases_find_the_double_well(wells, basis):
    fit = engine(wells).infer_force(basis)
    assert not fit.unidentified
    assert np.all(np.abs(fit.force(GRID) - well(GRID)) < 3.5 * fit.force.error(GRID))
    error = fit.potential(GRID, reference=0) - (GRID**4 / 4 - GRID**2 / 2)
    assert np.all(np.abs(error) <= 3.5 * fit.potential_error(GRID, reference=0))
    assert fit.potential_error(GRID, reference=0).max() < 0.15


def test_terms_that_are_collinear_far_from_the_origin_keep_their_fit(wells):
    def fitted(shift):
        tracks = lf.Tracks.from_arrays(wells + shift, dt=0.05, inputs={"one": 1.0})
        basis = lf.formula_basis(["one"]) * lf.monomials(3)
        return lf.OverdampedLangevinInference(tracks).infer_force(basis).force(GRID + shift, one=1)

    assert fitted(300) == pytest.approx(fitted(0), abs=3e-3)


@pytest.mark.parametrize("eiv", ["auto", True])
def test_wrapped_angles_give_the_fit_of_unwrapped_ones(rng, eiv):
    X = noisy(nonlinear(lambda x: 1 - 0.8 * np.cos(x + 0.05), 0.2, 0.1, 500, 10, rng), 0.05, rng)
    X[rng.random(X.shape) < 0.05] = np.nan
    fit = engine(X, 0.1).infer_force(lf.fourier(3), eiv=eiv)
    made = engine((X + np.pi) % (2 * np.pi) - np.pi, 0.1)
    assert made.infer_force(lf.fourier(3), eiv=eiv).theta == pytest.approx(fit.theta, abs=1e-3)
    assert list(made.sparsify_force().params) == ["1", "cos(x)", "sin(x)"]
    assert list(made.sparsify_force(groups=()).params) == ["1", "cos(x)"]
    degrees = engine(np.degrees(X) % 360, 0.1).infer_force("w - a*cos(pi*x/180)", eiv=eiv)
    assert chi2(degrees, np.degrees([1, 0.8])) < 5


def test_a_potential_in_two_dimensions_beside_a_swirl(rng):
    made = engine(
        noisy(linear([[-1, -0.5], [1.5, -2]], np.eye(2), [0.1] * 900, 8, rng), 0.1, rng), 0.1
    )
    scalars = lf.monomials(2, 2, rank="scalar")
    fit = made.infer_force(scalars.gradient() + lf.formula_basis([["-y", "x"]], 2))
    assert chi2(fit, [0, 0, 0.5, -0.5, 1, 1]) < 3
    points = rng.normal(size=(4, 2))
    assert fit.potential(points, [0, 0]) == pytest.approx(scalars[1:](points) @ fit.theta[:-1])
    assert "Fx = - dU/dx" in str(fit)
    typed = made.infer_force(lf.potential("a*x^2 + b*y^2"), D=1.0)
    assert typed.potential([[1, 2]], [0, 0]) == pytest.approx(typed.theta @ [1, 4])
    with pytest.raises(lf.InputError, match="not a gradient"):
        made.infer_force(lf.monomials(1, 2)).potential(points)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: lf.bsplines([1, 0]), "rising"),
        (lambda: lf.bsplines(np.arange(60), dim=2), "more than 2000"),
        (lambda: lf.fourier(10**9), "more than 2000"),
        (lambda: lf.fourier(2, period=-1), "period must be"),
        (lambda: lf.radial_functions([0], 1, "exp(-x)"), "in r alone"),
        (lambda: lf.monomials(1, 2) * lf.monomials(1, 2), "Cannot multiply a vector"),
        (lambda: lf.monomials(1, 2).gradient(), "Only a scalar basis"),
        (lambda: lf.formula_basis("x"), "list of formulas"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(lf.InputError, match=message):
        mistake()
