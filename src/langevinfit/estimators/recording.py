"""Tracks in standard units."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.errors import InputError
from langevinfit.estimators.source import Piece
from langevinfit.models.crowd import Crowd, Geometry, Neighbours
from langevinfit.models.protocol import Sites, When
from langevinfit.models.units import Units
from langevinfit.tracks.degrade import keep_rows
from langevinfit.tracks.frames import instants
from langevinfit.tracks.tracks import Tracks

# On an irregular clock, a step this many times the upper quartile is a pause in the recording.
_PAUSE = 20.0
WILD = 1e3  # standard deviations of the bulk: a sentinel, which would overflow the first fit


@dataclass(frozen=True, eq=False)
class Recording:
    """One part of an `Experiment`."""

    tracks: Tracks  # as the model needs them
    units: Units
    y: Floats  # (d, points)
    dt: Floats  # (points,), since the previous row; NaN at the start of a track
    usual_dt: Floats  # (points,), the median step of the row's dataset
    adjacent: Mask  # (points,): this row and the previous one are whole, with no gap between
    frozen: Mask  # (points,): an exact repeat of the position before, too long to be chance
    geometry: Geometry | None  # if particles interact
    first: int  # as for a `Piece`
    continued: bool

    @classmethod
    def of(cls, piece: Piece, frozen: Mask, units: Units, geometry: Geometry | None) -> "Recording":
        tracks, first, continued = piece
        y = np.subtract(tracks.positions.T, units.origin[:, None], order="C")
        y /= units.length[:, None]
        dt = tracks.interval / units.time
        usual, long = (per_dataset(tracks, dt, level) for level in (0.5, 0.75))
        whole = ~np.isnan(y).any(axis=0)
        adjacent = (np.diff(tracks.frame, prepend=0) == 1) & (dt <= _PAUSE * long)
        adjacent &= whole & np.roll(whole, 1)
        return cls(tracks, units, y, dt, usual, adjacent, frozen, geometry, first, continued)

    @cached_property
    def untold(self) -> Floats:
        """(points,), the longest exposure that the steps allow; zero where it was given."""
        unknown, short = np.isnan(self.tracks.exposure), per_dataset(self.tracks, self.dt, 0.05)
        return short if unknown.all() else short * np.repeat(unknown, self.tracks.lengths)

    @cached_property
    def instant(self) -> Ints:
        return instants(self.tracks)

    @cached_property
    def interpolated(self) -> tuple[Floats, Floats, Floats]:
        """y with its holes filled; and the time since the last whole row, and until the next."""
        y = np.where(np.abs(self.y) < WILD, self.y, np.nan)
        time, rows = np.cumsum(np.nan_to_num(self.dt)), np.arange(len(self.dt))
        segment, spans = np.cumsum(np.isnan(self.dt)), np.zeros((2, *y.shape))
        for values, (before, after) in zip(y, spans.swapaxes(0, 1), strict=True):
            seen = np.flatnonzero(~np.isnan(values))
            last = seen[np.maximum(np.searchsorted(seen, rows, "right") - 1, 0)]
            following = seen[np.minimum(np.searchsorted(seen, rows), len(seen) - 1)]
            last = np.where(segment[last] == segment, last, following)
            following = np.where(segment[following] == segment, following, last)
            before[:], after[:] = np.abs(time - time[last]), np.abs(time[following] - time)
            part = before / np.maximum(before + after, 1e-300)
            filled = values[last] + part * (values[following] - values[last])
            values[:] = np.where(segment[last] == segment, filled, np.nan)
        return y, spans[0].max(axis=0), spans[1].max(axis=0)

    def velocities(self, ahead: bool) -> tuple[Floats, Floats]:
        """The mean velocity over the step ahead of each row, or behind it, and that step's length.

        At the end of a track the other step stands in.
        """
        behind = np.vstack([np.diff(self.interpolated[0], prepend=0.0) / self.dt, self.dt])
        wanted, other = (np.roll(behind, -1, axis=1), behind)[:: 1 if ahead else -1]
        *velocity, h = np.where(np.isnan(wanted), other, wanted)
        return np.nan_to_num(velocity), np.where(np.isnan(h), self.usual_dt, h)

    @cached_property
    def neighbours(self) -> Neighbours | None:
        """They are listed out to where a step, with its noise, could bring them into range."""
        if self.geometry is None:
            return None
        units, space = self.units, len(self.geometry.box)
        places = (self.interpolated[0].T * units.length + units.origin)[:, :space]
        steps = np.linalg.norm(np.diff(places, axis=0), axis=1)[~np.isnan(self.dt[1:])]
        everyone = When(self._look_up, np.arange(len(places)), np.zeros(len(places)))
        skin = 1.5 * float(np.nanquantile(steps, 0.99))
        found = Neighbours.find(places, self.instant, self.geometry, skin, everyone)
        if not found.nearest < self.geometry.cutoff or not len(found.other):
            raise InputError(
                "No two particles of one frame come within the cutoff. Check its unit, and that "
                "the tracks share their times; separate datasets never interact."
            )
        return found

    @cached_property
    def crowd(self) -> Crowd | None:
        """Everyone where they were measured, and staying there."""
        if self.neighbours is None:
            return None
        parts = [self.interpolated[0], *self.velocities(False)[: self.units.underdamped]]
        return Crowd.still(self.neighbours, np.concatenate(parts))

    def without(self, rows: Mask) -> "Recording":
        if not rows.any():
            return self
        adjacent = self.adjacent & ~rows & ~np.roll(rows, 1)
        return replace(self, y=np.where(rows, np.nan, self.y), adjacent=adjacent)

    def stretches(self, spans: Ints, first: int) -> "Recording":
        """The rows from each of `spans[0]` up to `spans[1]`, unlinked, as a part of a sample."""
        kept = np.zeros(len(self.dt), bool)
        for start, stop in spans.T:
            kept[start:stop] = True
        rows = np.flatnonzero(kept)
        unlinked, tracks = np.diff(rows, prepend=-2) > 1, keep_rows(self.tracks, kept)
        datasets = self.tracks.dataset[np.searchsorted(self.tracks.bounds, rows, "right") - 1]
        return replace(
            self,
            tracks=replace(tracks, dataset=datasets[tracks.bounds[:-1]]),
            y=self.y.take(rows, axis=1),
            dt=np.where(unlinked, np.nan, self.dt[rows]),
            usual_dt=self.usual_dt[rows],
            adjacent=self.adjacent[rows] & ~unlinked,
            frozen=self.frozen[rows],
            first=first,
            continued=self.continued and bool(kept[0]),
        )

    def when(self, rows: Ints, offset: Floats | float = 0.0) -> When:
        return When(self._look_up, rows, offset + np.zeros(len(rows)), crowd=self.crowd)

    def rough_sites(self) -> Sites:
        """The measured positions, with the velocity since the frame before."""
        parts = [self.y]
        if self.units.underdamped:
            parts.append(np.divide(*own_steps(self.y, self.dt)))
        states = np.concatenate(parts)
        rows = np.flatnonzero(~np.isnan(states).any(axis=0) & np.all(np.abs(self.y) < WILD, axis=0))
        return Sites(np.ascontiguousarray(states[:, rows]), self.when(rows))

    def _look_up(self, name: str, when: When) -> Floats:
        tracks, rows, offset = self.tracks, when.rows, when.offset
        if name in tracks.inputs and tracks.inputs[name].held:
            offset = offset + (-1e-3 if when.ending else 1e-3) * self.usual_dt[rows]
        return tracks.value(name, tracks.track[rows], tracks.time[rows] + offset * self.units.time)

    def windows(self, steps: int) -> Ints:
        """The first row of every stretch of this many adjacent steps."""
        total = np.cumsum(self.adjacent)
        return np.flatnonzero(total[steps:] - total[: len(total[steps:])] == steps)


def per_dataset(tracks: Tracks, dt: Floats, level: float) -> Floats:
    """For each row, this quantile of the steps of its dataset; 1 if it has none."""
    edges = tracks.dataset_bounds
    steps = (dt[start:stop] for start, stop in pairwise(edges))
    found = [np.nanquantile(own, level) if np.any(own > 0) else 1.0 for own in steps]
    return np.broadcast_to(found, len(dt)) if len(found) == 1 else np.repeat(found, np.diff(edges))


def own_steps(values: Floats, dt: Floats) -> tuple[Floats, Floats]:
    """Each coordinate's change since it was last seen in its track, and the time that took."""
    if not np.isnan(values).any():
        steps = np.where(np.isnan(dt), np.nan, np.diff(values, axis=1, prepend=0.0))
        return steps, np.broadcast_to(dt, steps.shape).copy()
    rows, time = np.arange(len(dt)), np.cumsum(np.nan_to_num(dt))
    seen = np.where(np.isnan(values), -1, rows)
    last = np.pad(np.maximum.accumulate(seen, axis=1)[:, :-1], ((0, 0), (1, 0)), constant_values=-1)
    linked = last >= np.maximum.accumulate(np.where(np.isnan(dt), rows, 0))
    steps = np.where(linked, values - np.take_along_axis(values, last, axis=1), np.nan)
    return steps, np.where(
        np.isnan(steps), np.nan, np.where(last == rows - 1, dt, time - time[last])
    )
