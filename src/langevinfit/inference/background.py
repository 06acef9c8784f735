"""The motion of the whole crowd during each step, against which every particle is followed."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.points import Covariates, Crowd, Growth, Points
from langevinfit.data.steps import interpolated, mean_velocities
from langevinfit.discretise.equation import Equation
from langevinfit.discretise.transition import Transition
from langevinfit.inference.crowd_flow import Flowed, flow
from langevinfit.inference.filtered import Gaussian
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import contiguous, per_point
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.threads import in_order

_GROUP = (
    40_000  # rows and listed pairs of the frames that are advanced at once, to bound the memory
)


class Excess(NamedTuple):
    """What a step from each row lacks if the neighbours keep to their mean paths.

    They do not: they are kicked, their start is uncertain, and they yield to this particle.
    """

    Q: Floats  # (n, n, rows)
    dQ: Floats  # (n, n, packed D, rows), by a D that all particles share
    B: Floats  # (n, parameters, rows), as theta moves the neighbours too; a network has none

    def kicks_only(self, D: Floats, by_theta: bool) -> Excess:
        """Without the part of Q that comes from the start, and perhaps without B."""
        return Excess(symmetric.pack(D) @ self.dQ, self.dQ, self.B * by_theta)

    def added(
        self, moved: Transition, equation: Equation, start: Points, blur: Floats | float = 0.0
    ) -> Transition:
        """To the steps from these points, whose last part `blur` is the exposure."""
        (Q, dQ, B), n = self, len(self.Q)
        if diffusion := equation.diffusion:
            local = diffusion.field(contiguous(start.states), 0 * Q, start.covariates, True)
            dQ = diffusion.weigh(dQ, local.value, local.terms)[1]
        if (size := len(moved.end)) > n:
            # The exposure averages an excess that grows as under a randomly walking force.
            pick, power = np.arange(size) % n, equation.layout.order + 1.5
            mean = (1 - np.maximum(1 - blur, 0) ** power) / (power * blur)
            share = np.where(np.c_[:size] < n, 1.0, np.nan_to_num(mean, nan=1.0))
            both, square = share * share[:, None], np.ix_(pick, pick)
            Q, dQ, B = both * Q[square], both[:, :, None] * dQ[square], share[:, None] * B[pick]
        slopes = moved.dQ.copy()
        slopes[:, :, : dQ.shape[2]] += dQ[:, :, : slopes.shape[2]]  # none if D is held
        B = moved.B + B if B.shape == moved.B.shape else moved.B
        return moved._replace(cov=moved.cov + Q, Q=moved.Q + Q, dQ=slopes, B=B)


class Background(NamedTuple):
    """The crowd as it moves on from each row, and what its mean paths leave out."""

    crowd: Crowd
    excess: Excess

    def at(self, rows: Ints, moves: Mask | bool = True) -> Excess:
        return Excess(*(part.take(rows, axis=-1) * moves for part in self.excess))


def moving(
    model: StateSpaceModel,
    theta: Floats,
    chunk: Chunk,
    start: Gaussian,
    D: Floats,
    epoch: Floats,
    threads: int = 1,
) -> Background:
    """Advance everyone together from these states, which hold at `epoch`. D is (d, d, rows)."""
    still, duration, d = chunk.crowd, durations(chunk), chunk.units.dim
    assert still is not None
    (mean, cov), near = map(np.nan_to_num, start), still.neighbours
    counts, place = np.diff(near.first), np.empty(len(chunk), np.int32)
    group = (np.cumsum(np.bincount(chunk.instant, counts + 1.0)) // _GROUP)[chunk.instant]
    order = np.argsort(group, kind="stable")

    def advance(rows: Ints) -> tuple[Ints, Ints, Flowed]:
        """Whole frames, as a crowd of their own."""

        def look_up(name: str, own: Covariates) -> Floats:
            return still.everyone.lookup(name, own._replace(rows=rows[own.rows]))

        first, place[rows] = np.append(0, np.cumsum(counts[rows])), np.arange(len(rows))
        slots = np.repeat(near.first[rows] - first[:-1], counts[rows]) + np.arange(first[-1])
        own = replace(near, first=first, other=place[near.other[slots]])
        everyone = Covariates(look_up, np.arange(len(rows)), np.zeros(len(rows)))
        crowd = replace(
            Crowd.still(own, everyone, mean[:, rows]), cov=cov[..., rows], epoch=epoch[rows]
        )
        frame = chunk.instant[rows] - chunk.instant[rows].min()
        return rows, slots, flow(model, theta, crowd, D[..., rows], duration[rows], frame)

    whole: list[Floats] = []
    link, shared, links = np.zeros(len(near.other), np.int32), [np.zeros((d, d, 1))], 0
    groups = np.split(order, np.flatnonzero(np.diff(group[order])) + 1)
    for rows, slots, found in in_order(advance, groups, threads):
        parts = found.path, found.cov, found.Q, found.dQ, found.B
        whole = whole or [np.empty((*part.shape[:-1], len(chunk))) for part in parts]
        for target, part in zip(whole, parts, strict=True):
            target[..., rows] = part
        link[slots] = found.link + links * (found.link > 0)
        shared, links = [*shared, found.shared], links + found.shared.shape[2]
    path, midway, *excess = whole
    own = (midway - cov)[:d, :d] * (2 / duration)
    growth = Growth(duration / 2, own, np.concatenate(shared, axis=-1), link)
    return Background(Crowd(near, still.everyone, path, midway, epoch, growth), Excess(*excess))


def measured(
    model: StateSpaceModel, theta: Floats, chunk: Chunk, D: Floats, Lambda: Floats, ahead: bool
) -> Background:
    """The crowd that moves on from the measured positions, whose noise enters with a minus sign.

    Velocities come from the step `ahead`, or the one behind.
    """
    (states, before, after), still, d = interpolated(chunk.y, chunk.dt), chunk.crowd, len(D)
    assert still is not None
    span = np.maximum(before + after, 1e-300)
    noise = np.atleast_3d(Lambda) * np.where(before > 0, (before**2 + after**2) / span**2, 1.0)
    bridge = D[..., None] * (2 * before * after / span)
    cov = bridge - noise
    if model.layout.inertia:
        velocity, h = mean_velocities(states, chunk.dt, chunk.usual_dt, ahead)
        cov, side = np.zeros_like(still.cov), 1 if ahead else -1
        cov[:d, :d] = bridge * before * after / 3 - noise
        cov[:d, d:] = cov[d:, :d] = side * noise / h
        cov[d:, d:] = 2 / 3 * D[..., None] * h * -side - 2 * noise / h**2
        states = np.concatenate([states, velocity])
        states[d:] -= side * h / 2 * slope(model, theta, still, states)[d:]
    return moving(model, theta, chunk, Gaussian(states, cov), per_point(D, len(chunk)), still.epoch)


def slope(model: StateSpaceModel, theta: Floats, crowd: Crowd, states: Floats) -> Floats:
    """dz/dt of every row, at these states and at its epoch."""
    covariates = crowd.everyone._replace(offset=crowd.epoch, crowd=crowd)
    force = model.drift.values(theta, Points(np.nan_to_num(states), covariates))
    return model.layout.flow(states, np.nan_to_num(force))


def durations(chunk: Chunk) -> Floats:
    """The time from each row's frame to the next; the usual step if no track goes on to one."""
    shortest = np.full(chunk.instant.max() + 1, np.inf)
    np.minimum.at(shortest, chunk.instant, np.roll(np.where(chunk.start, np.inf, chunk.dt), -1))
    return np.where(np.isinf(own := shortest[chunk.instant]), chunk.usual_dt, own)
