import numpy as np

from langevinfit.estimators.filter.periodogram import Pieces, Rows
from langevinfit.estimators.frames import on_frames


def test_values_go_to_the_frames_of_their_pieces(rng):
    """Two datasets of three simultaneous tracks, with gaps and jitter."""
    frame, track = np.tile(np.arange(100), 6), np.repeat(np.arange(6), 100)
    kept = np.flatnonzero(rng.random(600) < 0.8)
    time = 7 + 0.5 * (frame + rng.uniform(-0.05, 0.05, 600))
    rows = Rows(rng.normal(size=(1, 600)), time, track // 3, track).at(kept)
    for by_track in False, True:
        pieces = Pieces(rows, by_track, 0.5, 30)
        filled, sizes = on_frames(rows.e[0], rows.time, pieces._owners, 0.5, 32)
        (piece, since), expected = pieces._cut, np.zeros(filled.shape)
        np.add.at(expected, (piece, np.rint(since / 0.5).astype(int)), rows.e[0])
        np.testing.assert_allclose(filled, expected, atol=1e-6)
        np.testing.assert_array_equal(sizes, np.bincount(piece))
