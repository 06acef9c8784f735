"""Arrays, models and tracks as plain data, and back."""

import base64
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from langevinfit.errors import InputError
from langevinfit.expressions.functions import FUNCTIONS
from langevinfit.expressions.tree import Expr, name, node, number
from langevinfit.models.basis import Basis, LinearPSF, Term
from langevinfit.models.crowd import Geometry
from langevinfit.models.formula import Formula
from langevinfit.models.joined import Joined
from langevinfit.models.pairs.coupling import Coupling, Pair
from langevinfit.models.pairs.formula import PairFormula
from langevinfit.models.psf import PSF
from langevinfit.selection.choose import Selection
from langevinfit.selection.result import SparsityResult
from langevinfit.tracks.inputs import Series
from langevinfit.tracks.tracks import Tracks

_LONGEST_LIST = 400  # numbers; a larger array is compressed
# Each tag with its class and its fields. These names are the format: a change needs a migration.
_RECORDS: dict[str, tuple[type, str]] = {
    "basis": (Basis, "dim rank terms known sums_to_one"),
    "term": (Term, "parts label group potential pair"),
    "linear": (LinearPSF, "library"),
    "formula": (Formula, "texts form dim rank inputs per_dataset datasets held"),
    "pair formula": (PairFormula, "pair dim"),
    "sum": (Joined, "parts"),
    "pair": (Pair, "coupling kernel"),
    "coupling": (Coupling, "kind geometry types on by mutual"),
    "geometry": (Geometry, "box cutoff"),
    "series": (Series, "time value bounds held"),
    "tracks": (
        Tracks,
        "positions errors time frame interval bounds labels dataset exposure names inputs "
        "length_unit time_unit notes",
    ),
    "search": (
        SparsityResult,
        "p total_info method best_info_by_k best_support_by_k best_coeffs_by_k second_info_by_k "
        "second_support_by_k",
    ),
    "selection": (
        Selection,
        "library names search criterion p tau gamma support certified runner_up margin drop_costs "
        "restored",
    ),
}
_TAGS = {kind: tag for tag, (kind, _) in _RECORDS.items()}


def encoded(value: Any) -> Any:
    """Whatever is not plain JSON becomes an object with one key, its tag."""
    if type(value) in _TAGS:
        tag = _TAGS[type(value)]
        return {tag: {key: encoded(getattr(value, key)) for key in _RECORDS[tag][1].split()}}
    if isinstance(value, Expr):
        return {"expression": _tree(value)}
    if isinstance(value, PSF):
        return {"function": list(value.param_names)}
    if isinstance(value, Mapping):
        return {"dict": {str(key): encoded(item) for key, item in value.items()}}
    if isinstance(value, list):
        return [encoded(item) for item in value]
    if isinstance(value, tuple | set | range):
        return {"tuple": [encoded(item) for item in value]}
    if isinstance(value, np.generic):
        return encoded(value.item())
    if hasattr(value, "__array__"):
        return {"array": _array(np.asarray(value))}
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    return value if isinstance(value, str | int | float | None) else str(value)


def decoded(data: Any, functions: list[PSF]) -> Any:
    """`functions` are the user's own, which a file knows only by the names of their parameters."""
    if not isinstance(data, dict):
        return [decoded(item, functions) for item in data] if isinstance(data, list) else data
    ((tag, content),) = data.items()
    if tag in _RECORDS:
        return _RECORDS[tag][0](**{key: decoded(item, functions) for key, item in content.items()})
    if tag == "dict":
        return {key: decoded(item, functions) for key, item in content.items()}
    if tag == "tuple":
        return tuple(decoded(content, functions))
    if tag == "function":
        for function in functions:
            if list(function.param_names) == content:
                return function
        raise InputError(
            f"This fit has a function of your own, with the parameters {', '.join(content[:4])}"
            f"{', ...' * (len(content) > 4)}. Give it to load: load(path, from_jax(...))."
        )
    if tag == "float":
        return float(content)
    return {"array": _from_array, "expression": _from_tree}[tag](content)


def _array(array: Any) -> dict[str, Any]:
    kind = {"b": "|b1", "i": "<i8", "u": "<i8", "f": "<f8"}.get(array.dtype.kind)
    content = {"type": kind, "shape": list(array.shape)}
    if kind is None or array.size <= _LONGEST_LIST:
        return content | {"values": encoded(array.ravel().tolist())}
    packed = zlib.compress(np.ascontiguousarray(array, kind).tobytes(), 1)
    return content | {"zlib": base64.b64encode(packed).decode("ascii")}


def _from_array(content: dict[str, Any]) -> Any:
    kind = {"|b1": "|b1", "<i8": "<i8", "<f8": "<f8", None: None}[content["type"]]
    if "values" in content:
        return np.array(decoded(content["values"], []), kind).reshape(content["shape"])
    size = int(np.prod(content["shape"])) * np.dtype(kind).itemsize
    raw = zlib.decompressobj().decompress(base64.b64decode(content["zlib"]), max(size, 1))
    return np.frombuffer(raw, kind).reshape(content["shape"]).copy()


def _tree(expr: Expr) -> Any:
    """A name is a string, and a number a number; anything else is [operation, arguments...]."""
    if expr.op == "number":
        return ["number", expr.value, expr.text] if expr.text else expr.value
    return expr.text if expr.op == "name" else [expr.op, *map(_tree, expr.args)]


def _from_tree(tree: Any) -> Expr:
    if not isinstance(tree, list):
        return name(tree) if isinstance(tree, str) else number(tree)
    if tree[0] == "number":
        return number(tree[1], str(tree[2]))
    if tree[0] not in (*"+*/^", *FUNCTIONS):
        raise ValueError(f"{tree[0]!r} is no operation")
    return node(tree[0], *map(_from_tree, tree[1:]))
