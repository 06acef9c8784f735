"""One file, seen as whatever it is: text, a workbook, XML, a tree of arrays or a table."""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import IO, Any, cast
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from langevinfit.data.reading.formats import arrays, hdf5, matlab
from langevinfit.data.reading.formats.text import Text, read_text
from langevinfit.data.reading.tables.table import Reading, Table
from langevinfit.errors import InputError

KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), "text"),
    **dict.fromkeys((".xlsx", ".xls"), "workbook"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".h5", ".hdf5"), "hdf5"),
    **dict.fromkeys((".npy", ".npz"), "numpy"),
    ".mat": "matlab",
    **dict.fromkeys((".xml", ".gpx"), "xml"),
}
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def suffix_of(path: Path) -> str:
    """The suffix in lower case, or the one before ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@dataclass
class File:
    """Each view is parsed once, when first asked for, and is empty if the file is of another kind.

    So a program can look for its own signs in any file.
    """

    path: Path
    key: str | int | None = None
    key_used: bool = False

    def open(self) -> IO[bytes]:
        opener = gzip.open if self.path.suffix.lower() == ".gz" else open
        return cast(IO[bytes], opener(self.path, "rb"))

    @cached_property
    def kind(self) -> str:
        suffix = suffix_of(self.path)
        if suffix in (".pkl", ".pickle", ".joblib"):
            raise InputError(
                f"{self.path} is a pickle, which could run any code. Save the table as CSV."
            )
        with self.open() as stream:
            if suffix == ".xls" and stream.read(4) not in _WORKBOOK_STARTS:
                return "text"  # as ImageJ names its tables
        return KINDS.get(suffix, "text")

    @cached_property
    def sheets(self) -> dict[str, Text]:
        """The text, or each sheet as text: sheets are as untidy, with titles and rows of units."""
        if self.kind not in ("text", "workbook"):
            return {}
        with self.open() as stream:
            if self.kind == "text":
                return {"": Text.decoded(stream.read(), str(self.path))}
            sheets = pd.read_excel(stream, sheet_name=None, header=None, dtype=object)
        return {
            name: Text(sheet.to_csv(sep="\t", header=False, index=False).encode(), str(self.path))
            for name, sheet in sheets.items()
            if sheet.size
        }

    @property
    def text(self) -> Text:
        return self.sheets[""] if self.kind == "text" else Text(b"", str(self.path))

    @cached_property
    def xml(self) -> ElementTree.Element:
        """The root element. Tags are without their namespaces."""
        if self.kind != "xml":
            return ElementTree.Element("")
        with self.open() as stream:
            root = ElementTree.parse(stream).getroot()
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
        return root

    @cached_property
    def variables(self) -> dict[str, Any]:
        """The arrays of a NumPy or MATLAB file. Structures are dicts, and cell arrays lists."""
        if self.kind not in ("numpy", "matlab"):
            return {}
        with self.open() as stream:
            if self.kind == "matlab":
                return matlab.variables(stream)
            loaded = np.load(stream, allow_pickle=False)
            return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)

    @contextmanager
    def hdf5(self) -> Iterator[Any]:
        """The root group of a file of that kind."""
        with self.open() as stream, import_module("h5py").File(stream, "r") as root:
            yield root

    def choose(self, entries: dict[str, Any]) -> Any:
        """The only entry, or the one that `key` names or counts."""
        found, self.key_used = list(entries), True
        if self.key is None and len(found) == 1:
            return entries[found[0]]
        if str(self.key) in entries and self.key not in range(len(found)):
            return entries[str(self.key)]
        if isinstance(self.key, int | np.integer) and self.key in range(len(found)):
            return entries[found[self.key]]
        if not found:
            raise InputError(f"{self.path} holds no table of numbers. Export the tracks as CSV.")
        raise InputError(f"{self.path} holds {found[:40]}. Name the tracks with key=.")

    def table(self, reading: Reading) -> Table:
        """The table in a file that needs no knowledge of the program that wrote it."""
        if self.kind == "text":
            return read_text(self.text, reading)
        if self.kind == "workbook":
            filled = {name: text for name, text in self.sheets.items() if text.holds_numbers()}
            sheets = filled if filled and self.key is None else self.sheets
            return read_text(self.choose(sheets), reading)
        if self.kind == "parquet":
            with self.open() as stream:
                return Table.of(pd.read_parquet(stream))
        if self.kind == "xml":
            raise InputError(
                f"{self.path} is XML of a kind that is not known, <{self.xml.tag}>. Export the "
                "tracks as CSV."
            )
        if self.kind != "hdf5":
            return arrays.as_table(self.variables, self.choose, reading)
        with self.hdf5() as root:
            if frames := hdf5.pandas_groups(root):
                return Table.of(hdf5.pandas_frame(self.choose(frames)))
            return arrays.as_table(hdf5.datasets(root), self.choose, reading)
