"""No result may depend on units, origin, axes, order, block size or hidden values."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from systems import noisy, nonlinear

import langevinfit as lf

DT = 0.1
PROBES = np.array([[0.3, -0.5], [1.0, 0.2], [-0.8, 0.9]])


def landscape(x, v=0.0):
    return -x * np.sum(x**2, axis=-1, keepdims=True) + 0.5 * x[..., ::-1] * [1, -1] - v


class Case(NamedTuple):
    X: np.ndarray
    inertia: bool
    eiv: object
    reference: lf.Fit | None = None

    def fit(self, tracks, **engine):
        kind = lf.UnderdampedLangevinInference if self.inertia else lf.OverdampedLangevinInference
        basis = lf.monomials(3, 2) + lf.monomials(1, 2, True)[[3, 4, 8, 9]][: 4 * self.inertia]
        return kind(tracks, **engine).infer_force(basis, eiv=self.eiv)

    def check(self, fit, matrix=((1, 0), (0, 1)), shift=0.0, time=1.0, tolerance=1e-6):
        """`fit` saw the positions x @ matrix.T + shift, on a clock `time` times as fast."""
        matrix, power, expected = np.array(matrix), 1 + self.inertia, self.reference
        v = [PROBES[::-1]] * self.inertia
        found = fit.force(PROBES @ matrix.T + shift, *(u @ matrix.T / time for u in v))
        back = np.linalg.inv(matrix)
        error = found @ back.T * time**power - expected.force(PROBES, *v)
        assert np.abs(error / expected.force.error(PROBES, *v)).max() < tolerance
        D, Lambda = back @ fit.D @ back.T * time ** (2 * power - 1), back @ fit.Lambda @ back.T
        assert np.abs((D - expected.D) / expected.D_stderr).max() < tolerance
        assert np.all(np.abs(Lambda - expected.Lambda) <= tolerance * expected.Lambda_stderr)
        assert fit.force_error().nmse == pytest.approx(expected.force_error().nmse, rel=tolerance)


ESTIMATORS = [(False, "auto"), (True, "auto"), (False, True), (True, True), (False, False)]


@pytest.fixture(scope="module", params=ESTIMATORS, ids=str)
def case(request):
    (inertia, eiv), rng = request.param, np.random.default_rng(4)
    X = nonlinear(landscape, 0.5, DT, 100, 40, rng, inertia=inertia, dim=2)
    X = noisy(X, 0.01 if inertia else 0.1, rng)
    X[rng.random(X.shape[:2]) < 0.03] = np.nan
    if eiv == "auto":
        X[[0, 30, 60], [1, 2, 3]] += 5
    case = Case(X, inertia, eiv)
    return case._replace(reference=case.fit(lf.Tracks.from_arrays(X, dt=DT)))


def test_units(case):
    units = np.array([3e-8, 2e3])
    fit = case.fit(lf.Tracks.from_arrays(case.X * units, dt=DT * 1e-4))
    case.check(fit, np.diag(units), time=1e-4)


def test_origin_of_space_and_time(case):
    t = 1.7e9 + DT * np.arange(len(case.X))
    fit = case.fit(lf.Tracks.from_arrays(10 * case.X + 5e6, t=t))
    case.check(fit, 10 * np.eye(2), shift=5e6, tolerance=1e-3)


def test_rotation(case):
    turn = np.array([[np.cos(1.0), -np.sin(1.0)], [np.sin(1.0), np.cos(1.0)]])
    # Damped steps take another path, so the two agree to the solver's tolerance.
    case.check(case.fit(lf.Tracks.from_arrays(case.X @ turn.T, dt=DT)), turn, tolerance=0.05)


def test_order_of_tracks_and_rows(case, rng):
    frame, track = np.indices(case.X.shape[:2]).reshape(2, -1)
    x, y = case.X.reshape(-1, 2).T
    table = pd.DataFrame({"t": DT * frame, "track": rng.permutation(40)[track], "x": x, "y": y})
    case.check(case.fit(lf.Tracks.from_dataframe(table.dropna().sample(frac=1, random_state=0))))


def test_block_size_and_the_fallback_without_a_cache(case):
    case.check(case.fit(lf.Tracks.from_arrays(case.X, dt=DT), max_memory_gb=0.002))


def test_values_under_a_mask(case):
    masked = np.ma.masked_array(np.nan_to_num(case.X, nan=np.inf), np.isnan(case.X))
    case.check(case.fit(lf.Tracks.from_arrays(masked, dt=DT)))
