"""Linearisation points for the first rows of a segment, of whose state the filter knows nothing."""

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.inference.filtered import Gaussian
from langevinfit.model.initial import InitialLaw
from langevinfit.numerics.algebra import inverse, per_point, product
from langevinfit.numerics.arrays import Floats, Ints


def diffuse_states(law: InitialLaw, chunk: Chunk, rows: Ints, duration: Floats) -> Gaussian:
    """Before the step into each diffuse row: on a straight line through its segment's first rows.

    These may look ahead, because no innovation of those rows is counted. `duration` is that of the
    steps.
    """
    layout, segment = chunk.units.layout, np.cumsum(chunk.start[rows]) - 1
    mean, cov = per_point(law.mean, len(rows)), np.zeros((*law.cov.shape, len(rows)))
    # A segment too short to count has no say, and a wild point in it must not upset the flow.
    used = np.flatnonzero(np.bincount(segment, chunk.initial[rows])[segment])
    rows, segment, duration = rows[used], segment[used], duration[used]
    y, known, time = chunk.y.take(rows, axis=1), chunk.seen.take(rows, axis=1), np.cumsum(duration)
    x, v = slice(layout.dim), layout.velocities

    def total(values: Floats) -> Floats:
        seen = np.where(known, values, 0.0)
        return np.array([np.bincount(segment, axis)[segment] for axis in seen])

    count = total(np.ones_like(y))
    mean[x, used], cov[x, x, used] = total(y) / count, law.noise[..., None]
    if layout.inertia:
        time = time - total(np.broadcast_to(time, y.shape)) / count
        lever, prior = np.sqrt(total(time**2)), per_point(law.cov[v, v], len(rows))
        gain = product(prior, inverse(prior + law.noise[..., None] / lever / lever[:, None]))
        mean[v, used] += product(gain, total(time * y) / lever**2 - law.mean[v, None])
        mean[x, used] += mean[v, used] * (time - duration)
        cov[v, v, used] = prior - product(gain, prior)
    return Gaussian(mean, cov)
