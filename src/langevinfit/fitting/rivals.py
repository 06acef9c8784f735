"""Two fits of the same rows, compared by likelihood."""

from typing import NamedTuple

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.inference.filtered import Filtered

DECISIVE = float(np.log(1000))  # nats. A wrong model leads by this much less than once in 1,000


class Lead(NamedTuple):
    """Of one fit over another in log-likelihood, summed over the rows that both count."""

    nats: float
    error: float

    @classmethod
    def of(cls, one: Iterate, other: Iterate) -> "Lead":
        def sums(a: Chunk, b: Chunk, of_a: Filtered, of_b: Filtered) -> tuple[int, float, float]:
            both = np.all(a.counted == b.counted, axis=0)
            gains = (of_a.log_density - of_b.log_density)[both & a.counted_rows]
            return len(gains), gains.sum(), gains @ gains

        parts = other.data.chunks, one.about.filtered, other.about.filtered
        count, total, squares = one.data.chunks.total(sums, *parts)
        return cls(float(total), float(np.sqrt(max(squares - total**2 / max(count, 1), 0.0))))

    @property
    def verdict(self) -> int:
        """1 or -1 for a clear winner, and else 0. Heavy tails inflate a lead, and its error too."""
        return int(np.sign(self.nats)) * (abs(self.nats) > max(DECISIVE, 1.5 * self.error))
