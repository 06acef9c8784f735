"""The drift that the tracks of each dataset share: its first estimate, and its posterior."""

from dataclasses import replace

import numpy as np

from langevinfit.data.dataset import Dataset
from langevinfit.data.offsets import Offset
from langevinfit.data.steps import own_steps
from langevinfit.errors import NotIdentifiableError
from langevinfit.estimators.filter.begin import forceless
from langevinfit.estimators.problem import Estimate, Problem
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.offsets.posterior import Posterior
from langevinfit.inference.offsets.restricted import solved
from langevinfit.numerics.chunks import Chunks

_FEWEST_STEPS = 20  # that must be left over to tell the motion, once the drift has taken its own


def blank_drift(data: Dataset) -> Offset:
    """A drift of zero, with a piece for each frame of data that are in one chunk and have none."""
    chunk = data.whole
    instant, time = chunk.instant, chunk.tracks.time
    owner, start = np.zeros(instant.max() + 1, np.int64), np.full(instant.max() + 1, np.inf)
    owner[instant] = chunk.dataset
    np.minimum.at(start, instant, time)
    speeds = np.divide(*own_steps(np.where(chunk.wild, np.nan, chunk.y), chunk.dt))
    speed = np.sqrt(np.nanmean(speeds**2, axis=1))
    return replace(Offset.zero(owner, start, data.layout.dim, None), speed=speed)


def with_drift(problem: Problem) -> Problem:
    """With a drift subtracted from its data, which have no offsets yet."""
    data = problem.data.joined
    drift, chunk = blank_drift(data), data.whole
    counts = np.array([np.bincount(chunk.instant, axis) for axis in chunk.counted])
    if (spare := int(np.maximum(counts - 1, 0).sum(axis=1).min())) < _FEWEST_STEPS:
        said = f"only {spare} of these steps coincide" if spare else "no step here coincides"
        raise NotIdentifiableError(
            f"A drift is told from motion by tracks that are recorded at the same times, and "
            f"{said} with a step of another track in the same dataset. Keep simultaneous tracks in "
            "one dataset, with their common times, or record a fixed marker and subtract it."
        )
    return started(replace(problem, data=data.less((drift,))))


def started(problem: Problem) -> Problem:
    """With the offsets of its data at their best values for free particles."""
    free = forceless(problem)
    found = solved(free.data, free.lineariser(free.parameters.values), free.about.filtered)[0]
    return replace(problem, data=problem.data.less(tuple(own.offset for own in found)))


def drift_posterior(data: Dataset, linearised: Linearised) -> Posterior:
    """Under a model that is linearised over all of these data, which have a drift."""
    data = replace(data, chunks=Chunks.of([linearised.chunk]), offsets=data.offsets[:1])
    return solved(data, lambda *_: linearised, Chunks.of([linearised.about]))[0][0]


def with_draw(estimate: Estimate, posterior: Posterior) -> Estimate:
    """With its drift drawn from this posterior, by a fixed seed.

    The best drift takes up part of each step. Less a draw, the tracks follow the model itself.
    """
    drift = posterior.drawn(np.random.default_rng(0))
    return replace(estimate, offsets=(drift, *estimate.offsets[1:]))
