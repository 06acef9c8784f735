"""Steps that keep D and Lambda positive semi-definite, and let Lambda reach exactly zero."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from langevinfit.arrays import Floats, Ints
from langevinfit.flow import symmetric

_TOLERANCE = 1e-7  # in standard errors
_MAX_ROUNDS = 80


class Cone(NamedTuple):
    """Parameters that pack a symmetric matrix M, which must stay above `keep * M_now + floor`."""

    at: Ints
    keep: float = 0.0
    floor: Floats | float = 0.0  # packed

    def bound(self, params: Floats) -> Floats:
        return symmetric.unpack(self.keep * params[self.at] + self.floor)


def project(params: Floats, target: Floats, root: Floats, cones: Sequence[Cone]) -> Floats:
    """The allowed point nearest to `target`, in the metric whose inverse is root root^T.

    A cone is the set of all constraints u^T M u >= u^T bound u. The violated ones are added round
    by round, and each round is a least-distance problem.
    """
    bounds = [cone.bound(params) for cone in cones]
    errors = np.linalg.norm(root, axis=1)
    scales = [np.diag(symmetric.unpack(errors[cone.at])) ** -0.5 for cone in cones]

    def slack(point: Floats, which: int) -> tuple[Floats, Floats]:
        excess = symmetric.unpack(point[cones[which].at]) - bounds[which]
        return np.linalg.eigh(excess * np.outer(scales[which], scales[which]))

    point, normals = target.copy(), []
    gaps: list[float] = []
    for _ in range(_MAX_ROUNDS):
        known = len(gaps)
        for which, cone in enumerate(cones):
            values, vectors = slack(point, which)
            for u in vectors.T[values < -_TOLERANCE] * scales[which]:
                row = np.einsum("a,abm,b->m", u, symmetric.generators(len(u)), u)
                normals.append(row @ root[cone.at])
                gaps.append(u @ bounds[which] @ u - row @ target[cone.at])
        if len(gaps) == known:
            break
        point = target + root @ _least_distance(np.array(normals), np.array(gaps))

    for which, cone in enumerate(cones if gaps else ()):
        values, vectors = slack(point, which)
        vectors = vectors / scales[which][:, None]
        excess = (vectors * np.where(values > 100 * _TOLERANCE, values, 0.0)) @ vectors.T
        point[cone.at] = symmetric.pack(bounds[which] + excess)
    return point


def _least_distance(normals: Floats, gaps: Floats) -> Floats:
    """The shortest u with normals @ u >= gaps, by Lawson and Hanson's reduction to NNLS."""
    lengths = np.linalg.norm(normals, axis=1)
    size = np.max(gaps / lengths)
    system = np.vstack([normals.T, gaps / size]) / lengths
    goal = np.eye(len(system))[-1]
    miss = system @ nnls(system, goal, maxiter=100 * len(gaps))[0] - goal
    return -miss[:-1] / miss[-1] * size
