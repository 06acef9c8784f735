"""The outcome of a search: the best support of each size."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats
from langevinfit.selection.criteria import CRITERIA, NoPenaltyError, penalties
from langevinfit.selection.metrics import overlap_metrics, predictive_nmse

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SparsityResult:
    """The outcome of a search over a library of terms: the best support of each size.

    A support is a list of indices of terms. Its information is its gain in log-likelihood over no
    force at all, in nats. Each list below has p + 1 entries, and is indexed by the size k.

    p: the number of candidate terms.
    total_info: the information with all of them.
    method: the search that was made. "exact" means that the whole front is proven.
    best_info_by_k: the most information found; -inf at a size that was not explored.
    best_support_by_k: the support that has it.
    best_coeffs_by_k: the coefficients of that support, (k,), or None if it is empty.
    second_info_by_k: the information of the runner-up; -inf if none was met.
    second_support_by_k: the support of the runner-up.

    >>> search = lf.search_supports([10.0, 0.5, 6.0], np.eye(3))
    >>> search.best_support_by_k
    [[], [0], [0, 2], [0, 1, 2]]
    """

    p: int
    total_info: float
    method: str
    best_info_by_k: list[float] = field(default_factory=list)
    best_support_by_k: list[list[int]] = field(default_factory=list)
    best_coeffs_by_k: list[Floats | None] = field(default_factory=list)
    second_info_by_k: list[float] = field(default_factory=list)
    second_support_by_k: list[list[int]] = field(default_factory=list)

    def select_by_ic(
        self, name: str, *, p_param: float = 1e-3, tau: float | None = None, gamma: float = 0.5
    ) -> tuple[int, list[int], float, Floats | None]:
        """Choose the support that maximises an information criterion.

        name: "AIC", "BIC", "EBIC", "PASTIS" or "SIC".
        p_param: the significance level of PASTIS.
        tau: the total duration of the tracks, in their unit of time, which BIC and EBIC need.
        gamma: the stringency of EBIC, from 0 to 1.

        Returns the size k, the indices of the k terms, the score (information less penalty, in
        nats), and the coefficients, (k,), or None if no term is kept.

        >>> search = lf.search_supports([10.0, 0.5, 6.0], np.eye(3))
        >>> search.select_by_ic("PASTIS")[:2]
        (2, [0, 2])
        """
        cost = penalties(name, self.p, self.total_info, p_param, tau, gamma)
        scores = np.array(self.best_info_by_k, float) - cost[: len(self.best_info_by_k)]
        explored = np.flatnonzero(np.isfinite(scores))
        if not explored.size:
            raise InputError("This result has no explored size to select from.")
        k = int(explored[np.argmax(scores[explored])])
        coeffs = self.best_coeffs_by_k[k] if self.best_coeffs_by_k else None
        return k, list(self.best_support_by_k[k]), float(scores[k]), coeffs

    def all_ic(
        self,
        *,
        p_param: float = 1e-3,
        tau: float | None = None,
        gamma: float = 0.5,
        true_support: Sequence[int] | None = None,
        true_coeffs: Any = None,
        Phi_test: Any = None,
        verbose: bool = True,
    ) -> dict[str, dict[str, Any]]:
        """Choose a support by each information criterion, and compare it with any known truth.

        p_param: the significance level of PASTIS.
        tau: the total duration of the tracks, in their unit of time, which BIC and EBIC need.
        gamma: the stringency of EBIC, from 0 to 1.
        true_support: the indices of the true terms. Adds the entries of `overlap_metrics`.
        true_coeffs: their coefficients, as for `predictive_nmse`.
        Phi_test: the library at test points, (..., p). With the two above, adds "predictive_NMSE".
        verbose: whether to log a table at the level INFO.

        Returns a dict for each criterion, by name, with the "k", "support", "score" and "coeffs" of
        `select_by_ic`. BIC and EBIC are left out without `tau`. A criterion that would reward terms
        is left out with a warning.

        >>> search = lf.search_supports([10.0, 0.5, 6.0], np.eye(3))
        >>> search.all_ic(true_support=[0, 2])["AIC"]["exact"]
        True
        """
        if true_support is None and (true_coeffs is not None or Phi_test is not None):
            raise InputError("true_coeffs and Phi_test need true_support as well.")
        if Phi_test is not None and true_coeffs is None:
            raise InputError("Phi_test needs true_coeffs as well.")
        if true_support is not None and not set(true_support) <= set(range(self.p)):
            raise InputError(f"true_support must hold indices of terms, from 0 to {self.p - 1}.")
        choices: dict[str, dict[str, Any]] = {}
        for name in CRITERIA:
            if tau is None and name in ("BIC", "EBIC"):
                continue
            try:
                chosen = self.select_by_ic(name, p_param=p_param, tau=tau, gamma=gamma)
            except NoPenaltyError as reason:
                warnings.warn(f"{name} is left out. {reason}", stacklevel=2)
                continue
            k, support, score, coeffs = chosen
            row: dict[str, Any] = {"k": k, "support": support, "score": score, "coeffs": coeffs}
            if true_support is not None:
                row |= overlap_metrics(true_support, support)
                if Phi_test is not None:
                    truth = Phi_test, true_support, true_coeffs
                    row["predictive_NMSE"] = predictive_nmse(*truth, support, coeffs)
            choices[name] = row
        if verbose:
            import pandas as pd

            table = pd.DataFrame.from_dict(choices, orient="index").drop(columns="coeffs")
            _log.info("Choices among %d terms (%s):\n%s", self.p, self.method, table.to_string())
        return choices
