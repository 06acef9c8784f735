"""Models that no engine builds yet, declared part by part and held against a dense Gaussian."""

from dataclasses import replace

import numpy as np
import pytest
from dense import DenseTrack
from numba import njit
from systems import ROTATING_TRAP, SPRING, linear, noisy

import langevinfit as lf
from langevinfit.data.dataset import Dataset
from langevinfit.data.layout import Layout
from langevinfit.data.units import Units
from langevinfit.discretise.paths import PathSteps
from langevinfit.expressions.parser import parse
from langevinfit.inference import forward, kalman
from langevinfit.inference.evaluate import evaluate, linearise, lineariser
from langevinfit.inference.smoother import smooth
from langevinfit.inference.tiled import TiledSweep
from langevinfit.model.hermite import Hermite
from langevinfit.model.observation import Observation
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics.symmetric import pack, unpack
from langevinfit.numerics.unrolling import fixed
from langevinfit.terms.functions.symbolic import Symbolic


def test_a_hidden_coordinate_has_the_likelihood_of_the_dense_gaussian(rng):
    """A bead in a trap, pushed by an active force w that is never seen."""
    t, y = np.cumsum(rng.choice([0.2, 0.5], 60)), rng.normal(size=(60, 1))
    layout = Layout(1, hidden=("w",))
    data = Dataset.of(lf.Tracks.from_arrays(y, t=t), Units.plain(layout))
    drift = Symbolic([parse("w - k*x"), parse("-w/tau")], ["k", "tau"], data.units, rank=1)
    model = StateSpaceModel.plain(layout, drift)
    D, Lambda = np.diag([0.5, 0.8]), np.array([[0.1]])
    parameters = model.parameters(theta=[1.5, 2.0], D=pack(D), Lambda=pack(Lambda))

    A, prior = np.array([[-1.5, 1.0], [0.0, -0.5]]), (np.zeros(2), np.eye(2))
    dense = DenseTrack(A, 0, D, t, 0, prior, y, [Lambda] * 60, H=np.eye(1, 2), order=1)
    found = evaluate(model, parameters, data)
    assert found.log_likelihood.item() == pytest.approx(dense.log_likelihood(), abs=1e-9)


class Hidden:
    """With gaps and uneven steps; with inertia or not, with blur or not, seen through any H."""

    def __init__(self, inertia, exposure, mixed, n_substeps):
        rng, self.exposure = np.random.default_rng(2), exposure
        self.layout = Layout(1, inertia, ("w",))
        self.t, self.y = np.cumsum(rng.choice([0.2, 0.5], 50)), rng.normal(size=(50, 1))
        self.y[[9, 20, 21]], n = np.nan, self.layout.size
        tracks = lf.Tracks.from_arrays(self.y, t=self.t, exposure=exposure)
        self.data = Dataset.of(tracks, Units.plain(self.layout))
        texts = "c + w - k*x" + " - v/2" * inertia, "(x - w)/tau"
        drift = Symbolic([*map(parse, texts)], ["k", "tau", "c"], self.data.units, rank=1)
        self.H = np.eye(1, n) + mixed * (np.eye(1, n, n - 1) - np.eye(1, n)) / 3
        seen = Observation(1, self.H if mixed else None, has_blur=bool(exposure))
        model = replace(StateSpaceModel.plain(self.layout, drift), observation=seen)
        self.model = model.integrated(n_substeps=n_substeps)
        D = pack(np.array([[0.5, 0.1], [0.1, 0.8]]))
        self.parameters = self.model.parameters(theta=[1.5, 2.0, 0.3], D=D, Lambda=[0.05])

    def dense(self, parameters):
        (k, tau, c), n = parameters["theta"], self.layout.size
        A = np.array([[-k, 1], [1 / tau, -1 / tau]])
        if self.layout.inertia:
            A = np.array([[0, 1, 0], [-k, -0.5, 1], [1 / tau, 0, -1 / tau]])
        noise, prior = [unpack(parameters["Lambda"])] * 50, (np.zeros(n), np.eye(n))
        given = self.t, self.exposure, prior, self.y, noise, self.H, self.layout.order
        return DenseTrack(A, [c, 0], unpack(parameters["D"]), *given)


