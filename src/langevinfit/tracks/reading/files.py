"""A file of any known format as a table. Nothing is ever unpickled."""

import io
import re
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from langevinfit.errors import InputError
from langevinfit.tracks.reading.names import AXES, TIME, plain
from langevinfit.tracks.reading.request import Reading
from langevinfit.tracks.reading.text import read_text

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")


def list_files(source: Any) -> list[Path]:
    """A folder stands for the files of known formats in it, in the order of their names."""
    try:
        given = [Path(item) for item in (source if isinstance(source, list | tuple) else [source])]
    except TypeError as error:
        raise InputError(
            "read_tracks takes a path or a list of paths. For a table or an array, use "
            "Tracks.from_dataframe or Tracks.from_arrays."
        ) from error
    files = []
    for path in given:
        inside = sorted(path.iterdir(), key=_natural) if path.is_dir() else []
        known = [p for p in inside if p.suffix.lower() in (*_TEXT_SUFFIXES, *_READERS)]
        files += [p for p in known if p.name[0] not in ".~"] if path.is_dir() else [path]
    if not files:
        kinds = ", ".join((*_TEXT_SUFFIXES, *_READERS))
        raise InputError(f"There is no file to read in {source}. The formats are {kinds}.")
    return files


def read_table(path: Path, reading: Reading) -> pd.DataFrame:
    suffix = path.suffix.lower()
    if suffix in (".pkl", ".pickle", ".joblib"):
        raise InputError(f"{path} is a pickle, which could run any code. Save the table as CSV.")
    if reading.key is not None and suffix not in (".xlsx", ".xls", ".npz", ".mat", ".h5", ".hdf5"):
        raise InputError(f"key chooses a sheet or an array, and {path} has none. Leave it out.")
    try:
        if suffix not in _READERS:
            return read_text(lambda: open(path, encoding="utf-8-sig"), str(path), reading)
        path.stat()
        return _READERS[suffix](path, reading)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except ImportError as error:
        raise InputError(f"{suffix} files need more. Install langevinfit[formats].") from error
    except InputError:
        raise
    except Exception as error:  # each library has its own for a damaged file
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise InputError(f"Cannot read {path}: {cause}. Check the path and the format.") from error


def _natural(path: Path) -> list[Any]:
    """So that 2 comes before 10."""
    return [int(p) if i % 2 else p for i, p in enumerate(re.split("([0-9]+)", path.name.lower()))]


def _chosen(choices: Mapping[Any, Any], path: Path, reading: Reading) -> Any:
    names, key = list(choices), reading.key
    if key is None and len(names) == 1:
        return choices[names[0]]
    if key in names or key in range(len(names)):
        return choices[key if key in names else names[int(key or 0)]]
    raise InputError(f"{path} holds {names or 'no table of numbers'}. Name the tracks with key=.")


def _excel(path: Path, reading: Reading) -> pd.DataFrame:
    """A sheet is as untidy as text, with titles and units, so it is read as text."""
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object)
    filled = {name: sheet for name, sheet in sheets.items() if sheet.size}
    imaris = {"Position": filled["Position"]} if "Position" in filled and not reading.key else None
    text = _chosen(imaris or filled, path, reading).to_csv(sep="\t", header=False, index=False)
    return read_text(lambda: io.StringIO(text), str(path), reading)


def _numpy(path: Path, reading: Reading) -> pd.DataFrame:
    with open(path, "rb") as file:
        loaded = np.load(file, allow_pickle=False)
        found = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    return _arrays(found, path, reading)


def _matlab(path: Path, reading: Reading) -> pd.DataFrame:
    from scipy.io.matlab import loadmat, matfile_version

    if matfile_version(str(path))[0] == 2:  # version 7.3 is HDF5, with the axes reversed
        return _arrays({k: np.squeeze(v.T) for k, v in _datasets(path).items()}, path, reading)
    variables = loadmat(str(path), simplify_cells=True).items()
    return _arrays({k: v for k, v in variables if not k.startswith("__")}, path, reading)


def _datasets(path: Path) -> dict[str, Any]:
    h5py, found = import_module("h5py"), {}

    def collect(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not name.startswith("#") and "_i_table" not in name:
            found[name] = np.asarray(item[()])

    with h5py.File(path, "r") as file:
        file.visititems(collect)
    return found


def _hdf5(path: Path, reading: Reading) -> pd.DataFrame:
    """The frames of pandas are put together here, because its own reader unpickles."""
    found, frames = _datasets(path), dict[str, dict[str, Any]]()
    for name, items in found.items():
        if block := re.fullmatch(r"(.*)/block[0-9]+_items", name):
            values = found[name.removesuffix("items") + "values"]
            if values.dtype.kind != "O":
                columns = zip(items.astype(str), values.T, strict=True)
                frames.setdefault(block[1], {}).update(columns)
        elif "values_block_0" in (items.dtype.names or ()) or name.endswith("axis0_level0"):
            raise InputError(f"{path} keeps its column names in a pickle. Export it as CSV.")
    return _arrays(frames or found, path, reading)


def _arrays(found: dict[str, Any], path: Path, reading: Reading) -> pd.DataFrame:
    """Entries called t and dt give the times of the others."""
    sizes = {name: np.size(np.asarray(value, object)) for name, value in found.items()}
    steps = [np.ravel(found[name])[0] for name in found if plain(name) == "dt" and sizes[name] == 1]
    found = {k: v for k, v in found.items() if isinstance(v, dict) or sizes[k] > 1}
    shapes = {name: value.shape if _is_array(value) else () for name, value in found.items()}
    clock = next((k for k in found if plain(k) in TIME and len(shapes[k]) == 1), None)
    axes = [name for name in sorted(found) if plain(name) in AXES[0] and len(shapes[name]) == 2]
    columns = len(found) > 1 and len({*shapes.values()}) == len(max(shapes.values())) == 1
    if reading.key is None and columns:  # vectors of one length
        table = pd.DataFrame({name.split("/")[-1]: value for name, value in found.items()})
    else:
        if reading.key is None and len(axes) > 1:  # each is (frames, tracks)
            value = np.stack([found[name] for name in axes], axis=-1)
        else:
            value = _chosen({k: v for k, v in found.items() if k != clock}, path, reading)
        table = _entry(value, found[clock] if clock else None)
    table.attrs["comments"] = [f"# dt: {step}" for step in steps]
    return table


def _entry(value: Any, times: Any) -> pd.DataFrame:
    """A table, the points of one track, (frames, tracks, d), or a list of tracks."""
    if isinstance(value, dict) or np.asarray(value[0]).dtype.names:
        return pd.DataFrame(value)

    def points(part: Any) -> pd.DataFrame:
        table = pd.DataFrame(part).rename(columns=str)
        return table if times is None else table.assign(t=times)

    if getattr(value, "ndim", 1) == 3:
        value = list(value.swapaxes(0, 1))
    elif _is_array(value):
        return points(value)
    parts = (points(part).assign(track=i) for i, part in enumerate(value))
    return pd.concat(parts, ignore_index=True)


def _is_array(value: Any) -> bool:
    """Rather than a list, a cell array or a structure."""
    return getattr(value, "dtype", object) != np.dtype(object)


_READERS: dict[str, Callable[[Path, Reading], pd.DataFrame]] = {
    ".xlsx": _excel,
    ".xls": _excel,
    ".parquet": lambda path, _: pd.read_parquet(path),
    ".h5": _hdf5,
    ".hdf5": _hdf5,
    ".npy": _numpy,
    ".npz": _numpy,
    ".mat": _matlab,
}
