"""The matrix exponential against SciPy's, and as the reference for Runge-Kutta."""

import numpy as np
import pytest
from flows import exact_steps, linear_flow, run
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
    moves, _, noises = exact_steps(linear_flow(A, len(D), exact=True), steps, D)
    for k, step in enumerate(steps):
        J, Q = exact_step(A, D, step)
        np.testing.assert_allclose(moves[k, ..., 0], J, atol=1e-13)
        # Relative to Q in every direction, since with inertia its entries differ by powers of dt.
        ratios = np.linalg.eigvals(np.linalg.solve(Q, noises[k, ..., 0]))
        np.testing.assert_allclose(ratios, 1, atol=1e-8)


@pytest.mark.parametrize("step", [50.0, 1e4, 1e9])
def test_after_any_long_step_the_law_is_the_stationary_one(step):
    flow = linear_flow(COUPLED, 2, push=1.0, exact=True)
    J, offset, Q = (part[0, ..., 0] for part in exact_steps(flow, step, PLANE))
    decayed = expm(COUPLED * min(step, 1e4))
    rest = -np.linalg.solve(COUPLED, [0, 0, 1, 1])
    stationary = solve_continuous_lyapunov(COUPLED, -np.pad(2 * PLANE, (2, 0)))
    np.testing.assert_allclose(offset + J.sum(axis=1), rest + decayed @ (1 - rest), atol=1e-11)
    expected = stationary - decayed @ stationary @ decayed.T
    np.testing.assert_allclose(Q, expected, atol=1e-11)


@every_system
@pytest.mark.parametrize("open_part", [0.0, 0.4, 1.0])
def test_runge_kutta_converges_to_it_with_every_derivative(A, D, open_part, rng):
    n, want = len(A), Want.THETA | Want.JACOBIAN
    z, steps = rng.normal(size=(n, 12)), np.repeat([0.3, 0.9, 0.3], [6, 2, 4])
    roots = rng.normal(size=(n, n, 3))[..., np.repeat([0, 1, 2], [4, 5, 3])]
    P, exposure = np.einsum("iak,jak->ijk", roots, roots), open_part * steps if open_part else None
    flow = linear_flow(A, len(D), 0.5, n_substeps=200)
    stepped = run(flow, z, steps, D, P, want, exposure)
    equation = linear_flow(A, len(D), 0.5, exact=True)
    J, offset, Q = exact_steps(equation, steps, D, exposure)
    end = np.einsum("kimt,mk->itk", J, z) + offset.transpose(1, 2, 0)
    half = np.einsum("kimt,mbk,kjb->ijtk", J, P, J[..., 0])
    cov = Q.transpose(1, 2, 3, 0) + half + half.swapaxes(0, 1)
    cov[:, :, 0] -= half[:, :, 0]
    (q, p), slopes = equation.D_by_theta.shape, np.concatenate(equation.force_by_theta[:, :n])
    pairs = [
        (J[..., 0].transpose(1, 2, 0), stepped.J[:, :n]),
        (end[:, 0], stepped.end),
        (end[:, 1 : 1 + p], stepped.B),
        (cov[:, :, 0], stepped.cov),
        (cov[:, :, 1 : 1 + p], slopes.T @ stepped.dQ[:, :, q:]),
        (cov[:, :, 1 + p : 1 + p + q], stepped.dQ[:, :, :q]),
    ]
    for exact, found in pairs:
        np.testing.assert_allclose(exact, found, atol=1e-7)


def test_only_a_linear_force_left_to_itself_takes_no_substeps(rng):
    X = linear(-1.0, 0.5, [1.0] * 2000, 2, rng)
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=1.0))
    exact, formula = engine.infer_force("-k*x"), engine.infer_force("-x/tau")
    assert exact.substeps == formula.substeps == 1
    assert engine.infer_force("-k*x - c*x^3").substeps > 1
    stepped = engine.infer_force("-k*x", integrator="rk4")
    assert stepped.substeps > 1
    assert stepped.theta == pytest.approx(exact.theta, abs=0.05 * exact.stderr[0])
