"""Where a figure is drawn, and how its axes are labelled."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats
from langevinfit.results.result import Result
from langevinfit.results.si import unit_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
else:  # Matplotlib is slow to import, and most fits are never drawn
    Axes = object


_LONG_NUMBER = 1e4


def axes(ax: Axes | None) -> Axes:
    """The given axes, or those of a new figure."""
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(layout="constrained")[1]
    return ax


def variable(fit: Result, which: str | int, positions_only: bool = False) -> tuple[int, str]:
    """The place in the state and the name of a coordinate or a velocity, given by either."""
    units = fit.data.units
    names = units.layout.names[: units.dim if positions_only else None]
    if which not in names and which not in range(len(names)):
        raise InputError(f"{which!r} is none of {', '.join(names)}. Choose one of them.")
    index = names.index(which) if isinstance(which, str) else which
    return index, names[index]


def wrapped(fit: Result, axis: int, positions: Floats) -> Floats:
    """The positions wrapped into one period, if the model repeats along this axis."""
    period = fit.model.domain.periods[axis]
    return positions if np.isnan(period) else positions % period


def labelled(fit: Result, name: str, lengths: int, times: int) -> str:
    """The name with its unit, length^lengths / time^times, if the tracks know theirs."""
    outline = fit.data.source.outline
    unit = unit_of(outline.length_unit, outline.time_unit, lengths, times)
    return f"{name} ({unit})" if unit else name


def finish(ax: Axes, xlabel: str, ylabel: str) -> Axes:
    """Label the axes and add any legend. A user's unit is never parsed as mathematics."""
    if ax.get_xscale() == "log":  # its minor labels would overlap
        ax.tick_params(axis="x", which="minor", labelbottom=False)
    elif max(map(abs, ax.get_xlim())) >= _LONG_NUMBER:  # and so would these
        ax.locator_params(axis="x", nbins=4)
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(ylabel, parse_math=False)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False)
    return ax
