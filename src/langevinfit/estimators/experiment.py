"""All the data of one fit, as recordings in common standard units."""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.errors import InputError
from langevinfit.estimators.recording import Recording, own_steps
from langevinfit.estimators.source import Piece, Source
from langevinfit.estimators.usable import Motion, frozen_rows, repeats
from langevinfit.models.crowd import Geometry, Neighbours
from langevinfit.models.pairs.coupling import TURNING
from langevinfit.models.protocol import Sites, When
from langevinfit.models.psf import PSF
from langevinfit.models.states import state_names
from langevinfit.models.units import Units
from langevinfit.parts.parts import Parts
from langevinfit.parts.statistics import Spread, quantiles, representative
from langevinfit.tracks.frames import with_missed_frames
from langevinfit.tracks.tracks import Tracks
from langevinfit.tracks.wrapping import unwrapped

MAX_DIM = 20


@dataclass(frozen=True, eq=False)
class Experiment:
    source: Source
    parts: Parts[Recording]
    units: Units
    sizes: Ints  # the rows of each part
    usual_dt: tuple[float, float]  # the least and the greatest among the datasets
    psf: PSF | None = None  # the model that it was `suited` to

    @classmethod
    def of(
        cls, source: Source, underdamped: bool, units: Units | None = None, psf: PSF | None = None
    ) -> Experiment:
        if source.outline.dim > MAX_DIM:
            raise InputError(
                f"The tracks have {source.outline.dim} coordinates, and the limit is {MAX_DIM}. If "
                "these are separate particles, make each a track; else choose fewer coordinates."
            )
        pieces, geometry = source.pieces, psf.geometry if psf else None
        if psf:
            pieces = pieces.map(lambda piece: piece._replace(tracks=_suited(piece.tracks, psf)))
        if all(pieces.ask(lambda piece: np.isnan(piece.tracks.interval).all())):
            raise InputError(
                f"There is no usable step: each of the {source.extent.n_tracks:,} tracks has a "
                "single point. Check the track column, or link the detections first."
            )
        common = pieces.total(lambda piece: repeats(piece.tracks))
        frozen = pieces.map(lambda piece: frozen_rows(piece.tracks, common))
        if units is None:
            pieces.total(_motion, frozen).check(source.outline.names)
        standard = units or _standard_units(pieces, frozen, source.outline.dim, underdamped)
        parts, found = pieces.change(
            lambda piece, own: _measured(Recording.of(piece, own, standard, geometry)), frozen
        )
        sizes, least, most = zip(*found, strict=True)
        return cls(source, parts, standard, np.array(sizes), (min(least), max(most)), psf)

    def suited(self, psf: PSF) -> Experiment:
        """Unwrapped where the model is periodic, and with every particle in every frame if they
        interact."""
        if psf.geometry is None and np.isnan(periods(psf)).all():
            return self
        source = Source.whole(self.source.tracks) if psf.geometry else self.source
        return Experiment.of(source, self.units.underdamped, psf=psf)

    @property
    def joined(self) -> Experiment:
        """In one part, in this process."""
        return self if self.parts.is_whole else self._joined

    @cached_property
    def _joined(self) -> Experiment:
        source = Source.whole(self.source.tracks)
        return Experiment.of(source, self.units.underdamped, self.units, self.psf)

    @property
    def geometry(self) -> Geometry | None:
        return self.psf.geometry if self.psf else None

    @property
    def neighbours(self) -> Neighbours | None:
        return self.parts.whole.neighbours if self.geometry else None

    @property
    def exposure_unknown(self) -> bool:
        """In any dataset."""
        return bool(np.isnan(self.source.outline.exposure).any())

    @property
    def n_rows(self) -> int:
        return int(self.sizes.sum())

    def stretches(self, starts: Ints, length: int) -> Experiment:
        """So many rows from each start, in the same units. The stretches are not linked."""
        ends = np.cumsum(self.sizes)
        spans = np.array([starts, starts + length]) - (ends - self.sizes)[:, None, None]
        spans = np.clip(spans, 0, self.sizes[:, None, None])
        sizes = np.sum(spans[:, 1] - spans[:, 0], axis=1)
        used = np.flatnonzero(sizes)
        firsts = (np.cumsum(sizes) - sizes)[used].tolist()
        parts = self.parts.take(used).map(Recording.stretches, list(spans[used]), firsts)
        return replace(self, parts=parts, sizes=sizes[used])

    def conditions(self, variables: Set[str]) -> bool:
        """Whether any of a model's variables is other than the state."""
        return not variables.isdisjoint(("t", "dataset", *self.source.outline.inputs))

    def over_sites(self, question: Callable[[Sites], Any]) -> list[Any]:
        return self.parts.ask(lambda recording: question(recording.rough_sites()))

    def rough_sample(self) -> Sites:
        return self.sample(Recording.rough_sites)

    def sample(self, pick: Callable[..., Sites], *others: Parts[Any]) -> Sites:
        """Of the sites `pick(recording, *others)`, so few that they cost nothing."""
        found = representative(self.parts, lambda *values: pick(*values).states, *others)
        places, chosen = map(list, zip(*found, strict=True))
        sites = self.gather(lambda *values: pick(*values[:-1]).at(values[-1]), *others, chosen)
        return sites.at(np.argsort(np.concatenate(places)))

    def gather(self, pick: Callable[..., Sites], *others: Parts[Any] | list[Any]) -> Sites:
        """From several parts, each comes with its inputs and with its row in the whole."""
        if self.parts.is_whole:
            return self.parts.ask(pick, *others)[0]
        names, unit = ("t", "dataset", *self.source.outline.inputs), self.units.time

        def detached(recording: Recording, *values: Any) -> tuple[Any, ...]:
            states, when = pick(recording, *values)
            return states, recording.first + when.rows, [when.value(name) for name in names]

        found = self.parts.ask(detached, *others)
        states, rows, values = (np.concatenate(part, axis=-1) for part in zip(*found, strict=True))
        order = np.argsort(rows)
        known, table = rows[order], dict(zip(names, values[:, order], strict=True))

        def look_up(name: str, when: When) -> Floats:
            return (
                table[name][np.searchsorted(known, when.rows)] + (name == "t") * unit * when.offset
            )

        return Sites(np.ascontiguousarray(states), When(look_up, rows, np.zeros(len(rows))))

    def __getstate__(self) -> dict[str, Any]:
        """A worker has its own part, and needs no more than the units."""
        return {"units": self.units}


