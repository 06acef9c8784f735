"""The statistics of the measured positions, beside those of the fit."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from langevinfit.consequences import stationary
from langevinfit.consequences.motion import Motion
from langevinfit.diagnostics.curves import Curves
from langevinfit.diagnostics.diagnosis import diagnose
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats
from langevinfit.report.axes import Axes, variable, wrapped
from langevinfit.report.checks import steps_of
from langevinfit.report.pen import Color, Pen, Quantity
from langevinfit.results.derived import Derived
from langevinfit.results.result import Result

_LAG = Quantity("Lag", 0, -1)
_TRUE_MOTION = "the fit, without noise or blur"


def plot_distribution(
    fit: Result,
    ax: Axes | None = None,
    axis: str | int = 0,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
) -> Axes:
    """Plot the distribution of the measured positions beside that in simulations of the fit.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    axis: the coordinate, by name ("x") or index.
    dataset: the index of the one dataset to draw and to simulate. By default all are pooled.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.

    Returns the axes, with the density in 1 / length against the position. The band spans the
    simulations.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_distribution(fit)
    """
    a, name = variable(fit, axis, positions_only=True)
    values = wrapped(fit, a, _curves(fit, dataset).positions[..., a])
    edges = np.linspace(np.quantile(values, 0.0005), np.quantile(values, 0.9995), 41)
    counts = np.array([np.histogram(run, edges)[0] for run in values])
    pen = Pen(fit, ax, Quantity(name, 1), "Density", color, label, dataset)
    _beside(pen, (edges[1:] + edges[:-1]) / 2, counts / values.shape[1] / np.diff(edges))
    return pen.finish()


def plot_autocorrelation(
    fit: Result,
    ax: Axes | None = None,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
) -> Axes:
    """Plot the autocorrelation of the measured positions beside that in simulations of the fit.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    dataset: the index of the one dataset to draw and to simulate. By default all are pooled.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.

    Returns the axes, with the correlation, averaged over the coordinates, against the lag in the
    tracks' unit of time. The band spans the simulations. The dashed line is the
    true motion in its stationary state, where that needs no simulation.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_autocorrelation(fit)
    """
    curves = _curves(fit, dataset)
    pen = Pen(fit, ax, _LAG, "Correlation of the positions", color, label, dataset)
    _beside(pen, curves.lags, curves.autocorrelation.mean(axis=2))
    if (own := _true_curve(fit, dataset, stationary.autocorrelation, curves.lags)) is not None:
        pen.curve(curves.lags, own.mean(axis=1), key=_TRUE_MOTION, ls="--", lw=1)
    pen.ax.set_xscale("log")
    return pen.finish()


def plot_msd(
    fit: Result,
    ax: Axes | None = None,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
) -> Axes:
    """Plot the mean squared displacement of the tracks beside that in simulations of the fit.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    dataset: the index of the one dataset to draw and to simulate. By default all are pooled.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.

    Returns the axes, with length^2, summed over the coordinates, against the lag in the tracks'
    unit of time. The band spans the simulations. The dashed line is the
    true motion in its stationary state, where that needs no simulation.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_msd(fit)
    """
    curves = _curves(fit, dataset)
    pen = Pen(fit, ax, _LAG, Quantity("Mean squared displacement", 2), color, label, dataset)
    _beside(pen, curves.lags, curves.msd.sum(axis=2))
    if (own := _true_curve(fit, dataset, stationary.msd, curves.lags)) is not None:
        pen.curve(curves.lags, own[:, 0], key=_TRUE_MOTION, ls="--", lw=1)
    pen.ax.set(xscale="log", yscale="log")
    return pen.finish()


def plot_power_spectrum(
    fit: Result,
    ax: Axes | None = None,
    axis: str | int = 0,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
) -> Axes:
    """Plot the power spectrum of the measured positions beside that in simulations of the fit.

    It is taken from the stretches of the tracks that are evenly sampled.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    axis: the coordinate, by name ("x") or index.
    dataset: the index of the one dataset to draw and to simulate. By default all are pooled.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.

    Returns the axes, with the one-sided density in length^2 times time against the frequency. The
    band spans the simulations. The dashed line is `Fit.spectrum`, where that needs no simulation.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_power_spectrum(fit)
    """
    a, name = variable(fit, axis, positions_only=True)
    frequencies, power = _curves(fit, dataset).spectrum(a)
    up = Quantity(f"Power of {name}", 2, -1)
    pen = Pen(fit, ax, Quantity("Frequency", 0, 1), up, color, label, dataset)
    _beside(pen, frequencies, power)
    if (own := _true_curve(fit, dataset, stationary.spectrum, frequencies)) is not None:
        pen.curve(frequencies, own[:, a], key=_TRUE_MOTION, ls="--", lw=1)
    pen.ax.set(xscale="log", yscale="log")
    return pen.finish()


def _true_curve(
    fit: Result, dataset: int | None, curve: Callable[[Motion, Floats, float], Derived], at: Floats
) -> Floats | None:
    """(points, columns); None if the fit has no such curve, or none that comes at once."""
    try:
        motion = Motion.for_moments(fit, {} if dataset is None else {"dataset": dataset})
        if motion.affine is None and not stationary.is_quick(motion):
            return None
        return curve(motion, at, 0.95).value.reshape(len(at), -1)
    except InputError:
        return None


def _beside(pen: Pen, x: Floats, runs: Floats) -> None:
    span = runs[1:].min(axis=0), runs[1:].max(axis=0)
    pen.curve(x, runs[1:].mean(axis=0), span, key=f"{len(runs) - 1} simulations of the fit")
    pen.curve(x, runs[0], key="data", ls="", marker="o", ms=3)


def _by_dataset(fit: Result) -> dict[int, Curves | None]:
    """Where a fit keeps the curves that were simulated for single datasets."""
    return {}


def _curves(fit: Result, dataset: int | None) -> Curves:
    if dataset is None:
        curves = fit.cached(diagnose).curves
    else:
        steps_of(fit, dataset)
        if (index := int(dataset)) not in (known := fit.cached(_by_dataset)):
            known[index] = Curves.of(fit, index)
        curves = known[index]
    if curves is None or not len(curves.lags):
        raise InputError("This fit runs away when it is simulated, or its tracks are too short.")
    return curves
