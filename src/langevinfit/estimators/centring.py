"""Tracks laid over each other, to start a force that holds each at a place of its own."""

from dataclasses import replace

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.estimators.problem import Problem
from langevinfit.model.population import middles
from langevinfit.terms.per_track import movable_axes


def centred(problem: Problem) -> Dataset:
    """The data with each track moved to the middle of all, along the axes where its own parameters
    could move it. That makes a force too stiff, but leaves it in the right valley."""
    family = problem.force
    if not family.per_track or not (axes := movable_axes(family.free, family.per_track)).any():
        return problem.data

    def moved(chunk: Chunk) -> Chunk:
        shift = np.nan_to_num(middles(chunk) * axes).T
        return replace(chunk, y=chunk.y - shift[:, chunk.tracks.track])

    return problem.data.revised(moved)
