"""Spectral lines in the measurement. Simulated data, but for the public recording."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.signal import lfilter

import langevinfit as lf
from langevinfit.cli import main
from langevinfit.data import source

RATE, KEPT = 150, 0.9
K = -np.log(KEPT) * RATE
D = K / (1 - KEPT**2)  # for kicks of unit size


def trap(rng, shape=(1500, 3)):
    return lfilter([1], [1, -KEPT], rng.standard_normal(shape), axis=0)


def hum(shape, frequency=17.0, size=1.0, phases=0.0):
    cycles = frequency / RATE * np.arange(shape[0])[:, None] + np.zeros(shape[1])
    return size * np.cos(2 * np.pi * cycles + phases)


def tracks_of(x, dt=1 / RATE):
    return replace(lf.Tracks.from_arrays(x[..., None], dt=dt, exposure=0), time_unit="s")


def fitted(x, force="-k*x", **keywords):
    return lf.OverdampedLangevinInference(tracks_of(x)).infer_force(force, **keywords)


@pytest.fixture(scope="module")
def humming():
    rng = np.random.default_rng(3)
    x = trap(rng) + 0.3 * rng.standard_normal((1500, 3)) + hum((1500, 3), phases=[0.5, 2, -2])
    return x, fitted(x)


def test_a_line_is_found_named_and_fitted(humming):
    x, fit = humming
    lines = fit.lines
    assert "17 Hz" in fit.notes[fit.codes.index("lines")]
    assert abs(lines.frequency[0] - 17) < 3 * lines.frequency_std[0] < 0.02
    assert lines.track.tolist() == [0, 1, 2]
    assert np.all(np.abs(lines.x_amplitude - 1) < 3 * lines.x_amplitude_std)
    assert lines.x_phase.to_numpy() == pytest.approx([0.5, 2, -2], abs=0.3)
    assert fit.diagnose().passed
    without = fitted(x, lines=False)
    assert without.lines.empty
    assert without.D.item() > 1.1 * fit.D.item()
    assert "lines=" in without.diagnose().findings[0].next_step


def test_D_and_the_amplitudes_have_honest_errors(rng):
    scores, amplitudes = [], []
    for _ in range(30):
        x = trap(rng, (64, 24)) + hum((64, 24), 31, phases=7 * rng.random(24))
        fit = fitted(x + 0.4 * rng.standard_normal(x.shape))
        scores.append((fit.D.item() - D) / fit.D_stderr.item())
        amplitudes += [*(fit.lines.x_amplitude - 1) / fit.lines.x_amplitude_std]
    assert len(amplitudes) == 30 * 24
    assert np.mean(scores) == pytest.approx(0, abs=0.55)
    assert np.std(scores) == pytest.approx(1, abs=0.35)
    assert np.std(amplitudes) == pytest.approx(1, abs=0.1)


def test_the_pieces_are_as_long_as_the_phase_lasts(rng):
    shared = fitted(trap(rng) + hum((1500, 3)) + hum((1500, 3), 50, 0.4)).lines
    assert shared.frequency.tolist() == pytest.approx([17, 50], abs=0.01)
    assert shared.track.tolist() == [None, None]
    phases = 0.03 * rng.standard_normal((8000, 1)).cumsum(axis=0)
    wandering = fitted(trap(rng, (8000, 1)) + hum((8000, 1), phases=phases))
    assert len(wandering.lines) > 3
    assert wandering.D.item() == pytest.approx(D, rel=0.06)


def test_none_is_found_in_plain_motion_or_under_a_wandering_stage(rng):
    plain = [trap(rng, shape) for shape in [(1000, 1), (100, 10)] * 20]
    stages = [trap(rng, (200, 10)) + 2 * trap(rng, (200, 1)) for _ in range(10)]
    assert sum("lines" in fitted(x).codes for x in plain + stages) <= 1


@pytest.mark.parametrize(
    ("truth", "force", "D"),
    [
        ("-4*x - 0.01*v", "-k*x - g*v", 1.0),
        ("2*(1 - x^2)*v - x", "-k*x - g*v", 0.002),
        ("-x^3 + 4*sin(2*t)", "-k*x + f*sin(2*t) + h*cos(2*t)", 0.1),
    ],
    ids=["resonance", "harmonics of a limit cycle", "harmonics of a drive"],
)
def test_the_motion_is_not_taken_for_a_line(rng, truth, force, D):
    tracks = lf.simulate(truth, D=D, dt=0.1, n_frames=2000, burn_in=100, seed=rng)
    kind = lf.UnderdampedLangevinInference if "v" in force else lf.OverdampedLangevinInference
    assert kind(tracks.degrade(noise=0.01, seed=rng)).infer_force(force).lines.empty


def test_a_given_line_may_be_aliased_or_dominate(rng):
    x = trap(rng) + hum((1500, 3), 100, 30.0)
    fit = fitted(x, lines=[100])
    assert fit.lines.x_amplitude.tolist() == pytest.approx([30], abs=0.1)
    assert fit.D.item() == pytest.approx(D, rel=0.12)


def test_nothing_depends_on_units_origin_order_or_chunks(humming, monkeypatch):
    x, fit = humming
    monkeypatch.setattr(source, "PIECE_NUMBERS", 0)
    monkeypatch.setattr(source, "FEWEST_ROWS", 1600)
    y, t = 1e3 * x[:, ::-1, None], 5e3 + 1e3 * np.arange(len(x)) / RATE
    other = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(y, t=t, exposure=0))
    other = other.infer_force("-k*x")
    assert len(other.data.chunks) == 3
    assert other.D.item() / 1e3 == pytest.approx(fit.D.item(), rel=1e-3)
    assert 1e3 * other.lines.frequency[0] == pytest.approx(fit.lines.frequency[0], rel=1e-6)
    assert other.lines.x_phase[::-1].tolist() == pytest.approx(fit.lines.x_phase.tolist(), abs=1e-3)
    assert other.diagnose().passed
    shifted = fitted(x + 1e4, "c - k*x")
    assert shifted.D.item() == pytest.approx(fitted(x, "c - k*x").D.item(), rel=1e-4)


def test_later_steps_keep_the_line(humming):
    x, first = humming
    engine = lf.OverdampedLangevinInference(tracks_of(x))
    engine.infer_force(lf.monomials(2))
    steps = engine.sparsify_force, engine.infer_diffusion, engine.infer_states, engine.infer_drift
    for fit in (step() for step in steps):
        assert fit.codes.count("lines") == 1
        assert fit.lines.frequency[0] == pytest.approx(17, abs=0.01)
        assert abs(fit.D.item() - first.D.item()) < 2 * fit.D_stderr.item()
    own = fitted(x + np.array([-5, 0, 5]), lf.formula("-k*(x - c)", per_track="c"), lines=17)
    assert own.D.item() == pytest.approx(first.D.item(), rel=0.01)


def test_it_scores_simulates_and_is_saved_whole(humming, tmp_path):
    x, fit = humming
    fit.save(tmp_path / "fit.json")
    loaded = lf.load(tmp_path / "fit.json")
    assert str(loaded) == str(fit)
    pd.testing.assert_frame_equal(loaded.lines, fit.lines)
    assert json.loads(json.dumps(fit.to_dict()))["lines"] == fit.lines.to_dict("list")
    again = loaded.simulate(0)
    refit = lf.OverdampedLangevinInference(again).infer_force("-k*x")
    assert refit.lines.x_phase.to_numpy() == pytest.approx(fit.lines.x_phase.to_numpy(), abs=0.3)
    assert (
        fit.score(again).log_likelihood > fitted(x, lines=False).score(again).log_likelihood + 0.05
    )
    assert lf.plot_lines(fit).lines[0].get_ydata() == pytest.approx(
        fit.lines.x_amplitude.to_numpy()
    )


def test_the_command_finds_gives_and_omits_them(humming, tmp_path):
    np.savetxt(path := tmp_path / "beads.txt", humming[0][:500])

    def run(*options):
        reading = f"--layout columns --dt {1 / RATE} --time-unit s --dynamics overdamped".split()
        return CliRunner().invoke(main, ["fit", str(path), *reading, *options])

    assert "--no-lines" in run().stdout
    assert "a line at 133 Hz" in run("--lines", "133").stdout
    assert "with --lines to" in " ".join(run("--no-lines").stdout.split())
    assert run("--lines", "50", "--no-lines").exit_code


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"lines": [-1]}, "positive frequencies"),
        ({"lines": "hum"}, "lines"),
        ({"lines": RATE}, "looks like a constant"),
        ({"lines": [50, 100]}, "looks like one at 50"),
        ({"lines": True, "eiv": True}, "only by the filter"),
    ],
)
def test_what_cannot_be_done_is_refused(humming, keywords, message):
    with pytest.raises(lf.InputError, match=message):
        fitted(humming[0], **keywords)


def test_mains_hum_on_the_ring(recordings):
    angles = np.loadtxt(recordings / "ring.txt")[:, :6]
    fit = fitted(angles, lf.monomials(0))
    assert "49.98 Hz" in fit.notes[fit.codes.index("lines")]


def test_a_line_beside_a_curved_force_and_a_memory(rng):
    x = trap(rng, (800, 2))
    engine = lf.OverdampedLangevinInference(tracks_of(x + hum(x.shape, size=2.0)))
    engine.infer_force("-k*x - b*x^3", lines=17.0)
    k = engine.infer_memory("friction", n=1).derive("k")
    assert abs(k.value - K) < 3.5 * k.stderr < 2 * K


def test_a_line_is_found_although_one_coordinate_is_lost_for_long(rng):
    x = np.stack([trap(rng, (6000, 1)) + hum((6000, 1)) for _ in "xy"], axis=-1)
    x[2000:4000, 0, 1] = np.nan
    fit = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(x, dt=1 / RATE)).infer_force(
        ["-k*x", "-k*y"]
    )
    assert "lines" in fit.codes
    assert fit.params["k"] == pytest.approx(K, rel=0.15)
