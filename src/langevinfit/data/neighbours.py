"""Which particles are near each other in each frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from langevinfit.checks import as_numbers, positive_number, whole_number
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints

MAX_PAIRS = 200_000_000
_ROWS_PER_TREE = 20_000


def in_box(positions: Floats, sides: Floats) -> Floats:
    """Wrapped along each axis whose side is not 0."""
    return np.where(sides, positions % np.where(sides, sides, 1.0), positions)


class Geometry(NamedTuple):
    """Distances are taken over the first `len(box)` coordinates."""

    box: tuple[float, ...]  # the period along each; 0 where there is none
    cutoff: float  # infinite for all pairs

    @classmethod
    def of(cls, space: Any, box: Any, cutoff: Any) -> Geometry:
        if whole_number(space, "The number of spatial coordinates") > 3:
            remedy = "Use fewer, or in Python say how many with space=."
            raise InputError(f"Distances take at most 3 coordinates. {remedy}")
        sides = as_numbers(np.nan if box is None else box, "box")
        if sides.shape not in ((), (space,)) or np.any((sides <= 0) | np.isinf(sides)):
            raise InputError(
                f"box must be a positive number, or {space} of them, with None for an open axis."
            )
        reach = np.inf if cutoff is None else positive_number(cutoff, "cutoff")
        return cls(tuple(np.nan_to_num(np.broadcast_to(sides, space)).tolist()), reach)

    @staticmethod
    def shared(geometries: Sequence[Geometry]) -> Geometry | None:
        """The one that reaches farthest."""
        if len({geometry.box for geometry in geometries}) > 1:
            raise InputError("All the pair terms of a model need the same box and space.")
        return max(geometries, default=None)

    def shortest(self, apart: Floats) -> Floats:
        """Separations (..., space) to the nearest periodic image."""
        sides = np.array(self.box)
        return apart - sides * np.round(apart / np.where(sides, sides, 1.0))


@dataclass(frozen=True, eq=False)
class Neighbours:
    """Those of row i are the rows `other[first[i]:first[i + 1]]`."""

    first: Ints
    other: Ints
    nearest: float  # the least distance in the data
    farthest: float  # a bound on the greatest that is listed

    @classmethod
    def find(cls, positions: Floats, frame: Ints, geometry: Geometry, skin: float) -> Neighbours:
        """Pairs of one frame within the cutoff and a `skin`. A row with NaN has no neighbours."""
        from scipy.sparse import csr_array
        from scipy.spatial import cKDTree

        sides, rows = np.array(geometry.box), np.flatnonzero(np.isfinite(positions).all(axis=1))
        rows = rows[np.argsort(frame[rows], kind="stable")]
        extent = np.where(sides, sides / 2, np.ptp(positions[rows], axis=0) if rows.size else 0.0)
        reach = min(geometry.cutoff + skin, 1.001 * float(np.linalg.norm(extent))) or 1.0
        # Frames are laid side by side along one more axis, and searched together.
        starts = np.unique(np.searchsorted(frame[rows], frame[rows][::_ROWS_PER_TREE]))
        found, nearest = [np.zeros((0, 2), np.int32)], reach
        for part in np.split(rows, starts[1:]) if rows.size else ():
            inside = in_box(positions[part], sides)
            inside[(inside == sides) & (sides > 0)] = 0.0
            points = np.column_stack([inside, 2 * reach * (frame[part] - frame[part[0]])])
            tree = cKDTree(points, boxsize=np.append(sides, 0.0), balanced_tree=False)
            probes = points[:: len(part) // 50 + 1]
            sample = tree.query_ball_point(probes, reach, return_length=True)
            if (np.mean(sample) - 1) * len(rows) > MAX_PAIRS:
                raise InputError(
                    f"There would be over {MAX_PAIRS:,} pairs. Give a cutoff, or a shorter one."
                )
            pairs = part[tree.query_pairs(reach, output_type="ndarray")]
            apart = geometry.shortest(positions[pairs[:, 0]] - positions[pairs[:, 1]])
            nearest = np.sqrt(np.einsum("ka,ka->k", apart, apart).min(initial=nearest**2))
            found.append(pairs.astype(np.int32))
        i, j = np.concatenate(found).T
        links = np.ones(2 * len(i), bool), (np.append(i, j), np.append(j, i))
        graph = csr_array(links, shape=(len(positions),) * 2)
        indices = graph.indptr.astype(np.int64), graph.indices.astype(np.int32, copy=False)
        return cls(*indices, nearest, reach)
