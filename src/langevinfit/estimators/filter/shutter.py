"""With inertia, an exposure that was not given is a parameter.

It is counted as s = (exposure / longest)^2, in which its effect is linear. An exposure e changes a
free particle's covariances exactly as a random walk of x with the diffusion -D e^2 / 12 would,
together with a noise of variance D e^3 / 60. Their slopes stand in for the slope by s. That is
only about right under a force, which costs no bias: the flow itself has the true exposure.
"""

from typing import NamedTuple

import numpy as np

from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.estimators.filter.camera import INSTANT
from langevinfit.estimators.filter.schedule import Schedule
from langevinfit.estimators.information import capped_inverse
from langevinfit.estimators.solver import Equations

_GRID = np.linspace(0, 1, 201) ** 2  # of s, for exposures that are equally likely beforehand


class UnseenBlur(NamedTuple):
    """What the score of a fit without blur foretells of the fits with it."""

    gains: Floats  # of log-likelihood, over the grid
    response: Floats  # of all parameters to s

    @classmethod
    def of(cls, equations: Equations, free: Mask, at: Ints) -> "UnseenBlur":
        """`at` is the place of s; with none, there is no blur to be feared."""
        G, response = equations.G, np.zeros(len(free))
        for s in at:
            response[s], response[free] = 1.0, -capped_inverse(G[np.ix_(free, free)]) @ G[free, s]
        slope, information = response @ equations.f, response @ G @ response
        return cls(slope * _GRID - information * _GRID**2 / 2, response)

    def covariance(self) -> Floats:
        """The mean square of the error that comes from leaving the blur out."""
        square = np.average(_GRID**2, weights=np.exp(self.gains - self.gains.max()))
        return square * np.outer(self.response, self.response)


def exposure(schedule: Schedule, rows: Ints, s: Floats) -> Floats | None:
    """`s` is empty where it is no parameter."""
    if schedule.exposure is None:
        return None
    if not s.size:
        return schedule.exposure[rows]
    longest = schedule.recording.untold[rows]
    fitted = np.where(longest > 0, np.maximum(np.sqrt(np.abs(s)) * longest, INSTANT), np.inf)
    return np.minimum(schedule.exposure[rows], fitted)


def with_slope(dQ: Floats, schedule: Schedule, rows: Ints, s: float, D: Floats) -> Floats:
    """Append the lane of s. D is (d, d) or (d, d, points)."""
    (size, _, lanes, points), d, longest = dQ.shape, len(D), schedule.recording.untold[rows]
    out = np.zeros((size, size, lanes + 1, points))
    out[:, :, :lanes], lane, D = dQ, out[:, :, lanes], D.reshape(d, d, -1)
    walk = -D * (longest**2 * schedule.duration(rows) / 6)
    lane[:d, :d] = walk
    if size > 2 * d:
        lane[:d, -d:] = lane[-d:, :d] = walk
        lane[-d:, -d:] = walk + D * (np.sqrt(abs(s)) * longest**3 / 40)
    return out
