"""Samples, threads and other processes change no result."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from distributed import Client, LocalCluster
from systems import linear, noisy, nonlinear, well

import langevinfit as lf
from langevinfit.cli import main
from langevinfit.estimators.filter import estimate


def fit(X, order=3):
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=0.05))
    return engine.infer_force(lf.monomials(order))


@pytest.fixture
def long(rng):
    return noisy(nonlinear(well, 0.5, 0.05, 2000, 10, rng), 0.1, rng)


@pytest.mark.parametrize("strays", [0, 3, 300])
def test_a_start_from_a_sample_ends_at_the_same_fit(long, rng, monkeypatch, strays):
    long[rng.integers(0, 2000, strays), rng.integers(0, 10, strays)] += 8
    quick = fit(long)
    monkeypatch.setattr(estimate, "pilot_problem", lambda problem: None)
    plain = fit(long)
    assert quick.iterations < plain.iterations or strays > 100
    assert np.abs((quick.theta - plain.theta) / plain.stderr).max() < 0.05
    assert quick.stderr == pytest.approx(plain.stderr, rel=0.01)
    pd.testing.assert_frame_equal(quick.outliers, plain.outliers)


@pytest.mark.parametrize("kind", ["processes", "dask"])
def test_a_bootstrap_on_other_processes_is_the_local_one(long, kind):
    fitted = fit(long[:200])
    if kind == "dask":
        settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
            shared = fitted.bootstrap(4, seed=0, executor=client)
    else:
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
    np.testing.assert_allclose(table["1/k"], 1 / table["k"])
