"""Memories of each kind, recovered through the public names."""

import json

import numpy as np
import pytest
from rememberers import DIODE, GEL, SPRING, SWIMMER, fitted, fractional, seen
from switchers import covers, z

import langevinfit as lf

TRAP = [[-0.1]], [1], [1]


@pytest.fixture(scope="module")
def gel():
    """Short tracks, with blur and gaps."""
    rng = np.random.default_rng(0)
    X = seen(GEL, rng, 40, 150, fine=8)
    X[rng.random(X.shape) < 0.1] = np.nan
    return fitted(X, exposure=1.0).infer_memory()


def test_friction_is_found_in_short_blurred_tracks(gel):
    assert (gel.memory.kind, gel.memory.n) == ("friction", 1)
    assert covers(gel.memory.times, 10, 0.35)
    assert covers(gel.memory.strengths, 0.3, 0.2)
    assert covers(gel.derive("k"), 0.05, 0.2)
    assert gel.diagnose().passed
    assert {"fast motion", "rival memory"} <= {*gel.codes}


def test_what_follows_from_a_friction_has_its_closed_form(gel):
    (tau,), (a,), D = gel.memory.times.value, gel.memory.strengths.value, gel.D.item()
    stokes = 1.380649e-23 * 300 / (6 * np.pi * 2e-6 * D * 1e-12)
    medium = {"radius": 2e-6, "temperature": 300, "length_unit": "um", "time_unit": "ms"}
    assert gel.memory.kernel([0, 3]).value == pytest.approx(a * np.exp(-np.array([0, 3]) / tau))
    assert gel.memory.viscosity(**medium).value == pytest.approx(1e-3 * stokes * (1 + a * tau))
    storage, loss = gel.memory.modulus(1 / tau, **medium)
    assert (storage.value, loss.value) == pytest.approx(
        (stokes * a / 2, stokes * (a / 2 + 1 / tau))
    )
    k = gel.params["k"]
    rates = -np.linalg.eigvals([[-k - a, a], [1 / tau, -1 / tau]])
    assert gel.relaxation_times().value == pytest.approx(1 / np.sort(rates))
    assert gel.stationary_covariance().value.item() == pytest.approx(D / k)


def test_error_bars_of_a_mode_have_the_size_of_the_errors(rng):
    fits = (fitted(seen(DIODE, rng, 3000)).infer_memory("detector", 1) for _ in range(16))
    errors = [[*z(fit.memory.times, 2), *z(fit.memory.strengths, 0.7)] for fit in fits]
    assert 0.6 < np.sqrt(np.mean(np.square(errors))) < 1.5


@pytest.mark.parametrize("kind", ["friction", "active", "detector"])
def test_no_mode_is_found_where_there_is_none(rng, kind):
    engine = fitted(seen(TRAP, rng, 2000))
    plain, fit = engine.fit, engine.infer_memory(kind)
    assert (fit.memory.n, fit.params) == (0, plain.params)
    assert "none found" in str(fit)


def test_two_modes_are_told_apart(rng):
    system = [[-0.72, 0.6, 0.1], [1 / 3, -1 / 3, 0], [0.02, 0, -0.02]], [1, 1 / 1.8, 0.2], [1, 0, 0]
    memory = fitted(seen(system, rng, 40_000, noise=0.05)).infer_memory().memory
    assert memory.n == 2
    assert covers(memory.times, [3, 50], 0.5)


@pytest.mark.parametrize("force", ["-k*x - g*v", "-k*x"])
def test_friction_with_inertia_with_and_without_an_instant_part(rng, force):
    A, D, weights = SPRING
    if "g" not in force:
        A, D = [A[0], [-0.04, 0, -1], A[2]], [0, 0.02]
    X = seen((A, D, weights), rng, 4000, noise=0.05)
    fit = fitted(X, force, inertia=True).infer_memory(n=1)
    assert covers(fit.memory.times, 5, 0.3)
    assert covers(fit.derive("T"), 1, 0.15)
    assert fit.D.item() == pytest.approx(D[0], abs=0.04)


