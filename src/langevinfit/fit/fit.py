"""The frozen result."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from langevinfit.arrays import Floats
from langevinfit.errors import InputError
from langevinfit.estimators.problem import Estimate, Problem
from langevinfit.fit import tables
from langevinfit.fit.text import describe
from langevinfit.flow import symmetric
from langevinfit.models.basis import Basis
from langevinfit.models.protocol import Local, at_points, sensitivity
from langevinfit.models.states import as_states

if TYPE_CHECKING:
    import pandas as pd

    from langevinfit.selection.choose import Selection
    from langevinfit.selection.result import SparsityResult


class ForceError(NamedTuple):
    covariance: Floats  # of theta
    nmse: float  # the expected squared error of the force over its mean square, weighted by 1 / D


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted Langevin equation. Every number is in the units of the tracks."""

    basis: Basis
    dynamics: str  # "overdamped" or "underdamped"
    estimator: str
    theta: Floats  # (terms,)
    D: Floats  # (d, d)
    Lambda: Floats  # (d, d), the covariance of the measurement noise
    # Of theta, then the upper triangle of D by rows, then that of Lambda.
    joint_covariance: Floats
    log_likelihood: float
    unidentified: tuple[str, ...]  # terms whose coefficients the data do not determine
    notes: tuple[str, ...]  # what the fit found and did, in words
    iterations: int
    substeps: int  # the most that any interval took
    exposure: float | None  # given, or assumed because blur was found
    error_scale: float | None  # the factor on the tracks' per-point errors
    # The same fit in standard units, where evaluation is accurate far from the origin too.
    _problem: Problem = field(repr=False)
    _estimate: Estimate = field(repr=False)
    selection: Selection | None = None  # how `sparsify_force` chose these terms

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    @property
    def n_points(self) -> int:
        return self._problem.recording.tracks.n_points

    @property
    def n_observations(self) -> int:
        """How many values the log-likelihood counts."""
        return int(self._estimate.observations.sum())

    @property
    def n_tracks(self) -> int:
        return self._problem.recording.tracks.n_tracks

    @property
    def coordinates(self) -> tuple[str, ...]:
        """The names that the coordinates had in the source."""
        return self._problem.recording.tracks.names

    @property
    def duration(self) -> float:
        """The time spanned by all the tracks together."""
        return float(np.nansum(self._problem.recording.tracks.interval))

    @property
    def support(self) -> list[int]:
        """Where each of this fit's terms stands in the library that was given to `infer_force`."""
        return list(self.selection.support if self.selection else range(len(self.theta)))

    @property
    def search(self) -> SparsityResult | None:
        return self.selection.search if self.selection else None

    @property
    def params(self) -> dict[str, float]:
        return dict(zip(self.basis.labels, self.theta.tolist(), strict=True))

    @property
    def covariance(self) -> Floats:
        return self.joint_covariance[: len(self.theta), : len(self.theta)]

    @property
    def stderr(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))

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
        return tables.outliers(self._problem.recording, self._estimate.outliers)

    def smooth(self) -> pd.DataFrame:
        """The true state at each detection given the whole track, with standard deviations."""
        if self._estimate.smooth is None:
            raise InputError("Only the filter smooths. Fit with the default eiv='auto'.")
        return tables.states(self._problem.recording, *self._estimate.smooth())

    def force(self, x: Any, v: Any = None) -> Floats:
        """The force at positions x, with the shape of x: (..., d), or any in one dimension."""
        return self._in_user_units(self._local(x, v).force, x)

    def force_stderr(self, x: Any, v: Any = None) -> Floats:
        """The standard error of each component of `force(x, v)`."""
        slope, p = sensitivity(self._problem.model, self._local(x, v)), len(self.theta)
        variance = np.sum(slope * (self._estimate.covariance[:p, :p] @ slope), axis=1)
        return self._in_user_units(np.sqrt(np.maximum(variance, 0.0)), x)

    def force_interval(self, x: Any, v: Any = None, level: float = 0.95) -> tuple[Floats, Floats]:
        """The lower and upper ends of the pointwise confidence interval of the force."""
        from scipy.special import ndtri

        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        force, reach = self.force(x, v), ndtri(0.5 + level / 2) * self.force_stderr(x, v)
        return force - reach, force + reach

    def force_error(self) -> ForceError:
        """The covariance of theta, and the error that it predicts for the force on the data."""
        estimate, model, p = self._estimate, self._problem.model, len(self.theta)
        local = at_points(model, estimate.theta, estimate.states)
        whiten = np.linalg.inv(np.linalg.cholesky(estimate.D))
        slope = np.tensordot(whiten, sensitivity(model, local), axes=1)
        error = np.sum(slope * (estimate.covariance[:p, :p] @ slope))
        size = np.sum((whiten @ local.force) ** 2)
        return ForceError(self.covariance, float(error / size) if size else np.nan)

    def least_squares(self) -> tuple[Floats, Floats]:
        """X and b such that X^T X is the inverse covariance W, and X^T b is W theta.

        Unlike W, they keep their precision when the terms are nearly collinear.
        """
        p = len(self.theta)
        scale = np.sqrt(np.diag(self._estimate.covariance)[:p])
        values, vectors = np.linalg.eigh(self._estimate.covariance[:p, :p] / np.outer(scale, scale))
        whiten = (vectors / np.sqrt(np.maximum(values, 1e-15))).T / scale
        return whiten @ np.linalg.inv(self._problem.model.to_user), whiten @ self._estimate.theta

    def to_dict(self) -> dict[str, Any]:
        """The results as plain numbers, lists and strings, as `--json` writes them."""
        names = (
            *("dynamics", "estimator", "coordinates", "n_points", "n_tracks", "params", "theta"),
            *("stderr", "covariance", "D", "D_stderr", "Lambda", "Lambda_stderr"),
            *("localisation_error", "unidentified", "notes", "iterations", "substeps"),
            *("exposure", "error_scale"),
        )
        values = {name: getattr(self, name) for name in names}
        return {
            name: np.asarray(value).tolist() if isinstance(value, np.ndarray | tuple) else value
            for name, value in values.items()
        } | {
            "outliers": json.loads(self.outliers.to_json(orient="records", double_precision=15)),
            "force_nmse": self.force_error().nmse if self.theta.size else None,
            "selection": self.selection.to_dict() if self.selection else None,
            "log_likelihood": None if np.isnan(self.log_likelihood) else self.log_likelihood,
        }

    def __repr__(self) -> str:
        return describe(self)

    def _matrix_stderr(self, which: int) -> Floats:
        dim, q = len(self.D), symmetric.count(len(self.D))
        errors = np.sqrt(np.diag(self.joint_covariance)[len(self.theta) + which * q :][:q])
        return symmetric.unpack(errors) / (1 + np.eye(dim))

    def _local(self, x: Any, v: Any) -> Local:
        units = self._problem.recording.units
        if v is not None and not units.underdamped:
            raise InputError("An overdamped force does not depend on the velocity. Leave out v.")
        states = as_states(x, v, units.dim, self.basis.velocity)[:, : len(units.state)]
        standard = (states - units.state_origin) / units.state
        return at_points(self._problem.model, self._estimate.theta, standard.T)

    def _in_user_units(self, values: Floats, x: Any) -> Floats:
        return (values.T * self._problem.recording.units.force).reshape(np.shape(x))


