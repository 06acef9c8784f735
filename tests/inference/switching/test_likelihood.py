"""The switching filter against a sum of dense Gaussians over all sequences of states."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.stats import multivariate_normal

import langevinfit as lf
from langevinfit.data.dataset import Dataset
from langevinfit.data.layout import Layout
from langevinfit.data.units import Units
from langevinfit.estimators.states.begin import linearised
from langevinfit.expressions.parser import parse
from langevinfit.inference.switching.evaluate import evaluate, switching_sweeper
from langevinfit.inference.switching.posterior import posterior
from langevinfit.model.chain import Chain
from langevinfit.model.memory import Active
from langevinfit.model.observation import Observation
from langevinfit.model.states import States
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.terms.functions.symbolic import Symbolic

D, NOISE, RATES = np.array([0.05, 0.8]), 0.02, np.array([[-0.2, 0.2], [0.35, -0.35]])
STIFFNESS, CENTRE = np.array([0.9, 0.4]), np.array([-0.3, 0.2])


class Case:
    """A trap in one dimension, whose D, stiffness and centre differ between two states."""

    def __init__(self, y, t, exposure, inertia=False, nodes=2, force="-k*(x - c)", **more):
        self.y, self.t, self.exposure, self.nodes = np.array(y), np.array(t), exposure, nodes
        self.layout, errors = Layout(1, inertia), more.pop("errors", None)
        tracks = lf.Tracks.from_arrays(self.y, t=self.t, exposure=exposure, errors=errors)
        self.data = Dataset.of(tracks, Units.plain(self.layout))
        drift = Symbolic([parse(force + " - v" * inertia)], ["k", "c"], self.data.units, rank=1)
        chain = more.pop("chain", Chain(2, True))
        noises, drives = more.pop("noises", None), more.pop("drives", None)
        self.noises = np.array(noises or [1.0, 1.0])  # each state's factor
        varied = "D", "k", "c", *["Lambda"] * bool(noises), *["drive"] * bool(drives)
        states = States(chain, varied, np.eye(2), np.zeros((1, 2)), nodes, **more)
        unknown = exposure is None
        seen = Observation(1, None, unknown or exposure > 0, unknown, unknown)
        plain = StateSpaceModel.plain(self.layout, drift)
        self.model = replace(plain, observation=seen, states=states)
        values = {
            "theta": [STIFFNESS[1], CENTRE[1]],
            "D": [D[1] / 2],
            "Lambda": [NOISE / 2],
            "scales": [D[0] / D[1]],
            "shifts": [-np.diff(STIFFNESS)[0], -np.diff(CENTRE)[0]],
            "rates": [RATES[0, 1], RATES[1, 0]],
            "exposure": [0.5],
            "noise_scales": np.log(self.noises[1:]),
        }
        if drives:
            memory = Active(1, self.layout, (1.0, 100.0), self.data.sample())
            self.model = replace(self.model, memory=memory)
            values |= {"times": [1.0], "strengths": [0.3], "drive_scales": np.log(drives[:1])}
        own = self.model.parameters()
        self.parameters = own.with_values({key: np.array(v) for key, v in values.items()})
        self.about = linearised(self.model, self.parameters.values, self.data, self.data.sample())

    def evaluate(self, vector=None):
        at = self.parameters if vector is None else self.parameters.at(vector)
        return evaluate(self.model, at, self.data, self.about)

    def posterior(self):
        sweeper = switching_sweeper(self.model, self.parameters, self.data, self.about)[0]
        return posterior(sweeper(self.data.whole, self.about.filtered.whole, True))

    def sequences(self, pieces=None):
        """The log weight of each sequence of states, given the first frames; and its lit shares.

        By default a switch falls at Gauss's nodes, as in the filter. Else each interval has so many
        equal pieces, between whose middles the chain moves.
        """
        places, weights = np.polynomial.legendre.leggauss(self.nodes)
        edges, moves = np.r_[0, (1 + places) / 2, 1], np.r_[0, weights / 2]
        if pieces:
            edges, moves = np.linspace(0, 1, pieces + 1), np.full(pieces, 1 / pieces)
        spans = np.append(self.exposure, np.diff(self.t))
        order, found = self.layout.order, []
        before = np.concatenate([moves * span for span in (0, *spans[1:])])
        if pieces:  # from the middle of one piece to that of the next
            before = (before + np.append(0, before[:-1])) / 2
        steps = [expm(RATES * time) for time in before]
        linked = [k for k, step in enumerate(steps) if k and step[0, 1] > 0]
        stationary = np.array([RATES[1, 0], RATES[0, 1]]) / -np.trace(RATES)
        for free in product((0, 1), repeat=1 + len(linked)):
            path = np.array(free)[np.searchsorted(linked, np.arange(len(steps)), "right")]
            prior = stationary[path[0]] * np.prod([steps[k][path[k - 1], path[k]] for k in linked])
            mean, cov, lit = self._gaussian(path.reshape(len(spans), -1), edges, spans)
            head = multivariate_normal(mean[:order], cov[:order, :order]).logpdf(self.y[:order])
            whole = multivariate_normal(mean, cov).logpdf(self.y)
            found.append((np.log(prior) + whole - head, lit))
        return map(np.array, zip(*found, strict=True))

    def _gaussian(self, path, edges, spans):
        """Of the measurements, carried as further components of the state by Van Loan's method."""
        n, frames = self.layout.size, len(spans)
        size = n + frames + 1
        mean, cov, lit = np.eye(size)[-1], np.diag([1.0] * n + [0.0] * (frames + 1)), []
        for frame, (states, span) in enumerate(zip(path, spans, strict=True)):
            dark = np.diff(np.minimum(edges * span, span - self.exposure))
            bright = np.diff(edges * span) - dark
            lit.append(bright @ states / bright.sum() if self.exposure else states[-1])
            for state, times in zip(states, zip(dark, bright, strict=True), strict=True):
                for shutter, time in enumerate(times):
                    A, B = np.zeros((2, size, size))
                    A[n - 1, [0, -1]] = -STIFFNESS[state] * np.array([1, -CENTRE[state]])
                    A[:2, 1] += [1, -1] if n == 2 else 0
                    A[n + frame, 0], B[n - 1, n - 1] = shutter / (self.exposure or 1), 2 * D[state]
                    E = expm(np.block([[-A, B], [0 * A, A.T]]) * time)
                    G = E[size:, size:].T
                    mean, cov = G @ mean, G @ cov @ G.T + G @ E[:size, size:]
            if not self.exposure:
                G = np.eye(size) + np.outer(np.eye(size)[n + frame], np.eye(size)[0])
                mean, cov = G @ mean, G @ cov @ G.T
        return mean[n:-1], cov[n:-1, n:-1] + NOISE * np.diag(self.noises[path[:, -1]]), lit


