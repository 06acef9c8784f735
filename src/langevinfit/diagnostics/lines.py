"""Spectral lines in the innovations: narrow peaks of periodograms summed over pieces of tracks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import gammaincc, gammaincinv

from langevinfit.data.tracks.tracks import Tracks
from langevinfit.diagnostics.patterns import (
    Evidence,
    in_mean,
    marginal_gain,
    slopes_by_group,
)
from langevinfit.diagnostics.statistics import ALARM
from langevinfit.numerics.arrays import Floats, Ints

# Frames to a piece. Long pieces find a faint line, and short ones a line whose frequency wanders.
_LENGTHS = (64, 512, 4096, 32768)
_SLOWEST = 8  # bins, or four cycles to a piece; what is slower cannot be told from drift
# The background is the median of this many bins on either side: more where pieces are few.
_FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS = 8, 64
_NEAR_NYQUIST = 4  # bins in which the transform is nearly real, and has half the freedom
_LEAST_HEIGHT = 2.0  # times the background; a smooth spectrum can bend by less
_SAME_RATE = 1e-4  # datasets whose frame rates differ by less share their bins
_MOST_RATES, _MOST_LINES = 8, 4


class Pieces(NamedTuple):
    """Stretches of tracks that have one frame rate."""

    points: Ints  # among the innovations
    piece: Ints  # of each of those
    frame: Ints  # within its piece
    length: int
    step: float  # between frames, in the user's unit of time

    @property
    def number(self) -> int:
        return int(self.piece.max()) + 1

    def power(self, e: Floats) -> Floats:
        """The summed periodogram, in bins of half a cycle a piece. White noise gives `number`."""
        filled = np.zeros((self.number, self.length))
        filled[self.piece, self.frame] = e[self.points]
        filled /= np.maximum(np.linalg.norm(filled, axis=1, keepdims=True), 1e-300)
        return np.sum(np.abs(np.fft.rfft(filled, 2 * self.length)) ** 2, axis=0)

    def sine(self, e: Floats, cycles: float) -> Floats:
        """The sine of this many cycles to a frame that fits each piece best, shaped as e."""
        phase, own, fitted = 2 * np.pi * cycles * self.frame, e[:, self.points], np.zeros(e.shape)
        cos, sin = np.cos(phase), np.sin(phase)
        sin = sin - slopes_by_group(self.piece, cos, sin[None])[0]
        fitted[:, self.points] = sum(slopes_by_group(self.piece, f, own) for f in (cos, sin))
        return fitted


class Peak(NamedTuple):
    """The highest peak of one periodogram. It prints as its frequency in the user's units."""

    gain: float
    chance: float  # of one so high in any bin of any search
    cycles: float  # to a frame
    pieces: Pieces

    def covers(self, other: "Peak") -> bool:
        """Whether the other lies within two cycles a piece of this one."""
        apart = self.cycles - other.cycles * self.pieces.step / other.pieces.step
        return abs(apart) * self.pieces.length < 2

    def __str__(self) -> str:
        digits = int(np.ceil(np.log10(2 * self.cycles * self.pieces.length)))  # to a bin
        return f"{float(f'{self.cycles / self.pieces.step:.{digits}g}'):g}"


