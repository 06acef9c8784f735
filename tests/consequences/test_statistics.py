"""The intervals and the test of detailed balance, from both sides; invariance; and bad input."""

from dataclasses import replace

import numpy as np
import pytest
from known import exact, fitted, simulated
from systems import assert_standard_normal, linear, noisy

import langevinfit as lf


def rotating(turn, seed, frames=300):
    rng = np.random.default_rng(seed)
    X = noisy(linear([[-1, turn], [-turn, -1]], np.eye(2), [0.2] * frames, 2, rng), 0.2, rng)
    return fitted(lf.Tracks.from_arrays(X, dt=0.2, exposure=0), lf.monomials(1, 2)).fit


def test_in_equilibrium_the_p_values_are_uniform():
    found = [rotating(0.0, seed).entropy_production() for seed in range(40)]
    chances = np.array([own.p_value for own in found])
    assert 0.35 < chances.mean() < 0.65
    assert np.sum(chances < 0.05) <= 5
    assert all((own.low == 0) == (own.p_value > 0.025) and own.high > own.value for own in found)


def test_the_errors_of_an_entropy_production_are_its_scatter():
    found = [rotating(1.0, seed).entropy_production() for seed in range(30)]
    assert_standard_normal([[(own.value - 2) / own.stderr] for own in found])
    assert sum(own.low < 2 < own.high for own in found) >= 26


def test_many_needless_terms_do_not_pass_for_dissipation():
    fit = fitted(simulated(["-x", "-y"], frames=300), lf.monomials(3, 2)).fit
    found = fit.entropy_production()
    assert found.bias > 3 * 2 / fit.duration
    assert found.low == 0
    assert found.value < found.bias


@pytest.fixture(scope="module")
def well():
    return fitted(simulated("x - x^3", 0.3, frames=1500), lf.monomials(3)).fit


def test_the_error_of_a_passage_is_that_of_its_parameters(well, rng):
    x = np.linspace(-2.2, 2.2, 2201)
    root = np.linalg.cholesky(well.joint_covariance[:5, :5])
    draws = np.append(well.theta, well.D) + rng.standard_normal((1000, 5)) @ root.T
    weight = np.exp(draws[:, :4] / np.arange(1, 5) @ x ** np.arange(1, 5)[:, None] / draws[:, 4:])
    times = (
        np.sum((np.cumsum(weight, axis=1) / weight)[:, 600:1600], axis=1) * 0.002**2 / draws[:, 4]
    )
    found = well.first_passage(-1, 1)
    assert [found.low, found.high] == pytest.approx(np.quantile(times, [0.025, 0.975]), rel=0.04)


def test_the_crossings_are_counted(well):
    x = well.tracks.to_array()[..., 0]
    sides = [np.sign(own[np.abs(own) >= 1]) for own in x.T]
    found = well.first_passage(-1, 1)
    assert found.seen == sum(np.sum(np.diff(own) > 0) for own in sides)
    assert abs(found.seen - found.predicted) < 3 * np.sqrt(found.predicted)
    assert f"{found.seen} crossings seen" in str(found)


def test_nothing_depends_on_units_or_origin(well):
    tracks = well.tracks
    moved = lf.Tracks.from_arrays(tracks.to_array() * 1e-7 + 3e-4, dt=0.1 * 60, exposure=0)
    other, (left, right) = fitted(moved, lf.monomials(3)).fit, np.array([-1e-7, 1e-7]) + 3e-4
    pairs = [
        (other.first_passage(left, right), well.first_passage(-1, 1), 60),
        (other.density(right), well.density(1.0), 1e7),
        (other.spectrum(0.1 / 60), well.spectrum(0.1), 60e-14),
        (other.wells().barriers, well.wells().barriers, 1),
    ]
    for found, usual, factor in pairs:
        assert found.value == pytest.approx(usual.value * factor, rel=1e-3, abs=0)
        assert found.stderr == pytest.approx(usual.stderr * factor, rel=1e-2, abs=0)


def test_a_loaded_fit_gives_the_same(well, tmp_path):
    well.save(tmp_path / "fit.json")
    assert lf.load(tmp_path / "fit.json").wells().to_dict().keys() == well.wells().to_dict().keys()
    assert str(lf.load(tmp_path / "fit.json").wells()) == str(well.wells())


