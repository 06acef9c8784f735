"""What a filter of single particles misses when they interact, to first order in the coupling.

Coupled particles have correlated errors, so a neighbour's innovation e_j says something of this
particle too. The update that is owed is the sum over j of (dK/dA) A_ij e_j, where K is the Kalman
gain and A_ij = dF_i/dz_j. Without it, the neighbours' noise would inflate the fitted pair force.
"""

import numpy as np
from scipy.linalg import expm, solve_discrete_are

from langevinfit.data.points import Crowd, Points
from langevinfit.discretise.rate import rate
from langevinfit.inference import background
from langevinfit.inference.crowd_flow import spread
from langevinfit.inference.filtered import Filtered
from langevinfit.inference.linearised import Linearised
from langevinfit.numerics.algebra import product
from langevinfit.numerics.arrays import Floats

_NUDGE = 0.01  # of each innovation
_SHARP = 1e-6  # of a step: the exposure that stands for none


def with_crowd(linearised: Linearised, filtered: Filtered, ahead: Floats) -> Filtered:
    """The filtered states after that update, with the crowd that stands at them.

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
    noise = np.maximum(np.diag(model.observation.mean_noise(values, chunk.tally)), 0) / np.diag(D)
    share = float(np.clip(np.mean(exposure / chunk.usual_dt), _SHARP, 1.0))
    midway, still = spread(cov, D[..., None], background.durations(chunk) / 2), chunk.crowd
    assert still is not None

    def crowd(states: Floats) -> Crowd:
        path = np.stack([states, 0 * states, 0 * states])
        return Crowd(still.neighbours, still.everyone, path, midway, exposure / 2)

    def slope(others: Floats) -> Floats:
        return background.slope(model, theta, crowd(others), expected)

    covariates = still.everyone._replace(offset=exposure / 2, crowd=crowd(expected))
    local = model.drift.at(theta, Points(np.nan_to_num(expected), covariates))
    base, shift = slope(expected)[-d:], np.zeros((order, d, rows))
    # dK/dA is taken at the particle's own friction f, which for a pair on its own makes it a
    # central difference. It is interpolated in f / (1 + f), from its values at 0 and at 1.
    friction = -np.nan_to_num(local.jacobian[:, -d:])
    friction /= 1 + rate(friction)
    free, held = (
        np.stack([_gain_slopes(order, own, share, f) for own in noise], -1) for f in (0, 1)
    )
    for level, unit in enumerate(np.eye(order)):
        nudged = expected + _NUDGE * np.kron(unit[:, None], innovation)
        pushed = (slope(nudged)[-d:] - base) / _NUDGE
        gain, change = (part[:, level, ..., None] for part in (free, 2 * (held - free)))
        if_missed, if_seen = gain * pushed + change * product(friction, pushed)
        shift += np.where(chunk.seen, if_seen, if_missed) * ~chunk.diffuse

    total = shift.reshape(-1, rows) + (0.0 if filtered.shift is None else filtered.shift)
    return filtered._replace(shift=total, crowd=crowd(mean + total))


def _gain_slopes(order: int, noise: float, exposure: float, friction: float) -> Floats:
    """For one axis of a particle in the steady state, with steps of the usual length and D = 1.

    Its only force is this `friction` on the forced component. The result is indexed as
    (missed or seen, by dF/dx or dF/dv, on x or v).
    """

    def predicted(slopes: Floats) -> Floats:
        """The covariance of the state and the measurement with the measurement."""
        A, J, Q = np.eye(order + 1, k=1), np.eye(order + 1, order), np.zeros((order + 1,) * 2)
        A[order - 1], kicks = np.append(slopes, 0.0), np.diag(2.0 * np.eye(order + 1)[order - 1])
        for span, gate in ((1 - exposure, 0.0), (exposure, 1 / exposure)):
            A[order, 0] = gate  # the last component averages the position
            both = expm(span * np.block([[-A, kicks], [0 * A, A.T]]))
            G = both[order + 1 :, order + 1 :].T
            J, Q = G @ J, G @ Q @ G.T + G @ both[: order + 1, order + 1 :]
        Q = (Q + Q.T) / 2 + np.diag(np.append(np.zeros(order), noise + 1e-9))
        P = solve_discrete_are(J[:-1].T, J[-1:].T, Q[:-1, :-1], Q[-1:, -1:], s=Q[:-1, -1:])
        return (J @ P @ J.T + Q)[-1]

    h, unit = 1e-4 / (1 + noise) ** 0.5, np.eye(order)
    at = -friction * unit[-1]
    P, slopes = predicted(at), [predicted(at + h * e) - predicted(at - h * e) for e in unit]
    missed = np.array(slopes) / (2 * h * P[-1])
    return np.array([missed, missed - np.outer(missed[:, -1], P / P[-1])])[..., :-1]
