"""Spectral lines and a converter's cut-off, which stand out with no model of the motion."""

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import gammainccinv

from langevinfit.calibration.periodogram import TAPERED, Blocks, Periodogram, Range

_FALSE_LINE = 0.01  # the chance that a recording without lines is given one
_NEIGHBOURS = 9  # blocks, whose median is the background of the middle one
_WIDEST_LINE = 64  # ordinates; what is wider shows in the residuals of the blocks
_SPAN = 1.15  # the ratio of frequencies over which a fall is measured
_STEEP = 10.0  # the exponent of that fall: a bead and a diode together stay under 6
_MARGIN = 0.9  # of the frequency at which that span begins


def cut_off(blocks: Blocks) -> float | None:
    """The highest frequency that is clear of a steep and lasting fall, if there is such a fall."""
    level = median_filter(np.log(blocks.power + np.finfo(float).tiny), 3, mode="nearest")
    later = np.searchsorted(blocks.frequency, _SPAN * blocks.frequency).clip(max=len(level) - 1)
    span = np.maximum(blocks.frequency[later] / blocks.frequency, _SPAN)
    fall = level - np.maximum.accumulate(level[::-1])[::-1][later]
    chance = 4 * np.sqrt(1 / blocks.number + 1 / blocks.number[later])
    steep = np.flatnonzero(fall > _STEEP * np.log(span) + chance)
    return float(_MARGIN * blocks.frequency[steep[0]]) if steep.size else None


def spectral_lines(periodogram: Periodogram, blocks: Blocks, band: Range) -> dict[float, Range]:
    """The frequency of each line in the band, and the range that its sidelobes spoil."""
    frequency, sizes = periodogram.frequency, np.diff(periodogram.edges)
    background = median_filter(blocks.power, _NEIGHBOURS, mode="mirror")
    background *= 1 + 2.5 / np.sqrt(_NEIGHBOURS * blocks.number)  # a median of few is uncertain
    first = periodogram.edges[min(_NEIGHBOURS // 2, len(sizes))]  # before it, drift looks the same
    first = max(first, np.searchsorted(frequency, band[0]))
    end = np.searchsorted(frequency, band[1], "right")
    ratio = np.repeat(1 / background, sizes)[first:end]
    ratio *= periodogram.power[first:end]

    hits, sums, width = list[Range](), ratio, 1
    while width <= _WIDEST_LINE and len(sums) > 1:
        limit = gammainccinv(width, _FALSE_LINE / (2 * len(ratio)))
        hits += [(i * width, (i + 1) * width) for i in np.flatnonzero(sums > limit).tolist()]
        sums, width = sums[:-1:2] + sums[1::2], 2 * width

    peaks, runs = {}, 2 * len(frequency) * periodogram.resolution
    for start, stop in np.array(merged(hits), int).tolist():
        own, places = ratio[start:stop], frequency[first + start : first + stop]
        # The sidelobes fall as the square of the distance, and past the window's reach as its
        # sixth power. They are followed to a twentieth of the background.
        strength = own.sum() / runs
        reach = (
            1 + min(strength**0.5, (strength / TAPERED**4) ** (1 / 6))
        ) * periodogram.resolution
        peaks[float(places[own.argmax()])] = own.max(), (places[0] - reach, places[-1] + reach)
    lines = {}
    for low, high in merged([spoilt for _, spoilt in peaks.values()]):
        lines[max((f for f in peaks if low <= f <= high), key=peaks.__getitem__)] = low, high
    return lines


def merged(ranges: list[Range]) -> list[Range]:
    """The same ranges in order, with those that touch joined."""
    joined = list[Range]()
    for low, high in sorted(ranges):
        if joined and low <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(high, joined[-1][1])
        else:
            joined.append((low, high))
    return joined
