"""The start and the error bars of a fit that gives D a profile."""

from dataclasses import replace

import numpy as np
import pytest

import langevinfit as lf
from langevinfit.estimators.filter import varying
from langevinfit.estimators.filter.closure import biases
from langevinfit.estimators.filter.estimate import resumed
from langevinfit.model.diffusion import Diffusion
from langevinfit.model.profile import Profile


@pytest.fixture(scope="module")
def fitted():
    tracks = lf.simulate("x - x^3", D="0.1*exp(1.5*x)", dt=0.02, n_frames=1500, n_tracks=8, seed=0)
    fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    assert isinstance(fit.estimate.model.diffusion, Profile)
    return resumed(replace(fit.problem(fit.data), reweigh=True), fit.estimate)


def test_a_profile_starts_near_where_it_ends(fitted):
    constant = replace(fitted.model, diffusion=Diffusion(1))
    iterate = fitted.revised({"D": 2 * fitted.values["D"]}, model=constant)
    about = iterate.equations(iterate.parameters).memory.linearisation
    started = varying.revise_diffusion(replace(iterate, about=about))
    start, end = (own.model.diffusion.at(own.values, about.sample) for own in (started, fitted))
    assert np.log(end).std() > 0.5
    assert np.abs(np.log(start / end)).mean() < 0.1


def test_no_few_points_set_the_error_bars_where_D_is_steep(fitted):
    """The leading term of the skew's bias grows as the square of D, without bound."""

    def bias(steepness):
        values = {"profile": steepness * fitted.values["profile"]}
        (found,) = (own["theta"] for own in biases(fitted.revised(values)) if set(own) == {"theta"})
        iterate = fitted.revised(values)
        force = iterate.model.drift.values(found, sample := iterate.about.sample)
        return np.sqrt(np.mean(force**2 / iterate.model.diffusion.at(iterate.values, sample)))

    assert 0 < bias(1) < bias(12) <= 4
