"""The arrays in an HDF5 file, and the tables that pandas keeps in one.

Those tables are put together here, because pandas' own reader runs whatever is pickled in them.
"""

import io
import pickle
import re
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from langevinfit.errors import InputError

# h5py has only the filters that come with HDF5 itself: deflate, shuffle, checksums and so on.
_LAST_BUILT_IN_FILTER, _LZF = 6, 32000


def datasets(root: Any) -> dict[str, Any]:
    """Every array, by its path."""
    found = {path: np.asarray(_values(v)) for path, v in _tree(root) if hasattr(v, "dtype")}
    return {path: _decoded(v) if v.dtype.kind in "SO" else v for path, v in found.items()}


def pandas_groups(root: Any) -> dict[str, Any]:
    """The groups that hold a DataFrame or a Series, by their paths."""
    own = ((name, item) for name, item in _tree(root) if "/meta/" not in name)
    return {name: item for name, item in own if "pandas_type" in item.attrs}


def _tree(root: Any) -> list[tuple[str, Any]]:
    """Every group and array, with its path."""
    found = list[tuple[str, Any]]()
    root.visititems(lambda name, item: found.append((name, item)))
    return found


def pandas_frame(group: Any) -> pd.DataFrame:
    if "table" in group:
        return _table_format(group)
    if "values" in group:
        name = _attribute(group, "name") or "0"
        return pd.DataFrame({name: _array(group["values"])}, _index(group, "index"))
    blocks = [
        pd.DataFrame(_array(group[f"block{i}_values"]), columns=_index(group, f"block{i}_items"))
        for i in range(group.attrs["nblocks"])
    ]
    data = pd.concat(blocks, axis=1).set_axis(_index(group, "axis1"))
    return data[_index(group, "axis0")]


def _table_format(group: Any) -> pd.DataFrame:
    """The format for appending, in which DeepLabCut writes: one array of records."""
    table, columns = group["table"], dict[Any, Any]()
    records, info = _values(table), _attribute(group, "info") or {}
    for field in _attribute(group, "values_cols"):
        kind, zone = _attribute(table, f"{field}_dtype"), info.get(field, {}).get("tz")
        block = _typed(records[field], kind, zone).reshape(len(records), -1).T
        columns |= dict(zip(_attribute(table, f"{field}_kind"), block, strict=True))
    order, about = _attribute(group, "non_index_axes")[0][1], info.get("index", {})
    index = _typed(records["index"], _attribute(table, "index_kind"), about.get("tz"))
    data = pd.DataFrame({name: columns[name] for name in order}, index)
    if data.columns.nlevels > 1:
        data.columns.names = info[1]["names"]
    return data.rename_axis(about.get("index_name"))


def _index(group: Any, name: str) -> "pd.Index[Any]":
    if _attribute(group, f"{name}_variety") != "multi":
        return _level(group[name])
    count = range(group.attrs[f"{name}_nlevels"])
    levels = [_level(group[f"{name}_level{i}"]) for i in count]
    codes = [_values(group[f"{name}_label{i}"]) for i in count]
    return pd.MultiIndex([*map(list, levels)], codes, names=[level.name for level in levels])


def _level(item: Any) -> "pd.Index[Any]":
    values = _typed(_array(item), _attribute(item, "kind"), _attribute(item, "tz"))
    return pd.Index(values, name=_attribute(item, "name"))


def _array(item: Any) -> Any:
    if item.dtype.kind != "O":
        return _typed(_values(item), _attribute(item, "value_type"), _attribute(item, "tz"))
    # Text is one pickled array, whose state ends with its shape, type, order and elements.
    _, shape, _, _, elements = _unpickled(item[0].tobytes()).state
    kept = [cell if isinstance(cell, str | int | float) else None for cell in elements]
    return np.array(kept, object).reshape(shape)


def _typed(values: Any, kind: Any, zone: Any) -> Any:
    """Dates and durations are kept as whole numbers, and dates with a zone in universal time."""
    found = re.match(r"(datetime64|timedelta64)(\[(\w+))?", str(kind))
    if not found or values.dtype.kind != "i":
        return _decoded(values) if values.dtype.kind == "S" else values
    times = values.astype(f"{found[1]}[{found[3] or 'ns'}]")
    if zone is None:
        return times
    zoned = pd.DatetimeIndex(times.ravel(), tz="UTC").to_numpy(object)
    return zoned.reshape(times.shape)


def _decoded(values: Any) -> Any:
    texts = [c.decode(errors="replace") if isinstance(c, bytes) else c for c in values.flat]
    return np.array(texts, object).reshape(values.shape)


def _attribute(item: Any, name: str) -> Any:
    """PyTables keeps a string as it is, and pickles anything else, so that it ends in a stop."""
    value = item.attrs.get(name)
    if not isinstance(value, bytes):
        return value
    is_pickle = value == b"N." or (value.endswith(b".") and b"\n" in value)
    return _unpickled(value) if is_pickle else value.decode(errors="replace")


def _values(item: Any) -> Any:
    layout = item.id.get_create_plist()
    for code, _, _, name in map(layout.get_filter, range(layout.get_nfilters())):
        if code > _LAST_BUILT_IN_FILTER and code != _LZF:
            raise InputError(
                f"{item.name} is compressed with {name.decode(errors='replace')}, which h5py "
                "cannot read. Save it with complib='zlib', or as CSV."
            )
    is_same_size = item.id.get_type().get_size() == item.dtype.itemsize
    if item.dtype.hasobject or not item.size or not is_same_size:
        return item[()]
    # As stored, since HDF5 cannot convert the bit fields in which PyTables keeps booleans.
    values, everything = np.empty(item.shape, item.dtype), import_module("h5py").h5s.ALL
    item.id.read(everything, everything, values, item.id.get_type())
    return values


class _Inert:
    """Stands in for every class and function that a pickle names, and keeps what it is given."""

    state: Any = None

    def __init__(self, *_: Any) -> None:
        pass

    def __call__(self, *_: Any) -> "_Inert":
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Inert]:
        return type("Inert", (_Inert,), {})  # a class of its own, as a pickle can set attributes


def _unpickled(data: bytes) -> Any:
    """What a pickle holds, with an `_Inert` in the place of any other object. Nothing is run."""
    return _Unpickler(io.BytesIO(data), encoding="latin-1").load()
