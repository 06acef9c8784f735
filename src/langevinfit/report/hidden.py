"""The path of a coordinate that was not measured."""

from __future__ import annotations

import numpy as np

from langevinfit.checks import choice
from langevinfit.errors import InputError
from langevinfit.report.axes import Axes
from langevinfit.report.checks import longest_tracks
from langevinfit.report.pen import Color, Pen, Quantity
from langevinfit.results.result import Result

_MOST_POINTS = 1000


def plot_hidden(
    fit: Result,
    ax: Axes | None = None,
    name: str | None = None,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
) -> Axes:
    """Plot a hidden coordinate as `Fit.smooth` estimates it, along the start of the longest track.

    fit: the result of an engine that has `hidden` coordinates.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    name: one of those coordinates. By default the first.
    dataset: the index of the dataset to take that track from. By default any.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.

    Returns the axes, with the coordinate in the unit that the formulas give it, and its 95% band.

    >>> tracks = lf.read_tracks("examples/gel.csv")
    >>> engine = lf.OverdampedLangevinInference(tracks, hidden=["u"])
    >>> ax = lf.plot_hidden(engine.infer_force(["-k*x - a*(x - u)", "(x - u)/tau"], D=[0.4, 0.1]))
    """
    units, tracks = fit.data.units, fit.data.whole.tracks
    if not (hidden := units.layout.hidden):
        raise InputError("This fit has no hidden coordinate. Give the engine some, with hidden=.")
    name = hidden[0] if name is None else choice(name, "name", hidden)
    i, longest = units.layout.names.index(name), longest_tracks(fit, dataset)[0]
    rows = np.arange(*tracks.bounds[longest : longest + 2])[:_MOST_POINTS]
    mean, deviation = (units.state[i] * own[i, rows] for own in fit.smoothed())
    time, mean = tracks.time[rows], mean + units.state_origin[i]
    up = Quantity(name, 1, 1, written=False)
    pen = Pen(fit, ax, Quantity("time", 0, -1), up, color, label, dataset)
    pen.curve(time, mean, (mean - 1.96 * deviation, mean + 1.96 * deviation), lw=1)
    return pen.finish()
