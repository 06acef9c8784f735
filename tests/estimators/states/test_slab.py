"""Molecules in a focal slab, whose tracks are the shorter the faster they move."""

import numpy as np
import pytest
from switchers import covers, free, z

import langevinfit as lf

DEPTH = 0.7


def slab(rng, molecules, dt, D=(0.01, 4.0), life=15):
    """Half of the molecules have each D. They bleach after `life` frames on average."""
    frames = 6 * life
    kicks = np.sqrt(2 * rng.choice(D, molecules) * dt)[:, None, None]
    X = np.cumsum(kicks * rng.standard_normal((molecules, frames, 3)), axis=1)
    X += rng.uniform(0, 4, (molecules, 1, 3))
    lit = np.arange(frames) < rng.geometric(1 / life, (molecules, 1))
    seen = lit & (X[..., 2] % 4 < DEPTH)
    enters = np.diff(seen.astype(int), prepend=0) == 1
    points = X[seen][:, :2] + 0.03 * rng.standard_normal((seen.sum(), 2))
    visits = np.split(points, np.flatnonzero(enters[seen])[1:])
    return lf.Tracks.from_arrays(visits, dt=dt, exposure=0.0)


def states(tracks, **keywords):
    return free(tracks).infer_states(2, switching=False, depth=DEPTH, **keywords).states


def test_the_error_of_a_fraction_includes_the_chance_in_the_lengths(rng):
    errors = [z(states(slab(rng, 1500, 0.01)).fractions[0], 0.5) for _ in range(16)]
    assert 0.5 < np.sqrt(np.mean(np.square(errors))) < 1.7


@pytest.mark.parametrize("per_dataset", [False, True])
def test_each_recording_loses_molecules_at_its_own_frame_rate(rng, per_dataset):
    parts = [slab(rng, 12_000, dt, (0.3, 6.0), life=4) for dt in (0.005, 0.02)]
    found = states(lf.Tracks.concat(parts), per_dataset=per_dataset)
    assert covers(found.fractions[..., 0], 0.5, 0.04)


def test_a_few_molecules_that_move_are_not_refused_as_noise(rng):
    for _ in range(8):
        assert covers(states(slab(rng, 3000, 0.04, life=6)).D[1], 4.0, 0.1)
