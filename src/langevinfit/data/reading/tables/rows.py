"""Detections from a table with one row per point."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from langevinfit.checks import positive_number
from langevinfit.data.detections import timing
from langevinfit.data.detections.sorting import Detections, in_seconds
from langevinfit.data.reading.tables import geography, labels, times, unused
from langevinfit.data.reading.tables.dates import DAY
from langevinfit.data.reading.tables.geography import Centre
from langevinfit.data.reading.tables.roles import Roles
from langevinfit.data.reading.tables.table import Reading, Table, Values, as_floats, place
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints, Mask


def datasets(table: Table, reading: Reading) -> Iterator[dict[str, Any]]:
    """The fields of `Tracks` for each dataset: one, unless a column is called "dataset"."""
    roles = Roles(table, reading)
    if reading.only is not None:
        if not roles.track:
            remedy = "Name a column with track=."
            raise InputError(f"only chooses among tracks, and there is one. {remedy}")
        tracks = labels.joint_labels(table, roles.track)
        table = table.where(labels.chosen_rows(tracks, reading.only))
    table, centre = _projected(table, roles, reading)
    _check_units(table, roles, reading)
    dataset = np.zeros(len(table), np.int64)
    if roles.dataset:
        dataset = pd.factorize(labels.as_labels(table[roles.dataset[0]]), sort=True)[0]
        seen = ~np.isnan(table.numbers(roles.coords)).all(axis=1)
        _refuse_blank(seen & (dataset < 0), table[roles.dataset[0]])
    for code, rows in pd.Series(dataset).groupby(dataset).indices.items():
        if code == -1:
            continue
        part = table if len(rows) == len(table) else replace(table, data=table.data.iloc[rows])
        exposure = reading.exposure
        if exposure is None and "# exposure: by dataset" in table.comments:
            own = as_floats(part[table.find("exposure", "exposure")])[0]
            exposure = None if np.isnan(own) else own
        fields = _detections(part, roles, reading).columns(exposure)
        yield fields | {"notes": tuple(reading.notes), "map_centre": centre}


def _projected(table: Table, roles: Roles, reading: Reading) -> tuple[Table, Centre | None]:
    """The table with any longitude and latitude in metres, and the centre of that map."""
    values = table.numbers(roles.coords)
    if np.isnan(values).all():
        raise InputError("There are no positions: every point is missing. Check the columns.")
    degrees = geography.degree_columns(table, roles.coords)
    axes = [roles.coords.index(column) for column in degrees]
    if axes and geography.are_degrees(values[:, axes]):
        no_fix = ~values[:, axes].any(axis=1)
        reason = "at longitude and latitude 0, which means no fix"
        reading.note_left_out(no_fix.sum(), "point", reason)
        values[no_fix], track = np.nan, labels.group_codes(table, roles.dataset + roles.track)
        values[:, axes], centre = geography.projected(values[:, axes], track, reading)
        table = table.replacing(dict(zip(roles.coords, values.T, strict=True)))
        return table.renaming({degrees[0]: "east (m)", degrees[1]: "north (m)"}), centre
    if axes and (reading.coords is None or np.nanmedian(np.abs(values[:, axes[1]])) <= 90):
        row = int(np.argmax(np.any(np.abs(values[:, axes]) > (360, 90), axis=1)))
        raise InputError(
            f"The longitude and latitude at {place(table[0], row)} are not degrees. Correct them "
            "or, if the columns hold lengths, name them with coords=."
        )
    if reading.map_centre is not None:
        raise InputError("There are no longitudes and latitudes to project. Leave out map_centre.")
    return table, None


def _check_units(table: Table, roles: Roles, reading: Reading) -> None:
    units = [table.unit(column) for column in roles.coords]
    for unit, column in zip(units, roles.errors, strict=False):
        if len(both := {unit, table.unit(column)} - {None}) > 1:
            raise InputError(
                f"Column {table.names[column]!r} and its position are in different units, "
                f"{' and '.join(sorted(map(str, both)))}. Convert one of them."
            )
    if len({*units} - {None}) > 1:
        reading.notes.append("The coordinates have different units, and each keeps its own.")


def _detections(table: Table, roles: Roles, reading: Reading) -> Detections:
    scale = positive_number(reading.scale, "scale")
    dt = None if reading.dt is None else positive_number(in_seconds(reading.dt), "dt")
    values = table.numbers(roles.coords)
    seen = ~np.isnan(values).all(axis=1)
    codes, tracks = np.zeros(len(table), np.int64), [0]
    if roles.track:
        column = labels.joint_labels(table, roles.track)
        codes, uniques = pd.factorize(column, sort=True)
        tracks = uniques.tolist()
        if reading.track is None:
            labels.check_spellings(tracks)
        _refuse_blank(seen & (codes < 0), column.rename(table.names[roles.track[0]]))
    stamps, origin = np.asarray(pd.Series(codes).groupby(codes).cumcount(), np.float64), None
    if roles.time is not None:
        stamps, origin = times.as_times(table[roles.time], codes, reading)
        _refuse_blank(seen & ~np.isfinite(stamps), table[roles.time])
    elif reading.date_format or reading.timezone:
        raise InputError("date_format and timezone are for a column of dates. Name it with time=.")

    # Beside a step, a column that merely holds dates numbers the frames by its days.
    is_dated = origin is not None and roles.time_is_unnamed
    counts_days = bool(dt and is_dated and not np.any(stamps % DAY > 0))
    tick = dt / DAY if dt and counts_days else dt if dt and roles.counts_frames else 1.0
    kept = np.isfinite(stamps) & (codes >= 0) & times.in_range(stamps, origin, tick, reading)
    stamps, origin = (stamps / DAY, None) if counts_days else (stamps, origin)
    if origin is not None and reading.time_unit not in (None, "s"):
        raise InputError("Dates and durations are read as seconds. Leave out time_unit.")
    if tracks and tracks[0] == -1 and pd.Series(stamps[codes == 0]).duplicated().any():
        reading.note_left_out(np.sum(codes == 0), "spot", "in no track")
        kept &= codes > 0
    frames = None if roles.frame is None or roles.time is None else as_floats(table[roles.frame])
    order = np.lexsort((stamps, codes) if frames is None else (frames, stamps, codes))
    order = order[kept[order]]
    stamps, codes, values = stamps[order], codes[order], values[order]
    frames = None if frames is None else frames[order]

    def source(row: int) -> str:
        return place(table[0], order[row])

    if reading.track is None and order.size:
        spare = replace(table, data=table.data.iloc[order, roles.free])
        unused.check_unused_labels(spare, codes, stamps, values, timed=roles.time is not None)
        if roles.time is None and reading.time is None:
            unused.check_row_order(spare, codes, stamps, values)
    unused.check_restart(order, codes, source)

    lengths = {table.unit(column) or table.implied.get("length_unit") for column in roles.coords}
    own_unit = None if roles.time is None or roles.counts_frames else table.unit(roles.time)
    clock = _frame_clock(stamps, codes, source, dt, roles.counts_frames or counts_days)
    if clock is None:
        clock = timing.read_clock(stamps, codes, values, source, dt, frames)
        timing.warn_if_overruled(dt, clock, codes)
    if clock.ticks is stamps and clock.tick == dt and (dt != 1 or own_unit in ("frame", "frames")):
        own_unit = None  # its numbers were taken as frames, and the step has its own unit
    return Detections(
        positions=_scaled(values, scale),
        errors=_scaled(table.numbers(roles.errors)[order], scale) if roles.errors else None,
        track=codes,
        labels=tuple(tracks),
        names=tuple(table.names[column] for column in roles.coords),
        inputs={name: as_floats(table[column])[order] for name, column in roles.inputs.items()},
        clock=clock,
        place=source,
        length_unit=reading.length_unit or (lengths.pop() if len(lengths) == scale == 1 else None),
        time_unit=reading.time_unit or ("s" if origin is not None else own_unit),
    )


def _scaled(values: Floats, scale: float) -> Floats:
    with np.errstate(over="raise", under="raise"):
        try:
            return values * scale
        except FloatingPointError:
            raise InputError(
                f"scale={scale:g} takes the positions past the range of numbers. Choose a unit "
                "closer to their size."
            ) from None


def _refuse_blank(blank: Mask, column: Values) -> None:
    if blank.any():
        raise InputError(
            f"Column {column.name!r} has no usable value at {place(column, int(np.argmax(blank)))}"
            ", which holds a position. Fill it in or remove the row."
        )


def _frame_clock(
    stamps: Floats, track: Ints, place: Callable[[int], str], dt: float | None, counts_frames: bool
) -> timing.Clock | None:
    """With a step, whole numbers that advance by one are frames, whatever their column's name."""
    linked = track[1:] == track[:-1]
    steps, whole = np.diff(stamps)[linked], not np.any(stamps % 1)
    if dt is not None and whole and (counts_frames or np.sum(steps == 1) > np.sum(steps == 0)):
        timing.refuse_duplicates(np.append(False, linked & (np.diff(stamps) == 0)), stamps, place)
        frame = stamps.astype(np.int64)
        # A recording may keep only every n-th frame.
        stride = max(1, int(np.gcd.reduce(np.diff(frame)[linked])))
        return timing.Clock(stamps * dt, frame // stride, stamps, dt)
    if counts_frames and dt is None:
        raise InputError(
            "The time step is missing. Give dt, the time between frames, or name a column of "
            "times with time=."
        )
    return None
