"""Tables with a track in each row, column or group of columns, brought to one row per point."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from langevinfit.checks import choice, counted
from langevinfit.data.reading.tables import clocks, names
from langevinfit.data.reading.tables.labels import joint_labels
from langevinfit.data.reading.tables.positions import axis_groups, in_a_plane
from langevinfit.data.reading.tables.table import Reading, Table
from langevinfit.errors import InputError

_LAYOUTS = ("points", "columns", "rows")
Groups = Mapping[str, Mapping[str, int]]  # the column of each quantity, by the track's label


def lengthened(table: Table, reading: Reading) -> tuple[Table, Reading]:
    """Columns such as x1, y1, x2, y2 show by themselves that each track has its own."""
    layout = reading.layout
    if layout is None and reading.coords is None and reading.track is None:
        layout = "columns" if _has_numbered_pairs(table) else None
    if choice(layout or "points", "layout", _LAYOUTS) == "points":
        return table, reading
    if reading.coords is not None or reading.errors or reading.inputs:
        raise InputError(f"layout={layout!r} takes no coords, errors or inputs. Choose with only=.")
    return _from_rows(table, reading) if layout == "rows" else _from_columns(table, reading)


def stacked(table: Table, groups: Groups, shared: list[int]) -> Table:
    """The shared columns, then the quantities of each group in turn, then its label as "track"."""
    rows, data = len(table), dict[str, object]()
    blank = np.full(rows, np.nan)
    for name in dict.fromkeys(name for group in groups.values() for name in group):
        parts = [table.values(g[name]) if name in g else blank for g in groups.values()]
        data[name] = np.concatenate(parts)
    data["track"] = pd.Categorical([*groups], pd.Index([*groups])).repeat(rows)
    repeated = table.data.iloc[:, shared].iloc[np.tile(np.arange(rows), len(groups))]
    units = {i: table.units[column] for i, column in enumerate(shared) if column in table.units}
    kept = {key: value for key, value in table.implied.items() if key.endswith(("_unit", "zone"))}
    return Table(repeated, table.comments, units=units, implied=kept).adding(data)


def _has_numbered_pairs(table: Table) -> bool:
    """Whether several pairs of axes differ only by a number, and no column names the tracks."""
    if "coords" in table.implied or table.first(*names.TRACK, *names.PERHAPS_TRACK) is not None:
        return False
    stems = in_a_plane(axis_groups(table, table.unspent))
    forms = {tuple("0" if word.isdecimal() else word for word in stem) for stem in stems}
    return len(stems) > 1 and len(forms) == 1 and not _is_box(table, [*stems.values()])


def _is_box(table: Table, pairs: list[dict[str, int]]) -> bool:
    """Whether two pairs are opposite corners: always in order, and moving together."""
    if len(pairs) != 2 or len(table) < 10:
        return False
    low, high = (table.numbers([pair["x"], pair["y"]]) for pair in pairs)
    apart, along = (np.nansum(np.diff(v, axis=0) ** 2) for v in (high - low, high + low))
    return bool(not np.any(high <= low) and apart < along / 4)


def _from_rows(table: Table, reading: Reading) -> tuple[Table, Reading]:
    if reading.time is not None:
        raise InputError("With a track in each row, no column can hold the times. Give dt.")
    table = table.where(table.data.notna().any(axis=1))
    named = table.find_all(reading.track, "track")
    labels = joint_labels(table, named).to_numpy() if named else np.arange(len(table))
    frames = [column for column, name in enumerate(table.plain) if column not in named and name]
    long = {
        "track": np.repeat(labels, len(frames)),
        "frame": np.tile(np.arange(len(frames)), len(table)),
        "x": table.numbers(frames).ravel(),
    }
    data = pd.DataFrame(long, table.data.index.repeat(len(frames)))
    return Table(data), replace(reading, track=None)


def _from_columns(table: Table, reading: Reading) -> tuple[Table, Reading]:
    if reading.track is not None:
        raise InputError("With a track in each column, no column can name them. Leave out track.")
    time = table.implied.get("time") if reading.time is None else reading.time
    clock = table.find_all(time, "time")
    filled = table.data.notna().any().tolist()
    free = [c for c in table.unspent if c not in clock and filled[c]]
    table = _with_numbered_twins(table)
    groups = _paired(table, free)
    in_groups = {column for group in groups.values() for column in group.values()}
    free = [column for column in free if column not in in_groups]
    if reading.time is None and not clock:
        one_track = np.zeros(len(table), np.int64)
        found = clocks.named_clock(table, free, one_track, reading)
        if found is None:
            named = [column for column in free if table.plain[column]]
            found = clocks.rising_clock(table, named, one_track, reading, not groups)
        clock = [] if found is None else [found]
    if groups:
        reading.notes.append(f"Each of {counted(len(groups), 'set')} of x and y is a track.")
    else:
        clerical = {*clock, *table.matching("|".join((*names.TIME, *names.FRAME, "")))}
        groups = _single(table, [column for column in free if column not in clerical])
    units = {table.unit(column) for group in groups.values() for column in group.values()}
    if len(units - {None}) > 1:
        raise InputError(f"The tracks are in {sorted(map(str, units))}. Bring them to one unit.")
    frames = [c for c in table.matching(names.FRAME[0])[:1] if clock and c not in clock]
    unit = units.pop() if len(units) == 1 else None
    long = stacked(table, groups, clock + frames).implying(length_unit=unit)
    return long, replace(reading, time=[0] if clock else [])


def _with_numbered_twins(table: Table) -> Table:
    """A header such as x, y, x, y becomes x1, y1, x2, y2."""
    axes = [table.matching(axis) for axis in "xyz"]
    if not len(axes[0]) == len(axes[1]) > 1:
        return table
    twins = ((column, n) for own in axes for n, column in enumerate(own, 1))
    return table.renaming({c: f"{table.plain[c]}{n} ({table.unit(c) or ''})" for c, n in twins})


def _paired(table: Table, free: list[int]) -> Groups:
    """Each set of axes as a track, labelled by what sets its names apart from the others."""
    groups = axis_groups(table, free)
    if not (planes := in_a_plane(groups)):
        return {}
    common = {word for word in next(iter(planes)) if not word.isdecimal()}.intersection(*planes)
    labels = ["_".join(word for word in stem if word not in common) for stem in planes]
    if len({*labels}) < len(labels):
        labels = ["_".join(stem) for stem in planes]
    return {label or "first": group for label, group in zip(labels, planes.values(), strict=True)}


def _single(table: Table, columns: list[int]) -> Groups:
    groups = dict[str, dict[str, int]]()
    for column in columns:
        if table.names[column] in groups:
            raise InputError(f"Two columns are called {table.names[column]!r}. Rename one.")
        groups[table.names[column]] = {"x": column}
    if not groups:
        raise InputError("No column is left for the positions. Check the layout.")
    return groups
