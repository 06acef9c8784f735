"""Which gaps to bridge. After a longer one, the track starts afresh."""

from dataclasses import replace

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.discretise.rate import MAX_SPAN, rate
from langevinfit.discretise.substeps import longest_step
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.model.extension import Extension
from langevinfit.numerics.statistics import quantiles

# In usual time steps: always bridged, and bridged before the force is known.
_ALWAYS, _AT_FIRST = 2.5, 6.5
_MARGIN = 1.3  # keeps a borderline gap from changing sides in every round


def first_limit(data: Dataset) -> tuple[float, float]:
    """`Chunk.bridged`, before the force is known."""
    long = 0.99 * _AT_FIRST * data.usual_dt[0]
    if not any(data.chunks.ask(lambda chunk: np.any(chunk.dt > long))):
        return _AT_FIRST, 0.0
    (most,) = quantiles(data.chunks, lambda chunk: chunk.dt / chunk.usual_dt, [0.8])
    return max(_AT_FIRST, 1.001 * most), 0.0


def revise_gaps(iterate: Iterate) -> Iterate | None:
    """Bridge a gap while a Gaussian still describes the state, and the flow's cost stays bounded.

    The first ends when the differences of the Jacobian over the data have had time to act. For a
    linear force it never does.
    """
    model, data, at = iterate.model, iterate.data, (iterate.values["theta"], iterate.about.sample)
    fast = float(np.quantile(rate(model.jacobians(*at)), 0.9))
    if model.memory and not model.is_linear:
        fast += float(np.abs(np.linalg.eigvals(Extension(model, iterate.values).jacobian)).max())
    fastest = max(fast, 0.4 / longest_step(model, data))
    limit = _ALWAYS, 1 / max(model.nonlinearity(*at), 4 * fastest / MAX_SPAN, 1e-12)
    shortest = data.usual_dt[0]

    def changes(chunk: Chunk) -> bool:
        gaps = np.flatnonzero(chunk.dt > _ALWAYS * shortest / _MARGIN)
        excess = chunk.dt[gaps] / replace(chunk, bridged=limit).longest_bridged[gaps]
        was_bridged = chunk.dt[gaps] <= chunk.longest_bridged[gaps]
        return bool(np.where(was_bridged, excess > _MARGIN, excess < 1 / _MARGIN).any())

    if not any(data.chunks.ask(changes)):
        return None
    return iterate.revised(data=data.revised(lambda chunk: replace(chunk, bridged=limit)))
