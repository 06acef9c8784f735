"""The labels of tracks, and the rows that they group."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from langevinfit.data.reading.tables.table import Reading, Table, Values, joined_text
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Ints, Mask

_WHOLE = re.compile(r"([+-]?\d{1,18})([.,]0*)?")


def as_labels(column: Values) -> Values:
    """Whole numbers however they were typed, and anything else as it looks: 1.1 is not 1.10."""
    if column.dtype.kind != "O":
        finite = column[np.isfinite(column)] if column.dtype.kind == "f" else None
        whole = finite is not None and not np.any(finite % 1) and not np.any(finite.abs() > 2**53)
        return column.where(np.isfinite(column)).astype("Int64") if whole else column
    codes, found = pd.factorize(column)
    texts = [as_seen(str(text)) or None for text in found]
    numbers = [text and _WHOLE.fullmatch(text) for text in texts]
    labels: Any = pd.array(texts, "string")
    if all(number for number, text in zip(numbers, texts, strict=True) if text):
        labels = pd.array([int(number[1]) if number else None for number in numbers], "Int64")
    return pd.Series(labels.take(codes, allow_fill=True), column.index, name=column.name)


def as_seen(text: str) -> str:
    """One spelling for texts that look the same: any kind of space, and no invisible marks."""
    visible = (c for c in text if c.isspace() or unicodedata.category(c) not in ("Cc", "Cf"))
    return " ".join(unicodedata.normalize("NFKC", "".join(visible)).split())


def check_spellings(labels: Sequence[Any]) -> None:
    """Ask about names such as "Ada" and "ada.", which may be one animal that was typed twice."""
    seen = dict[str, str]()
    for label in labels:
        # Codes of a few characters may well differ only by case.
        is_word = isinstance(label, str) and re.search(r"[^\W\d_]{3}", label)
        if is_word and (twin := seen.setdefault(label.casefold().rstrip(".,;"), label)) != label:
            raise InputError(
                f"The tracks {twin!r} and {label!r} may be one. If so, spell them alike. If not, "
                "name their column with track=."
            )


def joint_labels(table: Table, columns: Sequence[int]) -> Values:
    """The labels in one column, or those of several joined by underscores."""
    return joined_text([as_labels(table[column]) for column in columns], "_")


def group_codes(table: Table, columns: Sequence[int]) -> Ints:
    """A number for each row, shared by the rows that agree in all of these columns."""
    codes = np.zeros(len(table), np.int64)
    for column in columns:
        own, kinds = pd.factorize(as_labels(table[column]), use_na_sentinel=False)
        codes = pd.factorize(codes * len(kinds) + own)[0]
    return codes


def successive(groups: Ints, *keys: Any) -> tuple[Ints, Ints]:
    """Each pair of rows that follow one another in a group, by these keys or else by position."""
    order = np.lexsort((*keys, groups))
    linked = groups[order[1:]] == groups[order[:-1]]
    return order[:-1][linked], order[1:][linked]


def wanted_labels(only: Any) -> list[str]:
    return as_labels(pd.Series(np.ravel(np.array(only, object)))).astype(str).tolist()


def chosen_rows(labels: Values, only: Any) -> Mask:
    texts, wanted = labels.astype("string"), wanted_labels(only)
    known = texts.dropna().unique().tolist()
    if missing := sorted(set(wanted) - set(known)):
        shown = ", ".join(known[:12]) + ", ..." * (len(known) > 12)
        raise InputError(f"There is no track {missing[0]!r}. Choose with only= from {shown}.")
    return texts.isin(wanted).to_numpy()


def linked_only(table: Table, column: int, reading: Reading, noun: str = "spot") -> Table:
    """With this column as the track, and without the rows that it leaves blank."""
    if reading.track is not None and table.find_all(reading.track, "track") != [column]:
        return table
    blank = as_labels(table[column]).isna()
    if blank.all():
        raise InputError(
            f"Column {table.names[column]!r} is empty, so no {noun} is in a track. Track them "
            "and export the table again, or name another column with track=."
        )
    loose = blank & table.data.notna().any(axis=1)
    reading.note_left_out(loose.sum(), noun, "in no track")
    return table.where(~loose).implying(track=column)


def repeating_labels(column: Values) -> Ints | None:
    """A number for each value of a column of text or whole numbers, if they repeat as labels do."""
    if column.dtype.kind == "f" and np.any(column.dropna().iloc[:100] % 1):
        return None
    try:
        codes, kinds = pd.factorize(column, use_na_sentinel=False)
    except TypeError:  # the cells hold lists
        return None
    return codes if 1 < len(kinds) <= len(column) / 3 else None
