"""The force and the D that hold at each point, with their joint errors.

A fit with no model of D reports one mean. A potential needs the shape of D, and a dataset's trap
the D of that dataset. Where the data show either, it is fitted here when it is first asked for.

A *jet* is an array whose first axis holds a value, and then its change with each independent error
of the parameters. The norm of those changes is the standard error.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from langevinfit.data.layout import state_names
from langevinfit.data.points import Points
from langevinfit.errors import InputError
from langevinfit.estimators.filter.estimate import with_diffusion
from langevinfit.estimators.filter.iterate import solve
from langevinfit.estimators.filter.replay import restore
from langevinfit.estimators.filter.varying import needed_profile
from langevinfit.estimators.problem import Problem, Stalled
from langevinfit.model.profile import Profile
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import inverse_root
from langevinfit.numerics.solver import MAX_STEPS, TOLERANCE
from langevinfit.numerics.threads import plain_blas
from langevinfit.results.conditions import Condition, described, steps, under
from langevinfit.results.function import FittedFunction
from langevinfit.results.result import Result
from langevinfit.terms.basis import Basis
from langevinfit.terms.family import Family
from langevinfit.terms.libraries import fourier, symmetric_matrix_basis

FALSE_ALARM = 1e-3  # the chance that one D is taken for several, or equilibrium for a current
_HARMONICS = 4  # of D on a ring: as many as the profile on a line has powers
_ROUND = 0.9  # of a period: wrapped tracks that go all round span a little less than the whole
_NUDGE = 1e-5  # in standard units, where a central difference is best for a smooth function

Field = Callable[[Points], Floats]  # returns a jet, (1 + errors, points, ...)


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The force and the diffusion of a fitted equation, as jets in standard units."""

    fit: Result
    force_root: Floats  # (weights, errors)
    diffusion: Field  # (1 + errors, points, d, d)
    variables: frozenset[str]  # on which D depends
    merit: float = 0.0  # the log-likelihood less the number of parameters of D, after Akaike

    @classmethod
    def of(cls, fit: Result) -> Coefficients:
        """With the diffusion as the fit reports it."""
        estimate, part = fit.estimate, fit.diffusion
        rows = estimate.reported.index("theta", "theta_D" if fit.has_diffusion_model else "D")
        force, own = np.split(_narrowed(estimate.root[rows]), [len(fit.force.weights)])
        if not fit.has_diffusion_model:
            own = np.linalg.solve(part.to_user, part.units.outputs(2)[:, None] * own)

        def diffusion(points: Points) -> Floats:
            return _matrices(_jet(part, own, points))

        merit = estimate.log_likelihood - len(part.weights)
        return cls(fit, force, diffusion, frozenset(part.model.variables), merit)

    @property
    def varies(self) -> bool:
        """Whether D depends on the state."""
        return not self.variables.isdisjoint(state_names(len(self.fit.D)))

    def force(self, points: Points) -> Floats:
        """(1 + errors, points, d)"""
        return _jet(self.fit.force, self.force_root, points).transpose(1, 2, 0)

    def mean_diffusion(self, condition: Condition) -> Floats:
        """D under this condition, averaged over the states recorded in it: (1 + errors, d, d)."""
        points = self.fit.estimate.sample.at(slice(1))
        if self.variables:
            points = steps(self.fit).points
            points = points.at(described(points, condition))
        points = under(points, condition)
        blocks = points.blocks(self.force_root.shape[1] * self.fit.D.size)
        return np.sum([self.diffusion(points.at(b)).sum(axis=1) for b in blocks], 0) / points.size


def derivatives(field: Field, points: Points, components: range) -> Floats:
    """Of a field by these components of the state, along a new last axis."""
    sides = ([field(points.shifted(j, h)) for j in components] for h in (_NUDGE, -_NUDGE))
    return np.moveaxis(np.subtract(*sides), 0, -1) / (2 * _NUDGE)


def spanned_periods(fit: Result) -> Floats:
    """The force's periods in the user's units, (d,); NaN unless the tracks go all round."""
    periods, units = fit.model.domain.periods, fit.data.units
    span = np.ptp(fit.estimate.sample.states[: units.dim], axis=1) * units.length
    return np.where(span > _ROUND * periods, periods, np.nan)


def by_dataset(fit: Result) -> Coefficients:
    """With a D for each dataset, if the fit has no model of D and the datasets disagree."""
    return fit.cached(_by_dataset) or Coefficients.of(fit)


def by_state(fit: Result, one_dataset: bool) -> Coefficients:
    """With the shape of D, if the fit has no model of it and the steps show one.

    Datasets that lie apart can pass for a shape, and a shape for datasets that disagree. For
    `one_dataset`, the likelihood decides.
    """
    found = [fit.cached(_by_state), fit.cached(_by_dataset) if one_dataset else None]
    return max(filter(None, found), key=lambda own: own.merit, default=None) or Coefficients.of(fit)


