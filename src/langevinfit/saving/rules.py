"""The words in which `schema` says what a saved value must be."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

Sizes = dict[str, int]  # the length of each named axis, as the first field to use it had it


class DamageError(ValueError):
    """What is wrong with a saved fit, as a phrase. `load` adds the file's name and the remedy."""


class Rule(NamedTuple):
    """A test of one field, and the phrase that completes "it must be"."""

    wanted: str
    holds: Callable[[Any, Sizes], Any]


class Record:
    """A saved object: its class, a rule for each field, and conditions that span fields.

    Each condition in `where` is a phrase and its test, tried only after all before it held.
    """

    def __init__(
        self, kind: type, /, where: Mapping[str, Callable[[Any], Any]] | None = None, **fields: Rule
    ) -> None:
        self.kind, self.fields, self.conditions = kind, fields, where or {}

    def check(self, name: str, values: Mapping[str, Any]) -> None:
        if missing := [key for key in self.fields if key not in values]:
            raise DamageError(f"the field {missing[0]!r} of the {name} is missing")
        if unknown := [key for key in values if key not in self.fields]:
            raise DamageError(f"the field {unknown[0][:40]!r} of the {name} is unknown")
        sizes: Sizes = {}
        for key, rule in self.fields.items():
            require(rule.holds(values[key], sizes), f"{key!r} of the {name} must be {rule.wanted}")
        for phrase, holds in self.conditions.items():
            require(holds(SimpleNamespace(**values)), f"in the {name}, {phrase}")


def require(holds: Any, phrase: str) -> None:
    """Raise `DamageError` with this phrase, unless every element of `holds` is true."""
    if not np.all(holds):
        raise DamageError(phrase)


def such(wanted: str, test: Callable[[Any], Any]) -> Rule:
    """A rule that involves no sizes."""
    return Rule(wanted, lambda value, _: test(value))


def instance(kind: type, wanted: str) -> Rule:
    return such(wanted, lambda value: isinstance(value, kind))


def one_of(*words: str) -> Rule:
    return such(f"one of {', '.join(words)}", lambda value: value in words)


def optional(rule: Rule) -> Rule:
    return Rule(f"{rule.wanted}, or null", lambda v, sizes: v is None or rule.holds(v, sizes))


def whole(least: int, most: int) -> Rule:
    wanted = f"a whole number from {least} to {most:,}"
    return such(wanted, lambda value: type(value) is int and least <= value <= most)


def is_number(value: Any) -> bool:
    """Whether it is a float, or an integer that NumPy takes. Some editors write 1.0 as 1."""
    return type(value) is float or (type(value) is int and abs(value) < 2**63)


def number(wanted: str, test: Callable[[float], Any]) -> Rule:
    return such(wanted, lambda value: is_number(value) and test(value))


def sequence(rule: Rule, axis: str | int | None = None, kind: type[Any] = tuple) -> Rule:
    """A tuple or a list whose items follow a rule, and whose length may be that of an axis."""

    def holds(value: Any, sizes: Sizes) -> bool:
        if not isinstance(value, kind) or not (axis is None or _spans(len(value), axis, sizes)):
            return False
        return all(rule.holds(item, sizes) for item in value)

    length = "" if axis is None else f" of length ({axis})"
    return Rule(f"a {kind.__name__}{length} in which each item is {rule.wanted}", holds)


def mapping(rule: Rule) -> Rule:
    """A dict whose values follow a rule."""

    def holds(value: Any, sizes: Sizes) -> bool:
        return type(value) is dict and all(
            TEXT.holds(key, sizes) and rule.holds(item, sizes) for key, item in value.items()
        )

    return Rule(f"a dict in which each value is {rule.wanted}", holds)


def array(entries: str, *axes: str) -> Rule:
    """An array with these named axes, and entries of a kind in `_ENTRIES`. "_" has any length."""
    dtype, test = _ENTRIES[entries]

    def holds(value: Any, sizes: Sizes) -> bool:
        if not isinstance(value, np.ndarray) or (value.dtype, value.ndim) != (dtype, len(axes)):
            return False
        spans = (_spans(n, axis, sizes) for n, axis in zip(value.shape, axes, strict=True))
        return all(spans) and bool(np.all(test(value)))

    return Rule(f"an array of {entries}, of shape ({', '.join(axes)})", holds)


def _spans(length: int, axis: str | int, sizes: Sizes) -> bool:
    if isinstance(axis, int):
        return length == axis
    return axis == "_" or sizes.setdefault(axis, length) == length


def _is_text(value: Any, errors: str) -> bool:
    """Whether it is a string that can be written out, with this handling of lone surrogates."""
    try:
        return type(value) is str and value.encode("utf-8", errors) is not None
    except UnicodeError:
        return False


_ENTRIES: dict[str, tuple[type, Callable[[Any], Any]]] = {
    "finite numbers": (np.float64, np.isfinite),
    "finite numbers or NaN": (np.float64, lambda values: ~np.isinf(values)),
    "integers": (np.int64, lambda values: (values > -(2**62)) & (values < 2**62)),
    "indices": (np.int64, lambda values: values >= 0),
}
TEXT = such("text", lambda value: _is_text(value, "strict"))
# The names of files need not be valid Unicode, and notes quote them.
FILE_TEXT = such("text", lambda value: _is_text(value, "surrogateescape"))
FINITE = number("a finite number", np.isfinite)
