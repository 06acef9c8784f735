"""From a problem to a fit: run an estimator, and turn a failure into its likeliest cause."""

from contextlib import suppress
from dataclasses import replace
from functools import cache

from threadpoolctl import ThreadpoolController

from langevinfit import options
from langevinfit.arrays import Floats
from langevinfit.errors import ConvergenceError
from langevinfit.estimators.banded.estimate import BandedOptions, estimate_banded
from langevinfit.estimators.filter.estimate import FilterOptions, estimate_filter
from langevinfit.estimators.identifiability import check_estimate, check_stalled
from langevinfit.estimators.problem import Problem, Stalled
from langevinfit.estimators.solver import MAX_STEPS
from langevinfit.fit.fit import Fit, build_fit
from langevinfit.models.basis import Basis, monomials

Estimator = FilterOptions | BandedOptions


def fit_force(basis: Basis, problem: Problem, estimator: Estimator) -> Fit:
    # The products are too small to gain from BLAS's threads, which stall on a busy machine.
    with _thread_pools().limit(limits=1, user_api="blas"):
        return _fit_force(basis, problem, estimator)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _fit_force(basis: Basis, problem: Problem, estimator: Estimator) -> Fit:
    try:
        if isinstance(estimator, FilterOptions):
            estimate = estimate_filter(problem, estimator)
        else:
            estimate = estimate_banded(problem, estimator)
    except Stalled as failure:
        _check_linear_fit(problem)
        check_stalled(problem, *failure.last, failure.states)
        raise _convergence_error(failure, problem) from None
    check_estimate(problem, estimate)
    return build_fit(basis, estimator.name, problem, estimate)


def with_basis(problem: Problem, basis: Basis, theta0: Floats | None = None) -> Problem:
    """The same data and settings for other terms."""
    model = basis.to_psf().standardised(problem.recording.units)
    return replace(problem, model=model, theta0=options.start(theta0, basis.labels, model))


def _check_linear_fit(problem: Problem) -> None:
    """After a failure, a linear force shows best whether the data can identify anything."""
    units = problem.recording.units
    basis = monomials(1, units.dim, units.underdamped)
    if problem.n_params > len(basis):
        linear = replace(with_basis(problem, basis), max_steps=MAX_STEPS)
        with suppress(Stalled):
            check_estimate(linear, estimate_filter(linear, FilterOptions()))


def _convergence_error(failure: Stalled, problem: Problem) -> ConvergenceError:
    (theta, D, Lambda), units = failure.last, problem.recording.units
    return ConvergenceError(
        f"The fit did not converge: {failure}. Try fewer terms or the other dynamics, look for "
        "stray points, or record faster.",
        {
            "theta": problem.model.to_user @ theta,
            "D": D * units.diffusion,
            "Lambda": Lambda * units.area,
        },
    )
