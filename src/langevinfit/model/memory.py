"""Kinds of memory. Each adds modes: hidden coordinates, one for each axis, that relax linearly.

With u the forced coordinate (the position or, with inertia, the velocity) and h the modes,

    d(u, h) = push F dt + (drag v + relax h) dt + noise of diffusion noise (x) D + drive

where v is the velocity, if there is inertia. Every mode is stationary and knows no origin.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import gamma

from langevinfit.data.layout import Layout
from langevinfit.data.points import Points
from langevinfit.model.parameters import Block, Values
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.constraints import Bounds, Cone, Constraint, Stride

MEMORY = "times", "strengths", "exponent"  # the blocks, of which each kind has some
PUSH = "push"  # a value that one state may have: the factor by which a drive acts in it
EXPONENTS = 0.02, 1.98
_BRIEFEST, _LONGEST = 0.2, 30.0  # times of a mode: in steps, and in durations of a track
_STRONGEST, _FAINTEST = 8.0, 1e-4  # friction: per step; and as a factor on the drag
_STRIDE, _KEPT = 1.2, 0.2  # one step of the solver moves a logarithm so far, and keeps such a part
_WHOLE = 0.999  # of the signal; the data see the square of the rest, which has no slope at 0
_LEAST_FRICTION = 1e-7  # per step
_RUNG = 7.0  # between the times of a ladder; the mean squared displacement ripples by 0.2%


class Modes(NamedTuple):
    """The equation above for m modes, along one axis. The row of u comes first."""

    push: Floats  # (1 + m,)
    drag: Floats  # (1 + m,)
    relax: Floats  # (1 + m, m)
    noise: Floats  # (1 + m, 1 + m)
    drive: Floats | None = None  # (m, d, d), a diffusion of each mode that is not tied to D


@dataclass(frozen=True, eq=False)
class Memory(ABC):
    """The block "times" holds logarithms."""

    kind: ClassVar[str]
    seen: ClassVar[bool] = False  # whether the modes add to the position that is measured
    thermal: ClassVar[bool] = False  # whether they are in equilibrium, with the covariance "D"

    n: int  # modes
    layout: Layout  # without them
    reach: tuple[float, float]  # the least usual step, and the longest duration of a track
    sample: Points  # over which the force is averaged, for the law of the first state

    def blocks(self) -> dict[str, Block]:
        limits = _within(*np.log(self.time_limits)), Stride(np.eye(1), _STRIDE)
        return {"times": Block(np.zeros(self.n), limits, parts=self.n), "strengths": self._block()}

    @property
    def time_limits(self) -> Floats:
        return np.multiply(self.reach, [_BRIEFEST, _LONGEST])

    @abstractmethod
    def modes(self, values: Values) -> Modes: ...

    def white(self, D: Floats, slopes: Floats) -> Floats:
        """The D of the equation above, from the block "D" and the mean of dF/dz."""
        return D

    def blurred(self, values: Values) -> float:
        """The factor on the noise that a frame's exposure takes away, over that with no memory."""
        return 1.0

    @abstractmethod
    def _block(self) -> Block:
        """That of the "strengths"."""


class Friction(Memory):
    """The kernel is the sum of a exp(-t / tau), and the "strengths" are the logarithms of a.

    With inertia, the block "D" holds the covariance T of the velocity in equilibrium. The white
    noise follows from that and the force's own friction, so both may vanish together.
    """

    kind, thermal = "friction", True

    def modes(self, values: Values) -> Modes:
        root, rate = np.exp(values["strengths"] / 2), np.diag(np.exp(-values["times"]))
        first, own = np.eye(1 + self.n)[0], np.pad(rate, (1, 0))
        if self.layout.inertia:
            return Modes(first, np.append(0.0, root), -np.vstack([root, rate]), own)
        push = np.append(1.0, root)
        relax = -np.outer(push, root) - own[:, 1:]
        return Modes(push, 0 * push, relax, np.outer(push, push) + own)

    def white(self, D: Floats, slopes: Floats) -> Floats:
        if not self.layout.inertia:
            return D
        root = np.linalg.cholesky(D)
        friction = -np.linalg.solve(root, slopes[:, self.layout.velocities] @ root)
        return root @ symmetric.clip((friction + friction.T) / 2, _LEAST_FRICTION) @ root.T

    def _block(self) -> Block:
        order, (briefest, longest) = self.layout.order, self.reach
        limits = _within(*np.log([_FAINTEST / longest**order, _STRONGEST / briefest**order]))
        return Block(np.zeros(self.n), (limits, Stride(np.eye(1), _STRIDE)), parts=self.n)


