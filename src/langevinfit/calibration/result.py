"""A trap's calibration as plain data, as text and for JSON."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from langevinfit.checks import counted
from langevinfit.notes import Note
from langevinfit.numerics.arrays import Floats
from langevinfit.results.derived import Derived
from langevinfit.results.text import bullet

POOR_FIT = 1e-3  # the chance of the deviance, below which the model is rejected
# For each quantity: its title, the unit in which it is printed, and that unit's size in the SI.
QUANTITIES = {
    "stiffness": ("Stiffness", "pN/um", 1e-6),
    "corner": ("Corner", "Hz", 1.0),
    "sensitivity": ("Sensitivity", "nm/{}", 1e-9),
    "force_sensitivity": ("Force sensitivity", "pN/{}", 1e-12),
    "diffusion": ("D", "um2/s", 1e-12),
    "drag": ("Drag", "pN s/um", 1e-6),
    "viscosity": ("Viscosity", "mPa s", 1e-3),
    "radius": ("Radius", "um", 1e-6),
    "stokes_ratio": ("Drag over Stokes's", "", 1.0),
    "diode_corner": ("Diode's corner", "Hz", 1.0),
    "diode_share": ("Diode's instant share", "", 1.0),
}


@dataclass(frozen=True, eq=False)
class AxisSpectrum:
    """One axis's spectrum in blocks of frequencies, and its fit. Arrays are (blocks,)."""

    frequency: Floats  # Hz
    power: Floats  # one-sided, in (units of the signal)^2 / Hz
    number: Floats  # of independent frequencies in each block
    model: Floats  # likewise, with NaN for the blocks that were left out
    residuals: Floats  # standard normal if the model holds, with NaN likewise
    band: tuple[float, float]  # Hz
    lines: tuple[float, ...]  # Hz
    filters: tuple[str, ...]  # of "aliasing", "blur", "diode", "low-pass", "cut-off" and "noise"
    reduced_deviance: float  # near 1 if the model holds
    p_value: float  # the chance of one as large


@dataclass(frozen=True, eq=False, repr=False)
class TrapCalibration:
    """What `calibrate_trap` found. Each estimate is a `Derived` of shape (d,), in SI units.

    An interval is the range of the profile likelihood over all detectors that the data allow. The
    standard error is taken from its longer arm, and is 0 for what was given.

    stiffness: in N/m.
    corner: the stiffness over 2 pi times the drag, in Hz.
    sensitivity: metres per unit of the signal.
    force_sensitivity: newtons per unit of the signal.
    diffusion: the bead's D, in m^2/s.
    drag: for slow motion and with any wall, in N s/m.
    viscosity, radius: in Pa s and in metres, given or measured; None if neither was given.
    stokes_ratio: the measured drag over Stokes's, for a signal in lengths and a radius; or None.
    diode_corner, diode_share: a photodiode's corner in Hz, and the share of the amplitude that it
        passes at once. They are NaN for an axis without one, and None if no axis has one.
    spectra: for each axis, the `frequency` (Hz), `power` and `model` (one-sided, in the signal's
        unit squared per Hz) and `residuals` of its blocks; the `band` and the `lines` in Hz; the
        names of the `filters`; and the fit's `reduced_deviance` and `p_value`.
    names: (d,), those of the coordinates.
    signal_unit: its name, or None if unknown.
    temperature: in kelvin.
    sampling_rate: in Hz.
    n_points: the number of samples in the tracks.
    notes: sentences on what was assumed and found, each with a `code`.

    >>> tracks = lf.read_tracks("examples/trap.npy", dt=1 / 50_000)
    >>> found = lf.calibrate_trap(tracks, temperature=295.15, radius=1e-6)
    >>> found.corner.value.shape, found.spectra[0].p_value > 0.01
    ((1,), True)
    """

    stiffness: Derived
    corner: Derived
    sensitivity: Derived
    force_sensitivity: Derived
    diffusion: Derived
    drag: Derived
    viscosity: Derived | None
    radius: Derived | None
    stokes_ratio: Derived | None
    diode_corner: Derived | None
    diode_share: Derived | None
    spectra: tuple[AxisSpectrum, ...]
    names: tuple[str, ...]
    signal_unit: str | None
    temperature: float
    sampling_rate: float
    n_points: int
    notes: tuple[Note, ...]

    @property
    def codes(self) -> set[str]:
        """The codes of the notes, which unlike their wording do not change between releases."""
        return {note.code for note in self.notes}

    def to_dict(self) -> dict[str, Any]:
        """The calibration as plain numbers, lists and text, for JSON.

        Returns a dict by attribute name, in SI units. What is not finite is None.

        >>> tracks = lf.read_tracks("examples/trap.npy", dt=1 / 50_000)
        >>> found = lf.calibrate_trap(tracks, temperature=295.15, radius=1e-6)
        >>> list(found.to_dict()["stiffness"])
        ['value', 'stderr', 'low', 'high', 'level']
        """

        def plain(value: Any) -> Any:
            if isinstance(value, Derived):
                return value.to_dict()
            if isinstance(value, AxisSpectrum):
                return {key: plain(own) for key, own in vars(value).items()}
            if isinstance(value, np.ndarray):
                return np.where(np.isfinite(value), value, np.array(None)).tolist()
            if isinstance(value, Note):
                return {"code": value.code, "text": value.text}
            return [*map(plain, value)] if isinstance(value, tuple) else value

        return {"calibration": "trap"} | {key: plain(own) for key, own in vars(self).items()}

    def __repr__(self) -> str:
        return "\n".join([*summary(self), "", *map(bullet, self.notes)])


def summary(found: TrapCalibration) -> list[str]:
    """The lines of text that come before the notes."""
    points = f"{counted(found.n_points, 'point')} at {found.sampling_rate:.6g} Hz"
    lines = [f"Trap calibration at {found.temperature:g} K, from {points}"]
    for axis, (name, spectrum) in enumerate(zip(found.names, found.spectra, strict=True)):
        rows = {}
        for key, (title, unit, size) in QUANTITIES.items():
            number = getattr(found, key)
            is_length = not found.sensitivity.stderr[axis]
            if number is None or np.isnan(number.value[axis]) or (is_length and "{}" in unit):
                continue
            own, unit = number[axis], unit.format(found.signal_unit or "unit")
            own = Derived(
                own.value / size, own.stderr / size, own.low / size, own.high / size, own.level
            )
            rows[title + f" in {unit}" * bool(unit)] = (
                str(own) if own.stderr else f"{own.value:.4g}"
            )
        rows["Band in Hz"] = "{:.5g} to {:.5g}".format(*spectrum.band)
        rows["Detector"] = ", ".join(spectrum.filters) or "no filter"
        rows["Reduced deviance"] = f"{spectrum.reduced_deviance:.2f}, p = {spectrum.p_value:.2g}"
        width = max(map(len, rows))
        lines += ["", *[f"Axis {name!r}"] * (len(found.names) > 1)]
        lines += [f"{title:{width}}  {text}" for title, text in rows.items()]
    return lines
