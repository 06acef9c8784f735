"""A regular mesh of positions, and the density and the current on it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from langevinfit.numerics.arrays import Floats, Ints, Mask

_PAD = 8  # nodes beyond the ends, over which a spline forgets them
_FAINTEST = 1e-100  # of the largest density


class Mesh(NamedTuple):
    """In standard units. Each node is the middle of a cell."""

    first: Floats  # (d,), the first node
    step: Floats  # (d,)
    shape: tuple[int, ...]
    wraps: Mask  # (d,), whether the last node along an axis is followed by the first

    @classmethod
    def over(cls, box: Floats, counts: Ints, wraps: Mask) -> Mesh:
        """Cells that fill the box, (2, d)."""
        step = (box[1] - box[0]) / counts
        return cls(box[0] + step / 2, step, tuple(map(int, counts)), wraps)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def indices(self) -> Ints:
        """Of each node, (d, nodes)."""
        return np.indices(self.shape).reshape(len(self.shape), -1)

    @property
    def nodes(self) -> Floats:
        return self.first[:, None] + self.step[:, None] * self.indices

    @property
    def rim(self) -> Mask:
        """The nodes in the outer twentieth of an axis that does not wrap."""
        shape = np.array(self.shape)[:, None]
        inward = np.minimum(self.indices, shape - 1 - self.indices)
        return np.any((inward < shape / 20)[~self.wraps], axis=0)

    def through(self, x: Floats) -> Mesh:
        """Shifted by less than a cell, so that a node lies at x."""
        return self._replace(first=x - np.round((x - self.first) / self.step) * self.step)

    def places(self, x: Floats) -> Floats:
        """Positions, (d, points), in cells from the first node."""
        found, shape = (x.T - self.first) / self.step, np.array(self.shape)
        return np.where(self.wraps, (found + 0.5) % shape - 0.5, found).T

    def holds(self, x: Floats) -> Mask:
        places = self.places(x).T
        return np.all((places >= -0.5) & (places <= np.array(self.shape) - 0.5), axis=1)

    def nearest(self, x: Floats) -> Ints:
        """The node of each position."""
        return np.ravel_multi_index(tuple(np.rint(self.places(x)).astype(int)), self.shape, "clip")

    def interpolated(self, values: Floats, x: Floats) -> Floats:
        """From values at the nodes, by a cubic spline."""
        from scipy.ndimage import map_coordinates

        values = values.reshape(self.shape)
        for axis, wraps in enumerate(self.wraps):
            pads = [(_PAD * (own == axis),) * 2 for own in range(len(self.shape))]
            values = np.pad(values, pads, "wrap" if wraps else "edge")
        return map_coordinates(values, self.places(x) + _PAD, mode="nearest")


class Cells(NamedTuple):
    """A stationary state on a mesh."""

    mesh: Mesh
    mass: Floats  # (nodes,), the probability of each cell
    flow: Floats  # (d, nodes), that times the velocity of the current
    counted: bool = False  # whether it is a histogram, whose empty cells have no logarithm

    @property
    def potential(self) -> Floats:
        """Minus the logarithm of the density at each node."""
        least = self.mass.max() * _FAINTEST
        return np.log(self.mesh.step.prod()) - np.log(np.maximum(self.mass, least))

    def density(self, x: Floats) -> Floats:
        """At (d, points). It is zero outside the mesh."""
        if self.counted:
            return np.maximum(self._between(self.mass, x), 0.0)
        return np.exp(-self.mesh.interpolated(self.potential, x)) * self.mesh.holds(x)

    def current(self, x: Floats) -> Floats:
        return np.array([self._between(own, x) for own in self.flow])

    def volume(self, share: float) -> float:
        """Of the smallest region that holds this share of the probability."""
        total = np.append(0.0, np.cumsum(-np.sort(-np.maximum(self.mass, 0.0))))
        cells = np.interp(share * total[-1], total, np.arange(len(total)))
        return float(cells * self.mesh.step.prod())

    def _between(self, values: Floats, x: Floats) -> Floats:
        mesh = self.mesh
        return mesh.interpolated(values, x) * mesh.holds(x) / mesh.step.prod()
