"""What a filter of single particles misses when they interact, to first order in the coupling.

Coupled particles have correlated errors, so a neighbour's innovation e_j says something of this
particle too. The update that is owed is the sum over j of (dK/dA) A_ij e_j, where K is the Kalman
gain and A_ij = dF_i/dz_j. Without it, the neighbours' noise would inflate the fitted pair force.
"""

import numpy as np
from scipy.linalg import expm, solve_discrete_are

from langevinfit.data.points import Crowd
from langevinfit.inference import background
from langevinfit.inference.filtered import Filtered
from langevinfit.inference.linearised import Linearised
from langevinfit.numerics.arrays import Floats

_NUDGE = 0.01  # of each innovation


def with_crowd(linearised: Linearised, filtered: Filtered, ahead: Floats) -> Filtered:
    """The filtered states after that update, with the crowd that moves on from them.

    `ahead` holds the predicted state and then the predicted measurement of each row.
    """
    model, values, chunk = linearised.model, linearised.values, linearised.chunk
    theta, order, (d, rows) = values["theta"], model.layout.order, chunk.y.shape
    mean, cov = filtered.state
    innovation = np.where(chunk.counted, chunk.y - ahead[-d:], 0.0)
    # A_ij must not know of the innovation that it multiplies, or their product has a mean.
    expected, D = np.where(chunk.diffuse, mean, ahead[:-d]), model.diffusion.typical(values)
    if (exposure := linearised.exposure(np.arange(rows))) is None:
        exposure = np.zeros(rows)
    smoothing = 0.0 if model.layout.inertia else D * exposure.mean() / 3
    noise = np.maximum(np.diag(model.observation.mean_noise(values, chunk.tally) - smoothing), 0)
    midway, still = background.halfway(chunk, cov, D), chunk.crowd
    assert still is not None

    def crowd(states: Floats) -> Crowd:
        path = np.stack([states, 0 * states, 0 * states])
        return Crowd(still.neighbours, still.everyone, path, midway, exposure / 2)

    def slope(others: Floats) -> Floats:
        return background.slope(model, theta, crowd(others), expected, np.zeros(rows))

    base, shift = slope(expected), np.zeros((order, d, rows))
    gains = np.array([_gain_slopes(order, *axis) for axis in zip(np.diag(D), noise, strict=True)])
    for level, unit in enumerate(np.eye(order)):
        nudged = expected + _NUDGE * np.kron(unit[:, None], innovation)
        if_missed, if_seen = gains[:, :, level].transpose(1, 2, 0)[..., None]
        pushed = (slope(nudged) - base)[-d:] / _NUDGE
        shift += np.where(chunk.seen, if_seen, if_missed) * pushed * ~chunk.diffuse

    total = shift.reshape(-1, rows) + (0.0 if filtered.shift is None else filtered.shift)
    moving = background.moving(model, theta, chunk, crowd(mean + total))
    return filtered._replace(shift=total, crowd=moving)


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
