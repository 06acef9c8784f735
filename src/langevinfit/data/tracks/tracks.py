"""Trajectories as ragged columns, one row per detection."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from langevinfit.checks import as_numbers, counted
from langevinfit.data.detections.arrays import detections_from_arrays
from langevinfit.data.detections.inputs import Series, checked_name, ragged_take
from langevinfit.data.reading.tables.names import spelled
from langevinfit.data.tracks.degrade import degrade
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Tracks:
    """Detections sorted by track and time. Track i is rows `bounds[i]:bounds[i + 1]`.

    Build one with `read_tracks`, `from_arrays`, `from_dataframe` or `concat`.
    """

    positions: Floats  # (points, d); NaN where one coordinate is missing
    errors: Floats | None  # (points, d), standard deviations; NaN where unknown
    time: Floats  # (points,)
    frame: Ints  # (points,); a jump of more than 1 within a track is a gap
    interval: Floats  # (points,), time since the previous detection; NaN at a track's first
    bounds: Ints  # (tracks + 1,)
    labels: tuple[Any, ...]  # (tracks,), as in the source
    dataset: Ints  # (tracks,)
    exposure: Floats  # (tracks,); NaN where unknown
    names: tuple[str, ...]  # (d,), of the coordinates in the source
    inputs: Mapping[str, Series]
    length_unit: str | None = None  # if it is known
    time_unit: str | None = None
    notes: tuple[str, ...] = ()  # on how they were read
    paths: tuple[Path, ...] = ()  # of the files, which no output may overwrite
    map_centre: tuple[float, float] | None = None  # if degrees were projected, in degrees

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    @classmethod
    def from_arrays(
        cls,
        X: Any,
        dt: Any = None,
        t: Any = None,
        errors: Any = None,
        exposure: float | None = None,
        inputs: Mapping[str, Any] | None = None,
    ) -> Tracks:
        """Tracks from positions `X`: (T,), (T, d), (T, N, d) or a list of (T_i, d).

        NaN or a mask marks a missing value. Time comes from `t` (one value per frame), else from
        `dt` (one per step, or a scalar); for a list of tracks, either may be a list as well.
        `errors` are localisation standard deviations, shaped like `X` or one number, and
        `exposure` is how long the shutter is open in each frame, in the unit of time.
        `inputs` are named covariates: a number, or one per frame, per track or per point.
        """
        return cls(**detections_from_arrays(X, dt, t, errors, inputs).columns(exposure))

    @classmethod
    def from_dataframe(
        cls, table: pd.DataFrame, dt: float | None = None, **keywords: Any
    ) -> Tracks:
        """Tracks from a table. The keywords are those of `read_tracks`."""
        from langevinfit.data.reading.read import from_dataframe
        from langevinfit.data.reading.tables.table import Reading

        found = from_dataframe(table, Reading(dt, **keywords))
        return cls.concat(cls(**fields) for fields in found)

    @classmethod
    def concat(cls, datasets: Iterable[Tracks]) -> Tracks:
        """Several recordings of one system, in the same units. Their sampling may differ."""
        parts = list(datasets)
        if not parts or not all(isinstance(part, Tracks) for part in parts):
            raise InputError("concat takes a list of one or more Tracks.")
        if len({part.dim for part in parts}) > 1:
            raise InputError(
                f"The datasets have dimensions {[part.dim for part in parts]}. "
                "Choose the same coordinates in each."
            )
        if len({frozenset(part.inputs) for part in parts}) > 1:
            raise InputError(
                f"The datasets have the inputs {[list(part.inputs) for part in parts]}. "
                "Give each of them the same ones."
            )
        if len(parts) == 1:
            return parts[0]
        units = [{getattr(part, key) for part in parts} for key in ("length_unit", "time_unit")]
        if mixed := next((found - {None} for found in units if len(found - {None}) > 1), None):
            raise InputError(f"The datasets are in {sorted(mixed)}. Bring them to the same unit.")

        for part in parts:
            parts[0].check_map(part)

        def joined(field: str) -> Any:
            return np.concatenate([getattr(part, field) for part in parts])

        errors = [
            np.full_like(part.positions, np.nan) if part.errors is None else part.errors
            for part in parts
        ]
        before = np.cumsum([0] + [part.n_datasets for part in parts[:-1]])
        return cls(
            positions=joined("positions"),
            errors=np.concatenate(errors) if any(p.errors is not None for p in parts) else None,
            time=joined("time"),
            frame=joined("frame"),
            interval=joined("interval"),
            bounds=np.append(0, np.cumsum(joined("lengths"))),
            labels=tuple(label for part in parts for label in part.labels),
            dataset=joined("dataset") + np.repeat(before, [part.n_tracks for part in parts]),
            exposure=joined("exposure"),
            names=parts[0].names,
            inputs={key: Series.concat([p.inputs[key] for p in parts]) for key in parts[0].inputs},
            length_unit=units[0].pop() if len(units[0]) == 1 else None,
            time_unit=units[1].pop() if len(units[1]) == 1 else None,
            notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
            paths=tuple(path for part in parts for path in part.paths),
            map_centre=parts[0].map_centre,
        )

    def with_inputs(self, **inputs: Any) -> Tracks:
        """Add covariates: each a number, or one per dataset, per track or per point."""
        track, added = self.track, {}
        spread: dict[tuple[int, ...], Ints] = {
            (self.n_datasets,): self.dataset[track],
            (self.n_tracks,): track,
        }
        spread |= {(): 0 * track, (self.n_points,): np.arange(self.n_points)}
        for name, given in inputs.items():
            values = as_numbers(given, f"Input {checked_name(name)!r}")
            if values.shape not in spread or not np.isfinite(values).all():
                raise InputError(
                    f"Input {name!r} must be a finite number, or one per dataset "
                    f"({self.n_datasets}), per track ({self.n_tracks}) or per point "
                    f"({self.n_points})."
                )
            added[name] = Series.of(self.time, values.ravel()[spread[values.shape]], track)
        return replace(self, inputs={**self.inputs, **added})

    def hold(self, *names: str) -> Tracks:
        """Let these inputs keep each value until the next, as when they are switched at a frame."""
        if unknown := [name for name in names if name not in self.inputs]:
            raise InputError(f"There is no input {unknown[0]!r}. Choose from {list(self.inputs)}.")
        held = {name: replace(self.inputs[name], held=True) for name in names}
        return replace(self, inputs={**self.inputs, **held})

    def take(self, tracks: Any) -> Tracks:
        """The tracks at these indices, which may repeat. They stay grouped by dataset."""
        try:
            chosen = np.atleast_1d(np.arange(self.n_tracks)[tracks])
        except IndexError:
            chosen = np.zeros(0, np.int64)
        if not chosen.size:
            raise InputError(f"Choose some of the {self.n_tracks} tracks, by index from 0.")
        chosen = chosen[np.argsort(self.dataset[chosen], kind="stable")]
        rows, bounds = ragged_take(self.bounds, chosen)
        return replace(
            self,
            positions=self.positions[rows],
            errors=None if self.errors is None else self.errors[rows],
            time=self.time[rows],
            frame=self.frame[rows],
            interval=self.interval[rows],
            bounds=bounds,
            labels=tuple(self.labels[i] for i in chosen),
            dataset=np.unique(self.dataset[chosen], return_inverse=True)[1],
            exposure=self.exposure[chosen],
            inputs={name: series.take(chosen) for name, series in self.inputs.items()},
        )

    def degrade(
        self,
        noise: Any = 0.0,
        blur: int = 1,
        thin: int = 1,
        loss: float = 0.0,
        *,
        box: Any = None,
        seed: Any = None,
    ) -> Tracks:
        """As a worse instrument would have recorded them.

        noise: the standard deviation of a localisation error, for all axes or for each.
        blur: how many successive frames each exposure averages. Give `box` if they are wrapped.
        thin: keep one frame in this many.
        loss: the share of the remaining detections that is missed.
        """
        return degrade(self, noise, blur, thin, loss, box, seed)

    def to_array(self) -> Floats:
        """(frames, tracks, d) from the earliest frame on, with NaN where there is no point."""
        frame = self.frame - self.frame.min()
        out = np.full((frame.max() + 1, self.n_tracks, self.dim), np.nan)
        out[frame, self.track] = self.positions
        return out

    def to_dataframe(self) -> pd.DataFrame:
        """One row per point: dataset, track, frame, time, x, y, ..., any errors and any inputs."""
        from langevinfit.data.tracks.writing import to_dataframe

        return to_dataframe(self)

    def save(self, path: str | PathLike[str]) -> None:
        """As a .csv file, which `read_tracks` takes back with no keywords."""
        from langevinfit.data.tracks.writing import save

        save(self, Path(path))

    def value(self, name: str, track: Ints, time: Floats) -> Floats:
        """t, dataset or an input, in these tracks at these times."""
        if name == "dataset":
            return self.dataset[track].astype(np.float64)
        return time if name == "t" else self.inputs[name].at(track, time)

    def units_with(self, length: str | None, time: str | None) -> tuple[str | None, str | None]:
        """The units of length and time, as far as either side knows them. They must agree."""
        for own, other in ((self.length_unit, length), (self.time_unit, time)):
            if own and other and spelled(own) != spelled(other):
                raise InputError(f"The tracks are in {own}, and not in {other}. Use one unit.")
        return length or self.length_unit, time or self.time_unit

    def check_map(self, other: Tracks) -> None:
        """Positions in metres compare only if they were projected about the same centre."""
        if self.map_centre and other.map_centre and self.map_centre != other.map_centre:
            raise InputError(
                f"The tracks were projected about {self.map_centre} and about {other.map_centre}. "
                f"Read them all with map_centre={self.map_centre}."
            )

    def drives(self, names: Iterable[str]) -> bool:
        """Whether any of these changes along a track."""
        return any(
            name == "t" or (name in self.inputs and self.inputs[name].varies) for name in names
        )

    @property
    def n_datasets(self) -> int:
        return int(self.dataset[-1]) + 1

    @property
    def n_tracks(self) -> int:
        return len(self.bounds) - 1

    @property
    def n_points(self) -> int:
        return len(self.positions)

    @property
    def dim(self) -> int:
        return self.positions.shape[1]

    @property
    def lengths(self) -> Ints:
        """The number of detections in each track."""
        return np.diff(self.bounds)

    @property
    def dataset_bounds(self) -> Ints:
        """As `bounds`, for the datasets."""
        return self.bounds[np.flatnonzero(np.diff(self.dataset, prepend=-1, append=-1))]

    @cached_property
    def track(self) -> Ints:
        """The index of each detection's track."""
        return np.repeat(np.arange(self.n_tracks), self.lengths)

    def summary(self) -> str:
        """One line on the points, coordinates, time step and gaps."""
        parts = [
            f"{counted(self.n_points, 'point')} in {counted(self.n_tracks, 'track')}"
            + f" of {self.n_datasets} datasets" * (self.n_datasets > 1),
            f"coordinates {', '.join(map(repr, self.names[:6]))}"
            + f" and {self.dim - 6} more" * (self.dim > 6)
            + f" in {self.length_unit}" * bool(self.length_unit),
        ]
        linked = ~np.isnan(self.interval)
        if linked.any():
            frames = np.diff(self.frame, prepend=0)[linked]
            low, high = np.quantile(self.interval[linked] / frames, [0, 1])
            spread = f" to {high:.6g}" if high > low * (1 + 1e-6) else ""
            spread += f" {self.time_unit}" * bool(self.time_unit)
            parts += [f"time step {low:.6g}{spread}", counted(int(np.sum(frames > 1)), "gap")]
        if self.inputs:
            parts.append(f"inputs {', '.join(self.inputs)}")
        return "; ".join(parts)

    def __repr__(self) -> str:
        return f"Tracks({self.summary()})"
