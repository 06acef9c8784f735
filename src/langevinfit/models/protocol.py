"""What a model owes the estimators: F, dF/dstate and dF/dtheta on a block of points.

Arrays have the point index last. The state is x, or x then v: n components for d axes. A model of
the diffusion is the same, with the packed coordinates of D in place of the axes of F.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.models.crowd import Crowd

_BLOCK_NUMBERS = 1 << 21


class When(NamedTuple):
    """Where each point stands in a recording, which settles its time, inputs and neighbours."""

    lookup: Callable[[str, When], Floats]
    rows: Ints
    offset: Floats  # standard time since that row's
    ending: bool = False  # at the very time of a switch, whether to take the value before it
    crowd: Crowd | None = None  # without one, each particle is alone

    @classmethod
    def given(cls, values: Mapping[str, Floats], points: int) -> When:
        return cls(lambda name, when: values[name][when.rows], np.arange(points), np.zeros(points))

    def value(self, name: str) -> Floats:
        """t, dataset or an input, in the user's units."""
        return self.lookup(name, self)

    def at(self, points: Ints | Mask | slice) -> When:
        return self._replace(rows=self.rows[points], offset=self.offset[points])

    def later(self, time: Floats | float, ending: bool = False) -> When:
        return self._replace(offset=self.offset + time, ending=ending)


class Sites(NamedTuple):
    """Sharp points at which a model is evaluated."""

    states: Floats  # (n, points)
    when: When

    @property
    def size(self) -> int:
        return self.states.shape[1]

    def at(self, points: Ints | Mask | slice) -> Sites:
        return Sites(np.ascontiguousarray(self.states[:, points]), self.when.at(points))

    def shifted(self, component: int, distance: float) -> Sites:
        return Sites(
            self.states + distance * np.eye(len(self.states))[:, component, None], self.when
        )

    def blocks(self, numbers_per_point: int) -> Iterator[slice]:
        size = int(np.clip(_BLOCK_NUMBERS // (numbers_per_point + 1), 64, 16000))
        return (slice(start, start + size) for start in range(0, self.size, size))


class Local(NamedTuple):
    """The force and its derivatives, averaged over a Gaussian cloud about each point."""

    value: Floats  # (outputs, points)
    jacobian: Floats  # (outputs, n, points)
    terms: Floats  # (rows, points): the non-zero entries of dF/dtheta, see `Model.entries`


# field(state (n, points), spread (n, n, points), when, terms). The spread is the cloud's covariance
# P, so the force is F + F'' : P / 2 + ... It may be indefinite: a negative part takes noise back
# out. Unless `terms` is true, they may be left empty.
Field = Callable[[Floats, Floats, When, bool], Local]


class Model(ABC):
    """A family of functions in standard `Units`, with well-conditioned parameters of its own."""

    outputs: int
    # Rows (j, output, row): dF[output] / dtheta[j] = terms[row]. Other derivatives are zero.
    entries: Ints
    # The user's parameters are `to_user @ theta`.
    to_user: Floats
    linear: bool = True  # in theta
    curved: bool = True  # False if it is known to be linear in the state

    @property
    def n_params(self) -> int:
        return len(self.to_user)

    @abstractmethod
    def field(self, theta: Floats) -> Field: ...

    def from_user(self, values: Floats) -> Floats:
        return np.asarray(np.linalg.solve(self.to_user, values), np.float64)

    def at(self, theta: Floats, sites: Sites, terms: bool = False) -> Local:
        n = len(sites.states)
        return self.field(theta)(sites.states, np.zeros((n, n, sites.size)), sites.when, terms)

    def values(self, theta: Floats, sites: Sites) -> Floats:
        """(outputs, points), in bounded memory."""
        out = np.empty((self.outputs, sites.size))
        for block in sites.blocks(self.n_params):
            out[:, block] = self.at(theta, sites.at(block)).value
        return out

    def sensitivity(self, theta: Floats, sites: Sites) -> Floats:
        """dF/dtheta in full, (outputs, parameters, points)."""
        dense = np.zeros((self.outputs, self.n_params, sites.size))
        parameter, output, row = self.entries.T
        dense[output, parameter] = self.at(theta, sites, terms=True).terms[row]
        return dense

    def pullback(self, theta: Floats, sites: Sites, weights: Floats) -> Floats:
        """The gradient by theta of sum(weights * F), in bounded memory."""
        gradient, (parameter, output, row) = np.zeros(self.n_params), self.entries.T
        for block in sites.blocks(len(row)):
            sums = weights[:, block] @ self.at(theta, sites.at(block), terms=True).terms.T
            np.add.at(gradient, parameter, sums[output, row])
        return gradient
