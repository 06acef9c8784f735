"""The force and the diffusion in each state of a fit, with the modes of any memory.

All are jets, as `results/coefficients.py` defines them, over the same errors and in standard units.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from langevinfit.consequences.uncertain import NUDGE
from langevinfit.data.points import Points
from langevinfit.estimators.memory.summary import from_numbers
from langevinfit.model.diffusion import Diffusion
from langevinfit.model.extension import Extension
from langevinfit.model.memory import PUSH
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.results.coefficients import Coefficients, Field, constant_weights, narrowed
from langevinfit.results.result import Result

NEVER = 1e-7  # per step: the rate that stands for none, so that the states have stationary shares


@dataclass(frozen=True, eq=False)
class Regime:
    """The equation in one state. The points have every component, any modes included."""

    force: Field  # (1 + errors, points, forced)
    diffusion: Field  # (1 + errors, points, forced, forced)
    fitted_force: Field  # the first row of `force` alone, which costs much less

    @classmethod
    def of(cls, found: Coefficients) -> Regime:
        part = found.fit.force
        return cls(
            found.force, found.diffusion, lambda p: part.standard.values(part.weights, p).T[None]
        )

    def extended(self, seen: int, to_force: Floats, to_diffusion: Floats) -> Regime:
        """With a memory, given the jets of its `Matrices`. `seen` components precede its modes."""

        def force(own: Field, points: Points) -> Floats:
            return _mixed(to_force, own(points._replace(states=points.states[:seen])), points)

        def diffusion(points: Points) -> Floats:
            D = self.diffusion(points._replace(states=points.states[:seen]))
            return symmetric.unpack(_mixed(to_diffusion, symmetric.pack(D.T).T, points).T).T

        return Regime(
            lambda p: force(self.force, p), diffusion, lambda p: force(self.fitted_force, p)
        )


class Regimes(NamedTuple):
    each: list[Regime]
    rates: Floats  # (1 + errors, states, states), from one to another; zero on the diagonal
    extension: Extension | None = None  # of a memory, in the first state

    @classmethod
    def one(cls, regime: Regime, errors: int) -> Regimes:
        return cls([regime], np.zeros((1 + errors, 1, 1)))

    @classmethod
    def of(cls, fit: Result, dataset: int, modes: bool) -> Regimes:
        """From the numbers that the fit reports, which hold the joint errors of all its parts."""
        reported, names = fit.estimate.reported, ("theta", "D", "theta_D", "named")
        rows, vector = reported.index(*names), reported.vector
        root = narrowed(fit.estimate.root[rows], fit)
        moved = np.tile(vector, (1 + root.shape[1], 1))
        moved[1:, rows] += NUDGE * root.T
        numbers = [_Numbers(fit, own, dataset) for own in moved]
        each, first = [], None
        for state in range(len(numbers[0].rates)):
            theta, block = (
                _jet(part) for part in zip(*(n.weights(state) for n in numbers), strict=True)
            )
            own = block if fit.has_diffusion_model else constant_weights(fit, block.T).T
            force, diffusion = (
                replace(fit.force, weights=theta[0]),
                replace(fit.diffusion, weights=own[0]),
            )
            as_fitted = replace(fit, force=force, diffusion=diffusion)
            regime = Regime.of(Coefficients.given(as_fitted, theta[1:].T, own[1:].T))
            if modes:
                extensions = [n.extension(state) for n in numbers]
                parts = (_jet([own.equation[j] for own in extensions]) for j in range(2))
                regime, first = (
                    regime.extended(fit.data.layout.size, *parts),
                    first or extensions[0],
                )
            each.append(regime)
        return cls(each, _jet([own.rates for own in numbers]), first)


class _Numbers:
    """What one vector of reported numbers says of each state."""

    def __init__(self, fit: Result, vector: Floats, dataset: int) -> None:
        self._fit, self._model, own = fit, fit.estimate.model, fit.estimate.reported.at(vector)
        self._named = dict(zip(fit.estimate.named, own["named"], strict=True))
        self._values = {
            "theta": own["theta"],
            "D": own["theta_D" if fit.has_diffusion_model else "D"],
        }
        if self._model.memory:
            self._values |= from_numbers(self._model, self._named, fit.data.units)
        self._states = self._model.states if self._model.has_states else None
        self._driven = bool(self._states and "drive" in self._states.varied)
        self.rates = np.zeros((self._states.n if self._states else 1,) * 2)
        for i, j in permutations(range(len(self.rates)), 2):
            assert self._states
            group = f"[{dataset}]" if self._states.chain.groups > 1 else ""
            rate = self._named.get(f"rate_{i}_{j}{group}", 0.0) * fit.data.units.time
            self.rates[i, j] = rate + NEVER * max(self._named[f"fraction_{j}{group}"], NEVER)

    def weights(self, state: int) -> tuple[Floats, Floats]:
        """The blocks "theta" and "D". Each state's differ from their means only in what varies."""
        theta, D, fit = self._values["theta"], self._values["D"], self._fit
        if not (states := self._states):
            return theta, D
        own = np.array([self._named[f"{name}_{state}"] for name in states.shifted])

        def without(weights: Floats, ways: Floats, to_user: Floats) -> Floats:
            return weights - ways @ np.round(to_user @ ways).T @ to_user @ weights

        theta = without(theta, states.of_theta, fit.force.standard.to_user) + states.of_theta @ own
        D, varied = without(D, states.of_D, fit.diffusion.standard.to_user), states.of_D @ own
        if states.scales_D and (rest := self._mean_D(D)):
            D = D * (self._named[f"D_{state}"] - self._mean_D(varied)) / rest
        return theta, D + varied

    def extension(self, state: int) -> Extension:
        model, (theta, D) = self._model, self.weights(state)
        if not self._fit.has_diffusion_model:
            model = replace(model, diffusion=Diffusion(model.layout.dim))
        push = {PUSH: np.sqrt([self._named[f"drive_{state}"]])} if self._driven else {}
        return Extension(model, {**self._values, **push, "theta": theta, "D": D})

    def _mean_D(self, block: Floats) -> float:
        """Over the data and the measured axes, in the user's units."""
        fit, d = self._fit, len(self._fit.D)
        if fit.has_diffusion_model:
            block = fit.diffusion.standard.values(block, fit.estimate.sample).mean(axis=1)
        return float(np.mean(np.diag(symmetric.unpack(block) * fit.data.units.diffusion)[:d]))


def _jet(values: list[Floats] | tuple[Floats, ...]) -> Floats:
    """From the values as fitted, and then with each error nudged."""
    found = np.array(values)
    found[1:] = (found[1:] - found[0]) / NUDGE
    return found


def _mixed(matrix: Floats, own: Floats, points: Points) -> Floats:
    """The product of the jets of a matrix and of (own, z, 1). `own` may have one row alone."""
    given = np.column_stack([own[0], points.states.T, np.ones(points.size)])
    found = given @ matrix[: len(own)].mT
    found[1:] += own[1:] @ matrix[0, :, : own.shape[2]].T
    return found