def test_a_swimmer_has_a_drive_on_each_axis_and_no_temperature(rng):
    fit = fitted(seen(SWIMMER, rng, 25, 120, 2) * [1, 1e3], ["0", "0"]).infer_memory("active")
    assert covers(fit.memory.times, 10, 0.2)
    assert covers(fit.derive("strengthxx_0"), 1, 0.15)
    assert covers(fit.derive("strengthyy_0"), 1e6, 0.15)
    with pytest.raises(lf.InputError, match="not in equilibrium"):
        fit.potential([0, 0], in_kT=True)


def test_a_detector_is_taken_as_faster_than_the_trap(rng):
    system = [[-0.1, 0], [0.3, -0.3]], [1, 0], [0, 1]
    fit = fitted(seen(system, rng, 10_000, noise=0.05)).infer_memory("detector", 1)
    assert covers(fit.memory.times, 1 / 0.3, 0.2)
    assert "Inertia describes these data just as well" in " ".join(fit.notes)


def test_a_double_well_tells_friction_from_a_drive():
    force = ["x - x^3 - 3*(x - y)", "2*(x - y)"]
    both = lf.simulate(force, D=[0.5, 1 / 3], dt=0.1, n_frames=500, n_tracks=8, burn_in=50, seed=0)
    engine = fitted(both.to_array()[..., :1], "a*x - b*x^3", dt=0.1)
    fit = engine.infer_memory("friction", 1)
    assert covers(fit.memory.strengths, 3, 0.45)
    assert covers(fit.derive("b"), 1, 0.3)
    assert not {"rival memory", "better memory"} & {*fit.codes}
    assert fit.diagnose().passed


@pytest.mark.parametrize("exponent", [0.5, 1.5])
def test_an_exponent_is_not_biased_by_noise_and_blur(rng, exponent):
    X = fractional(exponent, rng, 40 * 6, 150, noise=0.0).reshape(40, 6, 150, 1).mean(axis=1)
    X = X / 6 ** (exponent / 2) + 0.3 * rng.standard_normal(X.shape)
    memory = fitted(X, "0", exposure=1.0).infer_memory("power law").memory
    assert covers(memory.exponent, exponent, 0.11)
    assert covers(memory.coefficient, 0.5, 0.16)


def test_each_track_has_its_own_exponent(rng):
    X = np.hstack([fractional(0.4, rng, 60, 12), 5 * fractional(1.6, rng, 60, 12)])
    table = fitted(X, "0").infer_memory("power law").memory.per_track()
    errors = (table.exponent - np.repeat([0.4, 1.6], 12)) / table.exponent_std
    assert 0.6 < np.sqrt(np.mean(errors**2)) < 1.5
    assert table.exponent_std.mean() < 0.3


def test_a_short_track_has_an_interval_that_allows_for_its_drift(rng):
    X = fractional(1.7, rng, 40)
    known, fitted_drift = (
        fitted(X, F).infer_memory("power law").memory.exponent for F in ("0", "c")
    )
    for found in (known, fitted_drift):
        assert 0 < found.low < 1.7 < found.high <= 2
    assert known.stderr < fitted_drift.stderr


@pytest.mark.parametrize(
    ("system", "kind"), [(GEL, "friction"), (DIODE, "detector"), (SWIMMER, "active")]
)
def test_no_result_depends_on_units_or_origin(rng, system, kind):
    X, power = (
        seen(system, rng, 1500),
        {"friction": (0, -1), "detector": (0, 0), "active": (2, -2)}[kind],
    )
    one, other = (
        fitted(X * size + shift, lf.monomials(1), dt=dt).infer_memory(kind, 1).memory
        for size, shift, dt in ((1, 0, 1.0), (1e-6, 3.0, 50.0))
    )
    assert other.times.value / 50 == pytest.approx(one.times.value, rel=1e-3)
    unit = 1e-6 ** power[0] * 50.0 ** power[1]
    assert other.strengths.stderr / unit == pytest.approx(one.strengths.stderr, rel=1e-2)


