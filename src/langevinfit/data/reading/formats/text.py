"""Delimited text as a table: the separator, the decimal mark and the header are recognised."""

import csv
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes

from langevinfit.data.reading.formats.header import Header, Rows, find_header, header_of_rows
from langevinfit.data.reading.tables import names
from langevinfit.data.reading.tables.table import NUMBER, Reading, Table
from langevinfit.errors import InputError

_WHITESPACE = r"\s+"
_SEPARATORS = ("\t", ";", ",", "|", _WHITESPACE)
_TOTAL, _MOST_TOTALS = r"(grand )?total:?|(sum|mean|average|median|sd|std|min|max|count):?", 10
_COMMENT = r'[ \t"]*#(?!N/A)'
# The lines that decide the header and the decimal mark: this many, or fewer if they are long.
_SAMPLE_LINES, _FEWEST_LINES, _SAMPLE_CHARACTERS = 200, 20, 500_000


@dataclass(frozen=True)
class Text:
    """Text as UTF-8, with the name of its file for messages."""

    data: bytes
    name: str

    @classmethod
    def decoded(cls, data: bytes, name: str) -> "Text":
        # Numbers are no language, so every encoding that fits is kept, and UTF-8 goes first.
        fitting = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=np.inf)
        found = min(fitting, key=lambda match: match.encoding == "cp1252", default=None)
        if found is None:
            raise InputError(
                f"{name} is not text in UTF-8, UTF-16 or Windows-1252, nor of a format that its "
                "suffix names. Save it as CSV in UTF-8."
            )
        return cls(str(found).encode(), name)

    def lines(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.data), "utf-8")

    def holds_numbers(self) -> bool:
        """Whether several of its first lines do, unlike those of a sheet of remarks."""
        rows = (line.split("\t") for line in self.head(_SAMPLE_LINES).splitlines())
        return sum(any(map(NUMBER.fullmatch, row)) for row in rows) > 2

    def head(self, count: int = 50) -> str:
        """The first lines, by which a program knows its files."""
        return "".join(islice(self.lines(), count))


def read_text(text: Text, reading: Reading, skip: int = 0, missing: Sequence[str] = ()) -> Table:
    """The table after `skip` lines, indexed by line. Cells in `missing` count as empty."""
    try:
        comments, rows, separator = _sample(text, skip, whole=reading.layout == "rows")
        if reading.layout == "rows":
            header = header_of_rows(rows, text.name)
        else:
            last_comment = _split(comments[-1].lstrip("# "), separator) if comments else []
            header = find_header(rows, last_comment, text.name)
        cells = (cell for number, row in rows.items() if number >= header.start for cell in row)
        comma = separator != "," and any("," in cell and NUMBER.fullmatch(cell) for cell in cells)
        skipped = _skipped(text, header, rows, separator)
        marks = {"sep": separator, "decimal": "," if comma else ".", "na_values": list(missing)}
        data = _parsed(text, header, skipped, reading, **marks)
    except (csv.Error, pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise InputError(
            f"{text.name} is not a regular table: {str(error).strip().rstrip('.')}. "
            "Give every row the same columns."
        ) from error
    return Table(data, comments, header.above, header.units)


def rows_of(text: Text) -> Rows:
    """The cells of every line that holds anything, by its number, for a layout that is no table."""
    return _sample(text, 0, whole=True)[1]


def _split(line: str, separator: str) -> list[str]:
    if separator == _WHITESPACE:
        line, separator = re.sub(r"\s+(?=[(\[])", "", line.strip()).replace("\t", " "), " "
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _sample(text: Text, skip: int, whole: bool) -> tuple[list[str], Rows, str]:
    """The comments at the top, the cells of the first lines that hold any, and their separator."""
    comments, sample, size = [], dict[int, str](), 0
    for number, line in islice(enumerate(_records(text), start=1), skip, None):
        if re.match(_COMMENT, line):
            comments += [] if sample else [line.strip().rstrip(",;").strip('"')]
        elif line.replace('""', "").strip(" \t,;\n"):
            sample[number], size = line.rstrip("\n"), size + len(line)
        most = _FEWEST_LINES if size > _SAMPLE_CHARACTERS else _SAMPLE_LINES
        if len(sample) >= most and not whole:
            break
    if not sample:
        raise InputError(f"{text.name} is empty. Give a table with one row per point.")
    separator = _separator(list(sample.values()), text.name)
    return comments, {number: _split(line, separator) for number, line in sample.items()}, separator


def _records(text: Text) -> Iterator[str]:
    """Lines, except that a quoted cell may run over several."""
    lines = text.lines()
    for line in lines:
        parts = [line]
        is_open = bool(line.count('"') % 2 and re.search(r'(^|[,;\t])"', line))
        while is_open and (more := next(lines, "")):
            parts.append(more)
            is_open = more.count('"') % 2 == 0
        yield " ".join([*(part.rstrip() for part in parts[:-1]), parts[-1]])


def _separator(lines: list[str], name: str) -> str:
    """The mark that parts the most numbers. Other marks may lie within cells of text."""
    if all(re.fullmatch(r"-?\d+,\d+", line.strip()) for line in lines):
        raise InputError(
            f"{name} could be one column with decimal commas, or two columns of whole numbers. "
            "Save it with decimal points, or add a header that names both columns."
        )
    typical = lines[len(lines) // 2 :][:5]
    cells = {mark: [c for line in typical for c in _split(line, mark)] for mark in _SEPARATORS}
    numbers = {mark: sum(bool(NUMBER.fullmatch(c)) for c in cells[mark]) for mark in cells}
    marks = [mark for mark in "\t;,|" if len(_split(typical[0], mark)) > 1]
    best = max(marks, key=numbers.__getitem__, default=_WHITESPACE)
    only_numbers = numbers[_WHITESPACE] == len(cells[_WHITESPACE])
    # As in "1,5 2,5", which has decimal commas.
    spaced = best == "," and only_numbers and numbers[best] < len(cells[best])
    return _WHITESPACE if spaced else best


def _skipped(text: Text, header: Header, rows: Rows, separator: str) -> list[int]:
    """The lines above the data, and the comments among them. A label such as "#2" is no comment."""
    skipped, first = set(range(1, header.start)), rows[header.start]
    if b"#" not in text.data:
        return sorted(skipped)
    last_title = max((number for number in rows if number < header.start), default=header.start)
    has_labels = not NUMBER.fullmatch(first[0]) and len(first) > 1
    for number, line in islice(enumerate(_records(text), start=1), last_title, None):
        if re.match(_COMMENT, line):
            is_label = has_labels and re.match(r'"?#\w', line)
            is_row = is_label and len(_split(line, separator)) == len(first)
            (skipped.discard if is_row else skipped.add)(number)
    return sorted(skipped)


def _parsed(
    text: Text, header: Header, skipped: list[int], reading: Reading, **marks: Any
) -> pd.DataFrame:
    """The data, indexed by line. The `marks` are keywords of `pandas.read_csv`."""
    given = {names.plain(name) for name in np.ravel(np.array(reading.track, object))}
    labels = [
        column
        for column, name in enumerate(header.names)
        if names.plain(name) in given or names.is_usual(name, *names.TRACK, "id")
    ]
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        data = pd.read_csv(
            text.lines(),
            **marks,
            header=None,
            skiprows=[line - 1 for line in skipped],
            names=range(len(header.names)),
            index_col=False,
            dtype=dict.fromkeys(labels, str),  # 1.1 and 1.10 are different labels
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    lines = np.delete(np.arange(len(data) + len(skipped) + 1), [0, *skipped])
    data.index = pd.Index(lines, name="line")
    data = data.copy()  # which joins the columns of one type, so that many cost little
    return _without_totals(data, reading).set_axis(header.names, axis="columns")


def _without_totals(data: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """Without the rows that a spreadsheet's user has put at the end, such as "Total"."""
    if pd.api.types.is_numeric_dtype(data[0]):
        numbers = data.select_dtypes("number").to_numpy(float)
        sums, known = np.nansum(numbers[:-1], axis=0), ~np.isnan(numbers[-1])
        is_telling = len(data) > 10 and np.any(sums[known] != np.round(sums[known]))
        is_sum = is_telling and np.allclose(numbers[-1, known], sums[known], 1e-6, 0)
        reading.note_left_out(is_sum, "row", "of totals")
        return data.iloc[: len(data) - bool(is_sum)]
    words = data[0].dropna().astype(str)
    is_total = words.tail(_MOST_TOTALS).str.strip().str.fullmatch(_TOTAL, case=False)
    totals = words.tail(_MOST_TOTALS)[is_total[::-1].cummin()[::-1].astype(bool)]
    if words.isin(totals).sum() > totals.nunique():  # then it is the label of a track
        return data
    reading.note_left_out(len(totals), "row", "of totals")
    return data.drop(index=totals.index)
