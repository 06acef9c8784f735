"""The wells of the stationary density: where they lie, their barriers, and how long a visit lasts.

The potential is U / kT = -ln p. A well's barrier is the lowest pass that leads to another well.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from langevinfit.consequences.crossings import crossings, verdict
from langevinfit.consequences.mesh import Cells
from langevinfit.consequences.motion import Motion
from langevinfit.consequences.passages import NEAR, mean_time
from langevinfit.consequences.regions import Region
from langevinfit.consequences.stationary import cells
from langevinfit.consequences.uncertain import Solutions, Uncertain
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.results.derived import Derived, cell, table

_CLEAR = 2.0  # standard errors: a lower barrier does not set a well apart
_LOWEST = 0.05  # kT, likewise
_LEVEL_WELLS = 0.005  # kT; wells that differ by less do so by symmetry
_ROUNDING = 1e-6  # of the data's spread
_NOISY = 0.5  # kT, by which a histogram's lowest cell may lie below the true bottom
_MOST_CANDIDATES = 24
_RAREST = 8.0  # kT above the deepest, beyond which a histogram shows only chance


@dataclass(frozen=True, eq=False, repr=False)
class Wells:
    """The peaks of a fit's stationary density that the data set apart, in the order of x.

    Each estimate is a `Derived` in the units of the tracks. Printed, the wells are a table.
    `Fit.derive` knows them as well_0, energy_0, barrier_0 and dwell_time_0, or with several
    coordinates well_x_0, well_y_0 and so on.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
    >>> wells = engine.infer_force(lf.monomials(3)).wells()
    >>> wells.n, wells.barriers.value.shape
    (2, (2,))
    """

    _motion: Motion
    _level: float

    @classmethod
    def of(cls, motion: Motion, level: float) -> Wells:
        """For the package's own use. Raises `InputError` if the motion has no density."""
        motion.in_equilibrium.cached(_Landscape)
        return cls(motion, level)

    @property
    def n(self) -> int:
        """The number of wells."""
        return self._found.bottoms.shape[1]

    @cached_property
    def positions(self) -> Derived:
        """Of the bottom of each: (n,) in one dimension, and else (n, d)."""
        found, units = self._found, self._motion.units
        shape = (self.n, units.dim)[: 1 + (units.dim > 1)]
        own = found.cells.of(
            lambda own: (units.origin + units.length * found.refined(own).T).reshape(shape)
        )
        exact = own.stderr < _ROUNDING * units.length  # as by symmetry
        grain = 10.0 ** np.ceil(np.log10(_ROUNDING * units.length))
        value = np.where(exact, np.round(own.value / grain) * grain + 0.0, own.value)
        return Uncertain(value, own.slopes * ~exact, own.own * ~exact).signed(self._level)

    @cached_property
    def energies(self) -> Derived:
        """The potential at the bottom of each, over that of the deepest, in kT: (n,)."""
        bottoms = self._found.bottoms
        deepest = np.argmin(_potential(self._found.cells.best, bottoms))
        own = self._found.cells.of(lambda own: (U := _potential(own, bottoms)) - U[deepest])
        return own.signed(self._level)

    @cached_property
    def barriers(self) -> Derived:
        """The rise from each to the lowest pass into another, in kT: (n,). Infinite if alone."""
        if (passes := self._found.passes) is None:
            return self._endless
        bottoms = self._found.bottoms
        own = self._found.cells.of(lambda own: _potential(own, passes) - _potential(own, bottoms))
        return own.signed(self._level)

    @cached_property
    def dwell_times(self) -> Derived:
        """The mean time from the bottom of each to any other: (n,). Infinite if alone."""
        if self._found.passes is None:
            return self._endless
        regions = self._regions
        each = [
            mean_time(self._motion, own.centre, regions[:k] + regions[k + 1 :], self._level)
            for k, own in enumerate(regions[: self.n])
        ]
        value, stderr, low, high = np.transpose([(o.value, o.stderr, o.low, o.high) for o in each])
        return Derived(value, stderr, low, high, self._level)

    @property
    def seen(self) -> Ints:
        """How often the tracks went from each to another: (n,)."""
        return self._crossings[0]

    @property
    def predicted(self) -> Floats:
        """The same in simulations of the fit, with the recording's frames and noise: (n,)."""
        return self._crossings[1]

    def to_dict(self) -> dict[str, Any]:
        """The wells as plain numbers and lists.

        Returns a dict by the names of the attributes. Each estimate is as `Derived.to_dict` has it.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> engine.infer_force(lf.monomials(3)).wells().to_dict()["n"]
        2
        """
        names = "positions", "energies", "barriers", "dwell_times"
        predicted = [None if np.isnan(own) else own for own in self.predicted.tolist()]
        counts = {"seen": self.seen.tolist(), "predicted": predicted}
        return {"n": self.n} | {name: getattr(self, name).to_dict() for name in names} | counts

    def as_table(self, times: bool = True, counts: bool = True) -> list[str]:
        """The table, with or without the dwell times and the counts of crossings."""
        layout, unit = self._motion.layout, self._motion.fit.data.source.outline
        length, time = (f" ({own})" if own else "" for own in (unit.length_unit, unit.time_unit))
        places = self.positions[:, None] if layout.dim == 1 else self.positions
        columns: dict[str, Any] = {
            layout.names[a] + length: _cells(places[:, a]) for a in range(layout.dim)
        }
        if self._found.passes is None:
            return table("Well", columns, self.n)
        if np.max(self.energies.high) > _LEVEL_WELLS:
            columns["U (kT)"] = _cells(self.energies)
        columns["Barrier (kT)"], said = self.barriers, []
        if times:
            columns[f"Dwell time{time}"] = self.dwell_times
            said += ["A visit ends three quarters of the way to another well."] * (layout.dim > 1)
        if counts and not self._motion.fit.estimate.model.population:  # each has wells of its own
            columns["Exits seen"] = [str(own) for own in self.seen]
            if np.isfinite(self.predicted).all():
                columns["predicted"] = [f"{own:.1f}" for own in self.predicted]
            said += dict.fromkeys(filter(None, map(verdict, self.seen, self.predicted)))
        return table("Well", columns, self.n) + said

    def __repr__(self) -> str:
        return "\n".join(self.as_table())

    @property
    def _found(self) -> _Landscape:
        return self._motion.in_equilibrium.cached(_Landscape)

    @property
    def _endless(self) -> Derived:
        far = np.full(self.n, np.inf)
        return Derived(far, far, far, far, self._level)

    @cached_property
    def _regions(self) -> list[Region]:
        """Of the wells, and then of the images of one that is alone on a ring or a torus."""
        motion, d = self._motion, self._motion.layout.dim
        centres, periods = (
            self.positions.value.reshape(self.n, d),
            motion.periods * motion.units.length,
        )
        if self.n == 1:
            turns = product(*([0, period] if np.isfinite(period) else [0] for period in periods))
            centres, periods = centres + np.array([*turns]), 2 * periods
        # Distances count in random steps, which knows no units. Its size is that of the user's.
        values, axes = np.linalg.eigh(motion.fit.D)
        metric = axes / np.sqrt(values / np.exp(np.log(values).mean())) @ axes.T
        points = [Region(own, 0.0, periods, metric) for own in centres]
        gap = min(np.delete(own.distance(centres.T), k).min() for k, own in enumerate(points))
        return [own._replace(radius=NEAR * gap * (d > 1)) for own in points]

    @cached_property
    def _crossings(self) -> tuple[Ints, Floats]:
        if self._found.passes is None:
            return np.zeros(self.n, np.int64), np.zeros(self.n)
        seen, predicted = (own.sum(axis=1) for own in crossings(self._motion, self._regions))
        return seen.reshape(-1, self.n).sum(axis=0), predicted.reshape(-1, self.n).sum(axis=0)


