"""The filter's fit from start to end: the noise alone, then everything, then the revisions."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.moments import starting_noise
from langevinfit.data.points import Points
from langevinfit.discretise.substeps import is_exact
from langevinfit.estimators.centring import centred
from langevinfit.estimators.diffusion import DiffusionRange
from langevinfit.estimators.filter.begin import first_step, forceless, with_exposure, with_force
from langevinfit.estimators.filter.blur import revise_hidden_blur
from langevinfit.estimators.filter.curvature import curvature_prior
from langevinfit.estimators.filter.iterate import LOOSE, Iterate, in_rounds, solve
from langevinfit.estimators.filter.joining import joined
from langevinfit.estimators.filter.lines import revise_lines
from langevinfit.estimators.filter.per_track import uncentred, with_population
from langevinfit.estimators.filter.replay import restore
from langevinfit.estimators.filter.rules import (
    INITIAL_LAW,
    MISLINKS,
    ROUGH_MISLINKS,
    RULES,
    WITH_MEMORY,
    resample,
    revise_substeps,
)
from langevinfit.estimators.filter.starts import MANY_SEGMENTS, revise_initial_law
from langevinfit.estimators.filter.summary import MEASUREMENT, summarise
from langevinfit.estimators.filter.track_blur import revise_track_blur
from langevinfit.estimators.filter.varying import needed_profile
from langevinfit.estimators.guess import force_starts
from langevinfit.estimators.identifiability import check_memory
from langevinfit.estimators.loop import REOPENED, Attempt, Rule, revise
from langevinfit.estimators.problem import Estimate, Problem
from langevinfit.inference.evaluate import filtered_once
from langevinfit.inference.filtered import Filtered
from langevinfit.model.diffusion import FunctionDiffusion
from langevinfit.model.parameters import Values
from langevinfit.model.profile import Profile
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.solver import TOLERANCE, Diverged

_WARMING = 3  # passes that restore a fit well enough to go on from it
_STRETCHES, _SHARE = 12, 10  # of a pilot: spread over the recording, together one part in so many
# Of the prior's usual width, for data that ring. Some sums of terms then nearly cancel over a step,
# and only the prior holds them; and a force that curved that much would not keep ringing.
_RINGING = 0.25
_WILD = 100.0  # chi-squared under the prior on the curvature, for each parameter
_STRONG = 0.05  # nats for each row, that the force gains
# Of the root of the number of rows. With fewer parameters, one step from a pilot comes within half
# a standard error, if it is linearised well. With many, it does not come within one.
_FEW, _MANY = 0.09, 0.2
# Rows x components x terms. With less, a pass costs less than the set-up of a further pilot.
_WORTH_A_PILOT = 3e5
_FEWEST_POINTS, _POINTS_PER_PARAMETER = 1500, 40


class _Pilot(NamedTuple):
    """The fit to a sample of a long recording, on which the first steps cost little."""

    forceless: Values  # the noise before there was a force
    values: Values
    clean: bool  # whether it found no stray point, and is not `uneven`
    uneven: bool  # whether its steps call for a profile of D
    sample: Points  # of its filtered states
    strong: bool  # whether the force changes the filter too much for a free particle's states to do


def attempts(problem: Problem, start: Floats) -> Iterator[Attempt]:
    """The ways to fit a force from one start, in the order in which they are tried."""
    if sample := _pilot_problem(problem):  # its force may be wild where the sample had no data
        yield Attempt(lambda: _fit(problem, start, _pilot(sample, start)), tentative=True)
    yield Attempt(partial(_fit, problem, start, None))


def with_diffusion(problem: Problem, before: Estimate, most: int, refit: bool) -> Estimate:
    """Fit the problem's diffusion with the force and the noise held, then perhaps everything.

    If everything is refitted, the problem's force may have other terms than the one `before`.
    Parameters that the two share are tied once the diffusion has been fitted alone.
    """
    iterate = with_prior(restore(problem, before, _WARMING), before.D)
    points, earlier = _measured(iterate), iterate.model.diffusion
    local = earlier.at(iterate.values, points) if earlier.varies else None
    if other_terms := problem.drift is not before.model.drift:
        theta, model = next(force_starts(problem)), replace(iterate.model, drift=problem.drift)
        iterate = iterate.revised({"theta": theta}, model=model, safe_theta=theta)
    theta, noise = iterate.values["theta"], iterate.mean_noise
    own = DiffusionRange.of(problem, theta, before.D, noise, points, local)
    if other_terms and isinstance(earlier, FunctionDiffusion):  # then D's model is the same
        start = own.diffusion.function.from_user(earlier.function.to_user @ iterate.values["D"])
        own = replace(own.relaxed(start, noise), start=start)
    method, n_substeps, _ = problem.integration
    model = iterate.model.integrated(method=method, n_substeps=n_substeps)
    model = replace(model, diffusion=own.diffusion, tie=None)
    iterate = with_population(iterate.revised({"D": own.start}, model=model, range=own))
    # The force is not refitted under a constant D in place of a profile, which kept it unbiased.
    refit &= own.diffusion.varies or not isinstance(before.model.diffusion, Profile)

    def solve_diffusion(iterate: Iterate, tolerance: float, warm: bool) -> Iterate:
        alone = iterate.parameters.holding("theta", *MEASUREMENT)
        return solve(iterate, tolerance, warm, alone, most)

    iterate = solve_diffusion(iterate, iterate.rough if refit else LOOSE, warm=True)
    iterate = iterate.revised(range=own.relaxed(iterate.values["D"], iterate.mean_noise))
    if own.family.shared:
        return finished(with_prior(joined(iterate, problem), before.D))
    if refit:
        return finished(iterate)
    return summarise(solve_diffusion(iterate, TOLERANCE, warm=False), before)


def finished(iterate: Iterate) -> Estimate:
    """Fit everything, from an iterate whose mislinks have been judged under an earlier model."""
    return summarise(revised(iterate, done=[MISLINKS] * int(MISLINKS.most - REOPENED)))


def _fit(problem: Problem, start: Floats, pilot: _Pilot | None) -> Estimate:
    noise = replace(fit_noise(centred(problem), pilot), problem=problem)
    if problem.force.per_track:  # its tracks go back to the problem's own positions
        noise = replace(noise, data=noise.data.less(problem.data.offsets))
    iterate = with_exposure(_started(noise, start, pilot))
    if problem.lbfgs_iterations and not problem.force.flexible:
        iterate = in_rounds(iterate, LOOSE)
    warm = bool(pilot and pilot.clean)
    return summarise(revised(iterate, warm, bool(pilot and pilot.uneven), [INITIAL_LAW] * warm))


def resumed(problem: Problem, before: Estimate) -> Iterate:
    """A finished fit, with the prior and the limits that it needs to be solved further."""
    iterate = with_prior(restore(problem, before, passes=1), before.D)
    if not isinstance(diffusion := before.model.diffusion, FunctionDiffusion):
        return iterate
    assert problem.diffusion
    own = DiffusionRange.at(problem.diffusion, diffusion, before.values["D"], _measured(iterate))
    return iterate.revised(range=own.relaxed(own.start, iterate.mean_noise))


def revised(
    iterate: Iterate,
    warm: bool = False,
    uneven: bool = False,
    done: Sequence[Rule] = (),
) -> Iterate:
    """Solve loosely and revise the assumptions until they hold; then converge.

    A `warm` iterate is linearised under its model. If the steps are `uneven`, a constant D is only
    a stage on the way, and may have no root at all. The rules that are `done` have been applied.
    """

    def is_provisional(iterate: Iterate) -> bool:
        return uneven and not iterate.model.diffusion.varies

    def loosely(iterate: Iterate, warm: bool) -> Iterate:
        if is_provisional(iterate):
            return solve(iterate, iterate.rough, warm).revised()
        return solve(iterate, LOOSE, warm or iterate.model.diffusion.varies)

    def again(iterate: Iterate) -> Iterate:
        """After a revision. For a provisional fit, one pass will do."""
        return loosely(iterate, warm=is_provisional(iterate))

    def stuck(iterate: Iterate) -> bool:
        """Mislinks and a varying D are what a revision could mend, and both are seen to."""
        return iterate.shortfall is not None and iterate.model.diffusion.varies

    iterate = loosely(iterate, warm)
    if iterate.options.lines:  # before any other rule, as a line would pass for noise or for blur
        iterate = revise(iterate, [Rule(revise_lines, most=2)], again)
    rules = WITH_MEMORY if iterate.model.memory else RULES
    iterate = revise(iterate, rules, again, done, stuck)
    if not (iterate.converged or stuck(iterate)):
        iterate = solve(iterate, TOLERANCE, warm=True)
    return revise_track_blur(iterate) or revise_hidden_blur(iterate) or iterate


def fit_noise(problem: Problem, pilot: _Pilot | None) -> Iterate:
    """A rough fit with no force gives linearisation points, and finds mislinks before they bite.

    Strays that are too rare for a pilot can wait for its force, which makes them stand out.
    """
    iterate = forceless(problem, pilot.forceless if pilot else None)
    if pilot and pilot.clean:
        iterate = iterate.revised({key: pilot.values[key] for key in ("Lambda", "error_factor")})
        iterate = replace(iterate, about=iterate.about._replace(sample=pilot.sample))
        if is_exact(problem.model) and iterate.data.tally.segments < MANY_SEGMENTS:
            return iterate  # nothing rests on a free particle's states
        return revise_initial_law(_refiltered(iterate))
    roughly = partial(solve, tolerance=(iterate.rough + LOOSE) / 2, warm=True)
    iterate = revise(roughly(iterate), [ROUGH_MISLINKS], roughly)
    check_memory(iterate.data)
    return revise_initial_law(resample(iterate))


def _started(iterate: Iterate, theta: Floats, pilot: _Pilot | None) -> Iterate:
    """With the force at its start. From a clean pilot, it comes back warm."""
    iterate = with_population(uncentred(with_force(with_prior(iterate), theta)))
    if pilot and (own := pilot.values["theta"]) @ np.dot(iterate.curvature, own) > _WILD * len(own):
        raise iterate.stalled("the pilot's force is wild where its sample had no data", {})
    if not (pilot and pilot.clean):
        return iterate.revised(pilot.values if pilot else None)

    def one_step(iterate: Iterate) -> Iterate:
        return solve(iterate.revised(pilot.values), np.inf, warm=True)

    size = iterate.parameters.free.sum() / iterate.data.n_rows**0.5
    if pilot.strong and size < _FEW and not is_exact(iterate.model):
        with suppress(Diverged):  # the solver has its ways with that
            iterate = _refiltered(iterate.revised(pilot.values))
    iterate = revise(one_step(iterate), [ROUGH_MISLINKS], one_step)
    if size > _MANY:  # the next pass will not be the last, so it needs no tangent by the exposure
        iterate = solve(iterate, np.inf, warm=True)
    return replace(revise_initial_law(revise_substeps(iterate) or iterate), acquitted=None)


def _refiltered(iterate: Iterate) -> Iterate:
    """Linearised about the states of its own filter. That pass takes no derivatives."""
    about = filtered_once(iterate.model, iterate.parameters.values, iterate.data, iterate.about)
    return replace(iterate, about=about)


def with_prior(iterate: Iterate, D: Floats | None = None) -> Iterate:
    """With the prior on the force's curvature. D is the iterate's typical one, unless given."""
    drift, data = iterate.problem.drift, iterate.data
    if not (drift.linear and drift.curved and drift.n_params) or data.geometry:
        return iterate
    D = iterate.model.diffusion.typical(iterate.values) if D is None else D
    if iterate.problem.rough:  # data that ring go far within a frame, however small the kicks
        D = D + starting_noise(data.chunks)[0]
    precision = curvature_prior(drift, data, iterate.about, D, iterate.mean_noise)
    return replace(iterate, curvature=precision * (_RINGING**-2 if iterate.problem.rough else 1.0))


def _pilot_problem(problem: Problem) -> Problem | None:
    """The problem on a sample. None if the data are few, or a sample might lead to another root."""
    data, total = problem.data, problem.data.n_rows
    each = problem.drift.n_params // (data.layout.dim if problem.model.is_linear else 1)
    wanted = max(total // _SHARE, _FEWEST_POINTS, _POINTS_PER_PARAMETER * each)
    if total < 5 * wanted or not problem.drift.linear or problem.lbfgs_iterations or data.geometry:
        return None
    if problem.force.per_track or data.offsets:  # a sample would have other tracks
        return None
    return replace(problem, data=data.thinned(wanted, _STRETCHES))


def _pilot(problem: Problem, start: Floats) -> _Pilot:
    """A loose fit to a sample, which may itself start from a smaller one."""
    work = problem.data.n_rows * problem.data.layout.size * (1 + problem.drift.n_params)
    sample = _pilot_problem(problem) if work > _WORTH_A_PILOT else None
    earlier = _pilot(sample, start) if sample else None
    noise = fit_noise(problem, earlier)
    found = _started(noise, start, earlier)
    near = max(LOOSE, found.parameters.free.sum() ** 0.5 / 2)  # half of the sample's own error
    if not earlier:
        found = solve(first_step(found), near, warm=True)
    elif not (earlier.clean and found.solved.last_step < near):
        found = solve(found, near, warm=earlier.clean)
    values = {key: own for key, own in found.values.items() if key in ("theta", "D", *MEASUREMENT)}
    uneven = problem.reweigh and needed_profile(found) is not None
    clean, rows = not (uneven or found.data.tally.strays), found.data.tally.counted_rows
    if earlier and earlier.clean:
        strong = earlier.strong
    else:
        strong = found.solved.log_likelihood - noise.solved.log_likelihood > _STRONG * rows
    return _Pilot(noise.values, values, clean, uneven, found.about.sample, strong)


def _measured(iterate: Iterate) -> Points:
    """Where D must be positive: at each measured position, with its filtered velocity."""

    def located(chunk: Chunk, own: Filtered) -> tuple[Floats, Floats]:
        y = np.where(np.isnan(chunk.y), own.state.mean[: len(chunk.y)], chunk.y)
        return y, np.linalg.norm(y, axis=0)

    def farthest(chunk: Chunk, own: Filtered) -> float:
        return float(located(chunk, own)[1].max(where=~chunk.left_out, initial=0.0))

    def pick(chunk: Chunk, own: Filtered) -> Points:
        """A point that was left out counts too, unless it lies beyond all the others."""
        y, radius = located(chunk, own)
        used = (radius <= 1.05 * edge) & ~(chunk.diffuse & chunk.units.layout.inertia)
        points = own.points(chunk, used)
        points.states[: len(y)] = y[:, used]
        return points

    edge = max(iterate.data.chunks.ask(farthest, iterate.about.filtered))
    return iterate.data.gather(pick, iterate.about.filtered)
