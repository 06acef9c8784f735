import numpy as np
import pytest

import langevinfit as lf
from langevinfit.data.dataset import Dataset
from langevinfit.data.layout import Layout
from langevinfit.data.moments import moment_sums, starting_noise
from langevinfit.data.steps import add_haar_details

D = np.array([[0.5, 0.2], [0.2, 1.0]])


def free_particles(steps, inertia, Lambda, rng, tracks=4000):
    """Exact. With inertia they move fast, so that any ballistic leakage would show."""
    root, x, v = np.linalg.cholesky(2 * D), np.zeros((tracks, 2)), np.full((tracks, 2), 30.0)
    path = [x]
    for h in steps:
        a, b = rng.standard_normal((2, tracks, 2)) @ root.T * np.sqrt(h)
        x, v = (x + h * (v + a / 2 + b / np.sqrt(12)), v + a) if inertia else (x + a, v)
        path.append(x)
    return np.array(path) + rng.multivariate_normal([0, 0], Lambda, (len(path), tracks))


@pytest.mark.parametrize(("inertia", "noise"), [(False, 0.1), (True, 0.001)])
def test_moments_are_unbiased_on_an_alternating_grid(rng, inertia, noise):
    steps, Lambda = np.tile([0.1, 0.3], 50), noise * np.array([[1.0, -0.3], [-0.3, 2.0]])
    tracks = lf.Tracks.from_arrays(free_particles(steps, inertia, Lambda, rng), dt=steps)
    recording = Dataset.of(tracks, Layout(2, inertia)).whole
    *sums, count = moment_sums(recording)
    found_D, found_Lambda = np.array(sums) / count
    assert np.allclose(found_D * recording.units.diffusion, D, atol=0.015)
    assert np.allclose(found_Lambda * recording.units.area, Lambda, atol=0.04 * noise)


@pytest.mark.parametrize("inertia", [False, True])
def test_the_floor_knows_no_units(rng, inertia):
    zigzag = (-1.0) ** np.arange(200)[:, None] + 0.1 * rng.normal(size=(200, 2))
    found = []
    for unit in (1.0, 1e-9):
        data = Dataset.of(lf.Tracks.from_arrays(zigzag * unit, dt=0.1), Layout(2, inertia))
        assert np.linalg.eigvalsh(moment_sums(data.whole)[0])[0] < 0
        found.append(starting_noise(data.chunks)[0] * data.units.diffusion / unit**2)
    assert np.linalg.eigvalsh(found[0])[0] > 0
    assert np.allclose(*found)


def test_haar_details_are_the_differences_of_successive_means(rng):
    values, found = rng.normal(size=50), np.zeros((3, 64))
    values[[0, 7, 30]] = np.nan
    add_haar_details(values, np.array([0, 21, 22, 50]), found)
    tracks = [part[~np.isnan(part)] for part in np.split(values, [21, 22])]
    for scale in range(6):
        size = 2**scale
        halves = [x[: len(x) // (2 * size) * 2 * size].reshape(-1, 2, size) for x in tracks]
        details = np.diff(np.concatenate(halves).sum(axis=2)) / np.sqrt(size)
        assert found[:2, scale] == pytest.approx([len(details), np.sum(details**2)])


def test_one_row_in_many_has_no_period_and_knows_no_chunks(rng):
    """Tracks of four points, of which a regular stride of four would see only the first."""
    tracks = lf.Tracks.from_arrays(rng.normal(size=(4, 3000, 1)), dt=1.0)
    chunk, every = Dataset.of(tracks, Layout(1)).whole, np.ones(12_000, bool)
    rows = chunk.one_in(4, every)
    assert np.bincount(rows % 4) == pytest.approx([750] * 4, abs=3)
    later = chunk.stretches(np.array([[4002], [12_000]]), 4002)
    np.testing.assert_array_equal(4002 + later.one_in(4, every), rows[rows >= 4002])
