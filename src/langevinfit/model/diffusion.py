"""The diffusion of a model: a constant matrix, or a function of the state."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from langevinfit.data.points import Points
from langevinfit.model.parameters import Block, Values
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import add_terms, per_point
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.constraints import Cone
from langevinfit.terms.functions.function import Field, Function

_FLOOR = 1e-7  # of the typical D
KEPT = 0.1  # one step of the solver keeps at least this part of D


class StepDiffusion(NamedTuple):
    """A D that holds over whole steps. If it differs between them, it has packed derivatives."""

    D: Floats  # (d, d) or (d, d, points)
    slopes: Any = None  # (coordinates, parameters, points)
    gradient: Floats | None = None  # (coordinates, n, points), by the state that a step leaves


class DiffusionField(NamedTuple):
    """A function for D at given parameters, as the discretiser follows it within a step."""

    function: Function
    field: Field
    typical: Floats  # (d, d)

    def weigh(self, response: Floats, packed: Floats, terms: Floats) -> tuple[Floats, Floats]:
        """A covariance and its derivatives by the parameters of D.

        `response` is that of the covariance to each coordinate of D, (N, N, coordinates, points).
        """
        size, _, coordinates, points = response.shape
        slopes = np.zeros((size * size, self.function.n_params, points))
        add_terms(slopes, response.reshape(-1, coordinates, points), terms, self.function.entries)
        value = np.einsum("ijmk,mk->ijk", response, self.positive(packed))
        return value, slopes.reshape(size, size, -1, points)

    def positive(self, packed: Floats) -> Floats:
        """The nearest positive values: a Gaussian may reach to where the function is negative."""
        floor = _FLOOR * self.typical
        if not (bad := symmetric.indefinite(packed, symmetric.pack(floor))).size:
            return packed
        packed, excess = packed.copy(), symmetric.unpack(packed[:, bad]).T - floor
        packed[:, bad] = symmetric.pack((symmetric.clip(excess) + floor).T)
        return packed


@dataclass(frozen=True, eq=False)
class Diffusion:
    """A constant matrix, packed in the block "D". The other kinds of diffusion extend it.

    Derivatives are by the parameters of all its blocks, in their order.
    """

    dim: int  # the number of forced components
    _: KW_ONLY
    hidden: int = 0  # the last of those, each with a noise of its own

    @property
    def varies(self) -> bool:
        """Whether D differs from one point of the data to another."""
        return False

    def blocks(self) -> dict[str, Block]:
        _, a, b = symmetric.pairs(self.dim).T
        zeros = (a != b) & (b >= self.dim - self.hidden)
        return {"D": Block(np.zeros(len(a)), (Cone(KEPT),), zeros=zeros)}

    def typical(self, values: Values) -> Floats:
        """A constant of about its size, (d, d)."""
        return symmetric.unpack(values["D"])

    def over_steps(self, values: Values, states: Floats, derivatives: bool = True) -> StepDiffusion:
        """The D that holds over a step from each state. Unwanted `derivatives` may be absent."""
        return StepDiffusion(self.typical(values))

    def field(self, values: Values) -> DiffusionField | None:
        """If D changes within a step, this takes the place of `over_steps`."""
        return None

    def at(self, values: Values, points: Points) -> Floats:
        """(d, d, points)"""
        return per_point(self.typical(values), points.size)


@dataclass(frozen=True, eq=False)
class FunctionDiffusion(Diffusion):
    """The user's model of D. The block "D" holds the parameters of its function."""

    function: Function
    scale: Floats  # (d, d), the constant D of the fit before
    is_constant: bool  # whether the function has no variable at all

    @property
    def varies(self) -> bool:
        return not self.is_constant

    def blocks(self) -> dict[str, Block]:
        return {"D": Block(np.zeros(self.function.n_params))}

    def typical(self, values: Values) -> Floats:
        return self.scale

    def field(self, values: Values) -> DiffusionField:
        return DiffusionField(self.function, self.function.field(values["D"]), self.scale)

    def at(self, values: Values, points: Points) -> Floats:
        packed = np.nan_to_num(self.function.values(values["D"], points))
        return symmetric.unpack(self.field(values).positive(packed))

    def summed(self, values: Values, points: Points) -> tuple[Floats, Floats]:
        """The sum of the packed D over these points, and its derivatives."""
        each = (per_point(row, points.size) for row in np.eye(self.function.outputs))
        slopes = np.array([self.function.pullback(values["D"], points, row) for row in each])
        return symmetric.pack(self.at(values, points).sum(axis=-1)), slopes