def cut(tracks: Tracks, rows: Ints) -> Iterator[Pieces]:
    """These rows in pieces of each length, for each frame rate. Each is at least a quarter full."""
    track, first, last = tracks.track[rows], tracks.bounds[:-1], tracks.bounds[1:] - 1
    frame, clocks = tracks.frame[rows] - tracks.frame[first[track]], (tracks.time, tracks.frame)
    time, frames = (np.bincount(tracks.dataset, clock[last] - clock[first]) for clock in clocks)
    steps = (time / np.maximum(frames, 1))[tracks.dataset[track]]
    rate = np.round(np.log(steps / steps.min()) / _SAME_RATE)
    rates, counts = np.unique(rate, return_counts=True)
    for own in rates[np.argsort(-counts, kind="stable")[:_MOST_RATES]]:
        for length in _LENGTHS:
            new = (np.diff(track, prepend=-1) != 0) | (np.diff(frame // length, prepend=-1) != 0)
            piece = np.cumsum(new)
            points = np.flatnonzero((rate == own) & (np.bincount(piece)[piece] >= length / 4))
            if len(points):
                piece = np.unique(piece[points], return_inverse=True)[1]
                yield Pieces(points, piece, frame[points] % length, length, steps[points].mean())


def spectral_lines(e: Floats, cuts: list[Pieces], time_unit: str | None) -> Evidence:
    """The lines in the innovations e (d, points). Each is sought in what stronger ones leave."""
    rest, terms, chances, named = e, 0, [], list[Peak]()
    for _ in range(_MOST_LINES):
        peaks = [_peak(pieces, row, len(cuts) * len(e)) for pieces in cuts for row in rest]
        chances.append(min(peak.chance for peak in peaks))
        if not (peaks := [peak for peak in peaks if peak.chance < ALARM]):
            break
        best = max(peaks, key=lambda peak: peak.gain)
        if not any(map(best.covers, named)):  # else it is the skirt of a line that wanders
            named.append(_sharpened(best, cuts, rest))
        rest = rest - best.pieces.sine(rest, best.cycles)
        terms += 2 * best.pieces.number
    unit = "Hz" if time_unit == "s" else f"cycles per {time_unit or 'unit of time'}"
    rates = dict.fromkeys(f"{1 / peak.pieces.step:.5g}" for peak in named)
    detail = (
        f"the innovations oscillate at {' and '.join(map(str, named))} {unit}, which the frame "
        f"rate of {' or '.join(rates)} may have aliased from a higher frequency"
    )
    return Evidence(chances[0], detail, lambda: in_mean(e, e - rest, terms))


def _peak(pieces: Pieces, e: Floats, searches: int) -> Peak:
    """Under white noise the power has a gamma law. A broad peak raises its own background."""
    power, number = pieces.power(e), pieces.number
    reach = int(np.clip(_MOST_NEIGHBOURS / number**0.5, _FEWEST_NEIGHBOURS, pieces.length // 4))
    median = median_filter(power, 2 * reach + 1, mode="mirror")
    median[_SLOWEST:reach] = [np.median(power[: 2 * k + 1]) for k in range(_SLOWEST, reach)]
    ratio = power / np.maximum(median / gammaincinv(number, 0.5), 1.0)
    k = _SLOWEST + int(np.argmax(ratio[_SLOWEST:]))
    share = 0.5 if k > pieces.length - _NEAR_NYQUIST else 1.0
    chance = gammaincc(share * number, share * ratio[k]) * pieces.length * searches
    chance = min(float(chance), 1.0) if ratio[k] > _LEAST_HEIGHT * number else 1.0
    gain = share * marginal_gain(2 * ratio[k], 2 * number)
    return Peak(gain, chance, _summit(power, k), pieces)


def _sharpened(peak: Peak, cuts: list[Pieces], e: Floats) -> Peak:
    """With its frequency read off the longest pieces that hold at least half of its points."""
    own = peak.pieces
    fine = [
        other for other in cuts if 2 * np.isin(own.points, other.points).sum() >= len(own.points)
    ][-1]
    power = np.sum([fine.power(row) for row in e], axis=0)
    cycles = np.arange(fine.length + 1) / (2 * fine.length)
    near = np.abs(cycles - peak.cycles) * own.length <= 0.5
    return peak._replace(cycles=_summit(power, int(np.argmax(power * near))), pieces=fine)


def _summit(power: Floats, k: int) -> float:
    """The top of the parabola through the log power about bin k, in cycles to a frame."""
    last = len(power) - 1
    before, at, after = np.log(power[[k - 1, k, k + 1 if k < last else k - 1]] + 1e-300)
    shift = np.clip((after - before) / max(2 * (2 * at - before - after), 1e-12), -0.5, 0.5)
    return float(k + shift) / (2 * last)
