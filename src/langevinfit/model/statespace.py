"""The one statement of the model, which every estimator and every diagnostic reads."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from langevinfit.data.layout import Layout
from langevinfit.data.points import Points
from langevinfit.model.anchor import Anchor
from langevinfit.model.diffusion import Diffusion
from langevinfit.model.initial import InitialLaw
from langevinfit.model.memory import Memory
from langevinfit.model.observation import Observation
from langevinfit.model.parameters import Block, Parameters, Values
from langevinfit.model.population import Population
from langevinfit.model.states import States
from langevinfit.model.tie import Tie
from langevinfit.numerics.arrays import Floats
from langevinfit.terms.functions.function import Function, Zero


class Integration(NamedTuple):
    """How the equation is turned into steps from frame to frame."""

    method: str = "auto"  # "rk4" or "euler"; or exact for a linear model, and else "rk4"
    n_substeps: int | None = None  # None: as many as each interval needs
    # Multiplies the longest substep, for data so precise that the integrator's error would show.
    refinement: float = 1.0


class Directions(NamedTuple):
    """The few ways in which parameters move the covariances, in place of all the entries."""

    of_D: Floats  # (derivatives of the diffusion, its parameters)
    further: Floats  # (those derivatives and then the entries of dF/dz, directions)
    by_theta: Floats  # (directions, theta), how far each of theta moves in them

    def of(self, dQ: Floats) -> Floats:
        """From derivatives by all that, or by the diffusion alone: (N, N, derivatives, runs)."""
        mix = self.of_D
        if dQ.shape[2] > len(mix):
            mix = np.hstack(
                [np.pad(mix, ((0, len(self.further) - len(mix)), (0, 0))), self.further]
            )
        return mix.T @ dQ


@dataclass(frozen=True, eq=False)
class StateSpaceModel:
    """dz = f(z, t; theta) dt + noise of diffusion D(z), and y = H z + noise; in standard units.

    It holds no data and no values of parameters. Each part declares its own blocks of them.
    """

    layout: Layout
    drift: Function  # the force on the forced components; its parameters are the block "theta"
    diffusion: Diffusion
    observation: Observation
    initial: InitialLaw
    integration: Integration = field(default_factory=Integration)
    bends: bool = False  # whether the filter follows the skew that the force's curvature builds up
    states: States | None = None  # with several, the switching filter takes the place of the usual
    population: Population | None = None  # the law of the parameters that differ by track
    memory: Memory | None = None  # the filter then runs on this model's `Extension`
    directions: Directions | None = None  # of such an extension
    anchor: Anchor | None = None  # by which the first state of hidden coordinates follows theta
    tie: Tie | None = None  # of the parameters that the drift and the diffusion share

    @classmethod
    def plain(cls, layout: Layout, drift: Function) -> StateSpaceModel:
        """With a constant D, the positions measured sharply, and a standard normal first state."""
        initial = InitialLaw(np.zeros(layout.size), np.eye(layout.size), np.eye(layout.dim))
        diffusion = Diffusion(layout.n_forced, hidden=len(layout.hidden))
        return cls(layout, drift, diffusion, Observation(layout.dim), initial)

    def parameters(self, **values: Any) -> Parameters:
        """Every block, with its prior and its constraints. Matrices are given packed."""
        blocks = {"theta": Block(np.zeros(self.drift.n_params))} | self.diffusion.blocks()
        blocks |= self.observation.blocks() | self.initial.blocks()
        blocks |= self.states.blocks() if self.states else {}
        blocks |= self.population.blocks() if self.population else {}
        blocks |= self.memory.blocks() if self.memory else {}
        for name, value in values.items():
            if name not in blocks or np.shape(value) != blocks[name].value.shape:
                raise ValueError(f"This model has no block {name!r} of shape {np.shape(value)}.")
        given = {name: np.asarray(value, float) for name, value in values.items()}
        return Parameters(blocks, self.tie).with_values(given)

    def anchored(self, values: Values) -> StateSpaceModel:
        """With the law of the first state at these values."""
        if not self.anchor:
            return self
        law = self.anchor.moved(self.initial, self.drift, values["theta"])
        return replace(self, initial=law, anchor=None)

    def integrated(self, **settings: Any) -> StateSpaceModel:
        """With these fields of its `Integration` changed."""
        return replace(self, integration=self.integration._replace(**settings))

    @property
    def is_linear(self) -> bool:
        """Whether dz = (A z + b) dt + noise, with A, b, D and Lambda the same everywhere."""
        affine = not self.drift.curved and not self.drift.covariates
        return affine and type(self.diffusion) is Diffusion and not self.observation.profile

    @property
    def has_states(self) -> bool:
        """Whether it has more than one."""
        return self.states is not None and self.states.n > 1

    @property
    def has_temperature(self) -> bool:
        """Whether the block "D" holds the velocity's covariance, as under friction with memory."""
        return bool(self.memory and self.memory.thermal and self.layout.inertia)

    @property
    def forceless(self) -> StateSpaceModel:
        """A free particle, whose filter needs no linearisation points, and so gives the first."""
        return replace(
            StateSpaceModel.plain(self.layout, Zero(self.layout.n_forced)),
            observation=replace(self.observation, fits_exposure=False, profile=None),
            initial=replace(self.initial, degree=0),
        )

    def jacobians(self, theta: Floats, points: Points) -> Floats:
        """A = d(dz/dt)/dz at these points, (n, n, points)."""
        return self.layout.jacobian(self.drift.at(theta, points).jacobian)

    def mean_slopes(self, theta: Floats, points: Points) -> Floats:
        """How each of theta moves the mean of dF/dz over these points, (forced * n, theta)."""
        return np.concatenate(self.drift.mean_slopes(theta, points))

    def nonlinearity(self, theta: Floats, points: Points) -> float:
        """The standard deviation of A over these points: the rate at which a Gaussian deforms."""
        root = np.linalg.cholesky(np.atleast_2d(np.cov(points.states)))
        A = self.jacobians(theta, points)
        if self.drift.covariates:  # at the same times and inputs, so that only the state differs
            others = points._replace(states=np.roll(points.states, points.size // 3, axis=1))
            uneven = (A - self.jacobians(theta, others)) / np.sqrt(2)
        else:
            uneven = A - A.mean(axis=-1, keepdims=True)
        whitened = np.einsum(
            "ia,abk,bj->ijk", np.linalg.inv(root), uneven, root, optimize=len(A) > 3
        )
        return float(np.sqrt(np.sum(whitened**2) / A.shape[-1]))
