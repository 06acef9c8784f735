"""The two best supports of each size that a search has met."""

import numpy as np

from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.selection.result import SparsityResult
from langevinfit.selection.scorer import Scorer, Support, as_support


class Front:
    """`info[k]` and `members[k]` hold the best support of k terms, then the runner-up."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer
        self.info = np.full((scorer.p + 1, 2), -np.inf)
        self.members = np.zeros((scorer.p + 1, 2, len(scorer.units)), bool)
        self.offer(frozenset(), scorer.base_info)
        self.offer(scorer.everything, scorer.total_info)

    def support(self, k: int, rank: int = 0) -> Support:
        return as_support(self.members[k, rank])

    def offer(self, support: Support, info: float) -> None:
        k = self.scorer.size(support)
        if info <= self.info[k, 1]:
            return
        met = (self.support(k, rank) for rank in (0, 1) if self.info[k, rank] > -np.inf)
        if support in met:
            return
        self.info[k, 1], self.members[k, 1] = info, False
        self.members[k, 1, list(support)] = True
        if info > self.info[k, 0]:
            self.info[k], self.members[k] = self.info[k, ::-1].copy(), self.members[k, ::-1].copy()

    def additions(self, support: Support) -> tuple[Ints, Floats]:
        """As `Scorer.additions`, taking note of what is seen."""
        return self._note(support, *self.scorer.additions(support))

    def removals(self, support: Support) -> tuple[Ints, Floats]:
        return self._note(support, *self.scorer.removals(support))

    def ranked(self, penalties: Floats) -> list[tuple[float, Support]]:
        """The best score and the next best, with their supports."""
        scores = (self.info - penalties[:, None]).ravel()
        best = np.argsort(-scores, kind="stable")[:2]
        met = best[scores[best] > -np.inf]
        return [(float(scores[i]), self.support(*divmod(i, 2))) for i in met]

    def result(self, method: str) -> SparsityResult:
        scorer, sizes, met = self.scorer, range(self.scorer.p + 1), self.info > -np.inf

        def terms(rank: int) -> list[list[int]]:
            return [scorer.terms(self.support(k, rank)) if met[k, rank] else [] for k in sizes]

        return SparsityResult(
            p=scorer.p,
            total_info=scorer.total_info,
            method=method,
            best_info_by_k=self.info[:, 0].tolist(),
            best_support_by_k=terms(0),
            best_coeffs_by_k=[
                scorer.coefficients(self.support(k)) if k and met[k, 0] else None for k in sizes
            ],
            second_info_by_k=self.info[:, 1].tolist(),
            second_support_by_k=terms(1),
        )

    def _note(self, support: Support, units: Ints, infos: Floats) -> tuple[Ints, Floats]:
        for unit, info in self.scorer.leaders(units, infos, 2):
            self.offer(support ^ {unit}, info)
        return units, infos
