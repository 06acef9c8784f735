"""A pair force as a `Function`. Its Jacobian is by a particle's own state.

The slopes by the neighbours' states go to the crowd's `Response`, if it has one.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import cast

import numpy as np

from langevinfit.data.points import Covariates, Crowd
from langevinfit.data.units import Units
from langevinfit.errors import InputError
from langevinfit.expressions.functions import derivative
from langevinfit.expressions.program import Program
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.terms.functions.coupling import KINDS, RADIAL, TURNING, Pair
from langevinfit.terms.functions.function import Field, Function, Local
from langevinfit.terms.functions.pair_sums import ROOM, TwoArrays, Vector, pair_sums
from langevinfit.terms.functions.pair_tables import CELLS, OVERHANG, tabulated
from langevinfit.terms.functions.symbolic import is_linear

_COVARIANCE = (0, 1, 2, 0, 0, 1), (0, 1, 2, 1, 2, 2)


class PairFunction(Function):
    """The force from one kernel, an expression in r and in the user's own parameters `names`."""

    def __init__(self, pair: Pair, names: Sequence[str], units: Units) -> None:
        coupling, kernel = pair
        self._coupling, self._names, self._units = coupling, names, units
        self._kernels = Program([kernel, *(derivative(kernel, name) for name in names)])
        self.outputs, self.to_user = units.dim, np.eye(len(names))
        self.linear = is_linear([kernel], names)
        self.covariates = frozenset(filter(None, [coupling.types]))
        places = product(range(len(names)), range(units.dim)[coupling.axes])
        self.entries = np.array([(*at, row) for row, at in enumerate(places)], int).reshape(-1, 3)
        self._table, self._tables = lru_cache(1)(self._tabulated), lru_cache(2)(self._weighed)

    def field(self, theta: Floats) -> Field:
        coupling, units, d = self._coupling, self._units, self.outputs
        space, axes, carried = coupling.space, coupling.axes, coupling.carried(d)
        box, moved = (*coupling.geometry.box, 0.0, 0.0)[:3], len(range(d)[axes])
        weights, block = tuple(theta), (axes.start or 0, moved, space, carried.start or 0)

        def evaluate(state: Floats, cov: Floats, covariates: Covariates, terms: bool) -> Local:
            (n, points), crowd = state.shape, covariates.crowd
            sums, by_theta = np.zeros((5, 3, points)), np.zeros((len(theta) * terms, 3, points))
            if crowd is not None:
                near, cutoff = crowd.neighbours, coupling.geometry.cutoff
                span = cutoff if cutoff < np.inf else near.farthest
                if coupling not in crowd.cache:
                    crowd.cache[coupling] = *self._others(crowd), self._roles(crowd)
                others, links, roles = crowd.cache[coupling]
                response = crowd.response or (np.zeros((0, d, n)), np.zeros((0, d, d)))
                pair_sums(
                    KINDS.index(coupling.kind),
                    self._laid_out(state[None], cov),
                    others,
                    (np.ascontiguousarray(covariates.rows), near.first, near.other),
                    links,
                    covariates.offset - crowd.epoch[covariates.rows],
                    roles,
                    cast(Vector, box),
                    span,
                    self._tables(weights, span, near.nearest),
                    np.empty(ROOM),
                    (sums, by_theta, tuple(response), (units.state, 1 / units.force), block),
                )
            unit = units.force[axes, None]
            sums, by_theta = sums[:, :moved] / unit, by_theta[:, :moved] / unit
            value, jacobian = np.zeros((d, points)), np.zeros((d, n, points))
            value[axes], jacobian[axes, :space] = sums[0], sums[1 : 1 + space].swapaxes(0, 1)
            if coupling.kind != RADIAL:
                jacobian[np.r_[:d][axes], np.r_[:n][carried]] = sums[4]
            return Local(value, jacobian * units.state[:, None], by_theta.reshape(-1, points))

        return evaluate

    def _weighed(self, theta: tuple[float, ...], span: float, nearest: float) -> TwoArrays:
        """The `tables` of `pair_sums`."""
        whole = self._table((0.0,) * len(theta) if self.linear else theta, span, nearest)
        value = whole @ np.append(1.0, np.multiply(theta, self.linear))
        slope = np.gradient(value, OVERHANG * span / CELLS, axis=1)
        terms = whole[..., 1:].reshape(value.size, len(theta))
        return np.column_stack([value.ravel(), slope.ravel()]), np.ascontiguousarray(terms)

    def _tabulated(self, theta: tuple[float, ...], span: float, nearest: float) -> Floats:
        values, coupling = dict(zip(self._names, theta, strict=True)), self._coupling
        table = tabulated(
            lambda r: self._kernels(values | {"r": r}, len(r)), coupling, span, nearest
        )
        if self.linear and not np.isfinite(table).all():
            raise InputError("A pair kernel is not finite at some distances. Check its formula.")
        return table

    def _others(self, crowd: Crowd) -> tuple[TwoArrays, tuple[Ints, Floats]]:
        """The `others` and the `links` of `pair_sums`."""
        place, carried = self._laid_out(crowd.path, crowd.cov)
        if (growth := crowd.growth) is None:
            return (place, carried), (np.zeros(0, np.int32), np.zeros((0, 6)))
        own = self._packed(growth.own)
        place[:, 9:] -= growth.middle[:, None] * own
        return (np.hstack([place, own]), carried), (growth.link, self._packed(growth.shared))

    def _packed(self, cov: Floats) -> Floats:
        """The positions' part of covariances, (points, 6), in the user's units."""
        out, length = np.zeros((cov.shape[2], 6)), self._units.state
        for column, (a, b) in enumerate(zip(*_COVARIANCE, strict=True)):
            if b < self._coupling.space:
                out[:, column] = cov[a, b] * (length[a] * length[b])
        return out

    def _laid_out(self, path: Floats, cov: Floats) -> TwoArrays:
        """`place` and `carried` for `pair_sums`, in the user's units."""
        units, space, points = self._units, self._coupling.space, path.shape[2]
        user = path * units.state[:, None]
        user[0] += units.state_origin[:, None]
        place = np.zeros((points, 5, 3))
        place[:, : len(path), :space] = user[:, :space].transpose(2, 0, 1)
        place.reshape(points, 15)[:, 9:] = self._packed(cov)
        if self._coupling.kind == RADIAL:
            return place.reshape(points, 15), np.zeros((0, 18))
        carried, own = np.zeros((points, 6, 3)), self._coupling.carried(units.dim)
        cov = cov * np.outer(units.state, units.state)[..., None]
        shared = cov[own, :space]
        carried[:, : len(path), : len(shared)] = user[:, own].transpose(2, 0, 1)
        carried[:, 3 : 3 + len(shared), :space] = shared.transpose(2, 0, 1)
        if self._coupling.kind == TURNING:
            carried[:, 5, 2] = cov[space, space]
        return place.reshape(points, 15), carried.reshape(points, 18)

    def _roles(self, crowd: Crowd) -> Ints:
        coupling = self._coupling
        if not coupling.types:
            return np.full(len(crowd.epoch), 3, np.int8)
        on, by = (crowd.input(coupling.types) == kind for kind in (coupling.on, coupling.by))
        return (on + 2 * by + coupling.mutual * (4 * by + 8 * on)).astype(np.int8)
