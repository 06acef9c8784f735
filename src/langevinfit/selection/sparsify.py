"""Choose terms, fit them anew, and check the choice against the likelihood itself."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from langevinfit.arrays import Floats
from langevinfit.errors import ConvergenceError, InputError
from langevinfit.fit.fit import Fit
from langevinfit.models.basis import Basis
from langevinfit.selection.choose import Request, Selection, choose

Refit = Callable[[Basis, Floats | None], Fit]

_SHIFT = 0.1  # in log D
_SIZES_TRIED = 3


def sparsify(whole: Fit, request: Request, refit: Refit) -> Fit:
    """The information is a quadratic approximation about the whole library's fit.

    On scant, coarse and noisy data it can understate a term badly, because without that term the
    fit moves far and trades D for measurement noise. Then refits decide whether it stays.
    """

    def refitted(made: Selection, k: int) -> Fit:
        return refit(whole.basis[made.search.best_support_by_k[k]], made.search.best_coeffs_by_k[k])

    made, restored = choose(whole, request), dict[int, float]()
    fit = refitted(made, len(made.support))
    while np.abs(np.log(np.diag(fit.D) / np.diag(whole.D))).max() > _SHIFT:
        costs, size = request.penalties(whole, made.search.total_info), len(made.support)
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
        rival, made = made.support, choose(whole, request, restored)
        made = replace(made, runner_up=rival, margin=lead) if lead < made.margin else made
        fit = refitted(made, len(made.support))
    return replace(fit, selection=made, notes=(*made.notes(), *fit.notes))


def _gain(fit: Fit, other: Fit) -> float:
    """In log-likelihood; NaN, which wins nothing, unless both count the same values."""
    same = fit.n_observations == other.n_observations
    return fit.log_likelihood - other.log_likelihood if same else np.nan
