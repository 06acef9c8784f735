"""Coordinates that no Langevin equation could have produced: constants, clocks and staircases."""

import numpy as np

from langevinfit.arrays import Floats, Mask
from langevinfit.errors import InputError
from langevinfit.tracks.tracks import Tracks

# Past this share of zero steps, the rounding error of one frame carries over into the next.
_MOST_STILL = 0.67


def frozen_rows(tracks: Tracks) -> Mask:
    """Repeats of one exact position: padding, or a tracker that has lost its particle.

    Where rounding makes repeats common, they mean nothing.
    """
    same = np.all(np.diff(tracks.positions, axis=0, prepend=np.nan) == 0, axis=1)
    same &= ~np.isnan(tracks.interval)
    run = np.cumsum(~same) - 1
    lengths = np.bincount(run)
    chance = np.sum(lengths == 2) / max(np.sum(lengths == 1), 1)
    unlikely = (lengths > 2) & (len(run) * chance ** (lengths - 1.0) < 0.01)
    return same & unlikely[run] & (chance < 0.05) & (np.mean(lengths == 1) > 0.5)


def check_motion(steps: Floats, tracks: Tracks) -> None:
    """`steps` is (d, points), NaN where there is none."""
    for name, along in zip(tracks.names, steps, strict=True):
        along = along[~np.isnan(along)]
        if not along.any():
            raise InputError(
                f"Coordinate {name!r} is constant or missing in every track, so it has no "
                "dynamics to fit. Leave it out of the coordinates."
            )
        if len(along) > 2 and _is_clock(along):
            raise InputError(
                f"Coordinate {name!r} advances by the same amount at every step, like a clock. "
                "Leave it out of the coordinates, or name it with time=."
            )
        if (still := np.mean(along == 0)) > _MOST_STILL:
            raise InputError(
                f"Coordinate {name!r} does not change in {still:.0%} of the steps, so it is "
                "rounded more coarsely than it moves, which would bias the fit. Save it with more "
                f"digits, or keep one frame in {np.ceil((0.6 / (1 - still)) ** 2):.0f}."
            )

    whole = steps[:, ~np.isnan(steps).any(axis=0)]
    if tracks.dim > 1 and whole.shape[1] > tracks.dim:
        size = np.sqrt(np.nanmean(steps**2, axis=1, keepdims=True))
        values, vectors = np.linalg.eigh(np.cov(whole / size))
        if values[0] < 1e-12:
            tied = [tracks.names[axis] for axis in np.flatnonzero(np.abs(vectors[:, 0]) > 1e-3)]
            raise InputError(
                f"{' and '.join(map(repr, tied))} move in fixed proportion. Leave one of them out "
                "of the coordinates."
            )


def _is_clock(steps: Floats) -> bool:
    """Equal steps, or the few sizes that rounding makes of them."""
    if steps.min() < 0:
        return False
    relative = steps / steps.mean()
    if np.ptp(relative) < 1e-6:
        return True
    few_sizes = len(np.unique(np.round(relative, 6))) <= min(25, len(steps) / 20)
    return few_sizes and np.ptp(np.cumsum(relative - 1)) < 3 * relative.max()
