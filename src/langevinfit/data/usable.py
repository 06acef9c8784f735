"""Coordinates that no Langevin equation could have produced: constants, clocks and staircases."""

from typing import NamedTuple

import numpy as np

from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.statistics import SampleMoments

# Past this share of zero steps, the rounding error of one frame carries over into the next.
_MOST_STILL = 0.67


def repeats(tracks: Tracks) -> Ints:
    """How many rows there are, runs of equal positions, and runs of one and of two rows."""
    same = _repeated(tracks)
    first, goes_on = ~same, np.append(same[1:], False)
    twice = first & goes_on & ~np.append(goes_on[1:], False)
    return np.array([len(same), *map(np.count_nonzero, (first, first & ~goes_on, twice))])


def frozen_rows(tracks: Tracks, counts: Ints) -> Mask:
    """Repeats of one exact position: padding, or a tracker that has lost its particle.

    Where rounding makes them common, they mean nothing. `counts` are the `repeats` of all the data.
    """
    rows, runs, singles, doubles = counts
    chance = doubles / max(singles, 1)
    if rows == runs or chance >= 0.05 or singles <= runs / 2:
        return np.zeros(tracks.n_points, bool)
    same = _repeated(tracks)
    run = np.cumsum(~same) - 1
    lengths = np.bincount(run)
    unlikely = (lengths > 2) & (rows * chance ** (lengths - 1.0) < 0.01)
    return same & unlikely[run]


def _repeated(tracks: Tracks) -> Mask:
    same = ~np.isnan(tracks.interval)
    for values in tracks.positions.T:
        same[1:] &= values[1:] == values[:-1]
    return same


class Motion(NamedTuple):
    """Of the steps along each axis. Those of several chunks add up."""

    steps: Ints
    still: Ints  # steps of zero
    squares: Floats
    clocked: Ints  # steps in the chunks in which it advances like a clock
    judged: Ints  # steps in the chunks that have enough to tell
    whole: list[SampleMoments]  # of the steps that have every coordinate

    @classmethod
    def of(cls, steps: Floats) -> "Motion":
        """`steps` is (d, points), NaN where there is none."""
        axes = [along[~np.isnan(along)] for along in steps]
        counts = np.array([len(along) for along in axes])
        whole = axes[0][None] if len(axes) == 1 else steps.compress(~np.isnan(steps).any(0), axis=1)
        return cls(
            steps=counts,
            still=np.array([np.count_nonzero(along == 0) for along in axes]),
            squares=np.array([along @ along for along in axes]),
            clocked=counts * [len(along) > 2 and _is_clock(along) for along in axes],
            judged=counts * (counts > 2),
            whole=[SampleMoments.of(whole)],
        )

    def check(self, names: tuple[str, ...]) -> None:
        for name, steps, still, _, clocked, judged in zip(names, *self[:5], strict=True):
            if still == steps:
                raise InputError(
                    f"Coordinate {name!r} is constant or missing in every track, so it has no "
                    "dynamics to fit. Leave it out of the coordinates."
                )
            if clocked == judged > 0:
                raise InputError(
                    f"Coordinate {name!r} advances by the same amount at every step, like a clock. "
                    "Leave it out of the coordinates, or name it with time=."
                )
            if (share := still / steps) > _MOST_STILL:
                raise InputError(
                    f"Coordinate {name!r} does not change in {share:.0%} of the steps, so it is "
                    "rounded more coarsely than it moves, which would bias the fit. Save it with "
                    f"more digits, or keep one frame in {np.ceil((0.6 / (1 - share)) ** 2):.0f}."
                )

        if 1 < len(names) < (whole := SampleMoments.joined(self.whole)).size:
            size = np.sqrt(self.squares / self.steps)
            values, vectors = np.linalg.eigh(whole.cov / np.outer(size, size))
            if values[0] < 1e-12:
                tied = [names[axis] for axis in np.flatnonzero(np.abs(vectors[:, 0]) > 1e-3)]
                raise InputError(
                    f"{' and '.join(map(repr, tied))} move in fixed proportion. Leave one of them "
                    "out of the coordinates."
                )


def _is_clock(steps: Floats) -> bool:
    """Equal steps, or the few sizes that rounding makes of them."""
    if steps[:64].min() < 0 or steps.min() < 0 or not steps.any():
        return False
    relative = steps / steps.mean()
    if np.ptp(relative) < 1e-6:
        return True
    few_sizes = len(np.unique(np.round(relative, 6))) <= min(25, len(steps) / 20)
    return few_sizes and np.ptp(np.cumsum(relative - 1)) < 3 * relative.max()
