"""Two invented tracks of three frames, for each test to write as some program would."""

import numpy as np
import pandas as pd

X = np.array([[[1.5, 2.0], [7.0, 8.5]], [[1.75, 2.5], [7.5, 8.0]], [[1.25, 3.0], [7.25, 9.0]]])
POINTS = [(track, frame, *X[frame, track]) for track in range(2) for frame in range(3)]
TABLE = pd.DataFrame(POINTS, columns=["track", "frame", "x", "y"])


def lines(form, track=None):
    """A line for each point: its track n, frame f, time t, and x and y."""
    chosen = (point for point in POINTS if track in (None, point[0]))
    return "".join(form.format(n=n, f=f, t=f / 2, x=x, y=y) + "\n" for n, f, x, y in chosen)


def by_frame(form):
    """A line for each frame, with x and y of both tracks as arguments 0 to 3."""
    return "".join(form.format(*row.ravel(), f=f, t=f / 2) + "\n" for f, row in enumerate(X))


def check(tracks, expected=X):
    np.testing.assert_array_equal(tracks.to_array(), expected)
    np.testing.assert_allclose(tracks.interval[1:3], 0.5, rtol=1e-12)


def walk(rng, *shape):
    return np.cumsum(rng.normal(size=shape), axis=0)
