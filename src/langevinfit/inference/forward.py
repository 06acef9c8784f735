"""The Kalman filter over the rows of a block, on linear steps that were worked out beforehand."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from langevinfit.inference.kalman import add_noise, predict, update
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import contiguous
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.compiling import bare_kernel, inlined
from langevinfit.numerics.simd import WIDTH, aligned, empty, padded, prefetch, vector

_TILE = 8  # rows whose steps are transposed together, to have their tangents last
_FLOOR = 1e-100
_SETTLED = 1e-11  # a relative change of the covariance over a tile, below which the gain is steady
# The tangents, in their order after the value. Those from "theta" on move the mean alone.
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


class Steps(NamedTuple):
    """A linear model of the step into each row: (z, y) = offset + J z_before + noise.

    y has no components of its own if it is just the positions; N counts those that there are.
    """

    offset: Floats  # (N, rows)
    J: Floats  # (N, n, rows)
    J_cov: Floats  # (N, n, rows), in place of J for the covariance
    Q: Floats  # (N, N, rows)
    dQ: Floats  # (N, N, directions, runs)
    run: Ints  # (rows,), as in a `Transition`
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
            initial=self.initial._replace(steps=self.initial.steps[:0]),
        )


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
    """Of one block. Place 0 of the tangents, and their padding, mean nothing."""

    d_mean: Floats  # (counted values, tangents), d prediction over the standard deviation
    d_log: Floats  # (counted values, tangents of the covariance), d log variance
    scores: Floats  # (rows, tangents)
    variance: Floats  # (rows,), times 2 pi: the product over the counted values
    square: Floats  # (rows,), the sum of the squared innovations


def tangent_places(counts: Mapping[str, int]) -> dict[str, slice]:
    """Where so many tangents of each name lie in the filter's arrays."""
    ends = np.cumsum([1, *(counts[name] for name in _TANGENTS)]).tolist()
    return dict(zip(_TANGENTS, map(slice, ends, ends[1:]), strict=True))


class Prior(Protocol):
    """What the filter reads of an `InitialLaw`."""

    @property
    def mean(self) -> Floats: ...
    @property
    def cov(self) -> Floats: ...
    @property
    def tangents(self) -> Mapping[str, tuple[Floats, Floats]]: ...


class ForwardFilter:
    """Carries the state from block to block."""

    def __init__(self, prior: Prior, noises: Floats, factors: Floats, at: dict[str, slice]) -> None:
        """`noises` holds each Lambda, `factors` their scales of variances; `at` places tangents."""
        n, d = len(prior.mean), noises.shape[1]
        narrow, wide = padded(at["theta"].start), padded(at["initial_mean"].stop)
        Lambda, by_variances = np.zeros((*noises.shape, narrow)), np.zeros((len(noises), narrow))
        Lambda[..., 0] = noises
        if at["Lambda"].stop > at["Lambda"].start:
            Lambda[..., at["Lambda"]] = symmetric.generators(d)
        by_variances[:, 0], by_variances[:, at["error_factor"]] = factors, 1.0

        def zeros(*rows: int) -> tuple[Floats, Floats]:
            return aligned((*rows, n + d, wide)), aligned((*rows, n + d, n + d, narrow))

        state, first, added = zeros(), zeros(), zeros(_TILE)
        first[0][:n, 0], first[1][:n, :n, 0] = prior.mean, prior.cov
        for name, slopes in prior.tangents.items():
            for part, slope in zip((first[0][:n], first[1][:n, :n]), slopes, strict=True):
                if at[name].stop > at[name].start:
                    part[..., at[name].start : at[name].start + slope.shape[-1]] = slope
        # The tangents of a first state die away. They must not sink to the slow subnormal numbers.
        added[0][..., at["initial_mean"]] = added[1][..., at["initial_cov"]] = _FLOOR
        names = "theta", "exposure", "noise_profile", "initial_mean", "initial_cov"
        starts = (at[name].start for name in names)
        self._work = state, first, zeros(), added, zeros()[1], (Lambda, by_variances), (*starts,)

    def __call__(self, steps: Steps, block: slice, rows: Rows) -> Slopes:
        """Filter one block of the rows, whose `steps` these are."""
        wide, narrow = (part.shape[-1] for part in self._work[0])
        values, size = int(np.count_nonzero(rows.counted[:, block])), len(steps.lost)
        shapes = (values, wide), (values, narrow), (size, wide), (size,), (size,)
        out = Slopes(*(empty(shape) for shape in shapes))
        own, initial = (tuple(map(contiguous, parts)) for parts in (steps[:9], steps.initial))
        _filter(own, initial, block.start, tuple(rows), self._work, tuple(out))
        return out


