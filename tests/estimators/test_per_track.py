"""Parameters that differ by track, recovered from simulated tracks."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from rememberers import GEL, fitted, seen
from scipy.integrate import cumulative_trapezoid
from systems import SPRING, assert_size, assert_standard_normal, linear, noisy
from unlike import tethers, walkers

import langevinfit as lf

TETHER = lf.formula("-k*(x - c)", per_track="c")
OFFSET = lf.formula("f - k*x", per_track="f")
OWN_D = lf.formula("exp(g)", per_track="g")


def engine(X, dt=0.5, exposure=0, **keywords):
    tracks = lf.Tracks.from_arrays(X, dt=dt, exposure=exposure, **keywords)
    return lf.OverdampedLangevinInference(tracks)


def own_D(X, **keywords):
    (found := engine(X, 1.0, **keywords)).infer_force(lf.monomials(0, dim=X.shape[-1]))
    return found.infer_diffusion(OWN_D)


def errors(fit, **truth):
    """In standard errors."""
    found = [(fit.derive(name), value) for name, value in truth.items()]
    return np.array([(own.value - value) / own.stderr for own, value in found])


@pytest.mark.study
def test_the_errors_of_short_tethers_are_neither_too_small_nor_too_large(rng):
    fits = [engine(noisy(tethers(rng, 150, 12, 100)[0], 0.3, rng)) for _ in range(16)]
    z = [errors(own.infer_force(TETHER), k=1, c=0, spread_c=100, D=1) for own in fits]
    assert_standard_normal(z)
    assert np.abs(np.mean(z, axis=0)).max() < 0.8  # each track's own mean would put k at 3 or more


def test_noisy_tracks_that_all_start_at_one_point_are_right_too(rng):
    fit = engine(noisy(tethers(rng, 500, 8, 2, start=1.0)[0], 0.5, rng)).infer_force(TETHER)
    assert np.abs(errors(fit, k=1, c=0, spread_c=2, D=1, Lambda=0.25)).max() < 3
    assert_size(fit.derive("k").stderr, 0.07)


def test_an_offset_serves_as_a_centre_however_far_the_origin(rng):
    X = noisy(tethers(rng, 200, 15, 100, dt=0.3)[0], 0.4, rng)
    near, far = (engine(X + origin, 0.3).infer_force(OFFSET).derive("k") for origin in (0, 1e5))
    centred = engine(X, 0.3).infer_force(TETHER).derive("k")
    assert far.value == pytest.approx(near.value, abs=0.03 * near.stderr)
    assert far.stderr == pytest.approx(near.stderr, rel=0.01)
    assert near.value == pytest.approx(centred.value, abs=0.2 * centred.stderr)
    assert near.stderr == pytest.approx(centred.stderr, rel=0.2)


def test_short_noisy_tethers_settle():
    X = noisy(tethers(rng := np.random.default_rng(7), 300, 8, 10)[0], 0.3, rng)
    assert "unsettled" not in engine(X).infer_force(TETHER).codes


@pytest.mark.study
def test_free_tracks_are_seldom_given_a_trap(rng):
    free = (noisy(walkers(rng, 100, 12, 0, dim=1)[0], 0.3, rng) for _ in range(8))
    assert np.mean([errors(engine(X, 1.0).infer_force(TETHER), k=0) for X in free]) < 1.3


@pytest.mark.parametrize(
    ("force", "count", "frames", "seed"), [(TETHER, 1000, 6, 19), (OFFSET, 300, 8, 4)]
)
def test_a_sharp_ridge_of_the_likelihood_is_no_proof_of_a_trap(force, count, frames, seed):
    """On these free tracks, the curvature alone puts k many standard errors above zero."""
    X = noisy(walkers(rng := np.random.default_rng(seed), count, frames, 0, dim=1)[0], 0.3, rng)
    assert errors(engine(X, 1.0).infer_force(force), k=0) < 2


def exact_profile_interval(X, dt=0.5):
    """The 95% interval of k. A track is x0 + w (1 - exp(-k t)) / k plus kicks and noise, with any
    Gaussian law of (x0, w). That is a growth-curve model, whose best law has a closed form."""
    Y, t = X[..., 0], dt * np.arange(len(X))
    k = np.arange(0.02, 2.5, 0.02)[:, None, None, None]
    decay, noise = np.exp(-k * t[:, None]), np.linspace(1e-3, 0.7, 30)[:, None, None] ** 2
    cov = (np.exp(-k * np.abs(t[:, None] - t)) - decay * decay.mT) / k + noise * np.eye(len(t))
    whiten = np.linalg.inv(np.linalg.cholesky(cov))  # for D = 1
    curves = whiten @ np.concatenate([np.ones_like(decay), 1 - decay], axis=-1)
    turn = np.linalg.qr(curves, mode="complete")[0].mT @ whiten
    scatter = turn @ np.cov(Y, bias=True) @ turn.mT
    rest = (np.diagonal(scatter, 0, -2, -1) + (turn @ Y.mean(axis=1)) ** 2)[..., 2:].sum(axis=-1)
    D = rest / (len(t) - 2) * np.exp(np.linspace(-0.2, 0.15, 36))[:, None, None]
    along = np.linalg.eigvalsh(scatter[..., :2, :2]) / D[..., None]
    deviance = np.sum(np.log(np.maximum(along, 1)) + np.minimum(along, 1), axis=-1)
    deviance += np.linalg.slogdet(cov)[1] + len(t) * np.log(D) + rest / D
    profile = Y.shape[1] * (deviance.min(axis=(0, 2)) - deviance.min())
    return k.ravel()[profile < 1.96**2][[0, -1]]


@pytest.mark.parametrize(
    ("force", "frames", "seed"), [(TETHER, 6, 19), (OFFSET, 6, 19), (TETHER, 4, 9), (TETHER, 4, 1)]
)
def test_on_brief_tracks_the_interval_reaches_as_far_as_the_exact_profile(force, frames, seed):
    """The fit is at the soft end of a ridge, with noise or without; or last, at its stiff end,
    where the curvature overstates the error."""
    X = noisy(tethers(rng := np.random.default_rng(seed), 600, frames, 10)[0], 0.1, rng)
    k = engine(X).infer_force(force).derive("k")
    reach = np.abs(exact_profile_interval(X) - k.value).max()
    assert k.high - k.value == pytest.approx(reach, rel=0.1)


def test_the_profile_of_a_trap_stops_at_a_bound():
    X = noisy(tethers(rng := np.random.default_rng(19), 600, 6, 10)[0], 0.1, rng)
    k = engine(X).infer_force(TETHER, bounds={"k": (0, 0.8)}).derive("k")
    assert k.high == pytest.approx(0.8, abs=0.05)


def test_a_slow_friction_can_stand_in_for_a_trap_but_not_for_a_much_stiffer_one():
    """The profile likelihood allows k from about 0 to 0.08."""
    centres = np.random.default_rng(1).normal(0, 30, (60, 1))
    X = centres + seen(GEL, np.random.default_rng(0), 150, 60)
    k = fitted(X, TETHER).infer_memory().derive("k")
    assert -0.015 < k.low < 0.01
    assert 0.08 < k.high < 0.11


def test_no_spread_has_an_interval_from_zero(rng):
    fit = engine(noisy(tethers(rng, 100, 20, 0)[0], 0.1, rng)).infer_force(TETHER)
    assert fit.spread["c"].low == 0
    assert 0.1 < fit.spread["c"].high < 0.35
    assert fit.per_track()["c_std"].min() > 0.8 * fit.derive("c").stderr


def test_a_few_long_tracks_have_the_intervals_of_a_small_sample(rng):
    X, centres = tethers(rng, 4, 400, 20)
    fit, size = engine(X).infer_force(TETHER), centres.std(ddof=1)
    mean, spread = fit.derive("c"), fit.spread["c"]
    assert mean.high - mean.value == pytest.approx(3.18 * size / 2, rel=0.02)  # Student's
    assert [spread.low, spread.high] == pytest.approx([0.566 * size, 3.73 * size], rel=0.2)


def test_each_track_is_shrunk_and_has_an_honest_error(rng):
    X, g = walkers(rng, 400, 5, 0.7)
    fit = own_D(X := noisy(X, 0.2, rng))
    table, alone = fit.per_track(), np.log(np.mean(np.diff(X, axis=0) ** 2, axis=(0, 2)) / 2)
    assert np.abs(errors(fit, g=0, spread_g=0.7, Dxx=np.exp(0.245))).max() < 3
    assert np.std(table["g"] - g) < 0.9 * np.std(alone - g)
    assert np.std((table["g"] - g) / table["g_std"]) == pytest.approx(1, abs=0.1)


def test_hot_tethers_start_farther_out_and_that_does_not_bias_the_stiffness(rng):
    D = np.exp(0.8 * rng.standard_normal((300, 1)))
    (found := engine(tethers(rng, 300, 15, 10, D=D)[0])).infer_force(TETHER, Lambda=0)
    fit = found.infer_diffusion(OWN_D)
    assert np.abs(errors(fit, k=1, spread_c=10, g=0, spread_g=0.8)).max() < 3
    assert list(found.infer_diffusion().spread) == ["c"]


def test_springs_with_inertia_and_centres_of_their_own(rng):
    X = noisy(linear(SPRING, 0.5, [0.3] * 24, 60, rng) + rng.normal(5, 30, (60, 1)), 0.02, rng)
    tracks = lf.Tracks.from_arrays(X, dt=0.3, exposure=0)
    force = lf.formula("-k*(x - c) - g*v", per_track="c")
    fit = lf.UnderdampedLangevinInference(tracks).infer_force(force)
    assert np.abs(errors(fit, k=1, g=0.5, c=5, spread_c=30, D=0.5)).max() < 3
    assert fit.diagnose().passed


def test_a_blur_that_was_not_given_does_not_narrow_the_spread_of_D(rng):
    X, g = walkers(rng, 250, 10, 1.2, blur=True)
    fit = own_D(noisy(X, 0.8, rng), exposure=None)
    assert "blur found" in fit.codes
    assert np.abs(errors(fit, g=g.mean(), spread_g=g.std())).max() < 2.5


def test_a_fast_track_is_no_mislink_and_a_mislink_no_fast_track(rng):
    X = walkers(rng, 300, 4, 1.5)[0]
    (found := engine(X, 1.0)).infer_force(lf.monomials(0, dim=2), Lambda=0)
    assert len(found.fit.outliers) > 1
    assert len(found.infer_diffusion(OWN_D).outliers) == 0
    X = walkers(rng, 60, 20, 0.5)[0]
    X[7, 3] += 60
    assert own_D(X).outliers[["track", "frame"]].to_numpy().tolist() == [[3, 7]]


def test_no_result_depends_on_units_origin_order_or_chunks(rng, monkeypatch):
    X = noisy(tethers(rng, 60, 15, 5)[0], 0.3, rng)
    fit, order = engine(X).infer_force(TETHER), rng.permutation(60)
    monkeypatch.setattr("langevinfit.data.source.PIECE_NUMBERS", 0)
    monkeypatch.setattr("langevinfit.data.source.FEWEST_ROWS", 300)
    monkeypatch.setattr("langevinfit.fitting.per_track.MOST_TRACKS", 15)
    other = engine(1e3 * X[:, order] + 5e4, dt=50.0).infer_force(TETHER)
    assert max(other.data.sizes) <= 15 * 15
    for name, back in (("k", "100*k"), ("c", "c/1000 - 50"), ("spread_c", "spread_c/1000")):
        ours, theirs = fit.derive(name), other.derive(back)
        assert theirs.value == pytest.approx(ours.value, abs=0.03 * ours.stderr)
        assert theirs.stderr == pytest.approx(ours.stderr, rel=0.01)
    centres = other.per_track()["c"] / 1e3 - 50
    np.testing.assert_allclose(centres, fit.per_track()["c"][order], atol=0.01)


def test_workers_fit_files_with_noises_of_their_own(rng, tmp_path, monkeypatch):
    monkeypatch.setattr("langevinfit.fitting.per_track.MOST_TRACKS", 70)
    paths = [tmp_path / f"{name}.csv" for name in "ab"]
    for path, noise in zip(paths, (0.1, 0.7), strict=True):
        X = noisy(tethers(rng, 120, 20, 5)[0], noise, rng)[..., 0]
        rows = np.column_stack([*(own.ravel() for own in np.indices(X.shape)), X.ravel()])
        np.savetxt(path, rows, "%g", ",", header="frame,track,x", comments="")
    files = lf.Files(paths, dt=0.5, exposure=0)
    with ThreadPoolExecutor(1) as pool:
        fit = lf.OverdampedLangevinInference(files, executor=pool).infer_force(TETHER)
    here = lf.OverdampedLangevinInference(files).infer_force(TETHER)
    assert np.abs(errors(fit, **{"k": 1, "Lambda[0]": 0.01, "Lambda[1]": 0.49})).max() < 3
    assert fit.spread["c"].value == pytest.approx(here.spread["c"].value, rel=1e-3)


def test_selection_keeps_a_term_that_differs_by_track_though_its_mean_is_zero(rng, tmp_path):
    found = engine(noisy(tethers(rng, 40, 30, 2)[0], 0.1, rng))
    found.infer_force(lf.formula("f + a*x + b*x^2", per_track="f"))
    (fit := found.sparsify_force()).save(tmp_path / "fit.json")
    assert list(fit.params) == ["f", "a"]
    assert np.abs(errors(fit, f=0, a=-1, spread_f=2)).max() < 3
    assert str(lf.load(tmp_path / "fit.json")) == str(fit)


@pytest.mark.parametrize(
    ("force", "keywords", "count", "words"),
    [
        (TETHER, {"eiv": True}, 5, "Only the filter"),
        (TETHER, {"inner": "lbfgs"}, 5, "L-BFGS"),
        (TETHER, {"fixed": {"c": 0}}, 5, "cannot be fixed"),
        (TETHER, {}, 2, "at least 3 tracks"),
        (TETHER + lf.radial_pairs("1", 1, cutoff=1), {}, 5, "pair forces"),
        (
            lf.formula("a + b*x + c*t + d*x*t + e*t^2 + f*x^2", per_track=[*"abcdef"]),
            {},
            5,
            "limit",
        ),
    ],
)
def test_what_cannot_work_is_refused(rng, force, keywords, count, words):
    with pytest.raises(lf.InputError, match=words):
        engine(tethers(rng, count, 30, 1)[0]).infer_force(force, **keywords)


def test_only_a_parameter_can_differ_by_track():
    for keywords in (
        {"per_track": "q"},
        {"per_track": "x"},
        {"per_track": "k", "per_dataset": "k"},
    ):
        with pytest.raises(lf.InputError, match=repr(keywords["per_track"])):
            lf.potential("k*x^2", **keywords)


@pytest.mark.parametrize(("model", "plain"), [("D0*exp(g)", "exp(g)"), ("D0 + g", "g")])
def test_a_parameter_that_only_acts_with_the_mean_changes_nothing(rng, model, plain):
    found = engine(noisy(walkers(rng, 40, 40, 0.3, dim=1)[0], 0.2, rng), 1.0)
    found.infer_force(lf.monomials(0))
    plain = found.infer_diffusion(lf.formula(plain, per_track="g")).spread["g"]
    fit = found.infer_diffusion(lf.formula(model, per_track="g"))
    assert "unidentified" in fit.codes
    assert abs(fit.spread["g"].value - plain.value) < 0.05 * plain.stderr
    assert fit.spread["g"].stderr == pytest.approx(plain.stderr, rel=0.05)


@pytest.mark.parametrize("unit", [1e-6, 1e-3, 1, 1e3])
def test_the_tracks_that_differ_tell_a_floor_under_D_from_the_rest(rng, unit):
    D = 1 + np.exp(1.5 * rng.standard_normal((200, 1)))
    X = np.cumsum(np.sqrt(2 * D) * rng.standard_normal((60, *D.shape)), axis=0)
    X = unit * (X - X[0] + rng.uniform(0, 100, D.shape))
    (found := engine(X, 1.0)).infer_force(lf.monomials(0), Lambda=0.0)
    fit = found.infer_diffusion(lf.formula("D0 + exp(g)", per_track="g"))
    assert np.abs(errors(fit, D0=unit**2, g=2 * np.log(unit), spread_g=1.5)).max() < 3
    assert_size(fit.derive("D0").stderr / unit**2, 0.055)


@pytest.mark.parametrize("seed", range(4))
def test_tracks_with_inertia_and_their_own_D_may_all_leave_one_point(seed):
    rng, fine = np.random.default_rng(seed), 20
    D, h = np.exp(0.6 * rng.standard_normal((200, 1))), 0.3 / fine
    v = [D**0.5 * rng.standard_normal(D.shape)]
    for kick in rng.standard_normal((14 * fine, *D.shape)):
        v.append(np.exp(-h) * v[-1] + np.sqrt(-D * np.expm1(-2 * h)) * kick)
    X = noisy(cumulative_trapezoid(v, dx=h, axis=0, initial=0)[::fine], 0.02, rng)
    found = lf.UnderdampedLangevinInference(lf.Tracks.from_arrays(X, dt=0.3, exposure=0))
    found.infer_force("-b*v")
    fit = found.infer_diffusion(OWN_D)
    assert "unsettled" not in fit.codes
    assert np.abs(errors(fit, b=1, g=0, spread_g=0.6)).max() < 3.5
    assert_size(fit.spread["g"].stderr, 0.05)
