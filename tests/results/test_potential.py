"""The Boltzmann weight of the potential is the stationary density, whatever D does."""

import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid
from systems import assert_size, assert_standard_normal, linear, multiplicative, noisy, nonlinear

import langevinfit as lf

GRID = np.array([-0.3, 0.3, 1.6, 2.2])


def engine(X, dt=0.05, kind=lf.OverdampedLangevinInference):
    return kind(lf.Tracks.from_arrays(X, dt=dt, exposure=0))


def rising(x):
    return 0.2 + 0.3 * x**2


def near_a_wall(rng, frames=1000):
    """In equilibrium in U = (x - 1)^2 kT."""
    X = multiplicative(lambda x: 0.6 * x - 2 * (x - 1) * rising(x), rising, 0.03, frames, 20, rng)
    return noisy(X, 0.02, rng)


def z_scores(fit, x, reference, truth, **inputs):
    found = fit.potential(x, reference, in_kT=True, **inputs)
    return (found - truth) / fit.potential_error(x, reference, in_kT=True, **inputs)


@pytest.fixture(scope="module")
def wall():
    return near_a_wall(np.random.default_rng(2))


@pytest.mark.parametrize("how", ["model", "profile", "skip-trick"])
def test_a_varying_D_moves_the_minimum(wall, how, tmp_path):
    fit = (made := engine(wall, 0.03)).infer_force(
        lf.monomials(3), eiv=how == "skip-trick" or "auto"
    )
    fit = made.infer_diffusion("a + b*x + c*x^2") if how == "model" else fit
    assert np.all(np.abs(z_scores(fit, GRID, 1.0, (GRID - 1) ** 2)) < 3)
    assert_size(error := fit.potential_error(GRID, 1.0, in_kT=True), 0.11)
    in_kT = fit.potential(GRID, 1.0, in_kT=True)
    assert fit.potential(GRID, 1.0) == pytest.approx(fit.D.item() * in_kT, rel=0.02)
    drift = fit.force([0.5, 1.5]) - fit.force_in("isothermal", [0.5, 1.5])
    assert drift == pytest.approx([0.3, 0.9], abs=0.1)

    fit.save(tmp_path / "fit.json")
    again = lf.load(tmp_path / "fit.json")
    assert again.potential(GRID, 1.0, in_kT=True) == pytest.approx(in_kT, rel=1e-3)
    assert again.potential_error(GRID, 1.0, in_kT=True) == pytest.approx(error, rel=1e-3)


@pytest.mark.study
def test_the_band_has_the_size_of_the_errors(rng):
    X = near_a_wall(rng, frames=6000)
    fits = (engine(part, 0.03).infer_force(lf.monomials(3)) for part in np.split(X, 20, axis=1))
    assert_standard_normal([z_scores(fit, GRID[1:3], 1.0, (GRID[1:3] - 1) ** 2) for fit in fits])


def test_the_band_is_that_of_the_closed_form(wall):
    (made := engine(wall, 0.03)).infer_force("-k*(x - c)")
    fit = made.infer_diffusion("a*exp(b*x)")
    exact = fit.derive("2*b + k/(a*b^2)*(1 - b*c - (1 + b*(2 - c))*exp(-2*b))")
    assert fit.potential(2.0, 0.0, in_kT=True) == pytest.approx(exact.value)
    assert fit.potential_error(2.0, 0.0, in_kT=True) == pytest.approx(exact.stderr, rel=1e-4)


def test_a_printed_U_is_not_passed_off_as_the_potential(wall):
    made, force = engine(wall, 0.03), lf.monomials(4, rank="scalar").gradient()
    assert "this U is not the potential" in str(made.infer_force(force))
    assert "this U" not in str(made.infer_force(force, D=0.6))
    assert "this U" not in str(made.infer_force(lf.monomials(3)))


def test_no_unit_or_origin_matters(wall):
    def fitted(unit, origin, dt):
        fit = engine(unit * (wall + origin), dt).infer_force(lf.monomials(3))
        x, reference = unit * (GRID + origin), unit * (1 + origin)
        return np.array([f(x, reference, in_kT=True) for f in (fit.potential, fit.potential_error)])

    assert fitted(1e-7, 500, 40.0) == pytest.approx(fitted(1, 0, 0.03), rel=1e-3)


def test_a_linear_force_with_a_varying_D_has_heavy_tails(rng):
    X = multiplicative(lambda x: -x, lambda x: 0.3 + 0.1 * x**2, 0.05, 1000, 20, rng)
    fit, x = engine(X).infer_force("-k*x"), np.array([-2.0, 1.0, 2.0])
    assert "varying D" in fit.codes
    assert np.all(np.abs(z_scores(fit, x, 0.0, 6 * np.log(1 + x**2 / 3))) < 3)
    assert_size(fit.potential_error(x, 0.0, in_kT=True), 0.16)


def test_a_constant_D_only_sets_the_scale(rng):
    fit = engine(linear(-2, 0.5, [0.05] * 1000, 4, rng)).infer_force("-k*x")
    exact = fit.derive("k/(2*D)")
    assert fit.potential(1.0, 0.0) == pytest.approx(fit.params["k"] / 2)
    assert fit.potential(1.0, 0.0, in_kT=True) == pytest.approx(exact.value)
    assert fit.potential_error(1.0, 0.0, in_kT=True) == pytest.approx(exact.stderr, rel=1e-4)
    with pytest.raises(lf.InputError, match="True or False"):
        fit.potential(1.0, in_kT=295)


