"""What the user told of the measurement: the exposure, and each point's localisation error."""

import numpy as np

from langevinfit import symmetric
from langevinfit.arrays import Floats
from langevinfit.errors import InputError
from langevinfit.estimators.experiment import Experiment
from langevinfit.estimators.filter.schedule import Tally
from langevinfit.estimators.filter.statespace import Params
from langevinfit.estimators.recording import Recording

INSTANT = 1e-9  # stands for no exposure, beside datasets that have one


def given_exposure(recording: Recording) -> Floats:
    return _per_row(recording, 0.0)


def full_exposure(recording: Recording) -> Floats:
    """Where the exposure is unknown, the shutter is taken to be open for a short step."""
    return _per_row(recording, recording.untold)


def _per_row(recording: Recording, unknown: Floats | float) -> Floats:
    """Timestamps jitter, so an exposure is cut short where it would outlast its step."""
    given = np.repeat(recording.tracks.exposure / recording.units.time, recording.tracks.lengths)
    return np.fmin(np.maximum(np.where(np.isnan(given), unknown, given), INSTANT), recording.dt)


def typical_variances(experiment: Experiment, error_scale: float | None) -> Floats | None:
    """The mean square of each coordinate's usable errors, if there are errors.

    Trackers write zero, a negative number or nothing where they could not estimate one.
    """
    outline = experiment.source.outline
    if outline.errors is None:
        if error_scale is not None:
            raise InputError("error_scale multiplies per-point errors, and these tracks have none.")
        return None

    def sums(recording: Recording) -> Floats:
        errors = np.asarray(recording.tracks.errors) / recording.units.length
        return np.array([np.sum(errors**2, axis=0, where=errors > 0), np.sum(errors > 0, axis=0)])

    total, counts = experiment.parts.total(sums)
    for axis in np.flatnonzero(counts == 0):
        raise InputError(
            f"No error of {outline.names[axis]!r} is a positive number. Check the column, or leave "
            "out errors to have the noise fitted."
        )
    return total / counts


def error_variances(recording: Recording, typical: Floats | None) -> Floats | None:
    """(d, points). An unusable error becomes the typical one."""
    if typical is None:
        return None
    errors = np.asarray(recording.tracks.errors) / recording.units.length
    return np.ascontiguousarray(np.where(errors > 0, errors**2, typical).T)


def unusable_errors(recording: Recording) -> int:
    return int(np.sum(~(np.asarray(recording.tracks.errors).T > 0) & ~np.isnan(recording.y)))


def errors_vary(tally: Tally) -> bool:
    """Only then can their factor be told from a constant noise."""
    mean, square = tally.errors / np.maximum(tally.seen, 1)
    return bool(np.any(square - mean**2 > (0.05 * mean) ** 2))


def mean_noise(tally: Tally, params: Params) -> Floats:
    return symmetric.unpack(params["Lambda"]) + params["error_factor"] * np.diag(tally.mean_errors)
