"""Whether the innovations of different tracks are correlated at equal times, as under a drift."""

import numpy as np

from langevinfit.diagnostics.patterns import Evidence, Pattern, in_mean, slopes_by_group
from langevinfit.diagnostics.statistics import between
from langevinfit.numerics.arrays import Floats, Ints

_FEWEST_FRAMES = 20  # that hold several tracks


def has_company(frame: Ints) -> bool:
    """Whether enough of these points share their frame with another."""
    return bool(np.count_nonzero(np.bincount(frame) > 1) >= _FEWEST_FRAMES)


def together(e: Floats, frame: Ints) -> Evidence:
    """For the innovations e (d, points), and the number of each one's frame."""
    e0, sizes = e - e.mean(axis=1, keepdims=True), np.bincount(frame)
    chance = min(1.0, len(e) * min(between(frame, row) for row in e0))
    products = [np.sum(np.bincount(frame, row) ** 2) / np.sum(row**2) - 1 for row in e0]
    correlation = max(products) * len(frame) / np.sum(sizes * (sizes - 1))

    def pattern() -> Pattern:
        shared = slopes_by_group(frame, (sizes > 1)[frame].astype(float), e0)
        return in_mean(e, shared, int(np.count_nonzero(sizes > 1)))

    detail = f"the innovations of different tracks have a correlation of {correlation:+.2g} at "
    return Evidence(chance, detail + "equal times", pattern)
