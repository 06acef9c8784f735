"""The Pareto front of a search, with each criterion's choice."""

from __future__ import annotations

from collections import defaultdict
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from langevinfit.errors import InputError
from langevinfit.report.axes import axes
from langevinfit.results.result import Result
from langevinfit.selection.result import SparsityResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LOOKS = ("oC0", "sC1", "DC2", "^C3", "vC4")


def plot_front(source: Result | SparsityResult, ax: Axes | None = None, **criteria: Any) -> Axes:
    """The information that the best model of each size still lacks, and where criteria stop.

    `criteria` are `p_param`, `tau` and `gamma`; a fit from `sparsify_force` brings its own.
    """
    from matplotlib.ticker import MaxNLocator

    if not isinstance(source, SparsityResult):
        made = source.selection if isinstance(source, Result) else None
        if made is None:
            raise InputError("There is no search to plot. Call sparsify_force first.")
        criteria = {"p_param": made.p, "tau": made.tau, "gamma": made.gamma} | criteria
        source = made.search
    ax = axes(ax)

    best, second = (
        np.maximum(source.total_info - np.array(info, float), 0.0)
        for info in (source.best_info_by_k, source.second_info_by_k)
    )
    for lack, style, label in ((best, ".-k", "best of its size"), (second, "_C7", "runner-up")):
        if (sizes := np.flatnonzero(np.isfinite(lack))).size:
            ax.plot(sizes, lack[sizes], style, linewidth=1, label=label)
    choosers = defaultdict(list)
    for name, choice in source.all_ic(verbose=False, **criteria).items():
        choosers[choice["k"]].append(name)
    for (k, names), look in zip(sorted(choosers.items()), cycle(_LOOKS)):
        label = f"{', '.join(names)}: {k}"
        ax.plot(k, best[k], look, markersize=11, fillstyle="none", markeredgewidth=2, label=label)

    ax.set_yscale("symlog", linthresh=1)
    ax.set(xlabel="Number of terms", ylabel="Information still lacking (nats)")
    ax.set_ylim(bottom=-0.1)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax
