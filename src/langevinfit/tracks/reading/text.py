"""Delimited text as a table: the separator, the decimal mark and the header are recognised."""

import csv
import re
import statistics
import warnings
from collections.abc import Callable, Iterator
from typing import TextIO

import numpy as np
import pandas as pd

from langevinfit.errors import InputError
from langevinfit.tracks.reading.names import INDIVIDUAL, TRACK, plain
from langevinfit.tracks.reading.request import Reading

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_NO_VALUE = re.compile(r"|nan|n/?a|null|none|[+-]?inf(inity)?", re.IGNORECASE)
_WHITESPACE = r"\s+"
_SAMPLE_LINES = 200


def read_text(opened: Callable[[], TextIO], name: str, reading: Reading) -> pd.DataFrame:
    """The table, indexed by line number.

    Its `attrs` hold the "comments" above it, any "units" by column, and any further "levels" of
    the header by their first cell.
    """
    try:
        return _read(opened, name, reading)
    except (csv.Error, pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise InputError(
            f"{name} is not a regular table: {str(error).strip().rstrip('.')}. "
            "Give every row the same columns."
        ) from error


def _read(opened: Callable[[], TextIO], path: str, reading: Reading) -> pd.DataFrame:
    with opened() as file:
        comments, sample = [], dict[int, str]()
        for number, line in enumerate(_records(file), start=1):
            if _is_comment(line):
                comments += [] if sample else [line.strip().strip('"')]
            elif line.strip(" \t,;\r\n"):
                sample[number] = line.rstrip("\r\n")
            if len(sample) == _SAMPLE_LINES and reading.layout != "rows":
                break
    if not sample:
        raise InputError(f"{path} is empty. Give a table with one row per point.")
    middle = list(sample.values())[len(sample) // 2]
    if all(re.fullmatch(r"-?\d+,\d+", line.strip()) for line in sample.values()):
        raise InputError(
            f"{path} could be one column with decimal commas, or two columns of whole numbers. "
            "Save it with decimal points, or add a header that names both columns."
        )
    separator = next((mark for mark in "\t;," if len(_split(middle, mark)) > 1), _WHITESPACE)
    rows = {number: _split(line, separator) for number, line in sample.items()}
    above: list[list[str]] = []
    if reading.layout == "rows":  # they may differ in length
        start = min(number for number, row in rows.items() if any(map(_NUMBER.fullmatch, row)))
        names = [str(column) for column in range(max(map(len, rows.values())))]
        if start > min(rows):
            names[: len(rows[min(rows)])] = rows[min(rows)]
    else:
        start, names, above = _find_header(rows, _split(middle, separator), path)
        if not above:
            last = comments[-1].lstrip("# ") if comments else " "
            start, names = _unmarked_header(rows, _split(last, separator))
    values = [field for number, row in rows.items() if number >= start for field in row]
    comma = separator != "," and any("," in v and _NUMBER.fullmatch(v) for v in values)

    told = {plain(reading.track), *TRACK, *INDIVIDUAL, "id"}
    with warnings.catch_warnings(), opened() as file:
        warnings.simplefilter("error", pd.errors.ParserWarning)
        table = pd.read_csv(
            file,
            sep=separator,
            decimal="," if comma else ".",
            header=None,
            skiprows=start - 1,
            names=range(len(names)),
            index_col=False,
            dtype={i: str for i, name in enumerate(names) if plain(name) in told},
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    table.index = pd.RangeIndex(start, start + len(table), name="line")
    if not pd.api.types.is_numeric_dtype(table[0]):
        table = table[~table[0].astype(str).str.startswith("#", na=False)]
    table = table.set_axis(names, axis="columns")
    table.attrs = {"comments": comments, "levels": {row[0]: row for row in above}, "units": {}}
    for row in above[above.index(names) + 1 :] if names in above else ():
        if _holds_units(row):
            table.attrs["units"] = dict(enumerate(row))
    return table


def _holds_units(row: list[str]) -> bool:
    telling = (not cell or cell[0] in "([" or cell in ("s", "ms", "um", "nm") for cell in row)
    return all(len(cell) < 14 for cell in row) and any(telling)


def _records(file: TextIO) -> Iterator[str]:
    """Lines, except that a quoted cell may run over several."""
    for line in file:
        while line.count('"') % 2 and re.search(r'(^|[,;\t])"', line) and (more := next(file, "")):
            line = f"{line.rstrip()} {more}"
        yield line


def _is_comment(line: str) -> bool:
    return line.lstrip(' \t"').startswith("#")


def _split(line: str, separator: str) -> list[str]:
    if separator == _WHITESPACE:
        line, separator = re.sub(r"\s+(?=[(\[])", "", line.strip()).replace("\t", " "), " "
    fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [field.strip() for field in fields]


def _unmarked_header(rows: dict[int, list[str]], comment: list[str]) -> tuple[int, list[str]]:
    """When the first row is all numbers: NumPy puts names in a comment, and pandas writes 0, 1."""
    (start, first), *rest = rows.items()
    indices = [str(column) for column in range(statistics.mode(map(len, rows.values())))]
    wordy = all(name[:1].isalpha() and ":" not in name for name in comment)
    if len(comment) == len(indices) and wordy:
        return start, comment
    named = [name for name in first if name]
    counts = len(first) > 1 and named == indices[: len(named)]
    if counts and rest and all("." in field for field in rest[0][1][-len(named) :]):
        return rest[0][0], first
    return start, indices


def _find_header(
    rows: dict[int, list[str]], typical: list[str], path: str
) -> tuple[int, list[str], list[list[str]]]:
    """The first line of data, the names of the columns, and all the rows above."""

    def is_data(row: list[str]) -> bool:
        numbers = sum(bool(_NUMBER.fullmatch(field)) for field in row)
        words = sum(not (_NUMBER.fullmatch(f) or _NO_VALUE.fullmatch(f)) for f in row)
        return len(row) >= len(typical) - 1 and (numbers > 0 or words == 0)

    start = next((number for number, row in rows.items() if is_data(row)), None)
    if start is None:
        raise InputError(f"{path} has no rows of numbers. Give a table with one row per point.")
    width = statistics.mode(len(row) for number, row in rows.items() if number >= start)
    above = [row for number, row in rows.items() if number < start]
    if not above:
        return start, [], above
    # A title fills fewer cells than the header; rows of units come after it.
    filled = [sum(map(bool, row)) if len(row) <= width + 1 else 0 for row in above]
    header = next((row for row in above if row[0] == "coords"), above[int(np.argmax(filled))])
    firsts = [row[0] for number, row in rows.items() if number >= start]
    numbered = all(map(str.isdecimal, firsts)) and len(set(firsts)) == len(firsts)
    decimal_comma = width == 2 and rows[start][-1].isdecimal()
    if len(header) == width - 1 and numbered and rows[start][-1] and not decimal_comma:
        header.insert(0, "")  # R leaves its row names without a heading
    if max(filled) == 0 or any(rows[start][len(header) :]):
        raise InputError(
            f"The header of {path} names {len(header)} columns, but line {start} has {width}. "
            "Give each column a name, or start the header with #."
        )
    header += [""] * (width - len(header))
    return start, header, above
