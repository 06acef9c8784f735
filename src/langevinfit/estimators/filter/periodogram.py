"""Periodograms summed over pieces of a recording, and the narrow peaks in them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.fft import next_fast_len, rfft
from scipy.special import fdtrc

from langevinfit.estimators.frames import MARGIN, Owners, on_frames
from langevinfit.numerics.arrays import Floats, Ints

SHORTEST = 32  # frames to a piece
# A bin is half a cycle to a piece.
_SLOWEST = 16  # bins; what is slower cannot be told from motion
_CORE, _SHOULDER = 4, 8  # bins from a peak to the end of its main lobes, and of its shoulders
_FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS = 8, 64  # bins on each side, which give the background
# Of a peak's height. A pure sine has shoulders of 0.8%, and a resonance that is one cycle to a
# piece wide at half its height has 3% more.
_HIGHEST_SHOULDER = 0.04
_MOST_CANDIDATES = 8
_TOGETHER = 3.0  # standard deviations of the sum of the products of simultaneous values


class Rows(NamedTuple):
    """Values that are about white noise, in the order of their tracks and times."""

    e: Floats  # (d, rows); zero where there is none
    time: Floats
    dataset: Ints
    track: Ints

    def at(self, rows: Ints) -> Rows:
        return Rows(*(own.take(rows, -1) for own in self))  # type: ignore[arg-type]

    def extents(self, by_track: bool) -> tuple[Ints, Floats, Floats]:
        """The bounds of the rows of each track or dataset, when it begins, and its duration."""
        owner = self.track if by_track else self.dataset
        bounds = np.concatenate([[0], np.flatnonzero(owner[1:] != owner[:-1]) + 1, [len(owner)]])
        if by_track or self.track[0] == self.track[-1]:
            begin, end = self.time[bounds[:-1]], self.time[bounds[1:] - 1]
        else:
            begin, end = (own.reduceat(self.time, bounds[:-1]) for own in (np.minimum, np.maximum))
        return bounds, begin, end - begin


class Peak(NamedTuple):
    chance: float  # of one so high anywhere in its periodogram
    score: float  # its height over the background, in standard deviations
    frequency: float
    pieces: Pieces


@dataclass(frozen=True, eq=False)
class Pieces:
    """Each track, or each dataset, cut into equal pieces of at most so many frames."""

    rows: Rows
    by_track: bool
    step: float  # between frames
    length: int
    independent: float = 1.0  # the most that they count for, as a share of their number

    @cached_property
    def _owners(self) -> Owners:
        bounds, begin, span = self.rows.extents(self.by_track)
        return Owners(bounds, begin, *divided(span, self.step, self.length))

    @cached_property
    def _cut(self) -> tuple[Ints, Floats]:
        """Each row's piece, and its time since that began."""
        (bounds, begin, counts, duration), time = self._owners, self.rows.time
        sizes = np.diff(bounds)
        since, duration = time - np.repeat(begin, sizes), np.repeat(duration, sizes)
        part = ((since + MARGIN * self.step) / duration).astype(np.int64)
        part = np.minimum(part, np.repeat(counts - 1, sizes))
        return np.repeat(np.cumsum(counts) - counts, sizes) + part, since - part * duration

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self._cut[0])

    @property
    def freedom(self) -> int:
        """How many coefficients a sine in each piece has."""
        return int(np.minimum(self.sizes, 2).sum()) * len(self.rows.e)

    @cached_property
    def power(self) -> tuple[Floats, int]:
        """The mean periodogram of each axis, and the number of pieces that are in it.

        Those are the pieces that are at least a quarter full. White noise gives 1.
        """
        size, power = self._transform // 2, np.zeros((len(self.rows.e), self._transform // 2 + 1))
        for e, total in zip(self.rows.e, power, strict=True):
            filled, sizes = on_frames(e, self.rows.time, self._owners, self.step, size)
            full = sizes >= self.length / 4
            filled, count = filled if full.all() else filled[full], int(full.sum())
            norms = np.sqrt(np.einsum("pk,pk->p", filled, filled))
            filled /= np.where(norms > 0, norms, 1)[:, None]
            parts = rfft(filled, 2 * size).view(np.float32)
            squares = np.einsum("pk,pk->k", parts, parts)
            total += (squares[::2] + squares[1::2]) / max(count, 1)
        return power, count

    @property
    def _transform(self) -> int:
        return 2 * int(next_fast_len(self.length + 1, True))

    @property
    def bin(self) -> float:
        """As a frequency."""
        return 1 / (self._transform * self.step)

    def peaks(self, chance: float) -> Iterator[Peak]:
        """Those that are narrow, and less likely than this to come from any smooth spectrum."""
        powers, count = self.power
        for power in powers if count else ():
            number = _independent(power, max(count * self.independent, 1.0))
            reach = int(np.clip(_MOST_NEIGHBOURS / number**0.5, _FEWEST_NEIGHBOURS, len(power) / 4))
            padded = np.pad(power, _SHOULDER + reach, "reflect")
            sums = np.append(0.0, np.cumsum(padded))
            means = (sums[reach:] - sums[:-reach]) / reach
            # The higher side counts, so that a slope or an edge makes no peak.
            background = np.maximum(means[: len(power)], means[-len(power) :])
            ratio = power / np.maximum(background, 1e-300)
            ratio[:_SLOWEST] = 0.0
            for _ in range(_MOST_CANDIDATES):
                k = int(np.argmax(ratio))
                # Near half the frame rate the transform is real, and has half the freedom.
                own = number / (1 + (k >= len(power) - _CORE))
                found = fdtrc(2 * own, 2 * number * reach, ratio[k]) * len(power) * len(powers)
                if not found < chance:
                    break
                around = padded[k + reach : k + reach + 2 * _SHOULDER + 1] / background[k]
                shoulders = np.r_[around[:_CORE], around[-_CORE:]].mean()
                allowed = _HIGHEST_SHOULDER * (ratio[k] - 1) + 3 / np.sqrt(_CORE * number)
                if shoulders - 1 < allowed:
                    yield Peak(float(found), (ratio[k] - 1) * own**0.5, k * self.bin, self)
                ratio[max(k - _SHOULDER, 0) : k + _SHOULDER + 1] = 0.0

    def apart(self) -> Pieces:
        """Pieces of tracks less the mean of each frame, if the tracks move together."""
        e, time, dataset, _ = self.rows
        if not self.by_track:
            return self
        firsts = np.flatnonzero(np.diff(dataset, prepend=-1))
        begin, lengths = np.minimum.reduceat(time, firsts), np.diff(firsts, append=len(time))
        frame = np.rint((time - np.repeat(begin, lengths)) / self.step).astype(np.int64)
        ends = np.cumsum(np.maximum.reduceat(frame, firsts) + 1)
        frame += np.repeat(np.append(0, ends[:-1]), lengths)
        frame = np.unique(frame, return_inverse=True)[1] if ends[-1] > 8 * len(frame) else frame
        sizes, sums = np.bincount(frame), np.array([np.bincount(frame, own) for own in e])
        products = np.sum(sums**2, axis=1) - np.sum(e**2, axis=1)
        if products.max() <= _TOGETHER * np.sqrt(2.0 * sizes @ (sizes - 1)) + 1e-6 * e.size:
            return self
        means = (sums * (sizes > 1) / np.maximum(sizes, 1))[:, frame]
        share = 1 - np.count_nonzero(sizes > 1) / len(frame)
        return replace(self, rows=self.rows._replace(e=e - means), independent=float(share))

    def sine(self, frequency: float, values: Floats | None = None) -> Floats:
        """The sine that fits each piece of e best, or of other `values`: (d, rows)."""
        (piece, since), values = self._cut, self.rows.e if values is None else values
        phase = 2 * np.pi * frequency * since
        cos, sin = np.cos(phase), np.sin(phase)

        def along(feature: Floats, row: Floats) -> Floats:
            squares = np.bincount(piece, feature**2) + 1e-9
            return (np.bincount(piece, feature * row) / squares)[piece] * feature

        sin = sin - along(cos, sin)
        return np.array([along(cos, row) + along(sin, row) for row in values])

    def gain(self, frequency: float) -> float:
        """The sum of squares that such sines explain."""
        return float(np.sum(self.sine(frequency) ** 2))

    def summit(self, near: float, reach: float) -> tuple[float, float]:
        """The best frequency within this reach, and the curvature of the `gain` there."""
        power, count = self.power
        best, h, curvature = near, self.bin / 2, 0.0
        if count and reach > self.bin:
            close = np.abs(np.arange(power.shape[1]) * self.bin - near) <= reach
            best = int(np.argmax(power.sum(axis=0) * close)) * self.bin
        for _ in range(2):
            before, at, after = (self.gain(best + side * h) for side in (-1, 0, 1))
            curvature = max(2 * at - before - after, 1e-12 * at, 1e-300) / h**2
            best += float(np.clip((after - before) / (2 * h * curvature), -2 * h, 2 * h))
            h /= 4
        return best, curvature


def divided(span: Floats, step: float, length: int) -> tuple[Ints, Floats]:
    """Into how many pieces each span of time is cut, and how long they last."""
    frames = np.rint(span / step) + 1
    counts = np.ceil(frames / length)
    return counts.astype(np.int64), np.ceil(frames / counts) * step


def _independent(power: Floats, count: float) -> float:
    """How many independent pieces would leave a periodogram as rough. Tracks that move together
    count as fewer. The contrast of two bins has about the variance 1 / (2 * that number)."""
    if count == 1:
        return 1.0
    contrast = (power[2:] - power[:-2]) / np.maximum(power[2:] + power[:-2], 1e-300)
    middle = np.partition(contrast**2, len(contrast) // 2)[len(contrast) // 2]
    return float(np.clip(0.455 / max(2 * middle, 1e-300), 1.0, count))
