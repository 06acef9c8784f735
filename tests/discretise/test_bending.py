"""The third cumulant that a curved force builds up, against its differential equation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from langevinfit.data.layout import Layout
from langevinfit.data.points import Covariates
from langevinfit.data.units import Units
from langevinfit.discretise.equation import Interval, Want
from langevinfit.discretise.runge_kutta import RungeKutta
from langevinfit.expressions.parser import parse
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.terms.functions.symbolic import Symbolic

# Each flow is A z + H : z z / 2, with H[i, a, b].
FLOWS = {
    "overdamped": (
        ["-x + 0.3*x*y", "x - y + 0.2*x^2"],
        [[-1, 0], [1, -1]],
        [[[0, 0.3], [0.3, 0]], [[0.4, 0], [0, 0]]],
    ),
    "inertia": (
        ["-x - v + 0.3*x*v + 0.2*v^2"],
        [[0, 1], [-1, -1]],
        [[[0, 0], [0, 0]], [[0, 0.3], [0.3, 0.4]]],
    ),
}


@pytest.mark.parametrize(("texts", "A", "H"), FLOWS.values(), ids=FLOWS)
def test_it_follows_its_equation(texts, A, H):
    layout, A, H = Layout(len(texts), len(texts) == 1), np.array(A), np.array(H)
    D, z, P = 0.4 * np.eye(layout.dim), np.array([0.5, -0.3]), np.array([[0.2, 0.05], [0.05, 0.1]])

    def rates(_, moments):
        z, P, k = moments[:2], moments[2:6].reshape(2, 2), moments[6:].reshape(2, 2, 2)
        slope, source = A + H @ z, np.pad(D, (2 - layout.dim, 0))
        part = np.einsum("ia,ajk->ijk", slope, k) + np.einsum("iab,aj,bk->ijk", H, P, P)
        mean = A @ z + np.einsum("iab,ab->i", H, P + np.outer(z, z)) / 2
        skew = part + part.transpose(1, 2, 0) + part.transpose(2, 0, 1)
        return np.r_[mean, (slope @ P + P @ slope.T + 2 * source).ravel(), skew.ravel()]

    expected = solve_ivp(rates, (0, 0.8), np.r_[z, P.ravel(), np.zeros(8)], rtol=1e-9).y[6:, -1]
    drift = Symbolic([parse(text) for text in texts], [], Units.plain(layout), rank=1)
    model = replace(StateSpaceModel.plain(layout, drift), bends=True).integrated(n_substeps=16)
    given = Interval(z[:, None], P[..., None], Covariates.given({}, 1), np.full(1, 0.8), D)
    found = RungeKutta(model, {"theta": np.zeros(0)}).advance(given, Want.SKEW).skew
    assert np.abs(expected).max() > 0.01
    assert found.ravel() == pytest.approx(expected, abs=0.005 * np.abs(expected).max())
