"""The outer product of the scores: the observed variance of their sum."""

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.numerics.arrays import Floats, Ints

_FRAMES_PER_PARAMETER = 10


class OuterProduct:
    """Points are independent, except that those of one frame are not if particles interact."""

    def __init__(self, chunk: Chunk) -> None:
        self._frame = chunk.instant if chunk.neighbours else None
        self._by_point = self._by_frame = np.zeros(())

    def add(self, scores: Floats, rows: Ints | slice, gram: Floats | None = None) -> None:
        """`scores` is (rows, parameters). Give their `gram` matrix if it is known."""
        self._by_point = self._by_point + (scores.T @ scores if gram is None else gram)
        if self._frame is not None:
            if not self._by_frame.ndim:
                self._by_frame = np.zeros((self._frame.max() + 1, scores.shape[1]))
            for column, values in zip(self._by_frame.T, scores.T, strict=True):
                np.add.at(column, self._frame[rows], values)

    def total(self, parameters: int) -> Floats:
        """Few frames give a noisy figure, so then it leans on that of the points."""
        if self._frame is None:
            return self._by_point
        trust = 1 / (1 + _FRAMES_PER_PARAMETER * parameters / len(self._by_frame))
        return self._by_point + trust * (self._by_frame.T @ self._by_frame - self._by_point)
