"""The law of the parameters that differ from track to track.

The likelihood is conditional on each track's first frames, and those tell of its parameters: a
tether starts near its own centre. So the q values u of a track are Gaussian given features phi of
how it starts, as in Wooldridge's treatment of initial conditions:

    u = mean + B phi + r

The features are white over the tracks, so the population has the covariance B B^T + Cov(r). The
means are the parameters' own entries in the blocks "theta" and "D".

A *location*, such as a centre, moves or offsets the force; any other parameter is a *shape*. A hot
or soft track starts farther from its centre. So r is N(0, Sigma) for the shapes, and given those,
it is N(0, Sigma exp(tilt . r)) for the locations.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from math import prod

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.model.parameters import Block, Parameters
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.constraints import Cone
from langevinfit.terms.family import Family
from langevinfit.terms.per_track import deviation_name

BLOCKS = "track_slopes", "location_cov", "shape_cov", "track_tilt"  # B, each packed Sigma, tilt
MOST_PARAMETERS = 5  # the quadrature has at least 3 to this power of nodes
ENOUGH_TRACKS = 30.0  # at which their scatter counts as much as what the model says of it
# Added to Sigma, in units of the variance that one track leaves. No data resolve so little.
_FLOOR = 1e-4
_MOST_NODES, _SHORT = 250, 8  # the second is in steps to a track
_TILT = 4.0  # the width of its prior, times the root of a track's steps; log D calls for about 1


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

    # 1 for the force or 2 for the diffusion, and the name. Each is an entry of u; but last come the
    # diffusion's copies of the `shared` ones, which take the entries of the force's.
    members: tuple[tuple[int, str], ...]
    indices: tuple[int, ...]  # of each among the free parameters of its function
    scale: Floats  # (q,), about the error with which one track gives each
    features: Features
    count: int  # of the tracks that have a step
    steps: float  # their mean number of steps
    locations: tuple[bool, ...]  # (q,)
    linear: bool  # whether a track's likelihood is Gaussian in its locations
    guess: Floats  # (q, d): a track's u is near the mean + guess (its middle - `middle`)
    middle: Floats  # (d,)
    coupling: Floats  # (n, q): the law of a track's first state is moved by coupling (u - `centre`)
    centre: Floats  # (q,)
    # The place that u stands for may depend on other parameters, as that of f does in f - k x. The
    # coupling would then hold k where it is. So it acts on r alone, and on this B, which is held.
    anchor: Floats | None = None
    shared: int = 0  # how many of the members are such copies

    @property
    def size(self) -> int:
        return len(self.members) - self.shared

    @cached_property
    def entries(self) -> list[int]:
        """The place in u of each member."""
        copies = self.members[self.size :]
        return [*range(self.size), *(self.members.index((1, name)) for _, name in copies)]

    @property
    def covariates(self) -> list[str]:
        return [deviation_name(*member) for member in self.members]

    @cached_property
    def kinds(self) -> tuple[Ints, Ints]:
        """The places in u of the locations, and of the shapes."""
        return np.flatnonzero(self.locations), np.flatnonzero(np.logical_not(self.locations))

    def deviations(self, away: Floats) -> dict[str, Floats]:
        """The `covariates`, for values that lie this far from the mean of u, (points, q)."""
        return dict(zip(self.covariates, (away * self.scale).T[self.entries].copy(), strict=True))

    def blocks(self) -> dict[str, Block]:
        slopes = Block(np.zeros(self.size * self.features.mixing.shape[1]))
        covs = (Block(np.zeros(symmetric.count(len(own))), (Cone(),)) for own in self.kinds)
        tilted = any(self.locations) and self.count >= ENOUGH_TRACKS
        tilt = Block(np.zeros(len(self.kinds[1]) * tilted), precision=self.steps / _TILT**2)
        found = zip(BLOCKS, (slopes, *covs, tilt), strict=True)
        return {name: block for name, block in found if block.value.size}

    def prior(self, parameters: Parameters) -> "Prior":
        generators, tilt = [], np.zeros(self.size)
        for own in self.kinds:
            pick = np.eye(self.size)[own]
            unit = symmetric.generators(len(own))
            generators.append(np.einsum("abm,ac,bd->cdm", unit, pick, pick))
        tilts = self.kinds[1][: len(parameters["track_tilt"])]
        tilt[tilts], unit = parameters["track_tilt"], np.concatenate(generators, axis=-1)
        Sigma = unit @ np.append(parameters["location_cov"], parameters["shape_cov"])
        B = parameters["track_slopes"].reshape(self.size, self.features.mixing.shape[1])
        return Prior(B, Sigma, tilt, np.array(self.locations), unit, tilts)

    @property
    def orders(self) -> tuple[int, int]:
        """The quadrature's nodes for each location, and for each shape. Three are exact for a
        Gaussian; a likelihood that is lopsided, as that of log D on a few steps, takes more."""
        sizes, most = [len(own) for own in self.kinds], 5
        if self.size == 1:
            most = 15 if self.steps < _SHORT else 9
        choices = (3 if self.linear else most, most), (3, most), (3, 3)
        return next(own for own in choices if prod(map(pow, own, sizes)) <= _MOST_NODES)


@dataclass(frozen=True, eq=False)
class Prior:
    """The law of r at given parameters. Its methods take r as (tracks, q)."""

    B: Floats  # (q, features)
    Sigma: Floats  # (q, q)
    tilt: Floats  # (q,)
    locations: Mask
    generators: Floats  # (q, q, coordinates), the derivatives of Sigma
    tilts: Ints  # the entries of the tilt that are fitted

    @cached_property
    def root(self) -> Floats:
        """Of Sigma, which is kept just clear of zero."""
        floor = _FLOOR * np.eye(len(self.Sigma))
        return np.asarray(np.linalg.cholesky(symmetric.clip(self.Sigma) + floor), float)

    @cached_property
    def inverse(self) -> Floats:
        return np.asarray(np.linalg.inv(self.root @ self.root.T), float)

    @property
    def covariance(self) -> Floats:
        """Of u over all the tracks."""
        widened = np.exp(self.locations * (self.tilt @ self.Sigma @ self.tilt) / 4)
        return self.B @ self.B.T + self.Sigma * np.outer(widened, widened)

    def widths(self, r: Floats) -> Floats:
        """The factors on the standard deviations."""
        return np.exp(np.outer(r @ self.tilt / 2, self.locations))

    def precision(self, r: Floats) -> Floats:
        """(tracks, q, q), with the widths held."""
        widths = self.widths(r)
        return self.inverse / widths[:, None] / widths[..., None]

    def log_density(self, r: Floats) -> Floats:
        """Less the constant of a standard normal."""
        own = r / (widths := self.widths(r))
        volume = np.log(widths * np.diag(self.root)).sum(axis=1)
        return -np.sum(own @ self.inverse * own, axis=1) / 2 - volume

    def scores(self, r: Floats) -> tuple[Floats, Floats]:
        """By the mean of u, (tracks, q); and by Sigma and then the tilt."""
        pulled = (own := r / (widths := self.widths(r))) @ self.inverse
        by_width = ((pulled * own - 1) @ self.locations)[:, None] / 2
        by_Sigma = np.tensordot(pulled[:, None] * pulled[..., None] - self.inverse, self.generators)
        by_mean = pulled / widths - by_width * self.tilt
        return by_mean, np.hstack([by_Sigma / 2, by_width * r[:, self.tilts]])

    def curvature(self, r: Floats) -> Floats:
        """Minus the derivative of both `scores` by the mean, Sigma and the tilt, (tracks, m, m)."""
        pulled = (own := r / (widths := self.widths(r))) @ self.inverse
        (count, q), unit, located = r.shape, self.generators, pulled * self.locations
        moved = np.einsum("abm,tb->tam", unit, pulled)
        size, turned = q + unit.shape[-1], np.einsum("ab,bcm->mac", self.inverse, unit)
        # First at fixed widths; then what goes through tilt . r, which has these slopes.
        found = np.zeros((count, size + len(self.tilts), size + len(self.tilts)))
        lever = np.concatenate([np.eye(q) / widths[:, None], moved], axis=2)
        found[:, :size, :size] = lever.mT @ self.inverse @ lever
        found[:, q:size, q:size] -= np.einsum("mab,nba->mn", turned, turned) / 2
        if not self.tilts.size:
            return found
        slopes = np.hstack([0 * r - self.tilt, 0 * moved[:, 0], r[:, self.tilts]])
        with_Sigma = np.einsum("ta,tam->tm", located, moved) / 2
        square = np.sum(located * own, axis=1, keepdims=True)
        cross = (
            np.hstack([located / widths, with_Sigma, 0 * r[:, self.tilts]]) + square * slopes / 4
        )
        half = cross[..., None] * slopes[:, None]
        half[:, self.tilts, size + np.arange(len(self.tilts))] += (
            square - self.locations.sum()
        ) / 2
        return found + half + half.mT

    def changes(self, r: Floats) -> Floats:
        """The derivatives of each track's covariance by Sigma and the tilt, (tracks, q, q, ...)."""
        widths = self.widths(r)
        by_Sigma = (widths[:, None] * widths[..., None])[..., None] * self.generators
        located = self.Sigma * self.locations * widths[..., None] ** 2
        by_tilt = located[..., None] * r[:, None, None, self.tilts]
        return np.concatenate([by_Sigma, by_tilt], axis=-1)


def members_of(force: Family, diffusion: Family | None) -> tuple[tuple[tuple[int, str], ...], int]:
    """`Population.members` for these models, and how many of them are `shared`."""
    own, shared = (diffusion.per_track, diffusion.shared) if diffusion else ((), ())
    last = [(2, name) for name in sorted(own, key=shared.__contains__)]
    return (*((1, name) for name in force.per_track), *last), len({*own} & {*shared})


@cache
def gauss_hermite(order: int, dim: int) -> tuple[Floats, Floats]:
    """The nodes, (nodes, dim), of a rule for a standard normal, and their weights."""
    z, weights = np.polynomial.hermite_e.hermegauss(order)
    nodes = np.array([*product(z, repeat=dim)]).reshape(order**dim, dim)
    return nodes, np.array([prod(own) for own in product(weights / weights.sum(), repeat=dim)])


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
