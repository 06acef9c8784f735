"""PLUMED: the COLVAR file of collective variables, with its restarts."""

import io
import re

import numpy as np
import pandas as pd

from langevinfit.data.reading.formats.file import File
from langevinfit.data.reading.programs import Program
from langevinfit.data.reading.tables.table import Reading, Table, as_floats

_FIELDS = re.compile(r'^"?#![^\S\n]+FIELDS\b(.*)\n', re.MULTILINE)
_LIMIT = re.compile(r"#!\s+SET\s+(min|max)_(\S+)\s+([+-]?)([\d.]*(?:e[+-]?\d+)?)\*?(pi)?")
_HILLS = "height|biasf|sigma.*"


class Plumed(Program):
    suffixes = (".colvar",)

    def load(self, file: File, reading: Reading) -> Table | None:
        if not _FIELDS.search(file.text.head()):
            return None
        text = file.text.lines().read()
        table = Table(_continued(_runs(text, reading), reading))
        biases = tuple(name.removesuffix("bias") for name in table.names if name.endswith(".bias"))
        spent = [column for column, name in enumerate(table.names) if name.startswith(biases)]
        spent += table.matching(f"{_HILLS}|bias" if table.has("height", "sigma.*") else "bias")
        variables = [c for c in range(1, len(table.names) - 1) if c not in spent]
        bias = ", whose bias is part of the force" if spent else ""
        reading.notes.append(f"It is a PLUMED file{bias}.")
        table = _unwrapped(table.spending(spent), text, reading)
        return table.implying(time=0, coords=variables or None)


def _runs(text: str, reading: Reading) -> pd.DataFrame:
    """The rows under each header, in the fields that all have. A run may stop within a line."""
    before, *parts = _FIELDS.split(text)
    line, runs = before.count("\n") + 1, []
    for fields, body in zip(parts[::2], parts[1::2], strict=True):
        names, rows = fields.split(), enumerate(body.split("\n"), line + 1)
        data = pd.read_csv(io.StringIO(body), sep=r"\s+", names=names, comment="#", index_col=False)
        filled = [number for number, row in rows if row.split("#")[0].strip()]
        data.index, line = pd.Index(filled, name="line"), line + 1 + body.count("\n")
        is_cut = len(data) > 1 and _is_cut(body)
        reading.note_left_out(is_cut, "line", "that a run did not finish")
        runs.append(data.iloc[: len(data) - is_cut])
    return pd.concat([run for run in runs if len(run)] or runs, join="inner")


def _is_cut(body: str) -> bool:
    """Whether the last line has fewer fields or decimals than the one before, and no end."""
    before, last = (line.split() for line in body.rstrip().rsplit("\n", 2)[-2:])
    decimals = [len(cells[-1].partition(".")[2]) for cells in (before, last)]
    return len(last) < len(before) or (decimals[1] < decimals[0] and not body.endswith("\n"))


def _continued(data: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """A restart from a checkpoint replaces the rows after it. One from the start is a new track."""
    time = as_floats(data.iloc[:, 0])
    steps, after_header = np.diff(time), np.diff(data.index) > 1
    restarts, start = np.flatnonzero((steps < 0) | ((steps == 0) & after_header)) + 1, 0
    track, kept = np.zeros(len(time), int), np.ones(len(time), bool)
    for row in restarts.tolist():
        if time[row] <= time[start]:
            track[row:], start = track[row] + 1, row
        else:
            kept[start:row] &= time[start:row] < time[row]
    reading.note_left_out(np.sum(~kept), "row", "that a restart wrote again")
    if track[-1:].any():
        reading.notes.append(f"The time starts over, so there are {track[-1] + 1} tracks.")
    return data.assign(track=track)[kept]


def _unwrapped(table: Table, text: str, reading: Reading) -> Table:
    """Periodic variables, whose limits the header gives, take each step the short way round."""
    limits = dict[str, dict[str, float]]()
    for side, name, sign, number, pi in _LIMIT.findall(text):
        limits.setdefault(name, {})[side] = float(sign + (number or "1")) * (np.pi if pi else 1)
    for name, limit in limits.items():
        if len(limit) == 2 and name in table.names:
            column, period = table.names.index(name), limit["max"] - limit["min"]
            values = pd.Series(as_floats(table[column]))
            tracks = values.dropna().groupby(table.data["track"].to_numpy()[values.notna()])
            continuous = tracks.transform(np.unwrap, period=period).reindex(values.index)
            if not continuous.equals(values):
                reading.notes.append(f"{name!r} has the period {period:.6g}, and is unwrapped.")
                table = table.replacing({column: continuous})
    return table
