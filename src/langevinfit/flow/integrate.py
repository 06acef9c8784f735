"""The flow over whole intervals, in as many substeps as each one needs."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from langevinfit.algebra import contiguous, per_point
from langevinfit.arrays import Floats
from langevinfit.compiling import bare_kernel
from langevinfit.flow.drift import Drift
from langevinfit.flow.rate import rate
from langevinfit.flow.step import SCHEMES, Want, step
from langevinfit.flow.transition import Transition
from langevinfit.models.protocol import When

# Automatic substeps keep rate * h below these. Euler's first-order error needs far shorter ones.
STEP_LIMITS = {"rk4": 0.4, "euler": 0.02}
# A point is lost if its interval spans more relaxation times than this, or if it goes so far.
MAX_SPAN, _FAR = 80.0, 1e4


@dataclass
class Flow:
    """Integrates a drift. `n_substeps=None` chooses the substeps point by point."""

    drift: Drift
    integrator: str = "rk4"
    n_substeps: int | None = None
    # Multiplies the step limit, for data so precise that the integrator's error would show.
    refinement: float = 1.0
    # The rate is taken to be at least this, since it may vanish at a start and not further on.
    least_rate: float = 0.0
    longest_step: float = np.inf
    most_substeps: int = 0  # the largest count used so far

    @np.errstate(all="ignore")
    def __call__(
        self,
        z: Floats,
        spread: Floats,
        when: When,
        duration: Floats,
        D: Floats,
        want: Want = Want.NOTHING,
        exposure: Floats | None = None,
    ) -> Transition:
        """Flow the cloud N(z, spread) from `when` for `duration`. D is (d, d) or (d, d, points).

        With an `exposure`, d states are appended: the mean of x over that last part of the time.
        A point that runs away, or stiffens without limit, ends at NaN.
        """
        return reduce(Transition.then, self.phases(z, spread, when, duration, D, want, exposure))

    @np.errstate(all="ignore")
    def phases(
        self,
        z: Floats,
        spread: Floats,
        when: When,
        duration: Floats,
        D: Floats,
        want: Want,
        exposure: Floats | None,
    ) -> list[Transition]:
        """The same, apart: the time before the exposure, if there is any, and the exposure."""
        d, points = self.drift.dim, len(duration)
        D = per_point(D, points) if D.ndim == 2 else D
        z, spread, duration = contiguous(z), contiguous(spread), contiguous(duration)
        if exposure is None:
            return [self._advance(z, spread, when, duration, np.zeros(points), D, want)]

        z, spread = np.pad(z, ((0, d), (0, 0))), np.pad(spread, ((0, d), (0, d), (0, 0)))
        dark = duration - exposure
        if dark.max() <= 1e-12 * exposure.min():
            return [self._advance(z, spread, when, exposure, 1 / exposure, D, want)]
        before = self._advance(z, spread, when, np.maximum(dark, 0), np.zeros(points), D, want)
        lit = before.end, before.spread, when.later(dark)
        return [before, self._advance(*lit, exposure, 1 / exposure, D, want)]

    def _advance(
        self,
        z: Floats,
        spread: Floats,
        when: When,
        left: Floats,
        gate: Floats,
        D: Floats,
        want: Want,
        taken: int = 0,
    ) -> Transition:
        """Points that have arrived take empty steps, until the rest are few enough to split off."""
        total, limit = None, STEP_LIMITS[self.integrator] * self.refinement
        while True:
            first = self.drift.stage(z, spread, when, Want.THETA in want)
            h = self._substep(first.force.jacobian, left, limit, taken)
            piece = step(self.drift, SCHEMES[self.integrator], first, when, h, gate, D, want)
            total = piece if total is None else total.then(piece)
            z, spread, taken, left = total.end, total.spread, taken + 1, left - h
            stiff = self.n_substeps is None and taken * limit > MAX_SPAN
            _lose(z, spread, left, stiff)
            if taken > self.most_substeps:
                self.most_substeps = taken
            rest = np.flatnonzero(left)
            when = when.later(h) if rest.size else when
            if len(rest) <= 0.6 * len(left):
                break
        if rest.size:
            part = total.at(rest)
            midway = part.end, part.spread, when.at(rest)
            later = self._advance(*midway, left[rest], gate[rest], D[..., rest], want, taken)
            total.put(rest, part.then(later))
        return total

    def _substep(self, jacobian: Floats, left: Floats, limit: float, taken: int) -> Floats:
        if self.n_substeps is not None:
            return left / (self.n_substeps - taken)
        # A single Euler step would not carry the force into an underdamped position.
        fewest = 2.0 if (self.integrator, taken) == ("euler", 0) else 1.0
        h = rate(jacobian)
        _divide(h, left, limit, max(self.least_rate, limit / self.longest_step), fewest)
        return h


@bare_kernel
def _divide(rates: Floats, left: Floats, limit: float, least_rate: float, fewest: float) -> None:
    """Each rate becomes the longest step within the limit that divides the time left."""
    for k in range(len(left)):
        needed = np.ceil(np.maximum(rates[k], least_rate) * left[k] / limit)
        rates[k] = left[k] / np.maximum(needed, fewest)


@bare_kernel
def _lose(z: Floats, spread: Floats, left: Floats, stiff: bool) -> None:
    """A point that has gone too far, or is not there yet and too `stiff`, ends now at NaN."""
    for k in range(len(left)):
        square, trace = 0.0, 0.0
        for i in range(len(z)):
            square, trace = square + z[i, k] ** 2, trace + spread[i, i, k]
        if not square + abs(trace) < _FAR**2 or (stiff and left[k] > 0):
            left[k] = 0.0
            for i in range(len(z)):
                z[i, k] = np.nan
