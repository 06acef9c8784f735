"""The law of the parameters that differ from track to track.

The likelihood is conditional on each track's first frames, and those tell of its parameters: a
tether starts near its own centre. So the q values u of a track are Gaussian given features phi of
how it starts, as in Wooldridge's treatment of initial conditions:

    u ~ N(mean + B phi, Sigma)

The features are white over the tracks, so the population as a whole has the covariance
B B^T + Sigma. The means are the parameters' own entries in the blocks "theta" and "D".
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.model.parameters import Block, Values
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Mask
from langevinfit.numerics.constraints import Cone
from langevinfit.terms.per_track import deviation_name

BLOCKS = "track_slopes", "track_cov"  # B and the packed Sigma
MOST_PARAMETERS = 5  # the quadrature has at least 3 to this power of nodes
# Added to Sigma, in units of the variance that one track leaves. No data resolve so little.
_FLOOR = 1e-4


@dataclass(frozen=True, eq=False)
class Features:
    """Functions of how each track starts, white over the tracks that were fitted.

    They are linear in z and log(1 + z^2), where z are the standard scores of `first_frames`. The
    squares are there as a track that starts far out, or fast, tends to be a soft or a hot one.
    """

    centre: Floats  # (n + 1,), of `first_frames`
    width: Floats  # (n + 1,)
    offset: Floats  # (2 n + 2,), of the `raw` features
    mixing: Floats  # (2 n + 2, features)

    def raw(self, chunk: Chunk) -> Floats:
        """(tracks, 2 n + 2). What a track does not show counts as average."""
        z = np.nan_to_num((first_frames(chunk) - self.centre) / self.width)
        return np.hstack([z, np.log1p(z**2)])

    def __call__(self, chunk: Chunk) -> Floats:
        return (self.raw(chunk) - self.offset) @ self.mixing


@dataclass(frozen=True, eq=False)
class Population:
    """Values of u are the user's over `scale`. All else is in the user's units."""

    members: tuple[tuple[int, str], ...]  # 1 for the force or 2 for the diffusion, and the name
    indices: tuple[int, ...]  # of each among the free parameters of its function
    scale: Floats  # (q,), about the error with which one track gives each
    features: Features
    count: int  # of the tracks that have a step
    additive: bool  # whether a track's likelihood is Gaussian in u
    guess: Floats  # (q, d): a track's u is near the mean + guess (its middle - `middle`)
    middle: Floats  # (d,)
    coupling: Floats  # (n, q): the law of a track's first state is moved by coupling (u - `centre`)
    centre: Floats  # (q,)

    @property
    def size(self) -> int:
        return len(self.members)

    @property
    def covariates(self) -> list[str]:
        return [deviation_name(*member) for member in self.members]

    def blocks(self) -> dict[str, Block]:
        slopes = Block(np.zeros(self.size * self.features.mixing.shape[1]))
        cov = Block(symmetric.pack(np.eye(self.size)), (Cone(),))
        return dict(zip(BLOCKS, (slopes, cov), strict=True))

    def slopes(self, values: Values) -> Floats:
        """B, (q, features)."""
        return values["track_slopes"].reshape(self.size, -1)

    def residual(self, values: Values) -> Floats:
        """Sigma, which is kept just clear of zero."""
        return symmetric.clip(symmetric.unpack(values["track_cov"])) + _FLOOR * np.eye(self.size)

    def covariance(self, values: Values) -> Floats:
        """Of u over all the tracks."""
        return self.slopes(values) @ self.slopes(values).T + symmetric.unpack(values["track_cov"])

    def moments(self, mode: Floats, root: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The mean (tracks, q) and the covariance (tracks, q, q) of u, from weights on the nodes."""
        z = self.rule[0]
        mean = weights @ z
        cov = np.tensordot(weights, z[:, None] * z[..., None], 1) - mean[:, None] * mean[..., None]
        return mode + np.einsum("tab,tb->ta", root, mean), root @ cov @ root.mT

    @property
    def order(self) -> int:
        """The quadrature's nodes along each axis. Three are exact for a Gaussian."""
        return 3 if self.additive else {1: 9, 2: 5}.get(self.size, 3)

    @cached_property
    def rule(self) -> tuple[Floats, Floats]:
        """Gauss-Hermite nodes (nodes, q) for a standard normal, and their weights."""
        z, weights = np.polynomial.hermite_e.hermegauss(self.order)
        each = reduce(np.kron, [weights / weights.sum()] * self.size)
        return np.array([*product(z, repeat=self.size)]), each


def informative(chunk: Chunk) -> Mask:
    """The tracks that have a step."""
    return np.add.reduceat(chunk.counted_rows, chunk.tracks.bounds[:-1], dtype=int) > 0


@np.errstate(invalid="ignore", divide="ignore")
def first_frames(chunk: Chunk) -> Floats:
    """(tracks, n + 1): each track's first position, with inertia its first velocity, and the
    logarithm of its number of points. They are in the user's units, and NaN if it has none."""
    tracks, state = (
        chunk.tracks,
        np.full((chunk.units.layout.order, len(chunk.y), chunk.tracks.n_tracks), np.nan),
    )
    for axis, seen in enumerate(chunk.seen & chunk.diffuse):
        rows = np.flatnonzero(seen)
        own, first = np.unique(tracks.track[rows], return_index=True)
        y, time = tracks.positions[rows, axis], tracks.time[rows]
        state[0, axis, own] = y[first]
        if chunk.units.layout.inertia:
            rates = np.where(np.diff(chunk.segment[rows]), np.nan, np.diff(y) / np.diff(time))
            state[1, axis, own] = np.append(rates, np.nan)[first]
    return np.column_stack([*np.concatenate(state), np.log(tracks.lengths)])


def middles(chunk: Chunk) -> Floats:
    """The median of each track's positions in standard units, (tracks, d); NaN if it has none.

    It is of the tracks as they were given, whatever has become of the chunk's own positions.
    """
    tracks, first, found = chunk.tracks, chunk.tracks.bounds[:-1], []
    for values in tracks.positions.T:
        ordered = values[np.lexsort((values, tracks.track))]
        last = np.maximum(np.add.reduceat(~np.isnan(values), first, dtype=int) - 1, 0)
        found.append((ordered[first + last // 2] + ordered[first + (last + 1) // 2]) / 2)
    return (np.transpose(found) - chunk.units.origin) / chunk.units.length
