"""The right-hand side of the equation of motion, at one stage of a step."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from langevinfit import symmetric
from langevinfit.algebra import add_terms, cholesky, contiguous
from langevinfit.arrays import Floats, Ints
from langevinfit.models.protocol import Field, Local, When

_FLOOR = 1e-7  # of the typical D


class Diffusion(NamedTuple):
    """A model of D at given parameters."""

    field: Field
    entries: Ints
    n_params: int
    typical: Floats  # (d, d)

    def weigh(self, response: Floats, packed: Floats, terms: Floats) -> tuple[Floats, Floats]:
        """A covariance and its derivatives by the parameters, given its `response` to each
        coordinate of D, (N, N, coordinates, points)."""
        size, _, coordinates, points = response.shape
        slopes = np.zeros((size * size, self.n_params, points))
        add_terms(slopes, response.reshape(-1, coordinates, points), terms, self.entries)
        value = np.einsum("ijmk,mk->ijk", response, self.positive(packed))
        return value, slopes.reshape(size, size, -1, points)

    def positive(self, packed: Floats) -> Floats:
        """A cloud may reach past the data, to where the model turns negative."""
        matrices, floor = symmetric.unpack(packed), _FLOOR * self.typical[..., None]
        bad = np.flatnonzero(~cholesky(matrices - floor)[1] & np.isfinite(packed).all(axis=0))
        if not bad.size:
            return packed
        matrices[..., bad] = symmetric.clip((matrices - floor)[..., bad].T).T + floor
        return symmetric.pack(matrices)


class Stage(NamedTuple):
    z: Floats  # (N,)
    spread: Floats  # (N, N)
    force: Local
    noise: Local | None  # a varying D, packed


@dataclass(frozen=True)
class Drift:
    """dz/dt for z = x or (x, v), followed by d states that average x if `z` has room for them."""

    field: Field
    entries: Ints
    n_params: int
    dim: int
    underdamped: bool
    curvature: bool = True  # whether the force is averaged over the cloud
    diffusion: Diffusion | None = None  # takes the place of any constant D

    @property
    def size(self) -> int:
        return self.dim * (1 + self.underdamped)

    @property
    def forced(self) -> slice:
        """The components on which the force and the noise act."""
        return slice(self.size - self.dim, self.size)

    def stage(self, z: Floats, spread: Floats, when: When, terms: bool) -> Stage:
        n = self.size
        cloud = contiguous(spread[:n, :n]) if self.curvature else np.zeros((n, *z[:n].shape))
        noise = self.diffusion.field(z[:n], cloud, when, True) if self.diffusion else None
        return Stage(z, spread, self.field(z[:n], cloud, when, terms), noise)
