"""The band of frequencies in which a trap and a detector describe the spectrum."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from langevinfit.calibration.artefacts import cut_off, spectral_lines
from langevinfit.calibration.detectors import NEEDED, Candidate, candidates, holding, without_drift
from langevinfit.calibration.model import CORNER, DRIFT, FLICKER, D, Setup
from langevinfit.calibration.periodogram import Blocks, Periodogram, Range
from langevinfit.calibration.whittle import Fitted
from langevinfit.errors import InputError, NotIdentifiableError

FEWEST_BLOCKS = 20  # twice the most parameters
_EVERYTHING = 0.0, 0.5
_ROUNDS = 8
_SUSPECT = 0.01  # the chance of the deviance, below which parts of the band are tried for blame
_BUMP = 4.0  # standard deviations of a residual, likewise
_EVIDENT = 10.0  # in deviance: chance gives a drift or a cut as much in under 1% of recordings
_PER_BLOCK = 2.0  # the price of each block that is cut, which is twice what chance gives it
_MARGIN = 0.85  # a misfit begins before it shows, so a cut goes further by this factor
_AROUND = 3.0  # the band keeps this factor on either side of the corner
_WIDEST_BUMP = 2.0  # the ratio of its ends


class Cut(NamedTuple):
    """A range of frequencies that may be to blame for a misfit."""

    kind: str  # "bottom", "top" or "bump"
    low: float
    high: float


@dataclass
class Search:
    """One axis's spectrum, what is left out of it and why, and the detectors that fit the rest."""

    blocks: Blocks  # all of them
    band: Range
    lines: dict[float, Range]  # by their frequencies
    excluded: list[Range]  # by the user
    cut_off: float | None
    drifts: bool = False
    narrowed: bool = False  # because the model failed outside
    found: list[Candidate] = field(default_factory=list)

    @property
    def used(self) -> Blocks:
        return self.blocks.within(self.band, [*self.lines.values(), *self.excluded])


def search(
    periodogram: Periodogram, setup: Setup, band: Range | None, excluded: list[Range], lines: bool
) -> Search:
    """Find the band unless it is given, and any lines, and fit the detectors there."""
    blocks = periodogram.blocks()
    if not np.all(blocks.power > 0):
        raise NotIdentifiableError("The signal has no thermal noise. Check the choice of coords=.")
    top = cut_off(blocks)
    limits = band or (0.0, top or _EVERYTHING[1])
    peaks = spectral_lines(periodogram, blocks, limits) if lines else {}
    if ranges := [*peaks.values(), *excluded, *([band] if band else [])]:
        blocks = periodogram.blocks(ranges)
    now = Search(blocks, limits, peaks, excluded, top)
    if len(now.used.power) < FEWEST_BLOCKS:
        remedy = "Widen it" if band else "Record for longer, or give band="
        raise InputError(f"The band holds too few frequencies for a fit. {remedy}.")

    for remaining in range(_ROUNDS, -1, -1):
        now.found = candidates(setup, now.used, top is not None)
        best = now.found[0].fitted
        drifts = without_drift(best).deviance > best.deviance + _EVIDENT
        if not remaining:
            break
        cut = _blame(best, ends=not band, bumps=lines)
        # A misfit at the top distorts the whole fit, and can pass for drift.
        if drifts and not band and not (cut and cut.kind == "top") and _leave_out_drift(now, best):
            now.drifts = True
        elif cut:
            _leave_out(now, best, cut)
        else:
            break
    now.drifts |= drifts
    # A band that the user begins above zero was chosen to be clear of drift. Elsewhere a random
    # walk stays in the model, and flicker, which trades more with the corner, only if it shows.
    if band and band[0] > 0 and not now.drifts:
        now.found = holding(now.found, dict.fromkeys(DRIFT, 0.0))
    elif best.holding({FLICKER: 0.0}).deviance < best.deviance + NEEDED:
        now.found = holding(now.found, {FLICKER: 0.0})
    return now


def _leave_out_drift(now: Search, best: Fitted) -> bool:
    """Start the band where the bead outweighs the drift, whose shape then matters little."""
    swamped = best.model.drift(best.values) > best.slopes[D]
    swamped &= best.blocks.frequency < np.exp(best.values[CORNER]) / _AROUND
    first = np.flatnonzero(swamped).max(initial=-1) + 1
    if not 0 < first <= len(swamped) - FEWEST_BLOCKS:
        return False
    now.band = float(best.blocks.low[first]), now.band[1]
    return True


def _blame(best: Fitted, ends: bool, bumps: bool) -> Cut | None:
    """If the fit is poor, the cut that mends it best for the blocks that it costs."""
    if best.goodness[1] > _SUSPECT and best.residuals.max() < _BUMP:
        return None
    scores, f = {}, best.blocks.frequency
    for cut in [*(_ends(best) if ends else ()), *(_bumps(best) if bumps else ())]:
        kept = (f < cut.low) | (cut.high < f)
        if FEWEST_BLOCKS <= kept.sum() < len(f):
            scores[cut] = best.on(best.blocks.at(kept)).deviance + _PER_BLOCK * np.sum(~kept)
    if not scores or min(scores.values()) > best.deviance - _EVIDENT:
        return None
    return min(scores, key=scores.__getitem__)


def _leave_out(now: Search, best: Fitted, cut: Cut) -> None:
    (kind, low, high), f = cut, best.blocks.frequency
    if kind == "bump":
        inside = (low <= f) & (f <= high)
        now.lines[float(f[inside][best.residuals[inside].argmax()])] = low, high
        return
    bottom, top = now.band
    wide, narrow = (
        (high / margin, top) if kind == "bottom" else (bottom, low * margin)
        for margin in (1.0, _MARGIN)
    )
    now.band = narrow if len(best.blocks.within(narrow).power) >= FEWEST_BLOCKS else wide
    now.narrowed = True


def _ends(best: Fitted) -> Iterator[Cut]:
    corner, top = np.exp(best.values[CORNER]), best.blocks.frequency[-1]
    for factor in (1, 2, 4, 8, 16):
        yield Cut("bottom", 0.0, corner / (_AROUND * factor))
    for share in (0.9, 0.75, 0.6, 0.45, 0.3, 0.2, 0.1):
        if share * top > _AROUND * corner:
            yield Cut("top", share * top, np.inf)


def _bumps(best: Fitted) -> Iterator[Cut]:
    """For several widths, the adjoining blocks with the greatest excess, and one on each side."""
    blocks, residuals = best.blocks, best.residuals
    for width in (1, 2, 4, 7, 11, 16):
        first = int(np.convolve(residuals, np.ones(width), "valid").argmax())
        last = first + width - 1
        if blocks.frequency[last] < _WIDEST_BUMP * blocks.frequency[first]:
            ends = blocks.low[max(first - 1, 0)], blocks.high[min(last + 1, len(residuals) - 1)]
            yield Cut("bump", *map(float, ends))
