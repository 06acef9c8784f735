"""Tests on martingale differences. Each gives a chance that allows for all that it tried."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr

from langevinfit.numerics.arrays import Floats, Ints

ALARM = 0.002  # the chance below which each of about a dozen checks fails


class Check(NamedTuple):
    chance: float  # of so large a departure under the model
    detail: str


def strongest(scores: Floats) -> tuple[float, tuple[int, ...]]:
    """The chance of the largest of several standard normal scores, and that score's index.

    The chance is Bonferroni's bound. NaN is no score, and rounding breaks no tie.
    """
    if np.isnan(scores).all():
        return 1.0, (0,) * scores.ndim
    first = np.argmax(np.abs(scores) >= (1 - 1e-9) * np.nanmax(np.abs(scores)))
    index = tuple(int(i) for i in np.unravel_index(first, scores.shape))
    chance = 2 * ndtr(-abs(scores[index])) * np.sum(~np.isnan(scores))
    return float(min(chance, 1.0)), index


def beyond(rows: Floats, controls: Floats) -> Floats:
    """What the controls (c, points) do not explain of each row; zero if that is only rounding."""
    basis = controls / np.maximum(np.linalg.norm(controls, axis=1, keepdims=True), 1e-300)
    rest = rows - rows @ basis.T @ np.linalg.pinv(basis @ basis.T, 1e-12, hermitian=True) @ basis
    return rest * (np.linalg.norm(rest, axis=1) > 1e-5 * np.linalg.norm(rows, axis=1))[:, None]


@np.errstate(invalid="ignore", divide="ignore")
def correlations(features: Floats, values: Floats, controls: Floats) -> Floats:
    """The score of `values` on each feature, whatever their variance at each point."""
    features, values = beyond(features, controls), beyond(values[None], controls)[0]
    variance = np.maximum(features**2 @ values**2, np.sum(features**2, axis=1) * np.mean(values**2))
    return features @ values / np.sqrt(variance)


def between(groups: Ints, scores: Floats) -> float:
    """The chance that sums of scores within groups vary as much as they do.

    The statistic adds the products of different points of a group, whose mean is zero.
    """
    total, square, fourth = (np.bincount(groups, scores**power) for power in (1, 2, 4))
    excess, variance = np.sum(total**2 - square), 2 * np.sum(square**2 - fourth)
    if not variance > 0:
        return 1.0
    # Matched to a chi-squared by its skewness, which a few large groups make great.
    freedom = np.sum(square**2) ** 3 / np.sum(square**3) ** 2
    return float(chdtrc(freedom, max(freedom + excess * np.sqrt(2 * freedom / variance), 0.0)))
