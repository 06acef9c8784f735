"""The fitted pair kernels, with their bands."""

from __future__ import annotations

import numpy as np

from langevinfit.checks import normal_quantile
from langevinfit.errors import InputError
from langevinfit.report.axes import Axes
from langevinfit.report.pen import Color, Pen, Quantity
from langevinfit.results.result import Result


def plot_kernel(
    fit: Result,
    ax: Axes | None = None,
    level: float = 0.95,
    *,
    color: Color | None = None,
    label: str | None = None,
) -> Axes:
    """Plot each fitted pair kernel against the distance, with its band.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    level: the confidence of the band, between 0 and 1.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.

    Returns the axes, in the units of the tracks, from the closest pair in the data to the cutoff.

    >>> pairs = lf.radial_pairs(["1 - r"], dim=1, cutoff=1.0, box=6.0)
    >>> tracks = lf.simulate(pairs, [5.0], dt=0.01, n_frames=30, n_tracks=8, seed=0)
    >>> ax = lf.plot_kernel(lf.OverdampedLangevinInference(tracks).infer_force(pairs))
    """
    near, geometry = fit.data.whole.neighbours, fit.model.geometry
    if not (near and geometry and fit.model.kernels):
        raise InputError("This fit has no pair kernel to plot. Fit radial_pairs or the like.")
    r = np.linspace(near.nearest, min(geometry.cutoff, near.farthest), 301)[:-1]
    z, up = normal_quantile(level), Quantity("Kernel k(r)", 1, fit.data.layout.order, written=False)
    pen = Pen(fit, ax, Quantity("Distance r", 1), up, color, label)
    for name in dict.fromkeys(coupling.label for coupling in fit.model.kernels):
        kernel, error = fit.force.kernel(r, name)
        pen.curve(r, kernel, (kernel - z * error, kernel + z * error), name)
    if not pen.earlier:
        pen.ax.axhline(0, color="0.6", linewidth=0.8)
    return pen.finish()
