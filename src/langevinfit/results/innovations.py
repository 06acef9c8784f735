"""The filter's innovations, with the state and the D before each."""

from typing import NamedTuple

import numpy as np

from langevinfit.data.points import Points
from langevinfit.inference.linearised import Linearised
from langevinfit.numerics.arrays import Floats, Ints


class Innovations(NamedTuple):
    """The whitened innovations at the rows where the likelihood counts every coordinate."""

    rows: Ints
    e: Floats  # (d, rows), whitened from the last axis to the first
    points: Points  # the filtered state before each
    D: Floats  # (d, d, rows), as the filter took it there

    @classmethod
    def of(cls, filtered: Linearised) -> "Innovations":
        rows = np.flatnonzero(filtered.chunk.counted.all(axis=0))
        points = filtered.midway(filtered.about.state.mean.take(rows - 1, axis=1), rows)
        D, seen = filtered.model.diffusion.at(filtered.values, points), filtered.chunk.units.layout
        points, D = points._replace(states=points.states[: seen.size]), D[: seen.dim, : seen.dim]
        return cls(rows, filtered.about.innovations[:, rows], points, D)
