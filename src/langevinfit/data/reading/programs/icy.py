"""Icy's Track Manager: its XML file, and its sheet with a block of rows for each track."""

import re
from itertools import pairwise
from typing import Any
from xml.etree.ElementTree import Element

import pandas as pd

from langevinfit.data.reading.formats.file import File
from langevinfit.data.reading.formats.text import Text, rows_of
from langevinfit.data.reading.programs import Program
from langevinfit.data.reading.tables.table import Reading, Table, as_floats

_NAMES = {"t": "frame", "x": "x", "y": "y", "z": "z", "virtual": "virtual"}
_VIRTUAL = "2"  # the type of a detection that only fills a gap


class Icy(Program):
    def load(self, file: File, reading: Reading) -> Table | None:
        if file.xml.find("trackgroup") is not None:
            data = _from_xml(file.xml)
        elif sheets := {name: text for name, text in file.sheets.items() if _has_blocks(text)}:
            data = _from_blocks(file.choose(sheets) if file.kind == "workbook" else file.text)
        else:
            return None
        virtual = data.pop("virtual").to_numpy(bool)
        reading.notes.append("They are Icy's tracks.")
        reading.note_left_out(virtual.sum(), "point", "that Icy made up to fill a gap")
        return Table(data[~virtual])


def _has_blocks(text: Text) -> bool:
    """Whether "track #" stands on a line of its own, above one that names t, x and y."""
    if "track #" not in (head := text.head(10).lower()):
        return False
    words = [set(re.findall(r"\w+(?: #)?", line)) for line in head.splitlines()]
    return any("track #" in one and {*"txy"} <= two - one for one, two in pairwise(words))


def _from_xml(root: Element) -> pd.DataFrame:
    """Ids may repeat from one group of tracks to another, so the tracks are counted instead."""
    rows = [
        (label, *(spot.get(key, "0") for key in "txyz"), spot.get("type") == _VIRTUAL)
        for label, track in enumerate(root.iter("track"))
        for spot in track.iter("detection")
    ]
    return pd.DataFrame(rows, columns=["track", "frame", "x", "y", "z", "virtual"]).astype(float)


def _from_blocks(text: Text) -> pd.DataFrame:
    """A row "track #" starts each block, and a row that names the columns comes next."""
    label, header, rows = -1, [], dict[int, dict[str, Any]]()
    for line, cells in rows_of(text).items():
        words = [cell.lower() for cell in cells]
        if "track #" in words:
            label += 1
        elif {"t", "x"} <= set(words):
            header = [_NAMES.get(word, "") for word in words]
        elif header:
            named = {name: cell for name, cell in zip(header, cells, strict=False) if name}
            rows[line] = {"track": label} | {k: cell.replace(",", ".") for k, cell in named.items()}
    data = pd.DataFrame.from_dict(rows, "index").rename_axis("line")
    virtual = data.pop("virtual") if "virtual" in data else pd.Series("", data.index)
    numbers = {name: as_floats(data[name]) for name in data.columns}
    return data.assign(**numbers, virtual=virtual.str.lower().isin(("1", "1.0", "true")))
