"""One step of the linear Kalman filter, with its derivatives carried alongside as tangents.

The joint vector is the state z (n components), then the measurement y (d components). A step is

    (z, y) = offset + J z_before + noise of covariance Q,    and y has a further noise Lambda.

J, the offset and Q have N rows: n + d, or n if the positions themselves are measured, with no blur.
The last axis of an array holds a value in place 0, and a derivative in each other, padded to whole
SIMD vectors. Covariances may have fewer, if the remaining parameters move the mean alone. Only
their lower triangles are kept.

A filter calls `observe`, `step_covariance`, `step_mean` and `density`. The measurement is taken in
one coordinate at a time, from the last. Once the gain is steady, `step_covariance` may be left out.
"""

from typing import Any, NamedTuple

import numpy as np

from langevinfit.numerics.arrays import Floats, Mask
from langevinfit.numerics.compiling import inlined
from langevinfit.numerics.simd import BATCH, WIDTH, aligned, stay_small
from langevinfit.numerics.unrolling import Sizes, fixed, over_tangents

# The sizes (n, d, N) that have code of their own: one or two axes, with inertia or a mode or
# neither; three axes; and one axis with both.
UNROLLED = tuple(
    (n, d, N) for n, d in ((1, 1), (2, 1), (2, 2), (4, 2), (3, 3), (3, 1)) for N in (n, n + d)
)


def step_sizes(n: int, d: int, N: int) -> Sizes:
    return fixed((n, d, N)) if (n, d, N) in UNROLLED else (n, d, N)


class Work(NamedTuple):
    """What the steps leave for each other and for the filter, and their room to work in."""

    y: Floats  # (d,), zero if not seen
    seen: Floats  # (d,), 1 or 0
    counted: Floats  # likewise: whether it enters the likelihood
    variance: Floats  # (d,), of each innovation
    precision: Floats  # one over that; 0 if not seen
    scale: Floats  # the root of that; 0 if not counted
    innovation: Floats  # (d,)
    gain: Floats  # (d, n + d)
    d_gain: Floats  # (d, n + d, tangents)
    d_log: Floats  # (d, tangents), of the variance
    mean: Floats  # of the joint vector, for one batch of tangents
    cov: Floats  # likewise
    half: Floats  # and likewise J P
    JP: Floats  # (n + d, n), in values
    before: Floats  # (n,), the mean before the step
    value: Floats  # picks the value out of a vector of tangents

    @classmethod
    def of(cls, n: int, d: int, tangents: int) -> "Work":
        size = n + d
        by_coordinate = *[(d,)] * 7, (d, size), (d, size, tangents), (d, tangents)
        room = (size, BATCH), (size, size, BATCH), (size, n, BATCH), (size, n), (n,)
        return cls._make([*map(aligned, (*by_coordinate, *room)), np.eye(WIDTH)[0].copy()])


@inlined
def observe(work: Work, y: Floats, counted: Mask, row: int, d: int) -> bool:
    """Take in a row of the measurements, (d, rows). Returns whether all its coordinates count."""
    stay_small()
    whole = True
    for a in range(d):
        seen = not np.isnan(y[a, row])
        work.y[a], work.seen[a], work.counted[a] = y[a, row] if seen else 0.0, seen, counted[a, row]
        whole &= counted[a, row]
    return whole


@inlined
def density(work: Work, e: Floats, row: int, d: int) -> tuple[float, float]:
    """Set this row of the whitened innovations, (d, rows). Over those that count, returns the
    product of 2 pi times their variances, and the sum of their squares."""
    stay_small()
    product, square = 1.0, 0.0
    for a in range(d):
        e[a, row] = whitened = work.innovation[a] * work.scale[a]
        product *= 2 * np.pi * work.variance[a] if work.counted[a] else 1.0
        square += whitened * whitened
    return product, square


@over_tangents
def turn(sizes: Any, given: Any, own: Any, here: Any, leads: bool) -> None:
    """Q, plus what the derivatives of J do to J P J^T: the `added` covariance of a step.

    J is (N, n, steps). dJ and Q have the step first, and step k of each is used.
    """
    (n, _, N), (cov, J, dJ, Q, k, added, work) = sizes, given
    for i in range(N if leads else 0):
        for m in range(n):
            value = J[i, 0, k] * cov[m, 0, 0]
            for b in range(1, n):
                value += J[i, b, k] * cov[max(m, b), min(m, b), 0]
            work.JP[i, m] = value
    for i in range(N):
        for j in range(i + 1):
            total = Q[k, i, j, own]
            for m in range(n):
                total += work.JP[j, m] * dJ[k, i, m, own]
                total += work.JP[i, m] * dJ[k, j, m, own]
            added[0, i, j, own] = total


