"""A simulation's formulas for a profile of D give what the filter's arrays do."""

import numpy as np
import pytest

import langevinfit as lf
from langevinfit.simulation import profile


def test_the_formulas_are_the_profile_in_the_units_of_the_tracks(monkeypatch):
    D = [["0.2 + 0.4*x^2", "0.1*x*y"], ["0.1*x*y", "0.3 + 0.3*y^2"]]
    tracks = lf.simulate(["-x - x^3", "-y"], D=lf.formula(D), dt=0.05, n_frames=6000, seed=0)
    scaled = lf.Tracks.from_arrays(tracks.positions * [1e-3, 50] + [4, -900], dt=7.0, exposure=0)
    fit = lf.OverdampedLangevinInference(scaled).infer_force(lf.monomials(3, 2))
    found, units = fit.estimate, fit.data.units
    monkeypatch.setattr(profile, "_narrowing", lambda _: np.eye(2))
    formulas = profile.as_model(found.model.diffusion, fit.filtered)
    expected = found.model.diffusion.at(found.values, found.sample).T * units.diffusion
    assert formulas(units.user_states(found.sample.states).T, theta=[]) == pytest.approx(
        expected, rel=1e-7
    )


def test_a_profile_beside_a_memory_is_simulated():
    D = lf.formula("0.1 + 0.5*x^2")
    tracks = lf.simulate("-x - x^3", D=D, dt=0.05, n_frames=3000, exposure=0, seed=0)
    engine = lf.OverdampedLangevinInference(tracks)
    engine.infer_force(lf.monomials(3))
    fit = engine.infer_memory("active", n=1)
    assert "weighted steps" in fit.codes
    assert fit.simulate(0).positions.std() == pytest.approx(tracks.positions.std(), rel=0.3)
