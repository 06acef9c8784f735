"""The kernel of a whole substep against the stages taken one by one, and exact curvatures."""

from dataclasses import replace

import numpy as np
import pytest

import langevinfit as lf
from langevinfit.data.layout import Layout
from langevinfit.data.points import Covariates, Points
from langevinfit.data.units import Units
from langevinfit.discretise.equation import Interval, Want
from langevinfit.discretise.runge_kutta import RungeKutta
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics import symmetric
from langevinfit.terms.functions.function import Function

ALL = Want.THETA | Want.JACOBIAN


def cubic(dim, inertia, rng):
    layout = Layout(dim, inertia)
    drift = lf.monomials(3, dim, inertia).to_psf().standardised(Units.plain(layout))
    return StateSpaceModel.plain(layout, drift), 0.1 * rng.normal(size=drift.n_params)


def gaussians(n, points, rng):
    roots = 0.1 * rng.normal(size=(n, n, points))
    return 0.5 * rng.normal(size=(n, points)), np.einsum("iak,jak->ijk", roots, roots)


@pytest.mark.parametrize("points", [5, 45, 300])
@pytest.mark.parametrize(
    ("dim", "inertia", "want", "bends", "varies", "blurred"),
    [
        (1, False, Want.HELD, False, False, False),
        (2, False, ALL, False, False, True),
        (1, True, ALL | Want.SKEW, True, True, True),
        (2, False, ALL | Want.SKEW, True, False, False),
        (1, True, Want.HELD | Want.SKEW, False, True, False),
    ],
)
def test_it_gives_what_the_stages_give(dim, inertia, want, bends, varies, blurred, points, rng):
    model, theta = cubic(dim, inertia, rng)
    model, n = replace(model, bends=bends), model.layout.size
    span, gradient = (
        rng.uniform(0.2, 1.5, points),
        rng.normal(size=(symmetric.count(dim), n, points)),
    )
    D = 0.01 * np.eye(dim)[..., None] * rng.uniform(1, 2, points)
    given = *gaussians(n, points, rng), Covariates.given({}, points), span, D
    interval = Interval(*given, 0.01 * gradient if varies else None)
    fused, plain = (RungeKutta(model, {"theta": theta}, least_rate=0.5) for _ in range(2))
    assert fused.polynomial
    plain.polynomial = None
    both = (own.phases(interval, want, span / 2 if blurred else None) for own in (fused, plain))
    for one, other in zip(*both, strict=True):
        assert np.isfinite(other.end).mean() > 0.9
        for found, expected in zip(one, other, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-12)
    assert fused.most_substeps == plain.most_substeps > blurred ^ 1


@pytest.mark.parametrize(("dim", "inertia"), [(1, False), (1, True), (3, False)])
def test_a_polynomial_has_the_derivatives_that_differences_give(dim, inertia, rng):
    model, theta = cubic(dim, inertia, rng)
    drift, (z, P), none = (
        model.drift,
        gaussians(model.layout.size, 40, rng),
        Covariates.given({}, 40),
    )
    exact, rough = (
        own(drift, theta)(z, P, none) for own in (type(drift).hessians, Function.hessians)
    )
    np.testing.assert_allclose(exact, rough, atol=1e-3 * np.abs(exact).max())
    points = Points(z, none)
    expected = Function.mean_slopes(drift, theta, points)
    np.testing.assert_allclose(drift.mean_slopes(theta, points), expected, atol=1e-5)
