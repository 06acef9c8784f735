"""Tracks laid over each other, to start a force that holds each at a place of its own."""

from dataclasses import replace

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.points import Points
from langevinfit.estimators.problem import Problem
from langevinfit.estimators.straighten import matching
from langevinfit.model.population import middles
from langevinfit.numerics.arrays import Floats, Mask
from langevinfit.terms.functions.function import Function
from langevinfit.terms.per_track import movable_axes


def own_axes(problem: Problem) -> Mask:
    """Those along which each track's own parameters could move its force, (d,)."""
    force, none = problem.force, np.zeros(problem.data.layout.dim, bool)
    return movable_axes(force.free, force.per_track) if force.per_track else none


def offsets(chunk: Chunk, axes: Mask) -> Floats:
    """The middle of each row's track along these axes, (d, rows)."""
    return np.nan_to_num(middles(chunk) * axes).T[:, chunk.tracks.track]


def centred(problem: Problem) -> Problem:
    """With each track moved to the middle of all, along the `own_axes`. That makes a force too
    stiff, but leaves it in the right valley."""
    if not (axes := own_axes(problem)).any():
        return problem
    data = problem.data.revised(lambda chunk: replace(chunk, y=chunk.y - offsets(chunk, axes)))
    return replace(problem, data=data)


def fitted_to(drift: Function, points: Points, rates: Floats, theta: Floats, free: Mask) -> Floats:
    """Theta of a linear model, with the user's `free` parameters fitted to finite differences.

    The usual start, no force at all, would leave nothing to hold a track at its place.
    """
    # Far from the origin, the user's own parameters are nearly collinear.
    directions = np.linalg.qr(drift.from_user(np.eye(len(theta))[:, free])).Q
    return matching(drift, rates, theta, np.asarray(directions, float), points)