def test_derive_knows_them_by_name(well):
    assert (
        well.derive("first_passage(-1, 1)", level=0.5).high
        == well.first_passage(-1, 1, level=0.5).high
    )
    assert well.derive("barrier_1").value == well.wells().barriers.value[1]
    assert well.derive("well_0").value == well.wells().positions.value[0]
    assert well.derive("home_range(0.5)").value == well.home_range(0.5).value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("barrier_2", "has 2 wells"),
        ("mean_speed", "no speed"),
        ("density([0, 1])", "several numbers"),
        ("first_passage(1)", r"first_passage\(start, target\)"),
        ("first_passage(a, 1)", "with numbers"),
        ("msd(1, 0.5)", "with numbers"),
        ("msd(-1)", "not negative"),
        ("first_passage(1, 1)", "start lies in the target"),
        ("first_passage([0, 1], 1)", "1 coordinate"),
        ("first_passage(0, 1, -2)", "radius must not be negative"),
        ("home_range(95)", "between 0 and 1"),
        ("density(0, size=2)", "no input 'size'"),
    ],
)
def test_bad_requests_are_explained(well, text, message):
    with pytest.raises(lf.InputError, match=message):
        well.derive(text)


@pytest.mark.parametrize("force", ["0.1*x", "0.1*x + 0.001*x^3"])
def test_a_force_that_repels_has_no_stationary_state(force):
    fit = exact(force, frames=100)
    with pytest.raises(lf.InputError, match="no stationary state"):
        fit.density(0.0)
    assert "Relaxation" not in str(fit)


def test_a_polynomial_that_turns_outward_beyond_the_data_still_has_a_density():
    fit = fitted(simulated("-x"), "-x + 0.04*x^3", D=1.0).fit
    assert fit.density(0.0).value == pytest.approx(0.38, abs=0.01)


def test_the_range_of_a_short_track_has_no_upper_end():
    fit = fitted(
        simulated(["-x", "-y"], frames=100, dt=0.01, tracks=1, seed=1), lf.range_resident(False)
    ).fit
    found = fit.home_range()
    assert 0 < found.low < found.value < found.high == np.inf
    assert "Area" not in str(fit)


def test_an_animal_is_described_in_days_and_kilometres():
    tracks = simulated(["-0.1*x - 10*vx", "-0.1*y - 10*vy"], dt=0.05, frames=8000, tracks=1)
    tracks = lf.Tracks.from_arrays(tracks.positions * 1e3, dt=0.05 * 3600, exposure=0)
    tracks = replace(tracks, length_unit="m", time_unit="s", map_centre=(0.0, 0.0))
    fit = fitted(
        tracks, lf.range_resident(), inertia=True, fixed={"k": 0.1 / 3600**2}
    ).infer_diffusion("D")
    lead = dict(line.split(": (") for line in str(fit).split("\n\n")[1].split("\n"))
    found = {name: float(text.split()[0]) for name, text in lead.items()}
    truth = {
        "Slowest relaxation time in days": 100 / 24,
        "Fastest relaxation time in min": 6,
        "Home range (95%) in km²": 18.8,
        "Mean speed in km/day": 24 * np.sqrt(np.pi / 20),
    }
    assert found == pytest.approx(truth, rel=0.12)


def test_several_animals_need_centres_of_their_own():
    with pytest.raises(lf.InputError, match="There are 4 animals"):
        fitted(simulated(["-x", "-y"], frames=50), lf.range_resident(False))
    assert lf.range_resident(per_track=True).per_track == ("cx", "cy")


def test_dwell_times_in_a_plane_ignore_the_unit_of_one_axis():
    X = simulated(["x - x^3", "-y"], 0.3).to_array()
    each = (lf.Tracks.from_arrays(X * [1, k], dt=0.1, exposure=0) for k in (1, 100))
    usual, other = (fitted(own, ["a*x - b*x^3", "-k*y"]).fit.wells().dwell_times for own in each)
    assert other.value == pytest.approx(usual.value, rel=1e-3)


def test_counts_that_disagree_are_said_to():
    tracks = simulated("x - x^3", 0.3, frames=3000)
    assert "disagree" in str(fitted(tracks, "3*x - 3*x^3", D=0.3).fit)
    assert "disagree" not in str(fitted(tracks, "x - x^3", D=0.3).fit)


def test_the_range_of_a_brief_recording_allows_for_its_fitted_centre():
    """The mean over a time T has 2 / (k T) of the variance."""
    fit = fitted(simulated(["-x", "-y"], frames=300, tracks=1), ["a - k*x", "b - k*y"]).fit
    plain = -2 * np.pi * np.log(0.05) * np.sqrt(np.linalg.det(fit.stationary_covariance().value))
    expected = 2 / (fit.params["k"] * fit.duration)
    assert fit.home_range().value / plain - 1 == pytest.approx(expected, rel=0.25)
