"""The calibration of a trap from the power spectrum of a bead in it."""

from typing import Any

import numpy as np

from langevinfit.calibration.axis import AxisCalibration, Choices, calibrate_axis
from langevinfit.calibration.experiment import Experiment
from langevinfit.calibration.periodogram import Range
from langevinfit.calibration.result import QUANTITIES, TrapCalibration
from langevinfit.calibration.sampling import clock_of, signal_of
from langevinfit.checks import as_numbers, normal_quantile, switch
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import InputError
from langevinfit.notes import Note
from langevinfit.results.derived import Derived

_STOKES = 0.05  # a drag that is further from Stokes's is more than a maker's tolerance explains


def calibrate_trap(
    tracks: Tracks,
    temperature: float,
    radius: float | None = None,
    viscosity: float | None = None,
    band: tuple[float, float] | None = None,
    *,
    radius_error: float | None = None,
    wall_distance: float | None = None,
    axial: str | int | None = None,
    bead_density: float | None = None,
    fluid_density: float | None = None,
    hydrodynamics: bool = True,
    diode: bool | tuple[float, float] | None = None,
    lines: bool = True,
    exclude: Any = None,
    level: float = 0.95,
) -> TrapCalibration:
    """Calibrate a harmonic trap from the power spectrum of each axis, by Whittle's likelihood.

    If the tracks' `length_unit` is a length, the signal's size gives the drag and the stiffness.
    Any other signal, such as volts or pixels, needs the radius: Stokes's drag then gives the
    stiffness and the signal's scale. Times with no unit are taken as seconds.

    tracks: evenly sampled `Tracks` of one bead in one trap, with d axes. They may have gaps, and
        several tracks are pooled. Their exposure is fitted unless they state it.
    temperature: in kelvin.
    radius: of the bead, in metres. With a signal in lengths, it gives the viscosity.
    viscosity: in Pa s; by default that of water. With a signal in lengths, it gives the radius, or
        is checked against the drag if that is known too.
    band: the lowest and highest frequency to fit, in Hz. By default the data decide.
    radius_error: the radius's standard deviation in metres, which the errors then include.
    wall_distance: from the bead's centre to a plane wall, in metres.
    axial: the name or index of the axis towards that wall, or False for none. By default it is
        one that is named z, or else the third of three.
    bead_density: in kg/m3; by default 1050, for polystyrene.
    fluid_density: in kg/m3; by default 998, for water.
    hydrodynamics: False leaves out the inertia of the fluid and the bead.
    diode: whether the detector filters as a photodiode does; or its corner in Hz and the share of
        the amplitude that passes at once, if those are known. By default the data decide.
    lines: False keeps spectral lines in the fit.
    exclude: further ranges of frequencies to leave out, as pairs in Hz.
    level: the confidence of the intervals.

    Returns a `TrapCalibration`, whose estimates are `Derived` of shape (d,) in SI units.

    >>> tracks = lf.read_tracks("examples/trap.npy", dt=1 / 50_000)
    >>> found = lf.calibrate_trap(tracks, temperature=295.15, radius=1e-6)
    >>> bool(found.stiffness.low[0] < 8e-5 < found.stiffness.high[0])
    True
    >>> found.spectra[0].filters
    ('diode', 'cut-off')
    """
    if not isinstance(tracks, Tracks):
        raise InputError("tracks must be Tracks. Make them with read_tracks or Tracks.from_arrays.")
    normal_quantile(level)
    experiment = Experiment.of(
        tracks,
        temperature,
        hydrodynamics,
        axial,
        radius=radius,
        viscosity=viscosity,
        radius_error=radius_error,
        wall_distance=wall_distance,
        bead_density=bead_density,
        fluid_density=fluid_density,
    )
    clock, notes = clock_of(tracks), experiment.notes(tracks.names)
    rate = 1 / (clock.step * experiment.second)
    choices = Choices(
        None if band is None else _ranges([band], "band", rate)[0],
        [] if exclude is None else _ranges(exclude, "exclude", rate),
        switch(lines, "lines"),
        _checked_diode(diode),
        level,
    )
    notes += clock.notes
    if tracks.errors is not None:
        text = "The localisation errors are not used, as the noise is fitted to the spectrum."
        notes.append(Note("errors unused", text))

    axes = list[AxisCalibration]()
    for axis, name in enumerate(tracks.names):
        where = f"Axis {name!r}: " * (tracks.dim > 1)
        try:
            own = calibrate_axis(signal_of(tracks, clock, axis), clock, experiment, axis, choices)
        except InputError as error:
            raise type(error)(f"{where}{error}") from None
        axes.append(own)
        notes += [Note(note.code, where + note) for note in (*own.notes, *_stokes(own, experiment))]
    numbers: dict[str, Any] = {name: _stacked(axes, name, level) for name in QUANTITIES}
    return TrapCalibration(
        **numbers,
        spectra=tuple(own.spectrum for own in axes),
        names=tracks.names,
        signal_unit=tracks.length_unit,
        temperature=experiment.temperature,
        sampling_rate=rate,
        n_points=tracks.n_points,
        notes=tuple(notes),
    )


def _ranges(given: Any, name: str, rate: float) -> list[Range]:
    pairs = as_numbers(given, name)
    pairs = pairs.reshape(-1, 2) if pairs.shape in ((0,), (2,)) else pairs
    if pairs.shape[1:] != (2,) or not all(0 <= low < high for low, high in pairs):
        raise InputError(f"{name} needs two frequencies in Hz, from 0 up and the lower one first.")
    if np.any(pairs[:, int(name == "band")] > rate / 2 * (1 + 1e-4)):
        raise InputError(
            f"{name} lies beyond half the sampling rate, which is {rate / 2:.6g} Hz. Lower it, or "
            "check dt."
        )
    return [(low, high) for low, high in pairs.tolist()]


def _checked_diode(diode: Any) -> bool | tuple[float, float] | None:
    if diode is None or isinstance(diode, bool | np.bool_):
        return diode if diode is None else bool(diode)
    pair = as_numbers(diode, "diode")
    if pair.shape != (2,) or not (0 < pair[0] < np.inf and 0 <= pair[1] <= 1):
        raise InputError("diode needs its corner in Hz, and then an instant share from 0 to 1.")
    return float(pair[0]), float(pair[1])


def _stokes(own: AxisCalibration, experiment: Experiment) -> list[Note]:
    """A note if the measured drag is not that of the stated bead and fluid."""
    ratio = own.numbers.get("stokes_ratio")
    if ratio is None or (ratio.low < 1 + _STOKES and ratio.high > 1 - _STOKES):
        return []
    fluid = "the given viscosity" if experiment.viscosity else "water"
    text = (
        f"The drag is {ratio.value:.3g} times Stokes's for this radius and {fluid}. Check those, "
        "the temperature, the scale of the positions, and for a wall nearby. The stiffness rests "
        "on the scale; by Stokes's drag it would be "
        f"{1e6 * own.numbers['stiffness'].value / ratio.value:.3g} pN/um."
    )
    return [Note("not Stokes", text)]


def _stacked(axes: list[AxisCalibration], name: str, level: float) -> Derived | None:
    """One quantity for all axes, with NaN for those that lack it, or None if all do."""
    each = [own.numbers.get(name) for own in axes]
    if all(own is None for own in each):
        return None
    rows = [[np.nan] * 4 if d is None else [d.value, d.stderr, d.low, d.high] for d in each]
    value, stderr, low, high = np.array(rows, float).T
    return Derived(value, stderr, low, high, level)
