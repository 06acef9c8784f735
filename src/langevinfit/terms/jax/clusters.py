"""A JAX function in standard units, evaluated on each point with its neighbours."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from langevinfit.data.neighbours import Geometry
from langevinfit.data.points import Covariates, Points
from langevinfit.data.units import Units
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.cubature import REACH, averaged
from langevinfit.terms.functions.function import FLEXIBLE, Field, Function, Local
from langevinfit.terms.jax.compiled import Compiled

_ROUNDING = 8  # of the size of a cluster, if the function takes a mask

# (component, sign of the variance, side): move every neighbour along one axis of its Gaussian.
Nudge = tuple[int, int, int]


class ClusterFunction(Function):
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
        self.outputs, self.covariates = len(self._unit), frozenset(compiled.inputs)
        output, parameter = np.divmod(row := np.arange(self.outputs * p), max(p, 1))
        self.entries, self.to_user = np.column_stack([parameter, output, row]), np.eye(p)

    def field(self, theta: Floats) -> Field:
        moving = self._units.dim * (1 + self._compiled.velocity)

        def evaluate(state: Floats, cov: Floats, covariates: Covariates, terms: bool) -> Local:
            def at(job: str, states: Floats, nudge: Nudge | None = None) -> Floats:
                """(outputs, columns, points)"""
                out = self._run(job, theta, Points(states, covariates), nudge)
                return out.transpose(1, 2, 0) / self._unit[:, None, None]

            out = averaged(partial(at, "slopes"), state, cov, range(moving))
            if self._geometry and covariates.crowd and covariates.crowd.cov.any():
                # Pair forces add up, so all the neighbours can be moved at once.
                centre, (slots, _) = at("slopes", state), _slots(covariates)
                for i in range(moving):
                    variances = _variances(covariates, slots, i)
                    for sign in (s for s in (1, -1) if np.any(s * variances > 0)):
                        ahead, behind = (at("slopes", state, (i, sign, side)) for side in (1, -1))
                        out = out + sign * (ahead + behind - 2 * centre) / 6
            if self._geometry and covariates.crowd and (response := covariates.crowd.response):
                # The separation of a pair is about twice as uncertain as one particle is.
                by_others = partial(self._by_neighbours, theta, covariates)
                found, (slots, real) = (
                    averaged(by_others, state, 2 * cov, range(moving)),
                    _slots(covariates),
                )
                found = found.transpose(3, 0, 1, 2)[real] / self._unit[:, None]
                response.slopes[slots[real], :, :moving] += found * self._units.state[:moving]
            jacobian = np.zeros((self.outputs, *state.shape))
            jacobian[:, :moving] = out[:, 1:] * self._units.state[:moving, None]
            by_theta = out[:, :0]
            if terms:  # they only weigh the residuals, so a network's need not be averaged
                width = cov * (self.n_params <= FLEXIBLE)
                by_all = averaged(partial(at, "terms"), state, width, range(moving))
                by_theta = by_all[:, self._free]
            rows = np.ascontiguousarray(by_theta).reshape(-1, state.shape[1])
            return Local(out[:, 0].copy(), jacobian, rows)

        return evaluate

    def values(self, theta: Floats, points: Points) -> Floats:
        out = np.empty((self.outputs, points.size))
        for block in points.blocks(0):
            out[:, block] = (self._run("values", theta, points.at(block), None) / self._unit).T
        return out

    def pullback(self, theta: Floats, points: Points, weights: Floats) -> Floats:
        total, whole = np.zeros(len(self._free)), self._whole(theta)
        run = partial(self._compiled.run, "pullback", self._rank)
        for block in points.blocks(0):
            for members, clusters in self._clusters(points.at(block), None):
                total += run(whole, clusters, weights[:, block].T[members] / self._unit)
        return total[self._free]

    def _whole(self, theta: Floats) -> Floats:
        whole = self._held.copy()
        whole[self._free] = theta
        return whole

    def _by_neighbours(self, theta: Floats, covariates: Covariates, states: Floats) -> Floats:
        """dF_i/dz_j in the user's units, (neighbours as in `_slots`, outputs, state, points)."""
        moving, most = (
            self._units.dim * (1 + self._compiled.velocity),
            _slots(covariates)[0].shape[1],
        )
        out = np.zeros((states.shape[1], most, self.outputs, moving))
        for members, clusters in self._clusters(Points(states, covariates), None):
            found = self._compiled.run("others", self._rank, self._whole(theta), clusters)[:, :most]
            out[members, : found.shape[1]] = found
        return np.moveaxis(out, 0, -1)

    def _run(self, job: str, theta: Floats, points: Points, nudge: Nudge | None) -> Floats:
        groups = self._clusters(points, nudge)
        found = [(k, self._compiled.run(job, self._rank, self._whole(theta), c)) for k, c in groups]
        members, results = map(np.concatenate, zip(*found, strict=True))
        return results[np.argsort(members)] if len(found) > 1 else results

    def _clusters(self, points: Points, nudge: Nudge | None) -> Iterator[tuple[Ints, Floats]]:
        """Points with equally many neighbours, and their clusters in the user's units."""
        compiled, units, (states, covariates) = self._compiled, self._units, points
        own = np.ones((points.size, 1, 2 * compiled.dim + len(compiled.inputs)))
        own[:, 0, : len(states)] = units.user_states(states).T
        columns = enumerate(compiled.inputs, 2 * compiled.dim)
        named = [(c, name) for c, name in columns if name != "mask" or not compiled.masked]
        for column, name in named:
            own[:, 0, column] = covariates.value(name)
        if not (self._geometry and (crowd := covariates.crowd)):
            yield np.arange(points.size), own
            return

        first, space = crowd.neighbours.first[covariates.rows], len(self._geometry.box)
        counts = crowd.neighbours.first[covariates.rows + 1] - first
        sizes = -(-counts // _ROUNDING) * _ROUNDING if compiled.masked else counts
        for size in np.unique(sizes):
            members, slots = np.flatnonzero(sizes == size), np.arange(size)
            real = slots < counts[members, None]
            others = crowd.neighbours.other[listed := first[members, None] + slots * real]
            s = (covariates.offset - crowd.epoch[covariates.rows])[members, None]
            path = crowd.path[..., others]
            now = path[0] + s * (path[1] + s * path[2])
            if nudge:
                i, sign, side = nudge
                width = np.sqrt(np.maximum(sign * _variances(covariates.at(members), listed, i), 0))
                now[i] += side * (-1) ** slots * REACH * width
            rest = np.ones((len(members), size, own.shape[2]))
            rest[..., : len(now)] = now.transpose(1, 2, 0) * units.state + units.state_origin
            here = own[members, :, :space]
            rest[..., :space] = here + self._geometry.shortest(rest[..., :space] - here)
            rest[..., :space] += ~real[..., None] * (1 + slots[:, None]) * units.length[:space]
            for column, name in named:
                rest[..., column] = crowd.input(name)[others]
            if compiled.masked:
                rest[..., 2 * compiled.dim + compiled.inputs.index("mask")] = real
            yield members, np.concatenate([own[members], rest], axis=1)


def _slots(covariates: Covariates) -> tuple[Ints, Mask]:
    """Each point's entries in the list of neighbours, (points, most), and which are not padding."""
    assert covariates.crowd is not None
    first, end = (covariates.crowd.neighbours.first[covariates.rows + k, None] for k in (0, 1))
    slots = first + np.arange((end - first).max(initial=0))
    return np.where(slots < end, slots, 0), slots < end


def _variances(covariates: Covariates, slots: Ints, i: int) -> Floats:
    """What the neighbours in these slots add to the variance of component i of the separation."""
    crowd = covariates.crowd
    assert crowd is not None
    others, growth = crowd.neighbours.other[slots], crowd.growth
    if growth is None or i >= len(growth.own):
        return crowd.cov[i, i, others]
    s = (covariates.offset - crowd.epoch[covariates.rows])[:, None]
    own = crowd.cov[i, i, others] + (s - growth.middle[others]) * growth.own[i, i, others]
    return own - s * growth.shared[i, i, growth.link[slots]]
