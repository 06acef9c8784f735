"""On linear systems the filter is exact, so it must agree with one dense Gaussian."""

import numpy as np
import pytest
from dense import DenseTrack, joint_law
from scipy.linalg import solve_continuous_lyapunov as lyapunov
from systems import ROTATING_TRAP, SPRING

import langevinfit as lf
from langevinfit.estimators.filter.rules import assume_blur

COUPLED = np.block([[np.zeros((2, 2)), np.eye(2)], [2 * ROTATING_TRAP, ROTATING_TRAP.T / 2]])
CASES = {
    "trap": (ROTATING_TRAP, 0.0, False),
    "trap, blur and errors": (ROTATING_TRAP, 0.2, True),
    "spring, partial blur and errors": (SPRING, 0.12, True),
    "coupled springs, blur": (COUPLED, 0.2, False),
}


class Solved:
    """One track with irregular steps, gaps and missing coordinates, fitted."""

    def __init__(self, A, exposure, has_errors, told=True):
        rng, n = np.random.default_rng(6), len(A)
        self.inertia = A is not ROTATING_TRAP
        d, frames = n // (1 + self.inertia), 220
        self.t, self.exposure = np.cumsum(rng.choice([0.2, 0.27, 0.4], frames)), exposure
        D = np.array([[0.5, 0.2], [0.2, 1.0]])[:d, :d]
        mean, cov = joint_law(A, np.ones(d), D, self.t, exposure, (np.zeros(n), np.eye(n)))
        y = rng.multivariate_normal(mean, cov, method="eigh").reshape(frames, -1)[:, n:]
        sigma = (0.1 if self.inertia else 0.35) * rng.uniform(0.5, 1.5, y.shape) ** has_errors
        self.y = y + sigma * rng.standard_normal(y.shape)
        self.y[3:][rng.random(self.y[3:].shape) < 0.1] = np.nan
        self.y[50:56] = np.nan
        self.errors = sigma if has_errors else None

        given = exposure if told else None
        tracks = lf.Tracks.from_arrays(self.y, t=self.t, errors=self.errors, exposure=given)
        kind = lf.UnderdampedLangevinInference if self.inertia else lf.OverdampedLangevinInference
        basis = lf.monomials(1, d, self.inertia)
        self.fit = kind(tracks).infer_force(basis, n_substeps=16)
        # The prior on the first state is the fit's own choice; the rest is independent.
        space = self.fit._filtered.space
        units, starts = space.problem.recording.units, space.starts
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


@pytest.fixture(scope="module", params=CASES.values(), ids=CASES)
def solved(request):
    return Solved(*request.param)


def test_the_log_likelihood_is_the_dense_one(solved):
    expected = solved.dense(solved.estimate).log_likelihood()
    assert solved.fit.log_likelihood == pytest.approx(expected, abs=2e-3)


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
def test_the_score_of_an_untold_exposure_is_the_dense_one(exposure):
    solved = Solved(COUPLED, 0.0, False, told=False)
    state, longest = solved.fit._filtered.copy(), 0.2
    assert not state.blur_found
    if exposure:
        assume_blur(state, exposure / longest)
    for _ in range(3):  # for the base points to settle
        equations = state.equations_at(state.params, state.passes, False)
        state.passes = equations.memory.passes

    # Under a stationary prior it does not matter when the first exposure begins.
    force = solved.fit.theta.reshape(2, -1)
    A, source = np.vstack([np.eye(2, 4, 2), force[:, 1:]]), np.pad(2 * solved.fit.D, (2, 0))
    solved.prior = np.linalg.solve(A, np.pad(-force[:, 0], (2, 0))), lyapunov(A, -source)

    def dense(s):
        solved.exposure = longest * np.sqrt(s)
        return solved.dense(solved.estimate).log_likelihood()

    s, (at,) = (exposure / longest) ** 2, state.space.index["shutter"]
    expected = (dense(s + 1e-3) - dense(s)) / 1e-3
    assert equations.f[at] == pytest.approx(expected, abs=0.03 * equations.G[at, at] ** 0.5)
