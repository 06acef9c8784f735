"""What an estimator is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from langevinfit.arrays import Floats, Ints
from langevinfit.estimators.recording import Recording
from langevinfit.flow.integrate import STEP_LIMITS, Flow, rate
from langevinfit.flow.step import Drift
from langevinfit.models.protocol import Model, at_points

_CACHE_BYTES = 32e6  # blocks of about this size ran fastest


@dataclass(frozen=True)
class Problem:
    """Data, model and checked options, all in standard units."""

    recording: Recording
    model: Model
    theta0: Floats | None
    D: Floats | None  # held fixed if given
    Lambda: Floats | None
    integrator: str
    n_substeps: int | None
    max_steps: int
    lbfgs_iterations: int | None
    memory_bytes: float

    @property
    def n_params(self) -> int:
        return len(self.model.to_user)

    def jacobians(self, theta: Floats, states: Floats) -> Floats:
        """d(dz/dt)/dz at these states, (n, n, samples)."""
        (size, count), dim = states.shape, self.recording.units.dim
        A = np.repeat(np.eye(size, k=dim)[..., None], count, axis=-1)
        A[size - dim :] = at_points(self.model, theta, states).jacobian
        return A

    def mean_slopes(self, theta: Floats, states: Floats) -> Floats:
        """How each parameter moves the average of dF/dstate over these states, (d * n, params)."""
        parameter, axis, row = self.model.entries.T
        slopes = np.zeros((self.recording.units.dim, len(states), len(theta)))
        for i, h in enumerate(1e-3 * states.std(axis=1)):
            shift = h * np.eye(len(states))[:, i, None]
            ahead, behind = (at_points(self.model, theta, states + s) for s in (shift, -shift))
            slopes[axis, i, parameter] = (ahead.terms - behind.terms).mean(axis=1)[row] / (2 * h)
        return np.concatenate(slopes)

    def block_size(self, numbers_per_point: int) -> int:
        """Points per block. A multiple of 512 would map strided reads to one cache set."""
        each = 8 * numbers_per_point
        size = int(min(np.clip(_CACHE_BYTES / each, 520, 8200), self.memory_bytes / 2 / each))
        return max(size - 8 * (size % 512 == 0), 8)


@dataclass
class Estimate:
    """`covariance` is joint: theta, then the packed coordinates of D, then those of Lambda."""

    theta: Floats
    D: Floats
    Lambda: Floats
    covariance: Floats
    blind: Floats  # (parameters, directions) that the data do not determine
    log_likelihood: float  # of the standardised data
    observations: Floats  # (d,), how many values of each coordinate the likelihood counts
    states: Floats  # (n, samples), representative of the data
    steps: int
    substeps: int
    notes: list[str] = field(default_factory=list)
    # The rest is the filter's alone.
    exposure: float | None = None  # the longest, given or assumed
    error_scale: float | None = None
    outliers: dict[str, Ints] = field(default_factory=dict)  # rows, by kind
    smooth: Callable[[], tuple[Floats, Floats]] | None = None  # states and their deviations


class Stalled(Exception):
    """An estimator did not converge; `last` holds its theta, D and Lambda."""

    def __init__(
        self, reason: str, theta: Floats, D: Floats, Lambda: Floats, states: Floats
    ) -> None:
        super().__init__(reason)
        self.last, self.states = (theta, D, Lambda), states


class Integration:
    """Builds the flow for each theta, and keeps its automatic substeps in step with the fit."""

    def __init__(self, problem: Problem, states: Floats, curvature: bool = True) -> None:
        self._problem, self._curvature = problem, curvature
        self.states = states
        self._refinement, self._least_rate = 1.0, 0.0
        self.latest: Flow

    def flow(self, theta: Floats) -> Flow:
        problem, units = self._problem, self._problem.recording.units
        drift = Drift(
            problem.model.field(theta),
            problem.model.entries,
            problem.n_params,
            units.dim,
            units.underdamped,
            self._curvature,
        )
        # The rate is renewed only after a real change, so that the counts cannot flicker.
        typical = float(np.quantile(rate(self.jacobians(theta)), 0.75))
        if not typical <= self._least_rate <= 1.2 * typical:
            self._least_rate = 1.1 * typical
        self.latest = Flow(
            drift, problem.integrator, problem.n_substeps, self._refinement, self._least_rate
        )
        return self.latest

    def jacobians(self, theta: Floats) -> Floats:
        return self._problem.jacobians(theta, self.states)

    def nonlinearity(self, theta: Floats) -> float:
        """The spread of the Jacobian over the data: the rate at which a Gaussian cloud deforms."""
        A, root = self.jacobians(theta), np.linalg.cholesky(np.atleast_2d(np.cov(self.states)))
        uneven = A - A.mean(axis=-1, keepdims=True)
        whitened = np.einsum("ia,abk,bj->ijk", np.linalg.inv(root), uneven, root)
        return float(np.sqrt(np.sum(whitened**2) / A.shape[-1]))

    def refine(self, signal: float) -> bool:
        """Shorten the substeps if the force, `signal` standard errors strong, is that well known.

        RK4 errs in a rate by (rate * h)^4 / 120, which is kept under a fifth of a standard error.
        Returns whether anything changed.
        """
        if self._problem.n_substeps is not None or self._problem.integrator != "rk4":
            return False
        wanted = max((24 / max(signal, 1.0)) ** 0.25 / STEP_LIMITS["rk4"], 1 / 16)
        if wanted > self._refinement / 1.1:
            return False
        self._refinement = wanted / 1.1
        return True
