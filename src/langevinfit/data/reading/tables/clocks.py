"""Which column holds the times or the frames: by its name, or else by the way it rises."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from langevinfit.checks import positive_number
from langevinfit.data.detections.sorting import in_seconds
from langevinfit.data.reading.tables import dates, names
from langevinfit.data.reading.tables.labels import successive
from langevinfit.data.reading.tables.table import Reading, Table, as_floats
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints

# A random walk rises for this many steps once in a million.
_FEWEST_STEPS = 20


def named_clock(table: Table, free: Sequence[int], groups: Ints, reading: Reading) -> int | None:
    """Times go before frames, unless there is a step and they are coarser than the frames."""
    time, frame = (_named(table, free, patterns) for patterns in (names.TIME, names.FRAME))
    if time is not None and frame is not None and reading.dt is not None:
        return frame if table[time].nunique() < table[frame].nunique() else time
    if time is None and (frame is None or reading.dt is None):
        time = _worded(table, free, groups, reading)
    return frame if time is None else time


def _named(table: Table, free: Sequence[int], patterns: tuple[str, ...]) -> int | None:
    for pattern in patterns:
        if found := sorted({*table.matching(pattern)} & {*free}):
            # trackpy writes the frame twice: as the index, and as a column.
            if not all(table[found[0]].equals(table[column]) for column in found):
                raise InputError(
                    f"Any of {table.listed(found)}, columns {found}, could be the time. Name one "
                    "with time=."
                )
            return found[0]
    return None


def _worded(table: Table, free: Sequence[int], groups: Ints, reading: Reading) -> int | None:
    """A changing column of dates or clock times, or a rising one such as "Video time"."""

    def is_time(column: int) -> bool:
        if column in table.floats and not re.search("time|date", table.plain[column]):
            return False
        values = table[column]
        is_compact = names.is_usual(values.name, names.DATE) and dates.compact_form(values)
        if is_compact or dates.holds_dates(values) or dates.holds_clock_times(values):
            pairs = pd.DataFrame({"group": groups, "value": values.array})
            distinct = pairs.dropna().drop_duplicates()
            repeats = reading.dt is not None and 2 * len(distinct) <= values.count()
            return bool(distinct["group"].duplicated().any()) and not repeats
        if values.dtype.kind not in "fiu" or "time" not in names.words(values.name):
            return False
        before, after = successive(groups)
        steps = (numbers := as_floats(values))[after] - numbers[before]
        rises, falls = int(np.sum(steps > 0)), int(np.sum(steps < 0))
        return rises > max(4 * falls, len(steps) // 10, 1)

    found = [column for column in free if is_time(column)]
    table.refuse_several(found, "be the time", "Name one with time=.")
    if found:
        reading.notes.append(f"The time is in {table.listed(found)}.")
    return found[0] if found else None


def rising_clock(
    table: Table, free: Sequence[int], groups: Ints, reading: Reading, may_be_positions: bool
) -> int | None:
    """The column that no name marks as the time, but that rises in every track as a clock would.

    A column that rises unevenly may be a clock with gaps, or a distance covered. It is taken as
    the time if it has no name and agrees with `dt`. Otherwise the user must say.
    """
    pairs = successive(groups)
    rising = {c: steps for c in free if (steps := rising_steps(table, c, *pairs)) is not None}
    nameless = [c for c in rising if may_be_positions or table.names[c].isdecimal()]
    if reading.dt is None:
        fitting = [c for c in nameless if _is_even(rising[c]) and np.any(table[c].dropna() % 1)]
    else:
        dt = positive_number(in_seconds(reading.dt), "dt")
        fitting = [c for c in nameless if _keeps_pace(rising[c], dt)]
    if len(fitting) == 1:
        reading.notes.append(f"Column {fitting[0]} rises like a clock, and is taken as the time.")
        return fitting[0]
    doubtful = [c for c in rising if reading.dt is None or _would_matter(table, c, rising[c])]
    if doubtful and not (may_be_positions and len(rising) > 1):
        remedy = "give dt" if reading.dt is None else "give time=[]"
        raise InputError(
            f"{'The time step is missing. ' * (reading.dt is None)}Column "
            f"{table.listed(doubtful[:1])} keeps rising, so it may hold the times or the frames. "
            f"If so, name it with time={doubtful[0]}. If each row is the next frame, {remedy}."
        )
    return None


def rising_steps(table: Table, column: int, before: Ints, after: Ints) -> Floats | None:
    """The steps of a column between these pairs of rows, if they are many and it never falls."""
    if column not in table.floats and table[column].dtype.kind not in "fiu":
        return None
    values = table.values(column)
    steps = values[after] - values[before]
    steps = steps[np.isfinite(steps)]
    rises = np.count_nonzero(steps > 0)
    return steps if rises >= max(_FEWEST_STEPS, len(steps) / 2) and steps.min() >= 0 else None


def _is_even(steps: Floats) -> bool:
    """Whether their sum keeps within 2% of a straight line, or most of them are the same."""
    straight = np.abs(np.cumsum(steps - steps.mean())).max() < 0.02 * steps.sum()
    return bool(straight or np.mean(np.isclose(steps, np.median(steps), 1e-6, 0)) > 0.6)


def _keeps_pace(steps: Floats, dt: float) -> bool:
    """Whether most steps are one frame or `dt`, or their mean is `dt` to within its error."""
    counts = np.mean(steps == 1) > 0.6 and not np.any(steps % 1)
    error = 3 * steps.std() / np.sqrt(len(steps))
    ticks = np.mean(np.abs(steps - dt) < 0.02 * dt) > 0.6
    return bool(counts or ticks or abs(steps.mean() - dt) < 0.02 * dt + error)


def _would_matter(table: Table, column: int, steps: Floats) -> bool:
    """Whether a rising column says more than that each row is the next frame."""
    if np.ptp(steps) <= 1e-6 * steps.max() and not table.names[column].isdecimal():
        return False
    return not np.all(np.diff(as_floats(table[column].dropna())) == 1)  # it numbers the rows