def periods(psf: PSF) -> Floats:
    """Of the force on each particle, of the box and of a heading; NaN where there is none."""
    found = psf.periods.copy()
    for coupling in psf.kernels:
        if coupling.kind == TURNING:
            found[coupling.space] = 2 * np.pi
    for axis, side in enumerate(psf.geometry.box if psf.geometry else ()):
        found[axis] = side or found[axis]
    return found


def _measured(recording: Recording) -> tuple[Recording, tuple[int, float, float]]:
    usual, linked = recording.usual_dt, ~np.isnan(recording.dt)
    least, most = usual.min(where=linked, initial=np.inf), usual.max(where=linked, initial=0.0)
    return recording, (len(usual), float(least), float(most))


def _suited(tracks: Tracks, psf: PSF) -> Tracks:
    for axis, side in enumerate(psf.geometry.box if psf.geometry else ()):
        if side:
            _check_repeats(psf, tracks, axis, side)
    tracks = unwrapped(tracks, periods(psf))
    return with_missed_frames(tracks) if psf.geometry else tracks


def _check_repeats(psf: PSF, tracks: Tracks, axis: int, side: float) -> None:
    """Tracks are followed across a periodic boundary, so the force must repeat there too."""
    name, turns = state_names(tracks.dim)[axis], side / psf.periods[axis]
    depends = any(name in expr.names for expr in psf.expressions or ())
    steps = np.abs(own_steps(tracks.positions.T, tracks.interval)[0][axis])
    if depends and not np.isclose(turns, np.round(turns)) and np.any(steps > side / 2):
        raise InputError(
            f"Particles cross the periodic boundary along {name}, but the force on each does not "
            "repeat with the box. Use fourier terms with the box as their period."
        )


def _standard_units(
    pieces: Parts[Piece], frozen: Parts[Mask], dim: int, underdamped: bool
) -> Units:
    """From the bulk of the data, so that a wild point cannot push the rest into a corner."""
    low, middle, high = np.transpose(
        [quantiles(pieces, _along(axis), [0.1, 0.5, 0.9], frozen) for axis in range(dim)]
    )
    reach = np.where(high > low, 20 * (high - low), np.inf)

    def moments(piece: Piece, own: Mask) -> tuple[list[Spread], Floats, Floats]:
        bulk = _moving(piece, own)
        bulk[np.abs(bulk - middle[:, None]) > reach[:, None]] = np.nan
        steps, spans = own_steps(bulk, piece.tracks.interval)
        spreads = [Spread.of(values[~np.isnan(values)][None]) for values in bulk]
        return spreads, np.nansum(steps, axis=1), np.nansum(spans, axis=1)

    spreads, steps, spans = zip(*pieces.ask(moments, frozen), strict=True)
    axes = [Spread.joined(of_axis) for of_axis in zip(*spreads, strict=True)]
    return Units(
        origin=np.array([axis.mean.item() for axis in axes]),
        length=np.sqrt([axis.scatter.item() / axis.size for axis in axes]),
        time=float(quantiles(pieces, lambda piece: piece.tracks.interval, [0.5])[0]),
        underdamped=underdamped,
        mean_velocity=np.sum(steps, axis=0) / np.sum(spans, axis=0),
    )


def _motion(piece: Piece, frozen: Mask) -> Motion:
    return Motion.of(own_steps(_moving(piece, frozen), piece.tracks.interval)[0])


def _moving(piece: Piece, frozen: Mask) -> Floats:
    """The positions, (d, points), without the frozen ones."""
    positions = piece.tracks.positions.T.copy()
    positions[:, frozen] = np.nan
    return positions


def _along(axis: int) -> Callable[[Piece, Mask], Floats]:
    return lambda piece, frozen: piece.tracks.positions[:, axis][~frozen]
