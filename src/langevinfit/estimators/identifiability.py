"""Recognising data from which no fit of the model would mean anything."""

from collections import Counter

import numpy as np
from scipy.special import fdtr

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.points import Points
from langevinfit.data.steps import add_haar_details
from langevinfit.errors import InputError, NotIdentifiableError
from langevinfit.estimators.problem import Estimate, Problem, Stalled
from langevinfit.estimators.ringing import Ringing
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.terms.family import Family
from langevinfit.terms.functions.function import Function

# In units of one over the time step. Past the first, a frame remembers nothing of the one before.
TOO_FAST, FAST = 7.0, 1.0
_SCALES = 64


def check_memory(data: Dataset) -> None:
    """Refuse a coordinate that is white noise within each track.

    White noise has Haar details of one variance at every scale; any motion breaks that, except
    ringing that is fast beside irregular steps.
    """

    def details(chunk: Chunk) -> Floats:
        out = np.zeros((len(chunk.y), 3, _SCALES))
        for values, sums in zip(chunk.observed, out, strict=True):
            add_haar_details(values, chunk.tracks.bounds.astype(np.int64), sums)
        return out

    for axis, (counts, squares, _) in enumerate(data.chunks.total(details)):
        if counts[1] < 50 or not squares[0]:
            continue
        counts, variances = counts[counts > 0], squares[counts > 0] / counts[counts > 0]
        chances = fdtr(counts[1:], counts[0], variances[1:] / variances[0])
        white = np.all(np.abs(chances - 0.5) < 0.5 - 1e-4)
        if white and not (Ringing.of(data) or _some_move(data, axis, variances[0])):
            raise _no_motion(data, axis)


def check_estimate(problem: Problem, estimate: Estimate) -> None:
    check_rates(problem, estimate.theta, estimate.covariance("theta"), estimate.sample)
    D_errors = np.diag(symmetric.unpack(np.sqrt(np.diag(estimate.covariance("D")))))
    for axis in np.flatnonzero(
        (np.diag(estimate.D) < 2 * D_errors)[: problem.data.layout.dim]
    ).tolist():
        # With no diffusion, some sine wave always fits pure noise a little. Motion must be more.
        if _excess(problem.data, estimate, axis) < 30 and (
            problem.model.jacobians(estimate.theta, estimate.sample).any()
            or not _some_move(problem.data, axis, estimate.Lambda[axis, axis])
        ):
            raise _no_motion(problem.data, axis)
    check_effect(problem.force, problem.drift, estimate.theta, estimate.sample)


def check_effect(family: Family, function: Function, theta: Floats, sample: Points) -> None:
    """A parameter with no effect was not fitted, though a network may have some idle weights."""
    if function.linear or family.free.expressions is not None:
        return
    idle = ~function.sensitivity(theta, sample).any((0, 2))
    arrays = [name.split("[")[0] for name in family.free.param_names]
    sizes, counts = Counter(arrays), Counter(np.array(arrays)[idle].tolist())
    if stuck := [array for array, count in counts.items() if count > 0.9 * sizes[array]]:
        raise InputError(
            f"The model does not respond to {', '.join(stuck[:8])} at these starting values, so "
            "they cannot be fitted. Start elsewhere (a network from small random weights), or fix "
            "them."
        )


def check_rates(problem: Problem, theta: Floats, covariance: Floats, sample: Points) -> None:
    """Refuse a rate that the frames do not resolve. They see it through exp(-rate * dt).

    Once that is lost in its own error, any faster rate fits as well, and a standard error no longer
    describes the uncertainty.
    """
    A = problem.model.jacobians(theta, sample).mean(axis=-1)
    if (rate := _decay(problem.data, A)) <= FAST:
        return
    # By finite shifts of one standard error: where two rates meet, the derivative is infinite.
    slopes = problem.model.mean_slopes(theta, sample)
    variances, axes = np.linalg.eigh(slopes @ covariance @ slopes.T)
    shifts = (axes * np.sqrt(np.abs(variances))).T
    shifts = np.pad(shifts, ((0, 0), (A.size - len(slopes), 0))).reshape(-1, *A.shape)
    error = np.linalg.norm(_decay(problem.data, A + shifts) - _decay(problem.data, A - shifts)) / 2
    if rate > TOO_FAST or error > 0.5:
        raise _too_fast(problem.data)


