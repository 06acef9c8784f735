"""All that can be done with a fit in which parameters differ by track."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from saving.damage import changed, sealed
from systems import noisy
from unlike import tethers, walkers

import langevinfit as lf
from langevinfit.cli import main

TETHER = lf.formula("-k*(x - c)", per_track="c")


def engine(X):
    return lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=0.5, exposure=0))


@pytest.fixture(scope="module")
def truth():
    return tethers(np.random.default_rng(3), 300, 8, 20)[0]


@pytest.fixture(scope="module")
def fit(truth):
    return engine(noisy(truth, 0.4, np.random.default_rng(4))).infer_force(TETHER, Lambda=0.16)


def test_it_prints_and_tabulates_the_spread(fit):
    assert f"c: {fit.spread['c']}" in str(fit)
    assert fit.estimates()["spread_c"] == pytest.approx(
        (fit.spread["c"].value, fit.spread["c"].stderr)
    )
    plain = json.loads(json.dumps(fit.to_dict()))
    assert plain["spread"]["c"] == fit.spread["c"].to_dict()
    pd.testing.assert_frame_equal(
        pd.DataFrame(plain["per_track"]), fit.per_track(), check_dtype=False
    )


def test_its_innovations_are_white_and_it_passes(fit):
    diagnosis = fit.diagnose()
    correlation, error = (own[0, :4] for own in diagnosis.innovations.autocorrelation)
    assert diagnosis.passed
    assert np.all(np.abs(correlation) < 3 * error)
    assert np.std(diagnosis.innovations.e) == pytest.approx(1, abs=0.04)


def test_the_smoothed_states_have_honest_errors(fit, truth):
    table = fit.smooth()
    z = (table["x"] - truth[..., 0].T.ravel()) / table["x_std"]
    assert np.std(z) == pytest.approx(1, abs=0.15)


def test_simulated_tracks_get_fresh_centres_near_where_they_start(fit):
    one, other, real = (own.to_array()[..., 0] for own in (*map(fit.simulate, (0, 1)), fit.tracks))
    assert np.std(one[-1] - one[0]) == pytest.approx(np.std(real[-1] - real[0]), rel=0.12)
    assert (
        np.std(one[4:].mean(axis=0) - other[4:].mean(axis=0)) > 1.4
    )  # about 1 if they kept theirs


def test_the_bootstrap_and_the_score_repeat_it(fit):
    repeats = fit.bootstrap(2, "tracks", seed=0)
    assert repeats.samples["spread_c"].to_numpy() == pytest.approx(fit.spread["c"].value, rel=0.15)
    per_step = fit.log_likelihood / fit.n_observations
    assert fit.score(fit.tracks).log_likelihood == pytest.approx(per_step, abs=2e-3)
    assert per_step - 0.03 < fit.score().log_likelihood < per_step


def test_a_loaded_fit_is_the_same_and_a_damaged_one_is_refused(fit, tmp_path):
    fit.save(path := tmp_path / "fit.json")
    again, data = lf.load(path), json.loads(path.read_text())
    assert str(again) == str(fit)
    pd.testing.assert_frame_equal(again.per_track(), fit.per_track(), rtol=1e-6)
    np.testing.assert_allclose(again.simulate(0).positions, fit.simulate(0).positions, atol=1e-5)
    own = ("population", "dict")
    for place, value in (
        (own[:1], None),
        ((*own, "names"), {"tuple": ["k"]}),
        ((*own, "count"), 10**6),
        ((*own, "locations"), {"tuple": [False]}),
        ((*own, "scale", "array", "values"), [1e-3]),
        ((*own, "coupling", "array", "values"), [1e200]),
        ((*own, "values", "dict", "location_cov", "array", "values"), [-1.0]),
    ):
        path.write_text(sealed(changed(data, place, value)))
        with pytest.raises(lf.InputError, match=r"damaged.*population"):
            lf.load(path)


def test_the_figure_has_each_track_and_the_population(fit):
    from matplotlib.figure import Figure

    tracks, curve = lf.plot_spread(fit, Figure().subplots()).get_lines()
    assert max(tracks.get_ydata()) == fit.per_track()["c"].max()
    assert np.interp(0.8413, *curve.get_data()) == pytest.approx(
        fit.derive("c + spread_c").value, 0.01
    )
    with pytest.raises(lf.InputError, match="does not differ by track"):
        lf.plot_spread(fit, name="k")


def test_confinement_is_named_unless_the_tracks_are_free_or_share_their_trap(rng):
    held = engine(noisy(tethers(rng, 300, 6, 10, dim=2)[0], 0.1, rng))
    (finding, *_) = held.infer_force(lf.monomials(1, dim=2)).diagnose().findings
    assert (finding.cause, "per_track" in finding.next_step) == ("confinement", True)
    assert held.fit.spread == {}
    with pytest.raises(lf.InputError, match="per_track"):
        held.fit.per_track()
    free = engine(noisy(walkers(rng, 300, 6, 0)[0], 1.0, rng))
    assert free.infer_force(lf.monomials(0, dim=2)).diagnose().passed
    shared = engine(tethers(rng, 300, 6, 0)[0]).infer_force(lf.monomials(0))
    assert shared.diagnose().causes == ("missing term",)


def test_the_command_shares_out_the_names(rng, tmp_path):
    lf.Tracks.from_arrays(tethers(rng, 12, 30, 5)[0], dt=0.5).to_dataframe().to_csv(
        path := tmp_path / "tracks.csv", index=False
    )
    given = [
        "fit",
        str(path),
        "--dynamics",
        "overdamped",
        "--exposure",
        "0",
        "--force",
        "-k*(x - c)",
    ]
    asked = ["--diffusion", "exp(c)", "--per-track", "c,D.c", "--derive", "spread_c/2"]
    result = CliRunner().invoke(main, [*given, *asked, "--json", str(tmp_path / "fit.json")])
    assert result.exit_code == 0, result.output
    assert list(json.loads((tmp_path / "fit.json").read_text())["spread"]) == ["c", "D.c"]
    result = CliRunner().invoke(main, [*given, "--per-track", "D"])
    assert result.exit_code == 1
    assert "--diffusion 'exp(g)'" in result.stderr
