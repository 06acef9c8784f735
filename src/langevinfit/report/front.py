"""The Pareto front of a search, with each criterion's choice."""

from __future__ import annotations

from collections import defaultdict
from itertools import cycle
from typing import Any

import numpy as np

from langevinfit.errors import InputError
from langevinfit.report.axes import Axes, axes
from langevinfit.results.result import Result
from langevinfit.selection.result import SparsityResult

_LOOKS = ("oC0", "sC1", "DC2", "^C3", "vC4")


def plot_front(source: Result | SparsityResult, ax: Axes | None = None, **criteria: Any) -> Axes:
    """Plot the information that the best model of each size lacks, and each criterion's choice.

    source: a fit from `sparsify_force`, or the `SparsityResult` of a search.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    criteria: `p_param`, `tau` and `gamma`, as for `SparsityResult.select_by_ic`. A fit brings its
        own.

    Returns the axes, with the log-likelihood lost relative to the whole library, in nats, against
    the number of terms.

    >>> ax = lf.plot_front(lf.search_supports([10.0, 0.5, 6.0], np.eye(3)))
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
