"""The places between which a passage leads, in the units of the tracks."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from langevinfit.checks import as_numbers
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats


class Region(NamedTuple):
    """The positions within `radius` of `centre`, by those coordinates that it gives.

    With one coordinate and no radius it is a plane, or in one dimension a point.
    """

    centre: Floats  # (d,), NaN where any value will do
    radius: float
    periods: Floats  # (d,), with which the region repeats; NaN where it does not
    metric: Floats | None = (
        None  # (d, d) and symmetric, which multiplies an offset before it is measured
    )

    def offset(self, x: Floats) -> Floats:
        """From the nearest image of the centre to the positions, (d, points); 0 where it is NaN."""
        found, periods = np.nan_to_num(x.T - self.centre), self.periods
        return np.where(np.isnan(periods), found, (found + periods / 2) % periods - periods / 2).T

    def measured(self, offsets: Floats) -> Floats:
        return offsets if self.metric is None else self.metric @ offsets

    @property
    def reach(self) -> Floats | float:
        """From the centre along each axis."""
        if self.metric is None:
            return self.radius
        return self.radius * np.linalg.norm(np.linalg.inv(self.metric), axis=1)

    def distance(self, x: Floats) -> Floats:
        """From its edge. It is negative inside."""
        return np.linalg.norm(self.measured(self.offset(x)), axis=0) - self.radius

    @np.errstate(all="ignore")
    def entry(self, x: Floats, way: Floats) -> Floats:
        """The least s from 0 to 1 at which x + s way lies in it, or inf: (points,)."""
        offset = self.measured(self.offset(x))
        way = self.measured(way * ~np.isnan(self.centre)[:, None])
        a, b, square = (
            np.sum(p * q, axis=0) for p, q in ((way, way), (offset, way), (offset,) * 2)
        )
        beside = np.sum((offset - b / a * way) ** 2, axis=0)  # where the line passes closest
        room = self.radius**2 - beside
        found = -b / a - np.sqrt(np.maximum(room, 0.0) / a)
        reached = (room >= -1e-20 * square) & (found >= 0) & (found <= 1)
        return np.where(square <= self.radius**2, 0.0, np.where(reached, found, np.inf))


def position(value: Any, name: str, dim: int, partial: bool = False) -> Floats:
    """A user's position, (d,). If `partial`, None or NaN may stand for any value."""
    if partial and isinstance(value, list | tuple):
        value = [np.nan if own is None else own for own in value]
    found = as_numbers(value, name).ravel()
    if len(found) != dim:
        raise InputError(f"{name} must be one position, with {dim} coordinate{'s' * (dim > 1)}.")
    given = found[~np.isnan(found)] if partial else found
    if not (given.size and np.isfinite(given).all()):
        raise InputError(f"{name} must hold finite numbers. Check it.")
    return found
