"""Detections from NumPy arrays, in which the row is the frame."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from langevinfit.checks import as_numbers, positive_number
from langevinfit.data.detections.sorting import Detections, in_seconds
from langevinfit.data.detections.timing import Clock, read_clock, warn_if_overruled
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints, Mask


def axis_names(dim: int) -> tuple[str, ...]:
    return tuple("xyz"[:dim]) if dim <= 3 else tuple(f"x{axis}" for axis in range(dim))


def detections_from_arrays(X: Any, dt: Any, t: Any, errors: Any, inputs: Any) -> Detections:
    positions, lengths = _stack(X, "X")
    dt, t = in_seconds(dt), in_seconds(t)
    if positions.shape[1] > max(10, len(positions)):
        raise InputError(
            f"X has {len(positions)} frames of {positions.shape[1]} coordinates. Transpose it, so "
            "that its first axis is time."
        )
    sigma = None if errors is None else _errors(errors, positions, lengths)
    track = np.repeat(np.arange(len(lengths)), lengths)
    frame = np.arange(len(track)) - (np.cumsum(lengths) - lengths)[track]
    if not isinstance(inputs := {} if inputs is None else inputs, Mapping):
        raise InputError("inputs must be a dict from names to values, such as {'trap': centre}.")
    missed = np.all(np.isnan(positions), axis=1)
    known = {key: _input(value, key, lengths, frame, missed) for key, value in inputs.items()}

    def place(row: int) -> str:
        return f"frame {frame[row]} of track {track[row]}"

    steps = None if dt is None else _steps(dt, lengths, frame)
    if t is not None:
        time = _per_frame(t, "t", lengths, frame)
        # Tracks padded with NaN to one length have no times in the padding either.
        timed = np.isfinite(time) | ~missed
        positions, time, track, frame = positions[timed], time[timed], track[timed], frame[timed]
        sigma = None if sigma is None else sigma[timed]
        known = {key: values[timed] for key, values in known.items()}
        _check_times(time, track, place)
        step = steps if isinstance(steps, float) else None
        clock = read_clock(time, track, positions, place, step)
        warn_if_overruled(steps[timed] if isinstance(steps, np.ndarray) else step, clock, track)
    elif isinstance(steps, float):
        clock = Clock.of_frames(frame, steps)
    elif steps is not None:
        before = np.cumsum(steps) - steps
        time = before - before[np.arange(len(frame)) - frame]
        clock = Clock(time, frame, time, 1.0)
    else:
        raise InputError("The time step is missing. Give dt, or the time of each frame as t.")

    return Detections(
        positions=positions,
        errors=sigma,
        track=track,
        labels=tuple(range(len(lengths))),
        names=axis_names(positions.shape[1]),
        inputs=known,
        clock=clock,
        place=place,
    )


def _is_list_of_arrays(values: Any) -> bool:
    """Nested plain lists are one array, as in NumPy, unless their lengths differ."""
    if not isinstance(values, list | tuple) or not values:
        return False
    if not all(hasattr(item, "__len__") and getattr(item, "ndim", 1) for item in values):
        return False
    return hasattr(values[0], "shape") or len({len(item) for item in values}) > 1


def _stack(values: Any, name: str) -> tuple[Floats, Ints]:
    """All rows, track after track, and the number of rows in each track."""
    if _is_list_of_arrays(values):
        parts = [as_numbers(part, name) for part in values]
        parts = [part[:, None] if part.ndim == 1 else part for part in parts]
        for index, part in enumerate(parts):
            if part.ndim != 2 or part.shape[1] != parts[0].shape[-1]:
                raise InputError(
                    f"Track {index} of {name} has shape {part.shape}. Each track must be "
                    "(frames, d), with the same d."
                )
        rows, lengths = np.concatenate(parts), np.array([len(part) for part in parts])
    else:
        array = as_numbers(values, name)
        if not 1 <= array.ndim <= 3:
            raise InputError(
                f"{name} has shape {array.shape}. Give (frames,), (frames, d), "
                "(frames, tracks, d) or a list of (frames, d)."
            )
        cube = np.expand_dims(array, tuple(range(1, 4 - array.ndim)))
        frames, tracks, dim = cube.shape
        rows = cube.transpose(1, 0, 2).reshape(frames * tracks, dim)
        lengths = np.full(tracks, frames)
    if not rows.size:
        raise InputError(f"{name} is empty. Give at least one track.")
    return rows, lengths


def _per_frame(values: Any, name: str, lengths: Ints, frame: Ints, spare: int = 0) -> Floats:
    """One value per row, from one array for all tracks or one for each.

    An array may be `spare` values short; those are filled with 1.
    """

    def fitted(array: Floats, frames: int) -> Floats:
        if array.ndim != 1 or not frames - spare <= len(array) <= frames:
            raise InputError(
                f"{name} has shape {array.shape} for {frames} frames. Give one value per "
                f"{'step' if spare else 'frame'}, or a list with one such array per track."
            )
        return np.append(array, np.ones(frames - len(array)))

    if not _is_list_of_arrays(values):
        return fitted(as_numbers(values, name), lengths.max())[frame]
    if len(values) != len(lengths):
        raise InputError(f"{name} has {len(values)} arrays for {len(lengths)} tracks.")
    pairs = zip(values, lengths, strict=True)
    return np.concatenate([fitted(as_numbers(part, name), frames) for part, frames in pairs])


def _input(values: Any, key: str, lengths: Ints, frame: Ints, missed: Mask) -> Floats:
    """One value per row. What a tracker wrote for a point that it missed is not used."""
    name, (frames, tracks) = f"Input {key!r}", (int(lengths.max()), len(lengths))
    if _is_list_of_arrays(values):
        return np.where(missed, np.nan, _per_frame(values, name, lengths, frame))
    array, track = as_numbers(values, name), np.repeat(np.arange(tracks), lengths)
    if array.shape == (frames,) == (tracks,):
        raise InputError(
            f"{name} could be per frame or per track, as there are {frames} of each. Give it the "
            f"shape ({frames}, 1) or (1, {tracks})."
        )
    if array.shape in ((), (frames,), (frames, 1)):
        return np.broadcast_to(array.ravel(), frames)[frame]
    if array.shape in ((tracks,), (1, tracks)):
        return array.ravel()[track]
    if array.shape in ((frames, tracks), (frames, tracks, 1)):
        return np.where(missed, np.nan, array[frame, track].ravel())
    raise InputError(
        f"{name} has shape {array.shape}. Give one number, or one per frame ({frames},), per "
        f"track ({tracks},) or per point ({frames}, {tracks}). Name each component of a vector."
    )


def _steps(dt: Any, lengths: Ints, frame: Ints) -> float | Floats:
    """The scalar step, or the step from each row to the next."""
    if not _is_list_of_arrays(dt) and np.ndim(dt) == 0:
        return positive_number(dt, "dt")
    steps = _per_frame(dt, "dt", lengths, frame, spare=1)
    last = np.append(frame[1:] == 0, True)
    if (bad := np.flatnonzero(~last & ~((steps > 0) & (steps < np.inf)))).size:
        step, before = steps[bad[0]], frame[bad[0]]
        raise InputError(f"dt is {step:g} after frame {before}. Every step must be positive.")
    return np.where(last, 0.0, steps)


def _check_times(time: Floats, track: Ints, place: Callable[[int], str]) -> None:
    backwards = np.append(False, (time[1:] < time[:-1]) & (track[1:] == track[:-1]))
    for bad, fault in ((~np.isfinite(time), "is not finite"), (backwards, "runs backwards")):
        if bad.any():
            where = place(int(np.argmax(bad)))
            raise InputError(f"t {fault} at {where}. Give each frame a time, in increasing order.")


def _errors(errors: Any, positions: Floats, lengths: Ints) -> Floats:
    if not _is_list_of_arrays(errors) and np.ndim(errors) == 0:
        return np.full_like(positions, positive_number(errors, "errors"))
    rows, error_lengths = _stack(errors, "errors")
    if rows.shape == (positions.shape[1], 1) and rows.shape != positions.shape:
        rows = rows.T
    elif rows.shape != positions.shape or not np.array_equal(lengths, error_lengths):
        raise InputError(
            "errors must be one number, one per coordinate, or standard deviations shaped like X."
        )
    return np.where(np.isnan(positions), np.nan, rows)
