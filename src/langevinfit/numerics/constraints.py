"""Steps that keep D and Lambda positive semi-definite, and parameters within their bounds."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg.lapack import dpotrf

from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints

_TOLERANCE = 1e-7  # in standard errors
_MAX_ROUNDS = 80
_WORST = 8  # rows that a trust region offers in each round

# Yields (row, least) for half-spaces row @ x >= least that hold the allowed set, but perhaps not x.
Cutter = Callable[[Floats], Iterator[tuple[Floats, float]]]


class Constraint(Protocol):
    """A convex set in which one block of parameters must stay."""

    def cutter(self, now: Floats, errors: Floats) -> Cutter:
        """For a step from `now`, given the standard errors there."""


Placed = tuple[Ints, Constraint]  # with the indices of its block in the whole vector


class Cone(NamedTuple):
    """Parameters that pack a symmetric matrix M, which must stay above `keep * M_now + floor`."""

    keep: float = 0.0
    floor: Floats | float = 0.0  # packed

    def cutter(self, now: Floats, errors: Floats) -> Cutter:
        def cuts(point: Floats) -> Iterator[tuple[Floats, float]]:
            if not dpotrf(symmetric.unpack(point - self.keep * now - self.floor))[1]:
                return  # it is well inside
            bound, scale, values, vectors = self._slack(now, point, errors)
            for u in vectors.T[values < 0] * scale:
                yield quadratic_form(u), float(quadratic_form(u) @ bound)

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

    rows: Floats
    low: Floats
    high: Floats

    def cutter(self, now: Floats, errors: Floats) -> Cutter:
        rows, least = np.vstack([self.rows, -self.rows]), np.append(self.low, -self.high)
        return lambda point: ((rows[j], least[j]) for j in np.flatnonzero(rows @ point < least))


class Stride(NamedTuple):
    """A trust region: one step changes no entry of rows @ x by more than `most`."""

    rows: Floats
    most: float

    def cutter(self, now: Floats, errors: Floats) -> Cutter:
        def cuts(point: Floats) -> Iterator[tuple[Floats, float]]:
            change = self.rows @ (point - now)
            over = np.flatnonzero(np.abs(change) > self.most)
            for j in over[np.argsort(-np.abs(change[over]))[:_WORST]]:
                row = -np.sign(change[j]) * self.rows[j]
                yield row, float(row @ now - self.most)

        return cuts


def project(params: Floats, target: Floats, root: Floats, limits: Sequence[Placed]) -> Floats:
    """The allowed point nearest to `target`, in the metric whose inverse is root root^T.

    Each constraint is a set of half-spaces. The violated ones are added round by round, and each
    round is a least-distance problem.
    """
    errors = np.linalg.norm(root, axis=1)
    cutters = [(at, limit.cutter(params[at], errors[at])) for at, limit in limits]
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

    for at, limit in limits:
        if gaps and isinstance(limit, Cone):
            point[at] = limit.snapped(params[at], point[at], errors[at])
        elif isinstance(limit, Bounds) and np.array_equal(limit.rows, np.eye(len(at))):
            point[at] = np.clip(point[at], limit.low, limit.high)  # its error may be vast
    return point


def quadratic_form(u: Floats) -> Floats:
    """u^T M u as a row that acts on the packed M."""
    return np.einsum("a,abm,b->m", u, symmetric.generators(len(u)), u)


def _least_distance(normals: Floats, gaps: Floats) -> Floats:
    """The shortest u with normals @ u >= gaps, by Lawson and Hanson's reduction to NNLS.

    It is zero if there is none.
    """
    lengths = np.linalg.norm(normals, axis=1)
    worst = np.argmax(gaps / lengths)
    u = normals[worst] * gaps[worst] / lengths[worst] ** 2
    if np.all(normals @ u >= gaps - 1e-12 * lengths):  # the commonest case: one alone is active
        return u
    size = np.max(gaps / lengths)
    system = np.vstack([normals.T, gaps / size]) / lengths
    goal = np.eye(len(system))[-1]
    from scipy.optimize import nnls  # slow to import, and only an active limit needs it

    residual = system @ nnls(system, goal, maxiter=100 * len(gaps))[0] - goal
    return -residual[:-1] / residual[-1] * size if residual[-1] < -1e-14 else 0 * residual[:-1]
