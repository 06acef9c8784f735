"""The filter's likelihood with its gains frozen, as a regression of the force."""

import numpy as np

from langevinfit.algebra import inverse, product, transpose
from langevinfit.estimators.filter.smoother import hindsight
from langevinfit.estimators.filter.statespace import Beliefs, Params, StateSpace, observed
from langevinfit.estimators.integration import Integration
from langevinfit.estimators.regression import Regression
from langevinfit.models.protocol import Sites


def frozen_filter(
    space: StateSpace, integration: Integration, params: Params, beliefs: Beliefs
) -> Regression:
    """The pull on each step is the slope of the log-likelihood by a constant force during it.

    The force is taken where the past alone puts the middle of the step, so noise cannot bias it.
    The weights are those that the whole path would give, which are never too small.
    """
    schedule, (n, total), d = space.schedule, beliefs.mean.shape, len(space.schedule.y)
    flow = space.flow(integration, params)
    states, pull, W = np.empty((n, total)), np.empty((d, total)), np.empty((d, d, total))
    for rows, steps, (mean, cov, _), _, r, _ in hindsight(space, params, flow, beliefs):
        miss, precision = observed(schedule.y[:, rows] - mean[n:], cov[n:, n:])
        by_measurement = product(precision, miss - product(cov[n:, :n], r))
        R = transpose(steps.R[space.joint(steps)])
        pull[:, rows] = product(R, np.concatenate([r, by_measurement]))
        W[..., rows] = product(R[:, :n], product(inverse(steps.Q[:n, :n]), steps.R[:n]))
        states[:, rows] = (beliefs.mean[:, rows - 1] + mean[:n]) / 2
    rows = np.flatnonzero(~schedule.opening & np.isfinite(W).all(axis=(0, 1)))
    sites = Sites(
        states, space.departure(np.arange(total), beliefs).later(schedule.duration / 2)
    ).at(rows)
    base = space.problem.model.values(params["theta"], sites)
    return Regression(space.problem.model, sites, base, pull[:, rows], W[..., rows].copy())
