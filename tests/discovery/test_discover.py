"""`discover` finds the structure that is there, and says how to get the same fit."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pytest
import worlds
from click.testing import CliRunner

import langevinfit as lf
from langevinfit.cli import main
from langevinfit.diagnostics.resemblance import resemblance
from langevinfit.discovery import search
from langevinfit.discovery.sample import chosen_rows, part_of
from langevinfit.fitting.engine import Engine


def run(*arguments):
    result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def tracks_of(X, dt=1.0):
    return lf.Tracks.from_arrays(X, dt=dt, exposure=0)


def outcomes(fit):
    return {step.what: step.outcome for step in fit.discovery.steps}


@pytest.mark.parametrize("world", worlds.WORLDS, ids=lambda own: own.__name__)
def test_the_structure_is_found_and_the_printed_lines_give_the_same_fit(world, rng, tmp_path):
    file, saved = worlds.write(world(rng), tmp_path / "my tracks.csv"), tmp_path / "fit.json"
    period = ("--period", 2 * np.pi) * (world is worlds.ring)
    text = run("discover", file, "--exposure", 0, *period, "--save", saved)
    found = lf.load(saved)
    assert found.structure == worlds.WORLDS[world]
    assert found.discovery.resemblance.is_close

    command, python = text.split("To get this fit directly:\n")[1].split("or in Python:\n")
    run(*shlex.split(command)[1:], "--save", saved)
    exec("\n".join(map(str.strip, python.splitlines())), names := {"lf": lf})
    for again in (lf.load(saved), names["fit"]):
        assert again.structure == found.structure
        assert again.estimates().keys() == found.estimates().keys()
        both = ([*own.estimates().values()] for own in (again, found))
        np.testing.assert_allclose(*both, rtol=1e-9)


@pytest.mark.parametrize(
    "world", [worlds.double_well, worlds.molecules], ids=lambda own: own.__name__
)
def test_the_search_is_the_same_in_any_units_and_order(world, rng):
    X = world(rng)
    one, other = lf.discover(tracks_of(X)), lf.discover(tracks_of(1e-6 * X[:, ::-1], 1e3))
    assert one.discovery.options == other.discovery.options
    assert outcomes(one) == outcomes(other)
    gains = ([step.gain or 0 for step in own.discovery.steps] for own in (one, other))
    np.testing.assert_allclose(*gains, atol=2.0)


def test_populations_pass_for_neither_a_drift_nor_a_varying_D(rng):
    X = (
        np.cumsum(rng.standard_normal((25, 60, 1)), axis=0)
        * np.repeat([0.2, 2.0], [50, 10])[:, None]
    )
    fit = lf.discover(tracks_of(X))
    assert fit.structure == {"states"}
    assert (fit.states.n, fit.states.switching) == (2, False)


@pytest.mark.parametrize(
    "failure", [lf.ConvergenceError("Lost. Try less."), np.linalg.LinAlgError("Lost")]
)
def test_a_candidate_that_fails_costs_only_its_row(rng, monkeypatch, failure):
    def fail(*_, **__):
        raise failure

    monkeypatch.setattr(Engine, "infer_diffusion", fail)
    found = lf.discover(tracks_of(worlds.heated(rng))).discovery
    assert ("a D that varies", "failed", None, None, None, "Lost") in found.steps
    assert "could not be fitted" in str(found)


def test_the_budget_stops_a_candidate_and_the_printout_says_so(rng, monkeypatch):
    monkeypatch.setattr(search, "_MOST", 10**7)
    fit = lf.discover(tracks_of(worlds.molecules(rng)))
    assert outcomes(fit)["two states"] == "not tried"
    assert "beyond the budget" in str(fit)
    assert "do not look like the data" in " ".join(str(fit).split())


def test_a_part_that_the_budget_leaves_untested_for_need_is_named(rng, monkeypatch):
    fitted = search.Search._fitted

    def within_budget(self, move, verb, *most):
        return fitted(self, move, verb, *([0] if verb == "Trying without" else most))

    monkeypatch.setattr(search.Search, "_fitted", within_budget)
    fit = lf.discover(lf.simulate("-x", dt=0.1, n_frames=2000, seed=rng))
    untested = [what for what, outcome in outcomes(fit).items() if outcome == "not tried"]
    assert untested
    assert all(what.startswith("without ") for what in untested)
    assert fit.params


def test_a_sure_gain_that_is_too_small_to_matter_is_left_out(rng):
    """D does vary, but only by 4%."""
    x = np.zeros((1000, 30))
    for k, kick in enumerate(rng.standard_normal((999, 30))):
        x[k + 1] = 0.9 * x[k] + np.sqrt(0.2 * (1 + 0.044 * x[k])) * kick
    fit = lf.discover(tracks_of(x[..., None]))
    assert outcomes(fit)["a D that varies"] == "too small"
    assert not fit.structure


@pytest.mark.parametrize(("world", "exponent"), [(worlds.slowing, 0.6), (worlds.hastening, 1.5)])
def test_anomalous_diffusion_passes_for_neither_a_trap_nor_a_drive(rng, world, exponent):
    fit = lf.discover(tracks_of(world(rng)))
    assert not fit.params
    assert fit.memory.exponent.value == pytest.approx(exponent, abs=0.15)


def test_a_drift_is_found_beside_populations_and_leaves_no_force(rng):
    X = np.cumsum(rng.standard_normal((60, 20, 1)), axis=0) * np.repeat([0.3, 1.0], 10)[:, None]
    fit = lf.discover(tracks_of(X + np.cumsum(rng.normal(0.2, 0.3, (60, 1, 1)), axis=0)))
    assert fit.structure == {"states", "drift"}
    assert not fit.params


def test_a_distant_origin_keeps_the_force_nonlinear(rng):
    assert lf.discover(tracks_of(worlds.double_well(rng) + 1e5)).structure == {"nonlinear force"}


def test_a_term_that_is_probably_there_is_not_selected_away():
    X = worlds.double_well(np.random.default_rng(0))[:, :3]
    engine = lf.OverdampedLangevinInference(tracks_of(X))
    engine.infer_force(lf.monomials(3))
    assert list(engine.sparsify_force().params) == ["x^3"]
    assert lf.discover(tracks_of(X)).params["x"] > 0


def test_mislinks_and_chance_do_not_spoil_the_resemblance_of_a_true_model(rng):
    fits = []
    for X in np.cumsum(rng.standard_normal((10, 500, 2)), axis=1):
        X[rng.choice(500, 8)] += 50
        fits.append(lf.OverdampedLangevinInference(tracks_of(X)).infer_force(["0", "0"]))
    assert sum(resemblance(fit).is_close for fit in fits) >= 9


def test_a_resemblance_names_what_differs(rng):
    engine = lf.OverdampedLangevinInference(tracks_of(worlds.plain(rng)))
    assert resemblance(engine.infer_force("-k*x")).is_close
    assert "displacement over 64" in resemblance(engine.infer_force("0")).worst
    engine = lf.OverdampedLangevinInference(tracks_of(worlds.molecules(rng)))
    assert "distribution" in resemblance(engine.infer_force(["0", "0"])).worst


@pytest.mark.parametrize("lengths", [[50_000], [3] * 9000, [20_000, *[5] * 400]])
def test_a_sample_has_about_the_steps_asked_for_and_no_false_link(lengths):
    tracks = lf.Tracks.from_arrays([np.arange(n)[:, None] * 1.0 for n in lengths], dt=1.0)
    part = part_of(tracks, chosen_rows(tracks, 3000))
    linked = ~np.isnan(part.interval)
    assert 2000 < linked.sum() < 4000
    assert np.all(np.diff(part.positions[:, 0])[linked[1:]] == 1)


@pytest.fixture(scope="module")
def well():
    return lf.discover(tracks_of(worlds.double_well(np.random.default_rng(0))), depth=1.0)


def test_a_depth_that_has_no_effect_is_mentioned(well):
    assert "The depth has no effect" in well.discovery.description


def test_the_search_is_saved_and_reported(well, tmp_path):
    well.save(tmp_path / "fit.json")
    again = lf.load(tmp_path / "fit.json")
    assert (again.discovery, str(again)) == (well.discovery, str(well))
    assert json.loads(json.dumps(well.to_dict()))["discovery"]["steps"][0]["outcome"] == "added"
    marked = replace(well.discovery, description="<b>Bold</b>")
    replace(well, discovery=marked).report(tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text("utf-8")
    assert all(text in page for text in ("&lt;b&gt;Bold", "a cubic force", "look like the data"))


@pytest.mark.parametrize(
    ("dim", "keywords", "message"),
    [
        (1, {"period": 0}, "period must be one positive"),
        (1, {"depth": -1}, "depth must be one positive"),
        (3, {"depth": 1.0}, "one or two dimensions"),
    ],
)
def test_faulty_arguments_are_named(rng, dim, keywords, message):
    with pytest.raises(lf.InputError, match=message):
        lf.discover(tracks_of(rng.normal(size=(50, 2, dim))), **keywords)


def test_only_tracks_are_taken():
    with pytest.raises(lf.InputError, match="read_tracks"):
        lf.discover(np.zeros((10, 2)))
