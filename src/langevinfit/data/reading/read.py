"""From a file or a DataFrame to the fields of `Tracks`, for each dataset in it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from langevinfit.data.reading.formats.file import File, suffix_of
from langevinfit.data.reading.programs import programs
from langevinfit.data.reading.tables.calendar import with_one_time
from langevinfit.data.reading.tables.comments import completed, settings
from langevinfit.data.reading.tables.request import Reading
from langevinfit.data.reading.tables.rows import datasets
from langevinfit.data.reading.tables.table import Table
from langevinfit.data.reading.tables.wide import lengthened
from langevinfit.errors import InputError

Fields = dict[str, Any]


def from_file(path: Path, reading: Reading) -> list[Fields]:
    return _from_table(_load(File(path, reading.key), reading), reading)


def from_dataframe(data: pd.DataFrame, reading: Reading) -> list[Fields]:
    if not isinstance(data, pd.DataFrame):
        raise InputError(f"This takes a DataFrame, not {type(data).__name__}. See from_arrays.")
    if reading.key is not None:
        raise InputError("key chooses a sheet or an array, and a table has none. Leave it out.")
    return _from_table(Table.of(data), reading)


def _load(file: File, reading: Reading) -> Table:
    """The table in a file, from the program that knows its format or else as any table."""
    try:
        tables = (program.load(file, reading) for program in programs())
        table = next((table for table in tables if table is not None), None)
        table = file.table(reading) if table is None else table
    except InputError:
        raise
    except ImportError as error:
        suffix = suffix_of(file.path)
        raise InputError(f"{suffix} files need more. Install langevinfit[formats].") from error
    except Exception as error:  # each library has its own for a damaged file
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise InputError(
            f"Cannot read {file.path}: {cause}. Check the path and the format."
        ) from error
    if file.key is not None and not file.key_used:
        raise InputError(
            f"key chooses a sheet or an array, and {file.path} has none. Leave it out."
        )
    return table


def _from_table(table: Table, reading: Reading) -> list[Fields]:
    if not len(table):
        raise InputError("The table has no rows. Give one with a row for each point.")
    program = next((program for program in programs() if program.recognises(table)), None)
    for keyword in ("bodypart", "likelihood"):
        if getattr(reading, keyword) is not None and not (program and keyword in program.keywords):
            raise InputError(f"{keyword} is for tables of estimated poses. Leave it out.")
    held = settings(table).get("held", "").split()
    tidy = program.tidy(table, reading) if program else table
    reading = completed(reading, tidy)
    found = list(datasets(*lengthened(*with_one_time(tidy, reading))))
    for inputs in (fields["inputs"] for fields in found):
        inputs |= {name: replace(inputs[name], held=True) for name in held if name in inputs}
    return found
