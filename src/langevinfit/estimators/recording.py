"""Tracks in standard units."""

from collections.abc import Set
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.errors import InputError
from langevinfit.estimators.usable import check_motion, frozen_rows
from langevinfit.models.crowd import Crowd, Geometry, Neighbours
from langevinfit.models.pairs.coupling import TURNING
from langevinfit.models.protocol import Sites, When
from langevinfit.models.psf import PSF
from langevinfit.models.states import state_names
from langevinfit.models.units import Units
from langevinfit.tracks.degrade import keep_rows
from langevinfit.tracks.frames import instants, with_missed_frames
from langevinfit.tracks.tracks import Tracks
from langevinfit.tracks.wrapping import unwrapped

# On an irregular clock, a step this many times the upper quartile is a pause in the recording.
_PAUSE = 20.0
MAX_DIM = 20
WILD = 1e3  # standard deviations of the bulk: a sentinel, which would overflow the first fit


@dataclass(frozen=True, eq=False)
class Recording:
    source: Tracks  # as they were given
    tracks: Tracks  # as the model needs them
    units: Units
    y: Floats  # (d, points)
    dt: Floats  # (points,), since the previous row; NaN at the start of a track
    usual_dt: Floats  # (points,), the median step of the row's dataset
    adjacent: Mask  # (points,): this row and the previous one are whole, with no gap between
    frozen: Mask  # (points,): an exact repeat of the position before, too long to be chance
    geometry: Geometry | None = None  # if particles interact

    @classmethod
    def of(cls, tracks: Tracks, underdamped: bool, units: Units | None = None) -> "Recording":
        linked = ~np.isnan(tracks.interval)
        if tracks.dim > MAX_DIM:
            raise InputError(
                f"The tracks have {tracks.dim} coordinates, and the limit is {MAX_DIM}. If these "
                "are separate particles, make each a track; else choose fewer coordinates."
            )
        if not linked.any():
            raise InputError(
                f"There is no usable step: each of the {tracks.n_tracks:,} tracks has a single "
                "point. Check the track column, or link the detections first."
            )
        frozen = frozen_rows(tracks)
        units = units or _standard_units(tracks, frozen, underdamped)
        y = np.ascontiguousarray(((tracks.positions - units.origin) / units.length).T)
        dt = tracks.interval / units.time

        usual, long = np.ones_like(dt), np.ones_like(dt)
        edges = tracks.bounds[np.flatnonzero(np.diff(tracks.dataset, prepend=-1, append=-1))]
        for rows in map(slice, edges[:-1], edges[1:]):
            if linked[rows].any():
                usual[rows], long[rows] = np.nanquantile(dt[rows], [0.5, 0.75])
        whole = ~np.isnan(y).any(axis=0)
        adjacent = (np.diff(tracks.frame, prepend=0) == 1) & (dt <= _PAUSE * long)
        return cls(
            tracks, tracks, units, y, dt, usual, adjacent & whole & np.roll(whole, 1), frozen
        )

    def suited(self, psf: PSF, units: Units | None = None) -> "Recording":
        """Unwrapped where the model is periodic, and with every particle in every frame if they
        interact."""
        tracks, periods, geometry = self.tracks, self.periods(psf), psf.geometry
        for axis, side in enumerate(geometry.box if geometry else ()):
            if side:
                _check_repeats(psf, tracks, axis, side)
        if geometry is None and np.isnan(periods).all() and units is None:
            return self
        tracks = unwrapped(tracks, periods)
        tracks = with_missed_frames(tracks) if geometry else tracks
        return replace(
            Recording.of(tracks, self.units.underdamped, units),
            source=self.source,
            geometry=geometry,
        )

    @staticmethod
    def periods(psf: PSF) -> Floats:
        """Of the force on each particle, of the box and of a heading; NaN where there is none."""
        periods = psf.periods.copy()
        for coupling in psf.kernels:
            if coupling.kind == TURNING:
                periods[coupling.space] = 2 * np.pi
        for axis, side in enumerate(psf.geometry.box if psf.geometry else ()):
            periods[axis] = side or periods[axis]
        return periods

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
        adjacent = self.adjacent & ~rows & ~np.roll(rows, 1)
        return replace(self, y=np.where(rows, np.nan, self.y), adjacent=adjacent)

    def stretches(self, starts: Ints, length: int) -> "Recording":
        """So many rows from each start, in the same units. The stretches are not linked."""
        rows = (starts[:, None] + np.arange(length)).ravel()
        kept, first = np.zeros(len(self.dt), bool), np.arange(len(rows)) % length == 0
        kept[rows] = True
        return replace(
            self,
            tracks=keep_rows(self.tracks, kept),
            y=np.ascontiguousarray(self.y[:, rows]),
            dt=np.where(first, np.nan, self.dt[rows]),
            usual_dt=self.usual_dt[rows],
            adjacent=self.adjacent[rows] & ~first,
            frozen=self.frozen[rows],
        )

    def when(self, rows: Ints, offset: Floats | float = 0.0) -> When:
        return When(self._look_up, rows, offset + np.zeros(len(rows)), crowd=self.crowd)

    def conditions(self, variables: Set[str]) -> bool:
        """Whether any of a model's variables is other than the state."""
        return not variables.isdisjoint(("t", "dataset", *self.tracks.inputs))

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


def _check_repeats(psf: PSF, tracks: Tracks, axis: int, side: float) -> None:
    """Tracks are followed across a periodic boundary, so the force must repeat there too."""
    name, turns = state_names(tracks.dim)[axis], side / psf.periods[axis]
    depends = any(name in expr.names for expr in psf.expressions or ())
    steps = np.abs(own_steps(tracks.positions.T, tracks.interval)[0][axis])
    if depends and not np.isclose(turns, np.round(turns)) and np.any(steps > side / 2):
        raise InputError(
            f"Particles cross the periodic boundary along {name}, but the force on each does not "
            "repeat with the box. Use fourier terms with the box as their period."
        )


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
