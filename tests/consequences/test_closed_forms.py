"""Each quantity of a known equation, against a closed form or an independent quadrature."""

import numpy as np
import pytest
from known import agrees, exact, fitted, simulated
from scipy.integrate import cumulative_trapezoid, quad
from scipy.linalg import solve_continuous_lyapunov
from scipy.special import erfi, i0
from scipy.stats import multivariate_normal, norm

import langevinfit as lf

X = np.linspace(-4, 4, 80_001)


def boltzmann(force, D):
    """The density on X, and exp(W) with W the integral of -F / D."""
    W = -cumulative_trapezoid(force / D, X, initial=0)
    W -= W.min()
    density = np.exp(-W) / D
    return density / np.trapezoid(density, X), np.exp(np.minimum(W, 600))


def passage(force, D, start, target):
    uphill = boltzmann(force, D)[1]
    behind = cumulative_trapezoid(1 / (uphill * D), X, initial=0)
    between = (start <= X) & (target >= X)
    return np.trapezoid((behind * uphill)[between], X[between])


@pytest.fixture(scope="module")
def trap():
    return exact("-2*(x - 1)", D=0.5)


@pytest.fixture(scope="module")
def tilted():
    return exact("x - x^3 + 0.1", D=0.2)


def test_a_trap_is_gaussian(trap):
    x = np.array([[0.0, 1.0], [1.3, 4.0]])
    assert trap.density(x).value == pytest.approx(norm.pdf(x, 1, 0.5))
    assert trap.home_range(0.9).value == pytest.approx(2 * 0.5 * norm.ppf(0.95))
    assert trap.current(x).value == pytest.approx(0 * x)
    assert (trap.wells().n, trap.wells().barriers.value[0]) == (1, np.inf)


def test_a_trap_has_a_lorentzian_spectrum(trap):
    f, t = np.array([0.0, 0.3, 50.0]), np.array([0.0, 1e-6, 0.4, 30.0])
    assert trap.spectrum(f).value == pytest.approx(4 * 0.5 / (4 + (2 * np.pi * f) ** 2))
    assert trap.autocorrelation(t).value == pytest.approx(np.exp(-2 * t))
    assert trap.msd(t).value == pytest.approx(-0.5 * np.expm1(-2 * t))


@pytest.mark.parametrize("sigmas", [0.2, 2.0, 8.0])
def test_the_escape_from_a_trap_however_rare(trap, sigmas):
    truth = quad(lambda u: np.exp(u**2 / 2) * norm.cdf(u), 0, sigmas)[0] * np.sqrt(2 * np.pi) / 2
    assert trap.first_passage(1, 1 + 0.5 * sigmas).value == pytest.approx(truth, rel=2e-3)


def test_the_splitting_in_a_trap(trap):
    low, here, high = erfi((np.array([0.5, 1.2, 2.0]) - 1) * np.sqrt(2))
    found = trap.splitting_probability(1.2, 2.0, 0.5)
    assert found.value == pytest.approx((here - low) / (high - low), rel=1e-4)


def test_a_double_well(tilted):
    force = X - X**3 + 0.1
    density, x = boltzmann(force, 0.2)[0], np.array([-1.0, -0.1, 0.5, 1.6])
    assert tilted.density(x).value == pytest.approx(np.interp(x, X, density), rel=1e-4)
    assert tilted.first_passage(-1, 1).value == pytest.approx(passage(force, 0.2, -1, 1), rel=1e-3)
    left, top, right = np.sort(np.roots([-1, 0, 1, 0.1]).real)
    U, wells = -np.log(np.interp([left, top, right], X, density)), tilted.wells()
    assert wells.positions.value == pytest.approx([left, right], abs=1e-4)
    assert wells.barriers.value == pytest.approx(U[1] - U[::2], abs=1e-3)
    assert wells.energies.value == pytest.approx([U[0] - U[2], 0], abs=1e-3)
    assert wells.dwell_times.value[0] == pytest.approx(passage(force, 0.2, left, right), rel=1e-3)
    assert tilted.entropy_production().high == 0


def test_the_spectrum_of_a_double_well_has_its_variance_and_its_D(tilted):
    density = boltzmann(X - X**3 + 0.1, 0.2)[0]
    variance = np.trapezoid(density * X**2, X) - np.trapezoid(density * X, X) ** 2
    f = np.geomspace(1e-6, 1e4, 2000)
    assert np.trapezoid(tilted.spectrum(f).value, f) == pytest.approx(variance, rel=1e-3)
    assert tilted.msd([1e-4, 1e5]).value == pytest.approx([0.4e-4, 2 * variance], rel=1e-3)


