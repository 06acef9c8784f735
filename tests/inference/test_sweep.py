"""The filter's short cuts change no result: unrolled steps, tables, fused passes and chains."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import langevinfit as lf
from langevinfit.data.dataset import Dataset
from langevinfit.data.layout import Layout
from langevinfit.inference import chains, fused, kalman
from langevinfit.inference.evaluate import evaluate, linearise, lineariser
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
    monkeypatch.setattr(chains, "_FOR_TWO", 0)
    monkeypatch.setattr(
        chains.Chains, "_run_in", lambda *own: found.append(run_in(*own)) or found[-1]
    )
    assert_same(evaluate(*given, about), whole)
    assert [forward is not None for forward in found] == [runs_in]


def fused_and_plain(monkeypatch, run):
    blocks, block = [], fused.FusedSweep._block
    monkeypatch.setattr(fused.FusedSweep, "_block", lambda *own: blocks.append(0) or block(*own))
    one = run()
    assert blocks
    monkeypatch.setattr(fused, "_FEWEST", np.inf)
    return one, run()


def assert_same_rows(one, other):
    (own, *rest), (its, *others) = (found.filtered.whole[:3] for found in (one, other))
    for found, expected in zip((*own, *rest), (*its, *others), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("exposure", [None, 0.4, 1.0])
@pytest.mark.parametrize(
    ("dim", "inertia"), [(1, False), (1, True), (2, False), (2, True), (3, False)]
)
def test_a_fused_pass_gives_what_its_stages_give(dim, inertia, exposure, rng, monkeypatch):
    """On many short tracks with gaps, given errors and a law of their starts, summed by track."""
    X = wandering(1500, dim, rng).reshape(30, 50, dim).swapaxes(0, 1)
    X[rng.random(X.shape) < 0.05] = np.nan
    errors = rng.uniform(0.1, 0.2, X.shape)
    tracks = lf.Tracks.from_arrays(X, dt=1.0, exposure=exposure, errors=errors)
    blur = {"has_blur": bool(exposure), "fits_exposure": not exposure}
    model, parameters, data = posed(tracks, inertia, 2, **blur)
    about = linearise(model, parameters, data, passes=1)
    model = replace(model, initial=replace(model.initial, degree=1)).integrated(refinement=0.05)
    parameters = model.parameters(**parameters.values)
    law = {key: np.full_like(parameters[key], 0.01) for key in ("initial_mean", "initial_cov")}
    given = model, parameters.with_values(law), data, about._replace(least_rate=0.0)
    one, other = fused_and_plain(monkeypatch, lambda: evaluate(*given, lambda own: own.track // 4))
    assert one.substeps == other.substeps > 1
    assert len(one.score) == 8
    for group in range(8):
        assert_same(
            *(type(own)(*(part[group:] for part in own[:4]), None, 0) for own in (one, other))
        )
    assert_same_rows(one.linearisation, other.linearisation)


def test_a_fused_pass_predicts_with_the_prior_where_the_flow_runs_away(rng, monkeypatch):
    X = wandering(1500, 1, rng)
    X[[400, 1498]] = 40.0
    model, parameters, data = posed(lf.Tracks.from_arrays(X, dt=1.0), False, 3)
    parameters = parameters.with_values({"theta": np.array([0.0, -0.1, 0.0, 0.01])})
    given = model, parameters, data, linearise(model, parameters, data, passes=0)
    one, other = fused_and_plain(monkeypatch, lambda: evaluate(*given))
    lost = lineariser(model, parameters.values, data, 0.0)(
        data.chunks.whole, given[3].filtered.whole
    )
    assert lost.steps(np.arange(len(X))).lost.sum() == 2
    assert_same(one, other)
    assert_same_rows(one.linearisation, other.linearisation)


@pytest.mark.parametrize("share", [0.0, 0.8])
def test_a_row_from_which_the_flow_runs_away_says_nothing_of_the_exposure(share, rng):
    X = wandering(200, 1, rng)
    X[100] = 20.0
    blur = {"has_blur": share > 0, "assumes_blur": share > 0, "fits_exposure": True}
    model, parameters, data = posed(lf.Tracks.from_arrays(X, dt=1.0), False, 3, **blur)
    values = {"theta": np.array([0.0, -0.1, 0.0, 0.05]), "exposure": np.array([share**2])}
    about = linearise(model, parameters := parameters.with_values(values), data, passes=0)
    own = lineariser(model, parameters.values, data, 0.0)(data.chunks.whole, about.filtered.whole)
    steps = own.steps(np.arange(len(X)))
    assert steps.lost.any()
    assert not steps.by_exposure[..., steps.lost].any()
    assert steps.by_exposure[..., ~steps.lost].any()


def test_a_fused_pass_without_tangents_gives_the_same_states(rng, monkeypatch):
    tracks = lf.Tracks.from_arrays(wandering(1500, 1, rng), dt=1.0)
    given = posed(tracks, True, 3)
    assert_same_rows(*fused_and_plain(monkeypatch, lambda: linearise(*given, passes=2)))
