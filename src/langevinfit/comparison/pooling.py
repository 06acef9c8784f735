"""The mean of one group's files, and how far a sum of such means may be off.

A file's true value scatters about its group's mean, and its estimate about that true value. Both
show in the scatter of the estimates, so the error of the mean follows from that, with Student's t.
The files' own errors only set a floor, and take weight from a file that is far worse than the rest.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from langevinfit.checks import normal_quantile
from langevinfit.numerics.arrays import Floats
from langevinfit.results.derived import Derived

# An error bar grows or shrinks with its estimate, so weights that followed it would bias the mean.
# Files therefore count equally until their variance is this many times that of a good file.
_ALIKE = 2.0
# The weights take the scatter to be as large as the files allow at this one-sided confidence.
_SCATTER_LEVEL = 0.8
_GRID = 200  # values of that scatter that are tried


class Entry(NamedTuple):
    """One number of one file."""

    number: Derived
    positive: bool = False  # whether it is of a kind that cannot be negative
    gloss: str = ""  # what its name leaves unsaid, such as a unit
    bias: float = 0.0  # how far the truth may lie above it, or below, for a cause that files share


class Mean(NamedTuple):
    """A group's mean, on the scale on which its files were averaged."""

    value: float  # infinite if that of a file is
    centre: float  # the same, with any such file at the finite end of its interval
    scatter: float  # its variance as the scatter between files shows it; 0 if that is unknown
    freedom: float  # the degrees of freedom of that variance
    own: float  # its variance from the files' own errors alone
    below: float  # the root of that as the lower ends of their intervals have it; may be infinite
    above: float  # and as the upper ends have it
    slack: float  # what the files whose interval ends at zero add to the mean, which may be bias
    bias_below: float  # how far the truth may lie below it for a cause that the files share
    bias_above: float
    size: float  # the effective number of files
    known: float = 0.0  # a variance to add to `scatter`, which is not estimated from it
    borrowed: bool = False  # whether the scatter is that of other groups

    @property
    def stderr(self) -> float:
        return float(np.sqrt(max(self.scatter + self.known, self.own)))


@np.errstate(all="ignore")
def pooled(files: Sequence[Entry], logarithmic: bool) -> Mean:
    """The mean of these estimates, or of their logarithms."""
    pairs = ((file.number, file.bias) for file in files)
    rows = sorted((n.value, n.stderr, n.low, n.high, normal_quantile(n.level), b) for n, b in pairs)
    value, stderr, low, high, z, bias = np.array(rows, float).T
    if logarithmic:
        bias = np.where(bias == 0, 0.0, np.log1p(np.maximum(bias, low - value) / value))
        stderr, value, low, high = stderr / value, np.log(value), np.log(low), np.log(high)
    centre = np.where(value == np.inf, low, np.where(value == -np.inf, high, value))
    sides = np.maximum([centre - low, high - centre], 0.0) / z
    is_open, cut = np.isinf(sides), (low == 0) & (not logarithmic)

    # An open end of a few files does not open the mean: the others bound the population.
    stderr = np.where(np.isfinite(stderr), stderr, 0.0)
    closed = np.where(is_open, 0.0, sides)
    sides = np.where(is_open, np.maximum(closed.max(axis=0), stderr), sides)
    variance = np.clip(stderr, sides.min(axis=0), sides.max(axis=0)) ** 2
    weights = _weights(centre, variance)
    sides[0, cut] = 0.0
    ends = np.linalg.norm(weights * sides, axis=1)
    unbounded = (2 * is_open.sum(axis=1) >= len(rows)) | [-np.inf in value, np.inf in value]
    below, above = np.where(unbounded, np.inf, ends)

    mean = centre[0] + weights @ (centre - centre[0])  # exact where all agree
    return Mean(
        mean if np.isfinite(value).all() else value.sum(),
        mean,
        *_sandwich(centre - mean, weights),
        own=weights**2 @ variance,
        below=below,
        above=above,
        slack=mean if cut.all() else weights[cut] @ centre[cut],
        bias_below=float(weights @ np.maximum(-bias, 0.0)),
        bias_above=float(weights @ np.maximum(bias, 0.0)),
        size=float(1 / (weights @ weights)),
    )


