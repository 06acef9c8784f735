"""The coordinates of the state, and their kinds."""

from dataclasses import dataclass

import numpy as np

from langevinfit.data.detections.arrays import axis_names
from langevinfit.numerics.arrays import Floats

DYNAMICS = ("overdamped", "underdamped")  # without inertia, and with it


@dataclass(frozen=True)
class Layout:
    """The state z holds the positions, then with inertia their velocities, then what is hidden.

    The force and the noise act on the last `n_forced` components. Any before those are positions,
    which only integrate their velocities.
    """

    dim: int  # the number of positions, and of measured coordinates
    inertia: bool = False
    hidden: tuple[str, ...] = ()  # the names of the coordinates that are never measured

    @property
    def dynamics(self) -> str:
        return DYNAMICS[self.inertia]

    @property
    def order(self) -> int:
        """Of the equation of motion; also the number of frames that locate a state."""
        return 1 + self.inertia

    @property
    def size(self) -> int:
        return self.order * self.dim + len(self.hidden)

    @property
    def n_forced(self) -> int:
        return self.dim + len(self.hidden)

    @property
    def forced(self) -> slice:
        return slice(self.size - self.n_forced, self.size)

    @property
    def velocities(self) -> slice:
        """Empty without inertia."""
        return slice(self.dim, self.order * self.dim)

    @property
    def names(self) -> tuple[str, ...]:
        return state_names(self.dim)[: self.order * self.dim] + self.hidden

    def free_noise(self, D: Floats) -> Floats:
        """The covariance that a free particle's state gains in unit time."""
        if not self.inertia:
            return 2 * D
        d = self.dim
        return np.block([[2 / 3 * D[:d, :d], D[:d]], [D[:, :d], 2 * D]])

    def flow(self, states: Floats, force: Floats) -> Floats:
        """dz/dt, (size, points), from the states and the force on them, (n_forced, points)."""
        return np.concatenate([states[self.velocities], force])

    def jacobian(self, force_jacobian: Floats) -> Floats:
        """A = d(dz/dt)/dz, (size, size, ...), from dF/dz, (n_forced, size, ...)."""
        A = np.zeros((self.size, *force_jacobian.shape[1:]))
        positions = np.arange(self.size - self.n_forced)
        A[positions, self.dim + positions], A[self.forced] = 1.0, force_jacobian
        return A


def state_names(dim: int) -> tuple[str, ...]:
    """x, y, ... and then vx, vy, ...; in one dimension, x and v."""
    axes = axis_names(dim)
    return axes + (("v",) if dim == 1 else tuple(f"v{axis}" for axis in axes))
