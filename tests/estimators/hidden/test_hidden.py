"""Coordinates that a formula names and no one measured."""

import numpy as np
import pytest
from rememberers import SPRING, SWIMMER, seen
from switchers import covers

import langevinfit as lf

NEURON = ["a*x - b*x^3 - w", "c*x - g*w"]


def hiding(X, names="w", inertia=False, dt=1.0, exposure=0.0):
    kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
    return kind(lf.Tracks.from_arrays(X, dt=dt, exposure=exposure), hidden=names)


@pytest.fixture(scope="module")
def neuron():
    """Both coordinates of FitzHugh and Nagumo's model, and the first as it is measured."""
    force = ["x - x^3/3 - y", "0.3*x - 0.2*y"]
    both = lf.simulate(force, D=[0.05, 0.01], dt=0.2, n_frames=2500, burn_in=100, seed=1).positions
    return both, both[:, 0] + 0.05 * np.random.default_rng(0).standard_normal(len(both))


@pytest.fixture(scope="module")
def fit(neuron):
    return hiding(neuron[1], dt=0.2).infer_force(NEURON)


def test_a_neuron_is_recovered_from_its_voltage(neuron, fit):
    for name, truth in {"a": 1, "b": 1 / 3, "c": 0.3, "g": 0.2, "Dxx": 0.05, "Dww": 0.01}.items():
        assert covers(fit.derive(name), truth, 0.35)
    smoothed = fit.smooth()
    assert 0.7 < np.std((smoothed.w - neuron[0][:, 1]) / smoothed.w_std) < 1.4
    assert fit.diagnose().passed
    assert (fit.D.shape, fit.derive("Dxw").value) == ((1, 1), 0)
    assert fit.force(1.0, w=0.5) == pytest.approx(fit.params["a"] - fit.params["b"] - 0.5)


def test_no_result_depends_on_units(neuron, fit):
    other = hiding(neuron[1] * 1e-5, dt=200.0).infer_force(NEURON)
    assert other.theta * [1e3, 1e-7, 1e6, 1e3] == pytest.approx(fit.theta, rel=2e-3)


def test_it_is_saved_whole_and_scored_and_drawn(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    loaded = lf.load(tmp_path / "fit.json")
    assert str(loaded) == str(fit)
    np.testing.assert_allclose(loaded.smooth().w, fit.smooth().w, atol=1e-6)
    assert loaded.score(fit.tracks).log_likelihood * 2499 == pytest.approx(
        fit.log_likelihood, abs=3
    )
    loaded.report(tmp_path / "fit.html")
    assert "Hidden coordinates</h2>" in (tmp_path / "fit.html").read_text("utf-8")
    with pytest.raises(lf.InputError, match="hidden 'w'"):
        fit.potential(0.0)


def test_with_inertia_and_an_unknown_exposure(rng):
    engine = hiding(seen(SPRING, rng, 3000, noise=0.05), inertia=True, exposure=None)
    fit = engine.infer_force(["-k*x - 0.1*v - w", "a*v - w/tau"])
    assert covers(fit.derive("a"), 0.1, 0.3)
    assert covers(fit.derive("k"), 0.04, 0.3)


def test_short_blurred_tracks_then_a_selection_and_states(rng):
    X = np.hstack([size * seen(SWIMMER, rng, 30, 60, fine=6) for size in (0.3, 1)])
    engine = hiding(X, "y", exposure=1.0)
    engine.infer_force(["y + q*x", "-g*y"])
    assert list(engine.sparsify_force().params) == ["g"]
    fit = engine.infer_states(2, switching=False)
    assert covers(fit.states.D, [0.09, 1], 0.15)
    assert covers(fit.derive("g"), 0.1, 0.2)


def test_tracks_with_their_own_drift(rng):
    X = seen(SWIMMER, rng, 150, 20) + np.arange(150)[:, None, None] * rng.normal(0, 2, (20, 1))
    fit = hiding(X).infer_force(lf.formula(["c + w", "-g*w"], per_track="c", hidden="w"))
    assert covers(fit.spread["c"], 2, 0.3)
    assert covers(fit.derive("g"), 0.1, 0.3)


def test_tracks_with_their_own_centres_are_saved(rng, tmp_path):
    X = seen(([[-0.3, 1], [0, -0.05]], [1, 0.05], [1, 0]), rng, 200, 20) + rng.normal(
        0, 50, (20, 1)
    )
    force = lf.formula(["w - k*(x - c)", "-0.05*w"], per_track="c", hidden="w")
    fit = hiding(X).infer_force(force)
    assert covers(fit.spread["c"], 50, 0.3)
    assert covers(fit.derive("k"), 0.3, 0.5)
    fit.save(tmp_path / "fit.json")
    assert str(lf.load(tmp_path / "fit.json")) == str(fit)
    assert np.isfinite(fit.simulate(0).positions).all()


@pytest.mark.parametrize(
    ("force", "message"),
    [
        (["a*x - b*w", "c*x - g*w"], "scale of the hidden 'w'.*one of b, c by 1"),
        (["a + w", "b - g*w"], "origin of the hidden 'w'.*one of a, b by 0"),
        (["-k*x", "-g*w"], "does not act on anything"),
        (["-k*x - a*(x - w)", "(x - w)/tau"], "k, a, tau, Dww can change together"),
        ("-k*x", "one for each of w"),
        (lf.monomials(1), "list of formulas"),
    ],
)
def test_formulas_that_leave_it_open_are_refused(neuron, force, message):
    with pytest.raises(lf.InputError, match=message):
        hiding(neuron[1][:200]).infer_force(force)


def test_a_sign_that_is_free_is_named(rng):
    X, force, held = seen(SWIMMER, rng, 1500), ["a*w", "-g*w"], {"D": [1, 0.1]}
    assert "hidden sign" in hiding(X).infer_force(force, **held).codes
    assert "hidden sign" not in hiding(X).infer_force(force, bounds={"a": (0, None)}, **held).codes


@pytest.mark.parametrize("names", ["x", "v", "t", "two words", ["w", "w"], [1], [*"abcde"]])
def test_a_name_that_cannot_serve_is_refused(rng, names):
    with pytest.raises(lf.InputError, match="hidden"):
        hiding(rng.standard_normal(50).cumsum(), names)


def test_the_errors_do_not_depend_on_where_a_formula_puts_the_hidden_coordinate(neuron):
    short = neuron[1].reshape(50, 50).T[..., None]
    usual, moved = (
        hiding(short, dt=0.2).infer_force([f"{NEURON[0]} + u", f"{NEURON[1]} + {constant}"])
        for constant in (0, 1)
    )
    assert moved.derive("g").value == pytest.approx(usual.derive("g").value, rel=0.02)
    assert moved.derive("g").stderr == pytest.approx(usual.derive("g").stderr, rel=0.05)
