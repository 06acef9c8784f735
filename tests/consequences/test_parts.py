"""What follows from fits with states, a memory, hidden coordinates, datasets and inputs."""

from pathlib import Path

import numpy as np
import pytest
from known import agrees, fitted, simulated
from scipy.linalg import solve_continuous_lyapunov
from switchers import driven
from systems import linear
from test_methods_agree import assert_alike, by

import langevinfit as lf
from langevinfit.consequences.entropy import entropy_production

RATES = [[0, 0.2], [0.3, 0]]


@pytest.fixture(scope="module")
def hot_and_cold():
    """A trap in which D switches between 0.2 and 2."""
    rng, steps = np.random.default_rng(0), np.full(1500, 0.1)
    X = driven(lambda state, x, v: -x, [0.2, 2.0], RATES, steps, rng, tracks=4, fine=10)
    return fitted(lf.Tracks.from_arrays(X, dt=0.1, exposure=0), "-k*x").infer_states(
        2, switching=True
    )


def test_switching_gives_the_moments_of_its_chain(hot_and_cold):
    fit, states = hot_and_cold, hot_and_cold.states
    (k,), R, share = fit.theta, states.rates.value, states.fractions.value
    generator = R - np.diag(R.sum(axis=1))
    second = np.linalg.solve(2 * k * np.eye(2) - generator.T, 2 * states.D.value * share)
    fourth = np.linalg.solve(4 * k * np.eye(2) - generator.T, 12 * states.D.value * second)
    x = np.linspace(-9, 9, 3001)
    density = fit.density(x).value
    moments = [np.trapezoid(density * x**power, x) for power in (2, 4)]
    assert moments == pytest.approx([second.sum(), fourth.sum()], rel=5e-3)
    assert agrees(fit.msd(1.0), 2 * 0.92 * -np.expm1(-1), 0.15)


def test_switching_dissipates(hot_and_cold):
    """The heat k <x^2> / D - 1 flows into each bath at the rate k."""
    fit, states = hot_and_cold, hot_and_cold.states
    (k,), R, share, D = fit.theta, states.rates.value, states.fractions.value, states.D.value
    second = np.linalg.solve(2 * k * np.eye(2) - (R - np.diag(R.sum(axis=1))).T, 2 * D * share)
    found = fit.entropy_production()
    assert found.value + found.bias == pytest.approx(k * (k * np.sum(second / D) - 1), rel=0.01)
    assert (found.low, np.isnan(found.p_value)) == (0, True)
    assert "ignore the position" in found.verdict
    assert "Entropy" not in str(fit)
    simulation = by("simulation", fit, {"": lambda own: entropy_production(own, 0.95)})[""]
    assert_alike(simulation, found, 1.5, 1.7)


def test_populations_that_never_switch_spread_at_their_mean_D():
    X = simulated("0", frames=20, tracks=80).to_array() * np.resize([0.3, 1.4], 80)[:, None]
    fit = fitted(lf.Tracks.from_arrays(X, dt=0.1, exposure=0), "0").infer_states(2, switching=False)
    assert fit.msd(5.0).value == pytest.approx(10 * fit.D[0, 0], rel=1e-3)
    shares, D = fit.states.fractions.value, fit.states.D.value
    assert fit.dwell_time(0, -1, 1).value == pytest.approx(shares @ (0.5 / D), rel=1e-3)


def test_populations_in_one_trap_are_each_in_equilibrium():
    X = simulated("-x", frames=30, tracks=60).to_array() * np.resize([0.3, 1.4], 60)[:, None]
    engine = fitted(lf.Tracks.from_arrays(X, dt=0.1, exposure=0), "-k*x")
    assert engine.infer_states(2, switching=False).entropy_production().high == 0


@pytest.fixture(scope="module")
def gel():
    return fitted(lf.read_tracks(Path(__file__).parents[2] / "examples" / "gel.csv"), "-k*x")


def test_friction_with_memory_is_in_equilibrium(gel):
    fit = gel.infer_memory("friction", 1)
    (k,), (tau,), (a,), D = (
        fit.theta,
        fit.memory.times.value,
        fit.memory.strengths.value,
        fit.D[0, 0],
    )
    omega = 2 * np.pi * (f := np.array([0.1, 3.0]))
    drag = 1 + a * tau / (1 - 1j * omega * tau)
    assert fit.spectrum(f).value == pytest.approx(
        4 * D * drag.real / abs(k - 1j * omega * drag) ** 2
    )
    assert fit.entropy_production().high == 0
    assert fit.derive("relaxation_time_0").value == fit.relaxation_times().value[0]


def test_an_active_drive_dissipates(gel):
    fit = gel.infer_memory("active", 1)
    (k,), (tau,), (S,), D = (
        fit.theta,
        fit.memory.times.value,
        fit.memory.strengths.value,
        fit.D[0, 0],
    )
    found = fit.entropy_production()
    assert found.value + found.bias == pytest.approx(S / (D * (1 + k * tau)))
    assert "active drive" in found.leaves_out


