"""From a problem to a fit: run an estimator, and turn a failure into its likeliest cause."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from langevinfit import symmetric
from langevinfit.arrays import Floats, read_only
from langevinfit.errors import ConvergenceError, InputError, NotIdentifiableError
from langevinfit.estimators import background
from langevinfit.estimators.banded.estimate import estimate_banded
from langevinfit.estimators.banded.state import BandedOptions
from langevinfit.estimators.filter.estimate import estimate_filter
from langevinfit.estimators.filter.state import FilterOptions
from langevinfit.estimators.guess import force_starts
from langevinfit.estimators.identifiability import check_estimate, check_stalled
from langevinfit.estimators.problem import Estimate, Problem, Stalled, Unknown
from langevinfit.estimators.solver import MAX_STEPS
from langevinfit.fit.fit import Fit
from langevinfit.fit.function import FittedFunction
from langevinfit.fit.tables import outliers
from langevinfit.models.family import Family
from langevinfit.models.libraries import monomials, symmetric_matrix_basis
from langevinfit.models.protocol import Sites

Estimator = FilterOptions | BandedOptions


def fit_force(problem: Problem, estimator: Estimator) -> Fit:
    """If the fit from one start of a nonlinear model fails, the next is tried."""
    failures: list[Exception] = []
    with _running(problem):
        for guess in force_starts(asked := problem):
            force, start = asked.force.about(guess, asked.experiment)
            problem = replace(asked, force=force)
            try:
                if isinstance(estimator, FilterOptions):
                    estimate = estimate_filter(problem, estimator, start)
                else:
                    estimate = estimate_banded(problem, estimator, start)
                check_estimate(problem, estimate)
                _check_effect(problem.force, estimate.theta, estimate.sites)
                return build_fit(estimator.name, problem, estimate)
            except (Stalled, NotIdentifiableError) as failure:
                if isinstance(failure, Stalled) and force is not asked.force:
                    failure.last = (force.model.to_user @ failure.last[0], *failure.last[1:])
                failures.append(failure)
        raise failures[0]


def fit_diffusion(fit: Fit, problem: Problem, most_steps: int, refit: bool) -> Fit:
    """Go on from a fit, to a problem that differs by its model of the diffusion."""
    assert problem.diffusion is not None
    with _running(problem):
        assert fit._estimate.resume is not None
        estimate = fit._estimate.resume(problem, most_steps, refit)
    _check_effect(problem.diffusion, estimate.theta_D, estimate.sites)
    new = build_fit(fit.estimator, problem, estimate)
    return replace(new, force=replace(new.force, selection=fit.selection))


@contextmanager
def _running(problem: Problem) -> Iterator[None]:
    try:
        yield
    except Stalled as failure:
        if problem.diffusion is None:
            _check_linear_fit(problem)
            if problem.model.linear:
                check_stalled(problem, *failure.last, failure.sites)
        raise _convergence_error(failure, problem) from None


def _check_linear_fit(problem: Problem) -> None:
    """After a failure, a linear force shows best whether the data can identify anything."""
    experiment, units = problem.experiment, problem.units
    basis = monomials(1, units.dim, units.underdamped)
    if not experiment.geometry and (problem.n_params > len(basis) or not problem.model.linear):
        force = Unknown.of(Family(basis.to_psf(), {}, {}, {}), experiment)
        usual = replace(problem, max_steps=MAX_STEPS, lbfgs_iterations=None)
        linear = replace(usual, force=force, reweigh=False)
        with suppress(Stalled):
            check_estimate(linear, estimate_filter(linear, FilterOptions(), np.zeros(len(basis))))


def _check_effect(unknown: Unknown, theta: Floats, sites: Sites) -> None:
    """A parameter with no effect was not fitted, though a network may have some idle weights."""
    if unknown.model.linear or unknown.family.free.expressions is not None:
        return
    names, idle = (
        unknown.family.free.param_names,
        ~unknown.model.sensitivity(theta, sites).any((0, 2)),
    )
    arrays = [name.split("[")[0] for name in names]
    sizes, counts = Counter(arrays), Counter(np.array(arrays)[idle].tolist())
    if stuck := [array for array, count in counts.items() if count > 0.9 * sizes[array]]:
        raise InputError(
            f"The model does not respond to {', '.join(stuck[:8])} at these starting values, so "
            "they cannot be fitted. Start elsewhere (a network from small random weights), or fix "
            "them."
        )


def _convergence_error(failure: Stalled, problem: Problem) -> ConvergenceError:
    (theta, D, Lambda), units = failure.last, problem.units
    remedy = "Try fewer terms or the other dynamics, look for stray points, or record faster."
    if problem.nonlinear:
        remedy = (
            "Give other starting values, or fix or bound a parameter that the data leave open. "
            "The model must be finite wherever there are data."
        )
    return ConvergenceError(
        f"The fit did not converge: {failure}. {remedy}",
        {
            "theta": problem.model.to_user @ theta,
            "D": D * units.diffusion,
            "Lambda": Lambda * units.area,
        },
    )


def _on_coupling(problem: Problem, estimate: Estimate) -> Iterator[str]:
    if problem.experiment.geometry:
        strength = background.coupling(problem, estimate.theta, estimate.sites)
        if strength > background.STRONG_COUPLING:
            yield (
                f"The particles are coupled too strongly for this time step: the pair force's "
                f"rate times the step is {strength:.2g}, and past {background.STRONG_COUPLING} the "
                "fit is biased. Record faster."
            )


def build_fit(estimator: str, problem: Problem, estimate: Estimate) -> Fit:
    """Convert an estimate to the user's units."""
    experiment, units = problem.experiment, problem.units
    findings = (*estimate.notes, *_on_coupling(problem, estimate))
    if experiment.parts.is_whole:  # as they would be loaded: on time, and among a still crowd
        when = problem.recording.when(estimate.sites.when.rows)
        estimate = replace(estimate, sites=estimate.sites._replace(when=when))
    outline = experiment.source.outline
    p, q = len(estimate.theta), symmetric.count(units.dim)
    rows, accepted = np.eye(len(estimate.covariance)), {"t", "dataset", *outline.inputs}

    def fitted(unknown: Unknown, weights: Floats, pick: Floats) -> FittedFunction:
        spread = pick @ estimate.covariance @ pick.T, pick @ estimate.blind
        return FittedFunction(
            unknown.family,
            units,
            unknown.model,
            weights,
            *spread,
            frozenset(accepted),
            outline.n_datasets,
            estimate.sites,
        )

    if problem.diffusion:
        diffusion = fitted(problem.diffusion, estimate.theta_D, rows[p + 2 * q :])
    else:
        constant = Unknown.of(
            Family(symmetric_matrix_basis(units.dim).to_psf(), {}, {}, {}), experiment
        )
        weights = np.linalg.solve(constant.model.to_user, np.diag(units.outputs(2)))
        diffusion = fitted(
            constant, weights @ symmetric.pack(estimate.D), weights @ rows[p : p + q]
        )
    return Fit(
        force=fitted(problem.force, estimate.theta, rows[:p]),
        diffusion=diffusion,
        dynamics="underdamped" if units.underdamped else "overdamped",
        estimator=estimator,
        D=read_only(estimate.D * units.diffusion),
        Lambda=read_only(estimate.Lambda * units.area),
        log_likelihood=float(
            estimate.log_likelihood - estimate.observations @ np.log(units.length)
        ),
        findings=findings,
        iterations=estimate.steps,
        substeps=estimate.substeps,
        exposure=None if estimate.exposure is None else estimate.exposure * units.time,
        error_scale=estimate.error_scale,
        _problem=problem,
        _estimate=estimate,
        _outliers=None if experiment.parts.is_here else outliers(experiment, estimate.outliers),
    )
