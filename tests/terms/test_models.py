import numpy as np
import pytest

import langevinfit as lf
from langevinfit.data.layout import Layout
from langevinfit.data.points import Covariates, Points
from langevinfit.data.units import Units
from langevinfit.terms.functions.polynomial import Moments, powers_up_to


def test_monomials_are_labelled_and_evaluated():
    basis = lf.monomials(2, dim=1, velocity=True)
    assert basis.labels == ("1", "x", "v", "x^2", "x*v", "v^2")
    assert basis([2.0], v=[3.0]).tolist() == [[[1, 2, 3, 4, 6, 9]]]
    plane = lf.monomials(1, dim=2)
    assert plane.labels == ("Fx: 1", "Fx: x", "Fx: y", "Fy: 1", "Fy: x", "Fy: y")
    assert plane([[2.0, 3.0]]).tolist() == [[[1, 2, 3, 0, 0, 0], [0, 0, 0, 1, 2, 3]]]


def test_bases_slice_join_and_become_functions():
    basis = lf.monomials(3)
    assert basis[1::2] == basis[[1, 3]] == basis[["x", "x^3"]] == basis["x"] + basis[-1]
    assert basis[np.array([False, True, False, True])] == basis[1::2]
    assert (basis[:2] + basis[1]).labels == ("1", "x", "x #2")
    psf = basis[1::2].to_psf()
    assert psf.param_names == ("x", "x^3")
    assert psf([2.0], theta=[1, -1]).tolist() == [[-6]]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: lf.monomials(-1), "order must be"),
        (lambda: lf.monomials(2.5), "order must be"),
        (lambda: lf.monomials(3, dim=300), "Lower the order"),
        (lambda: lf.monomials(1) + lf.monomials(1, 2), "dimensions 1 and 2"),
        (lambda: lf.monomials(1)["x^2"], "No term is labelled"),
        (lambda: lf.monomials(1, velocity=True)([1.0]), "Give v"),
        (lambda: lf.monomials(1, 2)([1.0, 2.0, 3.0]), "rows of 2"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_gaussian_moments_match_quadrature():
    mean, root = np.array([0.3, -1.2]), np.array([[0.5, 0.0], [0.4, 0.7]])
    nodes, weights = np.polynomial.hermite_e.hermegauss(6)
    points = mean + np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2) @ root.T
    mass = np.outer(weights, weights).ravel() / weights.sum() ** 2
    moments = Moments(powers_up_to(5, 2))
    expected = [mass @ np.prod(points**powers, axis=1) for powers in moments.powers]
    assert np.allclose(moments(mean[:, None], (root @ root.T)[..., None])[:, 0], expected)


@pytest.mark.parametrize("kept", [slice(None), slice(3, None, 4)])
def test_the_standardised_function_is_the_users_model(rng, kept):
    basis = lf.monomials(3, 2, velocity=True)[kept]
    origin, length, mean_velocity = np.array([[3.0, -1.0], [2.0, 0.5], [1.0, 4.0]])
    units = Units(Layout(2, inertia=True), origin, length, 0.3, mean_velocity)
    function, theta = basis.to_psf().standardised(units), rng.normal(size=len(basis))
    state = rng.normal(size=(4, 6))
    user = state.T * units.state + units.state_origin
    points = Points(state, Covariates.given({}, 6))
    local = function.at(theta, points)
    design = basis(user[:, :2], v=user[:, 2:]) @ function.to_user / units.force[:, None]
    assert np.allclose(local.value.T, design @ theta)
    assert np.allclose(function.sensitivity(theta, points), design.transpose(1, 2, 0))
    for i in range(4):
        ahead, behind = (function.values(theta, points.shifted(i, h)) for h in (1e-6, -1e-6))
        assert np.allclose(local.jacobian[:, i], (ahead - behind) / 2e-6, atol=1e-5)
