"""How a selected model compares with a known one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from langevinfit.checks import as_numbers
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats


def overlap_metrics(true_support: Sequence[int], support: Sequence[int]) -> dict[str, Any]:
    """True and false positives, false negatives, precision, recall, and whether the two agree."""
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
    """The squared error of the predicted force over the true force's square.

    `Phi_test` has the whole library along its last axis, as `basis(x)` does. Coefficients are given
    for their support, or for the whole library.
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