class _Landscape:
    """The bottoms of the wells and the pass from each, as (d, wells) in standard units."""

    def __init__(self, motion: Motion) -> None:
        self.cells: Solutions[Cells] = cells(motion)
        self._mesh, self._U = self.cells.best.mesh, self.cells.best.potential
        nodes, kept = self._mesh.nodes, list[int]()
        for node in self._minima(motion):
            if not kept or self._is_clear(node, self._pass(node, kept)):
                kept.append(node)
        turns = bool(self._mesh.wraps.any()) and self._is_clear(kept[0], self._pass(kept[0], []))
        kept.sort()
        self.bottoms, self.passes = nodes[:, kept], None
        finer = self.refined(self.cells.best)
        rise = _potential(self.cells.best, finer) - _potential(self.cells.best, self.bottoms)
        most = _NOISY if self.cells.best.counted else _LOWEST
        self.bottoms = np.where(rise < most, finer, self.bottoms)  # it is jagged where D vanishes
        if len(kept) > 1 or turns:
            self.passes = nodes[:, [self._pass(own, [k for k in kept if k != own]) for own in kept]]

    def refined(self, own: Cells) -> Floats:
        """The bottoms after a step of Newton's method, with the curvature of the best solution."""
        steps = np.diag(self._mesh.step * (3 if own.counted else 1))[..., None]

        def slope(solution: Cells, x: Floats) -> Floats:
            return np.array(
                [_potential(solution, x + h) - _potential(solution, x - h) for h in steps]
            )

        x, best = self.bottoms, self.cells.best
        bend = np.array([slope(best, x + h) - slope(best, x - h) for h in steps]).T / 2
        move = (np.linalg.pinv(bend) @ slope(own, x).T[..., None])[..., 0].T
        return x - steps[..., 0] @ np.clip(move, -1.0, 1.0)  # no further than the curvature holds

    def _minima(self, motion: Motion) -> list[int]:
        """The nodes among the data that are no higher than their neighbours, deepest first."""
        from scipy.ndimage import minimum_filter

        mesh, U, (low, high) = self._mesh, self._U, motion.box(0.0)
        modes: Any = ["wrap" if wraps else "nearest" for wraps in mesh.wraps]
        lowest = minimum_filter(U.reshape(mesh.shape), 3, mode=modes).ravel() == U
        among = np.all((low <= mesh.nodes.T) & (high >= mesh.nodes.T), axis=1)
        found = np.flatnonzero(
            lowest & among & (U.min() + (_RAREST if self.cells.best.counted else np.inf) > U)
        )
        return found[np.argsort(U[found])][:_MOST_CANDIDATES].tolist() or [int(U.argmin())]

    def _pass(self, node: int, others: list[int]) -> int:
        """The highest node on the lowest way to any of the others, or round to the node itself."""
        from scipy.ndimage import label

        mesh, order = self._mesh, np.argsort(self._U, kind="stable")
        tiles = np.where(mesh.wraps, 3, 1)
        ranks = np.tile(np.argsort(order).reshape(mesh.shape), tiles)
        here = tuple(mesh.indices[:, node] + mesh.wraps * mesh.shape)
        goals = np.tile(np.isin(np.arange(mesh.size), others or [node]).reshape(mesh.shape), tiles)
        goals[here] = False
        low, high = int(ranks[here]), mesh.size - 1
        while low < high:
            lakes = label(ranks <= (middle := (low + high) // 2), np.ones((3,) * len(tiles)))[0]
            low, high = (low, middle) if np.any(lakes[goals] == lakes[here]) else (middle + 1, high)
        return int(order[low])

    def _is_clear(self, node: int, top: int) -> bool:
        x = self._mesh.nodes[:, [node, top]]
        rise = self.cells.of(lambda own: np.diff(_potential(own, x))[0])
        return bool(rise.value > np.maximum(_CLEAR * rise.stderr, _LOWEST))


def _cells(numbers: Derived) -> list[str]:
    return [cell(numbers[k]) or "0" for k in range(len(numbers.value))]


def _potential(own: Cells, x: Floats) -> Floats:
    return -np.log(np.maximum(own.density(x), 1e-300))
