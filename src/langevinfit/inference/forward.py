"""The Kalman filter over the rows of a block, on linear steps that were worked out beforehand."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from langevinfit.discretise.paths import PathSteps
from langevinfit.inference import kalman
from langevinfit.inference.kalman import density, observe, step_covariance, step_mean, turn
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import contiguous
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.compiling import bare_kernel, inlined
from langevinfit.numerics.simd import (
    WIDTH,
    aligned,
    empty,
    prefetch,
    scatter,
    transpose_tile,
    vector,
)
from langevinfit.numerics.unrolling import Sizes, lengths

_FLOOR = 1e-100
_AGREED = 1e-7  # relative. A filter that has run in for twice as long errs by about its square
_SETTLED = (
    1e-11  # a relative change of the covariance over eight rows, below which the gain is steady
)
# The tangents, in their order after the value. "initial_mean" moves the mean alone, and so does
# "theta" unless the steps are a `Table`.
_TANGENTS = (
    *("diffusion", "jacobian"),  # the directions of dQ
    *("initial_cov", "Lambda", "error_factor", "noise_profile", "exposure"),
    *("theta", "initial_mean"),
)


class InitialSlopes(NamedTuple):
    """How the parameters of the `InitialLaw` move the states from which some steps leave."""

    steps: Ints  # in order
    by_mean: Floats  # (n, parameters, steps)
    by_cov: Floats  # (n, n, parameters, steps)

    @classmethod
    def none(cls) -> "InitialSlopes":
        return cls(np.zeros(0, np.int64), np.zeros((0, 0, 0)), np.zeros((0, 0, 0, 0)))


class Steps(NamedTuple):
    """A linear model of the step into each row: (z, y) = offset + J z_before + noise.

    y has no components of its own if it is just the positions; N counts those that there are.
    """

    offset: Floats  # (N, rows)
    J: Floats  # (N, n, rows)
    J_cov: Floats  # (N, n, rows), in place of J for the covariance
    Q: Floats  # (N, N, rows)
    dQ: Floats  # (N, N, directions, rows)
    B: Floats  # (N, theta, rows)
    # (d, 1 + n + d, rows) if wanted: the mean of dy/d(exposure), and its covariance with z and y
    by_exposure: Floats
    noise_scale: Floats  # (1 + weights, rows) if Lambda has a profile: its factor, with derivatives
    R: Floats  # (N, forced, rows), the response to a constant force
    skew: Floats  # (N, N, N, rows), the third cumulant of the noise, if wanted
    lost: Mask  # (rows,), where the flow failed and the prior stands in
    initial: InitialSlopes

    def without_tangents(self) -> "Steps":
        return self._replace(
            dQ=self.dQ[:, :, :0],
            B=self.B[:, :0],
            by_exposure=self.by_exposure[:0],
            noise_scale=self.noise_scale[:1],
            initial=InitialSlopes.none(),
        )


class Table(NamedTuple):
    """The steps of a linear model, which many rows share. They hold for any state, and J has
    derivatives, so the filter takes its tangents about its own states."""

    steps: PathSteps
    kind: Ints  # (rows,), the step into each
    lasts: bool  # whether the next block has the same steps
    lost: Mask  # as in `Steps`
    initial: InitialSlopes  # here their values are still to be applied, with these `weights`:
    weights: tuple[Floats, Floats]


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


def tangent_places(counts: Mapping[str, int]) -> dict[str, slice]:
    """Where so many tangents of each name lie in the filter's arrays."""
    ends = [*accumulate((counts[name] for name in _TANGENTS), initial=1)]
    return dict(zip(_TANGENTS, map(slice, ends, ends[1:]), strict=True))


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
        state, history = (aligned(first[0].shape), aligned(first[1].shape)), np.array([-1, 0, 0])
        update, earlier = tuple(kalman.Update.room(n, d, wide)), aligned(first[1].shape)
        self._work, self._at = (state, update, kalman.room(n, d), earlier, history), at
        self._tiles: tuple[Floats, ...] = ()
        state[0][:], state[1][:] = first

    def agrees_with(self, other: "ForwardFilter") -> bool:
        """Whether both have the same state, tangent by tangent."""
        pairs = zip(self._work[0], other._work[0], strict=True)
        flat = ((a.reshape(-1, a.shape[-1]), b.reshape(-1, a.shape[-1])) for a, b in pairs)
        return all(
            np.all(abs(a - b) <= _AGREED * abs(a).max(axis=0) + _FLOOR**0.2) for a, b in flat
        )

    def __call__(self, steps: Steps | Table, block: slice, rows: Rows) -> Slopes:
        """Filter one block of the rows, whose `steps` these are."""
        (n, wide), narrow = self._work[0][0].shape, self._work[0][1].shape[-1]
        d, size = len(rows.y), block.stop - block.start
        kept = size if self._fixed[-1] else 1
        shapes = (kept, d, wide), (kept, d, narrow), (kept, wide), (size,), (size,)
        out = Slopes(*map(empty, shapes), np.empty(size, bool))  # type: ignore[call-arg,arg-type]
        given = self._of_table(steps, d) if isinstance(steps, Table) else self._of_rows(steps, d)
        initial = tuple(map(contiguous, steps.initial))
        sizes = kalman.step_sizes(n, d, len(given[0][0]))
        _filter(sizes, given, initial, block.start, (*rows,), self._fixed, self._work, (*out,))
        return out

    def _of_rows(self, steps: Steps, d: int) -> Any:
        (N, n, size), none = steps.J.shape, np.zeros(0)
        offset, Q, dJ = self._tiles = self._tiles or self._room(N, WIDTH, (1, N, n))
        parts = steps.offset, steps.B, steps.Q, steps.dQ
        values = (contiguous(part).reshape(-1, size) for part in parts)
        tiles = *values, offset.reshape(WIDTH, -1), Q.reshape(WIDTH, -1)
        slope = steps.by_exposure if len(steps.by_exposure) else np.zeros((d, 1 + n + d, 1))
        own = *map(contiguous, (steps.J, steps.J_cov)), dJ, offset, Q, Q
        return (
            own,
            np.zeros(0, np.int64),
            tiles,
            *map(contiguous, (slope, steps.noise_scale)),
            (none, none),
        )

    def _of_table(self, table: Table, d: int) -> Any:
        (J, dJ, offset, Q), none = table.steps, np.zeros((0, 0))
        self._tiles = self._tiles or self._room(len(J), 1, (0, 0, 0))
        self._work[-1][0] = self._work[-1][0] if table.lasts else -1
        own, slope = (J, J, dJ, offset, Q, self._tiles[1]), np.zeros((d, 1 + J.shape[1] + d, 1))
        return own, table.kind, (none,) * 6, slope, none, table.weights

    def _room(self, N: int, steps: int, of_J: tuple[int, ...]) -> tuple[Floats, ...]:
        """For the offsets and the Q of so many steps, and a dJ that stays zero."""
        wide, narrow = (part.shape[-1] for part in self._work[0])
        offset, Q = aligned((steps, N, wide)), aligned((steps, N, N, narrow))
        keep_normal(offset, Q, self._at)
        return offset, Q, aligned((*of_J, wide))


