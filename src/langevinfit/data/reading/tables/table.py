"""A table of detections, with what its file says about it and what the user says."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from langevinfit.checks import counted
from langevinfit.data.reading.tables import names
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Mask

_WIDE = 50  # columns
NUMBER = re.compile(r"[+\u2212-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
Values: TypeAlias = "pd.Series[Any]"
Column = str | int
Columns = Column | Sequence[Column]


@dataclass
class Reading:
    """The keywords of `read_tracks`, and the notes on how the file was read."""

    dt: float | None = None
    time: Columns | None = None
    track: Columns | None = None
    coords: Columns | None = None
    errors: Columns | None = None
    exposure: float | None = None
    scale: float = 1.0
    inputs: Columns | Mapping[str, Column] | None = None
    layout: str | None = None
    only: Any = None
    since: Any = None
    until: Any = None
    bodypart: str | None = None
    likelihood: float | None = None
    key: str | int | None = None
    date_format: str | None = None
    timezone: str | None = None
    length_unit: str | None = None
    time_unit: str | None = None
    map_centre: tuple[float, float] | None = None
    notes: list[str] = field(default_factory=list)

    def note_left_out(self, number: Any, noun: str, reason: str) -> None:
        if number:
            self.notes.append(f"Left out: {counted(int(number), noun)} {reason}.")


@dataclass(frozen=True, eq=False)
class Table:
    """Columns go by position, as names may repeat. The index says where each row came from."""

    data: pd.DataFrame
    comments: Sequence[str] = ()  # the lines above it that start with "#"
    above: Sequence[Sequence[str]] = ()  # all the rows above the data: titles, names and units
    units: Mapping[int, str] = field(default_factory=dict)  # by column, if not in its name
    # Keywords of `read_tracks` that the file implies. Those that the user gave go first.
    implied: Mapping[str, Any] = field(default_factory=dict)
    spent: frozenset[int] = frozenset()  # columns that play no role, unless the user gives one

    @classmethod
    def of(cls, data: pd.DataFrame) -> "Table":
        """The levels of the index become columns, and those of the columns rows above."""
        above = []
        if (header := data.columns).nlevels > 1:
            for i, name in enumerate(header.names):
                above.append([str(name), *map(str, header.get_level_values(i))])
            data = data.set_axis(["_".join(map(str, levels)) for levels in header], axis=1)
            data = data.rename_axis(str(data.index.name or "frame")).reset_index()
        if data.index.dtype.kind in "mM" and data.index.name is None:
            data = data.rename_axis("time")
        levels, index = {}, data.index
        for i, name in enumerate(index.names):
            if name is None and not index.equals(pd.RangeIndex(len(index))):
                levels[f"(index {i})"] = index.get_level_values(i)  # its plain name is empty
            elif isinstance(name, str) and name not in (*data, "line"):
                levels[name] = index.get_level_values(i)
        return cls(data, above=above).adding(levels)

    @cached_property
    def names(self) -> list[str]:
        return [str(name) for name in self.data.columns]

    @cached_property
    def plain(self) -> list[str]:
        return [names.plain(name) for name in self.names]

    @property
    def unspent(self) -> list[int]:
        return [column for column in range(len(self.names)) if column not in self.spent]

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, column: int) -> Values:
        return self.data.iloc[:, column]

    @cached_property
    def floats(self) -> dict[int, Floats]:
        """The columns of floating point in a wide table, where a `Series` for each takes long."""
        columns = np.flatnonzero(self.data.dtypes.to_numpy() == np.dtype(float))
        if len(columns) < _WIDE:
            return {}
        return dict(zip(columns.tolist(), self.data.iloc[:, columns].to_numpy().T, strict=True))

    def values(self, column: int) -> Floats:
        """As numbers, with NaN where a cell is empty."""
        return self.floats[column] if column in self.floats else as_floats(self[column])

    def matching(self, pattern: str) -> list[int]:
        """The columns whose plain names match this regular expression."""
        matches = re.compile(pattern).fullmatch
        return [column for column, name in enumerate(self.plain) if matches(name)]

    def first(self, *patterns: str) -> int | None:
        """The first column that matches the earliest of these patterns."""
        return next((column for pattern in patterns for column in self.matching(pattern)), None)

    def has(self, *patterns: str) -> bool:
        return all(map(self.matching, patterns))

    def find(self, key: Any, role: str) -> int:
        """The column that the user means by a name or an index."""
        if isinstance(key, int | np.integer):
            matches = [int(key)] if 0 <= key < len(self.names) else []
        else:
            exact, alike = self._by_name
            matches = exact.get(str(key)) or alike.get(names.plain(key), [])
        if len(matches) != 1:
            raise InputError(
                f"{role}={key!r} matches {'several columns' if matches else 'no column'}. The "
                f"columns are {self.names[:40]}; give a name or an index that counts from 0."
            )
        return matches[0]

    def find_all(self, keys: Any, role: str) -> list[int]:
        """The columns that one name or index means, or a list of them. None means no column."""
        return [] if keys is None else [self.find(key, role) for key in np.array(keys, object).flat]

    @cached_property
    def _by_name(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        exact, alike = dict[str, list[int]](), dict[str, list[int]]()
        for column, (name, plain) in enumerate(zip(self.names, self.plain, strict=True)):
            exact.setdefault(name, []).append(column)
            alike.setdefault(plain, []).append(column)
        return exact, alike

    def listed(self, columns: Sequence[int]) -> str:
        return names.listed([self.names[c].strip() or f"(column {c})" for c in columns])

    def refuse_several(self, columns: Sequence[int], could: str, remedy: str) -> None:
        """Ask the user to choose, if more than one column could play a role."""
        if len(columns) > 1:
            raise InputError(f"Any of {self.listed(columns)} could {could}. {remedy}")

    def unit(self, column: int) -> str | None:
        in_name = names.unit_in(self.names[column]) if self.plain[column] else None
        return in_name or names.spelled(self.units.get(column, ""))

    def numbers(self, columns: Sequence[int]) -> Floats:
        """(rows, columns), with NaN where a cell is empty."""
        return np.column_stack([self.values(column) for column in columns])

    def where(self, kept: "Mask | Values") -> "Table":
        return self if kept.all() else replace(self, data=self.data[np.asarray(kept)])

    def adding(self, columns: Mapping[str, Any]) -> "Table":
        """With these columns at the end, so that the others keep their positions."""
        if not columns:
            return self
        values = {name: getattr(column, "array", column) for name, column in columns.items()}
        joined = pd.concat([self.data.reset_index(drop=True), pd.DataFrame(values)], axis=1)
        return replace(self, data=joined.set_axis(self.data.index))

    def replacing(self, columns: Mapping[int, Any]) -> "Table":
        """With other values in these columns."""
        data = self.data.copy(deep=False)
        for column, values in columns.items():
            data.isetitem(column, getattr(values, "array", values))
        return replace(self, data=data)

    def renaming(self, columns: Mapping[int, str]) -> "Table":
        header = [columns.get(column, name) for column, name in enumerate(self.names)]
        return replace(self, data=self.data.set_axis(header, axis=1))

    def implying(self, **keywords: Any) -> "Table":
        said = {key: value for key, value in keywords.items() if value is not None}
        return replace(self, implied={**self.implied, **said})

    def spending(self, columns: Iterable[int]) -> "Table":
        return replace(self, spent=self.spent.union(columns))


def place(column: Values, row: int) -> str:
    """Where a row came from: its line in a file, or else its label in the index."""
    return f"{'line' if column.index.name == 'line' else 'row'} {column.index[row]}"


def joined_text(columns: Sequence[Values], mark: str) -> Values:
    """The cells of each row joined by this mark. One column stays as it is."""
    return reduce(lambda a, b: a.astype("string").str.cat(b.astype("string"), mark), columns)


def varies(column: Values) -> bool:
    cells = column.dropna()
    return not cells.iloc[1:].reset_index(drop=True).equals(cells.iloc[:-1].reset_index(drop=True))


def as_floats(column: Values, kind: str = "a number") -> Floats:
    if column.dtype == np.float64:
        return column.to_numpy()
    if column.dtype.kind in "fiub":
        return np.asarray(column.to_numpy(float, na_value=np.nan), np.float64)
    if column.dtype.kind in "mMc":
        raise InputError(
            f"Column {column.name!r} holds dates, durations or complex numbers, where real "
            "numbers are needed. Name other columns."
        )
    text = column.astype("string").str.strip().str.replace("\N{MINUS SIGN}", "-")
    return all_parsed(column.where(text.fillna("") != ""), pd.to_numeric(text, "coerce"), kind)


def all_parsed(column: Values, numbers: Values, kind: str) -> Floats:
    """The numbers that were read from a column, unless some cell could not be."""
    if (bad := np.flatnonzero(numbers.isna().to_numpy() & column.notna().to_numpy())).size:
        # One bad value leaves a whole column of decimal commas unread; blame that one.
        sound = column.iloc[bad].astype(str).str.fullmatch(r"[+-]?\d+(,\d+)?([eE][+-]?\d+)?")
        row = int(bad[np.argmin(sound.to_numpy())])
        raise InputError(
            f"Column {column.name!r} holds {str(column.iloc[row])!r} at {place(column, row)}, "
            f"which is not {kind}. Correct it, leave it empty, or name other columns."
        )
    return np.asarray(numbers.to_numpy(float, na_value=np.nan), np.float64)
