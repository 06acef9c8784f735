"""Whittle's likelihood of a spectrum: its peak within bounds, and its profile."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dposv
from scipy.special import chdtrc, digamma

from langevinfit.calibration.model import CORNER, SIZE, D, Model
from langevinfit.calibration.periodogram import Blocks
from langevinfit.numerics.arrays import Floats, Mask

FARTHEST = np.log(30.0)  # an interval that reaches beyond this factor is open
_TOLERANCE = 0.004  # in deviance, which is a sixteenth of a standard error
_MOST_STEPS = 60
_RIDGE = 1e-7  # the least damping, for parameters that stand in for each other
_LONGEST_STEP = 1.0  # in the logarithm of the corner or of D


@dataclass(frozen=True)
class Fitted:
    """A model at some parameters, and how far it is from the blocks of a periodogram."""

    model: Model
    blocks: Blocks
    bounds: Floats  # (2, SIZE); a parameter is fixed where they are equal
    values: Floats
    spectrum: Floats
    slopes: Floats
    deviance: float  # twice the log-likelihood that a perfect model would gain

    @classmethod
    def at(cls, model: Model, blocks: Blocks, bounds: Floats, values: Floats) -> "Fitted":
        values = np.minimum(np.maximum(values, bounds[0]), bounds[1])
        spectrum, slopes = model.evaluate(values)
        ratio = blocks.power / spectrum
        deviance = 2 * float(blocks.number @ (ratio - 1 - np.log(ratio)))
        return cls(model, blocks, bounds, values, spectrum, slopes, deviance)

    def moved(self, values: Floats) -> "Fitted":
        return Fitted.at(self.model, self.blocks, self.bounds, values)

    def holding(self, fixed: Mapping[int, float]) -> "Fitted":
        """The peak with these parameters fixed."""
        bounds = self.bounds.copy()
        bounds[:, [*fixed]] = [*fixed.values()]
        if all(self.values[place] == value for place, value in fixed.items()):
            return replace(self, bounds=bounds)
        return peak(Fitted.at(self.model, self.blocks, bounds, self.values))

    def on(self, blocks: Blocks) -> "Fitted":
        """The peak for other blocks."""
        model = replace(self.model, frequency=blocks.frequency)
        return peak(Fitted.at(model, blocks, self.bounds, self.values))

    @cached_property
    def normal_equations(self) -> tuple[Floats, Floats]:
        """Fisher's information and the score."""
        relative = self.slopes / self.spectrum
        weighted = relative * self.blocks.number
        return weighted @ relative.T, weighted @ (self.blocks.power / self.spectrum - 1)

    @property
    def free(self) -> Mask:
        return self.bounds[0] < self.bounds[1]

    @property
    def inside(self) -> Mask:
        """Which parameters are not at a bound."""
        return (self.bounds[0] < self.values) & (self.values < self.bounds[1])

    @property
    def residuals(self) -> Floats:
        """Each block's as a standard normal variate, by Wilson and Hilferty's cube root."""
        variance = 1 / (9 * self.blocks.number)
        return (np.cbrt(self.blocks.power / self.spectrum) - 1 + variance) / np.sqrt(variance)

    @cached_property
    def goodness(self) -> tuple[float, float]:
        """The deviance over its expectation, and the chance of one as large."""
        number, fitted = self.blocks.number, int(self.inside.sum())
        expected = 2 * number @ (np.log(number) - digamma(number)) - fitted
        freedom = len(number) - fitted
        reduced = float(self.deviance / expected)
        return reduced, float(chdtrc(freedom, reduced * freedom))


def peak(start: Fitted, rival: float = np.inf, held: Floats | None = None) -> Fitted:
    """Maximise the likelihood by Fisher scoring with Marquardt's damping.

    rival: a deviance. The search ends early once it is plain that this one cannot be reached.
    held: a combination of the parameters that keeps its value.
    """
    now, damping = start, _RIDGE
    for _ in range(_MOST_STEPS):
        step, gain = _step(now, damping, held)
        if gain < _TOLERANCE or (damping < 1e-2 and now.deviance - 30 * gain > rival):
            break
        trial = now.moved(now.values + step)
        gained = now.deviance - trial.deviance
        if not gained > gain / 4:
            damping = max(10 * damping, 1e-4)
        elif gained > gain / 2:
            damping = max(damping / 10, _RIDGE)
        if gained > 0:
            now = trial
    return now


