"""The flow of whole frames of interacting particles over one time step, in a Gaussian closure.

Each substep averages the force over the moments foreseen for its middle, makes it linear about them
in all the particles' states, and solves that linear system: the exponential midpoint rule.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from langevinfit.data.points import Crowd, Growth, Response
from langevinfit.discretise.rate import rate
from langevinfit.inference.filtered import Gaussian
from langevinfit.inference.joint import LinearCrowd, Links
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import contiguous, per_point, sandwich
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.simd import aligned, padded
from langevinfit.terms.functions.function import FLEXIBLE, Local

# Substeps keep h times a frame's root mean square rate below the first. The per-particle flow does
# the exact work, so this need only be fine enough for the neighbours' paths.
STEP_LIMIT, _MOST_SUBSTEPS = 0.3, 12


class Flowed(NamedTuple):
    """With the row or the link last. Q, dQ and B are the excess over those of a particle whose
    neighbours keep to their mean paths."""

    path: Floats  # (3, n), the parabola with the mean's start, average and end
    cov: Floats  # (n, n), averaged over the step
    shared: Floats  # (d, d), as in `Growth`, without its leading zero
    link: Ints  # (slots,), as in `Growth`
    Q: Floats  # (n, n)
    dQ: Floats  # (n, n, packed D)
    B: Floats  # (n, parameters); a network has none


@np.errstate(all="ignore")
def flow(
    model: StateSpaceModel, theta: Floats, crowd: Crowd, D: Floats, duration: Floats, frame: Ints
) -> Flowed:
    """From a still `crowd`, for a `duration` that the rows of each `frame` share.

    D is (forced, forced, rows).
    """
    layout, force, (n, rows) = model.layout, model.drift.field(theta), crowd.path.shape[1:]
    d, q, p = layout.dim, symmetric.count(len(D)), len(theta) * (len(theta) <= FLEXIBLE)
    (parameter, axis, term), links = model.drift.entries.T, Links(crowd.neighbours)

    def linear(at: Gaussian, time: Floats, shared: Floats, response: Response | None) -> Local:
        still = Crowd.still(crowd.neighbours, crowd.everyone, at.mean)
        growth = Growth(0 * time, 0 * at.cov[:d, :d], _with_zero(shared), links.of_slot)
        # The epoch lies one unit of time back, where `shared` was zero.
        now = replace(still, cov=at.cov, epoch=crowd.epoch + time - 1)
        now = replace(now, growth=growth, response=response)
        covariates = crowd.everyone._replace(offset=crowd.epoch + time, crowd=now)
        terms = bool(p) and response is not None
        local = force(contiguous(at.mean), contiguous(at.cov), covariates, terms)
        return Local(*(np.where(np.isfinite(part), part, 0.0) for part in local))

    # The tangents of Y are the value, theta, and theta with the neighbours held. Those of P are the
    # value and the packed D, and then the same with the neighbours held.
    Y, P = aligned((rows, n, padded(1 + 2 * p))), aligned((rows, n, n, padded(2 + 2 * q)))
    C, kicks = aligned((0, n, n, padded(1 + q))), aligned(P.shape)
    for value in (0, 1 + q):
        P[..., value], own = crowd.cov.T, kicks[:, layout.forced, layout.forced, value:]
        own[..., 0], own[..., 1 : 1 + q] = 2 * D.T, 2 * symmetric.generators(len(D))
    z, time, shared = crowd.path[0], np.zeros(rows), np.zeros((d, d, 0))
    local = linear(Gaussian(z, spread(crowd.cov, D, duration / 2)), time, shared, None)
    velocity, h = layout.flow(z, local.value), _substep(local, duration, duration, frame)
    middle = Gaussian(z + h / 2 * velocity, spread(crowd.cov, D, h / 2))
    area, cov_area, shared_area = 0 * z, 0 * crowd.cov, shared

    while h.any():
        slopes, W = np.zeros((len(links.of_slot), len(D), n)), np.zeros((rows, *D.shape[:2]))
        local = linear(middle, time + h / 2, shared, Response(slopes, W))
        links.extend(slopes, duration)
        C, shared_area = _longer(C, len(links.ends)), _longer(shared_area.T, len(links.ends)).T
        # A lone particle that is too stiff for its frame's substep is slowed, to keep it stable.
        stiffness = (rates := rate(local.jacobian)) * h
        terms = int(np.ceil(3 + layout.order + 5 * min(stiffness.max(), 1.0)))
        A = contiguous(layout.jacobian(local.jacobian).transpose(2, 0, 1))
        system = LinearCrowd(A, slopes, links, h / np.maximum(stiffness, 1.0), terms)

        source = aligned(Y.shape)
        source[..., 0], Y[..., 0] = layout.flow(middle.mean, local.value).T, (z - middle.mean).T
        for first in (1, 1 + p) if p else ():
            source[:, layout.forced.start + axis, first + parameter] = local.terms[term].T
        # The force's quadratic part acts as noise. It lasts since the start, or until it relaxes:
        # a pair's separation does so at twice each particle's rate, and its square at four times.
        memory = (time + h) / (1 + 4 * rates * (time + h))
        kicks[:, layout.forced, layout.forced, 0] = 2 * D.T + W * memory[:, None, None]
        (mean_Y,), (Y,) = system.means(Y, source, 1 + p)
        (mean_P, mean_C), (P, C) = system.covariances(P, C, kicks, 1 + q)
        average, z = (middle.mean + part[..., 0].T for part in (mean_Y, Y))
        mean_cov, cov = mean_P[..., 0].T, P[..., 0].T
        mean_shared, shared = (_both_ways(part[:, :d, :d, 0].T) for part in (mean_C, C))
        area, cov_area = area + h * average, cov_area + h * mean_cov
        shared_area = shared_area + h[links.ends[:, 0]] * mean_shared

        time, before = time + h, h
        h = _substep(local, duration, np.where(h > 0, duration - time, 0.0), frame)
        reach = np.divide(h, before, out=np.zeros(rows), where=h > 0).clip(max=1.0)
        middle = Gaussian(z + reach * (z - average), cov + reach * (cov - mean_cov))
        shared = shared + reach[links.ends[:, 0]] * (shared - mean_shared)

    start = crowd.path[0]
    whole, mean = z - start, area / duration - start
    path = np.stack(
        [start, (6 * mean - 2 * whole) / duration, 3 * (whole - 2 * mean) / duration**2]
    )
    excess = np.moveaxis(P[..., : 1 + q] - P[..., 1 + q : 2 + 2 * q], 0, -1)
    B = np.moveaxis(Y[..., 1 : 1 + p] - Y[..., 1 + p : 1 + 2 * p], 0, -1)
    shared = 2 * shared_area / duration[links.ends[:, 0]] ** 2
    return Flowed(
        path, cov_area / duration, shared, links.of_slot, excess[:, :, 0], excess[:, :, 1:], B
    )


def spread(cov: Floats, D: Floats, time: Floats) -> Floats:
    """Each row's covariance after this time, as for a free particle. D is (d, d, rows or 1)."""
    if len(cov) == len(D):
        return cov + 2 * D * time
    J = per_point(np.eye(len(cov)), len(time)) + np.eye(len(cov), k=len(D))[..., None] * time
    powers = np.array([[time**3 / 3, time**2 / 2], [time**2 / 2, time]])
    return sandwich(J, cov) + (powers[:, None, :, None] * 2 * D[:, None]).reshape(cov.shape)


def _substep(local: Local, duration: Floats, left: Floats, frame: Ints) -> Floats:
    """It is continuous in the parameters, since the last one takes just what is left."""
    squares = np.bincount(frame, rate(local.jacobian) ** 2)[frame] / np.bincount(frame)[frame]
    h = np.minimum(np.fmax(STEP_LIMIT / np.sqrt(squares), duration / _MOST_SUBSTEPS), left)
    return np.where(left > 1e-9 * duration, h, 0.0)


def _both_ways(C: Floats) -> Floats:
    return C + C.swapaxes(0, 1)


def _with_zero(shared: Floats) -> Floats:
    return np.pad(shared, ((0, 0), (0, 0), (1, 0)))


def _longer(array: Floats, length: int) -> Floats:
    """With zeros for the new links."""
    out = aligned((length, *array.shape[1:]))
    out[: len(array)] = array
    return out
