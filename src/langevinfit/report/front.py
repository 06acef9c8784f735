"""The Pareto front of a search, with each criterion's choice."""

from __future__ import annotations

from collections import defaultdict
from itertools import cycle
from typing import Any

import numpy as np

from langevinfit.errors import InputError
from langevinfit.report.axes import Axes
from langevinfit.report.pen import Color, Pen
from langevinfit.results.result import Result
from langevinfit.selection.result import SparsityResult

_MARKERS = "sD^v<"
_CRITERIA = ("p_param", "tau", "gamma")


def plot_front(
    source: Result | SparsityResult,
    ax: Axes | None = None,
    *,
    color: Color | None = None,
    label: str | None = None,
    **criteria: Any,
) -> Axes:
    """Plot the information that the best model of each size lacks, and each criterion's choice.

    source: a fit from `sparsify_force`, or the `SparsityResult` of a search.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.
    criteria: `p_param`, `tau` and `gamma`, as for `SparsityResult.select_by_ic`. A fit brings its
        own.

    Returns the axes, with the log-likelihood lost relative to the whole library, in nats, against
    the number of terms.

    >>> ax = lf.plot_front(lf.search_supports([10.0, 0.5, 6.0], np.eye(3)))
    """
    from matplotlib.ticker import MaxNLocator

    if unknown := criteria.keys() - {*_CRITERIA}:
        raise InputError(
            f"plot_front takes no {min(unknown)}=. Give any of {', '.join(_CRITERIA)}."
        )
    if not isinstance(source, SparsityResult):
        made = source.selection if isinstance(source, Result) else None
        if made is None:
            raise InputError("There is no search to plot. Call sparsify_force first.")
        criteria = {"p_param": made.p, "tau": made.tau, "gamma": made.gamma} | criteria
        source = made.search
    best, second = (
        np.maximum(source.total_info - np.array(info, float), 0.0)
        for info in (source.best_info_by_k, source.second_info_by_k)
    )
    choosers = defaultdict(list)
    for name, choice in source.all_ic(verbose=False, **criteria).items():
        choosers[choice["k"]].append(name)

    pen = Pen(None, ax, "Number of terms", "Information still lacking (nats)", color, label)
    if (sizes := np.flatnonzero(np.isfinite(best))).size:
        pen.curve(sizes, best[sizes], key="best of its size", marker=".", lw=1)
    if (sizes := np.flatnonzero(np.isfinite(second))).size:
        pen.curve(sizes, second[sizes], key="runner-up", marker="_", ls="", alpha=0.5)
    for (k, names), marker in zip(sorted(choosers.items()), cycle(_MARKERS)):
        series = f"{', '.join(names)}: {k}"
        pen.curve(k, best[k], series=series, marker=marker, ls="", ms=11, fillstyle="none", mew=2)
    pen.ax.set_yscale("symlog", linthresh=1)
    pen.ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return pen.finish(ylim=(-0.1, None))
