"""MATLAB's variables as arrays, dicts for structures, and lists for arrays of those or of cells.

A vector loses its second axis. Text becomes a string, and objects such as tables become None.
"""

from importlib import import_module
from typing import Any

import numpy as np


def variables(stream: Any) -> dict[str, Any]:
    from scipy.io.matlab import loadmat, matfile_version

    if matfile_version(stream)[0] == 2:
        with import_module("h5py").File(stream, "r") as root:
            return {name: _from_hdf5(root[name]) for name in root if not name.startswith("#")}
    found = loadmat(stream).items()
    return {name: _from_version_5(value) for name, value in found if not name.startswith("__")}


def _from_version_5(value: Any) -> Any:
    if type(value) is not np.ndarray:
        return None
    if value.dtype.names:
        fields = value.dtype.names
        items = [{name: _from_version_5(item[name]) for name in fields} for item in value.T.flat]
        return items[0] if len(items) == 1 else items
    if value.dtype.kind == "O":
        return [_from_version_5(item) for item in value.T.flat]
    return "".join(value.flat) if value.dtype.kind == "U" else _squeezed(value)


def _from_hdf5(item: Any) -> Any:
    """Version 7.3 is HDF5, with the axes reversed, and with references in place of cells."""
    kind = item.attrs.get("MATLAB_class", b"")
    if "MATLAB_object_decode" in item.attrs or "MATLAB_sparse" in item.attrs:
        return None
    if not hasattr(item, "dtype"):
        fields = {name: _from_hdf5(item[name]) for name in item}
        # In an array of structures each field is a list of references, with no class of its own.
        if fields and all(_is_field_of_array(item[name]) for name in item):
            rows = zip(*fields.values(), strict=True)
            return [dict(zip(fields, row, strict=True)) for row in rows]
        return fields
    if item.attrs.get("MATLAB_empty"):
        return np.zeros(0)
    if item.dtype.kind == "O":
        root = item.file
        return [_from_hdf5(root[reference]) for reference in item[()].flat]
    return "".join(map(chr, item[()].flat)) if kind == b"char" else _squeezed(item[()].T)


def _is_field_of_array(item: Any) -> bool:
    return hasattr(item, "dtype") and item.dtype.kind == "O" and "MATLAB_class" not in item.attrs


def _squeezed(array: Any) -> Any:
    return array.ravel() if array.ndim == 2 and 1 in array.shape else array
