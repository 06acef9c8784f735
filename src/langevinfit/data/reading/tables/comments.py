"""Lines such as "# dt: 0.01" above a table, which stand in for keywords."""

import re
from dataclasses import replace

from langevinfit.checks import finite_number
from langevinfit.data.detections.units import spelled
from langevinfit.data.reading.tables.request import Reading
from langevinfit.data.reading.tables.table import Table
from langevinfit.errors import InputError

_SETTING = re.compile(r"#\s*(\w+)\s*[:=]\s*(.+?)[\s,;]*")
_QUANTITY = re.compile(r"([0-9.,]+(?:e[+-]?[0-9]+)?)\s*(\w*)", re.IGNORECASE)


def settings(table: Table) -> dict[str, str]:
    """The values by their keys. An indented line belongs to some other key, and gives way."""
    lines = sorted(filter(None, map(_SETTING.fullmatch, table.comments)), key=lambda m: -m.start(1))
    return {line[1].lower(): line[2] for line in lines}


def completed(reading: Reading, table: Table) -> Reading:
    """The keywords, with those that were not given taken from the file."""
    said = settings(table)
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
    return replace(
        reading,
        length_unit=reading.length_unit
        or (said.get("length_unit") if reading.scale == 1 else None),
        time_unit=reading.time_unit or said.get("time_unit") or implied.get("time_unit"),
        timezone=reading.timezone or implied.get("timezone"),
        inputs=reading.inputs or said.get("inputs", "").split() or None,
    )
