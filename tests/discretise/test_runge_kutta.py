import numpy as np
import pytest
from flows import linear_flow, make_flow, run
from scipy.integrate import solve_ivp
from systems import ROTATING_TRAP, SPRING, exact_step

import langevinfit as lf
from langevinfit.data.points import Covariates
from langevinfit.discretise.equation import Want
from langevinfit.discretise.rate import rate
from langevinfit.discretise.second_order import with_second_order
from langevinfit.numerics import algebra, symmetric

WELL = np.array([0.0, 1.0, 0.0, -1.0])


def test_small_matrix_kernels_match_numpy(rng):
    a, b, middle = (rng.normal(size=shape) for shape in [(2, 3, 7), (4, 5, 7), (3, 5, 6, 7)])
    assert np.allclose(algebra.product(a, middle), np.einsum("ijk,jlmk->ilmk", a, middle))
    assert np.allclose(
        algebra.sandwich(a, middle, b), np.einsum("ijk,jlmk,nlk->inmk", a, middle, b)
    )
    square = np.einsum("ijk,ljk->ilk", b, b)
    assert np.allclose(algebra.inverse(square).T, np.linalg.inv(square.T))


@pytest.mark.parametrize("integrator", ["rk4", "euler"])
@pytest.mark.parametrize(
    ("dim", "inertia", "blur"), [(2, False, False), (1, True, False), (2, True, True)]
)
def test_derivatives_match_finite_differences(rng, integrator, dim, inertia, blur):
    size, terms = dim * (1 + inertia), len(lf.monomials(3, dim, inertia))
    theta, z, dt = (
        0.3 * rng.normal(size=terms),
        rng.normal(size=(size, 5)),
        rng.uniform(0.05, 0.2, 5),
    )

    def go(theta, z):
        flow = make_flow(3, theta, dim, inertia, False, method=integrator, n_substeps=3)
        return run(flow, z, dt, np.eye(dim), want=Want.THETA, exposure=0.6 * dt if blur else None)

    found, h = go(theta, z), 1e-6
    B = [(go(theta + h * e, z).end - go(theta - h * e, z).end) / (2 * h) for e in np.eye(terms)]
    shifts = h * np.eye(size)[..., None]
    J = [(go(theta, z + e).end - go(theta, z - e).end) / (2 * h) for e in shifts]
    assert np.allclose(found.B, np.stack(B, axis=1), atol=1e-7)
    assert np.allclose(found.J[:, :size], np.stack(J, axis=1), atol=1e-7)


@pytest.mark.parametrize(("A", "D"), [(ROTATING_TRAP, [[0.5, 0.2], [0.2, 1.0]]), (SPRING, [[0.7]])])
@pytest.mark.parametrize("dt", [0.01, 0.35, 3.0, 8.0])
def test_process_covariance_matches_the_matrix_exponential(A, D, dt):
    found = run(linear_flow(A, len(D)), np.ones(2), dt, D)
    J, Q = exact_step(A, D, dt)
    assert np.allclose(found.J[..., 0], J, atol=1e-3)
    # Relative to Q in every direction, since with inertia its entries differ by powers of dt.
    assert np.allclose(np.linalg.eigvals(np.linalg.solve(Q, found.Q[..., 0])), 1, atol=2e-3)


def test_blur_states_match_the_matrix_exponential():
    found = run(linear_flow(SPRING, 1, n_substeps=20), [1, 2], 0.5, 0.7, exposure=np.array([0.2]))
    order = [2, 0, 1]  # the reference puts the forced component last
    dark, lit = np.zeros((3, 3)), np.zeros((3, 3))
    dark[1:, 1:] = lit[1:, 1:] = SPRING
    lit[0, 1] = 1 / 0.2
    (J1, Q1), (J2, Q2) = exact_step(dark, [[0.7]], 0.3), exact_step(lit, [[0.7]], 0.2)
    assert np.allclose(found.end[order, 0], J2 @ J1 @ [0, 1, 2])
    assert np.allclose(found.Q[np.ix_(order, order)][..., 0], J2 @ Q1 @ J2.T + Q2)


def test_covariance_derivatives_match_finite_differences():
    cov, D = np.array([[0.3, 0.1], [0.1, 0.5]]), np.array([[0.5, 0.2], [0.2, 1.0]])

    def go(A, D):
        flow = linear_flow(A, 2, n_substeps=10)
        return run(flow, np.ones(2), 0.5, D, cov, want=Want.JACOBIAN)

    base, h = go(ROTATING_TRAP, D), 1e-6
    changed = [go(ROTATING_TRAP, D + h * E) for E in np.moveaxis(symmetric.generators(2), -1, 0)]
    changed += [go(ROTATING_TRAP + h * E.reshape(2, 2), D) for E in np.eye(4)]
    expected = np.stack([(other.cov - base.cov) / h for other in changed], axis=2)
    assert np.allclose(base.dQ, expected, atol=1e-5)


