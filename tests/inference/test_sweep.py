"""The filter's short cuts change no result: unrolled steps, tables of steps, and several chains."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import langevinfit as lf
from langevinfit.data.dataset import Dataset
from langevinfit.data.layout import Layout
from langevinfit.inference import chains, kalman
from langevinfit.inference.evaluate import evaluate, linearise
from langevinfit.model.observation import Observation
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics import symmetric, threads


def posed(tracks, inertia, order=1, noise=0.02, D=0.1, **observation):
    data = Dataset.of(tracks, layout := Layout(tracks.dim, inertia))
    drift = lf.monomials(order, tracks.dim, inertia).to_psf().standardised(data.units)
    model = replace(
        StateSpaceModel.plain(layout, drift), observation=Observation(tracks.dim, **observation)
    )
    theta, unit = 0.01 * np.cos(np.arange(drift.n_params)), symmetric.pack(np.eye(tracks.dim))
    return model, model.parameters(theta=theta, D=D * unit, Lambda=noise * unit), data


def wandering(frames, dim, rng):
    return lfilter([1], [1, -0.9], rng.normal(size=(frames, dim)), axis=0)


def assert_same(one, other, tolerance=1e-9):
    errors = np.sqrt(np.diag(other.information[0])) + 1e-300
    assert one.log_likelihood == pytest.approx(other.log_likelihood, rel=tolerance)
    assert np.abs((one.score - other.score) / errors).max() < 100 * tolerance
    for name in "information", "outer_product":
        apart = (getattr(one, name) - getattr(other, name))[0] / errors / errors[:, None]
        assert np.abs(apart).max() < 100 * tolerance


@pytest.mark.parametrize("blurred", [False, True])
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    ("dim", "inertia"), [(1, False), (1, True), (2, False), (2, True), (3, False)]
)
def test_unrolled_steps_give_what_loops_give(dim, inertia, order, blurred, rng, monkeypatch):
    X = wandering(150, dim, rng)
    X[rng.random(X.shape) < 0.05] = np.nan
    tracks = lf.Tracks.from_arrays(X, dt=1.0, exposure=0.6 * blurred)
    given = posed(tracks, inertia, order, has_blur=blurred)
    assert (given[0].layout.size, dim, given[0].layout.size + dim * blurred) in kalman.UNROLLED
    unrolled = evaluate(*given, about := linearise(*given))
    monkeypatch.setattr(kalman, "UNROLLED", ())
    assert_same(unrolled, evaluate(*given, about))


@pytest.mark.parametrize("share", [0.0, 0.6])
@pytest.mark.parametrize(("dim", "inertia"), [(1, False), (2, False), (1, True)])
def test_a_table_gives_what_fine_substeps_give_with_the_exposure(dim, inertia, share, rng):
    t = np.cumsum(rng.choice([1.0, 1.0, 1.7], 120))
    tracks = lf.Tracks.from_arrays(wandering(120, dim, rng), t=t)
    blur = {"has_blur": share > 0, "assumes_blur": share > 0, "fits_exposure": True}
    model, parameters, data = posed(tracks, inertia, **blur)
    parameters = parameters.with_values({"exposure": np.array([share**2])})
    exact = evaluate(model, parameters, data)
    stepped = evaluate(model.integrated(n_substeps=30), parameters, data, exact.linearisation)
    assert exact.information[0][(e := parameters.index("exposure")), e] > 0
    assert_same(exact, stepped, 1e-7)


@pytest.mark.parametrize(
    ("order", "D", "runs_in"), [(1, 0.1, True), (2, 0.1, True), (1, 1e-6, False)]
)
def test_a_long_track_is_cut_only_where_the_filter_forgets(order, D, runs_in, rng, monkeypatch):
    given = posed(lf.Tracks.from_arrays(wandering(7000, 1, rng), dt=1.0), False, order, D=D)
    about, run_in, found = linearise(*given, passes=1), chains.Chains._run_in, []
    whole = evaluate(*given, about)
    monkeypatch.setattr(threads, "_BLOCK_ROWS", 520)
    monkeypatch.setattr(
        chains.Chains, "_run_in", lambda *own: found.append(run_in(*own)) or found[-1]
    )
    assert_same(evaluate(*given, about), whole)
    assert [forward is not None for forward in found] == [runs_in]
