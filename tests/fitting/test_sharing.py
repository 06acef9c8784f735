"""A name in both the force and the diffusion is one parameter."""

import json
from functools import cache

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.optimize import minimize

import langevinfit as lf
from langevinfit.cli import main
from langevinfit.fitting.engine import repeat
from langevinfit.numerics.information import capped_inverse, null_space

FORCE, DIFFUSION = "-k*D0*(1 + c*x^2)*x + 2*D0*c*x", "D0*(1 + c*x^2)"
TRUTH = {"k": 2.0, "D0": 0.5, "c": 0.5}


def trapped(rate, D, seed=0, tracks=4, frames=400, dt=0.1):
    """Exact and sharp tracks, (tracks, frames, 1). The rate and D may be given for each track."""
    rng, rate = np.random.default_rng(seed), np.asarray(rate, float)
    X, kept = rng.normal(size=(frames, tracks)) * np.sqrt(D / rate), np.exp(-rate * dt)
    for k in range(1, frames):
        X[k] = kept * X[k - 1] + np.sqrt(1 - kept**2) * X[k]
    return X.T[..., None]


def started(X, force, dt=0.1, hidden=(), **keywords):
    tracks = X if isinstance(X, lf.Tracks) else lf.Tracks.from_arrays([*X], dt=dt, exposure=0)
    engine = lf.OverdampedLangevinInference(tracks, hidden=hidden)
    engine.infer_force(force, **{"Lambda": 0.0, "lines": False} | keywords)
    return engine


def assert_one(fit, *names):
    """Each has one value and one error, whichever function it is read from."""
    assert fit.shared == names
    for name in names:
        ours, theirs = fit.derive(f"`{name}`"), fit.derive(f"`D.{name}`")
        assert fit.params[name] == fit.diffusion.params[name] == ours.value == theirs.value
        assert fit.derive(f"`{name}` - `D.{name}`").stderr <= 1e-6 * ours.stderr


def assert_near(fit, truth, most):
    """Within three errors of the truth, and those errors are at most this share of it."""
    for name, value in truth.items():
        found = fit.derive(f"`{name}`")
        assert abs(found.value - value) < 3 * found.stderr < 3 * most * value, name


@cache
def mobility():
    sizes = {"dt": 0.02, "n_frames": 600, "n_tracks": 4, "seed": 3}
    tracks = lf.simulate(FORCE, TRUTH, DIFFUSION, theta_D=[0.5, 0.5], **sizes)
    return tracks.degrade(noise=0.02, seed=4).positions.reshape(4, -1, 1)


@pytest.fixture(scope="module")
def fit():
    engine = started(mobility(), FORCE, 0.02, Lambda=None)
    assert "k" in engine.fit.unidentified
    return engine.infer_diffusion(DIFFUSION)


def test_ties_restrict_an_inverse_in_any_units(rng):
    root, tie = rng.normal(size=(3, 3)), np.array([[1.0, 0, -1]])
    G, copies, units = root @ root.T, np.array([[1.0, 0], [0, 1], [1, 0]]), np.array([1e-9, 1, 1e7])
    found = capped_inverse(G * np.outer(units, units), tie * units) * np.outer(units, units)
    assert np.allclose(found, copies @ np.linalg.inv(copies.T @ G @ copies) @ copies.T)
    ridge = np.array([[1.0, 1, 0], [1, 1, 0], [0, 0, 1]])
    assert (null_space(ridge).shape[1], null_space(ridge, tie).shape[1]) == (1, 0)


def test_the_diffusion_identifies_what_the_force_alone_cannot(fit):
    assert_one(fit, "D0", "c")
    assert_near(fit, TRUTH, 0.3)
    assert "shared" in fit.codes
    assert not fit.unidentified
    assert np.allclose(fit.joint_covariance[1:3], fit.joint_covariance[-2:])


def test_it_is_reported_once(fit):
    assert str(fit).count("D0 = (0.") == str(fit).count("D0 = (shared with the force)") == 1
    assert list(fit.estimates()) == ["k", "D0", "c", "D", "Lambda"]
    assert fit.to_dict()["shared"] == ["D0", "c"]


