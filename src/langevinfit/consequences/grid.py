"""Which mesh a motion is solved on. One half as fine gives the errors, its own among them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from langevinfit.consequences.lattice import Jumps, Lattice
from langevinfit.consequences.mesh import Mesh
from langevinfit.consequences.motion import Motion
from langevinfit.consequences.uncertain import Solutions
from langevinfit.numerics.arrays import Floats

LEAKY = 0.02  # with more of the probability on the rim of every box, nothing confines the motion
_MARGINS = 0.0, 0.1, 0.25, 0.5, 1.0  # parts of the data's range, added at each end
_TIGHT = 1e-5  # of the probability on the rim: no wider box is needed
_FEWEST, _USUAL, _MOST = 24, 44, 96  # nodes along an axis of the coarser mesh, in a plane
_ON_A_LINE, _MOST_ON_A_LINE = 512, 32_768
_PECLET = 1.0  # the typical rise over a cell of that mesh
_STEEPEST = 1.2  # times that; past it the mesh's own diffusion escapes the estimate of its error
_TAIL = 1e-8  # of the probability, which a box in a plane may leave out at each end
_POINT = 1e-3  # the width of the one cell of a motion that is free along all axes, in random steps

T = TypeVar("T")


def suits(motion: Motion, crossed: Floats | None = None) -> bool:
    """Whether a mesh can resolve the motion, along at most two axes that matter.

    Those `crossed` by a passage matter too. On a line, a passage is exact on any mesh.
    """
    matters = ~motion.free if crossed is None else ~motion.free | np.isfinite(crossed)
    if motion.layout.size > motion.layout.dim or matters.sum() > 2:
        return False
    if not (held := ~motion.free).any() or (crossed is not None and matters.sum() == 1):
        return True
    spans = np.ptp(motion.box(0.25), axis=0) / np.sqrt(np.diag(motion.typical_D))
    most = _MOST if matters.sum() > 1 else _MOST_ON_A_LINE
    return bool(spans[held].max() * motion.cached(_pace)[held].max() / most < _STEEPEST * _PECLET)


def _pace(motion: Motion) -> Floats:
    """The typical force over the root of D, (d,)."""
    each = [motion.force(motion.sample, s, errors=False)[0] for s in range(motion.n_states)]
    return np.sqrt(motion.shares @ np.mean(np.square(each), axis=1) / np.diag(motion.typical_D))


def mesh_over(motion: Motion, box: Floats, periods: Floats, fineness: int = 1) -> Mesh:
    """An axis on which the box has no width gets a single cell, which wraps.

    The cells are longer where D is larger, which keeps the rates of all jumps positive.
    """
    widths, reach = box[1] - box[0], np.sqrt(np.diag(motion.typical_D))
    wide = widths > 0
    counts, spans = np.ones(len(wide), np.int64), (widths / reach)[wide]
    cell = _PECLET / motion.cached(_pace)[wide].max(initial=1e-300)
    if wide.sum() > 1:
        cell = max(min(np.sqrt(spans.prod()) / _USUAL, cell), spans.max() / _MOST)
        counts[wide] = np.clip(np.round(spans / cell), _FEWEST, _MOST)
    else:
        counts[wide] = np.clip(2 * spans / cell, _ON_A_LINE, _MOST_ON_A_LINE)
    counts = np.where(wide, fineness * counts, 1)
    cell = np.min((widths / reach / counts)[wide]) if wide.any() else _POINT / fineness
    widths = np.where(wide, widths, cell * reach)
    return Mesh.over(np.array([box[0], box[0] + widths]), counts, ~wide | np.isfinite(periods))


def stationary_box(motion: Motion) -> Floats | None:
    """The least box that holds the stationary state, or None if none does. A polynomial may turn
    outward beyond the data, and then the box ends where the density is lowest."""
    found = []
    for margin in _MARGINS:
        box = motion.box(margin)
        box = np.where(motion.free, box.mean(axis=0), box)
        mesh = mesh_over(motion, box, motion.periods)
        if not motion.bounded.any():
            return box
        mass = Lattice(motion, mesh, errors=False)(np.zeros(0)).cells.mass
        found.append((float(mass[mesh.rim].sum()), margin, box))
        if found[-1][0] < _TIGHT:
            return box if (~motion.free).sum() == 1 else _trimmed(motion, box, mesh, mass)
    leak, _, box = min(found)
    return box if leak < LEAKY else None


def _trimmed(motion: Motion, box: Floats, mesh: Mesh, mass: Floats) -> Floats:
    """Without the empty tails, so that the cells can be smaller."""
    ends = np.array(
        [
            np.quantile(own, [_TAIL, 1 - _TAIL], weights=mass, method="inverted_cdf")
            for own in mesh.nodes
        ]
    ).T
    return np.where(motion.bounded, np.clip(ends + np.outer([-1, 1], mesh.step), *box), box)


def solved(
    motion: Motion, meshes: tuple[Mesh, Mesh], outcome: Callable[[Jumps], T]
) -> Solutions[T]:
    """On a mesh, and on one twice as fine."""
    coarse, fine = Lattice(motion, meshes[0]), Lattice(motion, meshes[1], errors=False)
    rough = Solutions.exact(lambda errors: outcome(coarse(errors)), motion.n_errors)
    return Solutions.refined(outcome(fine(np.zeros(0))), rough)


def solutions(motion: Motion) -> Solutions[Jumps]:
    """Of the stationary state."""
    if (box := motion.cached(stationary_box)) is None:
        raise motion.unconfined()
    coarse, fine = (mesh_over(motion, box, motion.periods, k) for k in (1, 2))
    return solved(motion, (coarse, fine), lambda own: own)
