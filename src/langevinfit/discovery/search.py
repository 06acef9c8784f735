"""Add the part that gains most, drop what that makes needless, and go on while anything matters."""

from __future__ import annotations

import numpy as np

from langevinfit.discovery import moves
from langevinfit.discovery.candidates import Candidate
from langevinfit.discovery.cost import cost
from langevinfit.discovery.criterion import SURE, Contrast
from langevinfit.discovery.moves import Move
from langevinfit.discovery.trials import FAILURES, Trial, Trials
from langevinfit.progress import stage
from langevinfit.results.discovery import Step

_BUDGET = 45.0  # in the units of `cost`
_BREADTH = 4  # additions that are tried at a time
_OUTSHONE = 0.1  # a move whose promise is under this part of a gain in hand waits for another round


class Search:
    """It ends with the `best` trial, and the `path` that led there."""

    def __init__(self, trials: Trials) -> None:
        self._trials, self._left = trials, _BUDGET
        self._visited = set[Candidate]()
        self._spent = set[tuple[object, ...]]()  # moves that need no second try
        self._earned = dict[str, float]()  # for each value, by a part when it was last tested
        self.path = list[Step]()
        self.best = self._first()
        self._trail = [(self.best.candidate, "")]
        while True:
            if self.best.candidate.states == 1:  # with states, one round at the end must do
                self._simplify()
            if not self._add():
                break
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

    def _fitted(self, move: Move, verb: str) -> Trial | Step:
        """The trial, or the row that says why there is none."""
        steps = int(self._trials.rows(move.candidate).sum())
        if (price := cost(move.candidate, self._trials.space, steps)) > self._left:
            return Step(move.what, "not tried")
        stage(f"{verb} {move.what}")
        self._left -= price
        try:
            return self._trials(move.candidate)
        except FAILURES as failure:
            return Step.failed(move.what, failure)

    def _key(self, move: Move) -> tuple[object, ...]:
        """What fails once is tried again only with other dynamics, or other states."""
        own = self.best.candidate
        return move.what, own.inertia, own.states if "state" in move.what else own.states > 1

    def _add(self) -> bool:
        """Take the best addition, if any matters."""
        tried, rows = list[tuple[Move, Trial, Contrast]](), list[Step]()
        for move in moves.additions(self.best, self._trials.space):
            if move.candidate in self._visited or self._key(move) in self._spent:
                continue
            lead = max((own.gain / own.values for *_, own in tried if own.matters), default=0.0)
            promise = (
                np.inf if move.promise is None else move.promise / self.best.fit.n_observations
            )
            if lead and (len(tried) >= _BREADTH or promise < _OUTSHONE * lead):
                break
            if isinstance(trial := self._fitted(move, "Trying"), Step):
                self._spent.add(self._key(move))
                rows.append(trial)
            elif trial.candidate != self.best.candidate:
                tried.append((move, trial, Contrast.of(trial, self.best)))
            else:  # as when a memory has no modes
                self._spent.add(self._key(move))
                rows.append(Step(move.what, "not shown"))
        fresh = [own for own in tried if own[2].matters and own[1].candidate not in self._visited]
        winner = None
        for own in fresh:
            winner = own if not winner or Contrast.of(own[1], winner[1]).score > 0 else winner
        for move, trial, contrast in sorted(tried, key=lambda own: own is not winner):
            if not winner or not contrast.matters:
                self._spent.add(self._key(move))
                outcome = "too small" if contrast.is_sure else "not shown"
            elif trial is winner[1]:
                outcome = "added"
            else:
                outcome = "rival" if Contrast.of(winner[1], trial).is_tie else "beaten"
            self.path.append(_step(move.what, outcome, contrast))
        self.path += rows
        if winner:
            self._earned[winner[0].what] = winner[2].gain / winner[2].values
            self._move_to(winner[1], winner[0].what)
        return bool(winner)

    def _simplify(self) -> None:
        """Drop each part that does not matter."""
        for move in moves.removals(self.best.candidate, self._trials.space):
            if move.candidate in self._visited:
                continue
            self._visited.add(move.candidate)
            if isinstance(simpler := self._fitted(move, "Trying without"), Step):
                continue
            contrast = Contrast.of(self.best, simpler)
            if simpler.size < self.best.size and self._is_needless(move, contrast):
                self.path.append(
                    _step(move.what, "dropped", contrast._replace(gain=-contrast.gain))
                )
                self._move_to(simpler, f"dropping {move.what}")
                return self._simplify()
            if self.best.rows.all():
                self._earned[move.what] = contrast.gain / contrast.values
        return None

    def _is_needless(self, move: Move, contrast: Contrast) -> bool:
        """A part of the sample can overrule the whole only if it shows a clearly smaller gain."""
        earned = np.inf if self.best.rows.all() else self._earned.get(move.what, np.inf)
        reach = (contrast.gain + SURE * contrast.error) / contrast.values
        return not contrast.matters and reach < earned

    def _move_to(self, trial: Trial, what: str) -> None:
        self._trail.append((trial.candidate, what))
        self._visited |= {self.best.candidate, trial.candidate}
        self.best = trial


def _step(what: str, outcome: str, contrast: Contrast) -> Step:
    return Step(what, outcome, contrast.gain, float(-np.expm1(-contrast.gain / contrast.values)))
