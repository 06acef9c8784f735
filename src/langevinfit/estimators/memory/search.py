"""Choosing the number of modes.

They are added one at a time, each started on a sample, until one does not pay the penalty of the
Bayesian information criterion on all the rows.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from langevinfit.data.dataset import Dataset
from langevinfit.errors import NotIdentifiableError
from langevinfit.estimators.filter.iterate import Iterate, solve
from langevinfit.estimators.memory import starts
from langevinfit.estimators.memory.notes import TIE
from langevinfit.estimators.problem import Stalled, Trial
from langevinfit.estimators.straighten import scaled
from langevinfit.inference.evaluate import linearise
from langevinfit.inference.filtered import Linearisation
from langevinfit.model.memory import MEMORY, Detector, Memory, PowerLaw
from langevinfit.numerics.solver import Diverged

MOST_MODES = 4
_PILOT, _STRETCHES = 6000, 4  # rows, and the stretches that they come from
_CLOSE = 0.7  # standard errors
_WORTH_TRYING = 0.7  # of the penalty
# For each row and parameter. On a long recording, a curved force's approximations gain as much.
_LEAST_GAIN = 1e-4
_FAILURES = Stalled, NotIdentifiableError


def choose(plain: Iterate, kind: Memory, n: int | None) -> tuple[Iterate, list[Trial]]:
    """From a solved fit with no memory. `kind` has no modes."""
    best, trials = plain, [Trial(kind.kind, 0, 0.0, 0.0)]
    given = n is not None or isinstance(kind, PowerLaw)
    for _ in range(1 if isinstance(kind, PowerLaw) else MOST_MODES if n is None else n):
        least = _WORTH_TRYING * np.log(best.data.tally.counted_rows)
        if (
            not given
            and starts.correlation(best.data.chunks.total(starts.octave_sums, best.about.filtered))
            < least
        ):
            break
        try:
            new = grown(best, kind)
        except _FAILURES:
            if given:
                raise
            break
        trials.append(trial(new, plain))
        if not (given or trials[-1].score > trials[-2].score):
            break
        best = new
    return best, trials


def rival(plain: Iterate, fit: Iterate, kind: Memory) -> list[Trial]:
    """Another kind with as many modes as this fit, unless it fails or a sample rules it out."""
    assert fit.model.memory
    with suppress(*_FAILURES):
        other, own = sampled(plain), sampled(fit)
        other = plain if other is None else solved(other)
        for _ in range(fit.model.memory.n):
            other = _best_of(starts.with_mode(other, kind), other)
        if own is None:
            return [trial(other, plain)]
        if other.log_likelihood > solved(own).log_likelihood - TIE:
            return [trial(solved(on(other, fit)), plain)]
    return []


def in_usual_order(fit: Iterate) -> Iterate:
    """A linear trap can trade its rate for that of one mode, with the same spectrum. A detector is
    taken as the faster of the two."""
    model, values, sample = fit.model, fit.values, fit.about.sample
    if not (isinstance(model.memory, Detector) and model.memory.n == 1) or model.layout.inertia:
        return fit
    rate = -np.trace(model.jacobians(values["theta"], sample).mean(axis=-1)) / model.layout.dim
    if not model.is_linear or (ratio := rate * np.exp(values["times"][0])) <= 1:
        return fit
    swapped = {
        "theta": scaled(fit.problem.drift, values["theta"], 1 / ratio, sample),
        "times": -np.log([rate]),
        "strengths": np.maximum(1 - (1 - values["strengths"]) * ratio, 0.01),
        "D": values["D"] / ratio**2,
    }
    with suppress(*_FAILURES):
        if (
            fit.parameters.is_free("D")
            and (new := solved(fit.revised(swapped))).log_likelihood > fit.log_likelihood - TIE
        ):
            return new
    return fit


def trial(fit: Iterate, plain: Iterate) -> Trial:
    assert fit.model.memory
    n = len(fit.parameters["times"]) or 1
    return Trial(fit.model.memory.kind, n, fit.log_likelihood - plain.log_likelihood, _penalty(fit))


def grown(fit: Iterate, kind: Memory) -> Iterate:
    """With one more mode. One that is too slow or too faint for a sample is sought in all."""
    with suppress(*_FAILURES):
        if (pilot := sampled(fit)) is not None:
            pilot = solved(pilot)
            new = _best_of(starts.with_mode(pilot, kind), pilot)
            if isinstance(kind, PowerLaw) or _pays(new, pilot):
                return solved(on(new, fit))
    return _best_of(starts.with_mode(fit, kind), fit)


def _best_of(candidates: list[Iterate], before: Iterate) -> Iterate:
    """The first start, solved; or the second, if the first finds no root or does not pay."""
    found, failures = list[Iterate](), list[Exception]()
    for start in candidates[:2]:
        try:
            found.append(solved(start))
        except _FAILURES as failure:
            failures.append(failure)
        if found and found[0].shortfall is None and _pays(found[0], before):
            break
    if not found:
        raise failures[0]
    return max(found, key=lambda own: own.log_likelihood)


def solved(start: Iterate) -> Iterate:
    return solve(start, _CLOSE, warm=start.model.is_linear or start.last is not None)


def sampled(fit: Iterate) -> Iterate | None:
    """On a few long stretches, unless the data are not many more, or each track has its values."""
    total = fit.data.n_rows
    rows = max(_PILOT, total // 16)
    if total < 3 * rows or fit.model.population:
        return None
    data = fit.data.thinned(rows, _STRETCHES)
    about = Linearisation.none(data)._replace(sample=fit.about.sample)
    if not fit.model.is_linear or not fit.model.memory:
        about = _linearised(fit, data, None)
    return fit.revised(data=data, about=about, last=None, acquitted=None)


def on(fit: Iterate, other: Iterate) -> Iterate:
    """The same model and values, on the data of another."""
    about = other.about
    if not fit.model.is_linear:
        about = _linearised(fit, other.data, about)
    return replace(fit, data=other.data, about=about, acquitted=other.acquitted)


def _linearised(fit: Iterate, data: Dataset, earlier: Linearisation | None) -> Linearisation:
    sample = (earlier or fit.about).sample
    try:
        return linearise(fit.model, fit.parameters, data, sample, 1, earlier)
    except Diverged:
        raise fit.stalled("the flow diverges with this memory", fit.values) from None


def _pays(fit: Iterate, before: Iterate) -> bool:
    return fit.log_likelihood - _penalty(fit) > before.log_likelihood - _penalty(before)


def _penalty(fit: Iterate) -> float:
    rows = fit.data.tally.counted_rows
    each = max(np.log(rows) / 2, _LEAST_GAIN * rows * (not fit.model.is_linear))
    return float(len(fit.parameters.index(*MEMORY)) * each)
