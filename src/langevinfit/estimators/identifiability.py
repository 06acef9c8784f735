"""Recognising data from which no fit of the model would mean anything."""

import numpy as np
from scipy.special import fdtr

from langevinfit import symmetric
from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.compiling import bare_kernel
from langevinfit.errors import NotIdentifiableError
from langevinfit.estimators.problem import Estimate, Problem
from langevinfit.estimators.recording import Recording
from langevinfit.models.protocol import Sites
from langevinfit.parts.parts import Parts

# In units of one over the time step. Past the first, a frame remembers nothing of the one before.
TOO_FAST, FAST = 7.0, 1.0
_SCALES = 64


def check_memory(problem: Problem, left_out: Parts[Mask] | None = None) -> None:
    """Refuse a coordinate that is white noise within each track.

    White noise has Haar details of one variance at every scale; any motion breaks that.
    """

    def details(recording: Recording, skipped: Mask | None = None) -> Floats:
        out = np.zeros((len(recording.y), 3, _SCALES))
        y = recording.y if skipped is None else recording.without(skipped).y
        for values, sums in zip(y, out, strict=True):
            _haar_details(values, recording.tracks.bounds.astype(np.int64), sums)
        return out

    sums = problem.experiment.parts.total(details, *filter(None, [left_out]))
    for axis, (counts, squares, _) in enumerate(sums):
        if counts[1] < 50 or not squares[0]:
            continue
        counts, variances = counts[counts > 0], squares[counts > 0] / counts[counts > 0]
        chances = fdtr(counts[1:], counts[0], variances[1:] / variances[0])
        if np.all(np.abs(chances - 0.5) < 0.5 - 1e-4):
            raise _no_motion(problem, axis)


@bare_kernel
def _haar_details(values: Floats, bounds: Ints, out: Floats) -> None:
    """By scale: how many details, the sum of their squares, and a value that awaits its pair."""
    for track in range(len(bounds) - 1):
        seen = 0
        for row in range(bounds[track], bounds[track + 1]):
            value, scale = values[row], 0
            if np.isnan(value):
                continue
            while seen >> scale & 1:
                out[0, scale] += 1
                out[1, scale] += (out[2, scale] - value) ** 2
                value, scale = (out[2, scale] + value) * 0.5**0.5, scale + 1
            out[2, scale], seen = value, seen + 1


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
        problem.experiment.source.extent.longest,
        1 / max(_fastest_decay(problem, theta, sites), 1e-12),
    )
    wander = np.diag(D) * memory ** (2 * problem.units.order - 1)
    for axis in np.flatnonzero(wander < 0.05 * np.diag(Lambda)):
        raise _no_motion(problem, int(axis))


def _excess(problem: Problem, estimate: Estimate, axis: int) -> float:
    """The chi-squared of "each particle stands still", less what the noise accounts for."""

    def within_tracks(recording: Recording) -> tuple[float, int]:
        y, track = recording.y[axis], recording.tracks.track
        y, (own, track) = y[~np.isnan(y)], np.unique(track[~np.isnan(y)], return_inverse=True)
        means = np.bincount(track, y) / np.bincount(track)
        return np.sum((y - means[track]) ** 2), len(y) - len(own)

    scatter, freedom = problem.experiment.parts.total(within_tracks)
    return float(scatter / max(estimate.Lambda[axis, axis], 1e-300) - freedom)


def _diagonal_errors(estimate: Estimate) -> Floats:
    variances = np.diag(estimate.covariance)[len(estimate.theta) :]
    return np.diag(symmetric.unpack(np.sqrt(variances[: symmetric.count(len(estimate.D))])))


def _fastest_decay(problem: Problem, theta: Floats, sites: Sites) -> float:
    return float(_decay(problem, problem.jacobians(theta, sites).mean(axis=-1)))


def _decay(problem: Problem, A: Floats) -> Floats:
    """The fastest decay of each Jacobian, per time step of the most finely sampled dataset."""
    return -np.linalg.eigvals(np.nan_to_num(A)).real.min(axis=-1) * problem.experiment.usual_dt[0]


def _too_fast(problem: Problem) -> NotIdentifiableError:
    if problem.units.underdamped:
        return NotIdentifiableError(
            "The data cannot identify an underdamped model: the velocity is forgotten between "
            "frames, or is lost in the noise. Fit overdamped dynamics, or record faster."
        )
    return NotIdentifiableError(
        "The data cannot identify this model: the position is all but forgotten between one frame "
        "and the next, as for an immobile particle seen through noise. Record faster or for longer."
    )


def _no_motion(problem: Problem, axis: int) -> NotIdentifiableError:
    tracks = problem.experiment.source.outline
    remedies = ["Check that the particles move", "record faster or for longer"]
    remedies += ["fit overdamped dynamics"] * problem.units.underdamped
    remedies += ["leave that coordinate out"] * (tracks.dim > 1)
    return NotIdentifiableError(
        f"The data cannot identify this model: along {tracks.names[axis]!r}, neither a force nor "
        f"diffusion stands out from the measurement noise. {', or '.join(remedies)}."
    )
