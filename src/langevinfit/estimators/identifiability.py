"""Recognising data from which no fit of the model would mean anything."""

import numpy as np
from scipy.special import fdtr

from langevinfit import symmetric
from langevinfit.arrays import Floats
from langevinfit.errors import NotIdentifiableError
from langevinfit.estimators.problem import Estimate, Problem
from langevinfit.models.protocol import Sites

# In units of one over the time step. Past the first, a frame remembers nothing of the one before.
TOO_FAST, FAST = 7.0, 1.0


def check_memory(problem: Problem, y: Floats) -> None:
    """Refuse a coordinate that is white noise within each track.

    White noise has Haar details of one variance at every scale; any motion breaks that.
    """
    for axis, values in enumerate(y):
        seen = ~np.isnan(values)
        values, track, details = values[seen], problem.recording.tracks.track[seen], []
        while len(values) > 1:
            rows = np.arange(len(track))
            place = rows - np.maximum.accumulate(rows * (np.diff(track, prepend=-1) != 0))
            left = np.flatnonzero((place[:-1] % 2 == 0) & (track[1:] == track[:-1]))
            details += [(values[left] - values[left + 1]) ** 2] * (left.size > 0)
            values, track = (values[left] + values[left + 1]) / np.sqrt(2), track[left]
        if len(details) < 2 or len(details[1]) < 50 or not details[0].any():
            continue
        finest, *coarser = details
        chances = np.array([fdtr(len(c), len(finest), c.mean() / finest.mean()) for c in coarser])
        if np.all(np.abs(chances - 0.5) < 0.5 - 1e-4):
            raise _no_motion(problem, axis)


def check_estimate(problem: Problem, estimate: Estimate) -> None:
    p = len(estimate.theta)
    check_rates(problem, estimate.theta, estimate.covariance[:p, :p], estimate.sites)
    for axis, D_error in enumerate(_diagonal_errors(estimate)):
        # With no diffusion, some sine wave always fits pure noise a little. Motion must be more.
        if estimate.D[axis, axis] < 2 * D_error and _excess(problem, estimate, axis) < 30:
            raise _no_motion(problem, axis)


def check_rates(problem: Problem, theta: Floats, covariance: Floats, sites: Sites) -> None:
    """Frames see a rate through exp(-rate * dt).

    Once that is lost in its own error, any faster rate fits as well, and a standard error no longer
    describes the doubt.
    """
    rate = _fastest_decay(problem, theta, sites)
    if rate <= FAST:
        return
    # By finite shifts of one standard error: where two rates meet, the derivative is infinite.
    slopes, A = problem.mean_slopes(theta, sites), problem.jacobians(theta, sites).mean(axis=-1)
    variances, axes = np.linalg.eigh(slopes @ covariance @ slopes.T)
    shifts = (axes * np.sqrt(np.abs(variances))).T
    shifts = np.pad(shifts, ((0, 0), (A.size - len(slopes), 0))).reshape(-1, *A.shape)
    error = np.linalg.norm(_decay(problem, A + shifts) - _decay(problem, A - shifts)) / 2
    if rate > TOO_FAST or error > 0.5:
        raise _too_fast(problem)


def check_speed(problem: Problem, theta: Floats, sites: Sites, limit: float = TOO_FAST) -> None:
    if _fastest_decay(problem, theta, sites) > limit:
        raise _too_fast(problem)


def check_stalled(problem: Problem, theta: Floats, D: Floats, Lambda: Floats, sites: Sites) -> None:
    """A fit often stalls because there is nothing to converge to. Say that rather, if it is so."""
    check_speed(problem, theta, sites, 1.5 * FAST)
    # The variance that diffusion adds before the force, or the end of a track, stops it.
    memory = min(
        problem.recording.tracks.lengths.max(),
        1 / max(_fastest_decay(problem, theta, sites), 1e-12),
    )
    wander = np.diag(D) * memory ** (2 * problem.recording.units.order - 1)
    for axis in np.flatnonzero(wander < 0.05 * np.diag(Lambda)):
        raise _no_motion(problem, int(axis))


def _excess(problem: Problem, estimate: Estimate, axis: int) -> float:
    """The chi-squared of "each particle stands still", less what the noise accounts for."""
    y, track = problem.recording.y[axis], problem.recording.tracks.track
    y, track = y[~np.isnan(y)], np.unique(track[~np.isnan(y)], return_inverse=True)[1]
    scatter = np.sum((y - (np.bincount(track, y) / np.bincount(track))[track]) ** 2)
    return float(scatter / max(estimate.Lambda[axis, axis], 1e-300) - (len(y) - track.max() - 1))


def _diagonal_errors(estimate: Estimate) -> Floats:
    variances = np.diag(estimate.covariance)[len(estimate.theta) :]
    return np.diag(symmetric.unpack(np.sqrt(variances[: symmetric.count(len(estimate.D))])))


def _fastest_decay(problem: Problem, theta: Floats, sites: Sites) -> float:
    return float(_decay(problem, problem.jacobians(theta, sites).mean(axis=-1)))


def _decay(problem: Problem, A: Floats) -> Floats:
    """The fastest decay of each Jacobian, per time step of the most finely sampled dataset."""
    return -np.linalg.eigvals(np.nan_to_num(A)).real.min(axis=-1) * problem.recording.usual_dt.min()


def _too_fast(problem: Problem) -> NotIdentifiableError:
    if problem.recording.units.underdamped:
        return NotIdentifiableError(
            "The data cannot identify an underdamped model: the velocity is forgotten between "
            "frames, or is lost in the noise. Fit overdamped dynamics, or record faster."
        )
    return NotIdentifiableError(
        "The data cannot identify this model: the position is all but forgotten between one frame "
        "and the next, as for an immobile particle seen through noise. Record faster or for longer."
    )


def _no_motion(problem: Problem, axis: int) -> NotIdentifiableError:
    tracks = problem.recording.tracks
    remedies = ["Check that the particles move", "record faster or for longer"]
    remedies += ["fit overdamped dynamics"] * problem.recording.units.underdamped
    remedies += ["leave that coordinate out"] * (tracks.dim > 1)
    return NotIdentifiableError(
        f"The data cannot identify this model: along {tracks.names[axis]!r}, neither a force nor "
        f"diffusion stands out from the measurement noise. {', or '.join(remedies)}."
    )
