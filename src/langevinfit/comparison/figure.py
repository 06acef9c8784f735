"""The figure of a comparison: each file's value, and each group's interval."""

from __future__ import annotations

from math import ceil, sqrt
from pathlib import Path
from typing import Any

import numpy as np

from langevinfit.comparison.result import ComparedConditions
from langevinfit.data.reading.tables.names import listed
from langevinfit.errors import InputError
from langevinfit.output import figure_metadata, replacing
from langevinfit.report.axes import Axes, axes, finish
from langevinfit.report.pen import Color, check_style
from langevinfit.results.derived import Derived

_PANEL = 3.4  # inches high
_WIDE_RANGE = 10.0  # a factor beyond which positive numbers get a logarithmic axis
_CROWDED = 10  # characters in the name of a group, beyond which the names are slanted


def plot_conditions(
    compared: ComparedConditions,
    ax: Axes | None = None,
    quantity: str | None = None,
    *,
    color: Color | None = None,
    label: str | None = None,
) -> Axes:
    """Plot each file's value beside its group's mean, both with their intervals.

    An arrowhead at the edge marks an interval with no end. Intervals of groups that overlap may
    still differ: judge that by `compared.differences`.

    compared: what `compare_conditions` returned.
    ax: the Matplotlib axes on which to draw one quantity. By default a new figure is made.
    quantity: one of `compared.quantities`. By default each has a panel.
    color: a Matplotlib colour for all the groups' means. By default each has its own.
    label: a title for each panel, as plain text.

    Returns the axes of the first panel, with the quantity in its own unit. `ax.figure` has all.

    >>> groups = {"water": "examples/beads/water-*.csv", "syrup": "examples/beads/syrup-*.csv"}
    >>> ax = lf.plot_conditions(lf.compare_conditions(groups, ["D", "k/D"], fit="-k*x"))
    >>> [panel.get_ylabel() for panel in ax.figure.axes]
    ['D', 'k/D']
    """
    if not isinstance(compared, ComparedConditions):
        kind = type(compared).__name__
        raise InputError(f"plot_conditions takes what compare_conditions returns, not a {kind}.")
    names = compared.quantities if quantity is None else (quantity,)
    if names[0] not in compared.quantities or (ax is not None and len(names) > 1):
        raise InputError(f"Give quantity as one of {listed(compared.quantities)}.")
    check_style(color, label)
    if ax is None:
        (figure := axes(None).figure).clear()
        panels = _panels(compared, names, figure, color)
    else:
        panels = [_panel(compared, names[0], ax, color)]
    for own in panels * (label is not None):
        own.set_title(str(label), parse_math=False)
    return panels[0]


def write_figure(compared: ComparedConditions, path: Path) -> None:
    """Write every panel, in the format that the path's suffix names. Pyplot is left alone."""
    from matplotlib.figure import Figure

    _panels(compared, compared.quantities, figure := Figure(layout="constrained"))
    with replacing(path, "conditions", compared.paths) as scratch:
        figure.savefig(scratch, dpi=150, metadata=figure_metadata("conditions"))


def _panels(
    compared: ComparedConditions, names: tuple[str, ...], figure: Any, color: Color | None = None
) -> list[Axes]:
    columns = len(names) if len(names) <= 3 else ceil(sqrt(len(names)))
    rows = ceil(len(names) / columns)
    figure.set_size_inches(columns * max(_PANEL, 1 + 0.9 * len(compared.groups)), rows * _PANEL)
    places = enumerate(names, 1)
    return [
        _panel(compared, name, figure.add_subplot(rows, columns, i), color) for i, name in places
    ]


def _panel(compared: ComparedConditions, name: str, ax: Axes, color: Color | None) -> Axes:
    files, values = compared.files[name], compared.values[name]
    marks: list[tuple[float, Derived, dict[str, Any]]] = []
    for place, group in enumerate(compared.groups):
        own = sorted(files[group].values(), key=float)
        spots = place - 0.3 + 0.35 * (np.arange(len(own)) + 0.5) / len(own)
        faint = {"color": "0.55", "marker": "o", "ms": 3.5, "lw": 0.7}
        marks += [(spot, number, faint) for spot, number in zip(spots, own, strict=True)]
        bold = {"color": f"C{place}" if color is None else color, "marker": "s", "ms": 7, "lw": 2.5}
        marks.append((place + 0.18, values[group], bold))

    ends = np.array([(number.low, number.value, number.high) for _, number, _ in marks])
    shown = ends[np.isfinite(ends)]
    if compared.means[name] == "geometric" and 0 < _WIDE_RANGE * shown.min() < shown.max():
        ax.set_yscale("log")
    ax.update_datalim([(0, shown.min()), (0, shown.max())])
    ax.autoscale_view()
    edges = ax.set_ylim(ax.get_ylim())
    for (spot, _, style), (low, value, high) in zip(marks, ends, strict=True):
        ax.plot([spot, spot], np.clip([low, high], *edges), markevery=[], **style)
        ax.plot([spot], [value], **style)
        for end, edge, head in zip((low, high), edges, "v^", strict=True):
            if np.isinf(end):
                ax.plot([spot], [edge], head, color=style["color"], ms=style["ms"], clip_on=False)

    slant: dict[str, Any] = {"rotation": 30, "ha": "right"}
    slant = slant if max(map(len, compared.groups)) > _CROWDED else {}
    ax.set_xticks(range(len(values)), compared.groups, parse_math=False, **slant)
    ax.set_xlim(-0.55, len(values) - 0.45)
    caption = f"files; {compared.means[name]} mean, {100 * compared.level:g}% interval"
    return finish(ax, caption, compared.labels[name])
