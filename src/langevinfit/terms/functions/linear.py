"""A known linear force, for a first pass of the filter where a free particle cannot follow."""

import numpy as np

from langevinfit.numerics.arrays import Floats
from langevinfit.terms.functions.function import Field, Function, Local

# Radians per step, or seven frames to a period. From a free particle, noisy fits fail past 1.
FAST = 0.9


class Linear(Function):
    """The force `slopes @ state`, which has no parameters."""

    curved = False

    def __init__(self, slopes: Floats) -> None:
        self.slopes, self.outputs, self.to_user = slopes, len(slopes), np.zeros((0, 0))
        self.entries = np.zeros((0, 3), np.int64)

    def field(self, theta: Floats) -> Field:
        K = self.slopes
        return lambda z, *_: Local(K @ z, np.repeat(K[..., None], z.shape[1], axis=2), z[:0])
