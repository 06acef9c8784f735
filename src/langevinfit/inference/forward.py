"""The Kalman filter over the rows of a block, on linear steps that were worked out beforehand."""

from typing import Any, NamedTuple

import numpy as np

from langevinfit.inference import kalman
from langevinfit.inference.kalman import density, observe, step_covariance, step_mean, turn
from langevinfit.inference.steps import Steps, Table, keep_normal
from langevinfit.inference.sums import Runs, add_rows
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import contiguous
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.calls import opened
from langevinfit.numerics.compiling import bare_kernel, inlined, inner
from langevinfit.numerics.simd import (
    WIDTH,
    aligned,
    empty,
    prefetch,
    scatter,
    stay_small,
    transpose_tile,
    vector,
)
from langevinfit.numerics.unrolling import Sizes, lengths

# Relative differences of a state: between two filters that have run in, of which the longer then
# errs by about the square; and over eight rows, once the gain is steady.
_AGREED, _SETTLED = 1e-7, 1e-11
_FADED = 1e-20  # a tangent that has died away


class Rows(NamedTuple):
    """What the filter reads of a whole chunk, and what it writes."""

    y: Floats  # (d, rows)
    counted: Mask  # (d, rows)
    variances: Floats  # (d, rows), or with no rows
    noise: Ints  # (rows,), which Lambda each has
    start: Mask  # (rows,)
    innovations: Floats  # (d, rows), whitened; zero where not counted
    mean: Floats  # (n, rows), filtered
    cov: Floats  # (n, n, rows)


class Slopes(NamedTuple):
    """Of one block. Place 0 of the tangents, and their padding, mean nothing. A value that does
    not count has zeros. A pass with no tangents keeps one row of the first three."""

    d_mean: Floats  # (rows, d, tangents), d prediction over the standard deviation
    d_log: Floats  # (rows, d, tangents of the covariance), d log variance
    scores: Floats  # (rows, tangents)
    variance: Floats  # (rows,), times 2 pi: the product over the counted values
    square: Floats  # (rows,), the sum of the squared innovations
    repeats: Mask  # (rows,), where d_log is not filled in, since it is that of the row before


