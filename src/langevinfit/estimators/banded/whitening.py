"""Exact whitening of a banded Gaussian vector, streamed in pieces: C = L diag(s) L^T.

A band holds one row per scalar residual: column o is its covariance with the row o places before.
Zeros in the band separate independent stretches, so the recursion restarts at each gap by itself.
"""

import numpy as np

from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.compiling import kernel


class Whitening:
    """Carries the last rows of every recursion from piece to piece, so that cuts leave no trace."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._tails = {"factor": np.tile(np.eye(1, width + 1), (width, 1))}
        self._factor = self._tails["factor"]

    def factorise(self, band: Floats) -> Floats:
        """Move on to the next piece. Returns the variances s of its innovations."""
        self._factor = self._resume("factor", band)
        _factorise(self._factor)
        return self._suspend("factor", self._factor)[:, 0]

    def innovations(self, name: str, columns: Floats) -> Floats:
        """L^-1 columns, for this piece of the stream called `name`."""
        rows = self._resume(name, columns)
        _substitute(self._factor, rows, 0)
        return self._suspend(name, rows)

    def within_residuals(self, columns: Floats, dim: int) -> Floats:
        """The same, but among the `dim` rows of each residual only."""
        rows = np.pad(columns, ((self._width, 0), (0, 0)))
        _substitute(self._factor, rows, dim)
        return rows[self._width :]

    def derivatives(self, d_band: Floats, innovations: Floats) -> tuple[Floats, Floats]:
        """Derivatives of the innovations and of s, given those of the band along its last axis."""
        d_factor, e = self._resume("d_factor", d_band), self._resume("e", innovations)
        source = np.zeros((len(e), d_band.shape[-1]))
        _differentiate(self._factor, d_factor, e, source)
        self._suspend("e", e)
        d_variance = self._suspend("d_factor", d_factor)[:, 0]
        return self.innovations("d_e", source[self._width :]), d_variance

    def _resume(self, name: str, rows: Floats) -> Floats:
        out = np.empty((self._width + len(rows), *rows.shape[1:]))
        out[: self._width], out[self._width :] = self._tails.get(name, 0.0), rows
        return out

    def _suspend(self, name: str, rows: Floats) -> Floats:
        self._tails[name] = rows[-self._width :].copy()
        return rows[self._width :]


@kernel
def _factorise(band: Floats) -> None:
    """In place, after the carried rows: column 0 becomes s, and column o becomes L[i, i - o]."""
    width = band.shape[1] - 1
    scaled = np.empty(width + 1)  # L[i, j] s[j]
    for i in range(width, len(band)):
        for o in range(width, 0, -1):
            value = band[i, o]
            for p in range(o + 1, width + 1):
                value -= scaled[p] * band[i - o, p - o]
            scaled[o] = value
            band[i, o] = value / band[i - o, 0]
            band[i, 0] -= value * band[i, o]


@kernel
def _substitute(factor: Floats, rows: Floats, group: int) -> None:
    """rows <- L^-1 rows. With a `group`, L is cut to diagonal blocks of that size."""
    width = factor.shape[1] - 1
    for i in range(width, len(rows)):
        for o in range(1, 1 + ((i - width) % group if group else width)):
            weight = factor[i, o]
            for column in range(rows.shape[1]):
                rows[i, column] -= weight * rows[i - o, column]


@kernel
def _differentiate(factor: Floats, d: Floats, e: Floats, source: Floats) -> None:
    """Turn d(band) into d(factor) in place, step for step as `_factorise`; source <- -dL e."""
    width, directions = factor.shape[1] - 1, d.shape[2]
    d_scaled = np.empty((width + 1, directions))
    for i in range(width, len(factor)):
        for o in range(width, 0, -1):
            j = i - o
            for m in range(directions):
                d_scaled[o, m] = d[i, o, m]
            for p in range(o + 1, width + 1):
                scaled, earlier = factor[i, p] * factor[i - p, 0], factor[j, p - o]
                for m in range(directions):
                    d_scaled[o, m] -= d_scaled[p, m] * earlier + scaled * d[j, p - o, m]
            weight, variance = factor[i, o], factor[j, 0]
            for m in range(directions):
                d_weight = (d_scaled[o, m] - weight * d[j, 0, m]) / variance
                d[i, o, m] = d_weight
                d[i, 0, m] -= weight * (d_scaled[o, m] + variance * d_weight)
                source[i, m] -= d_weight * e[j]
