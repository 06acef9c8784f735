"""Successive rows of a dataset in standard units, with the masks that say how each one counts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from langevinfit.data.neighbours import Geometry, Neighbours
from langevinfit.data.points import Covariates, Crowd, Points
from langevinfit.data.source import Piece
from langevinfit.data.steps import WILD, interpolated, mean_velocities, own_steps, too_early
from langevinfit.data.tracks.degrade import keep_rows
from langevinfit.data.tracks.frames import instants
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.data.units import Units
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.statistics import GOLDEN, prevailing

# On an irregular clock, a step this many times the upper quartile is a pause in the recording.
_PAUSE = 20.0
_DECIMALS = 11  # of a usual step


class Tally(NamedTuple):
    """Counts over the rows of a chunk. Those of several chunks add up."""

    counted: Ints  # (d,), values
    counted_rows: int
    segments: int  # that are long enough to count, and not the rest of one from another chunk
    strays: int  # mislinks and jumps
    seen: Ints  # (d,), values
    variances: Floats  # (2, d), the sum of their given variances, and that of the squares

    @property
    def mean_variances(self) -> Floats:
        return self.variances[0] / np.maximum(self.seen, 1)


class Leverage(NamedTuple):
    """How much of the innovations' variance fitted offsets take up."""

    shares: Floats  # (d, rows), from 0 to 1
    variance: Floats  # (rows,), of which they are shares: the product of 2 pi times each value's


class Intervals(NamedTuple):
    """The kinds of step into a row, by their length and their exposure."""

    rows: Ints  # (kinds,), one that has each
    kind: Ints  # (rows,)


