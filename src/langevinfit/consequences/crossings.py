"""Passages between regions, counted alike in the recording and in simulations of its fit.

Frames miss brief visits, and noise feigns some. The simulations have the same frames, gaps, blur
and noise, so the two counts can be compared.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from langevinfit.consequences.motion import Motion
from langevinfit.consequences.regions import Region
from langevinfit.errors import DivergenceError, InputError
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.results.result import Result
from langevinfit.simulation.simulate import Replica

_POINTS, _FEWEST_RUNS, _MOST_RUNS = 200_000, 4, 8
_SURE, _MATTERS = 3.0, 0.1  # Poisson's standard deviations, and a part of the count


def crossings(motion: Motion, regions: Sequence[Region]) -> tuple[Ints, Floats]:
    """How often the tracks went from each region to each, (regions, regions): seen, and predicted.

    The second is NaN if all the simulations run away. Only the motion's condition counts.
    """
    fit, (sound, linked) = motion.fit, recorded(motion)
    tracks = fit.data.whole.tracks
    seen, *drawn = (
        _counted(x[sound].T, linked, regions) for x in (tracks.positions, *fit.cached(_replicas))
    )
    return seen, np.mean(drawn, axis=0) if drawn else np.full(seen.shape, np.nan)


def verdict(seen: float, predicted: float) -> str:
    """A warning if the counts differ by more than chance and by enough to matter, or else ""."""
    if np.isnan(predicted):
        return "No count is predicted, since simulations of the fit run away."
    if abs(seen - predicted) <= _SURE * np.sqrt(max(seen, predicted)) + _MATTERS * predicted:
        return ""
    return "These counts disagree, so the model misses something and its times are off."


def recorded(motion: Motion) -> tuple[Mask, Mask]:
    """The sound rows under the motion's condition, and which of those are linked to the next."""
    tracks, outliers = motion.fit.data.whole.tracks, motion.fit.estimate.outliers
    sound, begins = np.isfinite(tracks.positions.sum(axis=1)), np.isnan(tracks.interval)
    for kind, rows in outliers.items():
        if kind == "jump":
            begins[rows] = True
        else:
            sound[rows] = False
    for name in motion.condition.keys() - {"t"}:
        own = tracks.value(name, tracks.track, tracks.time)
        sound &= np.isclose(own, motion.condition[name], rtol=1e-9, atol=0)
    return sound, np.diff(np.cumsum(begins)[sound]) == 0


def _replicas(fit: Result) -> list[Floats]:
    replica, kept = Replica(fit), np.ones(fit.data.n_rows, bool)
    runs = int(np.clip(_POINTS // len(kept), _FEWEST_RUNS, _MOST_RUNS))
    found = []
    for seed in range(runs):
        with suppress(DivergenceError, InputError):  # a polynomial may run away beyond the data
            found.append(replica.drawn(np.random.default_rng(seed), kept).positions)
    return found


def _counted(x: Floats, linked: Mask, regions: Sequence[Region]) -> Ints:
    """The path runs straight between `linked` positions."""
    steps, n = np.flatnonzero(linked), len(regions)
    entries = np.array([own.entry(x[:, steps], np.diff(x)[:, steps]) for own in regions])
    region, which = np.nonzero(np.isfinite(entries))
    order = np.lexsort((entries[region, which], which))
    region, piece = region[order], np.cumsum(~linked)[steps[which[order]]]
    pairs = (n * region[:-1] + region[1:])[np.diff(piece) == 0]
    return np.bincount(pairs, minlength=n * n).reshape(n, n) * (1 - np.eye(n, dtype=int))
