"""The choice of a body part, and of the points to trust, among estimated poses."""

from collections.abc import Iterable

import numpy as np

from langevinfit.checks import finite_number
from langevinfit.data.reading.tables.labels import as_seen
from langevinfit.data.reading.tables.table import Reading, Table, as_floats
from langevinfit.errors import InputError


def chosen_part(parts: Iterable[str], reading: Reading, program: str) -> str:
    """The only part, or the one that `bodypart` names, exactly or but for case and spacing."""
    known, given = list(dict.fromkeys(parts)), reading.bodypart

    def loosely(name: object) -> str:
        return "".join(filter(str.isalnum, as_seen(str(name)).lower()))

    alike = [part for part in known if given is None or loosely(part) == loosely(given)]
    if len(wanted := [part for part in known if part == given] or alike) != 1:
        raise InputError(f"This {program} table has {known}. Choose one with bodypart=.")
    return wanted[0]


def confident(table: Table, part: str, least: float | None, reading: Reading) -> Table:
    """Points whose "likelihood" is below the user's limit, or else below `least`, are missing."""
    least = least if reading.likelihood is None else finite_number(reading.likelihood, "likelihood")
    column = table.first("likelihood")
    if column is None and reading.likelihood is not None:
        raise InputError("This table has no likelihoods. Leave out likelihood.")
    if column is None or least is None:
        return table.spending(table.matching("likelihood"))
    axes = table.matching("[xyz]")
    doubtful, positions = as_floats(table[column]) < least, table.numbers(axes)
    lost = np.sum(doubtful & ~np.isnan(positions).all(axis=1))
    reading.note_left_out(lost, "point", f"of {part!r} with a likelihood below {least:g}")
    trusted = np.where(doubtful, np.nan, positions.T)
    return table.replacing(dict(zip(axes, trusted, strict=True))).spending([column])
