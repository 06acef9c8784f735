"""How the first state of hidden coordinates follows the parameters of the force.

Only the force says where a hidden coordinate lies. A law of its first state that stayed put would
hold every parameter that moves it, as if the coordinate had been measured there.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from langevinfit.data.points import Points
from langevinfit.model.initial import InitialLaw
from langevinfit.numerics.arrays import Floats
from langevinfit.terms.functions.function import Function


class Anchor(NamedTuple):
    """The hidden coordinates shift so that the mean force on these points changes least."""

    points: Points
    force: Floats  # that mean, when the law was estimated
    hidden: int  # how many components at the end of the state

    @classmethod
    def of(cls, drift: Function, theta: Floats, points: Points, hidden: int) -> "Anchor":
        return cls(points, drift.values(theta, points).mean(axis=-1), hidden)

    def moved(self, law: InitialLaw, drift: Function, theta: Floats) -> InitialLaw:
        """The law at this theta, with its tangents."""
        force, slopes, _ = drift.at(theta, self.points)
        back = -np.linalg.pinv(np.nan_to_num(slopes[:, -self.hidden :].mean(axis=-1)))
        back = np.pad(back, ((len(law.mean) - self.hidden, 0), (0, 0)))
        shift = back @ (force.mean(axis=-1) - self.force)
        there = self.points._replace(states=self.points.states + shift[:, None])
        by_theta = back @ drift.sensitivity(theta, there).mean(axis=-1)
        tangents = {"theta": (by_theta, np.zeros((*law.cov.shape, 0)))}
        return replace(law, mean=law.mean + shift, tangents=tangents)
