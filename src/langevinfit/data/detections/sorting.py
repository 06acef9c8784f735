"""Loose detections, and their checking and sorting into the columns of `Tracks`."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from langevinfit.checks import positive_number
from langevinfit.data.detections.inputs import Series, checked_name
from langevinfit.data.detections.timing import Clock
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints

# A fit reports squares of high powers of lengths and times, which must stay within 1e+-308.
_WIDEST_SCALE = 1e24


@dataclass(frozen=True)
class Detections:
    """Rows sorted by track and time; a row of NaN is a frame in which the particle was missed."""

    positions: Floats  # (rows, d)
    errors: Floats | None  # (rows, d)
    track: Ints  # (rows,), indexes `labels`
    labels: tuple[Any, ...]
    names: tuple[str, ...]
    inputs: dict[str, Floats]  # (rows,) each; NaN where unknown
    clock: Clock
    place: Callable[[int], str]  # where a row came from, for messages
    length_unit: str | None = None
    time_unit: str | None = None

    def columns(self, exposure: float | None) -> dict[str, Any]:
        """The fields of `Tracks`: checked, and without the rows in which nothing was seen."""
        self._check_finite(self.positions, "position")
        if self.errors is not None:
            self._check_finite(self.errors, "error")
        kept = np.flatnonzero(~np.isnan(self.positions).all(axis=1))
        if not kept.size:
            raise InputError("There are no positions: every point is missing. Check the columns.")
        present, starts = runs(self.track[kept])
        interval = np.diff(self.clock.ticks[kept], prepend=0.0) * self.clock.tick
        interval[starts] = np.nan
        for name, values in zip(self.names, self.positions.T, strict=True):
            _check_scale(values, f"The values of {name!r}", "scale=")
        _check_scale(interval, "The time steps", "dt or the times")
        return {
            "positions": self.positions.take(kept, axis=0),
            "errors": None if self.errors is None else self.errors[kept],
            "time": self.clock.time[kept],
            "frame": self.clock.frame[kept],
            "interval": interval,
            "bounds": np.append(starts, kept.size),
            "labels": tuple(self.labels[i] for i in present.tolist()),
            "dataset": np.zeros(present.size, np.int64),
            "exposure": np.full(present.size, _checked_exposure(exposure, interval)),
            "names": self.names,
            "length_unit": self.length_unit,
            "time_unit": self.time_unit,
            "inputs": {name: self._series(name, kept, present) for name in self.inputs},
        }

    def _series(self, name: str, kept: Ints, present: Ints) -> Series:
        """An input may be known in frames where the particle was missed."""
        values = self.inputs[checked_name(name)]
        if (unknown := kept[~np.isfinite(values[kept])]).size:
            raise InputError(
                f"Input {name!r} has no finite value at {self.place(unknown[0])}, which holds a "
                "position. Fill it in, or remove the position."
            )
        usable = np.isfinite(values) & np.isin(self.track, present)
        return Series.of(self.clock.time, np.where(usable, values, np.nan), self.track)

    def _check_finite(self, values: Floats, what: str) -> None:
        if (infinite := np.isinf(values)).any():
            rows, axes = np.nonzero(infinite)
            raise InputError(
                f"The {what} of {self.names[axes[0]]!r} is infinite at {self.place(rows[0])}. "
                "Mark a missing value with NaN or leave it empty."
            )


def _check_scale(values: Floats, what: str, remedy: str) -> None:
    """Judge by the median of a sample, as a tracker may mark a lost point with a huge number."""
    sizes = np.abs(values[:: len(values) // 1000 + 1])
    size = np.median(sizes[sizes > 0]) if np.any(sizes > 0) else 1.0
    if not 1 / _WIDEST_SCALE <= size <= _WIDEST_SCALE:
        raise InputError(
            f"{what} are about {size:.3g}, and must lie between {1 / _WIDEST_SCALE:g} and "
            f"{_WIDEST_SCALE:g} in size. Change the unit through {remedy}."
        )


def runs(track: Ints) -> tuple[Ints, Ints]:
    """The tracks among these sorted rows, and the row at which each starts."""
    starts = np.flatnonzero(np.append(True, track[1:] != track[:-1]))
    return track[starts], starts


def in_seconds(values: Any) -> Any:
    """Durations as seconds, dates as seconds since 1970, and anything else as it is."""
    if isinstance(values, list | tuple):
        return [in_seconds(item) for item in values]
    if isinstance(values, datetime):
        return values.replace(tzinfo=values.tzinfo or UTC).timestamp()
    if isinstance(values, timedelta):
        return values / timedelta(seconds=1)
    kind = getattr(getattr(values, "dtype", None), "kind", "")
    if kind == "M":
        return in_seconds(np.asarray(values, "datetime64[ns]") - np.datetime64(0, "ns"))
    return np.asarray(values) / np.timedelta64(1, "s") if kind == "m" else values


def _checked_exposure(exposure: float | None, interval: Floats) -> float:
    if exposure is None:
        return np.nan
    if np.ndim(exposure) == 0 and exposure == 0:
        return 0.0
    exposure = positive_number(in_seconds(exposure), "exposure")
    steps = interval[~np.isnan(interval)]
    # The margin allows for a full exposure typed with few digits, and for jitter in the times.
    if steps.size and exposure > 1.02 * np.median(steps):
        raise InputError(
            f"The exposure, {exposure:g}, is longer than the time step, {np.median(steps):g}. "
            "Give it in the same unit as the times."
        )
    return exposure
