"""The fit of a memory from start to end: its modes, then the filter's revisions."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.estimators.filter.estimate import resumed, revised
from langevinfit.estimators.filter.iterate import Iterate, solve
from langevinfit.estimators.filter.starts import gaussian_law
from langevinfit.estimators.filter.summary import summarise
from langevinfit.estimators.memory import search
from langevinfit.estimators.memory.exponent import averaged
from langevinfit.estimators.memory.notes import on_rivals
from langevinfit.estimators.memory.summary import described
from langevinfit.estimators.problem import Estimate, Problem, Stalled
from langevinfit.model.diffusion import Diffusion
from langevinfit.model.memory import KINDS, Memory, PowerLaw
from langevinfit.model.profile import Profile

_NEAREST = {"friction": "active", "active": "friction", "detector": "active"}  # rival kinds


class Request(NamedTuple):
    """The checked arguments of `infer_memory`."""

    kind: str
    n: int | None


def estimate(problem: Problem, before: Estimate, request: Request) -> Estimate:
    """Extend an estimate of the filter's."""
    kind = without_modes(problem, before, request.kind)
    plain = _plain(problem, before, kind)
    fit, trials = search.choose(plain, kind, request.n)
    if not fit.model.memory:
        return replace(before, trials=tuple(trials))
    n = trials[-1].n if isinstance(kind, PowerLaw) else fit.model.memory.n
    if not fit.model.is_linear and request.kind in _NEAREST:  # else the spectrum tells
        trials += search.rival(plain, fit, without_modes(problem, before, _NEAREST[request.kind]))
    fit = revised(_unblurred(search.in_usual_order(fit)), warm=True)
    found = summarise(fit)
    found = averaged(fit, found) if isinstance(kind, PowerLaw) else found
    found = described(found, problem.data.units)
    return replace(found, notes=(*found.notes, *on_rivals(trials, n)), trials=tuple(trials))


def one_mode(problem: Problem, before: Estimate, kind: str) -> Iterate:
    """A rough fit that keeps the mislinks and gaps of the one before, to see what a mode gains."""
    own = without_modes(problem, before, kind)
    fit = search.in_usual_order(search.grown(_plain(problem, before, own), own))
    with suppress(Stalled):
        return max(fit, _unblurred(fit), key=lambda own: own.log_likelihood)
    return fit


def without_modes(problem: Problem, before: Estimate, kind: str) -> Memory:
    data = problem.data

    def longest(chunk: Chunk) -> float:
        bounds = chunk.tracks.bounds[:-1]
        return float(np.add.reduceat(np.nan_to_num(chunk.dt), bounds).max())

    return KINDS[kind](
        0, data.layout, (data.usual_dt[0], max(data.chunks.ask(longest))), before.sample
    )


def _plain(problem: Problem, before: Estimate, kind: Memory) -> Iterate:
    """The fit before, solved under the assumptions that a memory can share."""
    model, values = before.model, dict(before.values)
    if kind.thermal and kind.layout.inertia:  # D then follows from the friction
        problem = replace(problem, reweigh=False)
        if isinstance(model.diffusion, Profile):
            model, values["D"] = (
                replace(model, diffusion=Diffusion(len(before.D))),
                before.reported["D"],
            )
    law = model.initial if model.population else gaussian_law(model.initial, before)
    model = replace(model, initial=replace(law, degree=0), bends=False)
    before = replace(before, model=model, values=model.parameters().with_values(values).values)
    return solve(resumed(problem, before), 0.7, warm=True)


def _unblurred(fit: Iterate) -> Iterate:
    """Blur that was found without the memory must be found again."""
    observation = fit.model.observation
    if not observation.assumes_blur:
        return fit
    given = any(fit.data.source.outline.exposure > 0)
    model = replace(fit.model, observation=replace(observation, has_blur=given, assumes_blur=False))
    return solve(fit.revised({"exposure": np.zeros(1)}, model=model), 1.0)
