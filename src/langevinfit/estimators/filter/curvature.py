"""A weak prior on how much the force's slope changes within one random step.

The frames cannot resolve a slope that changes by many times 1 / dt over that distance, and a
Gaussian does not follow it. Terms that few points constrain would run off to there. The prior is
flat for any linear force, and its weight does not grow with the data.
"""

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.points import Points
from langevinfit.inference.filtered import Filtered, Linearisation
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import inverse_root
from langevinfit.numerics.statistics import GOLDEN, SampleMoments
from langevinfit.terms.functions.function import Function

_WIDTH = 2.0  # the standard deviation of that change, times dt
_BULK, _EDGE = 256, 128  # points at which it is taken
_PROBE = 0.1  # of a step: the distance over which a slope is measured


def curvature_prior(
    drift: Function, data: Dataset, about: Linearisation, D: Floats, Lambda: Floats
) -> Floats:
    """The precision of theta, for a force that is linear in it. D and Lambda size the steps.

    Each point counts by its leverage on the force, so that every term gets about one such change
    to answer for, wherever it lies.
    """
    layout, (size, mean, squares) = data.layout, SampleMoments.of(about.sample.states)
    n = layout.size
    root = np.linalg.cholesky(squares / size + 1e-12 * np.eye(n))
    whiten = np.linalg.inv(root)
    points = _covering(data, about, mean, whiten)

    # The steps take their directions from other points, so that they turn with the data.
    free = layout.free_noise(D)
    free[: layout.dim, : layout.dim] += Lambda
    values, axes = np.linalg.eigh(whiten @ free @ whiten.T)
    u = whiten @ (points.states - mean[:, None])
    u *= np.sqrt(n) / (np.linalg.norm(u, axis=0) + 1e-300)
    u = root @ (axes * np.sqrt(np.abs(values))) @ axes.T @ u
    lengths = 0.5 + np.arange(points.size) * GOLDEN % 1  # no one wavelength escapes them all
    step, probe = lengths * np.roll(u, 1, axis=1), _PROBE * np.roll(u, 2, axis=1)

    def terms(shift: Floats | float) -> Floats:
        """In units of the random step, (outputs, parameters, points)."""
        own = drift.sensitivity(
            np.zeros(drift.n_params), points._replace(states=points.states + shift)
        )
        return np.tensordot(np.linalg.inv(np.linalg.cholesky(2 * D)), own, axes=1)

    with np.errstate(all="ignore"):
        here = terms(0.0)
        change = (terms(step + probe) - terms(step) - terms(probe) + here) / _PROBE
    valid = np.isfinite(change).all(axis=(0, 1))
    here, change = here[..., valid], change[..., valid]
    flat = np.hstack(list(here))
    leverage = np.sum((inverse_root(flat @ flat.T).T @ here) ** 2, axis=(0, 1))
    flat = np.hstack(list(change * np.sqrt(leverage / n) / _WIDTH))
    return flat @ flat.T


def _covering(data: Dataset, about: Linearisation, mean: Floats, whiten: Floats) -> Points:
    """Filtered states from the centre of the data to their very edge, in that order."""

    def radii(points: Points) -> Floats:
        u = np.dot(whiten, points.states - mean[:, None])
        return np.einsum("ik,ik->k", u, u)

    def outer(chunk: Chunk, own: Filtered) -> Points:
        points = own.points(chunk, chunk.counted_rows)
        return points.at(np.argpartition(-radii(points), min(_EDGE, points.size) - 1)[:_EDGE])

    edge, sample = data.gather(outer, about.filtered), about.sample
    edge = edge.at(np.argsort(radii(edge))[-_EDGE:])
    bulk = sample.at(np.argsort(radii(sample))[:: -(-sample.size // _BULK)])
    return bulk.followed_by(edge)
