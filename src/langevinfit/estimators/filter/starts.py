"""What is known of a segment's first state.

With measurement noise, the error of that state is correlated with its position: a point seen far
out is more often a nearer one, misplaced. On short tracks this would pass for a force.
"""

from dataclasses import dataclass
from math import comb

import numpy as np

from langevinfit import symmetric
from langevinfit.algebra import inverse, per_point, product, sandwich
from langevinfit.arrays import Floats
from langevinfit.estimators.filter.features import Hermite
from langevinfit.estimators.filter.schedule import Schedule
from langevinfit.estimators.recording import Recording, own_steps

# With fewer segments the bias is a small part of a standard error, and cannot be measured.
MANY_SEGMENTS = 20
_MAX_FUNCTIONS = 100


@dataclass(frozen=True, eq=False)
class Starts:
    """A Gaussian prior, and with many segments a fitted correction for its true shape.

    If the true density is the Gaussian times exp(psi), Tweedie's formula moves a state known as
    N(m, P) to m + P grad psi, with covariance P + P psi'' P. Here psi is a polynomial, and psi''
    a separate constant.
    """

    mean: Floats
    cov: Floats
    noise: Floats  # a typical Lambda
    shape: Hermite | None

    @classmethod
    def of(cls, schedule: Schedule, motion: tuple[Floats, Floats], Lambda: Floats) -> "Starts":
        """`motion` is the mean and covariance of the state over the whole recording."""
        (mean, cov), d = (part.copy() for part in motion), len(Lambda)
        first = schedule.y[:, schedule.first_row[schedule.anchor]]
        first = np.where(np.isnan(first), mean[:d, None], first)
        if first.shape[1] < MANY_SEGMENTS:
            away = first - mean[:d, None]
            cov[:d, :d] += away @ away.T / max(away.shape[1], 1)
            return cls(mean, cov, Lambda, None)

        # Positions start as they were seen to; velocities follow them as they do elsewhere.
        # Tracks may all leave one point, so a little width is kept whatever the subtraction gives.
        root = np.linalg.cholesky(Lambda + 1e-6 * cov[:d, :d])
        seen = np.linalg.solve(root, first)
        width = root @ symmetric.clip(np.atleast_2d(np.cov(seen)) - np.eye(d), 0.05) @ root.T
        follow = np.linalg.solve(cov[:d, :d], cov[:d]).T
        mean += follow @ (first.mean(axis=1) - mean[:d])
        cov += follow @ (width - cov[:d, :d]) @ follow.T
        degree = max(k for k in (1, 2, 3, 4) if k == 1 or comb(len(mean) + k, k) <= _MAX_FUNCTIONS)
        return cls(mean, cov, Lambda, Hermite(mean, cov, degree))

    def directions(self, mean: Floats, cov: Floats) -> tuple[Floats, Floats]:
        """How the mean (n, weights, points) and the covariance (n, n, coordinates, points) move."""
        assert self.shape is not None
        lever = product(cov, per_point(self.shape.whiten.T, mean.shape[1]))
        # A state may be known less well than the prior says. Its covariance must stay positive.
        relative = np.tensordot(self.shape.whiten, lever, axes=1)
        lever /= np.maximum(np.sum(relative**2, axis=(0, 1)), 1.0) ** 0.25
        unit = per_point(symmetric.generators(len(mean)), mean.shape[1])
        return product(cov, self.shape.gradients(mean, cov)), sandwich(lever, unit)

    def base_points(self, schedule: Schedule) -> tuple[Floats, Floats]:
        """For the flow into each opening row: a straight line through the segment's opening.

        The filter knows too little there to give a base point. These may look ahead, because no
        innovation of an opening is counted.
        """
        rows, d = np.flatnonzero(schedule.opening), len(self.noise)
        mean, cov = per_point(self.mean, len(rows)), np.zeros((*self.cov.shape, len(rows)))
        # A segment too short to count has no say, and a wild point in it must not upset the flow.
        used = ~schedule.opening[schedule.last_row[rows]]
        rows, segment = rows[used], np.cumsum(schedule.start[rows[used]]) - 1
        y, time = schedule.y[:, rows], np.cumsum(schedule.duration[rows])

        def total(values: Floats) -> Floats:
            seen = np.where(np.isnan(y), 0.0, values)
            return np.array([np.bincount(segment, axis)[segment] for axis in seen])

        count = total(np.ones_like(y))
        mean[:d, used], cov[:d, :d, used] = total(y) / count, self.noise[..., None]
        if len(mean) > d:
            time = time - total(np.broadcast_to(time, y.shape)) / count
            lever = np.sqrt(total(time**2))
            prior = per_point(self.cov[d:, d:], len(rows))
            gain = product(prior, inverse(prior + self.noise[..., None] / lever / lever[:, None]))
            mean[d:, used] += product(gain, total(time * y) / lever**2 - self.mean[d:, None])
            mean[:d, used] += mean[d:, used] * (time - schedule.duration[rows])
            cov[d:, d:, used] = prior - product(gain, prior)
        return mean, cov


def first_motion(recording: Recording) -> tuple[Floats, Floats]:
    """A generous mean and covariance of the state, from the raw data."""
    parts = [recording.y]
    if recording.units.underdamped:
        steps, spans = own_steps(recording.y, recording.dt)
        parts.append(steps / np.maximum(spans, recording.usual_dt))
    states = np.concatenate(parts)
    mean = np.nanmean(states, axis=1)
    centred = np.nan_to_num(states - mean[:, None])
    scale = np.sqrt(np.sum(~np.isnan(states), axis=1))
    cov = centred @ centred.T / np.outer(scale, scale)
    return mean, cov + 1e-9 * np.diag(np.diag(cov))


def seen_motion(schedule: Schedule, mean: Floats, cov: Floats) -> tuple[Floats, Floats]:
    """The same from the filtered states, where the prior has had most time to fade."""
    rows = np.arange(len(schedule.start))
    late = (2 * rows >= schedule.first_row + schedule.last_row) & schedule.counted_rows
    late = late if schedule.anchor.sum() >= MANY_SEGMENTS else schedule.counted_rows
    mean, cov = mean.compress(late, axis=-1), cov.compress(late, axis=-1)
    return mean.mean(axis=1), np.atleast_2d(np.cov(mean)) + cov.mean(axis=-1)
