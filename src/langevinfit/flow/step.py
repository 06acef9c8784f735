"""One Runge-Kutta step of the mean, with its derivatives and its process noise."""

from dataclasses import dataclass
from enum import Flag, auto
from typing import NamedTuple

import numpy as np

from langevinfit.arrays import Floats, Ints
from langevinfit.flow import symmetric
from langevinfit.flow.algebra import (
    add_symmetric_outer,
    add_terms,
    contiguous,
    identity,
    product,
    sandwich,
    transpose,
)
from langevinfit.models.protocol import Field


class Scheme(NamedTuple):
    """An explicit method in which each stage starts from the slope of the one before."""

    nodes: tuple[float, ...]
    weights: tuple[float, ...]


SCHEMES = {
    "rk4": Scheme((0.0, 0.5, 0.5, 1.0), (1 / 6, 1 / 3, 1 / 3, 1 / 6)),
    "euler": Scheme((0.0,), (1.0,)),
}
_GAUSS_NODES = 0.5 + np.sqrt(0.15) * np.array([-1.0, 0.0, 1.0])
_GAUSS_WEIGHTS = np.array([5.0, 8.0, 5.0]) / 18


class Want(Flag):
    """The optional derivatives of a flow."""

    NOTHING = 0
    THETA = auto()  # B
    JACOBIAN = auto()  # dQ by each entry of dF/dstate, after dQ by each coordinate of D


class Transition(NamedTuple):
    """Where a Gaussian cloud of states goes. N is the size of the state; the point is last."""

    end: Floats  # (N,), the mean
    spread: Floats  # (N, N), its covariance J P J^T + Q
    J: Floats  # (N, N), d end / d start
    Q: Floats  # (N, N), the process covariance
    R: Floats  # (N, d), d end / d (a constant force)
    B: Floats  # (N, parameters), d end / d theta; no columns unless wanted
    dQ: Floats  # (N, N, directions), the derivatives of `spread`; Q is linear in D

    def then(self, later: "Transition") -> "Transition":
        return Transition(
            later.end,
            later.spread,
            product(later.J, self.J),
            sandwich(later.J, self.Q) + later.Q,
            product(later.J, self.R) + later.R,
            product(later.J, self.B) + later.B,
            sandwich(later.J, self.dQ) + later.dQ,
        )

    def at(self, points: Ints | slice) -> "Transition":
        return Transition(*(contiguous(part[..., points]) for part in self))


class Stage(NamedTuple):
    slope: Floats  # (N,), dz/dt
    A: Floats  # (N, N), d slope / dz
    terms: Floats
    spread: Floats


@dataclass(frozen=True)
class Drift:
    """dz/dt for z = x or (x, v), followed by d states that average x if `z` has room for them."""

    field: Field
    entries: Ints
    n_params: int
    dim: int
    underdamped: bool
    curvature: bool = True  # whether the force is averaged over the cloud

    @property
    def size(self) -> int:
        return self.dim * (1 + self.underdamped)

    @property
    def forced(self) -> slice:
        """The components on which the force and the noise act."""
        return slice(self.size - self.dim, self.size)

    def stage(self, z: Floats, spread: Floats, gate: Floats) -> Stage:
        """`gate` is 1 / exposure while the shutter is open, and 0 otherwise."""
        d, n = self.dim, self.size
        cloud = contiguous(spread[:n, :n]) if self.curvature else np.zeros((n, *z[:n].shape))
        local = self.field(z[:n], cloud)
        if len(z) == d:
            return Stage(local.force, local.jacobian, local.terms, spread)
        slope, A = np.empty_like(z), np.zeros_like(spread)
        slope[self.forced], A[self.forced, :n] = local.force, local.jacobian
        axes = np.arange(d)
        if self.underdamped:
            slope[:d], A[axes, d + axes] = z[d:n], 1.0
        if len(z) > n:
            slope[n:], A[n + axes, axes] = gate * z[:d], gate
        return Stage(slope, A, local.terms, spread)


