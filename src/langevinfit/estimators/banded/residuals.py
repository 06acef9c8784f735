"""Flow residuals over two frames (overdamped) or three (underdamped), and their covariance."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from langevinfit import symmetric
from langevinfit.algebra import (
    contiguous,
    identity,
    inverse,
    per_point,
    product,
    sandwich,
    transpose,
)
from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.estimators.recording import Recording
from langevinfit.flow.integrate import Flow
from langevinfit.flow.step import Want
from langevinfit.flow.transition import Transition
from langevinfit.models.crowd import Crowd


class Linearised(NamedTuple):
    """r = sum_j E[j] eta_j + sum_j W[j] w_j - u (theta - true theta), for one window of frames.

    eta_j is the measurement noise of its frame j, and w_j the process noise of its interval j.
    """

    u: Floats  # (d, parameters, points)
    E: Floats  # (frames, d, d, points)
    W: Floats  # (intervals, d, n, points)
    Q: Floats  # (intervals, n, n, points)
    dQ: Floats  # (intervals, n, n, parameters of D, points)
    middle: Floats  # (n, points), the state halfway through the window

    def at(self, points: slice) -> "Linearised":
        return Linearised(*(part[..., points] for part in self))


class Residuals(NamedTuple):
    r: Floats  # (d, points)
    linearised: Linearised
    last: Transition  # predicts the window's last frame from its earlier ones


@dataclass(frozen=True)
class Windows:
    """Residuals of windows, which are given by their first rows."""

    recording: Recording
    flow: Flow
    D: Floats
    Lambda: Floats
    want: Want
    refinements: bool
    # If particles interact: the crowd that moves on from each frame, and the one that a shot meets.
    crowd: Crowd | None = None
    shot_crowd: Crowd | None = None

    def observed(self, first: Ints) -> Residuals:
        """Start from the measured positions. Their noise enters the cloud with a minus sign."""
        y, dt = self.recording.y, self.recording.dt
        noise = per_point(self.Lambda, len(first))
        if not self.recording.units.underdamped:
            flows = [self._flow(y[:, first], -noise, first)]
            return Residuals(
                y[:, first + 1] - flows[0].end, self._linearise(y[:, first], flows), flows[0]
            )

        # Shoot: guess the mean velocity, then take one Newton step onto the middle frame. Each
        # cloud is Cov(true state) - Cov(state used), so that the curvature terms are unbiased.
        d, h, middle = len(y), dt[first + 1], y[:, first + 1]
        guess = np.concatenate([y[:, first], (middle - y[:, first]) / h])
        scatter = 2 * noise / h**2 + 2 / 3 * self.D[..., None] * h
        shot = self._flow(guess, -_blocks(noise, -noise / h, scatter), first, shot=True)
        gain, lever = _shooting(shot)
        velocity = shot.end[d:] + product(gain, middle - shot.end[:d])
        along = np.concatenate([identity(d, len(first)), gain])
        cloud = shot.Q - sandwich(along, shot.Q[:d, :d] + noise)
        cloud[d:, d:] -= sandwich(lever, noise)
        last = self._flow(np.concatenate([middle, velocity]), cloud, first + 1)
        return Residuals(y[:, first + 2] - last.end[:d], self._linearise(guess, [shot, last]), last)

    def predicted(self, first: Ints, state: Floats, cloud: Floats) -> Linearised:
        """The same derivatives along the flow from a state free of the window's noise."""
        flows = [self._flow(state, cloud, first, back=1)]
        if self.recording.units.underdamped:
            flows.append(self._flow(flows[0].end, flows[0].spread, first + 1, back=2))
        return self._linearise(state, flows)

    def _flow(
        self, state: Floats, cloud: Floats, row: Ints, back: int = 0, shot: bool = False
    ) -> Transition:
        """The neighbours set out from the frame that is this far `back`."""
        dt, origin = self.recording.dt, np.maximum(row - back, 0)
        when = self.recording.when(origin, np.nan_to_num(sum(dt[row - k] for k in range(back))))
        when, duration = when._replace(crowd=self.shot_crowd if shot else self.crowd), dt[row + 1]
        moved = self.flow(state, cloud, when, duration, self.D, self.want)
        if self.refinements:
            return moved
        dQ, diffusion = _leading_order(moved, duration, len(self.D)), self.flow.drift.diffusion
        if diffusion is None:
            return moved._replace(Q=symmetric.pack(self.D) @ dQ, dQ=dQ)
        local = diffusion.field(contiguous(state), 0 * cloud, when, True)
        Q, dQ = diffusion.weigh(dQ, local.value, local.terms)
        return moved._replace(Q=Q, dQ=dQ)

    def _linearise(self, start: Floats, flows: list[Transition]) -> Linearised:
        d, last = self.recording.units.dim, flows[-1]
        one = identity(d, start.shape[1])
        Q, dQ = np.stack([flow.Q for flow in flows]), np.stack([flow.dQ for flow in flows])
        if len(flows) == 1:
            return Linearised(
                last.B, np.stack([-last.J, one]), one[None], Q, dQ, (start + last.end) / 2
            )
        shot, reach = flows[0], last.J[:d, d:]
        gain, lever = _shooting(shot)
        carried = product(reach, gain)
        u = last.B[:d] + product(reach, shot.B[d:]) - product(carried, shot.B[:d])
        E = np.stack([-product(reach, lever), -last.J[:d, :d] - carried, one])
        W = np.stack([np.hstack([-carried, reach]), np.hstack([one, 0 * one])])
        return Linearised(u, E, W, Q, dQ, shot.end)


