"""The frozen result."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from langevinfit import symmetric
from langevinfit.arrays import Floats, read_only
from langevinfit.checks import choice
from langevinfit.estimators.filter.replay import rejoined, replay
from langevinfit.estimators.filter.smoother import smooth
from langevinfit.estimators.filter.state import FilterState
from langevinfit.estimators.information import covariance_root
from langevinfit.estimators.problem import Estimate, Problem
from langevinfit.estimators.source import Source
from langevinfit.fit import fields, tables
from langevinfit.fit.derived import Derived, derive
from langevinfit.fit.function import FittedFunction
from langevinfit.fit.linear import LinearSystem, Trap
from langevinfit.fit.text import as_latex, describe
from langevinfit.models.basis import Basis
from langevinfit.models.psf import PSF
from langevinfit.models.states import component_names
from langevinfit.tracks.tracks import Tracks

if TYPE_CHECKING:
    import pandas as pd

    from langevinfit.diagnostics.diagnosis import Diagnosis
    from langevinfit.diagnostics.scores import Comparison, Score
    from langevinfit.selection.choose import Selection
    from langevinfit.selection.result import SparsityResult
    from langevinfit.simulation.bootstrap import Bootstrap


class ForceError(NamedTuple):
    covariance: Floats  # of theta
    nmse: float  # the expected squared error of the force over its mean square, weighted by 1 / D


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted Langevin equation. Every number is in the units of the tracks."""

    force: FittedFunction
    diffusion: FittedFunction  # a constant, unless `infer_diffusion` gave it a model
    dynamics: str  # "overdamped" or "underdamped"
    estimator: str
    D: Floats  # (d, d); where it varies, its mean over the data
    Lambda: Floats  # (d, d), the covariance of the measurement noise
    log_likelihood: float
    findings: tuple[str, ...]  # what the estimator found and did, in words
    iterations: int
    substeps: int  # the most that any interval took
    exposure: float | None  # given, or found from the blur
    error_scale: float | None  # the factor on the tracks' per-point errors
    _problem: Problem = field(repr=False)
    _estimate: Estimate = field(repr=False)
    _outliers: pd.DataFrame | None = None  # fetched at once from workers, which may not last
    # The engine's methods that led to it, each with its arguments.
    _calls: tuple[tuple[str, dict[str, Any]], ...] = ()

    @property
    def tracks(self) -> Tracks:
        return self._source.tracks

    @property
    def n_points(self) -> int:
        return self._source.extent.n_points

    @property
    def n_observations(self) -> int:
        """How many values the log-likelihood counts."""
        return int(self._estimate.observations.sum())

    @property
    def n_tracks(self) -> int:
        return self._source.extent.n_tracks

    @property
    def coordinates(self) -> tuple[str, ...]:
        """The names that the coordinates had in the source."""
        return self._source.outline.names

    @property
    def duration(self) -> float:
        """The time spanned by all the tracks together."""
        return self._source.extent.duration

    @property
    def has_diffusion_model(self) -> bool:
        return self._problem.diffusion is not None

    @property
    def notes(self) -> tuple[str, ...]:
        """How the terms were chosen, and the estimator's findings."""
        choices = filter(None, (self.force.selection, self.diffusion.selection))
        return *(note for choice in choices for note in choice.notes()), *self.findings

    # The force's own attributes. Those of the diffusion are on `diffusion`.

    @property
    def model(self) -> PSF:
        return self.force.model

    @property
    def basis(self) -> Basis | None:
        return self.model.basis

    @property
    def theta(self) -> Floats:
        return self.force.theta

    @property
    def params(self) -> dict[str, float]:
        return self.force.params

    @property
    def covariance(self) -> Floats:
        return self.force.covariance

    @property
    def stderr(self) -> Floats:
        return self.force.stderr

    @property
    def unidentified(self) -> tuple[str, ...]:
        return self.force.unidentified

    @property
    def support(self) -> list[int]:
        return self.force.support

    @property
    def search(self) -> SparsityResult | None:
        return self.force.search

    @property
    def selection(self) -> Selection | None:
        return self.force.selection

    @cached_property
    def joint_covariance(self) -> Floats:
        """Of theta, the upper triangles of D and Lambda by rows, and any `diffusion.theta`."""
        covariance = self._to_user @ self._estimate.covariance @ self._to_user.T
        return read_only((covariance + covariance.T) / 2)

    @property
    def D_stderr(self) -> Floats:
        return self._matrix_stderr(0)

    @property
    def Lambda_stderr(self) -> Floats:
        return self._matrix_stderr(1)

    @property
    def localisation_error(self) -> Floats:
        """The standard deviation of the measurement noise along each axis."""
        return np.sqrt(np.maximum(np.diag(self.Lambda), 0.0))

    @property
    def outliers(self) -> pd.DataFrame:
        """The points left out as mislinked, and those before which a track was cut at a jump."""
        if self._outliers is not None:
            return self._outliers.copy()
        return tables.outliers(self._problem.experiment, self._estimate.outliers)

    def smooth(self) -> pd.DataFrame:
        """The true state at each detection given the whole track, with standard deviations."""
        return tables.states(self._problem.recording, *self._smoothed())

    def diagnose(self) -> Diagnosis:
        """Check the fit against its data, and name the likely cause of any misfit."""
        return self._diagnosis

    def score(self, tracks: Tracks | None = None) -> Score:
        """The log-likelihood per step of other tracks; or of each half, fitted on the other."""
        from langevinfit.diagnostics.scores import score

        return score(self, tracks)

    def compare(
        self, force: Any, theta: Any = None, D: Any = None, theta_D: Any = None
    ) -> Comparison:
        """Against a known model, as `simulate` takes one; or a function of x, or of x and v."""
        from langevinfit.diagnostics.scores import compare

        return compare(self, force, theta, D, theta_D)

    def latex(self) -> str:
        """The equations with their errors, for the amsmath package."""
        return as_latex(self)

    def report(self, path: str | PathLike[str]) -> None:
        """Write one self-contained web page with the equations, figures and diagnostics."""
        from langevinfit.report.page import write_report

        write_report(self, Path(path))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit and its tracks as JSON, for `load`."""
        from langevinfit.saving.fits import save

        save(self, Path(path))

    def simulate(self, seed: Any = None) -> Tracks:
        """A recording like the fitted one, with its times, track lengths, blur, noise and gaps."""
        from langevinfit.simulation.simulate import Replica

        return Replica(self).tracks(seed)

    def bootstrap(
        self, n: int = 200, kind: str = "parametric", seed: Any = None, executor: Any = None
    ) -> Bootstrap:
        """Repeat every step of this fit on n recordings: simulated ones, or resampled "tracks".

        An `executor` of concurrent.futures, or a Dask client, shares out the repeats.
        """
        from langevinfit.simulation.bootstrap import bootstrap

        return bootstrap(self, n, kind, seed, executor)

    def force_in(self, convention: str, x: Any, v: Any = None, **inputs: Any) -> Floats:
        """The force that gives the same motion under "stratonovich" or "isothermal" calculus."""
        force = self.force(x, v, **inputs)
        if choice(convention, "convention", ("ito", "stratonovich", "isothermal")) == "ito":
            return force
        drift = fields.noise_drift(self.diffusion, self.diffusion.sites(x, v, inputs), convention)
        return force - drift.reshape(force.shape)

    def potential(self, x: Any, reference: Any = None, **inputs: Any) -> Floats:
        """U with F = -grad U at rest. It is zero at `reference`, or else at the data's mean."""
        return fields.potential(self.force, x, reference, inputs, self._estimate.sites)[0]

    def potential_error(self, x: Any, reference: Any = None, **inputs: Any) -> Floats:
        """The standard error of `potential`."""
        return fields.potential(self.force, x, reference, inputs, self._estimate.sites)[1]

    def derive(self, expression: str, level: float = 0.95) -> Derived:
        """A formula in the parameters, D and Lambda, with its error and its interval.

        In more dimensions those are Dxx, Dxy, Lambdaxx and so on. Put a label that is not a plain
        word between backticks: "-1/`Fx: x`".
        """
        upper, matrix = np.triu_indices(len(self.D)), component_names(len(self.D), 2)
        own = self.diffusion.params if self.has_diffusion_model else {}
        names = [*self.params, *matrix, *(f"Lambda{name[1:]}" for name in matrix)]
        # A parameter hides the mean D of the same name, and a force's hides a diffusion's.
        places = {name: j for j, name in enumerate([*names, *own])}
        places |= {f"mean {name}": j for j, name in enumerate(matrix, len(self.params))}
        places |= {f"D.{name}": j for j, name in enumerate(own, len(names))}
        places |= {name: j for j, name in enumerate(self.params)}
        mean = np.concatenate([self.theta, self.D[upper], self.Lambda[upper], [*own.values()]])
        root = self._to_user @ covariance_root(self._estimate.covariance)
        return derive(expression, places, mean, root, level)

    def relaxation_times(self, level: float = 0.95, **inputs: Any) -> Derived:
        """Of a linear force, slowest first. An oscillation's is that of its envelope, twice."""
        return self._linear(inputs).relaxation_times(level)

    def stationary_covariance(self, level: float = 0.95, **inputs: Any) -> Derived:
        """Of x, or of (x, v), under a linear force, with no measurement noise and no drive."""
        return self._linear(inputs).stationary_covariance(level)

    def trap(
        self,
        temperature: float,
        length_unit: str | None = None,
        time_unit: str | None = None,
        level: float = 0.95,
        **inputs: Any,
    ) -> Trap:
        """Stiffness and drag in SI units, of a linear force in equilibrium at this many kelvin.

        The units are those of the tracks, such as "um" and "s", if they do not know them.
        """
        units = self._source.outline.units_with(length_unit, time_unit)
        return self._linear(inputs).trap(temperature, str(units[0]), str(units[1]), level)

    def force_error(self) -> ForceError:
        """The covariance of theta, and the error that it predicts for the force on the data."""
        force, sites = self.force, self._estimate.sites
        whiten = np.linalg.inv(np.linalg.cholesky(self._estimate.D))
        slope = np.tensordot(whiten, force.standard.sensitivity(force.weights, sites), axes=1)
        error = np.sum(slope * (force.weight_covariance @ slope))
        size = np.sum((whiten @ force.standard.values(force.weights, sites)) ** 2)
        return ForceError(self.covariance, float(error / size) if size else np.nan)

    def to_dict(self) -> dict[str, Any]:
        """The results as plain numbers, lists and strings, as `--json` writes them."""
        own = ("params", "theta", "stderr", "covariance", "unidentified")
        names = (
            *("dynamics", "estimator", "coordinates", "n_points", "n_tracks", "D", "D_stderr"),
            *("Lambda", "Lambda_stderr", "localisation_error", "notes", "iterations", "substeps"),
            *("exposure", "error_scale"),
        )

        def described(part: FittedFunction) -> dict[str, Any]:
            return _plain(part, own) | {"selection": part.selection and part.selection.to_dict()}

        return {
            **_plain(self, names),
            **_plain(self._source.outline, ("length_unit", "time_unit")),
            **described(self.force),
            "diffusion": described(self.diffusion) if self.has_diffusion_model else None,
            "outliers": json.loads(self.outliers.to_json(orient="records", double_precision=15)),
            "force_nmse": None if np.isnan(nmse := self.force_error().nmse) else nmse,
            "log_likelihood": None if np.isnan(self.log_likelihood) else self.log_likelihood,
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """It goes to other processes in its saved form."""
        from langevinfit.saving.fits import as_text, from_text, own_functions

        return from_text, (as_text(self), "The fit", own_functions(self))

    def __repr__(self) -> str:
        return describe(self)

    def _repr_html_(self) -> str:
        from langevinfit.report.page import summary

        return summary(self)

    @property
    def _source(self) -> Source:
        return self._problem.experiment.source

    @cached_property
    def _diagnosis(self) -> Diagnosis:
        from langevinfit.diagnostics.diagnosis import diagnose

        return diagnose(self)

    @cached_property
    def _filtered(self) -> FilterState:
        """For all the data at once."""
        if (state := self._estimate.filtered) is None:
            return replay(self._problem, self._estimate)
        return state if state.schedules.is_whole else rejoined(state, self._estimate)

    @cached_property
    def _first_states(self) -> Floats:
        """Where each track, and each piece of one, is best taken to start. In the user's units."""
        if self._estimate.first_states is not None:
            return self._estimate.first_states
        first = np.isnan(self._problem.recording.dt)
        return self.force.units.user_states(self._smoothed()[0][:, first]).T

    def _smoothed(self) -> tuple[Floats, Floats]:
        state = self._filtered
        # The solver's last step was taken untried, so its filtered states lag by that much.
        passes = state.equations_at(state.params, state.passes, False).memory.passes
        return smooth(state.lineariser(state.params)(state.schedules.whole, passes.whole))

    @cached_property
    def _to_user(self) -> Floats:
        units = self.force.units
        _, a, b = symmetric.pairs(units.dim).T
        entries = [np.diag(unit[a, b] * (1 + (a == b))) for unit in (units.diffusion, units.area)]
        own = [self.diffusion.to_user] * self.has_diffusion_model
        return block_diag(self.force.to_user, *entries, *own)

    def _matrix_stderr(self, which: int) -> Floats:
        dim, q = len(self.D), symmetric.count(len(self.D))
        errors = np.sqrt(np.abs(np.diag(self.joint_covariance)[len(self.theta) + which * q :][:q]))
        return symmetric.unpack(errors) / (1 + np.eye(dim))

    def _linear(self, inputs: dict[str, Any]) -> LinearSystem:
        estimate = self._estimate
        return LinearSystem.of(self.force, estimate.sites, estimate.D, estimate.covariance, inputs)


def _plain(source: Any, names: tuple[str, ...]) -> dict[str, Any]:
    values = {name: getattr(source, name) for name in names}
    return {
        name: np.asarray(value).tolist() if isinstance(value, np.ndarray | tuple) else value
        for name, value in values.items()
    }
