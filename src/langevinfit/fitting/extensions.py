"""What was asked for beyond a force and a diffusion. It is fitted anew whenever those change."""

from __future__ import annotations

from typing import NamedTuple

from langevinfit.estimators.problem import Problem
from langevinfit.fitting import memory as memories
from langevinfit.fitting import states as state_requests
from langevinfit.results.result import Result


class Extensions(NamedTuple):
    memory: memories.Request | None = None
    states: state_requests.Request | None = None

    def checked(self, fit: Result, problem: Problem) -> Extensions:
        """For extending another fit."""
        return Extensions(
            self.memory and memories.request(fit, problem, *self.memory),
            self.states and state_requests.request(fit, problem, *self.states),
        )

    def as_chosen(self, fit: Result) -> Extensions:
        """With what this fit has chosen as given."""
        memory, states = self
        if memory and fit.memory and memory.kind != "power law":
            memory = memory._replace(n=fit.memory.n)
        if states and fit.states:
            states = states._replace(n=fit.states.n, switching=fit.states.switching)
        return Extensions(memory, states)
