"""The likelihood with its weights frozen, as a quadratic in the model's values at given points.

Its gradient is one pullback through the model, so no array has points x parameters entries.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from langevinfit.data.points import Points
from langevinfit.estimators.problem import Problem
from langevinfit.numerics.algebra import product
from langevinfit.numerics.arrays import Floats, Mask
from langevinfit.numerics.solver import Unconverged
from langevinfit.numerics.statistics import representative_of
from langevinfit.terms.functions.function import Function

_GAUSS_NEWTON_STEPS = 8  # in one round
_FOLDS, _STRETCH = 5, 16  # one stretch of this many frames in so many is held out
_PATIENCE = 2  # rounds
_WORTHWHILE = 1.0  # nats on the held-out data


@dataclass(frozen=True, eq=False)
class Regression:
    """cost = sum over the points of c^T W c / 2 - score^T c, with c = F(point; theta) - base."""

    function: Function
    points: Points
    base: Floats  # (outputs, points)
    score: Floats  # (outputs, points)
    W: Floats  # (outputs, outputs, points)

    @np.errstate(all="ignore")
    def cost(self, theta: Floats) -> tuple[float, Floats]:
        """Infinite where the model is not finite. With it, its slope by the model's values."""
        change = self.function.values(theta, self.points) - self.base
        slope = product(self.W, change) - self.score
        cost = float(np.sum(change * (slope - self.score)) / 2)
        return cost if np.isfinite(cost) else np.inf, slope

    @np.errstate(all="ignore")
    def normal(self, theta: Floats, slope: Floats) -> tuple[Floats, Floats]:
        """The Gauss-Newton matrix, and the way downhill."""
        G, f = np.zeros((len(theta),) * 2), np.zeros(len(theta))
        for block in self.points.blocks(len(theta) * self.function.outputs):
            Z = self.function.sensitivity(theta, self.points.at(block))
            G += np.sum(Z @ product(self.W[..., block], Z).mT, axis=0)
            f -= np.einsum("apk,ak->p", Z, slope[:, block])
        return G, f

    def at(self, points: Mask) -> "Regression":
        parts = (part[..., points] for part in (self.base, self.score, self.W))
        return Regression(self.function, self.points.at(points), *parts)

    def gauss_newton(
        self, theta: Floats, box: Floats, steps: int, tether: Floats, scaled: bool = True
    ) -> list[Floats]:
        """The path of Levenberg and Marquardt's descent within a box.

        A move of one `tether` costs half a nat, and longer ones grow only as their logarithm.
        If `scaled`, each parameter is counted in units of its own effect.
        """
        path = [theta]
        origin, (cost, slope), damping = theta, self.cost(theta), 1e-3 if scaled else 100.0

        def strain(point: Floats) -> Floats:
            return np.arcsinh((point - origin) / tether)

        for _ in range(steps):
            G, f = self.normal(theta, slope)
            stretch = 1 / np.hypot(tether, theta - origin)
            G, f = G + np.diag(stretch**2), f - strain(theta) * stretch
            scale = _scales(np.diag(G), scaled)
            if not np.isfinite(G).all():
                break
            while damping < 1e8:
                damped = G / np.outer(scale, scale) + damping * np.eye(len(f))
                trial = np.clip(theta + np.linalg.solve(damped, f / scale) / scale, *box)
                new, new_slope = self.cost(trial)
                new += float(np.sum(strain(trial) ** 2)) / 2
                if new < cost:
                    break
                damping *= 5
            else:
                break
            theta, slope, gain, cost, damping = trial, new_slope, cost - new, new, damping / 5
            path.append(theta)
            if gain < 1e-5:
                break
        return path

    def lbfgs(self, theta: Floats, box: Floats, iterations: int, scaled: bool) -> list[Floats]:
        """The same by L-BFGS. The effect of each parameter is judged on a sample of the points."""
        from scipy.optimize import minimize

        sample = representative_of(self.points.states)
        Z = self.function.sensitivity(theta, self.points.at(sample))
        effect = np.mean(np.sum(Z * product(self.W[..., sample], Z), axis=0), axis=1)
        scale, path = 1 / _scales(effect * self.points.size, scaled), [theta]

        def objective(step: Floats) -> tuple[float, Floats]:
            cost, slope = self.cost(point := theta + scale * step)
            if cost == np.inf:
                return 1e300, 0 * step
            return cost, scale * self.function.pullback(point, self.points, slope)

        bounds = ((box - theta) / scale).T.tolist()
        options: Any = {"maxiter": iterations, "maxcor": 30, "ftol": 0.0, "gtol": 1e-4}
        minimize(
            objective,
            0 * theta,
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            options=options,
            callback=lambda step: path.append(theta + scale * step),
        )
        return path


def _scales(effects: Floats, own: bool) -> Floats:
    usual = effects[effects > 0].mean() if np.any(effects > 0) else 1.0
    return np.sqrt(np.where((effects > 0) & own, effects, usual))


def descend(
    problem: Problem, theta: Floats, freeze: Callable[[Floats], Regression], tolerance: float
) -> tuple[Floats, int]:
    """Minimise the frozen likelihood and freeze it anew, until a round moves less than `tolerance`.

    Returns the parameters and the number of rounds.
    """
    if problem.force.flexible:
        return _train(problem, theta, freeze)
    for rounds in range(1, problem.max_steps + 1):
        frozen = freeze(theta)
        theta = _round(problem, frozen, theta)[-1]
        if (moved := np.sqrt(2 * abs(frozen.cost(theta)[0]))) < tolerance:
            return theta, rounds
    moving = f"{moved:.2g} standard errors"
    raise Unconverged(f"after {rounds} rounds it is still moving by {moving}", theta)


def _train(
    problem: Problem, theta: Floats, freeze: Callable[[Floats], Regression]
) -> tuple[Floats, int]:
    """A flexible model would go on to fit the noise. It stops where held-out data fit best."""
    best, lead, idle = theta, 0.0, 0  # `lead` is the best one's over theta, in nats
    for rounds in range(1, problem.max_steps + 1):
        frozen = freeze(theta)
        held = frozen.points.covariates.rows // _STRETCH % _FOLDS == _FOLDS // 2
        path, test = _round(problem, frozen.at(~held), theta), frozen.at(held)
        path = path[::-1][:: len(path) // 20 + 1]
        gains = -np.array([test.cost(point)[0] for point in path])
        idle += 1
        if gains.max() > lead + _WORTHWHILE:
            best, lead, idle = path[gains.argmax()], gains.max(), 0
        theta, lead = path[0], lead - gains[0]
        if idle == _PATIENCE or not np.isfinite(lead):
            return best, rounds
    raise Unconverged(f"after {rounds} rounds it still improves", theta)


def _round(problem: Problem, frozen: Regression, theta: Floats) -> list[Floats]:
    """A network's weights keep their own scale, in which small changes are smooth ones."""
    box, scaled = problem.force.box(problem.drift), not problem.force.flexible
    if problem.lbfgs_iterations:
        return frozen.lbfgs(theta, box, problem.lbfgs_iterations, scaled)
    return frozen.gauss_newton(theta, box, _GAUSS_NEWTON_STEPS, np.inf + 0 * theta, scaled)
