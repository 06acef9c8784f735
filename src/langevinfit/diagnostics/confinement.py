"""Tracks that are each drawn back to a place of their own, which the fitted force does not know."""

import numpy as np

from langevinfit.diagnostics.patterns import Evidence, Pattern, in_mean
from langevinfit.diagnostics.statistics import beyond, correlations, strongest
from langevinfit.numerics.arrays import Floats, Ints

FEWEST_TRACKS = 3  # for a fit with a centre for each


def remedy(dim: int, inertia: bool) -> str:
    """The next step of the finding."""
    force = "-k*(x - cx)" + f" - g*v{'x' * (dim > 1)}" * inertia
    return (
        f"A force that all tracks share then biases D. Give each a centre of its own, as in "
        f"'{force}'{' and the like along each axis' * (dim > 1)}, and name it in per_track=."
    )


def confinement(e: Floats, positions: Floats, segment: Ints, controls: list[Floats]) -> Evidence:
    """Whether the innovations e point back to the mean of the track's `positions` so far.

    Both are (d, points). On short tracks a fitted noise takes up the pull of the last step, so that
    is among the controls, beside those of each axis, which stand for a force that all tracks share.
    """
    index, starts = np.arange(len(segment)), np.diff(segment, prepend=segment[0] - 1) != 0
    first = np.maximum.accumulate(index * starts)
    away = positions - positions[:, first]
    total = np.cumsum(away, axis=1)
    away -= (total - total[:, first]) / (index - first + 1)
    last = np.roll(e, 1, axis=1) * ~starts
    controls = [np.vstack([own, row]) for own, row in zip(controls, last, strict=True)]
    each = [*zip(away[:, None], e, controls, strict=True)]
    scores = np.nan_to_num([-correlations(*axis)[0] for axis in each])
    scores = np.append(scores, [scores.sum() / np.sqrt(len(e))] * (len(e) > 1))
    chance = strongest(np.maximum(scores, 0))[0]

    def pattern() -> Pattern:
        rest = [beyond(row[None], np.vstack([pull, own]))[0] for pull, row, own in each]
        shared = [beyond(row[None], own[:-1])[0] for _, row, own in each]
        return in_mean(e, np.subtract(shared, rest), 2)

    # Only a pull counts, and not a push.
    detail = "each track is drawn back to where it has been"
    return Evidence(chance / 2 if scores.max() > 0 else 1.0, detail, pattern)
