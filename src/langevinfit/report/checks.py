"""The data, and the evidence of the diagnostics."""

from __future__ import annotations

import numpy as np
from scipy.special import gammaincinv

from langevinfit.data.layout import state_names
from langevinfit.diagnostics.curves import Curves
from langevinfit.diagnostics.diagnosis import diagnose
from langevinfit.diagnostics.innovations import InnovationChecks
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats
from langevinfit.report.axes import Axes, axes, finish, labelled, variable, wrapped
from langevinfit.results.result import Result

_MOST_TRACKS, _MOST_POINTS = 40, 20_000
_FEWEST_PIECES = 8  # to average in a spectrum, so that a line stands out from the scatter


def plot_tracks(fit: Result, ax: Axes | None = None) -> Axes:
    """Plot the longest tracks of a fit, and mark the points that it left out.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.

    Returns the axes, with the first two coordinates, or in one dimension the position against
    time, in the units of the tracks.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_tracks(fit)
    """
    ax, tracks = axes(ax), fit.data.whole.tracks
    labels = [labelled(fit, name, 1, 0) for name in state_names(tracks.dim)]
    if tracks.dim == 1:
        across, up = tracks.time, tracks.positions[:, 0]
        labels.insert(0, labelled(fit, "t", 0, -1))
    else:
        across, up = tracks.positions.T[:2]
    drawn, longest = np.zeros(tracks.n_points, bool), np.argsort(-tracks.lengths, kind="stable")
    for track in longest[: _MOST_TRACKS if tracks.dim > 1 else 5]:
        first, end = tracks.bounds[track : track + 2]
        rows = slice(first, min(end, first + _MOST_POINTS))
        if drawn.sum() < _MOST_POINTS:
            drawn[rows] = True
            ax.plot(across[rows], up[rows], lw=0.5, alpha=0.8, rasterized=True)
    if (strays := fit.outliers.index[drawn[fit.outliers.index]]).size:
        ax.plot(across[strays], up[strays], "kx", ms=4, label="left out, or a jump")
    return finish(ax, labels[0], labels[1])


def plot_innovations(fit: Result, ax: Axes | None = None) -> Axes:
    """Plot the distribution of a fit's innovations beside the Gaussian that it predicts.

    An innovation is a measured point less its prediction from the earlier ones.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.

    Returns the axes, with the density on a logarithmic scale against the innovation in standard
    deviations.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_innovations(fit)
    """
    ax, e = axes(ax), _innovations(fit).e.ravel()
    reach = float(np.clip(np.abs(e).max(), 4, 8))
    clipped, span = np.clip(e, -reach, reach), (-reach, reach)
    ax.hist(clipped, 49, range=span, density=True, log=True, color="0.75", label="data")
    grid = np.linspace(-reach, reach, 101)
    ax.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), label="model")
    ax.set_ylim(min(2 / len(e), 1e-3), 1)
    return finish(ax, "Innovation, in standard deviations", "Density")


def plot_memory(fit: Result, ax: Axes | None = None) -> Axes:
    """Plot the autocorrelation of a fit's innovations, which the right model makes zero.

    Under that model, 95% of the values lie in the grey band.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.

    Returns the axes, with each coordinate's correlation against the lag in frames.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_memory(fit)
    """
    ax, (r, error) = axes(ax), _innovations(fit).autocorrelation
    lags, reach = np.arange(1, r.shape[1] + 1), 1.96 * error.mean(axis=0)
    ax.fill_between(lags, -reach, reach, color="0.85", lw=0)
    for values, name in zip(r, state_names(len(r)), strict=False):
        ax.plot(lags, values, ".-", lw=0.7, label=name if 1 < len(r) <= 6 else None)
    return finish(ax, "Lag, in frames", "Correlation of the innovations")


