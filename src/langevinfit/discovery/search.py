"""Add the part that gains most, drop what that makes needless, and go on while anything matters."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from langevinfit.discovery import moves
from langevinfit.discovery.candidates import TETHERED, Candidate
from langevinfit.discovery.criterion import SURE, Contrast, chance_gain
from langevinfit.discovery.moves import Move
from langevinfit.discovery.trials import FAILURES, Trial, Trials
from langevinfit.errors import NotIdentifiableError
from langevinfit.numerics.work import SECOND, Meter, Overspent, metered
from langevinfit.progress import stage
from langevinfit.results.discovery import Step

_BUDGET, _MOST = 45 * SECOND, 15 * SECOND  # of work, for all trials and for one
_LEAST_SHARE = 1 / 3  # of the most for one
_RIVAL = 3 * SECOND  # for a memory in place of inertia, which converges quickly if it is right
_SPARE = 10 * SECOND  # that additions leave for dropping what has become needless
MOST_TERMS = 300  # of a force
_BREADTH = 4  # additions that are tried at a time
_OUTSHONE = 0.1  # a move whose promise is under this part of a gain in hand waits for another round
# Real particles also vary smoothly, which more states only cut ever finer. So more are a last
# resort, while simulations do not look like the data.
_FEW_STATES = 3


class _Tried(NamedTuple):
    move: Move
    trial: Trial
    contrast: Contrast  # against the best before it
    further: Step | None = None  # the row of a further state, if one was tried

    def steps(self, outcome: str) -> list[Step]:
        """Its rows. One that is not taken has a single row, for as far as it went."""
        first, further = step_of(self.move.what, self.contrast, outcome), self.further
        if further and outcome == "added":
            return [first, further]
        if further and further.outcome == "added":
            size = 1 - (1 - (first.size or 0)) * (1 - (further.size or 0))
            gain = (first.gain or 0) + (further.gain or 0)
            first = first._replace(what=further.what, gain=gain, size=size)
        return [first]


class Search:
    """It ends with the `best` trial, and the `path` that led there."""

    def __init__(self, trials: Trials) -> None:
        self._trials, self._left = trials, _BUDGET - _SPARE
        self._visited = set[Candidate]()
        self._spent = set[tuple[object, ...]]()  # moves that need no second try
        self._earned = dict[str, float]()  # for each value, by a part when it was last tested
        self.path = list[Step]()
        self.best = self._first()
        self._trail = [(self.best.candidate, "")]
        while True:
            if self.best.candidate.states == 1:  # with states, one round at the end must do
                self._simplify()
            if not (self._add(moves.additions(self.best, trials.space)) or self._add_state()):
                break
        self._left += _SPARE
        self._simplify()

    def fallbacks(self) -> list[tuple[Candidate, str]]:
        """The best candidate and then each earlier one, with the step that led to it."""
        return self._trail[::-1]

    def _first(self) -> Trial:
        """A linear force. Tracks that are very smooth can be fitted only with inertia."""
        stage("Fitting a linear force")
        try:
            return self._trials(Candidate())
        except FAILURES as failure:
            try:
                found = self._trials(Candidate(inertia=True))
            except FAILURES:
                raise failure from None
        self.path.append(Step("inertia", "added", remark="no overdamped model fits"))
        return found

    def _fitted(self, move: Move, verb: str, most: int = _MOST) -> Trial | Step:
        """The trial, or the row that says why there is none."""
        if not (allowance := min(self._left, most, self._allowance(move.candidate))):
            return Step(move.what, "not tried")
        meter = Meter(allowance)
        stage(f"{verb} {move.what}")
        try:
            with metered(meter):
                return self._trials(move.candidate)
        except Overspent:
            return Step(move.what, "not tried")
        except NotIdentifiableError:
            return Step(move.what, "not shown")
        except FAILURES as failure:
            return Step.failed(move.what, failure)
        finally:
            self._left -= meter.spent

    def _allowance(self, own: Candidate) -> int:
        """The winner is fitted again to all the data, so a trial on a small part of them gets less.

        If each step has its own law, that fit takes minutes unless the model is otherwise small.
        A power law's fastest mode then needs hundreds of substeps.
        """
        share = min(2 * float(self._trials.rows(own).mean()), 1.0)
        stepwise = (own.states > 1) * (bool(own.diffusion) + own.is_curved(self._trials.space))
        stiff = own.memory == "power law" and (own.varies or own.is_curved(self._trials.space))
        if stiff or own.terms(self._trials.space) > MOST_TERMS:
            return 0
        if stepwise and (own.memory or (own.states + stepwise > 3 and share < 1)):
            return 0
        return int(max(share, _LEAST_SHARE) * _MOST)

    def _key(self, move: Move) -> tuple[object, ...]:
        """What fails once is tried again only with other dynamics, or once there are states."""
        return move.what, self.best.candidate.inertia, self.best.candidate.states > 1

    def _add_state(self) -> bool:
        move = moves.one_more_state(self.best)
        enough = self.best.candidate.states >= _FEW_STATES and self.best.looks_alike
        return bool(move and not enough and self._add([move]))

    def _add(self, offered: list[Move]) -> bool:
        """Take the best of these additions, if any matters."""
        tried, rest = self._round(offered)
        winner = None
        for own in tried:
            if own.contrast.matters and own.trial.candidate not in self._visited:
                winner = own if not winner or _beats(own.trial, winner.trial) else winner
        for own in sorted(tried, key=lambda own: own is not winner):
            outcome = "added" if own is winner else "beaten"
            if not (winner and own.contrast.matters):
                self._spent.add(self._key(own.move))
            elif own is not winner and Contrast.of(winner.trial, own.trial).is_tie:
                outcome = "rival"
            self.path += own.steps(outcome)
        self.path += rest
        if winner:
            self._earned[winner.move.what] = winner.contrast.gain / winner.contrast.values
            self._move_to(winner.trial, winner.move.what)
        return bool(winner)

    def _round(self, offered: list[Move]) -> tuple[list[_Tried], list[Step]]:
        """The additions that were fitted, and the rows of the others."""
        tried, rest = list[_Tried](), list[Step]()
        for move in offered:
            if move.candidate in self._visited or self._key(move) in self._spent:
                continue
            gains = (
                own.contrast.gain / own.contrast.values for own in tried if own.contrast.matters
            )
            promise = (
                np.inf if move.promise is None else move.promise / self.best.fit.n_observations
            )
            if (lead := max(gains, default=0.0)) and (
                len(tried) >= _BREADTH or promise < _OUTSHONE * lead
            ):
                break
            if any(own.contrast.matters and moves.settles(own.trial, move) for own in tried):
                continue
            heavy = any(own.contrast.matters and own.move.what == "inertia" for own in tried)
            trial = self._or_fuller(move, _RIVAL if heavy and moves.mimics_inertia(move) else _MOST)
            if isinstance(trial, Trial) and trial.candidate != self.best.candidate:
                tried.append(self._grown(_Tried(move, trial, Contrast.of(trial, self.best))))
                continue
            self._spent.add(self._key(move))
            rest.append(trial if isinstance(trial, Step) else Step(move.what, "not shown"))
        return tried, rest

    def _or_fuller(self, move: Move, most: int) -> Trial | Step:
        plain = self._fitted(move, "Trying", most)
        if not move.fuller or (isinstance(plain, Step) and plain.outcome == "not tried"):
            return plain
        fuller = self._fitted(move._replace(candidate=move.fuller), "Trying", most)
        if isinstance(fuller, Step):
            return plain
        return fuller if isinstance(plain, Step) or Contrast.of(fuller, plain).matters else plain

    def _grown(self, own: _Tried) -> _Tried:
        """With a third state if that matters, since a rival may beat two and lose to three."""
        grows = self.best.candidate.states == 1 and own.trial.candidate.states == 2
        if not (grows and own.contrast.matters and (move := moves.one_more_state(own.trial))):
            return own
        if isinstance(trial := self._fitted(move, "Trying"), Step):
            return own._replace(further=trial)
        contrast = Contrast.of(trial, own.trial)
        own = own._replace(further=step_of(move.what, contrast))
        return own._replace(trial=trial) if contrast.matters else own

    def _simplify(self) -> None:
        """Drop each part that does not matter."""
        for move in moves.removals(self.best, self._trials.space):
            if move.candidate in self._visited:
                continue
            self._visited.add(move.candidate)
            if isinstance(simpler := self._fitted(move, "Trying without"), Step):
                row = Step(f"without {move.what}", "not tried")
                self.path += [row] * (simpler.outcome == row.outcome and row not in self.path)
                continue
            contrast = Contrast.of(self.best, simpler)
            if simpler.size < self.best.size and self._is_needless(move, contrast):
                lost = -contrast.gain, -contrast.size, contrast.points
                self.path.append(Step(move.what, "dropped", *lost))
                self._move_to(simpler, f"dropping {move.what}")
                return self._simplify()
            if self.best.rows.all():
                self._earned[move.what] = contrast.gain / contrast.values
        return None

    def _is_needless(self, move: Move, contrast: Contrast) -> bool:
        """A part of the sample can overrule the whole only if it shows a clearly smaller gain."""
        if self.best.rows.all():
            return not contrast.matters
        reach = (contrast.gain + SURE * contrast.error) / contrast.values
        is_small = contrast.score <= 0 or contrast.gain <= contrast.least
        return is_small and reach < self._earned.get(move.what, np.inf)

    def _move_to(self, trial: Trial, what: str) -> None:
        self._trail.append((trial.candidate, what))
        self._visited |= {self.best.candidate, trial.candidate}
        self.best = trial


def _beats(one: Trial, other: Trial) -> bool:
    """By its score. Where the likelihood cannot tell them apart, their simulations decide."""
    if _is_tether_of(one.candidate, other.candidate):
        return not Contrast.of(other, one)._replace(penalty=chance_gain(1)).is_sure
    if _is_tether_of(other.candidate, one.candidate):
        return not _beats(other, one)
    contrast = Contrast.of(one, other)
    if contrast.is_tie and one.looks_alike != other.looks_alike:
        return one.looks_alike
    return contrast.score > 0


def _is_tether_of(one: Candidate, other: Candidate) -> bool:
    """Friction with memory holds a particle as a tether would, but for one parameter: its creep."""
    return one.force == TETHERED and not one.memory and other.memory == "friction"


def step_of(what: str, contrast: Contrast, outcome: str = "added") -> Step:
    """The row of an addition, which has this outcome if it matters."""
    outcome = outcome if contrast.matters else "too small" if contrast.is_sure else "not shown"
    return Step(what, outcome, contrast.gain, contrast.size, contrast.points)