@pytest.mark.parametrize("n_substeps", [None, 30], ids=["exponential", "Runge-Kutta"])
@pytest.mark.parametrize("mixed", [False, True], ids=["position", "mixture"])
@pytest.mark.parametrize("exposure", [0.0, 0.15])
@pytest.mark.parametrize("inertia", [False, True])
def test_hidden_models_have_the_dense_score_and_smoother(inertia, exposure, mixed, n_substeps):
    case = Hidden(inertia, exposure, mixed, n_substeps)
    model, own, data = case.model, case.parameters, case.data
    found = evaluate(model, own, data)
    assert found.log_likelihood.item() == pytest.approx(case.dense(own).log_likelihood(), abs=1e-5)

    for shift in 1e-5 * own.selector("theta", "D", "Lambda"):
        ahead, behind = (case.dense(own.at(own.vector + s)) for s in (shift, -shift))
        change = (ahead.log_likelihood() - behind.log_likelihood()) / 2
        assert found.score[0] @ shift == pytest.approx(change, rel=1e-4, abs=1e-10)

    filtered = found.linearisation.filtered.whole
    mean, deviation = smooth(lineariser(model, own.values, data, 0.0)(data.whole, filtered))
    expected = (part[~np.isnan(case.y[:, 0])].T for part in case.dense(own).smoothed())
    np.testing.assert_allclose([mean, deviation], [*expected], atol=1e-5)


def trap(tracks, **observation):
    """A cubic model on these tracks, in their own units, with its parameters."""
    data = Dataset.of(tracks, Units.plain(Layout(1)))
    drift = lf.monomials(3).to_psf().standardised(data.units)
    model = replace(
        StateSpaceModel.plain(data.layout, drift), observation=Observation(1, **observation)
    )
    theta = drift.from_user(np.array([0.1, -1.0, 0.0, -0.2]))
    values = {"theta": theta, "D": [0.25], "Lambda": [0.005, 0.02][: model.observation.n_noises]}
    own = model.parameters().with_values({key: np.array(value) for key, value in values.items()})
    return model.integrated(n_substeps=2), own, data


@pytest.fixture
def tracks(rng):
    return lf.Tracks.from_arrays(noisy(linear(-1, 0.5, [0.1] * 80, 4, rng), 0.1, rng), dt=0.1)


@pytest.mark.parametrize("values", [{"D": np.eye(1)}, {"theta": [1.0]}, {"lambda": [1.0]}])
def test_a_value_that_fits_no_block_is_refused(tracks, values):
    with pytest.raises(ValueError, match="no block"):
        trap(tracks)[0].parameters(**values)


def test_evaluating_changes_nothing(tracks):
    model, parameters, data = trap(tracks)
    about = evaluate(model, parameters, data).linearisation
    before = [part.copy() for part in about.filtered.whole.state]
    first = evaluate(model, parameters, data, about)
    evaluate(model, parameters.at(3 * parameters.vector), data, about)
    again = evaluate(model, parameters, data, about)
    for one, other in zip(
        [*first[:4], *before], [*again[:4], *about.filtered.whole.state], strict=True
    ):
        np.testing.assert_array_equal(one, other)


def test_each_track_has_the_sums_that_it_would_have_alone(tracks):
    model, parameters, data = trap(tracks)
    found = evaluate(model, parameters, data, groups=lambda chunk: chunk.track)
    assert found.score.shape == (4, len(parameters.vector))
    for track in range(4):
        _, _, own = trap(tracks.take([track]))
        about = linearise(model, parameters, own, found.linearisation.sample)
        alone = evaluate(model, parameters, own, about)
        assert found.log_likelihood[track] == pytest.approx(alone.log_likelihood.item(), abs=1e-3)
        np.testing.assert_allclose(found.score[track], alone.score[0], atol=1e-3)
    for by_track, whole in zip(found[:4], evaluate(model, parameters, data), strict=False):
        np.testing.assert_allclose(by_track.sum(axis=0), whole[0], rtol=1e-10)


