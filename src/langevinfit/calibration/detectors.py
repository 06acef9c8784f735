"""The detectors that may have shaped a spectrum, each fitted, and the intervals over them all."""

from collections.abc import Iterator
from dataclasses import dataclass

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
_FILTER = 8.0
_LOW_PASS = 10.0  # more than a diode, which is the commoner where the two look alike
_UNSEEN_CUT_OFF = 4.0  # for having no aliases, though the spectrum shows nothing that stops them
_NEEDED = 2.7  # for a parameter that cannot be negative: the one-sided 5% point
_OUT_OF_REACH = 25.0  # behind the best, beyond which a detector is part of no interval
_FASTEST_DIODE = 3.0  # times the sampling rate
_STEEPNESS = 4.0, 24.0  # twice a low-pass filter's order; one of the first order is a diode


@dataclass(frozen=True)
class Candidate:
    """One detector's fit, and the price of its parameters."""

    fitted: Fitted
    price: float

    @property
    def score(self) -> float:
        return self.fitted.deviance + self.price


def candidates(setup: Setup, blocks: Blocks, cut_off: bool) -> list[Candidate]:
    """Fit each detector that the setup allows, and return them with the best first.

    cut_off: whether the spectrum falls so steeply above the band that it has no aliases.
    """
    found, start = list[Candidate](), _start(blocks)
    unknown = setup.diode is None
    for aliased in (False,) if cut_off else (True, False):
        for diode in (True, False) if unknown else (bool(setup.diode),):
            price = _FILTER * (diode and unknown) + _UNSEEN_CUT_OFF * (not aliased and not cut_off)
            found.append(_fit(setup, Detector(aliased, diode), blocks, start, price, found))
            if aliased or cut_off:
                own, values = Detector(aliased, diode, low_pass=True), found[-1].fitted.values
                values = values if found[-1].fitted.goodness[0] < 3 else start
                found.append(_fit(setup, own, blocks, values, price + _LOW_PASS, found))
    return sorted(found, key=lambda candidate: candidate.score)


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

    limit, steady = fitted.deviance + _NEEDED, without_drift(fitted)
    now = steady if steady.deviance < limit else fitted
    return next((own for own in map(now.holding, choices(now)) if own.deviance < limit), now)


def without_drift(fitted: Fitted) -> Fitted:
    return fitted.holding(dict.fromkeys(DRIFT, 0.0))


def interval(found: list[Candidate], combination: Floats, rise: float) -> tuple[float, float]:
    """The range of a combination over all detectors and parameters within `rise` of the best."""
    near = [(own.fitted, left) for own in found if (left := found[0].score + rise - own.score) > 0]
    low, high = (
        max(profile_end(fitted, sign * combination, left) for fitted, left in near)
        for sign in (-1, 1)
    )
    return -low, high
