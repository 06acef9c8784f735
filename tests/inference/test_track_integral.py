"""The likelihood with each track's parameters integrated out, against dense Gaussians on a grid."""

from dataclasses import replace

import numpy as np
import pytest
from dense import DenseTrack
from scipy.special import logsumexp
from scipy.stats import norm
from systems import noisy
from unlike import tethers

import langevinfit as lf
from langevinfit.estimators.filter.replay import restore
from langevinfit.estimators.problem import Problem
from langevinfit.inference.per_track import integrate

DT, EXPOSURE = 0.5, 0.3


@pytest.fixture(scope="module")
def fitted():
    """Centres and log D differ by track, under blur and with gaps. The tilt is set by hand, and
    the first state's law is left Gaussian."""
    rng = np.random.default_rng(2)
    X = noisy(tethers(rng, 40, 10, 3, D=np.exp(0.8 * rng.standard_normal((40, 1))))[0], 0.3, rng)
    X[3, ::3] = np.nan
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=DT, exposure=EXPOSURE))
    with pytest.MonkeyPatch.context() as patch:  # the profile of k is slow, and only widens errors
        patch.setattr("langevinfit.estimators.filter.summary.allowing_for_ridges", lambda _, r: r)
        engine.infer_force(lf.formula("-k*(x - c)", per_track="c"), Lambda=0.09, n_substeps=4)
        fit = engine.infer_diffusion(lf.formula("exp(g)", per_track="g"))
    found = restore(Problem(fit.data, fit.force.family, fit.force.standard), fit.estimate)
    model = replace(found.model, initial=replace(found.model.initial, degree=0))
    values = {"track_tilt": [0.4], "location_cov": [0.6], "shape_cov": [0.7]}
    at = model.parameters().with_values(found.values | {k: np.array(v) for k, v in values.items()})
    return fit, X, model, at, found.data, integrate(model, at, found.data, found.about)


def on_grid(fit, y, phi, model, at):
    """One track's log-likelihood, and the posterior means of c and g."""
    own, units, k = model.population, fit.data.units, fit.params["k"]
    means = np.array([fit.params["c"], fit.diffusion.params["g"]])
    means += own.scale * (at["track_slopes"].reshape(2, -1) @ phi)
    widths = own.scale * np.sqrt(2 * np.append(at["location_cov"], at["shape_cov"]) + 1e-4)
    seen, z = ~np.isnan(y[:, 0]), np.linspace(-5, 5, 21)
    first = units.user_states(model.initial.mean[:, None])[0], model.initial.cov * units.area

    def log_likelihood(c, g):
        prior = first[0] + own.coupling[0, 0] * (c - own.centre[0]), first[1]
        given = DT * np.flatnonzero(seen), EXPOSURE, prior, y[seen], [[[0.09]]] * seen.sum()
        return DenseTrack(np.array([[-k]]), [k * c], np.exp([[g]]), *given).log_likelihood()

    logs, centres, fine = [], [], np.linspace(-7, 7, 201)
    for r in widths[1] * z:
        c = means[0] + widths[0] * np.exp(at["track_tilt"][0] * r / own.scale[1] / 2) * fine
        three = [log_likelihood(value, means[1] + r) for value in c[::100]]  # it is a parabola
        logs.append(np.polyval(np.polyfit(fine[::100], three, 2), fine) + norm.logpdf(fine))
        centres.append(c)
    logs = np.array(logs) + norm.logpdf(z)[:, None] + np.log(np.diff(z)[0] * np.diff(fine)[0])
    weights = np.exp(logs - logsumexp(logs))
    return logsumexp(logs), np.sum(weights * centres), means[1] + widths[1] * z @ weights.sum(1)


def test_each_track_has_the_likelihood_and_the_posterior_of_a_fine_grid(fitted):
    fit, X, model, at, data, found = fitted
    own, chunk = found.linearisation.filtered.whole, data.whole
    rows = own.log_density - chunk.counted_rows * np.log(data.units.length)
    totals = np.add.reduceat(rows, chunk.tracks.bounds[:-1])
    ours = np.column_stack([totals, own.posteriors.moments()[0] * model.population.scale])
    phi = model.population.features(chunk)
    exact = [on_grid(fit, X[:, track], phi[track], model, at) for track in range(4)]
    np.testing.assert_allclose(ours[:4], exact, atol=0.005)
    assert found.log_likelihood[0] == pytest.approx(own.log_density.sum())


def test_the_score_is_the_gradient_and_the_information_about_its_slope(fitted):
    _, _, model, at, data, found = fitted
    places = at.index("theta", "D", "Lambda", "location_cov", "shape_cov", "track_tilt")
    errors = np.diag(found.information[0])[places] ** -0.5
    ratios = []
    for j, error in zip(places, errors, strict=True):
        step = 0.05 * error * np.eye(len(at.vector))[j]
        up, down = (
            integrate(model, at.at(at.vector + own), data, found.linearisation)
            for own in (step, -step)
        )
        slope = (up.log_likelihood - down.log_likelihood)[0] / 0.1
        assert found.score[0, j] * error == pytest.approx(slope, abs=0.08)
        ratios.append((down.score - up.score)[0, j] * error / 0.1)
    # So few tracks hardly determine k, whose observed information is then far from the expected.
    assert ratios[1:] == pytest.approx([1] * 6, abs=0.25)


def test_the_prior_has_the_derivatives_of_its_density(fitted, rng):
    _, _, model, at, *_ = fitted
    r, own = rng.standard_normal((5, 2)), model.population
    places = at.index("location_cov", "shape_cov", "track_tilt")

    def moved(step):
        vector = at.vector.copy()
        vector[places] += step[2:]
        law = own.prior(at.at(vector))
        return np.column_stack([law.log_density(r - step[:2]), *law.scores(r - step[:2])])

    slopes = np.stack([(moved(h) - moved(-h)) / 2e-5 for h in 1e-5 * np.eye(5)], axis=-1)
    np.testing.assert_allclose(np.hstack(own.prior(at).scores(r)), slopes[:, 0], atol=1e-6)
    np.testing.assert_allclose(own.prior(at).curvature(r), -slopes[:, 1:], atol=1e-6)
