"""Closed-form starting values of D and Lambda, unbiased for a free particle on any time grid."""

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.steps import own_steps
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.chunks import Chunks


def moment_sums(chunk: Chunk) -> tuple[Floats, Floats, int]:
    """D and Lambda summed over the windows, and how many those are.

    They come from the variance and the lag-1 covariance of successive differences. Each window
    gives two equations, variance = a D + b Lambda and lagged = c D + e Lambda. On a regular grid
    the overdamped solution is Vestergaard's.
    """
    order = chunk.units.layout.order
    first = chunk.windows(order + 1)
    (u, w), (a, b, c, e) = (_second_order if order == 2 else _first_order)(chunk, first)

    def total(of_variance: Floats, of_lagged: Floats) -> Floats:
        half = (u * of_variance) @ u.T / 4 + (w * of_variance) @ w.T / 4 + (u * of_lagged) @ w.T / 2
        return half + half.T

    det = a * e - b * c
    return total(e / det, -b / det), total(-c / det, a / det), len(first)


def starting_noise(chunks: Chunks[Chunk]) -> tuple[Floats, Floats]:
    """The moment estimates made positive, by a floor that the data's own scatter sets."""
    (D, Lambda, count), (squares, weights) = chunks.total(
        lambda chunk: (moment_sums(chunk), _noiseless_sums(chunk))
    )
    ceiling = squares / np.sqrt(np.outer(weights, weights))
    if count <= 2 * len(ceiling):
        return ceiling, np.zeros_like(ceiling)
    root = np.linalg.cholesky(ceiling)

    def floored(matrix: Floats, floor: float) -> Floats:
        whitened = np.linalg.solve(root, np.linalg.solve(root, matrix).T)
        return root @ symmetric.clip(whitened, floor) @ root.T

    return floored(D / count, 1 / np.sqrt(count)), floored(Lambda / count, 0.0)


def _noiseless_sums(chunk: Chunk) -> tuple[Floats, Floats]:
    """For the D that would explain all of the scatter with no noise; gaps are spanned."""
    steps, span = own_steps(chunk.observed, chunk.dt)
    change = steps / np.sqrt(2 * span)
    if chunk.units.layout.inertia:
        steps, span = own_steps(steps / span, chunk.dt)
        change = steps / np.sqrt(4 * span / 3)
    # Weighted by the time spanned, so that noise over very short steps does not dominate.
    weight = np.sqrt(np.minimum(np.nan_to_num(span), 1.0))
    scaled = np.nan_to_num(change) * weight
    return scaled @ scaled.T, np.sum(weight**2, axis=1)


Stencil = tuple[tuple[Floats, Floats], tuple[Floats, Floats, Floats, Floats]]


def _first_order(chunk: Chunk, first: Ints) -> Stencil:
    y, t1, t2 = chunk.observed, chunk.dt[first + 1], chunk.dt[first + 2]
    steps = y[:, first + 1] - y[:, first], y[:, first + 2] - y[:, first + 1]
    one = np.ones_like(t1)
    return steps, (t1 + t2, 2 * one, 0 * one, -one)


def _second_order(chunk: Chunk, first: Ints) -> Stencil:
    """Differences of the mean velocities hold no ballistic part, however unequal the steps."""
    y = chunk.observed
    t1, t2, t3 = (chunk.dt[first + k] for k in (1, 2, 3))
    v1, v2, v3 = (
        (y[:, first + k] - y[:, first + k - 1]) / t for k, t in enumerate((t1, t2, t3), 1)
    )
    early, late = 1 / t1 + 1 / t2, 1 / t2 + 1 / t3
    noise = (t1**-2 + early**2 + 2 * t2**-2 + late**2 + t3**-2) / 2
    return (v2 - v1, v3 - v2), ((t1 + 2 * t2 + t3) / 3, noise, t2 / 3, -(early + late) / t2)
