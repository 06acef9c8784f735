"""The files that a path, a list of paths or a folder stands for."""

import re
from pathlib import Path
from typing import Any

from langevinfit.data.reading.formats.file import KINDS, suffix_of
from langevinfit.data.reading.programs import programs
from langevinfit.errors import InputError
from langevinfit.output import output_kind

_NO_DATA = re.compile(r"(?i)[.~]|read.?me\b")  # hidden files, lock files and remarks


def list_files(source: Any) -> list[Path]:
    """A folder stands for the files of known formats in it, in the order of their names.

    Our own tables of results are passed over.
    """
    try:
        given = [Path(item) for item in (source if isinstance(source, list | tuple) else [source])]
    except TypeError as error:
        raise InputError(
            "read_tracks takes a path or a list of paths. For a table or an array, use "
            "Tracks.from_dataframe or Tracks.from_arrays."
        ) from error
    files = [file for path in given for file in (_inside(path) if path.is_dir() else [path])]
    if not files:
        kinds = ", ".join(_suffixes())
        raise InputError(f"There is no file to read in {source}. The formats are {kinds}.")
    return files


def _inside(folder: Path) -> list[Path]:
    for program in programs():
        if listed := program.members(folder):
            return listed
    known = [path for path in folder.iterdir() if suffix_of(path) in _suffixes() and path.is_file()]
    known = [
        p
        for p in known
        if not _NO_DATA.match(p.name) and output_kind(p) not in ("table", "contrasts")
    ]
    # Beside tables, XML holds a microscope's settings, or the session that they came from.
    tables = [path for path in known if suffix_of(path) != ".xml"]
    return sorted(tables or known, key=_natural)


def _suffixes() -> list[str]:
    return [*KINDS, *(suffix for program in programs() for suffix in program.suffixes)]


def _natural(path: Path) -> list[Any]:
    """So that 2 comes before 10."""
    return [int(p) if i % 2 else p for i, p in enumerate(re.split("([0-9]+)", path.name.lower()))]
