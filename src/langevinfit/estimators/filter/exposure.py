"""The likelihood of an exposure that was not given.

The filter has a tangent by s, the square of the share of a step for which the shutter is open.
Without inertia, an exposure e also acts as a noise of variance -D e / 3. That is not linear in s,
so it is taken along as a known shift of Lambda.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.estimators.filter.means import mean_D, mean_scale
from langevinfit.model.parameters import Parameters
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.solver import Solver

SHARES = np.linspace(0, 1, 401)
_Z = 1.96  # for 95%


class ExposureLikelihood(NamedTuple):
    """Profile likelihood of the exposure, with the free parameters refitted to first order."""

    gains: Floats  # of log-likelihood, at each of the `SHARES`, if the noise could be negative
    losses: Floats  # because it cannot
    directions: Floats  # (parameters, 3), in which the parameters then move from the estimate
    amounts: Floats  # (3, shares), and how far

    @classmethod
    def of(cls, iterate: Iterate, parameters: Parameters) -> "ExposureLikelihood":
        """About the iterate's last evaluation, which these `parameters` have the values of."""
        return next(cls.each(iterate, parameters))

    @classmethod
    def each(cls, iterate: Iterate, parameters: Parameters) -> Iterator["ExposureLikelihood"]:
        """That of one exposure for all; then, if there are several noises, that of each one's."""
        equations, held = iterate.solved.equations, parameters.holding("exposure").constrained("D")
        free, vector, now = held.free, held.vector, held["exposure"][0]
        unbounded = held.constrained("Lambda").constrained("error_factor")
        estimate, loose = (
            Solver(free, own.constraints).aim(vector, equations) for own in (held, unbounded)
        )
        linear = (SHARES**2 + now) / (2 * np.sqrt(now)) if now else 0.0
        amounts = np.array([1 + 0 * SHARES, SHARES**2 - now, SHARES - linear])
        inverse = equations.inverse(free)
        _, a, b = symmetric.pairs(iterate.data.layout.dim).T
        entries = held.index("Lambda").reshape(-1, len(a))
        variances = np.append(entries[:, a == b], held.index("error_factor"))
        variances, errors = variances[free[variances]], np.zeros(len(free))
        errors[free] = np.sqrt(np.diag(inverse))

        for f, G, outer, noise in _parts(iterate, held):
            # What the filter would see of the two shifts, once the free parameters make up for it.
            seen = np.column_stack([held.selector("exposure")[0], -noise])
            seen[free] -= inverse @ (G @ seen)[free]
            information, score = seen.T @ G @ seen, (f - G @ (loose - vector)) * ~free @ seen
            gains = np.sum(amounts[1:] * (score[:, None] - information @ amounts[1:] / 2), axis=0)
            if (size := np.trace(information)) > 0:
                gains /= max(np.trace(seen.T @ outer @ seen) / size, 1.0)  # for heavy tails
            if iterate.noise_hides_blur:  # what a curved force adds is within the filter's error
                gains[:] = 0.0
            directions = np.column_stack([loose - estimate, seen[:, 0], seen[:, 1] + noise])
            z = (estimate[variances, None] + directions[variances] @ amounts).T / errors[variances]
            yield cls(gains, np.sum(np.minimum(z, 0) ** 2, axis=1) / 2, directions, amounts)

    @property
    def profile(self) -> Floats:
        """The gain of log-likelihood at each share, with no noise below zero."""
        return self.gains - self.losses

    def root(self, beyond: "ExposureLikelihood | None" = None) -> Floats:
        """A root of the mean square error that comes from holding the exposure where it is; or
        only of the part of it that reaches `beyond` that of another.

        It is taken over the two ends of the range of one standard error. For a Gaussian likelihood
        that is the usual error; for a flat one, a 95% interval about one end reaches well past the
        other. If the likelihood has a long tail, the interval is made to reach the end of that.
        """
        widest, covered = self._widest(), np.sum(beyond._widest()[1:] ** 2) if beyond else 0.0
        share = 1 - covered / max(np.sum(widest[1:] ** 2), covered, 1e-300)
        return self.directions @ widest * np.sqrt(share)

    def _widest(self) -> Floats:
        near, far = (
            self.amounts[:, self.allowed(z)] / scale for z, scale in ((1, 2**0.5), (_Z, _Z))
        )
        return max([near, far[:, :1], far[:, 1:]], key=lambda own: np.sum(own[1:] ** 2))

    def allowed(self, z: float = _Z) -> list[int]:
        """The first and the last of the `SHARES` within so many standard errors of the best."""
        return np.flatnonzero(self.profile > self.profile.max() - z**2 / 2)[[0, -1]].tolist()


def _parts(iterate: Iterate, parameters: Parameters) -> Iterator[tuple[Floats, ...]]:
    """The score, information and outer product, and the shift of the parameters by `_smoothing`:
    for the exposure of all the datasets, and then for that of each group with its own noise."""
    f, G, _, _, outer, evaluation, _ = iterate.solved.equations
    assert outer is not None
    smoothing, pick = _smoothing(iterate), parameters.selector("Lambda")
    yield f, G, outer, smoothing @ pick
    count, (e,) = iterate.model.observation.n_noises, parameters.index("exposure")
    f, G, outer = f.copy(), G.copy(), outer.copy()
    groups = np.arange(len(smoothing)) * count // len(smoothing)
    for group in range(count * (count > 1)):
        f[e], G[e], outer[e] = (share[group] for share in evaluation.by_exposure)
        G[:, e], outer[:, e] = G[e], outer[e]
        yield f, G, outer, (groups == group) * smoothing @ pick


def _smoothing(iterate: Iterate) -> Floats:
    """By how much the longest exposure lowers the block "Lambda" that the filter sees."""
    observation, data = iterate.model.observation, iterate.data
    if data.layout.inertia:
        return 0 * iterate.parameters["Lambda"]

    def sums(chunk: Chunk) -> Floats:
        tracks, count = chunk.tracks, observation.n_noises
        group = observation.group_of(tracks.dataset.astype(np.int64))
        each = tracks.lengths * chunk.longest_exposure[tracks.bounds[:-1]], tracks.lengths
        return np.array([np.bincount(group, weights, count) for weights in each])

    total, rows = data.chunks.total(sums)
    D = symmetric.unpack(mean_D(iterate).value)[: data.layout.dim, : data.layout.dim]
    D = symmetric.pack(D) / mean_scale(iterate).value
    D = D * iterate.model.memory.blurred(iterate.values) if iterate.model.memory else D
    return np.outer(total / np.maximum(rows, 1) / 3, D).ravel()
