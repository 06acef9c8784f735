"""Steps that keep D and Lambda positive semi-definite, and parameters within their bounds."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from langevinfit import symmetric
from langevinfit.algebra import cholesky
from langevinfit.arrays import Floats, Ints
from langevinfit.models.protocol import Model, Sites

_TOLERANCE = 1e-7  # in standard errors
_MAX_ROUNDS = 80
_CUTS_PER_ROUND = 24

# Yields (row, least) for half-spaces row @ x >= least that hold the allowed set, but perhaps not x.
Cutter = Callable[[Floats], Iterator[tuple[Floats, float]]]


class Constraint(Protocol):
    @property
    def at(self) -> Ints:
        """The parameters that it concerns. Its cutter sees only these."""

    def cutter(self, now: Floats, errors: Floats) -> Cutter: ...


class Cone(NamedTuple):
    """Parameters that pack a symmetric matrix M, which must stay above `keep * M_now + floor`."""

    at: Ints
    keep: float = 0.0
    floor: Floats | float = 0.0  # packed

    def cutter(self, now: Floats, errors: Floats) -> Cutter:
        def cuts(point: Floats) -> Iterator[tuple[Floats, float]]:
            bound, scale, values, vectors = self._slack(now, point, errors)
            for u in vectors.T[values < 0] * scale:
                yield _quadratic(u), float(_quadratic(u) @ bound)

        return cuts

    def snapped(self, now: Floats, point: Floats, errors: Floats) -> Floats:
        """What is within rounding of the edge is put on it, so that Lambda can be exactly zero."""
        bound, scale, values, vectors = self._slack(now, point, errors)
        vectors = vectors / scale[:, None]
        excess = (vectors * np.where(values > 100 * _TOLERANCE, values, 0.0)) @ vectors.T
        return bound + symmetric.pack(excess)

    def _slack(self, now: Floats, point: Floats, errors: Floats) -> tuple[Floats, ...]:
        bound, scale = self.keep * now + self.floor, np.diag(symmetric.unpack(errors)) ** -0.5
        return (
            bound,
            scale,
            *np.linalg.eigh(symmetric.unpack(point - bound) * np.outer(scale, scale)),
        )


class Bounds(NamedTuple):
    """low <= rows @ x <= high."""

    at: Ints
    rows: Floats
    low: Floats
    high: Floats

    def cutter(self, now: Floats, errors: Floats) -> Cutter:
        rows, least = np.vstack([self.rows, -self.rows]), np.append(self.low, -self.high)
        return lambda point: ((rows[j], least[j]) for j in np.flatnonzero(rows @ point < least))


class Positivity(NamedTuple):
    """At every site, a model of D keeps part of its excess over `floor`, to within half of that."""

    at: Ints
    model: Model
    sites: Sites
    floor: Floats  # (coordinates, sites)
    keep: float

    def cutter(self, now: Floats, errors: Floats) -> Cutter:
        bound = self.floor + self.keep * (self.model.values(now, self.sites) - self.floor)

        suspects = np.zeros(0, np.int64)

        def below(point: Floats, among: Ints | slice) -> tuple[Ints, Floats]:
            packed = self.model.values(point, self.sites.at(among)) - bound[:, among]
            margin = symmetric.unpack(packed + self.floor[:, among] / 2)
            bad = ~cholesky(margin)[1] & np.isfinite(packed).all(axis=0)
            return np.arange(self.sites.size)[among][bad], symmetric.unpack(packed[:, bad])

        def cuts(point: Floats) -> Iterator[tuple[Floats, float]]:
            """All sites are looked at only when those that failed before are mended."""
            nonlocal suspects
            bad, excess = below(point, suspects)
            if not bad.size:
                bad, excess = below(point, slice(None))
                suspects = np.union1d(suspects, bad)
            if not bad.size:
                return
            values, vectors = np.linalg.eigh(excess.T)
            ranks = np.geomspace(1, len(bad), _CUTS_PER_ROUND).astype(int) - 1
            worst = np.argsort(values[:, 0])[np.unique(ranks)]
            slopes = self.model.sensitivity(point, self.sites.at(bad[worst]))
            for k, slope in zip(worst, slopes.transpose(2, 0, 1), strict=True):
                row = _quadratic(vectors[k, :, 0]) @ slope
                yield row, row @ point - values[k, 0]

        return cuts


def project(params: Floats, target: Floats, root: Floats, limits: Sequence[Constraint]) -> Floats:
    """The allowed point nearest to `target`, in the metric whose inverse is root root^T.

    Each constraint is a set of half-spaces. The violated ones are added round by round, and each
    round is a least-distance problem.
    """
    errors = np.linalg.norm(root, axis=1)
    cutters = [(limit.at, limit.cutter(params[limit.at], errors[limit.at])) for limit in limits]
    point, normals, gaps = target.copy(), [], list[float]()
    for _ in range(_MAX_ROUNDS):
        known = len(gaps)
        for at, cuts in cutters:
            for row, least in cuts(point[at]):
                normal = row @ root[at]
                if least - row @ point[at] > _TOLERANCE * np.linalg.norm(normal) > 0:
                    normals.append(normal)
                    gaps.append(float(least - row @ target[at]))
        if len(gaps) == known:
            break
        point = target + root @ _least_distance(np.array(normals), np.array(gaps))

    for limit in limits:
        if gaps and isinstance(limit, Cone):
            point[limit.at] = limit.snapped(params[limit.at], point[limit.at], errors[limit.at])
    return point


def _quadratic(u: Floats) -> Floats:
    """u^T M u as a row that acts on the packed M."""
    return np.einsum("a,abm,b->m", u, symmetric.generators(len(u)), u)


def _least_distance(normals: Floats, gaps: Floats) -> Floats:
    """The shortest u with normals @ u >= gaps, by Lawson and Hanson's reduction to NNLS.

    It is zero if there is none.
    """
    lengths = np.linalg.norm(normals, axis=1)
    size = np.max(gaps / lengths)
    system = np.vstack([normals.T, gaps / size]) / lengths
    goal = np.eye(len(system))[-1]
    from scipy.optimize import nnls  # slow to import, and only an active limit needs it

    miss = system @ nnls(system, goal, maxiter=100 * len(gaps))[0] - goal
    return -miss[:-1] / miss[-1] * size if miss[-1] < -1e-14 else 0 * miss[:-1]
