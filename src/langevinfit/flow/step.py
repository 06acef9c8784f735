"""One Runge-Kutta step of the mean, with its derivatives and its process noise."""

from enum import Flag, auto
from typing import NamedTuple

import numpy as np

from langevinfit import symmetric
from langevinfit.algebra import add_symmetric_outer, contiguous, product, sandwich, transpose
from langevinfit.arrays import Floats
from langevinfit.flow.drift import Drift, Stage
from langevinfit.flow.stages import GAUSS_NODES, STAGES, finish, next_stage, room
from langevinfit.flow.transition import Transition
from langevinfit.models.protocol import When
from langevinfit.packs import over_points


class Scheme(NamedTuple):
    """An explicit method in which each stage starts from the slope of the one before."""

    nodes: tuple[float, ...]
    weights: tuple[float, ...]
    interpolation: Floats  # from values at the stages to those at the Gauss nodes


def _parabola(u: Floats) -> Floats:
    middle = 2 * u * (1 - u)
    return np.column_stack([(1 - u) * (1 - 2 * u), middle, middle, u * (2 * u - 1)])


SCHEMES = {
    "rk4": Scheme((0.0, 0.5, 0.5, 1.0), (1 / 6, 1 / 3, 1 / 3, 1 / 6), _parabola(GAUSS_NODES)),
    "euler": Scheme((0.0,), (1.0,), np.ones((3, 1))),
}


class Want(Flag):
    """The optional derivatives of a flow."""

    NOTHING = 0
    THETA = auto()  # B
    JACOBIAN = auto()  # dQ by each entry of dF/dstate, after dQ by each parameter of D
    SKEW = auto()
    EXPOSURE = auto()  # the filter's slope by it


def step(
    drift: Drift,
    scheme: Scheme,
    first: Stage,
    when: When,
    h: Floats,
    gate: Floats,
    D: Floats,
    want: Want,
) -> Transition:
    """Advance by h from the `first` stage. D is (d, d, points).

    `gate` is 1 / exposure while the shutter is open, and 0 otherwise.
    """
    stages, N, d, varies = [first], len(first.z), drift.dim, drift.diffusion is not None
    for node in scheme.nodes[1:]:
        z, spread, force, noise = stages[-1]
        local_D = symmetric.unpack(noise.value) if noise else D
        given = first.z, first.spread, z, spread, force.value, force.jacobian, gate, local_D, h
        z, spread = over_points(next_stage, node, given, [(N,), (N, N)])
        stages.append(drift.stage(z, spread, when.later(node * h, True), Want.THETA in want))

    q, terms = symmetric.count(d), Want.THETA in want
    parts = [(z, spread, *force) for z, spread, force, _ in (stages * STAGES)[:STAGES]]
    entries = np.ascontiguousarray(drift.entries[: None if terms else 0])
    end, spread, J, Q, R, B, dQ, responses, kicks = over_points(
        finish,
        (np.array(scheme.nodes), np.array(scheme.weights), entries, room(N, d)),
        (h, np.sqrt(h), gate, D, *zip(*parts, strict=True)),
        [
            *((N,), (N, N), (N, N), (N, N), (N, d), (N, drift.n_params * terms)),
            (N, N, q + d * drift.size * (Want.JACOBIAN in want)),
            (len(stages) * (Want.SKEW in want), N, N),
            (len(GAUSS_NODES) * varies, N, d),
        ],
    )
    skew = np.zeros((*(N * (Want.SKEW in want),) * 3, len(h)))
    for stage, weight, response in zip(stages, scheme.weights, responses, strict=False):
        skew += weight * h * _skewing(drift, stage, response)
    if varies:
        Q, by_D = _varying_noise(drift, scheme, stages, kicks)
        spread, dQ = spread + Q, np.concatenate([by_D, dQ[:, :, q:]], axis=2)
    return Transition(end, spread, J, Q, R, B, dQ, skew)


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
    return contiguous(Q), dQ


def _skewing(drift: Drift, stage: Stage, response: Floats) -> Floats:
    """The rate of the third cumulant, 2 dD_ij/dz_l P_lk and its permutations, at the end."""
    assert stage.noise is not None
    shared = product(response, stage.spread[:, : drift.size])  # Cov(end, state now)
    along = symmetric.unpack(transpose(product(shared, transpose(stage.noise.jacobian))))
    part = sandwich(response[:, drift.forced], 2 * along)
    return part + part.transpose(1, 2, 0, 3) + part.transpose(2, 0, 1, 3)
