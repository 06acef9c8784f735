"""The motion of the whole crowd during each step, against which every particle is followed."""

from dataclasses import replace

import numpy as np

from langevinfit.algebra import per_point, sandwich
from langevinfit.arrays import Floats
from langevinfit.estimators.problem import Problem
from langevinfit.estimators.recording import Recording
from langevinfit.flow.rate import rate
from langevinfit.models.crowd import Crowd
from langevinfit.models.protocol import Sites

# The pair force's stiffness times the time step, past which the frozen background showed a bias.
STRONG_COUPLING = 0.3


def slope(problem: Problem, theta: Floats, crowd: Crowd, states: Floats, since: Floats) -> Floats:
    """dz/dt of every row, at these states and this time after its epoch."""
    when = crowd.neighbours.everyone._replace(offset=crowd.epoch + since, crowd=crowd)
    force = np.nan_to_num(problem.model.values(theta, Sites(np.nan_to_num(states), when)))
    return np.concatenate([states[len(force) :], force])


def moving(problem: Problem, theta: Floats, crowd: Crowd) -> Crowd:
    """Advance everyone together with the full force, by the midpoint rule."""
    states, h = crowd.path[0], _next_step(problem.recording)
    first = slope(problem, theta, crowd, states, 0 * h)
    crowd = replace(crowd, path=np.stack([states, first, 0 * first]), cache={})
    second = slope(problem, theta, crowd, states + h / 2 * first, h / 2)
    return replace(crowd, path=np.stack([states, first, (second - first) / h]), cache={})


def measured(problem: Problem, theta: Floats, D: Floats, Lambda: Floats, ahead: bool) -> Crowd:
    """From the measured positions, whose noise enters the clouds with a minus sign.

    Velocities come from the step `ahead`, or the one behind.
    """
    recording, d = problem.recording, len(D)
    (y, before, after), still = recording.interpolated, recording.crowd
    assert still is not None
    span = np.maximum(before + after, 1e-300)
    noise = Lambda[..., None] * np.where(before > 0, (before**2 + after**2) / span**2, 1.0)
    bridge = D[..., None] * (2 * before * after / span)
    if not recording.units.underdamped:
        return moving(
            problem, theta, replace(still, cloud=halfway(recording, bridge - noise, D), cache={})
        )

    velocity, h = recording.velocities(ahead)
    cloud, side = np.zeros((2 * d, *still.path[0].shape)), 1 if ahead else -1
    cloud[:d, :d] = bridge * before * after / 3 - noise
    cloud[:d, d:] = cloud[d:, :d] = side * noise / h
    cloud[d:, d:] = 2 / 3 * D[..., None] * h * -side - 2 * noise / h**2
    states = np.concatenate([y, velocity])
    states[d:] -= side * h / 2 * slope(problem, theta, still, states, 0 * h)[d:]
    return moving(
        problem,
        theta,
        replace(Crowd.still(still.neighbours, states), cloud=halfway(recording, cloud, D)),
    )


def coupling(problem: Problem, theta: Floats, sites: Sites) -> float:
    """The root mean square rate of the pair force on a particle, times the time step."""
    alone = sites._replace(when=sites.when._replace(crowd=None))
    A, dim = problem.jacobians(theta, sites), problem.recording.units.dim
    A[-dim:] -= problem.jacobians(theta, alone)[-dim:]
    return float(np.sqrt(np.mean((rate(A) * problem.recording.usual_dt[sites.when.rows]) ** 2)))


def _next_step(recording: Recording) -> Floats:
    following = np.roll(recording.dt, -1)
    return np.where(np.isnan(following), recording.usual_dt, following)


def halfway(recording: Recording, cloud: Floats, D: Floats) -> Floats:
    """Each row's cloud in the middle of its next step, as for a free particle."""
    time = _next_step(recording) / 2
    if len(cloud) == len(D):
        return cloud + 2 * D[..., None] * time
    J = per_point(np.eye(len(cloud)), len(time)) + np.eye(len(cloud), k=len(D))[..., None] * time
    powers = np.array([[time**3 / 3, time**2 / 2], [time**2 / 2, time]])
    return sandwich(J, cloud) + np.einsum("ijk,ab->iajbk", powers, 2 * D).reshape(cloud.shape)
