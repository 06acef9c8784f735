"""Loose detections, and their checking and sorting into the columns of `Tracks`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from langevinfit.arrays import Floats, Ints
from langevinfit.errors import InputError
from langevinfit.tracks.timing import Clock


@dataclass(frozen=True)
class Detections:
    """Rows sorted by track and time; a row of NaN is a frame in which the particle was missed."""

    positions: Floats  # (rows, d)
    errors: Floats | None  # (rows, d)
    track: Ints  # (rows,), indexes `labels`
    labels: tuple[Any, ...]
    names: tuple[str, ...]
    clock: Clock
    place: Callable[[int], str]  # where a row came from, for messages

    def columns(self, exposure: float | None) -> dict[str, Any]:
        """The fields of `Tracks`: checked, and without the rows in which nothing was seen."""
        self._check_finite(self.positions, "position")
        if self.errors is not None:
            self._check_finite(self.errors, "error")
        kept = np.flatnonzero(~np.isnan(self.positions).all(axis=1))
        if not kept.size:
            raise InputError("There are no positions: every point is missing. Check the columns.")
        present, starts = np.unique(self.track[kept], return_index=True)
        interval = np.diff(self.clock.ticks[kept], prepend=0.0) * self.clock.tick
        interval[starts] = np.nan
        return {
            "positions": self.positions[kept],
            "errors": None if self.errors is None else self.errors[kept],
            "time": self.clock.time[kept],
            "frame": self.clock.frame[kept],
            "interval": interval,
            "bounds": np.append(starts, kept.size),
            "labels": tuple(self.labels[i] for i in present),
            "dataset": np.zeros(present.size, np.int64),
            "exposure": np.full(present.size, _checked_exposure(exposure, interval)),
            "names": self.names,
        }

    def _check_finite(self, values: Floats, what: str) -> None:
        rows, axes = np.nonzero(np.isinf(values))
        if rows.size:
            raise InputError(
                f"The {what} of {self.names[axes[0]]!r} is infinite at {self.place(rows[0])}. "
                "Mark a missing value with NaN or leave it empty."
            )


def as_numbers(values: Any, name: str) -> Floats:
    """A float64 array in which masked entries are NaN."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        return np.ma.filled(np.ma.asarray(values).astype(np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}.") from error


def positive_number(value: Any, name: str) -> float:
    number = as_numbers(value, name)
    if number.ndim or not 0 < number < np.inf:
        raise InputError(f"{name} must be one positive number, not {value!r}.")
    return float(number)


def _checked_exposure(exposure: float | None, interval: Floats) -> float:
    if exposure is None:
        return np.nan
    if np.ndim(exposure) == 0 and exposure == 0:
        return 0.0
    exposure = positive_number(exposure, "exposure")
    shortest = np.nanmin(interval, initial=np.inf)
    if exposure > 1.01 * shortest:  # 1% allows for a full exposure typed with few digits
        raise InputError(
            f"The exposure, {exposure:g}, is longer than the shortest time step, {shortest:g}. "
            "Give it in the same unit as the times."
        )
    return min(exposure, float(shortest))
