"""Closed-form starting values of D and Lambda, unbiased for a free particle on any time grid."""

import numpy as np

from langevinfit import symmetric
from langevinfit.arrays import Floats
from langevinfit.estimators.recording import Recording, own_steps


def moment_noise(recording: Recording) -> tuple[Floats, Floats]:
    """D and Lambda from the variance and the lag-1 covariance of successive differences.

    Each window gives two equations, variance = a D + b Lambda and lagged = c D + e Lambda. On a
    regular grid the overdamped solution is Vestergaard's.
    """
    order = recording.units.order
    first = recording.windows(order + 1)
    (u, w), (a, b, c, e) = (_underdamped if order == 2 else _overdamped)(recording, first)

    def mean(of_variance: Floats, of_lagged: Floats) -> Floats:
        half = (u * of_variance) @ u.T / 4 + (w * of_variance) @ w.T / 4 + (u * of_lagged) @ w.T / 2
        return (half + half.T) / len(first)

    determinant = a * e - b * c
    return mean(e / determinant, -b / determinant), mean(-c / determinant, a / determinant)


def starting_noise(recording: Recording) -> tuple[Floats, Floats]:
    """The moment estimates made positive, by a floor that the data's own scatter sets."""
    count = len(recording.windows(recording.units.order + 1))
    ceiling = noiseless_D(recording)
    if count <= 2 * recording.units.dim:
        return ceiling, np.zeros_like(ceiling)
    D, Lambda = moment_noise(recording)
    root = np.linalg.cholesky(ceiling)

    def floored(matrix: Floats, floor: float) -> Floats:
        whitened = np.linalg.solve(root, np.linalg.solve(root, matrix).T)
        return root @ symmetric.clip(whitened, floor) @ root.T

    return floored(D, 1 / np.sqrt(count)), floored(Lambda, 0.0)


def noiseless_D(recording: Recording) -> Floats:
    """The D that would explain all of the scatter with no measurement noise; gaps are spanned."""
    steps, span = own_steps(recording.y, recording.dt)
    change = steps / np.sqrt(2 * span)
    if recording.units.underdamped:
        steps, span = own_steps(steps / span, recording.dt)
        change = steps / np.sqrt(4 * span / 3)
    # Weighted by the time spanned, so that noise over very short steps does not dominate.
    weight = np.sqrt(np.minimum(np.nan_to_num(span), 1.0))
    scaled = np.nan_to_num(change) * weight
    norm = np.linalg.norm(weight, axis=1)
    return scaled @ scaled.T / np.outer(norm, norm)


Stencil = tuple[tuple[Floats, Floats], tuple[Floats, Floats, Floats, Floats]]


def _overdamped(recording: Recording, first: np.ndarray) -> Stencil:
    y, t1, t2 = recording.y, recording.dt[first + 1], recording.dt[first + 2]
    steps = y[:, first + 1] - y[:, first], y[:, first + 2] - y[:, first + 1]
    one = np.ones_like(t1)
    return steps, (t1 + t2, 2 * one, 0 * one, -one)


def _underdamped(recording: Recording, first: np.ndarray) -> Stencil:
    """Differences of the mean velocities hold no ballistic part, however unequal the steps."""
    y = recording.y
    t1, t2, t3 = (recording.dt[first + k] for k in (1, 2, 3))
    v1, v2, v3 = (
        (y[:, first + k] - y[:, first + k - 1]) / t for k, t in enumerate((t1, t2, t3), 1)
    )
    early, late = 1 / t1 + 1 / t2, 1 / t2 + 1 / t3
    noise = (t1**-2 + early**2 + 2 * t2**-2 + late**2 + t3**-2) / 2
    return (v2 - v1, v3 - v2), ((t1 + 2 * t2 + t3) / 3, noise, t2 / 3, -(early + late) / t2)
