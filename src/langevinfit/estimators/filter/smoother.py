"""The backward pass: what the later frames add to each filtered state."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from langevinfit.algebra import contiguous, product, sandwich, transpose
from langevinfit.arrays import Floats, Ints, kernel
from langevinfit.estimators.filter.kalman import Steps
from langevinfit.estimators.filter.statespace import (
    Beliefs,
    Params,
    Prediction,
    StateSpace,
    observed,
)
from langevinfit.flow.integrate import Flow
from langevinfit.flow.step import Want
from langevinfit.progress import blocks
from langevinfit.threads import one_ahead


class Hindsight(NamedTuple):
    """The smoothed state is m + P r, with covariance P - P N P (Bryson and Frazier's form)."""

    rows: Ints
    steps: Steps
    prediction: Prediction
    filtered: Beliefs
    r: Floats  # (n, points)
    N: Floats  # (n, n, points)


def hindsight(
    space: StateSpace, params: Params, flow: Flow, beliefs: Beliefs
) -> Iterator[Hindsight]:
    """Block by block from the end. The filtered states are checkpoints: nothing else is stored."""
    schedule, n = space.schedule, len(beliefs.mean)
    last_r, last_N = np.zeros(n), np.zeros((n, n))
    spans = blocks(len(schedule.start), space.block_size(), "Smoothing", backwards=True)
    for rows, steps in one_ahead(
        lambda rows: space.steps(params, flow, beliefs, rows, Want.NOTHING)[0],
        (np.arange(block.start, block.stop) for block in spans),
    ):
        prediction = space.predict(params, steps, space.before(beliefs, rows), rows)
        miss, precision = observed(
            schedule.y[:, rows] - prediction.mean[n:], prediction.cov[n:, n:]
        )
        J = prediction.J
        carry = J[:n] - product(product(prediction.cov[:n, n:], precision), J[n:])
        pull = product(transpose(J[n:]), precision)
        r, N = np.empty((n, len(rows))), np.empty((n, n, len(rows)))
        _backwards(
            contiguous(carry), product(pull, miss), product(pull, J[n:]), last_r, last_N, r, N
        )
        yield Hindsight(rows, steps, prediction, space.corrected(params, beliefs, rows), r, N)


def smooth(
    space: StateSpace, params: Params, flow: Flow, beliefs: Beliefs
) -> tuple[Floats, Floats]:
    """The mean and the standard deviation of the state at each row, given all rows."""
    mean, deviation = np.empty_like(beliefs.mean), np.empty_like(beliefs.mean)
    for rows, _, _, (m, P, *_), r, N in hindsight(space, params, flow, beliefs):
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
