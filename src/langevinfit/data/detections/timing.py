"""When each row was recorded: from a step, from frame numbers or from printed times."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints, Mask

# A pattern in the last digit is taken for rounding only after this many rows show it.
_EVIDENCE = 10
# Where fewer of the steps are single frames, the longer ones are a schedule and not gaps.
USUAL = 0.6


@dataclass(frozen=True)
class Clock:
    """Within a track, the time between two rows is their difference in `ticks`, times `tick`.

    On a regular grid the ticks are whole numbers, so that steps are exactly equal even when
    `time` is large.
    """

    time: Floats
    frame: Ints
    ticks: Floats
    tick: float

    @classmethod
    def of_frames(cls, frame: Ints, dt: float, start: float | Floats = 0.0) -> "Clock":
        return cls(start + dt * frame, frame, frame.astype(np.float64), dt)


def read_clock(
    time: Floats,
    track: Ints,
    positions: Floats,
    place: Callable[[int], str],
    dt: float | None,
    frames: Floats | None = None,
) -> Clock:
    """The clock behind printed times, sorted by track and then by time.

    `dt` and the rows' `frames` are hints, which settle times that are coarsely rounded.
    """
    linked = np.append(False, track[1:] == track[:-1])
    first = np.maximum.accumulate(np.where(linked, 0, np.arange(len(time))))
    steps = np.diff(time, prepend=time[:1]) * linked
    rank = np.arange(len(time)) - first
    numbers, repeated = rank, linked & (steps == 0)
    copied = repeated & (positions == np.roll(positions, 1, axis=0)).all(axis=1)
    # On a coarse clock a particle may stand still by chance, but not at every repeated time.
    if steps.any() and not (repeated.any() and copied.sum() == repeated.sum()):
        elapsed, resolution = time - time[first], _resolution(time)
        told = None if dt is None else _fit_grid(elapsed, rank, track, resolution)
        if dt and told and abs(told[0] - dt) < 0.01 * dt and resolution.max() > dt / 3:
            return Clock.of_frames(rank, dt, time[first])
        are_whole = frames is not None and not np.any(frames % 1)
        if frames is not None and are_whole and np.all(np.diff(frames)[linked[1:]] > 0):
            frame = (frames - frames[first]).astype(np.int64)
            frame //= np.gcd.reduce(frame)
            # Beside stamps that jitter, only these tell for sure where a frame was dropped.
            numbers = frame if np.mean(np.diff(frame)[linked[1:]] == 1) > USUAL else rank
            grid = _fit_grid(elapsed, frame, track, resolution)
            # Times that are whole multiples of the step have lost nothing to rounding.
            if grid and np.abs(elapsed - grid[0] * frame).max() > 0.01 * grid[0]:
                return Clock.of_frames(frame, grid[0], time[first] + grid[1])
        in_units = steps[linked] / resolution[linked]
        for frame in _candidate_frames(time, steps, linked, first, resolution):
            grid = _fit_grid(elapsed, frame, track, resolution)
            if grid and not _could_be_lost_frames(in_units, frame, rank, grid[0]):
                return Clock.of_frames(frame, grid[0], time[first] + grid[1])
    refuse_duplicates(repeated, time, place)
    return Clock(time, numbers, time, 1.0)


def refuse_duplicates(repeated: Mask, time: Floats, place: Callable[[int], str]) -> None:
    if repeated.any():
        row = int(np.argmax(repeated))
        raise InputError(
            f"Two points of one track share the time {time[row]:.12g}: {place(row - 1)} and "
            f"{place(row)}. If they are different particles, name the track column. If the times "
            "are rounded, give dt as well. Otherwise remove one of the two."
        )


def warn_if_overruled(dt: float | Floats | None, clock: Clock, track: Ints) -> None:
    """Times take precedence over a step; say so when the two disagree."""
    if dt is None:
        return
    linked = (track[1:] == track[:-1]) & (np.diff(clock.frame) == 1)
    steps = np.diff(clock.ticks)[linked] * clock.tick
    given = np.broadcast_to(dt, clock.time.shape)[:-1][linked]
    if not np.allclose(steps, given, rtol=1e-3, atol=0):
        warnings.warn(
            f"dt disagrees with the times, whose typical step is {np.median(steps):g}. "
            "The times are used; leave out one of the two.",
            stacklevel=4,
        )


def _resolution(time: Floats) -> Floats:
    """The unit of the last printed digit of each time, under fixed decimals or fixed digits."""
    size = np.maximum(np.abs(time), np.abs(time[time != 0]).min())
    leading = 10.0 ** np.floor(np.log10(size * (1 + 1e-12)))

    def coarsest(units: Floats) -> Floats:
        for digits in range(14):
            unit = units / 10.0**digits
            count = time / unit
            if np.all(np.abs(count - np.round(count)) <= 1e-15 * np.abs(count)):
                return unit
        return np.zeros_like(time)

    decimals = coarsest(np.full_like(time, leading.max()))
    with np.errstate(over="ignore"):
        single = np.array_equal(time, time.astype(np.float32))
    # Whole numbers are exact in single precision. Times summed step by step drift in double.
    binary = 2.4e-7 if single and np.any(time % 1) else 1e-15
    drift = 1e-6 * np.ptp(time) / len(time)
    return np.maximum(np.maximum(decimals, coarsest(leading)), binary * size + drift)


def _candidate_frames(
    time: Floats, steps: Floats, linked: Mask, first: Ints, resolution: Floats
) -> list[Ints]:
    """Numberings of the rows that a regular grid may have had, the likeliest first."""
    candidates = []
    mean_step = steps[linked].mean()
    finely_printed = np.sum(linked & (resolution < mean_step / 2))
    # Rounded steps take two neighbouring values. So do whole frame numbers with some frames
    # lost, and interleaved tracks, whose times repeat a whole number of times.
    in_units = steps[linked] / resolution[linked]
    per_unit = 1 / in_units.mean()
    on_rarer_side = min(np.sum(in_units > in_units.mean()), np.sum(in_units < in_units.mean()))
    is_uneven = on_rarer_side >= _EVIDENCE and abs(per_unit - round(per_unit)) > 0.05
    rounded = is_uneven and (np.any(time % 1) or per_unit > 1)
    if finely_printed >= min(_EVIDENCE, linked.sum()) or rounded:
        candidates.append(np.arange(len(time)) - first)

    if np.all(steps[linked] > 0):
        typical = np.quantile(steps[linked], 0.4, method="lower")
        single = linked & (np.abs(steps - typical) < 0.4 * typical)
        counts = np.round(steps / steps[single].mean()).astype(np.int64)
        if np.all(counts[linked] > 0) and single.sum() > USUAL * linked.sum():
            total = np.cumsum(counts)
            candidates.append(total - total[first])
    return candidates


def _could_be_lost_frames(in_units: Floats, frame: Ints, rank: Ints, tick: float) -> bool:
    """Steps of one or two last digits are either rounding or a frame lost at regular intervals."""
    if set(np.unique(np.round(in_units))) != {1, 2} or not np.array_equal(frame, rank):
        return False
    warnings.warn(
        f"The time steps alternate as those of a regular step of {tick:g} would after rounding. "
        "They are taken as printed; if they are rounded, give dt as well.",
        stacklevel=5,
    )
    return True


def _fit_grid(
    elapsed: Floats, frame: Ints, track: Ints, resolution: Floats
) -> tuple[float, Floats] | None:
    """The step and each row's offset, if elapsed = offset + step * frame to within rounding."""
    weight = (resolution.min() / resolution) ** 2
    index = np.unique(track, return_inverse=True)[1]

    def track_mean(values: Floats) -> Floats:
        return (np.bincount(index, weight * values) / np.bincount(index, weight))[index]

    centred = frame - track_mean(frame.astype(np.float64))
    step = np.sum(weight * centred * elapsed) / np.sum(weight * centred**2)
    offset = track_mean(elapsed - step * frame)
    # Rounding errs by half a unit; the rest allows for the error of the fitted line.
    on_grid = np.all(np.abs(elapsed - offset - step * frame) <= 0.75 * resolution)
    jumps = np.abs(np.diff(elapsed) - step * np.diff(frame))[track[1:] == track[:-1]]
    allowed = 0.99 * np.maximum(resolution[1:], resolution[:-1])[track[1:] == track[:-1]]
    return (float(step), offset) if on_grid and np.all(jumps <= allowed) else None
