"""Samples, threads, pieces and other processes change no result."""

import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from particles import colloids, recorded
from switchers import bound_and_free
from systems import SPRING, linear, noisy, nonlinear, well
from threadpoolctl import threadpool_info, threadpool_limits
from unlike import tethers

import langevinfit as lf
from langevinfit.cli import main
from langevinfit.data import source
from langevinfit.estimators.filter import estimate
from langevinfit.numerics.threads import in_order, plain_blas
from langevinfit.progress import listening

JAX_TRAP = lf.from_jax(lambda k, x: -k * x, 2.0)


def fit(X, order=3, **keywords):
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=0.05), **keywords)
    return engine.infer_force(lf.monomials(order))


@pytest.fixture
def long(rng):
    return noisy(nonlinear(well, 0.5, 0.05, 2000, 10, rng), 0.1, rng)


def with_and_without_a_sample(X, monkeypatch):
    quick = fit(X)
    monkeypatch.setattr(estimate, "_pilot_problem", lambda problem: None)
    return quick, fit(X)


@pytest.mark.parametrize("strays", [0, 3])
def test_a_start_from_a_clean_sample_saves_iterations(long, rng, monkeypatch, strays):
    long[rng.integers(0, 2000, strays), rng.integers(0, 10, strays)] += 8
    quick, plain = with_and_without_a_sample(long, monkeypatch)
    assert quick.iterations < plain.iterations


@pytest.mark.parametrize("strays", [0, 3, 300])
def test_a_start_from_a_sample_ends_at_the_same_fit(long, rng, monkeypatch, strays):
    frames, tracks = rng.integers(0, 2000, strays), rng.integers(0, 10, strays)
    long[frames, tracks] += 8
    quick, plain = with_and_without_a_sample(long, monkeypatch)
    # Had the sample been given up, the two would be one computation, equal to the last bit.
    assert not np.array_equal(quick.theta, plain.theta)
    found = zip(quick.outliers.frame, quick.outliers.track, strict=True)
    assert set(found) == set(zip(frames, tracks, strict=True))
    assert np.abs((quick.theta - plain.theta) / plain.stderr).max() < 0.05
    assert quick.stderr == pytest.approx(plain.stderr, rel=0.01)
    pd.testing.assert_frame_equal(quick.outliers, plain.outliers)


@pytest.mark.parametrize("tracks", [1, 100])
def test_threads_change_nothing(long, tracks, monkeypatch):
    monkeypatch.setattr("langevinfit.numerics.threads._BLOCK_ROWS", 1000)
    X = long.T.reshape(tracks, -1).T[..., None]
    blocks = set()
    with listening(lambda task, done, total: blocks.add(total)):
        one, three = (fit(X, threads=threads) for threads in (1, 3))
    assert max(blocks) >= 3  # or the threads would have nothing to share
    np.testing.assert_array_equal(one.theta, three.theta)
    np.testing.assert_array_equal(one.joint_covariance, three.joint_covariance)
    pd.testing.assert_frame_equal(one.smooth(), three.smooth(), check_exact=True)
    assert one.diagnose().checks == three.diagnose().checks


def inertia_and_a_varying_D(rng, threads):
    X = noisy(linear(SPRING, 0.5, [0.2] * 300, 4, rng), 0.02, rng)
    engine = lf.UnderdampedLangevinInference(lf.Tracks.from_arrays(X, dt=0.2), threads=threads)
    engine.infer_force("-k*x - g*v")
    return engine.infer_diffusion("a + b*x^2")


def pair_forces(rng, threads):
    tracks = lf.Tracks.from_arrays(recorded(colloids(10, rng, frames=40), 0.05, rng, 6), dt=0.01)
    engine = lf.OverdampedLangevinInference(tracks, threads=threads)
    return engine.infer_force(lf.radial_pairs(["1 - r"], cutoff=1, box=6))


def jax_function(rng, threads):
    tracks = lf.Tracks.from_arrays(noisy(linear(-1, 0.5, [0.1] * 300, 4, rng), 0.1, rng), dt=0.1)
    return lf.OverdampedLangevinInference(tracks, threads=threads).infer_force(JAX_TRAP)


def states(rng, threads):
    tracks = lf.Tracks.from_arrays(bound_and_free(rng, tracks=120, dim=1)[0], dt=1, exposure=1)
    engine = lf.OverdampedLangevinInference(tracks, threads=threads)
    engine.infer_force(lf.monomials(0))
    return engine.infer_states(2, switching=True)


def parameters_of_each_track(rng, threads):
    tracks = lf.Tracks.from_arrays(noisy(tethers(rng, 40, 30, 5)[0], 0.1, rng), dt=0.5, exposure=0)
    engine = lf.OverdampedLangevinInference(tracks, threads=threads)
    return engine.infer_force(lf.formula("-k*(x - c)", per_track="c"))


