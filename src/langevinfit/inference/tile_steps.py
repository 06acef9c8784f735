"""The kernels of a `FusedSweep`: the linear steps into a tile of rows, and the loop over tiles."""

from typing import Any

import numpy as np

from langevinfit.discretise.second_order import add_second_order
from langevinfit.discretise.stages import next_stage
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.calls import invoke, opened
from langevinfit.numerics.compiling import bare_kernel, inlined, inner
from langevinfit.numerics.simd import BATCH, batch, zeros
from langevinfit.terms.functions.polynomial import gaussian_moments

MOMENT = 1e-4  # of a time step, over which the change of the force is taken


@bare_kernel
def by_tiles(
    calls: Any, room: Any, first: int, states: Any, phases: Any, longest: Floats, counts: Floats
) -> tuple[int, int]:
    """From the `first` row on. Returns how many rows were lost, and how many `counts` it wrote."""
    (z, P, span, gate, reach, taken), (dark, last, n_phases, gates) = room, phases
    lost, count = 0, 0
    for begin in range(0, len(last), len(span)):
        end = min(begin + len(span), len(last))
        _starts(states, first + begin, z, P)
        for phase in range(n_phases):
            _fetch(dark if phase < n_phases - 1 else last, begin, span)
            gate[:] = 0.0
            if len(gates) and phase == n_phases - 1:
                _fetch(gates, begin, gate)
            invoke(calls[phase], phase, 0)
            for k in range(end - begin):
                if taken[k] > 1:
                    counts[count], count = taken[k], count + 1
        if len(longest):
            _fetch(longest, first + begin, reach)
        lost += invoke(calls[2], end - begin, len(longest))
        invoke(calls[3], begin, end)
    return lost, count


@inner
def _starts(states: Any, row: int, z: Floats, P: Floats) -> None:
    """The linearisation points of the steps into the rows from this one on."""
    mean, cov, special, own_mean, own_cov = states
    skipped = int(row == 0)  # the first row is special
    a, b = np.searchsorted(special, row), np.searchsorted(special, row + z.shape[1])
    for i in range(len(mean)):
        _fetch(mean[i], row - 1 + skipped, z[i, skipped:])
        for k in range(a, b):
            z[i, special[k] - row] = own_mean[i, k]
        for j in range(len(mean)):
            _fetch(cov[i, j], row - 1 + skipped, P[i, j, skipped:])
            for k in range(a, b):
                P[i, j, special[k] - row] = own_cov[i, j, k]


@inner
def tile_steps(bound: Any, count: int, by_exposure: int) -> int:
    """From the transitions of so many rows. Returns how many were lost."""
    z, P, moved, second_order, exposure, prior, offset = opened(bound)
    _second_order(second_order, z, P, moved)
    if by_exposure:
        _by_exposure(exposure, moved[0], moved[1])
    return _offsets(moved, z[: len(second_order[1])], prior, exposure[5], offset, count)


@inlined
def _fetch(source: Floats, begin: int, target: Floats) -> None:
    """Past the end of the source, its last value is repeated."""
    own = source[begin : begin + len(target)]
    for k in range(len(own)):
        target[k] = own[k]
    for k in range(len(own), len(target)):
        target[k] = source[-1]


@inner
def _second_order(room: Any, z: Floats, P: Floats, moved: Any) -> None:
    """As `with_second_order`, in place."""
    (moments, flat_curvature), middle, spread, curvature, work = room
    end, cov, _, Q, R = moved[:5]
    for start in range(0, z.shape[1], BATCH):
        k = batch(start)
        for i in range(len(middle)):
            middle[i, k] = 0.5 * (z[i, k] + end[i, k])
            for j in range(len(middle)):
                spread[i, j, k] = 0.5 * (P[i, j, k] + cov[i, j, k])
    gaussian_moments(moments, (middle, spread), (flat_curvature, flat_curvature[:0]))
    add_second_order(work, (spread, curvature, R, Q), (Q,))


@inner
def _by_exposure(room: Any, z: Floats, P: Floats) -> None:
    """As `Linearised._by_exposure` at no exposure, from the states at the ends of the steps."""
    moments, forces, (gate, D, ones), later, longest, slope = room
    (both, F, A), (both_later, F_later, A_later) = forces
    d, n, points = A.shape
    gaussian_moments(moments, (z, P), (both, both[:0]))
    if n == d:
        next_stage(MOMENT, (z, P, z, P, F, A, gate, D, ones), later)
        gaussian_moments(moments, later, (both_later, both[:0]))
    for start in range(0, points, BATCH):
        k = batch(start)
        scale = longest[k] * longest[k] / 24.0
        for a in range(d):
            slope[a, 0, k] = scale * (F[a, k] if n > d else (F_later[a, k] - F[a, k]) / MOMENT)
            for j in range(n):
                slope[a, 1 + j, k] = 2.0 * scale * D[a, j - d, k] if j >= d else zeros(k)
            for m in range(n):
                lever = A[a, m, k]
                if n == d:
                    lever = (A_later[a, m, k] - lever) / MOMENT
                    for b in range(d):
                        lever += A_later[a, b, k] * A[b, m, k]
                for j in range(n):
                    slope[a, 1 + j, k] += scale * lever * P[m, j, k]
            for j in range(d):
                slope[a, 1 + n + j, k] = slope[a, 1 + j, k]


@inner
def _offsets(moved: Any, z: Floats, prior: Any, slope: Floats, offset: Floats, count: int) -> int:
    """Of the linear steps about z. Those of the first so many that were lost predict with the
    prior, as in `Linearised.steps`; returns their number."""
    end, _, J, Q, _, B, _, dQ = moved
    for start in range(0, z.shape[1], BATCH):
        k = batch(start)
        for i in range(len(end)):
            total = end[i, k]
            for m in range(len(z)):
                total -= J[i, m, k] * z[m, k]
            offset[i, k] = total
    lost = 0
    for row in range(count):
        if np.isnan(end[0, row]):
            lost += 1
            J[:, :, row], B[:, :, row], dQ[:, :, :, row], slope[:, :, row] = 0.0, 0.0, 0.0, 0.0
            for i in range(len(end)):
                offset[i, row] = prior[0][i]
                for j in range(len(end)):
                    Q[i, j, row] = prior[1][i, j]
    return lost