def _weights(values: Floats, variances: Floats) -> Floats:
    """Weights that sum to 1. They are equal but for files that are much less precise than most."""
    n = len(values)
    if n < 3 or not variances.min() > 0:
        return np.full(n, 1 / n)
    total = variances + _largest_scatter(values, variances)
    good = np.sort(total)[max(n // 4, 1)]  # two files at least must show the scatter
    weights = np.minimum(_ALIKE * good / total, 1.0)
    return weights / weights.sum()


def _largest_scatter(values: Floats, variances: Floats) -> float:
    """The upper confidence limit of the variance between the true values, by profile REML."""
    most = 100 * (values.var() + variances.max())
    tried = np.append(0.0, np.geomspace(variances.min() / 100, most, _GRID))
    weights = 1 / (variances + tried[:, None])
    residuals = values - (weights @ values / weights.sum(axis=1))[:, None]
    deviance = np.sum(weights * residuals**2 - np.log(weights), axis=1)
    deviance += np.log(weights.sum(axis=1))
    return float(tried[deviance <= deviance.min() + ndtri(_SCATTER_LEVEL) ** 2].max())


def _sandwich(residuals: Floats, weights: Floats) -> tuple[float, float]:
    """The variance of a weighted mean (HC2), and Bell and McCaffrey's degrees of freedom for it.

    With equal weights these are s^2 / n and n - 1.
    """
    if len(weights) == 1:
        return 0.0, np.inf
    a = weights**2 / (1 - weights)
    return float(a @ residuals**2), 1 / (weights @ weights + a.sum() ** 2 - a @ a)


def with_borrowed_scatter(means: Sequence[Mean]) -> list[Mean]:
    """Let each group of one file scatter as the others' files do, if any group has several."""
    if not (lenders := [mean for mean in means if mean.size > 1]):
        return list(means)
    freedoms = [mean.freedom for mean in lenders]
    per_file = [(mean.scatter * mean.size, mean.own * mean.size) for mean in lenders]
    scatter, own = np.average(per_file, axis=0, weights=freedoms)

    def borrowing(mean: Mean) -> Mean:
        extra = mean.own - own  # the lenders' scatter already holds their own errors
        shares = {"scatter": max(scatter + min(extra, 0.0), 0.0), "known": max(extra, 0.0)}
        return mean._replace(**shares, freedom=sum(freedoms), borrowed=True)

    return [mean if mean.size > 1 else borrowing(mean) for mean in means]


@np.errstate(all="ignore")
def reach(level: float, *terms: tuple[Floats | float, Mean]) -> Floats:
    """How far above its estimate the two-sided interval of a sum of means ends.

    terms: each mean with its coefficient, which may be an array. Negate all for the lower end.
    """
    factors = np.array(np.broadcast_arrays(*(np.atleast_1d(factor) for factor, _ in terms)), float)
    means = Mean(*np.array([mean for _, mean in terms], float).T[..., None])
    sides = np.where(factors > 0, means.above, np.where(factors < 0, means.below, 0.0))
    z, variances = ndtri(0.5 + level / 2), factors**2 * means.scatter
    freedom = _welch(variances, np.asarray(means.freedom))
    if np.any(means.borrowed):  # the variances are then one estimate, not several
        freedom = np.minimum(freedom, np.max(np.where(means.borrowed, means.freedom, 0.0)))
    shown = stdtrit(freedom, 0.5 + level / 2) ** 2 * variances.sum(axis=0)
    shown += z**2 * np.sum(factors**2 * means.known, axis=0)
    floor = z * np.linalg.norm(factors * sides, axis=0)
    bias = np.sum(factors * np.where(factors > 0, means.bias_above, -means.bias_below), axis=0)
    slack = np.sum(np.maximum(-factors, 0) * means.slack, axis=0)
    return np.maximum(np.sqrt(shown) + bias, floor) + slack


def _welch(variances: Floats, freedoms: Floats) -> Floats:
    """Welch's degrees of freedom of a sum of variances, (terms, sums), made safe for small groups.

    A group of two or three often shows little scatter by chance, and Welch's formula then takes
    the freedom of the larger group. So it is also tried with each variance widened by its own t^2.
    """

    def satterthwaite(parts: Floats) -> Floats:
        shares = np.nan_to_num(parts / parts.sum(axis=0))
        return 1 / np.sum(shares**2 / freedoms, axis=0)

    widened = variances * stdtrit(freedoms, 0.975) ** 2
    return np.minimum(satterthwaite(variances), satterthwaite(widened))
