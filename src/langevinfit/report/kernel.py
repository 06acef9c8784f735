"""The fitted pair kernels, with their bands."""

from __future__ import annotations

import numpy as np

from langevinfit.checks import normal_quantile
from langevinfit.errors import InputError
from langevinfit.report.axes import Axes, axes, finish, labelled
from langevinfit.results.result import Result


def plot_kernel(fit: Result, ax: Axes | None = None, level: float = 0.95) -> Axes:
    """Plot each fitted pair kernel against the distance, with its band.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    level: the confidence of the band, between 0 and 1.

    Returns the axes, in the units of the tracks, from the closest pair in the data to the cutoff.

    >>> pairs = lf.radial_pairs(["1 - r"], dim=1, cutoff=1.0, box=6.0)
    >>> tracks = lf.simulate(pairs, [5.0], dt=0.01, n_frames=30, n_tracks=8, seed=0)
    >>> ax = lf.plot_kernel(lf.OverdampedLangevinInference(tracks).infer_force(pairs))
    """
    near, geometry = fit.data.whole.neighbours, fit.model.geometry
    if not (near and geometry and fit.model.kernels):
        raise InputError("This fit has no pair kernel to plot. Fit radial_pairs or the like.")
    ax, r = axes(ax), np.linspace(near.nearest, min(geometry.cutoff, near.farthest), 301)[:-1]
    for label in dict.fromkeys(coupling.label for coupling in fit.model.kernels):
        kernel, error = fit.force.kernel(r, label)
        reach, (line,) = normal_quantile(level) * error, ax.plot(r, kernel, label=label)
        ax.fill_between(r, kernel - reach, kernel + reach, color=line.get_color(), alpha=0.25, lw=0)
    ax.axhline(0, color="0.6", linewidth=0.8)
    return finish(ax, labelled(fit, "Distance r", 1, 0), "Kernel k(r)")
