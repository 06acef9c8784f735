"""The periodogram of a signal, and its means over blocks of frequencies.

Frequencies are in cycles per sample, and white noise of variance 1 has a power of 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebval
from scipy.fft import rfft

from langevinfit.calibration.gaps import autoregression
from langevinfit.numerics.arrays import Floats, Ints

TAPERED = 0.04  # the share of each run under Tukey's window, which adds 1% to the errors
_LONG = 1000  # correlation times: in a run of as many, the window alone stops the leakage
_WHITENING = 3  # the order of the filter that stops it in shorter ones
_FEWEST_BLOCKS = 80  # up to half the sampling rate, so that a converter's cut-off shows

Range = tuple[float, float]


class Blocks(NamedTuple):
    """Means over adjoining frequencies. Each power is a gamma variate whose shape is its count."""

    frequency: Floats
    power: Floats
    number: Floats  # of independent ordinates
    low: Floats  # the first frequency in each block
    high: Floats  # and the last

    def at(self, chosen: Any) -> "Blocks":
        return Blocks(*(column[chosen] for column in self))

    def within(self, band: Range, without: Sequence[Range] = ()) -> "Blocks":
        kept = (band[0] <= self.frequency) & (self.frequency <= band[1])
        for low, high in without:
            kept &= (self.frequency < low) | (high < self.frequency)
        return self.at(kept)


@dataclass(frozen=True)
class Periodogram:
    """The ordinates of all runs together, in rising order of frequency."""

    frequency: Floats
    power: Floats
    resolution: float  # the spacing of the frequencies in a typical run
    independent: float  # what one ordinate counts for, as the window correlates neighbours

    @classmethod
    def of(cls, runs: list[Floats]) -> "Periodogram":
        """Of centred runs with a variance of 1. They are overwritten."""
        lengths = np.array([len(run) for run in runs])
        changes = sum(run[1:] @ run[1:] - run[1:] @ run[:-1] for run in runs)
        taps = autoregression(runs, _WHITENING)[0] if changes < _LONG * len(runs) else None
        each = [_ordinates(run, taps) for run in runs]
        frequency, power, independent = each[0]
        if len(runs) > 1:
            frequency, power = (np.concatenate([own[i] for own in each]) for i in (0, 1))
            order = np.argsort(frequency, kind="stable")
            frequency, power = frequency[order], power[order]
            independent = float(np.average([own[2] for own in each], weights=lengths))
        return cls(frequency, power, float(lengths.sum() / (lengths @ lengths)), independent)

    @cached_property
    def edges(self) -> Ints:
        """The first ordinate of each block, and then their number.

        A block is so narrow that the spectrum's curvature across it is far below the scatter of
        the mean of all ordinates before it.
        """
        size, edges = len(self.power), [0]
        while (k := edges[-1]) < size:
            width = min(k / 4, max(k / 25, 3 * k**0.4), max(size / _FEWEST_BLOCKS, 4))
            edges.append(k + max(int(width), 1))
        starts = np.searchsorted(self.frequency, self.frequency[edges[:-1]])  # equal ones together
        return np.unique(np.append(starts, size))

    def blocks(self, ranges: Sequence[Range] = ()) -> Blocks:
        """The means over blocks, none of which straddles an end of these ranges."""
        lows, highs = np.reshape(ranges, (-1, 2)).T
        cuts = np.searchsorted(self.frequency, lows), self.frequency.searchsorted(highs, "right")
        edges = np.unique(np.concatenate([self.edges, *cuts]))
        starts, sizes = edges[:-1], np.diff(edges)
        means = (np.add.reduceat(own, starts) / sizes for own in (self.frequency, self.power))
        ends = self.frequency[starts], self.frequency[edges[1:] - 1]
        return Blocks(next(means), next(means), sizes * self.independent, *ends)


def _ordinates(run: Floats, taps: Floats | None) -> tuple[Floats, Floats, float]:
    """One run's periodogram, between zero and half the sampling rate.

    Given taps, it is that of the whitened run, divided by the filter's gain.
    """
    if taps is not None:
        run = np.correlate(run, taps)
    size, edge = len(run), int(TAPERED / 2 * len(run))
    window = np.sin(np.pi / 2 * (np.arange(edge) + 0.5) / max(edge, 1)) ** 2
    second, fourth = (size - 2 * edge + 2 * np.sum(window**k) for k in (2, 4))
    run -= run.mean()
    run[:edge] *= window
    run[size - edge :] *= window[::-1]
    pairs = rfft(run)[1 : (size + 1) // 2].view(np.float64)
    pairs *= pairs
    power = pairs[::2] + pairs[1::2]
    power *= 1 / second
    frequency = np.arange(1.0, len(power) + 1)
    frequency /= size
    if taps is not None:
        lags = np.correlate(taps, taps, "full")[len(taps) - 1 :]
        gain = 2 * chebval(np.cos(2 * np.pi * frequency), lags) - lags[0]
        power /= np.maximum(gain, 1e-14 * lags[0])  # which is its rounding
    return frequency, power, float(second**2 / (size * fourth))