def covariance_band(parts: Linearised, joined: Mask, dQ: Floats, noise: Floats) -> Floats:
    """The scalar band of the residuals' covariance, last residual first, for `Whitening`.

    It is linear in the process covariances dQ (intervals, n, n, directions, points) and in the
    measurement covariance `noise` (d, d, directions), and keeps the directions as its last axis.
    `parts` runs `bandwidth` windows past the end; `joined[j]` says that window k + j overlaps k.
    """
    bandwidth, d, count = len(parts.W), parts.E.shape[1], joined.shape[1]
    band = np.zeros((count, d, (bandwidth + 1) * d, dQ.shape[3]))
    noise = per_point(noise, count)
    for lag in range(bandwidth + 1):
        now, later = parts.at(slice(count)), parts.at(slice(lag, lag + count))
        block = sum(sandwich(now.E[j], noise, later.E[j - lag]) for j in range(lag, bandwidth + 1))
        for j in range(lag, bandwidth):
            block += sandwich(now.W[j], dQ[j, ..., :count], later.W[j - lag])
        block = block * joined[lag]
        for a in range(d):
            for b in range(d if lag else a + 1):
                band[::-1, a, lag * d + a - b] = block[a, b].T
    return band.reshape(count * d, *band.shape[2:])


def _shooting(shot: Transition) -> tuple[Floats, Floats]:
    """How the end velocity moves with the end position, and with the start position."""
    d = len(shot.end) // 2
    gain = product(shot.J[d:, d:], inverse(shot.J[:d, d:]))
    return gain, shot.J[d:, :d] - product(gain, shot.J[:d, :d])


def _blocks(xx: Floats, xv: Floats, vv: Floats) -> Floats:
    return np.vstack([np.hstack([xx, xv]), np.hstack([transpose(xv), vv])])


def _leading_order(flow: Transition, h: Floats, d: int) -> Floats:
    """Without refinements: the trapezoid rule, or with inertia the noise of a free particle."""
    unit = per_point(symmetric.generators(d), len(h))
    if len(flow.end) == d:
        return (sandwich(flow.J, unit) + unit) * h
    return _blocks(2 / 3 * h**3 * unit, h**2 * unit, 2 * h * unit)
