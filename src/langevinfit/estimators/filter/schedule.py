"""Which rows the filter links, which it observes, and which innovations it counts."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.compiling import bare_kernel
from langevinfit.estimators.recording import Recording


class Tally(NamedTuple):
    """Counts over a schedule. Those of several parts add up."""

    counted: Ints  # (d,), values
    counted_rows: int
    segments: int  # that are long enough to count, and not the rest of one from another part
    strays: int  # mislinks and jumps
    seen: Ints  # (d,), values
    errors: Floats  # (2, d), the sum of their given variances, and that of the squares

    @property
    def mean_errors(self) -> Floats:
        return self.errors[0] / np.maximum(self.seen, 1)


@dataclass(frozen=True, eq=False)
class Schedule:
    """A segment is a run of linked rows. Its opening frames only locate the state."""

    recording: Recording
    errors: Floats | None  # (d, points), the variances that the user gave
    # The longest interval that is bridged: this many usual steps, or this time if that is longer.
    bridged: tuple[float, float]
    exposure: Floats | None  # (points,), or the most that a fitted one can be; None without blur
    left_out: Mask  # (points,): mislinks
    cut: Mask  # (points,): jumps, before which the link is broken

    def longest(self) -> Floats:
        return np.maximum(self.bridged[0] * self.recording.usual_dt, self.bridged[1])

    def duration(self, rows: Ints) -> Floats:
        """Of the flow into each row. A segment's prior holds just before its first exposure."""
        exposure = 0.0 if self.exposure is None else self.exposure[rows]
        return np.where(self.start[rows], exposure, self.recording.dt[rows])

    @property
    def y(self) -> Floats:
        return self.recording.without(self.left_out).y

    @cached_property
    def start(self) -> Mask:
        return self.cut | ~(self.recording.dt <= self.longest())

    @property
    def segment(self) -> Ints:
        return np.cumsum(self.start) - 1

    @property
    def first_row(self) -> Ints:
        return np.flatnonzero(self.start)[self.segment]

    @property
    def last_row(self) -> Ints:
        return np.flatnonzero(np.append(self.start[1:], True))[self.segment]

    @cached_property
    def seen(self) -> Mask:
        """(d, points)"""
        return ~np.isnan(self.recording.y) & ~self.left_out

    @cached_property
    def opening(self) -> Mask:
        """Rows before which too little is seen to locate the state."""
        return _too_early(self.seen, self.start, self.recording.units.order)

    @cached_property
    def closing(self) -> Mask:
        """The same, looking back from the end."""
        end = np.append(self.start[1:], True)
        return _too_early(self.seen[:, ::-1], end[::-1], self.recording.units.order)[::-1]

    @cached_property
    def counted(self) -> Mask:
        """(d, points). The likelihood is conditional on the opening frames."""
        return self.seen & ~self.opening

    @cached_property
    def counted_rows(self) -> Mask:
        return np.logical_or.reduce(self.counted)

    @cached_property
    def anchor(self) -> Mask:
        """The last opening row of each segment that goes on: its state is the first known one."""
        return self.opening & ~np.append(self.opening[1:], True)

    @cached_property
    def first_rows(self) -> Ints:
        """Of the segments that have an anchor, unless they go on from another part."""
        starts = np.flatnonzero(self.start)
        rows = starts[np.searchsorted(starts, np.flatnonzero(self.anchor), "right") - 1]
        return rows[(rows > 0) | (not self.recording.continued)]

    @cached_property
    def tally(self) -> Tally:
        errors = np.zeros((len(self.seen), 1)) if self.errors is None else self.errors * self.seen
        return Tally(
            counted=np.array([np.count_nonzero(axis) for axis in self.counted]),
            counted_rows=int(np.count_nonzero(self.counted_rows)),
            segments=len(self.first_rows),
            strays=int(np.count_nonzero(self.left_out | self.cut)),
            seen=np.array([np.count_nonzero(axis) for axis in self.seen]),
            errors=np.array([errors.sum(axis=1), np.sum(errors**2, axis=1)]),
        )


def _too_early(seen: Mask, start: Mask, needed: int) -> Mask:
    out = np.zeros(len(start), bool)
    for axis in seen:
        _mark_early(np.ascontiguousarray(axis), np.ascontiguousarray(start), needed, out)
    return out


@bare_kernel
def _mark_early(seen: Mask, start: Mask, needed: int, out: Mask) -> None:
    before = 0
    for row in range(len(out)):
        before = 0 if start[row] else before
        out[row] |= before < needed
        before += seen[row]
