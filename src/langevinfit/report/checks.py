"""The data, and the evidence of the diagnostics."""

from __future__ import annotations

import numpy as np
from scipy.special import gammaincinv

from langevinfit.data.layout import state_names
from langevinfit.diagnostics.diagnosis import diagnose
from langevinfit.diagnostics.innovations import InnovationChecks
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.report.axes import Axes
from langevinfit.report.pen import Color, Pen, Quantity, Series
from langevinfit.report.views import in_dataset
from langevinfit.results.conditions import steps
from langevinfit.results.result import Result

_MOST_TRACKS, _MOST_POINTS = 40, 20_000
_FEWEST_PIECES = 8  # to average in a spectrum, so that a line stands out from the scatter
_FEWEST_STEPS = 30  # in a dataset that is drawn alone


class _DatasetInnovations(InnovationChecks):
    """The innovations of one dataset, with what their autocorrelation and spectrum need."""

    def __init__(self, fit: Result, dataset: int) -> None:
        own, self._chunk = steps_of(fit, dataset), fit.filtered.chunk
        self.rows, self.e = steps(fit).rows[own], steps(fit).e[:, own]
        self._segment = self._chunk.segment[self.rows]


def plot_tracks(
    fit: Result,
    ax: Axes | None = None,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
) -> Axes:
    """Plot the longest tracks of a fit, and mark the points that it left out.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    dataset: the index of the one dataset to draw. By default all.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.

    Returns the axes, with the first two coordinates, or in one dimension the position against
    time, in the units of the tracks.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_tracks(fit)
    """
    tracks, (places, across, up) = fit.data.whole.tracks, track_plane(fit)
    longest = longest_tracks(fit, dataset)[: _MOST_TRACKS if tracks.dim > 1 else 5]
    pen, drawn = Pen(fit, ax, across, up, color, label, dataset), np.zeros(tracks.n_points, bool)
    for k, track in enumerate(longest):
        first, end = tracks.bounds[track : track + 2]
        rows = slice(first, min(end, first + _MOST_POINTS))
        if drawn.sum() < _MOST_POINTS:
            drawn[rows] = True
            x, y = places[rows].T
            (line,) = pen.ax.plot(x, y, color=pen.color, lw=0.5, alpha=0.8, rasterized=True)
            pen.add(line, k, fades=True)
    if (strays := fit.outliers.index[drawn[fit.outliers.index]]).size:
        x, y = places[strays].T
        pen.curve(x, y, key="left out, or a jump", ls="", marker="x", ms=4)
    return pen.finish()


def track_plane(fit: Result) -> tuple[Floats, Quantity, Quantity]:
    """Where each point is drawn, (points, 2), and what the two axes then show."""
    tracks = fit.data.whole.tracks
    first, second = (Quantity(name, 1) for name in state_names(tracks.dim)[:2])
    if tracks.dim == 1:
        return np.column_stack([tracks.time, tracks.positions]), Quantity("t", 0, -1), first
    return tracks.positions[:, :2], first, second


def longest_tracks(fit: Result, dataset: int | None) -> Ints:
    """The tracks of one dataset or of all, from the longest down."""
    tracks = fit.data.whole.tracks
    order = np.argsort(-tracks.lengths, kind="stable")
    return order[in_dataset(fit, dataset, tracks.dataset[order], "track")]


def plot_innovations(
    fit: Result,
    ax: Axes | None = None,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
) -> Axes:
    """Plot the distribution of a fit's innovations beside the Gaussian that it predicts.

    An innovation is a measured point less its prediction from the earlier ones.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    dataset: the index of the one dataset whose innovations count. By default all are pooled.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.

    Returns the axes, with the density on a logarithmic scale against the innovation in standard
    deviations.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_innovations(fit)
    """
    e = _innovations(fit, dataset).e.ravel()
    reach = float(np.clip(np.abs(e).max(), 4, 8))
    density, edges = np.histogram(np.clip(e, -reach, reach), 49, (-reach, reach), density=True)
    pen = Pen(fit, ax, "Innovation, in standard deviations", "Density", color, label, dataset)
    pen.add(pen.ax.stairs(density, edges, fill=True, color=pen.color, alpha=0.35, lw=0), key="data")
    grid = np.linspace(-reach, reach, 101)
    pen.curve(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), key="model")
    pen.ax.set_yscale("log")
    return pen.finish(ylim=(min(2 / len(e), 1e-3), 1))


def plot_memory(
    fit: Result,
    ax: Axes | None = None,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
) -> Axes:
    """Plot the autocorrelation of a fit's innovations, which the right model makes zero.

    Under that model, 95% of the values lie in the shaded band.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    dataset: the index of the one dataset whose innovations count. By default all are pooled.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.

    Returns the axes, with each coordinate's correlation against the lag in frames.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_memory(fit)
    """
    r, error = _innovations(fit, dataset).autocorrelation
    lags, reach = np.arange(1, r.shape[1] + 1), 1.96 * error.mean(axis=0)
    pen = Pen(fit, ax, "Lag, in frames", "Correlation of the innovations", color, label, dataset)
    for values, series in zip(r, _coordinates(len(r)), strict=True):
        pen.curve(lags, values, series=series, marker="o", ms=3, lw=0.7)
    pen.band(lags, -reach, reach, alpha=0.15)
    return pen.finish()


def plot_spectrum(
    fit: Result,
    ax: Axes | None = None,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
) -> Axes:
    """Plot the power spectrum of a fit's innovations, which the right model makes flat.

    A narrow peak is a spectral line, such as mains hum. Datasets at other frame rates than the
    commonest are left out.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    dataset: the index of the one dataset whose innovations count. By default all are pooled.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.

    Returns the axes, with each coordinate's power over its mean against the frequency, in cycles
    per unit of time. Under the right model, 95% of the values lie in the shaded band.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_spectrum(fit)
    """
    tests = _innovations(fit, dataset)
    if not tests.cuts:
        raise InputError("The tracks are too short for a spectrum. Use longer ones.")
    alike = [own for own in tests.cuts if own.points[0] in tests.cuts[0].points]
    pieces = [alike[0], *(own for own in alike if own.number >= _FEWEST_PIECES)][-1]
    frequency = np.linspace(0, 0.5 / pieces.step, pieces.length + 1)
    low, high = gammaincinv(pieces.number, [0.025, 0.975]) / pieces.number
    across = Quantity("Frequency", 0, 1)
    pen = Pen(fit, ax, across, "Power of the innovations", color, label, dataset)
    for e, series in zip(tests.e, _coordinates(len(tests.e)), strict=True):
        pen.curve(frequency, pieces.power(e) / pieces.number, series=series, lw=0.7)
    pen.band(frequency[[0, -1]], low, high, alpha=0.15)
    pen.ax.set_yscale("log")
    return pen.finish()


def _coordinates(dim: int) -> list[Series]:
    """By name, unless there are too many for a legend, or only one."""
    return [*state_names(dim)[:dim]] if 1 < dim <= 6 else [*range(dim)] if dim > 1 else [""]


def steps_of(fit: Result, dataset: int) -> Mask:
    own = in_dataset(fit, dataset, fit.filtered.chunk.dataset[steps(fit).rows], "usable step")
    if own.sum() < _FEWEST_STEPS:
        raise InputError(f"Dataset {dataset} has too few steps to check the fit. Choose another.")
    return own


def _innovations(fit: Result, dataset: int | None) -> InnovationChecks:
    if dataset is not None:
        return _DatasetInnovations(fit, dataset)
    if (found := fit.cached(diagnose).innovations) is None:
        raise InputError("There are too few steps to check the fit. Use more data.")
    return found