@pytest.mark.parametrize("force", ["-k*x", "-k*x - b*x^3"], ids=["exact", "Heun"])
@pytest.mark.parametrize(("system", "kind"), [(GEL, "friction"), (DIODE, "detector")])
def test_a_simulation_has_the_memory_of_its_fit(rng, system, kind, force):
    X = seen(system, rng, 60, 40, noise=0.05, fine=6) * 3
    fit = fitted(X, force, dt=0.5, exposure=0.5).infer_memory(kind, 1)
    again = fitted(fit.simulate(0), force).infer_memory(kind, 1)
    for name in ("time_0", "strength_0", "D"):
        assert covers(again.derive(name), fit.derive(name).value, 0.4)


def test_a_fit_with_a_memory_is_saved_whole(gel, rng, tmp_path):
    spring = fitted(seen(SPRING, rng, 600), "-k*x - g*v", inertia=True).infer_memory(n=1)
    law = fitted(fractional(0.7, rng, 30, 30, 2), ["0", "0"]).infer_memory("power law")
    for fit in (gel, spring, law, fitted(seen(TRAP, rng, 300)).infer_memory("active")):
        fit.save(path := tmp_path / "fit.json")
        loaded = lf.load(path)
        assert str(loaded) == str(fit)
        assert json.dumps(loaded.to_dict()["memory"]["evidence"]) == json.dumps(
            fit.to_dict()["memory"]["evidence"]
        )
        np.testing.assert_allclose(loaded.smooth().x, fit.smooth().x, atol=1e-6)
        np.testing.assert_allclose(
            loaded.simulate(0).positions, fit.simulate(0).positions, atol=1e-3
        )


def test_later_steps_keep_the_memory(rng):
    engine = fitted(seen(GEL, rng, 1000, 8), lf.monomials(2))
    engine.infer_memory()
    assert list((fit := engine.sparsify_force()).params) == ["x"]
    assert fit.memory.n == 1
    assert fit.score(fit.tracks).log_likelihood * 7992 == pytest.approx(fit.log_likelihood, abs=2)
    assert "time_0" in fit.bootstrap(2, seed=0).samples
    assert covers(engine.infer_diffusion("a + b*x^2").memory.strengths, 0.3, 0.6)


def test_states_share_a_memory(rng, tmp_path):
    A, D, weights = DIODE
    X = np.hstack([seen((A, np.multiply(D, s), weights), rng, 25, 60, noise=0.1) for s in (0.1, 1)])
    engine = fitted(X)
    engine.infer_memory("detector", 1)
    fit = engine.infer_states(2, switching=False)
    assert covers(fit.states.D, [0.1, 1], 0.2)
    assert covers(fit.memory.times, 2, 0.2)
    fit.save(tmp_path / "fit.json")
    assert str(lf.load(tmp_path / "fit.json")) == str(fit)


def test_tracks_with_their_own_centres_share_a_memory(rng):
    X = seen(DIODE, rng, 150, 25) + rng.normal(0, 30, (25, 1))
    fit = fitted(X, lf.formula("-k*(x - c)", per_track="c")).infer_memory("detector", 1)
    assert covers(fit.memory.strengths, 0.7, 0.1)
    assert covers(fit.spread["c"], 30, 0.25)


@pytest.mark.parametrize(
    ("keywords", "asked", "message"),
    [
        ({}, ("viscous",), "kind"),
        ({}, ("friction", 5), "At most 4"),
        ({}, ("power law", 2), "Leave out n"),
        ({"eiv": True}, (), "needs the filter"),
        ({"inertia": True, "force": "-k*x - g*v"}, ("power law",), "overdamped"),
        ({"inertia": True, "force": "-k*x - g*v", "D": 0.1}, (), "follows from the friction"),
    ],
)
def test_what_cannot_be_fitted_is_refused_and_loses_nothing(rng, keywords, asked, message):
    engine = fitted(seen(SPRING, rng, 300), **keywords)
    before = engine.fit
    with pytest.raises(lf.InputError, match=message):
        engine.infer_memory(*asked)
    assert engine.fit is before


