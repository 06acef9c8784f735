"""What the user said about a file. What is left open, the file may say itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Column = str | int
Columns = Column | Sequence[Column]


@dataclass
class Reading:
    """The keywords of `read_tracks`. One of these serves all the files of one call."""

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
    notes: list[str] = field(default_factory=list)  # what was found out along the way
    # The longitude and latitude about which the first file was projected. The others follow it.
    map_centre: list[float] = field(default_factory=list)
