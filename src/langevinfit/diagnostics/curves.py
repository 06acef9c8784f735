"""The data beside simulations of the fit: distribution, autocorrelation and displacements."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from langevinfit.data.tracks.tracks import Tracks
from langevinfit.diagnostics.statistics import Check
from langevinfit.errors import DivergenceError, InputError
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.threads import in_order
from langevinfit.results.result import Result
from langevinfit.simulation.simulate import Replica

_RUNS, _POINTS = 12, 60_000
_SLOW_RUNS, _SLOW_FRAMES = 4, 60  # for models that take a Python call at each step
_SEGMENTS, _BANDS = 2 ** np.arange(12, 3, -1), 40  # lengths to try for a spectrum, and its points
_JITTER = 0.1  # of a step
_LEAST = 0.1  # a relative difference that matters


class Curves(NamedTuple):
    """Row 0 is of the data, and the others of simulations. All are in the user's units."""

    positions: Floats  # (runs, points, d)
    intervals: Floats  # (points - 1,), from each to the next; NaN between tracks
    lags: Floats  # (lags,), in time
    msd: Floats  # (runs, lags, d)
    autocorrelation: Floats  # (runs, lags, d)

    @classmethod
    def of(cls, fit: Result, dataset: int | None = None) -> "Curves | None":
        """The curves of one dataset, or of all.

        None if the fit cannot be simulated, as a polynomial may run away outside the data.
        """
        chunk, tracks = fit.filtered.chunk, fit.filtered.chunk.tracks
        replica, runs = Replica(fit), _RUNS
        rank = np.arange(tracks.n_points) - tracks.bounds[tracks.track]
        own = np.ones(tracks.n_points, bool) if dataset is None else chunk.dataset == dataset
        # A D that varies takes several times the substeps.
        kept = own & (np.cumsum(own) <= _POINTS / (4 if fit.estimate.model.diffusion.varies else 1))
        if not replica.sequential:
            runs, kept = _SLOW_RUNS, kept & (rank < _SLOW_FRAMES)
            if fit.model.geometry:
                instant = fit.data.whole.instant - fit.data.whole.instant[own].min()
                affordable = int(np.searchsorted(np.cumsum(np.bincount(instant[own])), _POINTS))
                kept = own & (instant < min(_SLOW_FRAMES, affordable + 3))
        kept = keeping_numbers(tracks, kept)
        try:
            _ = fit.first_states  # once, before the threads each ask for it
            streams, threads = map(np.random.default_rng, range(runs)), fit.data.resources.threads
            draws = list(in_order(replica.sampler(kept), streams, threads))
        except (DivergenceError, InputError):
            return None
        rows = np.flatnonzero(kept)
        sound = ~np.isnan(chunk.observed[:, rows]).any(axis=0) & own[rows]
        positions, rows = np.array([tracks.positions[rows], *draws])[:, sound], rows[sound]
        # Not across a jump; and a gap does not count as one frame.
        piece = np.cumsum(chunk.cut | np.isnan(tracks.interval))[rows]
        clock = piece * 4 * int(np.ptp(tracks.frame) + 1) + tracks.frame[rows]
        longest = np.bincount(piece).max()
        intervals = np.where(np.diff(piece), np.nan, np.diff(tracks.time[rows]))
        return cls(positions, intervals, *_lagged(positions, clock, tracks.time[rows], longest))

    def spectrum(self, axis: int) -> tuple[Floats, Floats]:
        """Frequencies, and the one-sided power of each run there, by Welch's method.

        Its segments are as long as leaves several, and a third of the even steps, to average.
        """
        step = np.nanquantile(self.intervals, 0.5, method="lower")
        even = np.abs(self.intervals / step - 1) < _JITTER
        edges = np.flatnonzero(np.diff(np.concatenate([[False], even, [False]]))).reshape(-1, 2)
        for size in _SEGMENTS:
            starts = [
                k
                for first, last in edges[np.diff(edges)[:, 0] >= size - 1]
                for k in range(first, last + 2 - size, size // 2)
            ]
            if len(starts) >= 6 and len(starts) * size >= even.sum() / 2:
                break
        else:
            raise InputError(
                "The tracks are too short or too uneven for a spectrum. Use longer ones."
            )
        segments, window = (
            self.positions[:, np.add.outer(starts, range(size)), axis],
            np.hanning(size + 1)[:-1],
        )
        transform = np.fft.rfft((segments - segments.mean(axis=2, keepdims=True)) * window)
        power = 2 * step * np.mean(np.abs(transform) ** 2, axis=1) / np.sum(window**2)
        # The first two frequencies have lost power with the mean.
        bins = np.unique(np.geomspace(2, size // 2, _BANDS).astype(int))
        means = np.add.reduceat(power[:, : bins[-1]], bins[:-1], axis=1) / np.diff(bins)
        return (bins[:-1] + bins[1:] - 1) / 2 / (size * step), means

    def checks(self) -> dict[str, Check]:
        centred = self.positions - self.positions.mean(axis=1, keepdims=True)
        squares = np.square(centred.swapaxes(1, 2), order="C")
        variance = squares.mean(axis=2)
        kurtosis = np.mean(squares * squares, axis=2) / variance**2
        shape = np.log([np.sqrt(variance), kurtosis]).swapaxes(0, 1)
        checks = {"distribution": _differs(shape, "the width or the shape of the distribution")}
        if len(self.lags):
            checks["autocorrelation of positions"] = _differs(
                self.autocorrelation, "the autocorrelation of positions"
            )
            checks["mean squared displacement"] = _differs(
                np.log(self.msd), "the mean squared displacement"
            )
        return checks


def keeping_numbers(tracks: Tracks, kept: Mask) -> Mask:
    """These rows, and the first of each earlier dataset.

    A simulation numbers the datasets that it is given from 0, so without those rows a dataset would
    get the parameters of another.
    """
    rows = np.arange(tracks.n_points)
    return kept | (np.isin(rows, tracks.dataset_bounds) & (rows < rows[kept][-1]))


def _lagged(positions: Floats, clock: Ints, time: Floats, longest: int) -> tuple[Floats, ...]:
    centred = positions - positions.mean(axis=1, keepdims=True)
    centred = centred.swapaxes(0, 1).reshape(len(clock), -1)  # a row for each point
    reach, squares, found = max(min(longest / 2, max(longest / 8, 20)), 1), centred**2, []
    for lag in np.unique(np.geomspace(1, reach, 24).astype(int)):
        later = np.minimum(np.arange(lag, len(clock) + lag), len(clock) - 1)
        near = np.flatnonzero(clock[later] != clock + lag)  # as after a gap
        later[near] = np.minimum(np.searchsorted(clock, clock[near] + lag), len(clock) - 1)
        if (count := np.count_nonzero(paired := clock[later] == clock + lag)) >= 20:
            others = centred.take(later, axis=0)
            others[~paired] = 0.0
            products = np.einsum("kc,kc->c", centred, others)
            both = paired.astype(float) @ squares + np.einsum("kc,kc->c", others, others)
            elapsed = np.mean(time[later] - time, where=paired)
            found.append((elapsed, (both - 2 * products) / count, 2 * products / both))
    shape = len(found), len(positions), positions.shape[2]
    lags, msd, correlation = (np.array([row[i] for row in found]) for i in range(3))
    return lags, msd.reshape(shape).swapaxes(0, 1), correlation.reshape(shape).swapaxes(0, 1)


def _differs(values: Floats, subject: str) -> Check:
    data, runs = values[0], values[1:]
    error = np.abs(data - runs.mean(axis=0))
    deviation = runs.std(axis=0, ddof=1) * np.sqrt(1 + 1 / len(runs))
    scores = np.maximum(error - _LEAST, 0) / np.maximum(deviation, 1e-12)
    chance = 2 * scores.size * stdtr(len(runs) - 1, -scores.max())
    return Check(
        float(min(chance, 1.0)),
        f"in simulations of the fit, {subject} is off by up to {error.max():.0%}",
    )
