import numpy as np
import pytest
from scipy.constants import Boltzmann
from scipy.linalg import solve_continuous_lyapunov
from systems import ROTATING_TRAP, SPRING, linear, noisy

import langevinfit as lf
from langevinfit.results.derived import propagate

Z = 1.959964


def fitted(A, D, rng, model=None, scale=1.0):
    inertia = len(A) > len(D)
    kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
    X = scale * noisy(linear(A, D, [0.2] * 800, 6, rng), 0.03, rng)
    return kind(lf.Tracks.from_arrays(X, dt=0.2)).infer_force(
        model or lf.monomials(1, len(D), inertia)
    )


def covers(derived, truth):
    return np.all(np.abs(derived.value - truth) <= 3.5 * derived.stderr + 1e-12 * np.abs(truth))


def test_the_interval_of_a_ratio_is_fiellers():
    mean, root = np.array([2.0, 1.0]), np.array([[0.5, 0.0], [0.1, 0.25]])
    found, V = propagate(lambda p: p[0] / p[1], mean, root, 0.95), Z**2 * root @ root.T
    ends = np.roots([mean[1] ** 2 - V[1, 1], 2 * (V[0, 1] - mean.prod()), mean[0] ** 2 - V[0, 0]])
    assert [found.low, found.high] == pytest.approx(sorted(ends), rel=1e-3)


def test_an_interval_that_reaches_a_pole_is_open():
    found = propagate(lambda p: 1 / p[0], np.array([1.0]), np.array([[0.7]]), 0.95)
    assert (found.low, found.high) == (pytest.approx(1 / (1 + 0.7 * Z)), np.inf)
    assert found.to_dict()["high"] is None
    peak = propagate(lambda p: np.cos(p[0]), np.array([0.5]), np.array([[0.7]]), 0.95)
    assert peak.high == pytest.approx(1)
    assert propagate(lambda p: abs(p[0]), np.array([0.5]), np.array([[0.7]]), 0.95).low < 1e-6


def test_formulas_of_the_parameters(rng):
    fit = fitted(ROTATING_TRAP, np.eye(2), rng)
    k, error = -fit.params["Fx: x"], fit.stderr[1]
    time = fit.derive("-1/`Fx: x`")
    assert (time.value, time.stderr) == pytest.approx((1 / k, error / k**2), rel=1e-4)
    assert (time.low, time.high) == pytest.approx((1 / (k + Z * error), 1 / (k - Z * error)))
    assert fit.derive("Dxy").stderr == pytest.approx(fit.D_stderr[0, 1])
    assert "95% interval" in str(time)
    with pytest.raises(lf.InputError, match="k is not one of `Fx: 1`"):
        fit.derive("1/k")


def test_relaxation_and_the_stationary_state(rng):
    A, D = np.array([[-0.5, 0.4], [0.0, -2.0]]), np.array([[0.5, 0.2], [0.2, 1.0]])
    fit = fitted(A, D, rng)
    assert covers(fit.relaxation_times(), [2.0, 0.5])
    assert covers(fit.stationary_covariance(), solve_continuous_lyapunov(A, -2 * D))
    assert np.all(fit.stationary_covariance().stderr < 0.15)


def test_stiffness_drag_and_mass_in_si_units(rng):
    energy = Boltzmann * 300
    trap = fitted([[-2.0]], [[0.5]], rng, "-k*(x - c)", 1e3).trap(300, "nm", "ms")
    assert covers(trap.stiffness, energy / 0.25e-12)  # equipartition, with a variance of 0.25 um^2
    assert covers(trap.drag, energy / 0.5e-9)
    heavy = fitted(SPRING, [[0.5]], rng).trap(300, "um", "ms")
    assert covers(heavy.mass, energy / 1e-6)  # the velocity has a variance of 1 (um/ms)^2
    assert covers(heavy.drag, energy / 1e-6 * 500)
    assert covers(heavy.stiffness, energy / 1e-12)
    assert heavy.mass.stderr < 0.1 * heavy.mass.value


def test_einsteins_relation_needs_equilibrium(rng):
    with pytest.raises(lf.InputError, match="not in equilibrium"):
        fitted(ROTATING_TRAP, np.eye(2), rng).trap(300, "um", "s")


def test_they_need_a_linear_force(rng):
    with pytest.raises(lf.InputError, match="force that is linear"):
        fitted([[-1.0]], [[1.0]], rng, lf.monomials(3)).relaxation_times()
