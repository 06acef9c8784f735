"""The steps of any model: Runge-Kutta steps, as many as each interval needs."""

from threading import get_ident

import numpy as np

from langevinfit.discretise.equation import Equation, Interval, Want
from langevinfit.discretise.fused import FusedSteps
from langevinfit.discretise.rate import divide, rate
from langevinfit.discretise.step import SCHEMES, step
from langevinfit.discretise.transition import Transition, lose
from langevinfit.model.parameters import Values
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics.algebra import contiguous, per_point
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.simd import BATCH, padded
from langevinfit.numerics.work import count_substep

MAX_SPAN = 80.0  # a point is lost if its interval spans more relaxation times than this
_BLOWN_UP = 1000.0  # or as soon as its present rate would make so many of the time left
_FEW = 0.6  # of the points: once no more are under way, it pays to copy them out


class RungeKutta(Equation):
    """Carries Gaussian states over intervals of time, all points at once.

    While the shutter is open, the state has further components that average what is measured.
    """

    def __init__(
        self,
        model: StateSpaceModel,
        values: Values,
        least_rate: float = 0.0,
        longest_step: float = np.inf,
        curvature: bool = True,
    ) -> None:
        """Rates count as at least `least_rate`: one may vanish at a start and not further on."""
        super().__init__(model, values, curvature)
        method, self._n_substeps, refinement = model.integration
        self._scheme = SCHEMES["rk4" if method == "auto" else method]
        self._limit = self._scheme.step_limit * refinement
        self._least_rate = max(least_rate, self._limit / longest_step)
        self._averaged = self.layout.dim if model.observation.matrix is None else self.layout.size
        self.most_substeps = 1  # the largest count used so far
        self._fused = dict[tuple[int, int, Want, bool], FusedSteps]()  # first by thread

    def phases(self, interval: Interval, want: Want, exposure: Floats | None) -> list[Transition]:
        """Over any time before the exposure, and over the exposure, with which each span ends."""
        if exposure is None:
            return [self.advance(interval, want)]
        (z, cov, covariates, span, _, _), more, D = interval, (0, self._averaged), interval[4:]
        z, cov, before = np.pad(z, (more, (0, 0))), np.pad(cov, (more, more, (0, 0))), []
        if (dark := np.maximum(span - exposure, 0)).max() > 1e-12 * exposure.min():
            before = [self.advance(Interval(z, cov, covariates, dark, *D), want)]
            z, cov, covariates = before[0].end, before[0].cov, covariates.later(dark)
        return [
            *before,
            self.advance(Interval(z, cov, covariates, exposure, *D), want, 1 / exposure),
        ]

    @np.errstate(all="ignore")
    def advance(self, interval: Interval, want: Want, gate: Floats | None = None) -> Transition:
        """Carry each state over its span. One that runs away, or is too stiff, ends at NaN.

        `gate` is 1 / exposure while the shutter is open, and None while it is shut.
        """
        (z, cov, covariates, left, D, gradient), points = interval, len(interval.span)
        D = per_point(D, points) if D.ndim == 2 else D
        gate = np.zeros(points) if gate is None else gate
        z, cov, left = map(contiguous, (z, cov, left))
        interval = Interval(z, cov, covariates, left, D, gradient)
        fused = None
        if self.polynomial and self._scheme is SCHEMES["rk4"] and points:
            key = get_ident(), len(z), want, gradient is not None
            fused = self._fused[key] = self._fused.get(key) or FusedSteps(self, *key[1:])
        if 0 < points < BATCH:  # the kernels need a whole one, so the last point is repeated
            again = np.minimum(np.arange(BATCH), points - 1)
            return self._rest(interval.at(again), want, gate[again], fused).at(np.arange(points))
        return self._rest(interval, want, gate, fused)

    def _rest(
        self, interval: Interval, want: Want, gate: Floats, fused: FusedSteps | None, taken: int = 0
    ) -> Transition:
        """Points that have arrived take empty steps, until the rest are few enough to split off."""
        (z, cov, covariates, left, D, gradient), total = interval, None
        while True:
            count_substep(left, len(z), taken)
            if fused:
                now = Interval(z, cov, covariates, left, D, gradient)
                total, h = fused(now, gate, total, self._limits(taken))
            else:
                first = self.stage(z, cov, covariates, Want.THETA in want, Want.HELD not in want)
                divide(h := rate(first.force.jacobian), left, *self._limits(taken))
                piece = step(self, self._scheme, first, covariates, h, gate, D, gradient, want)
                total = piece if total is None else total.then(piece, overwrite=True)
            z, cov, taken, left = total.end, total.cov, taken + 1, left - h
            z[:, (self._n_substeps is None) & (left * self._limit > _BLOWN_UP * h)] = np.nan
            lose(z, cov, left, self._n_substeps is None and taken * self._limit > MAX_SPAN)
            if taken > self.most_substeps:
                self.most_substeps = taken
            rest = np.flatnonzero(left)
            covariates = covariates.later(h) if rest.size else covariates
            if not rest.size or max(len(rest), BATCH) <= _FEW * len(left):
                break
        if rest.size:
            arrived = np.flatnonzero(left == 0)[: max(padded(len(rest)), BATCH) - len(rest)]
            rest = np.sort(np.append(rest, arrived))  # to fill whole SIMD vectors
            midway = Interval(z, cov, covariates, left, D, gradient).at(rest)
            later = self._rest(midway, want, gate[rest], fused, taken)
            total.put(rest, total.at(rest).then(later, overwrite=True))
        return total

    def _limits(self, taken: int) -> tuple[float, float, float]:
        """For `divide`, after so many substeps."""
        if self._n_substeps is not None:
            return np.inf, 0.0, float(self._n_substeps - taken)
        # A single Euler step would not carry the force into a position that has inertia.
        fewest = 2.0 if self._scheme is SCHEMES["euler"] and not taken else 1.0
        return float(self._limit), float(self._least_rate), fewest
