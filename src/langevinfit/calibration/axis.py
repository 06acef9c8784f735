"""The calibration of one axis: from its signal to estimates with intervals, and notes."""

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from langevinfit.calibration.band import Search, search
from langevinfit.calibration.detectors import Candidate, contenders, interval, simplest
from langevinfit.calibration.experiment import Experiment, Law
from langevinfit.calibration.model import CORNER, DIODE, EXPOSURE, NOISE, SHARE, SIZE, D, Setup
from langevinfit.calibration.periodogram import Periodogram, Range
from langevinfit.calibration.result import POOR_FIT, AxisSpectrum
from langevinfit.calibration.sampling import Clock, Signal
from langevinfit.calibration.steadiness import Stretches
from langevinfit.calibration.whittle import FARTHEST, Fitted, peak
from langevinfit.checks import normal_quantile
from langevinfit.errors import NotIdentifiableError
from langevinfit.notes import Note
from langevinfit.numerics.arrays import Floats
from langevinfit.results.derived import Derived

_PLACES = np.eye(SIZE)
_FLAT = 25.0  # in deviance: a trap that gains less over white noise may be chance
_WORTH_SAYING = 1e-3  # a relative change
_MOST_LISTED = 8  # lines


class Choices(NamedTuple):
    """The options of `calibrate_trap` that concern the spectrum, with frequencies in Hz."""

    band: Range | None
    exclude: list[Range]
    lines: bool
    diode: bool | tuple[float, float] | None  # or its corner and the share that is instant
    level: float


@dataclass(frozen=True)
class AxisCalibration:
    numbers: dict[str, Derived]
    spectrum: AxisSpectrum
    notes: list[Note]


def calibrate_axis(
    signal: Signal, clock: Clock, experiment: Experiment, axis: int, choices: Choices
) -> AxisCalibration:
    """Fit the spectrum of this axis's signal, which is overwritten."""
    step = clock.step * experiment.second
    units = np.array([1.0, signal.scale**2]) / step  # of the corner and of D

    def per_sample(own: Range) -> Range:
        return own[0] * step, own[1] * step

    diode = choices.diode
    diode = (diode[0] * step, diode[1] ** 2) if isinstance(diode, tuple) else diode
    camera = experiment.imaged or clock.exposure is not None
    setup = Setup(step, clock.exposure, diode, experiment.inertia(axis, units[1]), camera)
    stretches, band = Stretches.of(signal.runs), choices.band and per_sample(choices.band)
    excluded = [*map(per_sample, choices.exclude)]
    now = search(Periodogram.of(signal.runs), setup, band, excluded, choices.lines)
    best, quantile = simplest(now.found[0].fitted), normal_quantile(choices.level)
    _check_trapped(best)

    (reduced, chance), (scatter, spread) = best.goodness, stretches.scatter(now.blocks, now.drifts)
    misfit = max(reduced, 1.0) if chance < POOR_FIT else 1.0
    # A draw for the missing samples loses their information, and adds as much noise again.
    dispersion = max(misfit, scatter) * (1 + signal.filled) / (1 - signal.filled)
    rise = dispersion * quantile**2

    @cache
    def reach(corner: float, diffusion: float) -> Floats:
        return _reach(now.found, best, corner * _PLACES[CORNER] + diffusion * _PLACES[D], rise)

    if not np.isfinite([reach(1.0, 0.0), reach(0.0, 1.0)]).all():
        raise _unbounded(best, step)
    values, numbers = _values(best, experiment, axis, units), {}

    def shifts(other: Experiment) -> dict[str, float]:
        """How the logarithm of each quantity changes under other assumptions."""
        if other == experiment:
            return dict.fromkeys(values, 0.0)
        model = replace(best.model, setup=replace(setup, bead=other.inertia(axis, units[1])))
        refitted = peak(Fitted.at(model, best.blocks, best.bounds, best.values))
        changed = _values(refitted, other, axis, units)
        return {name: np.log(changed[name] / value) for name, value in values.items()}

    by_radius = shifts(experiment.with_smaller_bead())
    by_wall = shifts(replace(experiment, expanded=experiment.wall_distance < np.inf))
    for name, law in experiment.laws(axis).items():
        own = np.zeros(2)
        if law.corner:
            own = reach(1.0, law.D)
        elif law.D:
            own = abs(law.D) * reach(0.0, 1.0)[:: int(np.sign(law.D))]
        own = own + np.maximum([-by_wall[name], by_wall[name]], 0.0)
        own = np.hypot(own, quantile * by_radius[name])
        numbers[name] = _from_logarithm(values[name], own, choices.level)
    numbers |= _diode(now.found, best, step, rise, choices.level)

    notes = [*signal.notes, *_band_notes(now, step, given=band is not None)]
    if abs(change := np.expm1(by_wall["stiffness"])) > _WORTH_SAYING:
        text = (
            "The usual approximation for inertia along a wall, by Tolic-Noerrelykke et al. (2006), "
            f"would change the stiffness by {change:+.1%}. The intervals span both."
        )
        notes.append(Note("wall theory", text))
    rivals = contenders(now.found, rise)
    if any(own.values[DIODE] < 0 for own, _ in rivals):
        text = (
            "The spectrum has two corners, and the lower may be the diode's, so the intervals "
            "allow for that. Measure the diode in a weaker trap, and give it as diode=."
        )
        notes.append(Note("alike corners", text))
    if scatter > 1:
        text = (
            f"The variance differs by {spread:.0%} between the tracks or over time, so the result "
            "is an average, and its errors are widened. Calibrate each steady part on its own."
        )
        notes.append(Note("unsteady", text))
    if chance < POOR_FIT:
        text = (
            "The model does not describe the spectrum, so the result may be biased by more than "
            "its errors, though they are widened. The radius or the wall's distance may be wrong, "
            "the fluid viscoelastic, or the band too wide. Look at the residuals."
        )
        notes.append(Note("poor fit", text))
    return AxisCalibration(numbers, _spectrum(now, best, step, signal.scale), notes)


