"""The revision loop and the policy for trying again, on toy rules and attempts."""

import gc
import weakref
from math import inf

import numpy as np
import pytest

from langevinfit.errors import InputError, NotIdentifiableError
from langevinfit.estimators.loop import Attempt, Rule, first_success, revise
from langevinfit.estimators.problem import Stalled


def rule(letter, needed=inf, **options):
    """The state is the history: a rule adds its letter, until that is there so many times."""
    return Rule(lambda state: state + letter if state.count(letter) < needed else None, **options)


def history(*rules, done=()):
    """Each solve adds a dot."""

    def solve(state):
        assert len(state) < 100, "the loop does not end"
        return state + "."

    return revise("", rules, solve, done)


def test_nothing_is_solved_if_nothing_is_revised():
    assert history() == history(rule("a", needed=0)) == ""


def test_rules_apply_in_order_and_share_one_solve():
    assert history(rule("b"), rule("a")) == "ba."


def test_a_rule_revises_until_it_is_content_or_its_count_is_spent():
    assert history(rule("a", needed=2, most=inf)) == "a.a."
    assert history(rule("a", most=3), rule("b", most=2)) == "ab.ab.a."


def test_finding_nothing_does_not_spend_the_count():
    after_two_solves = Rule(lambda state: state + "b" if state.count(".") >= 2 else None)
    assert history(after_two_solves, rule("a", most=3)) == "a.a.ba."


def test_a_rule_that_is_done_counts_as_applied_once():
    once, thrice = rule("a"), rule("b", most=3)
    assert history(once, thrice, done=[once, thrice]) == "b.b."


def test_a_minor_revision_is_kept_but_calls_for_no_solve():
    minor = rule("m", most=inf, minor=True)
    assert history(minor) == "m"
    assert history(rule("a", most=2), minor) == "am.am.m"


def test_a_rule_waits_for_major_revisions_before_it_and_for_no_others():
    waiting = rule("w", waits=True)
    assert history(rule("a"), waiting) == "a.w."
    assert history(waiting, rule("a")) == "wa."
    assert history(rule("m", minor=True), waiting) == "mw."


def test_a_rule_waits_two_rounds_at_most():
    assert history(rule("a", most=4), rule("w", waits=True)) == "a.a.aw.a."


def test_a_revision_gives_the_rules_that_it_reopens_their_whole_count():
    twice, other = rule("a", most=2), rule("b")
    assert history(twice, other, rule("r", waits=True, reopens=(twice,))) == "ab.a.r.a.a."
    assert history(twice, rule("r", needed=0, reopens=(twice,))) == "a.a."


def test_a_later_rule_that_is_done_is_reopened_within_the_round():
    later = rule("a")
    assert history(rule("r", reopens=(later,)), later, done=[later]) == "ra."


def stalled():
    return Stalled("no root", None, np.zeros(0), (np.eye(1), np.eye(1)), None)


def failing(failure, tentative=False):
    def run():
        raise failure

    return Attempt(run, tentative)


def reported(*attempts):
    with pytest.raises((Stalled, ValueError, ZeroDivisionError)) as caught:
        first_success(attempts)
    return caught.value


FITS, DOES_NOT_APPLY = Attempt(lambda: "fit"), Attempt(lambda: None)


def test_attempts_after_the_first_success_are_not_even_prepared():
    attempts = iter([DOES_NOT_APPLY, FITS, last := Attempt(lambda: "another fit")])
    assert first_success(attempts) == "fit"
    assert list(attempts) == [last]


@pytest.mark.parametrize("failure", [stalled(), NotIdentifiableError("flat")], ids=repr)
def test_a_stalled_or_unidentified_fit_is_tried_again(failure):
    assert first_success([failing(failure), FITS]) == "fit"


def test_bad_input_ends_the_attempts_unless_only_a_short_cut_met_it():
    failure = InputError("too few steps")
    assert reported(failing(stalled()), failing(failure), FITS) is failure
    assert first_success([failing(failure, tentative=True), FITS]) == "fit"


@pytest.mark.parametrize("tentative", [False, True])
def test_a_bug_is_never_hidden_by_another_attempt(tentative):
    bug = ZeroDivisionError()
    assert reported(failing(bug, tentative), FITS) is bug


def test_the_first_failure_that_is_not_tentative_is_reported():
    short_cut, one, other = failing(stalled(), True), stalled(), NotIdentifiableError("flat")
    assert reported(short_cut, DOES_NOT_APPLY, failing(one), failing(other)) is one
    assert reported(short_cut, failing(other), failing(one), DOES_NOT_APPLY) is other


def test_a_failed_attempt_frees_its_arrays_before_the_next():
    watched = []

    def fail():
        filtered = np.zeros(3)
        watched.append(weakref.ref(filtered))
        raise stalled()

    def look():
        gc.collect()
        return "freed" if watched[0]() is None else "alive"

    assert first_success([Attempt(fail), Attempt(look)]) == "freed"
