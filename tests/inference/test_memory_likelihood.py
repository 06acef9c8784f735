"""Each kind of memory, held against a dense Gaussian that is written in its textbook form."""

from dataclasses import replace

import numpy as np
import pytest
from dense import DenseTrack
from scipy.linalg import block_diag, solve_continuous_lyapunov

import langevinfit as lf
from langevinfit.data.dataset import Dataset
from langevinfit.data.layout import Layout
from langevinfit.data.points import Covariates, Points
from langevinfit.data.units import Units
from langevinfit.expressions.parser import parse
from langevinfit.inference.evaluate import evaluate, lineariser
from langevinfit.inference.smoother import smooth
from langevinfit.model.memory import KINDS, PowerLaw
from langevinfit.model.observation import Observation
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.terms.functions.symbolic import Symbolic

STRENGTHS = {"friction": np.log([2.0, 0.5]), "active": [0.3, 0.2], "detector": [0.5, 0.2]}


def textbook(kind, inertia, at):
    """A and H of (x, perhaps v, and two hidden coordinates), and D of those that are forced."""
    (k, g), (D,), tau, s = at["theta"], 2 * at["D"], np.exp(at["times"]), at["strengths"]
    n, u = 3 + inertia, int(inertia)
    A, H, hidden = np.zeros((n, n)), np.eye(1, n), slice(n - 2, n)
    A[hidden, hidden] = -np.diag(1 / tau)
    if inertia:
        A[0, 1], A[1, 1] = 1.0, -g
    A[u, 0], own = -k, [0.0, 0.0]
    if kind == "active":
        A[u, hidden], own = 1.0, 2 * s * (1 + tau) / tau**2
    elif kind == "detector":
        A[hidden, 0], H[0, 0], H[0, hidden] = 1 / tau, 1 - s.sum(), s
    elif inertia:  # the block "D" is then the variance of the velocity
        A[1, hidden], A[hidden, 1], own, D = -1.0, np.exp(s), np.exp(s) * D / tau, g * D
    else:
        A[0, 0] -= np.exp(s).sum()
        A[0, hidden], A[hidden, 0], own = np.exp(s), 1 / tau, D / (np.exp(s) * tau)
    return A, np.diag([D, *own]), H


class Case:
    """With gaps and uneven steps."""

    def __init__(self, kind, inertia, exposure, n_substeps):
        rng, layout = np.random.default_rng(2), Layout(1, inertia)
        self.t, self.y = np.cumsum(rng.choice([0.2, 0.5], 24)), rng.normal(size=(24, 1))
        self.y[[9, 14, 15]], self.given = np.nan, (kind, inertia, exposure)
        tracks = lf.Tracks.from_arrays(self.y, t=self.t, exposure=exposure)
        self.data = Dataset.of(tracks, Units.plain(layout))
        text = "-k*x - g*v" if inertia else "-k*x"
        drift = Symbolic([parse(text)], ["k", "g"], self.data.units, rank=1)
        rest = Points(np.zeros((layout.size, 1)), Covariates.given({}, 1))
        memory = KINDS[kind](2, layout, (0.2, 10.0), rest)
        model = replace(StateSpaceModel.plain(layout, drift), memory=memory)
        model = replace(model, observation=Observation(1, has_blur=bool(exposure)))
        self.model = model.integrated(n_substeps=n_substeps)
        own = {"times": np.log([0.4, 3.0]), "strengths": STRENGTHS[kind]}
        self.parameters = self.model.parameters(theta=[1.5, 0.7], D=[0.3], Lambda=[0.05], **own)

    def dense(self, at):
        """The seen coordinates start standard normal, and the others as they do at rest."""
        kind, inertia, exposure = self.given
        (A, D, H), n = textbook(kind, inertia, at), 1 + inertia
        C = solve_continuous_lyapunov(A, -2 * np.pad(D, (int(inertia), 0)))
        K = np.linalg.solve(C[:n, :n], C[:n, n:]).T
        lift = np.vstack([np.eye(n), K])
        cov = lift @ lift.T + block_diag(0 * np.eye(n), C[n:, n:] - K @ C[:n, n:])
        noise, prior = [2 * at["Lambda"][None]] * len(self.t), (np.zeros(len(A)), cov)
        return DenseTrack(A, 0, D, self.t, exposure, prior, self.y, noise, H, n)


@pytest.mark.parametrize(("exposure", "n_substeps"), [(0.0, None), (0.15, None), (0.15, 20)])
@pytest.mark.parametrize("inertia", [False, True])
@pytest.mark.parametrize("kind", STRENGTHS)
def test_a_memory_has_the_dense_likelihood_score_and_smoother(kind, inertia, exposure, n_substeps):
    case = Case(kind, inertia, exposure, n_substeps)
    model, own, data = case.model, case.parameters, case.data
    found = evaluate(model, own, data)
    expected, room = case.dense(own).log_likelihood(), 1e-4 if n_substeps else 1e-8
    assert found.log_likelihood.item() == pytest.approx(expected, abs=room)

    shifts = 1e-5 * np.random.default_rng(0).normal(size=(3, len(own.vector)))
    for shift in shifts @ np.diag(1 - own.selector("error_factor")[0]):
        ahead, behind = (case.dense(own.at(own.vector + s)) for s in (shift, -shift))
        change = (ahead.log_likelihood() - behind.log_likelihood()) / 2
        assert found.score[0] @ shift == pytest.approx(change, rel=1e-3)

    linear = lineariser(model, own.values, data, 0.0)
    mean, deviation = smooth(linear(data.whole, found.linearisation.filtered.whole))
    expected = (part[~np.isnan(case.y[:, 0]), 0] for part in case.dense(own).smoothed())
    np.testing.assert_allclose([mean[0], deviation[0]], [*expected], atol=1e-5)


@pytest.mark.parametrize("exponent", [0.1, 0.6, 0.999, 1.0, 1.4, 1.9])
def test_the_ladder_has_the_displacements_of_a_power_law(exponent):
    reach = 1.0, 300.0
    ladder = PowerLaw(PowerLaw.rungs(reach), Layout(1), reach, None)
    _, _, relax, noise, _ = ladder.modes({"exponent": np.array([exponent])})
    tau, t = 1 / relax[0], np.geomspace(1, 100, 20)[:, None]
    velocities = np.diag(noise)[1:] + 2 * noise[0, 1:]  # their covariance, times tau
    half = noise[0, 0] * t[:, 0] + (t + tau * np.expm1(-t / tau)) @ velocities
    np.testing.assert_allclose(half, t[:, 0] ** exponent, rtol=0.01)
