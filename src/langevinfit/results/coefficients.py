"""The force and the D that hold at each point, with their joint errors.

A fit with no model of D reports one mean. A potential needs the shape of D, and a dataset's trap
that dataset's D. Where the data show either, it is fitted here when it is first asked for.

A *jet* is an array whose first axis holds a value, and then its change with each independent error
of the parameters. The norm of those changes is the standard error.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from langevinfit.data.layout import state_names
from langevinfit.data.points import Points
from langevinfit.errors import InputError
from langevinfit.estimators.filter.estimate import with_diffusion
from langevinfit.estimators.filter.iterate import solve
from langevinfit.estimators.filter.means import mean_D
from langevinfit.estimators.filter.replay import restore
from langevinfit.estimators.filter.varying import needed_profile
from langevinfit.estimators.problem import Problem, Stalled
from langevinfit.model.profile import Profile
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import capped_inverse, inverse_root
from langevinfit.numerics.solver import MAX_STEPS, TOLERANCE
from langevinfit.numerics.threads import plain_blas
from langevinfit.results.conditions import MOST_LEVELS, Condition, described, steps, under
from langevinfit.results.function import FittedFunction
from langevinfit.results.result import Result
from langevinfit.terms.basis import Basis
from langevinfit.terms.family import Family
from langevinfit.terms.libraries import bsplines, fourier, symmetric_matrix_basis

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
        force, own = np.split(narrowed(estimate.root[rows], fit), [len(fit.force.weights)])
        if not fit.has_diffusion_model:
            own = constant_weights(fit, own)
        return replace(
            cls.given(fit, force, own), merit=estimate.log_likelihood - len(part.weights)
        )

    @classmethod
    def given(cls, fit: Result, force_root: Floats, diffusion_root: Floats) -> Coefficients:
        """With these errors of the weights of both functions, which have been `narrowed`."""

        def diffusion(points: Points) -> Floats:
            return _matrices(_jet(fit.diffusion, diffusion_root, points, _n_rivals(fit.force)))

        return cls(fit, force_root, diffusion, frozenset(fit.diffusion.model.variables))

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


def constant_weights(fit: Result, packed: Floats) -> Floats:
    """The weights of a fit's constant diffusion, from packed matrices: (coordinates, columns)."""
    return fit.diffusion.standard.from_user(fit.data.units.outputs(2)[:, None] * packed)


def derivatives(field: Field, points: Points, components: range) -> Floats:
    """Of a field by these components of the state, along a new last axis."""
    rises = [
        field(points.shifted(j, _NUDGE)) - field(points.shifted(j, -_NUDGE)) for j in components
    ]
    return np.stack(rises, axis=-1) / (2 * _NUDGE)


def spanned_periods(fit: Result) -> Floats:
    """The force's periods in the user's units, (d,); NaN unless the tracks go all round."""
    periods, units = fit.model.domain.periods, fit.data.units
    span = np.ptp(fit.estimate.sample.states[: units.dim], axis=1) * units.length
    return np.where(span > _ROUND * periods, periods, np.nan)


def resolved(fit: Result, inputs: Mapping[str, Any], shape: bool) -> Coefficients:
    """With what the data show of D, if the fit has no model of it.

    D may follow one of these inputs or, if `shape` is true, the state. Datasets that lie apart can
    pass for a shape, and a shape for datasets that disagree, so the likelihood decides.
    """
    if fit.estimate.model.has_states:
        raise differs_by_state()
    if fit.data.layout.hidden:
        return Coefficients.of(fit)
    if fit.has_diffusion_model or fit.estimate.model.has_temperature or not fit.D_stderr.any():
        return Coefficients.of(fit)
    known = fit.cached(_by_covariate)
    known |= {name: _following(fit, name) for name in inputs if name not in known}
    found = [*map(known.get, sorted(inputs)), fit.cached(_by_state) if shape else None]
    if not (best := max(filter(None, found), key=lambda own: own.merit, default=None)):
        return Coefficients.of(fit)
    for name in best.variables.intersection(inputs) - {"dataset"}:
        levels, given = _levels(fit, name), np.asarray(inputs[name], float)[..., None]
        inside = (levels[0] <= given) & (given <= levels[-1]) & (len(levels) > MOST_LEVELS)
        if not (inside | np.isclose(given, levels, rtol=1e-9, atol=0)).any(axis=-1).all():
            raise InputError(
                f"D changes with {name}, and was not recorded at this value. Give a value that the "
                "recording holds, or give D a model with infer_diffusion."
            )
    return best


def check_thermal(fit: Result) -> None:
    """Refuse a model under which D and the force say nothing of kT."""
    model = fit.estimate.model
    if hidden := model.layout.hidden:
        raise InputError(
            f"The force depends on the hidden {hidden[0]!r}, so it has no potential or equilibrium "
            "of its own. Derive what you need from its parameters."
        )
    if model.memory and not (model.memory.thermal or model.memory.seen):
        raise InputError(
            f"Under a memory of the kind {model.memory.kind!r} the motion is not in equilibrium, "
            "so Einstein's relation does not hold. Multiply the force by a known drag."
        )
    if model.has_temperature and np.any(np.diag(fit.D) <= 4 * np.diag(fit.D_stderr)):
        raise InputError(
            "Hardly any friction acts at once, so D says nothing of kT. Derive this from the "
            "variance T of the velocity, which is kT over the mass."
        )


def differs_by_state() -> InputError:
    return InputError(
        "This differs from state to state. Derive it from the parameters of one, such as D_0."
    )


