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
    """The Pareto front of information against size. Each list is indexed by the size k.

    The information of a support is its gain in log-likelihood over no force at all. It is -inf at
    sizes that the search did not explore, and for runners-up that it did not meet.
    """

    p: int  # the number of candidate terms
    total_info: float  # with all of them
    method: str
    best_info_by_k: list[float] = field(default_factory=list)
    best_support_by_k: list[list[int]] = field(default_factory=list)
    best_coeffs_by_k: list[Floats | None] = field(default_factory=list)
    second_info_by_k: list[float] = field(default_factory=list)
    second_support_by_k: list[list[int]] = field(default_factory=list)

    def select_by_ic(
        self, name: str, *, p_param: float = 1e-3, tau: float | None = None, gamma: float = 0.5
    ) -> tuple[int, list[int], float, Floats | None]:
        """The size, support, score and coefficients that maximise a criterion.

        name: "AIC", "BIC", "EBIC", "PASTIS" or "SIC".
        p_param: the significance level of PASTIS.
        tau: the total duration of the tracks, which BIC and EBIC need.
        gamma: the stringency of EBIC, from 0 to 1.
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
        """Each criterion's choice, as a dict of k, support, score and coeffs.

        BIC and EBIC need `tau`. A criterion that would reward terms is left out with a warning.
        With `true_support` come the entries of `overlap_metrics`; with `true_coeffs` and `Phi_test`
        as well, "predictive_NMSE". `verbose` logs a table at the level INFO.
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
            _log.info("Choices among %d terms (%s):\n%s", self.p, self.method, _table(choices))
        return choices


def _table(choices: dict[str, dict[str, Any]]) -> str:
    import pandas as pd

    return pd.DataFrame.from_dict(choices, orient="index").drop(columns="coeffs").to_string()