def test_process_covariance_stays_positive_at_any_step():
    for A, D in ((ROTATING_TRAP, np.eye(2)), (SPRING, [[1.0]])):
        found = run(
            linear_flow(A, len(D), n_substeps=1), np.ones((2, 40)), np.linspace(0.1, 4, 40), D
        )
        assert np.linalg.eigvalsh(found.Q.T).min() > 0


@pytest.mark.parametrize(("integrator", "order"), [("rk4", 4), ("euler", 1)])
def test_order_of_convergence(integrator, order):
    exact = solve_ivp(lambda _, x: x - x**3, (0, 0.5), [0.4], rtol=1e-13, atol=1e-13).y[0, -1]
    flows = (make_flow(3, WELL, method=integrator, n_substeps=n) for n in (8, 16))
    coarse, fine = (abs(run(flow, [0.4], 0.5, 0.0).end[0, 0] - exact) for flow in flows)
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.15)


def test_automatic_substeps_follow_a_stiff_start():
    flow = make_flow(3, WELL)
    found = run(flow, [[0.1, 1.0, 30.0]], 0.3, 0.0).end[0]
    x = np.array([0.1, 1.0, 30.0])
    assert np.allclose(found, x / np.sqrt(x**2 + (1 - x**2) * np.exp(-0.6)), rtol=1e-3)
    assert 10 < flow.most_substeps < 60


def test_a_point_that_blows_up_is_lost_alone():
    found = run(make_flow(3, -WELL), [[3.0, 0.5]], 1.0, 0.01).end[0]
    assert np.isnan(found[0])
    assert found[1] == run(make_flow(3, -WELL), [0.5], 1.0, 0.01).end[0, 0]


def test_curvature_gives_the_mean_of_the_noisy_state():
    x = np.linspace(-4, 4, 801)
    h, mean = x[1] - x[0], x.copy()
    for _ in range(2000):  # the backward Kolmogorov equation, to t = 0.1
        mean[1:-1] += 5e-5 * (
            (x - x**3)[1:-1] * (mean[2:] - mean[:-2]) / (2 * h) + 0.5 * np.diff(mean, 2) / h**2
        )
    errors = [
        abs(run(make_flow(3, WELL, curvature=on), [x[500]], 0.1, 0.5).end[0, 0] - mean[500])
        for on in (True, False)
    ]
    assert errors[1] > 0.01
    assert errors[0] < errors[1] / 25


def test_a_negative_covariance_takes_measurement_noise_back_out():
    nodes, weights = np.polynomial.hermite_e.hermegauss(9)
    flow, seen = make_flow(3, WELL), [1.0 + 0.2 * nodes]
    truth = run(flow, [1.0], 0.05, 0.5).end[0, 0]
    raw, corrected = (
        run(flow, seen, 0.05, 0.5, cov).end[0] @ weights / weights.sum() for cov in (0.0, -0.04)
    )
    assert abs(corrected - truth) < abs(raw - truth) / 30


def test_the_rate_knows_no_units(rng):
    A, change = rng.normal(size=(3, 3)), np.diag([1e-9, 1.0, 1e6]) @ rng.normal(size=(3, 3))
    both = rate(np.stack([A, change @ A @ np.linalg.inv(change)], axis=-1))
    assert both[0] == pytest.approx(both[1])
    assert 0.7 < both[0] / np.abs(np.linalg.eigvals(A)).max() < 1.4


@pytest.mark.parametrize("points", [1, 7, 8, 13, 24])
def test_a_point_does_not_feel_its_place_in_a_simd_vector(rng, points):
    theta, z = 0.3 * rng.normal(size=len(lf.monomials(2, 2, True))), rng.normal(size=(4, points))
    dt, want = rng.uniform(0.05, 0.6, points), Want.THETA | Want.JACOBIAN

    def go(at):
        flow = make_flow(2, theta, 2, True)
        return run(
            flow, z[:, at], dt[at], np.eye(2), 0.1 * np.eye(4), want=want, exposure=dt[at] / 2
        )

    together, alone = go(np.arange(points)), [go([k]) for k in range(points)]
    for whole, *parts in zip(together[:-1], *alone, strict=False):
        np.testing.assert_allclose(whole, np.concatenate(parts, axis=-1), atol=1e-13)


def test_the_second_order_term_of_a_quadratic_force(rng):
    """Its Hessians are known."""
    theta, P = rng.normal(size=(2, 6)), np.array([[0.3, 0.1], [0.1, 0.2]])
    assert lf.monomials(2, 2).labels[3:6] == ("Fx: x^2", "Fx: x*y", "Fx: y^2")
    flow, z = make_flow(2, theta.ravel(), 2), rng.normal(size=(2, 1))
    moved = run(flow, z, 0.05, np.eye(2), P)
    found = with_second_order(flow.hessians, z, P[..., None], moved, Covariates.given({}, 1))
    covariance, R = (P + moved.cov[..., 0]) / 2, moved.R[..., 0]
    bent = [covariance @ np.array([[2 * a, b], [b, 2 * c]]) for a, b, c in theta[:, 3:]]
    W = np.array([[np.trace(one @ other) for one in bent] for other in bent])
    np.testing.assert_allclose((found - moved.Q)[..., 0], R @ W @ R.T, rtol=1e-8)
