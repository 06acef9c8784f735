"""EthoVision: the export of raw data, as text or with a sheet for each subject."""

import re

import pandas as pd

from langevinfit.data.reading.formats.file import File
from langevinfit.data.reading.formats.text import read_text
from langevinfit.data.reading.programs import Program
from langevinfit.data.reading.tables import poses
from langevinfit.data.reading.tables.table import Reading, Table
from langevinfit.errors import InputError

_NAMES = re.compile(r"(?im)^(?=.*\b(trial|recording)\W?time\b).*\bx\W?cent")
_MOST_SETTINGS = 500  # lines above the names; there is one for each of the user's variables


class EthoVision(Program):
    keywords = ("bodypart",)

    def load(self, file: File, reading: Reading) -> Table | None:
        heads = {name: sheet.head(_MOST_SETTINGS) for name, sheet in file.sheets.items()}
        tables = {
            name: read_text(file.sheets[name], reading, head.count("\n", 0, found.start()), ["-"])
            for name, head in heads.items()
            if "cent" in head.lower() and (found := _NAMES.search(head))
        }
        if len(tables) < 2 or file.key is not None:
            return file.choose(tables) if tables and file.kind == "workbook" else tables.get("")
        return _joined(tables)

    def recognises(self, table: Table) -> bool:
        return table.has("(trial|recording)time", "xcent(er|re)", "ycent(er|re)")

    def tidy(self, table: Table, reading: Reading) -> Table:
        """The centre of the body, unless the user asks for the nose or the tail."""
        reading.notes.append("It is an EthoVision table.")
        parts = [table.plain[c][1:] for c in table.matching("x(cent(er|re)|nose|tail.*)")]
        part = poses.chosen_part(parts if reading.bodypart else parts[:1], reading, "EthoVision")
        axes = table.matching(f"[xyz]{re.escape(part)}")
        return table.implying(time=table.first("trialtime", "recordingtime"), coords=axes)


def _joined(sheets: dict[str, Table]) -> Table:
    """One table, in which each sheet is a track."""
    if len({tuple(map(t.unit, t.matching("[xy]cent(er|re)"))) for t in sheets.values()}) > 1:
        raise InputError("The sheets are in different units. Choose one with key=.")
    distinct = {name: t.data.loc[:, ~t.data.columns.duplicated()] for name, t in sheets.items()}
    data = pd.concat(part.assign(track=name) for name, part in distinct.items())
    first = next(iter(sheets.values()))
    units = dict(zip(first.names, first.units.values(), strict=False))
    return Table(data, units={c: units.get(name, "") for c, name in enumerate(data.columns)})
