"""One pass of the filter over all parts: the scores of all parameters, and their information."""

from typing import NamedTuple

import numpy as np

from langevinfit.arrays import Floats
from langevinfit.estimators.filter.beliefs import Pass
from langevinfit.estimators.filter.linearised import Linearised
from langevinfit.estimators.filter.schedule import Schedule
from langevinfit.estimators.filter.statespace import NUISANCE_PRIORS, Params, StateSpace
from langevinfit.estimators.filter.sweep import Sums, Sweep
from langevinfit.estimators.integration import Integration
from langevinfit.estimators.solver import Diverged, Equations
from langevinfit.parts.parts import Parts, added

_MOST_LOST = 0.005  # of the rows


class Memory(NamedTuple):
    passes: Parts[Pass]
    log_likelihood: float  # without the priors
    # With a profile: the sum of the packed D, then its derivatives by D and the profile's weights.
    profile_sum: Floats


def filter_equations(
    space: StateSpace,
    integration: Integration,
    params: Params,
    schedules: Parts[Schedule],
    passes: Parts[Pass],
    fit_force: bool,
) -> Equations:
    """The base points are those that the `passes` left."""
    flow = space.flow(integration, params)
    most_lost = 3 + _MOST_LOST * space.problem.experiment.n_rows
    threads = 1 if integration.is_taped else space.problem.threads

    def sweep(schedule: Schedule, last: Pass) -> tuple[Pass | None, tuple[Sums | None, int]]:
        model = Linearised(space, params, flow, schedule, last.beliefs)
        kept, sums = Sweep(model, fit_force).run(threads, most_lost)
        return kept, (sums, flow.most_substeps)

    kept, answers = schedules.change(sweep, passes)
    each, substeps = zip(*answers, strict=True)
    if None in each or (sums := added(each)).lost > most_lost:
        raise Diverged
    flow.most_substeps = max(substeps)

    lanes = _lanes(space, integration, params, fit_force)
    own, precision = slice(1, 1 + len(lanes)), np.zeros(lanes.shape[1])
    for name, width in NUISANCE_PRIORS.items():
        precision[space.index[name]] = width**-2
    vector = space.pack(params)
    return Equations(
        f=lanes.T @ sums.f[own] - precision * vector,
        G=lanes.T @ sums.G[own, own] @ lanes + np.diag(precision),
        log_likelihood=sums.log_likelihood - float(precision @ vector**2) / 2,
        scatter=lanes.T @ sums.scatter[own, own] @ lanes + np.diag(precision),
        memory=Memory(kept, sums.log_likelihood, sums.D),  # type: ignore[arg-type]
    )


def _lanes(space: StateSpace, integration: Integration, params: Params, fit_force: bool) -> Floats:
    """How far each parameter moves each of the filter's lanes, (lanes, parameters).

    Theta moves the mean through its own lanes, and the covariances through the average of
    dF/dstate over the data. For a linear force that makes the score exact. The rest of its effect
    on the covariances is left out on purpose: it would let the force imitate a varying D.
    """
    rows = space.selectors()
    if fit_force:
        slopes = space.problem.mean_slopes(params["theta"], integration.sites)
        rows["slope"] = slopes @ rows["theta"]
    else:
        rows["slope"] = rows["theta"] = rows["theta"][:0]
    rows["shutter"] = rows["shutter"][: space.has_shutter]
    order = ["D", "profile", "slope", "start_cov", "Lambda", "error_factor", "shutter"]
    order += ["theta", "start_mean"]
    return np.concatenate([rows[name] for name in order])