@dataclass(frozen=True, eq=False)
class Chunk:
    """One row for each detection. The row is the last axis of every array.

    A segment is a run of rows that the filter links. The likelihood is conditional on its first
    frames, which only locate the state: a diffuse initialisation.
    """

    tracks: Tracks  # in the user's units, as the model's `Domain` prepared them
    units: Units
    y: Floats  # (d, rows), the measured positions; NaN where missing
    variances: Floats | None  # (d, rows), the squares of the localisation errors, if given
    dt: Floats  # since the previous row; NaN at the start of a track
    usual_dt: Floats  # the median step of the row's dataset
    frozen: Mask  # an exact repeat of the position before, too long to be chance
    left_out: Mask  # treated as missing, as a mislink is
    cut: Mask  # the link to the row before is broken, as at a jump
    first_row: int  # as for a `Piece`
    first_track: int
    continued: bool
    # The longest interval that is bridged: this many usual steps, or this time if that is longer.
    bridged: tuple[float, float] = (np.inf, np.inf)
    weights: Floats | None = None  # multiply each row's log-likelihood
    neighbours: Neighbours | None = None  # if particles interact
    leverage: Leverage | None = None  # if offsets of the measurement were fitted to these rows

    @classmethod
    def of(cls, piece: Piece, frozen: Mask, units: Units, typical_errors: Floats | None) -> Chunk:
        """The `typical_errors` of each axis stand in for those that are not positive numbers."""
        tracks, *place = piece
        y = np.subtract(tracks.positions.T, units.origin[:, None], order="C")
        y /= units.length[:, None]
        dt, variances, none = tracks.interval / units.time, None, np.zeros_like(frozen)
        if tracks.errors is not None and typical_errors is not None:
            errors = np.where(tracks.errors > 0, tracks.errors, typical_errors) / units.length
            variances = np.ascontiguousarray(errors.T**2)
        usual = _per_dataset(tracks, dt, 0.5)
        return cls(tracks, units, y, variances, dt, usual, frozen, none, none, *place)  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self.dt)

    @property
    def track(self) -> Ints:
        """The index of each row's track in the whole dataset."""
        return self.first_track + self.tracks.track

    @cached_property
    def dataset(self) -> Ints:
        """The index of each row's dataset."""
        if not self.tracks.dataset.any():  # zeros take no memory
            return np.zeros(len(self), np.int64)
        return np.repeat(self.tracks.dataset.astype(np.int64), self.tracks.lengths)

    @cached_property
    def exposure(self) -> Floats:
        """As it was given; NaN where it was not."""
        return np.repeat(self.tracks.exposure / self.units.time, self.tracks.lengths)

    @cached_property
    def longest_exposure(self) -> Floats:
        """Where the exposure is unknown, the longest that the steps allow; zero elsewhere."""
        shortest, unknown = _per_dataset(self.tracks, self.dt, 0.05), np.isnan(self.tracks.exposure)
        return shortest if unknown.all() else shortest * np.repeat(unknown, self.tracks.lengths)

    # Masks

    @property
    def wild(self) -> Mask:
        """Rows so far out that they can only be sentinels."""
        return np.logical_or.reduce((self.y > WILD) | (self.y < -WILD))

    @cached_property
    def observed(self) -> Floats:
        """y, with NaN in the rows that are left out."""
        return np.where(self.left_out, np.nan, self.y) if self.left_out.any() else self.y

    @cached_property
    def seen(self) -> Mask:
        """(d, rows)"""
        return ~np.isnan(self.observed)

    @property
    def longest_bridged(self) -> Floats:
        usual = self.usual_dt if self.tracks.dataset.any() else self.usual_dt[:1]
        return np.broadcast_to(np.maximum(self.bridged[0] * usual, self.bridged[1]), len(self))

    @cached_property
    def start(self) -> Mask:
        """The first row of each segment."""
        return self.cut | ~(self.dt <= self.longest_bridged)

    @cached_property
    def intervals(self) -> Intervals:
        """Steps that differ only by rounding are of one kind. A segment's first is of another."""
        dt, start = self.dt, self.start
        new = np.append(True, (dt[1:] != dt[:-1]) | start[1:] | start[:-1])
        heads, track = np.flatnonzero(new), self.tracks.bounds.searchsorted
        given = self.tracks.exposure[track(heads, "right") - 1] / self.units.time
        shutter = np.where(np.isnan(given), -1 - self.longest_exposure[heads], given)
        length = np.where(start[heads], -np.nan_to_num(dt[heads]), dt[heads])
        keys = np.round(length + 1j * shutter, _DECIMALS)
        _, first, kind = np.unique(keys, return_index=True, return_inverse=True)
        return Intervals(heads[first], np.repeat(kind, np.diff(heads, append=len(dt))))

    @property
    def segment(self) -> Ints:
        return np.cumsum(self.start) - 1

    @property
    def since_start(self) -> Ints:
        """How many rows of its segment come before each row."""
        return np.arange(len(self)) - np.flatnonzero(self.start)[self.segment]

    @property
    def until_end(self) -> Ints:
        """How many come after it."""
        return np.flatnonzero(np.append(self.start[1:], True))[self.segment] - np.arange(len(self))

    @cached_property
    def diffuse(self) -> Mask:
        """Rows before which too little is seen to locate the state."""
        return too_early(self.seen, self.start, self.units.layout.order)

    @cached_property
    def diffuse_backward(self) -> Mask:
        """Rows after which too little is seen to locate the state."""
        end = np.append(self.start[1:], True)
        return too_early(self.seen[:, ::-1], end[::-1], self.units.layout.order)[::-1]

    @cached_property
    def counted(self) -> Mask:
        """(d, rows), the values that enter the likelihood."""
        return self.seen & ~self.diffuse

    @cached_property
    def counted_rows(self) -> Mask:
        return np.logical_or.reduce(self.counted)

    @cached_property
    def initial(self) -> Mask:
        """The last diffuse row of each segment that goes on: its state is the first known one."""
        return self.diffuse & ~np.append(self.diffuse[1:], True)

    @cached_property
    def starts(self) -> Ints:
        """The first rows of those segments, unless they go on from another chunk."""
        starts = np.flatnonzero(self.start)
        rows = starts[np.searchsorted(starts, np.flatnonzero(self.initial), "right") - 1]
        return rows[(rows > 0) | (not self.continued)]

    @cached_property
    def tally(self) -> Tally:
        given = np.zeros((len(self.y), 1)) if self.variances is None else self.variances * self.seen
        return Tally(
            counted=np.array([np.count_nonzero(axis) for axis in self.counted]),
            counted_rows=int(np.count_nonzero(self.counted_rows)),
            segments=len(self.starts),
            strays=int(np.count_nonzero(self.left_out | self.cut)),
            seen=np.array([np.count_nonzero(axis) for axis in self.seen]),
            variances=np.array([given.sum(axis=1), np.sum(given**2, axis=1)]),
        )

    @cached_property
    def adjacent(self) -> Mask:
        """This row and the previous one are whole, with no gap between them."""
        whole, long = self.seen.all(axis=0), _per_dataset(self.tracks, self.dt, 0.75)
        linked = (np.diff(self.tracks.frame, prepend=0) == 1) & (self.dt <= _PAUSE * long)
        return linked & whole & np.roll(whole, 1)

    def one_in(self, count: int, among: Mask | None = None) -> Ints:
        """One in every so many rows of the whole dataset, at no regular period, if it is `among`
        those given. By default these are the rows that count."""
        among = self.counted_rows if among is None else among
        if count == 1:
            return np.flatnonzero(among)
        strata = np.arange(self.first_row // count, (self.first_row + len(self)) // count + 1)
        turns = strata * GOLDEN
        rows = (
            count * strata + (count * (turns - np.floor(turns))).astype(np.int64) - self.first_row
        )
        rows = rows[(rows >= 0) & (rows < len(self))]
        return rows[among[rows]]

    def windows(self, steps: int) -> Ints:
        """The first row of every stretch of this many adjacent steps."""
        total = np.cumsum(self.adjacent)
        return np.flatnonzero(total[steps:] - total[: len(total[steps:])] == steps)

    def stretches(self, spans: Ints, first_row: int) -> Chunk:
        """The rows from each of `spans[0]` up to `spans[1]`, unlinked, as a chunk of a sample."""
        kept = np.zeros(len(self), bool)
        for start, stop in spans.T:
            kept[start:stop] = True
        rows = np.flatnonzero(kept)
        unlinked, tracks = np.diff(rows, prepend=-2) > 1, keep_rows(self.tracks, kept)
        datasets = self.tracks.dataset[np.searchsorted(self.tracks.bounds, rows, "right") - 1]
        names = "y", "variances", "usual_dt", "frozen", "left_out", "cut", "weights"
        columns = {name: getattr(self, name) for name in names}
        return replace(
            self,
            tracks=replace(tracks, dataset=datasets[tracks.bounds[:-1]]),
            dt=np.where(unlinked, np.nan, self.dt[rows]),
            first_row=first_row,
            leverage=None,
            continued=self.continued and bool(kept[0]),
            **{name: own[..., rows].copy() for name, own in columns.items() if own is not None},
        )

    # Evaluation points

    def covariates(self, rows: Ints, offset: Floats | float = 0.0) -> Covariates:
        """Those of these rows, at this standard time after each."""
        return Covariates(self._look_up, rows, offset + np.zeros(len(rows)), crowd=self.crowd)

    def rough_points(self) -> Points:
        """The measured positions, with the velocity since the frame before."""
        states, layout = np.zeros((self.units.layout.size, len(self))), self.units.layout
        states[: layout.dim] = self.y
        if layout.inertia:
            states[layout.velocities] = np.divide(*own_steps(self.y, self.dt))
        rows = np.flatnonzero(~np.isnan(states).any(axis=0) & np.all(np.abs(self.y) < WILD, axis=0))
        return Points(states.take(rows, axis=1), self.covariates(rows))

    @cached_property
    def instant(self) -> Ints:
        """The number of each row's frame, which simultaneous rows share."""
        return instants(self.tracks)

    @cached_property
    def crowd(self) -> Crowd | None:
        """Every particle where it was measured, and staying there."""
        if self.neighbours is None:
            return None
        y, rows = interpolated(self.y, self.dt)[0], np.arange(len(self))
        states = np.vstack([y, mean_velocities(y, self.dt, self.usual_dt, ahead=False)[0]])
        everyone = Covariates(self._look_up, rows, np.zeros(len(rows)))
        return Crowd.still(self.neighbours, everyone, states[: self.units.layout.size])

    def with_neighbours(self, geometry: Geometry) -> Chunk:
        """They are listed out to where a step, with its noise, could bring them into range."""
        places = interpolated(self.y, self.dt)[0].T * self.units.length + self.units.origin
        places = places[:, : len(geometry.box)]
        steps = np.linalg.norm(np.diff(places, axis=0), axis=1)[~np.isnan(self.dt[1:])]
        skin = 1.5 * float(np.quantile(np.nan_to_num(steps), 0.99))
        found = Neighbours.find(places, self.instant, geometry, skin)
        if not found.nearest < geometry.cutoff or not len(found.other):
            raise InputError(
                "No two particles of one frame come within the cutoff. Check its unit, and that "
                "the tracks share their times; separate datasets never interact."
            )
        return replace(self, neighbours=found)

    def _look_up(self, name: str, covariates: Covariates) -> Floats:
        tracks, rows, offset = self.tracks, covariates.rows, covariates.offset
        if name in tracks.inputs and tracks.inputs[name].held:
            offset = offset + (-1e-3 if covariates.ending else 1e-3) * self.usual_dt[rows]
        return tracks.value(name, tracks.track[rows], tracks.time[rows] + offset * self.units.time)


def _per_dataset(tracks: Tracks, dt: Floats, level: float) -> Floats:
    """For each row, this quantile of the steps of its dataset; 1 if it has none."""

    def quantile(own: Floats) -> float:
        return prevailing(own, [level]) or (np.nanquantile(own, level) if np.any(own > 0) else 1.0)

    edges = tracks.dataset_bounds
    found = [quantile(dt[start:stop]) for start, stop in pairwise(edges)]
    return np.broadcast_to(found, len(dt)) if len(found) == 1 else np.repeat(found, np.diff(edges))