def keep_normal(offset: Floats, Q: Floats, at: dict[str, slice]) -> None:
    """The tangents of a first state die away. They must not sink to the slow subnormal numbers."""
    offset[..., at["initial_mean"]] = Q[..., at["initial_cov"]] = _FLOOR


@bare_kernel
def _filter(
    sizes: Sizes, steps: Any, initial: Any, begin: int, rows: Any, fixed: Any, work: Any, out: Any
) -> None:
    """`history` holds the last row's kind, how often it came, and whether the gain is steady."""
    (J, J_cov, dJ, offset, Q, added), kind, tiles, slope, noise_scale, weights = steps
    y, counted, variances, noise, start, innovations, out_mean, out_cov = rows
    (first_mean, first_cov), Lambda, factor, unit, places, merges, derivatives = fixed
    (mean, cov), update, room, earlier, history = work
    d_mean, d_log, scores, variance, square, repeats = out
    (n, d, N), wide, narrow, tabled = lengths(sizes), len(unit), cov.shape[2], len(kind) > 0
    last, count, steady, loosened = history[0], history[1], history[2] > 0, 0
    for k in range(len(square)):
        row, step = begin + k, kind[k] if tabled else k
        same = observe(update, y, counted, row, d) and tabled and step == last
        last = step if tabled and not variances.size else -1
        if start[row]:
            _restart(mean, cov, first_mean, first_cov)
        if loosened < len(initial[0]) and initial[0][loosened] == k:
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
            given = cov, cov, (J_cov, step), (added, t), (Lambda, own), exposure, update, room
            step_covariance(sizes, given, narrow)
        moves = (J, step), (dJ, step if tabled else 0), (offset, step if tabled else t)
        found = d_mean, scores, kept
        step_mean(
            sizes, (mean, mean, moves[0], moves[1], moves[2], exposure, update, room, found), wide
        )

        variance[k], square[k] = density(update, innovations, row, d)
        repeats[k] = again = steady and merges and k > 0
        if not again:
            _copy(update[8], d_log[kept])
        if count and not steady and count % WIDTH == 0:
            steady = _has_settled(cov, earlier, update[3][d - 1]) and count > WIDTH
        if row % WIDTH == 0:
            _fetch_ahead(out_mean, out_cov, row)
        for i in range(n):
            out_mean[i, row] = mean[i, 0]
            for j in range(i + 1):
                out_cov[i, j, row] = out_cov[j, i, row] = cov[i, j, 0]
    history[0], history[1], history[2] = last, count, steady


@inlined
def _transpose(tiles: Any, theta_at: int, N: int, k: int) -> None:
    """What each step from k on adds to the mean and to the covariance, with the tangents last."""
    (offset, B, Q, dQ, means, covs), _ = tiles, vector(0)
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
    vector(0)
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
    settled, _ = True, vector(0)
    for i in range(len(cov)):
        for j in range(i + 1):
            for tangent in range(cov.shape[2]):
                now = cov[i, j, tangent]
                settled &= abs(now - earlier[i, j, tangent]) <= _SETTLED * (abs(now) + variance)
                earlier[i, j, tangent] = now
    return settled
