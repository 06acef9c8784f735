"""What the user said about a file. What is left open, the file may say itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langevinfit.checks import counted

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