def check_speed(problem: Problem, theta: Floats, sample: Points, limit: float = TOO_FAST) -> float:
    """Refuse a decay faster than the limit. Returns the fastest."""
    rate = float(_decay(problem.data, problem.model.jacobians(theta, sample).mean(axis=-1)))
    if rate > limit:
        raise _too_fast(problem.data)
    return rate


def check_stalled(failure: Stalled) -> None:
    """A fit often stalls because there is nothing to converge to. Say that rather, if it is so."""
    data = failure.problem.data
    rate = check_speed(failure.problem, failure.theta, failure.sample, 1.5 * FAST)
    # The variance that diffusion adds before the force, or the end of a track, stops it.
    memory = min(data.source.extent.longest, 1 / max(rate, 1e-12))
    wander = np.diag(failure.D)[: data.layout.dim] * memory ** (2 * data.layout.order - 1)
    for axis in np.flatnonzero(wander < 0.05 * np.diag(failure.Lambda)).tolist():
        raise _no_motion(data, axis)


def _excess(data: Dataset, estimate: Estimate, axis: int) -> float:
    """The chi-squared of "each particle stands still", less what the noise accounts for."""

    def within_tracks(chunk: Chunk) -> tuple[float, int]:
        y, track = chunk.y[axis], chunk.tracks.track
        y, (own, track) = y[~np.isnan(y)], np.unique(track[~np.isnan(y)], return_inverse=True)
        means = np.bincount(track, y) / np.bincount(track)
        return np.sum((y - means[track]) ** 2), len(y) - len(own)

    squares, freedom = data.chunks.total(within_tracks)
    return float(squares / max(estimate.Lambda[axis, axis], 1e-300) - freedom)


def _some_move(data: Dataset, axis: int, noise: float) -> bool:
    """Whether most steps are far too small for this variance of the noise, which is then the motion
    of a few particles. Noise alone leaves a quarter of them that small."""

    def small(chunk: Chunk) -> tuple[int, int]:
        squares = np.diff(chunk.observed[axis])[~np.isnan(chunk.dt[1:])] ** 2
        squares = squares[squares > 0]
        return int(np.sum(squares < 0.2 * noise)), len(squares)

    count, steps = data.chunks.total(small)
    return bool(count > steps / 2 + np.sqrt(steps))


def _decay(data: Dataset, A: Floats) -> Floats:
    """The fastest decay of each Jacobian, per time step of the most finely sampled recording."""
    return -np.linalg.eigvals(np.nan_to_num(A)).real.min(axis=-1) * data.usual_dt[0]


def _too_fast(data: Dataset) -> NotIdentifiableError:
    if data.geometry:
        return NotIdentifiableError(
            "The data cannot identify this model: the particles are coupled too strongly for the "
            "time step, to each other or to another force, and relax between one frame and the "
            "next. Record faster" + ", or fit overdamped dynamics" * data.layout.inertia + "."
        )
    if data.layout.inertia:
        return NotIdentifiableError(
            "The data cannot identify an underdamped model: the velocity is forgotten between "
            "frames, or is lost in the noise. Fit overdamped dynamics, or record faster."
        )
    return NotIdentifiableError(
        "The data cannot identify this model: the position is all but forgotten between one frame "
        "and the next, as for an immobile particle seen through noise. Record faster or for longer."
    )


def _no_motion(data: Dataset, axis: int) -> NotIdentifiableError:
    tracks = data.source.outline
    remedies = ["Check that the particles move", "record faster or for longer"]
    remedies += ["fit overdamped dynamics"] * data.layout.inertia
    remedies += ["leave that coordinate out"] * (tracks.dim > 1)
    return NotIdentifiableError(
        f"The data cannot identify this model: along {tracks.names[axis]!r}, neither a force nor "
        f"diffusion stands out from the measurement noise. {', or '.join(remedies)}."
    )
