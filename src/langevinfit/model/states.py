"""Discrete states that differ in D or in named parameters, and between which particles may switch.

The model's own blocks "theta" and "D" are those of the last state. The others are given relative
to it, by the blocks "scales" and "shifts".
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from langevinfit.model.chain import LEAST, Chain
from langevinfit.model.parameters import Block, Parameters, Values
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.constraints import Bounds, Cone

_KEPT = 0.1  # one step of the solver keeps at least this part of a scale or a chance
_MOST_STRAYS = 0.05  # of the points, of each kind
_STRAY_PRIOR, _NEAREST = 2.0, np.log(1 / 8)  # of the logarithm of a factor on their covariance


@dataclass(frozen=True, eq=False)
class States:
    """Mislinks are part of the likelihood here, since only that can tell them from a fast state.

    With the chances in the block "strays", a point lies elsewhere, or the track leaps there and
    stays. That displacement has the covariance `stray` times exp("stray_size").
    """

    chain: Chain
    varied: tuple[str, ...]  # "D" if it is scaled, and the names of parameters
    of_theta: Floats  # (theta, shifts): how each of the shifts moves the force's parameters
    of_D: Floats  # (block "D", shifts)
    nodes: int = 2  # the moments in each interval at which a switch may fall
    stray: Floats | None = None  # (d, d); None if there are no mislinks
    depth: float | None = None  # of the focal slab, in the user's units

    @property
    def n(self) -> int:
        return self.chain.n

    @property
    def scales_D(self) -> bool:
        return "D" in self.varied

    def blocks(self) -> dict[str, Block]:
        if not (others := self.n - 1) and self.stray is None:
            return {}
        blocks = self.chain.blocks()
        if others and self.scales_D:
            blocks["scales"] = Block(np.ones(others), (Cone(_KEPT, LEAST),), parts=others)
        blocks["shifts"] = Block(np.zeros(others * self.of_theta.shape[1]))
        if self.stray is not None:
            most = Bounds(np.eye(1), np.full(1, -np.inf), np.full(1, _MOST_STRAYS))
            least = Bounds(np.eye(1), np.full(1, _NEAREST), np.full(1, np.inf))
            blocks["strays"] = Block(np.full(2, 1e-3), (Cone(_KEPT, LEAST), most), parts=2)
            blocks["stray_size"] = Block(np.zeros(1), (least,), _STRAY_PRIOR**-2)
        return blocks

    def differences(self, values: Values) -> tuple[Floats, Floats]:
        """Each state's factor on D, (n,), and its shifts, (n, shifts)."""
        scales, shifts = np.ones(self.n), np.zeros((self.n, self.of_theta.shape[1]))
        if self.n > 1:
            scales[:-1] = values["scales"] if self.scales_D else 1.0
            shifts[:-1] = values["shifts"].reshape(self.n - 1, -1)
        return scales, shifts

    def each(self, values: Values) -> list[Values]:
        """The values as they are in each state."""
        theta, D = values["theta"], values["D"]
        return [
            {**values, "theta": theta + self.of_theta @ shift, "D": scale * (D + self.of_D @ shift)}
            for scale, shift in zip(*self.differences(values), strict=True)
        ]

    def slopes(self, parameters: Parameters, state: int) -> tuple[Floats, Floats]:
        """The derivatives of one state's "theta" and "D" by all the parameters."""
        theta, D = parameters.selector("theta"), parameters.selector("D")
        if state == self.n - 1:
            return theta, D
        scale, shift = (own[state] for own in self.differences(parameters.values))
        shifts = parameters.selector("shifts")[state * len(shift) : (state + 1) * len(shift)]
        D = scale * (D + self.of_D @ shifts)
        if self.scales_D:
            D += np.outer(parameters["D"] + self.of_D @ shift, parameters.selector("scales")[state])
        return theta + self.of_theta @ shifts, D

    def with_differences(self, values: Values, scales: Floats, shifts: Floats) -> Values:
        """The values for states that differ so from the "theta" and "D" in these."""
        last, size = shifts[-1], scales[-1]
        in_D = np.where(self.of_D.any(axis=0), size, 1.0)
        return {
            **values,
            "theta": values["theta"] + self.of_theta @ last,
            "D": size * (values["D"] + self.of_D @ last),
            "scales": scales[:-1] / size,
            "shifts": ((shifts[:-1] - last) * in_D).ravel(),
        }