class ForwardFilter:
    """Carries the state from block to block."""

    def __init__(
        self,
        first: tuple[Floats, Floats],
        noises: Floats,
        factors: Floats,
        at: dict[str, slice],
        merges: bool,
    ) -> None:
        """`first` is the mean and covariance of a segment's first state, with their tangents, which
        `at` places. `noises` holds each Lambda, and `factors` their scales of given variances.
        Only a filter that `merges` has any `repeats`."""
        (n, wide), narrow, d = first[0].shape, first[1].shape[-1], noises.shape[1]
        Lambda, factor = aligned((len(noises) + 1, d, d, narrow)), aligned((len(noises), narrow))
        Lambda[:-1, ..., 0] = noises  # the last is room for that of one row
        if at["Lambda"].stop > at["Lambda"].start:
            Lambda[..., at["Lambda"]] = symmetric.generators(d)
        factor[:, 0], factor[:, at["error_factor"]] = factors, 1.0
        unit = aligned((wide,))
        unit[at["exposure"]] = 1.0
        names = "theta", "noise_profile", "initial_mean", "initial_cov"
        places = tuple(at[name].start for name in names)
        self._fixed = first, Lambda, factor, unit, places, merges, at["initial_mean"].stop > 1
        self._mean, self._cov, earlier = (aligned(own.shape) for own in (*first, first[1]))
        self._mean[:], self._cov[:], self._history = *first, np.array([-1, 0, 0])
        self._work = self._mean, self._cov, kalman.Work.of(n, d, wide), earlier, self._history
        self._at, self._tiles = at, tuple[Floats, ...]()

    def agrees_with(self, other: "ForwardFilter") -> bool:
        """Whether both have the same state, tangent by tangent."""
        for own, its in (self._mean, other._mean), (self._cov, other._cov):
            size = np.abs(own).reshape(-1, own.shape[-1]).max(axis=0)
            if not np.all(np.abs(own - its) <= _AGREED * size + _FADED):
                return False
        return True

    def __call__(self, steps: Steps | Table, block: slice, rows: Rows) -> Slopes:
        """Filter one block of the rows, whose `steps` these are."""
        size = block.stop - block.start
        out = *map(empty, (*self.shapes(size), (size,), (size,))), np.empty(size, bool)
        sizes, given, initial, begin, read, fixed, work = self.arguments(steps, block.start, rows)
        filter_rows(sizes, given, initial, begin, read, fixed, work, out)
        return Slopes._make(out)

    def shapes(self, size: int) -> tuple[tuple[int, ...], ...]:
        """Of the first three `Slopes` of so many rows."""
        d, wide, narrow = len(self._work[2].y), self._mean.shape[-1], self._cov.shape[-1]
        kept = size if self._fixed[-1] else 1
        return (kept, d, wide), (kept, d, narrow), (kept, wide)

    def no_sums(self, bounds: Ints) -> Runs:
        """Over the runs of rows between these bounds."""
        (_, d, wide), (*_, narrow), _ = self.shapes(1)
        return Runs.empty(bounds, d, wide, narrow)

    def arguments(self, steps: Steps | Table, begin: int, rows: Rows, weights: Any = None) -> Any:
        """Of `filter_rows`, but for its outputs. `Steps` may come with `weights` as a `Table`'s."""
        d, (at, *slopes) = len(rows.y), steps.initial
        if isinstance(steps, Table):
            given = self._of_table(steps, d)
        else:
            given = *self._of_rows(steps, d), weights or (np.zeros(0),) * 2
        sizes = kalman.step_sizes(len(self._mean), d, len(given[0][0]))
        initial = at + begin, *map(contiguous, slopes)
        return sizes, given, initial, begin, (*rows,), self._fixed, self._work

    def _of_rows(self, steps: Steps, d: int) -> Any:
        """As the kernel takes them. It turns eight rows at a time, to have their tangents last."""
        (N, _, size), n = steps.J.shape, len(self._mean)
        offset, Q, dJ = self._tiles = self._tiles or self._room(N, WIDTH, (1, N, n))
        parts = steps.offset, steps.B, steps.Q, steps.dQ
        values = (contiguous(part).reshape(-1, size) for part in parts)
        tiles = *values, offset.reshape(WIDTH, -1), Q.reshape(WIDTH, -1)
        slope = steps.by_exposure if len(steps.by_exposure) else np.zeros((d, 1 + n + d, 1))
        J, J_cov, slope, scale = map(contiguous, (steps.J, steps.J_cov, slope, steps.noise_scale))
        return (J, J_cov, dJ, offset, Q, Q), np.zeros(0, np.int64), tiles, slope, scale

    def _of_table(self, table: Table, d: int) -> Any:
        """Likewise. Its steps hold the tangent by the exposure themselves."""
        (J, dJ, offset, Q), none = table.steps, np.zeros((0, 0))
        self._tiles = self._tiles or self._room(len(J), 1, (0, 0, 0))
        self._history[0] = self._history[0] if table.lasts else -1
        own, slope = (J, J, dJ, offset, Q, self._tiles[1]), np.zeros((d, 1 + J.shape[1] + d, 1))
        return own, table.kind, (none,) * 6, slope, none, table.weights

    def _room(self, N: int, steps: int, of_J: tuple[int, ...]) -> tuple[Floats, ...]:
        """For the offsets and the Q of so many steps, and a dJ that stays zero."""
        wide, narrow = self._mean.shape[-1], self._cov.shape[-1]
        offset, Q = aligned((steps, N, wide)), aligned((steps, N, N, narrow))
        keep_normal(offset, Q, self._at)
        return offset, Q, aligned((*of_J, wide))


