"""Steps of polynomial forces, in the user's own units."""

from functools import reduce

import numpy as np

import langevinfit as lf
from langevinfit.data.layout import Layout
from langevinfit.data.points import Covariates
from langevinfit.data.units import Units
from langevinfit.discretise.equation import Interval, Want
from langevinfit.discretise.exponential import Affine, MatrixExponential
from langevinfit.discretise.paths import Legs, composed
from langevinfit.discretise.runge_kutta import RungeKutta
from langevinfit.discretise.transition import Transition
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import per_point
from langevinfit.numerics.simd import padded


def make_flow(order, theta, dim=1, inertia=False, curvature=True, exact=False, **settings):
    layout = Layout(dim, inertia)
    drift = lf.monomials(order, dim, inertia).to_psf().standardised(Units.plain(layout))
    model = StateSpaceModel.plain(layout, drift).integrated(**settings)
    values = {"theta": drift.from_user(theta)}
    if exact:
        return Affine.of(model, values | {"D": np.zeros(symmetric.count(dim))})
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


def exact_steps(equation, dt, D, exposure=None):
    """J, the offset and Q of each step. After the values come the tangents of theta, then of D."""
    layout, dt, (q, p) = equation.layout, np.atleast_1d(dt), equation.D_by_theta.shape
    T, n = padded(1 + p + q), layout.size
    force, D = equation._replace(D=np.atleast_2d(D)).along(np.eye(p, T, 1), np.eye(q, T, 1 + p))
    spans, gates = dt[:, None], 0 * dt[:, None]
    if exposure is not None:
        spans, gates = np.c_[dt - exposure, exposure], np.c_[gates, 1 / exposure]
    N = n + layout.dim * (exposure is not None)
    parts = MatrixExponential(layout, N, force, D)(spans.ravel(), gates.ravel())
    legs = [part.reshape(1, *spans.shape, *part.shape[1:]) for part in parts]
    J, dJ, offset, Q = composed(
        Legs(*legs, np.zeros(spans.shape[1], int)), np.zeros((1, 1), int), n
    )
    dJ[..., 0] = J.transpose(2, 0, 1)
    lower = np.tri(N, dtype=bool)[..., None]
    return dJ, offset, np.where(lower, Q, Q.swapaxes(1, 2))
