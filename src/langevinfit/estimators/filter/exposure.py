"""The posterior of an exposure that was not given, with inertia."""

from math import isqrt
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from langevinfit.model.parameters import Parameters
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import capped_inverse
from langevinfit.numerics.solver import Equations

_GRID = np.linspace(0, 1, 401) ** 2  # of the parameter, for exposures that are equally likely


class ExposurePosterior(NamedTuple):
    """Profile likelihood of the exposure, with the free parameters refitted to first order."""

    shifts: Floats  # of the parameter "exposure", over the grid
    gains: Floats  # of log-likelihood
    weights: Floats  # in proportion to the probability
    response: Floats  # of all parameters to it

    @classmethod
    def of(cls, equations: Equations, parameters: Parameters) -> "ExposurePosterior":
        """The `equations` hold at these `parameters`."""
        free, vector = parameters.holding("exposure").free, parameters.vector
        (at,) = parameters.index("exposure")
        f, G, (response, step, errors) = equations.f, equations.G, np.zeros((3, len(free)))
        inverse = capped_inverse(G[np.ix_(free, free)])
        response[at], response[free] = 1.0, -inverse @ G[free, at]
        step[free], errors[free] = inverse @ f[free], np.sqrt(np.diag(inverse))
        shifts, information = _GRID - vector[at], response @ G @ response
        gains = (response @ f) * shifts - information * shifts**2 / 2
        if equations.outer_product is not None and information > 0:  # heavy tails inflate the score
            gains /= max(response @ equations.outer_product @ response / information, 1.0)
        # An exposure that would need a negative noise is ruled out.
        each = parameters.index("Lambda").reshape(parameters.blocks["Lambda"].parts, -1)
        _, a, b = symmetric.pairs(isqrt(2 * each.shape[1])).T
        noise = np.append(each[:, a == b], parameters.index("error_factor"))
        noise = noise[free[noise]]
        variances = (vector + step)[noise] + np.outer(shifts, response[noise])
        odds = gains + log_ndtr(variances / errors[noise]).sum(axis=1)
        return cls(shifts, gains, np.exp(odds - odds.max()), response)

    def error(self) -> Floats:
        """The root mean square error of each parameter from holding the exposure where it is."""
        return np.sqrt(np.average(self.shifts**2, weights=self.weights)) * self.response

    def interval(self) -> Floats:
        """The likeliest exposures that hold 95%, as shares of the longest."""
        order = np.argsort(-self.weights)
        count = np.searchsorted(np.cumsum(self.weights[order]), 0.95 * self.weights.sum()) + 1
        return np.sqrt(_GRID[[order[:count].min(), order[:count].max()]])
