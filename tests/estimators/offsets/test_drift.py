"""A drift that simultaneous tracks share. Simulated data."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.signal import lfilter

import langevinfit as lf
from langevinfit.cli import main


def on_stage(rng, frames=300, count=3, rate=0.0, D=0.5, step=1.4, creep=0.3, noise=0.3):
    """Positions (frames, tracks, 1) one unit of time apart, and the stage's path."""
    kept = np.exp(-rate)
    size = np.sqrt(D * (1 - kept**2) / rate) if rate else np.sqrt(2 * D)
    x = lfilter([1], [1, -kept], size * rng.standard_normal((frames + 50, count)), axis=0)[50:]
    stage = np.cumsum(creep + step * rng.standard_normal(frames))
    y = x + (stage - stage[0])[:, None] + noise * rng.standard_normal(x.shape)
    y[1:][rng.random(y[1:].shape) < 0.05] = np.nan
    return y[..., None], stage - stage[0]


def engine_of(y, dt=1.0):
    return lf.OverdampedLangevinInference(lf.Tracks.from_arrays(y, dt=dt, exposure=0))


def within(found, truth, errors=3.0):
    return bool(np.all(np.abs(found.value - np.array(truth)) < errors * found.stderr))


@pytest.fixture(scope="module")
def trapped():
    y, stage = on_stage(np.random.default_rng(2), count=5, rate=0.2)
    engine = engine_of(y)
    engine.infer_force("-k*x")
    return y, stage, engine.infer_drift()


@pytest.mark.study
def test_three_tracks_give_D_with_honest_errors(rng):
    scores = []
    for _ in range(40):
        y, stage = on_stage(rng, 200, rate=0.2)
        fit = engine_of(y).infer_force("-k*x", drift=True)
        last = fit.drift.iloc[-1]
        found = [fit.derive(name) for name in ("D", "k")]
        errors = [
            (own.value - true) / own.stderr for own, true in zip(found, (0.5, 0.2), strict=True)
        ]
        scores.append([*errors, (last.x - stage[int(last.time)]) / last.x_std])
    assert np.mean(scores, axis=0) == pytest.approx(0, abs=0.55)  # subtracting would give D -2.5
    assert np.std(scores, axis=0) == pytest.approx(1, abs=0.35)


def test_a_fit_that_passes_through_no_noise_goes_on(rng):
    phases = 0.7 * np.arange(300)[:, None, None] + np.arange(6)[:, None]
    y = on_stage(rng, count=6, rate=0.2)[0] + np.cos(phases)
    fit = engine_of(y).infer_force("-k*x", drift=True)  # the line first passes for less noise
    assert fit.lines.x_amplitude.to_numpy() == pytest.approx(np.ones(6), abs=0.4)
    assert within(fit.derive("Lambda"), 0.09)
    assert "too smooth" not in fit.codes


def test_the_diagnostics_name_it_and_pass_once_it_is_fitted(rng):
    engine = engine_of(on_stage(rng, 150, 10)[0])
    (finding,) = engine.infer_force(lf.monomials(0)).diagnose().findings
    assert finding.cause == "drift"
    assert "infer_drift" in finding.next_step
    assert engine.infer_drift().diagnose().passed
    assert engine.infer_force(lf.monomials(0)).drift is None


def test_a_creep_is_not_passed_off_as_a_force(rng):
    engine = engine_of(on_stage(rng, count=8, step=0.0, creep=3.0)[0])
    assert engine.infer_force(lf.monomials(0)).derive("`1`").low > 2.5
    fit = engine.infer_drift()
    assert "creep" in fit.codes
    assert fit.derive("`1`").low < 0 < 3 < fit.derive("`1`").high
    assert within(fit.derive("D"), 0.5)
    assert fit.D_stderr.item() < 0.05
    assert engine.infer_states(1).stderr == pytest.approx(fit.stderr)


def test_a_curvature_that_is_only_noise_does_not_settle_a_creep(rng):
    fit = engine_of(on_stage(rng, 150, 8)[0]).infer_force(lf.monomials(3), drift=True)
    assert "creep" in fit.codes
    assert fit.derive("`1`").high > 0.3


def test_a_trap_tells_a_creep_from_a_force(trapped):
    _, stage, fit = trapped
    assert "creep" not in fit.codes
    assert np.std((fit.drift.x - stage)[1:] / fit.drift.x_std[1:]) == pytest.approx(1, abs=0.35)
    assert fit.smooth().x.std() < 3 < np.std(stage)


def test_a_double_well_is_found_under_a_drift(rng):
    options = {"dt": 0.05, "n_frames": 200, "n_tracks": 25, "burn_in": 100, "seed": rng}
    stage = 0.3 * rng.standard_normal((200, 1, 1)).cumsum(axis=0)
    y = lf.simulate("x - x^3", D=0.5, **options).to_array() + stage - stage[0]
    engine = engine_of(y + 0.05 * rng.standard_normal(y.shape), 0.05)
    engine.infer_force(lf.monomials(3))
    engine.sparsify_force()
    fit = engine.infer_drift()  # which selects again
    assert list(fit.params) == ["x", "x^3"]
    assert within(fit.derive("`x^3`"), -1)
    assert within(fit.derive("D"), 0.5)
    assert "few simultaneous tracks" not in fit.codes
    few = engine_of(y[:, :4], 0.05).infer_force("a*x - b*x^3", drift=True)
    assert "few simultaneous tracks" in few.diagnose().warnings


