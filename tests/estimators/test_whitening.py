import numpy as np
import pytest
from scipy.linalg import solve_triangular
from scipy.stats import multivariate_normal
from systems import ROTATING_TRAP, SPRING, exact_step, linear, noisy

import langevinfit as lf
from langevinfit.data.dataset import Dataset
from langevinfit.data.layout import Layout
from langevinfit.discretise.equation import Want
from langevinfit.discretise.runge_kutta import RungeKutta
from langevinfit.estimators.banded.equations import NoisePiece, noise_equations, pieces
from langevinfit.estimators.banded.residuals import Windows
from langevinfit.estimators.banded.whitening import Whitening
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics import symmetric

WIDTH, ROWS = 5, 40


def as_band(matrix):
    return np.stack([np.pad(np.diag(matrix, -o), (o, 0)) for o in range(WIDTH + 1)], axis=1)


def banded_covariance(rng):
    root = np.triu(np.tril(rng.normal(size=(ROWS, ROWS))), -WIDTH)
    return root @ root.T + np.eye(ROWS)


def dense_innovations(covariance, values):
    root = np.linalg.cholesky(covariance)
    return solve_triangular(root / np.diag(root), values, lower=True), np.diag(root) ** 2


@pytest.mark.parametrize("piece", [1, 3, 7, ROWS])
def test_whitening_and_its_derivatives_match_dense_matrices(rng, piece):
    covariance, direction, r = banded_covariance(rng), banded_covariance(rng), rng.normal(size=ROWS)
    whitening, found = Whitening(WIDTH), []
    for rows in (slice(start, start + piece) for start in range(0, ROWS, piece)):
        s = whitening.factorise(as_band(covariance)[rows])
        e = whitening.innovations("r", r[rows, None])[:, 0]
        found.append(
            np.column_stack([e, s, *whitening.derivatives(as_band(direction)[rows, :, None], e)])
        )
    e, s, d_e, d_s = np.concatenate(found).T

    assert np.allclose([e, s], dense_innovations(covariance, r))
    assert np.log(s).sum() == pytest.approx(np.linalg.slogdet(covariance)[1])
    assert np.sum(e**2 / s) == pytest.approx(r @ np.linalg.solve(covariance, r))
    ahead, behind = (
        np.array(dense_innovations(covariance + h * direction, r)) for h in (1e-6, -1e-6)
    )
    assert np.allclose([d_e, d_s], (ahead - behind) / 2e-6, atol=1e-6)


def dense_likelihood(A, D, Lambda, t, y):
    """Of the residuals of one unbroken stretch, from the covariance of all of its positions."""
    n, d, frames = len(A), len(D), len(t)
    order = n // d
    # From a known first state: the residuals do not depend on it.
    joint = np.zeros((frames, frames, d, d))
    for i in range(frames):
        for j in range(i, frames):
            cross = exact_step(A, D, t[j] - t[i])[0] @ exact_step(A, D, t[i] - t[0])[1]
            joint[j, i], joint[i, j] = cross[:d, :d], cross[:d, :d].T
        joint[i, i] += Lambda
    operator = np.zeros((frames - order, frames, d, d))
    for k in range(frames - order):
        *earlier, last = (exact_step(A, D, t[k + j] - t[k])[0][:d] for j in range(order + 1))
        weights = last @ np.linalg.inv(np.vstack(earlier))
        operator[k, k : k + order + 1] = [*np.split(-weights, order, axis=1), np.eye(d)]
    operator, joint = (np.block([list(row) for row in blocks]) for blocks in (operator, joint))
    return multivariate_normal(cov=operator @ joint @ operator.T).logpdf(operator @ y.ravel())


COUPLED_SPRINGS = np.block([[np.zeros((2, 2)), np.eye(2)], [ROTATING_TRAP, ROTATING_TRAP.T / 3]])


def recorded(tracks, inertia):
    return Dataset.of(tracks, Layout(tracks.dim, inertia)).whole


@pytest.mark.parametrize("A", [ROTATING_TRAP, COUPLED_SPRINGS], ids=["overdamped", "underdamped"])
def test_the_banded_likelihood_is_the_dense_one_and_restarts_at_a_gap(rng, A):
    D, Lambda = np.array([[0.5, 0.2], [0.2, 1.0]]), np.array([[0.02, -0.01], [-0.01, 0.03]])
    t = np.cumsum(rng.uniform(0.1, 0.5, 24))
    y = noisy(linear(A, D, np.diff(t), 1, rng)[:, 0], 0.15, rng)
    y[10] = np.nan
    inertia = len(A) == 4
    recording = recorded(lf.Tracks.from_arrays(y, t=t), inertia)
    units, first = recording.units, recording.windows(1 + inertia)
    assert len(first) == 23 - 2 * units.layout.order  # each stretch loses `bandwidth` residuals

    model = lf.monomials(1, 2, inertia).to_psf().standardised(units)
    theta = np.linalg.solve(model.to_user, np.column_stack([np.zeros(2), A[-2:]]).ravel())
    equation = StateSpaceModel.plain(units.layout, model).integrated(n_substeps=30)
    flow = RungeKutta(equation, {"theta": theta})
    noise = D / units.diffusion, Lambda / units.area
    windows = Windows(recording, flow, *noise, Want.NOTHING, refinements=True)
    stream = [NoisePiece.of(piece) for piece in pieces(windows, first, True, 4, "")]
    packed = np.concatenate([symmetric.pack(matrix) for matrix in noise])
    found = noise_equations(stream, packed, None)

    expected = sum(dense_likelihood(A, D, Lambda, t[s], y[s]) for s in (slice(10), slice(11, None)))
    assert found.log_likelihood - len(first) * np.log(units.length).sum() == pytest.approx(expected)
    gradient = [
        (noise_equations(stream, packed + h, None).log_likelihood - found.log_likelihood) / 1e-9
        for h in 1e-9 * np.eye(6)
    ]
    assert found.f == pytest.approx(gradient, rel=1e-3)


@pytest.mark.parametrize("refinements", [True, False])
def test_the_bands_of_a_free_particle_with_inertia(rng, refinements):
    recording = recorded(lf.Tracks.from_arrays(linear(SPRING, 1, [0.1] * 9, 1, rng), dt=1), True)
    model = lf.monomials(0).to_psf().standardised(recording.units)
    flow = RungeKutta(StateSpaceModel.plain(recording.units.layout, model), {"theta": np.zeros(1)})
    windows = Windows(recording, flow, np.eye(1), np.eye(1), Want.NOTHING, refinements)
    (piece,) = pieces(windows, recording.windows(2), True, 100, "")
    # The packed coordinate of a diagonal entry is half of that entry.
    assert np.allclose(NoisePiece.of(piece).d_band[4].T / 2, [[4 / 3, 1 / 3, 0], [6, -4, 1]])
