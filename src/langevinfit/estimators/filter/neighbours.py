"""What a filter of single particles misses when they interact, to first order in the coupling.

Coupled particles have correlated errors, so a neighbour's innovation e_j says something of this
particle too. The update that is owed is the sum over j of (dK/dA) A_ij e_j, where K is the Kalman
gain and A_ij = dF_i/dz_j. Without it, the neighbours' noise would inflate the fitted pair force.
"""

import numpy as np
from scipy.linalg import expm, solve_discrete_are

from langevinfit import symmetric
from langevinfit.arrays import Floats
from langevinfit.estimators import background
from langevinfit.estimators.filter.beliefs import Beliefs, Correction
from langevinfit.estimators.filter.camera import mean_noise
from langevinfit.estimators.filter.linearised import Linearised
from langevinfit.models.crowd import Crowd

_NUDGE = 0.01  # of each innovation


def with_crowd(model: Linearised, beliefs: Beliefs, ahead: Floats) -> Beliefs:
    """The beliefs after that update, with the crowd that moves on from them.

    `ahead` holds the predicted state and then the predicted measurement of each row.
    """
    space, params, schedule = model.space, model.params, model.schedule
    problem, theta, (d, rows) = space.problem, params["theta"], schedule.seen.shape
    miss = np.where(schedule.counted, schedule.y - ahead[-d:], 0.0)
    # A_ij must not know of the innovation that it multiplies, or their product has a mean.
    expected = np.where(schedule.opening, beliefs.mean, ahead[:-d])
    neighbours = problem.recording.neighbours
    assert neighbours is not None
    D = space.varying.typical if space.varying else symmetric.unpack(params["D"])
    if (exposure := model.exposure(np.arange(rows))) is None:
        exposure = np.zeros(rows)
    smoothing = 0.0 if problem.units.underdamped else D * exposure.mean() / 3
    noise = np.maximum(np.diag(mean_noise(schedule.tally, params) - smoothing), 0)

    cloud = background.halfway(problem.recording, beliefs.cov, D)

    def crowd(states: Floats) -> Crowd:
        return Crowd(neighbours, np.stack([states, 0 * states, 0 * states]), cloud, exposure / 2)

    def slope(others: Floats) -> Floats:
        return background.slope(problem, theta, crowd(others), expected, np.zeros(rows))

    order, base = len(beliefs.mean) // d, slope(expected)
    gains = np.array([_gain_slopes(order, *axis) for axis in zip(np.diag(D), noise, strict=True)])
    seen, shift = schedule.seen, np.zeros((order, d, rows))
    for level, unit in enumerate(np.eye(order)):
        pushed = (slope(expected + _NUDGE * np.kron(unit[:, None], miss)) - base)[-d:] / _NUDGE
        if_missed, if_seen = gains[:, :, level].transpose(1, 2, 0)[..., None]
        shift += np.where(seen, if_seen, if_missed) * pushed * ~schedule.opening

    before = beliefs.correction or Correction(np.zeros_like(beliefs.mean), None)
    correction = before._replace(shift=before.shift + shift.reshape(-1, rows))
    moving = background.moving(problem, theta, crowd(beliefs.mean + correction.shift))
    return beliefs._replace(correction=correction, crowd=moving)


def _gain_slopes(order: int, D: float, Lambda: float) -> Floats:
    """For one axis of a free particle in the steady state, with steps of the usual length.

    (missed or seen, by dF/dx or dF/dv, on x or v)
    """

    def predicted(slopes: Floats) -> Floats:
        A = np.vstack([np.eye(order - 1, order, 1), slopes])
        both = expm(np.block([[-A, np.diag(2.0 * np.eye(order)[-1])], [0 * A, A.T]]))
        J = both[order:, order:].T
        Q = J @ both[:order, order:]
        return solve_discrete_are(J.T, np.eye(order, 1), (Q + Q.T) / 2, [[Lambda / D + 1e-9]])[:, 0]

    h = 1e-4 / (1 + Lambda / D) ** 0.5
    P = predicted(np.zeros(order))
    missed = np.array([predicted(h * e) - predicted(-h * e) for e in np.eye(order)])
    missed /= 2 * h * (P[0] + Lambda / D)
    return np.array([missed, missed - np.outer(missed[:, 0], P / (P[0] + Lambda / D))])
