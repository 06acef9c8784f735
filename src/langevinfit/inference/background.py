"""The motion of the whole crowd during each step, against which every particle is followed."""

from dataclasses import replace

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.points import Crowd, Points
from langevinfit.data.steps import interpolated, mean_velocities
from langevinfit.discretise.rate import rate
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics.algebra import per_point, sandwich
from langevinfit.numerics.arrays import Floats

# The pair force's stiffness times the time step, past which the frozen background showed a bias.
STRONG_COUPLING = 0.3


def slope(
    model: StateSpaceModel, theta: Floats, crowd: Crowd, states: Floats, since: Floats
) -> Floats:
    """dz/dt of every row, at these states and this time after its epoch."""
    covariates = crowd.everyone._replace(offset=crowd.epoch + since, crowd=crowd)
    force = model.drift.values(theta, Points(np.nan_to_num(states), covariates))
    return model.layout.flow(states, np.nan_to_num(force))


def moving(model: StateSpaceModel, theta: Floats, chunk: Chunk, crowd: Crowd) -> Crowd:
    """Advance everyone together with the full force, by the midpoint rule."""
    states, h = crowd.path[0], _next_step(chunk)
    first = slope(model, theta, crowd, states, 0 * h)
    crowd = replace(crowd, path=np.stack([states, first, 0 * first]), cache={})
    second = slope(model, theta, crowd, states + h / 2 * first, h / 2)
    return replace(crowd, path=np.stack([states, first, (second - first) / h]), cache={})


def measured(
    model: StateSpaceModel, theta: Floats, chunk: Chunk, D: Floats, Lambda: Floats, ahead: bool
) -> Crowd:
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
        states[d:] -= side * h / 2 * slope(model, theta, still, states, 0 * h)[d:]
    crowd = Crowd.still(still.neighbours, still.everyone, states)
    return moving(model, theta, chunk, replace(crowd, cov=halfway(chunk, cov, D)))


def coupling(model: StateSpaceModel, theta: Floats, chunk: Chunk, points: Points) -> float:
    """The root mean square rate of the pair force on a particle, times the time step."""
    alone = points._replace(covariates=points.covariates._replace(crowd=None))
    pairs = model.drift.at(theta, points).jacobian - model.drift.at(theta, alone).jacobian
    return float(np.sqrt(np.mean((rate(pairs) * chunk.usual_dt[points.covariates.rows]) ** 2)))


def halfway(chunk: Chunk, cov: Floats, D: Floats) -> Floats:
    """Each row's covariance in the middle of its next step, as for a free particle."""
    time = _next_step(chunk) / 2
    if not chunk.units.layout.inertia:
        return cov + 2 * D[..., None] * time
    J = per_point(np.eye(len(cov)), len(time)) + np.eye(len(cov), k=len(D))[..., None] * time
    powers = np.array([[time**3 / 3, time**2 / 2], [time**2 / 2, time]])
    return sandwich(J, cov) + np.einsum("ijk,ab->iajbk", powers, 2 * D).reshape(cov.shape)


def _next_step(chunk: Chunk) -> Floats:
    following = np.roll(chunk.dt, -1)
    return np.where(np.isnan(following), chunk.usual_dt, following)
