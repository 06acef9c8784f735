"""Evaluation points: states, with the time, inputs and neighbours that go with each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from langevinfit.data.neighbours import Neighbours
from langevinfit.numerics.arrays import Floats, Ints, Mask

_BLOCK_NUMBERS = 1 << 21
DEVIATION = "~"  # opens the name of a track's deviation from the mean of a parameter


class Covariates(NamedTuple):
    """The time, inputs and neighbours of each point, looked up by its row in the data."""

    lookup: Callable[[str, Covariates], Floats]
    rows: Ints
    offset: Floats  # standard time since that row's
    ending: bool = False  # at the very time of a switch, whether to take the value before it
    crowd: Crowd | None = None  # without one, each particle is alone
    deviations: Mapping[str, Floats] = {}  # at each point, by name; one that is absent is zero

    @classmethod
    def given(cls, values: Mapping[str, Floats], points: int) -> Covariates:
        return cls(lambda name, own: values[name][own.rows], np.arange(points), np.zeros(points))

    def value(self, name: str) -> Floats:
        """t, dataset, an input or a deviation, in the user's units."""
        if name.startswith(DEVIATION):
            return self.deviations.get(name, np.zeros(len(self.rows)))
        return self.lookup(name, self)

    def at(self, points: Ints | Mask | slice) -> Covariates:
        own = {name: values[points] for name, values in self.deviations.items()}
        return self._replace(rows=self.rows[points], offset=self.offset[points], deviations=own)

    def later(self, time: Floats | float, ending: bool = False) -> Covariates:
        return self._replace(offset=self.offset + time, ending=ending)


class Points(NamedTuple):
    """Exact states at which a function is evaluated, with their covariates."""

    states: Floats  # (n, points)
    covariates: Covariates

    @property
    def size(self) -> int:
        return self.states.shape[1]

    def at(self, points: Ints | Mask | slice) -> Points:
        return Points(np.ascontiguousarray(self.states[:, points]), self.covariates.at(points))

    def followed_by(self, other: Points) -> Points:
        """These points and then the others, with their covariates but without any neighbours."""
        parts = self.covariates, other.covariates

        def lookup(name: str, own: Covariates) -> Floats:
            return np.concatenate([part.value(name) for part in parts])[own.rows]

        rows = np.arange(self.size + other.size)
        own = {key: np.hstack([part.value(key) for part in parts]) for key in parts[0].deviations}
        covariates = Covariates(lookup, rows, np.zeros(len(rows)), deviations=own)
        return Points(np.hstack([self.states, other.states]), covariates)

    def shifted(self, component: int, distance: float) -> Points:
        shift = distance * np.eye(len(self.states))[:, component, None]
        return Points(self.states + shift, self.covariates)

    def blocks(self, numbers_per_point: int) -> Iterator[slice]:
        size = int(np.clip(_BLOCK_NUMBERS // (numbers_per_point + 1), 64, 16000))
        return (slice(start, start + size) for start in range(0, self.size, size))


class Growth(NamedTuple):
    """How the covariances of a crowd's positions change in the course of a step."""

    middle: Floats  # (rows,), the time after its epoch at which a row has the crowd's `cov`
    own: Floats  # (d, d, rows), the rate at which that grows
    shared: Floats  # (d, d, 1 + links), that of Cov(x_i, x_j) + Cov(x_j, x_i), which starts at zero
    link: Ints  # (slots,), the place in `shared` of each entry of the list of neighbours


class Response(NamedTuple):
    """How the force on each particle depends on its neighbours."""

    slopes: Floats  # (slots, forced, n), dF_i/dz_j for each entry of the list of neighbours
    # (points, forced, forced), the sum over the pairs of tr(F_a'' C F_b'' C), where C is the
    # covariance of their separation. It is left out where it is not known.
    second_order: Floats


@dataclass(frozen=True, eq=False)
class Crowd:
    """The other particles as each one feels them, in standard units.

    At a time s after its `epoch`, a row's particle is at path[0] + path[1] s + path[2] s^2.
    """

    neighbours: Neighbours
    everyone: Covariates  # of every row
    path: Floats  # (3, n, rows)
    cov: Floats  # (n, n, rows), the covariance about it, in the middle of the step
    epoch: Floats  # (rows,), as an offset from the row's time
    growth: Growth | None = None
    response: Response | None = None  # if given, a force that is evaluated adds to it
    cache: dict[Any, Any] = field(default_factory=dict)  # the same, as models lay it out

    @classmethod
    def still(cls, neighbours: Neighbours, everyone: Covariates, states: Floats) -> Crowd:
        n, rows = states.shape
        path = np.concatenate([states[None], np.zeros((2, n, rows))])
        return cls(neighbours, everyone, path, np.zeros((n, n, rows)), np.zeros(rows))

    def input(self, name: str) -> Floats:
        if name not in self.cache:
            self.cache[name] = np.ascontiguousarray(self.everyone.value(name))
        return self.cache[name]
