"""A memory's kernel, the modulus that it implies, a detector's response, and exponents by track."""

from __future__ import annotations

from typing import Any

import numpy as np

from langevinfit.errors import InputError
from langevinfit.report.axes import Axes
from langevinfit.report.pen import Color, Pen, Quantity
from langevinfit.report.views import in_dataset
from langevinfit.results.memory import FittedMemory
from langevinfit.results.result import Result

_POINTS, _MOST_TRACKS = 25, 200
_MEDIUM = ("radius", "temperature", "length_unit", "time_unit")


def plot_modes(
    fit: Result, ax: Axes | None = None, *, color: Color | None = None, label: str | None = None
) -> Axes:
    """Plot what the modes of a memory add up to, with its 95% band.

    That is the kernel of a friction, the autocovariance of an active drive, or the part of a step
    in the position that a detector has yet to show. The lags are those that the data constrain.

    fit: the result of `infer_memory`, with at least one mode.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.

    Returns the axes, with the lag in the tracks' unit of time.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/gel.csv"))
    >>> fit = engine.infer_force("-k*x")
    >>> ax = lf.plot_modes(engine.infer_memory("friction", 1))
    """
    memory, order = _memory(fit), fit.data.layout.order
    if not memory.n:
        raise InputError("This memory has no modes to draw. Fit another kind, or give n.")
    low, high = memory.band
    t = np.geomspace(1 / high, min(1 / low, max(6 * memory.times.value[-1], 30 / high)), _POINTS)
    kernel = memory.kernel(t)
    up = {
        "friction": Quantity("kernel of the friction", 0, order),
        "active": Quantity("autocovariance of the drive", 2, 2 * order),
        "detector": Quantity("share of a step not yet shown"),
    }[memory.kind]
    pen = Pen(fit, ax, Quantity("lag", 0, -1), up, color, label)
    pen.curve(t, kernel.value, (kernel.low, kernel.high))
    pen.ax.set(xscale="log")
    return pen.finish(ylim=(0, None))


def plot_modulus(
    fit: Result,
    ax: Axes | None = None,
    *,
    color: Color | None = None,
    label: str | None = None,
    **medium: Any,
) -> Axes:
    """Plot G' and G'' with their 95% bands, over the frequencies that the data constrain.

    fit: the result of `infer_memory`, for friction or a power law.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.
    medium: `radius`, `temperature` and any units, as for `fit.memory.modulus`. Without them, the
        modulus is drawn times 6 pi radius / kT, in 1 / length^2.

    Returns the axes, with the angular frequency in radians per unit of time, and G in pascals.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/gel.csv"))
    >>> fit = engine.infer_force("-k*x")
    >>> ax = lf.plot_modulus(engine.infer_memory("friction", 1))
    """
    if medium and not {*_MEDIUM[:2]} <= medium.keys() <= {*_MEDIUM}:
        raise InputError(
            f"plot_modulus was given {', '.join(medium)}. For pascals, give radius= and "
            "temperature=, and otherwise only length_unit= and time_unit=."
        )
    memory = _memory(fit)
    omega = np.geomspace(*memory.band, _POINTS)
    found = memory.modulus(omega, **medium) if medium else memory.reduced_modulus(omega)
    across, least = (
        Quantity("angular frequency", 0, 1, numerator="rad"),
        found.loss.value.min() / 100,
    )
    up = "modulus (Pa)" if medium else Quantity("modulus times 6 pi R / kT", -2, written=False)
    pen = Pen(fit, ax, across, up, color, label)
    for own, name in zip(found, ("G'", "G''"), strict=True):
        if np.any(own.value > least):
            pen.curve(omega, own.value, (own.low, own.high), name)
    pen.ax.set(xscale="log", yscale="log")
    return pen.finish(ylim=(least, None))


def plot_exponents(
    fit: Result,
    ax: Axes | None = None,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
) -> Axes:
    """Plot each track's own exponent in rising order, beside that of all the tracks together.

    fit: the result of `infer_memory("power law")`.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    dataset: the index of the one dataset whose tracks are drawn. The pooled exponent is of all.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.

    Returns the axes, with bars of one standard deviation, and the 95% band of the pooled exponent.

    >>> engine = lf.OverdampedLangevinInference(lf.simulate("0", dt=1.0, n_frames=300, seed=0))
    >>> fit = engine.infer_force("0")
    >>> ax = lf.plot_exponents(engine.infer_memory("power law"))
    """
    memory = _memory(fit)
    table, pooled = memory.per_track().sort_values("exponent"), memory.exponent
    table = table[in_dataset(fit, dataset, table["dataset"].to_numpy(), "track")]
    ranks = np.linspace(0, len(table) - 1, min(len(table), _MOST_TRACKS)).round().astype(int)
    shown = table.iloc[ranks]
    pen = Pen(fit, ax, "share of the tracks below", "exponent", color, label, dataset)
    bars = (ranks + 0.5) / len(table), shown["exponent"], shown["exponent_std"]
    pen.points(*bars, key="each track", ms=2.5, lw=0.4, zorder=1)
    pen.curve([0, 1], [float(pooled)] * 2, (pooled.low, pooled.high), key="all together")
    return pen.finish((0, 1), (0, 2))


def _memory(fit: Result) -> FittedMemory:
    if not fit.memory:
        raise InputError("This fit has no memory. Call infer_memory first.")
    return fit.memory
