"""All that a fit knows, as frozen data, with the numbers that follow from it."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
from scipy.linalg import block_diag

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.offsets import drift_of
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.estimators.filter.drift import drift_posterior, with_draw
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.estimators.filter.replay import restore
from langevinfit.estimators.problem import Estimate, Problem
from langevinfit.estimators.states.replay import Replay
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.smoother import smooth
from langevinfit.model.chain import FASTEST
from langevinfit.model.diffusion import FunctionDiffusion
from langevinfit.notes import Note
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints, read_only
from langevinfit.numerics.remembering import Remembering
from langevinfit.numerics.threads import plain_blas
from langevinfit.results import offsets, per_track, tables
from langevinfit.results.cautions import cautions
from langevinfit.results.derived import Derived, derive
from langevinfit.results.discovery import Discovery
from langevinfit.results.function import FittedFunction
from langevinfit.results.memory import FittedMemory
from langevinfit.results.states import FittedStates
from langevinfit.selection.choose import Selection
from langevinfit.selection.result import SparsityResult
from langevinfit.terms.basis import Basis
from langevinfit.terms.family import Family
from langevinfit.terms.functions.function import Function
from langevinfit.terms.libraries import constant_matrix
from langevinfit.terms.psf import PSF
from langevinfit.terms.states import component_names

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")
JOINT = ("theta", "D", "Lambda", "theta_D")  # the blocks of `joint_covariance`


class _OfForce(Generic[T]):
    """The attribute of the same name on a result's force, by default with its docstring."""

    def __init__(self, doc: str = "") -> None:
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self._name, self.__doc__ = name, self.__doc__ or getattr(FittedFunction, name).__doc__

    def __get__(self, result: Result | None, owner: type) -> T:
        return self if result is None else getattr(result.force, self._name)  # type: ignore[return-value]


class ForceError(NamedTuple):
    """The covariance of a force's parameters, and the error of the force that it predicts."""

    covariance: Floats  # of theta
    nmse: float  # the expected squared error of the force over its mean square, weighted by 1 / D


