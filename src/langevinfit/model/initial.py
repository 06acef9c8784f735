"""The law of each segment's first state.

With measurement noise, the error of that state is correlated with its position: a point seen far
out is more often a nearer one, misplaced. On short tracks this would pass for a force.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from langevinfit.model.hermite import Hermite
from langevinfit.model.parameters import Block
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import per_point, product, sandwich
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.constraints import Cone
from langevinfit.numerics.simd import aligned

_MEAN_PRIOR, _COV_PRIOR = 2.0, 1.0  # wide, for weights that are of order one
_NUDGE = 1e-5  # standard deviations


@dataclass(frozen=True, eq=False)
class InitialLaw:
    """A Gaussian that holds just before the first exposure, and a correction for the true shape.

    If the true density is the Gaussian times exp(psi), Tweedie's formula moves a state known as
    N(m, P) to m + P grad psi, with covariance P + P psi'' P. Here psi is a polynomial with the
    weights "initial_mean", and psi'' a separate constant, "initial_cov".
    """

    mean: Floats
    cov: Floats
    noise: Floats  # a typical Lambda: how well the first frames locate the state
    degree: int = 0  # of psi; 0 for no correction
    inertia: bool = False  # then the velocities follow the positions in the state
    bounded: bool = True  # whether far states are drawn in before psi is taken
    # If it depends on parameters, the derivatives of its mean and covariance by named tangents.
    tangents: Mapping[str, tuple[Floats, Floats]] = field(default_factory=dict)

    @cached_property
    def _shape(self) -> Hermite:
        """The basis of psi, which must span the first known states. With inertia those are a step
        further on, so they spread that far even if all tracks leave one point."""
        cov, d = self.cov.copy(), len(self.noise)
        if self.inertia:
            cov[:d, :d] += symmetric.clip(cov[d : 2 * d, d : 2 * d] - cov[:d, :d])
        return Hermite(self.mean, cov, self.degree, margin=1.5 if self.bounded else np.inf)

    def quadratic(self) -> "InitialLaw":
        """With a correction that leaves it Gaussian."""
        return replace(self, degree=2, bounded=False) if self.degree >= 2 else self

    def extended(self, size: int) -> tuple[Floats, Floats]:
        """Its mean and covariance for so many components. Those past the state are averages over
        an exposure, and repeat the state's."""
        pick = np.arange(size) % len(self.mean)
        return self.mean[pick], self.cov[pick[:, None], pick]

    def with_tangents(
        self, moves: Mapping[str, Floats], wide: int, narrow: int
    ) -> tuple[Floats, Floats]:
        """Its mean and covariance with so many tangents each, in which place 0 holds the value.

        `moves` says how far each tangent moves each of the law's own `tangents`, (those, wide).
        """
        found = aligned((*self.mean.shape, wide)), aligned((*self.cov.shape, narrow))
        for name in filter(moves.__contains__, self.tangents):
            for total, slope in zip(found, self.tangents[name], strict=True):
                if len(moves[name]):
                    total += np.dot(slope, moves[name][: slope.shape[-1], : total.shape[-1]])
        found[0][..., 0], found[1][..., 0] = self.mean, self.cov
        return found

    def blocks(self) -> dict[str, Block]:
        if not self.degree:
            return {}
        narrowest = symmetric.pack(-0.9 * np.eye(len(self.mean)))
        return {
            "initial_mean": Block(np.zeros(len(self._shape)), precision=_MEAN_PRIOR**-2),
            "initial_cov": Block(0 * narrowest, (Cone(floor=narrowest),), _COV_PRIOR**-2),
        }

    def directions(self, mean: Floats, cov: Floats) -> tuple[Floats, Floats]:
        """How the two blocks move each state N(mean, cov).

        The shapes are (n, weights, points) for its mean, and (n, n, coordinates, points) for its
        covariance.
        """
        lever = product(cov, per_point(self._shape.whiten.T, mean.shape[1]))
        # A state may be known less well than the prior says. Its covariance must stay positive.
        relative = np.tensordot(self._shape.whiten, lever, axes=1)
        lever /= np.maximum(np.sum(relative**2, axis=(0, 1)), 1.0) ** 0.25
        unit = per_point(symmetric.generators(len(mean)), mean.shape[1])
        return product(cov, self._shape.gradients(mean, cov)), sandwich(lever, unit)

    def slopes(self, weights: Floats, mean: Floats, cov: Floats) -> Floats:
        """How the move that these weights give each state changes as the whole law is shifted,
        (n, n, points). The state follows the law as far as the `noise` leaves it unknown."""
        nudges = _NUDGE * np.sqrt(np.diag(self.cov))
        here, *moved = (
            weights @ self._shape.gradients(mean + own[:, None], cov)
            for own in (0 * nudges, *np.diag(nudges))
        )
        left = np.linalg.solve(
            self.cov + np.pad(self.noise, (0, len(mean) - len(self.noise))), self.cov
        ).T
        by_mean = np.stack([own - here for own in moved], axis=1) / nudges[:, None]
        return -product(cov, np.einsum("ijp,jk->ikp", by_mean, left))
