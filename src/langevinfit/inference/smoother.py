"""The Bryson-Frazier smoother: what the later frames add to each filtered state."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from langevinfit.discretise.equation import Want
from langevinfit.inference.filtered import Gaussian
from langevinfit.inference.linearised import Linearised, Prediction
from langevinfit.inference.recursions import carry_back
from langevinfit.inference.steps import Steps
from langevinfit.numerics.algebra import contiguous, product, sandwich, transpose
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.threads import in_order
from langevinfit.progress import blocks


class Smoothed(NamedTuple):
    """One block. From the filtered N(m, P), the smoothed state is N(m + P r, P - P N P)."""

    rows: Ints
    steps: Steps
    prediction: Prediction
    filtered: Gaussian
    r: Floats  # (n, rows), the score of the later frames by the state
    N: Floats  # (n, n, rows), their information on it


def smooth_backward(linearised: Linearised) -> Iterator[Smoothed]:
    """Smooth a chunk block by block from its end. Only the filtered states need to be stored."""
    n = linearised.model.layout.size

    def prepared(block: slice) -> tuple[Smoothed, tuple[Floats, ...]]:
        rows = np.arange(block.start, block.stop)
        steps = linearised.steps(rows, Want.HELD)
        prediction = linearised.predict(steps, linearised.about.state, rows)
        (innovation, precision), J = linearised.innovations(prediction, rows), prediction.J
        carry = J[:n] - product(product(prediction.cov[:n, n:], precision), J[n:])
        weight = product(transpose(J[n:]), precision)
        r, N = np.empty((n, len(rows))), np.empty((n, n, len(rows)))
        found = Smoothed(rows, steps, prediction, linearised.corrected(rows)[1], r, N)
        return found, (contiguous(carry), product(weight, innovation), product(weight, J[n:]))

    last_r, last_N = np.zeros(n), np.zeros((n, n))
    spans = blocks(
        len(linearised.chunk), linearised.block_size(Want.HELD), "Smoothing", backwards=True
    )
    for found, (carry, score, information) in in_order(
        prepared, spans, linearised.resources.threads
    ):
        carry_back(carry, score, information, last_r, last_N, found.r, found.N)
        yield found


def smooth(linearised: Linearised) -> tuple[Floats, Floats]:
    """The mean and the standard deviation of the state at each row given all rows, (n, rows)."""
    mean, deviation = np.empty((2, *linearised.about.state.mean.shape))
    for rows, _, _, (m, P), r, N in smooth_backward(linearised):
        mean[:, rows] = m + product(P, r)
        deviation[:, rows] = np.sqrt(np.maximum(np.diagonal(P - sandwich(P, N)).T, 0.0))
    return mean, deviation
