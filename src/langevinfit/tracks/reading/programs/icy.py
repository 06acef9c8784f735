"""Icy's Track Manager: its XML file, and its sheet with a block of rows for each track."""

import re
from typing import Any
from xml.etree.ElementTree import Element

import pandas as pd

from langevinfit.tracks.reading.file import File
from langevinfit.tracks.reading.formats.text import Text, rows_of
from langevinfit.tracks.reading.programs import Program
from langevinfit.tracks.reading.request import Reading
from langevinfit.tracks.reading.table import Table, as_floats

_BLOCK = re.compile(r'^"?track #', re.IGNORECASE | re.MULTILINE)
_VIRTUAL = "2"  # the type of a detection that only fills a gap


class Icy(Program):
    def load(self, file: File, reading: Reading) -> Table | None:
        if file.xml.find("trackgroup") is not None:
            return _kept(_from_xml(file.xml), reading)
        sheets = {n: text for n, text in file.sheets.items() if _BLOCK.search(text.head(10))}
        if not sheets or not any(
            re.search(r"(?m)^\W+t\W+x\W+y\b", text.head(10)) for text in sheets.values()
        ):
            return None
        return _kept(
            _from_blocks(file.choose(sheets) if file.kind == "workbook" else sheets[""]), reading
        )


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
        if _BLOCK.match(cells[0]):
            label += 1
        elif {"t", "x"} <= set(cells):
            header = ["frame" if cell == "t" else cell for cell in cells]
        elif header and not cells[0]:
            named = zip(header, cells, strict=False)
            rows[line] = {"track": label} | {
                name: cell.replace(",", ".") for name, cell in named if name
            }
    data = pd.DataFrame.from_dict(rows, "index").rename_axis("line")
    virtual = data.pop("virtual") if "virtual" in data else pd.Series("", data.index)
    numbers = {name: as_floats(data[name]) for name in data.columns}
    return data.assign(**numbers, virtual=virtual.str.lower().isin(("1", "1.0", "true")))


def _kept(data: pd.DataFrame, reading: Reading) -> Table:
    virtual = data.pop("virtual").to_numpy(bool)
    reading.notes.append("They are Icy's tracks.")
    reading.note_left_out(virtual.sum(), "point", "that Icy made up to fill a gap")
    return Table(data[~virtual])