class Active(Memory):
    """A drive of covariance S adds to the force. The "strengths" pack S tau / (1 + tau), which the
    data determine apart from tau, whether that is short or long."""

    kind = "active"

    def modes(self, values: Values) -> Modes:
        tau, first = np.exp(values["times"]), np.eye(1 + self.n)[0]
        relax, drive = np.vstack([1 / tau, -np.diag(1 / tau)]), self.drives(values)
        relax[0] *= values.get(PUSH, 1.0)
        return Modes(first, 0 * first, relax, np.diag(first), drive * tau[:, None, None])

    def drives(self, values: Values) -> Floats:
        """Each S, (modes, d, d)."""
        packed = values["strengths"].reshape(self.n, -1).T
        return symmetric.unpack(packed * (1 + np.exp(-values["times"]))).T

    def _block(self) -> Block:
        size = self.n * symmetric.count(self.layout.dim)
        return Block(np.zeros(size), (Cone(_KEPT),), parts=self.n)


class Detector(Memory):
    """The "strengths" are the shares a of the signal that are delayed. A mode is a (u - x)."""

    kind, seen = "detector", True

    def modes(self, values: Values) -> Modes:
        lag, first = np.append(0.0, -values["strengths"]), np.eye(1 + self.n)[0]
        push, drag = (first, lag) if self.layout.inertia else (first + lag, 0 * lag)
        relax = np.pad(-np.diag(np.exp(-values["times"])), ((1, 0), (0, 0)))
        return Modes(push, drag, relax, np.outer(push, push))

    def blurred(self, values: Values) -> float:
        return float(1 - values["strengths"].sum()) ** 2

    def _block(self) -> Block:
        rows, low = np.vstack([np.eye(self.n), np.ones(self.n)]), np.full(self.n + 1, _FAINTEST)
        limits = Bounds(rows, low, np.full(self.n + 1, _WHOLE)), Stride(np.eye(self.n), 1 / 3)
        return Block(np.zeros(self.n), limits)


class PowerLaw(Memory):
    """Fractional noise, under which a free particle's mean squared displacement is 2 D t^exponent.

    Its autocovariance is an integral of exponentials over their times, which the trapezoidal rule
    turns into a geometric ladder. Rungs add velocities above an exponent of 1, and positions that
    relax below it. What lies beyond either end is white noise, or is merged into the end's rung.
    """

    kind = "power law"

    @staticmethod
    def rungs(reach: tuple[float, float]) -> int:
        """Enough for the last to outlast half of a track."""
        return 1 + max(
            int(np.ceil(np.log(reach[1] / 2 / (_BRIEFEST * reach[0])) / np.log(_RUNG))), 1
        )

    def blocks(self) -> dict[str, Block]:
        return {"exponent": self._block()}

    def modes(self, values: Values) -> Modes:
        (alpha,), r, first = values["exponent"], _RUNG, np.eye(1 + self.n)[0]
        alpha += 1e-9 * (alpha == 1)
        tau = self.time_limits[0] * r ** np.arange(self.n)
        D = alpha * abs(alpha - 1) / gamma(2 - alpha) * tau ** (alpha - 1) * np.log(r)
        white = D[0 if alpha > 1 else -1] / np.expm1(abs(alpha - 1) * np.log(r))
        if alpha > 1:  # with the variance of the slower velocities, and its first rate of decay
            longer = (1 - r ** (alpha - 3)) / (1 - r ** (alpha - 2))
            tau[-1], D[-1] = tau[-1] * longer, D[-1] * longer / (1 - r ** (alpha - 2))
        else:  # with the variance of the faster positions, and what a blur leaves of it
            briefer = (1 - r**-alpha) / (1 - r ** (-1 - alpha))
            tau[0], D[0] = tau[0] * briefer, D[0] / briefer / (1 - r**-alpha)
        kicks = np.vstack([np.full(self.n, -1.0 * (alpha < 1)), np.eye(self.n)])
        noise = kicks * D @ kicks.T + white * np.diag(first)
        return Modes(first, 0 * first, np.vstack([1 / tau, -np.diag(1 / tau)]), noise)

    def blurred(self, values: Values) -> float:
        return float(6 / np.prod(values["exponent"] + np.arange(1, 3)))

    def _block(self) -> Block:
        return Block(np.ones(1), (_within(*EXPONENTS), Stride(np.eye(1), 0.4)))


KINDS = {own.kind: own for own in (Friction, Active, Detector, PowerLaw)}


def _within(low: float, high: float) -> Constraint:
    return Bounds(np.eye(1), np.full(1, low), np.full(1, high))
