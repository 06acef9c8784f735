"""The filter's likelihood with its gains frozen, as a regression of the force."""

import numpy as np

from langevinfit.estimators.regression import Regression
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.smoother import smooth_backward
from langevinfit.numerics.algebra import inverse, product, transpose


def frozen_filter(linearised: Linearised) -> Regression:
    """The score of each step is the slope of the log-likelihood by a constant force during it.

    The force is taken where the past alone puts the middle of the step, so noise cannot bias it.
    The weights are those that the whole path would give, which are never too small.
    """
    filtered, drift = linearised.about.state.mean, linearised.model.drift
    (n, total), d = filtered.shape, drift.outputs
    states, score, W = np.empty((n, total)), np.empty((d, total)), np.empty((d, d, total))
    for rows, steps, prediction, _, r, _ in smooth_backward(linearised):
        mean, cov, _ = prediction
        innovation, precision = linearised.innovations(prediction, rows)
        by_measurement = product(precision, innovation - product(cov[n:, :n], r))
        R = transpose(steps.R[linearised.joint(steps)])
        score[:, rows] = product(R, np.concatenate([r, by_measurement]))
        W[..., rows] = product(R[:, :n], product(inverse(steps.Q[:n, :n]), steps.R[:n]))
        states[:, rows] = (filtered[:, rows - 1] + mean[:n]) / 2
    rows = np.flatnonzero(~linearised.chunk.diffuse & np.isfinite(W).all(axis=(0, 1)))
    points = linearised.midway(states.take(rows, axis=1), rows)
    base = drift.values(linearised.values["theta"], points)
    return Regression(drift, points, base, score[:, rows], W[..., rows].copy())
