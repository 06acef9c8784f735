"""The fit of states from start to end: their number, then the chain's revisions, then all data."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from langevinfit.estimators.problem import Estimate, Problem
from langevinfit.estimators.states import search
from langevinfit.estimators.states.begin import one_state
from langevinfit.estimators.states.lengths import lengths
from langevinfit.estimators.states.mixture import Mixture
from langevinfit.estimators.states.summary import alone, summarise
from langevinfit.model.chain import CHAIN

_TOLERANCE, _RELATIVE = 0.1, 2e-3  # standard errors; and the same over the root of the rows
_HARMLESS = 1.0  # standard errors, by which a further node moves all the parameters together
_ROUGH = 1.0  # standard errors, on a sample
_SIGNIFICANCE = 1e-3
_MANY_TRACKS = 100  # in each group that has its own chain; with fewer, their lengths tell little


class Request(NamedTuple):
    """The checked arguments of `infer_states`. A diffusion's parameter a is varied as "D.a"."""

    n: int | None
    varied: tuple[str, ...]
    switching: bool | None
    depth: float | None
    per_dataset: bool


def estimate(problem: Problem, before: Estimate, request: Request) -> Estimate:
    """Extend an estimate of the filter's."""
    whole = one_state(problem, before, request.varied, request.depth)
    if request.n == 1:
        return alone(whole, before)
    fit, rivals = search.choose(whole, request.n, request.switching)
    rivals = tuple(r._replace(log_likelihood=r.log_likelihood - rivals[0][2]) for r in rivals)
    if fit.states.n == 1:
        return replace(alone(whole, before), rivals=rivals)
    if problem.sketch:
        fit = fit if fit.data is whole.data else search.fitted(search.on(fit, whole), _ROUGH)
        return replace(summarise(fit, before), rivals=rivals)
    # The more data, the better the last step foretells the root.
    tolerance = max(_TOLERANCE, _RELATIVE * np.sqrt(whole.data.tally.counted_rows))
    groups = problem.data.source.outline.n_datasets if request.per_dataset else 1
    if fit.data is not whole.data:
        if request.depth and groups == 1:  # the tilt is then certain, and cheaper to find here
            fit = _tilted(fit, whole, _ROUGH) or fit
        fit = search.fitted(search.on(fit, whole), tolerance)
    if groups > 1:
        tiled = {key: np.tile(own, groups) for key, own in fit.values.items() if key in CHAIN}
        fit = fit.revised(tiled, chain=replace(fit.states.chain, groups=groups)).solved(tolerance)
    if not fit.states.chain.tilted:
        fit = _tilted(fit, fit, tolerance) or fit
    fit = _refined(fit if fit.distance < tolerance else fit.solved(tolerance), tolerance)
    return replace(summarise(fit, before), rivals=rivals)


def _refined(fit: Mixture, tolerance: float) -> Mixture:
    """With one more node at which to switch, until that changes little or costs too much."""
    most = search.most_nodes(fit.states.n) * fit.states.chain.switches
    while fit.left is None and fit.states.nodes < most:
        fit = fit.revised(nodes=fit.states.nodes + 1).solved(np.inf)
        if fit.distance < max(_HARMLESS, tolerance):
            break
        fit = fit.solved(tolerance)
    return fit


def _tilted(fit: Mixture, whole: Mixture, tolerance: float) -> Mixture | None:
    """With states that go with the lengths of the tracks: under a `depth`, or by the score test."""
    chain, tracks = fit.states.chain, lengths(whole)
    counts = np.bincount([own.group for own in tracks], [own.counts.sum() for own in tracks])
    if counts.min() < _MANY_TRACKS:
        return None
    usual = float(sum(own.step * own.counts @ own.steps for own in tracks) / counts.sum())
    values: Any = {"starts": np.kron(fit.values["starts"], [1, 0, 0])} if not chain.switches else {}
    new = fit.revised(values, chain=replace(chain, tilted=True, usual=usual))
    if not fit.states.depth:
        more = len(new.parameters.vector) - len(fit.parameters.vector)
        if (new := new.solved(np.inf)).distance ** 2 < chdtri(more, _SIGNIFICANCE):
            return None
    return new.solved(tolerance)