Y, T = [0.1, 0.25, -0.9, -0.8], [0.0, 1.0, 1.7, 3.2]


@pytest.mark.parametrize("exposure", [0.0, 0.4])
def test_one_step_is_the_sum_over_its_paths(exposure):
    """With sharp frames nothing has been merged yet, so it is exact."""
    case = Case(Y[1:3], T[1:3], exposure, nodes=3)
    weights, _ = case.sequences()
    error = 1e-9 if not exposure else 2e-4
    assert case.evaluate().log_likelihood == pytest.approx(np.logaddexp.reduce(weights), abs=error)


@pytest.mark.parametrize(("exposure", "inertia"), [(0.0, False), (0.7, False), (0.5, True)])
def test_a_short_track_against_all_its_sequences_of_states(exposure, inertia):
    case = Case(Y, T, exposure, inertia)
    weights, lit = case.sequences()
    total = np.logaddexp.reduce(weights)
    assert case.evaluate().log_likelihood == pytest.approx(total, abs=0.02)
    assert case.posterior().occupancy[1] == pytest.approx(np.exp(weights - total) @ lit, abs=0.03)


def test_a_noise_that_differs_by_state_against_all_sequences():
    case = Case(Y, T, 0.0, noises=[1.0, 9.0])
    total = np.logaddexp.reduce(next(case.sequences()))
    assert case.evaluate().log_likelihood == pytest.approx(total, abs=0.02)
    assert abs(Case(Y, T, 0.0).evaluate().log_likelihood - total) > 0.05


def test_a_few_nodes_stand_for_switches_at_any_time():
    case = Case(Y[:3], T[:3], 0.0, nodes=3)
    fine = np.logaddexp.reduce(next(case.sequences(pieces=5)))
    assert case.evaluate().log_likelihood == pytest.approx(fine, abs=0.02)


@pytest.mark.parametrize(
    "keywords",
    [
        {"exposure": 0.0},
        {"exposure": 0.3, "noises": [1.0, 4.0]},
        {"exposure": 0.0, "drives": [0.2, 1.0]},
        {"exposure": 0.3, "inertia": True, "nodes": 3},
        {"exposure": None, "stray": np.array([[30.0]])},
        {"exposure": 0.3, "chain": Chain(2, True, tilted=True), "errors": np.linspace(0.1, 1, 150)},
        {"exposure": 0.3, "chain": Chain(2, False, tilted=True, usual=7.0)},
    ],
)
def test_the_score_is_the_gradient(keywords, rng):
    y, t = rng.normal(size=150) / 2, np.cumsum(rng.choice([0.5, 1.0], 150))
    y[[20, 21]], y[70] = np.nan, 6.0
    case = Case(y, t, **keywords)
    found, at = case.evaluate(), case.parameters.vector
    for j, h in enumerate(1e-6 * np.eye(len(at))):
        slope = (case.evaluate(at + h).log_likelihood - case.evaluate(at - h).log_likelihood) / 2e-6
        assert found.score[j] == pytest.approx(slope, rel=5e-3, abs=1e-4)


def test_runge_kutta_steps_give_the_likelihood_of_the_exponential(rng):
    y, t = rng.normal(size=150) / 2, np.cumsum(rng.uniform(0.5, 1.0, 150))
    exact = Case(y, t, 0.3, inertia=True)
    stepped = Case(y, t, 0.3, inertia=True, force="-k*(x - c) + 1e-12*x^3")
    stepped.model = stepped.model.integrated(n_substeps=4)
    assert not stepped.model.is_linear
    expected = exact.evaluate().log_likelihood
    assert stepped.evaluate().log_likelihood == pytest.approx(expected, abs=1e-3)