def test_slow_friction_is_diagnosed_as_memory_and_not_as_a_centre_or_inertia():
    fit = fitted(seen(GEL, np.random.default_rng(0), 30, 200)).fit
    (first, *_), long = fit.diagnose().findings, seen(GEL, np.random.default_rng(0), 500, 40, 2)
    assert first.cause == "memory"
    assert 'infer_memory("friction")' in first.next_step
    assert lf.choose_dynamics(lf.Tracks.from_arrays(long, dt=1.0, exposure=0)).name == "overdamped"


def test_slow_friction_in_a_long_recording_is_diagnosed_from_its_first_rows(monkeypatch):
    monkeypatch.setattr("langevinfit.diagnostics.memory._ROWS", 6000)
    fit = fitted(seen(GEL, np.random.default_rng(0), 30, 500)).fit
    assert 'infer_memory("friction")' in fit.diagnose().findings[0].next_step


def test_the_choice_of_dynamics_names_a_detector(rng):
    choice = lf.choose_dynamics(lf.Tracks.from_arrays(seen(DIODE, rng, 4000), dt=1.0, exposure=0))
    assert "detector" in choice.reason


def test_a_detector_that_delays_all_of_a_fast_trap_is_found():
    whole = [[-0.4, 0], [1, -1]], [1, 0], [0, 1]
    fit = fitted(seen(whole, np.random.default_rng(0), 2000, 4, noise=0.03)).infer_memory(
        "detector"
    )
    assert covers(fit.memory.times, 1, 0.25)
    assert covers(fit.derive("k"), 0.4, 0.2)
    assert 0.4 < fit.memory.strengths.low.item() < fit.memory.strengths.high.item() == 1


def test_a_small_exponent_is_not_raised_by_blur():
    fine = fractional(0.2, np.random.default_rng(0), 800, 600, noise=0)
    blurred = fine.reshape(40, 20, 600, 1).mean(axis=1)
    fit = fitted(blurred, "0", exposure=1.0).infer_memory("power law")
    assert fit.memory.exponent.value == pytest.approx(0.2, abs=0.06)


def test_a_drive_with_inertia_names_the_rate_that_it_can_trade():
    pushed = [[0, 1, 0], [-0.01, -0.4, 1], [0, 0, -0.1]], [0.01, 0.01], [1, 0, 0]
    X = seen(pushed, np.random.default_rng(0), 1500, 4, noise=0.02)
    assert "rival memory" in fitted(X, "-k*x - g*vx", True).infer_memory("active", 1).codes


@pytest.mark.parametrize("drifts", [False, True], ids=["hum", "drift"])
def test_a_friction_is_fitted_beside_what_the_instrument_adds(drifts):
    rng = np.random.default_rng(0)
    added = rng.standard_normal(400).cumsum() if drifts else np.sin(1.7 * np.arange(400))
    fit = fitted(seen(GEL, rng, 400, 10) + added[:, None, None], drift=drifts).infer_memory(n=1)
    assert covers(fit.memory.times, 10, 0.4)
    assert covers(fit.derive("D"), 1, 0.15)
    assert (fit.drift is not None, len(fit.lines) > 0) == (drifts, not drifts)


def test_many_short_tracks_leave_the_exponent_as_vague_as_it_is():
    X = fractional(0.6, np.random.default_rng(3), 4, 6000, noise=0.7)
    exponent = fitted(X, "0").infer_memory("power law").memory.exponent
    assert covers(exponent, 0.6, 1.0)
    assert exponent.stderr > 0.08


def test_a_friction_that_is_fitted_as_a_detector_is_named():
    stiff = [[-0.5, 0.4], [0.1, -0.1]], [1, 1 / 4], [1, 0]
    fit = fitted(seen(stiff, np.random.default_rng(0), 2000, 8)).infer_memory("detector")
    assert any(note.startswith("Friction with memory describes") for note in fit.notes)


def test_motion_that_is_driven_gives_no_modulus():
    fit = fitted(fractional(1.6, np.random.default_rng(0), 50, 40), "0").infer_memory("power law")
    with pytest.raises(lf.InputError, match="gives no modulus"):
        fit.memory.reduced_modulus(1.0)
