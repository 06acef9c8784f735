"""The grid and the simulation against the closed forms and each other, errors included."""

from dataclasses import replace

import numpy as np
import pytest
from known import fitted, simulated

import langevinfit as lf
from langevinfit.consequences import passages, stationary
from langevinfit.consequences.entropy import entropy_production
from langevinfit.consequences.motion import Motion
from langevinfit.consequences.speed import mean_speed

POINT, WALLS = [[1.0, 0.5]], {"target": [2, None], "other": [-1, None]}
QUANTITIES = {
    "entropy": lambda own: entropy_production(own, 0.95),
    "density": lambda own: stationary.density(own, POINT, 0.95),
    "current": lambda own: stationary.current(own, POINT, 0.95),
    "range": lambda own: stationary.home_range(own, 0.9, 0.95),
    "msd": lambda own: stationary.msd(own, [0.05, 1, 50], 0.95),
    "autocorrelation": lambda own: stationary.autocorrelation(own, 0.3, 0.95),
    "spectrum": lambda own: stationary.spectrum(own, [0, 0.3, 2], 0.95),
    "passage": lambda own: passages.dwell_time(own, [0, 0], {"target": [2, 2]}, None, 0.95),
    "splitting": lambda own: passages.splitting(own, [0.5, 0], WALLS, None, 0.95),
}


def by(method, fit, quantities):
    motion = replace(Motion.of(fit, {}))
    if method != "formula":
        vars(motion).update(affine=None, in_equilibrium=motion)
    with pytest.MonkeyPatch.context() as patch:
        if method == "simulation":
            patch.setattr("langevinfit.consequences.grid.suits", lambda *_: False)
        return {name: compute(motion) for name, compute in quantities.items()}


def assert_alike(found, truth, off, wider):
    """The values differ by at most `off` of the true error, and the error by the factor `wider`."""
    assert np.all(np.abs(found.value - truth.value) < off * truth.stderr)
    assert np.all((found.stderr > 0.75 * truth.stderr) & (found.stderr < wider * truth.stderr))


@pytest.fixture(scope="module")
def rotating():
    tracks = simulated(["-x + 2*y", "-2*x - y"], [[1, 0.4], [0.4, 2]], frames=500)
    fit = fitted(tracks, lf.monomials(1, 2)).fit
    return {method: by(method, fit, QUANTITIES) for method in ("formula", "grid", "simulation")}


@pytest.mark.parametrize("name", QUANTITIES)
def test_without_inertia(rotating, name):
    assert_alike(rotating["grid"][name], rotating["formula"][name], 0.1, 1.15)
    assert_alike(rotating["simulation"][name], rotating["formula"][name], 1.5, 2.0)


def test_with_inertia():
    tracks = simulated(["-x + 0.5*y - vx", "-0.5*x - y - vy"], dt=0.2, frames=500)
    fit = fitted(tracks, ["-k*x + w*y - g*vx", "-w*x - k*y - g*vy"], inertia=True).fit
    wanted = {name: QUANTITIES[name] for name in ("entropy", "current", "msd")}
    wanted["speed"] = lambda own: mean_speed(own, 0.95)
    formula, simulation = (by(method, fit, wanted) for method in ("formula", "simulation"))
    for name in wanted:
        assert_alike(simulation[name], formula[name], 1.5, 2.0)


def test_all_find_the_same_bias_in_equilibrium():
    fit = fitted(simulated(["-x + 0.5*y", "0.5*x - y"]), lf.monomials(1, 2)).fit
    wanted = {"entropy": QUANTITIES["entropy"]}
    formula, *others = (
        by(own, fit, wanted)["entropy"] for own in ("formula", "grid", "simulation")
    )
    assert formula.bias == pytest.approx(2 / fit.duration, rel=0.15)  # one way to circulate
    for own in others:
        assert (own.bias, own.p_value) == pytest.approx((formula.bias, formula.p_value), rel=0.1)


def test_a_D_that_varies_drives_a_current():
    tracks = simulated(["-x", "-y"], "1 + x^2/(1 + x^2/4) + 0*y", dt=0.05)
    fit = fitted(tracks, ["-k*x", "-k*y"]).infer_diffusion("a + b*x^2/(1 + x^2/4)")
    grid, simulation = (
        by(own, fit, {"": QUANTITIES["entropy"]})[""] for own in ("grid", "simulation")
    )
    assert grid.p_value < 1e-4
    assert_alike(simulation, grid, 1.5, 2.5)