def test_each_dataset_has_its_own_and_a_pause_is_harmless(rng):
    (a, first), (b, second) = (on_stage(rng, 150, 6, 0.3, creep=creep) for creep in (1, -1))
    b = np.concatenate([b, b], axis=1)
    b[60:, :6] = b[:80, 6:] = np.nan
    tracks = lf.Tracks.concat([lf.Tracks.from_arrays(y, dt=1.0, exposure=0) for y in (a, b)])
    fit = lf.OverdampedLangevinInference(tracks).infer_force("-k*x", drift=True)
    ends = fit.drift.groupby("dataset").last()
    assert np.all(np.abs(ends.x - [first[-1], second[-1]]) < 3 * ends.x_std)
    assert within(fit.derive("D"), 0.5)


def test_a_mislink_is_left_out_and_does_not_move_the_drift(trapped):
    y, _, clean = trapped
    y = y.copy()
    y[100, 2] = np.nanmean(y[100]) + 14
    fit = engine_of(y).infer_force("-k*x", drift=True)
    assert fit.outliers[["frame", "x"]].to_numpy().tolist() == [[100, pytest.approx(y[100, 2, 0])]]
    assert np.abs(fit.drift.x - clean.drift.x).max() < 1


def test_nothing_depends_on_units_origin_order_or_blocks(trapped):
    y, _, fit = trapped
    tracks = lf.Tracks.from_arrays(1e-3 * y[:, ::-1], t=7 + 0.01 * np.arange(len(y)), exposure=0)
    other = lf.OverdampedLangevinInference(tracks, 1e-4).infer_force("-k*x", drift=True)
    assert other.D.item() * 1e4 == pytest.approx(fit.D.item(), rel=1e-3)
    assert other.stderr / 100 == pytest.approx(fit.stderr, rel=1e-3)
    assert 1e3 * other.drift.x.to_numpy() == pytest.approx(fit.drift.x.to_numpy(), abs=1e-2)
    here, there = (engine_of(y + c).infer_force("c - k*x", drift=True) for c in (0, 1e4))
    assert there.params["k"] == pytest.approx(here.params["k"], rel=1e-4)


def test_later_steps_keep_the_drift(rng):
    y, _ = on_stage(rng, 200, 12, 0.2, D=np.exp(0.5 * np.linspace(-1.6, 1.6, 12)))
    engine = engine_of(y)
    engine.infer_force("-k*x", drift=True)
    fit = engine.infer_diffusion(lf.formula("exp(g)", per_track="g"))
    assert len(fit.drift) == 200
    assert within(fit.derive("g"), 0)
    assert within(fit.spread["g"], 0.5)


def test_slow_states_stay_slow(rng):
    y, _ = on_stage(rng, 150, 12, D=np.repeat([0.02, 1.0], 6), noise=0.05)
    engine = engine_of(y)
    engine.infer_force(lf.monomials(0))
    engine.infer_states(2, switching=False)
    fit = engine.infer_drift()
    assert within(fit.states.D, [0.02, 1.0])
    assert fit.states.D.stderr[0] < 0.004
    assert {"drift", "creep"} <= {*fit.codes}
    assert fit.stderr.item() > 0.3
    assert "scale" not in fit.diagnose().causes


def test_it_prints_simulates_and_is_saved_whole(trapped, tmp_path):
    fit = trapped[2]
    fit.save(tmp_path / "fit.json")
    loaded = lf.load(tmp_path / "fit.json")
    assert "Drift: spans" in str(fit)
    assert str(loaded) == str(fit)
    pd.testing.assert_frame_equal(loaded.drift, fit.drift)
    pd.testing.assert_frame_equal(loaded.smooth(), fit.smooth(), atol=1e-6)
    pd.testing.assert_frame_equal(
        pd.DataFrame(json.loads(json.dumps(fit.to_dict()))["drift"]), fit.drift
    )
    assert np.array_equal(loaded.tracks.positions, fit.tracks.positions)
    simulated = np.nanmean(loaded.simulate(0).to_array(), axis=(1, 2))
    assert np.std(simulated - fit.drift.x) < 1.5 < np.std(simulated) / 5
    assert fit.bootstrap(3, seed=0).samples["D"].to_numpy() == pytest.approx(0.5, abs=0.25)
    assert lf.plot_drift(fit).lines[0].get_ydata() == pytest.approx(fit.drift.x.to_numpy())


def test_the_command_fits_it(trapped, tmp_path):
    y, _, fit = trapped
    np.savetxt(tmp_path / "beads.txt", y[..., 0])
    options = ["--layout=columns", "--dt=1", "--exposure=0", "--force=-k*x", "--drift", "--json"]
    paths = str(tmp_path / "beads.txt"), str(tmp_path / "fit.json")
    result = CliRunner().invoke(main, ["fit", paths[0], *options, paths[1]])
    assert result.exit_code == 0
    written = json.loads((tmp_path / "fit.json").read_text())
    assert written["drift"]["x"] == pytest.approx(fit.drift.x.tolist(), abs=1e-6)


def test_what_cannot_be_done_is_refused(trapped):
    y, _, fit = trapped
    apart = lf.Tracks.concat([lf.Tracks.from_arrays(own, dt=1.0) for own in y.swapaxes(0, 1)])
    engine = lf.OverdampedLangevinInference(apart)
    with pytest.raises(lf.InputError, match="no fit yet"):
        engine.infer_drift()
    before = engine.infer_force(lf.monomials(0))
    with pytest.raises(lf.NotIdentifiableError, match="recorded at the same times"):
        engine.infer_drift()
    assert engine.fit is before
    with pytest.raises(lf.InputError, match="only by the filter"):
        engine_of(y).infer_force("-k*x", eiv=True, drift=True)
    with pytest.raises(lf.InputError, match="cannot be scored"):
        fit.score()
    with pytest.raises(lf.InputError, match="share a drift"):
        fit.bootstrap(2, "tracks")
    with pytest.raises(lf.InputError, match="no drift"):
        lf.plot_drift(before)
