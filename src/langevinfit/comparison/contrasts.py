"""Each group's value of one quantity, and its difference from and ratio to the reference's.

All follow from `reach`, so a difference excludes 0 just when the ratio excludes 1, unless the
reference's own value may be zero.
"""

from typing import NamedTuple

import numpy as np

from langevinfit.comparison.pooling import Mean, pooled, reach, with_borrowed_scatter
from langevinfit.comparison.scales import Groups, Scale, times
from langevinfit.numerics.arrays import Floats, Mask
from langevinfit.results.derived import Derived

_DIRECTIONS, _POINTS = 91, 401  # of the searches for the ends of an interval
_REFINEMENTS = 4  # each of which gains a factor of `_POINTS`
_FAR = 40.0  # a change of a logarithm beyond which the smaller number is lost in rounding


class Contrasts(NamedTuple):
    """By the name of the group. Only `values` has the reference."""

    values: dict[str, Derived]
    differences: dict[str, Derived]
    ratios: dict[str, Derived]
    different: dict[str, bool | None]  # None if no group shows how files scatter


@np.errstate(all="ignore")
def contrasts(groups: Groups, scale: Scale, reference: str, level: float) -> Contrasts:
    """The intervals of the differences and ratios hold for all groups at once, by Bonferroni."""
    each = [pooled([*map(scale.prepared, own)], scale.logarithmic) for own in groups.values()]
    means = dict(zip(groups, with_borrowed_scatter(each), strict=True))
    found = Contrasts({name: _value(own, scale, level) for name, own in means.items()}, {}, {}, {})
    base, level = means.pop(reference), 1 - (1 - level) / len(means)
    for name, mean in means.items():
        if scale.logarithmic:
            ratio = _exponential(_difference(mean, base, level))
            difference = _difference_of_exponentials(mean, base, ratio)
        else:
            ratio = _fieller(mean, base, level, scale.bounded)
            difference = _difference(mean, base, level)
        found.differences[name], found.ratios[name] = times(difference, scale.sign), ratio
        differs = bool(difference.low > 0 or difference.high < 0)
        found.different[name] = differs if any(own.size > 1 for own in each) else None
    return found


def _number(value: float, stderr: float, low: float, high: float, level: float) -> Derived:
    parts = np.array([value, stderr if np.isfinite(value) else np.inf, low, high])
    return Derived(parts[0], parts[1], parts[2], parts[3], level)


def _value(mean: Mean, scale: Scale, level: float) -> Derived:
    down, up = reach(level, (np.array([-1.0, 1.0]), mean))
    low = max(mean.centre - down, 0.0 if scale.bounded and not scale.logarithmic else -np.inf)
    found = _number(mean.value, mean.stderr, low, mean.centre + up, level)
    return times(_exponential(found) if scale.logarithmic else found, scale.sign)


def _difference(a: Mean, b: Mean, level: float) -> Derived:
    signs, centre = np.array([-1.0, 1.0]), a.centre - b.centre
    low, high = centre + signs * reach(level, (signs, a), (-signs, b))
    return _number(a.value - b.value, np.hypot(a.stderr, b.stderr), low, high, level)


def _exponential(log: Derived) -> Derived:
    value, low, high = np.exp([log.value, log.low, log.high])
    return _number(value, value * log.stderr, low, high, log.level)


def _difference_of_exponentials(a: Mean, b: Mean, ratio: Derived) -> Derived:
    """The difference of two geometric means, whose ratio is known."""
    low, high = -_highest(b, a, ratio.level), _highest(a, b, ratio.level)
    low, high = min(low, 0) if ratio.low <= 1 else low, max(high, 0) if ratio.high >= 1 else high
    first, second = np.exp([a.value, b.value])
    stderr = np.hypot(first * a.stderr, second * b.stderr)
    return _number(first - second, stderr, low, high, ratio.level)


def _highest(a: Mean, b: Mean, level: float) -> float:
    """The largest exp(a) - exp(b) among the pairs (a, b) that no test of a weighted difference
    rejects. The degrees of freedom thus shift to the group that dominates the difference."""
    angles = np.linspace(0, np.pi / 2, _DIRECTIONS)[:-1]
    slopes = np.append(np.tan(angles) * (a.stderr or 1.0) / (b.stderr or 1.0), 1.0)
    limits = reach(level, (1.0, a), (-slopes, b))
    down, up = np.minimum(reach(level, (np.array([-1.0, 1.0]), b)), _FAR)
    shifts = np.append(np.linspace(-down, 0, _POINTS), np.linspace(0, up, _POINTS))
    rises = np.min(limits + slopes * shifts[:, None], axis=1)
    return float(np.max(np.exp(a.centre + rises) - np.exp(b.centre + shifts)))


def _fieller(a: Mean, b: Mean, level: float, bounded: bool) -> Derived:
    """The span of all r for which the interval of a - r b holds zero."""

    def allowed(r: Floats) -> Mask:
        gap = a.centre - r * b.centre
        down, up = reach(level, (-1.0, a), (r, b)), reach(level, (1.0, a), (-r, b))
        return (gap <= down) & (-gap <= up) & ((r >= 0) | (not bounded))

    def end(sign: float) -> float:
        """The last that is allowed, from the estimate on. Beyond 1e16 widths is infinity."""
        angles = np.linspace(0, np.pi / 2, _POINTS)
        for _ in range(_REFINEMENTS):
            last = np.flatnonzero(allowed(start + sign * width * np.tan(angles))).max(initial=0)
            if last == _POINTS - 1:
                break
            angles, last = np.linspace(angles[last], angles[last + 1], _POINTS), 0
        return start + sign * width * (np.inf if last else np.tan(angles[0]))

    value = np.divide(a.value, b.value)
    stderr = np.hypot(a.stderr, value * b.stderr) / abs(b.centre)
    size = np.hypot(b.centre, b.stderr)
    start = a.centre / b.centre if b.centre else 0.0
    width = np.hypot(a.stderr, start * b.stderr) / size if size else 0.0
    low, high = (end(-1.0), end(1.0)) if width else (start, start)
    down, up = reach(level, (np.array([-1.0, 1.0]), b))
    if b.centre - down <= 0 <= b.centre + up:
        low, high = low if bounded else -np.inf, np.inf
    return _number(value, stderr, 0.0 if bounded and allowed(np.zeros(1))[0] else low, high, level)
