"""Where a fit with shared parameters starts: as near as it can get to the fit without.

One function alone may leave a parameter open, as the force -k D0 x leaves D0, or fix it only up to
a sign. Its copies may then lie far apart though one value would do for both. So it is the two
functions that are matched, on a sample of the states, and not their parameters.
"""

from dataclasses import replace

import numpy as np

from langevinfit.estimators.diffusion import DiffusionRange
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.estimators.filter.per_track import with_population, without_population
from langevinfit.estimators.problem import Problem
from langevinfit.estimators.regression import Regression
from langevinfit.model.tie import Tie
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.terms.family import Family
from langevinfit.terms.functions.combine import Mixed, Stacked
from langevinfit.terms.functions.function import Function

_STEPS = 60
_SAME_VALLEY = 1.0  # nats


def joined(apart: Iterate, problem: Problem) -> Iterate:
    """The start for a problem whose diffusion shares parameters, from a fit that shares none.

    The problem has the same models, but may hold or bound more of their parameters.
    """
    assert apart.range
    family = problem.diffusion
    assert family
    theta, theta_D = _matched(apart, problem.force, family)
    # The start may lie far along a ridge from where the force's parameters were conditioned.
    problem = problem.with_force(problem.force)
    problem, theta = problem.about(problem.drift.from_user(theta))
    start = dict(zip(family.free.param_names, theta_D, strict=True))
    begun = replace(problem, diffusion=replace(family, start=start))
    noise, points = apart.mean_noise, apart.range.points
    own = DiffusionRange.of(begun, theta, apart.range.diffusion.scale, noise, points)
    tie = Tie.of(problem.force, problem.drift, family, own.diffusion.function)
    apart = without_population(apart)
    model = replace(apart.model, drift=problem.drift, diffusion=own.diffusion, tie=tie)
    values = {"theta": theta, "D": own.start}
    fields = {"model": model, "range": own.relaxed(own.start, noise), "safe_theta": theta}
    return with_population(
        apart.revised(values, problem=problem, curvature=0.0, last=None, **fields)
    )


def _matched(apart: Iterate, force: Family, diffusion: Family) -> tuple[Floats, Floats]:
    """The free parameters of both, in the user's units, that come closest to this fit."""
    assert apart.range
    names, shared = force.free.param_names, diffusion.shared
    keys = [key if key in shared else f"D.{key}" for key in diffusion.free.param_names]
    distinct = [*dict.fromkeys([*names, *keys])]
    copies = np.array([[key == own for own in distinct] for key in (*names, *keys)], float)
    if not distinct:
        return np.zeros(0), np.zeros(0)
    both = Stacked([family.standardised(apart.data) for family in (force, diffusion)])
    function = Mixed(both, both.from_user(copies))
    function.to_user = np.eye(len(distinct))
    regression = _divergence(apart, function)

    of_force = _by_name(apart.problem.force, apart.model.drift, apart.values["theta"])
    of_D = _by_name(apart.range.family, apart.range.diffusion.function, apart.values["D"])
    each = np.array([*map(of_force.get, names), *map(of_D.get, diffusion.free.param_names)])
    first, last = copies.argmax(axis=0), len(copies) - 1 - copies[::-1].argmax(axis=0)
    box, tied = np.hstack([force.limits, diffusion.limits])[:, first], first != last

    def descended(start: Floats) -> Floats:
        """The other parameters first make up for the shared ones, and then all move."""
        point = np.clip(start, *box)
        for own in (np.where(tied, point, box), box):
            slack = np.where(own[0] < own[1], np.inf, 1e-100)
            point = regression.gauss_newton(point, own, _STEPS, slack)[-1]
        return point

    # All start at the diffusion's values, or at the force's; then each in turn at the other's.
    mixes = np.unique([0 * tied, *np.diag(tied)[tied]], axis=0).astype(bool)
    starts = (np.where(mix ^ flip, each[first], each[last]) for mix in mixes for flip in (0, 1))
    best, least = each[last], np.inf
    for start in starts:
        if (cost := regression.cost(point := descended(start))[0]) < least - _SAME_VALLEY:
            best, least = point, cost
        if least < _SAME_VALLEY + len(shared):
            break
    return copies[: len(names)] @ best, copies[len(names) :] @ best


def _by_name(family: Family, function: Function, weights: Floats) -> dict[str, float]:
    return dict(zip(family.free.param_names, function.to_user @ weights, strict=True))


def _divergence(fit: Iterate, function: Function) -> Regression:
    """About the log-likelihood that sharp data lose, if this function's outputs take the place of
    the fitted force and D. Where parameters differ by track, it is that of the mean track."""
    model, values, sample = fit.model, fit.values, fit.about.sample
    points = sample._replace(covariates=sample.covariates._replace(deviations={}))
    F, D = model.drift.values(values["theta"], points), model.diffusion.at(values, points)
    typical, d = model.diffusion.typical(values), len(F)
    size = np.einsum("ab,abk->k", np.linalg.inv(typical), D) / d
    size = np.maximum(size, 0.1 * size.mean())  # so that no edge where D vanishes decides alone
    target = np.vstack([F, symmetric.pack(D)])
    W = np.zeros((len(target), *target.shape))
    W[:d, :d] = np.linalg.inv(2 * typical)[..., None] / size
    W[d:, d:] = symmetric.metric(typical)[..., None] / size**2
    W *= fit.data.tally.counted_rows / points.size
    finite = np.asarray(np.isfinite(target).all(axis=0))
    return Regression(function, points, target, 0 * target, W).at(finite)
