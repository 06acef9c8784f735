"""Pooled datasets each have their own measurement noise, unless they are alike and agree on it."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner
from systems import (
    ROTATING_TRAP,
    SPRING,
    assert_size,
    assert_standard_normal,
    linear,
    noisy,
    nonlinear,
    well,
)

import langevinfit as lf
from langevinfit.cli.options import main
from langevinfit.data import source
from langevinfit.estimators import pooling

Overdamped, Underdamped = lf.OverdampedLangevinInference, lf.UnderdampedLangevinInference
MICROSCOPES = (0.1, 0.01), (0.2, 0.1)  # the noise and the time step of each


def recording(rng, noise, dt, frames=200, tracks=10, A=-1.0, D=1.0, exposure=0.0):
    X = noisy(linear(A, D, [dt] * frames, tracks, rng), noise, rng)
    return lf.Tracks.from_arrays(X, dt=dt, exposure=exposure)


def pooled(rng, microscopes=MICROSCOPES, **keywords):
    return lf.Tracks.concat(recording(rng, *own, **keywords) for own in microscopes)


def with_errors(rng, factors=((2.0, 0.01), (0.7, 0.1), (1.5, 0.1))):
    parts = []
    for factor, dt in factors:
        X = linear(-1, 1, [dt] * 300, 8, rng)
        errors = 0.15 * rng.uniform(0.5, 1.5, X.shape)
        X = noisy(X, factor * errors, rng)
        parts.append(lf.Tracks.from_arrays(X, dt=dt, errors=errors, exposure=0))
    return lf.Tracks.concat(parts)


def misses(fit, truth):
    found = [fit.derive(name) for name in truth]
    return [(own.value - truth[name]) / own.stderr for own, name in zip(found, truth, strict=True)]


def n_noises(fit):
    return len(np.unique(fit.dataset_Lambda_stderr, axis=0))


@pytest.mark.parametrize("eiv", ["auto", True])
def test_two_microscopes(rng, eiv):
    truth = {"k": 1, "D": 1, "Lambda[0]": 0.01, "Lambda[1]": 0.04, "Lambda": 0.025}
    fits = [Overdamped(pooled(rng)).infer_force("-k*x", eiv=eiv) for _ in range(25)]
    assert_standard_normal([misses(fit, truth) for fit in fits])
    assert_size([fit.D_stderr for fit in fits], 0.05)
    assert all("separate noise" in fit.codes for fit in fits)
    assert sum("unlike D" in fit.codes for fit in fits) <= 1


@pytest.mark.parametrize("eiv", ["auto", True])
def test_a_double_well_from_three_microscopes(rng, eiv):
    engine = Overdamped(
        lf.Tracks.concat(
            lf.Tracks.from_arrays(noisy(nonlinear(well, 0.5, dt, 200, 20, rng), noise, rng), dt=dt)
            for noise, dt in [(0.15, 0.01), (0.08, 0.05), (0.02, 0.1)]
        )
    )
    truth = {"a": 1, "b": 1, "D": 0.5, "Lambda[0]": 0.15**2, "Lambda[1]": 0.08**2}
    assert np.abs(misses(engine.infer_force("a*x - b*x^3", eiv=eiv), truth)).max() < 3.2
    shared = engine.infer_force("a*x - b*x^3", eiv=eiv, dataset_noise="shared")
    assert shared.D.item() < 0.45
    assert n_noises(shared) == 1


@pytest.mark.parametrize("eiv", ["auto", True])
def test_inertia(rng, eiv):
    tracks = pooled(rng, [(0.03, 0.05), (0.01, 0.2)], A=SPRING, tracks=20, exposure=None)
    fit = Underdamped(tracks).infer_force("-k*x - g*v", eiv=eiv)
    truth = {"k": 1, "g": 0.5, "D": 1, "Lambda[0]": 0.03**2, "Lambda[1]": 0.01**2}
    assert np.abs(misses(fit, truth)).max() < 3.2
    assert "blur found" not in fit.codes
    assert lf.choose_dynamics(tracks).name == "underdamped"


def test_each_dataset_has_its_own_factor_on_the_errors(rng):
    fit = Overdamped(with_errors(rng)).infer_force("-k*x")
    relative = (fit.dataset_Lambda_stderr / fit.dataset_Lambda).ravel()
    squares = fit.dataset_error_scale**2
    assert np.all(np.abs(squares - np.square([2.0, 0.7, 1.5])) < 3.2 * relative * squares)
    assert relative[0] < 0.05
    assert fit.error_scale == pytest.approx(np.sqrt(np.mean(fit.dataset_error_scale**2)))
    assert abs(misses(fit, {"D": 1})[0]) < 3
    again = Overdamped(fit.simulate(0)).infer_force("-k*x")
    apart = (again.dataset_Lambda - fit.dataset_Lambda) / fit.dataset_Lambda_stderr
    assert np.abs(apart).max() < 3.5


def test_beside_a_fixed_Lambda_each_dataset_has_its_own_blur(rng):
    parts = []
    for dt, lit in [(0.02, 1.0), (0.1, 0.4)]:
        X = noisy(nonlinear(lambda x: -x, 1, dt, 200, 30, rng, open_part=lit, fine=20), 0.02, rng)
        parts.append(lf.Tracks.from_arrays(X, dt=dt))
    fit = Overdamped(lf.Tracks.concat(parts)).infer_force("-k*x", Lambda=0.02**2)
    assert np.abs(misses(fit, {"k": 1, "D": 1})).max() < 3
    assert fit.dataset_Lambda.ravel() == pytest.approx([0.02**2] * 2)
    assert not fit.dataset_Lambda_stderr.any()
    assert not {"shared noise", "separate noise"} & {*fit.codes}


@pytest.mark.parametrize("eiv", ["auto", True])
def test_like_datasets_share_a_noise_only_if_they_agree(rng, eiv):
    def fitted(noises):
        tracks = pooled(rng, [(noise, 0.02) for noise in noises], tracks=4)
        return Overdamped(tracks).infer_force("-k*x", eiv=eiv)

    assert sum("shared noise" in fitted([0.1] * 3).codes for _ in range(20)) >= 16
    assert sum("separate noise" in fitted([0.1, 0.1, 0.14]).codes for _ in range(10)) >= 9


def test_a_difference_in_D_does_not_pass_for_one_in_the_noise(rng):
    parts = [recording(rng, 0.03, 0.02, D=D, exposure=None) for D in (1.0, 0.5)]
    engine = Overdamped(lf.Tracks.concat(parts))
    fit = engine.infer_force("-k*x")
    assert "shared noise" in fit.codes
    assert abs(misses(fit, {"D": 0.75})[0]) < 3
    assert n_noises(engine.infer_diffusion(lf.formula("D0", per_dataset="D0"))) == 2


def test_a_difference_in_D_does_not_pass_for_blur(rng):
    parts = [recording(rng, 0.02, dt, D=D, exposure=None) for D, dt in [(1.4, 0.02), (0.6, 0.05)]]
    engine = Overdamped(lf.Tracks.concat(parts))
    fit = engine.infer_force("-k*x")
    assert not {"blur found", "too smooth"} & {*fit.codes}
    assert "unlike D" in fit.codes
    assert "unlike D" not in engine.infer_diffusion(lf.formula("D0", per_dataset="D0")).codes


def test_a_small_noisy_dataset_is_not_taken_for_mislinks(rng):
    parts = [recording(rng, 0.01, 0.001, tracks=20), recording(rng, 1.0, 0.001, 30, 1)]
    fit = Overdamped(lf.Tracks.concat(parts)).infer_force("-k*x")
    assert fit.outliers.empty
    assert fit.dataset_Lambda[1].item() == pytest.approx(1, rel=0.7)


def test_the_bound_at_zero_does_not_add_up_over_many_datasets(rng):
    engines = [
        Overdamped(pooled(rng, [(0, 0.05)] * 98 + [(0.7, 0.05)] * 2, frames=40, tracks=1))
        for _ in range(8)
    ]
    fits = [engine.infer_force("-k*x") for engine in engines]
    assert abs(np.mean([misses(fit, {"D": 1}) for fit in fits])) < 1
    assert_size([fit.D_stderr for fit in fits], 0.05)
    assert all(fit.dataset_Lambda[-2:].min() > 0.15 > fit.dataset_Lambda[:-2].max() for fit in fits)
    forced = engines[0].infer_force("-k*x", dataset_noise="separate")
    assert n_noises(forced) == 100
    assert "greatest, in dataset 9" in str(forced)


def test_too_many_noises_are_grouped_by_the_size_of_the_steps(rng, monkeypatch):
    monkeypatch.setattr(pooling, "_MOST_PARAMETERS", 3)
    fit = Overdamped(pooled(rng, [(0.1, 0.01), (1.0, 0.01)] * 3, tracks=4)).infer_force("-k*x")
    assert n_noises(fit) == 2
    assert np.abs(misses(fit, {"D": 1, "Lambda[4]": 0.01, "Lambda[5]": 1})).max() < 3


def test_datasets_too_small_for_a_noise_of_their_own(rng):
    lone = lf.Tracks.from_arrays(np.zeros((1, 2, 1)), dt=0.3, exposure=0)
    tracks = lf.Tracks.concat([lone, pooled(rng), recording(rng, 0.2, 0.2, 3, 1)])
    each = Overdamped(tracks).infer_force("-k*x").dataset_Lambda.ravel()
    assert each[3] == each[2] != each[1]
    assert np.isfinite(each).all()


def test_single_steps_share_their_noise_or_show_no_D(rng):
    engine = Overdamped(pooled(rng, [(0.1, 0.02), (0.1, 0.1)], frames=1, tracks=1000))
    fit = engine.infer_force("-k*x")
    assert "shared noise" in fit.codes
    assert abs(misses(fit, {"D": 1})[0]) < 3
    with pytest.raises(lf.NotIdentifiableError, match="too short"):
        engine.infer_force("-k*x", dataset_noise="separate")


def test_order_units_chunks_and_workers_change_nothing(rng, tmp_path, monkeypatch):
    parts = [recording(rng, *own) for own in [*MICROSCOPES, (0.3, 0.1), (0.1, 0.011)]]
    fit = Overdamped(lf.Tracks.concat(parts)).infer_force("-k*x")

    def assert_same(each):
        assert np.abs((each - fit.dataset_Lambda) / fit.dataset_Lambda_stderr).max() < 0.05

    scaled = (
        lf.Tracks.from_arrays(1e3 * own.to_array() + 7, dt=60 * own.interval[1], exposure=0)
        for own in parts[::-1]
    )
    assert_same(Overdamped(lf.Tracks.concat(scaled)).infer_force("-k*x").dataset_Lambda[::-1] / 1e6)
    for index, own in enumerate(parts):
        own.save(tmp_path / f"{index}.csv")
    with ThreadPoolExecutor(1) as pool:
        found = Overdamped(lf.Files(tmp_path), executor=pool).infer_force("-k*x")
    assert_same(found.dataset_Lambda)
    monkeypatch.setattr(source, "PIECE_NUMBERS", 0)
    monkeypatch.setattr(source, "FEWEST_ROWS", 1100)
    found = Overdamped(lf.Tracks.concat(parts)).infer_force("-k*x")
    assert len(found.data.chunks) > len(parts)
    assert_same(found.dataset_Lambda)


@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize("eiv", ["auto", True])
def test_a_model_of_the_diffusion_keeps_the_noises(rng, eiv, refit):
    engine = Overdamped(pooled(rng))
    before = engine.infer_force("-k*x", eiv=eiv)
    fit = engine.infer_diffusion("D0 + c*x^2", refit_force=refit)
    assert np.abs(misses(fit, {"D0": 1, "c": 0, "Lambda[0]": 0.01, "Lambda[1]": 0.04})).max() < 3.2
    assert fit.dataset_Lambda_stderr == pytest.approx(before.dataset_Lambda_stderr, rel=0.2)


@pytest.mark.parametrize("kind", ["filter", "skip-trick", "errors"])
def test_a_pooled_fit_simulates_diagnoses_and_saves(rng, kind, tmp_path):
    if kind == "errors":
        fit, name = Overdamped(with_errors(rng)).infer_force("-k*x"), "Lambda"
    else:
        microscopes = [(np.array([0.1, 0.2]), 0.01), (np.array([0.4, 0.2]), 0.1)]
        engine = Overdamped(pooled(rng, microscopes, A=ROTATING_TRAP, D=np.eye(2)))
        fit = engine.infer_force(lf.monomials(1, 2), eiv=kind != "filter" or "auto")
        name = "Lambdaxx"
        assert np.abs(misses(fit, {"Lambdaxx[1]": 0.16, "Lambdayy[0]": 0.04})).max() < 3.2
    assert "in dataset 1" in str(fit)
    assert not fit.diagnose().findings
    own = fit.derive(f"{name}[1]")
    assert own.stderr == pytest.approx(fit.dataset_Lambda_stderr[1, 0, 0])
    repeats = fit.bootstrap(4, seed=0).samples[f"{name}[1]"]
    assert abs(repeats.mean() - own.value) < 2 * own.stderr

    fit.save(tmp_path / "fit.json")
    loaded, ratio = lf.load(tmp_path / "fit.json"), f"{name}[1] / {name}[0] / {name}"
    assert str(loaded) == str(fit)
    assert loaded.derive(ratio).to_dict() == pytest.approx(fit.derive(ratio).to_dict())
    np.testing.assert_allclose(loaded.simulate(1).positions, fit.simulate(1).positions, atol=1e-9)
    np.testing.assert_allclose(loaded.smooth()["x_std"], fit.smooth()["x_std"], rtol=1e-6)
    assert loaded.score(fit.tracks) == pytest.approx(fit.score(fit.tracks))
    expected = fit.log_likelihood / fit.n_observations * fit.tracks.dim
    assert fit.score(fit.tracks).log_likelihood == pytest.approx(expected, abs=0.02)


def test_the_command(rng, tmp_path):
    for index, own in enumerate(MICROSCOPES):
        recording(rng, *own).save(tmp_path / f"{index}.csv")
    given = ["fit", *map(str, sorted(tmp_path.iterdir())), "--json", str(tmp_path / "a.json")]
    for option, count in [("auto", 2), ("shared", 1)]:
        done = CliRunner().invoke(
            main, [*given, "--dataset-noise", option, "--derive", "Lambda[1]"]
        )
        assert done.exit_code == 0, done.output
        assert (
            len(np.unique(json.loads((tmp_path / "a.json").read_text())["dataset_Lambda"])) == count
        )
    refused = CliRunner().invoke(main, [*given, "--dataset-noise", "separate", "--no-noise"])
    assert "Leave out --dataset-noise" in refused.output


@pytest.mark.parametrize("held", [{"Lambda": 0.01}, {"eiv": False}])
def test_a_noise_that_is_not_fitted_cannot_be_separate(rng, held):
    engine = Overdamped(pooled(rng))
    with pytest.raises(lf.InputError, match="no noise is fitted"):
        engine.infer_force("-k*x", dataset_noise="separate", **held)
    with pytest.raises(lf.InputError, match="dataset_noise must be one of"):
        engine.infer_force("-k*x", dataset_noise=True)


@pytest.mark.parametrize("eiv", ["auto", True])
def test_interacting_particles(rng, eiv):
    pairs = lf.radial_pairs(["exp(-r^2)"], 2, cutoff=2.0, box=5.0)
    parts = [
        lf.simulate(pairs, [3.0], D=0.3, dt=dt, n_frames=60, n_tracks=10, seed=rng).degrade(
            noise, seed=rng
        )
        for noise, dt in [(0.08, 0.005), (0.03, 0.02)]
    ]
    fit = Overdamped(lf.Tracks.concat(parts)).infer_force(pairs, eiv=eiv)
    truth = {"Dxx": 0.3, "Dyy": 0.3, "Lambdaxx[0]": 0.08**2, "Lambdayy[1]": 0.03**2}
    assert np.abs(misses(fit, truth)).max() < 3.2