def _by_dataset(fit: Result) -> Coefficients | None:
    count = fit.force.n_datasets
    if count == 1 or not _is_open(fit):
        return None
    matrix = symmetric_matrix_basis(len(fit.D))
    same = np.kron(np.eye(len(matrix)), np.ones((count, 1)))
    return _unless_constant(fit, matrix.per_dataset(count), same)


def _by_state(fit: Result) -> Coefficients | None:
    if not _is_open(fit):
        return None
    periods, estimate = spanned_periods(fit), fit.estimate
    if fit.data.layout.size == 1 and np.isfinite(periods[0]):  # a profile knows no period
        ring = fourier(_HARMONICS, period=periods[0], rank="matrix")
        return _unless_constant(fit, ring, np.eye(len(ring), 1))
    flagged = estimate.has("weighted steps") or estimate.has("varying D")
    if fit.estimator == "filter" and not flagged:  # the other estimators have not looked
        return None
    with plain_blas:
        try:
            return _with_profile(fit)
        except Stalled as failure:
            raise _unresolved(failure) from None


def _is_open(fit: Result) -> bool:
    """Whether the user has said nothing about D: neither a model nor a value."""
    return not fit.has_diffusion_model and bool(fit.D_stderr.any())


def _problem(fit: Result) -> Problem:
    Lambda = None if fit.Lambda_stderr.any() else fit.estimate.Lambda
    return Problem(fit.data.joined, fit.force.family, fit.force.standard, Lambda=Lambda)


def _unless_constant(fit: Result, basis: Basis, constants: Floats) -> Coefficients | None:
    """Refit with this model of D, and keep it if Wald's test rejects the span of `constants`."""
    family = Family.of(basis, 2, fit.tracks, fit.data.layout)
    problem = replace(_problem(fit), diffusion=family, integration=fit.estimate.model.integration)
    with plain_blas:
        try:
            found = with_diffusion(problem, fit.estimate, MAX_STEPS, refit=True)
        except Stalled as failure:
            raise _unresolved(failure) from None
    new = Result.of(fit.estimator, problem, found)
    whiten = inverse_root(new.diffusion.covariance).T
    X, b = whiten @ constants, whiten @ new.diffusion.theta
    misfit = np.sum((b - X @ np.linalg.lstsq(X, b)[0]) ** 2)
    return Coefficients.of(new) if chdtrc(len(X) - X.shape[1], misfit) < FALSE_ALARM else None


def _with_profile(fit: Result) -> Coefficients | None:
    """With the profile of D that the filter took, or else the one that it would take."""
    iterate = restore(_problem(fit), fit.estimate)
    if needed := needed_profile(iterate):
        iterate = iterate.revised(model=replace(iterate.model, diffusion=needed))
    if not isinstance(profile := iterate.model.diffusion, Profile):
        return None
    at, names = iterate.parameters, tuple(profile.blocks())
    if profile is not fit.estimate.model.diffusion:
        iterate = solve(iterate, TOLERANCE, parameters=at.holding(*at.blocks).freeing(*names))
    at = iterate.parameters.holding("exposure")
    equations = iterate.equations(at)
    root = equations.covariance_root(at.free, iterate.data.tally.counted_rows)

    # The force and the mean D keep the errors that the fit reports. The profile follows them by
    # regression, and adds what they leave open.
    theta, own = root[at.index("theta")], root[at.index(*names)]
    known = np.vstack([theta, iterate.mean_D()[1] @ own])
    size = np.where(known.any(axis=1), np.linalg.norm(known, axis=1), 1.0)[:, None]
    gain = np.linalg.lstsq((known / size).T, own.T)[0].T / size.T
    reported = fit.estimate.root[fit.estimate.reported.index("theta", "D")]
    left = own - gain @ known
    joint = np.block([[reported[: len(theta)], 0 * theta], [gain @ reported, left]])
    force, own = np.split(_narrowed(joint), [len(theta)])

    def diffusion(points: Points) -> Floats:
        D, slopes = profile.over_steps(at.values, points.states)
        return _matrices(np.concatenate([symmetric.pack(D)[:, None], own.T @ slopes], axis=1))

    variables = frozenset(fit.data.layout.names)
    return Coefficients(fit, force, diffusion, variables, equations.log_likelihood - len(own))


def _unresolved(failure: Stalled) -> InputError:
    return InputError(
        f"This needs the D of each dataset or position, whose fit did not converge: {failure}. "
        "Give D a model, with infer_diffusion."
    )


def _narrowed(root: Floats) -> Floats:
    """A root of the same covariance, with no more columns than rows."""
    return np.transpose(np.linalg.qr(root.T, mode="r"))


def _jet(part: FittedFunction, root: Floats, points: Points) -> Floats:
    """(outputs, 1 + errors, points)"""
    changes = root.T @ part.standard.sensitivity(part.weights, points)
    return np.concatenate([part.standard.values(part.weights, points)[:, None], changes], axis=1)


def _matrices(packed: Floats) -> Floats:
    """(coordinates, 1 + errors, points) to (1 + errors, points, d, d)."""
    return symmetric.unpack(packed).transpose(2, 3, 0, 1)
