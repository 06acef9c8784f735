"""The equation of motion at given parameters, and what any discretiser makes of it."""

from abc import ABC, abstractmethod
from enum import Flag, auto
from typing import NamedTuple

import numpy as np

from langevinfit.data.points import Covariates
from langevinfit.discretise.transition import Transition
from langevinfit.model.parameters import Values
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics.algebra import contiguous
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.terms.functions.function import Local


class Want(Flag):
    """The optional parts of a `Transition`."""

    NOTHING = 0
    THETA = auto()  # B
    JACOBIAN = auto()  # dQ by each entry of dF/dz, after dQ by each parameter of D
    SKEW = auto()
    HELD = auto()  # no derivatives by the parameters of D, so they may be left out of dQ


class Interval(NamedTuple):
    """Gaussian states N(z, cov), each about to move for some time."""

    z: Floats  # (N, points)
    cov: Floats  # (N, N, points)
    covariates: Covariates  # at the start
    span: Floats  # (points,)
    D: Floats  # (d, d) or (d, d, points); unused if the diffusion has a field
    gradient: Floats | None = None  # (coordinates, n, points), of that D, which skews the state

    def at(self, points: Ints) -> "Interval":
        """D must be given for each point."""
        z, cov, span, D = (part.take(points, -1) for part in (self.z, self.cov, self.span, self.D))
        gradient = None if self.gradient is None else self.gradient.take(points, -1)
        return Interval(z, cov, self.covariates.at(points), span, D, gradient)


class Stage(NamedTuple):
    """A Gaussian state, with the force and any varying D averaged over it."""

    z: Floats  # (N, points)
    cov: Floats  # (N, N, points)
    force: Local
    noise: Local | None  # D, packed


class Discretiser(ABC):
    """Carries Gaussian states over intervals of time, all points at once.

    While the shutter is open, the state has further components that average what is measured.
    """

    def __init__(self, model: StateSpaceModel, values: Values, curvature: bool = True) -> None:
        """Without `curvature`, the force is taken at the mean and not averaged over the state."""
        self.layout, self.drift, self._curvature = model.layout, model.drift, curvature
        self.force = model.drift.field(values["theta"])
        self.diffusion, self.bends = model.diffusion.field(values), model.bends
        self._averaged = self.layout.dim if model.observation.matrix is None else self.layout.size
        self.most_substeps = 1  # the largest count used so far

    @abstractmethod
    def advance(self, interval: Interval, want: Want, gate: Floats | None = None) -> Transition:
        """Carry each state over its span. One that runs away, or is too stiff, ends at NaN.

        `gate` is 1 / exposure while the shutter is open, and None while it is shut.
        """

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

    def stage(
        self, z: Floats, cov: Floats, covariates: Covariates, of_F: bool, of_D: bool = False
    ) -> Stage:
        """With the terms of the force, and of D, if they are asked for."""
        n = self.layout.size
        own = contiguous(cov[:n, :n]) if self._curvature else np.zeros((n, *z[:n].shape))
        noise = self.diffusion.field(z[:n], own, covariates, of_D) if self.diffusion else None
        return Stage(z, cov, self.force(z[:n], own, covariates, of_F), noise)