def build_fit(basis: Basis, estimator: str, problem: Problem, estimate: Estimate) -> Fit:
    """Convert an estimate to the user's units."""
    from scipy.linalg import block_diag

    units, to_user = problem.recording.units, problem.model.to_user
    _, a, b = symmetric.pairs(units.dim).T
    entries = [np.diag(unit[a, b] * (1 + (a == b))) for unit in (units.diffusion, units.area)]
    convert = block_diag(to_user, *entries)
    covariance = convert @ estimate.covariance @ convert.T
    # A term is unidentified if the capped directions give it most of its variance.
    capped = np.sum((to_user @ estimate.blind) ** 2, axis=1)
    lost = capped > 0.5 * np.diag(covariance)[: len(to_user)]
    return Fit(
        basis=basis,
        dynamics="underdamped" if units.underdamped else "overdamped",
        estimator=estimator,
        theta=to_user @ estimate.theta,
        D=estimate.D * units.diffusion,
        Lambda=estimate.Lambda * units.area,
        joint_covariance=(covariance + covariance.T) / 2,
        log_likelihood=float(
            estimate.log_likelihood - estimate.observations @ np.log(units.length)
        ),
        unidentified=tuple(label for label, gone in zip(basis.labels, lost, strict=True) if gone),
        notes=tuple(estimate.notes),
        iterations=estimate.steps,
        substeps=estimate.substeps,
        exposure=None if estimate.exposure is None else estimate.exposure * units.time,
        error_scale=estimate.error_scale,
        _problem=problem,
        _estimate=estimate,
    )
