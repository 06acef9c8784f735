"""What a pair kernel multiplies, and between which particles it acts."""

from typing import NamedTuple

import numpy as np

from langevinfit.data.layout import state_names
from langevinfit.data.neighbours import Geometry
from langevinfit.data.points import Points
from langevinfit.expressions.program import Program
from langevinfit.expressions.tree import Expr
from langevinfit.numerics.arrays import Floats, Ints, Mask

RADIAL, ALIGNING, TURNING = KINDS = "radial", "aligning", "turning"


class Coupling(NamedTuple):
    """F_i = sum over j of k(r) g, with g = (x_i - x_j) / r, v_j - v_i or sin(angle_j - angle_i)."""

    kind: str
    geometry: Geometry
    types: str = ""  # the input that tells the kinds of particle apart
    on: float = 0.0
    by: float = 0.0
    mutual: bool = False

    @property
    def space(self) -> int:
        return len(self.geometry.box)

    @property
    def axes(self) -> slice:
        """The axes on which the force acts. A heading comes right after the position."""
        return slice(self.space, self.space + 1) if self.kind == TURNING else slice(self.space)

    @property
    def label(self) -> str:
        arrow = "<->" if self.mutual else "<-"
        return self.kind + f" {self.on:g}{arrow}{self.by:g}" * bool(self.types)

    def carried(self, dim: int) -> slice:
        """The components of the state, besides the position, that it compares."""
        return {RADIAL: slice(0), ALIGNING: slice(dim, dim + self.space)}.get(self.kind, self.axes)

    def variables(self, dim: int) -> set[str]:
        names = state_names(dim)
        return {*names[: self.space], *names[self.carried(dim)], *[self.types] * bool(self.types)}

    def acts(self, own: Floats, other: Floats) -> Mask:
        forward, back = (own == self.on) & (other == self.by), (own == self.by) & (other == self.on)
        return forward | (back & self.mutual)


class Pair(NamedTuple):
    coupling: Coupling
    kernel: Expr  # in r

    def direct(self, points: Points, dim: int) -> Floats:
        """Sum the pair force directly, (dim, points), with no averaging and in the user's units.

        The points must be the rows of their own crowd.
        """
        states, crowd, coupling = points.states, points.covariates.crowd, self.coupling
        assert crowd is not None
        i: Ints = np.repeat(points.covariates.rows, np.diff(crowd.neighbours.first))
        j, carried = crowd.neighbours.other, states[coupling.carried(dim)]
        apart = coupling.geometry.shortest((states[:, i] - states[:, j])[: coupling.space].T).T
        r, change = np.linalg.norm(apart, axis=0), carried[:, j] - carried[:, i]
        acts = r < coupling.geometry.cutoff
        if coupling.types:
            acts &= coupling.acts(crowd.input(coupling.types)[i], crowd.input(coupling.types)[j])
        weight = np.where(acts, Program([self.kernel])({"r": r}, len(r))[0], 0.0)
        directions = {RADIAL: apart / np.maximum(r, 1e-300), TURNING: np.sin(change)}
        forces, out = weight * directions.get(coupling.kind, change), np.zeros((dim, points.size))
        out[coupling.axes] = [np.bincount(i, force, points.size) for force in forces]
        return out
