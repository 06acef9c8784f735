"""Whether a quantity's files are averaged as they are, or by their logarithms."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, stdtr

from langevinfit.comparison.pooling import Entry
from langevinfit.errors import InputError
from langevinfit.results.derived import Derived

MEANS = ("auto", "geometric", "arithmetic")
# How often a quantity that scatters about zero may be taken for one that keeps its sign.
_MISTAKEN = 0.02

Groups = Mapping[str, Collection[Entry]]


class Scale(NamedTuple):
    """How one quantity is averaged."""

    sign: float  # by which it is multiplied first, so that one which keeps its sign is positive
    bounded: bool  # whether it then cannot be negative
    logarithmic: bool

    def prepared(self, file: Entry) -> Entry:
        """One file's estimate, as it is averaged."""
        number = times(file.number, self.sign)
        number = replace(number, low=np.maximum(number.low, 0.0)) if self.bounded else number
        return file._replace(number=number, bias=self.sign * file.bias)


def times(number: Derived, sign: float) -> Derived:
    """A number, or its negative."""
    if sign > 0:
        return number
    return replace(number, value=0 - number.value, low=0 - number.high, high=0 - number.low)


def choose_scale(name: str, groups: Groups, mean: str) -> Scale:
    """One scale for all the groups. `mean` is one of `MEANS`."""
    entries = [entry for own in groups.values() for entry in own]
    sign = -1.0 if all(entry.number.value < 0 for entry in entries) else 1.0
    files = [times(entry.number, sign) for entry in entries]
    positive = all(entry.positive for entry in entries)
    value, low = np.min([(file.value, file.low) for file in files], axis=0)
    if mean == "geometric" and not low > 0:
        raise InputError(
            f"{name!r} has no geometric mean, as its files' intervals do not all lie on one side "
            "of zero. Take the arithmetic mean, or let the data choose."
        )
    bounded = bool((positive and sign > 0 and value >= 0) or low == 0 or mean == "geometric")
    if mean == "auto" and low > 0:
        bounded = bounded or _chance_of_one_sign(groups) < _MISTAKEN
    return Scale(sign, bounded, bool(bounded and low > 0 and mean != "arithmetic"))


@np.errstate(all="ignore")
def _chance_of_one_sign(groups: Groups) -> float:
    """The chance that files which scatter about zero all fall on one side, and as clearly as these.

    That is the chance of the signs, times Fisher's combination of each group's t test given them.
    """
    count, logs = 0, []
    for files in groups.values():
        values = np.sort([abs(float(file.number)) for file in files])
        count += (n := len(values))
        if n > 1 and np.isfinite(values[-1]):
            t = np.sqrt(n) * values.mean() / values.std(ddof=1)
            logs.append(min(np.log(stdtr(n - 1, -t)) + n * np.log(2), 0.0))
    return float(0.5 ** (count - 1) * (chdtrc(2 * len(logs), -2 * sum(logs)) if logs else 1.0))
