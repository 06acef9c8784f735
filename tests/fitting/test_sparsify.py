"""Selection on fitted trajectories."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from systems import assert_size, chi2, linear, noisy, nonlinear, van_der_pol, well

import langevinfit as lf
from langevinfit.fitting.sparsify import sparsify
from langevinfit.selection.choose import Request
from langevinfit.selection.criteria import Criterion


def fitted(X, dt, order, inertia=False, **keywords):
    tracks = lf.Tracks.from_arrays(X, dt=dt)
    kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
    engine = kind(tracks)
    engine.infer_force(lf.monomials(order, tracks.dim, inertia), **keywords)
    return engine


@pytest.fixture(scope="module")
def wells():
    return nonlinear(well, 0.5, 0.05, 2000, 15, np.random.default_rng(10))


@pytest.mark.parametrize(
    ("eiv", "sigma", "size"), [("auto", 0.1, 0.058), (True, 0.1, 0.073), (False, 0, 0.052)]
)
def test_every_estimator_selects_and_refits(wells, rng, eiv, sigma, size):
    engine = fitted(noisy(wells, sigma, rng), 0.05, 5, eiv=eiv)
    whole, fit = engine.fit, engine.sparsify_force(criterion="PASTIS", p=1e-3)
    assert (fit.support, fit.basis.labels, engine.fit) == ([1, 3], ("x", "x^3"), fit)
    assert (whole.support, whole.search, fit.estimator) == (list(range(6)), None, whole.estimator)
    assert chi2(fit, [1, -1]) < 4
    assert_size(fit.stderr, size)
    assert np.all(fit.stderr < whole.stderr[[1, 3]])
    assert np.array_equal(engine.compute_force_error().covariance, fit.covariance)
    direct = engine.infer_force(fit.basis, eiv=eiv)
    assert np.all(np.abs(direct.theta - fit.theta) < 0.05 * fit.stderr)


def test_an_oscillator(rng):
    X = noisy(nonlinear(van_der_pol, 0.5, 0.05, 1000, 10, rng, inertia=True), 0.02, rng)
    assert list(fitted(X, 0.05, 3, inertia=True).sparsify_force().params) == ["x", "v", "x^2*v"]


def test_the_information_is_the_gain_in_log_likelihood(wells, rng):
    engine = fitted(noisy(wells[:400], 0.1, rng), 0.05, 4)
    whole, sparse = engine.fit, engine.sparsify_force()
    W = np.linalg.inv(whole.covariance)
    M, kept = W @ whole.theta, sparse.support
    info = M[kept] @ np.linalg.solve(W[np.ix_(kept, kept)], M[kept]) / 2
    assert sparse.search.best_info_by_k[len(kept)] == pytest.approx(info)
    gain = whole.log_likelihood - sparse.log_likelihood
    assert sparse.search.total_info - info == pytest.approx(gain, rel=0.25, abs=0.2)


def test_how_decisive_the_choice_was(wells):
    fit = fitted(wells, 0.05, 4).sparsify_force()
    made, search, penalty = fit.selection, fit.search, np.log(5 / 1e-3)
    assert made.certified
    assert len(made.runner_up) == 3
    assert made.margin == pytest.approx(
        penalty - search.best_info_by_k[3] + search.best_info_by_k[2]
    )
    alone = search.best_info_by_k[2] - search.best_info_by_k[1] - penalty
    assert made.drop_costs["x"] == pytest.approx(alone)
    assert made.drop_costs["x^3"] > made.drop_costs["x"]
    assert {"certified choice", "runner-up"} <= set(fit.codes)
    assert "PASTIS (p = 0.001) keeps 2 of 5 terms" in str(fit)
    assert "The runner-up adds" in str(fit)


def test_repeated_calls_start_from_the_whole_library(wells):
    engine = fitted(wells[:500], 0.05, 3)
    first = engine.sparsify_force()
    forced = engine.sparsify_force(
        keep="x^2", groups=zip(["1"], ["x"], strict=True), method="greedy"
    )
    assert forced.support == [0, 1, 2, 3]
    assert forced.selection.drop_costs["x^2"] == np.inf
    assert forced.selection.drop_costs["1"] == forced.selection.drop_costs["x"]
    assert "uncertified choice" in forced.codes
    assert np.array_equal(engine.sparsify_force().theta, first.theta)


def test_a_term_on_every_axis(rng):
    engine = fitted(linear([[-1, 0], [1, -1]], np.eye(2), [0.1] * 1000, 5, rng), 0.1, 2)
    assert list(engine.sparsify_force().params) == ["Fx: x", "Fy: x", "Fy: y"]
    assert list(engine.sparsify_force(groups="axes").params) == ["Fx: x", "Fx: y", "Fy: x", "Fy: y"]


@pytest.mark.parametrize("eiv", ["auto", True])
@pytest.mark.parametrize("inertia", [False, True])
def test_free_motion_keeps_no_term(rng, inertia, eiv):
    X = np.cumsum(rng.normal(size=(3000, 30, 2)), axis=0) / np.sqrt(10)
    X = (np.cumsum(X, axis=0) / 10 if inertia else X)[::10]
    fit = fitted(noisy(X, 0.2, rng), 1.0, 1, inertia, eiv=eiv).sparsify_force()
    assert fit.support == []
    assert np.allclose(fit.D, 0.5 * np.eye(2), atol=0.05)
    assert fit.force([[1.0, 2.0]]).tolist() == [[0, 0]]
    assert "Fx = 0" in str(fit)
    json.dumps(fit.to_dict(), allow_nan=False)


def test_units_and_a_far_origin(wells):
    near = fitted(wells[:1000], 0.05, 3).sparsify_force()
    tiny = fitted(wells[:1000] * 1e-8, 5e-5, 3).sparsify_force()
    assert tiny.search.best_info_by_k == pytest.approx(near.search.best_info_by_k)
    # Seen from afar, a trap is a constant and a slope, or any two terms that span the same.
    X = 5e6 + 10 * linear(-1, 1, [0.1] * 1000, 5, np.random.default_rng(0))
    far = fitted(X, 0.1, 3).sparsify_force()
    assert len(far.support) == 2
    assert far.force([5e6 - 10, 5e6 + 10]) == pytest.approx([10, -10], abs=2.5)


def test_powers_that_differ_by_rounding_alone_are_refused(wells):
    with pytest.raises(lf.InputError, match="Move the origin"):
        fitted(wells[:1000] + 1e5, 0.05, 3).sparsify_force()


def test_refits_restore_a_term_that_the_quadratic_score_understates():
    fits = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        fits.append(
            fitted(noisy(linear(-1, 1, [0.5] * 400, 1, rng), 0.5, rng), 0.5, 1).sparsify_force()
        )
    assert all(fit.support == [1] and fit.selection.drop_costs["x"] > 0 for fit in fits)
    assert any(fit.selection.restored == (1,) for fit in fits)


def test_terms_are_restored_until_the_fit_is_identified(wells):
    engine = fitted(wells, 0.05, 3)
    whole, fewest = engine.fit, 3
    request = Request(Criterion.of("PASTIS", None, None), "exact", (), None, None, None, 1.0)

    def refit(family):
        if len(family.psf.param_names) < fewest:
            raise lf.NotIdentifiableError("The motion passes for noise.")
        return engine.infer_force(family.psf)

    made = sparsify(whole, "force", request, refit).selection
    assert len(made.restored) == 1
    assert set(made.support) == {1, 3, *made.restored}
    fewest = 5
    with pytest.raises(lf.NotIdentifiableError):
        sparsify(whole, "force", request, refit)


def test_a_repeated_term_is_kept_once(wells):
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(wells[:1000], dt=0.05))
    engine.infer_force(lf.monomials(3) + lf.monomials(1))
    fit = engine.sparsify_force()
    assert sorted(label.removesuffix(" #2") for label in fit.params) == ["x", "x^3"]
    assert "close call" in fit.codes


@pytest.mark.parametrize("eiv", ["auto", False])
@pytest.mark.study
def test_spurious_terms_stay_rare_when_D_varies(eiv):
    X = nonlinear(
        lambda x: -2 * x,
        lambda x: 0.2 + 0.5 * x**2,
        0.02,
        400,
        500,
        np.random.default_rng(11),
        fine=4,
    )
    supports = [
        fitted(part, 0.02, 3, eiv=eiv).sparsify_force(p=0.1).support
        for part in np.split(X, 50, axis=1)
    ]
    assert sum(support != [1] for support in supports) <= 5


def test_the_plot_marks_each_choice(wells):
    fit = fitted(wells, 0.05, 4).sparsify_force()
    ax = lf.plot_front(fit, Figure().subplots())
    front, _, *marks = ax.get_lines()
    assert front.get_ydata() == pytest.approx(
        fit.search.total_info - np.array(fit.search.best_info_by_k)
    )
    assert [mark.get_xdata()[0] for mark in marks if "PASTIS" in mark.get_label()] == [2]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"criterion": "AIC", "p": 0.1}, "belongs to PASTIS"),
        ({"criterion": "BIC"}, "rewards every term"),
        ({"keep": ["y"]}, "No term is labelled"),
        ({"budget": 0}, "positive"),
        ({"keep": [9]}, "does not index"),
        ({"groups": ["x", "1"]}, "list of lists"),
    ],
)
def test_mistakes_are_named(wells, keywords, message):
    with pytest.raises(lf.InputError, match=message):
        fitted(wells[:300], 1e-5, 1).sparsify_force(**keywords)


def test_selection_needs_a_fit(wells):
    with pytest.raises(lf.InputError, match="infer_force first"):
        lf.OverdampedLangevinInference(lf.Tracks.from_arrays(wells, dt=1)).sparsify_force()
