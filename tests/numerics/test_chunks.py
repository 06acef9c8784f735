"""Statistics over parts are those of the whole, wherever the parts are kept."""

import gc
import pickle
import tempfile

import numpy as np
import pytest

from langevinfit.numerics.backends import Allowance
from langevinfit.numerics.chunks import Chunks
from langevinfit.numerics.statistics import SAMPLE, SampleMoments, quantiles, representative

LEVELS = [0.0, 0.01, 0.5, 0.75, 0.99, 1.0]
VALUES = {
    "smooth": lambda rng: rng.normal(size=5000),
    "sorted": lambda rng: np.sort(rng.lognormal(sigma=20, size=5000)),
    "ties": lambda rng: rng.integers(0, 4, 5000).astype(float),
    "holes": lambda rng: rng.choice([np.nan, np.inf, -np.inf, *range(20)], 5000),
    "infinite": lambda rng: np.full(5000, np.inf),
}


@pytest.mark.parametrize("edges", [[], [0, 1, 1, 700, 4999], range(100, 5000, 100)], ids=len)
@pytest.mark.parametrize("kind", VALUES)
def test_quantiles_are_exact(rng, kind, edges):
    values = VALUES[kind](rng)
    found = quantiles(Chunks.of(np.split(values, edges)), lambda own: own, LEVELS)
    np.testing.assert_array_equal(found, np.nanquantile(values, LEVELS, method="lower"))


def test_sample_moments_join_far_from_the_origin(rng):
    points = 1e8 + rng.normal(size=(2, 300))
    joined = SampleMoments.joined(
        [SampleMoments.of(part) for part in np.split(points, [0, 7, 200], axis=1)]
    )
    np.testing.assert_allclose(joined.mean, points.mean(axis=1), rtol=1e-14)
    np.testing.assert_allclose(joined.cov, np.cov(points), atol=1e-7)


@pytest.mark.parametrize("edges", [[], [0, 3, 2000]], ids=len)
def test_the_sample_is_evenly_spaced_by_rank(rng, edges):
    points = np.array([[1, 0], [50, 3]]) @ rng.normal(size=(2, 5000))
    parts, sample = np.split(points, edges, axis=1), np.zeros((2, SAMPLE))
    for part, (places, rows) in zip(parts, representative(Chunks.of(parts), np.copy), strict=True):
        sample[:, places] = part[:, rows]
    centred = points.T - points.mean(axis=1)
    order = np.argsort([row @ np.linalg.solve(np.cov(points), row) for row in centred])
    ranks = ((np.arange(SAMPLE) + 0.5) * 5000 / SAMPLE).astype(int)
    np.testing.assert_array_equal(sample, points[:, order[ranks]])


def test_what_exceeds_the_allowance_waits_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    parts = Chunks.of(range(5)).within(Allowance(20_000))
    bulky = parts.map(lambda k: (np.ones(3, bool), np.full((10, 100), float(k)), np.zeros(0)))
    assert len(list(tmp_path.iterdir())) == 3
    assert bulky.ask(lambda own: own[1].mean()) == [0, 1, 2, 3, 4]
    del bulky
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_parts_cannot_be_sent_away_by_accident():
    with pytest.raises(TypeError, match="stay where they are"):
        pickle.dumps(Chunks.of([1]))


@pytest.mark.parametrize("odd", [0.0, 0.02, 0.2, 0.9])
@pytest.mark.parametrize("levels", [[0.05], [0.1, 0.5, 0.5, 0.9], np.linspace(0, 1, 7).tolist()])
def test_quantiles_of_one_chunk_that_mostly_repeats_a_value(rng, odd, levels):
    values = np.where(rng.random(3000) < odd, rng.normal(size=3000), 3.0)
    values[::17] = np.nan
    given, found = values.copy(), quantiles(Chunks.of([values]), lambda own: own, levels)
    np.testing.assert_array_equal(found, np.nanquantile(given, levels, method="lower"))
    np.testing.assert_array_equal(values, given)
