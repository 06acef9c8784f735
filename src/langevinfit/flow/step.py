"""One Runge-Kutta step of the mean, with its derivatives and its process noise."""

from enum import Flag, auto
from typing import NamedTuple

import numpy as np

from langevinfit import symmetric
from langevinfit.algebra import (
    add_symmetric_outer,
    add_terms,
    cubed,
    identity,
    product,
    sandwich,
    transpose,
)
from langevinfit.arrays import Floats, Ints
from langevinfit.flow.drift import Drift, Stage
from langevinfit.models.protocol import When

_GAUSS_NODES = 0.5 + np.sqrt(0.15) * np.array([-1.0, 0.0, 1.0])
_GAUSS_WEIGHTS = np.array([5.0, 8.0, 5.0]) / 18


class Scheme(NamedTuple):
    """An explicit method in which each stage starts from the slope of the one before."""

    nodes: tuple[float, ...]
    weights: tuple[float, ...]
    interpolation: Floats  # from values at the stages to those at the Gauss nodes


def _parabola(u: Floats) -> Floats:
    middle = 2 * u * (1 - u)
    return np.column_stack([(1 - u) * (1 - 2 * u), middle, middle, u * (2 * u - 1)])


SCHEMES = {
    "rk4": Scheme((0.0, 0.5, 0.5, 1.0), (1 / 6, 1 / 3, 1 / 3, 1 / 6), _parabola(_GAUSS_NODES)),
    "euler": Scheme((0.0,), (1.0,), np.ones((3, 1))),
}


class Want(Flag):
    """The optional derivatives of a flow."""

    NOTHING = 0
    THETA = auto()  # B
    JACOBIAN = auto()  # dQ by each entry of dF/dstate, after dQ by each parameter of D
    SKEW = auto()


class Transition(NamedTuple):
    """Where a Gaussian cloud of states goes. N is the size of the state; the point is last."""

    end: Floats  # (N,), the mean
    spread: Floats  # (N, N), its covariance J P J^T + Q
    J: Floats  # (N, N), d end / d start
    Q: Floats  # (N, N), the process covariance
    R: Floats  # (N, d), d end / d (a constant force)
    B: Floats  # (N, parameters), d end / d theta; no columns unless wanted
    dQ: Floats  # (N, N, directions), the derivatives of `spread`; Q is linear in D
    skew: Floats  # (N, N, N), the third cumulant that a varying D builds up; empty unless wanted

    def then(self, later: "Transition") -> "Transition":
        return Transition(
            later.end,
            later.spread,
            product(later.J, self.J),
            sandwich(later.J, self.Q) + later.Q,
            product(later.J, self.R) + later.R,
            product(later.J, self.B) + later.B,
            sandwich(later.J, self.dQ) + later.dQ,
            cubed(later.J, self.skew) + later.skew if len(self.skew) else self.skew,
        )

    def at(self, points: Ints) -> "Transition":
        return Transition(*(part.take(points, axis=-1) for part in self))


def step(
    drift: Drift,
    scheme: Scheme,
    z: Floats,
    first: Stage,
    when: When,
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
        growth[drift.forced, drift.forced] += (
            symmetric.unpack(last.noise.value) if last.noise else D
        )
        spread = growth + transpose(growth)
        spread *= reach
        spread += first.spread
        moment, ahead = when.later(reach, ending=True), z + reach * last.slope
        stages.append(drift.stage(ahead, spread, gate, moment, Want.THETA in want))

    size, points = z.shape
    directions = drift.diffusion.n_params if drift.diffusion else symmetric.count(drift.dim)
    sloped = _jacobian_pairs(drift, directions) if Want.JACOBIAN in want else np.empty((0, 3), int)
    end, J, R = z.copy(), identity(size, points), np.zeros((size, drift.dim, points))
    B = np.zeros((size, drift.n_params if Want.THETA in want else 0, points))
    dQ = np.zeros((size, size, directions + len(sloped), points))
    skew = np.zeros((*(size * (Want.SKEW in want),) * 3, points))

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
        if Want.SKEW in want:
            skew += weight * _skewing(drift, stage, response)

    start_slope = (
        product(J, first.A[:, drift.forced]) if len(stages) > 1 else first.A[:, drift.forced]
    )
    kicks = _kicks(drift, h, J, start_slope, stages[-1].A)
    if drift.diffusion:
        Q, dQ[:, :, :directions] = _varying_noise(drift, scheme, stages, kicks)
    else:
        for kick in kicks:
            add_symmetric_outer(dQ, kick, kick, symmetric.pairs(drift.dim))
        Q = np.einsum("ijmk,mk->ijk", dQ[:, :, :directions], symmetric.pack(D))
    return Transition(end, sandwich(J, first.spread) + Q, J, Q, R, B, dQ, skew)


def _kicks(drift: Drift, h: Floats, J: Floats, start_slope: Floats, end_A: Floats) -> Floats:
    """Q = integral of K(s) 2D K(s)^T = sum of kick D kick^T; K(s) takes a kick at s to the end.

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
    u = _GAUSS_NODES[:, None]  # the part of the step that is left
    hermite = np.hstack(
        [(1 + 2 * u) * (1 - u) ** 2, u * (1 - u) ** 2, u**2 * (3 - 2 * u), u**2 * (u - 1)]
    )
    kicks = np.tensordot(np.sqrt(2 * _GAUSS_WEIGHTS)[:, None] * hermite, ends, axes=1)
    kicks *= np.sqrt(h)
    return kicks


def _varying_noise(
    drift: Drift, scheme: Scheme, stages: list[Stage], kicks: Floats
) -> tuple[Floats, Floats]:
    """Q and its derivatives, with D at each kick averaged over the cloud of that moment."""
    assert drift.diffusion is not None
    noises, (_, size, _, points) = [stage.noise for stage in stages if stage.noise], kicks.shape
    values = np.tensordot(scheme.interpolation[::-1], [noise.value for noise in noises], axes=1)
    terms = np.tensordot(scheme.interpolation[::-1], [noise.terms for noise in noises], axes=1)
    Q = dQ = np.zeros(())
    for kick, *local in zip(kicks, values, terms, strict=True):
        response = np.zeros((size, size, symmetric.count(drift.dim), points))
        add_symmetric_outer(response, kick, kick, symmetric.pairs(drift.dim))
        part, slopes = drift.diffusion.weigh(response, *local)
        Q, dQ = Q + part, dQ + slopes
    return Q, dQ


def _skewing(drift: Drift, stage: Stage, response: Floats) -> Floats:
    """The rate of the third cumulant, 2 dD_ij/dz_l P_lk and its permutations, at the end."""
    assert stage.noise is not None
    shared = product(response, stage.spread[:, : drift.size])  # Cov(end, state now)
    along = symmetric.unpack(transpose(product(shared, transpose(stage.noise.jacobian))))
    part = sandwich(response[:, drift.forced], 2 * along)
    return part + part.transpose(1, 2, 0, 3) + part.transpose(2, 0, 1, 3)


def _jacobian_pairs(drift: Drift, first: int) -> Ints:
    """Rows (direction, axis, component) for each entry of dF/dstate."""
    entry = np.arange(drift.dim * drift.size)
    return np.column_stack([first + entry, *np.divmod(entry, drift.size)])