@over_tangents
def step_covariance(sizes: Any, given: Any, own: Any, here: Any, leads: bool) -> None:
    """P <- J P J^T + Q, and then (I - K h) P (I - K h)^T + K Lambda K^T for each coordinate seen.

    That is Joseph's form, which stays positive. The gain K is optimal, so the same form carries the
    derivatives. Each array comes with the index that is used of it. `slope` is as `by_exposure` in
    `Steps`, and `unit` is 1 at that tangent.
    """
    cov, after, (J, k), (Q, t), (Lambda, g), (slope, s, unit), work = given
    (n, d, N), P, half, gain = sizes, work.cov, work.half, work.gain
    for i in range(N):
        for j in range(n):
            total = J[i, 0, k] * cov[j, 0, own]
            for m in range(1, n):
                total += J[i, m, k] * cov[max(j, m), min(j, m), own]
            half[i, j, here] = total
        for j in range(i + 1):
            total = Q[t, i, j, own]
            for m in range(n):
                total += J[j, m, k] * half[i, m, here]
            P[i, j, here] = total
    for a in range(d):
        for j in range(n + a + 1):
            source = j if j < n else j - n
            total = P[n + a, j, here] if n < N else P[max(a, source), min(a, source), here]
            if j < n:
                total += slope[a, 1 + j, s] * unit[own]
            else:
                both = slope[a, 1 + j, s] + slope[source, 1 + n + a, s]
                total += Lambda[g, a, source, own] + both * unit[own]
            P[n + a, j, here] = total

    for a in range(d - 1, -1, -1):
        i = n + a
        if leads:
            work.variance[a] = P[i, i, 0] + (1.0 - work.seen[a])
            work.precision[a] = work.seen[a] / work.variance[a]
            work.scale[a] = work.counted[a] * np.sqrt(work.precision[a])
            for j in range(i):
                gain[a, j] = P[i, j, 0] * work.precision[a]
        precision = work.precision[a]
        work.d_log[a, own] = P[i, i, here] * (work.counted[a] * precision)
        for j in range(i):
            rest = P[i, j, here] - gain[a, j] * P[i, i, here]
            work.d_gain[a, j, own] = rest * precision
            for m in range(j + 1):
                P[j, m, here] = P[j, m, here] - gain[a, j] * P[i, m, here] - gain[a, m] * rest
    for i in range(n):
        for j in range(i + 1):
            after[i, j, own] = P[i, j, here]


@over_tangents
def step_mean(sizes: Any, given: Any, own: Any, here: Any, leads: bool) -> None:
    """m <- J m + offset, and then m + K (y - h m); with the score of the row's density.

    For a whitened innovation e, that is d_mean e + d_log (e^2 - 1) / 2. Row r of `d_mean` gets the
    derivative of each prediction over its standard deviation, and that of `scores` the score.
    """
    mean, after, ((J, k), (dJ, u), (offset, t)), (slope, s, unit), work, (d_mean, scores, r) = given
    (n, d, N), z, before = sizes, work.mean, work.before
    for m in range(n if leads else 0):
        before[m] = mean[m, 0]
    for i in range(N):
        moved, turned = offset[t, i, own] + J[i, 0, k] * mean[0, own], before[0] * dJ[u, i, 0, own]
        for m in range(1, n):
            moved += J[i, m, k] * mean[m, own]
            turned += before[m] * dJ[u, i, m, own]
        z[i, here] = moved + turned
    for a in range(d):
        z[n + a, here] = z[a + n * (n < N), here] + slope[a, 0, s] * unit[own]

    score = 0.0 * unit[own]
    for a in range(d - 1, -1, -1):
        miss, scale = z[n + a, here], work.scale[a]
        if leads:
            work.innovation[a] = (work.y[a] - z[n + a, 0]) * work.seen[a]
            miss = miss - work.y[a] * work.value[own]
        innovation = work.innovation[a]
        e = innovation * scale
        d_mean[r, a, own] = miss * scale
        score += miss * (scale * e) + work.d_log[a, own] * ((e * e - work.counted[a]) * 0.5)
        for j in range(n + a):
            z[j, here] = z[j, here] - work.gain[a, j] * miss + work.d_gain[a, j, own] * innovation
    scores[r, own] = score
    for i in range(n):
        after[i, own] = z[i, here]
