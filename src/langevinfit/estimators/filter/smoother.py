"""The backward pass: what the later frames add to each filtered state."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from langevinfit.algebra import contiguous, product, sandwich, transpose
from langevinfit.arrays import Floats, Ints
from langevinfit.compiling import kernel
from langevinfit.estimators.filter.beliefs import Beliefs
from langevinfit.estimators.filter.kalman import Steps
from langevinfit.estimators.filter.linearised import Linearised, Prediction
from langevinfit.progress import blocks
from langevinfit.threads import in_order


class Hindsight(NamedTuple):
    """The smoothed state is m + P r, with covariance P - P N P (Bryson and Frazier's form)."""

    rows: Ints
    steps: Steps
    prediction: Prediction
    filtered: Beliefs
    r: Floats  # (n, points)
    N: Floats  # (n, n, points)


def hindsight(model: Linearised) -> Iterator[Hindsight]:
    """Block by block from the end. The filtered states are checkpoints: nothing else is stored."""
    space, n = model.space, len(model.beliefs.mean)

    def prepared(block: slice) -> tuple[Hindsight, tuple[Floats, ...]]:
        rows = np.arange(block.start, block.stop)
        steps = model.steps(rows)[0]
        prediction = model.predict(steps, model.before(model.beliefs, rows), rows)
        (miss, precision), J = model.missed(prediction, rows), prediction.J
        carry = J[:n] - product(product(prediction.cov[:n, n:], precision), J[n:])
        pull = product(transpose(J[n:]), precision)
        r, N = np.empty((n, len(rows))), np.empty((n, n, len(rows)))
        found = Hindsight(rows, steps, prediction, model.corrected(rows)[1], r, N)
        return found, (contiguous(carry), product(pull, miss), product(pull, J[n:]))

    last_r, last_N = np.zeros(n), np.zeros((n, n))
    spans = blocks(len(model.schedule.start), space.block_size(), "Smoothing", backwards=True)
    for found, (carry, pull, weight) in in_order(prepared, spans, space.problem.threads):
        _backwards(carry, pull, weight, last_r, last_N, found.r, found.N)
        yield found


def smooth(model: Linearised) -> tuple[Floats, Floats]:
    """The mean and the standard deviation of the state at each row, given all rows."""
    mean, deviation = np.empty_like(model.beliefs.mean), np.empty_like(model.beliefs.mean)
    for rows, _, _, (m, P, *_), r, N in hindsight(model):
        mean[:, rows] = m + product(P, r)
        deviation[:, rows] = np.sqrt(np.maximum(np.diagonal(P - sandwich(P, N)).T, 0.0))
    return mean, deviation


@kernel
def _backwards(
    T: Floats, a: Floats, W: Floats, r: Floats, N: Floats, out_r: Floats, out_N: Floats
) -> None:
    """r <- a + T^T r and N <- W + T^T N T, storing each before it is carried a row back."""
    n = len(r)
    half = np.empty((n, n))
    for k in range(T.shape[2] - 1, -1, -1):
        for i in range(n):
            out_r[i, k] = r[i]
            for j in range(n):
                out_N[i, j, k] = N[i, j]
                half[i, j] = 0.0
                for m in range(n):
                    half[i, j] += N[i, m] * T[m, j, k]
        for i in range(n):
            r[i] = a[i, k]
            for j in range(n):
                r[i] += T[j, i, k] * out_r[j, k]
                N[i, j] = W[i, j, k]
                for m in range(n):
                    N[i, j] += T[m, i, k] * half[m, j]
