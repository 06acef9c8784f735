"""The filter's likelihood with its gains frozen, as a regression of the force."""

import numpy as np

from langevinfit.algebra import inverse, product, transpose
from langevinfit.estimators.filter.linearised import Linearised
from langevinfit.estimators.filter.smoother import hindsight
from langevinfit.estimators.regression import Regression
from langevinfit.models.protocol import Sites


def frozen_filter(model: Linearised) -> Regression:
    """The pull on each step is the slope of the log-likelihood by a constant force during it.

    The force is taken where the past alone puts the middle of the step, so noise cannot bias it.
    The weights are those that the whole path would give, which are never too small.
    """
    schedule, beliefs, force = model.schedule, model.beliefs, model.space.problem.model
    (n, total), d = beliefs.mean.shape, force.outputs
    states, pull, W = np.empty((n, total)), np.empty((d, total)), np.empty((d, d, total))
    for rows, steps, prediction, _, r, _ in hindsight(model):
        (mean, cov, _), (miss, precision) = prediction, model.missed(prediction, rows)
        by_measurement = product(precision, miss - product(cov[n:, :n], r))
        R = transpose(steps.R[model.joint(steps)])
        pull[:, rows] = product(R, np.concatenate([r, by_measurement]))
        W[..., rows] = product(R[:, :n], product(inverse(steps.Q[:n, :n]), steps.R[:n]))
        states[:, rows] = (beliefs.mean[:, rows - 1] + mean[:n]) / 2
    rows = np.flatnonzero(~schedule.opening & np.isfinite(W).all(axis=(0, 1)))
    when = model.departure(rows).later(schedule.duration(rows) / 2)
    sites = Sites(states.take(rows, axis=1), when)
    base = force.values(model.params["theta"], sites)
    return Regression(force, sites, base, pull[:, rows], W[..., rows].copy())