def _values(fitted: Fitted, experiment: Experiment, axis: int, units: Floats) -> dict[str, float]:
    corner, diffusion = units * np.exp(fitted.values[[CORNER, D]])

    def value(law: Law) -> float:
        return float(law.factor * corner**law.corner * diffusion**law.D)

    return {name: value(law) for name, law in experiment.laws(axis).items()}


def _from_logarithm(value: float, reach: Floats, level: float) -> Derived:
    """The error is the interval's longer arm in the logarithm, over the normal quantile."""
    stderr = value * np.minimum(reach, FARTHEST).max() / normal_quantile(level)
    low, high = value * np.exp(reach * [-1, 1])
    return Derived(np.array(value), stderr, low, high, level)


def _diode(
    found: list[Candidate], best: Fitted, step: float, rise: float, level: float
) -> dict[str, Derived]:
    """The diode's corner and its instant share, if the best detector has one."""
    if not best.model.detector.diode:
        return {}
    if isinstance(given := best.model.setup.diode, tuple):
        (corner, share), reach, shares = given, np.zeros(2), np.full(2, given[1])
    else:
        found = [own for own in found if own.fitted.model.detector.diode]
        logarithm, share = _PLACES[CORNER] + _PLACES[DIODE], best.values[SHARE]
        corner, reach = np.exp(logarithm @ best.values), _reach(found, best, logarithm, rise)
        shares = np.clip(share + _reach(found, best, _PLACES[SHARE], rise) * [-1, 1], 0, 1)
    instant, (low, high) = np.sqrt(share), np.sqrt(shares)
    stderr = max(instant - low, high - instant) / normal_quantile(level)
    return {
        "diode_corner": _from_logarithm(corner / step, reach, level),
        "diode_share": Derived(instant, stderr, low, high, level),
    }


def _reach(found: list[Candidate], best: Fitted, combination: Floats, rise: float) -> Floats:
    """How far the interval of a combination of the parameters goes from the best, down and up."""
    ends = np.array(interval(found, combination, rise))
    return np.maximum((ends - combination @ best.values) * [-1, 1], 0.0)


def _check_trapped(best: Fitted) -> None:
    power, number = best.blocks.power, best.blocks.number
    flat = -2 * number @ np.log(power / np.average(power, weights=number))
    if flat < best.deviance + _FLAT:
        raise NotIdentifiableError(
            "The spectrum is flat, so the signal is noise, or the bead relaxes between samples. "
            "Sample faster, and check the choice of coords= and of band=."
        )


def _unbounded(best: Fitted, step: float) -> NotIdentifiableError:
    low, high = best.blocks.frequency[[0, -1]] / step
    return NotIdentifiableError(
        f"The spectrum from {low:.3g} to {high:.3g} Hz does not fix a corner. The bead may be "
        "free, or the trap too weak or too stiff for this recording. Record for longer or sample "
        "faster, and let any band= reach to both sides of the corner."
    )


def _spectrum(now: Search, best: Fitted, step: float, scale: float) -> AxisSpectrum:
    blocks, unit, detector = now.blocks, 2 * step * scale**2, best.model.detector
    exposure = best.model.setup.exposure
    present = {
        "aliasing": detector.aliased,
        "blur": best.values[EXPOSURE] if exposure is None else exposure,
        "diode": detector.diode,
        "low-pass": detector.low_pass,
        "cut-off": now.cut_off,
        "noise": best.values[NOISE],
    }
    used = np.isin(blocks.frequency, best.blocks.frequency)
    model, residuals = np.full((2, len(used)), np.nan)
    model[used], residuals[used] = unit * best.spectrum, best.residuals
    return AxisSpectrum(
        blocks.frequency / step,
        unit * blocks.power,
        blocks.number,
        model,
        residuals,
        (float(best.blocks.low[0] / step), float(best.blocks.high[-1] / step)),
        tuple(sorted(frequency / step for frequency in now.lines)),
        tuple(name for name, is_there in present.items() if is_there),
        *best.goodness,
    )


def _band_notes(now: Search, step: float, given: bool) -> list[Note]:
    notes, (low, high) = [], np.divide(now.band, step)
    if now.cut_off and not given:
        text = f"The spectrum is cut off steeply, so nothing over {now.cut_off / step:.5g} Hz is"
        notes.append(Note("cut-off", f"{text} fitted."))
    if now.drifts:
        text = "Slow drift adds power at low frequencies, and is fitted"
        notes.append(Note("drift", text + f" above {low:.3g} Hz" * (low > 0 and not given) + "."))
    if lines := [f"{frequency / step:.5g}" for frequency in sorted(now.lines)]:
        more = f", and {len(lines) - _MOST_LISTED} more" * (len(lines) > _MOST_LISTED)
        text = f"Spectral lines were left out at {', '.join(lines[:_MOST_LISTED])} Hz{more}."
        notes.append(Note("lines", text))
    if now.narrowed:
        text = f"The model fails outside {low:.5g} to {high:.5g} Hz, so the band was narrowed."
        notes.append(Note("band narrowed", text))
    return notes
