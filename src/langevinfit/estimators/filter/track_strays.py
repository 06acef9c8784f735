"""Points that seemed strays only because their track is unlike the others.

The usual rule judges a point at its track's best values, which were found without it. So the
large steps of a short, fast track stay out for good, and the spread comes out too small.
"""

from dataclasses import replace

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.steps import WILD
from langevinfit.estimators.filter.iterate import LOOSE, Iterate, solve
from langevinfit.estimators.filter.mislinks import _FALSE_ALARMS
from langevinfit.inference.filtered import Filtered
from langevinfit.inference.per_track import integrate
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.solver import Diverged


def revise_track_strays(iterate: Iterate) -> Iterate | None:
    """Take back the strays of each track whose integrated likelihood finds them plausible.

    The chance of so far a point is about its predictive density times the volume within its
    distance. The fit comes back solved.
    """
    data, least = iterate.data, np.log(_FALSE_ALARMS / iterate.data.n_rows)
    if not (iterate.model.population and data.tally.strays):
        return None

    def unmasked(chunk: Chunk) -> Chunk:
        absurd = chunk.frozen | np.any(np.abs(chunk.y) > WILD, axis=0)
        return replace(chunk, left_out=chunk.left_out & absurd, cut=np.zeros_like(chunk.cut))

    def judged(chunk: Chunk, own: Filtered, whole: Chunk, rival: Filtered) -> tuple[Chunk, bool]:
        square, new = np.sum(rival.innovations**2, axis=0), whole.counted & ~chunk.counted
        volume = new.sum(axis=0) * np.log(np.maximum(square, 1.0)) / 2
        volume -= new.any(axis=0) * (rival.log_density - _shares(whole, rival) + square / 2)
        rows = rival.log_density - own.log_density + volume
        back = (np.add.reduceat(rows, chunk.tracks.bounds[:-1]) > least)[chunk.tracks.track]
        masks = {
            key: np.where(back, vars(whole)[key], vars(chunk)[key]) for key in ("left_out", "cut")
        }
        return replace(chunk, **masks), any(np.any(masks[key] != vars(chunk)[key]) for key in masks)

    whole, about = data.revised(unmasked), iterate.about
    try:
        found = integrate(iterate.model, iterate.solved.at, whole, about).linearisation
    except Diverged:
        return None
    chunks, changed = data.chunks.change(judged, about.filtered, whole.chunks, found.filtered)
    if not any(changed):
        return None
    return solve(iterate.revised(data=replace(data, chunks=chunks), acquitted=None), LOOSE)


def _shares(chunk: Chunk, own: Filtered) -> Floats:
    """What the integral has added to the log density of each row at its track's mode."""
    assert own.posteriors is not None
    return own.posteriors.shares[chunk.tracks.track]