def test_a_varying_D_shapes_the_density_and_the_passage():
    tracks = simulated("-x", D="0.5 + 0.2*x^2/(1 + x^2)")
    fit = fitted(tracks, "-k*x").infer_diffusion("a + b*x^2/(1 + x^2)")
    (k,), (a, b) = fit.theta, fit.diffusion.theta
    force, D = -k * X, a + b * X**2 / (1 + X**2)
    assert fit.density(0.7).value == pytest.approx(np.interp(0.7, X, boltzmann(force, D)[0]), 1e-3)
    assert fit.first_passage(0, 1.5).value == pytest.approx(passage(force, D, 0, 1.5), rel=1e-3)


def test_free_motion_with_a_drift():
    fit = exact(["2", "0"], D=[0.5, 3.0])
    assert fit.entropy_production().value == pytest.approx(2**2 / 0.5)
    assert fit.msd(3.0).value == pytest.approx(6**2 + 2 * 3.5 * 3)
    assert fit.spectrum(0.5).value == pytest.approx(np.array([0.5, 3.0]) * 4 / np.pi**2)
    assert fit.first_passage([0, 0], [5, None]).value == pytest.approx(2.5, rel=2e-3)
    assert fit.dwell_time([0, 0], [None, 2], [None, -1]).value == pytest.approx(2 / 6, rel=1e-3)
    with pytest.raises(lf.InputError, match="may be infinite"):
        fit.first_passage([0, 0], [None, 2])
    with pytest.raises(lf.InputError, match="Nothing in this model holds x"):
        fit.density([0, 0])


def test_a_driven_ring():
    fit, x = exact("1.5 - sin(x)", D=0.5), np.linspace(0, 2 * np.pi, 2001)

    def W(x):
        return -(1.5 * x + np.cos(x)) / 0.5

    weight = np.trapezoid(np.exp(W(x[:, None] + x) - W(x[:, None])), x, axis=1)
    velocity = 2 * np.pi * 0.5 * -np.expm1(-2 * np.pi * 1.5 / 0.5) / np.trapezoid(weight, x)
    density = weight / np.trapezoid(weight, x)
    assert fit.density(x[::250] - 4 * np.pi).value == pytest.approx(density[::250], rel=1e-4)
    assert fit.current([0.0, 2.0]).value == pytest.approx(velocity / (2 * np.pi), rel=1e-4)
    assert fit.entropy_production().value == pytest.approx(1.5 * velocity / 0.5, rel=1e-4)
    for turns in (1, 2):
        found = fit.first_passage(1, 1 + 2 * np.pi * turns)
        assert found.value == pytest.approx(2 * np.pi * turns / velocity, rel=1e-3)
        assert found.seen == pytest.approx(fit.duration / found.value, rel=0.25)


def test_a_washboard_diffuses_as_lifson_and_jackson_say():
    fit, slowed = exact("-sin(x)", D=1.0, frames=2000), 1 / i0(1.0) ** 2
    assert np.diff(fit.msd([100.0, 200.0]).value) == pytest.approx(200 * slowed, rel=1e-3)
    wells = fit.wells()
    assert wells.barriers.value == pytest.approx([2.0], abs=1e-3)
    assert wells.dwell_times.value == pytest.approx([(2 * np.pi) ** 2 / (2 * slowed)], rel=1e-3)


def test_a_rotating_trap():
    fit, x = exact(["-x + 2*y", "-2*x - y"]), np.array([[1.0, 0.5], [0.0, -2.0]])
    density = multivariate_normal.pdf(x, [0, 0])
    assert fit.entropy_production().value == pytest.approx(8)
    assert fit.current(x).value == pytest.approx(2 * x[:, ::-1] * [1, -1] * density[:, None])
    assert fit.home_range().value == pytest.approx(-2 * np.pi * np.log(0.05))
    assert fit.autocorrelation(0.7).value == pytest.approx([np.exp(-0.7) * np.cos(1.4)] * 2)
    # The rotation does not change the distance from the middle, so the way to a disc is radial.
    inward = quad(lambda r: 1 / r, 0.5, 2)[0]
    assert fit.first_passage([2, 0], [0, 0], radius=0.5).value == pytest.approx(inward, rel=0.02)


def test_a_limit_cycle():
    pull = "(1 - x^2 - y^2)"
    fit = exact([f"{pull}*x + y", f"{pull}*y - x"], D=0.2)
    r = np.linspace(0, 3, 3001)
    weight = np.exp((r**2 / 2 - r**4 / 4) / 0.2)
    weight /= np.trapezoid(2 * np.pi * r * weight, r)
    truth = np.trapezoid(2 * np.pi * r**3 * weight, r) / 0.2
    assert fit.entropy_production().value == pytest.approx(truth, rel=2e-3)
    assert fit.density([[0, 0], [0.6, 0.8]]).value == pytest.approx(weight[[0, 1000]], rel=5e-3)
    assert fit.current([0, 1]).value == pytest.approx([weight[1000], 0], abs=2e-3)


