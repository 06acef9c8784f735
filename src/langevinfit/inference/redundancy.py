"""Parameters of a population that only act together, as k and g do in -k exp(g) x.

The filter's own information is singular there, and the solver leaves such a direction alone. That
of the integral over the tracks is only nearly so, and the solver would follow its rounding errors.
"""

import numpy as np

from langevinfit.data.points import Points
from langevinfit.inference.evaluate import Evaluation
from langevinfit.inference.track_filter import own_parameters
from langevinfit.model.diffusion import FunctionDiffusion
from langevinfit.model.parameters import Parameters
from langevinfit.model.population import Population
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import CONDITION_CAP, null_space


def without_redundancy(
    found: list[Evaluation], model: StateSpaceModel, parameters: Parameters, sample: Points
) -> list[Evaluation]:
    """These evaluations of one point, with no score and no information along the directions that
    leave both the force and the diffusion alone."""
    if not (ways := _idle(model, parameters, sample)).size:
        return found
    duals = ways.T * np.diag(found[0].information[0])
    project = np.eye(len(ways)) - ways @ np.linalg.pinv(duals @ ways, 1 / CONDITION_CAP) @ duals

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
    """(parameters, directions) that change no track's force or D, if the shapes' spread follows.

    So a and g are redundant in a g, but not in a + exp(g), where the tracks that differ tell.
    """
    population = model.population
    assert population
    shapes, ties = population.kinds[1], parameters.ties
    # Waves of unrelated periods stand for the shapes, whose estimates may all still be zero.
    waves = np.sqrt(2) * np.cos(np.outer(np.sqrt(2 + shapes), np.arange(sample.size)))
    spreads = np.diag(population.prior(parameters).covariance).clip(0) ** 0.5
    away = waves.T @ np.diag(spreads)[shapes]
    slopes = _slopes(model, parameters, _with_shapes(population, sample, away))
    by_shapes = np.tensordot(own_parameters(model, parameters, population)[1][shapes], slopes, 1)
    by_spread = (by_shapes[:, None] * waves[:, None]).reshape(-1, *slopes.shape[1:])
    rows = np.concatenate([slopes, by_spread])[..., np.isfinite(slopes).all(axis=(0, 1))]
    rows = rows.reshape(len(rows), -1)
    acting = rows.any(axis=1)  # a start with no force is no redundancy
    pick = np.eye(len(slopes), len(rows))[:, acting]
    if ties is not None:
        ties = (ties @ pick)[(ties @ pick).any(axis=1)]
    return pick @ null_space(rows[acting] @ rows[acting].T, ties)


def _with_shapes(population: Population, sample: Points, away: Floats) -> Points:
    """The points keep their tracks' locations, and take the shapes that lie so far `away`."""
    given, new = sample.covariates.deviations, population.deviations(away)
    each = zip(population.covariates, population.entries, strict=True)
    kept = {name: given[name] for name, u in each if population.locations[u] and name in given}
    return sample._replace(covariates=sample.covariates._replace(deviations=new | kept))


def _slopes(model: StateSpaceModel, parameters: Parameters, points: Points) -> Floats:
    """Of the force and then D, (parameters, outputs, points). A function that the population cannot
    reach is left out."""
    assert model.population
    ranks, functions = {rank for rank, _ in model.population.members}, {"theta": model.drift}
    if isinstance(model.diffusion, FunctionDiffusion):
        functions["D"] = model.diffusion.function
    parts = [
        parameters.selector(key).T @ function.sensitivity(parameters[key], points)
        for rank, (key, function) in enumerate(functions.items(), 1)
        if rank in ranks or model.tie
    ]
    return np.concatenate(parts).swapaxes(0, 1)
