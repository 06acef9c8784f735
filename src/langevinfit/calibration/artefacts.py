"""Spectral lines and a converter's cut-off, which stand out with no model of the motion."""

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import gammainccinv

from langevinfit.calibration.periodogram import TAPERED, Blocks, Periodogram, Range

_FALSE_LINE = 0.01  # the chance that a recording without lines is given one
_NEIGHBOURS = 9  # blocks, whose median is the background of the middle one
_WIDEST_LINE = 64  # ordinates; what is wider shows in the residuals of the blocks
_COMB = 3  # evenly spaced lines, which are then taken for harmonics
_SPARSE = 16  # ordinates between those, so that leaving all out costs at most a quarter
_SPAN = 1.15  # the ratio of frequencies over which a fall is measured
_STEEP = 10.0  # the exponent of that fall: a bead and a diode together stay under 6
_MARGIN = 0.9  # of the frequency at which that span begins


def cut_off(blocks: Blocks) -> float | None:
    """The highest frequency that is clear of a steep and lasting fall, if there is such a fall."""
    level = median_filter(np.log(blocks.power + np.finfo(float).tiny), 3, mode="nearest")
    later = np.searchsorted(blocks.frequency, _SPAN * blocks.frequency).clip(max=len(level) - 1)
    span = np.maximum(blocks.frequency[later] / blocks.frequency, _SPAN)
    lowest = np.minimum.accumulate(level + 3 / np.sqrt(blocks.number))  # so not from atop a line
    fall = np.minimum(level, lowest) - np.maximum.accumulate(level[::-1])[::-1][later]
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
    background, power = np.repeat(background, sizes)[first:end], periodogram.power[first:end]
    sums = power / background

    hits, width = list[Range](), 1
    while width <= _WIDEST_LINE and len(sums) > 1:
        limit = gammainccinv(width, _FALSE_LINE / (2 * (end - first)))
        over = np.flatnonzero(sums > limit)
        hits += [(i * width, (i + 1) * width) for i in over.tolist()]
        sums[over] = width  # so that a narrow line does not count as a wide one too
        sums, width = sums[:-1:2] + sums[1::2], 2 * width

    peaks, runs = {}, 2 * len(frequency) * periodogram.resolution
    for start, stop in np.array(merged(hits), int).tolist():
        own = power[start:stop] / background[start:stop]
        places = frequency[first + start : first + stop]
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
    return lines | _harmonics(lines, periodogram.resolution)


def _harmonics(lines: dict[float, Range], resolution: float) -> dict[float, Range]:
    """The missing members of a comb of lines. Each is too faint to find, but they add up."""
    found = np.array([*lines])
    if len(found) < _COMB:
        return {}
    apart = np.diff(found, prepend=0.0)
    spacing = apart[apart < 1.5 * np.quantile(apart, 0.25, method="lower")].mean()
    orders = np.round(found / spacing)
    spacing = np.median(found[orders > 0] / orders[orders > 0])
    members = found[np.abs(found - spacing * np.round(found / spacing)) < 2 * resolution]
    if spacing < _SPARSE * resolution or len(members) < max(_COMB, len(found) / 2):
        return {}
    return {
        f: (f - 2 * resolution, f + 2 * resolution)
        for f in (spacing * np.arange(1, round(members[-1] / spacing))).tolist()
        if not any(low <= f <= high for low, high in lines.values())
    }


def merged(ranges: list[Range]) -> list[Range]:
    """The same ranges in order, with those that touch joined."""
    joined = list[Range]()
    for low, high in sorted(ranges):
        if joined and low <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(high, joined[-1][1])
        else:
            joined.append((low, high))
    return joined
