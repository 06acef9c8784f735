"""What a pass of the filter leaves behind. The next pass linearises the model about it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.points import Covariates, Crowd, Points
from langevinfit.model.initial import InitialLaw
from langevinfit.numerics.algebra import per_point
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.chunks import Chunks


class Gaussian(NamedTuple):
    mean: Floats  # (n, points)
    cov: Floats  # (n, n, points)

    def at(self, rows: Ints) -> Gaussian:
        """A row out of range gets the nearest."""
        return Gaussian(self.mean.take(rows, -1, mode="clip"), self.cov.take(rows, -1, mode="clip"))


class Deviations(NamedTuple):
    """How each track of a chunk differed from the population's mean, in one pass."""

    by_name: dict[str, Floats]  # (tracks,) each, in the user's units
    start: Floats  # (n, tracks), how far that moves the law of the track's first state
    start_slopes: Floats  # (n, theta), the derivative of `start`

    def given_to(self, covariates: Covariates, chunk: Chunk) -> Covariates:
        track = chunk.tracks.track[covariates.rows]
        return covariates._replace(deviations={k: own[track] for k, own in self.by_name.items()})


class Posteriors(NamedTuple):
    """The law of each track's own parameters given its data, in the units of the `Population`."""

    mode: Floats  # (tracks, q)
    nodes: Floats  # (nodes, tracks, q), of a quadrature rule
    weights: Floats  # (nodes, tracks)
    shares: Floats  # (tracks,), what the integral adds to the log density of each row at the mode
    prior: Floats  # (tracks, q), the means before the data, under the parameters of that pass

    def moments(self) -> tuple[Floats, Floats]:
        """The means, (tracks, q), and the covariances, (tracks, q, q)."""
        mean = np.einsum("nt,nta->ta", self.weights, self.nodes)
        return mean, np.einsum("nt,nta,ntb->tab", self.weights, *[self.nodes - mean] * 2)


class Filtered(NamedTuple):
    """The rows of one chunk. Each depends on that row and earlier ones only."""

    state: Gaussian
    innovations: Floats  # (d, rows), whitened from the last axis to the first; 0 where not counted
    log_density: Floats  # (rows,), each row's share of the log-likelihood, before any weight
    # A varying D and neighbours turn the state N(m, P) into N(m + shift, T P T^T), still positive.
    shift: Floats | None = None  # (n, rows)
    T: Floats | None = None  # (n, n, rows)
    crowd: Crowd | None = None  # as it stands at these states
    deviations: Deviations | None = None  # if parameters differ by track
    posteriors: Posteriors | None = None

    def points(self, chunk: Chunk, rows: Mask | Ints) -> Points:
        """The filtered means at these rows, without any modes of a memory."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else np.asarray(rows, np.int64)
        covariates = chunk.covariates(rows)
        if self.deviations:
            covariates = self.deviations.given_to(covariates, chunk)
        if self.crowd:
            covariates = covariates._replace(offset=self.crowd.epoch[rows], crowd=self.crowd)
        return Points(self.state.mean[: chunk.units.layout.size].take(rows, axis=1), covariates)

    def resized(self, law: InitialLaw) -> Filtered:
        """For a state that has another number of modes; those that are new follow this law."""
        if (n := len(self.state.mean)) == (size := len(law.mean)):
            return self
        rows, n = self.state.mean.shape[1], min(n, size)
        mean, cov = per_point(law.mean, rows), per_point(law.cov, rows)
        cov[:n], cov[:, :n] = 0.0, 0.0
        mean[:n], cov[:n, :n] = self.state.mean[:n], self.state.cov[:n, :n]
        return self._replace(state=Gaussian(mean, cov), shift=None, T=None)


class Linearisation(NamedTuple):
    """The points about which a model is linearised: the filtered states of an earlier pass."""

    filtered: Chunks[Filtered]
    sample: Points  # a representative few of them
    least_rate: float = 0.0  # by which that pass chose its substeps

    @classmethod
    def none(cls, data: Dataset) -> Linearisation:
        """For a model with no force, which any point will do for."""
        n = data.layout.size
        state = Gaussian(np.zeros((n, 1)), np.zeros((n, n, 1)))
        filtered = data.chunks.map(lambda _: Filtered(state, np.zeros((0, 0)), np.zeros(0)))
        return cls(filtered, Points(np.zeros((n, 0)), Covariates.given({}, 0)))

    def resampled(self, data: Dataset) -> Linearisation:
        """With a sample of the present filtered states."""
        stride = data.stride()

        def counted(chunk: Chunk, own: Filtered) -> Points:
            return own.points(chunk, chunk.one_in(stride))

        return self._replace(sample=data.sample(counted, self.filtered))
