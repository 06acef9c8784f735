"""Choose terms, fit them anew, and check the choice against the likelihood itself."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from langevinfit.errors import ConvergenceError, InputError, NotIdentifiableError
from langevinfit.fit.fit import Fit
from langevinfit.models.family import Family
from langevinfit.selection.choose import Request, Selection, choose

Refit = Callable[[Family], Fit]

_SHIFT = 0.1  # in log D
_SIZES_TRIED = 3


def sparsify(whole: Fit, part: str, request: Request, refit: Refit) -> Fit:
    """Choose the terms of one `part` of a fit, "force" or "diffusion".

    The information is a quadratic approximation about the whole library's fit.

    On scant, coarse and noisy data it can understate a term badly, because without that term the
    fit moves far and trades D for measurement noise. Then refits decide whether it stays.
    """

    function = getattr(whole, part)

    def refitted(made: Selection, k: int) -> Fit:
        start = made.search.best_coeffs_by_k[k] if part == "force" else None
        return refit(function.family.with_terms(made.search.best_support_by_k[k], start))

    made, restored = choose(function, request), dict[int, float]()
    while True:
        try:
            fit = refitted(made, size := len(made.support))
            break
        except NotIdentifiableError:  # without the next term, the motion passes for noise
            information = made.search.best_info_by_k
            if size == len(made.library) or not np.isfinite(information[size + 1]):
                raise
            needed = set(made.search.best_support_by_k[size + 1]) - set(made.support)
            restored |= dict.fromkeys(needed, float(information[size + 1] - information[size]))
            if len((made := choose(function, request, restored)).support) <= size:
                raise
    while np.abs(np.log(np.diag(fit.D) / np.diag(whole.D))).max() > _SHIFT:
        costs, size = (
            request.penalties(len(made.library), made.search.total_info),
            len(made.support),
        )
        larger = np.flatnonzero(
            np.isfinite(made.search.best_info_by_k) & (costs < costs[size] + _gain(whole, fit))
        )
        for k in larger[larger > size][:_SIZES_TRIED]:
            try:
                lead = _gain(refitted(made, k), fit) - float(costs[k] - costs[size])
            except (ConvergenceError, InputError):
                continue
            if lead > 0:
                restored |= dict.fromkeys(
                    set(made.search.best_support_by_k[k]) - set(made.support), lead
                )
                break
        else:
            break
        rival, made = made.support, choose(function, request, restored)
        made = replace(made, runner_up=rival, margin=lead) if lead < made.margin else made
        fit = refitted(made, len(made.support))
    return with_selection(fit, part, made)


def with_selection(fit: Fit, part: str, made: Selection | None) -> Fit:
    return replace(fit, **{part: replace(getattr(fit, part), selection=made)})


def _gain(fit: Fit, other: Fit) -> float:
    """In log-likelihood; NaN, which wins nothing, unless both count the same values."""
    same = fit.n_observations == other.n_observations
    return fit.log_likelihood - other.log_likelihood if same else np.nan
