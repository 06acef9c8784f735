"""One Runge-Kutta step of the mean, with its derivatives and its process noise."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from langevinfit.data.points import Covariates
from langevinfit.discretise.bending import bending, bending_room
from langevinfit.discretise.equation import Equation, Stage, Want
from langevinfit.discretise.stages import GAUSS_NODES, STAGES, finish, next_stage, room
from langevinfit.discretise.transition import Transition
from langevinfit.discretise.varying import cumulant_room, third_cumulant, varying_noise
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import contiguous
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.simd import BATCH, aligned, run_vectorised

if TYPE_CHECKING:  # so that editing the model recompiles no kernel
    from langevinfit.model.diffusion import DiffusionField

Shape = tuple[int, ...]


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
    equation: Equation,
    scheme: Scheme,
    first: Stage,
    covariates: Covariates,
    h: Floats,
    gate: Floats,
    D: Floats,
    gradient: Floats | None,
    want: Want,
) -> Transition:
    """Advance by h from the `first` stage. D is (d, d, points), for a `BATCH` of points or more.

    `gate` is 1 / exposure while the shutter is open, and 0 otherwise. D's `gradient` is as in an
    `Interval`.
    """
    stages, N = [first], len(first.z)
    diffusion, terms, fits_D = equation.diffusion, Want.THETA in want, Want.HELD not in want
    fixed, shapes = finishing(equation, scheme, N, want)
    common, weights = (h, np.sqrt(h), gate, D), fixed[1]
    for node in scheme.nodes[1:]:
        z, cov, force, noise = stages[-1]
        local_D = symmetric.unpack(noise.value) if noise else D
        given = first.z, first.cov, z, cov, force.value, force.jacobian, gate, local_D, h
        z, cov = run_vectorised(next_stage, node, given, [(N,), (N, N)])
        stages.append(equation.stage(z, cov, covariates.later(node * h, True), terms, fits_D))
    parts = [(z, cov, *force) for z, cov, force, _ in (stages * STAGES)[:STAGES]]
    found = run_vectorised(finish, fixed, (*common, *zip(*parts, strict=True)), shapes)
    end, cov, J, Q, R, B, dQ, responses, kicks = found
    if diffusion:
        of_D = diffusion.function.n_params * fits_D
        cov += (Q := _varying_noise(diffusion, scheme.interpolation, stages, kicks, dQ, of_D))
    skew, n = np.zeros((0, 0, 0, len(h))), equation.layout.size
    if len(responses) and (diffusion or gradient is not None):
        skew = _skewing(stages, weights, h, responses, gradient)
    if len(responses) and equation.bends:
        middle = stages[len(stages) // 2]
        curvature = equation.hessians(middle.z[:n], middle.cov[:n, :n], covariates.later(h / 2))
        bent = h, responses, tuple(part[1] for part in parts), np.nan_to_num(curvature), skew
        (skew,) = run_vectorised(bending, bending_room(weights, N, n), bent, [(N, N, N)])
    if len(responses) and not len(skew):
        skew = np.zeros((N, N, N, len(h)))
    return Transition(end, cov, J, Q, R, B, skew, dQ)


def finishing(equation: Equation, scheme: Scheme, N: int, want: Want) -> tuple[Any, list[Shape]]:
    """The first argument of `finish`, and the shapes of its outputs for each point."""
    d, diffusion, terms = equation.layout.n_forced, equation.diffusion, Want.THETA in want
    of_D = (
        diffusion.function.n_params * (Want.HELD not in want) if diffusion else symmetric.count(d)
    )
    entries = np.ascontiguousarray(equation.drift.entries[: None if terms else 0])
    nodes, by_jacobian = np.array(scheme.nodes), Want.JACOBIAN in want
    return (nodes, np.array(scheme.weights), entries, by_jacobian, room(N, d)), [
        *((N,), (N, N), (N, N), (N, N), (N, d), (N, equation.drift.n_params * terms)),
        (N, N, of_D + d * equation.layout.size * by_jacobian),
        (len(nodes) * (Want.SKEW in want), N, N),
        (len(GAUSS_NODES) * bool(diffusion), N, d),
    ]


def _varying_noise(
    diffusion: DiffusionField,
    interpolation: Floats,
    stages: list[Stage],
    kicks: Floats,
    dQ: Floats,
    count: int,
) -> Floats:
    """Q, with D at each kick averaged over the state of that moment.

    Its derivatives by the parameters of D become the first `count` directions of dQ: all, or none.
    """
    noises, (nodes, N, d, points) = [stage.noise for stage in stages if stage.noise], kicks.shape
    mix, q = contiguous(interpolation[::-1]), symmetric.count(d)
    D = mix @ np.stack([noise.value for noise in noises], axis=1)
    D = diffusion.positive(D.reshape(q, -1)).reshape(q, nodes, points)
    terms = tuple([noise.terms for noise in (noises * STAGES)[:STAGES]])
    entries = contiguous(diffusion.function.entries[: None if count else 0])
    room = aligned((q + len(terms[0]) * bool(count), nodes, BATCH))
    fixed = mix, symmetric.pairs(d), entries, count, room[:q], room[q:], dQ
    return run_vectorised(varying_noise, fixed, (kicks, D, terms), [(N, N)])[0]


def _skewing(
    stages: list[Stage], weights: Floats, h: Floats, responses: Floats, gradient: Any
) -> Floats:
    """The third cumulant at the end. Its rate is 2 dD_ij/dz_l P_lk and its permutations."""
    every = (stages * STAGES)[:STAGES]
    parts = [(cov, noise.jacobian if noise else gradient) for _, cov, _, noise in every]
    (d, n, _), N = stages[0].force.jacobian.shape, responses.shape[1]
    given = h, responses, *zip(*parts, strict=True)
    return run_vectorised(third_cumulant, cumulant_room(weights, N, n, d), given, [(N, N, N)])[0]
