"""The simulator against exact laws, and what is built on it."""

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import cumulative_trapezoid
from scipy.linalg import expm, solve_continuous_lyapunov
from switchers import bound_and_free, free
from systems import ROTATING_TRAP, SPRING, linear, noisy
from test_expressions import CALLS, OTHERS, POINT

import langevinfit as lf
from langevinfit.expressions.machine import Machine, execute
from langevinfit.expressions.parser import parse
from langevinfit.expressions.program import value_of
from langevinfit.simulation.simulate import Replica
from langevinfit.simulation.states import STATE


def lagged(X, lag):
    return np.einsum("tna,tnb->ab", X[lag:], X[: len(X) - lag]) / X[lag:, :, 0].size


def follows(samples, log_density, grid):
    """The samples must be independent."""
    cdf = cumulative_trapezoid(np.exp(log_density(grid)), grid, initial=0)
    return stats.kstest(samples.ravel(), lambda x: np.interp(x, grid, cdf / cdf[-1])).pvalue > 1e-3


def test_the_machine_computes_what_numpy_does():
    exprs = [
        parse(text) for text in (*CALLS, *OTHERS, "x^7*a + x^3 - 2", "bspline_slope(1, x, 0, 1, 3)")
    ]
    code, registers, outputs = Machine.of(exprs, list(POINT))
    registers[:2] = list(POINT.values())
    execute(code, registers)
    assert registers[outputs] == pytest.approx([value_of(expr, POINT) for expr in exprs])


@pytest.mark.parametrize(("A", "D"), [(ROTATING_TRAP, [[0.5, 0.2], [0.2, 1.0]]), (SPRING, [[0.5]])])
def test_linear_correlations_at_a_coarse_step(A, D):
    d, source = len(D), np.pad(2 * np.array(D), (len(A) - len(D), 0))
    basis, theta = lf.monomials(1, d, len(A) > d), np.column_stack([np.zeros(d), A[-d:]]).ravel()
    X = lf.simulate(
        basis, theta, D, dt=1.0, n_frames=4000, n_tracks=50, burn_in=20, seed=0
    ).to_array()
    for lag in (0, 1, 2):
        exact = expm(A * lag) @ solve_continuous_lyapunov(A, -source)
        assert lagged(X, lag) == pytest.approx(exact[:d, :d], abs=0.015 * abs(exact).max() + 0.004)


@pytest.mark.parametrize(
    ("force", "D", "log_density"),
    [
        ("x - x^3", 0.5, lambda x: x**2 - x**4 / 2),
        ("x - x^3 - v", 0.5, lambda x: x**2 - x**4 / 2),
        ("-x", "0.5 + 0.2*x^2", lambda x: -3.5 * np.log(0.5 + 0.2 * x**2)),
    ],
    ids=["Boltzmann", "Kramers", "Ito"],
)
def test_stationary_laws(force, D, log_density):
    tracks = lf.simulate(force, D=D, dt=12.0, n_frames=50, n_tracks=400, burn_in=2, seed=1)
    assert follows(tracks.positions, log_density, np.linspace(-30, 30, 20001))
    assert not follows(1.1 * tracks.positions, log_density, np.linspace(-30, 30, 20001))


def test_blur_gives_berglunds_covariance():
    X = lf.simulate("0", D=1.0, dt=1.0, n_frames=200_000, exposure=0.6, seed=2).to_array()
    steps = np.diff(X, axis=0)
    assert [lagged(steps, k).item() for k in range(3)] == pytest.approx([1.6, 0.2, 0], abs=0.015)


def test_a_driven_trap_lags_as_it_should():
    t = 0.2 * np.arange(300)
    exact = (np.sin(2 * t) - 2 * np.cos(2 * t) + 2 * np.exp(-t)) / 5
    for force, inputs in (("sin(2*t) - x", None), ("u - x", {"u": np.sin(2 * t)})):
        found = lf.simulate(force, D=0, dt=0.2, n_frames=300, inputs=inputs).positions
        assert found.ravel() == pytest.approx(exact, abs=3e-3)


def test_two_particles_in_a_box_follow_boltzmann():
    """Many rings at once: each pair moves along a far line of its own."""
    x0 = np.column_stack([np.tile([0.0, 2.0], 300), np.repeat(100.0 * np.arange(300), 2)])
    pairs = lf.radial_pairs(["1 - r"], cutoff=1, box=[4, None])
    X = lf.simulate(pairs, [4], [1, 0], dt=1.5, n_frames=20, x0=x0, burn_in=1, seed=3).to_array()
    r = np.abs((X[:, ::2, 0] - X[:, 1::2, 0] + 2) % 4 - 2)
    assert follows(r, lambda r: -2 * np.maximum(1 - r, 0) ** 2, np.linspace(0, 2, 500))
    assert 0 <= X[..., 0].min() < X[..., 0].max() < 4


def test_a_jax_function_is_simulated_too():
    pytest.importorskip("jax")
    model = lf.from_jax(lambda k, x: -k * x, 2.0)
    X = lf.simulate(model, D=1, dt=0.5, n_frames=30, n_tracks=1000, burn_in=4, seed=0).to_array()
    assert [lagged(X, k).item() for k in (0, 1)] == pytest.approx([0.5, 0.5 / np.e], abs=0.015)


def test_a_seed_repeats_the_run():
    a, b, c = (lf.simulate("-x", dt=0.1, n_frames=50, seed=s).positions for s in (1, 1, 2))
    assert np.array_equal(a, b)
    assert not np.array_equal(a, c)


def test_a_run_that_diverges_says_when_and_where():
    with pytest.raises(
        lf.DivergenceError, match=r"after t = 0\.[45], in track 1, from the position"
    ):
        lf.simulate("x^3", D=0, dt=0.1, n_frames=20, x0=[0.0, 1.0])


