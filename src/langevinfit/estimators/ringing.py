"""Oscillations that the frames barely resolve, found in the lagged covariances of the positions.

A free particle is no start for these: from it, the likelihood rises towards white noise. A mode of
shape u and pole p = -decay + i frequency adds Re(u u^H exp(p lag)) to the covariance at each lag
above zero, whatever the noise, the gaps and the time steps. Modes are fitted one at a time, each in
the directions that the others leave.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import null_space

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.points import Points
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.information import capped_inverse
from langevinfit.terms.functions.function import Function
from langevinfit.terms.functions.linear import FAST, Linear

Complexes = NDArray[np.complexfloating]

BANDS = 4  # of width pi, in which a frequency is sought: up to two periods in a step
_SMOOTH = 0.75  # a correlation between neighbours that leaves no room for cos(FAST)
_PAIRS, _LAGS, _SLOTS = 4000, 12, 16  # for each lag; in rows and in steps; to a step
_DECAYS = np.array([0.02, 0.06, 0.15, 0.3, 0.6, 1.2])  # per step
_PER_BAND = 96  # frequencies: half their spacing is below the least decay
_CLEAR = 25.0  # in chi-squared, over plain relaxation: five standard errors
_PRICE = 0.005  # of a match, for each radian per step, so that of equal aliases the slowest wins
_RIVAL = 0.7  # of the best match: an alias with less is ruled out by the irregular steps
_STRAY = 6.0  # standard deviations
_ROUND = 0.3  # of a circle's minor axis: a flatter orbit is no rotation


class Mode(NamedTuple):
    shape: Complexes  # (d,)
    decay: float
    frequency: float
    bands: tuple[int, ...]  # in which it has an alias that matches the covariances

    def alias(self, band: int) -> Mode:
        """The mode between band * pi and pi more that looks the same at whole steps."""
        own = int(self.frequency / np.pi)
        shape = self.shape.conj() if (band - own) % 2 else self.shape
        return self._replace(shape=shape, frequency=_alias(self.frequency, band))


@dataclass(frozen=True)
class Ringing:
    """The oscillating modes of the data, of which at least one is fast."""

    modes: tuple[Mode, ...]
    variance: Floats  # (d, d), of the positions
    inertia: bool
    regular: bool  # whether all lags are whole steps, at which the aliases coincide

    @classmethod
    def of(cls, data: Dataset, drift: Function | None = None) -> Ringing | None:
        """None if no mode is fast. What the `drift` may drive from outside is taken out first."""
        d, inertia = data.layout.dim, data.layout.inertia
        if d == 1 and not inertia:
            return None
        driven = drift and data.source.outline.drives(drift.covariates)
        lagged = partial(_lagged, drift if driven else None, -(-data.n_rows // _PAIRS))
        counts, _, sums = data.chunks.total(partial(lagged, 1))
        if min(counts[0], counts[1:].sum()) < _CLEAR:
            return None
        sizes, axes = np.linalg.eigh(variance := sums[0] / counts[0])
        whiten = (axes / np.sqrt(np.maximum(sizes, 1e-12))).T
        near = whiten @ sums[1:].sum(axis=0) @ whiten.T / counts[1:].sum()
        if np.linalg.eigvalsh(near + near.T)[0] > 2 * _SMOOTH:
            return None
        counts, lags, sums = data.chunks.total(partial(lagged, _LAGS))
        used = 1 + np.flatnonzero(counts[1:])
        lags, sums = lags[used] / counts[used], whiten @ sums[used] @ whiten.T
        regular = np.allclose(lags, np.round(lags), atol=1e-3)
        found = _modes(counts[used], lags, sums, inertia, 1 if regular else BANDS)
        modes = tuple(mode._replace(shape=np.linalg.solve(whiten, mode.shape)) for mode in found)
        return cls(modes, variance, inertia, regular) if any(m.bands for m in modes) else None

    def alias(self, band: int, which: Container[int]) -> Ringing:
        """With these modes in that band, if they have an alias there."""
        modes = enumerate(self.modes)
        moved = (m.alias(band) if j in which and band in m.bands else m for j, m in modes)
        return replace(self, modes=tuple(moved))

    @property
    def force(self) -> Linear:
        """The linear force that has these modes, and leaves the other directions free."""
        shapes = np.array([mode.shape for mode in self.modes]).T
        poles = np.array([complex(-mode.decay, mode.frequency) for mode in self.modes])
        states = np.vstack([shapes, shapes * poles]) if self.inertia else shapes
        forces = shapes * poles ** (1 + self.inertia)
        states, forces = (np.hstack([part.real, part.imag]) for part in (states, forces))
        whiten = np.linalg.inv(np.linalg.cholesky(self.variance))
        whiten = np.kron(np.eye(1 + self.inertia), whiten)
        return Linear(forces @ np.linalg.pinv(whiten @ states, 1e-3) @ whiten)


def _alias(frequency: float, band: int) -> float:
    slowest = abs((frequency + np.pi) % (2 * np.pi) - np.pi)
    return band * np.pi + (np.pi - slowest if band % 2 else slowest)


def _lagged(drift: Function | None, stride: int, reach: int, chunk: Chunk) -> tuple[Any, ...]:
    """By slot of the lag: the number of pairs, their total lag, and the sum of y(t + lag) y(t)^T.

    One row in `stride` is paired with itself, in slot 0, and with the next `reach` rows.
    """
    first = np.arange(-chunk.first_row % stride, len(chunk), stride)
    rows = first + np.arange(reach + 1)[:, None]
    steps = np.where(rows < len(chunk), chunk.dt.take(rows, mode="clip"), np.nan)
    steps[0] = 0.0
    lag, y = np.cumsum(steps, axis=0), chunk.y.take(rows, axis=1, mode="clip")
    seen = np.all(np.abs(y) < _STRAY, axis=0)
    y, slots = np.where(seen, y, 0.0), _LAGS * _SLOTS + 2
    dataset = np.searchsorted(chunk.tracks.dataset_bounds, first, "right")
    sizes = np.maximum(np.bincount(dataset, seen[0]), 1)
    y -= np.array([(np.bincount(dataset, own) / sizes)[dataset] for own in y[:, 0]])[:, None]
    if drift and seen.any():
        y[:, seen] -= _response(drift, chunk, np.minimum(rows[seen], len(chunk) - 1), y[:, seen])
    later, pair = np.nonzero(seen & seen[0] & (lag <= _LAGS))
    slot = np.round((lag := lag[later, pair]) * _SLOTS).astype(int) + (later > 0)
    products = (own[later, pair] * y[:, 0, pair] for own in y)
    sums = [np.transpose([np.bincount(slot, row, slots) for row in own]) for own in products]
    return np.bincount(slot, None, slots), np.bincount(slot, lag, slots), np.stack(sums, axis=1)


def _response(drift: Function, chunk: Chunk, rows: Ints, y: Floats) -> Floats:
    """The part of y at these rows that follows the drive, with a delay of up to a step."""
    rows, first, place = np.unique(rows, return_index=True, return_inverse=True)
    drives, zero = [np.ones((1, len(rows)))], np.zeros(drift.n_params)
    for delay in (0.0, 0.5, 1.0):
        at = Points(np.zeros((chunk.units.layout.size, len(rows))), chunk.covariates(rows, -delay))
        if drift.linear:
            drives += [drift.values(zero, at), *drift.sensitivity(zero, at)]
        else:
            drives += [at.covariates.value(name)[None] for name in sorted(drift.covariates)]
    X = np.nan_to_num(np.vstack(drives), posinf=0, neginf=0)
    return (y[:, first] @ X.T @ capped_inverse(X @ X.T) @ X)[:, place]


def _modes(counts: Floats, lags: Floats, sums: Floats, inertia: bool, reach: int) -> list[Mode]:
    """From the lagged sums of whitened positions, in which independent modes are orthogonal.

    Frequencies are sought in the first `reach` bands.
    """
    grid = (np.arange(_PER_BAND * reach) + 0.5) * np.pi / _PER_BAND
    envelopes, waves = np.exp(-np.outer(_DECAYS, lags)), np.exp(-1j * np.outer(lags, grid))
    sizes = np.sqrt((counts * envelopes**2) @ waves.real**2)

    def matches(within: Complexes) -> Floats:
        """In standard errors, (decays, frequencies), of the motion within these directions."""
        along = np.einsum("aj,lab,bj->l", within.conj(), sums, within)
        return ((envelopes * along) @ waves).real / sizes

    def best(found: Floats) -> tuple[int, int]:
        row, column = np.unravel_index(np.argmax(found * (1 - _PRICE * grid)), found.shape)
        return int(row), int(column)

    left, modes = np.eye(sums.shape[1], dtype=complex), []
    while left.size:
        row, column = best(matches(left))
        power = left.conj().T @ np.tensordot(envelopes[row] * waves[:, column], sums, 1) @ left
        shape = left @ np.linalg.eigh(power + power.conj().T)[1][:, -1]
        row, column = best(found := matches(shape[:, None]))
        axes, radii, _ = np.linalg.svd(np.column_stack([shape.real, shape.imag, 0 * shape.real]))
        turns = len(radii) > 1 and radii[1] > _ROUND * radii[0]
        plain = envelopes @ np.einsum("a,lab,b->l", shape.conj(), sums, shape).real
        plain = np.max(np.maximum(plain, 0) ** 2 / (envelopes**2 @ counts))
        # At a multiple of pi two aliases meet, and the likelihood is flat. The start keeps away.
        band, margin = column // _PER_BAND, _DECAYS[row] / 3
        frequency = float(np.clip(grid[column], band * np.pi + margin, (band + 1) * np.pi - margin))
        match = found[row, column]
        if match > 0 and match**2 > plain + _CLEAR and (inertia or turns):
            others = np.array([_alias(frequency, band) for band in range(BANDS)])
            # How much of the wave each alias keeps over these lags.
            sign = (-1.0) ** (np.arange(BANDS) - int(frequency / np.pi))
            weights = counts * envelopes[row] ** 2
            kept = np.cos(np.outer(sign * others - frequency, lags)) @ weights / weights.sum()
            bands = np.flatnonzero((kept > _RIVAL) & (frequency >= FAST)).tolist()
            modes.append(Mode(shape, float(_DECAYS[row]), frequency, tuple(bands)))
            taken = shape[:, None] if inertia else axes[:, :2]
        else:
            taken = axes[:, :1]
        left = left @ null_space(taken.conj().T @ left)
    return modes