@dataclass(frozen=True, eq=False, repr=False)
class Result(Remembering):
    """The frozen data of a fit, in the units of the tracks. `Fit` describes the attributes."""

    force: FittedFunction
    diffusion: FittedFunction  # a constant, unless `infer_diffusion` gave it a model
    estimator: str
    D: Floats  # (d, d); where it varies, its mean over the data
    Lambda: Floats  # (d, d), the covariance of the measurement noise
    log_likelihood: float
    exposure: float | None  # given, or found from the blur
    data: Dataset  # in standard units, as is the estimate
    estimate: Estimate
    calls: tuple[tuple[str, dict[str, Any]], ...] = ()  # the engine's methods that led to it
    discovery: Discovery | None = None  # if `discover` chose the model
    _outliers: pd.DataFrame | None = None  # fetched at once from workers, which may not last
    _first_states: Floats | None = None  # of a loaded fit, to the last bit

    @classmethod
    def of(cls, estimator: str, problem: Problem, estimate: Estimate) -> Self:
        """Build the result of this problem from its estimate, which is in standard units."""
        data = problem.data.less(estimate.offsets)
        units, outline = data.units, data.source.outline
        if data.chunks.is_whole:  # as on loading: at the rows' times, with neighbours at rest
            covariates = data.whole.covariates(estimate.sample.covariates.rows)
            estimate = replace(estimate, sample=estimate.sample._replace(covariates=covariates))
        typical = estimate.sample.covariates._replace(deviations={})  # a fit shows the mean track
        estimate = replace(estimate, sample=estimate.sample._replace(covariates=typical))
        own, count = estimate.reported, outline.n_datasets
        names = frozenset({"t", "dataset", *outline.inputs})

        def fitted(family: Family, function: Function, rows: Floats) -> FittedFunction:
            root, null = rows @ estimate.root, rows @ estimate.null_space
            parts = rows @ own.vector, root @ root.T, null
            return FittedFunction(family, units, function, *parts, names, count, estimate.sample)

        if problem.diffusion and isinstance(part := estimate.model.diffusion, FunctionDiffusion):
            diffusion = fitted(problem.diffusion, part.function, own.selector("theta_D"))
        else:
            constant = Family(constant_matrix(units.layout).to_psf(), {}, {}, {})
            function = constant.standardised(data)
            rows = np.linalg.solve(function.to_user, np.diag(units.outputs(2))) @ own.selector("D")
            diffusion = fitted(constant, function, rows)
        force = fitted(problem.force, estimate.model.drift, own.selector("theta"))
        if common := {k: v for k, v in force.params.items() if k in diffusion.family.shared}:
            values = [common.get(key, value) for key, value in diffusion.params.items()]
            diffusion = replace(diffusion, given_theta=np.array(values))  # equal to the last bit
        return cls(
            force=force,
            diffusion=diffusion,
            estimator=estimator,
            D=read_only((estimate.D * units.diffusion)[: units.dim, : units.dim]),
            Lambda=read_only(estimate.Lambda * units.area),
            log_likelihood=float(
                estimate.log_likelihood - estimate.observations @ np.log(units.length)
            ),
            exposure=estimate.exposure and estimate.exposure * units.time,
            data=data,
            estimate=estimate,
            _outliers=None if data.chunks.is_here else tables.outliers(data, estimate.outliers),
        )

    @property
    def dynamics(self) -> str:
        """The kind of equation that was fitted: "overdamped" or "underdamped"."""
        return self.data.layout.dynamics

    @property
    def tracks(self) -> Tracks:
        """The `Tracks` that were fitted."""
        return self.data.source.tracks

    @property
    def n_points(self) -> int:
        """The number of detections in all the tracks."""
        return self.data.source.extent.n_points

    @property
    def n_observations(self) -> int:
        """The number of measured values that `log_likelihood` counts, over all coordinates."""
        return int(self.estimate.observations.sum())

    @property
    def n_tracks(self) -> int:
        """The number of tracks, over all datasets."""
        return self.data.source.extent.n_tracks

    @property
    def coordinates(self) -> tuple[str, ...]:
        """The names that the d coordinates had in the source."""
        return self.data.source.outline.names

    @property
    def duration(self) -> float:
        """The sum of the tracks' durations, in their unit of time."""
        return self.data.source.extent.duration

    @property
    def iterations(self) -> int:
        """The number of steps that the solver took."""
        return self.estimate.steps

    @property
    def substeps(self) -> int:
        """The largest number of integration steps in any interval between two points."""
        return self.estimate.substeps

    @property
    def error_scale(self) -> float | None:
        """The factor on the tracks' per-point errors, or None if none were used.

        Where it differs between datasets, it is the root mean square over the data.
        """
        return self.estimate.error_scale

    @property
    def has_diffusion_model(self) -> bool:
        """Whether `diffusion` is a model from `infer_diffusion`, and not the default constant."""
        return isinstance(self.estimate.model.diffusion, FunctionDiffusion)

    @property
    def structure(self) -> frozenset[str]:
        """The parts that the model has beyond a linear force and a constant D, as a set of names.

        They are "inertia", "nonlinear force", "varying D", "states", "per track", "memory" and
        "drift".
        """
        model, layout = self.estimate.model, self.data.layout
        parts = {
            "inertia": layout.inertia,
            "nonlinear force": model.drift.curved,
            "varying D": self.diffusion.model.variables.intersection(layout.names),
            "states": model.has_states,
            "per track": model.population,
            "memory": model.memory or layout.hidden,
            "drift": drift_of(self.estimate.offsets),
        }
        return frozenset(name for name, present in parts.items() if present)

    @property
    def shared(self) -> tuple[str, ...]:
        """The names of the parameters that the force and the diffusion share.

        Each is in `params` and in `diffusion.params`, with the same value and error.
        """
        return self.diffusion.family.shared

    @cached_property
    def notes(self) -> tuple[Note, ...]:
        """Sentences on how the terms were chosen, what the estimator did, and what to beware of.

        Each is a string with a `code`. The wording may change between releases; the code does not.
        """
        choices = filter(None, (self.force.selection, self.diffusion.selection))
        chosen = (note for choice in choices for note in choice.notes())
        return *chosen, *self.estimate.notes, *cautions(self.force, self.diffusion, self.substeps)

    @property
    def codes(self) -> tuple[str, ...]:
        """The code of each of the `notes`, such as "substeps", for programs to test."""
        return tuple(note.code for note in self.notes)

    # The force's own attributes. Those of the diffusion are on `diffusion`.
    model = _OfForce[PSF]()
    basis = _OfForce[Basis | None]()
    theta, covariance, stderr = _OfForce[Floats](), _OfForce[Floats](), _OfForce[Floats]()
    params = _OfForce[dict[str, float]]()
    unidentified = _OfForce[tuple[str, ...]]()
    support = _OfForce[list[int]]()
    search = _OfForce[SparsityResult | None]()
    selection = _OfForce[Selection | None]("How the force's terms were chosen, or None.")

    @cached_property
    def joint_covariance(self) -> Floats:
        """The covariance of all the fitted parameters, as a square matrix in their own units.

        The order is theta, the upper triangles of D and Lambda by rows, and any `diffusion.theta`.
        A `shared` parameter has its row in both functions, and the two are equal.
        """
        root = self.to_user @ self.joint_root
        return read_only(root @ root.T)

    @property
    def D_stderr(self) -> Floats:
        """The standard error of each entry of D, (d, d) in its units. Zero if D was held."""
        return self.whole_D[1, : len(self.D), : len(self.D)]

    @property
    def Lambda_stderr(self) -> Floats:
        """The standard error of each entry of Lambda, (d, d) in length^2. Zero if it was held."""
        return self._stderr("Lambda") * self.data.units.area

    @property
    def localisation_error(self) -> Floats:
        """The standard deviation of the measurement noise along each axis, (d,) in length."""
        return np.sqrt(np.maximum(np.diag(self.Lambda), 0.0))

    @property
    def dataset_Lambda(self) -> Floats:
        """Lambda in each dataset, (datasets, d, d) in length^2. Those that share it are equal.

        With per-point errors it is the mean over the dataset's points.
        """
        return self._each_dataset(self.estimate.dataset_Lambda)

    @property
    def dataset_Lambda_stderr(self) -> Floats:
        """The standard error of each entry of `dataset_Lambda`, (datasets, d, d) in length^2."""
        own = self.estimate.reported.index("dataset_Lambda")
        rows = own if own.size else self.estimate.reported.index("Lambda")
        errors = np.linalg.norm(self.estimate.root[rows], axis=1)
        packed = errors.reshape(-1, symmetric.count(len(self.D)))
        return self._each_dataset(symmetric.unpack(packed.T).T)

    @property
    def dataset_error_scale(self) -> Floats | None:
        """The factor on each dataset's per-point errors, (datasets,); None if none were used."""
        if self.error_scale is None:
            return None
        return np.resize(self.estimate.dataset_error_scale, len(self.dataset_Lambda))

    @cached_property
    def states(self) -> FittedStates | None:
        """The states that `infer_states` found, or None if it was not called."""
        if not self.estimate.model.states:
            return None

        def found() -> tuple[Chunk, Floats, Ints]:
            if self.estimate.model.has_states:
                return self.data.whole, *self.replay.posterior[1:3]
            rows = self.data.n_rows
            return self.data.whole, np.ones((1, rows)), np.zeros(rows, np.int64)

        return FittedStates(self.estimate, found, FASTEST / self.data.units.time)

    @cached_property
    def memory(self) -> FittedMemory | None:
        """The memory that `infer_memory` found, or None if it was not called."""
        return (
            FittedMemory(self.estimate, self.data, self._restored) if self.estimate.trials else None
        )

    @property
    def drift(self) -> pd.DataFrame | None:
        """A table of the drift that `infer_drift` found, or None if it was not called.

        It has a row for each frame: dataset and time, then each coordinate beside its standard
        deviation, in length. The drift is zero in the first frame of each dataset.
        """
        return offsets.drift_table(self.data)

    @property
    def lines(self) -> pd.DataFrame:
        """A table of the spectral lines that were fitted. It has no rows if there are none.

        Each row is one line in one dataset, track or stretch of those. It adds amplitude *
        cos(2 pi frequency (t - time) + phase) to each coordinate, from `time` until the next
        stretch. The track is None if all share the line, and each estimate has its `_std`.
        """
        return offsets.lines_table(self.data)

    @property
    def outliers(self) -> pd.DataFrame:
        """A table of the points that were left out, and of those before which a track was cut.

        It is indexed by the row in the tracks. The columns are dataset, track, frame, time, the
        coordinates, and kind: "mislink" or "frozen" if left out, and "jump" at a cut.
        """
        if self._outliers is not None:
            return self._outliers.copy()
        return tables.outliers(self.data, self.estimate.outliers)

    def derive(self, expression: str, level: float = 0.95) -> Derived:
        """Evaluate a formula in the fitted parameters, as `Fit.derive` describes it."""
        upper, entries = np.triu_indices(len(self.D)), self.entries_of_D()
        matrix, noises = (
            [*entries],
            [f"Lambda{name[1:]}" for name in component_names(len(self.D), 2)],
        )
        own = self.diffusion.params if self.has_diffusion_model else {}
        names = [*self.params, *matrix, *noises]
        # A parameter hides the mean D of the same name, and a force's hides a diffusion's.
        places = {name: j for j, name in enumerate([*names, *own])}
        places |= {f"mean {name}": j for j, name in enumerate(matrix, len(self.params))}
        places |= {f"D.{name}": j for j, name in enumerate(own, len(names))}
        places |= {"D": len(self.params)} if len(self.D) == 1 and "D" not in places else {}
        places |= {name: j for j, name in enumerate(self.params)}
        mean = np.concatenate(
            [
                self.theta,
                [value for value, _ in entries.values()],
                self.Lambda[upper],
                [*own.values()],
            ]
        )
        of_joint, of_datasets, of_named = self.roots
        root, each = self.to_user @ of_joint, self.dataset_estimates()
        if not of_datasets.size:  # all have the one Lambda
            first = len(self.theta) + len(matrix)
            of_datasets = np.tile(root[first : first + len(noises)], (len(self.dataset_Lambda), 1))
        places |= {key: j for j, key in enumerate(each, len(mean)) if key not in places}
        mean = np.append(mean, [value for value, _ in each.values()])
        named = enumerate(self.estimate.named, len(mean))
        places |= {key: j for j, key in named if key not in places}
        mean = np.append(mean, self.estimate.reported["named"])
        return derive(expression, places, mean, np.vstack([root, of_datasets, of_named]), level)

    def force_error(self) -> ForceError:
        """The covariance of theta, and the error that it predicts for the force on the data.

        Returns `covariance`, (parameters, parameters) in the units of the tracks, and `nmse`: the
        expected squared error of the force over its mean square, with the axes weighted by 1 / D.
        After a selection, `nmse` includes the uncertainty of the terms, and `covariance` does not.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force(lf.monomials(3))
        >>> fit.force_error().nmse < 0.1
        True
        """
        force, points = self.force, self.estimate.sample
        whiten = np.linalg.inv(np.linalg.cholesky(self.estimate.D))
        slope = np.tensordot(whiten, force.standard.sensitivity(force.weights, points), axes=1)
        error = np.sum(slope * (force.weight_covariance @ slope))
        size = np.sum((whiten @ force.standard.values(force.weights, points)) ** 2)
        # What the chosen terms miss is part of the true force too.
        missed = np.sum(np.tensordot(whiten, force.rival_errors(points), axes=1) ** 2)
        error, size = error + missed, size + missed
        return ForceError(self.covariance, float(error / size) if size else np.nan)

    def to_dict(self) -> dict[str, Any]:
        """The results as plain numbers, lists and strings, as the option `--json` writes them.

        Returns a dict by the names of the attributes, in their units, with arrays as nested lists.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> fit.to_dict()["n_tracks"]
        5
        """
        own = ("params", "theta", "stderr", "covariance", "unidentified")
        names = (
            *("dynamics", "estimator", "coordinates", "n_points", "n_tracks", "D", "D_stderr"),
            *("Lambda", "Lambda_stderr", "localisation_error", "notes", "iterations", "substeps"),
            *("exposure", "error_scale", "codes", "shared"),
            *("dataset_Lambda", "dataset_Lambda_stderr", "dataset_error_scale"),
        )

        def described(part: FittedFunction) -> dict[str, Any]:
            return _plain(part, own) | {"selection": part.selection and part.selection.to_dict()}

        return {
            **_plain(self, names),
            **_plain(self.data.source.outline, ("length_unit", "time_unit")),
            **described(self.force),
            "diffusion": described(self.diffusion) if self.has_diffusion_model else None,
            "hidden": [*self.data.layout.hidden],
            "hidden_D": self.whole_D[0, len(self.D) :].tolist(),
            "hidden_D_stderr": self.whole_D[1, len(self.D) :].tolist(),
            "structure": sorted(self.structure),
            "discovery": self.discovery and self.discovery.to_dict(),
            "memory": self.memory and self.memory.to_dict(),
            "states": self.states and self.states.to_dict(),
            **per_track.as_dict(self),
            **offsets.as_dict(self.data),
            "outliers": json.loads(self.outliers.to_json(orient="records", double_precision=15)),
            "force_nmse": None if np.isnan(nmse := self.force_error().nmse) else nmse,
            "log_likelihood": None if np.isnan(self.log_likelihood) else self.log_likelihood,
        }

    # For the rest of the package

    @cached_property
    def filtered(self) -> Linearised:
        """The Kalman filter's pass over all the data in standard units, run on first use.

        Any drift is drawn from its posterior, so that the innovations are those of the model.
        """
        if not drift_of(self.estimate.offsets):
            return self._at_estimate
        drawn = with_draw(self.estimate, drift_posterior(self.data, self._smoothable))
        return replace(self, estimate=drawn)._at_estimate

    @cached_property
    def _at_estimate(self) -> Linearised:
        if self.estimate.model.has_states:
            return self.replay.filtered
        if self.estimate.model.population:
            return self.cached(per_track.individuals).drawn()
        iterate = self._restored()
        return iterate.whole(iterate.parameters.values)

    def _restored(self) -> Iterate:
        with plain_blas:
            return restore(self.problem(self.data.joined), self.estimate)

    @cached_property
    def replay(self) -> Replay:
        """The switching filter's pass over all the data, if there are several states."""
        with plain_blas:
            return Replay(self.problem(self.data.joined), self.estimate)

    def problem(self, data: Dataset) -> Problem:
        """This fit's models, posed on these data."""
        diffusion = self.diffusion.family if self.has_diffusion_model else None
        return Problem(data, self.force.family, self.force.standard, diffusion=diffusion)

    def smoothed(self) -> tuple[Floats, Floats]:
        """The mean and the deviation of each row's state in standard units, given its track."""
        if self.estimate.model.population:
            found = self.cached(per_track.individuals).smoothed
        else:
            found = smooth(self._smoothable)
        return found[0][: self.data.layout.size], found[1][: self.data.layout.size]

    @property
    def _smoothable(self) -> Linearised:
        return self.replay.averaged if self.estimate.model.has_states else self._at_estimate

    @cached_property
    def first_states(self) -> Floats:
        """The smoothed first state of each track, or piece of a cut track: (pieces, states).

        The states are x, or x then v, in the units of the tracks.
        """
        if self._first_states is not None:
            return self._first_states
        first = np.isnan(self.data.whole.dt)
        return self.data.units.user_states(self.smoothed()[0][:, first]).T

    @cached_property
    def joint_root(self) -> Floats:
        """A square root R of the covariance R R^T of the `JOINT` blocks, in standard units.

        It has a row for each parameter, and no more columns than rows.
        """
        root = self.estimate.root[self.estimate.reported.index(*JOINT)]
        return np.transpose(np.linalg.qr(root.T, mode="r"))

    @cached_property
    def roots(self) -> tuple[Floats, Floats, Floats]:
        """A root of the covariance of the `JOINT` blocks, each dataset's Lambda and what is named.

        The first part is `joint_root` with further columns of zeros. The second has the upper
        triangles in the user's units, and no rows for a single dataset.
        """
        own = self.estimate.reported
        root = self.estimate.root[own.index(*JOINT, "dataset_Lambda", "named")]
        ends = np.cumsum([len(self.joint_root), len(own["dataset_Lambda"])])
        joint, datasets, named = np.split(np.transpose(np.linalg.qr(root.T, mode="r")), ends)
        return joint, datasets * noise_units(self.data, len(datasets)), named

    @cached_property
    def to_user(self) -> Floats:
        """The matrix from the `JOINT` blocks in standard units to the user's parameters."""
        units = self.data.units
        entries = [
            np.diag(units.outputs(2)),
            np.diag(noise_units(self.data, symmetric.count(units.dim))[:, 0]),
        ]
        own = [self.diffusion.to_user] * self.has_diffusion_model
        return block_diag(self.force.to_user, *entries, *own)

    def estimates(self) -> dict[str, tuple[float, float]]:
        """Every parameter with its standard error, including the entries of D and Lambda.

        Returns (value, error) in the units of the tracks, by the parameter's name in `derive`. Both
        are NaN for a term that a selection dropped. Datasets that differ in Lambda add their own.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> list(fit.estimates())
        ['k', 'D', 'Lambda']
        """
        found: dict[str, tuple[float, float]] = {}
        parts = [("", self.force), ("D.", self.diffusion)]
        for prefix, part in parts[: 1 + self.has_diffusion_model]:
            kept = dict(zip(part.params, zip(part.theta, part.stderr, strict=True), strict=True))
            once = [name for name in kept if name not in part.family.shared]
            names = part.selection.names if part.selection else once
            found |= {prefix + name: kept.get(name, (np.nan, np.nan)) for name in names}
        d, noises = len(self.D), iter(component_names(len(self.D), 2))
        upper = np.triu_indices(self.data.layout.n_forced)
        for (name, own), a, b in zip(self.entries_of_D().items(), *upper, strict=True):
            if b < d or own[1] or own[0]:
                found[f"mean {name}" if name in found else name] = own
            if b < d:
                found[f"Lambda{next(noises)[1:]}"] = self.Lambda[a, b], self.Lambda_stderr[a, b]
        if self.estimate.model.observation.n_noises > 1 and self.Lambda_stderr.any():
            found |= {key: own for key, own in self.dataset_estimates().items() if key not in found}
        errors = np.linalg.norm(self.roots[2], axis=1)
        named = zip(self.estimate.named, self.estimate.reported["named"], errors, strict=True)
        return found | {key: (value, error) for key, value, error in named if key not in found}

    @cached_property
    def whole_D(self) -> Floats:
        """D and its standard errors, stacked, with the rows of any hidden coordinates too."""
        found = np.array([self.estimate.D, self._stderr("D")]) * self.data.units.diffusion
        found[0, : len(self.D), : len(self.D)] = self.D
        return read_only(found)

    def entries_of_D(self) -> dict[str, tuple[float, float]]:
        """The upper triangle of `whole_D`, as (value, error) by the name in `derive`."""
        layout = self.data.layout
        names = component_names(layout.dim, 2, layout.hidden)
        values, errors = (own[np.triu_indices(layout.n_forced)] for own in self.whole_D)
        return dict(zip(names, zip(values, errors, strict=True), strict=True))

    def dataset_estimates(self) -> dict[str, tuple[float, float]]:
        """The entries of each dataset's Lambda with their standard errors, shared or not.

        Returns (value, error) in length^2, by the entry's name in `derive`.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> list(engine.infer_force("-k*x").dataset_estimates())
        ['Lambda[0]']
        """
        d, each = len(self.D), zip(self.dataset_Lambda, self.dataset_Lambda_stderr, strict=True)
        upper = [*zip(component_names(d, 2), *np.triu_indices(d), strict=True)]
        return {
            f"Lambda{name[1:]}[{index}]": (values[a, b], errors[a, b])
            for index, (values, errors) in enumerate(each)
            for name, a, b in upper
        }

    def _each_dataset(self, standard: Floats) -> Floats:
        shape = self.data.source.outline.n_datasets, *self.Lambda.shape
        return np.broadcast_to(standard * self.data.units.area, shape)

    def _stderr(self, block: str) -> Floats:
        return symmetric.unpack(np.sqrt(np.diag(self.estimate.covariance(block))))


def noise_units(data: Dataset, rows: int) -> Floats:
    """A column that takes so many rows of packed Lambdas to their entries in the user's units."""
    _, a, b = symmetric.pairs(data.layout.dim).T
    return np.resize(data.units.area[a, b] * (1 + (a == b)), (rows, 1))


def _plain(source: Any, names: tuple[str, ...]) -> dict[str, Any]:
    values = {name: getattr(source, name) for name in names}
    arrays = (name for name in names if isinstance(values[name], np.ndarray | tuple))
    return values | {name: np.asarray(values[name]).tolist() for name in arrays}
