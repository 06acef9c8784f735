"""From a file or a DataFrame to the fields of `Tracks`, for each dataset in it."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from langevinfit.checks import finite_number
from langevinfit.data.reading.formats.file import File, suffix_of
from langevinfit.data.reading.programs import programs
from langevinfit.data.reading.tables.calendar import with_one_time
from langevinfit.data.reading.tables.names import spelled
from langevinfit.data.reading.tables.rows import datasets
from langevinfit.data.reading.tables.table import Reading, Table
from langevinfit.data.reading.tables.wide import lengthened
from langevinfit.errors import InputError

Fields = dict[str, Any]
_SETTING = re.compile(r"#\s*(\w+)\s*[:=]\s*(.+?)[\s,;]*")
_QUANTITY = re.compile(r"([0-9.,]+(?:e[+-]?[0-9]+)?)\s*(\w*)", re.IGNORECASE)


def from_file(path: Path, reading: Reading) -> list[Fields]:
    return _from_table(_load(path, reading), reading)


def from_dataframe(data: pd.DataFrame, reading: Reading) -> list[Fields]:
    if not isinstance(data, pd.DataFrame):
        raise InputError(f"This takes a DataFrame, not {type(data).__name__}. See from_arrays.")
    if reading.key is not None:
        raise InputError("key chooses a sheet or an array, and a table has none. Leave it out.")
    return _from_table(Table.of(data), reading)


def _load(path: Path, reading: Reading) -> Table:
    """The table in a file, from the program that knows its format or else as any table."""
    file = File(path, reading.key)
    try:
        tables = (program.load(file, reading) for program in programs())
        table = next((table for table in tables if table is not None), None)
        table = file.table(reading) if table is None else table
    except InputError:
        raise
    except ImportError as error:
        remedy = "Install langevinfit[formats]."
        raise InputError(f"{suffix_of(path)} files need more. {remedy}") from error
    except Exception as error:  # each library has its own for a damaged file
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise InputError(f"Cannot read {path}: {cause}. Check the path and the format.") from error
    if file.key is not None and not file.key_used:
        raise InputError(f"key chooses a sheet or an array, and {path} has none. Leave it out.")
    return table


def _from_table(table: Table, reading: Reading) -> list[Fields]:
    if not len(table):
        raise InputError("The table has no rows. Give one with a row for each point.")
    program = next((program for program in programs() if program.recognises(table)), None)
    for keyword in ("bodypart", "likelihood"):
        if getattr(reading, keyword) is not None and not (program and keyword in program.keywords):
            raise InputError(f"{keyword} is for tables of estimated poses. Leave it out.")
    held = _settings(table).get("held", "").split()
    tidy = program.tidy(table, reading) if program else table
    reading = _completed(reading, tidy)
    found = list(datasets(*lengthened(*with_one_time(tidy, reading))))
    for inputs in (fields["inputs"] for fields in found):
        inputs |= {name: replace(inputs[name], held=True) for name in held if name in inputs}
    return found


def _settings(table: Table) -> dict[str, str]:
    """The values of comments such as "# dt: 0.01". An indented one is nested, and gives way."""
    lines = sorted(filter(None, map(_SETTING.fullmatch, table.comments)), key=lambda m: -m.start(1))
    return {line[1].lower(): line[2] for line in lines}


def _completed(reading: Reading, table: Table) -> Reading:
    """The keywords, with those that were not given taken from the file."""
    said = _settings(table)
    for key in ("dt", "exposure"):
        number = _QUANTITY.fullmatch(said.get(key, ""))
        if number and getattr(reading, key) is None:
            value = finite_number(number[1].replace(",", "."), f"The file's {key}")
            unit = spelled(number[2]) or reading.time_unit
            if reading.time_unit not in (None, unit):
                raise InputError(
                    f"The file gives {key} in {unit}, but the times are in {reading.time_unit}. "
                    f"Give {key} yourself, in that unit."
                )
            reading = replace(reading, time_unit=unit, **{key: value})  # type: ignore[arg-type]
            reading.notes.append(f"The file gives {key} = {value:g}.")
    implied = table.implied if reading.time is None else {}
    length_unit = said.get("length_unit") if reading.scale == 1 else None
    return replace(
        reading,
        length_unit=reading.length_unit or length_unit,
        time_unit=reading.time_unit or said.get("time_unit") or implied.get("time_unit"),
        timezone=reading.timezone or implied.get("timezone"),
        inputs=reading.inputs or said.get("inputs", "").split() or None,
    )