def test_a_fit_simulates_its_own_recording(rng):
    t = np.cumsum(rng.choice([0.1, 0.15], 3000))
    errors = 0.1 * rng.uniform(0.5, 1.5, (3000, 6, 1))
    X = 1e3 + linear(-1, 0.5, np.diff(t), 6, rng) + errors * rng.standard_normal(errors.shape)
    X[rng.random(X.shape) < 0.2] = np.nan
    tracks = lf.Tracks.from_arrays(X, t=t, errors=errors, exposure=0.05)
    fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(1))
    twin = fit.simulate(seed=0)
    for name in ("time", "bounds", "errors", "exposure"):
        assert np.array_equal(getattr(twin, name), getattr(tracks, name))
    again = lf.OverdampedLangevinInference(twin).infer_force(lf.monomials(1))
    assert abs(again.theta[1] - fit.theta[1]) < 3 * fit.stderr[1]
    assert abs(again.D - fit.D) < 3 * fit.D_stderr
    assert abs(again.Lambda - fit.Lambda) < 3 * fit.Lambda_stderr


@pytest.mark.parametrize("order", [1, 2])
def test_a_sampler_draws_the_kept_rows_with_the_steps_of_the_data(order, rng):
    X = noisy(linear(-1, 0.5, [0.2] * 1000, 6, rng), 0.2, rng)
    engine = lf.OverdampedLangevinInference(tracks := lf.Tracks.from_arrays(X, dt=0.2))
    draw = Replica(engine.infer_force(lf.monomials(order))).sampler(kept := tracks.frame < 500)
    found, seen = (own.reshape(6, -1) for own in (draw(rng), tracks.positions[kept]))
    assert found.shape == seen.shape
    assert np.diff(found).var() == pytest.approx(np.diff(seen).var(), rel=0.12)
    assert not np.array_equal(found, draw(rng).reshape(6, -1))


def test_simulated_switches_fall_at_the_nodes_of_the_likelihood(rng):
    fit = free(bound_and_free(rng, tracks=200, lit=0.0)[0], exposure=0).infer_states(
        2, switching=True
    )
    drawn = Replica(fit).drawn(rng, np.ones(fit.n_points, bool)).inputs[STATE]
    phases = np.delete(drawn.time, drawn.bounds[:-1]) % 1
    places = (1 + np.polynomial.legendre.leggauss(fit.estimate.model.states.nodes)[0]) / 2
    assert len(phases) > 100
    assert np.abs(phases[:, None] - places).min(axis=1).max() < 1e-9


def test_an_interacting_fit_simulates_its_own_recording():
    pairs = lf.radial_pairs(["1 - r"], cutoff=1, box=6)
    clean = lf.simulate(pairs, [10], 0.5, dt=0.01, n_frames=200, n_tracks=30, burn_in=20, seed=0)
    tracks = clean.degrade(noise=0.04, loss=0.1, seed=1)
    fit = lf.OverdampedLangevinInference(tracks).infer_force(pairs)
    again = lf.OverdampedLangevinInference(twin := fit.simulate(2)).infer_force(pairs)
    assert np.array_equal(twin.frame, tracks.frame)
    assert abs(fit.theta - 10) < 3 * fit.stderr
    assert abs(again.theta - fit.theta) < 3 * fit.stderr


def test_degraded_tracks_are_fitted_back():
    clean = lf.simulate("-x", D=0.5, dt=0.01, n_frames=20_000, n_tracks=10, seed=4)
    tracks = clean.degrade(noise=0.05, blur=10, thin=20, loss=0.2, seed=5)
    assert tracks.n_points == pytest.approx(8000, rel=0.03)
    assert (np.nanmin(tracks.interval), tracks.exposure[0]) == pytest.approx((0.2, 0.1))
    fit = lf.OverdampedLangevinInference(tracks).infer_force("-k*x")
    assert abs(fit.D - 0.5) < 3 * fit.D_stderr
    assert abs(fit.Lambda - 0.05**2) < 3 * fit.Lambda_stderr
    wrapped = lf.Tracks.from_arrays([5.9, 0.1, 0.2, 0.4], dt=1).degrade(blur=2, thin=2, box=6)
    assert wrapped.positions.ravel() == pytest.approx([6.0, 0.3])


@pytest.mark.parametrize("kind", ["parametric", "tracks"])
def test_the_bootstrap_agrees_with_the_error_bars(rng, kind):
    X = noisy(linear(-1, 0.5, [0.2] * 150, 16, rng), 0.1, rng)
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=0.2))
    engine.infer_force(lf.monomials(1))
    fit = engine.sparsify_force("AIC")
    boot = fit.bootstrap(40, kind, seed=0)
    table = boot.table()
    assert table.stderr["x"] == pytest.approx(fit.stderr[-1], rel=0.4)
    assert table.stderr["D"] == pytest.approx(fit.D_stderr.item(), rel=0.4)
    assert table.low["x"] < fit.params["x"] < table.high["x"]
    assert boot.selected["x"] == 1
    assert 0 < boot.selected["1"] < 0.7
    assert "40 repeats" in str(boot)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"force": "-k*x"}, "theta lacks 'k'"),
        ({"D": -1}, "positive semi-definite"),
        ({"theta_D": [1]}, "belongs to a model"),
        ({"x0": [1, 2, 3], "n_tracks": 2}, "one for each of 2"),
        ({"v0": 1, "dynamics": "overdamped"}, "no velocity"),
        ({"force": lf.radial_pairs(["1"], 1), "theta": [1]}, "need their x0"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_mistakes_are_named(keywords, message):
    with pytest.raises(lf.InputError, match=message):
        lf.simulate(**{"force": "-x", "dt": 0.1, "n_frames": 5} | keywords)
