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
    """Measured trajectories, as read-only columns with a row for each point.

    Build them with `read_tracks`, `from_arrays`, `from_dataframe` or `concat`. The rows are sorted
    by dataset, track and time. Lengths and times are in the units of the source, and d is the
    number of coordinates.

    positions: (points, d), with NaN where one coordinate is missing.
    errors: (points, d) localisation standard deviations, with NaN where unknown; or None.
    time: (points,), when each point was recorded.
    frame: (points,) frame numbers. A jump of more than 1 within a track is a gap.
    interval: (points,), the time since the previous point; NaN at the first of a track.
    track: (points,), the index of each point's track.
    bounds: (tracks + 1,). Track i is the rows `bounds[i]:bounds[i + 1]`.
    lengths: (tracks,), the number of points in each track.
    labels: (tracks,), the names of the tracks in the source.
    dataset: (tracks,), the index of the recording that each track belongs to.
    dataset_bounds: (datasets + 1,), as `bounds` for the datasets.
    exposure: (tracks,), how long the shutter is open in each frame; NaN where unknown.
    names: (d,), the names of the coordinates in the source.
    inputs: the covariates by name. `value` evaluates them.
    n_points, n_tracks, n_datasets, dim: the sizes above.
    length_unit, time_unit: the names of the units, or None if unknown.
    notes: sentences on how the source was read, and on what was left out.
    paths: the files that were read, which no output may overwrite.
    map_centre: the longitude and latitude about which degrees were projected, or None.

    >>> tracks = lf.Tracks.from_arrays(np.zeros((100, 3, 2)), dt=0.1)
    >>> tracks
    Tracks(300 points in 3 tracks; coordinates 'x', 'y'; time step 0.1; 0 gaps)
    >>> tracks.positions[tracks.track == 1].shape
    (100, 2)
    """

    positions: Floats
    errors: Floats | None
    time: Floats
    frame: Ints
    interval: Floats
    bounds: Ints
    labels: tuple[Any, ...]
    dataset: Ints
    exposure: Floats
    names: tuple[str, ...]
    inputs: Mapping[str, Series]
    length_unit: str | None = None
    time_unit: str | None = None
    notes: tuple[str, ...] = ()
    paths: tuple[Path, ...] = ()
    map_centre: tuple[float, float] | None = None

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
        """Build tracks from arrays of positions whose first axis is the frame.

        X: the positions in any unit of length, as (frames,), (frames, d), (frames, tracks, d) or
            a list with one (frames, d) for each track. NaN or a mask marks a missing value.
        dt: the time between frames: one number, one per step, or a list of those for each track.
        t: the time of each frame, (frames,) or a list of those for each track. It overrules `dt`.
            Dates and durations, here and in `dt`, become seconds.
        errors: localisation standard deviations in the unit of `X`: one number, (d,), or shaped
            like `X`.
        exposure: how long the shutter is open in each frame, in the unit of time.
        inputs: covariates by name, each one number, (frames,), (tracks,), (frames, tracks) or a
            list with one (frames,) for each track.

        Returns `Tracks` of one dataset, without the frames in which a particle was missed.

        >>> lf.Tracks.from_arrays([0.0, 0.3, np.nan, 0.2], dt=0.5).time.tolist()
        [0.0, 0.5, 1.5]
        """
        return cls(**detections_from_arrays(X, dt, t, errors, inputs).columns(exposure))

    @classmethod
    def from_dataframe(
        cls, table: pd.DataFrame, dt: float | None = None, **keywords: Any
    ) -> Tracks:
        """Build tracks from a pandas table, whose columns are recognised as those of a file are.

        table: a DataFrame, usually with a row for each point.
        dt: the time between frames. Needed unless a column holds times.
        keywords: any others of `read_tracks` but `key`, such as `track`, `coords` and `scale`.

        Returns `Tracks` in the units of the table, with lengths multiplied by any `scale`.

        >>> import pandas as pd
        >>> table = pd.DataFrame({"particle": [7, 7, 9], "frame": [0, 1, 0], "x": [0.1, 0.4, 5.2]})
        >>> lf.Tracks.from_dataframe(table, dt=0.5).labels
        (7, 9)
        """
        from langevinfit.data.reading.read import from_dataframe
        from langevinfit.data.reading.tables.table import Reading

        found = from_dataframe(table, Reading(dt, **keywords))
        return cls.concat(cls(**fields) for fields in found)

    @classmethod
    def concat(cls, datasets: Iterable[Tracks]) -> Tracks:
        """Join several recordings of one system, keeping each as a dataset of its own.

        datasets: `Tracks` with the same dimension, units and inputs. Their sampling may differ.

        Returns `Tracks` with all their points, and with the datasets numbered in the order given.

        >>> fast = lf.Tracks.from_arrays(np.zeros((50, 2, 1)), dt=0.1)
        >>> slow = lf.Tracks.from_arrays(np.zeros(20), dt=0.5)
        >>> lf.Tracks.concat([fast, slow]).dataset.tolist()
        [0, 0, 1]
        """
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
        """Add covariates that a model can use by name, such as the position of a trap.

        inputs: by name and in any unit, each one number, (datasets,), (tracks,) or (points,).

        Returns new `Tracks`. Between points, an input follows a monotone cubic; see also `hold`.

        >>> tracks = lf.Tracks.from_arrays(np.zeros((2, 2, 1)), dt=0.1)
        >>> tracks.with_inputs(radius=[1.0, 2.5]).to_dataframe()["radius"].tolist()
        [1.0, 1.0, 2.5, 2.5]
        """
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
        """Make inputs keep each value until the next point, as when they are switched at a frame.

        names: the inputs to hold. The others are still interpolated.

        Returns new `Tracks` with the same points.

        >>> tracks = lf.Tracks.from_arrays(np.zeros(3), dt=1.0, inputs={"light": [0, 1, 1]})
        >>> tracks.hold("light").value("light", np.array([0]), np.array([0.9])).tolist()
        [0.0]
        """
        if unknown := [name for name in names if name not in self.inputs]:
            raise InputError(f"There is no input {unknown[0]!r}. Choose from {list(self.inputs)}.")
        held = {name: replace(self.inputs[name], held=True) for name in names}
        return replace(self, inputs={**self.inputs, **held})

    def take(self, tracks: Any) -> Tracks:
        """Select whole tracks by their indices.

        tracks: an index from 0, a list of indices that may repeat, a slice, or a (tracks,) mask.

        Returns new `Tracks` in the order given, except that they stay grouped by dataset.

        >>> tracks = lf.Tracks.from_arrays([np.zeros(5), np.zeros(2), np.zeros(8)], dt=0.1)
        >>> tracks.take(tracks.lengths >= 5).labels
        (0, 2)
        """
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
        """Add the faults of a measurement, as if a worse instrument had recorded the tracks.

        noise: the standard deviation of a Gaussian localisation error, in the unit of length: one
            number or (d,).
        blur: how many successive frames each exposure averages; at most `thin`.
        thin: keep one frame in this many.
        loss: the share of the remaining points that is missed, from 0 to below 1.
        box: for blurring wrapped positions, their period in the unit of length: one number, or
            (d,) with None for an open axis.
        seed: a whole number or a NumPy generator, which makes the noise and the loss repeatable.

        Returns new `Tracks` in the same units. Blur sets their `exposure`, and the noise is added
        in quadrature to any `errors`.

        >>> clean = lf.Tracks.from_arrays(np.arange(100.0), dt=0.25)
        >>> worse = clean.degrade(noise=0.1, blur=2, thin=4, seed=0)
        >>> worse.n_points, worse.exposure.tolist()
        (25, [0.5])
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
        """Arrange the positions in one array, by frame and track.

        Returns (frames, tracks, d) in the unit of length, from the earliest frame on, with NaN
        where a track has no point.

        >>> lf.Tracks.from_arrays([np.ones(3), np.zeros(2)], dt=0.1).to_array()[:, :, 0].tolist()
        [[1.0, 0.0], [1.0, 0.0], [1.0, nan]]
        """
        frame = self.frame - self.frame.min()
        out = np.full((frame.max() + 1, self.n_tracks, self.dim), np.nan)
        out[frame, self.track] = self.positions
        return out

    def to_dataframe(self) -> pd.DataFrame:
        """List the points in a pandas table, with one row for each.

        Returns a DataFrame in the tracks' units. Its columns are dataset, track, frame, time, the
        coordinates (x, y, z, or x0, x1, ... beyond three), any errors (x_err, ...) and any inputs.

        >>> lf.Tracks.from_arrays(np.zeros((5, 2)), dt=0.1).to_dataframe().columns.tolist()
        ['dataset', 'track', 'frame', 'time', 'x', 'y']
        """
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
        """Write the tracks to a CSV file, which `read_tracks` takes back with no keywords.

        path: a name that ends in .csv. It replaces only an empty file or tracks saved before, and
            never a file that these were read from.

        >>> lf.Tracks.from_arrays([0.0, 0.25, 0.75], dt=0.5).save("saved_tracks.csv")
        >>> lf.read_tracks("saved_tracks.csv").positions.tolist()
        [[0.0], [0.25], [0.75]]
        """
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
        """Evaluate a covariate along the tracks, at their points or between them.

        name: that of an input, "t" for the time, or "dataset" for the index of the dataset.
        track: an (n,) array of indices of tracks.
        time: an (n,) array of times in those tracks, in the unit of time.

        Returns (n,) values in the covariate's own unit. Beyond its ends, an input stays constant.

        >>> tracks = lf.Tracks.from_arrays(np.zeros(3), dt=1.0, inputs={"trap": [0, 2, 4]})
        >>> tracks.value("trap", np.array([0, 0]), np.array([0.5, 2.0])).tolist()
        [1.0, 4.0]
        """
        if name == "dataset":
            return self.dataset[track].astype(np.float64)
        return time if name == "t" else self.inputs[name].at(track, time)

    def units_with(self, length: str | None, time: str | None) -> tuple[str | None, str | None]:
        """Combine the tracks' units with those known from elsewhere, and refuse any that differ.

        length: the name of a unit of length, or None if unknown.
        time: the name of a unit of time, or None if unknown.

        Returns the names of both units, each None if neither side knows it. Nothing is converted.

        >>> tracks = lf.read_tracks("examples/double_well.csv", time_unit="s")
        >>> tracks.units_with("um", None)
        ('um', 's')
        """
        for own, other in ((self.length_unit, length), (self.time_unit, time)):
            if own and other and spelled(own) != spelled(other):
                raise InputError(f"The tracks are in {own}, and not in {other}. Use one unit.")
        return length or self.length_unit, time or self.time_unit

    def check_map(self, other: Tracks) -> None:
        """Raise `InputError` if other tracks were projected from degrees about a different centre.

        other: the `Tracks` to compare with. Tracks that were not projected always pass.

        >>> tracks = lf.Tracks.from_arrays(np.zeros((5, 2)), dt=0.1)
        >>> tracks.check_map(tracks.take(0))
        """
        if self.map_centre and other.map_centre and self.map_centre != other.map_centre:
            raise InputError(
                f"The tracks were projected about {self.map_centre} and about {other.map_centre}. "
                f"Read them all with map_centre={self.map_centre}."
            )

    def drives(self, names: Iterable[str]) -> bool:
        """Tell whether a model with these covariates is driven, in that one changes along a track.

        names: those of inputs, or "t" for the time. Any other counts as constant.

        Returns True if one of them changes within at least one track.

        >>> tracks = lf.Tracks.from_arrays(np.zeros(3), dt=1.0, inputs={"a": 2, "b": [0, 1, 2]})
        >>> tracks.drives(["a"]), tracks.drives(["a", "b"])
        (False, True)
        """
        varying = {name for name, series in self.inputs.items() if series.varies}
        return any(name == "t" or name in varying for name in names)

    @property
    def n_datasets(self) -> int:
        """The number of separate recordings."""
        return int(self.dataset[-1]) + 1

    @property
    def n_tracks(self) -> int:
        """The number of tracks, over all datasets."""
        return len(self.bounds) - 1

    @property
    def n_points(self) -> int:
        """The number of points, over all tracks."""
        return len(self.positions)

    @property
    def dim(self) -> int:
        """The number of coordinates of a point, d."""
        return self.positions.shape[1]

    @property
    def lengths(self) -> Ints:
        """The number of points in each track, (tracks,)."""
        return np.diff(self.bounds)

    @property
    def dataset_bounds(self) -> Ints:
        """The first row of each dataset and then the number of rows, (datasets + 1,)."""
        return self.bounds[np.flatnonzero(np.diff(self.dataset, prepend=-1, append=-1))]

    @cached_property
    def track(self) -> Ints:
        """The index of each point's track, (points,)."""
        return np.repeat(np.arange(self.n_tracks), self.lengths)

    def summary(self) -> str:
        """Describe the tracks in one line: their points, coordinates, time step, gaps and inputs.

        Returns that line, with the time step in the unit of time.

        >>> lf.Tracks.from_arrays([0.0, 0.3, np.nan, 0.2], dt=0.5).summary()
        "3 points in 1 track; coordinates 'x'; time step 0.5; 1 gap"
        """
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
