"""How a parameter is spread across the tracks."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from langevinfit.errors import InputError
from langevinfit.report.axes import Axes, axes, finish
from langevinfit.results import per_track
from langevinfit.results.result import Result

_MOST_TRACKS = 200  # that are drawn, evenly by rank


def plot_spread(fit: Result, ax: Axes | None = None, name: str | None = None) -> Axes:
    """Plot each track's estimate of a parameter in rising order, beside the fitted population.

    The curve has the quantiles of the Gaussian population. The estimates of short tracks are
    shrunk towards its mean, and so rise less steeply. Steps in them point to separate groups.

    fit: the result of a fit in which some parameters differ by track.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    name: one of `fit.spread`. By default the first.

    Returns the axes, with the parameter in its own unit and bars of one standard deviation.

    >>> own = {"c": range(8)}
    >>> tracks = lf.simulate("c - x", inputs=own, dt=0.2, n_frames=50, n_tracks=8, seed=0)
    >>> force = lf.formula("-k*(x - centre)", per_track="centre")
    >>> ax = lf.plot_spread(lf.OverdampedLangevinInference(tracks).infer_force(force))
    """
    table, spreads = per_track.table(fit), per_track.spreads(fit)
    if (name := next(iter(spreads)) if name is None else name) not in spreads:
        raise InputError(f"{name!r} does not differ by track. Choose from {', '.join(spreads)}.")
    assert fit.estimate.model.population is not None
    rank, word = fit.estimate.model.population.members[[*spreads].index(name)]
    mean, ax = (fit.force, fit.diffusion)[rank - 1].params[word], axes(ax)
    ranks = np.linspace(0, len(table) - 1, min(len(table), _MOST_TRACKS)).round().astype(int)
    shown, share = table.sort_values(name).iloc[ranks], (ranks + 0.5) / len(table)
    bars = share, shown[name], shown[f"{name}_std"]
    ax.errorbar(*bars, fmt="o", color="k", ms=2, lw=0.5, ecolor="0.7", zorder=1, label="tracks")
    grid = np.linspace(share[0], share[-1], 201)
    ax.plot(grid, mean + spreads[name].value * ndtri(grid), label="fitted population")
    return finish(ax, "share of the tracks below", name)
