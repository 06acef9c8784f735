"""From tracks to evenly sampled runs of one axis."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from langevinfit.calibration.gaps import filled
from langevinfit.checks import counted
from langevinfit.data.tracks.grid import Grid, datasets, retimed
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import InputError, NotIdentifiableError
from langevinfit.notes import Note
from langevinfit.numerics.arrays import Floats, Ints, Mask

SHORTEST_RUN, FEWEST_POINTS = 64, 256  # with fewer, too few frequencies show a spectrum's shape
_EVEN = 1e-3  # of a step: a clock that is off by less changes no result
_LONGEST_GAP = 16  # samples that are filled in; a longer gap ends a run
_SPIKE = 7.0  # standard deviations, which a Gaussian exceeds once in 4e11 samples
_MOST_FILLED = 0.3  # beyond this share, the filling would shape the spectrum


class Clock(NamedTuple):
    """The regular sampling of all tracks, in their unit of time."""

    step: float
    ticks: Ints | None  # the steps from each row's predecessor, or None if there are no gaps
    exposure: float | None  # in steps
    notes: tuple[Note, ...]


class Signal(NamedTuple):
    """One axis as runs without gaps, less the mean of each track and in units of `scale`."""

    runs: list[Floats]
    scale: float
    filled: float  # the share of the samples that was missing
    notes: tuple[Note, ...]


def clock_of(tracks: Tracks) -> Clock:
    """Check that the tracks have one sampling rate and one exposure, and find them."""
    if tracks.lengths.max() < SHORTEST_RUN:
        raise _too_short()
    least, most = np.fmin.reduce(tracks.interval), np.fmax.reduce(tracks.interval)
    if most - least <= 1e-9 * least:
        return Clock(float(least), None, _exposure(tracks, least), ())
    parts = [_regular(own) for _, own in datasets(tracks) if own.n_points > own.n_tracks]
    steps = [step for step, _, _ in parts]
    if np.ptp(steps) > _EVEN * min(steps):
        raise InputError(
            f"The datasets have time steps from {min(steps):.6g} to {max(steps):.6g}, and a "
            "spectrum has one. Calibrate each dataset on its own."
        )
    step, ticks = float(np.mean(steps)), np.ones(tracks.n_points, np.int64)
    ticks[~np.isnan(tracks.interval)] = np.concatenate([own for _, own, _ in parts])
    notes = []
    if jitter := max(own for _, _, own in parts):
        text = f"The time stamps scatter by {jitter:.2g} frames about a regular step of {step:.6g}"
        notes.append(Note("regular clock", f"{text}, which is taken as the true sampling."))
    return Clock(step, ticks, _exposure(tracks, step), tuple(notes))


def _regular(tracks: Tracks) -> tuple[float, Ints, float]:
    """One dataset's step, the steps in each of its intervals, and the jitter that was ignored."""

    def on_ticks(own: Tracks) -> tuple[float, Ints] | None:
        intervals = own.interval[~np.isnan(own.interval)]
        steps = intervals / np.quantile(intervals, 0.25, method="lower")
        ticks = np.maximum(np.round(steps), 1).astype(np.int64)
        short = ticks <= _LONGEST_GAP + 1  # after a pause, the clock may start anew
        if np.abs(steps - ticks)[short].max() > _EVEN:
            return None
        return float(intervals[short].sum() / ticks[short].sum()), ticks

    if found := on_ticks(tracks):
        return *found, 0.0
    grid = Grid.of(tracks)
    if grid and grid.plausible and (found := on_ticks(retimed(replace(tracks, inputs={}), grid))):
        return *found, grid.jitter
    raise InputError(
        "The times are irregular, and a spectrum needs a constant sampling rate. If the sampling "
        "was regular and only the stamps are not, give dt and time=[]. Otherwise fit the force "
        "in time, which takes any times."
    )