def test_it_is_saved_simulated_and_diagnosed(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    loaded = lf.load(tmp_path / "fit.json")
    assert_one(loaded, "D0", "c")
    assert str(loaded) == str(fit)
    assert np.allclose(loaded.simulate(0).positions, fit.simulate(0).positions)
    assert loaded.diagnose().passed


def test_units_and_origin_change_nothing():
    def fitted(length, time, origin):
        force, diffusion = (text.replace("x", "(x - m)") for text in (FORCE, DIFFUSION))
        engine = started(mobility()[:2] * length + origin, force, 0.02 * time)
        own, units = engine.infer_diffusion(diffusion), [length**-2, length**2 / time, length**-2]
        assert_one(own, "D0", "c", "m")
        return np.array([own.theta - [0, 0, 0, origin], own.stderr]) / [*units, length]

    plain, other = fitted(1.0, 1.0, 0.0), fitted(1e-6, 1e-3, 1e-3)
    assert np.all(np.abs(other - plain) < 0.05 * plain[1])


@pytest.mark.parametrize(
    ("force", "diffusion", "law"),
    [
        ("-a*x + f", "a", lambda a, f: (a, f, a)),
        ("-a^2*x + f", "1/a", lambda a, f: (a**2, f, 1 / a)),
        ("-a*b*x", "a", lambda a, b: (a * b, 0.0, a)),
    ],
)
def test_it_is_the_maximum_of_the_exact_likelihood(force, diffusion, law):
    X = trapped(1.0, 1.0)

    def cost(values):
        rate, push, D = law(*values)
        kept, away = np.exp(-0.1 * rate), X - push / rate
        variance, kicks = D / rate * (1 - kept**2), away[:, 1:] - kept * away[:, :-1]
        return np.sum(kicks**2 / variance + np.log(2 * np.pi * variance)) / 2

    best = minimize(cost, [1.0, 0.5], method="Nelder-Mead", options={"xatol": 1e-6})
    steps = 1e-3 * np.eye(2)
    curvature = [
        [sum(s * t * cost(best.x + s * u + t * w) for s in (-1, 1) for t in (-1, 1)) for u in steps]
        for w in steps
    ]
    covariance = np.linalg.inv(np.array(curvature) / 4e-6)
    own = started(X, force).infer_diffusion(diffusion)
    assert_one(own, "a")
    assert np.all(np.abs(own.theta - best.x) < 0.05 * own.stderr)
    assert own.log_likelihood == pytest.approx(-best.fun, abs=0.02)
    assert np.all(np.abs(own.covariance - covariance) < 0.15 * np.outer(own.stderr, own.stderr))


def test_the_errors_are_right_and_smaller_than_apart():
    engines = [started(trapped(1.0, 1.0, seed, frames=150), "-a*x") for seed in range(16)]
    fits = [engine.infer_diffusion("a") for engine in engines]
    z = np.array([(own.theta[0] - 1) / own.stderr[0] for own in fits])
    assert abs(z.mean()) < 0.7
    assert 0.6 < z.std() < 1.5
    apart = engines[-1].infer_diffusion("a", shared=[])
    assert (apart.shared, {"shared", "not shared"} & {*apart.codes}) == ((), set())
    assert fits[-1].stderr[0] < apart.stderr[0] / 2


def test_with_inertia_friction_and_noise_give_a_temperature():
    tracks = lf.simulate("-x - v", D=0.7, dt=0.1, n_frames=1500, seed=0).degrade(0.01, seed=1)
    engine = lf.UnderdampedLangevinInference(tracks)
    engine.infer_force("-k*x - g*v")
    assert_one(own := engine.infer_diffusion("g*T"), "g")
    assert_near(own, {"k": 1.0, "g": 1.0, "T": 0.7}, 0.2)


def test_a_sign_that_the_diffusion_cannot_see_comes_from_the_force():
    own = started(trapped(1.0, 1.0), "s*x").infer_diffusion("s^2", theta_D0=[1.0])
    assert_one(own, "s")
    assert own.params["s"] == pytest.approx(-1, abs=0.06)


def test_namesakes_stay_two_unless_they_are_forced():
    engine = started(trapped(3.0, 0.5), "-a*x")
    own, apart = engine.infer_diffusion("a"), engine.infer_diffusion("a", shared=[])
    assert not own.shared
    assert (own.theta, own.D) == (pytest.approx(apart.theta), pytest.approx(apart.D))
    assert "shared='a'" in own.notes[own.codes.index("not shared")]
    assert_one(forced := engine.infer_diffusion("a", shared="a"), "a")
    assert "sharing rejected" in forced.codes
    assert not forced.diagnose().passed
    assert not any("shar" in code for code in engine.infer_diffusion("b").codes)

    # A repeat keeps the choice, even on tracks that would have led to the other.
    alike = lf.Tracks.from_arrays([*trapped(1.0, 1.0)], dt=0.1, exposure=0)
    assert repeat(own, alike).shared == ()
    assert repeat(started(alike, "-a*x").infer_diffusion("a"), own.tracks).shared == ("a",)


def test_the_labels_of_bases_are_not_shared():
    own = started(trapped(1.0, 1.0), lf.monomials(1)).infer_diffusion(
        lf.monomials(0, rank="scalar")
    )
    assert {*own.params} & {*own.diffusion.params}
    assert not own.shared


def test_what_is_fixed_or_bounded_in_one_is_so_in_both():
    X = trapped(2.0, 1.0)
    engine = started(X, "-k*d*x")
    fixed = engine.infer_diffusion("d", fixed={"d": 1.0})
    other = started(X, "-k*d*x", fixed={"d": 1.0}).infer_diffusion("d")
    for own in (fixed, other):
        assert_one(own, "d")
        assert (own.params["d"], own.stderr[1]) == (1.0, 0.0)
        assert_near(own, {"k": 2.0}, 0.1)
    assert_one(bounded := engine.infer_diffusion("d", bounds={"d": (0, 0.8)}), "d")
    assert bounded.params["d"] == pytest.approx(0.8)
    assert bounded.codes.count("at a bound") == 1
    assert_near(engine.infer_diffusion("d"), {"k": 2.0, "d": 1.0}, 0.1)  # neither lasts


def test_a_selection_keeps_it_and_so_does_the_bootstrap(tmp_path):
    engine = started(trapped(1.0, 1.0), "-a*x + q*x^2")
    engine.infer_diffusion("a + b*x")
    engine.sparsify_force()
    assert_one(own := engine.sparsify_diffusion(), "a")
    assert ([*own.params], [*own.diffusion.params], own.codes.count("shared")) == (["a"], ["a"], 1)
    samples = own.bootstrap(2, seed=0).samples
    assert samples["a"].tolist() == samples["D.a"].tolist()
    engine.infer_diffusion("a", fixed={"a": 1.0}).save(tmp_path / "fit.json")
    assert lf.load(tmp_path / "fit.json").params == {"a": 1.0}


def test_it_may_differ_by_dataset():
    parts = (lf.Tracks.from_arrays([*trapped(2 * d, d, d)], dt=0.1, exposure=0) for d in (1, 2))
    engine = started(lf.Tracks.concat(parts), lf.formula("-k*d*x", per_dataset="d"))
    assert_one(own := engine.infer_diffusion(lf.formula("d", per_dataset="d")), "d[0]", "d[1]")
    assert_near(own, {"k": 2.0, "d[0]": 1.0, "d[1]": 2.0}, 0.1)
    with pytest.raises(lf.InputError, match="per_dataset of both"):
        engine.infer_diffusion("d", shared="d")


def test_it_may_differ_by_track(tmp_path):
    g = np.linspace(-1, 1, 9)
    X = trapped(2 * np.exp(g), np.exp(g), tracks=9, frames=50)
    engine = started(X, lf.formula("-k*exp(g)*x", per_track="g"))
    assert engine.fit.unidentified == ("k", "g")
    engine.infer_diffusion(lf.formula("exp(g)", per_track="g")).save(tmp_path / "fit.json")
    assert_one(own := lf.load(tmp_path / "fit.json"), "g")
    assert [*own.spread] == ["g"]
    assert_near(own, {"k": 2.0, "spread_g": g.std()}, 0.4)
    table = own.per_track()
    assert 0.5 < np.std((table["g"] - g) / table["g_std"]) < 1.6
    steps = np.diff(own.simulate(0).positions.reshape(9, -1))
    assert np.log(steps.var(axis=1)).std() > 0.35  # one D for all would give 0.2


@pytest.mark.parametrize("seed", range(3))
def test_the_error_of_a_shared_spread_is_that_of_so_many_tracks(seed):
    """A track's n steps give its log D with a variance of 2 / n."""
    g = np.random.default_rng([1, seed]).normal(0, 0.5, count := 30)
    X = trapped(2 * np.exp(g), np.exp(g), seed, count, frames := 100, dt=0.02)
    engine = started(X, lf.formula("-k*exp(g)*x", per_track="g"), dt=0.02)
    found = engine.infer_diffusion(lf.formula("exp(g)", per_track="g"), shared="g").spread["g"]
    expected = (found.value + 2 / frames / found.value) / np.sqrt(2 * (count - 1))
    assert 0.85 < found.stderr / expected < 1.3


def test_a_linear_one_that_differs_by_track_is_identified_in_any_unit():
    d, found = np.linspace(0.7, 1.3, 12), []
    for unit in (1.0, 1e-6):
        X = unit * trapped(2 * d, d, tracks=12, frames=100)
        engine = started(X, lf.formula("-k*d*x", per_track="d"))
        own = engine.infer_diffusion(lf.formula("d", per_track="d"), shared="d").derive("d")
        found.append(np.array([own.value, own.stderr]) / unit**2)
    assert found[1] == pytest.approx(found[0], rel=0.01)
    assert found[0][1] < 0.15


def test_it_may_differ_by_state():
    d = np.tile([0.3, 2.0], 5)
    engine = started(trapped(2 * d, d, tracks=10, frames=80), "-k*d*x", outliers=False)
    engine.infer_diffusion("d")
    assert_one(own := engine.infer_states(2, switching=False), "d")
    assert_near(own, {"k": 2.0, "d_0": 0.3, "d_1": 2.0}, 0.2)
    engine = started(trapped(1.0, 1.0), "-a*x")
    engine.infer_diffusion("a + b*x^2")
    with pytest.raises(lf.InputError, match="cannot be scaled on its own"):
        engine.infer_states(2)


def test_it_holds_beside_a_drift(rng):
    X = trapped(1.0, 1.0, tracks=8, frames=100) + np.cumsum(rng.normal(0, 0.3, (100, 1)), axis=0)
    assert_one(own := started(X, "-a*x", drift=True).infer_diffusion("a"), "a")
    assert_near(own, {"a": 1.0}, 0.08)


def test_it_holds_beside_a_memory_or_a_hidden_coordinate():
    tracks = lf.simulate(["-x + y", "-0.1*y"], D=[1.0, 0.3], dt=0.1, n_frames=1000, seed=0)
    X = tracks.positions[None, :, :1]
    hidden = started(X, ["-a*x + w", "-0.1*w"], hidden="w").infer_diffusion(["a", "q"])
    engine = started(X, "-a*x")
    assert not engine.infer_diffusion("a").shared  # the missing drive softens the trap
    for own in (hidden, engine.infer_memory("active", 1)):
        assert_one(own, "a")
        assert_near(own, {"a": 1.0}, 0.08)
        assert "shared" in own.codes


@pytest.mark.parametrize(
    ("force", "diffusion", "message"),
    [
        ({"eiv": False}, {}, "only the filter"),
        ({}, {"refit_force": False}, "holds the force"),
        ({"fixed": {"a": 1.0}}, {"fixed": {"a": 2.0}}, "two different values"),
        ({"bounds": {"a": (0, 1)}}, {"bounds": {"a": (2, 3)}}, "bounds"),
        ({}, {"basis": lf.formula("a", per_track="a")}, "differs by track in only one"),
    ],
)
def test_what_cannot_be_shared_is_refused_or_noted(force, diffusion, message):
    engine, diffusion = (
        started(trapped(1.0, 1.0, frames=60), "-a*x", **force),
        {"basis": "a"} | diffusion,
    )
    with pytest.raises(lf.InputError, match=message):
        engine.infer_diffusion(**diffusion, shared="a")
    own = engine.infer_diffusion(**diffusion)
    assert not own.shared
    assert message in own.notes[own.codes.index("not shared")]


def test_wrong_names_are_refused():
    engine = started(trapped(1.0, 1.0, frames=60), "-rate*x + f")
    for shared, message in (
        ("f", "the diffusion"),
        ("b", "the force"),
        ("rat", "'rate'"),
        (1, "list"),
    ):
        with pytest.raises(lf.InputError, match=message):
            engine.infer_diffusion("rate + b*x^2", shared=shared)


def test_the_command_shares_by_name_or_as_told(tmp_path):
    lf.Tracks.from_arrays([*trapped(1.0, 1.0, frames=60)], dt=0.1).save(path := tmp_path / "x.csv")
    given = ["fit", str(path), "--dynamics=overdamped", "--force=-a*x", f"--json={path}.json"]

    def run(*options):
        return CliRunner().invoke(main, [*given, *options]).output

    def shared(*options):
        run("--diffusion=a", *options)
        return json.loads(path.with_suffix(".csv.json").read_text("utf-8"))["shared"]

    assert "--shared none" in " ".join(run("--diffusion=a").split())
    assert (shared("--shared=none"), shared("--shared=a", "--fix=D.a=3")) == ([], ["a"])
    assert "no parameter of the force" in run("--diffusion=b", "--shared=b")
    assert "belongs to --diffusion" in run("--shared=a")
