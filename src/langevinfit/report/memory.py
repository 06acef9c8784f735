"""A memory's kernel, the modulus that it implies, a detector's response, and exponents by track."""

from __future__ import annotations

from typing import Any

import numpy as np

from langevinfit.errors import InputError
from langevinfit.report.axes import Axes, axes, finish, labelled
from langevinfit.results.derived import Derived
from langevinfit.results.memory import FittedMemory
from langevinfit.results.result import Result

_POINTS, _MOST_TRACKS = 25, 200


def plot_modes(fit: Result, ax: Axes | None = None) -> Axes:
    """Plot what the modes of a memory add up to, with its 95% band.

    That is the kernel of a friction, the autocovariance of an active drive, or the part of a step
    in the position that a detector has yet to show. The lags are those that the data constrain.

    fit: the result of `infer_memory`, with at least one mode.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.

    Returns the axes, with the lag in the tracks' unit of time.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/gel.csv"))
    >>> fit = engine.infer_force("-k*x")
    >>> ax = lf.plot_modes(engine.infer_memory("friction", 1))
    """
    memory, order = _memory(fit), fit.data.layout.order
    if not memory.n:
        raise InputError("This memory has no modes to draw. Fit another kind, or give n.")
    (low, high), ax = memory.band, axes(ax)
    t = np.geomspace(1 / high, min(1 / low, max(6 * memory.times.value[-1], 30 / high)), _POINTS)
    _with_band(ax, t, memory.kernel(t))
    ax.set(xscale="log")
    ax.set_ylim(bottom=0)
    label = {
        "friction": labelled(fit, "kernel of the friction", 0, order).replace("(/", "(1/"),
        "active": labelled(fit, "autocovariance of the drive", 2, 2 * order),
        "detector": "share of a step not yet shown",
    }
    return finish(ax, labelled(fit, "lag", 0, -1), label[memory.kind])


def plot_modulus(fit: Result, ax: Axes | None = None, **medium: Any) -> Axes:
    """Plot G' and G'' with their 95% bands, over the frequencies that the data constrain.

    fit: the result of `infer_memory`, for friction or a power law.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    medium: `radius`, `temperature` and any units, as for `fit.memory.modulus`. Without them, the
        modulus is drawn times 6 pi radius / kT, in 1 / length^2.

    Returns the axes, with the angular frequency in radians per unit of time, and G in pascals.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/gel.csv"))
    >>> fit = engine.infer_force("-k*x")
    >>> ax = lf.plot_modulus(engine.infer_memory("friction", 1))
    """
    memory = _memory(fit)
    omega = np.geomspace(*memory.band, _POINTS)
    found = memory.modulus(omega, **medium) if medium else memory.reduced_modulus(omega)
    ax, least = axes(ax), found.loss.value.min() / 100
    for own, label in zip(found, ("G'", "G''"), strict=True):
        if np.any(own.value > least):
            _with_band(ax, omega, own, label=label)
    ax.set(xscale="log", yscale="log")
    ax.set_ylim(bottom=least)
    across = labelled(fit, "angular frequency", 0, 1).replace("(/", "(rad/")
    return finish(ax, across, "modulus (Pa)" if medium else "modulus times 6 pi R / kT")


def plot_exponents(fit: Result, ax: Axes | None = None) -> Axes:
    """Plot each track's own exponent in rising order, beside that of all the tracks together.

    fit: the result of `infer_memory("power law")`.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.

    Returns the axes, with bars of one standard deviation, and the 95% band of the pooled exponent.

    >>> engine = lf.OverdampedLangevinInference(lf.simulate("0", dt=1.0, n_frames=300, seed=0))
    >>> fit = engine.infer_force("0")
    >>> ax = lf.plot_exponents(engine.infer_memory("power law"))
    """
    memory = _memory(fit)
    table, ax = memory.per_track().sort_values("exponent"), axes(ax)
    ranks = np.linspace(0, len(table) - 1, min(len(table), _MOST_TRACKS)).round().astype(int)
    shown = table.iloc[ranks]
    bars = (ranks + 0.5) / len(table), shown["exponent"], shown["exponent_std"]
    ax.errorbar(*bars, fmt="o", color="k", ms=2, lw=0.5, ecolor="0.7", zorder=1, label="each track")
    ax.axhline(float(memory.exponent), label="all together")
    ax.axhspan(float(memory.exponent.low), float(memory.exponent.high), alpha=0.25, linewidth=0)
    ax.set(xlim=(0, 1), ylim=(0, 2))
    return finish(ax, "share of the tracks below", "exponent")


def _memory(fit: Result) -> FittedMemory:
    if not fit.memory:
        raise InputError("This fit has no memory. Call infer_memory first.")
    return fit.memory


def _with_band(ax: Axes, x: Any, own: Derived, **style: Any) -> None:
    (line,) = ax.plot(x, own.value, **style)
    ax.fill_between(x, own.low, own.high, color=line.get_color(), alpha=0.25, linewidth=0)
