"""How long the tracks last, which is news of their states."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.estimators.states.mixture import Mixture
from langevinfit.inference.switching.sweep import durations
from langevinfit.numerics.arrays import Floats, Ints

_STEP_CLASSES, _LENGTH_CLASSES = 20, 2  # in each factor of e


class Lengths(NamedTuple):
    """Of segments that share their chain and, under a depth, their usual step and their window."""

    group: int
    step: float
    lit: float  # the exposure, over the step
    window: int  # the steps of the shortest track in their datasets, under a depth; else 1
    steps: Floats  # how many usual steps they last: distinct, and above zero
    counts: Floats


def lengths(fit: Mixture) -> list[Lengths]:
    model, values, slab = fit.model, fit.parameters.values, bool(fit.states.depth)

    def own(chunk: Chunk) -> Floats:
        time, first = durations(chunk), np.flatnonzero(chunk.start)
        rows = first[time > 0] + 1
        lit = model.observation.exposure(values, chunk, rows)
        points = chunk.tracks.lengths[chunk.tracks.track[rows]]
        parts = chunk.dataset[rows], chunk.usual_dt[rows], 0 * rows if lit is None else lit, points
        return np.array([time[time > 0], chunk.track[rows], *parts])

    time, track, dataset, step, lit, points = np.hstack(fit.data.chunks.ask(own))
    window = _shortest(track.astype(int), dataset.astype(int), points) - 1 if slab else 1 + 0 * time
    group = dataset * (fit.states.chain.groups > 1)
    pace = np.round(_STEP_CLASSES * np.log(step)) * slab
    key = np.ravel_multi_index(
        tuple(np.array([group, pace - pace.min(), window], int)),
        np.array([group.max(), np.ptp(pace), window.max()], int) + 1,
    )
    found = []
    for first in np.unique(key, return_index=True)[1]:
        alike = key == key[first]
        usual = float(step[alike].mean())
        steps, counts = np.unique(np.round(time[alike] / usual, 6), return_counts=True)
        share, kind = min(float(lit[alike].mean()) / usual, 1.0), int(window[first])
        found.append(Lengths(int(group[first]), usual, share, kind, steps, counts.astype(float)))
    return found


def _shortest(track: Ints, dataset: Ints, points: Floats) -> Floats:
    """For each segment, the points of the shortest track in its dataset that has a step. A track
    that lies in several chunks is as long as its longest part."""
    each, least = np.zeros(track.max() + 1), np.full(dataset.max() + 1, np.inf)
    np.maximum.at(each, track, points)
    np.minimum.at(least, dataset, each[track])
    return least[dataset]


def nudged(tracks: list[Lengths], size: float) -> Iterator[list[Lengths]]:
    """With the count in one class of lengths at a time raised by so many standard deviations."""
    for k, own in enumerate(tracks):
        classes = np.round(_LENGTH_CLASSES * np.log(own.steps))
        for alike in np.unique(classes)[:, None] == classes:
            counts = own.counts * (1 + size * alike / np.sqrt(own.counts @ alike))
            yield [*tracks[:k], own._replace(counts=counts), *tracks[k + 1 :]]
