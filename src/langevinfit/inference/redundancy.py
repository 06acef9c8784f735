"""Parameters of a population's force that only act together, as k and g do in -k exp(g) x.

The filter's own information is singular there, and the solver leaves such a direction alone. That
of the integral over the tracks is only nearly so, and the solver would follow its rounding errors.
"""

import numpy as np

from langevinfit.data.points import Points
from langevinfit.inference.evaluate import Evaluation
from langevinfit.model.parameters import Parameters
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import null_space


def without_redundancy(
    found: Evaluation, model: StateSpaceModel, parameters: Parameters, sample: Points
) -> Evaluation:
    """With no score and no information along the directions of theta that leave the force alone."""
    if model.drift.linear or not (ways := _idle(model, parameters["theta"], sample)).size:
        return found
    ways = parameters.selector("theta").T @ ways
    duals = ways.T * np.diag(found.information[0])
    project = np.eye(len(ways)) - ways @ np.linalg.pinv(duals @ ways) @ duals
    score, *rows = found.by_exposure
    return found._replace(
        score=found.score @ project,
        information=project.T @ found.information @ project,
        outer_product=project.T @ found.outer_product @ project,
        by_exposure=(score, *(own @ project for own in rows)),
    )


def _idle(model: StateSpaceModel, theta: Floats, sample: Points) -> Floats:
    """(theta, directions), for tracks that keep their own places and have the mean shape. A spread
    of shapes can follow its mean. No direction moves a parameter that D shares."""
    assert model.population
    each = zip(model.population.covariates, model.population.locations, strict=False)
    located = {name for name, own in each if own}
    kept = {name: own for name, own in sample.covariates.deviations.items() if name in located}
    points = sample._replace(covariates=sample.covariates._replace(deviations=kept))
    slopes = np.nan_to_num(np.hstack(list(model.drift.sensitivity(theta, points))))
    if not slopes.any(axis=1).all():  # as at a start with no force, which is no redundancy
        return np.zeros((len(theta), 0))
    return null_space(slopes @ slopes.T, model.tie and model.tie.of_theta)
