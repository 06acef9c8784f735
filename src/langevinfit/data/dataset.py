"""All the data of one fit: scaled rows with their masks, in chunks that can be summed anywhere."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from langevinfit.data.chunk import Chunk, Tally
from langevinfit.data.domain import Domain
from langevinfit.data.layout import Layout
from langevinfit.data.neighbours import Geometry
from langevinfit.data.offsets import Offsets, exchanged
from langevinfit.data.points import Covariates, Points
from langevinfit.data.source import Piece, Source
from langevinfit.data.steps import own_steps
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.data.units import Units
from langevinfit.data.usable import Motion, frozen_rows, repeats
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.backends import Allowance
from langevinfit.numerics.chunks import Chunks
from langevinfit.numerics.statistics import SampleMoments, quantiles, representative
from langevinfit.numerics.threads import Resources

MAX_DIM = 20
_ENOUGH = 16_384  # rows, which give a moment or a quantile to about 1%


@dataclass(frozen=True, eq=False)
class Dataset:
    """The rows of all tracks, of one recording or of several. Revising a mask makes a new one."""

    source: Source
    chunks: Chunks[Chunk]
    units: Units
    sizes: Ints  # the rows of each chunk
    usual_dt: tuple[float, float]  # the least and the greatest among the recordings
    domain: Domain | None
    resources: Resources
    allowance: Allowance  # for the filtered states
    offsets: Offsets = ()  # subtracted from the chunks, but not from the source; any drift is first

    @classmethod
    def of(
        cls,
        source: Source | Tracks,
        scale: Layout | Units,
        resources: Resources | None = None,
        domain: Domain | None = None,
    ) -> Dataset:
        """In the units that `scale` gives or, if it is only a layout, in those of the data."""
        source = Source.whole(source) if isinstance(source, Tracks) else source
        if source.outline.dim > MAX_DIM:
            raise InputError(
                f"The tracks have {source.outline.dim} coordinates, and the limit is {MAX_DIM}. If "
                "these are separate particles, make each a track; else choose fewer coordinates."
            )
        pieces, resources = source.pieces, resources or Resources()
        if domain:
            pieces = pieces.map(lambda piece: piece._replace(tracks=domain.prepared(piece.tracks)))
        if all(pieces.ask(lambda piece: np.isnan(piece.tracks.interval).all())):
            raise InputError(
                f"There is no usable step: each of the {source.extent.n_tracks:,} tracks has a "
                "single point. Check the track column, or link the detections first."
            )
        common = pieces.total(lambda piece: repeats(piece.tracks))
        frozen = pieces.map(lambda piece: frozen_rows(piece.tracks, common))
        if isinstance(scale, Layout):
            pieces.total(_motion, frozen).check(source.outline.names)
        units = _standard_units(pieces, frozen, scale) if isinstance(scale, Layout) else scale
        errors = None if source.outline.errors is None else _typical_errors(pieces)

        def scaled(piece: Piece, own: Mask) -> tuple[Chunk, tuple[int, float, float]]:
            chunk = Chunk.of(piece, own, units, errors)
            chunk = chunk.with_neighbours(domain.geometry) if domain and domain.geometry else chunk
            usual, linked = chunk.usual_dt[chunk.tracks.bounds[:-1]], chunk.tracks.lengths > 1
            least = float(usual.min(where=linked, initial=np.inf))
            return chunk, (len(chunk), least, float(usual.max(where=linked, initial=0.0)))

        chunks, found = pieces.change(scaled, frozen)
        (sizes, least, most), room = zip(*found, strict=True), Allowance(resources.memory_bytes / 4)
        usual_dt = min(least), max(most)
        return cls(source, chunks, units, np.array(sizes), usual_dt, domain, resources, room)

    def bind(self, domain: Domain) -> Dataset:
        """The same tracks, unwrapped where a model is periodic, with neighbours if it has pairs."""
        if domain.geometry is None and np.isnan(domain.periods).all():
            return self
        source = self.source.tracks if domain.geometry else self.source
        return Dataset.of(source, self.layout, self.resources, domain)

    def hiding(self, names: tuple[str, ...], origins: Floats, sizes: Floats) -> Dataset:
        """With these hidden coordinates, whose origins and sizes are in the user's units."""
        layout = replace(self.layout, hidden=names)
        units = replace(self.units, layout=layout, hidden=np.array([origins, sizes]))
        return replace(self.revised(lambda chunk: replace(chunk, units=units)), units=units)

    @property
    def joined(self) -> Dataset:
        """In one chunk, in this process. Several chunks are made anew, without their masks."""
        return self if self.chunks.is_whole else self._joined

    @cached_property
    def _joined(self) -> Dataset:
        whole = Dataset.of(self.source.tracks, self.units, self.resources, self.domain)
        return whole.less(self.offsets)

    @property
    def whole(self) -> Chunk:
        """The one chunk of the `joined` data."""
        return self.joined.chunks.whole

    @property
    def layout(self) -> Layout:
        return self.units.layout

    @property
    def geometry(self) -> Geometry | None:
        """None unless particles interact."""
        return self.domain.geometry if self.domain else None

    @property
    def exposure_unknown(self) -> bool:
        """In any recording."""
        return bool(np.isnan(self.source.outline.exposure).any())

    @property
    def has_errors(self) -> bool:
        """Whether each point comes with its own localisation error."""
        return self.source.outline.errors is not None

    @property
    def n_rows(self) -> int:
        return int(self.sizes.sum())

    def stride(self, enough: int = _ENOUGH) -> int:
        """For `Chunk.one_in`, where so many values of each coordinate tell all that matters."""
        return max(int(self.tally.counted.min()) // enough, 1)

    @cached_property
    def tally(self) -> Tally:
        return self.chunks.total(lambda chunk: chunk.tally)

    @property
    def bulky(self) -> Chunks[Chunk]:
        """The chunks, for a step whose results go to disk if they exceed the memory allowed."""
        return self.chunks.within(self.allowance)

    def revised(self, revise: Callable[..., Chunk], *others: Chunks[Any] | list[Any]) -> Dataset:
        """With each chunk replaced by `revise(chunk, *others)`, which sets masks or weights."""
        return replace(self, chunks=self.chunks.map(revise, *others))

    def less(self, offsets: Offsets) -> Dataset:
        """With these offsets subtracted from the positions, in place of any that were."""
        if (old := self.offsets) == offsets:
            return self
        return replace(self.revised(lambda chunk: exchanged(chunk, old, offsets)), offsets=offsets)

    def thinned(self, rows: int, stretches: int) -> Dataset:
        """About so many rows, in so many `stretches` that are spread evenly."""
        return self.stretches(np.arange(stretches) * (self.n_rows // stretches), rows // stretches)

    def stretches(self, starts: Ints, length: int) -> Dataset:
        """So many rows from each start, in the same units. The stretches are not linked, and
        any offsets count as known there."""
        ends = np.cumsum(self.sizes)
        spans = np.array([starts, starts + length]) - (ends - self.sizes)[:, None, None]
        spans = np.clip(spans, 0, self.sizes[:, None, None])
        sizes = np.sum(spans[:, 1] - spans[:, 0], axis=1)
        used = np.flatnonzero(sizes)
        firsts = (np.cumsum(sizes) - sizes)[used].tolist()
        chunks = self.chunks.take(used).map(Chunk.stretches, list(spans[used]), firsts)
        return replace(self, chunks=chunks, sizes=sizes[used], offsets=())

    def over_points(self, question: Callable[[Points], Any]) -> list[Any]:
        """The answers to a question about the measured points of each chunk."""
        return self.chunks.ask(lambda chunk: question(chunk.rough_points()))

    def sample(
        self, pick: Callable[..., Points] = Chunk.rough_points, *others: Chunks[Any]
    ) -> Points:
        """A representative few of the points `pick(chunk, *others)`."""
        found = representative(self.chunks, lambda *values: pick(*values).states, *others)
        places, chosen = map(list, zip(*found, strict=True))
        points = self.gather(lambda *values: pick(*values[:-1]).at(values[-1]), *others, chosen)
        return points.at(np.argsort(np.concatenate(places)))

    def gather(self, pick: Callable[..., Points], *others: Chunks[Any] | list[Any]) -> Points:
        """All of the points `pick(chunk, *others)`, with their covariates and rows in the whole."""
        if self.chunks.is_whole:
            return self.chunks.ask(pick, *others)[0]
        names, unit = ("t", "dataset", *self.source.outline.inputs), self.units.time

        def detached(chunk: Chunk, *values: Any) -> tuple[Any, ...]:
            states, own = pick(chunk, *values)
            return states, chunk.first_row + own.rows, [*map(own.value, names)], own.deviations

        found = self.chunks.ask(detached, *others)
        *parts, each = zip(*found, strict=True)
        states, rows, values = (np.concatenate(part, axis=-1) for part in parts)
        deviations = {key: np.concatenate([own[key] for own in each]) for key in each[0]}
        order = np.argsort(rows)
        known, table = rows[order], dict(zip(names, values[:, order], strict=True))

        def look_up(name: str, at: Covariates) -> Floats:
            return table[name][np.searchsorted(known, at.rows)] + (name == "t") * unit * at.offset

        covariates = Covariates(look_up, rows, np.zeros(len(rows)), deviations=deviations)
        return Points(np.ascontiguousarray(states), covariates)


def _typical_errors(pieces: Chunks[Piece]) -> Floats:
    """The root mean square of each coordinate's usable errors; NaN if it has none.

    Trackers write zero, a negative number or nothing where they could not estimate one.
    """

    def sums(piece: Piece) -> Floats:
        errors = np.asarray(piece.tracks.errors)
        return np.array([np.sum(errors**2, axis=0, where=errors > 0), np.sum(errors > 0, axis=0)])

    total, counts = pieces.total(sums)
    return np.sqrt(total / np.where(counts, counts, np.nan))


def _standard_units(pieces: Chunks[Piece], frozen: Chunks[Mask], layout: Layout) -> Units:
    """From the bulk of the data, so that a wild point cannot push the rest into a corner."""
    low, middle, high = np.transpose(
        [quantiles(pieces, _along(axis), [0.1, 0.5, 0.9], frozen) for axis in range(layout.dim)]
    )
    reach = np.where(high > low, 20 * (high - low), np.inf)

    def moments(piece: Piece, own: Mask) -> tuple[list[SampleMoments], Floats, Floats]:
        bulk = _moving(piece, own)
        bulk[(bulk > (middle + reach)[:, None]) | (bulk < (middle - reach)[:, None])] = np.nan
        if not np.isnan(bulk).any():  # then each track's steps add up to the way from end to end
            tracks, found = piece.tracks, [SampleMoments.of(values[None]) for values in bulk]
            first, last = tracks.bounds[:-1], tracks.bounds[1:] - 1
            spans = np.full(len(bulk), np.sum(tracks.time[last] - tracks.time[first]))
            return found, np.sum(bulk[:, last] - bulk[:, first], axis=1), spans
        steps, spans = own_steps(bulk, piece.tracks.interval)
        found = [SampleMoments.of(values[~np.isnan(values)][None]) for values in bulk]
        return found, np.nansum(steps, axis=1), np.nansum(spans, axis=1)

    found, steps, spans = zip(*pieces.ask(moments, frozen), strict=True)
    axes = [SampleMoments.joined(of_axis) for of_axis in zip(*found, strict=True)]
    return Units(
        layout=layout,
        origin=np.array([axis.mean.item() for axis in axes]),
        length=np.sqrt([axis.squares.item() / axis.size for axis in axes]),
        time=float(quantiles(pieces, lambda piece: piece.tracks.interval, [0.5])[0]),
        mean_velocity=np.sum(steps, axis=0) / np.sum(spans, axis=0),
    )


def _motion(piece: Piece, frozen: Mask) -> Motion:
    return Motion.of(own_steps(_moving(piece, frozen), piece.tracks.interval)[0])


def _moving(piece: Piece, frozen: Mask) -> Floats:
    """The positions, (d, points), without the frozen ones."""
    positions = piece.tracks.positions.T.copy()
    np.copyto(positions, np.nan, where=frozen)
    return positions


def _along(axis: int) -> Callable[[Piece, Mask], Floats]:
    def values(piece: Piece, frozen: Mask) -> Floats:
        own = piece.tracks.positions[:, axis]
        return own[~frozen] if frozen.any() else own

    return values
