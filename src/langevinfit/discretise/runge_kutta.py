"""The steps of any model: Runge-Kutta steps, as many as each interval needs."""

from functools import partial

import numpy as np

from langevinfit.discretise.equation import Equation, Interval, Want
from langevinfit.discretise.fused import FusedSteps
from langevinfit.discretise.rate import FEW, Limits, arrive, divide, rate
from langevinfit.discretise.step import SCHEMES, step
from langevinfit.discretise.transition import Transition
from langevinfit.model.parameters import Values
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics.algebra import contiguous, per_point
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.simd import BATCH, padded
from langevinfit.numerics.spares import Spares
from langevinfit.numerics.work import count_substeps

_SMALL = 500  # terms times components squared: a force whose room is kept between passes
_SPARES = Spares[FusedSteps]()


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
        method, n_substeps, refinement = model.integration
        self._scheme = SCHEMES["rk4" if method == "auto" else method]
        longest = float(self._scheme.step_limit * refinement)
        # A single Euler step would not carry the force into a position that has inertia.
        fewest = 2.0 if method == "euler" else 1.0
        self.limits = Limits(longest, float(max(least_rate, longest / longest_step)), fewest)
        if n_substeps is not None:
            self.limits = Limits(np.inf, 0.0, float(n_substeps))
        self._averaged = self.layout.dim if model.observation.matrix is None else self.layout.size
        self.most_substeps = 1  # the largest count used so far
        self._spares = Spares[FusedSteps]()

    @property
    def fuses(self) -> bool:
        """Whether one kernel can take all the substeps."""
        return self._scheme is SCHEMES["rk4"] and self.polynomial is not None

    def phases(self, interval: Interval, want: Want, exposure: Floats | None) -> list[Transition]:
        """Over each of the `shutter_phases` in turn."""
        (z, cov, covariates, whole, _, _), D, found = interval, interval[4:], list[Transition]()
        if exposure is not None:
            more = 0, self._averaged
            z, cov = np.pad(z, (more, (0, 0))), np.pad(cov, (more, more, (0, 0)))
        *dark, (last, gate) = shutter_phases(whole, exposure)
        for span, _ in dark:
            found.append(self.advance(Interval(z, cov, covariates, span, *D), want))
            z, cov, covariates = found[0].end, found[0].cov, covariates.later(span)
        return [*found, self.advance(Interval(z, cov, covariates, last, *D), want, gate)]

    @np.errstate(all="ignore")
    def advance(self, interval: Interval, want: Want, gate: Floats | None = None) -> Transition:
        """Carry each state over its span. One that runs away, or is too stiff, ends at NaN.

        `gate` is 1 / exposure while the shutter is open, and None while it is shut.
        """
        (z, cov, covariates, span, D, gradient), points = interval, len(interval.span)
        D = per_point(D, points) if D.ndim == 2 else D
        gate = np.zeros(points) if gate is None else gate
        interval = Interval(contiguous(z), contiguous(cov), covariates, span, D, gradient)
        if few := 0 < points < BATCH:  # the kernels need a whole one, so the last point is repeated
            again = np.minimum(np.arange(BATCH), points - 1)
            interval, gate = interval.at(again), gate[again]
        if self.fuses and points:
            given = self, len(z), want, gradient is not None
            small = self.drift.n_params * self.layout.size**2 <= _SMALL
            spares = _SPARES if small else self._spares
            with spares.borrowed(FusedSteps.kind(*given), partial(FusedSteps, *given)) as fused:
                fused.take(self, self.limits)
                total, taken = fused(interval, gate)
        else:
            total = self._rest(interval, want, gate, taken := np.zeros(len(gate)))
        self.count(taken[:points], len(z))
        return total.at(np.arange(points)) if few else total

    def count(self, taken: Floats, size: int) -> None:
        """Take note of the substeps that some states of this size have taken."""
        count_substeps(taken, size)
        if (most := int(taken.max(initial=0))) > self.most_substeps:
            self.most_substeps = most

    def _rest(self, interval: Interval, want: Want, gate: Floats, taken: Floats) -> Transition:
        """Points that have arrived take empty steps, until the rest are few enough to split off."""
        (z, cov, covariates, span, D, gradient), total = interval, None
        left = np.array(span, float)
        while True:
            first = self.stage(z, cov, covariates, Want.THETA in want, Want.HELD not in want)
            divide(self.limits, h := rate(first.force.jacobian), left, taken)
            piece = step(self, self._scheme, first, covariates, h, gate, D, gradient, want)
            total = piece if total is None else total.then(piece, overwrite=True)
            z, cov = total.end, total.cov
            if not (under_way := arrive(self.limits, h, left, taken, z, cov)):
                return total
            covariates = covariates.later(h)
            if max(under_way, BATCH) <= FEW * len(left):
                break
        arrived = np.flatnonzero(left == 0)[: max(padded(under_way), BATCH) - under_way]
        rest = np.sort(np.append(np.flatnonzero(left), arrived))  # which fill whole SIMD vectors
        midway = Interval(z, cov, covariates, left, D, gradient).at(rest)
        later = self._rest(midway, want, gate[rest], own := taken[rest])
        taken[rest] = own
        total.put(rest, total.at(rest).then(later, overwrite=True))
        return total


def shutter_phases(span: Floats, exposure: Floats | None) -> list[tuple[Floats, Floats | None]]:
    """Any time before the exposure, and the exposure, with which each span ends. Each comes with
    its gate, as for `advance`."""
    if exposure is None:
        return [(span, None)]
    dark = np.maximum(span - exposure, 0)
    return [(dark, None), (exposure, 1 / exposure)][int(dark.max() <= 1e-12 * exposure.min()) :]
