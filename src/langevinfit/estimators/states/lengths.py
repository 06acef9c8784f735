"""How long the tracks last, and what a focal slab has to do with it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import erf

from langevinfit.data.chunk import Chunk
from langevinfit.estimators.states.mixture import Mixture
from langevinfit.inference.switching.sweep import durations
from langevinfit.numerics.arrays import Floats

_STEP_CLASSES, _LENGTH_CLASSES = 20, 2  # in each factor of e


class Lengths(NamedTuple):
    """Of segments that share their chain and, under a depth, their usual step."""

    group: int
    step: float
    durations: Floats  # distinct, and above zero
    counts: Floats


def lengths(fit: Mixture) -> list[Lengths]:
    def own(chunk: Chunk) -> Floats:
        time, first = durations(chunk), np.flatnonzero(chunk.start)
        second = first[time > 0] + 1
        return np.array([time[time > 0], chunk.dataset[second], chunk.usual_dt[second]])

    time, dataset, step = np.hstack(fit.data.chunks.ask(own))
    group = dataset * (fit.states.chain.groups > 1)
    pace = np.round(_STEP_CLASSES * np.log(step)) * bool(fit.states.depth)
    kinds, kind = np.unique([group, pace], axis=1, return_inverse=True)
    found = []
    for k, number in enumerate(kinds[0]):
        alike = kind.ravel() == k
        distinct, counts = np.unique(np.round(time[alike], 6), return_counts=True)
        found.append(
            Lengths(int(number), float(step[alike].mean()), distinct, counts.astype(float))
        )
    return found


def nudged(tracks: list[Lengths], size: float) -> Iterator[list[Lengths]]:
    """With the count in one class of lengths at a time raised by so many standard deviations."""
    for k, own in enumerate(tracks):
        classes = np.round(_LENGTH_CLASSES * np.log(own.durations))
        for alike in np.unique(classes)[:, None] == classes:
            counts = own.counts * (1 + size * alike / np.sqrt(own.counts @ alike))
            yield [*tracks[:k], own._replace(counts=counts), *tracks[k + 1 :]]


def staying(D: Floats, depth: float, dt: float) -> Floats:
    """The share of the molecules in a slab that are in it a step later, if they diffuse freely."""
    a = depth / np.sqrt(4 * np.maximum(D, 1e-300) * dt)
    return erf(a) + np.expm1(-(np.minimum(a, 30) ** 2)) / (a * np.sqrt(np.pi))
