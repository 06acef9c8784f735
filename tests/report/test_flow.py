"""Arrows show a force only if it is significant."""

from math import comb

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver
from scipy.stats import chi2
from systems import linear

import langevinfit as lf
from langevinfit.report import page
from langevinfit.report.functions import Flow


def recording(k, seed=0):
    if k:
        X = linear(-k * np.eye(2), np.eye(2), [0.1] * 150, 6, np.random.default_rng(seed))
    else:
        X = np.random.default_rng(seed).normal(0, 0.2**0.5, (150, 6, 2)).cumsum(axis=0)
    return lf.Tracks.from_arrays(X, dt=0.1, exposure=0)


def fitted(tracks, force, **keywords):
    return lf.OverdampedLangevinInference(tracks).infer_force(force, **keywords)


def drawn(fit, ax=None, **keywords):
    """The fields of arrows, and the title."""
    ax = lf.plot_force_field(fit, ax or Figure().subplots(), **keywords)
    return [own for own in ax.collections if isinstance(own, Quiver)], ax.get_title("right")


def flows(fit):
    return [plot for caption, plot in page._force_plots(fit) if "flow" in caption]


def test_free_particles_get_a_density_and_a_remark_but_no_arrows():
    fit, ax = fitted(recording(0), lf.monomials(1, 2)), Figure().subplots()
    chance = chi2.sf(fit.theta @ np.linalg.solve(fit.covariance, fit.theta), 6)
    assert Flow(fit, 0, 1, {}).chance == pytest.approx(chance)
    assert drawn(fit, ax) == ([], f"no arrows: the force is not significant (p = {chance:.2g})")
    assert ax.collections[0].get_array().any()
    assert not flows(fit)


def test_a_fixed_force_is_known_and_a_zero_one_has_no_arrows():
    assert drawn(fitted(recording(0), ["-k*x", "-k*y"], fixed={"k": 0.001}))[0]
    assert drawn(fitted(recording(0), ["0", "0"])) == ([], "no arrows: the force is zero")


def test_a_well_known_wavenumber_does_not_make_its_amplitude_significant():
    fit = fitted(recording(0), ["a*sin(q*x)", "a*sin(q*y)"], theta0={"a": 0.1, "q": 3.0})
    assert abs(fit.derive("q").value) > 5 * fit.derive("q").stderr
    assert not drawn(fit)[0]


def test_a_term_that_was_chosen_for_its_size_must_beat_the_whole_library():
    engine = lf.OverdampedLangevinInference(recording(0))
    engine.infer_force(lf.monomials(2, 2))
    fit = engine.sparsify_force("AIC")
    alone = chi2.sf(fit.theta @ np.linalg.solve(fit.covariance, fit.theta), len(fit.theta))
    assert Flow(fit, 0, 1, {}).chance == pytest.approx(min(alone * comb(12, len(fit.theta)), 1))


def test_each_dataset_is_tested_alone_whatever_its_input_is_called():
    tracks = lf.Tracks.concat([recording(0), recording(2, 1)]).with_inputs(color=[0.0, 1.0])
    fit = fitted(tracks, ["-(a + b*color)*x", "-(a + b*color)*y"])
    assert [len(drawn(fit, at={"color": level})[0]) for level in (0, 1)] == [0, 1]
    (plot,) = flows(fit)
    assert plot(fit, Figure().subplots()).get_title("right") == "color = 1"


def test_two_fields_share_the_scale_of_their_arrows():
    ax = Figure().subplots()
    for k in (1, 4):
        fields, _ = drawn(fitted(recording(k), ["-k*x", "-k*y"]), ax)
    assert fields[0].scale == fields[1].scale > 0
    assert (fields[0].get_facecolor() != fields[1].get_facecolor()).any()


def test_with_inertia_neither_a_velocity_nor_friction_passes_for_a_force_at_rest():
    engine = lf.UnderdampedLangevinInference
    free = lf.simulate(["-vx", "-vy"], dt=0.1, n_frames=200, n_tracks=5, seed=0)
    fit = engine(free).infer_force(["-k*x - g*vx", "-k*y - g*vy"])
    assert drawn(fit, up="vx")[0]
    assert drawn(fit)[1].startswith("no arrows: the force at rest is not significant")
    assert not drawn(engine(free).infer_force(["0", "0"]), up="vx")[0]

    held = lf.simulate(["-4*x - vx", "-4*y - vy"], dt=0.1, n_frames=200, n_tracks=5, seed=0)
    fit = engine(held).infer_force(["-k*x - g*vx", "-k*y - g*vy"])
    (field,), title = drawn(fit)
    assert title == "arrows: the force at rest"
    assert pytest.approx(-fit.params["k"] * field.X) == field.U
