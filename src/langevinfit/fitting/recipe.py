"""From a problem to a result: run its estimator, and turn a failure into its likeliest cause."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from langevinfit.errors import ConvergenceError
from langevinfit.estimators.banded import estimate as banded
from langevinfit.estimators.filter import estimate as filtering
from langevinfit.estimators.filter.offset_notes import CODES
from langevinfit.estimators.hidden import estimate as hidden
from langevinfit.estimators.identifiability import check_effect, check_estimate, check_stalled
from langevinfit.estimators.memory import estimate as memory
from langevinfit.estimators.problem import Estimate, FilterOptions, Problem, Stalled
from langevinfit.estimators.states import drift as states_with_offsets
from langevinfit.fitting import aliases
from langevinfit.fitting.extensions import Extensions
from langevinfit.fitting.hidden import check_estimator
from langevinfit.fitting.per_track import for_population
from langevinfit.fitting.shared_names import agreed
from langevinfit.fitting.states import check_beside
from langevinfit.inference.coupling import check_coupling, remainder
from langevinfit.notes import Note
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import at_least, capped_inverse
from langevinfit.results.result import Result
from langevinfit.terms.family import Family
from langevinfit.terms.libraries import monomials

ON_SHARING = "shared", "not shared", "sharing rejected"
_LASTING = ("regular clock", "stamps kept", "aliases", "beyond Nyquist", *ON_SHARING)


@dataclass(frozen=True)
class Recipe:
    """The settings of a fit, so that it can be made again with other terms."""

    problem: Problem  # with a constant D
    steps: int = 100  # the most that the fit of a diffusion alone may take
    refit: bool = True  # whether the force and the noise follow a new model of the diffusion

    def fit(self, notes: tuple[Note, ...] = ()) -> Result:
        """The `notes` are on choices that were made before."""
        problem = for_population(self.problem)
        estimator = filtering if isinstance(problem.options, FilterOptions) else banded
        try:
            if problem.data.layout.hidden:
                check_estimator(problem)
                return _result(problem, hidden.estimate(problem), notes)
            found = aliases.estimate(problem, estimator.attempts)
        except Stalled as failure:
            if problem.data.layout.hidden:
                raise _convergence_error(failure) from None
            _check_linear_fit(problem)
            last = failure.problem.model, failure.theta, (failure.D, failure.Lambda)
            check_coupling(*last, problem.data, failure.sample, estimator is filtering)
            if problem.drift.linear:
                check_stalled(failure)
            raise _convergence_error(failure) from None
        if found.has("unsettled") and not found.model.diffusion.varies:
            _check_linear_fit(problem)
        return _result(problem, found, notes)

    def keeping_offsets(self, fit: Result) -> Recipe:
        """For the fits that go on from this one: they have its drift and lines, and no others."""
        problem, options = self.problem, self.problem.options
        if isinstance(options, FilterOptions):
            data = problem.data.less(fit.estimate.offsets)
            problem = replace(problem, data=data, options=options._replace(lines=False))
        return replace(self, problem=problem)

    def with_force(self, fit: Result, family: Family) -> Result:
        """Another force, with the same kind of diffusion as in this fit."""
        problem = self.problem.with_force(family)
        filtered = isinstance(problem.options, FilterOptions)
        if (
            filtered
            and self.refit
            and fit.estimate.model.diffusion.varies
            and fit.has_diffusion_model
        ):
            new = self._continued(fit, _with_diffusion(problem, fit.diffusion.family))
            check_estimate(new.problem(problem.data), new.estimate)
            return new
        new = replace(self, problem=problem).fit(_lasting(fit))
        return self.with_diffusion(new, fit.diffusion.family) if fit.has_diffusion_model else new

    def with_diffusion(self, fit: Result, family: Family) -> Result:
        """Go on from a fit, with another model of the diffusion."""
        return _checked(self._continued(fit, self.posed(fit, family)), fit)

    def posed(self, fit: Result, diffusion: Family) -> Problem:
        """With the force of this fit, and this model of the diffusion."""
        problem = replace(self.problem, force=fit.force.family, drift=fit.force.standard)
        return _with_diffusion(problem, diffusion)

    def concluded(self, fit: Result, problem: Problem, run: Callable[[], Estimate]) -> Result:
        """As `with_diffusion`, for an estimator that is already under way."""
        return _checked(_outcome(fit, problem, run), fit)

    def unshared(self, fit: Result) -> Result:
        """The fit, for a new diffusion to go on from: with no value or bound from the last one."""
        now = fit.force.family
        asked, names = self.problem.force, now.psf.param_names
        fixed = {key: value for key, value in asked.fixed.items() if key in names}
        bounds = {key: ends for key, ends in asked.bounds.items() if key in names}
        laid = (
            (fixed.get(key), bounds.get(key)) != (now.fixed.get(key), now.bounds.get(key))
            for key in {*fit.shared} & {*names}
        )
        if not any(laid):
            return fit
        problem = self.problem.with_force(replace(now, fixed=fixed, bounds=bounds))
        new = replace(self, problem=problem).fit(_lasting(fit))
        return replace(new, force=replace(new.force, selection=fit.selection))

    def extended(self, fit: Result, parts: Extensions) -> Result:
        """Go on from a fit that has no memory and one state."""
        problem = replace(self.problem, force=fit.force.family, drift=fit.force.standard)
        if fit.has_diffusion_model:
            problem = replace(problem, diffusion=fit.diffusion.family, D=None)
        found = fit.estimate
        try:
            if parts.memory:
                found = memory.estimate(problem, found, parts.memory)
            if parts.states:
                check_beside(found.model, parts.states)
                found = states_with_offsets.estimate(problem, found, parts.states)
        except Stalled as failure:
            raise _convergence_error(failure) from None
        new = _result(problem, found, _lasting(fit, *CODES))
        own = {key: getattr(new, key) for key in ("force", "diffusion")}
        chosen = {k: replace(part, selection=getattr(fit, k).selection) for k, part in own.items()}
        return replace(new, **chosen)

    def _continued(self, fit: Result, problem: Problem) -> Result:
        estimator = filtering if isinstance(problem.options, FilterOptions) else banded
        settings = fit.estimate, self.steps, self.refit
        return _outcome(fit, problem, lambda: estimator.with_diffusion(problem, *settings))


def _with_diffusion(problem: Problem, family: Family) -> Problem:
    force, family = agreed(problem.force, family)
    if force.fixed != problem.force.fixed:
        problem = problem.with_force(force)
    return for_population(replace(problem, force=force, diffusion=family, D=None))


def _outcome(before: Result, problem: Problem, run: Callable[[], Estimate]) -> Result:
    try:
        found = run()
    except Stalled as failure:
        raise _convergence_error(failure) from None
    return _result(problem, found, _lasting(before))


def _checked(new: Result, before: Result) -> Result:
    """A fit with a new diffusion, with the choice of the force's terms from the one before."""
    own = new.diffusion
    check_effect(own.family, own.standard, own.weights, new.estimate.sample)
    return replace(new, force=replace(new.force, selection=before.selection))


