"""A count of the filters' work, by which a search can stop a fit without looking at a clock.

Each pass is charged by its size. The rates are rough timings in nanoseconds, on two cores of a
desktop computer. Being fixed, they stop the same fits on every machine.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock

import numpy as np

from langevinfit.numerics.arrays import Floats

SECOND = 10**9
_USUAL_SUBSTEPS = 4  # which the rate of a pass includes


class Overspent(Exception):
    """The work has passed its allowance."""


class Meter:
    def __init__(self, allowance: int) -> None:
        self._allowance, self._total, self._lock = allowance, 0, Lock()

    @property
    def spent(self) -> int:
        """Capped, since threads pass the allowance in any order."""
        return min(self._total, self._allowance)

    def add(self, amount: int) -> None:
        with self._lock:
            self._total += amount

    def charge(self, amount: int) -> None:
        self.add(amount)
        if self._total > self._allowance:
            raise Overspent


_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)


@contextmanager
def metered(meter: Meter) -> Iterator[None]:
    """A pass that takes the meter past its allowance raises `Overspent`."""
    token = _meter.set(meter)
    try:
        yield
    finally:
        _meter.reset(token)


def work_of_pass(rows: int, size: int, tangents: int, exact: bool) -> int:
    """For a state of this size, whose flow is solved exactly or else step by step."""
    return rows * (200 * size + size**2 * tangents * (4 if exact else 8))


def charge_pass(work: int) -> None:
    if meter := _meter.get():
        meter.charge(3_000_000 + work)


def count_substeps(taken: Floats, size: int) -> None:
    """For points that have `taken` so many each. The next pass is the one that stops."""
    if meter := _meter.get():
        meter.add(80 * size**2 * int(np.maximum(taken - _USUAL_SUBSTEPS, 0).sum()))


def charge_switching_pass(rows: int, size: int, tangents: int, exact: bool, branches: int) -> None:
    """Likewise, for a filter that tries so many branches in each frame."""
    if meter := _meter.get():
        each = branches * (3 + size**2) + (0 if exact else 700 + 2 * size**2 * (20 + branches))
        meter.charge(8_000_000 + rows * tangents * each)
