"""The flow over whole intervals, in as many substeps as each one needs."""

from dataclasses import dataclass

import numpy as np

from langevinfit.algebra import contiguous, product
from langevinfit.arrays import Floats
from langevinfit.flow.drift import Drift
from langevinfit.flow.step import SCHEMES, Transition, Want, step
from langevinfit.models.protocol import When

# Automatic substeps keep rate * h below these. Euler's first-order error needs far shorter ones.
STEP_LIMITS = {"rk4": 0.4, "euler": 0.02}
# A point is lost if its interval spans more relaxation times than this, or if it goes so far.
MAX_SPAN, _FAR = 80.0, 1e4


def rate(A: Floats) -> Floats:
    """About the largest |eigenvalue| of each matrix, from traces: these know no units or axes."""
    square = product(A, A)
    second = np.abs(np.trace(square))
    third, fourth = (np.abs(np.einsum("ijk,jik->k", square, other)) for other in (A, square))
    return np.maximum(
        np.sqrt(np.maximum(second / min(len(A), 2), np.sqrt(fourth))), np.cbrt(third / 2)
    )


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
        d, points = self.drift.dim, len(duration)
        D = np.broadcast_to(D.reshape(d, d, -1), (d, d, points))
        z, spread = contiguous(z), contiguous(spread)
        if exposure is None:
            return self._advance(z, spread, when, duration, np.zeros(points), D, want)

        z, spread = np.pad(z, ((0, d), (0, 0))), np.pad(spread, ((0, d), (0, d), (0, 0)))
        dark = duration - exposure
        if dark.max() <= 1e-12 * exposure.min():
            return self._advance(z, spread, when, exposure, 1 / exposure, D, want)
        before = self._advance(z, spread, when, np.maximum(dark, 0), np.zeros(points), D, want)
        lit = before.end, before.spread, when.later(dark)
        return before.then(self._advance(*lit, exposure, 1 / exposure, D, want))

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
            first = self.drift.stage(z, spread, gate, when, Want.THETA in want)
            count = self._substeps_left(first.A, left, limit, taken)
            h = left / count
            piece = step(self.drift, SCHEMES[self.integrator], z, first, when, h, gate, D, want)
            total = piece if total is None else total.then(piece)
            z, spread, when, taken = total.end, total.spread, when.later(h), taken + 1
            lost = ~(np.sum(z * z, axis=0) + np.abs(np.trace(spread)) < _FAR**2)
            if self.n_substeps is None and taken * limit > MAX_SPAN:
                lost |= count > 1
            z[:, lost] = np.nan
            left = np.where((count > 1) & ~lost, left - h, 0.0)
            self.most_substeps = max(self.most_substeps, taken)
            rest = np.flatnonzero(left)
            if len(rest) <= 0.6 * len(left):
                break
        if rest.size:
            part = total.at(rest)
            midway = part.end, part.spread, when.at(rest)
            later = self._advance(*midway, left[rest], gate[rest], D[..., rest], want, taken)
            for whole, update in zip(total, part.then(later), strict=True):
                whole[..., rest] = update
        return total

    def _substeps_left(self, A: Floats, left: Floats, limit: float, taken: int) -> Floats:
        if self.n_substeps is not None:
            return np.full_like(left, self.n_substeps - taken)
        # A single Euler step would not carry the force into an underdamped position.
        least = 2 - taken if self.integrator == "euler" else 1
        n = self.drift.size
        needed = np.maximum(rate(A[:n, :n]), max(self.least_rate, limit / self.longest_step))
        return np.maximum(np.ceil(needed * left / limit), max(least, 1))
