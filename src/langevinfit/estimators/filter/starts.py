"""What is known of a segment's first state.

With measurement noise, the error of that state is correlated with its position: a point seen far
out is more often a nearer one, misplaced. On short tracks this would pass for a force.
"""

from dataclasses import dataclass
from math import comb

import numpy as np

from langevinfit import symmetric
from langevinfit.algebra import inverse, per_point, product, sandwich
from langevinfit.arrays import Floats, Ints
from langevinfit.estimators.filter.beliefs import Pass
from langevinfit.estimators.filter.features import Hermite
from langevinfit.estimators.filter.schedule import Schedule
from langevinfit.estimators.recording import Recording, own_steps
from langevinfit.parts.parts import Parts
from langevinfit.parts.statistics import Spread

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
    def of(
        cls, schedules: Parts[Schedule], motion: tuple[Floats, Floats], Lambda: Floats
    ) -> "Starts":
        """`motion` is the mean and covariance of the state over the whole recording."""
        (mean, cov), d = (part.copy() for part in motion), len(Lambda)

        def first_points(schedule: Schedule) -> Spread:
            rows = schedule.first_rows
            y = schedule.recording.y[:, rows]
            return Spread.of(np.where(schedule.seen[:, rows], y, motion[0][:d, None]))

        first = Spread.joined(schedules.ask(first_points))
        away = first.mean - mean[:d]
        if first.size < MANY_SEGMENTS:
            cov[:d, :d] += (first.scatter + first.size * np.outer(away, away)) / max(first.size, 1)
            return cls(mean, cov, Lambda, None)

        # Positions start as they were seen to; velocities follow them as they do elsewhere.
        # Tracks may all leave one point, so a little width is kept whatever the subtraction gives.
        root = np.linalg.cholesky(Lambda + 1e-6 * cov[:d, :d])
        seen = np.linalg.solve(root, np.linalg.solve(root, first.cov).T)
        width = root @ symmetric.clip(seen - np.eye(d), 0.05) @ root.T
        follow = np.linalg.solve(cov[:d, :d], cov[:d]).T
        mean += follow @ away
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

    def base_points(self, schedule: Schedule, rows: Ints) -> tuple[Floats, Floats]:
        """For the flow into each opening row: a straight line through the segment's opening.

        The filter knows too little there to give a base point. These may look ahead, because no
        innovation of an opening is counted.
        """
        d, segment = len(self.noise), np.cumsum(schedule.start[rows]) - 1
        mean, cov = per_point(self.mean, len(rows)), np.zeros((*self.cov.shape, len(rows)))
        # A segment too short to count has no say, and a wild point in it must not upset the flow.
        used = np.flatnonzero(np.bincount(segment, schedule.anchor[rows])[segment])
        rows, segment = rows[used], segment[used]
        y, duration = schedule.recording.y.take(rows, axis=1), schedule.duration(rows)
        time, known = np.cumsum(duration), schedule.seen.take(rows, axis=1)

        def total(values: Floats) -> Floats:
            seen = np.where(known, values, 0.0)
            return np.array([np.bincount(segment, axis)[segment] for axis in seen])

        count = total(np.ones_like(y))
        mean[:d, used], cov[:d, :d, used] = total(y) / count, self.noise[..., None]
        if len(mean) > d:
            time = time - total(np.broadcast_to(time, y.shape)) / count
            lever = np.sqrt(total(time**2))
            prior = per_point(self.cov[d:, d:], len(rows))
            gain = product(prior, inverse(prior + self.noise[..., None] / lever / lever[:, None]))
            mean[d:, used] += product(gain, total(time * y) / lever**2 - self.mean[d:, None])
            mean[:d, used] += mean[d:, used] * (time - duration)
            cov[d:, d:, used] = prior - product(gain, prior)
        return mean, cov


def first_motion(recordings: Parts[Recording]) -> tuple[Floats, Floats]:
    """A generous mean and covariance of the state, from the raw data."""

    def sums(recording: Recording, centre: Floats | float = 0.0) -> tuple[Floats, ...]:
        parts = [recording.y]
        if recording.units.underdamped:
            steps, spans = own_steps(recording.y, recording.dt)
            parts.append(steps / np.maximum(spans, recording.usual_dt))
        states = np.concatenate(parts) - centre
        states[unknown := np.isnan(states)] = 0.0
        return np.sum(~unknown, axis=1), states.sum(axis=1), states @ states.T

    counts, total, _ = recordings.total(sums)
    mean = total / counts
    cov = recordings.total(lambda own: sums(own, mean[:, None])[2]) / np.sqrt(
        np.outer(counts, counts)
    )
    return mean, cov + 1e-9 * np.diag(np.diag(cov))


def seen_motion(
    schedules: Parts[Schedule], passes: Parts[Pass], segments: int
) -> tuple[Floats, Floats]:
    """The same from the filtered states, where the prior has had most time to fade."""

    def sums(schedule: Schedule, last: Pass) -> tuple[Spread, Floats]:
        used = schedule.counted_rows
        if segments >= MANY_SEGMENTS:
            used = used & (2 * np.arange(len(used)) >= schedule.first_row + schedule.last_row)
        mean, cov, *_ = last.beliefs
        return Spread.of(mean.compress(used, axis=1)), np.sum(cov, axis=-1, where=used)

    spreads, doubts = zip(*schedules.ask(sums, passes), strict=True)
    states = Spread.joined(spreads)
    return states.mean, states.cov + sum(doubts) / states.size
