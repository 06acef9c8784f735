"""Discretisers for polynomial forces, in the user's own units."""

from functools import reduce

import numpy as np

import langevinfit as lf
from langevinfit.data.layout import Layout
from langevinfit.data.points import Covariates
from langevinfit.data.units import Units
from langevinfit.discretise.equation import Interval, Want
from langevinfit.discretise.exponential import MatrixExponential
from langevinfit.discretise.runge_kutta import RungeKutta
from langevinfit.discretise.transition import Transition
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics.algebra import per_point


def make_flow(order, theta, dim=1, inertia=False, curvature=True, exact=False, **settings):
    layout = Layout(dim, inertia)
    drift = lf.monomials(order, dim, inertia).to_psf().standardised(Units.plain(layout))
    model = StateSpaceModel.plain(layout, drift).integrated(**settings)
    values = {"theta": drift.from_user(theta)}
    if exact:
        return MatrixExponential(model, values)
    return RungeKutta(model, values, curvature=curvature)


def linear_flow(A, dim, push=0.0, **settings):
    theta = np.column_stack([np.full(dim, push), A[-dim:]]).ravel()
    return make_flow(1, theta, dim, inertia=len(A) > dim, **settings)


def run(flow, z, dt, D, cov=None, want=Want.NOTHING, exposure=None):
    z = np.asarray(z, float).reshape(len(z), -1)
    cov, points = np.zeros((len(z), len(z))) if cov is None else np.atleast_2d(cov), z.shape[1]
    cov = per_point(cov, points) if cov.ndim == 2 else cov
    dt = np.broadcast_to(dt, points).astype(float)
    interval = Interval(z, cov, Covariates.given({}, points), dt, np.atleast_2d(D))
    return reduce(Transition.then, flow.phases(interval, want, exposure))
