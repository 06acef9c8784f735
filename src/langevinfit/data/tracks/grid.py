"""The regular frames that may lie behind uneven time stamps. Only the stamps are read here.

The frames are numbered first, since some may have been dropped. The step is then the slope of the
stamps over those numbers.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from langevinfit.data.detections.inputs import Series
from langevinfit.data.detections.timing import USUAL
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.numerics.arrays import Floats, Ints, Mask

_EVEN = 1e-4  # of a step: less jitter than this shows in no fit
_PAUSE = 50.0  # steps, after which a camera may have been started anew
_BLOCK = 64  # frames, over which the jitter averages out and a drift does not yet tell
_BLOCKS = 24  # in which the rate is sought
_RATES = np.arange(0.75, 1.7, 1 / (6 * _BLOCK))  # frames in a median step, with many dropped
_DRIFT = 0.01  # a rate that changes by more is followed: no crystal is that far off
# The most that the stamps may scatter about a grid, over the scatter of their steps. It is 0.7 for
# independent delays, and 2 or more for independent steps.
_WANDER = 1.25
_LOST = 0.5  # frames of jitter, past which stamps cannot show that one was dropped


class Grid(NamedTuple):
    """New columns for the rows of one dataset."""

    time: Floats
    frame: Ints
    interval: Floats
    step: float
    jitter: float  # the standard deviation of the stamps about it, in steps
    plausible: bool  # whether they stay near it, as those of a regular camera would

    @classmethod
    def of(cls, tracks: Tracks) -> Grid | None:
        """None if the stamps are regular as they are."""
        if is_even(tracks):
            return None
        line = _Timeline.of(tracks)
        fit = min(map(line.fit, line.numberings()), key=lambda fit: fit.scatter)
        if fit.jitter < _EVEN * fit.step and np.all(fit.rates == 1):
            return None
        spans = np.diff(line.stamps) / fit.step
        counts = np.where(line.running, fit.counts, np.maximum(np.round(spans), 1)).astype(int)
        ticks = _summed(np.where(line.running, counts * fit.rates, spans))[line.instant]
        number, first = _summed(counts)[line.instant], tracks.bounds[tracks.track]
        elapsed = fit.step * ticks
        time = elapsed + _means(tracks.time - elapsed, _summed(~line.spanned)[line.instant])
        interval = fit.step * np.round(np.diff(ticks, prepend=0.0), 8) + 0 * tracks.interval
        frame, jitter = tracks.frame[first] + number - number[first], fit.jitter / fit.step
        plausible = fit.scatter < _WANDER * fit.step * np.std((spans / line.given)[line.running])
        undropped = np.mean((counts == line.given)[line.running])
        plausible &= undropped == 1 or (jitter < _LOST and undropped > USUAL)
        return cls(time, frame, interval, fit.step, jitter, bool(plausible))


def is_even(tracks: Tracks) -> bool:
    """Whether each dataset has one time from frame to frame."""
    steps, first, last = tracks.interval, tracks.bounds[:-1], tracks.bounds[1:] - 1
    if np.any(tracks.frame[last] - tracks.frame[first] != last - first):  # there are gaps
        steps = steps / np.maximum(np.diff(tracks.frame, prepend=0), 1)
    low, high = (end.reduceat(steps, tracks.dataset_bounds[:-1]) for end in (np.fmin, np.fmax))
    return not np.any(high - low > _EVEN * low)


def datasets(tracks: Tracks, first: int = 0) -> Iterator[tuple[int, Tracks]]:
    """Each alone, with its index counted from `first`."""
    edges = np.searchsorted(tracks.dataset, np.arange(tracks.n_datasets + 1))
    for index in range(tracks.n_datasets):
        own = slice(edges[index], edges[index + 1])
        yield first + index, tracks if tracks.n_datasets == 1 else tracks.take(own)


def on_grids(chosen: Container[int], tracks: Tracks, first: int = 0) -> Tracks:
    """With the chosen datasets on their regular grids. These tracks' first has this index."""
    parts = [
        retimed(own, grid) if index in chosen and (grid := Grid.of(own)) else own
        for index, own in datasets(tracks, first)
    ]
    return replace(Tracks.concat(parts), paths=tracks.paths)


def retimed(tracks: Tracks, grid: Grid) -> Tracks:
    """One dataset on its grid. Inputs move with the frames in which they were recorded."""

    def moved(series: Series) -> Series:
        track = np.repeat(np.arange(tracks.n_tracks), np.diff(series.bounds))
        start, apart = series.time.min(), 2 * np.ptp(np.append(series.time, tracks.time))
        knots, rows = (
            series.time - start + apart * track,
            tracks.time - start + apart * tracks.track,
        )
        return replace(series, time=series.time + np.interp(knots, rows, grid.time - tracks.time))

    inputs = {name: moved(own) if own.varies else own for name, own in tracks.inputs.items()}
    return replace(tracks, time=grid.time, frame=grid.frame, interval=grid.interval, inputs=inputs)


class _Fit(NamedTuple):
    counts: Ints  # of frames from each stamp to the next
    step: float
    rates: Floats  # the local step over that one
    jitter: float
    scatter: float  # the jitter times exp(entropy of the drops), since any fine grid fits closely


