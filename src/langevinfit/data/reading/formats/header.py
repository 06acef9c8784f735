"""Where the data begin among the first rows of a text, and what their columns are called."""

import re
import statistics
from typing import NamedTuple

import numpy as np

from langevinfit.data.reading.tables import names
from langevinfit.data.reading.tables.table import NUMBER
from langevinfit.errors import InputError

_NO_VALUE = re.compile(r"|-|nan|#?n/?a|null|none|[+-]?inf(inity)?", re.IGNORECASE)
_DAMAGED = re.compile(r"\W*\d+\W*|.*\d[^\w\s]\d.*")  # a number with something wrong
Rows = dict[int, list[str]]  # the cells of each line, by its number


class Header(NamedTuple):
    start: int  # the first line of data
    names: list[str]
    above: list[list[str]]  # all the rows before it
    units: dict[int, str]


def header_of_rows(rows: Rows, path: str) -> Header:
    """For a table with a whole track in each row. The rows may differ in length."""
    start = next((number for number, row in rows.items() if any(map(NUMBER.fullmatch, row))), None)
    if start is None:
        raise InputError(f"{path} has no rows of numbers. Give a table with one track per row.")
    columns = [str(column) for column in range(max(map(len, rows.values())))]
    if start > min(rows):
        columns[: len(rows[min(rows)])] = rows[min(rows)]
    return Header(start, columns, [], {})


def find_header(rows: Rows, last_comment: list[str], path: str) -> Header:
    """For a table with the same columns in each row, perhaps under titles and rows of units."""
    start = _first_data(rows, path)
    above = [row for number, row in rows.items() if number < start]
    width = statistics.mode(len(row) for number, row in rows.items() if number >= start)
    decimal_comma = width == 2 and rows[start][-1].isdecimal()
    is_titled = all(_is_title(row, rows[start]) for row in above)
    # One name above "1,5" may be that of one column, with decimal commas.
    if not above or (is_titled and not (decimal_comma and len(above[-1]) == 1)):
        data = {number: row for number, row in rows.items() if number >= start}
        return Header(*_unmarked_header(data, last_comment), above, {})
    # A title fills fewer cells than the header, or has fewer usual names; units come after it.
    filled = [sum(map(bool, row)) if len(row) <= width + 1 else 0 for row in above]
    is_full = [count > 1 and count >= max(filled) - 1 for count in filled]
    ranks = [(is_full[i] and any(map(_is_usual, row)), filled[i]) for i, row in enumerate(above)]
    best = ranks.index(max(ranks))
    columns = list(above[best])
    firsts = [row[0] for number, row in rows.items() if number >= start]
    numbered = all(map(str.isdecimal, firsts)) and len(set(firsts)) == len(firsts)
    if len(columns) == width - 1 and numbered and rows[start][-1] and not decimal_comma:
        columns.insert(0, "")  # R leaves its row names without a heading
    if filled[best] == 0 or any(rows[start][len(columns) :]):
        raise InputError(
            f"The header of {path} names {len(columns)} columns, but line {start} has {width}. "
            "Give each column a name or, if its commas are decimal marks, save it with points."
        )
    units = [row for row in above[best + 1 :] if _holds_units(row)]
    columns += [""] * (width - len(columns))
    return Header(start, columns, above, dict(enumerate(units[-1])) if units else {})


def _first_data(rows: Rows, path: str) -> int:
    """The line after the last row of names, among those before the first typical row.

    So a title may hold a number, and a first row with a typing error is not taken for a title.
    """
    with_numbers = [row for row in rows.values() if any(map(NUMBER.fullmatch, row))] or [[""]]
    typical = with_numbers[len(with_numbers) // 2]
    numeric = [column for column, cell in enumerate(typical) if NUMBER.fullmatch(cell)]
    start, is_named = None, False
    for line, row in rows.items():
        numbers = np.array([bool(NUMBER.fullmatch(cell)) for cell in row])
        words = ~numbers & [not _NO_VALUE.fullmatch(cell) for cell in row]
        misplaced = [row[column] for column in numeric if column < len(row) and words[column]]
        is_short = len(row) < len(typical) - 1
        is_wordy = (words.any() or set(row) - {""} == {"-"}) and not numbers.any()
        if is_named and not is_short and any(map(_DAMAGED.fullmatch, misplaced)):
            start = start or line
        elif is_short or is_wordy or any(map(_is_usual, misplaced)):
            start, is_named = None, is_named or (all(row[1:]) and len(row) >= len(typical))
        elif not misplaced and not _is_setting(row, typical):
            return start or line
        else:
            start = start or line
    if start is None:
        raise InputError(f"{path} has no rows of numbers. Give a table with one row per point.")
    return start


def _is_title(row: list[str], data: list[str]) -> bool:
    """Whether it is one phrase, above several columns that have no names."""
    return not any(row[1:]) and not _is_usual(row[0]) and sum(map(bool, data)) > 1


def _is_setting(row: list[str], typical: list[str]) -> bool:
    """Whether a row may be one such as "Frame rate, 30", in a table with labels on the left."""
    is_sparse = sum(map(bool, row)) < sum(map(bool, typical))
    return is_sparse and row[0][:1].isalpha() and row[0] != typical[0]


def _is_usual(name: str) -> bool:
    return names.is_usual(name, *names.TIME, *names.FRAME, *names.TRACK, "[xyz]")


def _holds_units(row: list[str]) -> bool:
    telling = (not cell or cell[0] in "([" or cell in ("s", "ms", "um", "nm") for cell in row)
    return all(len(cell) < 14 for cell in row) and any(telling)


def _unmarked_header(rows: Rows, comment: list[str]) -> tuple[int, list[str]]:
    """When the first row is all numbers: NumPy puts names in a comment, and pandas writes 0, 1."""
    (start, first), *rest = rows.items()
    indices = [str(column) for column in range(statistics.mode(map(len, rows.values())))]
    wordy = all(name[:1].isalpha() and ":" not in name for name in comment)
    if len(comment) == len(indices) and wordy:
        return start, comment
    named = [name for name in first if name]
    counts = len(first) > 1 and named == indices[: len(named)]
    if counts and rest and all(re.search("[.,]", cell) for cell in rest[0][1][-len(named) :]):
        return rest[0][0], first
    return start, indices
