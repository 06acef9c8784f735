"""What a model owes the estimators: F, dF/dstate and dF/dtheta on a block of points.

Arrays have the point index last. The state is x, or x then v: n components for d axes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from langevinfit.arrays import Floats, Ints
from langevinfit.models.units import Units


class Local(NamedTuple):
    """The force and its derivatives, averaged over a Gaussian cloud about each point."""

    force: Floats  # (d, points)
    jacobian: Floats  # (d, n, points)
    terms: Floats  # (rows, points): the non-zero entries of dF/dtheta, see `Model.entries`


# field(state (n, points), spread (n, n, points)). The spread is the cloud's covariance P, so the
# force is F + F'' : P / 2 + ... It may be indefinite: a negative part takes noise back out.
Field = Callable[[Floats, Floats], Local]


class Model(Protocol):
    """A family of forces in standard `Units`, with well-conditioned parameters of its own."""

    # Rows (j, axis, row): dF[axis] / dtheta[j] = terms[row]. Other derivatives are zero.
    entries: Ints
    # The user's parameters are `to_user @ theta`.
    to_user: Floats

    def field(self, theta: Floats) -> Field: ...


class PSF(ABC):
    """A parametric state function: a force F(x, v; theta) in the user's units."""

    @property
    @abstractmethod
    def param_names(self) -> tuple[str, ...]: ...

    @abstractmethod
    def __call__(self, x: Floats, v: Floats | None = None, *, theta: Floats) -> Floats:
        """The force at each point, (points, d)."""

    @abstractmethod
    def standardised(self, units: Units) -> Model:
        """The same family in the given units, or an `InputError` if it does not suit them."""


def at_points(model: Model, theta: Floats, state: Floats) -> Local:
    """The model at sharp points, with no cloud."""
    state = np.ascontiguousarray(state)
    return model.field(theta)(state, np.zeros((len(state), *state.shape)))


def sensitivity(model: Model, local: Local) -> Floats:
    """dF/dtheta in full, (d, parameters, points)."""
    dim, points = local.force.shape
    dense = np.zeros((dim, len(model.to_user), points))
    parameter, axis, row = model.entries.T
    dense[axis, parameter] = local.terms[row]
    return dense
