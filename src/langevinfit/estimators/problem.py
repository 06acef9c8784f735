"""What an estimator is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.estimators.constraints import Bounds, Constraint, project
from langevinfit.estimators.experiment import Experiment
from langevinfit.estimators.information import capped_inverse
from langevinfit.estimators.recording import Recording
from langevinfit.models.combine import conditioned
from langevinfit.models.family import Family
from langevinfit.models.guesses import linear_parameters
from langevinfit.models.jax.model import FLEXIBLE
from langevinfit.models.protocol import Model, Sites
from langevinfit.models.units import Units

if TYPE_CHECKING:
    from langevinfit.estimators.filter.state import FilterState

_BLOCK_BYTES = 100e6  # at most; in smaller blocks, threads spend long waiting for the interpreter


@dataclass(frozen=True, eq=False)
class Unknown:
    """A force or a diffusion that is to be fitted, in standard units."""

    family: Family
    model: Model

    @classmethod
    def of(cls, family: Family, experiment: Experiment) -> Unknown:
        return cls(family, family.standardised(experiment.units, experiment.over_sites))

    @property
    def given(self) -> Floats:
        """The user's starting values, in the user's units; NaN where there is none."""
        return np.array(
            [self.family.start.get(key, np.nan) for key in self.family.free.param_names]
        )

    @cached_property
    def flexible(self) -> bool:
        """Like a neural network: with so many nonlinear parameters, no one optimum stands out."""
        return self.model.n_params > FLEXIBLE and self.family.free.expressions is None

    @property
    def box(self) -> Floats:
        """The bounds that hold for the model's own parameters."""
        own = np.array_equal(self.model.to_user, np.eye(self.model.n_params))
        return np.where(own, self.family.limits, [[-np.inf], [np.inf]])

    def about(self, start: Floats, experiment: Experiment) -> tuple[Unknown, Floats]:
        """A nonlinear model with parameters that are well conditioned here, and its start."""
        if self.model.linear or self.flexible:
            return self, start
        model = conditioned(self.model, start, experiment.over_sites)
        return Unknown(self.family, model), model.from_user(start)

    def weakest(self, sites: Sites) -> Floats:
        """The parameters of a linear model that best cancel its part that is not fitted."""
        zero = np.zeros(self.model.n_params)
        return self._matching(0.0, zero, np.eye(len(zero)), sites)

    def straightened(self, sites: Sites, now: Floats, trial: Floats) -> Floats:
        """Re-solve the parameters that enter linearly, so that a step does what was meant.

        Far from the origin, a step in l of A*exp(-x/l) needs an exponential one in A. The model's
        parameters come first in both vectors.
        """
        p, linear = self.model.n_params, self._enters_linearly
        before, after = (self.model.to_user @ vector[:p] for vector in (now, trial))
        # After a long step, this would only help it on to some plateau.
        if not linear.any() or np.any((np.abs(after - before) > 0.3 * np.abs(before)) & ~linear):
            return trial
        slopes = self.model.sensitivity(now[:p], sites)
        meant = self.model.values(now[:p], sites) + (trial - now)[:p] @ slopes
        return np.append(
            self._matching(meant, trial[:p], self.model.from_user(np.eye(p)[:, linear]), sites),
            trial[p:],
        )

    @cached_property
    def _enters_linearly(self) -> Mask:
        """The unbounded parameters of a nonlinear formula that do."""
        psf, unbounded = self.family.free, np.all(np.isinf(self.family.limits), axis=0)
        known = not self.model.linear and psf.expressions is not None
        exprs = [*(psf.expressions or ()), *psf.kernels.values()] if known else []
        return linear_parameters(exprs, psf.symbols, unbounded)

    @np.errstate(all="ignore")
    def _matching(
        self, values: Floats | float, theta: Floats, directions: Floats, sites: Sites
    ) -> Floats:
        miss = np.nan_to_num(values - self.model.values(theta, sites), posinf=0, neginf=0).ravel()
        if not miss.any():
            return theta
        slopes = directions.T @ np.hstack(list(self.model.sensitivity(theta, sites)))
        if not np.isfinite(gram := slopes @ slopes.T).all():
            return theta
        return theta + directions @ capped_inverse(gram) @ (slopes @ miss)

    def bounds(self, at: Ints) -> list[Constraint]:
        return [Bounds(at, self.model.to_user, *self.family.limits)] if self.family.bounds else []

    def allowed(self, theta: Floats) -> Floats:
        """The nearest parameters within the bounds."""
        return project(theta, theta, np.eye(len(theta)), self.bounds(np.arange(len(theta))))