def test_a_weight_scales_a_track_and_its_square_the_outer_product(tracks):
    (model, parameters, data), weights = trap(tracks), np.array([2.0, 0.0, 1.0, 0.5])
    each = evaluate(model, parameters, data, groups=lambda chunk: chunk.track)
    weighted = data.revised(lambda chunk: replace(chunk, weights=weights[chunk.track]))
    found = evaluate(model, parameters, weighted, each.linearisation)
    each = evaluate(model, parameters, data, each.linearisation, lambda chunk: chunk.track)
    for total, parts, power in zip(found, each, (1, 1, 1, 2), strict=False):
        np.testing.assert_allclose(total[0], np.tensordot(weights**power, parts, 1), rtol=1e-10)


def test_a_profile_of_the_noise_is_that_of_errors_given_point_by_point(tracks):
    features = Hermite(np.zeros(1), np.eye(1), 2)
    model, parameters, data = trap(tracks, profile=features)
    straight = {"theta": model.drift.from_user(np.array([0.1, -1.0, 0.0, 0.0]))}
    parameters = parameters.with_values({"noise_profile": np.array([0.4, -0.3]), **straight})
    about = linearise(model, parameters, data)

    rows, first = lineariser(model, parameters.values, data, 0)(
        data.whole, about.filtered.whole
    ).diffuse

    def reference(vector):
        own, before = parameters.at(vector), np.roll(about.filtered.whole.state.mean, 1, axis=1)
        before[:, rows] = first.mean
        scale = np.exp(own["noise_profile"] @ features(before))
        errors = np.sqrt(unpack(own["Lambda"]).item() * scale)
        plain, values, given = trap(replace(tracks, errors=errors[:, None]))
        values = values.with_values({"Lambda": np.zeros(1), **straight})
        return evaluate(plain, values, given, about).log_likelihood.item()

    found, at = evaluate(model, parameters, data, about), parameters.vector
    assert found.log_likelihood.item() == pytest.approx(reference(at), abs=1e-8)
    for j in parameters.index("Lambda", "noise_profile"):
        h = 1e-6 * np.eye(len(at))[j]
        slope = (reference(at + h) - reference(at - h)) / 2e-6
        assert found.score[0, j] == pytest.approx(slope, rel=1e-4)


def test_each_dataset_may_have_its_own_noise(tracks):
    parts = tracks.take([0, 1]), tracks.take([2, 3])
    model, parameters, data = trap(lf.Tracks.concat(parts), groups=(0, 1), shares=(0.5, 0.5))
    found, total = evaluate(model, parameters, data), 0.0
    for part, at in zip(parts, np.split(parameters.index("Lambda"), 2), strict=True):
        shared, own, alone = trap(part)
        alone = evaluate(shared, own.with_values({"Lambda": parameters.vector[at]}), alone)
        total += alone.log_likelihood.item()
        expected = alone.score[0, own.index("Lambda")]
        assert found.score[0, at] == pytest.approx(expected, rel=1e-3)
    assert found.log_likelihood.item() == pytest.approx(total, abs=1e-3)


