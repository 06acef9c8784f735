"""The mean speed of a motion with inertia.

A linear model gets the mean square of the velocity right, whatever its law. But one who rests and
runs is slower on average than a Gaussian with that mean square, as the measured steps then show.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from langevinfit.consequences import gaussian
from langevinfit.consequences.crossings import recorded
from langevinfit.consequences.ensemble import settled
from langevinfit.consequences.motion import Motion
from langevinfit.consequences.uncertain import Uncertain
from langevinfit.consequences.walkers import Walkers
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats
from langevinfit.results.derived import Derived

_NOISIEST = 0.25  # the part of a step's mean square that the measurement noise may make
_ALIKE = 1.25  # the ratio within which steps count as equally long
_BLOCKS, _FEWEST = 20, 200  # stretches of the recording, for the jackknife; and steps
_CLEAR = 3.9  # standard errors; Student's quantile for those blocks, at a chance of 0.001


def mean_speed(motion: Motion, level: float) -> Derived:
    if not motion.layout.inertia:
        raise InputError(
            "An overdamped path has no speed: its length grows without limit as it is sampled more "
            "finely. If the steps persist, fit underdamped dynamics."
        )
    try:
        found = _of_model(motion)
    except InputError:  # the velocity settles even if the position does not
        found = _of_model(motion.cached(_held))
    factor, error = motion.cached(unevenness)
    own = np.hypot(found.own * factor, found.value * error)
    return Uncertain(found.value * factor, found.slopes * factor, own).positive(level)


def unevenness(motion: Motion) -> tuple[float, float]:
    """The mean length of the steps over that of Gaussian ones, with its error.

    It is 1 unless the motion is Gaussian and the steps clearly are not.
    """
    if not motion.is_gaussian or len(steps := _steps(motion)) < _FEWEST:
        return 1.0, 0.0

    def ratio(own: Floats) -> float:
        expected = gaussian.mean_length(own.mean(axis=0), np.atleast_2d(np.cov(own.T)))
        return float(np.linalg.norm(own, axis=1).mean() / expected)

    block = np.arange(len(steps)) * _BLOCKS // len(steps)
    error = np.std([ratio(steps[block != k]) for k in range(_BLOCKS)]) * np.sqrt(_BLOCKS - 1)
    return (
        (found, float(error)) if abs((found := ratio(steps)) - 1) > _CLEAR * error else (1.0, 0.0)
    )


def _steps(motion: Motion) -> Floats:
    """Displacements over the fewest frames that stand clear of the noise, per time: (steps, d)."""
    tracks, (sound, linked) = motion.fit.data.whole.tracks, recorded(motion)
    x, t, piece = tracks.positions[sound], tracks.time[sound], np.append(0, np.cumsum(~linked))
    for lag in 2 ** np.arange(int(np.log2(max(len(x), 1)))):
        first = np.flatnonzero(piece[lag:] == piece[:-lag])
        if len(first) < _FEWEST:
            break
        spans = t[first + lag] - t[first]
        first = first[
            np.abs(np.log(spans / np.quantile(spans, 0.5, method="lower"))) < np.log(_ALIKE)
        ]
        moves = x[first + lag] - x[first]
        if 2 * np.trace(motion.fit.Lambda) < _NOISIEST * np.sum(moves.var(axis=0)):
            return moves / (t[first + lag] - t[first])[:, None]
    return x[:0]


def _of_model(motion: Motion) -> Uncertain:
    scale = motion.units.state[motion.layout.velocities]
    if motion.is_gaussian:
        return motion.cached(gaussian.solutions).of(lambda own: own.mean_speed(scale))

    def speed(walkers: Walkers) -> Floats:
        return np.linalg.norm(walkers.z[motion.layout.velocities].T * scale, axis=1)

    return motion.cached(settled).mean_at_once(speed).of(float)


def _held(motion: Motion) -> Motion:
    return replace(motion, held=True)
