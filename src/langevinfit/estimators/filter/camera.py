"""What the user told of the measurement: the exposure, and each point's localisation error."""

import numpy as np

from langevinfit.arrays import Floats, Mask
from langevinfit.errors import InputError
from langevinfit.estimators.filter.statespace import Params, StateSpace
from langevinfit.estimators.recording import Recording
from langevinfit.flow import symmetric

_INSTANT = 1e-9  # stands for no exposure, beside datasets that have one


def given_exposure(recording: Recording) -> Floats | None:
    return _per_row(recording, np.nan_to_num(recording.tracks.exposure) / recording.units.time)


def full_exposure(recording: Recording) -> Floats | None:
    """Where the exposure is unknown, the shutter is taken to be open for the shortest step."""
    tracks = recording.tracks
    shortest = np.full(tracks.dataset[-1] + 1, np.inf)
    np.fmin.at(shortest, tracks.dataset[tracks.track], recording.dt)
    assumed = np.where(np.isfinite(shortest), shortest, 0.0)[tracks.dataset]
    given = tracks.exposure / recording.units.time
    return _per_row(recording, np.where(np.isnan(given), assumed, given))


def _per_row(recording: Recording, exposure: Floats) -> Floats | None:
    return np.maximum(exposure, _INSTANT)[recording.tracks.track] if exposure.any() else None


def unusable_errors(recording: Recording) -> Mask:
    """Trackers write zero, a negative number or nothing where they could not estimate an error."""
    errors = recording.tracks.errors
    return np.zeros(0, bool) if errors is None else ~(errors.T > 0) & ~np.isnan(recording.y)


def error_variances(recording: Recording, error_scale: float | None) -> Floats | None:
    """(d, points). An unusable error becomes the root mean square of that coordinate's others."""
    errors = recording.tracks.errors
    if errors is None:
        if error_scale is not None:
            raise InputError("error_scale multiplies per-point errors, and these tracks have none.")
        return None
    variances, usable = (errors / recording.units.length).T ** 2, errors.T > 0
    for name, of_axis in zip(recording.tracks.names, usable, strict=True):
        if not of_axis.any():
            raise InputError(
                f"No error of {name!r} is a positive number. Check the column, or leave out errors "
                "to have the noise fitted."
            )
    typical = np.mean(variances, axis=1, where=usable, keepdims=True)
    return np.ascontiguousarray(np.where(usable, variances, typical))


def noise_is_told(space: StateSpace) -> bool:
    """If so, no constant noise is fitted, except to stand for less blur than was assumed."""
    return space.errors is not None or space.problem.Lambda is not None


def mean_errors(space: StateSpace) -> Floats:
    """The mean of the given variances, as a diagonal matrix."""
    seen = ~np.isnan(space.schedule.y)
    return np.diag(np.mean(space.error_variances(slice(None)), axis=1, where=seen))


def mean_noise(space: StateSpace, params: Params) -> Floats:
    return symmetric.unpack(params["Lambda"]) + params["error_factor"] * mean_errors(space)
