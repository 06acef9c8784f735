"""The matrix exponential against SciPy's, and as the reference for Runge-Kutta."""

import numpy as np
import pytest
from flows import linear_flow, run
from scipy.linalg import expm, solve_continuous_lyapunov
from systems import ROTATING_TRAP, SPRING, exact_step, linear

import langevinfit as lf
from langevinfit.discretise.equation import Want

COUPLED = np.block([[np.zeros((2, 2)), np.eye(2)], [2 * ROTATING_TRAP, ROTATING_TRAP.T / 2]])
PLANE = np.array([[0.5, 0.2], [0.2, 1.0]])
SYSTEMS = {
    "trap": (ROTATING_TRAP, PLANE),
    "spring": (SPRING, np.array([[0.7]])),
    "coupled springs": (COUPLED, PLANE),
    "free with inertia": (np.eye(2, k=1), np.array([[0.7]])),
}
every_system = pytest.mark.parametrize(("A", "D"), SYSTEMS.values(), ids=SYSTEMS)


@every_system
def test_it_is_exact_from_tiny_steps_to_long_ones(A, D):
    steps = np.array([1e-4, 0.01, 0.35, 0.01, 3.0])
    found = run(linear_flow(A, len(D), exact=True), np.ones((len(A), 5)), steps, D)
    for k, step in enumerate(steps):
        J, Q = exact_step(A, D, step)
        np.testing.assert_allclose(found.J[..., k], J, atol=1e-13)
        # Relative to Q in every direction, since with inertia its entries differ by powers of dt.
        ratios = np.linalg.eigvals(np.linalg.solve(Q, found.Q[..., k]))
        np.testing.assert_allclose(ratios, 1, atol=1e-8)


@pytest.mark.parametrize("step", [50.0, 1e4, 1e9])
def test_after_any_long_step_the_law_is_the_stationary_one(step):
    found = run(linear_flow(COUPLED, 2, push=1.0, exact=True), np.ones(4), step, PLANE)
    decayed = expm(COUPLED * min(step, 1e4))
    rest = -np.linalg.solve(COUPLED, [0, 0, 1, 1])
    stationary = solve_continuous_lyapunov(COUPLED, -np.pad(2 * PLANE, (2, 0)))
    np.testing.assert_allclose(found.end[:, 0], rest + decayed @ (1 - rest), atol=1e-11)
    expected = stationary - decayed @ stationary @ decayed.T
    np.testing.assert_allclose(found.Q[..., 0], expected, atol=1e-11)


@every_system
@pytest.mark.parametrize("open_part", [0.0, 0.4, 1.0])
def test_runge_kutta_converges_to_it_with_every_derivative(A, D, open_part, rng):
    n, want = len(A), Want.THETA | Want.JACOBIAN
    z, steps = rng.normal(size=(n, 12)), np.repeat([0.3, 0.9, 0.3], [6, 2, 4])
    roots = rng.normal(size=(n, n, 3))[..., np.repeat([0, 1, 2], [4, 5, 3])]
    given = z, steps, D, np.einsum("iak,jak->ijk", roots, roots), want
    exposure = open_part * steps if open_part else None
    exact, stepped = (
        run(linear_flow(A, len(D), 0.5, **settings), *given, exposure)
        for settings in ({"exact": True}, {"n_substeps": 200})
    )
    assert exact.run.tolist() == [0, 0, 0, 0, 1, 1, 2, 2, 3, 4, 4, 4]
    exact = exact.at(np.arange(12))
    np.testing.assert_allclose(exact.J[:, :n], stepped.J[:, :n], atol=1e-8)
    for name in ("end", "cov", "Q", "R", "B", "dQ"):
        np.testing.assert_allclose(getattr(exact, name), getattr(stepped, name), atol=1e-7)


def test_a_point_that_runs_away_is_lost_alone():
    found = run(linear_flow(np.array([[2.0]]), 1, exact=True), [[1.0, 1.0]], [1.0, 1e3], 1.0)
    assert found.end[0, 0] == pytest.approx(np.exp(2))
    assert np.isnan(found.end[0, 1])


def test_only_a_linear_force_left_to_itself_takes_no_substeps(rng):
    X = linear(-1.0, 0.5, [1.0] * 2000, 2, rng)
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=1.0))
    exact, formula = engine.infer_force("-k*x"), engine.infer_force("-x/tau")
    assert exact.substeps == formula.substeps == 1
    assert engine.infer_force("-k*x - c*x^3").substeps > 1
    stepped = engine.infer_force("-k*x", integrator="rk4")
    assert stepped.substeps > 1
    assert stepped.theta == pytest.approx(exact.theta, abs=0.05 * exact.stderr[0])
