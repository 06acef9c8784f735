"""Whether a fitted force is significant, so that arrows may show it."""

from math import comb

import numpy as np
from scipy.special import chdtrc

from langevinfit.data.points import Points
from langevinfit.numerics.information import covariance_root
from langevinfit.results.function import FittedFunction

# The share of forceless fits that get arrows. It is strict, as a free track seems to be drawn to
# its own centre, which raises the true share to 2% for a single track in a plane.
FLOW_ALARM = 0.001
_RANK = 1e-9  # of the largest singular value; less is rounding
_KNOWN = 1e-6  # of the force; more that no parameter can cancel is a fixed part


def chance_of_no_force(force: FittedFunction, points: Points, outputs: list[int]) -> float:
    """The p-value of Wald's joint test that these outputs of the force vanish at these points.

    It tests the combinations of parameters that the values depend on, so a width or a centre cannot
    make a force significant whose amplitude is not. A fixed part is known, and gives 0. After a
    selection, the p-value is multiplied by the number of ways to choose so many terms.
    """
    values = force.standard.values(force.weights, points)[outputs].ravel()
    slopes = force.standard.sensitivity(force.weights, points)[outputs]
    errors = np.concatenate([*slopes.mT]) @ covariance_root(force.weight_covariance)
    finite = np.isfinite(values) & np.isfinite(errors).all(axis=1)
    values, errors = values[finite], errors[finite]
    if not values.any():
        return 1.0
    z, _, freedom, _ = np.linalg.lstsq(errors, values, rcond=_RANK)
    if np.linalg.norm(values - errors @ z) > _KNOWN * np.linalg.norm(values):
        return 0.0
    made = force.selection
    choices = min(comb(len(made.library), len(made.support)), 1e300) if made else 1
    return min(float(chdtrc(freedom, z @ z)) * choices, 1.0)
