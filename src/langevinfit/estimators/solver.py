"""The one solver: Gauss-Newton or Fisher scoring, damped in the manner of Levenberg-Marquardt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from langevinfit.arrays import Floats, Mask
from langevinfit.estimators.cones import Cone, project
from langevinfit.estimators.information import CONDITION_CAP, inverse_root
from langevinfit.flow.integrate import Diverged

TOLERANCE = 0.02  # the length of the last step, in standard errors
MAX_STEPS = 60
_MAX_DAMPING = 1e8


class Equations(NamedTuple):
    """Estimating equations f = 0 at one point, with G = -df/dparams and H = Var f."""

    f: Floats
    G: Floats
    H: Floats | None = None  # None: H is G, as for a likelihood
    log_likelihood: float | None = None  # given only if f is about its gradient
    memory: Any = None  # handed to the next evaluation, which it brings closer to the truth

    def normal(self, free: Mask) -> tuple[Floats, Floats]:
        """The information N = G^T H^-1 G, the inverse of the sandwich, and b = G^T H^-1 f."""
        f, G = self.f[free], self.G[np.ix_(free, free)]
        if self.H is None:
            return G, f
        whiten = inverse_root(self.H[np.ix_(free, free)]).T
        slope = whiten @ G
        return slope.T @ slope, slope.T @ (whiten @ f)


class Solution(NamedTuple):
    params: Floats
    equations: Equations
    steps: int
    moved: float  # the distance from the start, in standard errors


class Unconverged(Exception):
    def __init__(self, reason: str, params: Floats) -> None:
        super().__init__(reason)
        self.params = params


Evaluate = Callable[[Floats, Any], Equations]


@dataclass(frozen=True)
class Solver:
    free: Mask
    cones: Sequence[Cone] = ()
    max_steps: int = MAX_STEPS
    tolerance: float = TOLERANCE
    lbfgs_iterations: int | None = None  # solve each step by L-BFGS rather than directly

    def solve(self, evaluate: Evaluate, start: Floats, memory: Any = None) -> Solution:
        """Find the root of `evaluate(params, memory)`, which may raise `Diverged`."""
        params, now = start, _attempt(evaluate, start, memory)
        if now is None:
            raise Unconverged("the flow diverges at the starting values", params)
        target, distance = self.aim(params, now)
        in_step = now.memory is None
        steps, damping, settled = 0, 0.0, in_step or self.tolerance >= 1
        while distance >= self.tolerance or not settled:
            if steps == self.max_steps:
                raise Unconverged(
                    f"after {steps} steps it is still moving by {distance:.2g} standard errors",
                    params,
                )
            proposal = self.aim(params, now, damping)[0] if damping else target
            source = memory if in_step else now.memory
            trial = _attempt(evaluate, proposal, source)
            aim = None if trial is None else self.aim(proposal, trial)
            if trial and aim and self._improves(now, distance, trial, aim[1]):
                settled = trial.memory is None or distance < 50 * self.tolerance
                params, now, memory, (target, distance) = proposal, trial, source, aim
                steps, in_step = steps + 1, trial.memory is None
                damping = damping / 4 if damping > 0.1 else 0.0
            elif not in_step:
                # The trial had a newer memory than its rival. Compare like with like from here on.
                if renewed := _attempt(evaluate, params, source):
                    now, memory = renewed, source
                    target, distance = self.aim(params, now)
                in_step = True
            elif damping < _MAX_DAMPING:
                damping = max(4 * damping, 0.5)
            else:
                raise Unconverged("no step in any direction improves the fit", params)
        return Solution(target, now, steps, self.distance(target - start, now))

    def aim(self, params: Floats, at: Equations, damping: float = 0.0) -> tuple[Floats, float]:
        """Where the next step leads, and its length in standard errors."""
        N, b = at.normal(self.free)
        # Damping shortens the whole step, and most of all its poorly determined directions.
        damped = (1 + damping) * N + 0.01 * damping * np.diag(np.diag(N))
        root = np.zeros((len(params), len(N)))
        root[self.free] = inverse_root(damped)
        target = params + root @ (root[self.free].T @ b)
        if self.lbfgs_iterations is not None:
            target[self.free] = params[self.free] + _lbfgs(damped, b, self.lbfgs_iterations)
        cones = [cone for cone in self.cones if self.free[cone.index].all()]
        target = project(params, target, root, cones)
        step = (target - params)[self.free]
        return target, float(np.sqrt(max(step @ N @ step, 0.0)))

    def distance(self, step: Floats, at: Equations) -> float:
        step = step[self.free]
        return float(np.sqrt(max(step @ at.normal(self.free)[0] @ step, 0.0)))

    def _improves(
        self, now: Equations, distance: float, trial: Equations, remaining: float
    ) -> bool:
        """A step must come closer to the root or, where there is a likelihood, raise that."""
        if remaining < self.tolerance or distance < self.tolerance:
            return True
        if now.log_likelihood is None or trial.log_likelihood is None:
            return remaining < distance
        gain = trial.log_likelihood - now.log_likelihood
        return gain > 0 or (remaining < distance and gain > -distance * (distance + 10))


def _attempt(evaluate: Evaluate, params: Floats, memory: Any) -> Equations | None:
    try:
        with np.errstate(all="ignore"):
            equations = evaluate(params, memory)
    except Diverged:
        return None
    parts = equations.f, equations.G, equations.H, equations.log_likelihood
    return equations if all(part is None or np.isfinite(part).all() for part in parts) else None


def _lbfgs(N: Floats, b: Floats, iterations: int) -> Floats:
    """Minimise the frozen-precision quadratic s^T N s / 2 - b^T s, with the cap as its ridge."""
    from scipy.optimize import minimize

    scale = np.sqrt(np.maximum(np.diag(N), np.finfo(float).tiny))
    hessian = N / np.outer(scale, scale) + np.eye(len(b)) / CONDITION_CAP

    def quadratic(s: Floats) -> tuple[float, Floats]:
        return float(s @ (hessian @ s / 2 - b / scale)), hessian @ s - b / scale

    options: Any = {"maxiter": iterations, "ftol": 0.0, "gtol": 1e-10}
    found = minimize(quadratic, np.zeros(len(b)), jac=True, method="L-BFGS-B", options=options)
    return found.x / scale
