"""The one loop that revises a fit's assumptions, and the one policy for trying again.

A fit is tried again only through `first_success`: from another of a nonlinear force's starts, or in
another of the ways that its estimator lists.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeVar

from langevinfit.errors import InputError, NotIdentifiableError
from langevinfit.estimators.guess import force_starts
from langevinfit.estimators.identifiability import check_estimate
from langevinfit.estimators.problem import Estimate, Problem, Stalled
from langevinfit.numerics.arrays import Floats

State = TypeVar("State")

_MOST_WAITS = 2  # rounds
REOPENED = 3  # revisions


class Rule(NamedTuple):
    """Holds one assumption against a solved fit, and returns the fit revised, or None."""

    revise: Callable[[Any], Any]
    most: float = 1  # revisions, after which the last one stands: a borderline case never ends
    minor: bool = False  # its revision does not by itself call for another round
    waits: bool = False  # it sits out each of the first two rounds in which an earlier rule revised
    reopens: tuple["Rule", ...] = ()  # rules that may then revise again, up to `REOPENED` times


class Attempt(NamedTuple):
    """One way to a solution. It gives None if it finds that it does not apply."""

    run: Callable[[], Any]
    tentative: bool = False  # a short cut, whose failure says nothing of the data


def revise(
    state: State,
    rules: Sequence[Rule],
    solve: Callable[[State], State],
    done: Iterable[Rule] = (),
    until: Callable[[State], bool] = lambda _: False,
) -> State:
    """Apply the rules in turn and solve again, until none has more than a minor revision.

    The rules that are `done` count as applied once already. It ends early at a state for which
    `until` is true.
    """
    applied = Counter(done)
    for round_ in count():
        if until(state):
            break
        unsolved = False
        for rule in rules:
            if applied[rule] >= rule.most or (rule.waits and unsolved and round_ < _MOST_WAITS):
                continue
            if (revised := rule.revise(state)) is not None:
                state, unsolved = revised, unsolved or not rule.minor
                applied[rule] += 1
                for other in rule.reopens:
                    applied[other] = min(applied[other], max(int(other.most) - REOPENED, 0))
        if not unsolved:
            break
        state = solve(state)
    return state


def estimate(
    problem: Problem, attempts: Callable[[Problem, Floats], Iterable[Attempt]]
) -> Estimate:
    """The first estimate that converges and that the data identify, from the likeliest start on."""

    def from_start(guess: Floats) -> Estimate:
        conditioned, start = problem.about(guess)
        found = first_success(attempts(conditioned, start))
        check_estimate(conditioned, found)
        return found

    return first_success(Attempt(partial(from_start, guess)) for guess in force_starts(problem))


def first_success(attempts: Iterable[Attempt]) -> Any:
    """The outcome of the first attempt that has one; else the first failure that counts.

    At least one attempt must be neither tentative nor able to give None.
    """
    failures: list[Exception] = []
    for run, tentative in attempts:
        try:
            if found := run():
                return found
        except (Stalled, InputError) as failure:
            if not (tentative or isinstance(failure, Stalled | NotIdentifiableError)):
                raise
            # Its traceback would keep the filtered states alive during the next attempt.
            failures += [failure.with_traceback(None)] * (not tentative)
    raise failures[0]
