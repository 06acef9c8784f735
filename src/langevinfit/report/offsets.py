"""What the instrument adds to the positions: the drift, and spectral lines."""

from __future__ import annotations

from itertools import islice

import numpy as np

from langevinfit.data.layout import state_names
from langevinfit.errors import InputError
from langevinfit.report.axes import Axes
from langevinfit.report.pen import Color, Pen, Quantity
from langevinfit.report.views import in_dataset
from langevinfit.results.result import Result

_MOST_AXES, _MOST_DATASETS, _MOST_POINTS = 3, 8, 300  # that are drawn


def plot_drift(
    fit: Result,
    ax: Axes | None = None,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
) -> Axes:
    """Plot the fitted drift against time, with a band of two standard deviations.

    fit: the result of `infer_drift`. Its first three axes are drawn.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    dataset: the index of the one dataset to draw. By default the first eight.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.

    Returns the axes, in the units of the tracks.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
    >>> ax = lf.plot_drift(engine.infer_force("-k*x", drift=True))
    """
    if (table := fit.drift) is None:
        raise InputError("This fit has no drift. Fit one with infer_drift.")
    table = table[in_dataset(fit, dataset, table["dataset"].to_numpy(), "drift")]
    pen = Pen(fit, ax, Quantity("time", 0, -1), Quantity("drift", 1), color, label, dataset)
    for _, own in islice(table.groupby("dataset"), _MOST_DATASETS):
        for name in _names(fit):
            path, reach = own[name], 2 * own[f"{name}_std"]
            pen.curve(own["time"], path, (path - reach, path + reach), name, lw=1)
    return pen.finish()


def plot_lines(
    fit: Result,
    ax: Axes | None = None,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
) -> Axes:
    """Plot the amplitude of each spectral line in each dataset, track or stretch that has its own.

    fit: a result with `lines`. Its first three axes are drawn.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    dataset: the index of the one dataset to draw. By default all.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.

    Returns the axes, with amplitudes in length and bars of one standard deviation.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
    >>> ax = lf.plot_lines(engine.infer_force("-k*x", lines=[7.0]))
    """
    if (table := fit.lines).empty:
        raise InputError("This fit has no spectral lines. Give their frequencies with lines=.")
    table = table.assign(place=table.groupby("frequency").cumcount())  # among all datasets
    table = table[in_dataset(fit, dataset, table["dataset"].to_numpy(), "spectral line")]
    across = Quantity("dataset, track or stretch", 0, 1, written=False)  # as the frequencies are
    pen = Pen(fit, ax, across, Quantity("amplitude", 1), color, label, dataset)
    for frequency, own in table.groupby("frequency", sort=False):
        rows = np.linspace(0, len(own) - 1, min(len(own), _MOST_POINTS)).round().astype(int)
        for name in _names(fit):
            size, error = (own[f"{name}_amplitude{end}"].iloc[rows] for end in ("", "_std"))
            series = f"{name} at frequency {frequency:.4g}"
            pen.points(own["place"].iloc[rows], size, error, series, lw=0.5)
    pen.ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    return pen.finish(ylim=(0, None))


def _names(fit: Result) -> tuple[str, ...]:
    return state_names(len(fit.D))[: min(len(fit.D), _MOST_AXES)]
