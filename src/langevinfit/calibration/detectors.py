"""The detectors that may have shaped a spectrum, each fitted, and the intervals over them all."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from langevinfit.calibration.model import (
    CORNER,
    DIODE,
    DRIFT,
    EXPOSURE,
    LOSS,
    NOISE,
    SHARE,
    SIZE,
    STEEPNESS,
    WALK,
    D,
    Detector,
    Model,
    Setup,
)
from langevinfit.calibration.periodogram import Blocks
from langevinfit.calibration.whittle import FARTHEST, Fitted, peak, profile_end
from langevinfit.numerics.arrays import Floats

# Prices in deviance. Chance pays that of a filter's two parameters in under 2% of recordings.
_DIODE = 8.0
_LOW_PASS = 12.0  # more than a diode, which is the commoner where the two look alike
_PERHAPS_CAMERA = 4.0  # on top, if no converter's cut-off shows that the detector is electronic
_FOR_BLUR = 6.0  # off a diode's price in the intervals, where it would take the place of blur
_UNSEEN_CUT_OFF = 4.0  # for having no aliases, though the spectrum shows nothing that stops them
_UNLIKELY = 8.0  # the further lead that a rare detector needs to give the estimates
NEEDED = 3.8  # for a parameter that cannot be negative: the one-sided 2.5% point
_OUT_OF_REACH = 25.0  # behind the best, beyond which a detector is part of no interval
_FASTEST_DIODE = 3.0  # times the sampling rate
_SLOWEST_DIODE = np.log(8.0)  # the trap's corner over the diode's
_ALIKE = np.log(1.7)  # up to this ratio of the two corners, either may be the diode's
_SLOW_DIODE = 20.0  # times the logarithm beyond, so that by a ratio of 2 the data must ask for it
_STEEPNESS = 4.0, 24.0  # twice a low-pass filter's order; one of the first order is a diode


@dataclass(frozen=True)
class Candidate:
    """One detector's fit, and the price of its parameters."""

    fitted: Fitted
    price: float
    handicap: float = 0.0  # counts against it as the best, but not as part of an interval

    @property
    def score(self) -> float:
        return self.fitted.deviance + self.price

    @property
    def rank(self) -> float:
        return self.score + self.handicap


def candidates(setup: Setup, blocks: Blocks, cut_off: bool) -> list[Candidate]:
    """Fit each detector that the setup allows, and return them with the best first.

    cut_off: whether the spectrum falls so steeply above the band that it has no aliases.
    """
    found, start = list[Candidate](), _start(blocks)
    unknown, doubt = setup.diode is None, _PERHAPS_CAMERA * (not cut_off)
    for aliased in (False,) if cut_off else (True, False):
        for diode in (True, False) if unknown else (bool(setup.diode),):
            price = (_DIODE + doubt) * (diode and unknown)
            price += _UNSEEN_CUT_OFF * (not aliased and not cut_off)
            found.append(_fit(setup, Detector(aliased, diode), blocks, start, price, found))
            plain = found[-1].fitted
            if plain.free[DIODE] and plain.values[DIODE] < _SLOWEST_DIODE:
                found.append(_swapped(found[-1]))
            if aliased or cut_off:
                own = Detector(aliased, diode, low_pass=True)
                values = plain.values if plain.goodness[0] < 3 else start
                filtered = _fit(setup, own, blocks, values, price + _LOW_PASS + doubt, found)
                found.append(replace(filtered, handicap=_UNLIKELY))
    if unknown and not cut_off and not setup.camera and _is_blurred(found):
        # Something filters the signal, and an aliased diode looks much like an exposure.
        found = [
            replace(own, price=own.price - _FOR_BLUR, handicap=own.handicap + _FOR_BLUR)
            if own.fitted.model.detector == Detector(aliased=True, diode=True)
            else own
            for own in found
        ]
    return sorted(found, key=lambda candidate: candidate.rank)


def _is_blurred(found: list[Candidate]) -> bool:
    """Whether the detector without filters needs an exposure."""
    plain = next(own.fitted for own in found if own.fitted.model.detector == Detector(aliased=True))
    return plain.holding({EXPOSURE: 0.0}).deviance > plain.deviance + NEEDED


def holding(found: list[Candidate], fixed: dict[int, float]) -> list[Candidate]:
    """Those within reach of the best, refitted with these parameters fixed, with the best first."""
    near = (own for own in found if own.score < found[0].score + _OUT_OF_REACH)
    refitted = (replace(own, fitted=own.fitted.holding(fixed)) for own in near)
    return sorted(refitted, key=lambda candidate: candidate.rank)


