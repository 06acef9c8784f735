"""Trajectories as ragged columns, one row per detection."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from langevinfit.checks import as_numbers, counted, finite_number, generator, whole_number
from langevinfit.data.detections.arrays import axis_names, detections_from_arrays
from langevinfit.data.detections.inputs import Series, checked_name, ragged_take
from langevinfit.data.reading.tables.names import listed, spelled
from langevinfit.data.tracks.degrade import blurred, keep_rows, subset
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.output import replacing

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
        dims, inputs = [part.dim for part in parts], [list(part.inputs) for part in parts]
        if len(set(dims)) > 1:
            remedy = "Choose the same coordinates in each."
            raise InputError(f"The datasets have dimensions {dims}. {remedy}")
        if len(set(map(frozenset, inputs))) > 1:
            remedy = "Give each of them the same ones."
            raise InputError(f"The datasets have the inputs {inputs}. {remedy}")
        if len(parts) == 1:
            return parts[0]
        units = [{getattr(part, key) for part in parts} for key in ("length_unit", "time_unit")]
        if mixed := next((found - {None} for found in units if len(found - {None}) > 1), None):
            raise InputError(f"The datasets are in {sorted(mixed)}. Bring them to the same unit.")

        for part in parts:
            parts[0].check_map(part)

        def joined(field: str) -> Any:
            return np.concatenate([getattr(part, field) for part in parts])

        errors = [p.positions * np.nan if p.errors is None else p.errors for p in parts]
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
        track, added, spread = self.track, {}, dict[tuple[int, ...], Ints]()
        spread |= {(self.n_datasets,): self.dataset[track], (self.n_tracks,): track}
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
        return subset(self, chosen, *ragged_take(self.bounds, chosen))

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
        rng, sigma = generator(seed), as_numbers(noise, "noise")
        if sigma.shape not in ((), (self.dim,)) or not np.all((sigma >= 0) & (sigma < np.inf)):
            raise InputError("noise must be a standard deviation, or one for each coordinate.")
        if whole_number(blur, "blur") > whole_number(thin, "thin"):
            remedy = f"With blur={blur}, thin must be at least that."
            raise InputError(f"Exposures cannot overlap. {remedy}")
        if not 0 <= finite_number(loss, "loss") < 1:
            raise InputError(f"loss must be a share from 0 to below 1, not {loss!r}.")
        if blur == 1 and box is not None:
            remedy = "Give blur too, or leave it out."
            raise InputError(f"box is for blurring wrapped positions. {remedy}")

        tracks = blurred(self, blur, box) if blur > 1 else self
        kept = (tracks.frame % thin == 0) & (rng.random(tracks.n_points) >= loss)
        tracks = keep_rows(replace(tracks, frame=tracks.frame // thin), kept)
        errors = None if tracks.errors is None else np.hypot(tracks.errors, sigma)
        positions = tracks.positions + sigma * rng.standard_normal(tracks.positions.shape)
        return replace(tracks, positions=positions, errors=errors)

    def to_array(self) -> Floats:
        """(frames, tracks, d) from the earliest frame on, with NaN where there is no point."""
        frame = self.frame - self.frame.min()
        out = np.full((frame.max() + 1, self.n_tracks, self.dim), np.nan)
        out[frame, self.track] = self.positions
        return out

    def to_dataframe(self) -> pd.DataFrame:
        """One row per point: dataset, track, frame, time, x, y, ..., any errors and any inputs."""
        import pandas as pd

        track, axes = self.track, axis_names(self.dim)
        labels = pd.Series(self.labels)
        # After resampling, tracks of one dataset may share a label.
        if pd.DataFrame({"dataset": self.dataset, "label": labels}).duplicated().any():
            labels = pd.Series(range(self.n_tracks))
        table = pd.DataFrame({"dataset": self.dataset[track], "track": labels.to_numpy()[track]})
        table["frame"], table["time"], table[list(axes)] = self.frame, self.time, self.positions
        if self.errors is not None:
            table[[f"{axis}_err" for axis in axes]] = self.errors
        return table.assign(**{name: self.value(name, track, self.time) for name in self.inputs})

    def save(self, path: str | PathLike[str]) -> None:
        """As a .csv file, which `read_tracks` takes back with no keywords."""
        if (path := Path(path)).suffix.lower() != ".csv":
            raise InputError(
                "Tracks are saved as .csv. For another format, write tracks.to_dataframe() with "
                "pandas."
            )
        table, held = self.to_dataframe(), [name for name, s in self.inputs.items() if s.held]
        said = {"length_unit": self.length_unit, "time_unit": self.time_unit}
        said |= {"inputs": " ".join(self.inputs), "held": " ".join(held)}
        if not np.isnan(self.exposure).all():
            said["exposure"], table["exposure"] = "by dataset", self.exposure[self.track]
        comments = [f"# {key}: {' '.join(value.split())}\n" for key, value in said.items() if value]
        with replacing(path, "tracks", self.paths) as new, open(new, "w", encoding="utf-8") as file:
            file.writelines(comments)
            table.to_csv(file, index=False, lineterminator="\n")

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
        varying = {name for name, series in self.inputs.items() if series.varies}
        return any(name == "t" or name in varying for name in names)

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
        points = f"{counted(self.n_points, 'point')} in {counted(self.n_tracks, 'track')}"
        points += f" of {self.n_datasets} datasets" * (self.n_datasets > 1)
        unit = f" in {self.length_unit}" * bool(self.length_unit)
        parts = [points, f"coordinates {listed(self.names, 6)}{unit}"]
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