def test_a_power_law_has_its_msd_and_no_entropy_production():
    fit = fitted(simulated("0", frames=200), "0").infer_memory("power law")
    law = 2 * fit.derive("coefficient").value * np.array([0.5, 2.0]) ** fit.memory.exponent.value
    assert fit.msd([0.5, 2.0]).value == pytest.approx(law, rel=0.01)
    with pytest.raises(lf.InputError, match="whether its noise is thermal"):
        fit.entropy_production()


def test_a_hidden_coordinate_counts_and_is_named(rng):
    A = np.array([[-1.0, 1.0], [-1.0, -1.0]])
    tracks = lf.Tracks.from_arrays(
        linear(A, np.eye(2), [0.1] * 1500, 4, rng)[..., :1], dt=0.1, exposure=0
    )
    fit = fitted(tracks, ["-x + w", "-b*x - w"], hidden="w").fit
    A[1, 0], D = -fit.params["b"], fit.whole_D[0]
    C = solve_continuous_lyapunov(A, -2 * D)
    velocity, found = A + D @ np.linalg.inv(C), fit.entropy_production()
    truth = np.trace(velocity.T @ np.linalg.inv(D) @ velocity @ C)
    assert found.value + found.bias == pytest.approx(truth)
    assert "hidden w" in found.leaves_out
    assert "hidden w" in " ".join(str(fit).split())
    assert fit.density(0.0).value == pytest.approx(1 / np.sqrt(2 * np.pi * C[0, 0]))


def test_each_dataset_has_its_own():
    parts = [simulated(f"-{k}*x", D, seed=k) for k, D in ((1, 1.0), (4, 0.25))]
    fit = fitted(lf.Tracks.concat(parts), lf.formula("-k*x", per_dataset="k")).fit
    with pytest.raises(lf.InputError, match="dataset="):
        fit.density(0.0)
    for dataset, variance in enumerate((1.0, 1 / 16)):
        assert agrees(fit.msd(50.0, dataset=dataset), 2 * variance, 0.12)
    assert fit.derive("msd(50)[1]").value == fit.msd(50.0, dataset=1).value
    lines = str(fit).split("In dataset 1:")[1].split("\n")
    assert f"({np.sqrt(fit.msd(50.0, dataset=1).value / 2):.4f} ±" in lines[2]


def test_an_input_must_be_given_and_is_held_still():
    place = np.sin(np.arange(1000) / 50)
    tracks = simulated("place - x", tracks=1, inputs={"place": place})
    fit = fitted(tracks, "k*(place - x)").fit
    with pytest.raises(lf.InputError, match="place="):
        fit.wells()
    assert fit.wells(place=0.5).positions.value == pytest.approx([0.5], abs=1e-3)
    assert "place changes" in fit.entropy_production(place=0.5).leaves_out


def test_interacting_particles_are_refused():
    contact = lf.radial_pairs(["1 - r"], dim=1, cutoff=1.0, box=6.0)
    tracks = lf.simulate(contact, [5.0], dt=0.01, n_frames=50, n_tracks=8, seed=0)
    with pytest.raises(lf.InputError, match="Interacting"):
        fitted(tracks, contact).fit.msd(1.0)


def test_the_speed_of_one_who_rests_and_runs():
    """Half of the tracks are five times as fast, which a Gaussian would overrate by a fifth."""
    fast = simulated("-v", frames=600, tracks=10, dt=0.2).to_array()
    tracks = lf.Tracks.from_arrays(fast * np.resize([1, 0.2], 10)[:, None], dt=0.2, exposure=0)
    mixed = fitted(tracks, "-g*v", inertia=True, outliers=False).fit
    assert mixed.mean_speed().value == pytest.approx(0.6 * np.sqrt(2 / np.pi), rel=0.06)
    assert "uneven" in str(mixed)
    even = fitted(lf.Tracks.from_arrays(fast, dt=0.2, exposure=0), "-g*v", inertia=True).fit
    assert agrees(even.mean_speed(), np.sqrt(2 / np.pi), 0.04)
    assert "uneven" not in str(even)


def test_a_curved_force_with_inertia_and_memory_simulates_at_its_temperature(rng):
    A, D = [[0, 1, 0], [-1, -0.5, -1], [0, 4, -1]], np.diag([0.5, 4.0])
    X = linear(A, D, [0.1] * 1000, 4, rng)[..., :1]
    tracks = lf.Tracks.from_arrays(X, dt=0.1, exposure=0)
    fit = fitted(tracks, "-k*x - 0.01*x^3 - g*v", inertia=True).infer_memory("friction", 1)
    steps = np.diff(fit.simulate(0).to_array(), axis=0)
    assert steps.var() == pytest.approx(np.diff(X, axis=0).var(), rel=0.25)
