"""Steps along tracks that have holes. `dt` is the time since the row before, NaN at each start."""

import numpy as np

from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.compiling import bare_kernel

WILD = 1e3  # standard deviations of the bulk: a sentinel, which would overflow the first fit


def own_steps(values: Floats, dt: Floats) -> tuple[Floats, Floats]:
    """Each coordinate's change since it was last seen in its track, and the time that took."""
    if not np.isnan(values).any():
        steps = np.empty(values.shape)
        np.subtract(values[:, 1:], values[:, :-1], out=steps[:, 1:])
        steps[:, np.flatnonzero(np.isnan(dt))] = np.nan
        return steps, np.broadcast_to(dt, steps.shape)
    rows, time = np.arange(len(dt)), np.cumsum(np.nan_to_num(dt))
    seen = np.where(np.isnan(values), -1, rows)
    last = np.pad(np.maximum.accumulate(seen, axis=1)[:, :-1], ((0, 0), (1, 0)), constant_values=-1)
    linked = last >= np.maximum.accumulate(np.where(np.isnan(dt), rows, 0))
    steps = np.where(linked, values - np.take_along_axis(values, last, axis=1), np.nan)
    spans = np.where(last == rows - 1, dt, time - time[last])
    return steps, np.where(np.isnan(steps), np.nan, spans)


def interpolated(y: Floats, dt: Floats) -> tuple[Floats, Floats, Floats]:
    """y with its holes filled; and the time since the last whole row, and until the next."""
    y = np.where(np.abs(y) < WILD, y, np.nan)
    time, rows = np.cumsum(np.nan_to_num(dt)), np.arange(len(dt))
    segment, spans = np.cumsum(np.isnan(dt)), np.zeros((2, *y.shape))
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


def mean_velocities(y: Floats, dt: Floats, usual_dt: Floats, ahead: bool) -> tuple[Floats, Floats]:
    """The mean velocity over the step ahead of each row, or behind it, and that step's length.

    At the end of a track the other step stands in.
    """
    behind = np.vstack([np.diff(y, prepend=0.0) / dt, dt])
    wanted, other = (np.roll(behind, -1, axis=1), behind)[:: 1 if ahead else -1]
    *velocity, h = np.where(np.isnan(wanted), other, wanted)
    return np.nan_to_num(velocity), np.where(np.isnan(h), usual_dt, h)


def too_early(seen: Mask, start: Mask, needed: int) -> Mask:
    """The rows before which some coordinate was seen fewer than `needed` times since a start."""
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


@bare_kernel
def add_haar_details(values: Floats, bounds: Ints, out: Floats) -> None:
    """By scale: how many details, the sum of their squares, and a value that awaits its pair."""
    for track in range(len(bounds) - 1):
        seen = 0
        for row in range(bounds[track], bounds[track + 1]):
            value, scale = values[row], 0
            if np.isnan(value):
                continue
            while seen >> scale & 1:
                out[0, scale] += 1
                out[1, scale] += (out[2, scale] - value) ** 2
                value, scale = (out[2, scale] + value) * 0.5**0.5, scale + 1
            out[2, scale], seen = value, seen + 1
