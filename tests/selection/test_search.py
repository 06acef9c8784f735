"""Searches over (M, G), against brute force."""

import dataclasses
import logging
from itertools import combinations
from math import comb, log

import numpy as np
import pytest

import langevinfit as lf
from langevinfit.selection.search import METHODS


def library(seed, terms=9, kind="correlated", rows=60):
    """A design and a target, with a third of the terms truly present."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, terms))
    if kind != "independent":
        X = X @ (np.eye(terms) + rng.normal(size=(terms, terms)))
    if kind == "singular":
        X[:, 1], X[:, 2], X[:, 3] = 2 * X[:, 0], X[:, 4] - X[:, 5], 0
    if kind == "wide":
        X = X[: terms // 2]
    theta = rng.normal(size=terms) * (rng.random(terms) < 1 / 3) * rng.choice([0.3, 3, 30])
    return X, X @ theta + rng.normal(size=len(X))


def info(X, y, support):
    columns = X[:, list(support)]
    return np.sum((columns @ np.linalg.lstsq(columns, y, rcond=1e-9)[0]) ** 2) / 2


def brute_force(X, y, allowed=lambda support: True):
    """The two highest informations of each size."""
    terms, best = range(X.shape[1]), []
    for k in range(len(terms) + 1):
        infos = sorted(info(X, y, s) for s in combinations(terms, k) if allowed(set(s)))
        best.append([-np.inf, -np.inf, *infos][:-3:-1])
    return np.array(best)


def search(X, y, *arguments, **keywords):
    return lf.search_supports(X.T @ y, X.T @ X, *arguments, **keywords)


def check_entries(result, X, y):
    """Whatever a search reports must be true of the support that it names."""
    for k, support in enumerate(result.best_support_by_k):
        if k and result.best_info_by_k[k] > -np.inf:
            assert len(support) == k
            assert result.best_info_by_k[k] == pytest.approx(
                info(X, y, support), rel=1e-7, abs=1e-7
            )
            fitted = X[:, support] @ result.best_coeffs_by_k[k]
            assert fitted @ fitted / 2 == pytest.approx(
                result.best_info_by_k[k], rel=1e-5, abs=1e-6
            )
        if result.second_info_by_k[k] > -np.inf:
            rival = result.second_support_by_k[k]
            assert (len(rival), rival != support) == (k, True)
            assert result.second_info_by_k[k] == pytest.approx(
                info(X, y, rival), rel=1e-7, abs=1e-7
            )


@pytest.mark.parametrize("kind", ["independent", "correlated", "singular", "wide"])
@pytest.mark.parametrize("seed", range(12))
def test_the_exact_search_equals_brute_force(seed, kind):
    X, y = library(seed, 10, kind)
    result = search(X, y)
    assert result.method == "exact"
    found = np.transpose([result.best_info_by_k, result.second_info_by_k])
    assert found == pytest.approx(brute_force(X, y), rel=1e-7, abs=1e-7)
    check_entries(result, X, y)


@pytest.mark.parametrize("kind", ["correlated", "singular"])
@pytest.mark.parametrize("seed", range(10))
def test_groups_and_terms_that_must_stay(seed, kind):
    X, y = library(seed, 11, kind)

    def allowed(s):
        return {8, 10} <= s and len(s & {0, 1}) != 1 and len(s & {2, 4, 5}) in (0, 3)

    result = search(X, y, keep=[8], groups=[[0, 1], [2, 4], [5, 4], [8, 10]])
    found = np.transpose([result.best_info_by_k, result.second_info_by_k])
    assert found == pytest.approx(brute_force(X, y, allowed), rel=1e-7, abs=1e-7)
    check_entries(result, X, y)


@pytest.mark.parametrize("criterion", ["PASTIS", "AIC", "EBIC"])
@pytest.mark.parametrize("seed", range(8))
def test_the_choice_alone_is_proved_when_the_front_is_out_of_reach(seed, criterion, monkeypatch):
    X, y = library(seed, 16)
    expected = search(X, y).select_by_ic(criterion, tau=50.0)
    monkeypatch.setattr("langevinfit.selection.search._WHOLE_FRONT_UNITS", 0)
    monkeypatch.setattr("langevinfit.selection.heuristics.climb", lambda *_: None)
    result = search(X, y, criterion=criterion, tau=50.0, beam_width=1)
    assert result.method == "exact choice"
    assert result.select_by_ic(criterion, tau=50.0)[:3] == (
        *expected[:2],
        pytest.approx(expected[2]),
    )


def test_past_the_budget_the_result_says_so():
    X, y = library(0, 25)
    result = search(X, y, budget=1e3)
    assert "not certified" in result.method
    assert result.select_by_ic("PASTIS")[1] == search(X, y).select_by_ic("PASTIS")[1]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_a_clear_support_in_any_units(method, rng):
    X = rng.normal(size=(200, 12)) + 0.5 * rng.normal(size=(200, 1))
    X[:, 1], X[:, 2], X[:, 3] = 2 * X[:, 0], X[:, 4] - X[:, 5], 0
    y, units = (
        X[:, [6, 8, 11]] @ [1, -2, 1.5] + rng.normal(size=200),
        10.0 ** rng.uniform(-9, 9, 12),
    )
    plain, scaled = search(X, y, method), search(X * units, y, method)
    check_entries(plain, X, y)
    k, support, score, coeffs = plain.select_by_ic("PASTIS")
    assert (plain.method, k, support) == (method, 3, [6, 8, 11])
    assert scaled.select_by_ic("PASTIS")[1:3] == (support, pytest.approx(score))
    assert scaled.best_coeffs_by_k[3] * units[support] == pytest.approx(coeffs)

    tied = search(X, y, method, keep=[0], groups=[[6, 7]])
    assert tied.select_by_ic("PASTIS")[1] == [0, 6, 7, 8, 11]


def test_the_heuristics_differ_where_they_should(rng):
    """A decoy resembles the sum of two true terms, so that it is taken first."""
    X = rng.normal(size=(200, 6))
    X[:, 2] = X[:, 0] + X[:, 1] + 0.3 * X[:, 2]
    y = 10 * (X[:, 0] + X[:, 1]) + rng.normal(size=200)
    pairs = {method: search(X, y, method).best_support_by_k[2] for method in METHODS}
    assert 2 in pairs["forward"]
    assert 2 in search(X, y, "beam", beam_width=1).best_support_by_k[2]
    assert [pairs[m] for m in ("exact", "beam", "backward", "greedy", "hillclimb")] == [[0, 1]] * 5


FRONT = lf.SparsityResult(
    p=4,
    total_info=32.0,
    method="made up",
    best_info_by_k=[0.0, 25.0, -np.inf, 31.5, 32.0],
    best_support_by_k=[[], [2], [], [0, 2, 3], [0, 1, 2, 3]],
    best_coeffs_by_k=[None, np.array([2.0]), None, np.array([1.0, 2.0, 0.5]), np.ones(4)],
)


def test_the_result_is_frozen_with_its_fields():
    assert [field.name for field in dataclasses.fields(FRONT)] == [
        *("p", "total_info", "method", "best_info_by_k", "best_support_by_k", "best_coeffs_by_k"),
        *("second_info_by_k", "second_support_by_k"),
    ]
    with pytest.raises(dataclasses.FrozenInstanceError):
        FRONT.p = 5


@pytest.mark.parametrize(
    ("name", "keywords", "k", "score"),
    [
        ("AIC", {}, 3, 31.5 - 3),
        ("BIC", {"tau": 100}, 3, 31.5 - 1.5 * log(100)),
        ("bic", {"tau": 1e4}, 1, 25 - 0.5 * log(1e4)),
        ("EBIC", {"tau": 100, "gamma": 0.2}, 3, 31.5 - 1.5 * log(100) - 0.4 * log(comb(4, 3))),
        ("PASTIS", {}, 1, 25 - log(4000)),
        ("PASTIS", {"p_param": 0.5}, 3, 31.5 - 3 * log(8)),
        ("PASTIS", {"p_param": 1e-12}, 0, 0),
        ("SIC", {}, 1, 25 - log(32)),
    ],
)
def test_criteria(name, keywords, k, score):
    chosen = FRONT.select_by_ic(name, **keywords)
    assert chosen[:3] == (k, FRONT.best_support_by_k[k], pytest.approx(score))
    assert chosen[3] is FRONT.best_coeffs_by_k[k]


def test_all_criteria_with_a_known_truth(caplog):
    assert list(FRONT.all_ic(verbose=False)) == ["AIC", "PASTIS", "SIC"]
    with caplog.at_level(logging.INFO):
        found = FRONT.all_ic(tau=100, true_support=[0, 2], true_coeffs=[1, 2], Phi_test=np.eye(4))
    assert list(found) == ["AIC", "BIC", "EBIC", "PASTIS", "SIC"]
    assert "PASTIS" in caplog.text
    names = "TP", "FP", "FN", "prec", "rec", "exact", "predictive_NMSE"
    assert [found["AIC"][name] for name in names] == pytest.approx([2, 1, 0, 2 / 3, 1, False, 0.05])
    assert [found["SIC"][name] for name in names] == pytest.approx([1, 0, 1, 1, 0.5, False, 0.2])
    assert lf.predictive_nmse(np.eye(4)[:, None], [0, 2], [1, 0, 2, 0], [], None) == 1


def test_a_penalty_that_turns_into_a_reward_chooses_nothing():
    faint = dataclasses.replace(FRONT, total_info=0.9)
    for result, name in ((FRONT, "BIC"), (FRONT, "EBIC"), (faint, "SIC")):
        with pytest.raises(ValueError, match="rewards every term"):
            result.select_by_ic(name, tau=0.5)
    with pytest.warns(UserWarning, match="is left out"):
        assert list(faint.all_ic(tau=1.0)) == ["AIC", "PASTIS"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: FRONT.select_by_ic("BIC"), "needs tau"),
        (lambda: FRONT.select_by_ic("DIC"), "one of AIC"),
        (lambda: FRONT.select_by_ic("PASTIS", p_param=5), "between 0 and 1"),
        (lambda: FRONT.select_by_ic("EBIC", tau=9, gamma=2), "from 0 to 1"),
        (lambda: FRONT.all_ic(Phi_test=np.eye(4)), "need true_support"),
        (lambda: lf.SparsityResult(3, 1.0, "none").select_by_ic("AIC"), "no explored size"),
        (lambda: lf.search_supports([1, -1], np.ones((2, 2))), "cannot reach"),
        (lambda: lf.search_supports([1, 2], np.eye(3)), "same length"),
        (lambda: lf.search_supports([1, 2], [[1, 2], [2, 1]]), "semi-definite"),
        (lambda: lf.search_supports([1, 2], np.eye(2), keep=[2]), "from 0 to 1"),
        (lambda: lf.search_supports([1, 2], np.eye(2), "lasso", beam_width=3), "belongs to"),
        (lambda: lf.search_supports([1, 2], np.eye(2), "best"), "method must be"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(lf.InputError, match=message):
        mistake()
