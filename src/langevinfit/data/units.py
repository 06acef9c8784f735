"""The units in which estimators work, so that no result depends on the user's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from langevinfit.data.layout import Layout
from langevinfit.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class Units:
    """Standard units. A user's position is `origin + length * x`, and a user's time `time * t`.

    Each property is the size of one standard unit in the user's units.
    """

    layout: Layout
    origin: Floats  # (d,)
    length: Floats  # (d,)
    time: float
    mean_velocity: Floats  # (d,), in the user's units: where models centre their terms in v
    hidden: Floats | None = None  # (2, hidden), their origins and sizes; by default 0 and 1

    @classmethod
    def plain(cls, layout: Layout) -> "Units":
        """The user's own."""
        return cls(layout, np.zeros(layout.dim), np.ones(layout.dim), 1.0, np.zeros(layout.dim))

    @property
    def dim(self) -> int:
        return self.layout.dim

    @cached_property
    def state_origin(self) -> Floats:
        return np.concatenate(
            [np.pad(self.origin, (0, self.dim * self.layout.inertia)), self._hidden[0]]
        )

    @cached_property
    def state(self) -> Floats:
        derivatives = (self.length / self.time**k for k in range(self.layout.order))
        return np.concatenate([*derivatives, self._hidden[1]])

    @property
    def _hidden(self) -> Floats:
        return (
            np.outer([0.0, 1.0], np.ones(len(self.layout.hidden)))
            if self.hidden is None
            else self.hidden
        )

    @property
    def centre(self) -> Floats:
        """The middle of the data, as a standard state."""
        centre, velocities = np.zeros(self.layout.size), self.layout.velocities
        centre[velocities] = self.mean_velocity[: len(centre[velocities])] / self.state[velocities]
        return centre

    @property
    def force(self) -> Floats:
        return self.state[self.layout.forced] / self.time

    @property
    def diffusion(self) -> Floats:
        return np.outer(self.force, self.force) * self.time

    @property
    def area(self) -> Floats:
        return np.outer(self.length, self.length)

    def outputs(self, rank: int) -> Floats:
        """Of a scalar, of a force's axes, or of a diffusion's packed coordinates."""
        if rank == 2:
            size = self.layout.n_forced
            return (self.diffusion * (1 + np.eye(size)))[np.triu_indices(size)]
        return self.force if rank else np.ones(1)

    def user_states(self, states: Floats) -> Floats:
        """(n, points), from standard ones."""
        return self.state_origin[:, None] + self.state[:, None] * states

    def standard_states(self, states: Floats) -> Floats:
        """(n, points), from the user's."""
        return np.ascontiguousarray((states - self.state_origin[:, None]) / self.state[:, None])
