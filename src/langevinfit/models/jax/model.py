"""A JAX function as a model."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from langevinfit.arrays import Floats, Ints
from langevinfit.models.cloud import REACH, averaged
from langevinfit.models.crowd import Geometry
from langevinfit.models.jax.compiled import Compiled
from langevinfit.models.protocol import Field, Local, Model, Sites, When
from langevinfit.models.units import Units

FLEXIBLE = 60  # with more parameters, a function is treated as a neural network
_ROUNDING = 8  # of the size of a cluster, if the function takes a mask

# (component, sign of the variance, side): move every neighbour along one axis of its cloud.
Nudge = tuple[int, int, int]


class JaxModel(Model):
    linear = False

    def __init__(
        self,
        compiled: Compiled,
        rank: int,
        held: Mapping[str, float],
        geometry: Geometry | None,
        units: Units,
    ) -> None:
        self._compiled, self._rank, self._geometry, self._units = compiled, rank, geometry, units
        self._free = np.array([name not in held for name in compiled.names])
        self._held = np.array([held.get(name, 0.0) for name in compiled.names])
        self._unit, p = units.outputs(rank), int(self._free.sum())
        self.outputs = len(self._unit)
        output, parameter = np.divmod(row := np.arange(self.outputs * p), max(p, 1))
        self.entries, self.to_user = np.column_stack([parameter, output, row]), np.eye(p)

    def field(self, theta: Floats) -> Field:
        moving = self._units.dim * (1 + self._compiled.velocity)

        def evaluate(state: Floats, spread: Floats, when: When, terms: bool) -> Local:
            def at(job: str, points: Floats, nudge: Nudge | None = None) -> Floats:
                """(outputs, columns, points)"""
                out = self._run(job, theta, Sites(points, when), nudge)
                return out.transpose(1, 2, 0) / self._unit[:, None, None]

            out = averaged(partial(at, "slopes"), state, spread, range(moving))
            if self._geometry and when.crowd and when.crowd.cloud.any():
                # Pair forces add up, so all the neighbours can be moved at once.
                centre, variances = at("slopes", state), np.diagonal(when.crowd.cloud).T
                for i in range(moving):
                    for sign in (s for s in (1, -1) if np.any(s * variances[i] > 0)):
                        ahead, behind = (at("slopes", state, (i, sign, side)) for side in (1, -1))
                        out = out + sign * (ahead + behind - 2 * centre) / 6
            jacobian = np.zeros((self.outputs, *state.shape))
            jacobian[:, :moving] = out[:, 1:] * self._units.state[:moving, None]
            by_theta = out[:, :0]
            if terms:  # they only weigh the residuals, so a network's need not be averaged
                cloud = spread * (self.n_params <= FLEXIBLE)
                by_all = averaged(partial(at, "terms"), state, cloud, range(moving))
                by_theta = by_all[:, self._free]
            rows = np.ascontiguousarray(by_theta).reshape(-1, state.shape[1])
            return Local(out[:, 0].copy(), jacobian, rows)

        return evaluate

    def values(self, theta: Floats, sites: Sites) -> Floats:
        out = np.empty((self.outputs, sites.size))
        for block in sites.blocks(0):
            out[:, block] = (self._run("values", theta, sites.at(block), None) / self._unit).T
        return out

    def pullback(self, theta: Floats, sites: Sites, weights: Floats) -> Floats:
        total, run = np.zeros(len(self._free)), partial(self._compiled.run, "pullback", self._rank)
        for block in sites.blocks(0):
            for points, clusters in self._clusters(sites.at(block), None):
                total += run(self._whole(theta), clusters, weights[:, block].T[points] / self._unit)
        return total[self._free]

    def _whole(self, theta: Floats) -> Floats:
        whole = self._held.copy()
        whole[self._free] = theta
        return whole

    def _run(self, job: str, theta: Floats, sites: Sites, nudge: Nudge | None) -> Floats:
        groups = self._clusters(sites, nudge)
        found = [(k, self._compiled.run(job, self._rank, self._whole(theta), c)) for k, c in groups]
        points, results = map(np.concatenate, zip(*found, strict=True))
        return results[np.argsort(points)] if len(found) > 1 else results

    def _clusters(self, sites: Sites, nudge: Nudge | None) -> Iterator[tuple[Ints, Floats]]:
        """Points with equally many neighbours, and their clusters in the user's units."""
        compiled, units, (states, when) = self._compiled, self._units, sites
        own = np.ones((sites.size, 1, 2 * compiled.dim + len(compiled.inputs)))
        own[:, 0, : len(states)] = units.user_states(states).T
        columns = enumerate(compiled.inputs, 2 * compiled.dim)
        named = [(c, name) for c, name in columns if name != "mask" or not compiled.masked]
        for column, name in named:
            own[:, 0, column] = when.value(name)
        if not (self._geometry and (crowd := when.crowd)):
            yield np.arange(sites.size), own
            return

        first, space = crowd.neighbours.first[when.rows], len(self._geometry.box)
        counts = crowd.neighbours.first[when.rows + 1] - first
        sizes = -(-counts // _ROUNDING) * _ROUNDING if compiled.masked else counts
        for size in np.unique(sizes):
            points, slots = np.flatnonzero(sizes == size), np.arange(size)
            real = slots < counts[points, None]
            others = crowd.neighbours.other[first[points, None] + slots * real]
            s = (when.offset - crowd.epoch[when.rows])[points, None]
            path = crowd.path[..., others]
            now = path[0] + s * (path[1] + s * path[2])
            if nudge:
                i, sign, side = nudge
                width = np.sqrt(np.maximum(sign * crowd.cloud[i, i, others], 0.0))
                now[i] += side * (-1) ** slots * REACH * width
            rest = np.ones((len(points), size, own.shape[2]))
            rest[..., : len(now)] = now.transpose(1, 2, 0) * units.state + units.state_origin
            here = own[points, :, :space]
            rest[..., :space] = here + self._geometry.shortest(rest[..., :space] - here)
            rest[..., :space] += ~real[..., None] * (1 + slots[:, None]) * units.length[:space]
            for column, name in named:
                rest[..., column] = crowd.input(name)[others]
            if compiled.masked:
                rest[..., 2 * compiled.dim + compiled.inputs.index("mask")] = real
            yield points, np.concatenate([own[points], rest], axis=1)