def test_it_is_infinite_where_D_has_ended(rng):
    (made := engine(linear(-2, 0.5, [0.05] * 500, 2, rng))).infer_force("-k*x")
    fit = made.infer_diffusion("a + x/20")
    assert np.isinf(fit.potential([-50.0, 1.5], 1.0)).tolist() == [True, False]
    with pytest.raises(lf.InputError, match="not positive at the reference"):
        fit.potential(1.0, reference=-50.0)


def test_an_anisotropic_D_that_varies(rng):
    """U = (x^2 + x y + y^2) / 2 kT, so the force has a curl and is in equilibrium all the same."""
    force = ["-(0.5 + 0.2*y^2)*(x + y/2)", "-(0.3 + 0.1*y^2)*(y + x/2) + 0.2*y"]
    D = ["0.5 + 0.2*y^2", "0.3 + 0.1*y^2"]
    tracks = lf.simulate(force, D=D, dt=0.05, n_frames=600, n_tracks=20, burn_in=200, seed=rng)
    made = lf.OverdampedLangevinInference(tracks)
    made.infer_force(["a*x + b*y + c*x*y^2 + d*y^3", "f*x + g*y + h*x*y^2 + i*y^3"])
    fit = made.infer_diffusion(["p + q*y^2", "r + s*y^2"])
    x = np.array([[1.5, 0], [0, 2], [-1, -1], [1.5, -1.5]])
    truth = (np.sum(x**2, axis=1) + x.prod(axis=1)) / 2
    assert np.all(np.abs(z_scores(fit, x, [0, 0], truth)) < 3)
    assert_size(fit.potential_error(x, [0, 0], in_kT=True), 0.2)
    moved = fit.potential(x, [0, 0], in_kT=True) - fit.potential(x, x[1], in_kT=True)
    assert moved == pytest.approx(moved[1])


def test_two_temperatures_drive_a_current_under_a_gradient_force(rng):
    X = linear([[-1, 0.7], [0.7, -1]], np.diag([1.0, 0.2]), [0.1] * 1000, 8, rng)
    fit = engine(X, 0.1).infer_force(lf.potential("a*x^2 + b*x*y + c*y^2"))
    assert fit.potential([1, 0], [0, 0]) == pytest.approx(fit.params["a"])
    with pytest.raises(lf.InputError, match="circulates"):
        fit.potential([1, 0], in_kT=True)


def test_a_driven_ring_has_a_periodic_density(rng):
    def force(x):
        return 0.5 - np.sin(x)

    def D(x):
        return 0.6 + 0.3 * np.cos(x + 1)

    X = multiplicative(force, D, 0.05, 1000, 20, rng, fine=10) % (2 * np.pi)
    fit, x = engine(X).infer_force(lf.fourier(1)), np.array([1.5, 3.0, 4.5, 6.0])
    y = np.linspace(0, 4 * np.pi, 4001)
    W = -cumulative_trapezoid(force(y) / D(y), y, initial=0)
    mass = cumulative_trapezoid(np.exp(W), y, initial=0)
    U = (W + np.log(D(y)))[:2001] - np.log(mass[2000:] - mass[:2001])
    assert np.all(np.abs(z_scores(fit, x, 0.0, np.interp(x, y[:2001], U) - U[0])) < 3)
    assert_size(fit.potential_error(x, 0.0, in_kT=True), 0.09)
    assert fit.potential(x - 4 * np.pi) == pytest.approx(fit.potential(x))


def test_with_inertia_the_temperature_is_D_over_the_friction(rng):
    X = nonlinear(lambda x, v: -2 * x - v, 0.5, 0.1, 600, 8, rng, inertia=True)
    fit = engine(X, 0.1, lf.UnderdampedLangevinInference).infer_force("-k*x - g*v")
    exact = fit.derive("k*g/(2*D)")
    assert fit.potential(1.0, 0.0, in_kT=True) == pytest.approx(exact.value)
    assert fit.potential_error(1.0, 0.0, in_kT=True) == pytest.approx(exact.stderr, rel=1e-4)


@pytest.mark.parametrize("balanced", [True, False])
def test_with_inertia_the_friction_must_vary_as_D_does(rng, balanced):
    def force(x, v):
        return -x - (1 + balanced * 0.4 * x**2) * v

    X = multiplicative(force, lambda x, v: 0.5 + 0.2 * x**2, 0.1, 600, 20, rng, inertia=True)
    made = engine(X, 0.1, lf.UnderdampedLangevinInference)
    made.infer_force("-k*x - (g + h*x^2)*v")
    fit = made.infer_diffusion("a + b*x^2")
    assert fit.potential(1.0, 0.0) == pytest.approx(fit.params["k"] / 2)
    if balanced:
        assert abs(z_scores(fit, 1.0, 0.0, 1.0)) < 3
    else:
        with pytest.raises(lf.InputError, match="do not balance"):
            fit.potential(1.0, in_kT=True)
