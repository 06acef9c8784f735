"""How much of a misfit a cause explains: the gain of a regression on the innovations."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from langevinfit.numerics.arrays import Floats, Ints

_LEAST_SIZE = 0.3  # of the mean size; a linear prediction of a size can fall below zero


class Pattern(NamedTuple):
    """What a regression found in the innovations."""

    gain: float  # in log-likelihood
    rest: Floats  # (d, points), the innovations without it
    in_mean: bool  # whether it is in their mean, or else in their size


class Evidence(NamedTuple):
    """The outcome of a check that points to one cause."""

    chance: float  # of so large a departure under the model
    detail: str
    pattern: Callable[[], Pattern]  # worked out only if the check fails


def in_mean(e: Floats, predicted: Floats, terms: int) -> Pattern:
    """The pattern that predicts the innovations e (d, points), with this many terms an axis."""
    return Pattern(_gain(e, predicted, terms), e - predicted, True)


def in_size(e: Floats, predicted: Floats, terms: int) -> Pattern:
    """The pattern that predicts |e| less its mean, with this many terms an axis."""
    mean = np.abs(e).mean(axis=1, keepdims=True)
    rest = e / np.maximum(1 + predicted / mean, _LEAST_SIZE)
    return Pattern(_gain(np.abs(e) - mean, predicted, terms), rest, False)


def marginal_gain(chi2: float, terms: int) -> float:
    """The log-likelihood ratio of terms whose Gaussian prior has the likeliest variance.

    Unlike the ratio at the best coefficients, it compares a cause of few terms with one of many.
    """
    ratio = max(chi2 / terms, 1.0)
    return float(terms / 2 * (ratio - 1 - np.log(ratio)))


def slopes_by_group(groups: Ints, feature: Floats, values: Floats) -> Floats:
    """The regression of each row of values on a feature, with a coefficient for each group."""
    feature = np.broadcast_to(feature, values.shape)
    sums = (
        np.bincount(groups, f * row) / np.maximum(np.bincount(groups, f * f), 1e-9)
        for f, row in zip(feature, values, strict=True)
    )
    return np.array([slope[groups] for slope in sums]) * feature


def past_sums(values: Floats, segment: Ints, edges: Iterable[int]) -> Floats:
    """Sums over the lags from each edge up to the next, within a segment: (edges - 1, points)."""
    index, total = np.arange(len(values)), np.append(0.0, np.cumsum(values))
    first = np.maximum.accumulate(index * (np.diff(segment, prepend=segment[0]) != 0))
    return -np.diff([total[np.maximum(index - lag + 1, first)] for lag in edges], axis=0)


def _gain(values: Floats, predicted: Floats, terms: int) -> float:
    before, after = (np.sum(part**2, axis=1) for part in (values, values - predicted))
    chi2 = values.shape[1] * np.sum(np.log(before / np.maximum(after, 1e-12 * before)))
    return marginal_gain(chi2, terms * len(values))
