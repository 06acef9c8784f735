"""How a selected model compares with a known one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from langevinfit.checks import as_numbers
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats


def overlap_metrics(true_support: Sequence[int], support: Sequence[int]) -> dict[str, Any]:
    """Compare a selected set of terms with the true one.

    true_support: the indices of the true terms in the library.
    support: the indices of the selected terms.

    Returns a dict with the counts of true positives "TP", false positives "FP" and false negatives
    "FN"; the precision "prec" and the recall "rec", from 0 to 1; and "exact", whether the two sets
    are equal.

    >>> lf.overlap_metrics([1, 3], [1, 2])
    {'TP': 1, 'FP': 1, 'FN': 1, 'prec': 0.5, 'rec': 0.5, 'exact': False}
    """
    true, found = set(map(int, true_support)), set(map(int, support))
    shared = len(true & found)
    return {
        "TP": shared,
        "FP": len(found) - shared,
        "FN": len(true) - shared,
        "prec": shared / len(found) if found else float(not true),
        "rec": shared / len(true) if true else 1.0,
        "exact": true == found,
    }


def predictive_nmse(
    Phi_test: Any,
    true_support: Sequence[int],
    true_coeffs: Any,
    support: Sequence[int],
    coeffs: Any,
) -> float:
    """The normalised mean squared error of a selected force at test points.

    Phi_test: the whole library of p terms at those points, (..., p), as `basis(x)` gives it.
    true_support: the indices of the true terms.
    true_coeffs: their coefficients, one for each index or one for each of the p terms.
    support: the indices of the selected terms.
    coeffs: their coefficients, likewise.

    Returns the summed squared error over the summed square of the true force, which has no unit.

    >>> lf.predictive_nmse(np.eye(2), [0], [2.0], [0, 1], [2.0, 1.0])
    0.25
    """
    design = as_numbers(Phi_test, "Phi_test")
    true = _predict(design, list(true_support), true_coeffs)
    if not true.any():
        raise InputError("The true force is zero on Phi_test, so a relative error has no meaning.")
    return float(np.sum((_predict(design, list(support), coeffs) - true) ** 2) / np.sum(true**2))


def _predict(design: Floats, support: list[int], coeffs: Any) -> Floats:
    values = as_numbers([] if coeffs is None else coeffs, "The coefficients")
    terms = design.shape[-1]
    if values.shape not in ((len(support),), (terms,)) or not all(0 <= j < terms for j in support):
        raise InputError(
            f"Phi_test has {terms} terms, which does not suit the support {support} with "
            f"{values.size} coefficients. Give the whole library, and one coefficient per index."
        )
    return design[..., support] @ (values if len(values) == len(support) else values[support])
