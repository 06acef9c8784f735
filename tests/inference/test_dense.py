"""On linear systems the filter is exact, so it must agree with one dense Gaussian."""

from dataclasses import replace

import numpy as np
import pytest
from dense import DenseTrack, joint_law
from scipy.linalg import solve_continuous_lyapunov as lyapunov
from systems import ROTATING_TRAP, SPRING

import langevinfit as lf
from langevinfit.inference.evaluate import evaluate

COUPLED = np.block([[np.zeros((2, 2)), np.eye(2)], [2 * ROTATING_TRAP, ROTATING_TRAP.T / 2]])
CASES = {
    "trap": (ROTATING_TRAP, 0.0, False),
    "trap, blur and errors": (ROTATING_TRAP, 0.2, True),
    "spring, partial blur and errors": (SPRING, 0.12, True),
    "coupled springs, blur": (COUPLED, 0.2, False),
}


class Solved:
    """One track with irregular steps, gaps and missing coordinates, fitted."""

    def __init__(self, A, exposure, has_errors, told=True, **options):
        rng, n = np.random.default_rng(6), len(A)
        self.inertia = A is not ROTATING_TRAP
        d, frames = n // (1 + self.inertia), 220
        self.t, self.exposure = np.cumsum(rng.choice([0.2, 0.27, 0.4], frames)), exposure
        D = np.array([[0.5, 0.2], [0.2, 1.0]])[:d, :d]
        mean, cov = joint_law(A, np.ones(d), D, self.t, exposure, (np.zeros(n), np.eye(n)))
        # The symmetric root is the same on any machine; the signs of eigenvectors are not.
        sizes, axes = np.linalg.eigh(cov)
        root = axes * np.sqrt(sizes.clip(0)) @ axes.T
        y = (mean + root @ rng.standard_normal(len(mean))).reshape(frames, -1)[:, n:]
        sigma = (0.1 if self.inertia else 0.35) * rng.uniform(0.5, 1.5, y.shape) ** has_errors
        self.y = y + sigma * rng.standard_normal(y.shape)
        self.y[3:][rng.random(self.y[3:].shape) < 0.1] = np.nan
        self.y[50:56] = np.nan
        self.errors = sigma if has_errors else None

        given = exposure if told else None
        tracks = lf.Tracks.from_arrays(self.y, t=self.t, errors=self.errors, exposure=given)
        kind = lf.UnderdampedLangevinInference if self.inertia else lf.OverdampedLangevinInference
        basis = lf.monomials(1, d, self.inertia)
        self.fit = kind(tracks).infer_force(basis, **options)
        # The prior on the first state is the fit's own choice; the rest is independent.
        units, starts = self.fit.data.units, self.fit.estimate.model.initial
        self.prior = (
            units.state_origin + units.state * starts.mean,
            np.outer(units.state, units.state) * starts.cov,
        )
        self.upper = np.triu_indices(d)
        noise = [self.fit.error_scale**2] if has_errors else self.fit.Lambda[self.upper]
        self.estimate = np.concatenate([self.fit.theta, self.fit.D[self.upper], noise])

    def dense(self, vector):
        d, p, q = self.y.shape[1], len(self.fit.theta), len(self.upper[0])

        def matrix(values):
            out = np.zeros((d, d))
            out[self.upper] = out.T[self.upper] = values
            return out

        force = vector[:p].reshape(d, -1)
        A = np.vstack([np.eye(d, 2 * d, d), force[:, 1:]]) if self.inertia else force[:, 1:]
        if self.errors is None:
            noise = np.tile(matrix(vector[p + q :]), (len(self.t), 1, 1))
        else:
            noise = vector[-1] * self.errors[:, None] ** 2 * np.eye(d)
        D = matrix(vector[p : p + q])
        return DenseTrack(A, force[:, 0], D, self.t, self.exposure, self.prior, self.y, noise)


@pytest.fixture(scope="module", params=[None, 16], ids=["exponential", "Runge-Kutta"])
def n_substeps(request):
    return request.param


@pytest.fixture(scope="module", params=CASES.values(), ids=CASES)
def solved(request, n_substeps):
    return Solved(*request.param, n_substeps=n_substeps)


def test_the_log_likelihood_is_the_dense_one(solved):
    expected = solved.dense(solved.estimate).log_likelihood()
    fit, estimate = solved.fit, solved.fit.estimate
    found = evaluate(estimate.model, estimate.model.parameters(**estimate.values), fit.data)
    in_units = found.log_likelihood.item() - estimate.observations @ np.log(fit.data.units.length)
    assert in_units == pytest.approx(expected, abs=1e-3)
    assert fit.log_likelihood == pytest.approx(expected, abs=0.05)  # from before the last step


def test_the_estimate_is_the_peak_of_the_dense_likelihood(solved, rng):
    """Along random directions of one standard error, in the force and D together."""
    size = len(solved.fit.theta) + len(solved.upper[0])
    root = np.linalg.cholesky(solved.fit.joint_covariance[:size, :size])
    for direction in rng.standard_normal((2, size)):
        step = np.pad(
            root @ direction / np.linalg.norm(direction), (0, len(solved.estimate) - size)
        )
        ahead, behind = (solved.dense(solved.estimate + h * step) for h in (0.01, -0.01))
        assert abs(ahead.log_likelihood() - behind.log_likelihood()) / 0.02 < 0.05


def test_the_smoother_is_the_dense_one(solved):
    table = solved.fit.smooth()
    names = [name for name in table.columns[4:] if not name.endswith("_std")]
    mean, deviation = (part[table.frame] for part in solved.dense(solved.estimate).smoothed())
    assert len(names) == mean.shape[1]
    assert np.abs((table[names].to_numpy() - mean) / deviation).max() < 0.02
    assert np.allclose(table[[f"{name}_std" for name in names]], deviation, rtol=0.01)


@pytest.mark.parametrize("exposure", [0.0, 0.1, 0.19])
def test_the_score_of_an_unknown_exposure_is_the_dense_one(exposure, n_substeps):
    solved = Solved(COUPLED, 0.0, False, told=False, n_substeps=n_substeps)
    model, longest, blur = solved.fit.estimate.model, 0.2, bool(exposure)
    assert not model.observation.assumes_blur
    model = replace(model, observation=replace(model.observation, has_blur=blur, assumes_blur=blur))

    # Under a stationary prior it does not matter when the first exposure begins.
    force, units = solved.fit.theta.reshape(2, -1), solved.fit.data.units
    A, source = np.vstack([np.eye(2, 4, 2), force[:, 1:]]), np.pad(2 * solved.fit.D, (2, 0))
    mean, cov = solved.prior = (
        np.linalg.solve(A, np.pad(-force[:, 0], (2, 0))),
        lyapunov(A, -source),
    )
    mean, cov = (mean - units.state_origin) / units.state, cov / np.outer(units.state, units.state)
    model = replace(model, initial=replace(model.initial, mean=mean, cov=cov))
    values = solved.fit.estimate.values | {"exposure": [(exposure / longest) ** 2]}
    found = evaluate(model, parameters := model.parameters(**values), solved.fit.data)

    def dense(s):
        solved.exposure = longest * np.sqrt(s)
        return solved.dense(solved.estimate).log_likelihood()

    s, (at,) = (exposure / longest) ** 2, parameters.index("exposure")
    expected = (dense(s + 1e-3) - dense(s)) / 1e-3
    error = found.information[0, at, at] ** 0.5
    assert found.score[0, at] == pytest.approx(expected, abs=0.03 * error)
