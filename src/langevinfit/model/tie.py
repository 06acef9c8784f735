"""Parameters that the force and the diffusion share.

Each function keeps its own copy, in the blocks "theta" and "D", so the filter differentiates by
both as ever. The copies are equal, and the solver takes only steps that keep them so.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from langevinfit.numerics.arrays import Floats
from langevinfit.terms.family import Family
from langevinfit.terms.functions.function import Function


class Tie(NamedTuple):
    """The linear constraint of_theta @ theta = of_D @ D. Both sides are in the user's units."""

    of_theta: Floats  # (shared, theta)
    of_D: Floats  # (shared, block "D")
    along_theta: Floats  # (theta, shared), directions that move each of those alone
    along_D: Floats  # (block "D", shared)

    @classmethod
    def of(cls, force: Family, drift: Function, diffusion: Family, D: Function) -> Tie | None:
        """For these families and their functions. None unless a shared parameter is fitted."""
        if not (names := [key for key in diffusion.shared if key in diffusion.free.param_names]):
            return None
        a, b = (
            np.array([[key == own for own in family.free.param_names] for key in names], float)
            for family in (force, diffusion)
        )
        return cls(a @ drift.to_user, b @ D.to_user, drift.from_user(a.T), D.from_user(b.T))

    def gap(self, theta: Floats, D: Floats) -> Floats:
        """The force's copies less the diffusion's. It also takes columns of changes."""
        return self.of_theta @ theta - self.of_D @ D