class _Timeline(NamedTuple):
    """The distinct stamps in order. The other arrays but `instant` are of the steps between."""

    stamps: Floats
    instant: Ints  # of each row
    given: Ints  # the frames that each step is known to span
    spanned: Mask  # by some track
    paused: Mask

    @classmethod
    def of(cls, tracks: Tracks) -> _Timeline:
        """Tracks that have stamps of their own are laid end to end, with pauses between."""
        rows = np.flatnonzero(~np.isnan(tracks.interval))
        steps, frames = tracks.interval[rows], tracks.frame[rows] - tracks.frame[rows - 1]
        usual = float(np.median(steps / frames))
        stamps, instant = np.unique(tracks.time - tracks.time.min(), return_inverse=True)
        jumps = instant[rows] - instant[rows - 1]
        if (
            jumps.min() < 1
            or jumps.sum() > 1.02 * np.maximum(np.round(steps / usual), frames).sum()
        ):
            stamps = np.cumsum(np.nan_to_num(tracks.interval, nan=2 * _PAUSE * usual))
            instant, jumps = np.arange(len(stamps)), np.ones_like(jumps)
        before, given = instant[rows - 1], np.ones(len(stamps) - 1, np.int64)
        np.maximum.at(given, before[jumps == 1], frames[jumps == 1])
        begun, ended = (np.bincount(at, minlength=len(stamps)) for at in (before, instant[rows]))
        spanned = np.cumsum(begun - ended)[:-1] > 0
        return cls(stamps, instant, given, spanned, np.diff(stamps) > _PAUSE * usual * given)

    @property
    def running(self) -> Mask:
        return self.spanned & ~self.paused

    def numberings(self) -> Iterator[Ints]:
        """As given; by the length of each step; and, where that jitters too much, by the beat."""
        from scipy.optimize import isotonic_regression

        steps, known = np.diff(self.stamps), _summed(self.given)
        usual = float(np.median((steps / self.given)[self.running]))
        yield self.given
        yield np.maximum(np.round(steps / usual).astype(np.int64), self.given)
        # The frames dropped so far never fall, and that averages the jitter of many stamps.
        dropped = isotonic_regression(self._beats(self.stamps / usual) - known).x
        yield self.given + np.diff(np.round(dropped)).astype(np.int64)

    def _beats(self, time: Floats) -> Floats:
        """Each stamp in frames, with whole numbers where the stamps around it cluster."""
        place, session = np.arange(len(time)), _summed(self.paused)
        first, end = (np.searchsorted(session, session, side) for side in ("left", "right"))
        used = place // _BLOCK % -(-len(time) // (_BLOCK * _BLOCKS)) == 0
        opens = ((place % _BLOCK == 0) | (place == first))[used]
        since = time[used] - time[used][opens][np.cumsum(opens) - 1]
        angles = np.outer(2 * np.pi * _RATES, since).astype(np.float32)
        sums = (np.add.reduceat(f(angles), np.flatnonzero(opens), axis=1) for f in (np.cos, np.sin))
        beats = time * _RATES[np.sum(np.hypot(*sums) ** 2, axis=1).argmax()]
        total = np.append(0, np.cumsum(np.exp(2j * np.pi * beats)))
        near = total[np.minimum(place + _BLOCK, end)] - total[np.maximum(place - _BLOCK, first)]
        return beats - np.unwrap(np.angle(near)) / (2 * np.pi)

    def fit(self, counts: Ints) -> _Fit:
        """A line through each run of stamps gives the step, and through each block the jitter."""
        number, run = _summed(counts).astype(float), _summed(~self.running)
        x = number - _means(number, run)
        step = float(x @ (self.stamps - _means(self.stamps, run)) / (x @ x))
        block = np.arange(len(run)) // _BLOCK
        x, y = (own - _means(own, run + block) for own in (number, self.stamps))
        squares: Floats = np.maximum(np.bincount(block, x * x), 1e-9)
        slopes: Floats = np.bincount(block, x * y) / squares
        freedom = len(run) - len(np.unique(run + block)) - int(np.sum(squares > 1e-9))
        jitter = float(np.sqrt(np.sum((y - slopes[block] * x) ** 2) / max(freedom, 1)))
        # Where the rate changes, each block has its own, unless it is too short to show it.
        errors = (jitter + _EVEN * step) / np.sqrt(squares)
        drifts = np.any(np.abs(slopes - step) > _DRIFT * step + 5 * errors)
        rates = np.where(drifts & (errors < _DRIFT * step), slopes / step, 1.0)[block[1:]]
        drops = np.unique((counts - self.given)[self.running], return_counts=True)[1]
        entropy = np.average(np.log(drops.sum() / drops), weights=drops)
        return _Fit(counts, step, rates, jitter, (jitter + _EVEN * step) * np.exp(entropy))


def _summed(steps: Floats | Ints | Mask) -> Ints:
    return np.append(0, np.cumsum(steps))


def _means(values: Floats, group: Ints) -> Floats:
    """For each value, the mean of its group."""
    return (np.bincount(group, values) / np.maximum(np.bincount(group), 1))[group]
