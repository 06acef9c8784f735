"""The filter over one chunk at given values of each track's own parameters, summed by track."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.discretise.equation import Want
from langevinfit.inference.chains import Turn
from langevinfit.inference.filtered import Deviations, Filtered
from langevinfit.inference.forward import Slopes
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.steps import Steps, Table, tangent_places
from langevinfit.inference.sums import Sums
from langevinfit.inference.sweep import _WILDEST, Sweep
from langevinfit.model.diffusion import FunctionDiffusion
from langevinfit.model.parameters import Parameters
from langevinfit.model.population import Population
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics.arrays import Floats, Ints


class Pass(NamedTuple):
    """T counts the filter's tangents."""

    filtered: Filtered
    log_likelihood: Floats  # (tracks,); minus infinity where it is not a number
    score: Floats  # (tracks, T)
    information: Floats  # (tracks, q, T), the rows of Fisher's that belong to the track's own
    sums: dict[int, Sums]  # by dataset
    lost: int  # rows
    substeps: int


def own_parameters(
    model: StateSpaceModel, parameters: Parameters, population: Population
) -> tuple[Floats, Floats]:
    """The rows (q, parameters) that pick the means of u, and directions that move each alone."""
    functions = {1: ("theta", model.drift)}
    if isinstance(model.diffusion, FunctionDiffusion):
        functions[2] = "D", model.diffusion.function
    rows, directions = np.zeros((2, population.size, len(parameters.vector)))
    each = zip(population.entries, population.members, population.indices, strict=True)
    for j, (rank, _), place in each:
        block, function = functions[rank]
        if not rows[j].any():  # a shared mean is read from the force
            rows[j, parameters.index(block)] = function.to_user[place]
        directions[j, parameters.index(block)] = function.from_user(
            np.eye(function.n_params)[place]
        )
    return rows / population.scale[:, None], directions * population.scale[:, None]


@dataclass(frozen=True, eq=False)
class TrackFilter:
    """Runs on any chunk, wherever it is kept."""

    population: Population
    linear: Callable[[Chunk, Filtered], Linearised]
    mean: Floats  # (q,)
    by_theta: Floats  # (q, theta), its derivative
    B: Floats  # (q, features)
    want: Want
    at: dict[str, slice]
    along: Floats  # (T, q), how each of u moves the tangents

    def at_values(self, chunk: Chunk, about: Filtered, u: Floats) -> Linearised:
        """The model with the values u, (tracks, q), linearised about these states."""
        own, state = self.population, chunk.units.state[:, None]
        by_name = own.deviations(u - self.mean)
        away = u * own.scale - own.centre
        slopes = own.coupling * own.scale @ self.by_theta / state
        if own.anchor is not None:
            away = (u - self.mean + own.features(chunk) @ (own.anchor - self.B).T) * own.scale
        start = own.coupling @ away.T / state
        return self.linear(chunk, about._replace(deviations=Deviations(by_name, start, slopes)))

    def __call__(
        self, chunk: Chunk, about: Filtered, u: Floats, weights: Floats | None = None
    ) -> Pass:
        """With derivatives. `weights` multiply each track's share of the sums."""
        if weights is not None:
            own = weights[chunk.tracks.track] * (1.0 if chunk.weights is None else chunk.weights)
            chunk = _weighted(chunk, own)
        along = self.along[
            :, : None if weights is None or self.population.anchor is not None else 0
        ]
        return _TrackSweep(self.at_values(chunk, about, u), self.want, self.at, along).by_track()

    def held(self, chunk: Chunk, about: Filtered, u: Floats) -> Pass:
        """Without derivatives."""
        want, at = Want.HELD | self.want & Want.SKEW, tangent_places(defaultdict(int))
        return _TrackSweep(self.at_values(chunk, about, u), want, at, np.zeros((1, 0))).by_track()


def _weighted(chunk: Chunk, weights: Floats) -> Chunk:
    """It keeps the masks that are already worked out."""
    new = replace(chunk, weights=weights)
    vars(new).update({key: own for key, own in vars(chunk).items() if key != "weights"})
    return new


class _TrackSweep(Sweep):
    """Also sums by track, without the weights, and with no Python for each track."""

    def __init__(
        self, linearised: Linearised, want: Want, at: dict[str, slice], along: Floats
    ) -> None:
        super().__init__(linearised, want, at, linearised.chunk.dataset)
        self._along, self._parts = along, dict[int, tuple[Ints, Floats, Floats]]()

    def by_track(self) -> Pass:
        linearised, (found, sums, lost) = self._linearised, self.run(np.inf)
        assert found is not None
        tracks, (size, q) = linearised.chunk.tracks, self._along.shape
        score, information = np.zeros((tracks.n_tracks, size)), np.zeros((tracks.n_tracks, q, size))
        for _, (track, own, rows) in sorted(self._parts.items()):
            score[track] += own
            information[track] += rows
        total = np.add.reduceat(found.log_density, tracks.bounds[:-1])
        sound = np.isfinite(total) & np.isfinite(score).all(axis=1)
        score[~sound], information[~sound], total[~sound] = 0.0, 0.0, -np.inf
        found = found._replace(deviations=linearised.about.deviations)
        return Pass(
            found, total, score, information, sums, lost, linearised.discretiser.most_substeps
        )

    def _recur(self, turn: Turn, steps: Steps | Table) -> Slopes:
        slopes, chunk, along = (
            super()._recur(turn, steps),
            self._linearised.chunk,
            self._along,
        )
        if Want.HELD in self._want:
            return slopes
        (size, q), track, scores = along.shape, chunk.tracks.track[turn.block], slopes.scores
        if self._linearised.model.diffusion.varies:
            scores = scores / np.maximum(slopes.square / _WILDEST**2, 1.0)[:, None]
        present, first = np.unique(track, return_index=True)
        information = np.zeros((len(present), q, size))
        for part, share in ((slopes.d_mean[..., 1:size], 1.0), (slopes.d_log[..., 1:size], 0.5)):
            own = slice(1, 1 + part.shape[2])
            part = part.reshape(len(track) * len(chunk.y), -1)
            for j, lever in enumerate((part @ along[own]).T * share):
                information[:, j, own] += np.add.reduceat(
                    lever[:, None] * part, first * len(chunk.y)
                )
        total = np.add.reduceat(scores[:, :size], first)
        total[:, 0] = 0.0
        self._parts[turn.block.start] = present, total, information
        if chunk.weights is not None:  # a track with no weight may hold anything
            for part in slopes[:3]:
                part[~np.isfinite(part)] = 0.0
        return slopes
