"""Whether all stretches of a signal have one spectrum, as pooling them assumes."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from langevinfit.calibration.periodogram import Blocks
from langevinfit.numerics.arrays import Floats

_STRETCHES = 12
_FALSE_ALARM = 1e-4
_INDEPENDENT = 30  # samples in a stretch, for the logarithm of its variance to be near Gaussian
_NEGLIGIBLE = 0.02  # a relative spread of the variance


class Stretches(NamedTuple):
    """The variances of the positions and of the steps in each stretch of a signal."""

    sizes: Floats
    positions: Floats
    steps: Floats

    @classmethod
    def of(cls, runs: list[Floats]) -> "Stretches":
        size, rows = sum(map(len, runs)) / _STRETCHES, []
        for run in runs:
            for x in np.array_split(run, max(round(len(run) / size), 1)):
                squares = x @ x
                steps = 2 * (squares - x[1:] @ x[:-1]) - x[0] ** 2 - x[-1] ** 2
                rows.append((len(x), squares / len(x) - x.mean() ** 2, steps / (len(x) - 1)))
        return cls(*np.transpose(rows))

    def scatter(self, blocks: Blocks, drifts: bool) -> tuple[float, float]:
        """How far the variances scatter: over what chance gives, and as a share of themselves.

        These are 1 and 0 unless the excess is beyond doubt. A drift spoils those of the positions.
        """
        gain, worst = np.sin(np.pi * blocks.frequency) ** 2, (1.0, 0.0)
        tests = [(self.steps, gain * blocks.power), (self.positions, blocks.power)]
        for variances, power in tests[: 1 if drifts else 2]:
            mean, square = (np.average(power**k, weights=blocks.number) for k in (1, 2))
            independent = self.sizes * mean**2 / square
            if (kept := independent > _INDEPENDENT).sum() < 2:
                continue
            logs, weights = np.log(np.maximum(variances[kept], 1e-12)), independent[kept] / 2
            squares, freedom = (
                weights @ (logs - np.average(logs, weights=weights)) ** 2,
                len(logs) - 1,
            )
            spread = np.sqrt(max(squares - freedom, 0.0) / weights.sum())
            if chdtrc(freedom, squares) < _FALSE_ALARM and spread > _NEGLIGIBLE:
                worst = max(worst, (float(squares / freedom), float(spread)))
        return worst
