"""Molecules in a focal slab, whose tracks are the shorter the faster they move."""

import numpy as np
import pandas as pd
import pytest
from switchers import covers, free, z

import langevinfit as lf
from langevinfit.estimators.states.slab import of_molecules

DEPTH = 0.7


def slab(rng, molecules, dt, D=(0.01, 4.0), life=15, rate=0.0, fewest=1, gap=0):
    """Half of the molecules have each D, between which they switch at this rate. They bleach after
    `life` frames on average. A tracker closes each `gap`, and keeps tracks of `fewest` points."""
    frames, fine = 6 * life, 6 if rate else 1
    flips = rng.random((molecules, frames * fine)) < rate * dt / fine
    state = (rng.integers(2, size=(molecules, 1)) + flips.cumsum(axis=1)) % 2
    kicks = np.sqrt(2 * np.take(D, state) * dt / fine)[..., None]
    kicks = kicks * rng.standard_normal((*state.shape, 3))
    X = kicks.cumsum(axis=1) - kicks / 2 * bool(rate) + rng.uniform(0, 2, (molecules, 1, 3))
    X = X.reshape(molecules, frames, fine, 3).mean(axis=2)  # those that switch are blurred
    lit = np.arange(frames) < rng.geometric(1 / life, (molecules, 1))
    molecule, frame = np.nonzero(lit & (X[..., 2] % 2 < DEPTH))
    track = np.cumsum((np.diff(molecule, prepend=-1) > 0) | (np.diff(frame, prepend=0) > 1 + gap))
    x, y = X[molecule, frame, :2].T + 0.03 * rng.standard_normal((2, len(frame)))
    table = pd.DataFrame({"track": track, "frame": frame, "x": x, "y": y})
    kept = table[np.bincount(track)[track] >= fewest]
    return lf.Tracks.from_dataframe(kept, dt=dt, exposure=dt * bool(rate))


def states(tracks, **keywords):
    return free(tracks).infer_states(2, switching=False, depth=DEPTH, **keywords).states


@pytest.mark.study
def test_the_error_of_a_fraction_includes_the_chance_in_the_lengths(rng):
    errors = [z(states(slab(rng, 750, 0.01)).fractions[0], 0.5) for _ in range(16)]
    assert 0.5 < np.sqrt(np.mean(np.square(errors))) < 1.7


@pytest.mark.parametrize("per_dataset", [False, True])
def test_each_recording_loses_molecules_at_its_own_frame_rate(rng, per_dataset):
    parts = [slab(rng, 6000, dt, (0.3, 6.0), life=4) for dt in (0.005, 0.02)]
    found = states(lf.Tracks.concat(parts), per_dataset=per_dataset)
    assert covers(found.fractions[..., 0], 0.5, 0.04)


def test_a_few_molecules_that_move_are_not_refused_as_noise(rng):
    for _ in range(8):
        assert covers(states(slab(rng, 1500, 0.04, life=6)).D[1], 4.0, 0.1)


@pytest.mark.parametrize("tracker", [{"fewest": 7}, {"gap": 2}, {"fewest": 4, "gap": 1}])
def test_fractions_do_not_depend_on_the_settings_of_the_tracker(rng, tracker):
    fit = free(slab(rng, 5000, 0.01, **tracker)).infer_states(2, switching=False, depth=DEPTH)
    assert covers(fit.states.fractions[0], 0.5, 0.06)
    assert ("no short tracks" in fit.codes) == ("fewest" in tracker)


def test_blurred_molecules_that_switch_have_equal_rates_both_ways(rng):
    tracks = slab(rng, 20_000, 0.01, life=5, rate=10.0)
    found = free(tracks).infer_states(2, switching=True, depth=DEPTH).states
    assert covers(found.fractions[0], 0.5, 0.02)
    assert covers(found.rates[[0, 1], [1, 0]], 10.0, 0.06)


@pytest.mark.parametrize("window", [1, 5])
def test_the_correction_undoes_a_simulated_loss(rng, window):
    rates, variances, fine, count = np.array([0.2, 0.3]), np.array([0.001, 0.15]), 20, 200_000
    state, height = (rng.random(count) < 0.4).astype(int), rng.random(count)
    inside, counts = np.ones(count, bool), np.zeros((2, 2, count))
    for _ in range(window):
        for _ in range(fine):
            moves = rng.random(count) < rates[state] / fine
            counts += [[state == 0], [state == 1]] * np.array([~moves, moves])
            variance = (variances[state] + variances[state ^ moves]) / 2
            height += np.sqrt(variance / fine) * rng.standard_normal(count)
            state ^= moves
        inside &= (height > 0) & (height < 1)
    seen = counts[..., inside].sum(axis=-1)
    switches = seen[:, 1:] * (1 - np.eye(2))
    time, switches = of_molecules(seen.sum(axis=1) / fine, switches, variances, window)
    assert time / (count * window) == pytest.approx([0.6, 0.4], abs=0.005)
    assert switches.sum(axis=1) / time == pytest.approx(rates, rel=0.02)
