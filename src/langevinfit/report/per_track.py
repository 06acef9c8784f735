"""How a parameter is spread across the tracks."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from langevinfit.errors import InputError
from langevinfit.report.axes import Axes
from langevinfit.report.pen import Color, Pen, Quantity
from langevinfit.report.views import in_dataset
from langevinfit.results import per_track
from langevinfit.results.result import Result

_MOST_TRACKS = 200  # that are drawn, evenly by rank


def plot_spread(
    fit: Result,
    ax: Axes | None = None,
    name: str | None = None,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
) -> Axes:
    """Plot each track's estimate of a parameter in rising order, beside the fitted population.

    The curve has the quantiles of the Gaussian population. The estimates of short tracks are
    shrunk towards its mean, and so rise less steeply. Steps in them point to separate groups.

    fit: the result of a fit in which some parameters differ by track.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    name: one of `fit.spread`. By default the first.
    dataset: the index of the one dataset whose tracks are drawn. The population is that of all.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.

    Returns the axes, with the parameter in its own unit and bars of one standard deviation.

    >>> own = {"c": range(8)}
    >>> tracks = lf.simulate("c - x", inputs=own, dt=0.2, n_frames=50, n_tracks=8, seed=0)
    >>> force = lf.formula("-k*(x - centre)", per_track="centre")
    >>> ax = lf.plot_spread(lf.OverdampedLangevinInference(tracks).infer_force(force))
    """
    table, spreads = per_track.table(fit), per_track.spreads(fit)
    if (name := next(iter(spreads)) if name is None else name) not in spreads:
        raise InputError(f"{name!r} does not differ by track. Choose from {', '.join(spreads)}.")
    table = table[in_dataset(fit, dataset, table["dataset"].to_numpy(), "track")]
    assert fit.estimate.model.population is not None
    rank, word = fit.estimate.model.population.members[[*spreads].index(name)]
    mean = (fit.force, fit.diffusion)[rank - 1].params[word]
    ranks = np.linspace(0, len(table) - 1, min(len(table), _MOST_TRACKS)).round().astype(int)
    shown, share = table.sort_values(name).iloc[ranks], (ranks + 0.5) / len(table)
    up = Quantity(name, 1, 1, written=False)
    pen = Pen(fit, ax, "share of the tracks below", up, color, label, dataset)
    bars = share, shown[name], shown[f"{name}_std"]
    pen.points(*bars, key="tracks", ms=2.5, lw=0.4, zorder=1)
    grid = np.linspace(share[0], share[-1], 201)
    pen.curve(grid, mean + spreads[name].value * ndtri(grid), key="fitted population")
    return pen.finish()
