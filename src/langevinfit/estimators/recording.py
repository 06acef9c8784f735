"""Tracks in standard units."""

from collections.abc import Set
from dataclasses import dataclass, replace

import numpy as np

from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.errors import InputError
from langevinfit.estimators.usable import check_motion, frozen_rows
from langevinfit.models.protocol import Sites, When
from langevinfit.models.units import Units
from langevinfit.tracks.tracks import Tracks

# On an irregular clock, a step this many times the upper quartile is a pause in the recording.
_PAUSE = 20.0
WILD = 1e3  # standard deviations of the bulk: a sentinel, which would overflow the first fit


@dataclass(frozen=True, eq=False)
class Recording:
    tracks: Tracks
    units: Units
    y: Floats  # (d, points)
    dt: Floats  # (points,), since the previous row; NaN at the start of a track
    usual_dt: Floats  # (points,), the median step of the row's dataset
    adjacent: Mask  # (points,): this row and the previous one are whole, with no gap between
    frozen: Mask  # (points,): an exact repeat of the position before, too long to be chance

    @classmethod
    def of(cls, tracks: Tracks, underdamped: bool) -> "Recording":
        linked = ~np.isnan(tracks.interval)
        if not linked.any():
            raise InputError(
                f"There is no usable step: each of the {tracks.n_tracks:,} tracks has a single "
                "point. Check the track column, or link the detections first."
            )
        frozen = frozen_rows(tracks)
        units = _standard_units(tracks, frozen, underdamped)
        y = np.ascontiguousarray(((tracks.positions - units.origin) / units.length).T)
        dt = tracks.interval / units.time

        usual, long = np.ones_like(dt), np.ones_like(dt)
        edges = tracks.bounds[np.flatnonzero(np.diff(tracks.dataset, prepend=-1, append=-1))]
        for rows in map(slice, edges[:-1], edges[1:]):
            if linked[rows].any():
                usual[rows], long[rows] = np.nanquantile(dt[rows], [0.5, 0.75])
        whole = ~np.isnan(y).any(axis=0)
        adjacent = (np.diff(tracks.frame, prepend=0) == 1) & (dt <= _PAUSE * long)
        return cls(tracks, units, y, dt, usual, adjacent & whole & np.roll(whole, 1), frozen)

    def without(self, rows: Mask) -> "Recording":
        adjacent = self.adjacent & ~rows & ~np.roll(rows, 1)
        return replace(self, y=np.where(rows, np.nan, self.y), adjacent=adjacent)

    def when(self, rows: Ints, offset: Floats | float = 0.0) -> When:
        return When(self._look_up, rows, offset + np.zeros(len(rows)))

    def conditions(self, variables: Set[str]) -> bool:
        """Whether any of a model's variables is other than the state."""
        return not variables.isdisjoint(("t", "dataset", *self.tracks.inputs))

    def drives(self, variables: Set[str]) -> bool:
        """Whether any of them changes along a track."""
        changing = (name for name, series in self.tracks.inputs.items() if series.varies)
        return not variables.isdisjoint(("t", *changing))

    def rough_sites(self) -> Sites:
        """The measured positions, with the velocity since the frame before."""
        parts = [self.y]
        if self.units.underdamped:
            parts.append(np.divide(*own_steps(self.y, self.dt)))
        states = np.concatenate(parts)
        rows = np.flatnonzero(~np.isnan(states).any(axis=0) & np.all(np.abs(self.y) < WILD, axis=0))
        return Sites(np.ascontiguousarray(states[:, rows]), self.when(rows))

    def _look_up(self, name: str, when: When) -> Floats:
        tracks, rows = self.tracks, when.rows
        if name == "dataset":
            return tracks.dataset[tracks.track[rows]].astype(np.float64)
        offset = when.offset
        if name != "t" and tracks.inputs[name].held:
            offset = offset + (-1e-3 if when.ending else 1e-3) * self.usual_dt[rows]
        time = tracks.time[rows] + offset * self.units.time
        return time if name == "t" else tracks.inputs[name].at(tracks.track[rows], time)

    def windows(self, steps: int) -> Ints:
        """The first row of every stretch of this many adjacent steps."""
        total = np.cumsum(self.adjacent)
        return np.flatnonzero(total[steps:] - total[: len(total[steps:])] == steps)


def own_steps(values: Floats, dt: Floats) -> tuple[Floats, Floats]:
    """Each coordinate's change since it was last seen in its track, and the time that took."""
    rows, time = np.arange(len(dt)), np.cumsum(np.nan_to_num(dt))
    seen = np.where(np.isnan(values), -1, rows)
    last = np.pad(np.maximum.accumulate(seen, axis=1)[:, :-1], ((0, 0), (1, 0)), constant_values=-1)
    linked = last >= np.maximum.accumulate(np.where(np.isnan(dt), rows, 0))
    steps = np.where(linked, values - np.take_along_axis(values, last, axis=1), np.nan)
    return steps, np.where(
        np.isnan(steps), np.nan, np.where(last == rows - 1, dt, time - time[last])
    )


def _standard_units(tracks: Tracks, frozen: Mask, underdamped: bool) -> Units:
    """From the bulk of the data, so that a wild point cannot push the rest into a corner."""
    bulk = np.where(frozen, np.nan, tracks.positions.T)
    check_motion(own_steps(bulk, tracks.interval)[0], tracks)
    low, middle, high = np.nanquantile(bulk, [0.1, 0.5, 0.9], axis=1, keepdims=True)
    bulk[(np.abs(bulk - middle) > 20 * (high - low)) & (high > low)] = np.nan
    steps, spans = own_steps(bulk, tracks.interval)
    return Units(
        origin=np.nanmean(bulk, axis=1),
        length=np.nanstd(bulk, axis=1),
        time=float(np.nanmedian(tracks.interval)),
        underdamped=underdamped,
        mean_velocity=np.nansum(steps, axis=1) / np.nansum(spans, axis=1),
    )


def representative(states: Floats, count: int = 1024) -> Ints:
    """Indices spread evenly from the centre of the cloud to its edge, whatever the order."""
    if states.shape[1] <= count:
        return np.arange(states.shape[1])
    centred = states - states.mean(axis=1, keepdims=True)
    centred /= centred.std(axis=1, keepdims=True)
    radius = np.sum(centred * (np.linalg.pinv(centred @ centred.T) @ centred), axis=0)
    ranks = ((np.arange(count) + 0.5) * len(radius) / count).astype(int)
    return np.argsort(radius)[ranks]
