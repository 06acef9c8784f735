"""Overdamped motion as jumps between the nodes of a mesh, after Scharfetter and Gummel.

Write D = s S with det S = 1. The current is then S (a - grad)(s p), with the slope
a = D^-1 F - S^-1 div S. S is split into directions e of the mesh, each with a weight w. If r is the
integral of a along an edge, the rate of the jump is w s r / (1 - exp(-r)). That solves the current
along the edge exactly, so in one dimension it is a quadrature, and in any it keeps detailed balance
where the equation has it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import exprel

from langevinfit.consequences.mesh import Cells, Mesh
from langevinfit.consequences.motion import Motion, shares_of
from langevinfit.consequences.regimes import NEVER
from langevinfit.consequences.regions import Region
from langevinfit.consequences.relaxation import Relaxation
from langevinfit.consequences.uncertain import with_errors
from langevinfit.data.units import Units
from langevinfit.errors import InputError
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints, Mask

_FLOOR = 1e-3  # of the typical D: where a model of D falls below, no motion gets far
_BLEND = 0.02  # keeps the weights of both diagonals smooth where an entry of D changes sign
_STEEPEST = 200.0  # rise against a jump, which keeps its rate from underflowing
_STAY = 100.0  # times the recording's duration, over which the data's density is let settle
_KRYLOV = 20  # vectors for each axis; the spectrum is then right to about five digits


@dataclass(frozen=True, eq=False)
class Jumps:
    """A Markov chain whose sites are the nodes in each state. Arrays are over its jumps, and the
    second half of those reverses the first."""

    mesh: Mesh
    sites: int
    source: Ints
    target: Ints
    way: Floats  # (d, jumps), how far each moves the position
    scale: Floats  # the rate is scale * rise / (1 - exp(-rise))
    rise: Floats
    usual: Ints  # in each state, a site at which the density is high
    shares: Floats  # of the states

    @cached_property
    def rates(self) -> Floats:
        return self.scale / exprel(np.minimum(-self.rise, _STEEPEST))

    @cached_property
    def mass(self) -> Floats:
        """The stationary probability of each site. Each population is solved on its own."""
        apart = not np.any(self._real & ~self.way.any(axis=0))
        pinned = self.usual if apart else self.usual[[self.shares.argmax()]]
        own = replace(self, scale=self.scale * self._real)
        solve, _ = own._solver(np.sum([self._leak(site) for site in pinned], axis=0))
        found = solve(1.0 * np.isin(np.arange(self.sites), pinned), "T").reshape(
            len(self.shares), -1
        )
        return np.maximum(found * (self.shares / found.sum(axis=1))[:, None], 1e-300).ravel()

    @property
    def cells(self) -> Cells:
        node, size = self.source % self.mesh.size, self.mesh.size
        moved = self._net * self.way / 2
        flow = np.array([np.bincount(node, own, size) for own in moved], float)
        return Cells(self.mesh, self.mass.reshape(-1, size).sum(axis=0), flow)

    @property
    def velocity(self) -> Floats:
        """The mean of dx/dt, (d,)."""
        return self.way @ self._net / 2

    @property
    def entropy_production(self) -> float:
        """Schnakenberg's sum of each edge's current times its affinity."""
        return float(self._net @ self._affinity / 2)

    def irreversible(self) -> Floats:
        """A vector whose square is that, with an entry for each edge."""
        flux, affinity = self._flux, self._affinity
        larger = np.maximum(np.abs(flux), np.abs(self._reversed(flux)))
        return (affinity * np.sqrt(larger * exprel(-np.abs(affinity))))[: len(flux) // 2]

    def relaxation(self, confined: Mask) -> Relaxation:
        """By Galerkin's method on a Krylov space of the inverse generator."""
        mesh, root, velocity = self.mesh, np.sqrt(self.mass), self.velocity
        drift, after = (
            np.array([np.bincount(site, weights * own, self.sites) for own in self.way])
            for site, weights in ((self.source, self.rates), (self.target, self._flux))
        )
        D = self.way**2 @ self._flux / 2
        slowest = np.max(
            D / (mesh.step * np.maximum(mesh.shape, 1e6 * (np.array(mesh.shape) == 1))) ** 2
        )
        solve, generator = self._solver(np.full(self.sites, slowest))
        positions = np.tile(mesh.nodes[confined], self.sites // mesh.size)
        basis, block = root[None], [*positions, *drift]
        for _ in range(_KRYLOV):
            known = len(basis)
            for own in block:
                basis = _extended(basis, own * root)
            block = [solve(own / root) for own in basis[known:][-len(D) :]]
        functions = basis[1:] / root
        K = (functions * self.mass) @ (generator @ functions.T)
        return Relaxation.of(
            K, basis[1:] @ (drift * root).T, functions @ after.T, D, velocity, confined
        )

    @np.errstate(all="ignore")
    def passage(self, start: Floats, targets: Sequence[Region], units: Units) -> Floats:
        """From the node at `start`: the mean time to reach any target, then the chance of each.

        A jump that would enter a target is cut short there. The time is split into excursions from
        the start, so that no digits cancel however rare the passage.
        """
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        mesh, length = self.mesh, units.length[:, None]
        x = (units.origin[:, None] + length * mesh.nodes)[:, self.source % mesh.size]
        entries = np.array([own.entry(x, length * self.way) for own in targets])
        ends, part = np.isfinite(entries).any(axis=0), np.clip(entries.min(axis=0), 1e-9, 1.0)
        cut = self.scale / part / exprel(np.minimum(-self.rise * part, _STEEPEST))
        exits = [
            np.bincount(self.source, cut * (ends & (entries.argmin(axis=0) == k)), self.sites)
            for k in range(len(targets))
        ]
        sites = mesh.nearest(start[:, None])[0] + np.arange(0, self.sites, mesh.size)
        weights = self.mass[sites] / self.mass[sites].sum() if len(sites) > 1 else np.ones(1)
        home, going = int(sites[weights.argmax()]), replace(self, scale=self.scale * ~ends)
        # What lies behind a target is never reached, and may never be left.
        links = coo_array(
            (np.ones(np.sum(~ends)), (self.source[~ends], self.target[~ends])), (self.sites,) * 2
        )
        parts = connected_components(links, directed=False)[1]
        loss = (
            np.sum(exits, axis=0) + (leak := self._leak(home)) + (parts != parts[home]) * leak.max()
        )
        *found, back = going._solver(loss)[0](
            np.column_stack([np.ones(self.sites), *exits, leak])
        ).T
        first = np.array(found)
        whole = first[:, sites] + np.outer(first[:, home] / first[1:, home].sum(), back[sites])
        if not 0 < whole[0] @ weights < np.exp(_STEEPEST):
            raise _too_rare()
        return whole @ weights

    def peaks(self, mass: Floats, time: float) -> Ints:
        """The site of each state at which the density is highest, after `mass` has settled."""
        found = self._solver(np.full(self.sites, 1 / time))[0](mass, "T").reshape(
            -1, self.mesh.size
        )
        return found.argmax(axis=1) + np.arange(0, self.sites, self.mesh.size)

    @cached_property
    def _flux(self) -> Floats:
        return self.mass[self.source] * self.rates

    @cached_property
    def _net(self) -> Floats:
        return self._flux - self._reversed(self._flux)

    @cached_property
    def _affinity(self) -> Floats:
        logs = np.log(self.mass)[self.source] + np.log(np.abs(self.scale) + 1e-300)
        return (logs - self._reversed(logs) + self.rise) * self._real

    @cached_property
    def _real(self) -> Mask:
        """The jumps, less the switches that stand for none."""
        fastest = np.maximum(self.scale, self._reversed(self.scale))
        return self.way.any(axis=0) | (fastest > 2 * NEVER)

    def _reversed(self, values: Floats) -> Floats:
        return np.roll(values, len(values) // 2)

    def _leak(self, site: int) -> Floats:
        """A loss at one site, which makes the generator regular."""
        return (np.arange(self.sites) == site) * (
            np.abs(self.rates[self.source == site]).sum() or 1.0
        )

    def _solver(self, loss: Floats) -> tuple[Any, Any]:
        """What solves (loss - generator) u = b, and the generator."""
        from scipy.sparse import coo_array, diags_array
        from scipy.sparse.linalg import splu

        rates = self.rates * (self.source != self.target)
        generator = coo_array((rates, (self.source, self.target)), (self.sites,) * 2).tocsc()
        generator = generator - diags_array(np.bincount(self.source, rates, self.sites) + 0.0)
        system = (diags_array(loss) - generator).tocsc()
        try:
            factors = splu(system, "MMD_AT_PLUS_A", 0.01, options={"SymmetricMode": True})
        except RuntimeError:  # it is singular to rounding
            raise _too_rare() from None
        return factors.solve, generator


class Lattice:
    """A motion on a mesh. Call it with the errors of the parameters, for its `Jumps`.

    The force and D are taken at the nodes and halfway between them, for Simpson's rule.
    """

    def __init__(self, motion: Motion, mesh: Mesh, errors: bool = True) -> None:
        self._motion, self._mesh, d = motion, mesh, len(mesh.shape)
        shape = tuple(2 * n if n > 1 else 1 for n in mesh.shape)
        self._halves = halves = mesh._replace(step=mesh.step / 2, shape=shape)
        self._fields = [
            (motion.force(halves.nodes, s, errors), motion.diffusion(halves.nodes, s))
            for s in range(motion.n_states)
        ]
        axes, self._pairs = np.eye(d, dtype=int), [*combinations(range(d), 2)]
        self._ways = np.array(
            [*axes, *(axes[a] + k * axes[b] for a, b in self._pairs for k in (1, -1))]
        )
        ends = mesh.indices[:, None] + self._ways.T[..., None]  # (d, directions, nodes)
        inside = (ends.T >= 0) & (mesh.shape > ends.T) | mesh.wraps
        self._direction, self._tail = np.nonzero(inside.all(axis=2).T)
        tails, ways = mesh.indices[:, self._tail], self._ways.T[:, self._direction]
        self._head = np.ravel_multi_index(tuple(tails + ways), mesh.shape, "wrap")
        self._along = [
            np.ravel_multi_index(tuple(2 * tails + k * ways), shape, "wrap") for k in range(3)
        ]
        self._way = ways * mesh.step[:, None]
        seen = np.bincount(mesh.nearest(motion.sample), minlength=mesh.size)
        self._usual, recorded = np.zeros(0, np.int64), motion.fit.duration / motion.units.time
        self._usual = self(np.zeros(0)).peaks(
            np.outer(motion.shares, seen).ravel(), _STAY * recorded
        )

    def __call__(self, errors: Floats) -> Jumps:
        size, nodes, parts = self._mesh.size, np.arange(self._mesh.size), list[Any]()
        for state, (force, D) in enumerate(self._fields):
            moves = self._moves(with_errors(force, errors), with_errors(D, errors))
            parts.append((self._tail + state * size, self._head + state * size, self._way, *moves))
        rates, none = with_errors(self._motion.regimes.rates, errors), np.zeros(size)
        for i, j in combinations(range(len(rates)), 2):
            both = (max(rate, 1e-300) + none for rate in (rates[i, j], rates[j, i]))
            parts.append((nodes + i * size, nodes + j * size, 0 * self._mesh.nodes, *both, none))
        tail, head, way, forth, back, rise = map(np.hstack, zip(*parts, strict=True))
        ends = np.append(tail, head), np.append(head, tail)
        moves = np.hstack([way, -way]), np.append(forth, back), np.append(rise, -rise)
        return Jumps(self._mesh, len(rates) * size, *ends, *moves, self._usual, shares_of(rates))

    def _moves(self, force: Floats, D: Floats) -> tuple[Floats, Floats, Floats]:
        """The scales of the jumps along each edge and back, and the rise of the first."""
        d, step, (tail, middle, head) = len(self._mesh.shape), self._mesh.step, self._along
        sizes = np.sqrt(np.diag(self._motion.typical_D))
        floor = _FLOOR if self._motion.varies else _FLOOR**3  # a bound state hardly moves
        D = symmetric.clip(np.nan_to_num(D) / np.outer(sizes, sizes), floor) * np.outer(
            sizes, sizes
        )
        s = np.linalg.det(D) ** (1 / d)
        S = D / s[:, None, None]
        pull = np.nan_to_num(force) / s[:, None] - (
            self._divergence(S) if len(S) > 1 and d > 1 else 0
        )
        slope = (np.linalg.inv(S) @ pull[..., None])[..., 0].T
        rise = (
            np.sum((slope[:, tail] + 4 * slope[:, middle] + slope[:, head]) * self._way, axis=0) / 6
        )
        S = S / np.outer(step, step)
        weights = [S[:, a, a] for a in range(d)]
        for a, b in self._pairs:
            both = np.hypot(S[:, a, b], _BLEND * np.minimum(S[:, a, a], S[:, b, b]))
            weights[a], weights[b] = weights[a] - both, weights[b] - both
            weights += [(both + S[:, a, b]) / 2, (both - S[:, a, b]) / 2]
        everywhere = np.zeros(len(force))
        w, s = (np.array(weights) + everywhere)[self._direction, middle], s + everywhere
        return w * s[tail], w * s[head], rise

    def _divergence(self, S: Floats) -> Floats:
        halves, found = self._halves, np.zeros(S.shape[:2])
        for axis in np.flatnonzero(np.array(halves.shape) > 1):
            column = S[..., axis].reshape(*halves.shape, -1)
            around = (np.roll(column, -1, axis) - np.roll(column, 1, axis)) / 2
            slope = around if halves.wraps[axis] else np.gradient(column, axis=int(axis))
            found += slope.reshape(found.shape) / halves.step[axis]
        return found


def _too_rare() -> InputError:
    return InputError(
        "This rests on a barrier so high that the fitted motion would never cross it. Ask about "
        "places nearer to the data."
    )


def _extended(basis: Floats, vector: Floats) -> Floats:
    """Orthonormal rows, with what is new in this vector."""
    rest = vector
    for _ in range(2):
        rest = rest - basis @ rest @ basis
    size = np.linalg.norm(rest)
    return np.vstack([basis, rest / size]) if size > 1e-9 * np.linalg.norm(vector) else basis
