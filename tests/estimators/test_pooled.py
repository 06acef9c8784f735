"""A fit to files that workers read and keep is the fit to all of them in one process."""

import itertools
import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import cloudpickle
import dask
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from switchers import bound_and_free
from systems import linear, noisy, nonlinear, well

import langevinfit as lf
from langevinfit.numerics.backends import OnCluster


@pytest.fixture(scope="module")
def client():
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(n_workers=2, **settings) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def processes():
    """It pickles every step and every chunk, at less cost for each task than Dask."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        yield pool


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Unequal datasets, with their own time steps, and with gaps, mislinks and an input."""
    folder, rng = tmp_path_factory.mktemp("files"), np.random.default_rng(2)
    for index, (dt, frames, tracks) in enumerate([(0.05, 1500, 3), (0.1, 12, 200), (0.05, 900, 4)]):
        X = noisy(nonlinear(well, 0.5, dt, frames, tracks, rng), 0.1, rng)
        X[rng.random(X.shape) < 0.05] = np.nan
        X[5, 1] += 6
        inputs = {"u": np.sin(0.3 * dt * np.arange(len(X)))}
        lf.Tracks.from_arrays(X, dt=dt, inputs=inputs).save(folder / f"{index}.csv")
    return folder


def fitted(given, model=None, **keywords):
    engine = lf.OverdampedLangevinInference(given, **keywords)
    engine.infer_force(lf.monomials(3) if model is None else model)
    return engine


def assert_same(found, expected, tolerance=1e-7):
    assert np.abs((found.theta - expected.theta) / expected.stderr).max() < tolerance
    assert np.abs((found.D - expected.D) / expected.D_stderr).max() < tolerance
    scale = np.sqrt(np.outer(*[np.diag(expected.joint_covariance)] * 2))
    assert np.abs((found.joint_covariance - expected.joint_covariance) / scale).max() < tolerance
    pd.testing.assert_frame_equal(found.outliers, expected.outliers)


@pytest.fixture(scope="module")
def local(folder):
    return fitted(lf.read_tracks(folder)).fit


def test_dask_workers_give_the_local_fit_and_read_each_file_once(client, folder, local, tmp_path):
    def reader(path):
        with open(tmp_path / "readers", "a") as log:
            print(os.getpid(), file=log)
        return lf.read_tracks(path)

    engine = fitted(lf.Files(folder, reader), executor=client)
    assert_same(engine.fit, local)
    assert len(local.outliers) >= 3
    lines = zip(*(str(own).split("\n") for own in (engine.fit, local)), strict=True)
    for there, here in lines:  # the crossings are counted only where the tracks are
        assert here.startswith(there) if here.startswith(("Well", "0  ", "1  ")) else here == there
    assert engine.fit.to_dict()["n_points"] == local.n_points
    assert engine.sparsify_force().support == [1, 3]
    readers = (tmp_path / "readers").read_text().split()
    assert len(readers) == 3
    assert str(os.getpid()) not in readers


def test_what_comes_back_does_not_grow_with_the_data(client, rng, tmp_path, monkeypatch):
    def watch(name):
        plain = getattr(OnCluster, name)

        def method(backend, function, rows):
            found = plain(backend, function, rows)
            answers = found[1] if name == "run" else found
            sizes.extend(len(cloudpickle.dumps(sent)) for sent in (function, *answers))
            return found

        monkeypatch.setattr(OnCluster, name, method)

    sizes, X = [], noisy(nonlinear(well, 0.5, 0.05, 2000, 60, rng), 0.1, rng)
    for index in range(2):
        np.save(tmp_path / f"{index}.npy", X[:, index::2])
    watch("run")
    watch("ask")
    files = lf.Files(tmp_path, lambda path: lf.Tracks.from_arrays(np.load(path), dt=0.05))
    fitted(files, executor=client)
    assert max(sizes) < 60_000 < X.nbytes / 2 / 7


