"""One Runge-Kutta step of the mean, with its derivatives and its process noise."""

from typing import NamedTuple

import numpy as np

from langevinfit.data.points import Covariates
from langevinfit.discretise.equation import Discretiser, Stage, Want
from langevinfit.discretise.stages import GAUSS_NODES, STAGES, finish, next_stage, room
from langevinfit.discretise.transition import Transition
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import (
    add_symmetric_outer,
    contiguous,
    product,
    sandwich,
    transpose,
)
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.simd import run_vectorised


class Scheme(NamedTuple):
    """An explicit method in which each stage starts from the slope of the one before."""

    nodes: tuple[float, ...]
    weights: tuple[float, ...]
    interpolation: Floats  # from values at the stages to those at the Gauss nodes
    step_limit: float  # automatic substeps keep rate * h below this


def _parabola(u: Floats) -> Floats:
    middle = 2 * u * (1 - u)
    return np.column_stack([(1 - u) * (1 - 2 * u), middle, middle, u * (2 * u - 1)])


SCHEMES = {
    "rk4": Scheme((0.0, 0.5, 0.5, 1.0), (1 / 6, 1 / 3, 1 / 3, 1 / 6), _parabola(GAUSS_NODES), 0.4),
    "euler": Scheme((0.0,), (1.0,), np.ones((3, 1)), 0.02),  # its error is of first order
}


def step(
    equation: Discretiser,
    scheme: Scheme,
    first: Stage,
    covariates: Covariates,
    h: Floats,
    gate: Floats,
    D: Floats,
    want: Want,
) -> Transition:
    """Advance by h from the `first` stage. D is (d, d, points).

    `gate` is 1 / exposure while the shutter is open, and 0 otherwise.
    """
    stages, N, d = [first], len(first.z), equation.layout.n_forced
    varies = equation.diffusion is not None
    for node in scheme.nodes[1:]:
        z, cov, force, noise = stages[-1]
        local_D = symmetric.unpack(noise.value) if noise else D
        given = first.z, first.cov, z, cov, force.value, force.jacobian, gate, local_D, h
        z, cov = run_vectorised(next_stage, node, given, [(N,), (N, N)])
        stages.append(equation.stage(z, cov, covariates.later(node * h, True), Want.THETA in want))

    q, terms = symmetric.count(d), Want.THETA in want
    parts = [(z, cov, *force) for z, cov, force, _ in (stages * STAGES)[:STAGES]]
    entries = np.ascontiguousarray(equation.drift.entries[: None if terms else 0])
    end, cov, J, Q, R, B, dQ, responses, kicks = run_vectorised(
        finish,
        (np.array(scheme.nodes), np.array(scheme.weights), entries, room(N, d)),
        (h, np.sqrt(h), gate, D, *zip(*parts, strict=True)),
        [
            *((N,), (N, N), (N, N), (N, N), (N, d), (N, equation.drift.n_params * terms)),
            (N, N, q + d * equation.layout.size * (Want.JACOBIAN in want)),
            (len(stages) * (Want.SKEW in want), N, N),
            (len(GAUSS_NODES) * varies, N, d),
        ],
    )
    skew = np.zeros((*(N * (Want.SKEW in want),) * 3, len(h)))
    for stage, weight, response in zip(stages, scheme.weights, responses, strict=False):
        skew += weight * h * _skewing(equation, stage, response)
    if varies:
        Q, by_D = _varying_noise(equation, scheme, stages, kicks)
        cov, dQ = cov + Q, np.concatenate([by_D, dQ[:, :, q:]], axis=2)
    return Transition(end, cov, J, Q, R, B, skew, dQ, np.arange(len(h)))


def _varying_noise(
    equation: Discretiser, scheme: Scheme, stages: list[Stage], kicks: Floats
) -> tuple[Floats, Floats]:
    """Q and its derivatives, with D at each kick averaged over the state of that moment."""
    assert equation.diffusion is not None
    noises, (_, size, _, points) = [stage.noise for stage in stages if stage.noise], kicks.shape
    values = np.tensordot(scheme.interpolation[::-1], [noise.value for noise in noises], axes=1)
    terms = np.tensordot(scheme.interpolation[::-1], [noise.terms for noise in noises], axes=1)
    Q = dQ = np.zeros(())
    for kick, *local in zip(kicks, values, terms, strict=True):
        response = np.zeros((size, size, symmetric.count(equation.layout.n_forced), points))
        add_symmetric_outer(response, kick, kick, symmetric.pairs(equation.layout.n_forced))
        part, slopes = equation.diffusion.weigh(response, *local)
        Q, dQ = Q + part, dQ + slopes
    return contiguous(Q), dQ


def _skewing(equation: Discretiser, stage: Stage, response: Floats) -> Floats:
    """The rate of the third cumulant, 2 dD_ij/dz_l P_lk and its permutations, at the end."""
    assert stage.noise is not None
    shared = product(response, stage.cov[:, : equation.layout.size])  # Cov(end, state now)
    along = symmetric.unpack(transpose(product(shared, transpose(stage.noise.jacobian))))
    part = sandwich(response[:, equation.layout.forced], 2 * along)
    return part + part.transpose(1, 2, 0, 3) + part.transpose(2, 0, 1, 3)
