"""The Kalman filter as a linear map W from the measurements to the whitened innovations.

With the filtered mean m, and the step's own offsets c and g for the state and the measurement,

    e_k = L_k (y_k - g_k - Z_k m_(k-1))        m_k = F_k m_(k-1) + c_k + K_k (y_k - g_k)

W^T W is the inverse covariance of the measurements. A design X gives each row the offset
sum over f of features[k, f] * b[piece[k], f], so X^T W^T W X is the information on b. It is banded,
since the filter forgets. A band holds entry (i, j) of a symmetric matrix at [j, i - j], for i >= j.
In this module the row is the first axis of every array.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from langevinfit.discretise.equation import Want
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.offsets import kernels
from langevinfit.numerics.arrays import Floats, Ints

# With no noise the filter forgets at once, but the derivative by the noise reaches further back.
_FEWEST_LAGS = 6

Design = tuple[Ints, Floats]  # each row's piece, which never falls along a track, and its features


class Whitening(NamedTuple):
    F: Floats  # (rows, n, n); zero where a segment starts, as is Z
    K: Floats  # (rows, n, d); its columns are zero for what was not seen
    Z: Floats  # (rows, d, n)
    L: Floats  # (rows, d, d), from the last axis to the first; zero for what is not counted

    @classmethod
    def of(cls, linearised: Linearised, slopes: bool = False) -> tuple[Whitening, Floats]:
        """The map, and the innovations, (rows, d, columns). With `slopes`, the columns after the
        first are their derivatives by theta, at a fixed gain."""
        chunk, model, values = linearised.chunk, linearised.model, linearised.values
        n, (d, size), want = model.layout.size, chunk.y.shape, Want.THETA if slopes else Want.HELD
        J, J_cov = np.empty((2, size, n + d, n))
        Q, scale, shifts = np.empty((size, n + d, n + d)), np.empty(size), []
        for rows in np.array_split(np.arange(size), -(-size // linearised.block_size(want))):
            steps, block = linearised.steps(rows, want), slice(rows[0], rows[-1] + 1)
            pick = linearised.joint(steps)
            parts = steps.J[pick], steps.J_cov[pick], steps.Q[np.ix_(pick, pick)]
            J[block], J_cov[block], Q[block] = (part.transpose(2, 0, 1) for part in parts)
            scale[block] = steps.noise_scale[:1].prod(axis=0)
            columns = [steps.offset[:, None], *[steps.B] * slopes]
            shifts.append(np.concatenate(columns, axis=1)[pick].transpose(2, 0, 1))
        group, shift = linearised.noise_index, np.ascontiguousarray(np.concatenate(shifts))
        Q[:, n:, n:] += model.observation.noises(values)[group] * scale[:, None, None]
        if chunk.variances is not None:
            measured = np.arange(n, n + d)
            Q[:, measured, measured] += (values["error_factor"][group] * chunk.variances).T
        shift[chunk.start, :, 0] += J[chunk.start] @ model.initial.mean
        shift[:, n:, 0] -= np.nan_to_num(chunk.observed.T)
        found = cls(*(np.zeros((size, *own)) for own in ((n, n), (n, d), (d, n), (d, d))))
        prior = np.ascontiguousarray(model.initial.cov)
        kernels.riccati(J, J_cov, Q, prior, chunk.seen, chunk.counted, chunk.start, tuple(found))
        return found, kernels.forward(tuple(found), shift)

    def __call__(self, y: Floats) -> Floats:
        """W y, both (rows, d)."""
        shift = np.zeros((len(y), self.F.shape[1] + y.shape[1], 1))
        shift[:, self.F.shape[1] :, 0] = -y
        return kernels.forward(tuple(self), shift)[..., 0]

    def scores(self, design: Design, pieces: int, e: Floats) -> Floats:
        """X^T W^T e for each column of e: (coefficients, columns)."""
        return kernels.backward(tuple(self), *design, pieces, e)

    def width(self, design: Design, since_start: Ints) -> int:
        """Of a band that holds the information, and its derivatives by the parameters."""
        (piece, features), d = design, self.L.shape[1]
        reach = kernels.information(tuple(self), piece, features, np.zeros((0, 0)))
        earlier = np.arange(len(piece)) - np.minimum(since_start, _FEWEST_LAGS)
        reach = max(reach, int(np.max(piece - piece[earlier])))
        return (reach + 1) * features.shape[1] * d

    def information(self, design: Design, pieces: int, width: int) -> Floats:
        """X^T W^T W X as a band."""
        band = np.zeros((pieces * design[1].shape[1] * self.L.shape[1], width))
        kernels.information(tuple(self), *design, band)
        return band

    def leverage(self, design: Design, covariance: Floats) -> Floats:
        """The variance of W X b, (rows, d), if this band is the covariance of b."""
        return kernels.leverage(tuple(self), *design, covariance)