@bare_kernel
def _filter(steps: Any, initial: Any, begin: int, rows: Any, work: Any, out: Any) -> None:
    offset, J, J_cov, Q, dQ, run, B, by_exposure, noise_scale = steps
    state, prior, room, added, earlier, (Lambda, factor), places = work
    y, counted, variances, noise, start, innovations, out_mean, out_cov = rows
    (mean, cov), (theta_at, exposure_at, profile_at, initial_mean_at, initial_cov_at) = (
        state,
        places,
    )
    n, value, loosened, repeats, steady, has_covs = J.shape[1], 0, 0, 0, False, False
    vector(0)  # only a kernel that names a vector itself is compiled to be small
    for k in range(len(run)):
        row, t = begin + k, k % _TILE
        same = k > 0 and run[k] == run[k - 1] and not variances.size
        for a in range(len(y) * same):
            same &= not np.isnan(y[a, row])
        if start[row]:
            _restart(mean, cov, prior[0], prior[1], n)
            same = False
        if loosened < len(initial[0]) and initial[0][loosened] == k:
            _loosen(mean, cov, initial[1], initial[2], initial_mean_at, initial_cov_at, loosened)
            loosened, same = loosened + 1, False
        repeats, steady = (repeats + 1) * same, steady and same
        if t == 0:
            _transpose_means(offset, B, theta_at, k, added[0])
            has_covs = False
        if not (steady or has_covs):
            _transpose_covs(Q, dQ, run, k - t, added[1])
            has_covs = True

        predict(state, room, (J, J_cov), k, added, t, steady)
        if not steady:
            add_noise(cov, Lambda[noise[row]], factor[noise[row]], variances, row)
        if len(noise_scale):
            _scale_noise(cov, Lambda[noise[row]], noise_scale, profile_at, k)
        _widen_exposure(mean, cov, by_exposure, exposure_at, k, steady)
        value = update(state, (y, counted, innovations), row, out, k, value, steady)
        if repeats and not steady and repeats % _TILE == 0:
            steady = _has_settled(cov, earlier) and repeats > _TILE
        for i in range(n):
            out_mean[i, row] = mean[i, 0]
            for j in range(i + 1):
                out_cov[i, j, row] = out_cov[j, i, row] = cov[i, j, 0]


@inlined
def _transpose_means(offset: Floats, B: Floats, theta_at: int, k: int, added: Floats) -> None:
    """What each step of the tile from k on adds to the mean and to its tangents."""
    count, at = min(_TILE, offset.shape[1] - k), np.uint64(k)
    for i in range(len(offset)):
        for t in range(count):
            added[t, i, 0] = offset[i, k + t]
        for tangent in range(B.shape[1]):
            prefetch(B, (i, tangent, vector(k)))
            for t in range(count):
                added[t, i, np.uint64(theta_at + tangent)] = B[i, tangent, at + np.uint64(t)]


@inlined
def _transpose_covs(Q: Floats, dQ: Floats, run: Ints, k: int, added: Floats) -> None:
    """What each step of the tile from k on adds to the covariance and to its tangents."""
    count, at = min(_TILE, len(run) - k), np.uint64(k)
    for i in range(len(Q)):
        for j in range(i + 1):
            for t in range(count):
                added[t, i, j, 0] = Q[i, j, k + t]
            for tangent in range(dQ.shape[2]):
                prefetch(dQ, (i, j, tangent, vector(run[k])))
                for t in range(count):
                    column = np.uint64(run[at + np.uint64(t)])
                    added[t, i, j, tangent + 1] = dQ[i, j, tangent, column]


@inlined
def _restart(mean: Floats, cov: Floats, prior_mean: Floats, prior_cov: Floats, n: int) -> None:
    for i in range(n):
        for tangent in range(0, mean.shape[1], WIDTH):
            mean[i, vector(tangent)] = prior_mean[i, vector(tangent)]
        for j in range(i + 1):
            for tangent in range(0, cov.shape[2], WIDTH):
                cov[i, j, vector(tangent)] = prior_cov[i, j, vector(tangent)]


@inlined
def _loosen(
    mean: Floats, cov: Floats, by_mean: Floats, by_cov: Floats, mean_at: int, cov_at: int, k: int
) -> None:
    """Give a segment's first known state its tangents."""
    for i in range(len(by_mean)):
        for tangent in range(by_mean.shape[1]):
            mean[i, mean_at + tangent] += by_mean[i, tangent, k]
        for j in range(i + 1):
            for tangent in range(by_cov.shape[2]):
                cov[i, j, cov_at + tangent] += by_cov[i, j, tangent, k]


@inlined
def _scale_noise(cov: Floats, Lambda: Floats, scale: Floats, at: int, k: int) -> None:
    """Turn the Lambda in Cov(y) into scale[0, k] Lambda, and give it the profile's tangents."""
    n = len(cov) - len(Lambda)
    for a in range(len(Lambda)):
        for b in range(a + 1):
            for tangent in range(0, cov.shape[2], WIDTH):
                own = vector(tangent)
                cov[n + a, n + b, own] += (scale[0, k] - 1.0) * Lambda[a, b, own]
            for weight in range(1, len(scale)):
                cov[n + a, n + b, at + weight - 1] += scale[weight, k] * Lambda[a, b, 0]


@inlined
def _widen_exposure(
    mean: Floats, cov: Floats, slope: Floats, at: int, k: int, steady: bool
) -> None:
    """Give the measurement its tangent by the exposure."""
    n = len(mean) - len(slope)
    for a in range(len(slope)):
        mean[n + a, at] += slope[a, 0, k]
        if not steady:
            for j in range(n + a + 1):
                cov[n + a, j, at] += slope[a, 1 + j, k]
            for b in range(a + 1):
                cov[n + a, n + b, at] += slope[b, 1 + n + a, k]


@inlined
def _has_settled(cov: Floats, earlier: Floats) -> bool:
    """Whether the covariance and its tangents are as they were `earlier`, which then gets them."""
    settled, variance = True, cov[-1, -1, 0]
    for i in range(len(cov)):
        for j in range(i + 1):
            for tangent in range(cov.shape[2]):
                now = cov[i, j, tangent]
                settled &= abs(now - earlier[i, j, tangent]) <= _SETTLED * (abs(now) + variance)
                earlier[i, j, tangent] = now
    return settled