@dataclass(frozen=True)
class Problem:
    """Data, models and checked options, all in standard units."""

    experiment: Experiment
    force: Unknown
    D: Floats | None  # held fixed if given
    Lambda: Floats | None
    integrator: str
    n_substeps: int | None
    max_steps: int
    lbfgs_iterations: int | None
    memory_bytes: float
    threads: int
    # Whether to weigh the steps by a varying D of the filter's own, if there is no model of it.
    reweigh: bool
    diffusion: Unknown | None = None  # if D depends on the state

    @property
    def units(self) -> Units:
        return self.experiment.units

    @property
    def recording(self) -> Recording:
        """All the data at once, in this process."""
        return self.experiment.joined.parts.whole

    @property
    def model(self) -> Model:
        return self.force.model

    @property
    def n_params(self) -> int:
        return self.model.n_params

    @property
    def nonlinear(self) -> bool:
        return not self.model.linear or not (self.diffusion is None or self.diffusion.model.linear)

    def jacobians(self, theta: Floats, sites: Sites) -> Floats:
        """d(dz/dt)/dz at these sites, (n, n, samples)."""
        size, dim = len(sites.states), self.units.dim
        A = np.repeat(np.eye(size, k=dim)[..., None], sites.size, axis=-1)
        A[size - dim :] = self.model.at(theta, sites).jacobian
        return A

    def mean_slopes(self, theta: Floats, sites: Sites) -> Floats:
        """How each parameter moves the average of dF/dstate over these sites, (d * n, params)."""
        parameter, axis, row = self.model.entries.T
        slopes = np.zeros((self.units.dim, len(sites.states), len(theta)))
        for i, h in enumerate(1e-3 * np.minimum(sites.states.std(axis=1), 1.0)):
            ahead, behind = (self.model.at(theta, sites.shifted(i, s), True) for s in (h, -h))
            slopes[axis, i, parameter] = (ahead.terms - behind.terms).mean(axis=1)[row] / (2 * h)
        return np.concatenate(slopes)

    def block_size(self, numbers_per_point: int) -> int:
        """Points per block. A multiple of 512 would map strided reads to one cache set."""
        each = 8 * numbers_per_point
        room = self.memory_bytes / 2 / (2 * self.threads + 1)  # so many blocks are under way
        size = int(min(np.clip(_BLOCK_BYTES / each, 520, 8200), room / each))
        return max(size - 8 * (size % 512 == 0), 8)


@dataclass
class Estimate:
    """`covariance` is joint: theta, the packed coordinates of D and of Lambda, then theta_D."""

    theta: Floats
    D: Floats  # where it varies, its mean over the data
    Lambda: Floats
    theta_D: Floats  # empty unless the problem has a model of the diffusion
    covariance: Floats
    blind: Floats  # (the same parameters, directions) that the data do not determine
    log_likelihood: float  # of the standardised data
    observations: Floats  # (d,), how many values of each coordinate the likelihood counts
    sites: Sites  # representative of the data
    steps: int
    substeps: int
    # resume(problem, most iterations, refit): go on from here with a model of the diffusion
    resume: Callable[[Problem, int, bool], Estimate] | None
    notes: list[str] = field(default_factory=list)
    # The rest is the filter's alone.
    exposure: float | None = None  # the longest, given or found
    open_share: float = 0.0  # where it was not given: the exposure over `Recording.untold`
    error_scale: float | None = None
    outliers: dict[str, Ints] = field(default_factory=dict)  # rows, by kind
    uneven: bool = False  # whether the steps showed a varying D that has no model
    filtered: FilterState | None = None
    first_states: Floats | None = None  # of a loaded fit, see `Fit._first_states`


class Stalled(Exception):
    """An estimator did not converge; `last` holds its theta, D and Lambda."""

    def __init__(self, reason: str, theta: Floats, D: Floats, Lambda: Floats, sites: Sites) -> None:
        super().__init__(reason)
        self.last, self.sites = (theta, D, Lambda), sites
