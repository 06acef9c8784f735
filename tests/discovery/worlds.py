"""A small simulated recording for each kind of structure. No code of the product is used."""

import numpy as np
import pandas as pd
from rememberers import GEL, fractional, seen
from switchers import bound_and_free
from systems import SPRING, linear, multiplicative, noisy, nonlinear, van_der_pol, well
from unlike import tethers, walkers


def plain(rng):
    return noisy(linear(-0.2, 1.0, [1.0] * 500, 4, rng), 0.3, rng)


def spring(rng):
    return noisy(linear(SPRING, 0.5, [0.2] * 500, 3, rng), 0.02, rng)


def oscillator(rng):
    """No overdamped memory converges on it, and trying must not use up the budget."""
    return noisy(nonlinear(van_der_pol, 0.5, 0.05, 500, 4, rng, inertia=True), 0.01, rng)


def double_well(rng):
    return noisy(nonlinear(well, 0.5, 0.1, 400, 6, rng), 0.05, rng)


def heated(rng):
    return noisy(
        multiplicative(np.negative, lambda x: 0.3 + 0.3 * x**2, 0.05, 500, 5, rng), 0.01, rng
    )


def molecules(rng):
    return bound_and_free(rng, tracks=60, frames=20, lit=0.0)[0]


def tethered(rng):
    return noisy(tethers(rng, 60, 20, 10.0)[0], 0.1, rng)


def unequal(rng):
    return noisy(walkers(rng, 80, 50, 0.6, dim=1)[0], 0.1, rng)


def gel(rng):
    return seen(GEL, rng, 3000, tracks=3, noise=0.1)


def slowing(rng):
    """Subdiffusion from one start, which looks like a trap."""
    return fractional(0.6, rng, 200, 20, 2, noise=0.05)


def hastening(rng):
    return fractional(1.5, rng, 200, 20, noise=0.05)


def stage(rng):
    drift = np.cumsum(np.sin(np.arange(100) / 8))[:, None, None]
    return noisy(walkers(rng, 20, 100, 0.0, dim=1)[0] + drift, 0.2, rng)


def ring(rng):
    return nonlinear(lambda x: 0.5 - np.sin(x) - np.sin(2 * x), 0.7, 0.1, 400, 6, rng)


WORLDS = {
    plain: set(),
    spring: {"inertia"},
    oscillator: {"inertia", "nonlinear force"},
    double_well: {"nonlinear force"},
    heated: {"varying D"},
    molecules: {"states"},
    tethered: {"per track"},
    unequal: {"per track"},
    gel: {"memory"},
    stage: {"drift"},
    ring: {"nonlinear force"},
}


def write(X, path):
    """Positions (frames, tracks, dim) as a table with times."""
    t, track = np.indices(X.shape[:2]).reshape(2, -1)
    columns = dict(zip("xy", X.reshape(len(t), -1).T, strict=False))
    pd.DataFrame({"track": track, "t": t, **columns}).to_csv(path, index=False)
    return path
