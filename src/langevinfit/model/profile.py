"""A diffusion that varies with the state, fitted only so that the filter weighs each step rightly.

With a constant D in its place, the gain is wrong in a way that depends on the state, and under
measurement noise that error would pass for a force. A linear force is safe from that, as its fit
rests on second moments alone; it is left unweighted, so that it also reproduces them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from langevinfit.data.points import Points
from langevinfit.model.diffusion import Diffusion, StepDiffusion
from langevinfit.model.hermite import Hermite
from langevinfit.model.parameters import Block, Values
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import identity, per_point, product, sandwich, transpose
from langevinfit.numerics.arrays import Floats

SQUARINGS = 4


@dataclass(frozen=True, eq=False)
class Profile(Diffusion):
    """D(z) = T D T^T with T = R exp(X(z) / 2) R^-1, where X is symmetric and linear in features.

    The block "profile" holds the weights of X. Each step takes the D of the state that it leaves.
    """

    features: Hermite
    root: Floats  # R, a fixed square root of a typical D

    @property
    def varies(self) -> bool:
        return True

    def blocks(self) -> dict[str, Block]:
        return super().blocks() | {"profile": self.features.block(symmetric.count(self.dim))}

    @cached_property
    def _turn(self) -> Floats:
        """Takes a flattened m to R m R^-1."""
        return np.asarray(np.kron(self.root, np.linalg.inv(self.root).T), float)

    def over_steps(self, values: Values, states: Floats, derivatives: bool = True) -> StepDiffusion:
        points, features = states.shape[1], self.features(states)
        unit = per_point(symmetric.generators(self.dim)[..., : None if derivatives else 0], points)
        weights = values["profile"].reshape(len(features), -1).T
        X = symmetric.unpack(weights @ features)
        turn, parts = self._turn, _exponential(X / 2, unit / 2)
        T, dT = ((turn @ m.reshape(len(turn), m.size // len(turn))).reshape(m.shape) for m in parts)
        TD = product(T, per_point(self.typical(values), points))
        if not derivatives:
            return StepDiffusion(product(TD, transpose(T)))
        half = product(TD, transpose(dT))
        by_X = symmetric.pack(half + transpose(half))
        by_weights = (by_X[:, None] * features[:, None]).reshape(len(by_X), -1, points)
        by_D = symmetric.pack(sandwich(T, unit))
        slopes = np.concatenate([by_D, by_weights], axis=1)
        gradient = product(by_X, self.features.slopes(weights, states))
        return StepDiffusion(product(TD, transpose(T)), slopes, gradient)

    def at(self, values: Values, points: Points) -> Floats:
        blocks = (points.states[:, block] for block in points.blocks(len(values["profile"])))
        return np.dstack([self.over_steps(values, states, False).D for states in blocks])


def _exponential(X: Floats, dX: Floats) -> tuple[Floats, Floats]:
    """exp(X) by scaling and squaring, which keeps it positive, and its derivatives."""

    def both_sides(a: Floats, b: Floats) -> Floats:
        ab = product(a, b)
        return ab + transpose(ab)

    X, dX = X / 2**SQUARINGS, dX / 2**SQUARINGS
    out = identity(len(X), X.shape[-1]) + X + product(X, X) / 2
    slope = dX + both_sides(X, dX) / 2
    for _ in range(SQUARINGS):
        out, slope = product(out, out), both_sides(out, slope)
    return out, slope