def _by_covariate(fit: Result) -> dict[str, Coefficients | None]:
    """What `_following` has found so far, by name."""
    return {}


def _levels(fit: Result, name: str) -> Floats:
    return np.unique(fit.tracks.value(name, fit.tracks.track, fit.tracks.time))


def _following(fit: Result, name: str) -> Coefficients | None:
    """A D for each dataset or each of a few levels; else a cubic spline in this covariate."""
    d, levels = len(fit.D), _levels(fit, name)
    if len(levels) == 1:
        return None
    if name == "dataset":
        basis = symmetric_matrix_basis(d).per_dataset(fit.force.n_datasets)
    else:
        degree = 1 if len(levels) <= MOST_LEVELS else 3
        knots = levels if degree == 1 else np.quantile(levels, np.linspace(0, 1, MOST_LEVELS - 2))
        basis = bsplines(knots, d, degree, variables=name, rank="matrix")
    return _unless_constant(fit, basis)


def _by_state(fit: Result) -> Coefficients | None:
    periods, estimate = spanned_periods(fit), fit.estimate
    if fit.data.layout.size == 1 and np.isfinite(periods[0]):  # a profile knows no period
        return _unless_constant(fit, fourier(_HARMONICS, period=periods[0], rank="matrix"))
    flagged = estimate.has("weighted steps") or estimate.has("varying D")
    if fit.estimator == "filter" and not flagged:  # the other estimators have not looked
        return None
    with plain_blas:
        try:
            return _with_profile(fit)
        except Stalled as failure:
            raise _unresolved(failure) from None


def _problem(fit: Result) -> Problem:
    Lambda = None if fit.Lambda_stderr.any() else fit.estimate.Lambda
    return Problem(fit.data.joined, fit.force.family, fit.force.standard, Lambda=Lambda)


def _unless_constant(fit: Result, basis: Basis) -> Coefficients | None:
    """Refit with this model of D, and keep it if Wald's test rejects every constant."""
    family = Family.of(basis, 2, fit.tracks, fit.data.layout)
    problem = replace(_problem(fit), diffusion=family, integration=fit.estimate.model.integration)
    with plain_blas:
        try:
            found = with_diffusion(problem, fit.estimate, MAX_STEPS, refit=True)
        except Stalled as failure:
            raise _unresolved(failure) from None
    new = Result.of(fit.estimator, problem, found)
    new = replace(new, force=replace(new.force, selection=fit.selection))
    part, points = new.diffusion, steps(fit).points
    whiten = inverse_root(part.weight_covariance).T
    X, b = whiten @ _constants(part, points), whiten @ part.weights
    misfit = np.sum((b - X @ np.linalg.lstsq(X, b)[0]) ** 2)
    return Coefficients.of(new) if chdtrc(len(X) - X.shape[1], misfit) < FALSE_ALARM else None


def _constants(part: FittedFunction, points: Points) -> Floats:
    """The weights at which a linear model is one in a single output: (weights, outputs)."""
    G = f = np.zeros(())
    for block in points.blocks(part.standard.outputs * len(part.weights)):
        terms = part.standard.sensitivity(part.weights, points.at(block))
        G, f = G + np.sum(terms @ terms.mT, axis=0), f + terms.sum(axis=-1).T
    return capped_inverse(G) @ f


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
    known = np.vstack([theta, mean_D(iterate).slopes @ root])
    size = np.where(known.any(axis=1), np.linalg.norm(known, axis=1), 1.0)[:, None]
    gain = np.linalg.lstsq((known / size).T, own.T)[0].T / size.T
    reported = fit.estimate.root[fit.estimate.reported.index("theta", "D")]
    left = own - gain @ known
    joint = np.block([[reported[: len(theta)], 0 * theta], [gain @ reported, left]])
    force, own = np.split(narrowed(joint, fit), [len(theta)])

    def diffusion(points: Points) -> Floats:
        D, slopes, _ = profile.over_steps(at.values, points.states)
        return _matrices(np.concatenate([symmetric.pack(D)[:, None], own.T @ slopes], axis=1))

    variables = frozenset(fit.data.layout.names)
    merit = equations.memory.log_likelihood.item() - len(own)
    return Coefficients(fit, force, diffusion, variables, merit)


def _unresolved(failure: Stalled) -> InputError:
    return InputError(
        f"The fit of how D varies, which this needs, did not converge: {failure}. Give D a model, "
        "with infer_diffusion."
    )


def narrowed(root: Floats, fit: Result) -> Floats:
    """A root of the same covariance, with no more columns than rows; then empty columns for the
    errors that a selection adds to the diffusion, and last for those of the force."""
    room = _n_rivals(fit.diffusion) + _n_rivals(fit.force)
    return np.pad(np.transpose(np.linalg.qr(root.T, mode="r")), ((0, 0), (0, room)))


def _n_rivals(part: FittedFunction) -> int:
    return len(part.rivals.root.T) if part.rivals else 0


def _jet(part: FittedFunction, root: Floats, points: Points, skip: int = 0) -> Floats:
    """(outputs, 1 + errors, points). The errors of a selection come last but for `skip` others."""
    changes, end = root.T @ part.standard.sensitivity(part.weights, points), len(root.T) - skip
    changes[:, end - _n_rivals(part) : end] = part.rival_errors(points)
    return np.concatenate([part.standard.values(part.weights, points)[:, None], changes], axis=1)


def _matrices(packed: Floats) -> Floats:
    """(coordinates, 1 + errors, points) to (1 + errors, points, d, d)."""
    return symmetric.unpack(packed).transpose(2, 3, 0, 1)
