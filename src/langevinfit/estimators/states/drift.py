"""States beside a drift. Slow particles show the drift best, so the two are found in turn.

Given the states, the drift has a Gaussian posterior. The states are fitted to the tracks less a
seeded draw from it, as in stochastic EM: less its mean, slow particles would seem slower still.
"""

from dataclasses import replace

import numpy as np

from langevinfit.data.offsets import drift_of
from langevinfit.errors import InputError
from langevinfit.estimators.filter.drift import drift_posterior, with_draw
from langevinfit.estimators.filter.replay import restore
from langevinfit.estimators.problem import Estimate, Problem
from langevinfit.estimators.states import estimate as states
from langevinfit.estimators.states.replay import Replay
from langevinfit.numerics.information import inverse_root

_MOST_ROUNDS = 8
_SETTLED = 0.1  # standard errors, that the rounds to come may still move a state's numbers
_MOST_LEVERAGE = 0.8  # a track that is alone has 1, and tells nothing
_OPEN = 25.0  # times the variance under a known drift: such a direction of theta is a creep's


def estimate(problem: Problem, before: Estimate, request: states.Request) -> Estimate:
    """As `states.estimate`, for data with any offsets. Spectral lines are held as they were."""
    problem = replace(problem, data=problem.data.less(before.offsets))
    if not drift_of(before.offsets) or request.n == 1:
        return states.estimate(problem, before, request)
    if before.has("creep") and {*request.varied} & {*problem.force.free.param_names}:
        raise InputError(
            "Part of this force cannot be told from the drift, so its parameters cannot differ by "
            "state. Fix that part, or leave them out of vary=."
        )
    plain = restore(problem, before)
    posterior, found = drift_posterior(plain.data, plain.whole(plain.parameters.values)), before
    for _ in range(_MOST_ROUNDS):
        drawn = with_draw(before, posterior)
        posed = replace(problem, data=problem.data.less(drawn.offsets))
        earlier, found = found, states.estimate(posed, drawn, request)
        if not found.model.has_states:
            return replace(found, offsets=before.offsets)
        averaged = Replay(posed, found).averaged
        posterior = drift_posterior(posed.data, averaged)
        leverage = posterior.leverage(averaged)
        share = min(float(np.sum(leverage**2) / leverage.sum()), _MOST_LEVERAGE)
        if _moved(earlier, found) * share / (1 - share) < _SETTLED:
            break
    # The draw is no news, and adds an error of its own.
    found = replace(found, root=found.root * np.sqrt((1 + share) / (1 - share)))
    drift = posterior.with_errors(np.zeros((0, 0)))
    return _with_creep(replace(found, offsets=(drift, *before.offsets[1:])), before)


def _moved(earlier: Estimate, now: Estimate) -> float:
    """The largest change of the states' numbers, in standard errors."""
    if earlier.named != now.named:
        return np.inf
    change = now.reported["named"] - earlier.reported["named"]
    return float(np.max(np.abs(change) / np.sqrt(np.diag(now.covariance("named")) + 1e-300)))


def _with_creep(found: Estimate, before: Estimate) -> Estimate:
    """With the wide errors that theta had where a creep could imitate it."""
    if not before.has("creep"):
        return found
    wide = before.root[before.reported.index("theta")]
    _, sizes, ways = np.linalg.svd(inverse_root(found.covariance("theta")).T @ wide, False)
    added = found.reported.selector("theta").T @ wide @ ways[sizes**2 > _OPEN].T
    return replace(found, root=np.hstack([found.root, added]))