@pytest.mark.parametrize(
    "make", [inertia_and_a_varying_D, pair_forces, jax_function, states, parameters_of_each_track]
)
def test_threads_change_no_other_kind_of_fit(make, monkeypatch):
    def pool(count):
        pools.append(count)
        return ThreadPoolExecutor(count)

    pools = []
    monkeypatch.setattr("langevinfit.numerics.threads._BLOCK_ROWS", 400)
    monkeypatch.setattr("langevinfit.numerics.threads.ThreadPoolExecutor", pool)
    one, three = (make(np.random.default_rng(1), threads) for threads in (1, 3))
    assert 2 in pools  # beside the caller's own thread
    np.testing.assert_array_equal(one.theta, three.theta)
    np.testing.assert_array_equal(one.joint_covariance, three.joint_covariance)


def test_an_error_on_another_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(in_order(lambda k: 1 / k, [2, 1, 0, 3], 2))


def test_an_interrupt_stops_the_pass_and_leaves_no_thread(long):
    def interrupt(task, done, total):
        if done == 20:
            raise KeyboardInterrupt

    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt), listening(interrupt):
        fit(long, threads=2, max_memory_gb=0.002)
    assert set(threading.enumerate()) <= before


def test_blas_gets_its_threads_back_from_the_last_to_leave():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2):
        plain_blas.__enter__()
        with plain_blas:
            plain_blas.__exit__()
            assert counts() == {1}
        assert counts() == {2}


@pytest.fixture
def small_pieces(monkeypatch):
    def shrink():
        monkeypatch.setattr(source, "PIECE_NUMBERS", 0)
        monkeypatch.setattr(source, "FEWEST_ROWS", 4500)

    return shrink


@pytest.mark.parametrize("memory", [2, 0.004], ids=["in memory", "on disk"])
def test_pieces_that_meet_between_tracks_change_nothing(
    long, small_pieces, memory, tmp_path, monkeypatch
):
    long[[100, 700, 1999], [0, 4, 9]] += 8
    whole = fit(long)
    small_pieces()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    files = set()
    with listening(lambda *_: files.update(tmp_path.iterdir())):
        parted = fit(long, max_memory_gb=memory)
    assert len(parted.data.chunks) == 5
    assert bool(files) == (memory < 2)
    assert np.abs((parted.theta - whole.theta) / whole.stderr).max() < 1e-7
    np.testing.assert_allclose(parted.joint_covariance, whole.joint_covariance, rtol=1e-6)
    pd.testing.assert_frame_equal(parted.outliers, whole.outliers)
    assert parted.diagnose().causes == whole.diagnose().causes


def test_a_track_in_pieces_loses_one_step_at_each_cut(rng, small_pieces):
    X = noisy(linear(-1, 0.5, [0.05] * 99_999, 1, rng), 0.1, rng)
    whole = fit(X, 1)
    small_pieces()
    parted = fit(X, 1)
    assert parted.n_observations == whole.n_observations - 22
    assert parted.notes == whole.notes  # the cuts pass neither for gaps nor for many starts
    assert np.abs((parted.theta - whole.theta) / whole.stderr).max() < 0.1
    assert (parted.n_tracks, parted.duration) == (1, whole.duration)


def test_substeps_are_shortened_where_their_error_would_show():
    spring = lf.simulate("-x - 0.01*v", D=1e-6, dt=0.35, n_frames=5000, x0=30.0, seed=0)
    engine = lf.UnderdampedLangevinInference(spring)
    found, crude, exact = (
        engine.infer_force("-k*x - g*v", integrator="rk4", n_substeps=n) for n in (None, 1, 24)
    )
    assert np.abs((crude.theta - exact.theta) / exact.stderr).max() > 3
    assert np.abs((found.theta - exact.theta) / exact.stderr).max() < 0.2
    assert 1 < found.substeps < 24


def test_a_bootstrap_on_other_processes_is_the_local_one(long):
    fitted = fit(long[:200])
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        shared = fitted.bootstrap(4, seed=0, executor=pool)
    pd.testing.assert_frame_equal(shared.samples, fitted.bootstrap(4, seed=0).samples, rtol=1e-7)


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_bad_file_costs_only_its_own_row(tmp_path, rng, monkeypatch, jobs):
    monkeypatch.chdir(tmp_path)
    for rate in (1, 4):
        np.savetxt(f"{rate}.txt", linear(-rate, 0.5, [0.05] * 2000, 1, rng)[:, 0])
    (tmp_path / "=2.txt").write_text("no numbers")
    command = "fit 1.txt =2.txt 4.txt --dt 0.05 --force=-k*x --derive 1/k --each all.csv --jobs"
    assert CliRunner().invoke(main, [*command.split(), jobs], catch_exceptions=False).exit_code == 1
    table = pd.read_csv("all.csv")
    assert list(table["file"]) == ["1.txt", "'=2.txt", "4.txt"]
    assert list(table["error"].notna()) == [False, True, False]
    assert np.nanmax(np.abs(table["k"] - [1, 0, 4]) / table["k stderr"]) < 3
    # Over a time T the error of a rate k is about sqrt(2 k / T), and more with the noise unknown.
    assert (table["k stderr"][::2] / np.sqrt([0.02, 0.08])).between(0.8, 1.55).all()
    np.testing.assert_allclose(table["1/k"], 1 / table["k"])