def _exposure(tracks: Tracks, step: float) -> float | None:
    if np.isnan(tracks.exposure).all():
        return None
    if not np.ptp(tracks.exposure) <= _EVEN * step:
        raise InputError("The datasets differ in their exposure. Calibrate each one on its own.")
    return min(float(tracks.exposure[0] / step), 1.0)


def signal_of(tracks: Tracks, clock: Clock, axis: int) -> Signal:
    """Cut one axis at its long gaps, fill the short ones, and leave out runs that are too short."""
    runs, measured, spikes = list[Floats](), 0, 0
    for start, end in pairwise(tracks.bounds):
        values = tracks.positions[start:end, axis]
        run = values - values.mean()
        if clock.ticks is None and max(run.max(), -run.min()) ** 2 <= _SPIKE**2 * (run @ run) / len(
            run
        ):
            runs.append(run)
            measured += len(run)
        elif (seen := ~np.isnan(values)).any():
            kept = _without_spikes(values)
            ticks = np.ones(len(values), int) if clock.ticks is None else clock.ticks[start:end]
            runs += _cut(values[kept] - values[kept].mean(), np.cumsum(ticks)[kept])
            measured, spikes = measured + int(kept.sum()), spikes + int(np.sum(seen & ~kept))
    runs = [run for run in runs if len(run) >= SHORTEST_RUN]
    squares = np.array([run @ run for run in runs])
    missing = 0
    if np.isnan(squares).any():
        missing = sum(int(np.isnan(run).sum()) for run in runs)
        squares = np.array([np.nansum(run**2) for run in runs])
    size = sum(map(len, runs))
    if size - missing < FEWEST_POINTS:
        raise _too_short()
    if missing > _MOST_FILLED * size:
        raise InputError(
            f"{missing / size:.0%} of the samples are missing, which is too many for a spectrum. "
            "Fit the force in time, which takes any gaps."
        )
    if all(np.nanmin(run) == np.nanmax(run) for run in runs):
        raise NotIdentifiableError("The signal is constant. Choose the moving axes with coords=.")

    scale = float(np.sqrt(squares.sum() / size))
    runs = [runs[i] for i in np.argsort(squares)]  # so that the order of the tracks is immaterial
    for run in runs:
        run *= 1 / scale
    notes = []
    if spikes:
        text = f"{counted(spikes, 'point')} lay over {_SPIKE:g} standard deviations from the centre"
        notes.append(Note("spikes", f"{text}. Such points are taken as missing."))
    if missing:
        text = f"Short gaps of {counted(missing, 'sample')} in all were filled by simulation"
        notes.append(Note("gaps filled", f"{text}, and the errors allow for that."))
    if unused := measured - (size - missing):
        text = f"Runs of under {SHORTEST_RUN} samples were left out: {counted(unused, 'point')}."
        notes.append(Note("short runs", text))
    return Signal(filled(runs) if missing else runs, scale, missing / size, tuple(notes))


def _without_spikes(values: Floats) -> Mask:
    """Which values were measured, and are no further out than a bead in a trap can be."""
    distance = np.abs(values - np.nanmedian(values))
    deviation = np.nanquantile(distance, 0.9) / 1.645
    return distance <= (_SPIKE * deviation or np.inf)


def _cut(values: Floats, frames: Ints) -> list[Floats]:
    """The runs between long gaps, with NaN in the short ones."""
    cuts, runs = np.flatnonzero(np.diff(frames) > _LONGEST_GAP + 1) + 1, []
    for own, places in zip(np.split(values, cuts), np.split(frames, cuts), strict=True):
        runs.append(np.full(places[-1] - places[0] + 1, np.nan))
        runs[-1][places - places[0]] = own
    return runs


def _too_short() -> InputError:
    return InputError(
        f"A spectrum needs {FEWEST_POINTS} points or more, in runs of at least {SHORTEST_RUN} "
        "without a long gap. Record for longer, or fit the force in time."
    )
