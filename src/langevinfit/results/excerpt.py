"""A fit on stretches of a very long recording, which are enough for its checks and its figures."""

from dataclasses import replace

import numpy as np

from langevinfit.data.dataset import Dataset
from langevinfit.data.offsets import drift_of
from langevinfit.data.tracks.degrade import keep_rows
from langevinfit.data.tracks.stretches import stretches
from langevinfit.results.result import Result

_MOST_NUMBERS = 4_000_000  # rows times the components of the state, beyond which some are left out
_ROWS, _STRETCH = 1_000_000, 62_500  # about so many are then kept, in runs of so many


def excerpt(fit: Result) -> Result:
    """The same estimate on fewer rows, or the fit itself. Every track keeps its first row.

    Neighbours, a drift and each track's own parameters are only known from all the rows.
    """
    data, model = fit.data, fit.estimate.model
    long = data.n_rows * data.layout.size > _MOST_NUMBERS and data.n_rows >= 2 * _ROWS
    if not long or data.geometry or model.population or drift_of(data.offsets):
        return fit
    return fit.cached(_on_stretches)


def remark_on_excerpt(fit: Result) -> str:
    said = "The checks and the figures take {:,} of the points, in stretches from all over."
    return "" if (part := excerpt(fit)) is fit else said.format(part.n_points)


def _on_stretches(fit: Result) -> Result:
    tracks, data = fit.tracks, fit.data
    kept = stretches(tracks, data.n_rows // _ROWS, _STRETCH)
    kept[tracks.bounds[:-1]] = True
    rows, kinds = np.flatnonzero(kept), fit.estimate.outliers.items()
    outliers = {kind: np.searchsorted(rows, own[kept[own]]) for kind, own in kinds}
    data = Dataset.of(keep_rows(tracks, kept), data.units, data.resources, data.domain)
    estimate = replace(fit.estimate, outliers=outliers)
    data = data.less(fit.data.offsets)
    return replace(fit, data=data, estimate=estimate, _outliers=None, _first_states=None)
