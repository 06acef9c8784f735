"""What is worked out from a frozen object, kept with it."""

from collections.abc import Callable
from typing import TypeVar

Owner = TypeVar("Owner")
Value = TypeVar("Value")


class Remembering:
    def cached(self: Owner, compute: Callable[[Owner], Value]) -> Value:
        """Return `compute(self)`, which is worked out only once for each function."""
        known = vars(self).setdefault("_computed", {})
        return known[compute] if compute in known else known.setdefault(compute, compute(self))
