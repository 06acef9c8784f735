"""What the user said about a file. What is left open, the file may say itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Column = str | int
Columns = Column | Sequence[Column]


@dataclass
class Reading:
    """The keywords of `read_tracks`."""

    dt: float | None = None
    time: Column | None = None
    track: Column | None = None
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
    # What was found out along the way.
    notes: list[str] = field(default_factory=list)
    projected: tuple[float, float] | None = None  # the centre that was used
