"""The estimating equations of the banded estimators, summed over blocks from last to first."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc

from langevinfit.estimators.banded.residuals import Sensitivities, Windows, covariance_band
from langevinfit.estimators.banded.whitening import Whitening
from langevinfit.inference.outer_product import OuterProduct
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import per_point, transpose
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.solver import Equations
from langevinfit.progress import blocks


class Piece(NamedTuple):
    """One block of residuals."""

    r: Floats  # (d, count)
    u: Floats  # (d, parameters, count)
    weights: Sensitivities  # where the covariance is evaluated; its u is the instrument
    joined: Mask  # (bandwidth + 1, count)
    instrumented: Mask  # (count,)
    rows: Ints  # (count,), the first of each window
    measured_Q: Floats  # as `weights.Q`, but from the measured positions
    noise: Floats  # (d, d, count), Lambda
    dataset: Ints  # (count,)


def pieces(
    windows: Windows, first: Ints, instrument: bool, size: int, task: str
) -> Iterator[Piece]:
    """Each block is computed with the neighbours that its instrument and its band need."""
    width, dataset = windows.chunk.units.layout.order, windows.chunk.dataset
    for block in blocks(len(first), size, task, backwards=True):
        count = block.stop - block.start
        rows = first[np.clip(np.arange(block.start - width, block.stop + width), 0, len(first) - 1)]
        own = slice(width, width + count)
        joined = np.stack([rows[width + j :][:count] == rows[own] + j for j in range(width + 1)])
        has_past = rows[:-width] == rows[width:] - width

        seen = windows.observed(rows)
        weights = measured = seen.sensitivities.at(slice(width, None))
        if instrument:
            # The window `width` places back ends on this one's first frame, and predicts it.
            state, cov = seen.last.end[:, :-width], seen.last.cov[..., :-width]
            clean = windows.predicted(rows[width:], state, cov)
            for part, fallback in zip(clean, weights, strict=True):
                part[..., ~has_past] = fallback[..., ~has_past]
            weights = clean
        r, u = seen.r[:, own], seen.sensitivities.u[..., own]
        noise = windows.noise(rows[own]), dataset[rows[own]]
        yield Piece(r, u, weights, joined, has_past[:count], rows[own], measured.Q, *noise)


@dataclass(frozen=True)
class Huber:
    """Shrinks a whitened residual whose root mean square exceeds the threshold down to it."""

    threshold: float
    dim: int

    def weights(self, whitened: Floats) -> Floats:
        size = np.sqrt(np.mean(whitened.reshape(-1, self.dim) ** 2, axis=1))
        return np.repeat(self.threshold / np.maximum(size, self.threshold), self.dim)

    def slopes(self, weights: Floats) -> Floats:
        """The derivative of the shrunk residual, averaged over directions."""
        return np.where(weights < 1, weights * (1 - 1 / self.dim), 1.0)

    @property
    def gaussian_variance(self) -> float:
        """The variance of a standard Gaussian residual after shrinking."""
        half, edge = self.dim / 2, self.dim * self.threshold**2 / 2
        return float(gammainc(half + 1, edge) + self.threshold**2 * (1 - gammainc(half, edge)))


class Whitened(NamedTuple):
    """One row for each scalar residual, the last residual first."""

    e: Floats  # (count, d)
    u: Floats  # (count, d, parameters)
    Z: Floats  # (count, d, parameters)
    piece: Piece


def whitened(stream: Iterable[Piece], blend: float, huber: Huber | None) -> Iterator[Whitened]:
    whitening = None
    for piece in stream:
        (d, count), weights, joined = piece.r.shape, piece.weights, piece.joined
        whitening = whitening or Whitening(len(joined) * d - 1)
        band = covariance_band(weights, joined, weights.Q[:, :, :, None], piece.noise[:, :, None])
        scale = whitening.factorise(band[..., 0])[:, None] ** -0.5
        e = (whitening.innovations("e", _rows(piece.r[:, None])) * scale)[:, 0]
        Z = u = whitening.innovations("u", _rows(piece.u)) * scale
        if blend:
            instrument = _rows(weights.u[..., :count] * piece.instrumented)
            Z = whitening.within_residuals(instrument, d) * scale
            Z = Z if blend == 1 else blend * Z + (1 - blend) * u
        if huber:
            shrink = huber.weights(e)
            e, u = e * shrink, u * huber.slopes(shrink)[:, None]
        shape = count, d, u.shape[1]
        yield Whitened(e.reshape(count, d), u.reshape(shape), Z.reshape(shape), piece)


def force_equations(
    stream: Iterable[Whitened], huber: Huber | None, outer: OuterProduct
) -> Equations:
    """f = sum Z^T S^-1 e, G = sum Z^T S^-1 u and H = sum Z^T S^-1 Z."""
    f = G = H = np.zeros(())
    for e, *columns, piece in stream:
        outer.add(np.einsum("kap,ka->kp", columns[1], e), piece.rows[::-1])
        u, Z = (part.reshape(e.size, part.shape[2]) for part in columns)
        f, G, H = f + Z.T @ e.ravel(), G + Z.T @ u, H + Z.T @ Z
    H = H * (huber.gaussian_variance if huber else 1.0)
    return Equations(f, G, H, outer_product=outer.total(len(f)))


def frozen_scores(stream: Iterable[Whitened]) -> tuple[Floats, ...]:
    """The states, scores and weights of a `Regression`, from windows that `probe`."""
    parts = [
        (
            piece.weights.middle[:, len(e) - 1 :: -1],
            np.einsum("kap,ka->pk", Z, e),
            np.einsum("kap,kaq->pqk", Z, u),
        )
        for e, u, Z, piece in stream
    ]
    states, score, W = (
        np.concatenate(part, axis=-1)[..., ::-1] for part in zip(*parts, strict=True)
    )
    return states.copy(), score, (W + transpose(W)) / 2


class NoisePiece(NamedTuple):
    """All that the noise fit needs of a block. With a constant D, the band is linear in it."""

    r: Floats  # (rows,)
    runs: list[tuple[int, slice]]  # each dataset, with its rows
    d_band: Floats  # (rows, width + 1, parameters of D and coordinates of Lambda)
    band: Floats | None = None  # if D varies; the last column of `d_band` is then its error

    @classmethod
    def of(cls, piece: Piece, varies: bool = False) -> "NoisePiece":
        """Say whether D `varies`."""
        weights, r = piece.weights, _rows(piece.r[:, None])[:, 0]
        dataset = np.repeat(piece.dataset[::-1], len(piece.r))
        edges = np.flatnonzero(np.diff(dataset, prepend=-1, append=-1))
        runs = [(int(dataset[a]), slice(a, b)) for a, b in pairwise(edges)]
        unit, own = symmetric.generators(len(piece.r)), weights.dQ.shape[3]
        dQ = np.pad(weights.dQ, [(0, 0)] * 3 + [(0, unit.shape[2]), (0, 0)])
        noise = per_point(np.pad(unit, [(0, 0), (0, 0), (own, 0)]), len(piece.rows))
        if not varies:
            return cls(r, runs, covariance_band(weights, piece.joined, dQ, noise))
        dQ = np.concatenate([dQ, np.stack([piece.measured_Q - weights.Q, weights.Q], 3)], axis=3)
        noise = np.concatenate([noise, np.stack([0 * piece.noise, piece.noise], 2)], axis=2)
        bands = covariance_band(weights, piece.joined, dQ, noise)
        return cls(r, runs, bands[..., :-1], bands[..., -1])


def noise_equations(
    stream: Iterable[NoisePiece], noise: Floats, huber: Huber | None, places: Ints | None = None
) -> Equations:
    """The score and the Fisher information of the exact banded likelihood.

    `places` says where in `noise` each dataset has its D and Lambda, (datasets, directions). The
    memory is each dataset's own score, information and outer product.

    A varying D is taken at the predicted states for the weights. The squared residuals are held
    against its value at the measured ones, or the noise of the prediction would flatten it.
    """
    places = np.arange(len(noise))[None] if places is None else places
    log_likelihood, whitening, (count, p) = 0.0, None, places.shape
    each = f, G, outer = np.zeros((count, p)), np.zeros((count, p, p)), np.zeros((count, p, p))
    for r, runs, d_band, band in stream:
        whitening = whitening or Whitening(d_band.shape[1] - 1)
        if band is None:
            parts = [d_band[rows].reshape(-1, p) @ noise[places[k]] for k, rows in runs]
            band = np.concatenate(parts).reshape(len(r), -1)
        variance = whitening.factorise(band)
        e = whitening.innovations("r", r[:, None])[:, 0]
        d_e, d_variance = whitening.derivatives(d_band, e)
        e, d_e = e / np.sqrt(variance), d_e / np.sqrt(variance)[:, None]
        d_log = d_variance / variance[:, None]
        log_likelihood -= 0.5 * np.sum(e**2 + np.log(2 * np.pi * variance))
        square = e**2
        if huber:
            shrink = huber.weights(e)
            e, square = e * shrink, square * shrink**2 / huber.gaussian_variance
        e, square = e + d_e[:, p:].sum(axis=1), square - d_log[:, p:].sum(axis=1)
        d_e, d_log = d_e[:, :p], d_log[:, :p]
        scores = d_log * (square[:, None] - 1) / 2 - d_e * e[:, None]
        for k, rows in runs:
            f[k] += scores[rows].sum(axis=0)
            G[k] += d_e[rows].T @ d_e[rows] + d_log[rows].T @ d_log[rows] / 2
            outer[k] += scores[rows].T @ scores[rows]
    score, squares = np.zeros(len(noise)), np.zeros((2, len(noise), len(noise)))
    np.add.at(score, places, f)
    for total, own in zip(squares, (G, outer), strict=True):
        np.add.at(total, (places[..., None], places[:, None]), own)
    return Equations(score, squares[0], None, None if huber else log_likelihood, squares[1], each)


def _rows(columns: Floats) -> Floats:
    """(d, columns, count) to one row per scalar residual, the last residual first."""
    rows, width = len(columns) * columns.shape[2], columns.shape[1]
    return columns[..., ::-1].transpose(2, 0, 1).reshape(rows, width)