def plot_spectrum(fit: Result, ax: Axes | None = None) -> Axes:
    """Plot the power spectrum of a fit's innovations, which the right model makes flat.

    A narrow peak is a spectral line, such as mains hum. Datasets at other frame rates than the
    commonest are left out.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.

    Returns the axes, with each coordinate's power over its mean against the frequency, in cycles
    per unit of time. Under the right model, 95% of the values lie in the grey band.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_spectrum(fit)
    """
    tests = _innovations(fit)
    if not tests.cuts:
        raise InputError("The tracks are too short for a spectrum. Use longer ones.")
    alike = [own for own in tests.cuts if own.points[0] in tests.cuts[0].points]
    pieces = [alike[0], *(own for own in alike if own.number >= _FEWEST_PIECES)][-1]
    ax, frequency = axes(ax), np.linspace(0, 0.5 / pieces.step, pieces.length + 1)
    low, high = gammaincinv(pieces.number, [0.025, 0.975]) / pieces.number
    ax.fill_between(frequency[[0, -1]], low, high, color="0.85", lw=0)
    for e, name in zip(tests.e, state_names(len(tests.e)), strict=False):
        label = name if 1 < len(tests.e) <= 6 else None
        ax.semilogy(frequency, pieces.power(e) / pieces.number, lw=0.7, label=label)
    across = labelled(fit, "Frequency", 0, 1).replace("(/", "(1/")
    return finish(ax, across, "Power of the innovations")


def plot_distribution(fit: Result, ax: Axes | None = None, axis: str | int = 0) -> Axes:
    """Plot the distribution of the measured positions beside that in simulations of the fit.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    axis: the coordinate, by name ("x") or index.

    Returns the axes, with the density in 1 / length against the position. The band spans the
    simulations.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_distribution(fit)
    """
    a, name = variable(fit, axis, positions_only=True)
    values = wrapped(fit, a, _curves(fit).positions[..., a])
    edges = np.linspace(np.quantile(values, 0.0005), np.quantile(values, 0.9995), 41)
    counts = np.array([np.histogram(run, edges)[0] for run in values])
    ax = _beside(ax, (edges[1:] + edges[:-1]) / 2, counts / values.shape[1] / np.diff(edges))
    return finish(ax, labelled(fit, name, 1, 0), "Density")


def plot_autocorrelation(fit: Result, ax: Axes | None = None) -> Axes:
    """Plot the autocorrelation of the measured positions beside that in simulations of the fit.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.

    Returns the axes, with the correlation, averaged over the coordinates, against the lag in the
    tracks' unit of time. The band spans the simulations.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_autocorrelation(fit)
    """
    curves = _curves(fit)
    ax = _beside(ax, curves.lags, curves.autocorrelation.mean(axis=2))
    ax.set_xscale("log")
    return finish(ax, labelled(fit, "Lag", 0, -1), "Correlation of the positions")


def plot_msd(fit: Result, ax: Axes | None = None) -> Axes:
    """Plot the mean squared displacement of the tracks beside that in simulations of the fit.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.

    Returns the axes, with length^2, summed over the coordinates, against the lag in the tracks'
    unit of time. The band spans the simulations.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_msd(fit)
    """
    curves = _curves(fit)
    ax = _beside(ax, curves.lags, curves.msd.sum(axis=2))
    ax.set(xscale="log", yscale="log")
    return finish(ax, labelled(fit, "Lag", 0, -1), labelled(fit, "Mean squared displacement", 2, 0))


def _beside(ax: Axes | None, x: Floats, runs: Floats) -> Axes:
    ax = axes(ax)
    ax.fill_between(x, runs[1:].min(axis=0), runs[1:].max(axis=0), alpha=0.3, lw=0)
    ax.plot(x, runs[1:].mean(axis=0), label=f"{len(runs) - 1} simulations of the fit")
    ax.plot(x, runs[0], "ko", ms=3, label="data")
    return ax


def _innovations(fit: Result) -> InnovationChecks:
    if (found := fit.cached(diagnose).innovations) is None:
        raise InputError("There are too few steps to check the fit. Use more data.")
    return found


def _curves(fit: Result) -> Curves:
    if (curves := fit.cached(diagnose).curves) is None or not len(curves.lags):
        raise InputError("This fit runs away when it is simulated, or its tracks are too short.")
    return curves
