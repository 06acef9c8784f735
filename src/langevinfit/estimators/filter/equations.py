"""One pass of the filter: the scores of all parameters, and their information."""

from typing import NamedTuple

import numpy as np

from langevinfit import symmetric
from langevinfit.algebra import product
from langevinfit.arrays import Floats
from langevinfit.estimators.filter.kalman import Kalman, Steps
from langevinfit.estimators.filter.neighbours import with_crowd
from langevinfit.estimators.filter.skew import Skew
from langevinfit.estimators.filter.statespace import (
    NUISANCE_PRIORS,
    Beliefs,
    Correction,
    Params,
    StateSpace,
)
from langevinfit.estimators.integration import Integration
from langevinfit.estimators.scatter import Scatter
from langevinfit.estimators.solver import Diverged, Equations
from langevinfit.flow.step import Want
from langevinfit.progress import blocks
from langevinfit.threads import one_ahead

_MOST_LOST = 0.005  # of the rows


class Pass(NamedTuple):
    """What a pass leaves behind. Its beliefs are the base points of the next."""

    beliefs: Beliefs
    e: Floats  # (d, points), whitened innovations; zero where not counted
    log_density: Floats  # (points,), each row's share of the log-likelihood
    log_likelihood: float
    # With a profile: the packed mean of D, then its derivatives by D and the profile's weights.
    profile_mean: Floats


def filter_equations(
    space: StateSpace, integration: Integration, params: Params, beliefs: Beliefs, fit_force: bool
) -> Equations:
    schedule, total = space.schedule, len(space.schedule.start)
    flow = space.flow(integration, params)
    want = Want.THETA | Want.JACOBIAN if fit_force else Want.NOTHING
    skew = Skew(len(beliefs.mean)) if space.varying and space.varying.varies else None
    want |= Want.SKEW if skew else Want.NOTHING
    lanes = _lanes(space, integration, params, fit_force)
    prior = space.starts.mean, space.starts.cov
    kalman = Kalman(prior, symmetric.unpack(params["Lambda"]), float(params["error_factor"][0]))

    filtered = Beliefs(np.empty_like(beliefs.mean), np.empty_like(beliefs.cov))
    if skew:
        shift, stretch = np.empty_like(beliefs.mean), np.empty_like(beliefs.cov)
        filtered = filtered._replace(correction=Correction(shift, stretch))
    e, lost = np.empty_like(schedule.y), 0
    f, G, scatter = np.zeros(len(lanes)), np.zeros((len(lanes),) * 2), Scatter(schedule.recording)
    interacting = schedule.recording.geometry and not space.forceless
    ahead = np.empty((len(beliefs.mean) + len(e), total)) if interacting else None
    log_density, sum_D = -0.5 * np.log(2 * np.pi) * schedule.counted.sum(axis=0), np.zeros(())

    def advance(block: slice) -> tuple[Steps, Floats | None]:
        return space.steps(params, flow, beliefs, np.arange(block.start, block.stop), want)

    task = "Fitting the force" if fit_force else "Fitting the noise"
    for block, (steps, local_D) in one_ahead(advance, blocks(total, space.block_size(want), task)):
        rows = np.arange(block.start, block.stop)
        lost += int(steps.lost.sum())
        if lost > 3 + _MOST_LOST * total:
            raise Diverged
        counted = schedule.counted[:, block]
        out = kalman(
            steps,
            schedule.y[:, block],
            space.error_variances(block),
            schedule.start[block],
            counted,
        )
        filtered.mean[:, block], filtered.cov[..., block], e[:, block] = out.mean, out.cov, out.e.T
        if skew:
            prediction = space.predict(params, steps, space.before(filtered, rows), rows)
            source = steps.skew[np.ix_(*[space.joint(steps)] * 3)] * ~schedule.opening[rows]
            found = skew(prediction, source, schedule.y[:, block], out.cov)
            shift[:, block], stretch[..., block] = found

        if ahead is not None:
            moved = steps.offset + product(steps.J, space.before(filtered, rows).mean)
            ahead[:, block] = moved[space.joint(steps)]

        varied = out.d_log.shape[2]
        scores = np.einsum("kal,ka->kl", out.d_mean, out.e)
        scores[:, :varied] += np.einsum("kal,ka->kl", out.d_log, (out.e**2 - 1) / 2)
        d_mean, d_log = out.d_mean.reshape(-1, len(lanes)), out.d_log.reshape(-1, varied)
        f += np.ones(len(scores)) @ scores
        G += d_mean.T @ d_mean
        G[:varied, :varied] += d_log.T @ d_log / 2
        scatter.add(scores, rows)
        log_density[block] -= 0.5 * np.sum(out.e**2 + np.log(out.variance), axis=1)
        if local_D is not None:
            sum_D = sum_D + local_D @ counted.any(axis=0)

    if ahead is not None:
        filtered = with_crowd(space, params, filtered, ahead)
    precision = np.zeros(lanes.shape[1])
    for name, width in NUISANCE_PRIORS.items():
        precision[space.index[name]] = width**-2
    vector, log_likelihood = space.pack(params), float(log_density.sum())
    return Equations(
        f=lanes.T @ f - precision * vector,
        G=lanes.T @ G @ lanes + np.diag(precision),
        log_likelihood=log_likelihood - float(precision @ vector**2) / 2,
        scatter=lanes.T @ scatter.total(len(params["theta"]) + 2) @ lanes + np.diag(precision),
        memory=Pass(filtered, e, log_density, log_likelihood, sum_D / schedule.counted_rows.sum()),
    )


def _lanes(space: StateSpace, integration: Integration, params: Params, fit_force: bool) -> Floats:
    """How far each parameter moves each of the filter's lanes, (lanes, parameters).

    Theta moves the mean through its own lanes, and the covariances through the average of
    dF/dstate over the data. For a linear force that makes the score exact. The rest of its effect
    on the covariances is left out on purpose: it would let the force imitate a varying D.
    """
    rows = space.selectors()
    if fit_force:
        slopes = space.problem.mean_slopes(params["theta"], integration.sites)
        rows["slope"] = slopes @ rows["theta"]
    else:
        rows["slope"] = rows["theta"] = rows["theta"][:0]
    order = "D", "profile", "slope", "start_cov", "Lambda", "error_factor", "theta", "start_mean"
    return np.concatenate([rows[name] for name in order])
