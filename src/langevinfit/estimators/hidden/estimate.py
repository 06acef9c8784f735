"""The fit of a force with hidden coordinates.

No differences of the data show a hidden coordinate, so its starts are tried by the filter itself,
on a sample: those of a ladder of times first, and then the likeliest of many guesses about them.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from langevinfit.data.dataset import Dataset
from langevinfit.errors import NotIdentifiableError
from langevinfit.estimators.centring import centred
from langevinfit.estimators.filter.begin import with_exposure, with_force
from langevinfit.estimators.filter.estimate import fit_noise, revised, with_prior
from langevinfit.estimators.filter.iterate import Iterate, solve
from langevinfit.estimators.filter.per_track import uncentred, with_population
from langevinfit.estimators.filter.rules import resample
from langevinfit.estimators.filter.starts import revise_initial_law
from langevinfit.estimators.filter.summary import summarise
from langevinfit.estimators.hidden.scales import Scales
from langevinfit.estimators.hidden.symmetry import check_fixed, on_signs
from langevinfit.estimators.identifiability import check_estimate
from langevinfit.estimators.problem import Estimate, Problem, Stalled
from langevinfit.inference.evaluate import linearise
from langevinfit.model.initial import InitialLaw
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.solver import Diverged

_PILOT, _STRETCHES = 4000, 4  # rows, and the stretches that they come from
_TIMES = 10.0, 40.0, 3.0, 200.0, 1000.0  # steps
_DRAWS, _FURTHER = 10, 6  # guesses about each time; the likeliest of all those that are tried
_STEPS, _SAME = 30, 1.0  # the most for one start; nats within which two end at one optimum
_AGREEING = 3  # starts that must end at the best optimum, for the rest to be spared
_KICKS = 0.1  # the share of a hidden coordinate's variance that its own noise gives at first
_FAILURES = Stalled, Diverged, NotIdentifiableError, np.linalg.LinAlgError


def estimate(problem: Problem) -> Estimate:
    """The problem's data have the hidden coordinates in their layout."""
    scales = Scales(problem.force, problem.data)
    check_fixed(problem, problem.drift.from_user(scales.guesses(_TIMES[0])[0][0]))
    noise = replace(fit_noise(centred(problem), None), problem=problem)
    best = _best(_starts(_on(noise, _pilot(noise.data)), scales), noise)
    fit = with_prior(resample(_on(best, noise.data)))
    fit = with_population(uncentred(revise_initial_law(fit)))
    found = summarise(revised(with_exposure(fit)))
    check_estimate(problem, found)
    return replace(found, notes=(*found.notes, *on_signs(problem, found.theta, found.sample)))


@np.errstate(all="ignore")
def _best(starts: Iterator[Iterate], noise: Iterate) -> Iterate:
    found = list[Iterate]()
    for start in starts:
        with suppress(*_FAILURES):
            rough = resample(solve(start, start.rough, most=_STEPS))
            found.append(solve(revise_initial_law(rough), 0.5, most=_STEPS))
        found.sort(key=lambda own: -own.solved.log_likelihood)
        if (
            len(found) >= _AGREEING
            and np.ptp([own.solved.log_likelihood for own in found[:_AGREEING]]) < _SAME
        ):
            break
    if not found:
        raise noise.stalled("no start of the hidden coordinates leads anywhere", {})
    return found[0]


def _starts(noise: Iterate, scales: Scales) -> Iterator[Iterate]:
    longest = min(noise.data.source.extent.longest, noise.data.n_rows / 10)
    guesses = [(time, *scales.guesses(time, _DRAWS)) for time in _TIMES if time < max(longest, 11)]
    for time, theta, *hidden in guesses:
        with suppress(*_FAILURES):
            yield _started(noise, theta[0], time, *hidden)
    others = list[tuple[float, Iterate]]()
    for time, theta, *hidden in guesses:
        for own in np.unique(theta[1:], axis=0):
            with suppress(*_FAILURES):
                start = _started(noise, own, time, *hidden)
                others.append((-start.about.filtered.total(lambda f: f.log_density.sum()), start))
    yield from (
        start
        for _, start in sorted(others, key=lambda own: np.nan_to_num(own[0], nan=np.inf))[:_FURTHER]
    )


def _started(noise: Iterate, theta: Floats, time: float, middles: Floats, sizes: Floats) -> Iterate:
    """With this force, and hidden coordinates of these sizes. All three are in the user's units."""
    problem, units, law = noise.problem, noise.data.units, noise.model.initial
    n, d = len(law.mean) - len(sizes), units.dim
    middles, sizes = (middles - units.state_origin[n:]) / units.state[n:], sizes / units.state[n:]
    D = block_diag(
        noise.model.diffusion.typical(noise.values)[:d, :d], np.diag(_KICKS * sizes**2 / time)
    )
    law = InitialLaw(
        np.append(law.mean[:n], middles),
        block_diag(law.cov[:n, :n], np.diag(4 * sizes**2)),
        law.noise,
    )
    start = with_force(noise, problem.drift.from_user(theta))
    values = {"D": symmetric.pack(D if problem.D is None else problem.D)}
    start = start.revised(values, model=replace(start.model, initial=law), last=None)
    return resample(_on(start, start.data))


def _pilot(data: Dataset) -> Dataset:
    return data if data.n_rows < 2 * _PILOT else data.thinned(_PILOT, _STRETCHES)


def _on(fit: Iterate, data: Dataset) -> Iterate:
    """The same model and values, linearised on these data."""
    return fit.revised(
        data=data,
        about=linearise(fit.model, fit.parameters, data, fit.about.sample, 2),
        acquitted=None,
    )
