"""Least-squares corrections to the parameters that enter a force linearly."""

import numpy as np

from langevinfit.data.points import Points
from langevinfit.estimators.problem import Problem
from langevinfit.numerics.arrays import Floats, Mask
from langevinfit.numerics.information import capped_inverse
from langevinfit.terms.functions.function import Function


def weakest(drift: Function, points: Points) -> Floats:
    """The parameters of a linear force that best cancel its part that is not fitted."""
    zero = np.zeros(drift.n_params)
    return matching(drift, 0.0, zero, np.eye(len(zero)), points)


def scaled(drift: Function, theta: Floats, factor: float, points: Points) -> Floats:
    """The parameters that come closest to this multiple of the force."""
    return matching(drift, factor * drift.values(theta, points), theta, np.eye(len(theta)), points)


def imitating(problem: Problem, theta: Floats, free: Mask) -> Floats:
    """Theta, with the user's `free` parameters set so that the force is like the `rough` one."""
    drift, sample, layout = problem.drift, problem.data.sample(), problem.data.layout
    assert problem.rough is not None
    # With each velocity also reversed, no friction can stand in for a stiffness that was given.
    points = sample.at(np.tile(np.arange(sample.size), 2))
    points.states[layout.velocities, sample.size :] *= -1
    directions = drift.from_user(np.eye(len(theta))[:, free])
    return matching(drift, problem.rough.values(np.zeros(0), points), theta, directions, points)


def straightened(problem: Problem, points: Points, now: Floats, trial: Floats) -> Floats:
    """A trial theta with its linear parameters solved anew, so that the step does what was meant.

    Far from the origin, a step in l of A*exp(-x/l) needs an exponential one in A.
    """
    drift = problem.drift
    if drift.linear:
        return trial
    shared = problem.diffusion.shared if problem.diffusion else ()  # which cannot move alone
    linear = problem.force.enters_linearly & ~np.isin(problem.force.free.param_names, shared)
    if not linear.any():
        return trial
    before, after = drift.to_user @ now, drift.to_user @ trial
    # After a long step, this would only help it on to some plateau.
    if np.any((np.abs(after - before) > 0.3 * np.abs(before)) & ~linear):
        return trial
    meant = drift.values(now, points) + (trial - now) @ drift.sensitivity(now, points)
    return matching(drift, meant, trial, drift.from_user(np.eye(len(now))[:, linear]), points)


@np.errstate(all="ignore")
def matching(
    drift: Function, values: Floats | float, theta: Floats, directions: Floats, points: Points
) -> Floats:
    """Theta, moved along these directions so that the force comes closest to these values."""
    residual = np.nan_to_num(values - drift.values(theta, points), posinf=0, neginf=0).ravel()
    if not residual.any():
        return theta
    slopes = directions.T @ np.hstack(list(drift.sensitivity(theta, points)))
    if not np.isfinite(gram := slopes @ slopes.T).all():
        return theta
    return theta + directions @ capped_inverse(gram) @ (slopes @ residual)
