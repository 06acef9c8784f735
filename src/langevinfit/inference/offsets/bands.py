"""Symmetric banded matrices. Entry (i, j) is held at [j, i - j], for i >= j."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.linalg.lapack import dtbtrs

from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.compiling import kernel
from langevinfit.numerics.solver import Diverged


class Cholesky(NamedTuple):
    """The lower factor L of a positive definite band A = L L^T."""

    factor: Floats

    @classmethod
    def of(cls, band: Floats) -> Cholesky:
        try:
            return cls(np.ascontiguousarray(cholesky_banded(band.T, lower=True).T))
        except ValueError:  # it is not finite, or not positive
            raise Diverged from None

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self.factor[:, 0]).sum())

    def solve(self, right: Floats) -> Floats:
        """A^-1 right."""
        return np.asarray(cho_solve_banded((self.factor.T, True), right, check_finite=False))

    def coloured(self, white: Floats) -> Floats:
        """L^-T white, which has the covariance A^-1 if `white` is standard normal."""
        return np.asarray(dtbtrs(self.factor.T, white[:, None], uplo="L", trans="T")[0][:, 0])

    def inverse(self) -> Floats:
        """The entries of A^-1 that lie within the band."""
        return _inverse(self.factor)


@kernel
def _inverse(L: Floats) -> Floats:
    """Takahashi's recursion, from the last row up: L^T A^-1 = L^-1 is zero above its diagonal."""
    size, width = L.shape
    out = np.zeros((size, width))
    for i in range(size - 1, -1, -1):
        span, row, column = min(width, size - i), out[i], L[i]
        for k in range(1, span):
            later, total = out[i + k], 0.0
            for j in range(1, span - k):
                row[k + j] -= column[k] * later[j]
                total += column[k + j] * later[j]
            row[k] -= total + column[k] * later[0]
        row[0] = 1 / column[0]
        for k in range(1, span):
            row[k] /= column[0]
            row[0] -= column[k] * row[k]
        row[0] /= column[0]
    return out
