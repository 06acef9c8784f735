import tracemalloc

import numpy as np
import pytest
from systems import SPRING, chi2, linear, noisy, nonlinear, well

import langevinfit as lf

jax = pytest.importorskip("jax")
jnp = jax.numpy


def saturating(p, x):
    return -p["k"] * x + p["a"] * jnp.tanh(x / p["w"])


def network(p, x):
    return jnp.tanh(p["W"] @ x + p["b"]) @ p["V"]


def weights(rng, width):
    return {
        "W": rng.normal(size=(width, 1)),
        "b": rng.normal(size=width),
        "V": np.zeros((width, 1)),
    }


def engine(X, dt=0.1, inertia=False, **keywords):
    kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
    return kind(lf.Tracks.from_arrays(X, dt=dt, **keywords))


@pytest.fixture(scope="module")
def wells():
    rng = np.random.default_rng(7)
    return noisy(nonlinear(well, 0.5, 0.1, 700, 24, rng), 0.15, rng)


def test_a_function_gives_the_fit_of_its_formula_in_double_precision(wells):
    start, made = {"k": 2.0, "a": 3.0, "w": 1.0}, engine(wells[:150])
    expected = made.infer_force("a*tanh(x/w) - k*x", start, fixed={"w": 1.0})
    model = lf.from_jax(saturating, jax.tree.map(jnp.float32, start))
    fit = made.infer_force(model, fixed={"w": 1.0})
    assert fit.params == pytest.approx(expected.params, abs=0.02)
    assert fit.model.unflatten(fit.theta)["a"] == fit.params["a"]
    a, k, _ = fit.theta
    assert fit.force([0.3]).item() == pytest.approx(a * np.tanh(0.3) - 0.3 * k, rel=1e-13)
    assert not jax.config.jax_enable_x64
    assert jnp.ones(1).dtype == np.float32


def test_velocity_inputs_and_diffusion(rng):
    X = noisy(linear(SPRING, 0.5, [0.2] * 500, 6, rng), 0.02, rng)
    made = engine(X, 0.2, True, inputs={"mass": 2.0})
    force = lf.from_jax(lambda p, x, v, mass: -(p[0] * x + p[1] * v) / mass, np.ones(2))
    assert chi2(made.infer_force(force, theta0=np.array([1.5, 0.5])), [2, 1]) < 5
    fit = made.infer_diffusion(lf.from_jax(lambda p, x: jnp.exp(p[0] + p[1] * x[0]), [0.0, 0.0]))
    assert chi2(fit.diffusion, [np.log(0.5), 0]) < 5


@pytest.mark.parametrize("keywords", [{}, {"eiv": True}, {"inner": "gn"}], ids=str)
def test_a_network_is_not_misled_by_noise(wells, rng, keywords):
    fit = engine(wells).infer_force(lf.from_jax(network, weights(rng, 24)), **keywords)
    x = np.linspace(-1.4, 1.4, 29)
    assert np.mean((fit.force(x) - well(x)) ** 2) < 0.14 * np.mean(well(x) ** 2)  # plain: 0.2
    assert abs(fit.D.item() - 0.5) < 3 * fit.D_stderr.item()
    assert "network(72 parameters)" in str(fit)


def test_memory_does_not_grow_as_points_times_parameters(wells, rng):
    model, peaks = lf.from_jax(network, weights(rng, 150)), []

    def fit(X):
        # Blocks so small that both recordings have many.
        made = lf.OverdampedLangevinInference(engine(X).tracks, max_memory_gb=0.05, threads=1)
        made.infer_force(model, inner="lbfgs", inner_maxiter=10)

    fit(wells[:175, :8])  # or compiling would raise the first peak, and hide the growth
    for X in (wells[:350, :8], wells[:350]):
        tracemalloc.start()
        fit(X)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.25 * 8 * 450 * 350 * 16


def test_a_start_with_no_sensitivity_is_named(wells, rng):
    dead = jax.tree.map(np.zeros_like, weights(rng, 24))
    with pytest.raises(lf.InputError, match="does not respond to V, W, b"):
        engine(wells[:200]).infer_force(lf.from_jax(network, dead))
    with pytest.raises(lf.InputError, match="not finite at its starting values"):
        engine(wells[:200]).infer_force(lf.from_jax(saturating, {"k": 0, "a": 0, "w": 0}))
    with pytest.raises(lf.InputError, match="returns the shape"):
        lf.from_jax(lambda p, x: p * jnp.ones(3), 1.0)
