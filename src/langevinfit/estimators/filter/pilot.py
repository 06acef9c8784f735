"""A sample of a long recording, on which the first steps of a fit cost little."""

from dataclasses import replace

import numpy as np

from langevinfit.estimators.problem import Problem

_STRETCHES, _SHARE = 12, 10  # spread over the recording; together one part in so many
_FEWEST_POINTS, _POINTS_PER_PARAMETER = 1500, 40


def pilot_problem(problem: Problem) -> Problem | None:
    """None if the recording is short, or if a sample might lead to another solution."""
    experiment, total = problem.experiment, problem.experiment.n_rows
    wanted = max(total // _SHARE, _FEWEST_POINTS, _POINTS_PER_PARAMETER * problem.n_params)
    if total < 5 * wanted or problem.nonlinear or problem.lbfgs_iterations or experiment.geometry:
        return None
    starts = np.arange(_STRETCHES) * (total // _STRETCHES)
    return replace(problem, experiment=experiment.stretches(starts, wanted // _STRETCHES))
