"""A finished fit keeps its tracks, and none of the filter's states."""

import gc
import tracemalloc

import numpy as np
from systems import linear, noisy

import langevinfit as lf

BASIS = lf.monomials(1, 3, velocity=True)
SPRINGS = np.kron([[0, 1], [-1, -1]], np.eye(3))
COVARIANCE_BYTES = SPRINGS.nbytes  # of one row's filtered state


def bytes_in_arrays():
    gc.collect()
    only_numpy = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
    return sum(own.size for own in tracemalloc.take_snapshot().filter_traces([only_numpy]).traces)


def held(X):
    """The bytes that an engine and its fit hold beyond the tracks: as fitted, and once smoothed."""
    tracks = lf.Tracks.from_arrays(X, dt=0.1)
    tracemalloc.start()
    try:
        engine = lf.UnderdampedLangevinInference(tracks)
        fit = engine.infer_force(BASIS)
        str(fit), fit.to_dict()  # a report needs no states either
        fitted = bytes_in_arrays()
        fit.smooth()
        return np.array([fitted, bytes_in_arrays()])
    finally:
        tracemalloc.stop()


def test_filtered_states_are_kept_only_once_smoothing_asks_for_them(rng):
    X = noisy(linear(SPRINGS, np.eye(3), [0.1] * 999, 4, rng), 0.01, rng)
    engine = lf.UnderdampedLangevinInference(lf.Tracks.from_arrays(X[:, 0], dt=0.1))
    engine.infer_force(BASIS).smooth()  # compiling would be slow while it is traced
    fitted, smoothed = (held(X) - held(X[:, :2])) / 2000  # per row
    assert fitted < COVARIANCE_BYTES / 4
    assert smoothed - fitted > COVARIANCE_BYTES
