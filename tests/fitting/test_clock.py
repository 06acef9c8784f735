"""Uneven time stamps: a regular camera's delays are taken out, and true times are kept."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from systems import SPRING, assert_size, driven, linear, noisy

import langevinfit as lf
from langevinfit.cli import main

DT, N = 0.1, 3000
FRAMES = np.arange(N)
Overdamped, Underdamped = lf.OverdampedLangevinInference, lf.UnderdampedLangevinInference


def late(frames, rng, jitter=0.2):
    return np.sort(frames + jitter * rng.standard_normal(len(frames)))


def recorded(true, stamps, rng, tracks=1, inertia=False, **keywords):
    """A trap, or a spring, with k = D = 1. Both times are in frames."""
    path = linear(SPRING if inertia else -1, 1, np.round(DT * np.diff(true), 9), tracks, rng)
    positions = noisy(path, 0.003 if inertia else 0.03, rng)
    return lf.Tracks.from_arrays(positions, t=DT * stamps, **keywords)


def verdicts(fit):
    return tuple(code for code in fit.codes if code in ("regular clock", "stamps kept"))


def assert_right(fit):
    for name in ("k", "D"):
        assert abs(fit.derive(name).value - 1) < 3.5 * fit.derive(name).stderr


@pytest.mark.parametrize("inertia", [False, True])
@pytest.mark.parametrize("camera_jitters", [False, True])
def test_the_motion_tells_late_stamps_from_late_frames(rng, inertia, camera_jitters):
    stamps = late(FRAMES, rng)
    tracks = recorded(
        stamps if camera_jitters else FRAMES, stamps, rng, inertia=inertia, exposure=0
    )
    engine = (Underdamped if inertia else Overdamped)(tracks)
    fit = engine.infer_force("-k*x - g*v" if inertia else "-k*x")
    assert lf.choose_dynamics(tracks).name == fit.dynamics
    assert verdicts(fit) == ("stamps kept" if camera_jitters else "regular clock",)
    assert np.allclose(fit.tracks.time, tracks.time if camera_jitters else DT * FRAMES, atol=0.003)
    assert_right(fit)
    assert_size(fit.D_stderr, 0.038 if camera_jitters or inertia else 0.052)


def dropped(rng):
    frames = np.flatnonzero(rng.random(N) > 0.2)
    return frames, late(frames, rng, 0.15)


def drifting(rng):
    frames = np.flatnonzero(rng.random(N) > 0.05)
    return frames, late(frames + np.sin(frames / 500), rng, 0.15)


def slowing(rng):
    true = np.cumsum(np.linspace(0.9, 1.1, N))
    return true, late(true, rng, 0.1)


def buffered(rng):
    return FRAMES, np.maximum.accumulate(0.9 * FRAMES + rng.exponential(0.4, N)) + 0.1 * FRAMES


def coarse(rng):
    return FRAMES, np.ceil((FRAMES + 0.1 * rng.random(N)) / 0.468) * 0.468


def paused(rng):
    true = FRAMES + 333.4 * (FRAMES > N / 2)
    return true, late(true, rng, 0.03)


@pytest.mark.parametrize("clock", [dropped, drifting, slowing, buffered, coarse, paused])
def test_the_true_steps_are_recovered(rng, clock):
    true, stamps = clock(rng)
    fit = Overdamped(recorded(true, stamps + 1e9, rng)).infer_force("-k*x")
    assert "regular clock" in fit.codes
    assert np.mean(np.abs(fit.tracks.interval[1:] / DT - np.diff(true)) > 0.02) < 0.02
    assert_right(fit)


@pytest.mark.parametrize("spacing", ["exponential", "uniform", "scheduled"])
def test_irregular_sampling_keeps_its_stamps(rng, spacing):
    steps = {
        "exponential": rng.exponential(1, N) + 0.01,
        "uniform": rng.uniform(0.5, 1.5, N),
        "scheduled": np.resize([1, 1, 3.3], N),
    }
    tracks = recorded(*[np.cumsum(steps[spacing])] * 2, rng)
    fit = Overdamped(tracks).infer_force("-k*x")
    assert fit.tracks is tracks
    assert verdicts(fit) == (("stamps kept",) if spacing == "scheduled" else ())


@pytest.mark.parametrize("shared", [True, False])
def test_many_short_tracks(rng, shared):
    """They blink and overlap in time, with the camera's stamps or each with its own."""
    stamps, times = late(np.arange(600), rng, 0.15), []
    for first in rng.integers(0, 580, 250):
        own = first + np.arange(15)
        times.append(DT * (stamps[own] if shared else late(own, rng, 0.15)))
    positions = noisy(linear(-1, 1, [DT] * 14, 250, rng), 0.03, rng)
    positions[rng.random((15, 250)) < 0.1] = np.nan
    fit = Overdamped(lf.Tracks.from_arrays([*positions.swapaxes(0, 1)], t=times)).infer_force(
        "-k*x"
    )
    frames = np.diff(fit.tracks.frame, prepend=0)
    assert np.nanmax(np.abs(fit.tracks.interval / frames - DT)) < 0.002
    assert (len(np.unique(fit.tracks.time)) <= 600) == shared
    assert_right(fit)


