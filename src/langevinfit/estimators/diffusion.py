"""What every estimator needs in order to fit a diffusion that depends on the state."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from langevinfit.data.points import Points
from langevinfit.errors import InputError
from langevinfit.estimators.guess import diffusion_start, unsettled
from langevinfit.estimators.problem import Problem
from langevinfit.estimators.regression import Regression
from langevinfit.model.diffusion import KEPT, FunctionDiffusion
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import per_point
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.constraints import Constraint, Cutter, project, quadratic_form
from langevinfit.numerics.information import capped_inverse, inverse_root
from langevinfit.terms.family import Family
from langevinfit.terms.functions.function import Function

_FLOOR = 1e-6  # of D at the start
_LOCAL = 0.97  # the share of an earlier D in the start; the rest keeps that clear of zero
_CROWD = 20  # points
_CUTS_PER_ROUND, _RANKED = 24, 256


class Positivity(NamedTuple):
    """At every point, D keeps part of its excess over `floor`, to within half of that."""

    function: Function
    points: Points
    floor: Floats  # (coordinates, points)
    keep: float

    def cutter(self, now: Floats, errors: Floats) -> Cutter:
        bound = self.floor + self.keep * (self.function.values(now, self.points) - self.floor)

        suspect = np.zeros(self.points.size, bool)

        def below(point: Floats, among: Ints | slice) -> tuple[Ints, Floats]:
            packed = self.function.values(point, self.points.at(among)) - bound[:, among]
            bad = symmetric.indefinite(packed + self.floor[:, among] / 2, np.zeros(len(packed)))
            return bad if isinstance(among, slice) else among[bad], symmetric.unpack(packed[:, bad])

        def cuts(point: Floats) -> Iterator[tuple[Floats, float]]:
            """All points are looked at only when those that failed before are mended."""
            bad, excess = below(point, np.flatnonzero(suspect))
            if not bad.size:
                bad, excess = below(point, slice(None))
                suspect[bad] = True
            if not bad.size:
                return
            some = slice(None, None, len(bad) // _RANKED + 1)  # later rounds see to the rest
            bad, (values, vectors) = bad[some], np.linalg.eigh(excess.T[some])
            ranks = np.geomspace(1, len(bad), _CUTS_PER_ROUND).astype(int) - 1
            worst = np.argsort(values[:, 0])[np.unique(ranks)]
            slopes = self.function.sensitivity(point, self.points.at(bad[worst]))
            for k, slope in zip(worst, slopes.transpose(2, 0, 1), strict=True):
                row = quadratic_form(vectors[k, :, 0]) @ slope
                yield row, row @ point - values[k, 0]

        return cuts


@dataclass(frozen=True, eq=False)
class DiffusionRange:
    """Where the fit of a function for D starts, and the constraints that keep it positive."""

    family: Family
    diffusion: FunctionDiffusion
    points: Points  # of all the data
    guarded: Points  # where D must stay positive: the same, unless `relaxed`
    start: Floats
    floor: Floats

    @classmethod
    def of(
        cls,
        problem: Problem,
        theta: Floats,
        typical: Floats,
        Lambda: Floats,
        points: Points,
        local: Floats | None = None,
    ) -> DiffusionRange:
        """Unless given, the start is the least-squares projection of the typical D on the model.

        If an earlier fit has a `local` D at the points, (d, d, points), it is mostly that of this.
        """
        family = problem.diffusion
        assert family is not None
        function, given = family.standardised(problem.data), family.given
        inner = _pulled_in(points, Lambda)
        constant = per_point(symmetric.pack(typical), points.size)
        W = np.broadcast_to(symmetric.metric(typical)[..., None], (len(constant), *constant.shape))
        target = constant
        if local is not None:
            target = constant + _LOCAL * (symmetric.pack(local) - constant)
            size = np.einsum("ab,abk->k", np.linalg.inv(typical), symmetric.unpack(target))
            W = W * (len(typical) / size) ** 2
        regression = Regression(function, inner, target, 0 * constant, W)
        if not function.linear:
            wanted = unsettled(family, function, inner)
            start = diffusion_start(problem, function, theta, typical, wanted)
            G = regression.normal(start, constant)[0]
        else:
            G, f = regression.normal(zero := np.zeros(len(given)), regression.cost(zero)[1])
            start = capped_inverse(np.nan_to_num(G)) @ np.nan_to_num(f)
            if np.nan_to_num(given).any():
                mixed = np.where(np.isnan(given), function.to_user @ start, given)
                start = function.from_user(mixed)

        at, root = np.arange(len(start)), inverse_root(np.nan_to_num(G))
        is_constant = not family.free.variables
        for margin, guarded in product((None, 0.05, 0.0), (points, inner)):
            allowed = family.allowed(function, start)
            if margin is not None:
                positive = Positivity(function, guarded, margin * constant, 0.0)
                limits = *family.constraints(function), positive
                allowed = project(start, start, root, [(at, limit) for limit in limits])
            if _definite(values := function.values(allowed, guarded), typical):
                diffusion = FunctionDiffusion(len(typical), function, typical, is_constant)
                return cls(family, diffusion, points, guarded, allowed, _FLOOR * values)
        raise InputError(
            "This model of the diffusion cannot be made positive along every axis at every "
            "point of the data. Add a constant to each diagonal entry, or start elsewhere."
        )

    @classmethod
    def at(
        cls, family: Family, diffusion: FunctionDiffusion, start: Floats, points: Points
    ) -> DiffusionRange:
        """To go on from a fit. D is guarded at those of the points where it is positive."""
        values = diffusion.function.values(start, points)
        kept = np.asarray(np.isfinite(values).all(axis=0))
        kept[symmetric.indefinite(values, _FLOOR * symmetric.pack(diffusion.scale))] = False
        return cls(family, diffusion, points, points.at(kept), start, _FLOOR * values[:, kept])

    @property
    def constraints(self) -> list[Constraint]:
        function = self.diffusion.function
        positive = Positivity(function, self.guarded, self.floor, KEPT)
        return [*self.family.constraints(function), positive]

    def mean(self, theta_D: Floats) -> tuple[Floats, Floats]:
        """The mean of the packed D over the data, and its derivatives."""
        total, slopes = self.diffusion.summed({"D": theta_D}, self.points)
        return total / self.points.size, slopes / self.points.size

    def relaxed(self, theta_D: Floats, Lambda: Floats) -> DiffusionRange:
        """Where D falls to zero, noise carries points past the edge, and they must not lift it.

        Such a fringe thins out like a Gaussian tail, and D is then guarded only where no noise
        could have brought a point. If the points crowd right up to the edge, they are real.
        """
        function, d = self.diffusion.function, len(Lambda)
        depth = np.empty(self.points.size)  # inside the edge, in standard deviations of the noise
        for block in self.points.blocks(function.n_params):
            local = function.at(theta_D, self.points.at(block))
            values, vectors = np.linalg.eigh(symmetric.unpack(np.nan_to_num(local.value)).T)
            slopes, u = symmetric.unpack(local.jacobian[:, :d]), vectors[..., 0]
            slope = np.einsum("ka,abik,kb->ik", u, slopes, u)
            variance = np.abs(np.sum(slope * (Lambda @ slope), axis=0))
            depth[block] = values[:, 0] / np.sqrt(variance + 1e-99)
        outer, inner = np.histogram(depth, [-np.inf, 1, 2])[0]
        if self.guarded is not self.points or not outer or (outer >= _CROWD and inner < 2 * outer):
            return self
        guarded = _pulled_in(self.points, Lambda)
        return replace(self, guarded=guarded, floor=_FLOOR * function.values(self.start, guarded))


def _pulled_in(points: Points, Lambda: Floats) -> Points:
    """Each moved towards the middle of the data, as far as the noise could have carried any out."""
    states, d = points.states.copy(), len(Lambda)
    away = states[:d] - np.median(states[:d], axis=1, keepdims=True)
    reach = np.sqrt(np.abs(np.sum(away * (Lambda @ away), axis=0)) * 2 * np.log(points.size))
    states[:d] -= away * np.minimum(reach / (np.sum(away**2, axis=0) + 1e-99), 1)
    return points._replace(states=states)


def _definite(packed: Floats, typical: Floats) -> bool:
    """Nowhere negative, and singular only here and there."""
    if not np.isfinite(packed).all():
        return False
    whiten = np.linalg.inv(np.linalg.cholesky(typical))
    least = np.linalg.eigvalsh(whiten @ symmetric.unpack(packed).T @ whiten.T)[:, 0]
    return bool(least.min() > -1e-9 and np.quantile(least, 0.1) > 1e-7)


def root_with_held(G: Floats, own: Floats, before: Floats, free: Ints, held: Ints) -> Floats:
    """A root of the covariance of all parameters, if the held ones came from an earlier fit.

    `own` is a root of that covariance at fixed values of the held ones, and `before` one of theirs.
    """
    carried = np.zeros((len(G), before.shape[1]))
    carried[held] = before
    carried[free] = -capped_inverse(G[np.ix_(free, free)]) @ G[np.ix_(free, held)] @ before
    return np.hstack([carried, own])
