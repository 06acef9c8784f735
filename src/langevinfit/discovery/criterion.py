"""Whether one model is better than another, surely and by enough to matter."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from langevinfit.discovery.trials import Trial

ALARM = 1e-3  # the chance that a needless addition passes
SURE = 2.0  # standard errors by which a gain must exceed zero, as real steps have heavy tails
_WILDEST = 8.0  # nats: no single step counts for more
# A gain matters if it is this much for each measured value, as when D varies by 7%; or this part
# of what the force gains over none. On a long recording the filter's approximations gain the last.
PER_VALUE, _OF_THE_FORCE, _ROUNDING = 1.2e-3, 0.02, 1e-4
_IN_THE_FORCE = 0.05**2  # in place of the second, for a change of the force itself: one of 5%


def chance_gain(parameters: int) -> float:
    """The log-likelihood that so many needless parameters gain with the probability `ALARM`."""
    return float(chdtri(parameters, ALARM) / 2)


def size_of(gain: float, values: float) -> float:
    """The share by which a gain over so many values shrinks the error of predicting each."""
    return float(-np.expm1(-gain / values))


class Contrast(NamedTuple):
    """Of one model against another, on the rows that both count."""

    gain: float  # in log-likelihood
    error: float  # its standard error
    penalty: float  # what chance would give the further parameters; negative if there are fewer
    points: int
    values: int  # measured ones, at those points
    least: float  # the gain that matters

    @classmethod
    def of(cls, new: Trial, old: Trial) -> Contrast:
        gains = new.log_density - old.log_density
        gains = np.clip(gains[~np.isnan(gains)], -_WILDEST, _WILDEST)
        further, values = new.size - old.size, max(len(gains) * len(old.fit.D), 1)
        penalty = np.sign(further) * chance_gain(max(abs(further), 1))
        only_force = new.candidate._replace(force=old.candidate.force) == old.candidate
        least = (_IN_THE_FORCE if only_force else _OF_THE_FORCE) * old.information * len(gains)
        least = np.clip(least, _ROUNDING * values, PER_VALUE * values)
        error = max(float(np.sqrt(np.sum(gains**2))), 1.0)
        return cls(float(gains.sum()), error, float(penalty), len(gains), values, float(least))

    @property
    def score(self) -> float:
        return self.gain - self.penalty

    @property
    def size(self) -> float:
        return size_of(self.gain, self.values)

    @property
    def is_sure(self) -> bool:
        return self.score > 0 and self.gain - min(self.penalty, 0.0) > SURE * self.error

    @property
    def matters(self) -> bool:
        """Whether it is sure and large enough. With fewer parameters, any gain will do."""
        if self.penalty < 0:
            return self.gain > 0 or self.is_sure
        return self.is_sure and self.gain > self.least

    @property
    def is_tie(self) -> bool:
        return abs(self.score) < SURE * self.error
