"""The equation of motion at given parameters, and what a step of it takes and gives."""

from __future__ import annotations

from enum import Flag, auto
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from langevinfit.data.points import Covariates
from langevinfit.numerics.algebra import contiguous
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.terms.functions.function import Hessians, Local
from langevinfit.terms.functions.polynomial import Coefficients, Polynomial

if TYPE_CHECKING:  # so that editing the model recompiles no kernel
    from langevinfit.model.parameters import Values
    from langevinfit.model.statespace import StateSpaceModel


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

    def at(self, points: Ints) -> Interval:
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


class Equation:
    """The force and the diffusion, as fields over Gaussian states."""

    def __init__(self, model: StateSpaceModel, values: Values, curvature: bool = True) -> None:
        """Without `curvature`, the force is taken at the mean and not averaged over the state."""
        self.layout, self.drift, self._curvature = model.layout, model.drift, curvature
        self.force, self._theta = model.drift.field(values["theta"]), values["theta"]
        self.diffusion, self.bends = model.diffusion.field(values), model.bends

    @cached_property
    def hessians(self) -> Hessians:
        return self.drift.hessians(self._theta)

    @cached_property
    def polynomial(self) -> Coefficients | None:
        """The force, if it is a polynomial whose steps one kernel can take."""
        plain = self._curvature and not self.diffusion
        drift = self.drift
        return drift.coefficients(self._theta) if plain and isinstance(drift, Polynomial) else None

    def stage(
        self, z: Floats, cov: Floats, covariates: Covariates, of_F: bool, of_D: bool = False
    ) -> Stage:
        """With the terms of the force, and of D, if they are asked for."""
        n = self.layout.size
        own = contiguous(cov[:n, :n]) if self._curvature else np.zeros((n, *z[:n].shape))
        noise = self.diffusion.field(z[:n], own, covariates, of_D) if self.diffusion else None
        return Stage(z, cov, self.force(z[:n], own, covariates, of_F), noise)
