"""The Gaussian law of an offset's coefficients given the data, under a flat prior."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.offsets import Offset
from langevinfit.errors import InputError
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.offsets.bands import Cholesky
from langevinfit.inference.offsets.whitening import Whitening
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.chunks import Chunks

# Of the typical information on a coefficient. So much is added to each, which only damps the step
# towards a value that the data leave open, as that of a sine in a track of two points.
_RIDGE_OF_DRIFT, _RIDGE_OF_LINE = 1e-11, 1e-8
_PINNED = 1e6  # the precision of a dataset's first frame, over that of the drift's other steps
_BANDS = 4  # that are in memory at once


class Whitened(NamedTuple):
    """The filter's map for one chunk, with the innovations as `Whitening.of` gives them."""

    whitening: Whitening
    e: Floats


@dataclass(frozen=True, eq=False)
class Posterior:
    """The precision of the coefficients is A = X^T W^T W X, and least squares give their mean."""

    offset: Offset  # with that mean as its values
    step: Floats  # to the mean from the values before, shaped as those
    cholesky: Cholesky  # of A
    slopes: Floats  # (coefficients, theta), the derivatives of the mean
    explained: Floats  # (theta, theta), the information on theta that the coefficients take up
    lost: Floats  # (d,), how many values of each coordinate they take up
    log_factor: float  # from the likelihood at the mean to its integral over the coefficients

    @classmethod
    def of(cls, offset: Offset, data: Dataset, whitened: Chunks[Whitened]) -> Posterior:
        """The `data` have this offset subtracted already, at its present values."""
        pieces, m, d = offset.values.shape

        def needed(chunk: Chunk, own: Whitened) -> int:
            return own.whitening.width(offset.design(chunk), chunk.since_start)

        width = max(*data.chunks.ask(needed, whitened), (1 + offset.is_drift) * m * d)
        if _BANDS * 8 * width * offset.values.size > max(data.resources.memory_bytes, 1e8):
            raise InputError(
                f"The drift has {pieces:,} frames, and the tracks link frames that are "
                f"{width // d:,} apart, which needs too much memory. Fit a shorter range of time."
            )

        def sums(chunk: Chunk, own: Whitened) -> tuple[Floats, Floats, Floats]:
            design = offset.design(chunk)
            counts = [np.bincount(design[0], axis, pieces) for axis in chunk.counted]
            band = own.whitening.information(design, pieces, width)
            return band, own.whitening.scores(design, pieces, own.e), np.transpose(counts)

        band, scores, counts = data.chunks.total(sums, whitened)
        ridge = band[:, 0].reshape(-1, d).mean(axis=0)
        ridge *= _RIDGE_OF_DRIFT if offset.is_drift else _RIDGE_OF_LINE
        band[:, 0] += np.tile(ridge, pieces * m)
        ties = _Ties.of(offset, counts, data) if offset.is_drift else None
        if ties:
            ties.add_to(band, scores[:, 0], offset.values[:, 0])
        cholesky = Cholesky.of(band)
        solved, lost = cholesky.solve(scores), np.minimum(counts, m).sum(axis=0)
        step = solved[:, 0].reshape(offset.values.shape)
        offset = replace(offset, values=offset.values + step)
        factor = (lost.sum() * np.log(2 * np.pi) - cholesky.log_determinant) / 2
        # A coefficient that the data leave open must add nothing: it has its prior, or the ridge.
        if ties:
            factor += ties.log_density(offset.values[:, 0])
        else:
            factor += (pieces * m - lost) @ np.log(ridge) / 2
        explained = scores[:, 1:].T @ solved[:, 1:]
        if ties:  # what only their prior tells of theta does not count as known
            explained += ties.information(solved[:, 1:].reshape(pieces, d, -1))
        return cls(offset, step, cholesky, solved[:, 1:], explained, lost, float(factor))

    @cached_property
    def covariance(self) -> Floats:
        """The band of A^-1."""
        return self.cholesky.inverse()

    def with_errors(self, root: Floats) -> Offset:
        """The offset with its covariance. `root` is one of theta's, which adds to it."""
        (pieces, m, d), offset = self.offset.values.shape, self.offset
        moves = (self.slopes @ root).reshape(pieces, m, d, -1)
        covariance = np.einsum("kfap,kgap->kfga", moves, moves)
        band = self.covariance.reshape(pieces, m, d, -1)
        for f, g in np.ndindex(m, m):
            covariance[:, f, g] += band[:, min(f, g), :, abs(f - g) * d]
        return replace(offset, covariance=covariance)

    def leverage(self, linearised: Linearised) -> Floats:
        """The share of each innovation's variance that the offset takes up, (rows, d)."""
        design = self.offset.design(linearised.chunk)
        return Whitening.of(linearised)[0].leverage(design, self.covariance)

    def drawn(self, rng: np.random.Generator) -> Offset:
        """The offset with values drawn from this law."""
        mean = self.offset.values
        error = self.cholesky.coloured(rng.standard_normal(mean.size))
        return replace(self.offset, values=mean + error.reshape(mean.shape))


class _Ties(NamedTuple):
    """A Gaussian prior on those steps of a drift that no track spans.

    The likelihood is conditional on each track's first frames. Where no track goes on from before,
    the drift is therefore taken to have moved about as fast as the positions do. In the first frame
    of a dataset it is zero.
    """

    precision: Floats  # (frames, d), of the step into each frame; zero where the data tell it
    follows: Floats  # (frames, 1), 0 in the first frame of a dataset and else 1

    @classmethod
    def of(cls, drift: Offset, counts: Floats, data: Dataset) -> _Ties:
        follows = np.diff(drift.owner, prepend=-1)[:, None] == 0
        elapsed = np.where(follows, np.diff(drift.start, prepend=0.0)[:, None], data.units.time)
        precision = (data.units.time / elapsed) ** 2 / drift.speed**2
        return cls((counts == 0) * precision * np.where(follows, 1.0, _PINNED), 1.0 * follows)

    def steps(self, values: Floats) -> Floats:
        return values - self.follows * np.roll(values, 1, axis=0)

    def add_to(self, band: Floats, score: Floats, values: Floats) -> None:
        """Add its information and its score at these values, in place."""
        d, back = values.shape[1], np.roll(self.precision * self.follows, -1, axis=0)
        band[:, 0] += (self.precision + back).ravel()
        band[:, d] -= back.ravel()
        steps = self.steps(values)
        score += (back * np.roll(steps, -1, axis=0) - self.precision * steps).ravel()

    def information(self, slopes: Floats) -> Floats:
        """On parameters that move the values by these slopes, (frames, d, parameters)."""
        steps = slopes - self.follows[..., None] * np.roll(slopes, 1, axis=0)
        return np.einsum("ka,kap,kaq->pq", self.precision, steps, steps)

    def log_density(self, values: Floats) -> float:
        """Without the powers of 2 pi, which the integral over these steps cancels."""
        tied = self.precision[self.precision > 0]
        return float(np.log(tied).sum() - np.sum(self.precision * self.steps(values) ** 2)) / 2
