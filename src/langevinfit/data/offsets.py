"""What the instrument adds to the positions beside noise: a drift, or a spectral line."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.numerics.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Offset:
    """A term of the measurement that is linear in coefficients, of which each piece has its own.

    A piece is a span of time in one dataset or one track. A drift has a constant for every frame.
    A line has the weights of a cosine and a sine, whose time counts from the start of the piece.
    Times are in the user's units, and lengths in standard ones.
    """

    owner: Ints  # (pieces,), the index of each one's dataset or track, in rising order
    start: Floats  # (pieces,), rising for each owner; a piece lasts until the next
    values: Floats  # (pieces, features, d)
    covariance: Floats  # (pieces, features, features, d), of those values on each axis
    frequency: float | None = None  # of a line, in cycles per unit of time; None for a drift
    frequency_error: float = 0.0  # zero if it was given
    by_track: bool = False
    speed: Floats | float = (
        1.0  # (d,), how far a drift may move in a usual step that no track spans
    )

    @classmethod
    def zero(
        cls, owner: Ints, start: Floats, dim: int, frequency: float | None, by_track: bool = False
    ) -> Offset:
        """With all its coefficients at zero."""
        pieces, m = len(owner), 1 if frequency is None else 2
        values, covariance = np.zeros((pieces, m, dim)), np.zeros((pieces, m, m, dim))
        return cls(owner, start, values, covariance, frequency, 0.0, by_track)

    @property
    def is_drift(self) -> bool:
        return self.frequency is None

    def design(self, chunk: Chunk) -> tuple[Ints, Floats]:
        """The piece of each row, and its features: (rows,) and (rows, features)."""
        owner, time = chunk.track if self.by_track else chunk.dataset, chunk.tracks.time
        # Complex numbers are ordered by their real part, and then by their imaginary part.
        piece = np.searchsorted(self.owner + 1j * self.start, owner + 1j * time, "right") - 1
        if self.frequency is None:
            return piece, np.ones((len(piece), 1))
        phase = 2 * np.pi * self.frequency * (time - self.start[piece])
        return piece, np.column_stack([np.cos(phase), np.sin(phase)])

    def at(self, chunk: Chunk) -> Floats:
        """Its value at each row, (d, rows)."""
        piece, features = self.design(chunk)
        return np.einsum("kf,kfa->ak", features, self.values[piece])

    def variance(self, chunk: Chunk) -> Floats:
        """Of its value at each row, (d, rows)."""
        piece, features = self.design(chunk)
        return np.einsum("kf,kfga,kg->ak", features, self.covariance[piece], features)


Offsets = tuple[Offset, ...]


def drift_of(offsets: Offsets) -> Offset | None:
    return next((own for own in offsets if own.is_drift), None)


def total(offsets: Offsets, chunk: Chunk) -> Floats:
    """Their sum at each row, (d, rows)."""
    return sum((own.at(chunk) for own in offsets), np.zeros(chunk.y.shape))


def exchanged(chunk: Chunk, old: Offsets, new: Offsets) -> Chunk:
    """With the `new` offsets subtracted from its positions, in place of the `old`."""
    change, tracks = total(old, chunk) - total(new, chunk), chunk.tracks
    tracks = replace(tracks, positions=tracks.positions + change.T * chunk.units.length)
    return replace(chunk, tracks=tracks, y=chunk.y + change, leverage=None)
