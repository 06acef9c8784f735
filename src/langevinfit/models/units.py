"""The units in which estimators work, so that no result depends on the user's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from langevinfit.arrays import Floats


@dataclass(frozen=True, eq=False)
class Units:
    """A user's position is `origin + length * x`, and a user's time is `time * t`."""

    origin: Floats  # (d,)
    length: Floats  # (d,)
    time: float
    underdamped: bool
    mean_velocity: Floats  # (d,), in the user's units: where models centre their terms in v

    @classmethod
    def plain(cls, dim: int, underdamped: bool) -> "Units":
        """The user's own."""
        return cls(np.zeros(dim), np.ones(dim), 1.0, underdamped, np.zeros(dim))

    @property
    def dim(self) -> int:
        return len(self.length)

    @property
    def order(self) -> int:
        """The order of the equation of motion; the state has `order * dim` components."""
        return 2 if self.underdamped else 1

    @cached_property
    def state_origin(self) -> Floats:
        return np.pad(self.origin, (0, (self.order - 1) * self.dim))

    @property
    def centre(self) -> Floats:
        """The middle of the data, as a standard state."""
        velocity = self.mean_velocity * self.time / self.length
        return np.concatenate([np.zeros(self.dim), velocity])[: self.order * self.dim]

    @property
    def state(self) -> Floats:
        return np.concatenate([self.length / self.time**k for k in range(self.order)])

    @property
    def force(self) -> Floats:
        return self.length / self.time**self.order

    @property
    def diffusion(self) -> Floats:
        return np.outer(self.force, self.force) * self.time

    @property
    def area(self) -> Floats:
        return np.outer(self.length, self.length)

    def outputs(self, rank: int) -> Floats:
        """Of a scalar, of a force's axes, or of a diffusion's packed coordinates."""
        if rank == 2:
            return (self.diffusion * (1 + np.eye(self.dim)))[np.triu_indices(self.dim)]
        return self.force if rank else np.ones(1)

    def user_states(self, states: Floats) -> Floats:
        """(n, points), from standard ones."""
        return self.state_origin[:, None] + self.state[:, None] * states
