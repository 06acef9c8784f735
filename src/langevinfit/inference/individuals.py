"""The tracks of a fitted population one by one: their own values, and their states given those."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.inference.filtered import Filtered, Posteriors
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.per_track import Integral
from langevinfit.inference.smoother import smooth
from langevinfit.numerics.arrays import Floats

_NEGLIGIBLE = 1e-6  # the weight of a node


@dataclass(frozen=True, eq=False)
class Individuals:
    """Of data that are in one chunk. `at_modes` comes from a pass of the `integral`."""

    integral: Integral
    chunk: Chunk
    at_modes: Filtered

    @property
    def _posteriors(self) -> Posteriors:
        assert self.at_modes.posteriors is not None
        return self.at_modes.posteriors

    def estimates(self) -> tuple[Floats, Floats]:
        """The posterior means and standard deviations in the user's units, (tracks, q) each.

        The errors include those of the population's mean and variance, as far as each estimate is
        shrunk towards the population. So they do not vanish with the spread.
        """
        own, law = self.integral.population, self.integral.law
        (mean, cov), phi = self._posteriors.moments(), own.features(self.chunk)
        r = mean - self.integral.prior_means(self.chunk)
        precision = law.precision(r)
        W = np.einsum("taa->ta", precision - precision @ cov @ precision)
        of_prior = (1 + np.sum(phi**2, axis=1))[:, None] / np.abs(W.sum(axis=0))
        of_prior += 2 * np.einsum("tab,tb->ta", precision, r) ** 2 / np.sum(W**2, axis=0)
        shrunk = np.einsum("tab,tb->ta", (cov @ precision) ** 2, of_prior)
        return mean * own.scale, np.sqrt(np.einsum("taa->ta", cov) + shrunk) * own.scale

    def given(self, u: Floats, chunk: Chunk | None = None) -> Linearised:
        """The filter's pass at these values of each track, (tracks, q)."""
        run, chunk = self.integral.run, chunk or self.chunk
        return run.at_values(chunk, run.held(chunk, self.at_modes, u).filtered, u)

    def drawn(self) -> Linearised:
        """The pass at one draw from each track's posterior.

        Under the model the draws are as good as the true values, so the innovations are white and
        of unit size. At the best estimates they would be neither. The random numbers are dealt out
        by the rank of each track's likelihood, so that the order of the tracks does not matter.
        """
        mode, nodes, weights, *_ = self._posteriors
        totals = np.add.reduceat(self.at_modes.log_density, self.chunk.tracks.bounds[:-1])
        chances = np.random.default_rng(0).random(len(mode))[np.argsort(np.argsort(totals))]
        chosen = np.sum(np.cumsum(weights, axis=0)[:-1] < chances, axis=0)
        return self.given(nodes[chosen, np.arange(len(mode))])

    @cached_property
    def smoothed(self) -> tuple[Floats, Floats]:
        """As `smooth` gives them, with each track's own values integrated out."""
        (_, nodes, weights, *_), centre = self._posteriors, self.at_modes.state.mean
        first, second = np.zeros((2, *centre.shape))
        for u, weight in zip(nodes, weights, strict=True):
            mean, deviation = smooth(self.given(u))
            own = weight[self.chunk.tracks.track]
            first += np.where(own > _NEGLIGIBLE, own * (mean - centre), 0.0)
            second += np.where(own > _NEGLIGIBLE, own * ((mean - centre) ** 2 + deviation**2), 0.0)
        return centre + first, np.sqrt(np.maximum(second - first**2, 0.0))

    def fresh(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """New tracks that start as these did: their deviations from the population's mean,
        (tracks, members), and their first states, (tracks, n), both in the user's units."""
        integral, chunk = self.integral, self.chunk
        u = integral.prior_means(chunk)
        r = rng.standard_normal(u.shape) @ integral.law.root.T
        u += r * integral.law.widths(r)
        first_frames = replace(chunk, left_out=chunk.left_out | ~chunk.diffuse)
        mean, deviation = (
            own[:, np.isnan(chunk.dt)] for own in smooth(self.given(u, first_frames))
        )
        states = chunk.units.user_states(mean + deviation * rng.standard_normal(mean.shape))
        own = integral.population
        return ((u - integral.run.mean) * own.scale)[:, own.entries], states.T
