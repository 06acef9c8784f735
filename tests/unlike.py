"""Simulated tracks that differ in their parameters. Nothing here uses the product's code."""

import numpy as np


def tethers(rng, count, frames, spread, dt=0.5, k=1.0, D=1.0, dim=1, start=None):
    """Exact positions (frames, count, dim) in traps of their own, and the centres (count, dim).

    k and D are numbers or (count, 1). Tracks begin in equilibrium, or all at `start`.
    """
    centres, kept = spread * rng.standard_normal((count, dim)), np.exp(-k * dt)
    kicks = np.sqrt(D / k) * rng.standard_normal((frames, count, dim))
    path = [kicks[0] if start is None else start - centres]
    for kick in kicks[1:]:
        path.append(kept * path[-1] + np.sqrt(1 - kept**2) * kick)
    return centres + np.array(path), centres


def walkers(rng, count, frames, spread, dim=2, blur=False, fine=10):
    """Free positions (frames, count, dim) at steps of 1, and each track's log D, of mean 0."""
    g = spread * rng.standard_normal((count, 1))
    kicks = np.sqrt(2 * np.exp(g) / fine) * rng.standard_normal((frames * fine, count, dim))
    path = np.cumsum(kicks, axis=0) - blur * kicks / 2 + rng.uniform(0, 100, (count, dim))
    path = path.reshape(frames, fine, count, dim)
    return path.mean(axis=1) if blur else path[:, -1], g[:, 0]