@bare_kernel
def filter_rows(
    sizes: Sizes, steps: Any, initial: Any, begin: int, rows: Any, fixed: Any, work: Any, out: Any
) -> None:
    """`history` holds the last row's kind, how often it came, and whether the gain is steady."""
    (J, J_cov, dJ, offset, Q, added), kind, tiles, slope, noise_scale, weights = steps
    y, counted, variances, noise, start, innovations, out_mean, out_cov = rows
    (first_mean, first_cov), Lambda, factor, unit, places, merges, derivatives = fixed
    mean, cov, room, earlier, history = work
    d_mean, d_log, scores, variance, square, repeats = out
    (n, d, N), wide, narrow, tabled = lengths(sizes), len(unit), cov.shape[2], len(kind) > 0
    last, count, steady = history[0], history[1], history[2] > 0
    loosened = int(np.searchsorted(initial[0], begin))
    for k in range(len(square)):
        row, step = begin + k, kind[k] if tabled else k
        same = observe(room, y, counted, row, d) and tabled and step == last
        last = step if tabled and not variances.size else -1
        if start[row]:
            _restart(mean, cov, first_mean, first_cov)
        if loosened < len(initial[0]) and initial[0][loosened] == row:
            _loosen(mean, cov, initial[1], initial[2], weights, places[2], places[3], loosened)
            loosened, same = loosened + 1, False
        count, steady = (count + 1) * same, steady and same
        if not tabled and k % WIDTH == 0:
            _transpose(tiles, places[0], N, k)
        t, kept = 0 if tabled else k % WIDTH, k if derivatives else 0
        exposure = slope, min(k, slope.shape[2] - 1), unit

        if not steady:
            if tabled:
                turn(sizes, (cov, J, dJ, Q, step, added, room), narrow)
            own = noise[row]
            if variances.size or len(noise_scale):
                _noise(Lambda, factor, own, variances, row, noise_scale, places[1], k)
                own = len(factor)
            given = cov, cov, (J_cov, step), (added, t), (Lambda, own), exposure, room
            step_covariance(sizes, given, narrow)
        moves = (J, step), (dJ, step if tabled else 0), (offset, step if tabled else t)
        step_mean(sizes, (mean, mean, moves, exposure, room, (d_mean, scores, kept)), wide)

        variance[k], square[k] = density(room, innovations, row, d)
        repeats[k] = again = steady and merges and k > 0
        if not again:
            _copy(room.d_log, d_log[kept])
        if count and not steady and count % WIDTH == 0:
            steady = _has_settled(cov, earlier, room.variance[d - 1]) and count > WIDTH
        if row % WIDTH == 0:
            _fetch_ahead(out_mean, out_cov, row)
        for i in range(n):
            out_mean[i, row] = mean[i, 0]
            for j in range(i + 1):
                out_cov[i, j, row] = out_cov[j, i, row] = cov[i, j, 0]
    history[0], history[1], history[2] = last, count, steady


@inner
def filter_and_add(bound: Any, start: int, stop: int) -> int:
    """`filter_rows` and `add_rows`, tile by tile. `Steps` must be those of just one tile."""
    sizes, given, ((d_mean, d_log, scores), flat, repeats), runs, variance, square = opened(bound)
    (arrays, kind, tiles, slope, scale, weights), initial, first, rows, fixed, work = given
    for begin in range(start, stop, len(repeats)):
        end = min(begin + len(repeats), stop)
        steps = arrays, kind[begin:end], tiles, slope, scale, weights
        out = d_mean, d_log, scores, variance[begin:end], square[begin:end], repeats
        filter_rows(sizes, steps, initial, first + begin, rows, fixed, work, out)
        if len(scores) > 1:
            add_rows(runs, begin, end, flat, repeats)
    return 0


@inlined
def _transpose(tiles: Any, theta_at: int, N: int, k: int) -> None:
    """What each step from k on adds to the mean and to the covariance, with the tangents last."""
    stay_small()
    offset, B, Q, dQ, means, covs = tiles
    wide, narrow = means.shape[1] // N, covs.shape[1] // (N * N)
    of_mean, of_cov = len(B) // N, len(dQ) // (N * N)
    for i in range(N):
        _move(offset, i, 1, k, means, i * wide)
        _move(B, i * of_mean, of_mean, k, means, i * wide + theta_at)
        for entry in range(i * N, i * N + i + 1):
            _move(Q, entry, 1, k, covs, entry * narrow)
            _move(dQ, entry * of_cov, of_cov, k, covs, entry * narrow + 1)


