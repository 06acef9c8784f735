import numpy as np
import pytest
from scipy.optimize import minimize

from langevinfit.numerics import symmetric
from langevinfit.numerics.constraints import Bounds, Cone, Stride, project
from langevinfit.numerics.information import any_inverse_root, inverse_root
from langevinfit.numerics.solver import Diverged, Equations, Solver, Unconverged


@pytest.mark.parametrize("seed", range(6))
def test_projection_finds_the_nearest_positive_matrix(seed):
    rng = np.random.default_rng(seed)
    root, target = rng.normal(size=(7, 7)) + 3 * np.eye(7), 3 * rng.normal(size=7)

    def cost(point):
        return np.sum(np.linalg.solve(root, point - target) ** 2)

    def from_factor(free):
        factor = free[1:].reshape(3, 3)
        return np.append(free[0], symmetric.pack(factor @ factor.T))

    found = project(np.zeros(7), target, root, [(np.arange(1, 7), Cone())])
    reference = minimize(lambda free: cost(from_factor(free)), rng.normal(size=10), tol=1e-12)
    assert np.linalg.eigvalsh(symmetric.unpack(found[1:]))[0] > -1e-12
    assert cost(found) == pytest.approx(reference.fun, abs=1e-3)


def test_a_negative_variance_becomes_exactly_zero():
    root = np.array([[1.0, 0.0], [0.5, 1.0]])
    assert project(np.ones(2), np.array([1.0, -2.0]), root, [(np.array([1]), Cone())])[1] == 0


def test_a_parameter_that_the_data_barely_determine_stays_within_its_bounds():
    limits = [(np.array([0]), Bounds(np.eye(1), np.array([-1.0]), np.array([10.0])))]
    assert project(np.zeros(2), np.array([40.0, 1.0]), np.diag([1e12, 1.0]), limits)[0] == 10


def arctangent(params, _):
    """Newton's method alone runs away from the root, which is at 0."""
    if abs(params[0]) > 20:
        raise Diverged
    return Equations(-100 * np.arctan(params), 100 / (1 + params[None] ** 2), np.eye(1))


def test_damping_rescues_an_overshooting_step():
    found = Solver(np.ones(1, bool)).solve(arctangent, np.array([8.0]))
    assert found.params[0] == pytest.approx(0, abs=1e-6)


def test_a_step_to_where_a_matrix_is_singular_is_shortened():
    def singular(params, memory):
        np.linalg.inv([[float(abs(params[0]) < 15)]])
        return arctangent(params, memory)

    found = Solver(np.ones(1, bool)).solve(singular, np.array([3.9]))
    assert found.params[0] == pytest.approx(0, abs=1e-6)


def test_running_out_of_steps_is_a_failure_that_keeps_the_state():
    with pytest.raises(Unconverged, match="after 1 steps") as failure:
        Solver(np.ones(1, bool), max_steps=1).solve(arctangent, np.array([1.0]))
    assert abs(failure.value.params[0]) < 1


def rootless(params, _):
    """Equations that always point onwards, past the likelihood's peak at 0."""
    push = np.sqrt(1 + params**2)
    return Equations(push, np.eye(1), log_likelihood=-(params[0] ** 2) / 2)


def test_without_a_root_the_best_point_comes_back_with_the_step_that_is_left():
    found = Solver(np.ones(1, bool), returns=True).solve(rootless, np.array([-3.0]))
    assert abs(found.params[0]) < 0.5
    assert found.shortfall == pytest.approx(np.sqrt(1 + found.params**2))
    with pytest.raises(Unconverged):
        Solver(np.ones(1, bool)).solve(rootless, np.array([-3.0]))


def test_a_stride_limits_only_the_directions_that_it_sees():
    limit = np.arange(2), Stride(np.array([[1.0, 0.0]]), 2.0)
    assert project(np.ones(2), np.array([-9.0, 9.0]), np.eye(2), [limit]) == pytest.approx([-1, 9])


def test_a_curved_valley_is_followed_in_few_trials():
    def visited(bends):
        trials = []

        def valley(params, _):
            (x, y), steep = params, 300.0
            misfit = np.array([steep * (y - np.exp(x)), 10 * (x - 2)])
            slopes = np.array([[-steep * np.exp(x), steep], [10.0, 0.0]])
            trials.append(params)
            return Equations(-slopes.T @ misfit, slopes.T @ slopes, None, -misfit @ misfit / 2)

        solver = Solver(np.ones(2, bool), max_steps=500, climbs=True, bends=bends)
        assert solver.solve(valley, np.array([0.0, 1.0])).params == pytest.approx(
            [2, np.e**2], 1e-2
        )
        return len(trials)

    assert visited(True) < min(10, visited(False) / 3)


@pytest.mark.parametrize("smallest", [1e-3, 1e-9, 1e-14, 0.0])
def test_choleskys_root_stands_in_only_where_the_cap_is_idle(smallest):
    rng = np.random.default_rng(0)
    axes, units = np.linalg.qr(rng.normal(size=(6, 6))).Q, 10.0 ** np.arange(6)
    matrix = (axes * [smallest, 1, 1, 2, 3, 4]) @ axes.T * np.outer(units, units)
    found, expected = any_inverse_root(matrix), inverse_root(matrix)
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, rtol=1e-4)


def shaking(size, rng):
    """Equations whose root moves by so many standard errors on its own, and the likelihood too."""

    def evaluate(params, memory):
        calls.append(params)
        f, height = size * rng.normal(size=len(params)) - params, -params @ params / 2
        return Equations(f, np.eye(len(f)), None, height + 200 * size * rng.normal())

    return evaluate, (calls := [])


@pytest.mark.parametrize("size", [0.0, 0.3])
def test_a_cautious_solver_soon_gives_up_on_equations_that_shake_but_not_on_others(size):
    found = {}
    for enough in 0.0, 3.5:
        evaluate, calls = shaking(size, np.random.default_rng(0))
        solver = Solver(
            np.ones(49, bool), tolerance=0.5, returns=True, cautious=True, enough=enough
        )
        solution = solver.solve(evaluate, np.full(49, 1.0))
        assert (solution.shortfall is None) == (size == 0)
        assert np.sqrt(np.mean(solution.params**2)) <= 1e-9 + 2 * size
        found[enough] = len(calls)
    assert found[3.5] < found[0.0] if size else found[3.5] == found[0.0]


@pytest.mark.parametrize("drift", [-15.0, 15.0])
def test_a_likelihood_that_drifts_with_the_memory_stops_no_slow_approach(drift):
    def evaluate(params, memory):
        calls.append(params)
        return Equations(-0.08 * params, np.eye(2), None, drift * len(calls))

    calls = []
    solver = Solver(np.ones(2, bool), tolerance=0.5, returns=True, cautious=True, enough=3.5)
    solution = solver.solve(evaluate, np.array([30.0, 0.0]))
    assert solution.shortfall is None
    assert 0.08 * abs(solution.params[0]) < 0.5