def _fit(
    setup: Setup,
    detector: Detector,
    blocks: Blocks,
    start: Floats,
    price: float,
    rivals: list[Candidate],
) -> Candidate:
    lowest, top = blocks.frequency[[0, -1]]
    bounds, start = np.zeros((2, SIZE)), start.copy()
    bounds[:, CORNER] = np.log(lowest) - FARTHEST, np.log(4 * top)
    bounds[:, D] = start[D] - 30, start[D] + 30
    bounds[1, [NOISE, *DRIFT]] = np.inf
    if detector.aliased and setup.exposure is None and not detector.low_pass:
        bounds[1, EXPOSURE] = 1.0
    if detector.diode and not isinstance(setup.diode, tuple):
        bounds[1, [DIODE, SHARE]] = np.log(_FASTEST_DIODE) - min(start[CORNER], -1.0), 1.0
    if detector.low_pass:
        bounds[:, LOSS], bounds[:, STEEPNESS] = (0.0, 1e12), _STEEPNESS
        start[[LOSS, STEEPNESS]] = 0.1, 6.0
    rival = min((own.score for own in rivals), default=np.inf) + _OUT_OF_REACH - price
    model = Model(setup, detector, blocks.frequency, top)
    return Candidate(peak(Fitted.at(model, blocks, bounds, start), rival), price)


def _swapped(usual: Candidate) -> Candidate:
    """The fit in which the lower of the two corners is the diode's.

    Only the fluid's inertia tells it from the usual one, and that faintly.
    """
    fitted = usual.fitted
    bounds, values, apart = fitted.bounds.copy(), fitted.values.copy(), fitted.values[DIODE]
    bounds[:, DIODE] = -_SLOWEST_DIODE, 0.0
    values[[CORNER, D, DIODE]] += apart, 2 * apart, -2 * apart
    values[SHARE] *= np.exp(-2 * apart)
    other = peak(Fitted.at(fitted.model, fitted.blocks, bounds, values))
    price = _SLOW_DIODE * max(apart - _ALIKE, -other.values[DIODE] - _ALIKE, 0.0)
    return Candidate(other, usual.price + price, _UNLIKELY)


def _start(blocks: Blocks) -> Floats:
    """The best Lorentzian with noise and drift on a grid of corners, by the EM algorithm.

    Each block counts for about the same, so that a filter's many ordinates do not move the corner.
    """
    blocks = blocks.at(slice(None, None, 1 + len(blocks.power) // 80))
    f, weights = blocks.frequency, np.minimum(blocks.number, 10.0)
    corners = np.geomspace(f[0], f[-1], 16)[:, None]
    shapes = np.stack(np.broadcast_arrays(1 / (corners**2 + f**2), 1.0, f**-2.0), axis=1)
    shapes /= blocks.power
    sizes = np.array([1.0, 0.1, 0.1]) / shapes.max(axis=2)
    for _ in range(12):
        inverse = 1 / (sizes[:, None] @ shapes)
        sums = shapes @ (np.concatenate([inverse, inverse**2], axis=1) * weights).mT
        sizes *= sums[..., 1] / sums[..., 0]
    ratio = (sizes[:, None] @ shapes)[:, 0]
    best, values = np.argmin((1 / ratio + np.log(ratio)) @ weights), np.zeros(SIZE)
    values[[CORNER, D]] = np.log([corners[best, 0], 2 * np.pi**2 * sizes[best, 0]])
    values[[NOISE, WALK]] = sizes[best, 1:]
    values[[EXPOSURE, DIODE, SHARE]] = 0.5, max(np.log(f[-1] / 3) - values[CORNER], 1.0), 0.3
    return values


def simplest(fitted: Fitted) -> Fitted:
    """The fit without whichever of drift, noise and blur the data do not call for.

    It gives the estimates, which a parameter that can err in one direction only would bias. The
    intervals come from the whole model.
    """

    def choices(now: Fitted) -> Iterator[dict[int, float]]:
        if now.free[EXPOSURE]:
            yield from ({NOISE: 0.0, EXPOSURE: shutter} for shutter in (0.0, 1.0))
        yield {NOISE: 0.0}
        if now.free[EXPOSURE]:
            yield {EXPOSURE: 0.0}

    limit, steady = fitted.deviance + NEEDED, without_drift(fitted)
    now = steady if steady.deviance < limit else fitted
    return next((own for own in map(now.holding, choices(now)) if own.deviance < limit), now)


def without_drift(fitted: Fitted) -> Fitted:
    return fitted.holding(dict.fromkeys(DRIFT, 0.0))


def contenders(found: list[Candidate], rise: float) -> list[tuple[Fitted, float]]:
    """The fits that score within `rise` of the first, each with the deviance that it has left."""
    lefts = (min(found[0].score + rise - own.score, rise) for own in found)
    return [(own.fitted, left) for own, left in zip(found, lefts, strict=True) if left > 0]


def interval(found: list[Candidate], combination: Floats, rise: float) -> tuple[float, float]:
    """The range of a combination over all detectors and parameters within `rise` of the best."""
    near = contenders(found, rise)
    low, high = (
        max(profile_end(fitted, sign * combination, left) for fitted, left in near)
        for sign in (-1, 1)
    )
    return -low, high
