"""Delimited text as a table: the separator, the decimal mark and the header are recognised."""

import csv
import re
import statistics
import warnings
from itertools import chain, islice
from os import PathLike

import numpy as np
import pandas as pd

from langevinfit.errors import InputError

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_NO_VALUE = re.compile(r"|nan|n/?a|null|none|[+-]?inf(inity)?", re.IGNORECASE)
_WHITESPACE = r"\s+"
_SAMPLE_LINES = 200


def read_table(path: str | PathLike[str]) -> pd.DataFrame:
    """The table in a UTF-8 file, indexed by line number."""
    try:
        return _read(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except (csv.Error, pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise InputError(
            f"{path} is not a regular table: {str(error).strip().rstrip('.')}. "
            "Give every row the same columns."
        ) from error


def _read(path: str | PathLike[str]) -> pd.DataFrame:
    with open(path, encoding="utf-8-sig") as file:
        first, comment = 1, ""
        while _comment(line := file.readline()):
            first, comment = first + 1, line.strip()
        lines = enumerate(chain([line], file), start=first)
        numbered = ((number, line.rstrip("\n")) for number, line in lines)
        filled = (item for item in numbered if item[1].strip(" \t,;") and not _comment(item[1]))
        sample = dict(islice(filled, _SAMPLE_LINES))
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
    start, names = _find_header(rows, _split(middle, separator), path)
    if start == min(rows):
        start, names = _unmarked_header(rows, _split(comment.lstrip("# "), separator))
    values = [field for number, row in rows.items() if number >= start for field in row]
    comma = separator != "," and any("," in v and _NUMBER.fullmatch(v) for v in values)

    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)
        table = pd.read_csv(
            path,
            encoding="utf-8-sig",
            sep=separator,
            decimal="," if comma else ".",
            skiprows=start - 1,
            header=None,
            names=range(len(names)),
            index_col=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    table.index = pd.RangeIndex(start, start + len(table), name="line")
    if not pd.api.types.is_numeric_dtype(table[0]):
        table = table[~table[0].astype(str).str.startswith("#", na=False)]
    return table.set_axis(names, axis="columns")


def _comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def _split(line: str, separator: str) -> list[str]:
    if separator == _WHITESPACE:
        line, separator = re.sub(r"\s+(?=[(\[])", "", line.strip()).replace("\t", " "), " "
    fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [field.strip() for field in fields]


def _unmarked_header(rows: dict[int, list[str]], comment: list[str]) -> tuple[int, list[str]]:
    """When the first row is all numbers: NumPy puts names in a comment, and pandas writes 0, 1."""
    (start, first), *rest = rows.items()
    indices = [str(column) for column in range(statistics.mode(map(len, rows.values())))]
    if len(comment) == len(indices) and all(
        name[:1].isalpha() and ":" not in name for name in comment
    ):
        return start, comment
    named = [name for name in first if name]
    counts = len(first) > 1 and named == indices[: len(named)]
    if counts and rest and all("." in field for field in rest[0][1][-len(named) :]):
        return rest[0][0], first
    return start, indices


def _find_header(
    rows: dict[int, list[str]], typical: list[str], path: str | PathLike[str]
) -> tuple[int, list[str]]:
    """The first line of data, and the names of the columns (their indices, with no header)."""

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
        return start, [str(column) for column in range(width)]
    # A title fills fewer cells than the header; rows of units come after it.
    filled = [sum(map(bool, row)) if len(row) <= width + 1 else 0 for row in above]
    header = above[int(np.argmax(filled))]
    if max(filled) == 0 or any(rows[start][len(header) :]):
        raise InputError(
            f"The header of {path} names {len(header)} columns, but line {start} has {width}. "
            "Give each column a name, or start the header with #."
        )
    return start, header + [""] * (width - len(header))
