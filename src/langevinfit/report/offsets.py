"""What the instrument adds to the positions: the drift, and spectral lines."""

from __future__ import annotations

import numpy as np

from langevinfit.data.layout import state_names
from langevinfit.errors import InputError
from langevinfit.report.axes import Axes, axes, finish, labelled
from langevinfit.results.result import Result

_MOST_AXES, _MOST_DATASETS, _MOST_POINTS = 3, 8, 300  # that are drawn


def plot_drift(fit: Result, ax: Axes | None = None) -> Axes:
    """Plot the fitted drift against time, with a band of two standard deviations.

    fit: the result of `infer_drift`. Its first three axes and eight datasets are drawn.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.

    Returns the axes, in the units of the tracks.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
    >>> ax = lf.plot_drift(engine.infer_force("-k*x", drift=True))
    """
    if (table := fit.drift) is None:
        raise InputError("This fit has no drift. Fit one with infer_drift.")
    ax = axes(ax)
    for dataset, own in table[table["dataset"] < _MOST_DATASETS].groupby("dataset"):
        for a, name in enumerate(_names(fit)):
            time, path, band = own["time"], own[name], 2 * own[f"{name}_std"]
            ax.plot(time, path, color=f"C{a}", lw=1, label=None if dataset else name)
            ax.fill_between(time, path - band, path + band, color=f"C{a}", alpha=0.25, lw=0)
    return finish(ax, labelled(fit, "time", 0, -1), labelled(fit, "drift", 1, 0))


def plot_lines(fit: Result, ax: Axes | None = None) -> Axes:
    """Plot the amplitude of each spectral line in each dataset, track or stretch that has its own.

    fit: a result with `lines`. Its first three axes are drawn.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.

    Returns the axes, with amplitudes in length and bars of one standard deviation.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
    >>> ax = lf.plot_lines(engine.infer_force("-k*x", lines=[7.0]))
    """
    if (table := fit.lines).empty:
        raise InputError("This fit has no spectral lines. Give their frequencies with lines=.")
    ax = axes(ax)
    for frequency, own in table.groupby("frequency", sort=False):
        rows = np.linspace(0, len(own) - 1, min(len(own), _MOST_POINTS)).round().astype(int)
        for name in _names(fit):
            size, error = (own[f"{name}_amplitude{end}"].iloc[rows] for end in ("", "_std"))
            label = f"{name} at frequency {frequency:.4g}"
            ax.errorbar(rows, size, error, fmt="o", ms=3, lw=0.5, label=label)
    ax.set_ylim(bottom=0)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    return finish(ax, "dataset, track or stretch", labelled(fit, "amplitude", 1, 0))


def _names(fit: Result) -> tuple[str, ...]:
    return state_names(len(fit.D))[: min(len(fit.D), _MOST_AXES)]