def test_a_killed_worker_changes_nothing(client, folder, local):
    def kill_midway(backend, step, rows, run=OnCluster.run):
        kept, answers = run(backend, step, rows)
        if next(calls) == 40:
            os.kill(client.run(os.getpid)[client.who_has(kept)[kept[0].key][0]], signal.SIGKILL)
        return kept, answers

    calls, before = itertools.count(), set(client.run(os.getpid).values())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OnCluster, "run", kill_midway)
        assert_same(fitted(lf.Files(folder), executor=client).fit, local)
    client.wait_for_workers(2, timeout=120)
    assert len(before - set(client.run(os.getpid).values())) == 1


def test_a_pool_of_processes_gives_the_local_fit(processes, folder, local):
    assert_same(fitted(lf.Files(folder), executor=processes).fit, local)


def test_a_bootstrap_on_dask_is_the_local_one(client, folder):
    fit = fitted(lf.read_tracks(folder / "1.csv")).fit
    shared = fit.bootstrap(4, seed=0, executor=client)
    pd.testing.assert_frame_equal(shared.samples, fit.bootstrap(4, seed=0).samples, rtol=1e-7)


MODELS = {
    "inputs": lf.monomials(3) + lf.formula_basis(["u", "cos(t)"]),
    "splines": lf.bsplines(np.linspace(-2, 2, 4)),
    "formula": "a*x - b*abs(x)^n*x",
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_other_models(folder, model):
    with ThreadPoolExecutor(1) as pool:
        found = fitted(lf.Files(folder), model, executor=pool).fit
        assert_same(found, fitted(lf.Files(folder), model).fit, 1e-6)


def test_a_diffusion_that_varies(processes, folder):
    engines = fitted(lf.Files(folder), executor=processes), fitted(lf.Files(folder))
    assert_same(*(engine.infer_diffusion(lf.symmetric_matrix_basis(1, 2)) for engine in engines))


def test_inertia_blur_and_errors_that_one_file_lacks(tmp_path, rng):
    X = noisy(nonlinear(lambda x, v: well(x) - v, 0.5, 0.1, 400, 6, rng, inertia=True), 0.01, rng)
    errors = 0.01 * rng.uniform(0.7, 1.3, X.shape)
    lf.Tracks.from_arrays(X[:, :4], dt=0.1, errors=errors[:, :4]).save(tmp_path / "a.csv")
    lf.Tracks.from_arrays(X[:, 4:], dt=0.1, exposure=0.01).save(tmp_path / "b.csv")
    with ThreadPoolExecutor(1) as pool:
        engines = (
            lf.UnderdampedLangevinInference(lf.Files(tmp_path), executor=e) for e in (pool, None)
        )
        assert_same(*(engine.infer_force(lf.monomials(3, velocity=True)) for engine in engines))


def on_threads(folder, model):
    with ThreadPoolExecutor(2) as pool:
        return fitted(lf.Files(folder), model, executor=pool).fit


def test_degrees_are_projected_about_one_centre(tmp_path, rng):
    for index in range(2):
        east, north = 0.01 * linear(-np.eye(2), np.eye(2), [0.1] * 400, 1, rng)[:, 0].T
        table = {"t": np.arange(401), "longitude": 10 + 0.1 * index + east, "latitude": 50 + north}
        pd.DataFrame(table).to_csv(tmp_path / f"{index}.csv", index=False)
    tracks, model = lf.read_tracks(tmp_path), lf.monomials(1, 2)
    found = on_threads(tmp_path, model)
    assert_same(found, fitted(tracks, model).fit)
    np.testing.assert_array_equal(found.tracks.positions, tracks.positions)
    apart = [lf.read_tracks(path) for path in sorted(tmp_path.iterdir())]
    for mistake in (lambda: lf.Tracks.concat(apart), lambda: found.score(apart[1])):
        with pytest.raises(lf.InputError, match=r"Read them all with map_centre=\(9\.99"):
            mistake()
    with pytest.raises(lf.InputError, match="Leave out map_centre"):
        lf.read_tracks(tmp_path, coords=["longitude"], map_centre=(10, 50))


def test_angles_are_unwrapped_at_the_pace_of_each_file(tmp_path, rng):
    plain = []
    for dt in (0.05, 0.5):
        X = nonlinear(lambda x: 1 - np.sin(x), 0.3, dt, int(1500 - 1000 * dt), 2, rng)
        lf.Tracks.from_arrays(X % (2 * np.pi), dt=dt).save(tmp_path / f"{dt}.csv")
        plain.append(lf.Tracks.from_arrays(X, dt=dt))
    local = fitted(lf.Files(tmp_path), lf.fourier(1)).fit
    assert_same(on_threads(tmp_path, lf.fourier(1)), local)
    assert local.n_observations == fitted(lf.Tracks.concat(plain), lf.fourier(1)).fit.n_observations


def test_a_coordinate_that_one_file_lacks(tmp_path, rng):
    X = linear(-np.eye(2), np.eye(2), [0.1] * 300, 3, rng)
    X[:, 1:, 1] = np.nan
    for index, tracks in enumerate((X[:, :1], X[:, 1:])):
        np.save(tmp_path / f"{index}.npy", tracks)
    files = lf.Files(tmp_path, lambda path: lf.Tracks.from_arrays(np.load(path), dt=0.1))
    with ThreadPoolExecutor(1) as pool:
        assert_same(*(fitted(files, lf.monomials(1, 2), executor=e).fit for e in (pool, None)))


def test_the_tracks_are_read_here_for_what_needs_them_all(folder, local, tmp_path):
    with ThreadPoolExecutor(1) as pool:
        fit = fitted(lf.Files(folder), executor=pool).fit
    fit.save(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(fit.outliers, local.outliers)
    assert str(lf.load(tmp_path / "fit.json")) == str(local)
    assert fit.diagnose().causes == local.diagnose().causes
    found, expected = fit.smooth(), local.smooth()
    assert np.abs((found["x"] - expected["x"]) / expected["x_std"]).max() < 0.01


def test_a_file_that_has_changed_since_is_noticed(rng, tmp_path):
    X = nonlinear(well, 0.5, 0.05, 500, 2, rng)
    lf.Tracks.from_arrays(X, dt=0.05).save(tmp_path / "a.csv")
    with ThreadPoolExecutor(1) as pool:
        fit = fitted(lf.Files(tmp_path), executor=pool).fit
    lf.Tracks.from_arrays(X[:400], dt=0.05).save(tmp_path / "a.csv")
    with pytest.raises(lf.InputError, match="changed since"):
        fit.diagnose()


def test_mistakes(folder, local, tmp_path):
    (tmp_path / "empty.csv").write_text("x,y\n")
    with ThreadPoolExecutor(1) as pool:
        engine = lf.OverdampedLangevinInference(lf.Files(folder), executor=pool)
        for message, mistake in {
            r"empty\.csv": lambda: fitted(lf.Files([folder, tmp_path]), executor=pool),
            r"Give Files\(paths\)": lambda: fitted(local.tracks, executor=pool),
            "executor must be": lambda: fitted(lf.Files(folder), executor=4),
            "unexpected keyword argument 'step'": lambda: lf.Files(folder, step=1),
            "must return Tracks": lambda: fitted(lf.Files(folder, pd.read_csv), executor=pool),
            "other than the filter need": lambda: engine.infer_force("-k*x", eiv=True),
            "Pair forces need": lambda: engine.infer_force(lf.radial_pairs(["r"], 1, cutoff=1)),
        }.items():
            with pytest.raises(lf.InputError, match=message):
                mistake()
    with pytest.raises(lf.InputError, match="has shut down"):
        engine.infer_force("-k*x")


def test_states_on_workers_are_the_local_ones(processes, rng, tmp_path):
    for index in range(2):
        X = bound_and_free(rng, tracks=300)[0]
        X[4, :4] += 60
        lf.Tracks.from_arrays(X, dt=1.0).save(tmp_path / f"{index}.csv")
    here = fitted(lf.read_tracks(tmp_path, exposure=1.0), lf.monomials(0, 2))
    there = fitted(lf.Files(tmp_path, exposure=1.0), lf.monomials(0, 2), executor=processes)
    fits = [engine.infer_states(2, switching=True, per_dataset=True) for engine in (here, there)]
    assert_same(*fits, tolerance=1e-4)
    assert str(fits[0]) == str(fits[1])
    assert len(fits[1].outliers) >= 8