@inlined
def _move(source: Floats, first: int, count: int, k: int, target: Floats, place: int) -> None:
    """target[t, place + r] = source[first + r, k + t], for so many r."""
    left = source.shape[1] - k
    for r in range(count):
        prefetch(source, (first + r, vector(k)))
    if count >= WIDTH and left >= WIDTH:
        for r in range(0, count, WIDTH):
            own = min(r, count - WIDTH)
            transpose_tile(source, first + own, k, target, place + own)
        return
    for r in range(count):
        if left >= WIDTH:
            scatter(source, first + r, k, target, place + r)
        for t in range(left * (left < WIDTH)):
            target[t, place + r] = source[first + r, k + t]


@inlined
def _fetch_ahead(mean: Floats, cov: Floats, row: int) -> None:
    for i in range(len(mean)):
        prefetch(mean, (i, vector(row)))
        for j in range(len(mean)):
            prefetch(cov, (i, j, vector(row)))


@inlined
def _copy(source: Floats, target: Floats) -> None:
    for i in range(len(target)):
        for tangent in range(0, target.shape[1], WIDTH):
            target[i, vector(tangent)] = source[i, vector(tangent)]


@inlined
def _restart(mean: Floats, cov: Floats, first_mean: Floats, first_cov: Floats) -> None:
    _copy(first_mean, mean)
    for i in range(len(cov)):
        _copy(first_cov[i], cov[i])


@inlined
def _loosen(
    mean: Floats,
    cov: Floats,
    by_mean: Floats,
    by_cov: Floats,
    weights: Any,
    mean_at: int,
    cov_at: int,
    k: int,
) -> None:
    """Give a segment's first known state its tangents, and move it by any `weights` on those."""
    stay_small()
    for i in range(len(by_mean)):
        for tangent in range(by_mean.shape[1] * (mean_at > 1)):  # at 1 there are no tangents
            mean[i, mean_at + tangent] += by_mean[i, tangent, k]
        for tangent in range(len(weights[0])):
            mean[i, 0] += weights[0][tangent] * by_mean[i, tangent, k]
        for j in range(i + 1):
            for tangent in range(by_cov.shape[2] * (mean_at > 1)):
                cov[i, j, cov_at + tangent] += by_cov[i, j, tangent, k]
            for tangent in range(len(weights[1])):
                cov[i, j, 0] += weights[1][tangent] * by_cov[i, j, tangent, k]


@inlined
def _noise(
    Lambda: Floats,
    factor: Floats,
    own: int,
    variances: Floats,
    row: int,
    scale: Floats,
    at: int,
    k: int,
) -> None:
    """The last Lambda becomes scale[0, k] Lambda + factor * diag(variances[:, row]), with the
    tangents of a profile from `at` on. `variances` and `scale` may have no rows."""
    last, times = len(factor), scale[0, k] if len(scale) else 1.0
    for a in range(Lambda.shape[1]):
        for b in range(a + 1):
            given = variances[a, row] if a == b and variances.size else 0.0
            for tangent in range(0, Lambda.shape[3], WIDTH):
                t = vector(tangent)
                Lambda[last, a, b, t] = times * Lambda[own, a, b, t] + given * factor[own, t]
            for weight in range(1, len(scale)):
                Lambda[last, a, b, at + weight - 1] += scale[weight, k] * Lambda[own, a, b, 0]


@inlined
def _has_settled(cov: Floats, earlier: Floats, variance: float) -> bool:
    """Whether the covariance and its tangents are as they were `earlier`, which then gets them."""
    stay_small()
    settled = True
    for i in range(len(cov)):
        for j in range(i + 1):
            for tangent in range(cov.shape[2]):
                now = cov[i, j, tangent]
                settled &= abs(now - earlier[i, j, tangent]) <= _SETTLED * (abs(now) + variance)
                earlier[i, j, tangent] = now
    return settled
