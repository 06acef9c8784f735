"""The walk over supports against a sum over all of them."""

from itertools import compress, product

import numpy as np
import pytest

from langevinfit.selection.heuristics import climb
from langevinfit.selection.posterior import _log_prior, average
from langevinfit.selection.scorer import Scorer
from langevinfit.selection.search import search


def chosen(X, b, method="exact", **ties):
    scorer = Scorer(X, b, 1e-13, **ties)
    costs = np.arange(scorer.p + 1) * np.log(scorer.p / 1e-3)
    front = search(scorer, method, costs, None, None)[0]
    climb(front, costs)
    return front, front.ranked(costs)[0][1]


@pytest.mark.parametrize("ties", [{}, {"keep": [4], "groups": [[0, 2], [5, 6]]}])
@pytest.mark.parametrize("seed", range(3))
def test_the_walk_agrees_with_the_whole_sum(seed, ties):
    rng = np.random.default_rng(seed)
    X = np.linalg.qr(rng.normal(size=(60, 1)) ** np.arange(7), mode="r") / 3
    b = X @ [0, 3, 0, -1.5, 0, 0, 0] + rng.normal(size=7)
    front, choice = chosen(X, b, **ties)
    scorer, units = front.scorer, range(len(front.scorer.units))
    prior = _log_prior(scorer, front.ranked(np.arange(8) * np.log(7 / 0.05))[0][1])

    def projector(support):
        return X[:, scorer.terms(support)] @ np.linalg.pinv(X[:, scorer.terms(support)])

    supports = [frozenset(compress(units, on)) for on in product((0, 1), repeat=len(units))]
    logs = [b @ projector(s) @ b / 2 - scorer.size(s) * np.log(3) + prior[len(s)] for s in supports]
    weights = np.exp(logs - np.logaddexp.reduce(logs))
    excess, inclusion = -projector(choice), np.zeros(7)
    for support, weight in zip(supports, weights, strict=True):
        offset = (projector(support) - projector(choice)) @ b
        excess += weight * (projector(support) + np.outer(offset, offset))
        inclusion[scorer.terms(support)] += weight
    values, vectors = np.linalg.eigh(excess)

    found = average(front, choice)
    assert found.probability == pytest.approx(weights[supports.index(choice)], abs=0.02)
    assert found.inclusion == pytest.approx(inclusion, abs=0.03)
    expected, root = vectors * np.maximum(values, 0) @ vectors.T, X @ found.root
    assert np.linalg.norm(root @ root.T - expected) < 0.04 * (1 + np.linalg.norm(expected))


@pytest.mark.parametrize(("height", "least"), [(3.0, 0.6), (100.0, 0.4)])
def test_many_terms_beside_strong_ones(height, least):
    """Of 100 terms, 3 are plain to see, and 10 more stand so many standard errors high."""
    rng, real, stated = np.random.default_rng(3), 0.0, 0.0
    truth = np.concatenate([[200.0] * 3, [height] * 10, np.zeros(87)])
    for _ in range(6):
        b = truth + rng.normal(size=100)
        front, choice = chosen(np.eye(100), b, "forward")
        real += np.sum((b * np.isin(range(100), list(choice)) - truth) ** 2)
        stated += len(choice) + np.sum(average(front, choice).root ** 2)
    assert least < real / stated < 1.6
