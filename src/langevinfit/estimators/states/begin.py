"""From a fit with one state to the model that states extend."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.points import Points
from langevinfit.discretise.substeps import is_exact
from langevinfit.estimators.filter.estimate import with_prior
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.estimators.filter.starts import gaussian_law, step_covariance
from langevinfit.estimators.problem import Estimate, FilterOptions, Problem
from langevinfit.estimators.states.mixture import Mixture
from langevinfit.estimators.states.rests import are_rests, least_noise
from langevinfit.inference.evaluate import linearise
from langevinfit.inference.filtered import Linearisation
from langevinfit.model.chain import Chain
from langevinfit.model.diffusion import Diffusion, FunctionDiffusion
from langevinfit.model.parameters import Values
from langevinfit.model.states import SCALED, States
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics.arrays import Floats

_STRAY = 64.0  # times the variance of a step, for a mislink
_OPEN = 0.7  # the share of a frame at which an unknown exposure starts
_PASSES = 2
# A gap in a focal slab is news of the state, as the end of a track is. So none is bridged there.
UNBROKEN = 1.5, 0.0


def one_state(
    problem: Problem, before: Estimate, varied: Sequence[str], depth: float | None
) -> Mixture:
    """The earlier fit as a mixture of one. Its verdicts on mislinks are left to the states."""
    assert isinstance(problem.options, FilterOptions)
    assert before.bridged
    model, values = before.model, dict(before.values)
    data = unscreened(problem.data, UNBROKEN if depth else before.bridged, problem.options.outliers)
    diffusion = model.diffusion
    if not isinstance(diffusion, FunctionDiffusion):
        diffusion, values["D"] = (
            Diffusion(diffusion.dim, hidden=diffusion.hidden),
            before.reported["D"],
        )
    observation = replace(model.observation, profile=None)
    if unknown := data.exposure_unknown:
        observation = replace(observation, has_blur=True, assumes_blur=unknown, fits_exposure=True)
        values["exposure"] = np.array([(before.open_share or _OPEN) ** 2])
    law = gaussian_law(model.initial, before)
    model = replace(model, diffusion=diffusion, observation=observation, initial=law, bends=False)
    states = States(Chain(1), tuple(varied), *directions(problem, model, varied), depth=depth)
    model = replace(model, states=states)
    values = dict(model.parameters().with_values(values).values)
    about = linearised(model, values, data, before.sample)
    prior = with_prior(Iterate(problem, model, data, values, about, before.theta)).curvature
    return Mixture(problem, model, data, values, about, prior).above(least_noise(data))


def unscreened(data: Dataset, bridged: tuple[float, float], screens: bool) -> Dataset:
    """With only those points left out that no state could explain."""

    resting = are_rests(data)

    def masked(chunk: Chunk) -> Chunk:
        absurd = chunk.wild | (chunk.frozen & (not resting))
        return replace(chunk, bridged=bridged, left_out=absurd & screens)

    return data.revised(masked)


def linearised(
    model: StateSpaceModel, values: Values, data: Dataset, sample: Points
) -> Linearisation:
    """The first linearisation points: those of the last state alone, which has the greatest D."""
    if is_exact(model):
        return Linearisation.none(data)._replace(sample=sample)
    alone = replace(model, states=None)
    return linearise(alone, alone.parameters().with_values(values), data, sample, _PASSES)


def directions(
    problem: Problem, model: StateSpaceModel, varied: Sequence[str]
) -> tuple[Floats, Floats]:
    """`States.of_theta` and `of_D`. Each shift is in the user's units of its parameter."""
    names, found = [name for name in varied if name not in SCALED], []
    own = [(problem.force.free.param_names, problem.drift.to_user)]
    if problem.diffusion and isinstance(model.diffusion, FunctionDiffusion):
        marked = [f"D.{name}" for name in problem.diffusion.free.param_names]
        own.append((tuple(marked), model.diffusion.function.to_user))
    else:
        own.append(((), np.zeros((0, 0))))
    # A shared parameter moves in both functions, whichever of its two names is given.
    same = {f"D.{key}": key for key in problem.diffusion.shared} if problem.diffusion else {}
    names = [same.get(word, word) for word in names]
    for known, to_user in own:
        picked = np.array([[same.get(key, key) == word for word in names] for key in known], float)
        found.append(np.linalg.solve(to_user, picked.reshape(len(known), len(names))))
    size = len(model.diffusion.blocks()["D"].value)
    return found[0], found[1] if len(found[1]) else np.zeros((size, len(names)))


def with_strays(fit: Mixture) -> Mixture:
    """With mislinks and jumps that lie well beyond the steps of its fastest state."""
    assert isinstance(fit.problem.options, FilterOptions)
    if not fit.problem.options.outliers:
        return fit
    model, sample = fit.model, fit.about.sample
    each = (model.diffusion.at(own, sample).mean(axis=-1) for own in fit.states.each(fit.values))
    noise = model.observation.mean_noise(fit.values, fit.data.tally)
    # A chance that has fallen far, on a sample for one, would take many steps to recover.
    chances = np.maximum(fit.values.get("strays", np.zeros(2)), 2 / fit.data.tally.counted_rows)
    chances = np.minimum(chances, 0.01)
    return fit.revised(
        {"strays": chances}, stray=_STRAY * step_covariance(model, max(each, key=np.trace), noise)
    )
