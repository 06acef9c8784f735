"""After a selection, the errors of a function include the uncertainty of its terms."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from systems import linear, noisy, nonlinear, well

import langevinfit as lf
from langevinfit.selection.search import METHODS

GRID = np.linspace(-1.5, 1.5, 13)


def engine_of(X, dt=0.1, library=None):
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=dt))
    engine.infer_force(library or lf.monomials(5))
    return engine


def given(function, x, **inputs):
    """The error that takes the terms as given, in one dimension."""
    design = function.basis(x, **inputs).reshape(len(x), -1)
    return np.sqrt(np.sum(design @ function.covariance * design, axis=1))


@pytest.fixture(scope="module")
def wells():
    rng = np.random.default_rng(21)
    return noisy(nonlinear(well, 0.5, 0.1, 1000, 30, rng), 0.1, rng)


@pytest.fixture(scope="module")
def scant(wells):
    return engine_of(wells[:, :1])


@pytest.mark.study
def test_scant_data_state_their_real_error(wells):
    fits = [engine_of(wells[:, [j]]).sparsify_force() for j in range(30)]
    real, stated = np.mean([fit.compare("x - x^3", D=0.5)[:2] for fit in fits], axis=0)
    assert 0.45 < real / stated < 1.5  # with the terms taken as given it is 4
    z = np.array([(fit.force(GRID) - well(GRID)) / fit.force.error(GRID) for fit in fits])
    assert 0.8 < np.mean(np.abs(z) < 1.96) < 0.98
    wrong = [fit for fit in fits if fit.support != [1, 3]]
    assert sum("unsettled terms" in fit.codes for fit in wrong) > 0.9 * len(wrong) > 15
    assert not any("prove" in str(fit) for fit in fits)


def test_plentiful_data_settle_the_terms(wells):
    fit = engine_of(wells).sparsify_force()
    assert (fit.support, fit.selection.unsettled) == ([1, 3], ())
    assert "unsettled terms" not in fit.codes
    assert 1 < np.sum(fit.force.error(GRID) ** 2) / np.sum(given(fit.force, GRID) ** 2) < 1.4


def test_the_text_names_the_rivals(scant):
    fit = scant.sparsify_force()
    note, made = fit.notes[fit.codes.index("unsettled terms")], fit.to_dict()["selection"]
    assert {1, 3} & set(made["unsettled"])
    for j in made["unsettled"]:
        assert f"{made['library'][j]} ({made['posterior']['inclusion'][j]:.0%})" in note
    assert note.count("one that ") == len(made["posterior"]["rivals"]) == 2


@pytest.mark.parametrize("method", METHODS[1:])
def test_every_search_gives_the_same_band(scant, method):
    exact, other = scant.sparsify_force(), scant.sparsify_force(method=method)
    assert other.support == exact.support
    assert other.force.error(GRID) == pytest.approx(exact.force.error(GRID), rel=0.1)


def test_kept_terms_and_groups(scant):
    fit = scant.sparsify_force(keep=["1"], groups=[["x", "x^3"]])
    inclusion = fit.selection.posterior.inclusion
    assert (inclusion[0], inclusion[1]) == (1, inclusion[3])
    fit = scant.sparsify_force(keep=range(6))
    assert fit.force.error(GRID) == pytest.approx(given(fit.force, GRID))


def test_units_do_not_matter(wells, scant):
    fit, tiny = scant.sparsify_force(), engine_of(wells[:, :1] * 1e-8, 1e-4).sparsify_force()
    assert 1e5 * tiny.force.error(GRID * 1e-8) == pytest.approx(fit.force.error(GRID), rel=1e-4)


def test_a_far_origin_keeps_the_band_in_proportion(rng):
    fit = engine_of(5e6 + 10 * linear(-1, 1, [0.1] * 1000, 5, rng), library=lf.monomials(3))
    x = 5e6 + 10 * GRID
    whole, sparse = fit.fit.force.error(x), fit.sparsify_force().force.error(x)
    assert np.all((sparse > 0.5 * whole) & (sparse < 1.5 * whole))


def test_the_potential_the_plot_and_a_loaded_fit_have_the_band(scant, tmp_path):
    fit = scant.sparsify_force()
    assert fit.force.error([0.5])[0] > 2 * given(fit.force, [0.5])[0]
    # Over a short way, the potential's error is the force's times the distance.
    step = fit.potential_error([0.501], reference=0.499)
    assert step == pytest.approx(0.002 * fit.force.error([0.5]), rel=1e-3)
    x, y = lf.plot_force(fit, Figure().subplots()).collections[0].get_paths()[0].vertices.T
    assert np.abs(y - fit.force(x)) == pytest.approx(1.96 * fit.force.error(x), rel=1e-3)
    fit.save(tmp_path / "fit.json")
    loaded = lf.load(tmp_path / "fit.json")
    assert loaded.force.error(GRID) == pytest.approx(fit.force.error(GRID))
    assert loaded.force_error().nmse == pytest.approx(fit.force_error().nmse)
    assert loaded.notes == fit.notes


def test_a_force_too_weak_to_keep_has_a_band(rng):
    fit = engine_of(linear(-1, 1, [0.1] * 150, 1, rng), library=lf.monomials(3)).sparsify_force()
    assert fit.support == []
    assert np.all(fit.force.interval([-1.0, 1.0])[1] > 0.7)


def test_a_dropped_input_need_not_be_given(wells):
    library = lf.monomials(3) + lf.formula_basis(["t*x"])
    force = engine_of(wells[:, :3], library=library).sparsify_force().force
    assert 4 not in force.support
    assert force.error([0.5]) == pytest.approx(force.error([0.5], t=50), rel=0.02)
    assert force.error([0.5], t=5000) > 5 * force.error([0.5])


@pytest.mark.parametrize("strength", [0.0, 5.0])
def test_pair_terms(strength, tmp_path):
    library = lf.radial_pairs(["1 - r", "(1 - r)^2", "(1 - r)^3"], dim=1, cutoff=1.0, box=6.0)
    tracks = lf.simulate(library, [strength, 0, 0], dt=0.01, n_frames=200, n_tracks=8, seed=0)
    engine = lf.OverdampedLangevinInference(tracks)
    engine.infer_force(lf.monomials(0) + library)
    fit = engine.sparsify_force(keep=[0])
    fit.save(tmp_path / "fit.json")
    loaded = lf.load(tmp_path / "fit.json")
    assert loaded.force_error().nmse == pytest.approx(fit.force_error().nmse)
    assert len(fit.support) == 1 + bool(strength)
    if strength:
        error = fit.force.kernel([0.1])[1]
        assert error > 1.1 * fit.stderr[1] * 0.9 ** fit.support[1]
        assert loaded.force.kernel([0.1])[1] == pytest.approx(error)


def test_a_selected_diffusion_states_its_real_error():
    X = nonlinear(
        lambda x: -2 * x, lambda x: 0.5 + 0.3 * x**2, 0.02, 1500, 20, np.random.default_rng(22)
    )
    x, misses, errors = GRID / 2, [], []
    for j in range(20):
        engine = engine_of(X[:, [j]], 0.02, "-k*x")
        engine.infer_diffusion(lf.monomials(2, rank="scalar"))
        diffusion = engine.sparsify_diffusion().diffusion
        misses.append(diffusion(x) - 0.5 - 0.3 * x**2)
        errors.append(diffusion.error(x))
    assert 0.5 < np.sum(np.square(misses)) / np.sum(np.square(errors)) < 1.6