def _step(
    now: Fitted, damping: float, held: Floats | None = None, change: float = 0.0
) -> tuple[Floats, float]:
    """The step to the peak of the quadratic within the bounds, and the deviance that it gains.

    The combination `held` moves by `change`. Bounds are taken up and released one at a time.
    """
    information, score = now.normal_equations
    scale = np.sqrt(information.diagonal())
    usable = now.free & (scale > 1e-9)
    scale = np.where(usable, scale, 1.0)
    matrix, pull = information / scale / scale[:, None], score / scale
    matrix.flat[:: SIZE + 1] += damping
    if held is not None:
        direction = held / scale
        stiff = 1e5 / (direction @ direction)  # a penalty that leaves no slack to speak of
        matrix += stiff * direction * direction[:, None]
        pull = pull + stiff * change * direction
    low, high = (now.bounds - now.values) * scale
    step, moving = np.zeros(SIZE), usable & (now.inside | ((pull > 0) == (high > 0)))
    for _ in range(2 * SIZE):
        more = np.zeros(SIZE)
        if moving.any():
            more[moving] = dposv(matrix[moving][:, moving], (pull - matrix @ step)[moving])[1]
        target = step + more
        if (beyond := np.flatnonzero((target < low) | (target > high))).size:
            ends = np.where(more > 0, high, low)[beyond]
            shares = (ends - step[beyond]) / more[beyond]
            first = shares.argmin()
            step += shares[first] * more
            step[beyond[first]], moving[beyond[first]] = ends[first], False
            continue
        step = target
        inward = (pull - matrix @ step) * np.where(step >= high, -1, 1) * (usable & ~moving)
        if inward.max() < 1e-6:
            break
        moving[inward.argmax()] = True
    # A step to a bound overshoots it slightly, so that rounding cannot leave it just inside.
    step = np.where(moving, step, step * (1 + 1e-12)) / scale
    if not change:
        step /= max(abs(step[CORNER]), abs(step[D]), _LONGEST_STEP) / _LONGEST_STEP
    return step, float(2 * score @ step - step @ information @ step)


def _standard_error(fitted: Fitted, combination: Floats) -> float:
    """The first-order error of a combination of the parameters, with those at a bound held."""
    information = fitted.normal_equations[0]
    used = (fitted.inside | (combination != 0)) & (information.diagonal() > 0)
    scale = np.sqrt(information.diagonal()[used])
    matrix = information[used][:, used] / scale / scale[:, None] + _RIDGE * np.eye(len(scale))
    direction = combination[used] / scale
    return float(np.sqrt(direction @ np.linalg.solve(matrix, direction)))


def profile_end(fitted: Fitted, combination: Floats, rise: float) -> float:
    """The greatest value of a combination at which the deviance can be within `rise` of the peak's.

    It is infinite if the profile stays below that for `FARTHEST`, or up to a bound.
    """
    origin, wanted = float(combination @ fitted.values), np.sqrt(rise)
    inner, inner_root, outer, outer_root = 0.0, 0.0, np.inf, np.inf
    base, distance = fitted, min(wanted * _standard_error(fitted, combination), 0.3)
    for _ in range(20):
        change = origin + distance - float(combination @ base.values)
        trial = base.moved(base.values + _step(base, 100 * _RIDGE, combination, change)[0])
        trial = peak(trial, held=combination)
        root = np.sqrt(max(trial.deviance - fitted.deviance, 0.0))
        reached = float(combination @ trial.values) - origin
        if abs(root - wanted) < 0.04 * wanted:
            return origin + reached * wanted / root
        if root > wanted:
            outer, outer_root = distance, root
        elif distance >= FARTHEST or reached < 0.9 * distance:
            return np.inf
        else:
            base, inner, inner_root = trial, distance, root
        if outer < np.inf:
            share = (wanted - inner_root) / (outer_root - inner_root)
            distance = inner + min(max(share, 0.1), 0.95) * (outer - inner)
        else:
            distance = min(distance * wanted / max(root, wanted / 3), distance + 0.5, FARTHEST)
    return origin + distance
