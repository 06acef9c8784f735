"""Which columns hold the positions. Where neither names nor values tell, the user is asked."""

import re
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from langevinfit.data.reading.tables import names
from langevinfit.data.reading.tables.clocks import rising_steps
from langevinfit.data.reading.tables.geography import degree_columns
from langevinfit.data.reading.tables.labels import successive
from langevinfit.data.reading.tables.table import NUMBER, Reading, Table, as_floats, varies
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Ints

Stem = tuple[str, ...]  # the words of a name, less its axis
_MOST_UNNAMED = 12  # coordinates that are taken without being named
_AXES = {"x": "x", "y": "y", "z": "z", "easting": "x", "northing": "y", "east": "x", "north": "y"}
_PLACE = "pos|position|coord|coordinate"
_GLUED = re.compile(rf"([xyz])({_PLACE}|cent(?:er|re|roid)|c|m)|({_PLACE})([xyz])")
# Words that make a pair such as "sigma x" and "sigma y" something other than a position.
_OTHER_VECTORS = {
    *("v", "vel", "velocity", "speed", "acc", "accel", "acceleration", "f", "force"),
    *("d", "delta", "diff", "step", "displacement", "size", "width", "scale", "mag", "gyro"),
    *("err", "error", "sigma", "sd", "std", "var", "uncertainty", "precision", "lp"),
    *names.QUALITY,
}


def axis_groups(table: Table, free: Sequence[int]) -> dict[Stem, dict[str, int]]:
    """Columns whose names differ only by their axis, as "fish2_x" and "fish2_y", by their stem."""
    groups = dict[Stem, dict[str, int]]()
    for column in free:
        words = [part for word in names.words(table.names[column]) for part in _unglued(word)]
        axes = [word for word in words if word in _AXES]
        if len(axes) == 1 and not _OTHER_VECTORS.intersection(words):
            group = groups.setdefault(tuple(word for word in words if word not in _AXES), {})
            if (twin := group.setdefault(_AXES[axes[0]], column)) != column:
                raise InputError(
                    f"{table.listed([twin, column])}, columns {twin} and {column}, are the same "
                    "axis. Choose the positions with coords=."
                )
    return {stem: dict(sorted(group.items())) for stem, group in groups.items()}


def _unglued(word: str) -> list[str]:
    return [*filter(None, glued.groups())] if (glued := _GLUED.fullmatch(word)) else [word]


def in_a_plane(groups: dict[Stem, dict[str, int]]) -> dict[Stem, dict[str, int]]:
    return {stem: group for stem, group in groups.items() if {"x", "y"} <= group.keys()}


def named_positions(table: Table, free: Sequence[int], reading: Reading) -> list[int]:
    """The columns that their names mark as positions, or none."""
    degrees = degree_columns(table, free)
    if any(varies(table[column]) for column in degrees):  # constant ones are those of the site
        return degrees
    groups = axis_groups(table, free)
    planes = in_a_plane(groups)
    usual = next((stem for stem in ((), ("position",)) if stem in groups), None)
    if usual is not None:
        # Beside x and y, "x2" and "y2" may be another animal, and "nose_x" is only a detail.
        rivals = [stem for stem in planes if usual not in planes or "".join(stem).isdecimal()]
        planes = {stem: groups[stem] for stem in (usual, *rivals)}
    if len(planes) > 1:
        candidates = [column for group in planes.values() for column in group.values()]
        _ask(table, candidates, "If each pair is a particle, give layout='columns'.")
    if planes:
        return without_flat_depth(table, [*next(iter(planes.values())).values()], reading)
    numbered = {int(s[0]): g["x"] for s, g in groups.items() if "".join(s).isdecimal() and "x" in g}
    alone = [column for column in table.matching(f"({_PLACE})x?|x({_PLACE})")[:1] if column in free]
    return [numbered[axis] for axis in sorted(numbered)] or degrees or alone


def without_flat_depth(table: Table, columns: list[int], reading: Reading) -> list[int]:
    if len(columns) == 3 and not varies(table[columns[2]]):
        reading.notes.append(f"Column {table.listed(columns[2:])} is constant, and is left out.")
        return columns[:2]
    return columns


def remaining_positions(table: Table, free: Sequence[int], groups: Ints) -> list[int]:
    """The columns that have no other role, if they can only be the positions."""
    found = [column for column in free if table[column].notna().any()]
    if not found:
        raise InputError(f"No column is left for the positions among {table.names}.")
    found = [column for column in found if _holds_numbers(table, column)] or found
    scores = {c for c in found if names.QUALITY.intersection(names.words(table.names[c]))}
    found = [column for column in found if column not in scores] or found
    if len(found) > _MOST_UNNAMED:
        raise InputError(
            f"{len(found)} columns could be coordinates. If each is a track, give "
            "layout='columns'; if each row is one, layout='rows'. Or name them with coords=."
        )
    if len(found) == 1:
        return found
    # Numbers, or a short symbol with an index as in q1 and q2, are the axes of one space.
    symbols = [re.fullmatch(r"(\D{0,2})\d+", table.plain[column]) for column in found]
    if not all(symbols) or len({symbol[1] for symbol in symbols if symbol}) > 1:
        _ask(table, found, "If each is a particle, give layout='columns'.")
    if doubt := _doubt(table, found, groups):
        _ask(table, found, f"{doubt}; name any time with time=, and any track with track=.")
    return found


def _holds_numbers(table: Table, column: int) -> bool:
    """Whether most cells do, so that one typing error does not hide a coordinate."""
    cells = table[column]
    if cells.dtype.kind != "O":
        return cells.dtype.kind in "fiu"
    sample = cells.dropna().head(100).astype(str)
    return 2 * sum(bool(NUMBER.fullmatch(cell.strip())) for cell in sample) >= len(sample)


def _doubt(table: Table, columns: list[int], groups: Ints) -> str | None:
    """Why one of these nameless columns looks unlike the others: as a label, a clock or a score."""
    before, after = successive(groups)
    values = {column: as_floats(table[column]) for column in columns}
    finite = {column: own[np.isfinite(own)] for column, own in values.items()}
    if min(map(len, finite.values())) < 10:  # too few to tell
        return None
    whole = [column for column, own in finite.items() if not np.any(own % 1)]
    shares = [c for c, own in finite.items() if own.min() >= 0 and own.max() <= 1]
    wide = [column for column, own in finite.items() if np.ptp(own) > 10]
    for column, own in values.items():
        steps = np.nan_to_num(own[after] - own[before], posinf=0, neginf=0)
        rises, falls = steps[steps > 0], steps[steps < 0]
        starts_over = len(rises) > 5 * len(falls) > 0 and -falls.max() > 4 * np.median(rises)
        ticks = rising_steps(table, column, before, after) is not None
        if starts_over or (ticks and np.ptp(rises) < 1e-6 * rises.max()):
            return f"Column {table.listed([column])} rises like a clock"
        if column in whole and (len(whole) < len(columns) or np.mean(steps == 0) > 0.9):
            return f"Column {table.listed([column])} holds whole numbers, like labels or frames"
        if column in shares and len(wide) == len(columns) - len(shares) > 1:
            return f"Column {table.listed([column])} lies between 0 and 1, like a score"
    return None


def _ask(table: Table, candidates: list[int], hint: str) -> NoReturn:
    raise InputError(
        f"It is not clear which of {table.listed(candidates)} hold the positions. Name them with "
        f"coords=. {hint}"
    )
