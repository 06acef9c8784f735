"""A D that depends on the state: its noise and skew, against their differential equations."""

from dataclasses import replace

import numpy as np
import pytest
from flows import run
from scipy.integrate import solve_ivp

import langevinfit as lf
from langevinfit.data.layout import Layout
from langevinfit.data.points import Covariates
from langevinfit.data.units import Units
from langevinfit.discretise.equation import Interval, Want
from langevinfit.discretise.runge_kutta import RungeKutta
from langevinfit.model.diffusion import FunctionDiffusion
from langevinfit.model.hermite import Hermite
from langevinfit.model.profile import Profile
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics import symmetric
from langevinfit.terms.functions.function import Zero


@pytest.fixture(params=[False, True], ids=["overdamped", "underdamped"])
def case(request, rng):
    """A linear force and a quadratic D in the plane, with a Gaussian state."""
    layout = Layout(2, request.param)
    bases = lf.monomials(1, 2, request.param), lf.symmetric_matrix_basis(2, 2, request.param)
    drift, function = (basis.to_psf().standardised(Units.plain(layout)) for basis in bases)
    model = StateSpaceModel.plain(layout, drift).integrated(n_substeps=30)
    model = replace(model, diffusion=FunctionDiffusion(2, function, np.eye(2), False))
    D, (parameter, output, row) = 0.03 * rng.normal(size=function.n_params), function.entries.T
    D[parameter[(row == 0) & (output != 1)]] = 1.0
    values, n = {"theta": 0.5 * rng.normal(size=drift.n_params), "D": D}, layout.size
    return model, values, rng.normal(size=n), 0.1 * np.eye(n) + 0.05


def moments(model, values, z, P, span):
    """The covariance and the third cumulant."""
    n, layout, given = len(z), model.layout, Covariates.given({}, 1)
    fields = model.drift.field(values["theta"]), model.diffusion.function.field(values["D"])

    def slope(_, state):
        z, P, k = state[:n, None], state[n : n + n * n].reshape(n, n, 1), state[n + n * n :]
        force, noise = (field(z, P, given, False) for field in fields)
        A, D = layout.jacobian(force.jacobian)[..., 0], np.zeros((n, n, 1 + n))
        D[-2:, -2:] = symmetric.unpack(np.hstack([noise.value, noise.jacobian[..., 0]]))
        half = A @ P[..., 0] + D[..., 0]
        part = k.reshape(n, n, n) @ A.T + 2 * D[..., 1:] @ P[..., 0]
        skew = part + part.transpose(1, 2, 0) + part.transpose(2, 0, 1)
        return np.concatenate([layout.flow(z, force.value), half + half.T, skew], axis=None)

    start = np.concatenate([z, P, np.zeros(n**3)], axis=None)
    end = solve_ivp(slope, (0, span), start, rtol=1e-11, atol=1e-12).y[:, -1]
    return end[n : n + n * n].reshape(n, n), end[n + n * n :].reshape(n, n, n)


def test_the_covariance_and_the_skew_follow_the_moment_equations(case):
    model, values, z, P = case
    found = run(RungeKutta(model, values), z, 0.5, np.eye(2), P, Want.SKEW)
    for own, expected in zip((found.cov, found.skew), moments(*case, 0.5), strict=True):
        np.testing.assert_allclose(own[..., 0], expected, atol=1e-5 * np.abs(expected).max())


def test_a_profile_has_the_gradient_of_its_values_and_skews_the_state_by_it(rng):
    """With no force and from a sharp state, the cumulant is G t^2 / 2, and G sums 4 D_ab,l D_lj."""
    profile = Profile(2, Hermite(np.zeros(2), np.diag([1.0, 4.0]), 2), np.array([[1, 0], [0.3, 2]]))
    values = {"theta": np.zeros(0), "D": np.array([0.3, 0.1, 0.4]), "profile": rng.normal(size=15)}
    z, t = rng.normal(size=(2, 1)), np.full(1, 0.3)
    D, _, gradient = profile.over_steps(values, z)
    moved = [profile.over_steps(values, z + h[:, None]).D - D for h in 1e-7 * np.eye(2)]
    g = 4 * np.einsum("lab,lj->abj", np.array(moved)[..., 0] / 1e-7, D[..., 0])

    flow = RungeKutta(StateSpaceModel.plain(Layout(2), Zero(2)), values)
    given = Interval(z, np.zeros((2, 2, 1)), Covariates.given({}, 1), t, D, gradient)
    expected = (g + g.transpose(1, 2, 0) + g.transpose(2, 0, 1)) * t**2 / 2
    np.testing.assert_allclose(flow.advance(given, Want.SKEW).skew[..., 0], expected, rtol=1e-3)


def test_the_noise_is_linear_in_the_parameters_of_D(case):
    model, values, z, P = case
    found = run(RungeKutta(model, values), z, 0.5, np.eye(2), P, exposure=np.full(1, 0.2))
    np.testing.assert_allclose(values["D"] @ found.dQ, found.Q, atol=1e-12)


def test_holding_D_changes_nothing_else(case):
    model, values, z, P = case
    want, flow = Want.THETA | Want.JACOBIAN | Want.SKEW, RungeKutta(model, values)
    free, held = (run(flow, z, 0.5, np.eye(2), P, own) for own in (want, want | Want.HELD))
    for one, other in zip(free._replace(dQ=free.dQ[:, :, len(values["D"]) :]), held, strict=True):
        np.testing.assert_array_equal(one, other)


def test_points_that_are_split_off_move_as_they_do_alone(case, rng):
    (model, values, z, P), want = case, Want.THETA | Want.JACOBIAN | Want.SKEW
    z, spans = rng.normal(size=(len(z), 203)), 0.2 * rng.lognormal(size=203)
    flow = RungeKutta(model.integrated(n_substeps=None), values, least_rate=2.0)
    together = run(flow, z, spans, np.eye(2), P, want)
    for k in *np.argsort(spans)[[0, 100, 180, -1]], 180, 202:
        alone = run(flow, z[:, k], spans[k], np.eye(2), P, want)
        for whole, part in zip(together[:-1], alone, strict=False):
            np.testing.assert_allclose(whole[..., k], part[..., 0], rtol=1e-9, atol=1e-12)
