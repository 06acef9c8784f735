"""The estimating equations of the banded estimators, summed over blocks from last to first."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc

from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.estimators.banded.residuals import Linearised, Windows, covariance_band
from langevinfit.estimators.banded.whitening import Whitening
from langevinfit.estimators.solver import Equations
from langevinfit.flow import symmetric
from langevinfit.progress import blocks


class Piece(NamedTuple):
    """One block of residuals."""

    r: Floats  # (d, count)
    u: Floats  # (d, parameters, count)
    weights: Linearised  # where the covariance is evaluated; its u is the instrument
    joined: Mask  # (bandwidth + 1, count)
    instrumented: Mask  # (count,)


def pieces(
    windows: Windows, first: Ints, instrument: bool, size: int, task: str
) -> Iterator[Piece]:
    """Each block is computed with the neighbours that its instrument and its band need."""
    width = windows.recording.units.order
    for block in blocks(len(first), size, task, backwards=True):
        count = block.stop - block.start
        rows = first[np.clip(np.arange(block.start - width, block.stop + width), 0, len(first) - 1)]
        own = slice(width, width + count)
        joined = np.stack([rows[width + j :][:count] == rows[own] + j for j in range(width + 1)])
        has_past = rows[:-width] == rows[width:] - width

        seen = windows.observed(rows)
        weights = seen.linearised.at(slice(width, None))
        if instrument:
            # The window `width` places back ends on this one's first frame, and predicts it.
            state, cloud = seen.last.end[:, :-width], seen.last.spread[..., :-width]
            clean = windows.predicted(rows[width:], state, cloud)
            for part, fallback in zip(clean, weights, strict=True):
                part[..., ~has_past] = fallback[..., ~has_past]
            weights = clean
        yield Piece(seen.r[:, own], seen.linearised.u[..., own], weights, joined, has_past[:count])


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


def force_equations(
    stream: Iterable[Piece], D: Floats, Lambda: Floats, blend: float, huber: Huber | None
) -> Equations:
    """f = sum Z^T S^-1 e, G = sum Z^T S^-1 u and H = sum Z^T S^-1 Z."""
    f = G = H = scatter = np.zeros(())
    whitening = None
    for r, u, weights, joined, instrumented in stream:
        d, count = r.shape
        whitening = whitening or Whitening(len(joined) * d - 1)
        Q = np.einsum("jabmk,m->jabk", weights.dQ, symmetric.pack(D))[:, :, :, None]
        band = covariance_band(weights, joined, Q, Lambda[..., None])[..., 0]
        scale = whitening.factorise(band)[:, None] ** -0.5
        e = (whitening.innovations("e", _rows(r[:, None])) * scale)[:, 0]
        Z = u = whitening.innovations("u", _rows(u)) * scale
        if blend:
            Z = whitening.within_residuals(_rows(weights.u[..., :count] * instrumented), d) * scale
            Z = Z if blend == 1 else blend * Z + (1 - blend) * u
        if huber:
            shrink = huber.weights(e)
            e, u = e * shrink, u * huber.slopes(shrink)[:, None]
        scores = np.einsum("kap,ka->kp", Z.reshape(count, d, Z.shape[1]), e.reshape(count, d))
        f, G, H, scatter = f + Z.T @ e, G + Z.T @ u, H + Z.T @ Z, scatter + scores.T @ scores
    return Equations(f, G, H * (huber.gaussian_variance if huber else 1.0), scatter=scatter)


class NoisePiece(NamedTuple):
    """All that the noise fit needs of a block. The band is linear in (D, Lambda)."""

    r: Floats  # (rows,)
    d_band: Floats  # (rows, width + 1, coordinates of D and of Lambda)

    @classmethod
    def of(cls, piece: Piece) -> "NoisePiece":
        unit = symmetric.generators(len(piece.r))
        dQ = np.concatenate([piece.weights.dQ, np.zeros_like(piece.weights.dQ)], axis=3)
        noise = np.concatenate([np.zeros_like(unit), unit], axis=2)
        band = covariance_band(piece.weights, piece.joined, dQ, noise)
        return cls(_rows(piece.r[:, None])[:, 0], band)


def noise_equations(stream: Iterable[NoisePiece], noise: Floats, huber: Huber | None) -> Equations:
    """The score and the Fisher information of the exact banded likelihood."""
    f, G = np.zeros(len(noise)), np.zeros((len(noise), len(noise)))
    log_likelihood, whitening = 0.0, None
    for r, d_band in stream:
        whitening = whitening or Whitening(d_band.shape[1] - 1)
        variance = whitening.factorise((d_band.reshape(-1, len(noise)) @ noise).reshape(len(r), -1))
        e = whitening.innovations("r", r[:, None])[:, 0]
        d_e, d_variance = whitening.derivatives(d_band, e)
        e, d_e = e / np.sqrt(variance), d_e / np.sqrt(variance)[:, None]
        d_log = d_variance / variance[:, None]
        log_likelihood -= 0.5 * np.sum(e**2 + np.log(2 * np.pi * variance))
        square = e**2
        if huber:
            shrink = huber.weights(e)
            e, square = e * shrink, square * shrink**2 / huber.gaussian_variance
        f += d_log.T @ (square - 1) / 2 - d_e.T @ e
        G += d_e.T @ d_e + d_log.T @ d_log / 2
    return Equations(f, G, log_likelihood=None if huber else log_likelihood)


def _rows(columns: Floats) -> Floats:
    """(d, columns, count) to one row per scalar residual, the last residual first."""
    return (
        columns[..., ::-1]
        .transpose(2, 0, 1)
        .reshape(len(columns) * columns.shape[2], columns.shape[1])
    )
