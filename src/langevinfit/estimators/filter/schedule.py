"""Which rows the filter links, which it observes, and which innovations it counts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.estimators.recording import Recording


@dataclass(frozen=True, eq=False)
class Schedule:
    """A segment is a run of linked rows. Its opening frames only locate the state."""

    recording: Recording
    longest: Floats  # (points,): an interval longer than this is not bridged
    exposure: Floats | None  # (points,); None without blur
    left_out: Mask  # (points,): mislinks
    cut: Mask  # (points,): jumps, before which the link is broken

    @cached_property
    def y(self) -> Floats:
        return np.where(self.left_out, np.nan, self.recording.y)

    @cached_property
    def start(self) -> Mask:
        return self.cut | ~(self.recording.dt <= self.longest)

    @cached_property
    def segment(self) -> Ints:
        return np.cumsum(self.start) - 1

    @cached_property
    def first_row(self) -> Ints:
        return np.flatnonzero(self.start)[self.segment]

    @cached_property
    def last_row(self) -> Ints:
        return np.flatnonzero(np.append(self.start[1:], True))[self.segment]

    @cached_property
    def duration(self) -> Floats:
        """Of the flow into each row. A segment's prior holds just before its first exposure."""
        return np.where(
            self.start, 0.0 if self.exposure is None else self.exposure, self.recording.dt
        )

    @cached_property
    def opening(self) -> Mask:
        """Rows before which too little is seen to locate the state."""
        seen = ~np.isnan(self.y)
        before = np.cumsum(seen, axis=1) - seen
        return np.min(before - before[:, self.first_row], axis=0) < self.recording.units.order

    @cached_property
    def closing(self) -> Mask:
        """The same, looking back from the end."""
        seen = np.cumsum(~np.isnan(self.y), axis=1)
        return np.min(seen[:, self.last_row] - seen, axis=0) < self.recording.units.order

    @cached_property
    def counted(self) -> Mask:
        """(d, points). The likelihood is conditional on the opening frames."""
        return ~np.isnan(self.y) & ~self.opening

    @cached_property
    def counted_rows(self) -> Mask:
        return ~self.opening & ~np.all(np.isnan(self.y), axis=0)

    @cached_property
    def anchor(self) -> Mask:
        """The last opening row of each segment that goes on: its state is the first known one."""
        return self.opening & ~np.append(self.opening[1:], True)
