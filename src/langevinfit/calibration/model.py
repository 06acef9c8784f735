"""The expected spectrum of a trapped bead as a detector records it, in the periodogram's units.

    S(f) = sum over the aliases F of f of B(F) G(F), + noise + flicker / f + walk / f^2
    B(F) = D / (2 pi^2) Re g / ((corner + F Im g - F^2 / F_m)^2 + (F Re g)^2)

Here g is the friction over that for slow motion, and F_m is drag / (2 pi mass). The gain G is the
product of the exposure's sinc^2, the diode's s + (1 - s) / (1 + (F / F_d)^2), and a low-pass
filter's 1 / (1 + loss (F / top)^steepness), where top is the end of the band.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import zeta

from langevinfit.calibration.fluid import Bead
from langevinfit.numerics.arrays import Floats

# The places of the parameters. The first two are logarithms, and DIODE is log(F_d / corner).
CORNER, D, NOISE, FLICKER, WALK, EXPOSURE, DIODE, SHARE, LOSS, STEEPNESS = range(SIZE := 10)
DRIFT = FLICKER, WALK
_NEAR = np.arange(-2.0, 3.0)[:, None]  # the aliases that are summed one by one
_FAR = np.array([3.4, 6.7, 22.0])[:, None]  # each stands for those of both signs in a group
_GROUPS = np.array([3.0, 5.0, 11.0])[:, None]  # where those begin
_SHIFT = 1e-6  # for a derivative by a difference


class Detector(NamedTuple):
    """What may lie between the bead and the samples, besides blur and noise."""

    aliased: bool
    diode: bool = False
    low_pass: bool = False


@dataclass(frozen=True)
class Setup:
    """What is known before the fit."""

    step: float  # in seconds
    exposure: float | None  # in steps
    diode: bool | tuple[float, float] | None  # whether there is one, or its F_d and its s
    bead: Bead | Callable[[float], Bead] | None  # None leaves inertia out; or a function of D
    camera: bool = False  # whether the signal's unit or a stated exposure suggests one


@dataclass(frozen=True)
class Model:
    """The spectrum of one kind of detector at given frequencies."""

    setup: Setup
    detector: Detector
    frequency: Floats
    top: float

    def evaluate(self, values: Floats) -> tuple[Floats, Floats]:
        """The spectrum (frequencies,), and its derivatives (SIZE, frequencies)."""
        corner, slopes = np.exp(values[CORNER]), self._linear.copy()
        bead, given = self.setup.bead, self.setup.diode
        rates = {}  # the derivatives of the logarithm of each alias
        height, shift, width = (
            self._response(bead(np.exp(values[D]))) if callable(bead) else self._own
        )
        shifted = corner + shift
        below = shifted * shifted + width
        power = height / below
        rates[CORNER] = -2 * corner * shifted / below
        if callable(bead):
            height, shift, width = self._response(bead(np.exp(values[D] + _SHIFT)))
            rates[D] = (height / ((corner + shift) ** 2 + width) / power - 1) / _SHIFT
        power *= np.exp(values[D])
        if self.detector.diode:
            known = isinstance(given, tuple)
            own, share = (
                given
                if isinstance(given, tuple)
                else (corner * np.exp(values[DIODE]), values[SHARE])
            )
            passed = own**2 / (own**2 + self._squares)
            gain = share + (1 - share) * passed
            power *= gain
            rates[SHARE] = (1 - passed) / gain
            rates[DIODE] = 2 * (1 - share) * passed * rates[SHARE]
            if not known:
                rates[CORNER] += rates[DIODE]
        if self.detector.low_pass:
            rising = np.exp(values[STEEPNESS] * self._logs)
            gain = 1 / (1 + values[LOSS] * rising)
            power *= gain
            rates[LOSS] = -rising * gain
            rates[STEEPNESS] = values[LOSS] * rates[LOSS] * self._logs
        if self.setup.exposure is None and self.detector.aliased:
            blur = self._blur(values[EXPOSURE])
            change = self._blur(values[EXPOSURE] + _SHIFT) - blur
            slopes[EXPOSURE] = (power * change).sum(axis=0) / _SHIFT
            power *= blur
        elif self.setup.exposure:
            power *= self._known_blur
        for place, rate in rates.items():
            slopes[place] = (power * rate).sum(axis=0)
        thermal = power.sum(axis=0)
        slopes[D] += thermal
        return thermal + values[NOISE : WALK + 1] @ slopes[NOISE : WALK + 1], slopes

    def drift(self, values: Floats) -> Floats:
        """The part of the spectrum that slow drift adds."""
        return values[[*DRIFT]] @ self._linear[[*DRIFT]]

    @cached_property
    def _linear(self) -> Floats:
        slopes = np.zeros((SIZE, len(self.frequency)))
        slopes[[NOISE, FLICKER, WALK]] = self.frequency ** -np.arange(3.0)[:, None]
        return slopes

    @cached_property
    def _aliases(self) -> Floats:
        if not self.detector.aliased:
            return self.frequency[None]
        return np.vstack([np.abs(self.frequency + _NEAR), _FAR + 0 * self.frequency])

    @cached_property
    def _squares(self) -> Floats:
        return self._aliases**2

    @cached_property
    def _logs(self) -> Floats:
        return np.log(self._aliases / self.top)

    @cached_property
    def _weights(self) -> Floats:
        """How many aliases each row stands for, such that a sum of 1 / F^2 is exact."""
        weights = np.ones_like(self._aliases)
        if self.detector.aliased:
            tails = zeta(2, _GROUPS + self.frequency) + zeta(2, _GROUPS - self.frequency)
            weights[len(_NEAR) :] = -np.diff(tails, axis=0, append=0.0) * _FAR**2
        return weights

    @cached_property
    def _own(self) -> tuple[Floats, Floats, Floats]:
        assert not callable(self.setup.bead)
        return self._response(self.setup.bead)

    def _response(self, bead: Bead | None) -> tuple[Floats, Floats, Floats]:
        """The a, b and c of B = D a / ((corner + b)^2 + c) at each alias."""
        F, height = self._aliases, self._weights / (2 * np.pi**2)
        if bead is None:
            return height, 0 * F, self._squares
        friction = bead.friction(F / self.setup.step)
        inertia = 2 * np.pi * bead.mass / (bead.drag * self.setup.step)
        return height * friction.real, F * (friction.imag - inertia * F), (F * friction.real) ** 2

    @cached_property
    def _known_blur(self) -> Floats:
        assert self.setup.exposure
        return self._blur(self.setup.exposure)

    def _blur(self, exposure: float) -> Floats:
        """The gain of an exposure. The far aliases share the one that is exact for 1 / F^2.

        Over all aliases, an exposure e takes 2 pi^2 e / 3 from the sum of 1 / F^2.
        """
        if not self.detector.aliased:
            return np.sinc(exposure * self._aliases) ** 2
        near, gain = slice(len(_NEAR)), np.empty_like(self._aliases)
        angle = np.pi * max(exposure, 1e-30) * self._aliases[near]
        gain[near] = (np.sin(angle) / angle) ** 2
        lost = np.where(angle < 0.01, angle**2 / 3 - 2 * angle**4 / 45, 1 - gain[near])
        taken = 2 / 3 * np.pi**2 * exposure - (lost / self._squares[near]).sum(axis=0)
        gain[len(_NEAR) :] = 1 - taken / self._tail
        return gain

    @cached_property
    def _tail(self) -> Floats:
        return (self._weights / self._squares)[len(_NEAR) :].sum(axis=0)
