"""Numbers that are computed from a fitted equation, with the errors of both.

The fitted parameters have independent errors of unit size. A method solves the equation as fitted,
and with each of those errors nudged. It may also solve it more coarsely, which shows its own error.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from scipy.special import expit, logit

from langevinfit.checks import normal_quantile
from langevinfit.numerics.arrays import Floats
from langevinfit.results.derived import Derived

NUDGE = 1e-4  # standard errors

T = TypeVar("T")
U = TypeVar("U")


class Uncertain(NamedTuple):
    """An array with its errors."""

    value: Floats
    slopes: Floats  # (errors, ...), its change with each independent error of the parameters
    own: Floats  # the error of the method that computed it

    @property
    def stderr(self) -> Floats:
        found = np.sqrt(np.sum(self.slopes**2, axis=0) + self.own**2)
        return np.where(np.isnan(found), np.inf, found)

    def signed(self, level: float) -> Derived:
        """With a symmetric interval."""
        reach = normal_quantile(level) * self.stderr
        return _derived(self.value, self.stderr, self.value - reach, self.value + reach, level)

    @np.errstate(all="ignore")
    def positive(self, level: float) -> Derived:
        """With an interval that is symmetric in the logarithm."""
        value, reach = np.maximum(self.value, 0.0), normal_quantile(level) * self.stderr
        factor = np.exp(reach / value)
        low, high = np.where(value > 0, [value / factor, value * factor], [value, reach])
        return _derived(value, self.stderr, low, high, level)

    @np.errstate(all="ignore")
    def chance(self, level: float) -> Derived:
        """With an interval that is symmetric in the log-odds."""
        value, reach = np.clip(self.value, 0.0, 1.0), normal_quantile(level) * self.stderr
        ends = [expit(logit(value) + sign * reach / (value * (1 - value))) for sign in (-1, 1)]
        plain = np.clip([value - reach, value + reach], 0.0, 1.0)
        low, high = np.where((value > 0) & (value < 1), ends, plain)
        return _derived(value, self.stderr, low, high, level)


@dataclass(frozen=True, eq=False)
class Solutions(Generic[T]):
    """What one method makes of an equation."""

    best: T
    base: T  # the same, by the means that the `nudged` were made with
    nudged: Sequence[T]
    checks: Sequence[T] = ()  # whose distances from the best give the method's own error
    weight: float = 0.0  # of their squares
    extrapolated: float = 0.0  # the part of each distance by which the truth lies beyond the best
    least: float = 0.0  # a relative error that the checks cannot show

    @classmethod
    def exact(cls, solve: Callable[[Floats], T], errors: int) -> Solutions[T]:
        """Of a method with no error of its own, which takes the errors of the parameters."""
        best = solve(np.zeros(errors))
        return cls(best, best, [solve(own) for own in NUDGE * np.eye(errors)])

    @classmethod
    def refined(cls, fine: T, coarse: Solutions[T]) -> Solutions[T]:
        """After Richardson, for a method of second order whose step was halved.

        A third of that correction counts as the error which is left.
        """
        return cls(fine, coarse.base, coarse.nudged, [coarse.best], 1 / 81, 1 / 3)

    def map(self, function: Callable[[T], U]) -> Solutions[U]:
        """The function of each solution, which is taken once."""
        each = {id(own): own for own in (self.best, self.base, *self.nudged, *self.checks)}
        made = {key: function(own) for key, own in each.items()}
        nudged, checks = ([made[id(own)] for own in part] for part in (self.nudged, self.checks))
        best, base = made[id(self.best)], made[id(self.base)]
        return Solutions(best, base, nudged, checks, self.weight, self.extrapolated, self.least)

    @np.errstate(all="ignore")
    def of(self, function: Callable[[T], Any]) -> Uncertain:
        """An array that follows from the solution."""
        found = self.map(lambda own: np.asarray(function(own), float))
        shape = found.best.shape
        nudged = np.reshape(found.nudged, (len(found.nudged), *shape))
        off = found.best - np.reshape(found.checks, (len(found.checks), *shape))
        value = found.best + self.extrapolated * off.sum(axis=0)
        own = np.sqrt(self.weight * np.sum(off**2, axis=0) + (self.least * value) ** 2)
        return Uncertain(value, (nudged - found.base) / NUDGE, own)


def with_errors(jet: Floats, errors: Floats) -> Floats:
    """The value of a jet, (1 + errors, ...), if the parameters are off by these errors."""
    return jet[0] + np.tensordot(errors, jet[1:], 1) if errors.any() else jet[0]


def _derived(value: Floats, stderr: Floats, low: Floats, high: Floats, level: float) -> Derived:
    value, stderr, low, high = (np.asarray(part)[()] for part in (value, stderr, low, high))
    return Derived(value, stderr, low, high, level)