def step(
    drift: Drift,
    scheme: Scheme,
    z: Floats,
    first: Stage,
    h: Floats,
    gate: Floats,
    D: Floats,
    want: Want,
) -> Transition:
    """Advance by h from z, where the drift is `first`. D is (d, d, points)."""
    stages = [first]
    for node in scheme.nodes[1:]:
        last, reach = stages[-1], node * h
        growth = product(last.A, last.spread)
        growth[drift.forced, drift.forced] += D
        spread = growth + transpose(growth)
        spread *= reach
        spread += first.spread
        stages.append(drift.stage(z + reach * last.slope, spread, gate))

    size, points = z.shape
    directions = symmetric.count(drift.dim)
    sloped = _jacobian_pairs(drift, directions) if Want.JACOBIAN in want else np.empty((0, 3), int)
    end, J, R = z.copy(), identity(size, points), np.zeros((size, drift.dim, points))
    B = np.zeros((size, drift.n_params if Want.THETA in want else 0, points))
    dQ = np.zeros((size, size, directions + len(sloped), points))

    # Backwards through the stages: `response` is how the end moves with this stage's slope, per
    # unit of its weight. It is the Jacobian from the stage's time to the end.
    response, pulled = identity(size, points), stages[-1].A
    for s in reversed(range(len(stages))):
        stage, weight = stages[s], scheme.weights[s] * h
        if s < len(stages) - 1:
            response = pulled * (
                h * scheme.nodes[s + 1] * scheme.weights[s + 1] / scheme.weights[s]
            )
            response[np.arange(size), np.arange(size)] += 1.0
            pulled = product(response, stage.A)
        end += weight * stage.slope
        J += weight * pulled
        push = response[:, drift.forced] * weight
        R += push
        if Want.THETA in want:
            add_terms(B, push, stage.terms, drift.entries)
        if Want.JACOBIAN in want:
            add_symmetric_outer(dQ, push, product(response, stage.spread), sloped)

    start_slope = (
        product(J, first.A[:, drift.forced]) if len(stages) > 1 else first.A[:, drift.forced]
    )
    _add_process_noise(dQ, drift, h, J, start_slope, stages[-1].A)
    Q = np.einsum("ijmk,mk->ijk", dQ[:, :, :directions], symmetric.pack(D))
    return Transition(end, sandwich(J, first.spread) + Q, J, Q, R, B, dQ)


def _add_process_noise(
    dQ: Floats, drift: Drift, h: Floats, J: Floats, start_slope: Floats, end_A: Floats
) -> None:
    """Q = integral of K(s) 2D K(s)^T, where K(s) takes a kick at time s to the end.

    A Gauss quadrature keeps Q positive at any step. K is the cubic through its values and slopes at
    both ends, so Q is exact for a free particle, with or without inertia and blur.
    """
    ends = np.stack(
        [
            identity(len(J), len(h))[:, drift.forced],
            end_A[:, drift.forced] * h,
            J[:, drift.forced],
            start_slope * h,
        ]
    )
    u = _GAUSS_NODES[:, None]
    hermite = np.hstack(
        [(1 + 2 * u) * (1 - u) ** 2, u * (1 - u) ** 2, u**2 * (3 - 2 * u), u**2 * (u - 1)]
    )
    kicks = np.tensordot(np.sqrt(2 * _GAUSS_WEIGHTS)[:, None] * hermite, ends, axes=1)
    kicks *= np.sqrt(h)
    for kick in kicks:
        add_symmetric_outer(dQ, kick, kick, symmetric.pairs(drift.dim))


def _jacobian_pairs(drift: Drift, first: int) -> Ints:
    """Rows (direction, axis, component) for each entry of dF/dstate."""
    entry = np.arange(drift.dim * drift.size)
    return np.column_stack([first + entry, *np.divmod(entry, drift.size)])
