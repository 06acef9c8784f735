"""What the filter knows of the state at each row."""

from typing import NamedTuple

import numpy as np

from langevinfit.arrays import Floats, Ints
from langevinfit.models.crowd import Crowd


class Correction(NamedTuple):
    """What a varying D and neighbours make of N(m, P): N(m + shift, T P T^T), still positive."""

    shift: Floats  # (n, points)
    T: Floats | None  # (n, n, points)


class Beliefs(NamedTuple):
    """The filtered state at every row. It depends on that row and earlier ones only."""

    mean: Floats  # (n, points)
    cov: Floats  # (n, n, points)
    correction: Correction | None = None
    crowd: Crowd | None = None  # as it moves on from these states

    def at(self, rows: Ints) -> "Beliefs":
        """A row out of range gets the nearest."""
        return Beliefs(self.mean.take(rows, -1, mode="clip"), self.cov.take(rows, -1, mode="clip"))


class Pass(NamedTuple):
    """What a pass over one part leaves behind. Its beliefs are the base points of the next."""

    beliefs: Beliefs
    e: Floats  # (d, points), whitened innovations; zero where not counted
    log_density: Floats  # (points,), each row's share of the log-likelihood

    @classmethod
    def none(cls, size: int) -> "Pass":
        """With no force, any base point will do."""
        beliefs = Beliefs(np.zeros((size, 1)), np.zeros((size, size, 1)))
        return cls(beliefs, np.zeros((0, 0)), np.zeros(0))
