"""Searches that are quick and usually right, but prove nothing."""

import warnings
from collections import defaultdict

import numpy as np

from langevinfit.numerics.arrays import Floats
from langevinfit.selection.front import Front
from langevinfit.selection.scorer import Support, as_support

_THRESHOLDS = 100


def stepwise(front: Front, forward: bool) -> None:
    """Add, one at a time, the unit that gains most per term; or drop the one that loses least."""
    scorer, neighbours = front.scorer, front.additions if forward else front.removals
    support = frozenset[int]() if forward else scorer.everything
    info = scorer.base_info if forward else scorer.total_info
    for _ in scorer.units:
        units, infos = neighbours(support)
        best = np.argmax((infos - info) / scorer.widths[units])
        support, info = support ^ {int(units[best])}, infos[best]


def beam(front: Front, width: int) -> None:
    """Grow the `width` best supports of each size by every unit."""
    scorer = front.scorer
    waiting: dict[int, dict[Support, float]] = defaultdict(dict)
    waiting[len(scorer.kept)][frozenset()] = scorer.base_info
    for size in range(scorer.p):
        rivals = waiting.pop(size, {})
        for support in sorted(rivals, key=rivals.__getitem__, reverse=True)[:width]:
            for unit, info in scorer.leaders(*front.additions(support), width):
                waiting[size + scorer.widths[unit]][support | {unit}] = info


def climb(front: Front, penalties: Floats) -> None:
    """From the best support so far, add, drop or swap one unit for as long as that scores more."""
    tried = set()
    while (support := front.ranked(penalties)[0][1]) not in tried:
        tried.add(support)
        front.additions(support)
        for unit in front.removals(support)[0]:
            front.additions(support - {int(unit)})


def stlsq(front: Front) -> None:
    """Sequentially thresholded least squares, over a range of thresholds.

    A coefficient is measured by the size of the force that it contributes, so units drop out.
    """
    scorer = front.scorer
    lengths, known = np.linalg.norm(scorer.X, axis=0), dict[Support, Floats]()

    def strengths(support: Support) -> Floats:
        if support not in known:
            columns, values = scorer.columns(support), np.zeros(len(lengths))
            values[columns] = np.linalg.lstsq(scorer.X[:, columns] / lengths[columns], scorer.b)[0]
            squares = np.add.reduceat(values**2, scorer.first_column)
            known[support] = np.sqrt(squares / scorer.widths)
            front.offer(support, scorer.info(support))
        return known[support]

    start = strengths(scorer.everything)
    top = max(start.max(), 1.0)
    for threshold in (*np.sort(start), *np.geomspace(0.1, top, _THRESHOLDS)):
        support = scorer.everything
        while support != (strong := as_support(strengths(support) > threshold)) and strong:
            support = strong


def lasso(front: Front) -> None:
    """Every support on the lasso's path, refitted. A group enters with any of its terms."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import lars_path_gram

    scorer = front.scorer
    X = scorer.X / np.linalg.norm(scorer.X, axis=0)
    with warnings.catch_warnings():
        # It passes over a term that repeats those already in, which is what we want.
        warnings.simplefilter("ignore", ConvergenceWarning)
        M, G = X.T @ scorer.b, X.T @ X
        *_, path = lars_path_gram(M, G, n_samples=1, method="lasso", max_iter=10 * len(X))
    for support in map(as_support, np.add.reduceat(path != 0, scorer.first_column).T):
        front.offer(support, scorer.info(support))