def test_a_column_of_frames_settles_what_was_dropped(rng):
    frames = np.flatnonzero(rng.random(N) > 0.1)
    tracks = recorded(frames, late(frames, rng, 0.45), rng)
    table = pd.DataFrame({"frame": frames, "time": tracks.time, "x": tracks.positions[:, 0]})
    fit = Overdamped(lf.Tracks.from_dataframe(table)).infer_force("-k*x")
    assert np.allclose(fit.tracks.interval[1:], DT * np.diff(frames), rtol=1e-3)


def test_the_stamps_do_not_win_because_the_grid_is_refused(rng):
    """A stiff trap, whose rate these frames barely resolve. Jitter would make it seem slower."""
    on_grid = []
    for _ in range(10):
        x = noisy(linear(-1, 1, [1.5] * (N - 1), 1, rng), 0.1, rng)
        tracks = lf.Tracks.from_arrays(x, t=1.5 * late(FRAMES, rng), exposure=0)
        with suppress(lf.NotIdentifiableError):
            fit = Overdamped(tracks).infer_force("-k*x")
            on_grid.append("regular clock" in fit.codes)
    assert on_grid.count(False) <= 1 < len(on_grid)


def test_short_datasets_vote_together(rng):
    parts = [recorded(FRAMES[:120], late(FRAMES[:120], rng, 0.12), rng) for _ in range(12)]
    fit = Overdamped(lf.Tracks.concat(parts)).infer_force("-k*x")
    assert np.nanmax(np.abs(fit.tracks.interval - DT)) < 0.001


def test_each_file_has_its_own_clock_here_and_on_workers(rng, tmp_path):
    for name, jitters, is_true in (("a", 0.2, False), ("b", 0.2, True), ("c", 0, 1), ("d", 0.2, 0)):
        stamps = late(FRAMES[:1000], rng, jitters)
        recorded(stamps if is_true else FRAMES[:1000], stamps, rng).save(tmp_path / f"{name}.csv")
    here = Overdamped(lf.Files(tmp_path)).infer_force("-k*x")
    assert "datasets 0, 3 " in here.notes[here.codes.index("regular clock")]
    assert "dataset 1 " in here.notes[here.codes.index("stamps kept")]
    with ThreadPoolExecutor(1) as pool:
        there = Overdamped(lf.Files(tmp_path), executor=pool).infer_force("-k*x")
    assert there.notes == here.notes
    assert np.array_equal(there.tracks.time, here.tracks.time)
    assert there.tracks.paths == here.tracks.paths != ()
    assert np.allclose(there.D, here.D, rtol=1e-4)


def test_inputs_move_with_their_frames(rng):
    centre = np.sin(3 * DT * FRAMES)
    x = driven(lambda x, t: 5 * (np.sin(3 * t) - x), 0.1, DT, N, 1, rng)
    tracks = lf.Tracks.from_arrays(x, t=DT * late(FRAMES, rng), inputs={"c": centre})
    fit = Overdamped(tracks).infer_force("-k*(x - c)")
    assert np.allclose(fit.tracks.to_dataframe()["c"], centre)
    assert abs(fit.params["k"] - 5) < 3.5 * fit.stderr[0] < 0.6


def test_the_choice_holds_for_all_that_follows(rng, tmp_path):
    tracks = recorded(FRAMES, late(FRAMES, rng), rng)
    engine = Overdamped(tracks)
    first = engine.infer_force(lf.monomials(2))
    engine.infer_diffusion("D0 + c*x^2")
    engine.sparsify_force().save(tmp_path / "fit.json")
    for fit in (engine.fit, lf.load(tmp_path / "fit.json")):
        assert first.notes[0] in fit.notes
        assert not fit.diagnose().findings
        for times in (fit.smooth()["time"], fit.simulate(seed=0).time):
            assert np.allclose(times, DT * FRAMES, atol=0.003)
    assert first.score(tracks) == pytest.approx(first.score(first.tracks))


def test_the_clock_can_be_named(rng, tmp_path):
    stamps = late(FRAMES, rng)
    (tracks := recorded(FRAMES, stamps, rng)).save(path := tmp_path / "late.csv")
    assert Overdamped(tracks).infer_force("-k*x", clock="stamps").tracks is tracks
    assert lf.choose_dynamics(tracks, "stamps")[:2] != lf.choose_dynamics(tracks)[:2]
    forced = Overdamped(recorded(stamps, stamps, rng)).infer_force("-k*x", clock="regular")
    assert np.nanstd(forced.tracks.interval) < 1e-12
    for options, regular in (([], True), (["--clock", "stamps"], False)):
        printed = CliRunner().invoke(main, ["fit", str(path), *options])
        assert printed.exit_code == 0
        assert ("regular step" in " ".join(printed.output.split())) == regular
    with pytest.raises(lf.InputError, match="clock"):
        Overdamped(tracks).infer_force("-k*x", clock="grid")
