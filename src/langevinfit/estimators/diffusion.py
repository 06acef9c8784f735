"""What every estimator needs in order to fit a diffusion that depends on the state."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from langevinfit import symmetric
from langevinfit.algebra import per_point
from langevinfit.arrays import Floats, Ints
from langevinfit.errors import InputError
from langevinfit.estimators.constraints import Constraint, Positivity, project
from langevinfit.estimators.guess import diffusion_start, unsettled
from langevinfit.estimators.information import capped_inverse, inverse_root
from langevinfit.estimators.problem import Problem, Unknown
from langevinfit.estimators.regression import Regression
from langevinfit.flow.drift import Diffusion
from langevinfit.models.protocol import Sites

_FLOOR = 1e-6  # of D at the start
_CROWD = 20  # points


@dataclass(frozen=True, eq=False)
class VaryingD:
    unknown: Unknown
    typical: Floats  # the constant D of the fit before
    sites: Sites  # of all the data
    guarded: Sites  # where D must stay positive: the same, unless `relaxed`
    start: Floats
    floor: Floats

    @classmethod
    def of(
        cls, problem: Problem, theta: Floats, typical: Floats, Lambda: Floats, sites: Sites
    ) -> VaryingD:
        """Unless given, the start is the least-squares projection of the typical D on the model."""
        assert problem.diffusion is not None
        unknown, model = problem.diffusion, problem.diffusion.model
        inner = _pulled_in(sites, Lambda)
        constant = per_point(symmetric.pack(typical), sites.size)
        W = np.broadcast_to(symmetric.metric(typical)[..., None], (len(constant), *constant.shape))
        regression, given = Regression(model, inner, constant, 0 * constant, W), unknown.given
        if not model.linear:
            wanted = unsettled(unknown, inner)
            start = diffusion_start(problem, theta, typical, wanted) if wanted.any() else given
            G = regression.normal(start, constant)[0]
        else:
            G, f = regression.normal(zero := np.zeros(len(given)), regression.cost(zero)[1])
            start = capped_inverse(np.nan_to_num(G)) @ np.nan_to_num(f)
            if np.nan_to_num(given).any():
                mixed = np.where(np.isnan(given), model.to_user @ start, given)
                start = model.from_user(mixed)

        at, root = np.arange(len(start)), inverse_root(np.nan_to_num(G))
        for margin, guarded in product((None, 0.05, 0.0), (sites, inner)):
            allowed = unknown.allowed(start)
            if margin is not None:
                positive = Positivity(at, model, guarded, margin * constant, 0.0)
                allowed = project(start, start, root, [*unknown.bounds(at), positive])
            if _definite(values := model.values(allowed, guarded), typical):
                return cls(unknown, typical, sites, guarded, allowed, _FLOOR * values)
        raise InputError(
            "This model of the diffusion cannot be made positive along every axis at every "
            "point of the data. Add a constant to each diagonal entry, or start elsewhere."
        )

    @property
    def varies(self) -> bool:
        return bool(self.unknown.family.free.variables)

    def at(self, theta_D: Floats) -> Diffusion:
        model = self.unknown.model
        return Diffusion(model.field(theta_D), model.entries, model.n_params, self.typical)

    def values(self, theta_D: Floats, sites: Sites) -> Floats:
        """(d, d, sites), made positive as in the flow."""
        packed = np.nan_to_num(self.unknown.model.values(theta_D, sites))
        return symmetric.unpack(self.at(theta_D).positive(packed))

    def constraints(self, at: Ints) -> list[Constraint]:
        positive = Positivity(at, self.unknown.model, self.guarded, self.floor, keep=0.1)
        return [*self.unknown.bounds(at), positive]

    def relaxed(self, theta_D: Floats, Lambda: Floats) -> VaryingD:
        """Where D falls to zero, noise carries points past the edge, and they must not lift it.

        Such a fringe thins out like a Gaussian tail, and D is then guarded only where no noise
        could have brought a point. If the points crowd right up to the edge, they are real.
        """
        model, d = self.unknown.model, len(Lambda)
        depth = np.empty(self.sites.size)  # inside the edge, in standard deviations of the noise
        for block in self.sites.blocks(model.n_params):
            local = model.at(theta_D, self.sites.at(block))
            values, vectors = np.linalg.eigh(symmetric.unpack(np.nan_to_num(local.value)).T)
            slopes, u = symmetric.unpack(local.jacobian[:, :d]), vectors[..., 0]
            slope = np.einsum("ka,abik,kb->ik", u, slopes, u)
            variance = np.abs(np.sum(slope * (Lambda @ slope), axis=0))
            depth[block] = values[:, 0] / np.sqrt(variance + 1e-99)
        outer, inner = np.histogram(depth, [-np.inf, 1, 2])[0]
        if self.guarded is not self.sites or not outer or (outer >= _CROWD and inner < 2 * outer):
            return self
        guarded = _pulled_in(self.sites, Lambda)
        return replace(self, guarded=guarded, floor=_FLOOR * model.values(self.start, guarded))

    def mean(self, theta_D: Floats) -> tuple[Floats, Floats]:
        """The mean of the packed D over the data, and its derivatives."""
        model, count = self.unknown.model, self.sites.size
        each = (per_point(row, count) / count for row in np.eye(model.outputs))
        slopes = np.array([model.pullback(theta_D, self.sites, weights) for weights in each])
        return symmetric.pack(self.values(theta_D, self.sites).mean(axis=-1)), slopes

    def __getstate__(self) -> dict[str, object]:
        """A worker needs the model, and not the places at which it is guarded."""
        return {"unknown": self.unknown, "typical": self.typical, "start": self.start}


def _pulled_in(sites: Sites, Lambda: Floats) -> Sites:
    """Each moved towards the middle of the data, as far as the noise could have carried any out."""
    states, d = sites.states.copy(), len(Lambda)
    away = states[:d] - np.median(states[:d], axis=1, keepdims=True)
    reach = np.sqrt(np.abs(np.sum(away * (Lambda @ away), axis=0)) * 2 * np.log(sites.size))
    states[:d] -= away * np.minimum(reach / (np.sum(away**2, axis=0) + 1e-99), 1)
    return sites._replace(states=states)


def _definite(packed: Floats, typical: Floats) -> bool:
    """Nowhere negative, and singular only here and there."""
    if not np.isfinite(packed).all():
        return False
    whiten = np.linalg.inv(np.linalg.cholesky(typical))
    least = np.linalg.eigvalsh(whiten @ symmetric.unpack(packed).T @ whiten.T)[:, 0]
    return bool(least.min() > -1e-9 and np.quantile(least, 0.1) > 1e-7)


def held_covariance(G: Floats, own: Floats, before: Floats, free: Ints, held: Ints) -> Floats:
    """The covariance of (held, free) parameters, if the held ones came from an earlier fit.

    `own` is that of the free ones at fixed values of the others, and `before` that of the held.
    """
    response = -capped_inverse(G[np.ix_(free, free)]) @ G[np.ix_(free, held)]
    carried = np.vstack([np.eye(len(held)), response])
    return carried @ before @ carried.T + np.pad(own, (len(held), 0))
