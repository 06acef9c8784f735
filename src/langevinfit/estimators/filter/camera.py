"""What the user told of the measurement: the exposure, and each point's localisation error."""

import numpy as np

from langevinfit import symmetric
from langevinfit.arrays import Floats, Mask
from langevinfit.errors import InputError
from langevinfit.estimators.filter.statespace import Params, StateSpace
from langevinfit.estimators.recording import Recording

_INSTANT = 1e-9  # stands for no exposure, beside datasets that have one


def given_exposure(recording: Recording) -> Floats | None:
    return _per_row(recording, np.nan_to_num(recording.tracks.exposure) / recording.units.time)


def full_exposure(recording: Recording) -> Floats | None:
    """Where the exposure is unknown, the shutter is taken to be open for a short step."""
    import pandas as pd

    tracks = recording.tracks
    short = pd.Series(recording.dt).groupby(tracks.dataset[tracks.track]).quantile(0.05)
    given = tracks.exposure / recording.units.time
    assumed = np.nan_to_num(short.to_numpy()[tracks.dataset])
    return _per_row(recording, np.where(np.isnan(given), assumed, given))


def _per_row(recording: Recording, exposure: Floats) -> Floats | None:
    """Timestamps jitter, so an exposure is cut short where it would outlast its step."""
    if not exposure.any():
        return None
    return np.fmin(np.maximum(exposure, _INSTANT)[recording.tracks.track], recording.dt)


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


def errors_vary(space: StateSpace) -> bool:
    """Only then can their factor be told from a constant noise."""
    errors = space.errors
    return errors is not None and bool(np.any(errors.std(axis=1) > 0.05 * errors.mean(axis=1)))


def mean_errors(space: StateSpace) -> Floats:
    """The mean of the given variances, as a diagonal matrix."""
    seen = ~np.isnan(space.schedule.y)
    return np.diag(np.mean(space.error_variances(slice(None)), axis=1, where=seen))


def mean_noise(space: StateSpace, params: Params) -> Floats:
    return symmetric.unpack(params["Lambda"]) + params["error_factor"] * mean_errors(space)
