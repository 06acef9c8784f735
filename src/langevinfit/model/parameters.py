"""The parameters of a model as named blocks. Nothing else knows their order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from langevinfit.model.tie import Tie
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.constraints import Constraint, Placed

Values = Mapping[str, Floats]  # by the name of the block


class Block(NamedTuple):
    value: Floats
    constraints: tuple[Constraint, ...] = ()
    precision: Floats | float = 0.0  # of a Gaussian prior about zero; a number for each entry alike
    free: bool = True
    parts: int = 1  # of equal size, on each of which the constraints hold
    zeros: Mask | None = None  # entries that stay zero, even in a free block


@dataclass(frozen=True, eq=False)
class Parameters:
    """Blocks in the order in which they stand in the solver's vector.

    A name that is not among them stands for an empty block, so that a caller need not know which
    optional parts a model has.
    """

    blocks: Mapping[str, Block]
    tie: Tie | None = None  # between the blocks "theta" and "D"

    @classmethod
    def of(cls, **values: Floats) -> Parameters:
        """Free blocks with no constraints."""
        return cls({name: Block(value) for name, value in values.items()})

    def __getitem__(self, name: str) -> Floats:
        return self.blocks[name].value if name in self.blocks else np.zeros(0)

    @property
    def values(self) -> Values:
        return {name: block.value for name, block in self.blocks.items()}

    @property
    def vector(self) -> Floats:
        return np.concatenate([block.value for block in self.blocks.values()])

    @property
    def free(self) -> Mask:
        each = (
            np.full(len(b.value), b.free) & (b.zeros is None or ~b.zeros)
            for b in self.blocks.values()
        )
        return np.concatenate([*each])

    @property
    def precision(self) -> Floats:
        """The inverse covariance of the priors."""
        found = np.zeros((self._size, self._size))
        for block, own in zip(self.blocks.values(), self._places.values(), strict=True):
            if np.ndim(block.precision) or block.precision:
                square = (slice(own.start, own.stop),) * 2
                found[square] = np.dot(np.eye(len(own)), block.precision)
        return found

    @property
    def constraints(self) -> list[Placed]:
        return [
            (part, limit)
            for name, block in self.blocks.items()
            if block.constraints
            for part in self.index(name).reshape(block.parts, -1)
            for limit in block.constraints
        ]

    @property
    def ties(self) -> Floats | None:
        """The rows whose product with the vector is zero, if there is a `tie`."""
        return self.tie.gap(self.selector("theta"), self.selector("D")) if self.tie else None

    def tied(self) -> Parameters:
        """With the force's copy of each shared parameter set to the diffusion's."""
        if not self.tie:
            return self
        gap = self.tie.gap(self["theta"], self["D"])
        return self.with_values({"theta": self["theta"] - self.tie.along_theta @ gap})

    def index(self, *names: str) -> Ints:
        """Where these blocks lie in the vector."""
        return np.array([j for name in names for j in self._places.get(name, ())], np.int64)

    def selector(self, *names: str) -> Floats:
        """The matrix that picks these blocks out of the vector."""
        index = self.index(*names)
        found = np.zeros((len(index), self._size))
        found[np.arange(len(index)), index] = 1.0
        return found

    def is_free(self, name: str) -> bool:
        return bool(self[name].size) and self.blocks[name].free

    def at(self, vector: Floats) -> Parameters:
        """The same blocks, with the values in this vector."""
        each = self._places.items()
        return self.with_values({name: vector[own.start : own.stop].copy() for name, own in each})

    def with_values(self, values: Values) -> Parameters:
        """The same blocks, with those of these values that fit one by name and size."""
        blocks = dict(self.blocks)
        for name, value in values.items():
            if name in blocks and len(value) == len(self[name]):
                blocks[name] = Block(value, *blocks[name][1:])
        return Parameters(blocks, self.tie)

    def holding(self, *names: str) -> Parameters:
        return self._changed(names, free=False)

    def freeing(self, *names: str) -> Parameters:
        return self._changed(names, free=True)

    def constrained(self, name: str, *constraints: Constraint) -> Parameters:
        """With these constraints on a block, in place of its own."""
        return self._changed((name,), constraints=constraints)

    def with_prior(self, name: str, precision: Floats | float) -> Parameters:
        return self._changed((name,), precision=precision)

    def _changed(self, names: tuple[str, ...], **fields: Any) -> Parameters:
        own = self.blocks.items()
        return replace(self, blocks={k: b._replace(**fields) if k in names else b for k, b in own})

    @property
    def _size(self) -> int:
        return sum(map(len, self._places.values()))

    @cached_property
    def _places(self) -> dict[str, range]:
        ends = [0, *accumulate(len(block.value) for block in self.blocks.values())]
        return dict(zip(self.blocks, map(range, ends, ends[1:]), strict=True))
