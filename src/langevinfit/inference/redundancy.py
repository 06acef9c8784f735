"""Parameters of a population that only act together, as k and g do in -k exp(g) x.

The filter's own information is singular there, and the solver leaves such a direction alone. That
of the integral over the tracks is only nearly so, and the solver would follow its rounding errors.
"""

import numpy as np
from scipy.linalg import block_diag

from langevinfit.data.points import Points
from langevinfit.inference.evaluate import Evaluation
from langevinfit.model.diffusion import FunctionDiffusion
from langevinfit.model.parameters import Parameters
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import null_space
from langevinfit.terms.functions.function import Function


def without_redundancy(
    found: list[Evaluation], model: StateSpaceModel, parameters: Parameters, sample: Points
) -> list[Evaluation]:
    """These evaluations of one point, with no score and no information along the directions that
    leave both the force and the diffusion alone."""
    if not (ways := _idle(model, parameters, sample)).size:
        return found
    duals = ways.T * np.diag(found[0].information[0])
    project = np.eye(len(ways)) - ways @ np.linalg.pinv(duals @ ways) @ duals

    def projected(own: Evaluation) -> Evaluation:
        score, *rows = own.by_exposure
        return own._replace(
            score=own.score @ project,
            information=project.T @ own.information @ project,
            outer_product=project.T @ own.outer_product @ project,
            by_exposure=(score, *(row @ project for row in rows)),
        )

    return [*map(projected, found)]


def _idle(model: StateSpaceModel, parameters: Parameters, sample: Points) -> Floats:
    """(parameters, directions), for tracks that keep their own places and have the mean shape. A
    spread of shapes can follow its mean."""
    population = model.population
    assert population
    each = zip(population.covariates, population.entries, strict=True)
    located = {name for name, entry in each if population.locations[entry]}
    kept = {name: own for name, own in sample.covariates.deviations.items() if name in located}
    points = sample._replace(covariates=sample.covariates._replace(deviations=kept))
    functions = {"theta": model.drift}
    if isinstance(model.diffusion, FunctionDiffusion):
        functions["D"] = model.diffusion.function
    gram = block_diag(*(_gram(own, parameters[key], points) for key, own in functions.items()))
    pick, ties = parameters.selector(*functions).T, parameters.ties
    return pick @ null_space(gram, None if ties is None else ties @ pick)


def _gram(function: Function, weights: Floats, points: Points) -> Floats:
    """Of the function's derivatives by its parameters; or the identity, if none can be idle."""
    if not function.linear:
        slopes = np.nan_to_num(np.hstack(list(function.sensitivity(weights, points))))
        if slopes.any(axis=1).all():  # a start with no force is no redundancy
            return slopes @ slopes.T
    return np.eye(len(weights))