def _lasting(fit: Result, *further: str) -> tuple[Note, ...]:
    """The notes on choices that hold for every fit that goes on from this one, and those
    with these `further` codes."""
    return tuple(note for note in fit.estimate.notes if note.code in _LASTING + further)


def _result(problem: Problem, found: Estimate, notes: tuple[Note, ...]) -> Result:
    found = replace(found, notes=(*(n for n in notes if not found.has(n.code)), *found.notes))
    noise, filtered = (found.D, found.Lambda), isinstance(problem.options, FilterOptions)
    where = problem.data, found.sample
    covariance = found.covariance("theta")
    if share := check_coupling(found.model, found.theta, noise, *where, filtered, covariance):
        by_theta, size = remainder(found.model, found.theta, found.sample, share)
        found = _floored(_floored(found, "theta", by_theta), "D", size * found.reported["D"])
    return Result.of(problem.options.name, problem, _tied(found))


def _tied(found: Estimate) -> Estimate:
    """With any error that was added to the force alone passed on to the diffusion's copies."""
    if not (tie := found.model.tie):
        return found
    theta, D = (found.reported.index(name) for name in ("theta", "theta_D"))
    root = found.root.copy()
    root[D] += tie.along_D @ tie.gap(root[theta], root[D])
    return replace(found, root=root)


def _floored(found: Estimate, name: str, error: Floats) -> Estimate:
    """With this block's errors widened, if need be, until this change of it is one of them."""
    covariance = found.covariance(name)
    square = float(error @ capped_inverse(covariance) @ error) if covariance.any() else 0.0
    return replace(found, root=at_least(found.root, error @ found.reported.selector(name), square))


def _check_linear_fit(problem: Problem) -> None:
    """After a failure, a linear force shows best whether the data can identify anything."""
    data, drift = problem.data, problem.drift
    linear = Family(monomials(1, data.layout.dim, data.layout.inertia).to_psf(), {}, {}, {})
    if not data.geometry and (drift.n_params > len(linear.psf.param_names) or not drift.linear):
        usual = Problem(data, linear, linear.standardised(data), D=problem.D, Lambda=problem.Lambda)
        usual = replace(usual, dataset_noise=problem.dataset_noise)
        usual = replace(usual, noise_groups=problem.noise_groups)
        with suppress(Stalled):
            aliases.estimate(usual, filtering.attempts)


def _convergence_error(failure: Stalled) -> ConvergenceError:
    problem, units = failure.problem, failure.problem.data.units
    remedy = "Try fewer terms or the other dynamics, look for stray points, or record faster."
    if (
        not problem.drift.linear
        or units.layout.hidden
        or (problem.diffusion and problem.diffusion.free.basis is None)
    ):
        remedy = (
            "Give other starting values, or fix or bound a parameter that the data leave open. "
            "The model must be finite wherever there are data."
        )
    return ConvergenceError(
        f"The fit did not converge: {failure}. {remedy}",
        {
            "theta": problem.drift.to_user @ failure.theta,
            "D": failure.D * units.diffusion,
            "Lambda": failure.Lambda * units.area,
        },
    )
