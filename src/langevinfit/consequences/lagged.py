"""The correlations in time of a simulated stationary motion."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from langevinfit.consequences.ensemble import Ensemble, Record
from langevinfit.consequences.uncertain import Solutions
from langevinfit.numerics.arrays import Floats, Mask

_REACH = 0.7  # of the record: the longest lag
_FLAT = 0.6  # of that lag, before the window on the correlations falls
_FASTEST = 0.2  # cycles per interval, beyond which the spectrum goes on as a power


class Lagged(NamedTuple):
    """A table of the mean squared displacement, less that of the mean velocity."""

    table: Floats  # (lags, d), at multiples of the interval
    velocity: Floats
    variance: Floats
    interval: float
    confined: Mask
    order: int  # of the equation of motion

    def msd(self, lags: Floats) -> Floats:
        """Beyond the table, a confined axis has forgotten its start, and any other diffuses."""
        from scipy.interpolate import CubicSpline

        known = self.interval * np.arange(len(self.table))
        clamped: Any = (1, 0 * self.velocity) if self.order == 2 else "not-a-knot"
        within = CubicSpline(known, self.table, bc_type=(clamped, "natural"))(
            np.minimum(lags, known[-1])
        )
        late = int(_FLAT * len(known))
        slope = (self.table[-1] - self.table[late]) / (known[-1] - known[late])
        beyond = np.where(
            self.confined, 2 * self.variance, within + np.outer(lags - known[-1], slope)
        )
        return (
            np.where(lags[:, None] > known[-1], beyond, within) + np.outer(lags, self.velocity) ** 2
        )

    def spectrum(self, frequencies: Floats) -> Floats:
        """From the correlation of the steps. That of the positions serves at low frequencies."""
        h, k = self.interval, np.arange(len(self.table) - 1)
        phase = 2 * np.pi * np.minimum(frequencies * h, _FASTEST)[:, None]
        window = np.cos(np.pi / 2 * np.clip((k / len(k) - _FLAT) / (1 - _FLAT), 0, 1)) ** 2
        transform = 2 * h * np.cos(phase * k) * window * np.where(k, 2, 1)
        of_steps = transform @ np.diff(np.vstack([self.table[1:2], self.table]), 2, axis=0) / 2
        of_positions = transform @ (self.variance - self.table[:-1] / 2)
        gain = phase**2 if self.order == 1 else (2 * np.sin(phase / 2)) ** 2
        blend = self.confined * (4 * np.pi / len(k)) ** 2
        found = (of_steps + np.where(self.confined, blend * of_positions, 0.0)) / (gain + blend)
        return found / np.maximum(frequencies[:, None] * h / _FASTEST, 1.0) ** (2 * self.order)


def lagged(ensemble: Ensemble) -> Solutions[Lagged]:
    motion, h = ensemble.motion, ensemble.interval
    centre = ensemble.plain.positions.mean(axis=(0, 2))[:, None]
    ends = ensemble.plain.positions[[0, -1]].mean(axis=2)
    pace = (ends[1] - ends[0]) * ~motion.bounded / (len(ensemble.plain.positions) - 1)

    def each(record: Record) -> Floats:
        """(walkers, lags + 3, d): the table, the drift beyond `pace`, and two moments."""
        T, found = len(record.positions), []
        lags, ramp = np.arange(int(_REACH * T)), np.outer(np.arange(T), pace)[..., None]
        for part in np.array_split(record.positions, 16, axis=2):
            x = part - centre - ramp
            moments = [(x[-1] - x[0]) / (T - 1), x.mean(axis=0), np.mean(x**2, axis=0)]
            x = x - moments[1]
            products = np.fft.irfft(np.abs(np.fft.rfft(x, 2 * T, axis=0)) ** 2, axis=0)[lags]
            squares = np.cumsum(x**2 + x[::-1] ** 2, axis=0)[T - 1 - lags]
            table = (squares - 2 * products) / (T - lags)[:, None, None]
            found.append(np.concatenate([table, moments]).transpose(2, 0, 1))
        return np.concatenate(found)

    def tabulated(own: Floats) -> Lagged:
        table, (excess, mean, square) = own[:-3], own[-3:]
        excess = excess * ~motion.bounded
        table = table - np.outer(np.arange(len(table)), excess) ** 2
        return Lagged(
            table, (pace + excess) / h, square - mean**2, h, motion.bounded, motion.layout.order
        )

    return ensemble.mean(each).map(tabulated)
