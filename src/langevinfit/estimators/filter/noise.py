"""The measurement noise of each dataset: which of them share one, and what is reported."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from langevinfit.estimators.filter.iterate import LOOSE, Iterate, solve
from langevinfit.estimators.pooling import Census, regrouped
from langevinfit.model.parameters import Parameters, Values
from langevinfit.numerics import symmetric
from langevinfit.numerics.constraints import Cone
from langevinfit.numerics.solver import Equations, Solver

_SIGNIFICANCE = 0.05  # lenient: it only confirms a stricter test


def revise_noise(iterate: Iterate) -> Iterate | None:
    """Regroup the datasets, if their scores call for it. It comes back solved, in its new size."""
    (at, equations, _), observation = iterate.solved, iterate.model.observation
    found = regrouped(iterate.problem, observation, at, equations.memory.by_dataset)
    if found is None:
        return None
    model = replace(iterate.model, observation=found[0])
    return solve(iterate.revised(found[1], model=model, acquitted=None), LOOSE)


def smooth_at_own_D(iterate: Iterate) -> bool:
    """Whether the scores still point the noises below zero if each group may have its own D.

    Under one D, a group whose D is smaller calls for a negative noise, as blur does.
    """
    (at, equations, _), observation = iterate.solved, iterate.model.observation
    if observation.n_noises == 1 or not at.is_free("D"):
        return True
    scores, informations = (own[:, :-1] for own in equations.memory.by_dataset[:2])
    statistic, groups = 0.0, np.array(observation.groups)
    for group, Lambda in enumerate(at["Lambda"].reshape(observation.n_noises, -1)):
        own, members = Parameters.of(D=at["D"], Lambda=Lambda), groups == group
        summed = Equations(scores[members].sum(axis=0), informations[members, :, :-1].sum(axis=0))
        loose = Solver(own.free)
        bounded = Solver(own.free, own.constrained("Lambda", Cone()).constraints)
        apart = loose.aim(own.vector, summed) - bounded.aim(own.vector, summed)
        statistic += loose.distance(apart, summed) ** 2
    return bool(statistic > chdtri(len(at["Lambda"]), _SIGNIFICANCE))


def reported_noise(iterate: Iterate) -> tuple[Values, Values]:
    """The blocks "Lambda" and "dataset_Lambda" of an estimate, and their derivatives by name."""
    own, fixed, observation = iterate.parameters, iterate.problem.Lambda, iterate.model.observation
    shares, variances = np.ones(1), iterate.data.tally.mean_variances[None]
    if several := len(observation.groups) > 1:
        census = Census.of(iterate.problem.data)
        shares, variances = census.rows / census.rows.sum(), census.variances
    groups = observation.group_of(np.arange(len(shares)))
    given = symmetric.pack(variances.T * np.eye(observation.dim)[..., None]).T
    each = given[..., None] * own.selector("error_factor")[groups, None]
    if fixed is None:  # any excess over a fixed Lambda stands for a shorter exposure
        each += own.selector("Lambda").reshape(observation.n_noises, *each.shape[1:])[groups]
    values = each @ own.vector + (0.0 if fixed is None else symmetric.pack(fixed))
    kept = slice(len(each) * several)
    slopes = np.tensordot(shares, each, 1), each[kept].reshape(-1, each.shape[-1])
    found = {"Lambda": shares @ values, "dataset_Lambda": values[kept].ravel()}
    return found, dict(zip(found, slopes, strict=True))
