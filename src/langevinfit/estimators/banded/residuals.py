"""Flow residuals over two frames (overdamped) or three (underdamped), and their covariance."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.points import Points
from langevinfit.discretise.equation import Interval, Want
from langevinfit.discretise.runge_kutta import RungeKutta
from langevinfit.discretise.transition import Transition
from langevinfit.inference.background import Background
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import (
    contiguous,
    identity,
    inverse,
    per_point,
    product,
    sandwich,
    transpose,
)
from langevinfit.numerics.arrays import Floats, Ints, Mask


class Sensitivities(NamedTuple):
    """r = sum_j E[j] eta_j + sum_j W[j] w_j - u (theta - true theta), for one window of frames.

    eta_j is the measurement noise of its frame j, and w_j the process noise of its interval j.
    """

    u: Floats  # (d, parameters, points)
    E: Floats  # (frames, d, d, points)
    W: Floats  # (intervals, d, n, points)
    Q: Floats  # (intervals, n, n, points)
    dQ: Floats  # (intervals, n, n, parameters of D, points)
    middle: Floats  # (n, points), the state halfway through the window

    def at(self, points: slice) -> "Sensitivities":
        return Sensitivities(*(part[..., points] for part in self))


class Residuals(NamedTuple):
    r: Floats  # (d, points)
    sensitivities: Sensitivities
    last: Transition  # predicts the window's last frame from its earlier ones


@dataclass(frozen=True)
class Windows:
    """Residuals of windows, which are given by their first rows."""

    chunk: Chunk
    flow: RungeKutta
    D: Floats
    Lambda: Floats  # (d, d), or (d, d, rows) if it differs between datasets
    want: Want
    refinements: bool
    probe: bool = False  # whether a constant force on each axis takes the place of theta
    # If particles interact: the crowd that moves on from each frame, and the one that a shot meets.
    background: Background | None = None
    shot_background: Background | None = None

    def noise(self, first: Ints) -> Floats:
        """Lambda in each window, (d, d, points)."""
        shared = self.Lambda.ndim == 2
        return per_point(self.Lambda, len(first)) if shared else self.Lambda.take(first, axis=-1)

    def observed(self, first: Ints) -> Residuals:
        """From the measured positions, whose noise enters the covariance with a minus sign."""
        y, dt, noise = self.chunk.y, self.chunk.dt, self.noise(first)
        if not self.chunk.units.layout.inertia:
            flow = self._flow(y[:, first], -noise, first)
            return Residuals(y[:, first + 1] - flow.end, self._linearise(y[:, first], [flow]), flow)

        # Shoot: guess the mean velocity, then take one Newton step onto the middle frame. Each
        # covariance is Cov(true state) - Cov(state used), so that the curvature terms are unbiased.
        d, h, middle = len(y), dt[first + 1], y[:, first + 1]
        guess = np.concatenate([y[:, first], (middle - y[:, first]) / h])
        velocity_cov = 2 * noise / h**2 + 2 / 3 * self.D[..., None] * h
        shot = self._flow(guess, -_blocks(noise, -noise / h, velocity_cov), first, shot=True)
        gain, lever = _shooting(shot)
        velocity = shot.end[d:] + product(gain, middle - shot.end[:d])
        along = np.concatenate([identity(d, len(first)), gain])
        cov = shot.Q - sandwich(along, shot.Q[:d, :d] + noise)
        cov[d:, d:] -= sandwich(lever, noise)
        last = self._flow(np.concatenate([middle, velocity]), cov, first + 1)
        return Residuals(y[:, first + 2] - last.end[:d], self._linearise(guess, [shot, last]), last)

    def predicted(self, first: Ints, state: Floats, cov: Floats) -> Sensitivities:
        """The same derivatives along the flow from a state free of the window's noise."""
        flows = [self._flow(state, cov, first, back=1)]
        if self.chunk.units.layout.inertia:
            flows.append(self._flow(flows[0].end, flows[0].cov, first + 1, back=2))
        return self._linearise(state, flows)

    def _flow(
        self, state: Floats, cov: Floats, row: Ints, back: int = 0, shot: bool = False
    ) -> Transition:
        """The neighbours set out from the frame that is this far `back`."""
        dt, origin = self.chunk.dt, np.maximum(row - back, 0)
        offset, duration = np.nan_to_num(sum(dt[row - k] for k in range(back))), dt[row + 1]
        background = self.shot_background if shot else self.background
        crowd = background.crowd if background else None
        covariates = self.chunk.covariates(origin, offset)._replace(crowd=crowd)
        moved = self.flow.advance(Interval(state, cov, covariates, duration, self.D), self.want)
        if background:
            missed = background.at(origin).kicks_only(self.D, by_theta=not back)
            moved = missed.added(moved, self.flow, Points(state, covariates))
        moved = moved._replace(B=moved.R) if self.probe else moved
        if self.refinements:
            return moved
        dQ, diffusion = _leading_order(moved, duration, len(self.D)), self.flow.diffusion
        if diffusion is None:
            return moved._replace(Q=symmetric.pack(self.D) @ dQ, dQ=dQ)
        local = diffusion.field(contiguous(state), 0 * cov, covariates, True)
        Q, dQ = diffusion.weigh(dQ, local.value, local.terms)
        return moved._replace(Q=Q, dQ=dQ)

    def _linearise(self, start: Floats, flows: list[Transition]) -> Sensitivities:
        d, last = self.chunk.units.dim, flows[-1]
        one = identity(d, start.shape[1])
        Q, dQ = np.stack([flow.Q for flow in flows]), np.stack([flow.dQ for flow in flows])
        if len(flows) == 1:
            E = np.stack([-last.J, one])
            return Sensitivities(last.B, E, one[None], Q, dQ, (start + last.end) / 2)
        shot, reach = flows[0], last.J[:d, d:]
        gain, lever = _shooting(shot)
        carried = product(reach, gain)
        u = last.B[:d] + product(reach, shot.B[d:]) - product(carried, shot.B[:d])
        E = np.stack([-product(reach, lever), -last.J[:d, :d] - carried, one])
        W = np.stack([np.hstack([-carried, reach]), np.hstack([one, 0 * one])])
        return Sensitivities(u, E, W, Q, dQ, shot.end)


def covariance_band(parts: Sensitivities, joined: Mask, dQ: Floats, noise: Floats) -> Floats:
    """The scalar band of the residuals' covariance, last residual first, for `Whitening`.

    It is linear in the process covariances dQ (intervals, n, n, directions, points) and in the
    measurement covariance `noise` (d, d, directions, points), and has the directions as last axis.
    `parts` runs `bandwidth` windows past the end; `joined[j]` says that window k + j overlaps k.
    """
    bandwidth, d, count = len(parts.W), parts.E.shape[1], joined.shape[1]
    band = np.zeros((count, d, (bandwidth + 1) * d, dQ.shape[3]))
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
