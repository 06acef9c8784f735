"""The tracks as they were given, in pieces of a size that is easy to hold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from langevinfit.data.detections.inputs import Series
from langevinfit.data.tracks.files import Files
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Ints
from langevinfit.numerics.backends import backend_for
from langevinfit.numerics.chunks import Chunks

# A piece's filtered states hold about this many numbers, unless that leaves it very few rows.
PIECE_NUMBERS, FEWEST_ROWS = 1 << 22, 100_000


class Piece(NamedTuple):
    """Successive rows. Datasets keep the numbers that they have in the whole."""

    tracks: Tracks
    first_row: int = 0  # in the whole
    first_track: int = 0
    continued: bool = False  # whether its first track began in the piece before


class Extent(NamedTuple):
    n_points: int
    n_tracks: int
    longest: int  # track, in points
    duration: float

    @classmethod
    def of(cls, tracks: Tracks) -> Extent:
        duration = np.sum(tracks.interval, where=~np.isnan(tracks.interval))
        return cls(tracks.n_points, tracks.n_tracks, int(tracks.lengths.max()), float(duration))


_Description = tuple[Tracks, Extent, Ints]  # the outline of some tracks, and their pieces' edges


@dataclass(frozen=True, eq=False)
class Source:
    pieces: Chunks[Piece]
    outline: Tracks  # has the names, units, datasets and inputs, but perhaps few of the points
    extent: Extent
    read: Callable[[], Tracks]
    recordings: Chunks[Tracks]  # undivided: those of each file on a worker, and else all together

    @classmethod
    def of(cls, tracks: Tracks, inertia: bool) -> Source:
        edges = _edges(tracks, inertia)
        pieces = [_piece(Piece(tracks), start, stop) for start, stop in pairwise(edges)]
        return cls(
            Chunks.of(pieces), tracks, Extent.of(tracks), lambda: tracks, Chunks.of([tracks])
        )

    @classmethod
    def whole(cls, tracks: Tracks) -> Source:
        return cls(
            Chunks.of([Piece(tracks)]),
            tracks,
            Extent.of(tracks),
            lambda: tracks,
            Chunks.of([tracks]),
        )

    @classmethod
    def on_workers(cls, files: Files, inertia: bool, executor: Any) -> Source:
        paths = Chunks.of(files.paths, backend_for(executor))
        loaded, found = paths.change(lambda path: _described(files.read_one(path), inertia))
        if (aligned := files.following(found[0][0])) is not files:
            return cls.on_workers(aligned, inertia, executor)
        return cls._divided(loaded, found, files.read)

    @classmethod
    def _divided(
        cls, loaded: Chunks[Tracks], found: list[_Description], read: Callable[[], Tracks]
    ) -> Source:
        outlines, extents, edges = zip(*found, strict=True)
        outline = Tracks.concat(outlines)
        points, tracks, longest, durations = zip(*extents, strict=True)
        extent = Extent(sum(points), sum(tracks), max(longest), sum(durations))
        sizes = points, tracks, [own.n_datasets for own in outlines]
        rows, before, datasets = (np.cumsum([0, *own]).tolist() for own in sizes)
        plan = [(file, *span) for file, own in enumerate(edges) for span in pairwise(own)]
        held = [name for name, series in outline.inputs.items() if series.held]
        has_errors = outline.errors is not None

        def piece(tracks: Tracks, place: tuple[int, int, int]) -> Piece:
            file, start, stop = place
            tracks = replace(tracks.hold(*held), dataset=tracks.dataset + datasets[file])
            if has_errors and tracks.errors is None:
                tracks = replace(tracks, errors=np.full_like(tracks.positions, np.nan))
            return _piece(Piece(tracks, rows[file], before[file]), start, stop)

        pieces = loaded.take(file for file, *_ in plan).map(piece, plan)
        return cls(pieces, outline, extent, read, loaded)

    def with_at_most(self, n_tracks: int) -> Source:
        """With each piece divided between tracks, until none has more than so many."""

        def edges(piece: Piece) -> list[int]:
            bounds, count = piece.tracks.bounds, -(-piece.tracks.n_tracks // n_tracks)
            return bounds[(len(bounds) - 1) * np.arange(count + 1) // count].tolist()

        each = enumerate(self.pieces.ask(edges))
        plan = [(place, span) for place, own in each for span in pairwise(own)]
        pieces, spans = self.pieces.take(place for place, _ in plan), [span for _, span in plan]
        return replace(self, pieces=pieces.map(lambda own, span: _piece(own, *span), spans))

    def ask_recordings(self, question: Callable[[Tracks, int], Any]) -> list[Any]:
        """The answers for each of the `recordings`, given the index of its first dataset."""
        return self.recordings.ask(question, self._first_datasets)

    def revised(self, revise: Callable[[Tracks, int], Tracks], inertia: bool) -> Source:
        """With each of them replaced by such an answer, which must treat each dataset alone."""
        if self.pieces.is_here:
            return Source.of(revise(self.tracks, 0), inertia)
        loaded, found = self.recordings.change(
            lambda tracks, first: _described(revise(tracks, first), inertia), self._first_datasets
        )
        return self._divided(loaded, found, lambda: revise(self.tracks, 0))

    @cached_property
    def _first_datasets(self) -> list[int]:
        return np.cumsum([0, *self.recordings.ask(lambda own: own.n_datasets)])[:-1].tolist()

    @cached_property
    def tracks(self) -> Tracks:
        """All of them, in this process."""
        tracks = self.read()
        if not self.pieces.is_here and Extent.of(tracks)[:3] != self.extent[:3]:
            raise InputError("The files have changed since they were fitted. Fit them again.")
        return tracks


def _described(tracks: Tracks, inertia: bool) -> tuple[Tracks, _Description]:
    return tracks, (_outline(tracks), Extent.of(tracks), _edges(tracks, inertia))


def _edges(tracks: Tracks, inertia: bool) -> Ints:
    """The rows at which pieces meet. Short datasets go together, and others are divided alone."""
    size = tracks.dim * (1 + inertia)
    most, edges = max(PIECE_NUMBERS // (size + size**2), FEWEST_ROWS), [0]
    for start, stop in pairwise(tracks.dataset_bounds.tolist()):
        if stop - edges[-1] > most and start > edges[-1]:
            edges.append(start)
        if stop - start > most:
            count = -(-(stop - start) // most)
            even = start + (stop - start) * np.arange(1, count + 1) // count
            between = tracks.bounds[np.searchsorted(tracks.bounds, even)]
            edges += np.where(between - even < most / 2, between, even).tolist()
    return np.unique([*edges, tracks.n_points])


def _piece(whole: Piece, start: int, stop: int) -> Piece:
    """These rows of a piece, sharing its memory."""
    if stop - start == (tracks := whole.tracks).n_points:
        return whole
    first = int(np.searchsorted(tracks.bounds, start, "right")) - 1
    last = int(np.searchsorted(tracks.bounds, stop))
    rows, continued = slice(start, stop), bool(tracks.bounds[first] < start)
    interval = tracks.interval[rows]
    own = replace(
        tracks,
        positions=tracks.positions[rows],
        errors=None if tracks.errors is None else tracks.errors[rows],
        time=tracks.time[rows],
        frame=tracks.frame[rows],
        interval=np.append(np.nan, interval[1:]) if continued else interval,
        bounds=np.clip(tracks.bounds[first : last + 1], start, stop) - start,
        labels=tracks.labels[first:last],
        dataset=tracks.dataset[first:last],
        exposure=tracks.exposure[first:last],
        inputs={name: series.between(first, last) for name, series in tracks.inputs.items()},
    )
    return Piece(own, whole.first_row + int(start), whole.first_track + first, continued)


def _outline(tracks: Tracks) -> Tracks:
    """One empty row for each dataset."""
    firsts = np.flatnonzero(np.diff(tracks.dataset, prepend=-1))
    rows, nothing = np.arange(len(firsts)), np.full((len(firsts), tracks.dim), np.nan)

    def sketch(series: Series) -> Series:
        knots = np.arange((1 + series.varies) * len(rows), dtype=np.float64)
        return Series(knots, knots, (1 + series.varies) * np.arange(len(rows) + 1), series.held)

    return replace(
        tracks,
        positions=nothing,
        errors=None if tracks.errors is None else nothing,
        time=nothing[:, 0],
        frame=rows,
        interval=nothing[:, 0],
        bounds=np.arange(len(rows) + 1),
        labels=tuple(tracks.labels[index] for index in firsts),
        dataset=rows,
        exposure=tracks.exposure[firsts],
        inputs={name: sketch(series) for name, series in tracks.inputs.items()},
    )
