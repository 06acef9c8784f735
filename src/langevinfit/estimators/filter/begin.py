"""The first iterate: a free particle, whose filter gives the first linearisation points."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from langevinfit.checks import counted
from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.moments import starting_noise
from langevinfit.errors import InputError, NotIdentifiableError
from langevinfit.estimators.filter.gaps import first_limit
from langevinfit.estimators.filter.iterate import Iterate, solve
from langevinfit.estimators.filter.starts import broad_law
from langevinfit.estimators.pooling import starting_observation
from langevinfit.estimators.problem import FilterOptions, Problem
from langevinfit.estimators.straighten import weakest
from langevinfit.inference.filtered import Linearisation
from langevinfit.model.observation import NOISE
from langevinfit.model.parameters import Values
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.solver import Solver

_UNSEEN = 1e-6  # the diffusion of a hidden coordinate, until a force lets it show
_EXPLAINS = 0.2, 0.98  # of the innovations' variance: a force that explains much, and the most


def forceless(problem: Problem, noise: Values | None = None) -> Iterate:
    """Not yet solved. `noise` has starting values, if better ones than the moments' are known.

    If the problem has a `rough` force, that stands in for none.
    """
    options = problem.options
    assert isinstance(options, FilterOptions)
    limit, screens = first_limit(problem.data), options.outliers

    def masked(chunk: Chunk) -> Chunk:
        return replace(chunk, bridged=limit, left_out=(chunk.frozen | chunk.wild) & screens)

    data = problem.data.revised(masked)
    _check_errors(data, options)
    _check_enough_steps(problem, data)
    observation = starting_observation(problem)
    observation = replace(observation, has_blur=any(data.source.outline.exposure > 0))
    if noise:
        D, Lambda = symmetric.unpack(noise["D"]), observation.mean_noise(noise, data.tally)
    else:
        D, Lambda = starting_noise(data.chunks)
        D = block_diag(D, _UNSEEN * np.eye(len(data.layout.hidden)))
    Lambda = 0 * Lambda if data.has_errors else Lambda
    values = {
        "D": symmetric.pack(D if problem.D is None else problem.D),
        "Lambda": symmetric.pack(Lambda if problem.Lambda is None else problem.Lambda),
        "error_factor": np.array([options.error_scale or 1.0]) ** 2,
    }
    values |= {key: np.tile(values[key], observation.n_noises) for key in NOISE}
    model = replace(problem.model, observation=observation, initial=broad_law(data, Lambda))
    values |= noise or {}
    model = replace(model.forceless, drift=problem.rough) if problem.rough else model.forceless
    return Iterate(problem, model, data, values, Linearisation.none(data), np.zeros(0))


def with_force(iterate: Iterate, theta: Floats) -> Iterate:
    """With the problem's force, at these starting values."""
    problem, before = iterate.problem, iterate.model
    model = replace(problem.model, observation=before.observation, initial=before.initial)
    safe = weakest(problem.drift, iterate.about.sample) if problem.drift.linear else theta
    return iterate.revised({"theta": theta}, model=model, safe_theta=safe, acquitted=None)


def first_step(iterate: Iterate) -> Iterate:
    """From a force at its start, with the noise of a free particle.

    A force that explains much of the steps would throw the noise far off, whose scores still see
    that force as noise. So the force then moves alone, and D shrinks to what it leaves. Without
    inertia Lambda takes half of that, as the force made it seem to vanish.
    """
    stepped = solve(iterate, np.inf, warm=True)
    (at, equations, _), layout = stepped.solved, iterate.data.layout
    if not (at.is_free("theta") and at.is_free("D")) or layout.hidden:
        return stepped
    alone = Solver(at.holding(*at.blocks.keys() - {"theta"}).free, at.constraints)
    target = alone.aim(at.vector, equations)
    share = alone.distance(target - at.vector, equations) ** 2 / iterate.data.tally.counted.sum()
    if share < _EXPLAINS[0]:
        return stepped
    values, D = dict(at.at(target).values), at["D"] * (1 - min(share, _EXPLAINS[1]))
    if at.is_free("Lambda") and not layout.inertia:
        D = D / 2
        values["Lambda"] = values["Lambda"] + np.resize(D, len(values["Lambda"]))
    return stepped.revised(values | {"D": D})


def with_exposure(iterate: Iterate) -> Iterate:
    """With a parameter for an exposure that was not given. Each pass then pays for its tangent."""
    observation = replace(iterate.model.observation, fits_exposure=iterate.data.exposure_unknown)
    return iterate.revised(model=replace(iterate.model, observation=observation))


def _check_errors(data: Dataset, options: FilterOptions) -> None:
    if options.error_scale is not None and not data.has_errors:
        raise InputError("error_scale multiplies per-point errors, and these tracks have none.")
    for axis in np.flatnonzero(np.isnan(data.tally.mean_variances)):
        raise InputError(
            f"No error of {data.source.outline.names[axis]!r} is a positive number. Check the "
            "column, or leave out errors to have the noise fitted."
        )


def _check_enough_steps(problem: Problem, data: Dataset) -> None:
    layout, tally = data.layout, data.tally
    needed = -(-problem.drift.n_params // layout.dim) + layout.size + 3
    if (usable := int(tally.counted.min())) < needed:
        raise InputError(
            f"The tracks have {counted(usable, 'usable step')} (one takes {layout.order + 1} "
            f"linked points), and this model needs at least {needed}. Use more data or fewer terms."
        )

    # Single steps of one length show only the sum of diffusion and noise.
    known = problem.D is not None or problem.Lambda is not None or data.has_errors
    if not known and tally.counted_rows <= tally.segments:
        steps = np.concatenate(data.chunks.ask(lambda c: np.unique(c.dt[c.counted_rows])))
        if np.ptp(steps) < 0.1:
            raise NotIdentifiableError(
                "The tracks are too short to tell diffusion from measurement noise. Use longer "
                "ones, or give Lambda=0 if the positions are exact."
            )
