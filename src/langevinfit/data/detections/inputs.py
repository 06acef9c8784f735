"""Named covariates, such as a trap's position or a particle's size, at any time along a track."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.compiling import kernel

_RESERVED = re.compile(r"t|dataset|pi|v|v?[xyz]")


@dataclass(frozen=True, eq=False)
class Series:
    """The known values of one input. Those of track i are `bounds[i]:bounds[i + 1]`.

    Between them it follows a monotone cubic, which suits a smooth protocol and does not ring at a
    step; or, if `held`, it keeps the last value.
    """

    time: Floats
    value: Floats
    bounds: Ints
    held: bool = False

    @classmethod
    def of(cls, time: Floats, value: Floats, track: Ints) -> Series:
        """From rows sorted by track and time, with NaN where the value is unknown."""
        known = ~np.isnan(value)
        time, value, track = time[known], value[known], track[known]
        first = np.diff(track, prepend=-1) != 0
        if np.all(first[1:] | (value[1:] == value[:-1])):
            time, value, first = time[first], value[first], first[first]
        return cls(time, value, np.flatnonzero(np.append(first, True)))

    @classmethod
    def concat(cls, parts: Sequence[Series]) -> Series:
        lengths = np.concatenate([np.diff(part.bounds) for part in parts])
        time, value = np.hstack([(part.time, part.value) for part in parts])
        return cls(time, value, np.append(0, np.cumsum(lengths)), any(part.held for part in parts))

    def take(self, tracks: Ints) -> Series:
        knots, bounds = ragged_take(self.bounds, tracks)
        return Series(self.time[knots], self.value[knots], bounds, self.held)

    def between(self, first: int, last: int) -> Series:
        """Of the tracks `first:last`, with no copy."""
        knots = slice(self.bounds[first], self.bounds[last])
        bounds = self.bounds[first : last + 1] - knots.start
        return Series(self.time[knots], self.value[knots], bounds, self.held)

    @property
    def varies(self) -> bool:
        """Whether it changes along any track."""
        return len(self.value) >= len(self.bounds)

    def at(self, track: Ints, time: Floats) -> Floats:
        if not self.varies:
            return self.value[track]
        left = np.empty(len(track), np.int64)
        _last_not_after(self.time, self.bounds, track, time, left)
        if self.held:
            return self.value[left]
        right = np.minimum(left + 1, self.bounds[track + 1] - 1)
        span, rise = self.time[right] - self.time[left], self.value[right] - self.value[left]
        u = np.clip((time - self.time[left]) / np.where(span > 0, span, 1.0), 0, 1)
        leaving, arriving = (self._slopes[end] * span - rise for end in (left, right))
        bulge = (1 - u) * leaving - u * arriving
        return self.value[left] + u * (rise + (1 - u) * bulge)

    @cached_property
    def _slopes(self) -> Floats:
        """The harmonic mean of the secants on both sides, and zero at a turning point."""
        span = np.diff(self.time)
        span[self.bounds[1:-1] - 1] = np.nan
        secant = np.diff(self.value) / span
        before, after = np.append(np.nan, secant), np.append(secant, np.nan)
        before, after = np.where(np.isnan([before, after]), [after, before], [before, after])
        agree = before * after > 0
        return np.where(agree, 2 * before * after / np.where(agree, before + after, 1.0), 0.0)


def ragged_take(bounds: Ints, tracks: Ints) -> tuple[Ints, Ints]:
    """The rows of these tracks, and their new bounds."""
    lengths = np.diff(bounds)[tracks]
    new = np.append(0, np.cumsum(lengths))
    return np.arange(new[-1]) + np.repeat(bounds[tracks] - new[:-1], lengths), new


def checked_name(name: Any) -> str:
    if not isinstance(name, str) or not name.isidentifier() or _RESERVED.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name an input. Give inputs as a dict whose keys are words that a "
            "formula can use, other than t, dataset and the names of positions and velocities."
        )
    return name


@kernel
def _last_not_after(knots: Floats, bounds: Ints, track: Ints, time: Floats, out: Ints) -> None:
    for k in range(len(out)):
        low, high = bounds[track[k]], bounds[track[k] + 1]
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if knots[middle] <= time[k] else (low, middle)
        out[k] = low
