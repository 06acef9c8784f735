"""Arrays, models and tracks as plain data, and back."""

from collections.abc import Mapping
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from langevinfit.expressions.functions import FUNCTIONS
from langevinfit.expressions.parser import MAX_DEPTH, MAX_EXPONENT
from langevinfit.expressions.program import value_of
from langevinfit.expressions.tree import Expr, name, node, number
from langevinfit.saving.compression import deflated, inflated, is_compressed, shape_of
from langevinfit.saving.document import UnreadableError
from langevinfit.saving.rules import FINITE, TEXT, DamageError, is_number, require, sequence
from langevinfit.saving.schema import RECORDS
from langevinfit.terms.psf import PSF

_LONGEST_LIST = 400  # numbers; a larger array is compressed
_TAGS = {record.kind: tag for tag, record in RECORDS.items()}
_JSON_TYPES = {"|b1": (bool,), "<i8": (int,), "<f8": (int, float)}
_ARGUMENTS = {"+": range(2, 1 << 20)} | dict.fromkeys("*/^", range(2, 3))
_ARGUMENTS |= {key: function.arguments for key, function in FUNCTIONS.items()}
# The terms of a basis may be derivatives and products of what the parser allows.
_DEEPEST, _HIGHEST_POWER = 3 * MAX_DEPTH, 2 * MAX_EXPONENT


def encoded(value: Any, level: int = 1) -> Any:
    """Whatever is not plain JSON becomes an object with one key, its tag. `level` is zlib's."""
    if type(value) in _TAGS:
        tag = _TAGS[type(value)]
        return {tag: {key: encoded(getattr(value, key), level) for key in RECORDS[tag].fields}}
    if isinstance(value, Expr):
        return {"expression": _tree(value)}
    if isinstance(value, PSF):
        return {"function": list(value.param_names)}
    if isinstance(value, Mapping):
        return {"dict": {str(key): encoded(item, level) for key, item in value.items()}}
    if isinstance(value, list):
        return [encoded(item, level) for item in value]
    if isinstance(value, tuple | set | range):
        return {"tuple": [encoded(item, level) for item in value]}
    if isinstance(value, np.generic):
        return encoded(value.item())
    if hasattr(value, "__array__"):
        return {"array": _array(np.asarray(value), level)}
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    return value if isinstance(value, str | int | float | None) else str(value)


def decoded(data: Any, functions: list[PSF]) -> Any:
    """The inverse of `encoded`. Each record is checked before it is built.

    `functions` are the user's own, which a file knows only by the names of their parameters.
    """
    if not isinstance(data, dict):
        return [decoded(item, functions) for item in data] if isinstance(data, list) else data
    require(len(data) == 1, "a value must have exactly one tag")
    ((tag, content),) = data.items()
    if tag in RECORDS and isinstance(content, dict):
        fields = decoded({"dict": content}, functions)
        RECORDS[tag].check(tag, fields)
        return RECORDS[tag].kind(**fields)
    match tag, content:
        case "dict", dict():
            return {key: decoded(item, functions) for key, item in content.items()}
        case "tuple", list():
            return tuple(decoded(content, functions))
        case "float", "nan" | "inf" | "-inf":
            return float(content)
        case "array", dict():
            return inflated(content) if is_compressed(content) else _from_list(content)
        case "expression", _:
            return _from_tree(content)
        case "function", list() if sequence(TEXT, kind=list).holds(content, {}):
            return _own_function(content, functions)
    raise DamageError(f"the value tagged {tag[:40]!r} is of no known kind")


def _own_function(names: list[str], functions: list[PSF]) -> PSF:
    for function in functions:
        if list(function.param_names) == names:
            return function
    raise UnreadableError(
        f"This fit has a function of your own, with the parameters {', '.join(names[:4])}"
        f"{', ...' * (len(names) > 4)}. Give it to load: load(path, from_jax(...))."
    )


def _array(array: Any, level: int) -> dict[str, Any]:
    kind = {"b": "|b1", "i": "<i8", "u": "<i8", "f": "<f8"}.get(array.dtype.kind)
    content = {"type": kind, "shape": list(array.shape)}
    if kind is None or array.size <= _LONGEST_LIST:
        return content | {"values": encoded(array.ravel().tolist())}
    return content | {"zlib": deflated(array, kind, level)}


def _from_list(content: dict[str, Any]) -> Any:
    """An array whose entries are written out. One with no type holds any objects."""
    require(content.keys() == {"type", "shape", "values"}, "an array lacks a field, or has another")
    kind, shape, values = content["type"], shape_of(content), decoded(content["values"], [])
    require(kind in (*_JSON_TYPES, None), "the type of an array is unknown")
    whole = type(values) is list and len(values) == prod(shape)
    require(whole, "the values of an array do not match its shape")
    typed = kind is None or all(type(value) in _JSON_TYPES[kind] for value in values)
    require(typed, "the values of an array do not match its type")
    require(kind != "<i8" or all(map(is_number, values)), "an integer is too large for its array")
    return np.fromiter(values, kind or object, len(values)).reshape(shape)


def _tree(expr: Expr) -> Any:
    """A name is a string, and a number a number; anything else is [operation, arguments...]."""
    if expr.op == "number":
        return ["number", expr.value, expr.text] if expr.text else expr.value
    return expr.text if expr.op == "name" else [expr.op, *map(_tree, expr.args)]


def _from_tree(tree: Any) -> Expr:
    match tree:
        case str() if tree and TEXT.holds(tree, {}):
            return name(tree)
        case int() | float() if FINITE.holds(tree, {}):
            return number(tree)
        case ["number", value, str(shown)] if FINITE.holds(value, {}) and _shows(shown, value):
            return number(value, shown)
        case [str(op), *arguments] if len(arguments) in _ARGUMENTS.get(op, ()):
            return _checked(node(op, *map(_from_tree, arguments)))
    raise DamageError("a formula has a part that is no name, finite number or known operation")


@lru_cache(maxsize=1024)  # splines share their knots
def _shows(text: str, value: float) -> bool:
    """Whether this text is pi, or the value rounded to some number of decimals."""
    if text.removeprefix("-") == "pi":
        return value == (np.pi if text == "pi" else -np.pi)
    roundings = (f"{round(value, digits) + 0.0:.15g}" for digits in range(-308, 324))
    return text == "-0" or text in roundings


def _checked(expr: Expr) -> Expr:
    """The same expression, if its outermost operation is one that a model could have."""
    require(expr.depth <= _DEEPEST, f"a formula nests more than {_DEEPEST} operations")
    if expr.op == "^" and not expr.args[1].names:
        modest = not expr.names or abs(value_of(expr.args[1])) <= _HIGHEST_POWER
        require(modest, f"a formula has an exponent beyond {_HIGHEST_POWER}")
    if expr.op == "/" and not expr.args[1].names:
        require(value_of(expr.args[1]) != 0, "a formula divides by zero")
    if expr.op.startswith("bspline"):
        order = expr.args[: expr.op == "bspline_slope"]
        knots = expr.args[len(order) + 1 :]
        require(not any(arg.names for arg in order + knots), "a B-spline's knots must be numbers")
        require(np.diff([*map(value_of, knots)]) >= 0, "a B-spline's knots must rise")
        require([value_of(k) in range(100) for k in order], "a B-spline has no such derivative")
    require(bool(expr.names) or np.isfinite(value_of(expr)), "a formula has an infinite constant")
    return expr