def test_a_swirling_spring():
    fit = exact(["-x + 0.5*y - vx", "-0.5*x - y - vy"], inertia=True, dt=0.3)
    A = np.array([[0, 0, 1, 0], [0, 0, 0, 1], [-1, 0.5, -1, 0], [-0.5, -1, 0, -1]])
    C = solve_continuous_lyapunov(A, -2 * np.diag([0, 0, 1, 1]))
    assert fit.entropy_production().value == pytest.approx(np.trace(C[2:, 2:]) - 2)
    assert fit.mean_speed().value == pytest.approx(np.sqrt(np.pi / 2 * C[2, 2]))


def test_a_persistent_walk_follows_furth():
    fit, t = exact("0.6 - 2*v", inertia=True), np.array([0.01, 1.0, 50.0])
    assert fit.msd(t).value == pytest.approx((0.3 * t) ** 2 + (2 * t + np.expm1(-2 * t)) / 4)
    speed = quad(lambda v: abs(v) * norm.pdf(v, 0.3, 0.5**0.5), -9, 9, points=[0])[0]
    assert fit.mean_speed().value == pytest.approx(speed)
    assert fit.entropy_production().value == pytest.approx(0.6 * 0.3 / 0.5)


def test_a_double_well_with_inertia_is_boltzmann():
    fit, x = exact("x - x^3 - 2*v", D=0.4, inertia=True, dt=0.2), np.array([0.0, 1.0])
    truth = np.interp(x, X, boltzmann(X - X**3, 0.2)[0])
    assert fit.density(x).value == pytest.approx(truth, rel=1e-3)


@pytest.mark.parametrize("far", [1.0, np.pi, 4.0, 2 * np.pi])
def test_two_targets_on_a_ring_keep_their_sides(far):
    fit, x = exact("0.5 - sin(x)", D=0.7), np.linspace(-far, far, 4001)
    uphill = cumulative_trapezoid(np.exp(-(0.5 * x + np.cos(x)) / 0.7), x, initial=0)
    found = fit.splitting_probability(0, far, -far)
    assert found.value == pytest.approx(uphill[2000] / uphill[-1], rel=1e-3)
    with pytest.raises(lf.InputError, match="same place"):
        fit.splitting_probability(0, far, far)


def test_a_ring_with_little_noise():
    """A turn takes the deterministic time, and its variance is that of the kicks along the way."""
    fit, x = exact("1 - 0.3*sin(x)", D=1e-3, frames=300), np.linspace(0, 2 * np.pi, 2001)
    period, variance = (np.trapezoid((1 - 0.3 * np.sin(x)) ** -k, x) for k in (1, 3))
    assert fit.first_passage(0, 2 * np.pi).value == pytest.approx(period, rel=1e-3)
    spread = (2 * np.pi) ** 2 * 1e-3 * variance / period**3
    assert fit.spectrum(1e-3).value == pytest.approx(4 * spread / (2e-3 * np.pi) ** 2, rel=0.03)


def test_a_thin_limit_cycle_is_simulated_and_has_no_wells():
    pull = "(1 - x^2 - y^2)"
    fit = exact([f"{pull}*x - 5*y", f"{pull}*y + 5*x"], D=0.01, dt=0.02, tracks=1, x0=[1, 0])
    assert "Well" not in str(fit)
    assert agrees(fit.density([0.6, 0.8]), 1 / (np.pi * np.sqrt(4 * np.pi * 0.01)), 0.1)
    assert fit.entropy_production().value == pytest.approx(2500, rel=0.02)


def test_a_passage_far_from_the_stationary_state():
    fit = exact("-x - 0.01*x^3", D=0.01, dt=0.002, frames=500, x0=5.0)
    truth = quad(lambda x: 1 / (x + 0.01 * x**3), 2, 5)[0]
    assert fit.first_passage(5, 2).value == pytest.approx(truth, rel=5e-3)
    with pytest.raises(lf.InputError, match="never cross"):
        fit.first_passage(0, 5)


def test_deep_wells_with_inertia_are_in_equilibrium():
    fit = exact("4*x - 4*x^3 - v", D=0.1, inertia=True, x0=[[-1], [1], [-1], [1]])
    assert fit.entropy_production().high == 0
    assert fit.current(0.5).value == pytest.approx(0, abs=1e-6)
    assert fit.wells().barriers.value == pytest.approx([10, 10], abs=0.01)