@pytest.mark.parametrize(("A", "exposure"), [(ROTATING_TRAP, 0.05), (SPRING, None)])
def test_a_steady_gain_gives_what_the_full_recursion_gives(A, exposure, rng, monkeypatch):
    inertia = A is SPRING
    X = noisy(linear(A, np.eye(2 - inertia), [0.1] * 3000, 2, rng), 0.05, rng)
    X[700, 0, 0] = X[1500:1503, 1] = np.nan
    kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
    tracks = lf.Tracks.from_arrays(X, dt=0.1, exposure=exposure)
    fit = kind(tracks).infer_force(lf.monomials(1, 2 - inertia, inertia))
    given = fit.estimate.model, fit.estimate.model.parameters(**fit.estimate.values), fit.data
    about, call, repeats = evaluate(*given).linearisation, forward.ForwardFilter.__call__, []

    def counting(*arguments):
        found = call(*arguments)
        repeats.append(found.repeats.sum())
        return found

    def row_by_row(self, table, *rest):
        J, *others = table.steps
        own = PathSteps(J.take(table.kind, -1), *(part[table.kind] for part in others))
        apart = table._replace(steps=own, kind=np.arange(len(table.kind)), lasts=False)
        return counting(self, apart, *rest)

    tiled = evaluate(*given, about)
    monkeypatch.setattr(TiledSweep, "suits", lambda *_: False)
    monkeypatch.setattr(forward.ForwardFilter, "__call__", counting)
    steady = evaluate(*given, about)
    assert sum(repeats) > 0.8 * tracks.n_points
    repeats.clear()
    monkeypatch.setattr(forward.ForwardFilter, "__call__", row_by_row)
    full = evaluate(*given, about)
    assert sum(repeats) == 0
    errors = np.sqrt(np.diag(full.information[0]))
    for found in steady, tiled:
        assert found.log_likelihood == pytest.approx(full.log_likelihood, abs=1e-7)
        assert np.all(np.abs(found.score - full.score) <= 1e-7 * errors)
        np.testing.assert_allclose(found.information, full.information, rtol=1e-6, atol=1e-6)
        np.testing.assert_allclose(found.outer_product, full.outer_product, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("sizes", [(1, 1, 1), fixed((1, 1, 1))], ids=["any sizes", "unrolled"])
def test_another_filter_can_call_the_step(sizes):
    """As a switching filter would: one row, from one state, under one of its models."""

    @njit
    def one_step(sizes, mean, cov, J, Q, Lambda, zeros, work, e):
        dJ, offset, slope, unit, d_mean, scores = zeros
        kalman.observe(work, np.full((1, 1), 5.0), np.ones((1, 1), np.bool_), 0, 1)
        exposure, found = (slope, 0, unit), (d_mean, scores, 0)
        given = cov, cov, (J, 0), (Q, 0), (Lambda, 0), exposure, work
        kalman.step_covariance(sizes, given, 8)
        moved = mean, mean, ((J, 0), (dJ, 0), (offset, 0)), exposure, work, found
        kalman.step_mean(sizes, moved, 8)
        return kalman.density(work, e, 0, 1)

    def value(number, axes):
        return number * np.eye(8)[0].reshape(*[1] * axes, 8)

    mean, cov, e = value(2.0, 1), value(4.0, 2), np.zeros((1, 1))
    zeros = (*map(np.zeros, [(1, 1, 1, 8), (1, 1, 8), (1, 3, 1), 8, (1, 1, 8), (1, 8)]),)
    work = zeros, kalman.Work.of(1, 1, 8)
    found = one_step(
        sizes, mean, cov, np.full((1, 1, 1), 0.5), value(2.0, 3), value(1.0, 3), *work, e
    )
    # The prediction is N(1, 3), so the innovation is 4 with variance 4, and the gain is 3 / 4.
    assert (e.item(), mean[0, 0], cov[0, 0, 0]) == pytest.approx((2.0, 4.0, 0.75))
    assert found == pytest.approx((8 * np.pi, 4.0))


def test_the_prior_stands_in_for_an_exact_step_that_runs_away(rng):
    t = np.append(np.arange(20.0), 1000 + np.arange(20.0))
    data = Dataset.of(lf.Tracks.from_arrays(rng.normal(size=40), t=t), Layout(1))
    model = StateSpaceModel.plain(data.layout, lf.formula("k*x").standardised(data.units))
    parameters = model.parameters(theta=model.drift.from_user([1.0]), D=[0.5], Lambda=[0.5])
    found = evaluate(model, parameters, data).linearisation.filtered.whole
    # The prior is N(0, 1), and the noise has the variance 1.
    assert found.innovations[0, 20] == pytest.approx(data.whole.y[0, 20] / np.sqrt(2))
