"""Simulated soft colloids in a periodic box, for the benchmarks of interacting particles."""

import numpy as np
from scipy.spatial import cKDTree

CUTOFF, D, DENSITY = 3.0, 0.5, 0.5
KERNELS = ["exp(-r^2)", "r*exp(-r^2)", "exp(-r^2/2)"]


def colloids(particles, frames, dt, strength, noise, rng, fine=5):
    """Positions (frames, particles, 2) and the side of the box. The kernel is the second one."""
    side = np.sqrt(particles / DENSITY)
    x, h, path = rng.uniform(0, side, (particles, 2)), dt / fine, []

    def force(x, i, j):
        away = x[i] - x[j]
        away -= side * np.round(away / side)
        push = strength * np.exp(-np.sum(away**2, axis=1)) * away.T
        return np.transpose([np.bincount(i, p, len(x)) - np.bincount(j, p, len(x)) for p in push])

    for _ in range(frames + 20):
        pairs = cKDTree(x % side, boxsize=side).query_pairs(CUTOFF + 1, output_type="ndarray").T
        for kick in np.sqrt(2 * D * h) * rng.standard_normal((fine, *x.shape)):
            now = force(x, *pairs)
            x = x + h * (now + force(x + h * now + kick, *pairs)) / 2 + kick
        path.append(x)
    return (np.array(path[20:]) + noise * rng.standard_normal((frames, *x.shape))) % side, side
