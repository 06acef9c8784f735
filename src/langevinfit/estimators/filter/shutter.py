"""With inertia, an exposure e that was not given is a parameter.

Widening the exposure about its middle moves the measurement y by d(e^2) times the acceleration
over 24. So the parameter is s = (e / longest)^2, in which the effect is about linear. The filter
needs the mean of u = dy/ds, and its covariance with the state and with y.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from langevinfit import symmetric
from langevinfit.algebra import product, transpose
from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.estimators.filter.camera import INSTANT
from langevinfit.estimators.filter.schedule import Schedule
from langevinfit.estimators.information import capped_inverse
from langevinfit.estimators.solver import Equations
from langevinfit.flow.drift import Stage
from langevinfit.flow.transition import Transition

LEAST = 0.05**2  # of s, once blur is found
_GRID = np.linspace(0, 1, 401) ** 2  # of s, for exposures that are equally likely beforehand


def exposure(schedule: Schedule, rows: Ints, s: Floats) -> Floats | None:
    """`s` is empty where it is no parameter."""
    if schedule.exposure is None:
        return None
    if not s.size:
        return schedule.exposure[rows]
    longest = schedule.recording.untold[rows]
    fitted = np.where(longest > 0, np.maximum(np.sqrt(s) * longest, INSTANT), np.inf)
    return np.minimum(schedule.exposure[rows], fitted)


def slope_when_sharp(end: Stage, D: Floats) -> tuple[Floats, Floats]:
    """Of dy/d(e^2) at e = 0: F / 24, and the part of a kick that it shares with the velocity."""
    d, n, _ = end.force.jacobian.shape
    cov = product(end.force.jacobian, end.spread[:n])
    cov[:, d:n] += 2 * (symmetric.unpack(end.noise.value) if end.noise else D.reshape(d, d, -1))
    return end.force.value / 24, cov / 24


def slope_when_open(z: Floats, P: Floats, lit: Transition, e: Floats) -> tuple[Floats, Floats]:
    """Of dy/d(e^2) = (x at the opening + x at the closing - 2 y) / (4 e^2). N(z, P) is the state
    at the opening."""
    d, n = lit.R.shape[1], len(z)
    with_opening = transpose(product(lit.J[:, :n], P[:, :d]))
    mean, cov = z[:d] + lit.end[:d] - 2 * lit.end[n:], lit.spread[:d] - 2 * lit.spread[n:]
    return mean / (4 * e**2), (with_opening + cov) / (4 * e**2)


class Doubt(NamedTuple):
    """What the score and the information at one exposure foretell of the fits at all others."""

    shifts: Floats  # of s, over the grid
    gains: Floats  # of log-likelihood
    weights: Floats  # in proportion to the probability
    response: Floats  # of all parameters to s

    @classmethod
    def of(cls, equations: Equations, vector: Floats, free: Mask, at: int, noise: Ints) -> "Doubt":
        """s is `at` that place and not among the `free`; `noise` are variances among them."""
        f, G, (response, step, errors) = equations.f, equations.G, np.zeros((3, len(free)))
        inverse = capped_inverse(G[np.ix_(free, free)])
        response[at], response[free] = 1.0, -inverse @ G[free, at]
        step[free], errors[free] = inverse @ f[free], np.sqrt(np.diag(inverse))
        shifts, information = _GRID - vector[at], response @ G @ response
        gains = (response @ f) * shifts - information * shifts**2 / 2
        if equations.scatter is not None and information > 0:  # heavy tails make the score louder
            gains /= max(response @ equations.scatter @ response / information, 1.0)
        # An exposure that would need a negative noise is ruled out.
        variances = (vector + step)[noise] + np.outer(shifts, response[noise])
        odds = gains + log_ndtr(variances / errors[noise]).sum(axis=1)
        return cls(shifts, gains, np.exp(odds - odds.max()), response)

    def covariance(self) -> Floats:
        """The mean square of the error that comes from holding s where it is."""
        square = np.average(self.shifts**2, weights=self.weights)
        return np.asarray(square * np.outer(self.response, self.response))

    def interval(self) -> Floats:
        """The likeliest exposures that hold 95%, as shares of the longest."""
        order = np.argsort(-self.weights)
        count = np.searchsorted(np.cumsum(self.weights[order]), 0.95 * self.weights.sum()) + 1
        return np.sqrt(_GRID[[order[:count].min(), order[:count].max()]])
