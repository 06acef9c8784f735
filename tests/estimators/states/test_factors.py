"""States that also differ in their measurement noise, or in an active drive."""

import numpy as np
import pytest
from switchers import covers, free, molecules, path

import langevinfit as lf

RATES = [[0, 0.05], [0.05, 0]]


def squares(tracks, lag=1):
    x = tracks.positions.reshape(tracks.n_tracks, -1, tracks.dim)
    return np.sum((x[:, lag:] - x[:, :-lag]) ** 2, axis=2).ravel()


def agree(fit, lag):
    """Whether simulations have the data's small, middling and large displacements."""
    made = np.concatenate([squares(fit.simulate(seed), lag) for seed in range(4)])
    seen, made = (np.quantile(own, [0.2, 0.5, 0.9]) for own in (squares(fit.tracks, lag), made))
    return made == pytest.approx(seen, rel=0.25)


@pytest.fixture(scope="module")
def blurry():
    """The fast molecules are located five times worse."""
    rng = np.random.default_rng(0)
    X, states, _ = molecules([0.02, 1.0], [0.5, 0.5], RATES, rng, 60, 50, noise=0.0, lit=0.0)
    X += np.take([0.2, 1.0], states)[..., None] * rng.standard_normal(X.shape)
    return free(X, exposure=0).infer_states(2, vary=["D", "Lambda"], switching=True)


@pytest.fixture(scope="module")
def runner():
    """A drive that lasts for 5 frames acts fully in one state, and by a tenth in the other."""
    rng, h = np.random.default_rng(0), 0.1
    states = path(RATES, rng.integers(0, 2, 8), np.full(3000, h), rng)
    drive, kicks = [2 * rng.standard_normal(8)], rng.standard_normal((2, *states.shape))
    for kick in kicks[0, 1:]:
        drive.append(np.exp(-h / 5) * drive[-1] + 2 * np.sqrt(1 - np.exp(-2 * h / 5)) * kick)
    x = np.cumsum(h * np.take([0.1, 1.0], states) * drive + np.sqrt(0.1 * h) * kicks[1], axis=0)
    engine = free(x[::10, :, None], exposure=0)
    engine.infer_memory("active", n=1)
    return engine.infer_states(2, vary="drive", switching=True)


def test_each_state_has_its_localisation_error(blurry):
    assert covers(blurry.states.localisation_error, [0.2, 1.0], 0.1)
    assert covers(blurry.states.D, [0.02, 1.0], 0.2)
    assert agree(blurry, 1)


def test_each_state_has_its_drive(runner):
    drive = runner.states.drive
    assert drive.value[0] / drive.value[1] == pytest.approx(0.01, rel=0.6)
    assert covers(runner.states.rates[[0, 1], [1, 0]], 0.05, 0.3)
    assert agree(runner, 4)


@pytest.mark.parametrize("name", ["blurry", "runner"])
def test_such_a_fit_is_saved_whole(name, request, tmp_path):
    fit = request.getfixturevalue(name)
    fit.save(tmp_path / "fit.json")
    again = lf.load(tmp_path / "fit.json")
    assert str(again) == str(fit)
    np.testing.assert_allclose(again.simulate(0).positions, fit.simulate(0).positions, atol=1e-11)


def test_threads_that_share_one_long_track_change_nothing(rng):
    X = molecules([0.05, 1.0], [0.5, 0.5], RATES, rng, 1, 700, lit=0.0)[0]
    found = []
    for threads in (1, 3):
        tracks = lf.Tracks.from_arrays(X, dt=1.0, exposure=0)
        engine = lf.OverdampedLangevinInference(tracks, threads=threads)
        engine.infer_force(lf.monomials(1, 2))
        found.append(engine.infer_states(2, vary=["D", "Lambda"], switching=True).states.D.value)
    assert found[0] == pytest.approx(found[1], rel=1e-9)


def test_a_drive_cannot_vary_without_one(rng):
    with pytest.raises(lf.InputError, match="active"):
        free(molecules([1.0], [1.0], None, rng, 20)[0]).infer_states(2, vary="drive")


def test_a_wide_table_of_states_is_printed_in_parts(blurry):
    text = str(blurry.states)
    assert max(map(len, text.splitlines())) <= 100
    assert all(text.count(name) == 1 for name in ("Localisation error", "Dwell time", "Rate to 1"))
