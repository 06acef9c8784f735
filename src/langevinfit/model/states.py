"""Discrete states that differ in D, noise, drive or named parameters, and that may switch.

The model's own blocks "theta" and "D" are those of the last state. The others are given relative
to it, by the blocks "scales" and "shifts". The noise and the drive have a `Factor` for each state.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from langevinfit.model.chain import LEAST, Chain
from langevinfit.model.memory import MEMORY, PUSH
from langevinfit.model.parameters import Block, Parameters, Values
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.constraints import Bounds, Cone, Stride

_KEPT = 0.1  # one step of the solver keeps at least this part of a scale or a chance
_MOST_STRAYS = 0.05  # of the points, of each kind
_STRAY_PRIOR, _NEAREST = 2.0, np.log(1 / 8)  # of the logarithm of a factor on their covariance
_FACTOR_PRIOR, _WIDEST = 4.0, 16.0  # likewise, of a state's factor on the noise or the drive
_STRIDE = 2.0  # one step of the solver moves that logarithm so far at most


class Factor(NamedTuple):
    """A block that each state multiplies. While fitting, it is that of the state which shows it
    best. In a finished estimate it is the mean over the steps."""

    scaled: str  # the block
    logs: str  # the block of the logarithms of the other states' factors, over that state's
    best: int  # that state: the first, 0, or the last, -1


FACTORS = {
    "Lambda": Factor("Lambda", "noise_scales", 0),
    "drive": Factor("strengths", "drive_scales", -1),
}
SCALED = "D", *FACTORS  # what a state can multiply as a whole


@dataclass(frozen=True, eq=False)
class States:
    """Mislinks are part of the likelihood here, since only that can tell them from a fast state.

    With the chances in the block "strays", a point lies elsewhere, or the track leaps there and
    stays. That displacement has the covariance `stray` times exp("stray_size").
    """

    chain: Chain
    varied: tuple[str, ...]  # those of `SCALED` that are, and the names of parameters
    of_theta: Floats  # (theta, shifts): how each of the shifts moves the force's parameters
    of_D: Floats  # (block "D", shifts)
    nodes: int = 2  # the moments in each interval at which a switch may fall
    stray: Floats | None = None  # (d, d); None if there are no mislinks
    depth: float | None = None  # of the focal slab, in the user's units
    units: dict[str, float] = field(
        default_factory=dict
    )  # each `Factor` in its best state, if not 1

    @property
    def n(self) -> int:
        return self.chain.n

    @property
    def scales_D(self) -> bool:
        return "D" in self.varied

    @property
    def factored(self) -> list[str]:
        """Those of `FACTORS` that differ."""
        return [name for name in FACTORS if name in self.varied]

    @property
    def shifted(self) -> list[str]:
        """The parameters that differ, in the order of the shifts."""
        return [name for name in self.varied if name not in SCALED]

    def blocks(self) -> dict[str, Block]:
        if not (others := self.n - 1) and self.stray is None:
            return {}
        blocks = self.chain.blocks()
        if others and self.scales_D:
            blocks["scales"] = Block(np.ones(others), (Cone(_KEPT, LEAST),), parts=others)
        for name in self.factored if others else ():
            reach = Bounds(np.eye(others), *np.outer([-_WIDEST, _WIDEST], [1] * others))
            limits = reach, Stride(np.eye(others), _STRIDE)
            blocks[FACTORS[name].logs] = Block(np.zeros(others), limits, _FACTOR_PRIOR**-2)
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

    def factors(self, name: str, values: Values) -> Floats:
        """Each state's factor on one of the `FACTORS`, (n,)."""
        if name not in self.varied or self.n == 1:
            return np.ones(self.n)
        return self.units.get(name, 1.0) * np.exp(self._placed(name) @ values[FACTORS[name].logs])

    def factor_slopes(self, name: str, parameters: Parameters) -> Floats:
        """The derivatives of their logarithms by all the parameters, (n, parameters)."""
        own = parameters.selector(FACTORS[name].logs)
        return self._placed(name) @ own if len(own) else np.zeros((self.n, own.shape[1]))

    def _placed(self, name: str) -> Floats:
        return np.delete(np.eye(self.n), FACTORS[name].best, axis=1)

    def with_factors(self, values: Values, factors: dict[str, Floats]) -> Values:
        """The values for states that have these factors on the blocks in these."""
        for name, own in factors.items():
            scaled, logs, best = FACTORS[name]
            others = np.clip(np.log(np.delete(own, best) / own[best]), -_WIDEST, _WIDEST)
            values = {**values, scaled: values[scaled] * own[best], logs: others}
        return values

    def about_means(self, values: Values, shares: Floats) -> States:
        """With factors whose means under these shares are 1."""
        means = {name: float(shares @ self.factors(name, values)) for name in self.factored}
        return replace(self, units={name: 1 / mean for name, mean in means.items()})

    def each(self, values: Values) -> list[Values]:
        """The values of the motion as they are in each state."""
        theta, D, driven = values["theta"], values["D"], "drive" in self.varied
        pushes = np.sqrt(self.factors("drive", values))[:, None]
        return [
            {**values, "theta": theta + self.of_theta @ shift, "D": scale * (D + self.of_D @ shift)}
            | ({PUSH: push} if driven else {})
            for scale, shift, push in zip(*self.differences(values), pushes, strict=True)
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

    def memory_slopes(self, parameters: Parameters, state: int) -> Floats:
        """Likewise of its memory's blocks, and then of any push."""
        rows = parameters.selector(*MEMORY)
        if "drive" not in self.varied:
            return rows
        push = np.sqrt(self.factors("drive", parameters.values)[state])
        return np.vstack([rows, push / 2 * self.factor_slopes("drive", parameters)[state]])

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
